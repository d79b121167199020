# SPDX-License-Identifier: MIT
"""Decides which of the tensors that are saved on one card leave, and when they come back.

What was saved first is needed last, and goes first. Its copy starts at once, but it keeps its
memory until later tensors need that, so the forward pass waits as little as it can.
"""

import bisect
import warnings
import weakref
from collections import deque

import torch

from cumoor._library import OutOfMemoryError
from cumoor.torch.offload._card import Card, take_back_refusal
from cumoor.torch.offload._forecast import Forecast, Needs
from cumoor.torch.offload._saved import Saved

_SIGN_TENSORS = 4

# What is still in use is looked at again for so many later storages, and then only in a shortage.
_PATIENCE = 16

# A storage of more than this many times the largest that has left cannot take their places.
_COMPARABLE = 4

# They return over the backward pass, this much faster than evenly. All at once, they would cut the
# room that it frees into pieces, and pages would have to move.
_HURRY = 1.25


class _Step:
    def __init__(self, card: Card, signs: int) -> None:
        self.capacity = card.capacity()
        self.room = self.capacity - card.used()
        self.sign, self.signs_wanted = 0, signs
        self.first: weakref.ref[Saved] | None = None
        self.sizes: list[int] = []  # of what it has saved
        self.saved = self.largest = 0  # their sum, and the greatest
        self.wanted = self.started = self.left = self.returned = 0  # bytes that leave
        self.largest_leaving = 0
        self.may_keep = 0  # of those that it saves
        self.ran_short = self.turned = False  # into its backward pass

    def has_ended(self) -> bool:
        """With a backward pass, or by its graph's being dropped."""
        return self.turned or bool(self.first and not self.first())


class Keeper:
    def __init__(self, card: Card) -> None:
        self.card = card
        self.step = _Step(card, 0)
        self._forecast = Forecast()
        self._count = 0
        self._here: list[weakref.ref[Saved]] = []  # these are all the oldest first
        self._candidates: deque[weakref.ref[Saved]] = deque()
        self._leaving: deque[weakref.ref[Saved]] = deque()
        self._away: list[tuple[int, weakref.ref[Saved]]] = []  # and not yet asked back
        self._caution = 0  # the bytes that were fetched so early that they had to leave again

    def _begin_step(self, signs: int) -> None:
        last, self.step = self.step, _Step(self.card, signs)
        self.card.note_active(self)
        self._learn_from(last)
        self._here = [one for one in self._here if one()]
        self._away = [one for one in self._away if one[1]()]
        self._candidates.clear()

    def _learn_from(self, last: _Step) -> None:
        if last.sign and last.ran_short:
            saved = sum(size for size in last.sizes if size <= _COMPARABLE * last.largest_leaving)
            self._forecast.learn(last.sign, Needs(last.room + last.started, saved))

    def join_step(self) -> None:
        """Late, so that nothing can be learned from it."""
        if not self.step.first or not self.step.first():
            self._begin_step(0)

    def note_pack(self, tensor: torch.Tensor) -> None:
        """Of each large tensor that a forward pass saves."""
        if self.step.has_ended():
            self._begin_step(_SIGN_TENSORS)
        step = self.step
        if step.signs_wanted:
            step.sign += tensor.nbytes
            step.signs_wanted -= 1
            if not step.signs_wanted:
                needs = self._forecast.needs(step.sign)
                step.wanted = needs.demand - step.room
                step.may_keep = needs.saved - step.wanted
        if step.started < step.wanted:
            self._start_moves()
        while self._leaving and step.saved - step.left + 2 * step.largest_leaving > step.may_keep:
            self._finish_move()

    def add(self, tensor: torch.Tensor) -> tuple[Saved, int]:
        storage, step = tensor.untyped_storage(), self.step
        known = storage.__dict__.get("_saved")
        if not (saved := known and known()):
            size = storage.nbytes()
            self._count += 1
            step.sizes.append(size)
            step.saved, step.largest = step.saved + size, max(step.largest, size)
            saved = Saved(self.card, size, self._count, step.saved, step.largest)
            storage.__dict__["_saved"] = reference = weakref.ref(saved)
            self._here.append(reference)
            step.first = step.first or reference
            if step.started < step.wanted or step.signs_wanted:
                self._candidates.append(reference)
        elif (stream := self.card.stream()) != saved.stream:
            saved.other_streams.add(stream)
        saved.tensors.append(tensor.detach())
        return saved, len(saved.tensors) - 1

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
        except OutOfMemoryError as error:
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

    def note_unpack(self, saved: Saved) -> None:
        """Fetch what is needed next, leaving room for two gradients as large as any to come."""
        step = self.step
        step.turned = True
        while self._leaving:
            self._finish_move()
        if saved.prefetched and saved.was_lost():
            self._caution += saved.size
        freed, stayed = step.saved - saved.position, max(step.saved - step.left, 1)
        while self._away:
            if (coming := self._away[-1][1]()) and coming is not saved:
                if step.returned >= _HURRY * step.left * freed / stayed:
                    return
                margin = 2 * max(saved.largest, coming.largest) + min(self._caution, step.room // 4)
                if self.card.used() + coming.size + margin > step.capacity:
                    return
                if not self._prefetch(coming):
                    return
                step.returned += coming.size
            self._away.pop()

    def _prefetch(self, saved: Saved) -> bool:
        try:
            saved.prefetch(self._count + 1 - saved.number)
        except OutOfMemoryError:
            take_back_refusal()
            return False
        return True
