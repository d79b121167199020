# SPDX-License-Identifier: MIT
"""A GPU job's memory, from disk to device.

The frameworks' parts are in cumoor.torch, cumoor.cupy and cumoor.numba.
"""

import importlib
from types import ModuleType

from cumoor import _library
from cumoor._array import Array, load
from cumoor._device import stats, trim
from cumoor._library import Error, OutOfMemoryError, include_dir, library_path
from cumoor._suspend import resume, suspend
from cumoor._tag import tag

__all__ = [
    "Array",
    "Error",
    "OutOfMemoryError",
    "include_dir",
    "library_path",
    "load",
    "resume",
    "stats",
    "suspend",
    "tag",
    "trim",
]
__version__: str = _library.VERSION


def __getattr__(name: str) -> ModuleType:
    if name not in ("torch", "cupy", "numba"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
