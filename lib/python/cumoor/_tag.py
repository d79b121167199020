# SPDX-License-Identifier: MIT
"""Saying what a thread's allocations are for."""

import contextlib
import errno
import threading
from collections.abc import Callable, Iterator

from cumoor import _abi
from cumoor._library import check


class _Thread(threading.local):
    def __init__(self) -> None:
        # The last one counts. Coroutines and generators end theirs in any order.
        self.tags: dict[object, bytes] = {}

    def current(self) -> bytes:
        return next(reversed(self.tags.values()), b"")


_thread = _Thread()


def encoded(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a tag is a str, not {type(name).__name__}")
    return _abi.text(name, "the tag")


def _check(err: int) -> None:
    """A forked child, such as a DataLoader's worker, has no pool whose blocks it could tag."""
    if -err not in (errno.ECHILD, errno.ESHUTDOWN):
        check(err)


@contextlib.contextmanager
def _tagged(name: bytes) -> Iterator[None]:
    tags, key = _thread.tags, object()
    try:
        tags[key] = name
        _check(_abi.tag_set(name))
        yield
    finally:
        tags.pop(key, None)
        _abi.tag_set(_thread.current())


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Tag what this thread allocates within a `with`, or within a function that this decorates.

    The innermost tag counts, and "" means none. A process can have 1,023 tags of up to 63 bytes.
    """
    with _tagged(encoded(name)):
        yield


def as_caller(function: Callable[[], None]) -> Callable[[], None]:
    """`function` for a new thread, whose blocks then get this one's tag and place."""
    name, place = _thread.current(), _abi.place_get()

    def run() -> None:
        _abi.place_set(place)
        with _tagged(name):
            function()

    return run
