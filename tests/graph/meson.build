test_sources += files(
  'errors.c',
  'frozen.c',
  'layout.c',
  'memory.c',
  'property.c',
  'streams.c',
)
