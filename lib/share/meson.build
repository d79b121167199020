library_sources += files(
  'control/client.c',
  'control/server.c',
  'export.c',
  'idle.c',
  'import.c',
  'neighbours.c',
  'peer.c',
  'suspension/ask.c',
  'suspension/handlers.c',
  'suspension/serve.c',
  'suspension/stop.c',
)
