! SPDX-License-Identifier: MIT
! The Fortran module, on any platform. It leaves files for test_languages.py to read with NumPy.
program module_test
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
  use cumoor
  implicit none

  interface
    integer(c_int) function leaks_report(dev) bind(c, name='cumoor_leaks_report')
      import
      type(c_ptr), value :: dev
    end function

    integer(c_int) function suspend(dev, tag, flags) bind(c, name='cumoor_suspend')
      import
      type(c_ptr), value :: dev, tag
      integer(c_int), value :: flags
    end function

    integer(c_int) function resume(dev, tag, wait_ns) bind(c, name='cumoor_resume')
      import
      type(c_ptr), value :: dev, tag
      integer(c_int64_t), value :: wait_ns
    end function
  end interface

  integer, parameter :: EBUSY = 16
  type(cumoor_device) :: dev, host
  real(real64), target :: grid(6, 5)
  character(300) :: why
  integer :: stat, i, j

  call cumoor_device_get(0, dev)
  if (command_argument_count() > 0) call cumoor_device_get(99, dev)
  grid = reshape([((10 * i + j, i=1, 6), j=1, 5)], shape(grid))
  call test_facts
  call test_bounds
  call test_bad_allocations
  call test_sections
  call test_bad_copies
  call test_streams
  call test_files
  call test_types
  call test_components
  call test_slices
  call test_bad_slices
  call test_background
  call expect(leaks_report(dev%handle) == 0, 'no device memory is left')
  call expect(leaks_report(c_null_ptr) == 0, 'no pinned memory is left')
  print '(a)', 'all passed'

