project('cumoor', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2', 'libdir=lib'],
)

cc = meson.get_compiler('c')
fs = import('fs')

# Callbacks and table entries routinely ignore an argument; the kernel drops that warning too.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  cc.get_supported_arguments('-Wno-unused-parameter', '-Wshadow', '-Wmissing-prototypes', '-Wvla'),
  language: 'c',
)

threads = dependency('threads')
libdl = cc.find_library('dl', required: false)
libm = cc.find_library('m', required: false)
libnuma = dependency('numa')
jansson = dependency('jansson', version: '>= 2.11')
zlib = dependency('zlib')

# GPU nodes often lack liburing, so it is linked in where the system has an archive of it.
liburing = dependency('liburing', version: '>= 2.3', static: get_option('static_helpers'))
if not cc.links('#include <liburing.h>\nint f(struct io_uring *r) { return io_uring_queue_init(1, r, 0); }',
    args: ['-D_GNU_SOURCE', '-fPIC', '-shared'], dependencies: liburing, name: 'liburing in a shared library')
  liburing = dependency('liburing', static: false)
endif

cuda_include = ''
if get_option('cuda').allowed()
  cuda_homes = get_option('toolkit') != '' ? [get_option('toolkit')] : ['/usr/local/cuda', '/opt/cuda', '/usr']
  foreach home : cuda_homes
    if cuda_include == '' and fs.exists(home / 'include/cudaTypedefs.h')
      version = cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: '-I' + home / 'include')
      if version.to_int() >= 12020
        cuda_include = home / 'include'
      else
        message('The CUDA headers in @0@ are older than 12.2.'.format(home))
      endif
    endif
  endforeach
endif
have_cuda = cuda_include != ''
if not have_cuda and get_option('cuda').enabled()
  error('No CUDA headers were found. Set CUDA_HOME to a toolkit of version 12.2 or later.')
elif not have_cuda
  message('No CUDA headers: building the host platform alone. For a GPU, set CUDA_HOME and rebuild.')
endif
cuda_args = have_cuda ? ['-DHAVE_CUDA'] : []
if have_cuda and cuda_include != '/usr/include'
  cuda_args += ['-isystem', cuda_include]
endif

subdir('lib')
subdir('tools')
subdir('tests')
if get_option('tests').allowed()
  subdir('tests/slurm')
endif
subdir('Documentation')

# With this folder on PYTHONPATH the package needs no installing.
custom_target('python',
  output: 'python',
  command: [find_program('lib/python/assemble'), '@OUTPUT@', libcumoor],
  build_always_stale: true,
  build_by_default: true,
)

summary('platforms', have_cuda ? 'cuda, host' : 'host alone (no CUDA headers)')
summary('Slurm plug-in', have_slurm, bool_yn: true)
