test_sources += files(
  'backward.c',
  'frozen.c',
  'graph.c',
  'load.c',
  'read.c',
  'ring.c',
  'save.c',
  'slices.c',
  'soak.c',
  'spill.c',
  'suspend.c',
  'sweep.c',
)
