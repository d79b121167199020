! SPDX-License-Identifier: MIT
! The calls that take arrays, as a template for each type of element.
!
! Arrays are of assumed rank and never CONTIGUOUS, so a section comes as it is. A copy that the
! compiler made would read device memory on the host, and be gone before a queued transfer.

  use, intrinsic :: iso_fortran_env, only: real32, real64
  use cumoor_blocks
  use cumoor_checkpoints
  use cumoor_transfers
  implicit none
  private
  public :: cumoor_alloc, cumoor_free, cumoor_copy, cumoor_read, cumoor_write, cumoor_slice

  ELEMENT, parameter :: zero = 0
  integer, parameter :: element_bytes = storage_size(zero) / 8

  interface cumoor_alloc
    module procedure alloc_1, alloc_2, alloc_3, alloc_4, alloc_5, alloc_6, alloc_7
  end interface

  interface cumoor_free
    module procedure free_array
  end interface

  interface cumoor_copy
    module procedure copy_array
  end interface

  interface cumoor_read
    module procedure read_array
  end interface

  interface cumoor_write
    module procedure write_array
  end interface

  interface cumoor_slice
    module procedure slice_0, slice_1, slice_2, slice_3, slice_4, slice_5, slice_6, slice_7
  end interface

contains

#define ALLOC_NAME alloc_1
#define SLICE_NAME slice_1
#define DEFERRED_SHAPE :
#define INDICES i(1)
#define LOWER_BOUNDS l(1):
#include "ranked.inc"

#define ALLOC_NAME alloc_2
#define SLICE_NAME slice_2
#define DEFERRED_SHAPE :, :
#define INDICES i(1), i(2)
#define LOWER_BOUNDS l(1):, l(2):
#include "ranked.inc"

#define ALLOC_NAME alloc_3
#define SLICE_NAME slice_3
#define DEFERRED_SHAPE :, :, :
#define INDICES i(1), i(2), i(3)
#define LOWER_BOUNDS l(1):, l(2):, l(3):
#include "ranked.inc"

#define ALLOC_NAME alloc_4
#define SLICE_NAME slice_4
#define DEFERRED_SHAPE :, :, :, :
#define INDICES i(1), i(2), i(3), i(4)
#define LOWER_BOUNDS l(1):, l(2):, l(3):, l(4):
#include "ranked.inc"

#define ALLOC_NAME alloc_5
#define SLICE_NAME slice_5
#define DEFERRED_SHAPE :, :, :, :, :
#define INDICES i(1), i(2), i(3), i(4), i(5)
#define LOWER_BOUNDS l(1):, l(2):, l(3):, l(4):, l(5):
#include "ranked.inc"

#define ALLOC_NAME alloc_6
#define SLICE_NAME slice_6
#define DEFERRED_SHAPE :, :, :, :, :, :
#define INDICES i(1), i(2), i(3), i(4), i(5), i(6)
#define LOWER_BOUNDS l(1):, l(2):, l(3):, l(4):, l(5):, l(6):
#include "ranked.inc"

#define ALLOC_NAME alloc_7
#define SLICE_NAME slice_7
#define DEFERRED_SHAPE :, :, :, :, :, :, :
#define INDICES i(1), i(2), i(3), i(4), i(5), i(6), i(7)
#define LOWER_BOUNDS l(1):, l(2):, l(3):, l(4):, l(5):, l(6):, l(7):
#include "ranked.inc"

  ! The memory is reused after the work on the stream or, with none, on all of the device's.
  subroutine free_array(dev, x, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    ELEMENT, pointer, intent(inout) :: x(..)
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    if (associated(x)) then
      call free_block(status, dev, view_of(x), stream)
    else
      call fail(status, CUMOOR_EINVAL, 'cannot free a pointer that is not associated')
    end if
    if (status%errno == 0) call disassociate(x)
    call report(status, stat, errmsg)
  end subroutine

  ! dst = src, between any two of device, pinned and ordinary memory.
  subroutine copy_array(dev, dst, src, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    ELEMENT, target, intent(inout) :: dst(..)
    ELEMENT, target, intent(in) :: src(..)
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg

    call copy_view(dev, view_of(dst), view_of(src), stream, stat, errmsg)
  end subroutine

  ! These two treat the file as an unformatted READ or WRITE with stream access does.
  subroutine read_array(dev, x, path, pos, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    ELEMENT, target, intent(inout) :: x(..)
    character(*), intent(in) :: path
    class(*), intent(in), optional :: pos
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg

    call read_or_write(dev, view_of(x), path, .false., pos, stream, stat, errmsg)
  end subroutine

  subroutine write_array(dev, x, path, pos, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    ELEMENT, target, intent(in) :: x(..)
    character(*), intent(in) :: path
    class(*), intent(in), optional :: pos
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg

    call read_or_write(dev, view_of(x), path, .true., pos, stream, stat, errmsg)
  end subroutine

  type(cumoor_slice) function slice_0(name, x) result(slice)
    character(*), intent(in) :: name
    ELEMENT, pointer, intent(in) :: x

    slice = refused_slice(name, 'its pointer is not associated')
    if (associated(x)) slice = slice_of_view(name, SAFETENSORS_TYPE, view_of(x))
  end function

  type(view) function view_of(x) result(array)
    ELEMENT, target, intent(in) :: x(..)
    integer(int64) :: first(max_rank), next(max_rank)
    integer :: dim

    array%rank = rank(x)
    array%element_bytes = element_bytes
    if (rank(x) > max_rank) return
    array%extents(:rank(x)) = shape(x, int64)
    if (any(array%extents <= 0)) return
    first = 0
    array%address = locate(x, first)
    do dim = 1, rank(x)
      next = first
      next(dim) = 1
      if (array%extents(dim) > 1) array%strides(dim) = locate(x, next) - array%address
    end do
  end function

  ! The address of the element that is so many steps from the first. The bounds should start at 1
  ! here, but gfortran keeps a pointer's.
  integer(int64) function locate(x, steps) result(address)
    ELEMENT, target, intent(in) :: x(..)
    integer(int64), intent(in) :: steps(max_rank)
    integer(int64) :: i(max_rank)
    type(c_ptr) :: ptr

    i = steps
    ptr = c_null_ptr
    select rank (x)
    rank (0)
      ptr = c_loc(x)
    rank (1)
      i(:1) = i(:1) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1)))
    rank (2)
      i(:2) = i(:2) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2)))
    rank (3)
      i(:3) = i(:3) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2), i(3)))
    rank (4)
      i(:4) = i(:4) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2), i(3), i(4)))
    rank (5)
      i(:5) = i(:5) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2), i(3), i(4), i(5)))
    rank (6)
      i(:6) = i(:6) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2), i(3), i(4), i(5), i(6)))
    rank (7)
      i(:7) = i(:7) + lbound(x, kind=int64)
      ptr = c_loc(x(i(1), i(2), i(3), i(4), i(5), i(6), i(7)))
    end select
    address = transfer(ptr, address)
  end function

  subroutine disassociate(x)
    ELEMENT, pointer, intent(out) :: x(..)

    select rank (x)
    rank (0)
      nullify (x)
    rank (1)
      nullify (x)
    rank (2)
      nullify (x)
    rank (3)
      nullify (x)
    rank (4)
      nullify (x)
    rank (5)
      nullify (x)
    rank (6)
      nullify (x)
    rank (7)
      nullify (x)
    end select
  end subroutine

#undef ELEMENT
#undef SAFETENSORS_TYPE
