# SPDX-License-Identifier: MIT
"""Boxes of stored arrays into tensors that exist, of any type and layout and on any device."""

from collections.abc import Iterable, Iterator

import torch

from cumoor._model import Model
from cumoor.torch import _queues, _slices, _tensors
from cumoor.torch._slices import Slice

TEMPORARY_BYTES = 256 << 20  # at a time, unless one tensor is larger


def _read(model: Model, slices: list[Slice]) -> None:
    by_device: dict[torch.device, list[Slice]] = {}
    for one in slices:
        by_device.setdefault(one.tensor.device, []).append(one)
    for device, some in by_device.items():
        model.load_slices(_slices.records(some), _queues.queue_of(device))


def _takes_bytes(model: Model, one: Slice) -> bool:
    tensor = one.tensor
    if tensor.is_meta or _tensors.is_freed(tensor):
        raise ValueError(f"the tensor for {one.name!r} has no memory to load into")
    return (
        _tensors.is_plain(tensor)
        and (tensor.is_cpu or tensor.is_cuda)
        and _tensors.is_dense(tensor)
        and tensor.dtype == _tensors.dtype_of(model.find(one.name))
    )


def _overlapping(slices: list[Slice]) -> Iterator[Slice]:
    """Of dense tensors. The devices and the host share one address space."""
    furthest, end = None, 0
    for one in sorted(slices, key=lambda one: one.tensor.data_ptr()):
        start = one.tensor.data_ptr()
        if furthest and start < end:
            yield from (furthest, one)
        if start + one.tensor.nbytes > end:
            furthest, end = one, start + one.tensor.nbytes


def _batches(model: Model, slices: list[Slice]) -> Iterator[list[Slice]]:
    batch: list[Slice] = []
    size = 0
    for one in slices:
        needed = one.tensor.numel() * _tensors.dtype_of(model.find(one.name)).itemsize
        if batch and size + needed > TEMPORARY_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(one)
        size += needed
    yield batch


def _temporary(model: Model, one: Slice) -> Slice:
    device = one.tensor.device if one.tensor.is_cuda else "cpu"
    dtype = _tensors.dtype_of(model.find(one.name))
    return one._replace(tensor=torch.empty(one.tensor.shape, dtype=dtype, device=device))


def _convert(model: Model, slices: list[Slice]) -> None:
    temporaries = [_temporary(model, one) for one in slices]
    _read(model, temporaries)
    for one, temporary in zip(slices, temporaries, strict=True):
        one.tensor.detach().copy_(temporary.tensor)


def fill(model: Model, slices: Iterable[Slice]) -> None:
    """Where tensors share memory, as tied weights do, they are written in order."""
    last: dict[object, Slice] = {}
    for one in slices:
        view = _tensors.view_of(one.tensor) if _tensors.is_plain(one.tensor) else id(one.tensor)
        last.pop(view, None)
        if one.tensor.numel():
            last[view] = one
    direct = {id(one): one for one in last.values() if _takes_bytes(model, one)}
    for one in _overlapping(list(direct.values())):
        direct.pop(id(one), None)
    for one in direct.values():
        torch.autograd.graph.increment_version(one.tensor)
    _read(model, list(direct.values()))
    for batch in _batches(model, [one for one in last.values() if id(one) not in direct]):
        _convert(model, batch)
