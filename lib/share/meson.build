library_sources += files(
  'control/client.c',
  'control/server.c',
  'export.c',
  'idle.c',
  'import.c',
  'neighbours.c',
  'peer.c',
)
