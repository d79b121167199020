foreach name : ['cumoor-config.cmake', 'cumoor-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'MAJOR': meson.project_version().split('.')[0],
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'POINTER_BYTES': cc.sizeof('void *'),
    },
    install_dir: get_option('libdir') / 'cmake/cumoor',
  )
endforeach

install_data('cumoor.bash',
  rename: 'cumoor',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

if get_option('man').allowed()
  custom_target('man3',
    input: '../../lib/include/cumoor.h',
    output: 'man3',
    command: [find_program('manpages.py'), '@INPUT@', meson.project_version(), '@OUTPUT@'],
    install: true,
    install_dir: get_option('mandir'),
  )
endif