contains

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what

    if (.not. condition) error stop 'not so: '//what
  end subroutine

  subroutine refused(errno, words)
    integer, intent(in) :: errno
    character(*), intent(in) :: words

    call expect(stat == errno .and. index(why, words) > 0, words//', but '//trim(why))
    why = 'nothing failed'
  end subroutine

  logical function same(a, b)
    real(real64), intent(in) :: a(:, :), b(:, :)

    same = all(nint(a) == nint(b))
  end function

  subroutine test_facts
    integer(int64) :: bytes
    character(200) :: name
    integer :: rank, ranks, device

    why = 'untouched'
    call cumoor_rank_info(rank=rank, ranks=ranks, device=device, stat=stat, errmsg=why)
    call expect(stat == 0 .and. why == 'untouched', 'success leaves errmsg alone')
    call expect(rank == 0 .and. ranks == 1 .and. device == 0, 'a process alone is rank 0 of 1')
    call cumoor_device_info(device, name=name, memory_bytes=bytes)
    call expect(name /= '' .and. scan(name, achar(0)) == 0 .and. bytes > 0, 'it has a name')
  end subroutine

  subroutine test_bounds
    real(real32), pointer, contiguous :: ghosts(:, :, :)
    integer(int64), pointer :: seven(:, :, :, :, :, :, :), one(:), empty(:, :)
    integer(int64) :: there(2, 1, 2, 3, 1, 2, 3), back(1, 1, 2, 2, 1, 2, 2)
    integer :: corners(2, 3)

    corners = reshape([0, 5, -1, 3, 1, 2], [2, 3])
    call cumoor_alloc(dev, ghosts, lower=corners(1, :), upper=corners(2, :))
    call expect(all(lbound(ghosts) == [0, -1, 1] .and. ubound(ghosts) == [5, 3, 2]), 'bounds')
    call cumoor_free(dev, ghosts)
    call expect(.not. associated(ghosts), 'a free nullifies')

    there = reshape([(i, i=1, size(there))], shape(there))
    call cumoor_alloc(dev, seven, shape(there, int64))
    call cumoor_copy(dev, seven, there)
    call cumoor_copy(dev, back, seven(2:, :, :, ::2, :, :, 2:))
    call expect(all(back == there(2:, :, :, ::2, :, :, 2:)), 'rank 7')
    call cumoor_free(dev, seven)

    call cumoor_alloc(dev, one, [1], pinned=.true.)
    call cumoor_copy(dev, one(1), 42_int64)
    call expect(one(1) == 42, 'a scalar')
    call cumoor_free(dev, one)

    call cumoor_alloc(dev, empty, [3, -2])
    call expect(associated(empty) .and. all(shape(empty) == [3, 0]), 'an empty array')
    call cumoor_copy(dev, empty, there(1, 1, 1, :, 1, 1, :0))
    call cumoor_free(dev, empty)
  end subroutine

  subroutine test_bad_allocations
    real(real64), pointer :: u(:, :), other(:, :)

    call cumoor_alloc(dev, u, [4], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'upper= has a size of 1, but the array has a rank of 2')
    call cumoor_alloc(dev, u, [4.0, 4.0], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'takes integers')
    call cumoor_alloc(dev, u, [2_int64**32, 2_int64**32], stat=stat, errmsg=why)
    call refused(CUMOOR_ENOMEM, 'to [4294967296, 4294967296] is more than any memory')
    call cumoor_alloc(dev, u, [2**20, 2**17], stat=stat, errmsg=why)
    call refused(CUMOOR_ENOMEM, '1.0 TiB')
    call cumoor_free(dev, u, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'not associated')
    call cumoor_alloc(host, u, [4, 4], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'NULL')

    call cumoor_alloc(dev, u, [4, 4])
    other => u(:, :2)
    call cumoor_free(dev, other, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'cannot free a section')
    other => u
    call cumoor_free(dev, u)
    call cumoor_free(dev, other, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'freed already')
  end subroutine

  subroutine test_sections
    real(real64), pointer :: u(:, :)
    real(real64) :: wanted(0:7, 0:6), back(0:7, 0:6)

    wanted = -1
    call cumoor_alloc(dev, u, [7, 6], lower=[0, 0])
    call cumoor_copy(dev, u, wanted)
    call cumoor_copy(dev, u(1:6, 1:5), grid)
    call cumoor_copy(dev, u(0, :), u(6, :))
    call cumoor_copy(dev, u(1:5:2, 6), grid([3, 1, 2], 2) * 2)
    wanted(1:6, 1:5) = grid
    wanted(0, :) = wanted(6, :)
    wanted(1:5:2, 6) = grid([3, 1, 2], 2) * 2
    call cumoor_copy(dev, back, u)
    call expect(same(back, wanted), 'sections are copied as they are assigned')

    ! While its pages are away, a copy that the compiler made of the section would crash.
    call expect(suspend(dev%handle, c_null_ptr, 0_c_int) == 0, 'it suspends')
    call cumoor_copy(dev, back(1, :), u(1, :), stat=stat, errmsg=why)
    call refused(EBUSY, 'suspended')
    call cumoor_save(dev, 'away', [cumoor_slice('u', u(1:6:2, :))], stat=stat, errmsg=why)
    call refused(EBUSY, 'suspended')
    call expect(resume(dev%handle, c_null_ptr, 0_c_int64_t) == 0, 'it resumes')
    call cumoor_free(dev, u)
  end subroutine

  subroutine test_bad_copies
    real(real64), pointer :: u(:, :)

    call cumoor_alloc(dev, u, [5, 6])
    call cumoor_copy(dev, u, grid, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'of shape [6, 5] to one of shape [5, 6]')
    call cumoor_copy(dev, u(5:1:-1, 1), grid(1, :), stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'the destination is reversed')
    call cumoor_copy(dev, u(:2, 2:), u(:2, :5), stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'overlap')
    call cumoor_free(dev, u)
  end subroutine

  subroutine test_streams
    real(real64), pointer, asynchronous :: u(:, :), pinned(:, :)
    integer(cumoor_stream_kind) :: s

    call cumoor_stream_create(dev, s)
    call cumoor_alloc(dev, u, [6, 5], stream=s)
    call cumoor_alloc(dev, pinned, [12, 5], pinned=.true.)
    pinned(:6, :) = grid
    call cumoor_copy(dev, u, pinned(:6, :), s)
    call cumoor_copy(dev, pinned(7:, :), u, s)
    call cumoor_sync(dev, s)
    call expect(same(pinned(7:, :), grid), 'queued copies arrive')
    pinned = 0
    call cumoor_copy(dev, pinned(::2, :), u)
    call expect(same(pinned(::2, :), grid), 'a copy with no stream has ended')
    call cumoor_free(dev, u, s)
    call cumoor_free(dev, pinned, s)
    call cumoor_stream_destroy(dev, s)
    call cumoor_sync(dev)
  end subroutine

  subroutine test_files
    character(40), parameter :: path = 'raw.bin'
    real(real64), pointer :: u(:, :)
    real(real64) :: back(6, 5), inner(4, 3)
    integer(int8) :: head(3)
    integer :: unit

    open (newunit=unit, file=path, access='stream', status='replace')
    write (unit) 1_int8, 2_int8, 3_int8, grid
    close (unit)
    call cumoor_alloc(dev, u, [6, 5])
    call cumoor_read(dev, u, path, pos=4)
    call cumoor_write(dev, u(2:5, 2:4), path, pos=4 + 240_int64)
    open (newunit=unit, file=path, access='stream', status='old')
    read (unit) head, back, inner
    close (unit)
    call expect(all(head == [1, 2, 3]) .and. same(back, grid), 'a write keeps the rest')
    call expect(same(inner, grid(2:5, 2:4)), 'a section is written densely')

    back = 0
    call cumoor_write(dev, inner, 'new.bin')
    call cumoor_read(dev, back(:4, ::2), 'new.bin')
    call expect(same(back(:4, ::2), inner) .and. count(back > 0) == 12, 'a section is read')
    call cumoor_read(dev, u, 'new.bin', stat=stat, errmsg=why)
    call refused(CUMOOR_ENODATA, 'new.bin')
    call cumoor_read(dev, u, 'none.bin  ', stat=stat, errmsg=why)
    call refused(CUMOOR_ENOENT, 'none.bin: cannot open: No such file')
    call cumoor_read(dev, u, path, pos=0, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'pos=1')
    call cumoor_free(dev, u)
  end subroutine

  subroutine test_types
    integer(int64), target :: i64(-1:1) = [101, 102, 103]
    real(real32), target :: f32(2) = [1.5, 2.5]
    integer(int32), target :: i32(2) = [-1, 2], step
    complex(real32), target :: c64(1) = (1, 2)
    complex(real64), target :: c128(2) = [(3, 4), (5, 6)]
    character(20), parameter :: padded = 'f32'
    type(cumoor_slice) :: state(7)
    type(cumoor_model) :: model

    state = [cumoor_slice(padded, f32), cumoor_slice('i32', i32), cumoor_slice('step', step), &
      cumoor_slice('c64', c64), cumoor_slice('c128', c128), cumoor_slice('i64', i64), &
      cumoor_slice('grid', grid)]
    step = 7
    call cumoor_save(host, 'types.safetensors   ', state)
    step = 0
    c128 = 0
    call cumoor_model_open('types.safetensors ', model)
    call cumoor_load(host, model, state)
    call cumoor_model_close(model)
    call expect(step == 7 .and. nint(aimag(c128(2))) == 6, 'values come back')
  end subroutine

  ! Compilers differ in whether a slice can find them.
  subroutine test_components
    type :: cell
      real(real64) :: volume, mass
    end type
    type(cell), target :: cells(3)
    real(real64), target :: back(3)
    real(real64), pointer :: u(:)
    type(cumoor_model) :: model

    cells = [(cell(-1, i), i=1, 3)]
    call cumoor_alloc(dev, u, [3])
    call cumoor_copy(dev, u, cells%mass)
    call cumoor_copy(dev, cells%volume, u)
    call cumoor_free(dev, u)
    call expect(all(nint(cells%volume) == [1, 2, 3]), 'components are copied')
    cells%volume = -1
    call cumoor_save(host, 'cells', [cumoor_slice('m', cells%mass)], stat=stat, errmsg=why)
    if (stat /= 0) then
      call refused(CUMOOR_EINVAL, 'it is a component of an array')
      return
    end if
    call cumoor_model_open('cells', model)
    call cumoor_load(host, model, [cumoor_slice('m', back)])
    call cumoor_model_close(model)
    call expect(all(nint(back) == [1, 2, 3]), 'components are saved')
  end subroutine

  ! Two ranks save columns, and one loads a box that is in both.
  subroutine test_slices
    real(real64), pointer :: u(:, :)
    real(real64), target :: box(2, 3)
    integer(int64), allocatable :: stored(:)
    type(cumoor_model) :: model

    call cumoor_alloc(dev, u, [7, 4], lower=[0, 0])
    call cumoor_copy(dev, u(1:6, 1:3), grid(:, :3))
    call cumoor_save(dev, 'ranks', [cumoor_slice('grid', u(1:6, 1:3), shape=[6, 5])], 0, 2, 'a ')
    call cumoor_save_commit('ranks', 'a', 2, stat=stat, errmsg=why)
    call refused(CUMOOR_ENOENT, 'rank 1')
    call cumoor_copy(dev, u(1:6, 1:2), grid(:, 4:))
    call cumoor_save(dev, 'ranks', [cumoor_slice('grid', u(1:6, 1:2), [6, 5], [1, 4])], 1, 2, 'a')
    call cumoor_save_commit('ranks ', 'a  ', 2)

    call cumoor_model_open('ranks', model)
    call cumoor_model_shape(model, 'grid ', stored)
    call expect(all(stored == [6, 5]), "the shape is in Fortran's order")
    call cumoor_load(dev, model, [cumoor_slice('grid', u(2:3, 0:2), stored, [5, 2])])
    call cumoor_copy(dev, box, u(2:3, 0:2))
    call expect(same(box, grid(5:6, 2:4)), 'another box is loaded')
    call cumoor_model_close(model)
    call cumoor_free(dev, u)
  end subroutine

  subroutine test_bad_slices
    real(real32), target :: single(6, 5)
    real(real64), pointer :: none(:)
    type(cumoor_slice) :: unmade(1)
    type(cumoor_model) :: model

    call cumoor_model_open('nothing', model, stat=stat, errmsg=why)
    call refused(CUMOOR_ENOENT, 'nothing')
    call cumoor_model_open('ranks', model)
    call cumoor_load(dev, model, [cumoor_slice('grid', grid(:5, :))], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'its shape is [6, 5], not [5, 5]')
    call cumoor_load(dev, model, [cumoor_slice('grid', single)], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'saved as F64')
    call cumoor_load(dev, model, [cumoor_slice('other', grid)], stat=stat, errmsg=why)
    call refused(CUMOOR_ENOENT, 'other')
    call cumoor_model_close(model)

    nullify (none)
    call cumoor_save(dev, 'bad', [cumoor_slice('u', grid, [9, 9], [0, 1])], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'shape [9, 9] has no [6, 5] elements from [0, 1] on')
    call cumoor_save(dev, 'bad', [cumoor_slice('u', none)], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'tensor "u": its pointer is not associated')
    call cumoor_save(dev, 'bad', [cumoor_slice(repeat('u', 256), grid)], stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'its name is too long')
    call cumoor_save(dev, 'bad', unmade, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'not made by cumoor_slice()')
    call cumoor_save(dev, 'bad', [cumoor_slice('u', grid)], rank=1, stat=stat, errmsg=why)
    call refused(CUMOOR_EINVAL, 'together')
  end subroutine

  subroutine test_background
    real(real64), pointer :: u(:, :)
    real(real64), target :: back(6, 5)
    type(cumoor_request) :: saving
    type(cumoor_model) :: model

    call cumoor_alloc(dev, u, [6, 5])
    do i = 1, 3
      call cumoor_copy(dev, u, grid * i)
      call cumoor_save(dev, 'latest', [cumoor_slice('u', u)], request=saving)
    end do
    call cumoor_copy(dev, u, grid * 0)
    call cumoor_free(dev, u)
    call cumoor_request_wait(saving)
    call cumoor_request_wait(saving)
    call cumoor_model_open('latest', model)
    call cumoor_load(dev, model, [cumoor_slice('u', back)])
    call cumoor_model_close(model)
    call expect(same(back, grid * 3), 'the last save is the checkpoint')
  end subroutine
end program
