# SPDX-License-Identifier: MIT
"""Which weights are streamed, when only some can stay."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cumoor.torch.offload._weight import Weight

# Any run of its multiples, less their whole parts, is spread evenly between 0 and 1.
_GOLDEN = (5**0.5 - 1) / 2

# However many sizes there are, the slots together are at most this many times those of the largest.
_WINDOW_GROWTH = 1.7


class Plan(NamedTuple):
    streamed: dict[Weight, None]  # in the order in which they were chosen
    window: int  # the bytes of the slots that they take turns in


def ranked(weights: Sequence[Weight], uses: Mapping[Weight, int]) -> list[Weight]:
    """The best to stream come first.

    Those are the least used. Among equals, one size is used up before the next, since each size
    needs slots of its own. Within a size they are spread over the pass, so that the link works
    while the resident ones compute.
    """
    counts: Counter[int] = Counter()
    spread = {}
    for weight in weights:
        spread[weight] = counts[weight.size] * _GOLDEN % 1
        counts[weight.size] += 1

    def key(weight: Weight) -> tuple[bool, bool, int, int, float]:
        saving = (counts[weight.size] - 1) * weight.size
        return weight.captured, weight.written, uses[weight], -saving, spread[weight]

    return sorted(weights, key=key)


def choose(ranking: Sequence[Weight], budget: int, slots: int) -> Plan:
    """As few as leave the rest within `budget`, beside `slots` for each size."""
    resident = sum(weight.size for weight in ranking)
    counts: Counter[int] = Counter()
    streamed: dict[Weight, None] = {}
    window = all_slots = largest = 0
    for weight in ranking:
        if resident + window <= budget or weight.captured:
            break
        streamed[weight] = None
        resident -= weight.size
        counts[weight.size] += 1
        all_slots += weight.size if counts[weight.size] <= slots else 0
        largest = max(largest, weight.size)
        window = min(all_slots, int(_WINDOW_GROWTH * slots * largest))
    return Plan(streamed, max(min(window, budget - resident), 0))
