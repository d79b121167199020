# SPDX-License-Identifier: MIT
"""The process's one copy of libcumoor, and its errors."""

import ctypes
import errno
import os
import re
from pathlib import Path

_PACKAGE = Path(__file__).absolute().parent
_SONAME = "libcumoor.so.0"
VERSION = "0.2.0"  # of the package, and of the library that comes with it


class Error(RuntimeError):
    """A failure that cumoor reports. `errno` is the library's code, made positive."""

    def __init__(self, message: str, code: int = errno.EINVAL) -> None:
        super().__init__(message)
        self.errno: int | None = code


class OutOfMemoryError(Error, MemoryError):
    """The device, the pinned pools or the job's budget has no room."""


class MissingFileError(Error, FileNotFoundError):
    """A path names nothing."""

    def __init__(self, message: str, code: int = errno.ENOENT) -> None:
        """OSError keeps `errno` where pickle does not look, so a copy gets this default."""
        super().__init__(message, code)


_KINDS: dict[int, type[Error]] = {
    errno.ENOMEM: OutOfMemoryError,
    errno.EDQUOT: OutOfMemoryError,
    errno.ENOENT: MissingFileError,
}


class _SymbolInfo(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


def _open() -> ctypes.CDLL:
    # A second copy would be a second pool, with a limit of its own. The layer opens the library
    # by the same name, so it finds the package's copy if that comes first.
    try:
        return ctypes.CDLL(_SONAME, mode=os.RTLD_NOLOAD)
    except OSError:
        pass
    try:
        return ctypes.CDLL(str(_PACKAGE / "lib" / _SONAME))
    except OSError as cause:
        raise ImportError(
            f"cumoor cannot load its library: {cause}. Install the package with pip, or run "
            "make and put build/python on PYTHONPATH."
        ) from None


lib = _open()
SUPPORT = str(_PACKAGE / "lib" / "libsupport.so")
lib.cumoor_error.restype = ctypes.c_char_p
lib.cumoor_version.restype = ctypes.c_char_p


def library_path() -> Path:
    """The file that this process has loaded the library from, to link against."""
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(lib.cumoor_version, ctypes.byref(info))
    return Path(os.fsdecode(info.file))


def too_old(symptom: str) -> ImportError:
    return ImportError(
        f"cumoor {VERSION} cannot use {library_path()}, which this process had loaded already "
        f"and which {symptom}. Upgrade that installation, start the program with this package's "
        "own `cumoor run`, or import cumoor before anything uses CUDA."
    )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


loaded_version: str = lib.cumoor_version().decode()
if _numbers(loaded_version) < _numbers(VERSION):
    raise too_old(f"is of release {loaded_version}")


def include_dir() -> Path:
    """The folder that holds cumoor.h, cumoor.hpp and cumoor.F90."""
    return _PACKAGE / "include"


def error_for(code: int, message: str) -> Error:
    return _KINDS.get(code, Error)(message, code)


def check(err: int) -> None:
    """Raise this thread's last failure if `err`, a call's result, is one."""
    if err < 0:
        raise error_for(-err, lib.cumoor_error().decode(errors="replace"))
