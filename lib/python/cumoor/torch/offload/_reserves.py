# SPDX-License-Identifier: MIT
"""The room that a pass needs beside the weights.

That shows only when an allocation finds none. So each size of input has a reserve, which grows
whenever weights had to make way, and which the next such pass leaves free from its start.
"""

from cumoor.torch.offload._card import slack

# A reserve shrinks by an eighth after so many passes that did not run short.
_CALM_PASSES = 64


def least(capacity: int) -> int:
    return slack(capacity) // 2


class Reserves:
    def __init__(self) -> None:
        self._bytes: dict[int, int] = {}  # by the input's class of size
        self._class = self._calm = 0

    def choose(self, elements: int) -> None:
        """For the pass that begins. There are two classes for each doubling of its input."""
        self._class = (elements * elements).bit_length()

    def take(self, capacity: int) -> int:
        """Once in a pass. A new size starts with what the smaller ones have needed."""
        smaller = [size for kind, size in self._bytes.items() if kind <= self._class]
        reserve = self._bytes.get(self._class) or max(smaller, default=least(capacity))
        self._calm = (self._calm + 1) % _CALM_PASSES
        if not self._calm:
            self._bytes[self._class] = max(reserve * 7 // 8, least(capacity))
        return reserve

    def learn(self, needed: int) -> None:
        self._bytes[self._class], self._calm = needed, 0
