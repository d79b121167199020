# SPDX-License-Identifier: MIT
"""Stored tensors as PyTorch's. Those for a GPU come from whichever allocator PyTorch has."""

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from cumoor import _model
from cumoor._library import MissingFileError
from cumoor._model import Stored, Target
from cumoor.torch import _errors, _fill, _host, _index, _queues, _slices, _tensors
from cumoor.torch._index import Cut
from cumoor.torch._slices import Slice

BACKENDS = ("mmap", "pread")
_CPU = torch.device("cpu")


@_errors.reading
def check_files(tensors: Iterable[Stored]) -> None:
    """Before the CPU reads, since a mapping past a file's end is fatal; and after it has."""
    for last in {tensor.fd: tensor for tensor in tensors if not tensor.is_sliced}.values():
        last.check()


def _empty(stored: Stored, device: torch.device, cut: Cut | None = None) -> torch.Tensor:
    shape = _tensors.shape_of(stored)
    if cut:
        shape[cut.dim] = cut.length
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

    def _read_for_cpu(self, wanted: Collection[Stored]) -> dict[str, torch.Tensor]:
        """The library reads what has checksums or slices, unless it can be mapped."""
        check_files(wanted)
        found = dict(_host.mapped(wanted)) if self.may_map else {}
        unread = []
        for stored in wanted:
            if stored.name in found:
                stored.verify()
            elif _host.can_read(stored):
                found[stored.name] = _host.read(stored)
            else:
                found[stored.name] = _empty(stored, _CPU)
                unread.append(Slice(stored.name, found[stored.name]))
        if unread:
            self.model.load_slices(_slices.records(unread), None)
        return {stored.name: found[stored.name] for stored in wanted}

    @_errors.reading
    def read(self, wanted: Collection[Stored], device: torch.device) -> dict[str, torch.Tensor]:
        queue = _queues.queue_of(device)
        if not queue:
            found = {name: one.to(device) for name, one in self._read_for_cpu(wanted).items()}
            check_files(wanted)
            return found
        tensors: dict[str, torch.Tensor] = {}

        def allocate() -> Iterator[Target]:
            for stored in wanted:
                tensor = tensors[stored.name] = _empty(stored, device)
                yield Target(stored, tensor.data_ptr(), tensor)

        try:
            _model.load_as_they_come(*queue, allocate())
        except BaseException:
            tensors.clear()
            raise
        return tensors

    @_errors.reading
    def fill(self, slices: Iterable[Slice]) -> None:
        """As copy_() from the stored boxes would, but all at once and in place where it can."""
        _fill.fill(self.model, slices)

    def _read_cut(self, stored: Stored, cut: Cut | None, device: torch.device) -> torch.Tensor:
        queue = _queues.queue_of(device)
        tensor = _empty(stored, device if queue else _CPU, cut)
        start = [cut.start if cut and cut.dim == dim else 0 for dim in range(tensor.dim())]
        box = Slice(stored.name, tensor, _tensors.shape_of(stored), start)
        if tensor.numel():
            self.model.load_slices(_slices.records([box]), queue)
        return tensor

    @_errors.reading
    def read_part(self, stored: Stored, index: Any, device: torch.device) -> torch.Tensor:
        if not _queues.queue_of(device) and _host.can_read(stored):
            check_files([stored])
            part = _host.part(stored, index, self.may_map).to(device)
            check_files([stored])
            return part
        cut, rest = _index.split(index, _tensors.shape_of(stored))
        tensor = self._read_cut(stored, cut, device)
        part = tensor.view(_tensors.bits_of(tensor.dtype))[rest]
        if part.numel() != tensor.numel():  # so as to let go of the rest
            part = part.clone(memory_format=torch.contiguous_format)
        return part.view(tensor.dtype).to(device)
