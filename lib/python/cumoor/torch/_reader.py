# SPDX-License-Identifier: MIT
"""Stored tensors as PyTorch's. Those for a GPU come from whichever allocator PyTorch has."""

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from cumoor import _model
from cumoor._library import MissingFileError
from cumoor._model import Cut, Stored, Target
from cumoor.torch import _errors, _host, _index, _queues, _tensors

BACKENDS = ("mmap", "pread")


@_errors.reading
def check_files(tensors: Iterable[Stored]) -> None:
    """Before the CPU reads, since a mapping past a file's end is fatal; and after it has."""
    for last in {tensor.fd: tensor for tensor in tensors}.values():
        last.check()


@_errors.reading
def read_into(device: torch.device, pairs: Iterable[tuple[Stored, torch.Tensor]]) -> None:
    """Read into dense tensors of the right size on `device`, a GPU or the CPU."""
    queue = _queues.queue_of(device)
    if queue:
        targets = (Target(stored, tensor.data_ptr(), tensor) for stored, tensor in pairs)
        _model.load_as_they_come(*queue, targets)
        return
    tensors = dict(pairs)
    check_files(tensors)
    for stored, tensor in tensors.items():
        _host.read_into(tensor, stored)
    check_files(tensors)


def _empty(stored: Stored, device: torch.device, cut: Cut | None = None) -> torch.Tensor:
    shape = _tensors.shape_of(stored)
    if cut:
        shape[cut.dim] = cut.count
    return torch.empty(shape, dtype=_tensors.dtype_of(stored), device=device)


def _open(path: _model.Path) -> _model.Model:
    try:
        return _model.Model(path)
    except MissingFileError as error:
        name = os.fsdecode(path)
        if os.path.isdir(name) or not os.path.isdir(os.path.dirname(name) or "."):
            raise
        # Programs match safetensors' words for this, so ours go into a note.
        plain = MissingFileError(f"No such file or directory: {name}")
        vars(plain)["__notes__"] = [str(error)]
        raise plain from None


class Reader:
    @_errors.reading
    def __init__(self, path: _model.Path, backend: str = "mmap") -> None:
        if backend not in BACKENDS:
            raise ValueError(f"the backend {backend!r} is not one of {BACKENDS}")
        self.model = _open(path)
        self.may_map = backend == "mmap"

    @_errors.reading
    def find(self, name: str) -> Stored:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a string, not {name!r}")
        return self.model.find(name)

    @_errors.reading
    def read(self, wanted: Collection[Stored], device: torch.device) -> dict[str, torch.Tensor]:
        if not _queues.queue_of(device):
            check_files(wanted)
            found = {name: one.to(device) for name, one in _host.tensors(wanted, self.may_map)}
            check_files(wanted)
            return found
        tensors: dict[str, torch.Tensor] = {}

        def allocate() -> Iterator[tuple[Stored, torch.Tensor]]:
            for stored in wanted:
                tensors[stored.name] = _empty(stored, device)
                yield stored, tensors[stored.name]

        try:
            read_into(device, allocate())
        except BaseException:
            tensors.clear()
            raise
        return tensors

    @_errors.reading
    def read_part(self, stored: Stored, index: Any, device: torch.device) -> torch.Tensor:
        queue = _queues.queue_of(device)
        if not queue:
            check_files([stored])
            part = _host.part(stored, index, self.may_map).to(device)
            check_files([stored])
            return part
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
