# SPDX-License-Identifier: MIT
"""Tensors for a loader that asks for one at a time, and needs each before it names the next.

Once it has asked for several in a known order, the next ones are read ahead in batches. How far
grows with the length of that run, so a program that picks a tensor here and there reads only what
it asks for.
"""

import threading
from collections.abc import Callable, Sequence
from weakref import WeakSet

import torch

from cumoor.torch import _queues
from cumoor.torch.fast_load import _reads
from cumoor.torch.fast_load._files import Range
from cumoor.torch.fast_load._reads import Pipeline, Ticket

LEAST_READ = 1 << 20  # for less, waking the workers costs more than they gain
LEAST_RUN = 3  # tensors
AHEAD_BYTES = 256 << 20
AHEAD_GROWTH = 2  # times the run so far
AHEAD_SHARE = 32  # it takes one part in so many of the free memory; the program may need the rest
READERS_AHEAD = 4  # a program may leave thousands of files open, each in the middle of a run

_reading_ahead: WeakSet["Reader"] = WeakSet()


def _spare_bytes(device: torch.device, queue: _queues.Queue) -> int:
    try:
        room = queue.device.available()
        if fraction_of := getattr(torch.cuda, "get_per_process_memory_fraction", None):
            allowed = int(fraction_of(device) * queue.device.memory_bytes)
            if allowed < queue.device.memory_bytes:
                room = min(room, allowed - torch.cuda.memory_reserved(device))
    except RuntimeError:  # an allocator that does not say
        return 0
    return room // AHEAD_SHARE


class Reader:
    def __init__(
        self,
        device: torch.device,
        find: Callable[[str], Range | None],
        orders: Sequence[Sequence[str]],
    ) -> None:
        self._device = device
        self._find = find
        self._successors = [dict(zip(order, order[1:], strict=False)) for order in orders]
        self._lock = threading.Lock()
        self._last = ""
        self._setting: object = None
        self._restart()

    def _restart(self) -> None:
        self._orders = self._successors  # those that the run has kept to; the first is read ahead
        self._run = self._run_bytes = self._ahead_bytes = 0
        self._ahead: dict[str, tuple[Range, Ticket]] = {}
        self._frontier: str | None = None  # the first name after those that are ahead
        self._pipeline: Pipeline | None = None
        _reading_ahead.discard(self)

    def close(self) -> None:
        with self._lock:
            self._restart()

    def _follow(self, name: str) -> None:
        kept = [order for order in self._orders if order.get(self._last) == name]
        if not kept or kept[0] is not self._orders[0]:
            self._restart()
        self._orders, self._last = kept or self._orders, name
        self._run += 1

    def _read_ahead(self, name: str, queue: _queues.Queue) -> None:
        """From `name` on, in batches of a quarter: large, yet others run while one is awaited."""
        wanted = min(AHEAD_GROWTH * self._run_bytes, AHEAD_BYTES)
        if self._run <= LEAST_RUN or wanted < LEAST_READ or self._ahead_bytes > wanted * 3 // 4:
            return
        following = self._frontier if self._ahead else name
        if following is None:
            return
        wanted = min(wanted, _spare_bytes(self._device, queue))
        if wanted < LEAST_READ or self._ahead_bytes > wanted * 3 // 4:
            return
        if not self._pipeline:
            if len(_reading_ahead) >= READERS_AHEAD:
                return
            _reading_ahead.add(self)
            self._pipeline = Pipeline(self._device, queue)
        order = self._orders[0]
        while following is not None:
            if source := self._find(following):
                fits = self._ahead_bytes + source.size <= wanted
                if not fits or not (ticket := self._pipeline.ask(source)):
                    return
                self._ahead[following] = source, ticket
                self._ahead_bytes += source.size
            following = self._frontier = order.get(following)

    def _take(self, name: str) -> torch.Tensor | None:
        if not self._pipeline or name not in self._ahead:
            return None
        source, ticket = self._ahead.pop(name)
        self._ahead_bytes -= source.size
        tensor = self._pipeline.take(ticket)
        return tensor if source.file.is_unchanged() else None

    def read(self, name: str, source: Range | None) -> torch.Tensor | None:
        """`source` is None for a tensor that the loader must read, which keeps the run going."""
        worth_it = source and _reads.is_worth_starting(source.size)
        queue = _reads.queue_of(self._device) if worth_it else None
        with self._lock:
            if queue:
                # A tensor belongs to the stream and the mode that it was made in.
                setting = queue, torch.is_inference_mode_enabled()
                if setting != self._setting:
                    self._restart()
                self._setting = setting
            self._follow(name)
            if not source or not queue:
                return None
            self._read_ahead(name, queue)
            self._run_bytes += source.size
            if (tensor := self._take(name)) is not None:
                return tensor
        if source.size < LEAST_READ:
            return None
        pipeline = Pipeline(self._device, queue)
        ticket = pipeline.ask(source)
        if not ticket:
            self.close()  # the loader's own attempt must not fail for what was read ahead
        return pipeline.take(ticket) if ticket else None
