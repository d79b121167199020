library_sources += files(
  'batch.c',
  'copy.c',
  'read.c',
  'request.c',
  'ring.c',
  'slots.c',
  'source.c',
  'stager.c',
  'system.c',
  'worker.c',
)
