library_sources += files(
  'allowance.c',
  'charge.c',
  'context.c',
)
