! SPDX-License-Identifier: MIT
! Failures, and how they reach stat= and errmsg=.
!
! No function here returns a string of deferred length. gfortran keeps the length of such a result
! in a static variable, which threads would share.
module cumoor_errors
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: int32, int64
  use cumoor_c
  implicit none

  integer, parameter :: CUMOOR_ENOENT = 2, CUMOOR_EIO = 5, CUMOOR_ENOMEM = 12, CUMOOR_EINVAL = 22
  integer, parameter :: CUMOOR_ENOSPC = 28, CUMOOR_ENODATA = 61, CUMOOR_EBADMSG = 74
  integer, parameter :: CUMOOR_EDQUOT = 122

  ! The first failure of a call. Later ones leave it as it is.
  type :: outcome
    integer :: errno = 0
    character(:), allocatable :: message
  end type

contains

  subroutine fail(status, errno, message)
    type(outcome), intent(inout) :: status
    integer, intent(in) :: errno
    character(*), intent(in) :: message

    if (status%errno /= 0) return
    status%errno = errno
    status%message = trim(message)
  end subroutine

  ! Take the result of a call of cumoor.h.
  subroutine check(status, result)
    type(outcome), intent(inout) :: status
    integer(c_int), intent(in) :: result

    if (result < 0) call fail_with_c_text(status, -result, '', c_error())
  end subroutine

  ! After a call of the C library has failed on a file.
  subroutine fail_on_file(status, path, verb)
    type(outcome), intent(inout) :: status
    character(*), intent(in) :: path, verb
    integer(c_int), pointer :: location
    integer(c_int) :: errno

    call c_f_pointer(c_errno_location(), location)
    errno = location
    call fail_with_c_text(status, errno, trim(path)//': cannot '//verb//': ', c_strerror(errno))
  end subroutine

  subroutine fail_with_c_text(status, errno, prefix, text)
    type(outcome), intent(inout) :: status
    integer(c_int), intent(in) :: errno
    character(*), intent(in) :: prefix
    type(c_ptr), intent(in) :: text
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(text, letters, [c_strlen(text)])
    call fail(status, int(errno), prefix//transfer(letters, repeat(' ', size(letters))))
  end subroutine

  subroutine report(status, stat, errmsg)
    type(outcome), intent(in) :: status
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg

    if (present(stat)) stat = status%errno
    if (status%errno == 0) return
    if (.not. present(stat)) error stop 'cumoor: '//status%message
    if (present(errmsg)) errmsg = status%message
  end subroutine

  ! Such as "[600, 500]", with blanks after it.
  function listed(numbers) result(text)
    integer(int64), intent(in) :: numbers(:)
    character(22 * size(numbers) + 2) :: text

    write (text, '(a, *(i0, :, ", "))') '[', numbers
    text = trim(text)//']'
  end function

  ! Anything but an integer of these two kinds is refused.
  subroutine widen(status, what, number, wide)
    type(outcome), intent(inout) :: status
    character(*), intent(in) :: what
    class(*), intent(in) :: number
    integer(int64), intent(out) :: wide

    wide = 0
    select type (number)
    type is (integer(int32))
      wide = number
    type is (integer(int64))
      wide = number
    class default
      call fail(status, CUMOOR_EINVAL, what//' takes integers of 32 or 64 bits')
    end select
  end subroutine

  ! Likewise, with one for each dimension.
  subroutine widen_list(status, what, numbers, wide)
    type(outcome), intent(inout) :: status
    character(*), intent(in) :: what
    class(*), intent(in) :: numbers(:)
    integer(int64), intent(inout) :: wide(:)
    character(80) :: text

    if (size(numbers) /= size(wide)) then
      write (text, '(a, i0, a, i0)') ' has a size of ', size(numbers), &
        ', but the array has a rank of ', size(wide)
      call fail(status, CUMOOR_EINVAL, what//text)
      return
    end if
    select type (numbers)
    type is (integer(int32))
      wide = numbers
    type is (integer(int64))
      wide = numbers
    class default
      call fail(status, CUMOOR_EINVAL, what//' takes integers of 32 or 64 bits')
    end select
  end subroutine
end module
