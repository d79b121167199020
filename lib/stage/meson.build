library_sources += files(
  'cache/admission.c',
  'cache/footprint.c',
  'cache/marks.c',
  'cache/numbered_name.c',
  'cache/file_map.c',
  'cache/page_cache.c',
  'cache/residency.c',
  'copy.c',
  'cpu/hash.c',
  'cpu/line_copy.c',
  'cpu/sigbus.c',
  'file_version.c',
  'io_file.c',
  'pieces.c',
  'read_write.c',
  'request.c',
  'segment.c',
  'snapshot.c',
  'spill.c',
  'stager.c',
  'system.c',
  'tally.c',
  'transfer.c',
  'workers/batch.c',
  'workers/dispatcher.c',
  'workers/mapped.c',
  'workers/ring.c',
  'workers/slots.c',
  'workers/worker.c',
)

hash_variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  hash_variants += {'avx2': ['-mavx2'], 'avx512': ['-mavx512f']}
endif
hash_objects = []
foreach name, flags : hash_variants
  hash_objects += static_library('hash-' + name, 'cpu/hash_variant.c',
    include_directories: '..',
    c_args: flags + ['-DHASH_NAME=hash_' + name],
    dependencies: libxxhash.partial_dependency(compile_args: true, includes: true),
    override_options: ['optimization=3'],
    pic: true,
  ).extract_all_objects(recursive: false)
endforeach
