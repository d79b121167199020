# Linked by its name alone, the stand-in leaves no run path behind, so the same programs find the
# real driver where there is one.
to_driver = ['-L' + meson.project_build_root() / 'tests/standin', '-l:libcuda.so.1']

programs = [
  executable('idle', 'programs/idle.c', dependencies: libdl),
  executable('allocate', 'programs/allocate.c', c_args: cuda_args, link_args: to_driver, link_depends: standin),
  executable('sleeper', 'programs/sleeper.c',
    c_args: cuda_args,
    dependencies: threads,
    include_directories: '..',
    link_args: to_driver,
    link_depends: standin,
  ),
  executable('weigh', 'programs/weigh.c',
    c_args: cuda_args,
    dependencies: [cumoor_shared, libdl],
    link_args: to_driver,
    link_depends: standin,
  ),
  executable('tenant', 'programs/tenant.c',
    c_args: cuda_args,
    dependencies: [cumoor_shared, threads],
    link_args: to_driver,
    link_depends: standin,
  ),
]
asan = '-fsanitize=address'
if get_option('b_sanitize') == 'none' and cc.links('int main(void) { return 0; }', args: asan, name: 'ASan')
  programs += executable('allocate-asan', 'programs/allocate.c',
    c_args: cuda_args + asan,
    link_args: to_driver + asan,
    link_depends: standin,
  )
endif
foreach level : ['0', '2']
  programs += shared_library('interposer-O' + level, 'programs/interposer.c',
    c_args: cuda_args + '-U_FORTIFY_SOURCE',
    dependencies: libdl,
    override_options: ['optimization=' + level],
  )
endforeach
programs += shared_library('wrapper', 'programs/wrapper.c',
  c_args: cuda_args,
  dependencies: libdl,
  override_options: ['optimization=0'],
)
foreach way, args : {'call': [], 'address': ['-DBY_ADDRESS']}
  programs += shared_library('linked-' + way, 'programs/linked.c',
    c_args: cuda_args + args,
    include_directories: '..',
    link_args: to_driver,
    link_depends: standin,
  )
endforeach
verbs = shared_library('verbs', 'programs/verbs.c')
provider = shared_library('provider', 'programs/provider.c', link_with: verbs)
programs += executable('register', 'programs/register.c', link_with: provider)
programs += shared_library('tracer', 'programs/tracer.c', dependencies: libdl)
programs += shared_library('verbs-other', 'programs/verbs.c', c_args: '-DOTHER_RELEASE')

test_programs += executable('preload-tests',
  'blocks.c',
  'captures.c',
  'cards.c',
  'contexts.c',
  'copies.c',
  'counting.c',
  'driver_rules.c',
  'faults.c',
  'freeing.c',
  'gate.c',
  'limits.c',
  'loading.c',
  'lookup.c',
  'newer.c',
  'patching.c',
  'process.c',
  'support/counts.c',
  'support/driver.c',
  'support/kinds.c',
  'support/processes.c',
  'verbs.c',
  c_args: cuda_args,
  dependencies: [rig, jansson],
  export_dynamic: true,
  include_directories: '..',
  link_args: to_driver,
  link_depends: [standin, standin_nvml, libcumoor_preload, programs],
)
