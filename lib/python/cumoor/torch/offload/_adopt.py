# SPDX-License-Identifier: MIT
"""Finding what autograd has saved already.

Hooks slow every step a little, so a job has none until it first runs short. That step's tensors
get theirs afterwards.
"""

import functools
import gc
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

_RAW = "_raw_saved_"


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def _others_run_backward() -> bool:
    """They read their graphs without the GIL."""
    entry = torch.autograd.graph._engine_run_backward.__code__
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    callers = sum(any(frame.f_code is entry for frame, _ in stack) for stack in stacks)
    return callers > in_backward()


def _nodes() -> list[Any]:
    """Of every live graph, in the order of their making; but not the one that is running."""
    running = torch._C._current_autograd_node() if in_backward() else None
    with torch._C.DisableTorchFunction():
        tensors = (one for one in gc.get_objects() if issubclass(type(one), torch.Tensor))
        waiting = [running, *map(_maker, tensors)]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return sorted(seen - {running}, key=lambda node: node._sequence_nr())


def _maker(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view whose base has been written since, which may not be used
        return None


@functools.cache
def _members(kind: type) -> list[str]:
    """Those that reading would use up are left alone."""
    if getattr(getattr(kind, "_forward_cls", None), "clear_saved_tensors_on_access", False):
        return []
    return [name.removeprefix(_RAW) for name in dir(kind) if name.startswith(_RAW)]


def _unhooked(node: Any, member: str) -> Iterator[Any]:
    """None if one has been written since it was saved, so that the backward pass still says so."""
    try:
        raw = getattr(node, _RAW + member)
        saved = raw if isinstance(raw, tuple) else (raw,)
        if any(one is not None and one.unpack_hook for one in saved):
            return
        custom = isinstance(node, torch.autograd.function.BackwardCFunction)
        getattr(node, "saved_tensors" if custom else f"_saved_{member}")
    except RuntimeError:
        return
    yield from (one for one in saved if one is not None and one.data is not None)


def adopt(pack: Callable[[torch.Tensor], Any], unpack: Callable[[Any], torch.Tensor]) -> None:
    if _others_run_backward():
        return
    for node in _nodes():
        for member in _members(node.__class__):
            for saved in _unhooked(node, member):
                saved.register_hooks(pack, unpack)
