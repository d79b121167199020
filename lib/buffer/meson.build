library_sources += files(
  'access.c',
  'buffer.c',
  'copy.c',
  'evict.c',
  'fetch.c',
  'lease.c',
  'mover.c',
  'origin.c',
  'shelf.c',
  'spill.c',
  'spot.c',
  'store.c',
)
