library_sources = []
foreach layer : ['sys', 'platform', 'gc', 'pool', 'stage', 'model', 'launch']
  subdir(layer)
endforeach

public_include = include_directories('include')
module_include = include_directories('../kmod/uapi')
library_dependencies = [threads, libdl, libnuma, liburing, jansson]

# It has threads and exit handlers, so it must never be unloaded.
libcumoor = shared_library('cumoor', library_sources,
  version: meson.project_version(),
  include_directories: [public_include, module_include],
  c_args: cuda_args + ['-DCUMOOR_VERSION="@0@"'.format(meson.project_version())] +
    cc.get_supported_arguments('-fno-semantic-interposition'),
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'libcumoor.map', '-Wl,-z,nodelete'],
  link_depends: 'libcumoor.map',
  dependencies: library_dependencies,
  install: true,
)
cumoor = declare_dependency(link_with: libcumoor, include_directories: public_include)

install_headers('include/cumoor.h')
import('pkgconfig').generate(
  name: 'cumoor',
  description: 'GPU memory from disk to device',
  libraries: ['-L${libdir}', '-lcumoor'],
)
