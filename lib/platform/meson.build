library_sources += files(
  'device.c',
  'host.c',
  'host_float.c',
  'host_memory.c',
  'host_queue.c',
  'host_stream.c',
  'platform.c',
)
if have_cuda
  library_sources += files('cuda.c', 'cuda_driver.c', 'cuda_kernels.c')
endif
