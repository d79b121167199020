! SPDX-License-Identifier: MIT
! Devices, streams and ranks.
module cumoor_devices
  use cumoor_errors
  implicit none

  ! A stream is a cudaStream_t as an integer, as in CUDA Fortran. 0 is the legacy stream.
  integer, parameter :: cumoor_stream_kind = c_intptr_t

  ! One that was never got stands for the host, in saves and loads.
  type :: cumoor_device
    type(c_ptr) :: handle = c_null_ptr
  end type

contains

  ! The logical device of that index, from 0.
  subroutine cumoor_device_get(index, dev, stat, errmsg)
    integer, intent(in) :: index
    type(cumoor_device), intent(out) :: dev
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call check(status, c_device_get(int(index, c_int), dev%handle))
    call report(status, stat, errmsg)
  end subroutine

  ! The ordinal is CUDA's own number for the device.
  subroutine cumoor_device_info(index, name, ordinal, memory_bytes, stat, errmsg)
    integer, intent(in) :: index
    character(*), intent(out), optional :: name
    integer, intent(out), optional :: ordinal, stat
    integer(int64), intent(out), optional :: memory_bytes
    character(*), intent(inout), optional :: errmsg
    type(c_device_info) :: info
    type(outcome) :: status
    character(size(info%name)) :: text

    info%struct_size = c_sizeof(info)
    call check(status, c_device_info_get(int(index, c_int), info))
    if (status%errno == 0) then
      text = transfer(info%name, text)
      if (present(name)) name = text(:scan(text, c_null_char) - 1)
      if (present(ordinal)) ordinal = info%ordinal
      if (present(memory_bytes)) memory_bytes = info%memory_bytes
    end if
    call report(status, stat, errmsg)
  end subroutine

  ! As the launcher says, from 0 as in MPI. The counts are 0 where it does not say.
  subroutine cumoor_rank_info(rank, ranks, local_rank, local_ranks, device, stat, errmsg)
    integer, intent(out), optional :: rank, ranks, local_rank, local_ranks, device, stat
    character(*), intent(inout), optional :: errmsg
    type(c_rank_info) :: info
    type(outcome) :: status

    info%struct_size = c_sizeof(info)
    call check(status, c_rank_info_get(info))
    if (status%errno == 0) then
      if (present(rank)) rank = info%rank
      if (present(ranks)) ranks = info%ranks
      if (present(local_rank)) local_rank = info%local_rank
      if (present(local_ranks)) local_ranks = info%local_ranks
      if (present(device)) device = info%device
    end if
    call report(status, stat, errmsg)
  end subroutine

  subroutine cumoor_stream_create(dev, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    integer(cumoor_stream_kind), intent(out) :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status
    type(c_ptr) :: handle

    handle = c_null_ptr
    call check(status, c_stream_create(dev%handle, handle))
    stream = transfer(handle, stream)
    call report(status, stat, errmsg)
  end subroutine

  subroutine cumoor_stream_destroy(dev, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    integer(cumoor_stream_kind), intent(in) :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call check(status, c_stream_destroy(dev%handle, stream_or_legacy(stream)))
    call report(status, stat, errmsg)
  end subroutine

  ! Wait for the stream or, with none, for all of the device's.
  subroutine cumoor_sync(dev, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status

    call check(status, c_sync(dev%handle, stream_or_all(stream)))
    call report(status, stat, errmsg)
  end subroutine

  type(c_ptr) function stream_or_legacy(stream) result(handle)
    integer(cumoor_stream_kind), intent(in), optional :: stream

    handle = c_null_ptr
    if (present(stream)) handle = transfer(stream, handle)
  end function

  type(c_ptr) function stream_or_all(stream) result(handle)
    integer(cumoor_stream_kind), intent(in), optional :: stream

    handle = transfer(CUMOOR_STREAM_ALL, handle)
    if (present(stream)) handle = transfer(stream, handle)
  end function

  ! End a call that has queued work. Also after a failure, since a part may have been queued.
  subroutine wait_unless_given(status, dev, stream)
    type(outcome), intent(inout) :: status
    type(cumoor_device), intent(in) :: dev
    integer(cumoor_stream_kind), intent(in), optional :: stream

    if (present(stream) .or. .not. c_associated(dev%handle)) return
    call check(status, c_sync(dev%handle, c_null_ptr))
  end subroutine
end module
