test_sources += files(
  'copy.c',
  'read.c',
  'request.c',
  'write.c',
)
