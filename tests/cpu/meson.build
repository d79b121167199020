# The library uses only the best copy for its processor, so this is built from the source.
executable('line_copy', 'line_copy.c', '../../lib/stage/cpu/line_copy.c',
  include_directories: '../../lib',
)
