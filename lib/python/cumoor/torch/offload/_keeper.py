# SPDX-License-Identifier: MIT
"""Decides which of the tensors that are saved on one card leave, and when they come back.

What was saved first is needed last, and goes first. Its copy starts at once, but it keeps its
memory until later tensors need that, so the forward pass waits as little as it can.
"""

import bisect
import contextlib
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from typing import cast

import torch

from cumoor import _abi, _device
from cumoor._library import Error, OutOfMemoryError
from cumoor.torch.offload._card import Card, take_back_refusal
from cumoor.torch.offload._forecast import Forecast, Needs
from cumoor.torch.offload._saved import Packed, Saved

_SIGN_TENSORS = 4

# What is still in use is looked at again for so many later tensors, and then only in a shortage.
_PATIENCE = 24

# A storage of more than this many times the largest that has left cannot take their places.
_COMPARABLE = 4

# They return as late as they can, if the backward pass uses saved bytes this many times as fast as
# the link moves them. Sooner, they would cut its room into pieces, and pages would have to move.
_PACE = 3

# A step surely fits if it is expected to need less than this part of its room.
_SURELY_FITS = 0.9


class _Step:
    def __init__(self, card: Card, signs: int) -> None:
        self.capacity = card.capacity()
        self.room = self.capacity - card.used()
        self.sign, self.signs_wanted = 0, signs
        self.first: weakref.ref[Packed] | None = None
        self.sizes: list[int] = []  # of what it has saved
        self.saved = 0  # their sum
        self.last_address = 0
        self.wanted = self.started = self.left = self.returned = 0  # bytes that leave
        self.largest_leaving = 0
        self.may_keep = 0  # of those that it saves
        self.needs = Needs()  # as they were foreseen
        self.ran_short = self.turned = False  # into its backward pass
        self.at_end: Callable[[], None] | None = None  # if the rest of it goes unseen

    def has_ended(self) -> bool:
        """With a backward pass, or by its graph's being dropped."""
        return self.turned or bool(self.first and not self.first())

    def is_settled(self) -> bool:
        """Whether all that has to leave has done so."""
        if self.ran_short:
            return False
        if self.wanted > 0:
            return self.left >= self.wanted and self.left == self.started
        return 0 < self.needs.demand < _SURELY_FITS * self.room

    def end(self, *_: object) -> None:
        if self.at_end:
            self.at_end()


