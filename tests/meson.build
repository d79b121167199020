check = dependency('check', version: '>= 0.13', static: get_option('static_helpers'),
  required: get_option('tests'))
if not check.found()
  subdir_done()
endif

# The rig replaces pread(), so the library must see the program's symbols.
executable('cumoor-tests',
  files(
    'gc/defer.c',
    'gc/fence.c',
    'model/load.c',
    'model/open.c',
    'module/client.c',
    'platform/device.c',
    'pool/alloc.c',
    'pool/capture.c',
    'pool/card.c',
    'pool/inspect.c',
    'pool/move.c',
    'pool/pinned.c',
    'pool/property.c',
    'pool/register.c',
    'pool/share.c',
    'rig/files.c',
    'rig/kernel.c',
    'rig/main.c',
    'rig/rig.c',
    'rig/spy.c',
    'stage/copy.c',
    'stage/read.c',
    'stage/request.c',
    'sys/process.c',
    'sys/settings.c',
    'sys/topology.c',
    'sys/trace.c',
  ),
  dependencies: [cumoor, check, threads, libdl, libnuma],
  export_dynamic: true,
)
