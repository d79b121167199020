rig_dependencies = [cumoor, check, threads, libdl, libm, libnuma]
rig_library = static_library('rig',
  'buffers.c',
  'files.c',
  'graphs.c',
  'heap.c',
  'kernel.c',
  'main.c',
  'rig.c',
  'ring.c',
  'spy.c',
  # LeakSanitizer excuses what the loader allocates, so the rig's malloc() must leave no frame.
  c_args: '-foptimize-sibling-calls',
  include_directories: '..',
  dependencies: rig_dependencies,
)
rig = declare_dependency(link_whole: rig_library, dependencies: rig_dependencies)
