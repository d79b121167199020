# SPDX-License-Identifier: MIT
"""An External Memory Management plug-in, for Numba's own CUDA target and for numba-cuda.

Numba names no stream. So a block is handed out only once it is idle, and freed after the work on
every stream, which is what Numba gets from cuMemAlloc() and cuMemFree().
"""

import contextlib
import ctypes
import errno
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
from numba.cuda.cudadrv import driver

from cumoor import _abi, _device
from cumoor._library import Error, OutOfMemoryError

CUDA_ERROR_OUT_OF_MEMORY = 2


class _Share:
    """What Numba has of one device's pool. It outlives Numba's contexts."""

    def __init__(self, ordinal: int) -> None:
        self.device = _device.of_ordinal(ordinal)
        self.stream = _abi.made(_abi.stream_create, self.device.handle)
        # Numba asks the driver for an array's size and IPC handle, which are its allocation's. The
        # layer gives those answers for blocks on pages too, and only pages can be suspended.
        self.alloc = partial(_abi.alloc, self.device.handle)
        if not _device.has_layer():
            exact = _abi.made(_abi.pool_create, self.device.handle, _abi.POOL_EXACT)
            self.alloc = partial(_abi.pool_alloc, exact)
        self._deferring = 0
        self._releases: list[Callable[[], None]] = []
        self._lock = threading.RLock()  # the garbage collector may enter while it is held

    def release(self, release: Callable[[], None]) -> None:
        self._releases.append(release)
        self.defer(0)

    def defer(self, change: int) -> None:
        """Memory that has been freed may go back to the driver, which waits for the device."""
        with self._lock:
            self._deferring += change
            if not self._deferring:
                self.release_all()

    def release_all(self) -> None:
        with self._lock:
            while self._releases:
                self._releases.pop()()

    def free_pinned(self, ptr: int) -> None:
        _abi.use(self.device.handle, ptr, _abi.ALL_STREAMS)
        _abi.pinned_free(ptr)

    def attempt(self, call: Callable[..., None], *arguments: object) -> int:
        with contextlib.suppress(OutOfMemoryError):
            return _abi.made(call, *arguments)
        gc.collect()
        self.release_all()
        try:
            return _abi.made(call, *arguments)
        except OutOfMemoryError as error:
            raise driver.CudaAPIError(CUDA_ERROR_OUT_OF_MEMORY, str(error)) from None


_shares: dict[int, _Share] = {}


def _uses_bindings() -> bool:
    """Whether Numba holds addresses as NVIDIA's bindings do, rather than as ctypes does."""
    return bool(getattr(driver, "USE_NV_BINDING", True))


def _reset_and_keep_context(device: Any) -> None:
    """For cuda.close(), whose reset of the primary context would destroy the whole pool.

    Nor may the context be released: numba-cuda does that at each close, but retains it only once.
    """
    if device.primary_context is not None:
        device.primary_context.reset()
    device.primary_context = None


class MemoryManager(driver.GetIpcHandleMixin, driver.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    def initialize(self) -> None:
        driver.Device.reset = _reset_and_keep_context

    @property
    def interface_version(self) -> int:
        return 1

    @property
    def _share(self) -> _Share:
        ordinal = int(self.context.device.id)
        return _shares.get(ordinal) or _shares.setdefault(ordinal, _Share(ordinal))

    def _own(self, memory: Any, release: Callable[[], None]) -> Any:
        _device.when_dropped(memory, self._share.release, release)
        return memory

    def memalloc(self, size: int) -> Any:
        share = self._share
        handle = share.device.handle
        ptr = share.attempt(share.alloc, _abi.size(size, "the size"), share.stream)
        pointer = driver.binding.CUdeviceptr(ptr) if _uses_bindings() else ctypes.c_size_t(ptr)
        memory = driver.MemoryPointer(weakref.proxy(self.context), pointer, size)
        self._own(memory, partial(_abi.free, handle, ptr, _abi.ALL_STREAMS))
        _abi.sync(handle, share.stream)
        return memory

    def memhostalloc(
        self, size: int, mapped: bool = False, portable: bool = False, wc: bool = False
    ) -> Any:
        if wc or not size:  # the pinned pools are mapped and portable, but not write-combined
            return super().memhostalloc(size, mapped, portable, wc)
        share = self._share
        ptr = share.attempt(
            _abi.pinned_alloc_near, share.device.handle, _abi.size(size, "the size")
        )
        pointer = ptr if _uses_bindings() else ctypes.c_void_p(ptr)
        kind = _MappedBlock if mapped else driver.PinnedMemory
        memory = kind(weakref.proxy(self.context), pointer, size)
        return self._own(memory, partial(share.free_pinned, ptr))

    def get_memory_info(self) -> Any:
        """What an allocation could get, and the limit."""
        device = self._share.device
        stats = device.stats()
        total = min(stats.limit_bytes, device.memory_bytes)
        reachable = min(total, stats.reserved_bytes + device.available())
        return driver.MemoryInfo(free=max(0, reachable - stats.used_bytes), total=total)

    def reset(self) -> None:
        """Arrays that are still alive keep their memory, lest they come to share another's."""
        super().reset()
        share = _shares.get(int(self.context.device.id))
        if share:
            share.release_all()
            _abi.trim(share.device.handle, 0)

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        share = self._share
        share.defer(1)
        try:
            with super().defer_cleanup():
                yield
        finally:
            share.defer(-1)


class _MappedBlock(driver.MappedMemory, driver.mviewbuf.MemAlloc):  # type: ignore[misc]
    """Mapped memory that NumPy can take as a buffer."""


def install() -> None:
    """Make this Numba's memory manager. Call it before Numba has made a context."""
    chosen = numba.config.CUDA_MEMORY_MANAGER
    if chosen not in ("default", "cumoor.numba"):
        raise Error(f"NUMBA_CUDA_MEMORY_MANAGER={chosen} asks for another manager: unset it")
    contexts = [device.primary_context for device in driver.driver.devices.values()]
    if any(one and not isinstance(one.memory_manager, MemoryManager) for one in contexts):
        raise Error(
            "Numba has a context already, which keeps its own memory manager: call "
            "cumoor.numba.install() before Numba's first use of the GPU",
            errno.EBUSY,
        )
    driver.set_memory_manager(MemoryManager)
    driver.Device.reset = _reset_and_keep_context  # other frameworks may be using the pool already


def installed() -> bool:
    return driver._memory_manager is MemoryManager
