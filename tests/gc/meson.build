test_sources += files(
  'defer.c',
  'fence.c',
)