class Keeper:
    def __init__(self, card: Card) -> None:
        self.card = card
        self.step = _Step(card, 0)
        self._forecast = Forecast()
        self._count = 0
        self._pinned = 0  # the bytes of the piece that it has had pinned
        self._unsorted: list[weakref.ref[Packed]] = []
        self._here: list[weakref.ref[Saved]] = []  # these are all the oldest first
        self._candidates: deque[weakref.ref[Saved]] = deque()
        self._leaving: deque[weakref.ref[Saved]] = deque()
        self._away: list[tuple[int, weakref.ref[Saved]]] = []  # and not yet asked back
        self._caution = 0  # the bytes that were fetched so early that they had to leave again

    def _begin_step(self, signs: int) -> None:
        last, self.step = self.step, _Step(self.card, signs)
        self.card.note_active(self)
        self._learn_from(last)
        self._unsorted = [one for one in self._unsorted if one()]
        self._here = [one for one in self._here if one()]
        self._away = [one for one in self._away if one[1]()]
        self._candidates.clear()

    def _learn_from(self, last: _Step) -> None:
        if last.sign and last.ran_short:
            saved = sum(size for size in last.sizes if size <= _COMPARABLE * last.largest_leaving)
            saved = last.needs.saved if last.at_end else saved
            self._forecast.learn(last.sign, Needs(last.room + last.started, saved))

    def join_step(self) -> None:
        """Late, so that nothing can be learned from it."""
        if not self.step.first or not self.step.first():
            self._begin_step(0)

    def add(self, tensor: torch.Tensor, forward: bool) -> Packed:
        """A step is judged and planned only as its `forward` pass goes."""
        if forward and self.step.has_ended():
            self._begin_step(_SIGN_TENSORS)
        step, packed, address = self.step, Packed(), tensor.data_ptr()
        if address != step.last_address:  # an output is often the next input too
            step.sizes.append(size := tensor.nbytes)
            step.saved, step.last_address = step.saved + size, address
        packed.tensor, packed.version, packed.saved = tensor.detach(), tensor._version, None
        packed.keeper, packed.stream, packed.position = self, self.card.stream(), step.saved
        self._unsorted.append(weakref.ref(packed))
        step.first = step.first or weakref.ref(packed, step.end)
        if forward and (step.signs_wanted or step.started < step.wanted or self._leaving):
            self._follow_plan(tensor)
        return packed

    def _follow_plan(self, tensor: torch.Tensor) -> None:
        step = self.step
        if step.signs_wanted:
            step.sign += tensor.nbytes
            step.signs_wanted -= 1
            if not step.signs_wanted:
                step.needs = needs = self._forecast.needs(step.sign)
                step.wanted = needs.demand - step.room
                step.may_keep = needs.saved - step.wanted
                self._pin_for(step.wanted)
        if step.started < step.wanted:
            self._candidates += self._sort()
            self._start_moves()
        while self._leaving and step.saved - step.left + 2 * step.largest_leaving > step.may_keep:
            self._finish_move()

    def _pin_for(self, wanted: int) -> None:
        """In one piece, with some to spare. Small pieces would be pinned anew for each size."""
        if wanted * 5 // 4 > self._pinned:
            self._pinned = wanted * 3 // 2
            if self._pinned <= _device.pinned_room():
                with contextlib.suppress(OutOfMemoryError):
                    pool = self.card.pool.handle
                    _abi.pinned_free(_abi.made(_abi.pinned_alloc_near, pool, self._pinned))

    def _sort(self) -> list[weakref.ref[Saved]]:
        """By their storages. It returns the new ones."""
        unsorted, self._unsorted, new = self._unsorted, [], []
        for packed in filter(None, (one() for one in unsorted)):
            self._count += 1
            if reference := Saved.take(self.card, packed, self._count):
                new.append(reference)
        self._here += new
        return new

    def _start_moves(self) -> None:
        for _ in range(len(self._candidates)):
            reference = self._candidates.popleft()
            saved = reference()
            if not saved or saved.buffer or self.step.started >= self.step.wanted:
                continue
            if not saved.is_movable():
                if self._count - saved.number < _PATIENCE:
                    self._candidates.append(reference)
            elif not self._start_move(saved):
                self.step.wanted = 0

    def _start_move(self, saved: Saved) -> bool:
        try:
            saved.begin_leaving()
        except Error as error:  # no pinned room, or another thread's capture
            warnings.warn(f"cumoor cannot offload an activation: {error}", stacklevel=1)
            return False
        self.step.started += saved.size
        self.step.largest_leaving = max(self.step.largest_leaving, saved.size)
        self._leaving.append(weakref.ref(saved))
        return True

    def _finish_move(self) -> None:
        reference = self._leaving.popleft()
        if saved := reference():
            saved.leave()
            self.step.left += saved.size
            bisect.insort(self._away, (saved.number, reference))

    def _movable(self) -> list[Saved]:
        self._sort()
        return [saved for one in self._here if (saved := one()) and saved.is_movable()]

    def movable_bytes(self) -> int:
        return sum(saved.size for saved in self._movable())

    def make_room(self, size: int) -> int:
        step, others = self.step, (saved for saved in self._movable() if not saved.buffer)
        before = step.left
        while step.left - before < size:
            if not self._leaving:
                if not (saved := next(others, None)) or not self._start_move(saved):
                    break
                step.ran_short = True
            self._finish_move()
        return step.left - before

    def unpack(self, packed: Packed) -> tuple[torch.Tensor, int]:
        """Its tensor, and that one's version."""
        if not self.step.turned:
            self.step.turned = True
            self.step.end()
        while self._leaving:
            self._finish_move()
        saved = packed.saved
        if saved and saved.prefetched and saved.was_lost():
            self._caution += saved.size
        if self._away:
            self._fetch_what_is_due(packed)
        if saved:
            return saved.tensor(packed.index)
        assert packed.tensor is not None
        return packed.tensor.detach(), packed.tensor._version

    def _fetch_what_is_due(self, now: Packed) -> None:
        """It leaves room for two gradients as large as what is used now or comes back."""
        step = self.step
        while (
            self._away and _PACE * (step.left - step.returned + step.largest_leaving) > now.position
        ):
            if (coming := self._away[-1][1]()) and coming is not now.saved:
                size = now.saved.size if now.saved else cast(torch.Tensor, now.tensor).nbytes
                margin = 2 * max(size, step.largest_leaving) + min(self._caution, step.room // 4)
                if self.card.used() + coming.size + margin > step.capacity:
                    return
                if not self._prefetch(coming):
                    return
            step.returned += coming.size if coming else 0
            self._away.pop()

    def _prefetch(self, saved: Saved) -> bool:
        try:
            saved.prefetch(self._count + 1 - saved.number)
        except OutOfMemoryError:
            take_back_refusal()
            return False
        return True
