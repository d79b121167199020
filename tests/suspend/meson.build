test_sources += files(
  'blocks.c',
  'filled.c',
  'property.c',
  'recall.c',
  'room.c',
)
