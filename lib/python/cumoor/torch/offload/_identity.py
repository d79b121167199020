# SPDX-License-Identifier: MIT
"""Turning a parameter into another kind of tensor, while it stays the same object.

Optimizers and the program refer to that object. An assignment to `data` keeps it but cannot change
its kind, and swap_tensors() refuses one that a graph or a weak reference still has.
"""

from collections.abc import Collection
from typing import NoReturn

import torch

from cumoor._library import Error

_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def _refuse_gradient(_: torch.Tensor) -> NoReturn:
    raise Error("a weight was offloaded or converted between a forward pass and its backward pass")


def become(tensor: torch.Tensor, other: torch.Tensor, members: Collection[str]) -> None:
    """They trade their classes, contents and `members`. Older graphs are left with `other`.

    `tensor` keeps its gradient, its hooks and the rest of its attributes.
    """
    hooks = {name: getattr(tensor, name) for name in _HOOKS}
    gradient = tensor.grad if tensor.shape == other.shape else None
    if gradient is not None:  # first, since it may find no room
        gradient.data = gradient.to(other.device, other.dtype)
    torch._C._swap_tensor_impl(tensor, other)
    tensor.__class__, other.__class__ = other.__class__, tensor.__class__
    ours, theirs = (
        {name: vars(one).pop(name) for name in members if name in vars(one)}
        for one in (tensor, other)
    )
    vars(tensor).update(theirs)
    vars(other).update(ours)
    for name, registered in hooks.items():
        if registered is not None:
            setattr(tensor, name, registered)
    tensor.grad, other.grad = gradient, None
    if other.requires_grad and not other.is_inference():
        other.register_hook(_refuse_gradient)
