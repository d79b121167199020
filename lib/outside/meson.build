library_sources += files(
  'charge.c',
  'context.c',
)
