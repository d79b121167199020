# SPDX-License-Identifier: MIT
"""The weights that transformers' from_pretrained() puts on a GPU.

transformers goes through all the names first, and gives each tensor to a pool of threads. Those
need the interpreter, which the main thread is using, so thousands of small tensors wait for it in
turn. Here they are read in batches that need no Python, while the main thread goes on.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from cumoor._patches import NamedSlice
from cumoor.torch.fast_load import _reads, _safetensors
from cumoor.torch.fast_load._reads import Pipeline

# A pool of threads lasts for one load.
_pipelines: WeakKeyDictionary[object, dict[object, Pipeline | None]] = WeakKeyDictionary()

Theirs = Callable[[], "Future[Any]"]


class _Weight(Future[Any]):
    """transformers only ever asks for the result, and on the thread that asked for the tensor."""

    def __init__(self, pipeline: Pipeline, ticket: _reads.Ticket, their_way: Theirs) -> None:
        super().__init__()
        self.set_result(None)  # no thread will, and wait() or as_completed() must not hang
        self._pipeline, self._ticket, self._their_way = pipeline, ticket, their_way
        self._tensor: torch.Tensor | None = None

    def result(self, timeout: float | None = None) -> Any:
        if self._tensor is None:
            self._tensor = self._pipeline.take(self._ticket)
        if self._tensor is None:
            self._tensor = self._their_way().result(timeout)
        return self._tensor


def _new_pipeline(place: Any) -> Pipeline | None:
    """Unless this thread would make other tensors than a new thread of transformers' does."""
    try:
        device = torch.device("cuda", place) if isinstance(place, int) else torch.device(place)
    except (RuntimeError, TypeError):
        return None
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
    queue = _reads.queue_of(device)
    if not queue or torch.is_inference_mode_enabled() or (device.type == "cuda" and queue.stream):
        return None
    return Pipeline(device, queue)


def verified(part: NamedSlice, their_way: Theirs) -> Future[Any]:
    _safetensors.header_of(part.file).verify(part.name)
    return their_way()


def spawn(pool: object, part: NamedSlice, place: Any, dtype: Any, their_way: Theirs) -> Future[Any]:
    their_way = partial(verified, part, their_way)
    pipelines = _pipelines.setdefault(pool, {})
    if place not in pipelines:
        if not part.file.status or not _reads.is_worth_starting(part.file.status.st_size):
            pipelines[place] = None
        else:
            pipelines[place] = _new_pipeline(place)
    pipeline = pipelines[place]
    source = _safetensors.header_of(part.file).find(part.name) if pipeline else None
    # PyTorch casts on the CPU. The GPU would need room for both types, and gives a NaN other bits.
    if not pipeline or not source or dtype not in (None, source.dtype):
        return their_way()
    ticket = pipeline.ask(source)
    return _Weight(pipeline, ticket, their_way) if ticket else their_way()
