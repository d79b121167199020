# SPDX-License-Identifier: MIT
"""Taking the pool's memory off the card and bringing it back, from inside the program."""

import errno
import time
from collections.abc import Callable

from cumoor import _abi
from cumoor._device import Device
from cumoor._library import Error, MissingFileError, OutOfMemoryError
from cumoor._tag import encoded

_SLICE = 0.2  # seconds that the library waits at a time, so that Ctrl-C gets through


def _apply(call: Callable[..., None], tag: str | None, device: int | None, number: int) -> None:
    name = None if tag is None else encoded(tag)
    try:
        call(None if device is None else Device(device).handle, name, number)
    except MissingFileError as error:  # what is missing is the tag
        raise Error(str(error), errno.ENOENT) from None


def suspend(tag: str | None = None, *, discard: bool = False, device: int | None = None) -> None:
    """Give the device memory of `tag`, or all of the pool's, back to the driver until resume().

    It waits for the queued work, and keeps the contents in host memory unless `discard` is set.
    Tensors and arrays keep their addresses, and may be dropped, but no work may touch them. What is
    suspended already stays as it is. `device` is a logical device; by default, all that are in use.
    """
    _apply(_abi.suspend, tag, device, _abi.SUSPEND_DISCARD if discard else 0)


def resume(tag: str | None = None, *, wait: float = 0, device: int | None = None) -> None:
    """Bring back what suspend() took of `tag`, or all of it. Discarded contents are undefined.

    If there is still no room after `wait` seconds, which may be math.inf, it raises
    OutOfMemoryError and leaves everything suspended.
    """
    if not wait >= 0:
        raise ValueError(f"the time to wait cannot be {wait}")
    end = time.monotonic() + wait
    while True:
        left = max(end - time.monotonic(), 0)
        try:
            return _apply(_abi.resume, tag, device, int(min(left, _SLICE) * 1e9))
        except OutOfMemoryError:
            if left <= _SLICE:
                raise
