# With this folder on LD_LIBRARY_PATH, a program finds these in the place of NVIDIA's libraries.
# Like those, they call their own functions directly, whatever is preloaded.
standin = shared_library('cuda',
  'context.c',
  'device.c',
  'future.c',
  'handle.c',
  'init.c',
  'lookup.c',
  'memory/alloc.c',
  'memory/copy.c',
  'memory/ipc.c',
  'memory/pointer.c',
  'memory/pool.c',
  'memory/range.c',
  'memory/virtual.c',
  'per_thread.c',
  'work/capture.c',
  'work/event.c',
  'work/graph.c',
  'work/kernel.c',
  'work/queue.c',
  'work/stream.c',
  c_args: cuda_args,
  dependencies: [threads, libdl],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete'],
  soversion: 1,
)

standin_nvml = shared_library('nvidia-ml', 'nvml/nvml.c',
  link_with: standin,
  link_args: '-Wl,-Bsymbolic',
  soversion: 1,
)

test_libraries += [standin, standin_nvml]
