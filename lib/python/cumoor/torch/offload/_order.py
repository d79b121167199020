# SPDX-License-Identifier: MIT
"""The order in which passes use the weights. A wrong guess costs time, and nothing else."""

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence

from cumoor.torch.offload._weight import Weight

_COOLING = 0.75  # of a weight's heat, with each pass
_GRADES = 4  # for each use in a pass
_LONGEST_REPEAT = 3
_SETTLING_PASSES = 12


class Order:
    def __init__(self, weights: Sequence[Weight]) -> None:
        self._heat = dict.fromkeys(weights, 1.0)  # uses in a pass, lately
        self.uses = dict.fromkeys(weights, _GRADES)  # the same, in grades
        self.recent: deque[Weight] = deque(maxlen=_LONGEST_REPEAT)  # the newest last
        self.repeat = 1  # this many of them may be used again at once, as by fused experts
        self.record: list[Weight] = []  # of this pass
        self._passes: dict[Hashable, tuple[list[Weight], list[Weight]]] = {}  # last, and steady
        self._kind: Hashable = None
        self._expected: list[Weight] = []
        self._places: dict[Weight, list[int]] = {}
        self.position = -1
        self._alike = 0  # passes in a row

    def knows(self, kind: Hashable) -> bool:
        return kind in self._passes

    def expects(self, weight: Weight) -> bool:
        return weight in self._places

    def end_pass(self, whole: bool) -> None:
        """`whole` if every use was noted. Otherwise it went as the last of its kind did."""
        if whole and self.record:
            last, steady = self._passes.get(self._kind, (self.record, []))
            if self.record != last or self.record != steady:
                before, self._alike = set(last), 0
                steady = [one for one in self.record if one in before]
                self._passes[self._kind] = self.record, steady
        self._alike += 1
        if self.record and self._kind in self._passes and self._alike < _SETTLING_PASSES:
            uses = Counter(self._passes[self._kind][0])
            for weight, heat in self._heat.items():
                self._heat[weight] = _COOLING * heat + (1 - _COOLING) * uses[weight]
            self.uses = {weight: round(_GRADES * heat) for weight, heat in self._heat.items()}
        self.record = []
        self.recent.clear()

    def begin_pass(self, kind: Hashable, guess: list[Weight]) -> bool:
        """Whether another order is expected. That has only what the last two passes both used."""
        expected = self._passes[kind][1] if kind in self._passes else guess
        self._kind, self.position = kind, -1
        if expected is self._expected:
            return False
        self._expected, self._places, self._alike = expected, {}, 0
        for place, weight in enumerate(expected):
            self._places.setdefault(weight, []).append(place)
        return True

    def note(self, weight: Weight, turning: bool) -> None:
        """A backward pass is `turning`, and its repeats say nothing about later ones."""
        if weight in self.recent:
            back = len(self.recent) - self.recent.index(weight)
            self.recent.remove(weight)
            self.recent.append(weight)
            if not turning:
                self.repeat = max(self.repeat, back)
            if back <= self.repeat:
                return
        else:
            self.recent.append(weight)
        self.record.append(weight)
        if places := self._places.get(weight):
            self.position = places[bisect.bisect(places, self.position) % len(places)]

    def in_use(self) -> list[Weight]:
        return [*self.recent][-self.repeat :]

    def ahead(self) -> Iterator[Weight]:
        """The rest of this pass, and then the next."""
        count, start = len(self._expected), self.position + 1
        return (self._expected[i] for i in itertools.chain(range(start, count), range(start)))
