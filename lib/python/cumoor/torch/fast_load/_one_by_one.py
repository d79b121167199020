# SPDX-License-Identifier: MIT
"""Tensors for a loader that asks for one at a time, and needs each before it names the next.

A large tensor is a read of its own. Small ones that are asked for in the file's order come out of
a window that is read ahead onto the GPU. The window grows with the length of that run, so a program
that picks a tensor here and there reads only what it asks for.
"""

import threading
from typing import NamedTuple

import torch

from cumoor import _abi
from cumoor._library import Error
from cumoor.torch import _queues
from cumoor.torch.fast_load import _reads
from cumoor.torch.fast_load._reads import Range

LEAST_READ = 4 << 20  # for less, waking the workers costs more than they gain
LARGE_TENSOR = 16 << 20
WINDOW_BYTES = 128 << 20
WINDOW_GROWTH = 2  # times the run so far
MAX_GAP = 64 << 10  # within a run: an archive's headers, or a tiny tensor that was passed over


class _Window(NamedTuple):
    start: int
    end: int
    memory: torch.Tensor


def _read(source: Range, device: torch.device, queue: _queues.Queue) -> torch.Tensor | None:
    pipeline = _reads.Pipeline(device, queue)
    ticket = pipeline.ask(source)
    return pipeline.take(ticket) if ticket else None


class Reader:
    def __init__(self, device: torch.device, least_cpus: int) -> None:
        self._device = device
        self._least_cpus = least_cpus
        self._lock = threading.Lock()
        self._window: _Window | None = None
        self._run_bytes = self._run_end = 0

    def close(self) -> None:
        self._window = None

    def _follow(self, source: Range) -> int:
        """The length of the run that this continues."""
        if not 0 <= source.offset - self._run_end <= MAX_GAP:
            # Files are sorted by type first, so scales and the like lie apart from their weights.
            if source.size < MAX_GAP <= self._run_bytes:
                return 0
            self._run_bytes = 0
        before = self._run_bytes
        self._run_bytes, self._run_end = before + source.size, source.offset + source.size
        return before

    def _window_for(self, source: Range, run: int, queue: _queues.Queue) -> _Window | None:
        window = self._window
        if window and window.start <= source.offset <= window.end - source.size:
            return window if source.file.is_unchanged() else None
        size = min(run * WINDOW_GROWTH, WINDOW_BYTES, source.file.size - source.offset)
        if source.size >= LARGE_TENSOR or size < max(LEAST_READ, 2 * source.size):
            return None
        window = self._window = None
        whole = Range(source.file, source.offset, size, [size], torch.uint8)
        if (memory := _read(whole, self._device, queue)) is not None:
            self._window = _Window(source.offset, source.offset + size, memory)
        return self._window

    def _cut(self, window: _Window, source: Range, queue: _queues.Queue) -> torch.Tensor | None:
        tensor = _reads.empty(source.shape, source.dtype, self._device)
        if tensor is None:
            return None
        start = window.memory.data_ptr() + source.offset - window.start
        try:
            _abi.copy(queue.device.handle, tensor.data_ptr(), start, source.size, queue.stream)
            _abi.sync(queue.device.handle, queue.stream)
        except Error:
            return None
        return tensor

    def read(self, source: Range) -> torch.Tensor | None:
        worth_it = _reads.is_worth_starting(source.size)
        queue = _reads.queue_of(self._device, self._least_cpus) if worth_it else None
        with self._lock:
            run = self._follow(source)
            if not queue:
                return None
            if window := self._window_for(source, run, queue):
                tensor = self._cut(window, source, queue)
                # With no room, the loader's own attempt must not fail for the window's sake.
                if tensor is None or source.offset + source.size == window.end:
                    self._window = None
                return tensor
        if source.size < LEAST_READ:
            return None
        tensor = _read(source, self._device, queue)
        if tensor is None:
            self._window = None
        return tensor
