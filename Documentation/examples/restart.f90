! SPDX-License-Identifier: MIT
! A field on the device that goes on from its checkpoint each time that the program is run.
!
!   gfortran $(pkg-config --variable=fortran_source cumoor) restart.f90 $(pkg-config --libs cumoor)
program restart
  use, intrinsic :: iso_fortran_env, only: real64
  use cumoor
  implicit none

  integer, parameter :: nx = 600, ny = 400
  character(*), parameter :: path = 'field.safetensors'
  real(real64), pointer :: u(:, :), mirror(:, :)
  integer, target :: step
  type(cumoor_slice) :: state(2)
  type(cumoor_request) :: saving
  type(cumoor_device) :: dev
  integer :: device, i

  call cumoor_rank_info(device=device)
  call cumoor_device_get(device, dev)
  call cumoor_alloc(dev, u, lower=[0, 0], upper=[nx + 1, ny + 1])
  call cumoor_alloc(dev, mirror, lower=[0, 0], upper=[nx + 1, ny + 1], pinned=.true.)
  step = 0
  mirror = 0
  mirror(0, :) = 100
  call cumoor_copy(dev, u, mirror)

  ! The same slices serve to load and to save. The section leaves out the border.
  state = [cumoor_slice('u', u(1:nx, 1:ny)), cumoor_slice('step', step)]
  call resume
  do i = 1, 3
    call advance
    call cumoor_save(dev, path, state, request=saving)
  end do
  call cumoor_request_wait(saving)
  print '(a, i0, a, f0.4)', 'step ', step, ': u(1, 200) = ', mirror(1, 200)

  call cumoor_free(dev, u)
  call cumoor_free(dev, mirror)

contains

  ! Only CUMOOR_ENOENT means that there is no checkpoint yet. A damaged one must not be saved over.
  subroutine resume
    type(cumoor_model) :: model
    character(400) :: why
    integer :: stat

    call cumoor_model_open(path, model, stat=stat, errmsg=why)
    if (stat == CUMOOR_ENOENT) return
    if (stat /= 0) error stop trim(why)
    call cumoor_load(dev, model, state)
    call cumoor_model_close(model)
  end subroutine

  ! A kernel would work on u where it is. This does the sums on the host, so any compiler will do.
  subroutine advance
    call cumoor_copy(dev, mirror, u)
    mirror(1:nx, 1:ny) = (mirror(:nx - 1, 1:ny) + mirror(2:, 1:ny) + &
      mirror(1:nx, :ny - 1) + mirror(1:nx, 2:)) / 4
    call cumoor_copy(dev, u, mirror)
    step = step + 1
  end subroutine
end program
