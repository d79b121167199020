# SPDX-License-Identifier: MIT
"""The order in which passes use the weights. A wrong guess costs time, and nothing else."""

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence

from cumoor.torch.offload._weight import Weight

_COOLING = 0.75  # of a weight's heat, with each pass
_LONGEST_REPEAT = 3


class Order:
    def __init__(self, weights: Sequence[Weight]) -> None:
        self.heat = dict.fromkeys(weights, 1.0)  # uses in a pass, lately
        self.recent: deque[Weight] = deque(maxlen=_LONGEST_REPEAT)  # the newest last
        self.repeat = 1  # this many of them may be used again at once, as by fused experts
        self.record: list[Weight] = []  # of this pass
        self._passes: dict[Hashable, tuple[list[Weight], list[Weight]]] = {}  # last, and steady
        self._kind: Hashable = None
        self._expected: list[Weight] = []
        self._places: dict[Weight, list[int]] = {}
        self._position = -1

    def knows(self, kind: Hashable) -> bool:
        return kind in self._passes

    def end_pass(self, whole: bool) -> None:
        """`whole` if every use was noted. Otherwise it went as the last of its kind did."""
        if whole and self.record:
            before = set(self._passes.get(self._kind, (self.record,))[0])
            self._passes[self._kind] = self.record, [one for one in self.record if one in before]
        if self.record and self._kind in self._passes:
            uses = Counter(self._passes[self._kind][0])
            for weight, heat in self.heat.items():
                self.heat[weight] = _COOLING * heat + (1 - _COOLING) * uses[weight]
        self.record = []
        self.recent.clear()

    def begin_pass(self, kind: Hashable, guess: list[Weight]) -> None:
        """Only what the last two passes both used is expected, which leaves rare experts out."""
        expected = self._passes[kind][1] if kind in self._passes else guess
        self._kind, self._position = kind, -1
        if expected is not self._expected:
            self._expected, self._places = expected, {}
            for place, weight in enumerate(expected):
                self._places.setdefault(weight, []).append(place)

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
            self._position = places[bisect.bisect(places, self._position) % len(places)]

    def in_use(self) -> list[Weight]:
        return list(self.recent)[-self.repeat :]

    def ahead(self) -> Iterator[Weight]:
        """The rest of this pass, and then the next."""
        count, start = len(self._expected), self._position + 1
        return (self._expected[i] for i in itertools.chain(range(start, count), range(start)))
