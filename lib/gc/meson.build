library_sources += files(
  'defer.c',
  'event.c',
  'fence.c',
  'gc.c',
  'meter.c',
  'stamp.c',
  'stream.c',
  'timeline.c',
)
