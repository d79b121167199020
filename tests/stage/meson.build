test_sources += files(
  'caching.c',
  'copy.c',
  'mapped.c',
  'read.c',
  'request.c',
  'slots.c',
  'write.c',
)
