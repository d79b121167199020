check = dependency('check', version: '>= 0.13', static: get_option('static_helpers'),
  required: get_option('tests'))
if not check.found()
  subdir_done()
endif

test_sources = []
foreach folder : ['rig', 'sys', 'platform', 'gc', 'pool', 'stage', 'model', 'buffer', 'graph', 'module']
  subdir(folder)
endforeach

# The rig replaces pread(), so the library must see the program's symbols.
executable('cumoor-tests', test_sources,
  dependencies: [cumoor, check, threads, libdl, libm, libnuma],
  export_dynamic: true,
)
