! SPDX-License-Identifier: MIT
! Where the elements of an array or a section are, whatever their type. None of them is touched,
! since they may be on a device.
module cumoor_views
  use cumoor_errors
  implicit none

  integer, parameter :: max_rank = 7

  ! The dimensions past its rank have an extent of 1.
  type :: view
    integer :: rank = 0
    integer(int64) :: address = 0 ! of the first element
    integer(int64) :: element_bytes = 0
    integer(int64) :: extents(max_rank) = 1 ! the last is negative for an assumed size
    integer(int64) :: strides(max_rank) = 0 ! in bytes; 0 where the extent is 1
  end type

contains

  ! After this, elements lie in the order of their addresses.
  subroutine check_view(status, what, array)
    type(outcome), intent(inout) :: status
    character(*), intent(in) :: what
    type(view), intent(in) :: array
    integer(int64) :: reach
    integer :: dim

    if (array%rank > max_rank) call fail(status, CUMOOR_EINVAL, what//' has a rank of over 7')
    if (any(array%extents < 0)) call fail(status, CUMOOR_EINVAL, &
      what//' has an assumed size: pass a section of it')
    if (elements(array) <= 0) return
    reach = array%element_bytes
    do dim = 1, max_rank
      if (array%extents(dim) > 1 .and. array%strides(dim) < reach) &
        call fail(status, CUMOOR_EINVAL, what//' is reversed or transposed: copy it on the host')
      reach = reach + (array%extents(dim) - 1) * array%strides(dim)
    end do
  end subroutine

  pure integer(int64) function elements(array)
    type(view), intent(in) :: array

    elements = product(array%extents)
  end function

  ! A run is neighbours in memory. This is how many elements each has, if there are any.
  pure integer(int64) function run_length(array) result(length)
    type(view), intent(in) :: array
    integer :: dim

    length = 1
    do dim = 1, max_rank
      if (array%extents(dim) == 1) cycle
      if (array%strides(dim) /= length * array%element_bytes) return
      length = length * array%extents(dim)
    end do
  end function

  ! Of the element that has that many before it.
  pure integer(int64) function address_of(array, before) result(address)
    type(view), intent(in) :: array
    integer(int64), intent(in) :: before
    integer(int64) :: rest
    integer :: dim

    address = array%address
    rest = before
    do dim = 1, array%rank
      address = address + mod(rest, array%extents(dim)) * array%strides(dim)
      rest = rest / array%extents(dim)
    end do
  end function

  type(c_ptr) function pointer_to(array, before) result(ptr)
    type(view), intent(in) :: array
    integer(int64), intent(in) :: before

    ptr = transfer(address_of(array, before), ptr)
  end function

  ! Sections of one array may interleave and yet share nothing, as two of its rows do.
  pure logical function overlap(a, b, run)
    type(view), intent(in) :: a, b
    integer(int64), intent(in) :: run ! a length that divides the runs of both
    integer(int64) :: i, j, distance

    overlap = .false.
    if (address_of(a, elements(a) - 1) + a%element_bytes <= b%address) return
    if (address_of(b, elements(b) - 1) + b%element_bytes <= a%address) return
    i = 0
    j = 0
    do while (i < elements(a) .and. j < elements(b) .and. .not. overlap)
      distance = address_of(b, j) - address_of(a, i)
      overlap = abs(distance) < run * a%element_bytes
      if (distance > 0) then
        i = i + run
      else
        j = j + run
      end if
    end do
  end function
end module
