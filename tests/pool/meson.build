test_sources += files(
  'alloc.c',
  'capture.c',
  'card.c',
  'inspect.c',
  'move.c',
  'pinned.c',
  'property.c',
  'register.c',
  'share.c',
)
