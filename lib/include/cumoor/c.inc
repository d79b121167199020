! SPDX-License-Identifier: MIT
! The part of cumoor.h that the module uses, with c_ for cumoor_. A test compares the two.
module cumoor_c
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_intptr_t), parameter :: CUMOOR_STREAM_ALL = 256

  type, bind(c) :: c_device_info
    integer(c_size_t) :: struct_size
    character(kind=c_char) :: name(128), pci(32)
    integer(c_int64_t) :: memory_bytes
    integer(c_size_t) :: granularity
    integer(c_int) :: ordinal, node
    logical(c_bool) :: host_pages
    character(kind=c_char) :: uuid(40)
  end type

  type, bind(c) :: c_rank_info
    integer(c_size_t) :: struct_size
    type(c_ptr) :: launcher, job
    integer(c_int) :: rank, ranks, local_rank, local_ranks, device, devices, node
  end type

  type, bind(c) :: c_block
    integer(c_size_t) :: struct_size
    type(c_ptr) :: ptr
    integer(c_size_t) :: size
    type(c_ptr) :: tag, dev, pool
    integer(c_int) :: node
    type(c_ptr) :: region, place
  end type

  type, bind(c) :: c_segment
    type(c_ptr) :: ptr
    integer(c_size_t) :: size
    integer(c_int64_t) :: offset
    integer(c_int) :: fd
  end type

  type, bind(c) :: c_tensor
    integer(c_size_t) :: struct_size
    type(c_ptr) :: name, dtype, shape
    integer(c_size_t) :: dims
    integer(c_int) :: bits, fd
    type(c_ptr) :: file
    integer(c_int64_t) :: offset, bytes
    integer(c_size_t) :: slices
    type(c_ptr) :: unchecked
  end type

  type, bind(c) :: c_save_options
    integer(c_size_t) :: struct_size = 0
    type(c_ptr) :: metadata = c_null_ptr
    integer(c_int64_t) :: shard_bytes = 0
    integer(c_int) :: rank = 0, ranks = 0
    type(c_ptr) :: stamp = c_null_ptr
    type(c_funptr) :: progress = c_null_funptr
    type(c_ptr) :: data = c_null_ptr
  end type

  type, bind(c) :: c_slice
    type(c_ptr) :: name, dtype, shape
    integer(c_size_t) :: dims
    type(c_ptr) :: start, count, strides, ptr
    type(c_ptr) :: buffer = c_null_ptr
    integer(c_size_t) :: offset = 0
  end type

  interface
    type(c_ptr) function c_error() bind(c, name='cumoor_error')
      import
    end function

    integer(c_int) function c_device_get(index, dev) bind(c, name='cumoor_device_get')
      import
      integer(c_int), value :: index
      type(c_ptr) :: dev
    end function

    integer(c_int) function c_device_info_get(index, info) bind(c, name='cumoor_device_info')
      import
      integer(c_int), value :: index
      type(c_device_info) :: info
    end function

    integer(c_int) function c_rank_info_get(info) bind(c, name='cumoor_rank_info')
      import
      type(c_rank_info) :: info
    end function

    integer(c_int) function c_stream_create(dev, s) bind(c, name='cumoor_stream_create')
      import
      type(c_ptr), value :: dev
      type(c_ptr) :: s
    end function

    integer(c_int) function c_stream_destroy(dev, s) bind(c, name='cumoor_stream_destroy')
      import
      type(c_ptr), value :: dev, s
    end function

    integer(c_int) function c_sync(dev, s) bind(c, name='cumoor_sync')
      import
      type(c_ptr), value :: dev, s
    end function

    integer(c_int) function c_alloc(dev, size, s, ptr) bind(c, name='cumoor_alloc')
      import
      type(c_ptr), value :: dev, s
      integer(c_size_t), value :: size
      type(c_ptr) :: ptr
    end function

    integer(c_int) function c_free(dev, ptr, s) bind(c, name='cumoor_free')
      import
      type(c_ptr), value :: dev, ptr, s
    end function

    integer(c_int) function c_use(dev, ptr, s) bind(c, name='cumoor_use')
      import
      type(c_ptr), value :: dev, ptr, s
    end function

    integer(c_int) function c_pinned_alloc_near(dev, size, ptr) &
        bind(c, name='cumoor_pinned_alloc_near')
      import
      type(c_ptr), value :: dev
      integer(c_size_t), value :: size
      type(c_ptr) :: ptr
    end function

    integer(c_int) function c_pinned_free(ptr) bind(c, name='cumoor_pinned_free')
      import
      type(c_ptr), value :: ptr
    end function

    integer(c_int) function c_block_find(ptr, block) bind(c, name='cumoor_block_find')
      import
      type(c_ptr), value :: ptr
      type(c_block) :: block
    end function

    integer(c_int) function c_copy(dev, dst, src, size, s) bind(c, name='cumoor_copy')
      import
      type(c_ptr), value :: dev, dst, src, s
      integer(c_size_t), value :: size
    end function

    integer(c_int) function c_read_async(dev, segments, count, s, request) &
        bind(c, name='cumoor_read_async')
      import
      type(c_ptr), value :: dev, s
      type(c_segment), intent(in) :: segments(*)
      integer(c_size_t), value :: count
      type(c_ptr) :: request
    end function

    integer(c_int) function c_write_async(dev, segments, count, s, request) &
        bind(c, name='cumoor_write_async')
      import
      type(c_ptr), value :: dev, s
      type(c_segment), intent(in) :: segments(*)
      integer(c_size_t), value :: count
      type(c_ptr) :: request
    end function

    integer(c_int) function c_request_wait(request, s) bind(c, name='cumoor_request_wait')
      import
      type(c_ptr), value :: request, s
    end function

    integer(c_int) function c_model_open(path, model) bind(c, name='cumoor_model_open')
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr) :: model
    end function

    subroutine c_model_close(model) bind(c, name='cumoor_model_close')
      import
      type(c_ptr), value :: model
    end subroutine

    integer(c_int) function c_model_find(model, name, tensor) bind(c, name='cumoor_model_find')
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: name(*)
      type(c_ptr) :: tensor
    end function

    integer(c_int) function c_load_slices(dev, model, slices, count, progress, data, s) &
        bind(c, name='cumoor_load_slices')
      import
      type(c_ptr), value :: dev, model, data, s
      type(c_slice), intent(in) :: slices(*)
      integer(c_size_t), value :: count
      type(c_funptr), value :: progress
    end function

    integer(c_int) function c_save_slices(dev, path, slices, count, options, s) &
        bind(c, name='cumoor_save_slices')
      import
      type(c_ptr), value :: dev, s
      character(kind=c_char), intent(in) :: path(*)
      type(c_slice), intent(in) :: slices(*)
      integer(c_size_t), value :: count
      type(c_save_options), intent(in) :: options
    end function

    integer(c_int) function c_save_slices_async(dev, path, slices, count, options, s, request) &
        bind(c, name='cumoor_save_slices_async')
      import
      type(c_ptr), value :: dev, s
      character(kind=c_char), intent(in) :: path(*)
      type(c_slice), intent(in) :: slices(*)
      integer(c_size_t), value :: count
      type(c_save_options), intent(in) :: options
      type(c_ptr) :: request
    end function

    integer(c_int) function c_save_commit(folder, stamp, ranks) bind(c, name='cumoor_save_commit')
      import
      character(kind=c_char), intent(in) :: folder(*), stamp(*)
      integer(c_int), value :: ranks
    end function
  end interface

  ! From the C library. open() takes a variable number of arguments, which Fortran cannot pass.
  interface
    type(c_ptr) function c_fopen(path, mode) bind(c, name='fopen')
      import
      character(kind=c_char), intent(in) :: path(*), mode(*)
    end function

    integer(c_int) function c_fileno(file) bind(c, name='fileno')
      import
      type(c_ptr), value :: file
    end function

    integer(c_int) function c_fclose(file) bind(c, name='fclose')
      import
      type(c_ptr), value :: file
    end function

    type(c_ptr) function c_errno_location() bind(c, name='__errno_location')
      import
    end function

    type(c_ptr) function c_strerror(number) bind(c, name='strerror')
      import
      integer(c_int), value :: number
    end function

    integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function
  end interface
end module
