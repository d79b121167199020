# SPDX-License-Identifier: MIT
"""Stored tensors on the CPU, at a cost that follows what is asked for, not the size of the file.

This needs no CUDA context, and so works in a DataLoader's forked worker. The caller checks
afterwards that the files are unchanged.
"""

import ctypes
import errno
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from cumoor._library import Error
from cumoor._model import Stored
from cumoor.torch import _index, _mapping, _tensors

READ_BYTES = 64 << 20  # between looks at Ctrl-C
LEAST_MAPPED_BYTES = 1 << 20
SHARED_MAPPING_BYTES = 64 << 20  # neighbours that are asked for together share one, up to this
GATHER_BYTES = 4 << 20  # a slice that is scattered passes through so much at a time
LEAST_SKIPPED_BYTES = 32 << 10  # a smaller gap is quicker to read than to step over


def can_read(stored: Stored) -> bool:
    """Only the library's loads check checksums, and put slices together."""
    return not (stored.is_checked or stored.is_sliced)


def read_into(tensor: torch.Tensor, stored: Stored, start: int = 0) -> torch.Tensor:
    """Fill a dense tensor with the stored one's bytes from `start` on."""
    memory = memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
    done = 0
    while done < len(memory):
        piece = memory[done : done + READ_BYTES]
        count = os.preadv(stored.fd, [piece], stored.offset + start + done)
        if not count:
            raise Error(f"{stored}: the file has been cut short since it was opened", errno.ENODATA)
        done += count
    return tensor


def _empty(shape: Iterable[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(list(shape), dtype=dtype, device="cpu")


def read(stored: Stored) -> torch.Tensor:
    return read_into(_empty(_tensors.shape_of(stored), _tensors.dtype_of(stored)), stored)


def _within(memory: object, start: int, stored: Stored) -> torch.Tensor:
    dtype = _tensors.dtype_of(stored)
    flat = torch.frombuffer(memory, dtype=dtype, count=stored.bytes // dtype.itemsize, offset=start)
    return flat.view(_tensors.shape_of(stored))


def _is_aligned(stored: Stored) -> bool:
    return not stored.offset % _tensors.dtype_of(stored).itemsize


def _runs(wanted: Iterable[Stored]) -> Iterator[list[Stored]]:
    run: list[Stored] = []
    for stored in wanted:
        if run and not (
            (stored.fd, stored.offset) == (run[-1].fd, run[-1].offset + run[-1].bytes)
            and stored.offset + stored.bytes - run[0].offset <= SHARED_MAPPING_BYTES
        ):
            yield run
            run = []
        run.append(stored)
    if run:
        yield run


def mapped(wanted: Iterable[Stored]) -> Iterator[tuple[str, torch.Tensor]]:
    """Those that can be, and that are worth it."""
    for run in _runs(stored for stored in wanted if not stored.is_sliced):
        start, size = run[0].offset, sum(stored.bytes for stored in run)
        memory = _mapping.map_range(run[0].fd, start, size) if size >= LEAST_MAPPED_BYTES else None
        for stored in run:
            if memory and stored.bytes and _is_aligned(stored):
                yield stored.name, _within(memory, stored.offset - start, stored)


def view(stored: Stored) -> torch.Tensor:
    """A tensor to copy from, which reads nothing until then. It may be misaligned."""
    memory = _mapping.map_range(stored.fd, stored.offset, stored.bytes)
    return _within(memory, 0, stored) if memory else read(stored)


def _extent(places: torch.Tensor) -> int:
    """The bytes from a view's first element to the end of its last."""
    last = sum(
        (count - 1) * step for count, step in zip(places.shape, places.stride(), strict=True)
    )
    return int((last + 1) * places.itemsize)


def _gather(tensor: torch.Tensor, stored: Stored, places: torch.Tensor) -> None:
    """`places` is a view without data, whose offset and strides say where the elements lie."""
    if places.is_contiguous():
        read_into(tensor, stored, places.storage_offset() * places.itemsize)
        return
    step = places.stride(0) * places.itemsize
    rows = GATHER_BYTES // step
    if rows < 2 or step - _extent(places[0]) >= LEAST_SKIPPED_BYTES:
        for row in range(len(places)):
            _gather(tensor[row], stored, places[row])
        return
    passing = _empty([_extent(places[:rows])], torch.uint8)
    for to, some in zip(tensor.split(rows), places.split(rows), strict=True):
        read_into(passing[: _extent(some)], stored, some.storage_offset() * some.itemsize)
        to.copy_(passing.view(some.dtype).as_strided(some.shape, some.stride()))


def part(stored: Stored, index: Any, may_map: bool) -> torch.Tensor:
    dtype = _tensors.dtype_of(stored)
    if not _index.is_basic(index):
        return view(stored)[index].clone(memory_format=torch.contiguous_format)
    integer = _tensors.bits_of(dtype)
    places = torch.empty(_tensors.shape_of(stored), dtype=integer, device="meta")[index]
    if may_map and places.is_contiguous() and places.nbytes >= LEAST_MAPPED_BYTES:
        start = stored.offset + places.storage_offset() * dtype.itemsize
        memory = _is_aligned(stored) and _mapping.map_range(stored.fd, start, places.nbytes)
        if memory:
            return torch.frombuffer(memory, dtype=dtype).view(places.shape)
    tensor = _empty(places.shape, dtype)
    if tensor.numel():
        _gather(tensor.view(integer).squeeze(), stored, places.squeeze())
    return tensor
