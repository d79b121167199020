! SPDX-License-Identifier: MIT
! Print a word that has been to the device and back.
program round_trip
  use cumoor
  implicit none

  integer, pointer :: block(:)
  type(cumoor_device) :: dev
  integer :: back(6)

  call cumoor_device_get(0, dev)
  call cumoor_alloc(dev, block, [6])
  call cumoor_copy(dev, block, iachar(['m', 'o', 'o', 'r', 'e', 'd']))
  call cumoor_copy(dev, back, block)
  call cumoor_free(dev, block)
  print '(6a)', achar(back)
end program
