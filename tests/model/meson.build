test_sources += files(
  'background.c',
  'checkpoint.c',
  'faults.c',
  'load.c',
  'open.c',
  'races.c',
  'save.c',
)
