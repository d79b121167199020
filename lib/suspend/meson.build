library_sources += files(
  'calls.c',
  'choose.c',
  'drain.c',
  'move.c',
  'process.c',
  'recall.c',
  'stash.c',
)
