test_sources += files(
  'process.c',
  'settings.c',
  'topology.c',
  'trace.c',
)
