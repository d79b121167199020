! SPDX-License-Identifier: MIT
! Copies, reads and writes. A section is moved run by run, straight from and to where it is.
module cumoor_transfers
  use cumoor_devices
  use cumoor_views
  implicit none

  integer(int64), parameter, private :: runs_in_a_request = 65536

contains

  subroutine copy_view(dev, dst, src, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    type(view), intent(in) :: dst, src
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status
    integer(int64) :: run, done

    call check_view(status, 'the destination', dst)
    call check_view(status, 'the source', src)
    if (status%errno == 0 .and. (dst%rank /= src%rank .or. any(dst%extents /= src%extents))) &
      call fail(status, CUMOOR_EINVAL, 'cannot copy an array of shape '// &
      trim(listed(src%extents(:src%rank)))//' to one of shape '//listed(dst%extents(:dst%rank)))
    if (status%errno == 0 .and. elements(dst) > 0) then
      run = min(run_length(dst), run_length(src))
      if (overlap(dst, src, run)) call fail(status, CUMOOR_EINVAL, 'the two arrays overlap')
      do done = 0, elements(dst) - 1, run
        if (status%errno /= 0) exit
        call check(status, c_copy(dev%handle, pointer_to(dst, done), pointer_to(src, done), &
          run * dst%element_bytes, stream_or_legacy(stream)))
      end do
      call wait_unless_given(status, dev, stream)
    end if
    call report(status, stat, errmsg)
  end subroutine

  subroutine read_or_write(dev, array, path, writing, pos, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    type(view), intent(in) :: array
    character(*), intent(in) :: path
    logical, intent(in) :: writing
    class(*), intent(in), optional :: pos
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(outcome) :: status
    type(c_ptr) :: file
    integer(int64) :: first

    first = 1
    if (present(pos)) call widen(status, 'pos=', pos, first)
    if (first < 1) call fail(status, CUMOOR_EINVAL, "a file's first byte is at pos=1")
    call check_view(status, 'the array', array)
    if (status%errno == 0) call open_file(status, path, writing, file)
    if (status%errno == 0) then
      call move_runs(status, dev, array, c_fileno(file), first - 1, writing, &
        stream_or_legacy(stream))
      if (c_fclose(file) /= 0) call fail_on_file(status, path, 'close')
      call wait_unless_given(status, dev, stream)
    end if
    call report(status, stat, errmsg)
  end subroutine

  ! Ranks may write parts of one file. Only appending makes a file without emptying one.
  subroutine open_file(status, path, writing, file)
    type(outcome), intent(inout) :: status
    character(*), intent(in) :: path
    logical, intent(in) :: writing
    type(c_ptr), intent(out) :: file
    character(len(path) + 1) :: name

    name = trim(path)//c_null_char
    file = c_fopen(name, merge('ae', 're', writing)//c_null_char)
    if (writing .and. c_associated(file)) then
      if (c_fclose(file) /= 0) call fail_on_file(status, path, 'close')
      if (status%errno /= 0) return
      file = c_fopen(name, 'r+e'//c_null_char)
    end if
    if (.not. c_associated(file)) call fail_on_file(status, path, 'open')
  end subroutine

  subroutine move_runs(status, dev, array, fd, offset, writing, stream)
    type(outcome), intent(inout) :: status
    type(cumoor_device), intent(in) :: dev
    type(view), intent(in) :: array
    integer(c_int), intent(in) :: fd
    integer(int64), intent(in) :: offset
    logical, intent(in) :: writing
    type(c_ptr), intent(in) :: stream
    type(c_segment), allocatable :: segments(:)
    type(c_ptr) :: request
    integer(int64) :: run, done, runs, i

    if (elements(array) == 0) return
    run = run_length(array)
    allocate (segments(min(elements(array) / run, runs_in_a_request)))
    done = 0
    do while (done < elements(array) .and. status%errno == 0)
      runs = min((elements(array) - done) / run, runs_in_a_request)
      do i = 1, runs
        segments(i) = c_segment(pointer_to(array, done), run * array%element_bytes, &
          offset + done * array%element_bytes, fd)
        done = done + run
      end do
      if (writing) then
        call check(status, c_write_async(dev%handle, segments, runs, stream, request))
      else
        call check(status, c_read_async(dev%handle, segments, runs, stream, request))
      end if
      if (status%errno == 0) call check(status, c_request_wait(request, stream))
    end do
  end subroutine
end module
