test_sources += files(
  'client.c',
)
