# SPDX-License-Identifier: MIT
"""Open safetensors models, and loading their tensors into device memory."""

import ctypes
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from cumoor import _abi, _job
from cumoor._device import Device, when_dropped

Path = str | os.PathLike[str]

# The first batch is small so that reading starts soon, and the others large so that they are few.
FIRST_BATCH_BYTES = 128 << 20
BATCH_GROWTH = 4


class _Handle:
    """Its descriptors stay open for as long as any of its tensors is known."""

    def __init__(self, path: Path) -> None:
        self.value = _abi.made(_abi.model_open, _abi.text(os.fsencode(path), "the path"))
        when_dropped(self, _abi.model_close, self.value)


class Stored:
    """A tensor in a file."""

    def __init__(self, handle: _Handle, index: int) -> None:
        self._handle = handle
        self.pointer = _abi.model_tensor(handle.value, index)
        record = self.pointer.contents
        self.name: str = record.name.decode()
        self.dtype: str = record.dtype.decode()
        self.shape: tuple[int, ...] = tuple(record.shape[: record.dims])
        self.bits: int = record.bits
        self.fd: int = record.fd
        self.offset: int = record.offset
        self.bytes: int = record.bytes
        self.is_sliced = bool(record.slices)  # and then it has no descriptor
        self.is_checked = record.unchecked is None

    def __str__(self) -> str:
        return f'{os.fsdecode(self.pointer.contents.file)}: tensor "{self.name}"'

    def check(self) -> None:
        """Raise if its file has been rewritten since it was opened."""
        _abi.tensor_check_stale(self.pointer)

    def verify(self) -> None:
        """Raise if it differs from its checksums. The library's own loads do this themselves."""
        if self.is_checked:
            _abi.tensor_verify(self.pointer)


class Model:
    """A file, an index or a folder. `tensors` is in the order of files and offsets."""

    def __init__(self, path: Path) -> None:
        self.path = os.fsdecode(path)
        self._handle = handle = _Handle(path)
        stored = (Stored(handle, index) for index in range(_abi.model_count(handle.value)))
        self.tensors = {tensor.name: tensor for tensor in stored}

    def find(self, name: str) -> Stored:
        if name not in self.tensors:
            raise KeyError(f"{self.path} has no tensor {name!r}")
        return self.tensors[name]

    def load_slices(
        self, slices: ctypes.Array[_abi.Slice], queue: tuple[Device, int] | None
    ) -> None:
        """In order on a device's stream. With none, all must be in host memory."""
        handle, stream = (queue[0].handle, queue[1]) if queue else (None, 0)
        model = self._handle.value

        def work(job: _job.Job) -> None:
            _abi.load_slices(handle, model, slices, len(slices), job.progress, None, stream)

        _job.run(work, [stream])

    def metadata(self) -> dict[str, str]:
        found: dict[str, str] = {}
        key, value = ctypes.c_char_p(), ctypes.c_char_p()
        index = 0
        while not _abi.model_metadata(self._handle.value, index, key, value):
            found[(key.value or b"").decode()] = (value.value or b"").decode()
            index += 1
        return found


@dataclass
class Target:
    """Where a tensor goes. `owner` keeps the memory at `ptr` alive; with no `ptr` it gets some."""

    tensor: Stored
    ptr: int = 0
    owner: object = None


def load_batch(device: Device, stream: int, targets: list[Target], job: _job.Job) -> None:
    parts = (_abi.Part * len(targets))(
        *(_abi.Part(target.tensor.pointer, target.ptr) for target in targets)
    )
    _abi.load(device.handle, parts, len(parts), job.progress, None, stream)
    for target, part in zip(targets, parts, strict=True):
        target.ptr = part.ptr or 0


def load_as_they_come(device: Device, stream: int, targets: Iterable[Target]) -> None:
    """Load in order on `stream`, reading the first `targets` while the rest are being allocated."""
    jobs: list[_job.Job] = []
    batch: list[Target] = []
    size, enough = 0, FIRST_BATCH_BYTES
    try:
        for target in targets:
            if size >= enough and stream != _abi.PER_THREAD_STREAM:
                jobs.append(_job.Job(partial(load_batch, device, stream, batch)))
                jobs[-1].start()
                batch, size, enough = [], 0, enough * BATCH_GROWTH
            batch.append(target)
            size += target.tensor.bytes
        _job.run(partial(load_batch, device, stream, batch), [stream])
        for job in jobs:
            job.result()
    except BaseException:
        _job.stop(jobs)
        raise
