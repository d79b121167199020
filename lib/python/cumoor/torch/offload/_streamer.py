# SPDX-License-Identifier: MIT
"""Keeps one model's weights within the room that its other memory leaves.

How much that is shows only when an allocation finds none. So each size of input has a reserve,
which grows whenever weights had to make way, and which the next such pass leaves free from its
start.
"""

import contextlib
import errno
from collections.abc import Hashable, Sequence

import torch

from cumoor import _abi, _device
from cumoor._library import Error, OutOfMemoryError
from cumoor.torch.offload import _plan
from cumoor.torch.offload._card import MIB, Card, slack
from cumoor.torch.offload._order import Order
from cumoor.torch.offload._shelf import Shelf
from cumoor.torch.offload._slots import Slots
from cumoor.torch.offload._weight import Weight

# A reserve shrinks by an eighth after so many passes that did not run short.
_CALM_PASSES = 64

# Staging and the program's own pinned tensors need some of the pinned limit.
_LEFT_UNPINNED = 256 * MIB


class Streamer:
    def __init__(self, card: Card, weights: Sequence[Weight], shelf: Shelf) -> None:
        self.card = card
        self.weights = dict.fromkeys(weights)
        self.shelf = shelf
        self.hooked = False  # a module says where passes begin
        self._order = Order(weights)
        self._slots = Slots(card)
        self._plan = _plan.Plan({}, 0)
        self._budget = 0
        self._held = 0  # bytes
        self._others = 0  # the bytes of all else on the card, when this pass began
        self._total = sum(weight.size for weight in weights)
        self._reserves: dict[int, int] = {}  # by the input's size class
        self._size_class = self._input = self._calm = 0
        self._fitted = -1  # the largest input that a pass with gradients has held beside them all
        self._gradients = self._observed = False  # of this pass
        self._strays: list[Weight] = []  # held in order to be written
        self._retired: list[Weight] = []
        self._ordered: set[int] = set()  # the streams that are after every held weight's arrival

    def load(self) -> None:
        with self.card.lock:
            self.card.note_active(self)
            self._others = self.card.used()
            self._replan()
            resident = [one for one in self.weights if one not in self._plan.streamed]
            for number, weight in enumerate(resident):
                with contextlib.suppress(OutOfMemoryError):
                    for coming in resident[number : number + self._slots.each_size]:
                        coming.buffer.prefetch(self.card.pool)
                if weight not in self._plan.streamed:
                    self._hold(weight)
            self._order.begin_pass(None, list(self.weights))

    def retire(self, weight: Weight) -> None:
        """A collection may call this anywhere, so within the lock it waits for the next pass."""
        self._retired.append(weight)
        if not self.card.lock._is_owned():  # type: ignore[attr-defined]
            with self.card.lock:
                self._drop_retired()

    def _drop_retired(self) -> None:
        while self._retired:
            weight = self._retired.pop()
            del self.weights[weight]
            self._plan.streamed.pop(weight, None)
            self._slots.forget(weight)
            self._total -= weight.size
            self._held -= 0 if weight.held is None else weight.size
            weight.retire()

    def begin_pass(self, kind: Hashable, guess: list[Weight], elements: int) -> None:
        """For a module's input of so many `elements`."""
        with self.card.lock:
            self.hooked = True
            if self.card.is_capturing():
                self._begin_capture()
                return
            fits = self._held == self._total
            if fits and self._gradients:
                self._fitted = max(self._fitted, self._input)
            self._gradients, self._input = torch.is_grad_enabled(), elements
            self._size_class = (elements * elements).bit_length()
            kind = kind, self._gradients
            sure = not self._slots.misjudged and self._order.knows(kind)
            self._turn(kind, guess)
            # What autograd has saved cannot make way, so it gets plain tensors only if they fit.
            if self._gradients:
                self._observed = not (fits and elements <= self._fitted)
            else:
                self._observed = not (sure or (fits and self._order.knows(kind)))
            if not self._observed:
                self._follow_arrivals()
                self.shelf.show(self._gradients)

    def _begin_capture(self) -> None:
        for weight in self.weights:
            self._keep_for_capture(weight)
        self.shelf.show(torch.is_grad_enabled())

    def _keep_for_capture(self, weight: Weight) -> None:
        if self._held < self._total:
            raise Error(
                "a CUDA graph cannot be captured while some of the model's weights are streamed, "
                "since they change their addresses. torch.compile() works without one.",
                errno.ENOTSUP,
            )
        weight.captured = True

    def _turn(self, kind: Hashable, guess: list[Weight]) -> None:
        self._order.end_pass(self._observed)
        self._order.begin_pass(kind, guess)
        self._slots.misjudged = False
        self._drop_retired()
        again = self._is_latest()
        self.card.note_active(self)
        self._others = self.card.used() - self._held - self._slots.bytes()
        if self._held < self._total:
            self._replan(again)
            self._look_ahead([])

    def _models(self) -> list["Streamer"]:
        return [one for one in self.card.tenants() if isinstance(one, Streamer)]

    def _is_latest(self) -> bool:
        return self._models()[-1] is self

    def _replan(self, may_displace: bool = False) -> None:
        """A model that runs twice in a row may take the room of those that have not run since."""
        capacity = self.card.capacity()
        smaller = [size for kind, size in self._reserves.items() if kind <= self._size_class]
        reserve = self._reserves.get(self._size_class) or max(smaller, default=slack(capacity))
        self._calm = (self._calm + 1) % _CALM_PASSES
        if not self._calm:
            self._reserves[self._size_class] = max(reserve * 7 // 8, slack(capacity))
        self._budget = capacity - self._others - reserve
        for other in self._models()[:-1] if may_displace else ():
            if self._budget < self._total and other.movable_bytes():
                freed = other.make_room(self._total - self._budget)
                self._budget, self._others = self._budget + freed, self._others - freed
        self._slots.lost = 0
        self._arrange()
        self._pin()

    def _arrange(self) -> int:
        """Follow the budget, and say how many bytes that has freed."""
        self._slots.each_size = self._order.repeat + 2
        ranking = _plan.ranked(list(self.weights), self._order.heat)
        self._plan = _plan.choose(ranking, self._budget, self._slots.each_size)
        self._slots.window = self._plan.window
        return self._let_go([one for one in self._plan.streamed if one.held is not None])

    def _let_go(self, weights: list[Weight]) -> int:
        before = self._held
        for weight in weights:
            self.shelf.hide(weight)
            self._held -= weight.size if weight.let_go() else 0
        return before - self._held

    def _pin(self) -> None:
        unpinned = [one for one in self._plan.streamed if not one.pinned and one.held is None]
        room = _device.pinned_room() - _LEFT_UNPINNED if unpinned else 0
        for weight in unpinned:
            if weight.size <= room and weight not in self._slots:
                try:
                    weight.pin()
                except OutOfMemoryError:
                    return
                room -= weight.size

    def movable_bytes(self) -> int:
        return self._held

    def make_room(self, size: int) -> int:
        with self.card.lock:
            size += self._take_losses()
            self._budget = min(self._budget, self._held + self._plan.window)
            freed = 0
            # Weights that are in use stay, so more may have to be named.
            while freed < size:
                self._budget -= size - freed
                freed += self._arrange()
                if self._budget <= 0 or len(self._plan.streamed) == len(self.weights):
                    break
            if self._is_latest():
                self._calm = 0
                self._reserves[self._size_class] = (
                    self.card.capacity() - self._others - self._budget
                )
            return freed

    def _take_losses(self) -> int:
        self._slots.bytes()
        lost, self._slots.lost = self._slots.lost, 0
        return lost

    def _hold(self, weight: Weight) -> None:
        weight.hold()
        self._held += weight.size
        self._slots.forget(weight)
        self._ordered.clear()

    def _follow_arrivals(self) -> None:
        if (stream := self.card.stream()) not in self._ordered:
            pool = self.card.pool.handle
            _abi.stream_wait(pool, stream, pool, self.card.own_stream)
            self._ordered.add(stream)

    def _look_ahead(self, in_use: list[Weight]) -> None:
        ahead = (one for one in self._order.ahead() if one.held is None and not one.gone)
        self._slots.fill([one for one in in_use if one.held is None and not one.gone], ahead)
        if self._slots.lost:
            self.make_room(0)

    def _note(self, weight: Weight) -> None:
        """With no module to say so, a pass ends when its first weight comes round again."""
        record = self._order.record
        returns = not self.hooked and len(record) > 1 and weight is record[0]
        if returns or len(record) > 8 * len(self.weights):
            self._observed = True
            self._turn(None, list(self.weights))
        self._order.note(weight, torch._C._current_graph_task_id() >= 0)

    def use(self, weight: Weight, writing: bool) -> torch.UntypedStorage:
        """Its bytes, for one operation on the current stream."""
        with self.card.lock:
            if self.card.is_capturing():
                self._keep_for_capture(weight)
                assert weight.held is not None
                return weight.held.untyped_storage()
            self._note(weight)
            if self._strays:
                self._drop_strays(weight)
            weight.refresh()
            if weight.held is None:
                self._look_ahead(self._order.in_use())
                if weight in self._plan.streamed and not writing:
                    return weight.lend(self.card.stream())
                self._hold(weight)
            if writing:
                self._begin_write(weight)
            self._follow_arrivals()
            assert weight.held is not None
            return weight.held.untyped_storage()

    def _begin_write(self, weight: Weight) -> None:
        weight.note_write()
        if weight in self._plan.streamed and weight not in self._strays:
            self._strays.append(weight)

    def _drop_strays(self, but: Weight) -> None:
        done = [one for one in self._strays if one is not but and one in self._plan.streamed]
        self._let_go([one for one in done if one.held is not None])
        self._strays = [one for one in self._strays if one is but]

    def on_host(self, weight: Weight) -> torch.Tensor:
        with self.card.lock:
            self._slots.evict(weight)
            return weight.on_host()
