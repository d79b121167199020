test_sources += files(
  'device.c',
)
