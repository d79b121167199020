test_sources += files(
  'charge.c',
)
