project('cumoor', 'c',
  version: '0.2.0',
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
  '-DCHECKS=@0@'.format((get_option('buildtype') == 'debug').to_int()),
  cc.get_supported_arguments('-Wno-unused-parameter', '-Wshadow', '-Wmissing-prototypes', '-Wvla'),
  language: 'c',
)

threads = dependency('threads')
libdl = cc.find_library('dl', required: false)
libm = cc.find_library('m', required: false)

# A wheel links its helpers in, and any build does so with liburing, which GPU nodes often lack.
# Each row has the version, Debian's package, Fedora's, and whether to prefer an archive.
wheel = get_option('wheel')
helpers = {
  'jansson': ['>= 2.11', 'libjansson-dev', 'jansson-devel', wheel],
  'liburing': ['>= 2.3', 'liburing-dev', 'liburing-devel', get_option('static_helpers')],
  'libxxhash': ['>= 0.8', 'libxxhash-dev', 'xxhash-devel', false], # only its header
  'zlib': ['>= 1.2', 'zlib1g-dev', 'zlib-devel', wheel],
}
if wheel
  add_project_link_arguments('-static-libgcc', language: 'c') # for the unwinder
else
  helpers += {'numa': ['>= 2', 'libnuma-dev', 'numactl-devel', false]}
endif
missing_debian = []
missing_fedora = []
foreach name, helper : helpers
  set_variable(name, dependency(name, version: helper[0], static: helper[3], required: false))
  if not get_variable(name).found()
    missing_debian += '@0@ (@1@)'.format(helper[1], helper[0])
    missing_fedora += helper[2]
  endif
endforeach
if missing_debian.length() > 0
  error('\n  '.join(
    'cumoor needs pkg-config and these packages to build. Install them, and try again.',
    'Debian and Ubuntu: ' + ', '.join(missing_debian),
    'Fedora and RHEL:   ' + ', '.join(missing_fedora),
  ))
endif
libnuma = wheel ? declare_dependency(include_directories: 'lib/python/wheel') : numa

cuda_homes = ['/usr/local/cuda', '/opt/cuda', '/usr']
site_dir = ''
if wheel
  python = import('python').find_installation()
  site_dir = python.get_install_dir(pure: true)
  fetched = run_command(python, '-c', 'import nvidia.cuda_runtime as it; print([*it.__path__][0])', check: false)
  if fetched.returncode() == 0
    cuda_homes = [fetched.stdout().strip()] + cuda_homes
  endif
endif
package_dir = site_dir / 'cumoor'

cuda_include = ''
if get_option('cuda').allowed()
  foreach home : get_option('toolkit') != '' ? [get_option('toolkit')] : cuda_homes
    if cuda_include == '' and fs.exists(home / 'include/cudaTypedefs.h')
      version = cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: '-I' + home / 'include')
      if version.to_int() >= 12020
        cuda_include = home / 'include'
        message('CUDA headers: ' + cuda_include)
      else
        message('The CUDA headers in @0@ are older than 12.2.'.format(home))
      endif
    endif
  endforeach
endif
have_cuda = cuda_include != ''
if not have_cuda and wheel
  error('No CUDA headers were found. Install nvidia-cuda-runtime-cu12, or let pip isolate the build.')
elif not have_cuda and get_option('cuda').enabled()
  error('No CUDA headers were found. Set CUDA_HOME to a toolkit of version 12.2 or later.')
elif not have_cuda
  message('No CUDA headers: building the host platform alone. For a GPU, set CUDA_HOME and rebuild.')
endif
cuda_args = have_cuda ? ['-DHAVE_CUDA'] : []
if have_cuda and cuda_include != '/usr/include'
  cuda_args += ['-isystem', cuda_include]
endif

# The loader searches /usr by itself, and distributions forbid a run path there.
needs_rpath = get_option('prefix') != '/usr'

subdir('lib')
subdir('lib/python')
subdir('tools')
if wheel
  subdir_done()
endif
subdir('tests')
if get_option('tests').allowed()
  subdir('tests/slurm')
endif
subdir('Documentation')
subdir('tools/packaging')

# With this folder on PYTHONPATH the package needs no installing.
custom_target('python',
  output: 'python',
  command: [find_program('lib/python/assemble'), '@OUTPUT@', libcumoor, support],
  build_always_stale: true,
  build_by_default: true,
)

summary('platforms', have_cuda ? 'cuda, host' : 'host alone (no CUDA headers)')
summary('Slurm plug-in', have_slurm, bool_yn: true)
