# SPDX-License-Identifier: MIT
"""Tensors as boxes of stored arrays, which is how the library saves and loads them."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch

from cumoor import _abi
from cumoor.torch import _tensors


class Slice(NamedTuple):
    """`tensor` is the part from `start` on of an array of `shape`, or without those all of it."""

    name: str
    tensor: torch.Tensor
    shape: Sequence[int] | None = None
    start: Sequence[int] | None = None


def _unpacked(numbers: Sequence[int], packed: int) -> Sequence[int]:
    return [*numbers[:-1], (numbers or [1])[-1] * packed] if packed > 1 else numbers


def records(slices: Sequence[Slice]) -> ctypes.Array[_abi.Slice]:
    """The tensors must be dense, and the caller keeps them alive.

    A background save does this while training wants the GIL, so all the numbers go in one array.
    """
    result = (_abi.Slice * len(slices))()
    numbers = (ctypes.c_uint64 * sum(3 * max(one.tensor.dim(), 1) for one in slices))()
    vars(result)["numbers"] = numbers
    first, used = ctypes.addressof(numbers), 0

    def put(some: Sequence[int]) -> int:
        nonlocal used
        at, used = used, used + len(some)
        numbers[at:used] = [*some]
        return first + 8 * at

    for record, (name, tensor, shape, start) in zip(result, slices, strict=True):
        spelling = _tensors.SPELLINGS[tensor.dtype]
        packed = _tensors.packing(spelling)
        whole = _unpacked(tensor.shape if shape is None else shape, packed)
        record.name, record.dtype = _abi.text(name, "a tensor's name"), spelling.encode()
        record.shape, record.dims, record.ptr = put(whole), len(whole), tensor.data_ptr()
        if start:
            record.start = put(_unpacked(start, packed))
            record.count = put(_unpacked(tensor.shape, packed))
    return result
