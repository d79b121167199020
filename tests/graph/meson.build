test_sources += files(
  'backward.c',
  'errors.c',
  'memory.c',
  'property.c',
  'streams.c',
)
