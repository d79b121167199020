test_sources += files(
  'background.c',
  'checkpoint.c',
  'faults.c',
  'load.c',
  'open.c',
  'save.c',
)
