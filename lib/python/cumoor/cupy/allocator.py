# SPDX-License-Identifier: MIT
"""CuPy's device and pinned allocators, with the methods of its own pools."""

import gc
import os
import threading
from typing import Any

import cupy

from cumoor import _abi, _device
from cumoor._library import Error, OutOfMemoryError
from cumoor.cupy import _captures

# CuPy's own blocks have this, and textures need it. cumoor's have half.
ALIGNMENT = 512
POOL_ALIGNMENT = 256

CUDA_ERROR_MEMORY_ALLOCATION = 2

Stream = Any


class DeviceFullError(cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """CuPy's error, with cumoor's account of what holds the memory."""

    def __init__(self, size: int, total: int, limit: int, message: str) -> None:
        super().__init__(size, total, limit)
        self._made_from = (size, total, limit, message)
        self.args = (message,)

    def __reduce__(self) -> Any:
        return type(self), self._made_from


class _Owner:
    __slots__ = ("__weakref__",)


def _total_bytes() -> int:
    """The current device's, as the program is told: under the layer that may be the limit."""
    return int(cupy.cuda.runtime.memGetInfo()[1])


def _limit_from_environment() -> int:
    text = os.environ.get("CUPY_GPU_MEMORY_LIMIT") or "0"
    try:
        return int(float(text[:-1]) * _total_bytes() / 100) if text[-1] == "%" else int(text)
    except ValueError:
        raise ValueError(f"CUPY_GPU_MEMORY_LIMIT={text} is neither bytes nor a share") from None


class _Share:
    """What CuPy has of one device's pool."""

    def __init__(self, ordinal: int) -> None:
        self.device = _device.of_ordinal(ordinal)
        self.limit = _limit_from_environment()
        self.used = 0
        self._lock = threading.RLock()  # the garbage collector may enter while it is held
        _device.join_peers(self.device)

    def _take(self, size: int, stream: Stream) -> int:
        padded = size + ALIGNMENT - POOL_ALIGNMENT
        with self._lock:
            if self.limit and self.used + size > self.limit:
                raise cupy.cuda.memory.OutOfMemoryError(size, self.used, self.limit)
            self.used += size
        try:
            return _abi.made(_abi.alloc, self.device.handle, min(padded, 1 << 63), stream.ptr)
        except Error as error:
            with self._lock:
                self.used -= size
            if isinstance(error, OutOfMemoryError):
                raise DeviceFullError(size, self.used, self.limit, str(error)) from None
            raise

    def allocate(self, size: int, owner: _Owner) -> int:
        stream = cupy.cuda.get_current_stream()
        try:
            block = self._take(size, stream)
        except cupy.cuda.memory.OutOfMemoryError:
            block = 0
        if not block:
            gc.collect()
            block = self._take(size, stream)
        _device.when_dropped(owner, self._free, block, size, stream.ptr)
        return block + -block % ALIGNMENT

    def _free(self, block: int, size: int, own_stream: int) -> None:
        with self._lock:
            self.used -= size
        handle, current = self.device.handle, cupy.cuda.get_current_stream(self.device.ordinal)
        if current.ptr == own_stream and _captures.is_capturing(current):
            _abi.free(handle, block, own_stream)  # the graph may use it again
            return
        # The per-thread stream's handle means another stream in each thread.
        if current.ptr != own_stream or own_stream == _abi.PER_THREAD_STREAM:
            _abi.use(handle, block, current.ptr)
        _abi.free_cached(handle, block)


class MemoryPool:
    """Blocks of cumoor's pool, on the current stream. Each method is about the current device."""

    def __init__(self) -> None:
        self._shares: dict[int, _Share] = {}

    def _share(self) -> _Share:
        ordinal = cupy.cuda.runtime.getDevice()
        return self._shares.get(ordinal) or self._shares.setdefault(ordinal, _Share(ordinal))

    def malloc(self, size: int) -> Any:
        share, owner = self._share(), _Owner()
        if size < 0:
            raise OverflowError(f"cannot allocate {size} bytes")
        size += -size % ALIGNMENT
        ptr = share.allocate(size, owner) if size else 0
        memory = cupy.cuda.UnownedMemory(ptr, size, owner, share.device.ordinal)
        return cupy.cuda.MemoryPointer(memory, 0)

    def used_bytes(self) -> int:
        """CuPy's alone; cumoor.stats() has the whole pool's."""
        return self._share().used

    def free_bytes(self) -> int:
        stats = self._share().device.stats()
        return max(0, int(stats.reserved_bytes + stats.overflow_bytes - stats.used_bytes))

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """Idle pages can serve any request, so they count as one block."""
        return min(1, self.free_bytes())

    def free_all_blocks(self, stream: Stream = None) -> None:
        share = self._share()
        if not _captures.is_capturing(cupy.cuda.get_current_stream()):
            _abi.trim(share.device.handle, 0)

    def get_limit(self) -> int:
        return self._share().limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """Bound CuPy's own bytes, within cumoor's limit. 0 removes the bound."""
        share = self._share()
        if size is not None and fraction is not None:
            raise ValueError("give a size or a fraction, not both")
        if fraction is not None and not 0 <= fraction <= 1:
            raise ValueError(f"the fraction {fraction} is not between 0 and 1")
        limit = fraction * _total_bytes() if fraction else size or 0
        share.limit = _abi.size(int(limit), "the limit")


class _PinnedBlock(cupy.cuda.PinnedMemory):  # type: ignore[misc]
    """CuPy itself holds on to a block until the copies from it are over."""

    def __init__(self, size: int) -> None:
        device = _device.of_ordinal(cupy.cuda.runtime.getDevice())
        self.size = _abi.size(size, "the size")
        self.ptr = _abi.made(_abi.pinned_alloc_near, device.handle, size)
        _device.when_dropped(self, _abi.pinned_free, self.ptr)

    def __del__(self) -> None:
        """The base class would give the block to cudaFreeHost()."""


class PinnedMemoryPool:
    """Blocks of the pinned pool next to the current device."""

    def malloc(self, size: int) -> Any:
        try:
            return cupy.cuda.PinnedMemoryPointer(_PinnedBlock(size), 0)
        except OutOfMemoryError as error:
            # On this error, and no other, CuPy copies from pageable memory instead.
            raise cupy.cuda.runtime.CUDARuntimeError(CUDA_ERROR_MEMORY_ALLOCATION) from error

    def n_free_blocks(self) -> int:
        """Idle memory counts as one block."""
        stats = _abi.Stats()
        _abi.stats_get(None, stats)
        return int(stats.reserved_bytes > stats.used_bytes)

    def free_all_blocks(self) -> None:
        _abi.trim(None, 0)


_pool = MemoryPool()
_pinned_pool = PinnedMemoryPool()


def install() -> None:
    """Make these CuPy's allocators and default pools. Arrays made earlier stay valid."""
    _captures.watch()
    cupy._default_memory_pool = _pool
    cupy._default_pinned_memory_pool = _pinned_pool
    cupy.cuda.set_allocator(_pool.malloc)
    cupy.cuda.set_pinned_memory_allocator(_pinned_pool.malloc)


def installed() -> bool:
    return bool(cupy.cuda.get_allocator() == _pool.malloc)
