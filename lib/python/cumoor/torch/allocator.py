# SPDX-License-Identifier: MIT
"""Makes cumoor PyTorch's allocator of device and pinned memory."""

import ctypes
import enum
import errno
import functools
import threading
from typing import Any

import torch
from torch.multiprocessing import reductions

from cumoor import _abi
from cumoor._library import Error

_lock = threading.Lock()
_adapter: ctypes.CDLL | None = None
_rebuild: Any = reductions.rebuild_cuda_tensor


class NoCudaError(Error):
    """PyTorch was built without CUDA, or the machine has no NVIDIA driver."""


class BuildError(Error):
    """The adapter could not be compiled, cached or loaded."""


class TooLateError(Error):
    """PyTorch has allocated already, or has been given another allocator."""


class Offloading(enum.IntFlag):
    """As in adapter/pressure.cpp."""

    WEIGHTS = 1
    ACTIVATIONS = 2


# It gets the size, and the device's index, which for 0 is None.
Pressure = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_size_t, ctypes.c_void_p)


def _load() -> ctypes.CDLL:
    # Not at the top: `python -m cumoor.torch.build` imports this module before it runs that one.
    from cumoor.torch import build

    build.check_torch()
    try:
        _abi.made(_abi.driver_function, b"cuDevicePrimaryCtxGetState")  # any would do
    except Error as cause:
        raise NoCudaError(f"this machine has no NVIDIA driver ({cause})", errno.ENODEV) from None
    path = build.adapter()
    try:
        adapter = ctypes.CDLL(str(path))
    except OSError as cause:
        raise BuildError(
            f"cumoor cannot load its PyTorch adapter: {cause}. Delete {path} to have it built "
            "again, with CXX naming a compiler that suits this Python's libstdc++."
        ) from None
    adapter.cumoor_torch_install.restype = ctypes.c_char_p
    adapter.cumoor_torch_installed.restype = ctypes.c_bool
    return adapter


def _backend() -> str:
    """The adapter answers to the name of the backend that it replaces."""
    return "cumoor"


def install() -> None:
    """Have PyTorch take its device and pinned memory from cumoor, from now on.

    Call it before the first CUDA or pinned tensor. It does not start CUDA, so the program may still
    fork or set CUDA_VISIBLE_DEVICES, and calling it again does nothing. The first call for a given
    PyTorch compiles the adapter.

    It never falls back to PyTorch's allocator. It raises, with nothing changed:
    NoCudaError if PyTorch was built without CUDA or the machine has no NVIDIA driver, where there
    is nothing to allocate; BuildError if the adapter cannot be built; TooLateError if PyTorch has
    allocated already.
    """
    global _adapter
    with _lock:
        _adapter = _adapter or _load()
        if obstacle := _adapter.cumoor_torch_install():
            raise TooLateError(
                f"it is too late to install cumoor's allocator: {obstacle.decode()}. Call "
                "cumoor.torch.install() first, or start the program with `cumoor run`.",
                errno.EBUSY,
            )
        torch._C._cuda_getAllocatorBackend = _backend
        if reductions.rebuild_cuda_tensor is _rebuild:
            reductions.rebuild_cuda_tensor = rebuild_cuda_tensor


def installed() -> bool:
    """Whether cumoor is PyTorch's allocator."""
    return _adapter is not None and bool(_adapter.cumoor_torch_installed())


def on_pressure(feature: Offloading, relieve: Any) -> None:
    """Once installed: call `relieve`, a Pressure that is kept for good, before failing."""
    assert _adapter
    _adapter.cumoor_torch_on_pressure(int(feature), relieve)


@functools.wraps(_rebuild, assigned=())
def rebuild_cuda_tensor(*args: Any, **named: Any) -> Any:
    """Opens a shared tensor. A spawned child gets its arguments before it could call install()."""
    if any(
        isinstance(arg, bytes) and arg.startswith(b"cumoor") for arg in (*args, *named.values())
    ):
        install()
    return _rebuild(*args, **named)
