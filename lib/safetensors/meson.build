library_sources += files(
  'advice.c',
  'file.c',
  'folder.c',
  'header.c',
  'index.c',
  'json.c',
  'load.c',
  'model.c',
  'name_list.c',
  'names.c',
  'path.c',
  'series.c',
)
