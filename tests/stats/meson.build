test_sources += files(
  'inspect.c',
  'out_of_memory.c',
  'places.c',
  'trace.c',
)
