test_sources += files(
  'device.c',
  'driver.c',
)

if have_cuda
  test_libraries += shared_library('two-cards', 'two_cards.c', c_args: cuda_args, gnu_symbol_visibility: 'default',
    link_args: '-Wl,-soname,libcuda.so.1')
endif
