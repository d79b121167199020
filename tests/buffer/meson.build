test_sources += files(
  'access.c',
  'create.c',
  'disk.c',
  'evict.c',
  'moves.c',
  'order.c',
  'property.c',
)
