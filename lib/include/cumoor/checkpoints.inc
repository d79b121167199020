! SPDX-License-Identifier: MIT
! Loading and saving safetensors. A file lists an array's dimensions in reverse and counts from 0,
! so the elements keep their order, and u(i, j) is NumPy's u[j - 1, i - 1].
module cumoor_checkpoints
  use cumoor_devices
  use cumoor_views
  implicit none

  integer, parameter, private :: longest_name = 255

  ! Nothing in it is allocatable, since compilers leak such components from array constructors.
  type :: cumoor_slice
    private
    character(longest_name + 1) :: name = ''
    character(8) :: dtype = ''
    type(view) :: memory
    integer(int64) :: shape(max_rank) = 1, start(max_rank) = 1
    character(400) :: mistake = 'it was not made by cumoor_slice()'
  end type

  ! What a c_slice points to.
  type, private :: slice_lists
    character(kind=c_char) :: name(longest_name + 1), dtype(9)
    integer(c_int64_t) :: shape(max_rank), start(max_rank), count(max_rank), strides(max_rank)
  end type

  type :: cumoor_model
    type(c_ptr) :: handle = c_null_ptr
  end type

  type :: cumoor_request
    type(c_ptr) :: handle = c_null_ptr
  end type

contains

  ! A mistake is kept until the save or the load, which has a stat=.
  type(cumoor_slice) function refused_slice(name, mistake) result(slice)
    character(*), intent(in) :: name, mistake

    slice%name = name
    slice%mistake = mistake
  end function

  type(cumoor_slice) function slice_of_view(name, dtype, memory, shape, start) result(slice)
    character(*), intent(in) :: name, dtype
    type(view), intent(in) :: memory
    class(*), intent(in), optional :: shape(:), start(:)
    type(outcome) :: status

    slice%name = name
    slice%dtype = dtype
    if (len_trim(name) > longest_name) call fail(status, CUMOOR_EINVAL, 'its name is too long')
    call check_view(status, 'it', memory)
    if (status%errno == 0) call place(status, slice, memory, shape, start)
    slice%mistake = ''
    if (status%errno /= 0) slice%mistake = status%message
  end function

  subroutine place(status, slice, memory, shape, start)
    type(outcome), intent(inout) :: status
    type(cumoor_slice), intent(inout) :: slice
    type(view), intent(in) :: memory
    class(*), intent(in), optional :: shape(:), start(:)
    integer :: n

    n = memory%rank
    slice%memory = memory
    slice%shape = memory%extents
    if (present(shape)) call widen_list(status, 'shape=', shape, slice%shape(:n))
    if (present(start)) call widen_list(status, 'start=', start, slice%start(:n))
    if (any(mod(memory%strides, memory%element_bytes) /= 0)) &
      call fail(status, CUMOOR_EINVAL, 'its strides are not whole elements')
    if (any(slice%shape < 0 .or. slice%start < 1 .or. &
      slice%start - 1 > slice%shape - memory%extents)) &
      call fail(status, CUMOOR_EINVAL, 'an array of shape '//trim(listed(slice%shape(:n)))// &
      ' has no '//trim(listed(memory%extents(:n)))//' elements from '// &
      trim(listed(slice%start(:n)))//' on')
  end subroutine

  subroutine translate(status, slices, lists, raw)
    type(outcome), intent(inout) :: status
    type(cumoor_slice), intent(in) :: slices(:)
    type(slice_lists), intent(out), target :: lists(:)
    type(c_slice), intent(out) :: raw(:)
    integer :: i, n

    do i = 1, size(slices)
      associate (slice => slices(i), memory => slices(i)%memory)
        if (slice%mistake /= '') then
          call fail(status, CUMOOR_EINVAL, 'tensor "'//trim(slice%name)//'": '//slice%mistake)
          return
        end if
        n = memory%rank
        lists(i)%name = transfer(trim(slice%name)//repeat(c_null_char, longest_name + 1), &
          lists(i)%name, longest_name + 1)
        lists(i)%dtype = transfer(trim(slice%dtype)//repeat(c_null_char, 9), lists(i)%dtype, 9)
        lists(i)%shape(:n) = slice%shape(n:1:-1)
        lists(i)%start(:n) = slice%start(n:1:-1) - 1
        lists(i)%count(:n) = memory%extents(n:1:-1)
        lists(i)%strides(:n) = memory%strides(n:1:-1) / memory%element_bytes
        raw(i) = c_slice(c_loc(lists(i)%name), c_loc(lists(i)%dtype), c_loc(lists(i)%shape), n, &
          c_loc(lists(i)%start), c_loc(lists(i)%count), c_loc(lists(i)%strides), &
          transfer(memory%address, c_null_ptr))
      end associate
    end do
  end subroutine

  ! CUMOOR_ENOENT means that there is no checkpoint. Any other failure means a damaged one.
  subroutine cumoor_model_open(path, model, stat, errmsg)
    character(*), intent(in) :: path
    type(cumoor_model), intent(out) :: model
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call check(status, c_model_open(trim(path)//c_null_char, model%handle))
    call report(status, stat, errmsg)
  end subroutine

  subroutine cumoor_model_close(model)
    type(cumoor_model), intent(inout) :: model

    call c_model_close(model%handle)
    model%handle = c_null_ptr
  end subroutine

  ! The shape of a tensor, in Fortran's order.
  subroutine cumoor_model_shape(model, name, shape, stat, errmsg)
    type(cumoor_model), intent(in) :: model
    character(*), intent(in) :: name
    integer(int64), allocatable, intent(out) :: shape(:)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call find_shape(status, model, name, shape)
    call report(status, stat, errmsg)
  end subroutine

  subroutine find_shape(status, model, name, shape)
    type(outcome), intent(inout) :: status
    type(cumoor_model), intent(in) :: model
    character(*), intent(in) :: name
    integer(int64), allocatable, intent(out) :: shape(:)
    integer(c_int64_t), pointer :: stored(:)
    type(c_tensor), pointer :: tensor
    type(c_ptr) :: found

    call check(status, c_model_find(model%handle, trim(name)//c_null_char, found))
    if (status%errno /= 0) return
    call c_f_pointer(found, tensor)
    allocate (shape(tensor%dims))
    if (tensor%dims == 0) return
    call c_f_pointer(tensor%shape, stored, [tensor%dims])
    shape(:) = stored(tensor%dims:1:-1)
  end subroutine

  ! The library would also refuse it, but would list the dimensions in reverse.
  subroutine check_shape(status, model, slice)
    type(outcome), intent(inout) :: status
    type(cumoor_model), intent(in) :: model
    type(cumoor_slice), intent(in) :: slice
    integer(int64), allocatable :: stored(:)

    call find_shape(status, model, slice%name, stored)
    if (status%errno /= 0) return
    if (size(stored) == slice%memory%rank) then
      if (all(stored == slice%shape(:size(stored)))) return
    end if
    call fail(status, CUMOOR_EINVAL, 'tensor "'//trim(slice%name)//'": its shape is '// &
      trim(listed(stored))//', not '//listed(slice%shape(:slice%memory%rank)))
  end subroutine

  ! Fill the slices, however their arrays were sliced when they were saved.
  subroutine cumoor_load(dev, model, slices, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    type(cumoor_model), intent(in) :: model
    type(cumoor_slice), intent(in) :: slices(:)
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(slice_lists), allocatable, target :: lists(:)
    type(c_slice), allocatable :: raw(:)
    type(outcome) :: status
    integer :: i

    allocate (lists(size(slices)), raw(size(slices)))
    call translate(status, slices, lists, raw)
    do i = 1, size(slices)
      if (status%errno == 0) call check_shape(status, model, slices(i))
    end do
    if (status%errno == 0) then
      call check(status, c_load_slices(dev%handle, model%handle, raw, size(raw, kind=c_size_t), &
        c_null_funptr, c_null_ptr, stream_or_legacy(stream)))
      call wait_unless_given(status, dev, stream)
    end if
    call report(status, stat, errmsg)
  end subroutine

  ! With rank=, ranks= and stamp= the path is a folder, and nothing takes effect until the commit.
  ! With request= the save goes on in the background, after the one that the request still has.
  subroutine cumoor_save(dev, path, slices, rank, ranks, stamp, request, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    character(*), intent(in) :: path
    type(cumoor_slice), intent(in) :: slices(:)
    integer, intent(in), optional :: rank, ranks
    character(*), intent(in), optional :: stamp
    type(cumoor_request), intent(inout), optional :: request
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    character(kind=c_char), allocatable, target :: c_stamp(:)
    type(slice_lists), allocatable, target :: lists(:)
    type(c_slice), allocatable :: raw(:)
    type(c_save_options) :: options
    type(outcome) :: status

    options%struct_size = c_sizeof(options)
    if (present(rank) .and. present(ranks) .and. present(stamp)) then
      if (rank < 0 .or. rank >= ranks) &
        call fail(status, CUMOOR_EINVAL, 'rank= must be from 0 to one less than ranks=')
      c_stamp = transfer(trim(stamp)//c_null_char, [c_null_char])
      options%rank = int(rank, c_int)
      options%ranks = int(ranks, c_int)
      options%stamp = c_loc(c_stamp)
    else if (present(rank) .or. present(ranks) .or. present(stamp)) then
      call fail(status, CUMOOR_EINVAL, 'give rank=, ranks= and stamp= together')
    end if
    allocate (lists(size(slices)), raw(size(slices)))
    call translate(status, slices, lists, raw)
    if (status%errno == 0 .and. present(request)) call end_request(status, request)
    if (status%errno == 0 .and. present(request)) then
      call check(status, c_save_slices_async(dev%handle, trim(path)//c_null_char, raw, &
        size(raw, kind=c_size_t), options, stream_or_legacy(stream), request%handle))
      call wait_unless_given(status, dev, stream)
    else if (status%errno == 0) then
      call check(status, c_save_slices(dev%handle, trim(path)//c_null_char, raw, &
        size(raw, kind=c_size_t), options, stream_or_legacy(stream)))
    end if
    call report(status, stat, errmsg)
  end subroutine

  ! Return when the request's checkpoint is durable. With no save under way it does nothing.
  subroutine cumoor_request_wait(request, stat, errmsg)
    type(cumoor_request), intent(inout) :: request
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call end_request(status, request)
    call report(status, stat, errmsg)
  end subroutine

  subroutine end_request(status, request)
    type(outcome), intent(inout) :: status
    type(cumoor_request), intent(inout) :: request

    if (c_associated(request%handle)) call check(status, c_request_wait(request%handle, c_null_ptr))
    request%handle = c_null_ptr
  end subroutine

  ! Once all ranks have saved under the stamp, make their shards the folder's checkpoint.
  subroutine cumoor_save_commit(folder, stamp, ranks, stat, errmsg)
    character(*), intent(in) :: folder, stamp
    integer, intent(in) :: ranks
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call check(status, c_save_commit(trim(folder)//c_null_char, trim(stamp)//c_null_char, &
      int(max(ranks, 0), c_int)))
    call report(status, stat, errmsg)
  end subroutine
end module
