# SPDX-License-Identifier: MIT
"""Keeps one model's weights within the room that its other memory leaves."""

import contextlib
import errno
import weakref
from collections.abc import Hashable, Sequence

import torch

from cumoor import _abi, _device
from cumoor._library import Error, OutOfMemoryError
from cumoor.torch.offload import _plan, _reserves
from cumoor.torch.offload._card import MIB, Card
from cumoor.torch.offload._order import Order
from cumoor.torch.offload._shelf import Shelf
from cumoor.torch.offload._slots import Slots
from cumoor.torch.offload._weight import Weight

# Staging and the program's own pinned tensors need some of the pinned limit.
_LEFT_UNPINNED = 256 * MIB


class Streamer:
    def __init__(self, card: Card, weights: Sequence[Weight], shelf: Shelf) -> None:
        self.card = card
        self.weights = dict.fromkeys(weights)
        self.shelf = weakref.ref(shelf)
        self._exported: set[Weight] = set()  # the program has had their homes
        self.hooked = False  # a module says where passes begin
        self._order = Order(weights)
        self._slots = Slots(card)
        self._plan = _plan.Plan({}, 0)
        self._budget = 0
        self._held = 0  # bytes
        self._others = 0  # the bytes of all else on the card, when this pass began
        self._total = sum(weight.size for weight in weights)
        self._reserves = _reserves.Reserves()
        self._input = 0  # the elements of this pass's
        self._fitted = -1  # the largest input that a pass with gradients has held beside them all
        self._gradients = self._observed = False  # of this pass
        self._strays: list[Weight] = []  # held in order to be written
        self._wanted: dict[tuple[object, ...], list[Weight]] = {}  # at each point of the pass
        self._has_changed = True  # since it was planned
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
            self._clear_shelf()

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
            self._reserves.choose(elements)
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
                self._show(self._gradients)

    def is_tight(self) -> bool:
        """Without gradients, and with weights that take more than half of the room."""
        return not self._gradients and 2 * self._total > self.card.capacity()

    def _begin_capture(self) -> None:
        for weight in self.weights:
            self._keep_for_capture(weight)
        self._show(torch.is_grad_enabled())

    def _show(self, gradients: bool) -> None:
        for weight in self._exported:
            weight.refresh()
        if shelf := self.shelf():
            shelf.show(gradients)

    def _clear_shelf(self) -> None:
        if shelf := self.shelf():
            shelf.forget()
        self._note_change()

    def _keep_for_capture(self, weight: Weight) -> None:
        if self._held < self._total:
            raise Error(
                "a CUDA graph cannot be captured while some of the model's weights are streamed, "
                "since they change their addresses. torch.compile() works without one.",
                errno.ENOTSUP,
            )
        weight.captured = True

    def _turn(self, kind: Hashable, guess: list[Weight]) -> None:
        uses = self._order.uses
        self._order.end_pass(self._observed)
        if self._order.begin_pass(kind, guess):
            self._note_change()
        self._slots.misjudged = False
        self._has_changed |= uses is not self._order.uses and uses != self._order.uses
        self._drop_retired()
        again = self._is_latest()
        self.card.note_active(self)
        self._others = self.card.used() - self._held - self._slots.present_bytes()
        if self._held < self._total:
            self._replan(again)
            self._look_ahead(None)

    def _models(self) -> list["Streamer"]:
        return [one for one in self.card.tenants() if isinstance(one, Streamer)]

    def _is_latest(self) -> bool:
        return self._models()[-1] is self

    def _replan(self, may_displace: bool = False) -> None:
        """A model that runs twice in a row may take the room of those that have not run since."""
        capacity, self._slots.lost = self.card.capacity(), 0
        budget = capacity - self._others - self._reserves.take(capacity)
        alone = not may_displace or len(self._models()) == 1
        close = abs(budget - self._budget) < _reserves.least(capacity) // 2
        if alone and close and not self._has_changed:
            return
        self._budget = budget
        for other in self._models()[:-1] if may_displace else ():
            if self._budget < self._total and other.movable_bytes():
                freed = other.make_room(self._total - self._budget)
                self._budget, self._others = self._budget + freed, self._others - freed
        self._arrange()
        self._pin()
        self._has_changed = False

    def _arrange(self) -> int:
        """Follow the budget, and say how many bytes that has freed."""
        self._slots.each_size = self._order.repeat + 2
        ranking = _plan.ranked(list(self.weights), self._order.uses)
        self._plan = _plan.choose(ranking, self._budget, self._slots.each_size)
        self._slots.window = self._plan.window
        self._note_change()
        return self._let_go([one for one in self._plan.streamed if one.held is not None])

    def _let_go(self, weights: list[Weight]) -> int:
        before = self._held
        if weights:
            self._clear_shelf()
        for weight in weights:
            self._held -= weight.size if weight.let_go() else 0
        return before - self._held

    def _pin(self) -> None:
        unpinned = [one for one in self._plan.streamed if not one.pinned and one.held is None]
        room = _device.pinned_room() - _LEFT_UNPINNED if unpinned else 0
        for weight in unpinned:
            if weight.size <= room and weight.can_be_pinned():
                self._slots.evict(weight)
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
                self._reserves.learn(self.card.capacity() - self._others - self._budget)
            return freed

    def _take_losses(self) -> int:
        self._slots.present_bytes()
        lost, self._slots.lost = self._slots.lost, 0
        return lost

    def _hold(self, weight: Weight) -> None:
        weight.hold()
        self._held += weight.size
        self._slots.forget(weight)
        self._ordered.clear()
        self._note_change()
        if shelf := self.shelf():
            shelf.mark_stale()

    def _follow_arrivals(self) -> None:
        if (stream := self.card.stream()) not in self._ordered:
            pool = self.card.pool.handle
            _abi.stream_wait(pool, stream, pool, self.card.own_stream)
            self._ordered.add(stream)

    def _note_change(self) -> None:
        self._wanted.clear()
        self._has_changed = True

    def _look_ahead(self, current: Weight | None) -> None:
        in_use = self._order.in_use() if current else []
        point = (self._order.position, *in_use)
        if (wanted := self._wanted.get(point)) is None:
            coming = (
                [one for one in in_use if one.held is None and not one.gone],
                (one for one in self._order.ahead() if one.held is None and not one.gone),
            )
            wanted = self._slots.choose(*coming)
            if not current or self._order.expects(current):
                self._wanted[point] = wanted
        self._slots.fill(current, wanted)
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
                self._look_ahead(weight)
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
            self._has_changed = True
            self._exported.add(weight)
            return weight.on_host()
