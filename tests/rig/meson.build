test_sources += files(
  'files.c',
  'kernel.c',
  'main.c',
  'rig.c',
  'spy.c',
)
