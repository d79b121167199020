# SPDX-License-Identifier: MIT
"""How much a training step will need, judged by its first tensors."""

from typing import NamedTuple


class Needs(NamedTuple):
    demand: int = 0  # the bytes of its peak, beyond what is there at its start
    saved: int = 0  # those that it saves in tensors which can take each other's places


class Forecast:
    """A step's `sign` is the bytes of the first few large tensors that it saves."""

    def __init__(self) -> None:
        self._known: dict[int, Needs] = {}

    def learn(self, sign: int, needs: Needs) -> None:
        before = self._known.get(sign, Needs())
        self._known[sign] = Needs(max(needs.demand, before.demand), needs.saved)

    def needs(self, sign: int) -> Needs:
        """In proportion to the nearest step that ran short."""
        if not self._known:
            return Needs()
        nearest = min(self._known, key=lambda known: abs(known - sign))
        return Needs(*(figure * sign // nearest for figure in self._known[nearest]))
