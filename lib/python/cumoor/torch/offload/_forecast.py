# SPDX-License-Identifier: MIT
"""How much a training step will need, judged by its first tensors."""


class Forecast:
    """A step's `sign` is the bytes of the first few tensors that it saves."""

    def __init__(self) -> None:
        self._demands: dict[int, int] = {}

    def learn(self, sign: int, demand: int) -> None:
        """A step ran short, and so needed at least this much beyond what was there at its start."""
        self._demands[sign] = max(demand, self._demands.get(sign, 0))

    def demand(self, sign: int) -> int:
        """In proportion to the nearest step that ran short."""
        if not self._demands:
            return 0
        nearest = min(self._demands, key=lambda known: abs(known - sign))
        return self._demands[nearest] * sign // nearest
