! SPDX-License-Identifier: MIT
! The blocks behind array pointers.
module cumoor_blocks
  use cumoor_devices
  use cumoor_views
  implicit none

  ! An empty array has no block, but its pointer needs a target to be associated.
  complex(c_double_complex), target, save, private :: nothing

contains

  subroutine take_bounds(status, element_bytes, upper, lower, first, extents)
    type(outcome), intent(inout) :: status
    integer, intent(in) :: element_bytes
    class(*), intent(in) :: upper(:)
    class(*), intent(in), optional :: lower(:)
    integer(int64), intent(out) :: first(:), extents(:)
    integer(int64) :: last(size(first))
    real(c_double) :: rough(size(first)) ! extents that cannot overflow

    first = 1
    last = 0
    extents = 0
    call widen_list(status, 'upper=', upper, last)
    if (present(lower)) call widen_list(status, 'lower=', lower, first)
    rough = max(real(last, c_double) - real(first, c_double) + 1, 1.0_c_double)
    if (product(rough) * element_bytes > 2.0_c_double**62) call fail(status, CUMOOR_ENOMEM, &
      'an array from '//trim(listed(first))//' to '//trim(listed(last))// &
      ' is more than any memory holds')
    if (status%errno /= 0) return
    where (last >= first) extents = last - first + 1
  end subroutine

  subroutine allocate_block(status, dev, bytes, pinned, stream, ptr)
    type(outcome), intent(inout) :: status
    type(cumoor_device), intent(in) :: dev
    integer(int64), intent(in) :: bytes
    logical, intent(in), optional :: pinned
    integer(cumoor_stream_kind), intent(in), optional :: stream
    type(c_ptr), intent(out) :: ptr
    logical :: on_host

    on_host = .false.
    if (present(pinned)) on_host = pinned
    if (bytes == 0) then
      ptr = c_loc(nothing)
    else if (on_host) then
      call check(status, c_pinned_alloc_near(dev%handle, bytes, ptr))
    else
      call check(status, c_alloc(dev%handle, bytes, stream_or_legacy(stream), ptr))
      if (status%errno /= 0) return
      ! The block's last owner may still be at work, and only the allocating stream knows.
      call wait_unless_given(status, dev, stream)
      if (status%errno /= 0) call check(status, c_free(dev%handle, ptr, c_null_ptr))
    end if
  end subroutine

  subroutine free_block(status, dev, array, stream)
    type(outcome), intent(inout) :: status
    type(cumoor_device), intent(in) :: dev
    type(view), intent(in) :: array
    integer(cumoor_stream_kind), intent(in), optional :: stream
    type(c_block) :: found

    call check_view(status, 'the array', array)
    if (status%errno /= 0 .or. elements(array) == 0) return
    found%struct_size = c_sizeof(found)
    call check(status, c_block_find(pointer_to(array, 0_int64), found))
    if (status%errno == CUMOOR_ENOENT) status = outcome(CUMOOR_EINVAL, &
      "cannot free the array: it was freed already, or is not cumoor's")
    if (status%errno /= 0) return
    if (found%size /= elements(array) * array%element_bytes) then
      call fail(status, CUMOOR_EINVAL, 'cannot free a section: pass the whole array')
    else if (c_associated(found%dev)) then
      call check(status, c_free(dev%handle, found%ptr, stream_or_all(stream)))
    else
      call check(status, c_use(dev%handle, found%ptr, stream_or_all(stream)))
      if (status%errno == 0) call check(status, c_pinned_free(found%ptr))
    end if
  end subroutine
end module
