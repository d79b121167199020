test_sources += files(
  'access.c',
  'evict.c',
  'origin.c',
  'property.c',
)
