test_sources += files(
  'buffers.c',
  'files.c',
  'graphs.c',
  'heap.c',
  'kernel.c',
  'main.c',
  'rig.c',
  'ring.c',
  'spy.c',
)
