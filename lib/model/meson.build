library_sources += files(
  'file.c',
  'folder.c',
  'header.c',
  'index.c',
  'json.c',
  'load.c',
  'model.c',
  'part.c',
)
