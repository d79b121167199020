# SPDX-License-Identifier: MIT
"""Stored tensors as PyTorch's. Those for a GPU come from whichever allocator PyTorch has."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from cumoor import _model
from cumoor._library import Error
from cumoor._model import Cut, Stored, Target
from cumoor.torch import _index, _tensors

BACKENDS = ("mmap", "pread")
HOST_READ_BYTES = 64 << 20  # between looks at Ctrl-C


def _cut_short(stored: Stored) -> Error:
    return Error(f"{stored}: the file has been cut short since it was opened", errno.ENODATA)


def _read_on_host(stored: Stored, tensor: torch.Tensor) -> None:
    """This needs no CUDA context, and so works in a DataLoader's forked worker."""
    memory = memoryview((ctypes.c_char * stored.bytes).from_address(tensor.data_ptr()))
    done = 0
    while done < stored.bytes:
        count = os.preadv(stored.fd, [memory[done : done + HOST_READ_BYTES]], stored.offset + done)
        if not count:
            raise _cut_short(stored)
        done += count


def fill(device: torch.device, pairs: Iterable[tuple[Stored, torch.Tensor]]) -> None:
    """Read into dense tensors of the right size on `device`, a GPU or the CPU."""
    queue = _tensors.queue_of(device)
    if queue:
        targets = (Target(stored, tensor.data_ptr(), tensor) for stored, tensor in pairs)
        _model.load_as_they_come(*queue, targets)
        return
    for stored, tensor in pairs:
        _read_on_host(stored, tensor)


def _empty(stored: Stored, device: torch.device, cut: Cut | None = None) -> torch.Tensor:
    shape = _tensors.shape_of(stored)
    if cut:
        shape[cut.dim] = cut.count
    return torch.empty(shape, dtype=_tensors.dtype_of(stored), device=device)


class Reader:
    def __init__(self, path: _model.Path, backend: str = "mmap") -> None:
        if backend not in BACKENDS:
            raise ValueError(f"the backend {backend!r} is not one of {BACKENDS}")
        self.model = _model.Model(path)
        self.backend = backend
        self._maps: dict[int, mmap.mmap] = {}

    def on_host(self, stored: Stored) -> torch.Tensor:
        """A private mapping of the file where that is possible, so nothing is read until used."""
        dtype = _tensors.dtype_of(stored)
        if self.backend != "mmap" or not stored.bytes or stored.offset % dtype.itemsize:
            tensor = _empty(stored, torch.device("cpu"))
            _read_on_host(stored, tensor)
            return tensor
        if os.fstat(stored.fd).st_size < stored.offset + stored.bytes:
            raise _cut_short(stored)
        if stored.fd not in self._maps:
            self._maps[stored.fd] = mmap.mmap(stored.fd, 0, access=mmap.ACCESS_COPY)
        memory = memoryview(self._maps[stored.fd])[stored.offset : stored.offset + stored.bytes]
        return torch.frombuffer(memory, dtype=dtype).view(_tensors.shape_of(stored))

    def read(self, wanted: Iterable[Stored], device: torch.device) -> dict[str, torch.Tensor]:
        if not _tensors.queue_of(device):
            return {stored.name: self.on_host(stored).to(device) for stored in wanted}
        tensors: dict[str, torch.Tensor] = {}

        def allocate() -> Iterator[tuple[Stored, torch.Tensor]]:
            for stored in wanted:
                tensors[stored.name] = _empty(stored, device)
                yield stored, tensors[stored.name]

        try:
            fill(device, allocate())
        except BaseException:
            tensors.clear()
            raise
        return tensors

    def read_part(self, stored: Stored, index: Any, device: torch.device) -> torch.Tensor:
        queue = _tensors.queue_of(device)
        if not queue:
            return self.on_host(stored)[index].contiguous().to(device)
        cut, rest = _index.split(index, _tensors.shape_of(stored))
        tensor = _empty(stored, device, cut)
        if cut and cut.dim == tensor.dim() - 1:
            packed = _tensors.packing(stored.dtype)
            cut = Cut(cut.dim, cut.start * packed, cut.count * packed)
        _model.load_as_they_come(*queue, [Target(stored, tensor.data_ptr(), tensor, cut)])
        part = tensor[rest]
        if part.numel() == tensor.numel():
            return part
        return part.clone(memory_format=torch.contiguous_format)  # so as to let go of the rest
