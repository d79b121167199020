# Python supplies the calls that this leaves undefined.
support = shared_module('support', files('native/dlpack.c'),
  dependencies: cumoor_shared,
  install: wheel,
  install_dir: package_dir / 'lib',
  install_rpath: '$ORIGIN',
)

# lib/launch/installation.c finds this folder from wherever the library or the tool is. A wheel's
# data goes to the prefix itself.
install_data('hook/sitecustomize.py', 'hook/_cumoor_hook.py',
  install_dir: (wheel ? get_option('datadir') : '') / 'share/cumoor/python',
)

if wheel
  install_subdir('cumoor', install_dir: site_dir)
  install_subdir('../include', install_dir: package_dir, exclude_files: 'cumoor/.clang-format')
  # A wheel takes each source file only once, hence the copy.
  hook = configure_file(input: 'hook/_cumoor_hook.py', output: '@PLAINNAME@', copy: true)
  install_data('hook/cumoor.pth', hook, install_dir: site_dir)
endif
