# SPDX-License-Identifier: MIT
"""The few places on the GPU that streamed weights take turns in."""

from collections import Counter
from collections.abc import Iterable

from cumoor._library import OutOfMemoryError
from cumoor.torch.offload._card import Card, take_back_refusal
from cumoor.torch.offload._weight import Weight


class Slots:
    """They are idle buffers, so any allocation may evict them. `lost` tells of that."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.window = 0  # their bytes together
        self.each_size = 3
        self.lost = 0  # bytes
        self.misjudged = False  # a weight came too late, or in vain
        self._used: dict[Weight, bool] = {}  # those on the GPU: whether each has had its turn

    def present_bytes(self) -> int:
        return sum(weight.size for weight in list(self._used) if self._check(weight))

    def _check(self, weight: Weight) -> bool:
        if not weight.buffer.is_on(self.card.pool):
            del self._used[weight]
            self.lost += weight.size
        return weight in self._used

    def forget(self, weight: Weight) -> None:
        self._used.pop(weight, None)

    def evict(self, weight: Weight) -> None:
        if self._used.pop(weight, None) is not None and not weight.buffer.leases:
            weight.buffer.evict(self.card.pool)

    def choose(self, in_use: list[Weight], ahead: Iterable[Weight]) -> list[Weight]:
        """Those `in_use`, and as many of those `ahead` as there are slots for."""
        wanted, total = list(in_use), sum(weight.size for weight in in_use)
        sizes = Counter(weight.size for weight in wanted)
        for weight in ahead:
            if weight in wanted:
                continue
            total += weight.size
            sizes[weight.size] += 1
            if total > self.window or sizes[weight.size] > self.each_size:
                break
            wanted.append(weight)
        return wanted

    def fill(self, current: Weight | None, wanted: list[Weight]) -> None:
        if current and current in self._used:
            self._check(current)
        elif current:
            self.misjudged = True
        for weight in wanted:
            if weight not in self._used and not self._fetch(weight, wanted):
                break
        if current and current in self._used:
            self._used[current] = True

    def _fetch(self, weight: Weight, wanted: list[Weight]) -> bool:
        spent = [one for one in self._used if one not in wanted and not one.buffer.leases]
        alike = None
        for one in spent:
            if one.size == weight.size and self._check(one):
                alike = one
                break
        weight.refresh()
        try:
            if alike:
                self.misjudged |= not self._used.pop(alike)
                weight.buffer.prefetch_over(self.card.pool, alike.buffer)
            else:
                while spent and self.present_bytes() + weight.size > self.window:
                    self.evict(spent.pop(0))
                weight.buffer.prefetch(self.card.pool)
        except OutOfMemoryError:
            take_back_refusal()
            self.lost += weight.size
            return False
        self._used[weight] = False
        return True
