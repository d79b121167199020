# SPDX-License-Identifier: MIT
"""The tensors that autograd has saved on one card, on their way out and back.

Memory moves only when nothing but autograd holds it. So a move always frees it, and nobody can
write to it afterwards. What was saved first is needed last, and goes first.
"""

import bisect
import warnings
import weakref
from collections import deque
from typing import NamedTuple

import torch

from cumoor._buffer import Buffer
from cumoor._library import OutOfMemoryError
from cumoor.torch.offload._card import SMALLEST, Card, holders, take_back_refusal
from cumoor.torch.offload._forecast import Forecast

_SIGN_TENSORS = 8

# What is still in use is looked at again for a while. After that only a shortage comes back to it.
_PATIENCE = 16  # later storages


class _Shape(NamedTuple):
    dtype: torch.dtype
    offset: int
    size: torch.Size
    stride: tuple[int, ...]
    version: int


class Saved:
    """One storage, and the tensors on it that were saved."""

    def __init__(self, keeper: "Keeper", size: int, number: int, largest: int) -> None:
        self.keeper = keeper
        self.size = size
        self.number = number
        self.largest = largest  # of those in its step so far
        self.stream = keeper.card.stream()
        self.views: list[torch.Tensor | _Shape] = []
        self.buffer: Buffer | None = None
        self.prefetched = False  # and not used since

    def is_movable(self) -> bool:
        first = self.views[0]
        return isinstance(first, torch.Tensor) and holders(first.untyped_storage()) == len(
            self.views
        )

    def move_out(self) -> None:
        tensors = [one for one in self.views if isinstance(one, torch.Tensor)]
        pool, address = self.keeper.card.pool, tensors[0].untyped_storage().data_ptr()
        buffer = Buffer.of_memory(pool, address, self.size, self.stream)
        buffer.evict(pool)
        self.buffer = buffer
        self.views = [
            _Shape(one.dtype, one.storage_offset(), one.size(), one.stride(), one._version)
            for one in tensors
        ]

    def tensor(self, index: int) -> tuple[torch.Tensor, int]:
        """And its version."""
        card = self.keeper.card
        with card.lock:
            self.keeper.note_unpack(self)
            one = self.views[index]
            if isinstance(one, torch.Tensor):
                return one.detach(), one._version
            assert self.buffer
            try:
                storage = card.lend(self.buffer, self.size, card.stream())
            except OutOfMemoryError as error:
                raise torch.OutOfMemoryError(f"CUDA out of memory. cumoor: {error}") from None
        empty = torch.empty(0, dtype=one.dtype, device=card.device)
        return empty.set_(storage, one.offset, one.size, one.stride), one.version


class Keeper:
    def __init__(self, card: Card) -> None:
        self.card = card
        self._forecast = Forecast()
        self._here: deque[weakref.ref[Saved]] = deque()  # the oldest first
        self._candidates: deque[weakref.ref[Saved]] = deque()
        self._away: list[
            tuple[int, weakref.ref[Saved]]
        ] = []  # and not yet asked back; the oldest first
        self._count = self._largest = 0
        self._stepping = False  # tensors have been saved since the last was unpacked
        self._sign = self._signs_wanted = 0
        self._capacity = self._room = 0  # when the step began
        self._wanted = self._moved = 0  # bytes, in this step
        self._caution = 0  # the bytes that were fetched so early that they had to leave again
        self._first: weakref.ref[Saved] | None = None  # of this step

    def _begin_step(self, signs: int) -> None:
        self.card.note_active(self)
        self._here = deque(one for one in self._here if one())
        self._away = [one for one in self._away if one[1]()]
        self._candidates.clear()
        self._capacity = self.card.capacity()
        self._room = self._capacity - self.card.used()
        self._sign = self._largest = self._wanted = self._moved = 0
        self._stepping, self._signs_wanted, self._first = True, signs, None

    def _step_has_ended(self) -> bool:
        """With a backward pass, or by its graph's being dropped."""
        return not self._stepping or bool(self._first and not self._first())

    def join_step(self) -> None:
        """Late, so that nothing can be learned from it."""
        if not self._first or not self._first():
            self._begin_step(0)

    def note_pack(self, tensor: torch.Tensor) -> None:
        """Of any tensor that a forward pass saves."""
        if self._step_has_ended():
            self._begin_step(_SIGN_TENSORS)
        if self._signs_wanted and not (tensor.is_leaf and tensor.requires_grad):
            self._sign += tensor.nbytes
            self._signs_wanted -= 1
            if not self._signs_wanted:
                self._wanted = self._forecast.demand(self._sign) - self._room

    def add(self, tensor: torch.Tensor) -> tuple[Saved, int] | None:
        """Unless it is too small to be worth moving."""
        storage = tensor.untyped_storage()
        size = storage.nbytes()
        if size < SMALLEST:
            return None
        known = vars(storage).get("_saved")
        if not (saved := known and known()):
            self._count += 1
            self._largest = max(self._largest, size)
            saved = Saved(self, size, self._count, self._largest)
            vars(storage)["_saved"] = reference = weakref.ref(saved)
            self._here.append(reference)
            self._first = self._first or reference
            if self._moved < self._wanted or self._signs_wanted:
                self._candidates.append(reference)
        saved.views.append(tensor.detach())
        saved.stream = self.card.stream()
        return saved, len(saved.views) - 1

    def move_as_planned(self) -> None:
        for _ in range(len(self._candidates) if self._moved < self._wanted else 0):
            reference = self._candidates.popleft()
            if not (saved := reference()) or saved.buffer or self._moved >= self._wanted:
                continue
            if not saved.is_movable():
                if self._count - saved.number < _PATIENCE:
                    self._candidates.append(reference)
            elif not self._move_out(saved):
                self._wanted = 0

    def _move_out(self, saved: Saved) -> bool:
        try:
            saved.move_out()
        except OutOfMemoryError as error:
            warnings.warn(f"cumoor cannot offload an activation: {error}", stacklevel=1)
            return False
        self._moved += saved.size
        bisect.insort(self._away, (saved.number, weakref.ref(saved)))
        return True

    def _movable(self) -> list[Saved]:
        return [saved for one in self._here if (saved := one()) and saved.is_movable()]

    def movable_bytes(self) -> int:
        return sum(saved.size for saved in self._movable())

    def make_room(self, size: int) -> int:
        before = self._moved
        for saved in self._movable():
            if self._moved - before >= size or not self._move_out(saved):
                break
        if self._sign and self._moved > before:
            self._forecast.learn(self._sign, self._room + self._moved)
        return self._moved - before

    def note_unpack(self, saved: Saved) -> None:
        """Fetch what is needed next, leaving room for two gradients as large as any to come."""
        self._stepping = False
        if saved.prefetched and saved.buffer and not saved.buffer.is_on(self.card.pool):
            self._caution += saved.size
        saved.prefetched = False
        while self._away:
            coming = self._away[-1][1]()
            if coming and coming is not saved:
                margin = 2 * max(saved.largest, coming.largest) + min(
                    self._caution, self._room // 4
                )
                if self.card.used() + coming.size + margin > self._capacity:
                    break
                if not self._prefetch(coming):
                    break
            self._away.pop()

    def _prefetch(self, saved: Saved) -> bool:
        assert saved.buffer
        saved.buffer.expect(self._count + 1 - saved.number)
        try:
            saved.buffer.prefetch(self.card.pool)
        except OutOfMemoryError:
            take_back_refusal()
            return False
        saved.prefetched = True
        return True
