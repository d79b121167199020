# SPDX-License-Identifier: MIT
"""One storage that autograd has saved, on its way out and back.

It moves only when nothing but autograd holds it. So a move always frees it, and nobody can write to
it afterwards. Its memory goes back to its own stream, and comes from that again, as if the program
had freed and allocated it there. A step then fits into the pages that the last one had.
"""

import weakref
from typing import Any, NamedTuple

import torch

from cumoor import _abi
from cumoor._buffer import Buffer
from cumoor._library import OutOfMemoryError
from cumoor.torch.offload._card import Card, holders


class _Shape(NamedTuple):
    dtype: torch.dtype
    offset: int
    size: torch.Size
    stride: tuple[int, ...]
    version: int


class Packed:
    """One large tensor, as autograd keeps it. Most never move, and cost no more than this."""

    __slots__ = (
        "__weakref__",
        "index",
        "keeper",
        "position",
        "saved",
        "stream",
        "tensor",
        "version",
    )
    tensor: torch.Tensor | None  # until it is part of a Saved
    version: int
    stream: int
    keeper: Any
    position: int  # the bytes that its step had saved up to here
    saved: "Saved | None"
    index: int  # in that


class Saved:
    buffer: Buffer | None = None  # once it has begun to leave
    prefetched = False  # and not used since

    def __init__(self, card: Card, size: int, first: Packed, number: int) -> None:
        self.card = card
        self.size = size
        self.number = number
        self.stream = first.stream
        self.tensors: list[torch.Tensor] = []  # until it has left
        self._shapes: list[_Shape] = []  # from then on

    @classmethod
    def take(cls, card: Card, packed: Packed, number: int) -> "weakref.ref[Saved] | None":
        """Put it with the others on its storage. If it is the first, that is the result."""
        assert packed.tensor is not None
        storage, new = packed.tensor.untyped_storage(), None
        known = storage.__dict__.get("_saved")
        if not (saved := known and known()):
            saved = cls(card, storage.nbytes(), packed, number)
            storage.__dict__["_saved"] = new = weakref.ref(saved)
        saved.tensors.append(packed.tensor)
        packed.saved, packed.index, packed.tensor = saved, len(saved.tensors) - 1, None
        return new

    def is_movable(self) -> bool:
        count = len(self.tensors)
        return bool(count) and holders(self.tensors[0].untyped_storage()) == count

    def begin_leaving(self) -> None:
        """After the work on every stream: any may read it, since autograd was keeping it alive."""
        storage, pool = self.tensors[0].untyped_storage(), self.card.pool
        buffer = Buffer.of_memory(pool, storage.data_ptr(), self.size, _abi.ALL_STREAMS, storage)
        buffer.prefetch(None)
        self.buffer = buffer

    def leave(self) -> None:
        """Its stream waits until it has been copied, and the stream that made it for that."""
        assert self.buffer
        self.buffer.unwrap(self.card.pool, self.stream)
        self.card.note_use(self.tensors[0].untyped_storage(), self.stream)
        self._shapes = [
            _Shape(one.dtype, one.storage_offset(), one.size(), one.stride(), one._version)
            for one in self.tensors
        ]
        self.tensors = []

    def prefetch(self, when: int) -> None:
        assert self.buffer
        self.buffer.expect(when)
        self.buffer.prefetch_after(self.card.pool, self.stream)
        self.prefetched = True

    def was_lost(self) -> bool:
        """Whether it came so early that it had to leave again."""
        prefetched, self.prefetched = self.prefetched, False
        return prefetched and self.buffer is not None and not self.buffer.is_on(self.card.pool)

    def tensor(self, index: int) -> tuple[torch.Tensor, int]:
        """And its version."""
        if self.tensors:
            return self.tensors[index].detach(), self.tensors[index]._version
        assert self.buffer
        shape, card = self._shapes[index], self.card
        try:
            storage = card.lend(self.buffer, self.size, card.stream())
        except OutOfMemoryError as error:
            raise torch.OutOfMemoryError(f"CUDA out of memory. cumoor: {error}") from None
        empty = torch.empty(0, dtype=shape.dtype, device=card.device)
        return empty.set_(storage, shape.offset, shape.size, shape.stride), shape.version
