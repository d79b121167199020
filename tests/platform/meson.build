test_sources += files(
  'device.c',
  'driver.c',
)
