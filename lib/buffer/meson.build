library_sources += files(
  'access.c',
  'acquire.c',
  'buffer.c',
  'copy.c',
  'create.c',
  'evict.c',
  'evict_queue.c',
  'fetch.c',
  'light_mutex.c',
  'move_stream.c',
  'moves.c',
  'source.c',
)
