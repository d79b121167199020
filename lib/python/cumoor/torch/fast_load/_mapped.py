# SPDX-License-Identifier: MIT
"""A model that was loaded for the CPU, on its way to a GPU.

Its parameters are private mappings of its files. The layer would copy them one at a time, each to
its end, and fault in every page only to unmap it again. Where the kernel says that nothing has been
written to a parameter's pages, the file has the same bytes, and is read in batches instead.
"""

import bisect
import ctypes
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import torch

from cumoor import _patches
from cumoor.torch import _tensors
from cumoor.torch._errors import FileError
from cumoor.torch.fast_load import _reads
from cumoor.torch.fast_load._files import File, Range

Move = Callable[[torch.Tensor], torch.Tensor]
Pairs = dict[int, tuple[torch.Tensor, torch.Tensor]]  # a parameter and its copy, by the first's id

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
    def file(self) -> File | None:
        """None if the path leads to another by now, or if it has changed since it was mapped.

        On overlayfs, a write keeps the inode's number and leaves the mapping on the old bytes.
        """
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        first = _patches.first_seen.get((status.st_dev, int(self._inode)))
        file = File(self._path, first) if first else None
        return file if file and file.is_unchanged() else None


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

    def shows_writes(self) -> bool:
        """A kernel that only imitates Linux may have a pagemap that is blank."""
        with open(__file__, "rb") as file:
            page = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY)
        with page:
            page[0] = 0
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            return not self._is_unwritten(address, address + 1)

    def _mapping_of(self, tensor: torch.Tensor) -> _Mapping | None:
        place = bisect.bisect(self._starts, tensor.data_ptr()) - 1
        inside = place >= 0 and tensor.data_ptr() + tensor.nbytes <= self._mappings[place].end
        return self._mappings[place] if inside else None

    def has_checksums(self, tensor: torch.Tensor) -> bool:
        mapping = self._mapping_of(tensor)
        return bool(mapping and mapping.file and mapping.file.has_checksums)

    def find(self, tensor: torch.Tensor) -> Range | None:
        start, size, mapping = tensor.data_ptr(), tensor.nbytes, self._mapping_of(tensor)
        if not mapping or not mapping.file or not self._is_unwritten(start, start + size):
            return None
        offset = mapping.offset + start - mapping.start
        return Range(mapping.file, offset, size, tensor.shape, tensor.dtype)


def _parameters(model: torch.nn.Module, usual: tuple[type, ...]) -> Iterator[torch.Tensor]:
    """None if a module has an _apply() of its own, which may keep any behind, or write to it."""
    modules = list(model.modules())
    kinds = {kind for one in set(map(type, modules)) for kind in one.__mro__}.difference(usual)
    if any("_apply" in vars(one) for one in (*kinds, *modules)):
        return
    for module in modules:
        for one in module._parameters.values():
            plain = type(one) is torch.nn.Parameter and one.is_cpu and _tensors.is_plain(one)
            # A memory format applies to these, and would take a second copy on the GPU.
            if plain and one.numel() and one.dim() not in (4, 5) and _tensors.is_dense(one):
                yield one


def _read(parameters: list[torch.Tensor], move: Move, device: torch.device) -> Pairs:
    # Finding the mappings takes milliseconds, and a small model may be moved to and fro.
    if sum(one.nbytes for one in parameters) <= _reads.WORTH_STARTING:
        return {}
    queue = _reads.queue_of(device)
    if not queue:
        return {}
    pipeline = _reads.Pipeline(device, queue)
    try:
        # PyTorch casts on the CPU, where a NaN gets other bits than on the GPU.
        types = {one.dtype for one in parameters}
        kept = {one for one in types if move(torch.empty(0, dtype=one, device="cpu")).dtype == one}
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            memory = _Memory(pagemap.fileno())
            if not memory.shows_writes():
                return {}
            tickets = [
                (one, source, pipeline.ask(source) if one.dtype in kept else None)
                for one in parameters
                if (one.dtype in kept or memory.has_checksums(one)) and (source := memory.find(one))
            ]
    except FileError:
        raise
    except (OSError, RuntimeError, ValueError):
        return {}
    pairs = {}
    for one, source, ticket in tickets:
        ready = pipeline.take(ticket) if ticket else None
        if ready is None:
            source.verify()
        elif ready.stride() == one.stride():
            pairs[id(one)] = one, ready
    return pairs


@contextmanager
def read_ahead(
    model: torch.nn.Module, move: Move, device: torch.device, usual: tuple[type, ...]
) -> Iterator[Move]:
    """A stand-in for `move`, which is to() or cuda()'s function for each of the model's tensors."""
    parameters = {id(one): one for one in _parameters(model, usual)}
    pairs = _read(list(parameters.values()), move, device)
    del parameters

    def move_or_take(tensor: torch.Tensor) -> torch.Tensor:
        return move(pairs.pop(id(tensor))[1] if id(tensor) in pairs else tensor)

    try:
        yield move_or_take
    finally:
        pairs.clear()  # or an error's traceback would keep them on the GPU
