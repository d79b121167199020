test_sources += files(
  'buffers.c',
  'files.c',
  'graphs.c',
  'kernel.c',
  'main.c',
  'rig.c',
  'spy.c',
)
