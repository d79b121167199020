test_sources += files(
  'copy.c',
  'mapped.c',
  'read.c',
  'request.c',
  'slots.c',
  'write.c',
)
