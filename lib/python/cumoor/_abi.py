# SPDX-License-Identifier: MIT
"""The part of cumoor.h that the package uses. Every call releases the GIL."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, ClassVar

from cumoor._library import check, lib, too_old

LEGACY_STREAM = 0
PER_THREAD_STREAM = 2
ALL_STREAMS = 0x100
POOL_EXACT = 8
SUSPEND_DISCARD = 1
READ = 1
OVERWRITE = 6
CHARGE_DEVICE = 0

Call = Callable[..., Any]

Progress = ctypes.CFUNCTYPE(c_bool, c_uint64, c_uint64, c_void_p)


class Growable(ctypes.Structure):
    _fields_: ClassVar[Any] = [("struct_size", c_size_t)]

    def __init__(self, **members: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **members)


class SystemInfo(Growable):
    _fields_ = [
        ("platform", c_char_p),
        ("io", c_char_p),
        ("uring_error", c_int),
        ("devices", c_int),
        ("nodes", c_int),
        ("cpus", c_int),
        ("memory_bytes", c_uint64),
        ("memlock_bytes", c_uint64),
        ("huge_pages", c_bool),
        ("pinning", c_bool),
        ("module", c_bool),
        ("layer", c_bool),
    ]


class DeviceInfo(Growable):
    _fields_ = [
        ("name", c_char * 128),
        ("pci", c_char * 32),
        ("memory_bytes", c_uint64),
        ("granularity", c_size_t),
        ("ordinal", c_int),
    ]


DIRECTIONS = (
    "host_to_device",
    "device_to_host",
    "peer_to_device",
    "file_to_device",
    "device_to_file",
    "file_to_host",
    "host_to_file",
)
STATS = (
    "used_bytes",
    "peak_used_bytes",
    "reserved_bytes",
    "peak_reserved_bytes",
    "pending_bytes",
    "overflow_bytes",
    "limit_bytes",
    "blocks",
    "allocations",
    "failures",
    "pages_moved",
    "driver_calls",
)
LATER_STATS = (
    "outside_used_bytes",
    "outside_reserved_bytes",
    "managed_bytes",
    "suspended_bytes",
    "suspended_host_bytes",
    "suspended_disk_bytes",
)


class Traffic(ctypes.Structure):
    _fields_ = [("bytes", c_uint64), ("ns", c_uint64)]


class Stats(Growable):
    _fields_ = [
        *((name, c_uint64) for name in STATS),
        ("traffic", Traffic * len(DIRECTIONS)),
        *((name, c_uint64) for name in LATER_STATS),
    ]


class Allowance(Growable):
    _fields_ = [
        (name, c_uint64) for name in ("limit_bytes", "reserved_bytes", "pool_bytes", "room_bytes")
    ]


class BufferInfo(Growable):
    _fields_ = [("size", c_size_t), ("devices", c_uint64)]


class Access(ctypes.Structure):
    _fields_ = [("buffer", c_void_p), ("mode", c_int), ("ptr", c_void_p)]


class Segment(ctypes.Structure):
    _fields_ = [("ptr", c_void_p), ("size", c_size_t), ("offset", c_uint64), ("fd", c_int)]


class Tensor(Growable):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("shape", POINTER(c_uint64)),
        ("dims", c_size_t),
        ("bits", c_uint),
        ("fd", c_int),
        ("file", c_char_p),
        ("offset", c_uint64),
        ("bytes", c_uint64),
        ("slices", c_size_t),
        ("unchecked", c_char_p),
    ]


class Part(ctypes.Structure):
    _fields_ = [
        ("tensor", POINTER(Tensor)),
        ("ptr", c_void_p),
        ("bytes", c_size_t),
        ("sliced", c_bool),
        ("dim", c_uint),
        ("start", c_uint64),
        ("count", c_uint64),
    ]


class Slice(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("shape", c_void_p),
        ("dims", c_size_t),
        ("start", c_void_p),
        ("count", c_void_p),
        ("strides", c_void_p),
        ("ptr", c_void_p),
        ("buffer", c_void_p),
        ("offset", c_size_t),
    ]


class SaveOptions(Growable):
    _fields_ = [
        ("metadata", POINTER(c_char_p)),
        ("shard_bytes", c_uint64),
        ("rank", c_uint),
        ("ranks", c_uint),
        ("stamp", c_char_p),
        ("progress", Progress),
        ("data", c_void_p),
    ]


def _bind(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    try:
        return ctypes.CFUNCTYPE(result, *arguments)((f"cumoor_{name}", lib))
    except AttributeError:
        raise too_old(f"lacks cumoor_{name}()") from None


def _checked(name: str, *arguments: Any) -> Callable[..., None]:
    function = _bind(name, c_int, *arguments)
    return lambda *values: check(function(*values))


_handle = c_void_p
_out = POINTER(c_void_p)
_save = (_handle, c_char_p, POINTER(Slice), c_size_t, POINTER(SaveOptions), _handle)

size_parse = _checked("size_parse", c_char_p, POINTER(c_uint64))
system_info = _checked("system_info", POINTER(SystemInfo))
device_info = _checked("device_info", c_int, POINTER(DeviceInfo))
device_get = _checked("device_get", c_int, _out)
device_available = _checked("device_available", _handle, POINTER(c_uint64))
allowance_get = _checked("allowance_get", c_int, c_uint64, POINTER(Allowance))
driver_function = _checked("driver_function", c_char_p, _out)
peer_enable = _bind("peer_enable", c_int, _handle, _handle)

alloc = _checked("alloc", _handle, c_size_t, _handle, _out)
free = _checked("free", _handle, c_void_p, _handle)
free_cached = _checked("free_cached", _handle, c_void_p)
use = _checked("use", _handle, c_void_p, _handle)
copy = _checked("copy", _handle, c_void_p, c_void_p, c_size_t, _handle)
sync = _checked("sync", _handle, _handle)
stream_create = _checked("stream_create", _handle, _out)
stream_wait = _checked("stream_wait", _handle, _handle, _handle, _handle)

pinned_alloc_near = _checked("pinned_alloc_near", _handle, c_size_t, _out)
pinned_free = _checked("pinned_free", c_void_p)
pool_create = _checked("pool_create", _handle, c_uint, _out)
pool_alloc = _checked("pool_alloc", _handle, c_size_t, _handle, _out)
pool_destroy = _checked("pool_destroy", _handle, _handle)
capture_begin = _checked("capture_begin", _handle, _handle, _handle)
capture_end = _checked("capture_end", _handle, _handle)
trim = _checked("trim", _handle, c_uint64)
suspend = _checked("suspend", _handle, c_char_p, c_uint)
resume = _checked("resume", _handle, c_char_p, c_uint64)
stats_get = _checked("stats_get", _handle, POINTER(Stats))
refusals_report = _bind("refusals_report", None, c_int, c_int)
tag_set = _bind("tag_set", c_int, c_char_p)
place_get = _bind("place_get", c_char_p)
place_set = _bind("place_set", c_int, c_char_p)

buffer_create = _checked("buffer_create", c_size_t, _out)
buffer_wrap = _checked("buffer_wrap", _handle, c_void_p, c_size_t, _handle, _out)
buffer_from_tensor = _checked("buffer_from_tensor", POINTER(Tensor), _out)
buffer_unwrap = _checked("buffer_unwrap", _handle, _handle, _handle)
buffer_unref = _bind("buffer_unref", None, _handle)
buffer_info = _checked("buffer_info", _handle, POINTER(BufferInfo))
buffer_expect = _checked("buffer_expect", _handle, c_uint64)
acquire = _checked("acquire", _handle, POINTER(Access), c_size_t, _handle)
release = _bind("release", c_int, _handle, POINTER(Access), c_size_t, _handle)
prefetch = _checked("prefetch", _handle, _handle)
prefetch_after = _checked("prefetch_after", _handle, _handle, _handle)
prefetch_over = _checked("prefetch_over", _handle, _handle, _handle)
evict = _checked("evict", _handle, _handle)

model_open = _checked("model_open", c_char_p, _out)
model_close = _bind("model_close", None, _handle)
model_count = _bind("model_count", c_size_t, _handle)
model_tensor = _bind("model_tensor", POINTER(Tensor), _handle, c_size_t)
model_metadata = _bind(
    "model_metadata", c_int, _handle, c_size_t, POINTER(c_char_p), POINTER(c_char_p)
)
tensor_check_stale = _checked("tensor_check_stale", POINTER(Tensor))
tensor_verify = _checked("tensor_verify", POINTER(Tensor))
load = _checked("load", _handle, POINTER(Part), c_size_t, Progress, c_void_p, _handle)
load_slices = _checked(
    "load_slices", _handle, _handle, POINTER(Slice), c_size_t, Progress, c_void_p, _handle
)
read_async = _checked("read_async", _handle, POINTER(Segment), c_size_t, _handle, _out)

save_slices = _checked("save_slices", *_save)
save_slices_async = _checked("save_slices_async", *_save, _out)
save_commit = _checked("save_commit", c_char_p, c_char_p, c_uint)
request_poll = _bind("request_poll", c_int, _handle, POINTER(c_uint64))
request_wait = _checked("request_wait", _handle, _handle)
request_cancel = _bind("request_cancel", c_int, _handle)


def made(call: Callable[..., None], *arguments: object) -> int:
    """The pointer that `call` leaves in its last argument."""
    result = c_void_p()
    call(*arguments, result)
    return result.value or 0


def size(value: int, what: str) -> int:
    """`value`, which ctypes would silently wrap around if it were out of range."""
    if not 0 <= value < 1 << 63:
        raise ValueError(f"{what} cannot be {value}")
    return value


def text(value: str | bytes, what: str) -> bytes:
    """`value` as a C string, which would silently end at a NUL."""
    encoded = value.encode() if isinstance(value, str) else value
    if b"\0" in encoded:
        raise ValueError(f"{what} has a NUL in it: {value!r}")
    return encoded
