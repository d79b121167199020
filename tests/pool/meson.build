test_sources += files(
  'alloc.c',
  'cached.c',
  'capture.c',
  'card.c',
  'exact.c',
  'mixed.c',
  'move.c',
  'pinned.c',
  'property.c',
  'streams.c',
)
