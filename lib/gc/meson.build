library_sources += files(
  'defer.c',
  'event.c',
  'fence.c',
  'gc.c',
  'stream.c',
  'timeline.c',
)
