# SPDX-License-Identifier: MIT
"""Which part of a stored tensor an index needs."""

from numbers import Integral
from typing import Any, NamedTuple


class Cut(NamedTuple):
    """Only `length` places from `start` on, along one dimension."""

    dim: int
    start: int
    length: int


def _items(index: Any) -> list[Any]:
    items = index if isinstance(index, tuple) else [index]
    return [
        one if isinstance(one, int) or not isinstance(one, Integral) else int(one) for one in items
    ]


def is_basic(index: Any) -> bool:
    """Whether it has only numbers, slices, None and at most one ellipsis."""
    items = _items(index)
    plain = all(one is None or one is Ellipsis or type(one) in (int, slice) for one in items)
    return plain and items.count(Ellipsis) <= 1


def _narrow(item: int | slice, dim: int, extent: int) -> tuple[Cut, int | slice]:
    if isinstance(item, int):
        if not -extent <= item < extent:
            raise IndexError(f"index {item} is outside dimension {dim}, which has {extent}")
        return Cut(dim, item % extent, 1), 0
    places = range(*item.indices(extent))
    if places.step < 0:
        raise ValueError("the step of a slice must be positive")
    cut = Cut(dim, places[0], places[-1] - places[0] + 1) if places else Cut(dim, 0, 0)
    return cut, slice(None, None, places.step)


def split(index: Any, shape: list[int]) -> tuple[Cut | None, Any]:
    """The cut that saves the most reading, and the index to apply to what it leaves."""
    if not is_basic(index):
        return None, index
    items = _items(index)
    unnamed = len(shape) - sum(isinstance(item, int | slice) for item in items)
    if unnamed < 0:
        raise IndexError(f"too many indices for a tensor of {len(shape)} dimensions")
    best, rest, least, dim = None, items, 1.0, 0
    for place, item in enumerate(items):
        if isinstance(item, int | slice):
            cut, left = _narrow(item, dim, shape[dim])
            if cut.length < least * shape[dim]:
                best, least = cut, cut.length / shape[dim]
                rest = [*items[:place], left, *items[place + 1 :]]
        dim += unnamed if item is Ellipsis else item is not None
    return best, tuple(rest)
