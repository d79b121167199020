library_sources = []
layers = [
  'sys', 'place', 'platform', 'ledger', 'gc', 'memory', 'pool', 'stats', 'stage', 'suspend', 'share',
  'outside', 'safetensors', 'buffer', 'checkpoint', 'graph', 'autograd', 'launch',
]
foreach layer : layers
  subdir(layer)
endforeach

public_include = include_directories('include')
module_include = include_directories('../kmod/uapi')
library_dependencies = [threads, libdl, libnuma]

# Some archives are fit only for programs. Then the shared library serves, and a wheel carries it.
foreach name, helper : {
  'jansson': ['json_loadb', 'libjansson.so.4'],
  'liburing': ['io_uring_queue_init', 'liburing.so.2'],
}
  found = get_variable(name)
  if not cc.links('void @0@(void); void f(void) { @0@(); }'.format(helper[0]), dependencies: found,
      args: ['-fPIC', '-shared', '-Wl,--exclude-libs,ALL'], name: name + ' in a shared library')
    found = dependency(name, static: false)
    if wheel
      install_data(found.get_variable('libdir') / helper[1], install_dir: package_dir / 'lib')
    endif
  endif
  library_dependencies += found
endforeach

library_objects = static_library('objects', library_sources,
  objects: hash_objects,
  include_directories: [public_include, module_include],
  c_args: cuda_args + ['-DCUMOOR_VERSION="@0@"'.format(meson.project_version())] +
    cc.get_supported_arguments('-fno-semantic-interposition'),
  dependencies: library_dependencies,
  pic: true,
)

# It has threads and exit handlers, so it must never be unloaded.
libcumoor = shared_library('cumoor',
  link_whole: library_objects,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'libcumoor.map',
    '-Wl,-z,nodelete',
  ],
  link_depends: 'libcumoor.map',
  dependencies: library_dependencies,
  install: true,
  install_rpath: wheel ? '$ORIGIN' : '',
  # A wheel can hold no links, so there the file is named by its soname.
  kwargs: wheel ? {'soversion': 0, 'install_dir': package_dir / 'lib'} : {'version': meson.project_version()},
)

# The layer loads the library only when CUDA is first used, so it links nothing but the C library.
subdir('preload')
if have_cuda
  libcumoor_preload = shared_library('cumoor-preload', preload_sources,
    include_directories: public_include,
    c_args: [cuda_args, preload_args],
    gnu_symbol_visibility: 'hidden',
    link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete', preload_args],
    dependencies: [threads, libdl],
    install: true,
    kwargs: wheel ? {'install_dir': package_dir / 'lib'} : {},
  )
endif

cumoor_shared = declare_dependency(link_with: libcumoor, include_directories: public_include)

# The way from a wheel's scripts to its package differs between installations, so there the tool has
# the library linked in, with only the public names showing.
if wheel
  joined = custom_target(input: library_objects, output: 'joined.o',
    command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'])
  sealed = custom_target(input: joined, output: 'sealed.o',
    command: [find_program('objcopy'), '-w', '--keep-global-symbol=cumoor_*', '@INPUT@', '@OUTPUT@'])
  cumoor = declare_dependency(sources: sealed, include_directories: public_include,
    dependencies: [threads, libdl, liburing, jansson])
  subdir_done()
endif
cumoor = cumoor_shared

# Fortran's module files suit only the compiler that made them, so the module comes as source.
install_headers('include/cumoor.h', 'include/cumoor.hpp', 'include/cumoor.F90')
install_subdir('include/cumoor', install_dir: get_option('includedir'), exclude_files: '.clang-format')
import('pkgconfig').generate(
  name: 'cumoor',
  description: 'GPU memory from disk to device',
  libraries: ['-L${libdir}', '-lcumoor'],
  variables: ['fortran_source=${includedir}/cumoor.F90'],
)
