# The library uses only the best copy for its processor, so this is built from the source.
executable('nontemporal', 'nontemporal.c', '../../lib/stage/cpu/nontemporal.c',
  include_directories: '../../lib',
)
