# SPDX-License-Identifier: MIT
"""The library's buffers: bytes that move to wherever they are needed."""

import ctypes

from cumoor import _abi
from cumoor._device import Device
from cumoor._model import Stored


class Buffer:
    """A device of None is the host. `source` keeps what the contents come from alive."""

    __slots__ = ("_info", "handle", "leases", "source")

    def __init__(self, handle: int, source: object = None) -> None:
        self.handle = handle
        self.source = source
        self.leases = 0
        self._info: _abi.BufferInfo | None = None

    def __del__(self, unref: _abi.Call = _abi.buffer_unref) -> None:
        unref(self.handle)

    @classmethod
    def of_file(cls, tensor: Stored) -> "Buffer":
        return cls(_abi.made(_abi.buffer_from_tensor, tensor.pointer), tensor)

    @classmethod
    def of_memory(
        cls, device: Device | None, ptr: int, size: int, stream: int, owner: object = None
    ) -> "Buffer":
        return cls(_abi.made(_abi.buffer_wrap, device and device.handle, ptr, size, stream), owner)

    @classmethod
    def pinned_copy(cls, ptr: int, size: int) -> "Buffer":
        """Of bytes on the host."""
        buffer = cls(_abi.made(_abi.buffer_create, size))
        lease = Lease(buffer, None, 0, _abi.OVERWRITE)
        ctypes.memmove(lease.ptr, ptr, size)
        return buffer

    def is_on(self, device: Device) -> bool:
        """Whether the contents are there, or on their way."""
        info = self._info = self._info or _abi.BufferInfo()
        _abi.buffer_info(self.handle, info)
        return bool(info.devices >> device.index & 1)

    def prefetch(self, device: Device | None) -> None:
        _abi.prefetch(device and device.handle, self.handle)

    def prefetch_after(self, device: Device, stream: int) -> None:
        _abi.prefetch_after(device.handle, self.handle, stream)

    def unwrap(self, device: Device, stream: int) -> None:
        _abi.buffer_unwrap(device.handle, self.handle, stream)
        self.source = None

    def prefetch_over(self, device: Device, spent: "Buffer") -> None:
        _abi.prefetch_over(device.handle, self.handle, spent.handle)

    def evict(self, device: Device) -> None:
        _abi.evict(device.handle, self.handle)

    def expect(self, when: int) -> None:
        _abi.buffer_expect(self.handle, when)


class Lease:
    """An acquire that ends when this object does."""

    __slots__ = ("_access", "_buffer", "device", "ptr", "stream")

    def __init__(
        self, buffer: Buffer, device: Device | None, stream: int, mode: int = _abi.READ
    ) -> None:
        self.ptr = 0
        self._buffer = buffer
        self._access = _abi.Access(buffer.handle, mode)
        self.device = device and device.handle
        self.stream = stream
        _abi.acquire(self.device, self._access, 1, stream)
        self.ptr = self._access.ptr
        buffer.leases += 1

    def __del__(self, release: _abi.Call = _abi.release) -> None:
        if self.ptr:
            release(self.device, self._access, 1, self.stream)
            self._buffer.leases -= 1
