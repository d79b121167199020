# tests/fuzz/run compiles everything for libFuzzer, which then brings its own main().
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_include = include_directories('..', '../../tools/cumoor')
fuzz_shared = static_library('target', 'target.c', fuzzing ? [] : 'replay.c',
  include_directories: [fuzz_include, public_include],
)

foreach name, objects : {
  'commit': [],
  'index': [],
  'safetensors': [],
  'size': [],
  'trace': tool.extract_objects('cumoor/trace/trace.c', 'cumoor/trace/reader.c'),
}
  executable('fuzz-' + name, name + '.c',
    include_directories: fuzz_include,
    objects: objects,
    link_with: fuzz_shared,
    dependencies: [cumoor, jansson, zlib, libxxhash.partial_dependency(compile_args: true, includes: true)],
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
  )
endforeach

# No public call leads straight to these parsers, so they have the library's objects linked in.
foreach name : ['control', 'ledger', 'symbol', 'topology']
  executable('fuzz-' + name, name + '.c',
    include_directories: [fuzz_include, public_include, include_directories('../../lib')],
    link_whole: library_objects,
    link_with: fuzz_shared,
    dependencies: library_dependencies,
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
  )
endforeach
