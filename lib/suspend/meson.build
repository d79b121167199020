library_sources += files(
  'process.c',
)
