check = dependency('check', version: '>= 0.13', static: get_option('static_helpers'),
  required: get_option('tests'))
if not check.found()
  subdir_done()
endif

test_sources = []
test_libraries = [] # that tests open as they run
if have_cuda
  subdir('standin')
  subdir('vm')
endif
foreach folder : ['rig', 'sys', 'platform', 'gc', 'memory', 'pool', 'stats', 'stage', 'suspend', 'share',
    'outside', 'safetensors', 'checkpoint', 'buffer', 'graph', 'autograd', 'module', 'faults']
  subdir(folder)
endforeach

# The rig replaces pread(), malloc() and more, so the library must see the program's symbols.
test_programs = [executable('cumoor-tests', test_sources,
  dependencies: rig,
  export_dynamic: true,
  link_depends: test_libraries,
)]

subdir('cpu')
subdir('fuzz')
if have_cuda
  subdir('preload')
endif
alias_target('suites', test_programs)
