library_sources += files(
  'cause.c',
  'cuda/libcuda.c',
  'device.c',
  'host/chance.c',
  'host/float.c',
  'host/graph.c',
  'host/host.c',
  'host/memory.c',
  'host/queue.c',
  'host/stream.c',
  'pause.c',
  'platform.c',
)
if have_cuda
  library_sources += files('cuda/cuda.c', 'cuda/driver.c', 'cuda/kernels.c')
endif
