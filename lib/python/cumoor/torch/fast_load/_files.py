# SPDX-License-Identifier: MIT
"""The files that a loader has opened, and the checksums of those that cumoor has saved."""

import bisect
import errno
import os
import weakref
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch

from cumoor._library import Error
from cumoor._model import Model, Stored
from cumoor.torch._errors import FileError

MODELS_OPEN = 64

_HEAD_BYTES = 64  # in a header that cumoor wrote, one of its own keys begins within these

_opened: deque["weakref.ref[File]"] = deque()


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _open(path: str | bytes) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may have become a pipe


def has_checksums(path: str | bytes) -> bool:
    """Only a look at its first bytes, so that other files cost next to nothing."""
    try:
        fd = _open(path)
        try:
            return b'"cumoor.' in os.pread(fd, _HEAD_BYTES, 0)
        finally:
            os.close(fd)
    except OSError:
        return False


def _raise_if_damage(error: Error) -> None:
    """Any other failure is the loader's to find again, and to put in its own words."""
    if error.errno == errno.EBADMSG:
        raise FileError(str(error), errno.EBADMSG) from None


class File:
    """A file as it was when a loader opened it.

    safetensors keeps no descriptor, and programs keep thousands of its files open. So a file that
    is known by its path has a descriptor only while it is being read, or while it is among the
    last few whose checksums were needed.
    """

    def __init__(self, path_or_fd: str | bytes | int, status: os.stat_result) -> None:
        self._place = path_or_fd
        self._version = _version(status)
        self._tensors: list[Stored] | None = None
        self.size = status.st_size

    def is_unchanged(self, fd: int | None = None) -> bool:
        try:
            return _version(os.stat(self._place if fd is None else fd)) == self._version
        except OSError:
            return False

    def open(self) -> int:
        return self._place if isinstance(self._place, int) else _open(self._place)

    def close(self, fd: int) -> None:
        if not isinstance(self._place, int):
            os.close(fd)

    @cached_property
    def has_checksums(self) -> bool:
        return not isinstance(self._place, int) and has_checksums(self._place)

    def _read_header(self) -> list[Stored]:
        assert not isinstance(self._place, int)
        try:
            tensors = Model(os.fsdecode(self._place)).tensors.values()
        except Error as error:
            if self.is_unchanged():
                _raise_if_damage(error)
            return []
        placed = [one for one in tensors if one.bytes and not one.is_sliced]
        return placed if placed and self.is_unchanged(placed[0].fd) else []

    def forget_checksums(self) -> None:
        self._tensors = None

    def tensor_at(self, offset: int) -> Stored | None:
        """The last that begins at or before `offset`, as the library knows it."""
        tensors = self._tensors
        if tensors is None:
            tensors = self._tensors = self._read_header()
            _opened.append(weakref.ref(self))
            if len(_opened) > MODELS_OPEN and (oldest := _opened.popleft()()):
                oldest.forget_checksums()
        place = bisect.bisect(tensors, offset, key=lambda one: one.offset)
        return tensors[place - 1] if place else None


class Range(NamedTuple):
    """A tensor in a file."""

    file: File
    offset: int
    size: int
    shape: Sequence[int]
    dtype: torch.dtype

    def stored(self) -> Stored | None:
        """What the library can load in its place, in a file that has checksums."""
        found = self.file.tensor_at(self.offset)
        return found if found and (found.offset, found.bytes) == (self.offset, self.size) else None

    def verify(self) -> None:
        """Raise if it is damaged. For a tensor that the loader is about to read by itself."""
        found = self.file.tensor_at(self.offset) if self.file.has_checksums else None
        try:
            if found:
                found.verify()
        except Error as error:
            _raise_if_damage(error)
