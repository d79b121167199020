! SPDX-License-Identifier: MIT
! The calls that need a pointer of a known rank, as a template for each. With an assumed rank,
! gfortran warns that a new pointer is undefined, and loses the strides of one to components.

  ! As ALLOCATE(x(lower(1):upper(1), ...)), on the device or else in pinned memory near it.
  subroutine ALLOC_NAME(dev, x, upper, lower, pinned, stream, stat, errmsg)
    type(cumoor_device), intent(in) :: dev
    ELEMENT, pointer, intent(out) :: x(DEFERRED_SHAPE)
    class(*), intent(in) :: upper(:)
    class(*), intent(in), optional :: lower(:)
    logical, intent(in), optional :: pinned
    integer(cumoor_stream_kind), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(int64) :: l(rank(x)), extents(rank(x))
    type(outcome) :: status
    type(c_ptr) :: ptr

    nullify (x)
    call take_bounds(status, element_bytes, upper, lower, l, extents)
    if (status%errno == 0) &
      call allocate_block(status, dev, product(extents) * element_bytes, pinned, stream, ptr)
    if (status%errno == 0) then
      call c_f_pointer(ptr, x, extents)
      x(LOWER_BOUNDS) => x
    end if
    call report(status, stat, errmsg)
  end subroutine

  ! x as the whole of an array, or as the part from start= on of one with that shape=. The slice
  ! keeps its address, so the compiler takes only a pointer or a TARGET.
  type(cumoor_slice) function SLICE_NAME(name, x, shape, start) result(slice)
    character(*), intent(in) :: name
    ELEMENT, pointer, intent(in) :: x(DEFERRED_SHAPE)
    class(*), intent(in), optional :: shape(:), start(:)
    integer(int64) :: i(rank(x))
    type(view) :: memory

    slice = refused_slice(name, 'its pointer is not associated')
    if (.not. associated(x)) return
    memory = view_of(x)
    slice = slice_of_view(name, SAFETENSORS_TYPE, memory, shape, start)
    if (elements(memory) == 0) return
    ! For a section such as cells%mass, gfortran may give a wrong first address as well.
    i = ubound(x, kind=int64)
    if (.not. c_associated(c_loc(x(INDICES)), pointer_to(memory, elements(memory) - 1))) &
      slice = refused_slice(name, 'it is a component of an array: copy it to an array of its own')
  end function

#undef ALLOC_NAME
#undef SLICE_NAME
#undef DEFERRED_SHAPE
#undef INDICES
#undef LOWER_BOUNDS
