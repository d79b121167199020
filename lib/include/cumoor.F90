! SPDX-License-Identifier: MIT
!
! cumoor for Fortran 2018. Compile this file with your program, and `use cumoor`.
!
! Arguments The device comes first, and a destination before its source. Bounds and positions start
!           at 1, and may be integers of either 32 or 64 bits. Trailing blanks in names are ignored.
! Errors    As with ALLOCATE: stat= gets 0 or a positive errno, and errmsg= says why. Without stat=
!           a failure stops the program.
! Streams   A call with no stream= has ended when it returns. With one it is ordered on that stream,
!           and may only be queued.

#include "cumoor/c.inc"
#include "cumoor/errors.inc"
#include "cumoor/devices.inc"
#include "cumoor/views.inc"
#include "cumoor/blocks.inc"
#include "cumoor/transfers.inc"
#include "cumoor/checkpoints.inc"

module cumoor_real32
#define ELEMENT real(real32)
#define SAFETENSORS_TYPE 'F32'
#include "cumoor/typed.inc"
end module

module cumoor_real64
#define ELEMENT real(real64)
#define SAFETENSORS_TYPE 'F64'
#include "cumoor/typed.inc"
end module

module cumoor_int32
#define ELEMENT integer(int32)
#define SAFETENSORS_TYPE 'I32'
#include "cumoor/typed.inc"
end module

module cumoor_int64
#define ELEMENT integer(int64)
#define SAFETENSORS_TYPE 'I64'
#include "cumoor/typed.inc"
end module

module cumoor_complex32
#define ELEMENT complex(real32)
#define SAFETENSORS_TYPE 'C64'
#include "cumoor/typed.inc"
end module

module cumoor_complex64
#define ELEMENT complex(real64)
#define SAFETENSORS_TYPE 'C128'
#include "cumoor/typed.inc"
end module

module cumoor
  use cumoor_errors, only: CUMOOR_ENOENT, CUMOOR_EIO, CUMOOR_ENOMEM, CUMOOR_EINVAL, CUMOOR_ENOSPC, &
    CUMOOR_ENODATA, CUMOOR_EBADMSG, CUMOOR_EDQUOT
  use cumoor_devices, only: cumoor_device, cumoor_stream_kind, cumoor_device_get, &
    cumoor_device_info, cumoor_rank_info, cumoor_stream_create, cumoor_stream_destroy, cumoor_sync
  use cumoor_checkpoints, only: cumoor_model, cumoor_request, cumoor_model_open, &
    cumoor_model_close, cumoor_model_shape, cumoor_load, cumoor_save, cumoor_save_commit, &
    cumoor_request_wait
  use cumoor_real32
  use cumoor_real64
  use cumoor_int32
  use cumoor_int64
  use cumoor_complex32
  use cumoor_complex64
  implicit none
end module
