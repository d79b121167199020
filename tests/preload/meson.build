# Linked by its name alone, the stand-in leaves no run path behind, so the same programs find the
# real driver where there is one.
to_driver = {
  'c_args': cuda_args,
  'link_args': ['-L' + meson.project_build_root() / 'tests/standin', '-l:libcuda.so.1'],
}

executable('preload-tests',
  'driver_rules.c',
  'support/driver.c',
  'support/kinds.c',
  'support/processes.c',
  include_directories: '..',
  dependencies: rig,
  export_dynamic: true,
  link_depends: [standin, standin_nvml],
  kwargs: to_driver,
)
