# SPDX-License-Identifier: MIT
"""A model that was loaded for the CPU, on its way to a GPU.

Its parameters are private mappings of its files. The layer would copy them one at a time, each to
its end, and fault in every page only to unmap it again. Where the kernel says that nothing has been
written to a parameter's pages, the file has the same bytes, and is read in batches instead.
"""

import bisect
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch

from cumoor.torch import _tensors
from cumoor.torch.fast_load import _reads

Move = Callable[[torch.Tensor], torch.Tensor]

# /proc/self/pagemap has eight bytes for each page, and these flags in the last of them.
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20
_UNWRITTEN = bytes(one for one in range(256) if one & _OF_A_FILE or not one & (_PRESENT | _SWAPPED))


class _Mapping:
    """A line of /proc/self/maps."""

    def __init__(self, line: bytes) -> None:
        addresses, _, offset, _, self._inode, self._path = line.split(maxsplit=5)
        self.start, self.end = (int(one, 16) for one in addresses.split(b"-"))
        self.offset = int(offset, 16)

    @cached_property
    def file(self) -> _reads.File | None:
        """None if the path leads to another by now."""
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        same = stat.S_ISREG(status.st_mode) and status.st_ino == int(self._inode)
        return _reads.File(self._path, status) if same else None


class _Memory:
    def __init__(self, pagemap: int) -> None:
        self._pagemap = pagemap
        with open("/proc/self/maps", "rb") as maps:
            lines = maps.read().splitlines()
        self._mappings = [_Mapping(one) for one in lines if b" rw-p " in one[:40] and b" /" in one]
        self._starts = [mapping.start for mapping in self._mappings]

    def _is_unwritten(self, start: int, end: int) -> bool:
        first, last = start // mmap.PAGESIZE, (end - 1) // mmap.PAGESIZE
        flags = os.pread(self._pagemap, 8 * (last - first + 1), 8 * first)[7::8]
        return len(flags) == last - first + 1 and not flags.translate(None, _UNWRITTEN)

    def find(self, tensor: torch.Tensor) -> _reads.Range | None:
        start, size = tensor.data_ptr(), tensor.nbytes
        place = bisect.bisect(self._starts, start) - 1
        if place < 0 or start + size > self._mappings[place].end:
            return None
        mapping = self._mappings[place]
        if not mapping.file or not self._is_unwritten(start, start + size):
            return None
        offset = mapping.offset + start - mapping.start
        return _reads.Range(mapping.file, offset, size, tensor.shape, tensor.dtype)


def _parameters(module: torch.nn.Module, usual: tuple[Any, ...]) -> Iterator[torch.Tensor]:
    """Those that are sure to move. A module with an _apply() of its own may keep some behind."""
    for child in module.children():
        if getattr(child._apply, "__func__", None) in usual:
            yield from _parameters(child, usual)
    for one in module._parameters.values():
        plain = type(one) is torch.nn.Parameter and one.is_cpu and _tensors.is_plain(one)
        if plain and one.numel() and _tensors.is_dense(one):
            yield one


def read_ahead(
    model: torch.nn.Module, move: Move, device: torch.device, usual: tuple[Any, ...]
) -> Move:
    """A stand-in for `move`, which is to() or cuda()'s function for each of the model's tensors."""
    parameters = {id(one): one for one in _parameters(model, usual)}
    # Finding the mappings takes milliseconds, and a small model may be moved to and fro.
    if sum(one.nbytes for one in parameters.values()) <= _reads.WORTH_STARTING:
        return move
    queue = _reads.queue_of(device, _reads.LEAST_CPUS)
    if not queue:
        return move
    pipeline = _reads.Pipeline(device, queue)
    tickets: dict[int, tuple[torch.Tensor, _reads.Ticket]] = {}
    try:
        types = {one.dtype for one in parameters.values()}
        casts = {one: move(torch.empty(0, dtype=one, device="cpu")).dtype for one in types}
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            memory = _Memory(pagemap.fileno())
            for key, one in parameters.items():
                source = memory.find(one)
                if source and (ticket := pipeline.ask(source, casts[one.dtype])):
                    tickets[key] = one, ticket
    except (OSError, RuntimeError, ValueError):
        return move
    pipeline.drain()

    def move_or_take(tensor: torch.Tensor) -> torch.Tensor:
        _, ticket = tickets.pop(id(tensor), (None, None))
        ready = pipeline.take(ticket) if ticket else None
        return move(ready if ready is not None and ready.stride() == tensor.stride() else tensor)

    return move_or_take
