library_sources += files(
  'cache.c',
  'demangle.c',
  'interpreter.c',
  'names.c',
  'native.c',
  'place.c',
  'python.c',
  'symbol.c',
)
