# SPDX-License-Identifier: MIT
"""Ranges of files into new tensors on a GPU, in batches that the library's own threads read.

Only a damaged header raises here. A tensor that cannot be had is None, as are all of a batch that
met damage. The caller then verifies it, and asks the loader that it stands in for.
"""

from collections import deque
from collections.abc import Sequence
from ctypes import c_void_p
from functools import partial

import torch

from cumoor import _abi, _device, _job, _model
from cumoor._library import Error
from cumoor.torch import _queues
from cumoor.torch.fast_load._files import File, Range

# Starting the workers and pinning their slots takes about as long as copying this much.
WORTH_STARTING = 64 << 20

# Together these bound the open descriptors and the wait for Ctrl-C.
BATCH_BYTES = 128 << 20
BATCH_TENSORS = 1024
BATCHES_UNDER_WAY = 3

_asked = 0


def is_worth_starting(size: int) -> bool:
    """Whether this process has by now loaded enough, `size` more bytes included."""
    global _asked
    _asked += size
    return _asked >= WORTH_STARTING


def queue_of(device: torch.device) -> _queues.Queue | None:
    try:
        return _queues.queue_of(device) if _device.system().pinning else None
    except (RuntimeError, AssertionError):  # PyTorch's ways to say that there is no such GPU
        return None


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    try:
        tensor = torch.empty(shape, dtype=dtype, device=device)
    except RuntimeError:
        return None
    return tensor if type(tensor) is torch.Tensor else None  # a fake one has no memory


class Batch:
    """One request, and one load for what has checksums.

    Dropping it cancels them, before its tensors and descriptors go.
    """

    def __init__(self, queue: _queues.Queue) -> None:
        self.tensors: list[torch.Tensor | None] = []
        self.size = 0
        self.done = False
        self._queue = queue
        self._ranges: list[tuple[int, Range]] = []
        self._fds: dict[File, int] = {}
        self._request = c_void_p()  # set by the library itself, so that Ctrl-C cannot lose it
        self._targets: list[_model.Target] = []
        self._load: _job.Job | None = None

    def __del__(self) -> None:
        self._end()

    def _end(self) -> None:
        request, self._request.value = self._request.value, None
        if request:
            _abi.request_cancel(request)
        if self._load:
            _job.stop([self._load])
        while self._fds:
            File.close(*self._fds.popitem())

    def add(self, source: Range, stored: _model.Stored | None, tensor: torch.Tensor) -> int:
        if stored:
            self._targets.append(_model.Target(stored, tensor.data_ptr(), tensor))
        else:
            self._ranges.append((tensor.data_ptr(), source))
        self.tensors.append(tensor)
        self.size += source.size
        return len(self.tensors) - 1

    def start(self) -> None:
        if self._ranges:
            self._start_request()
        if self._targets:
            work = partial(_model.load_batch, *self._queue, self._targets)
            self._load = _job.Job(work, background=self._queue.stream != _abi.PER_THREAD_STREAM)
            self._targets = []
            self._load.start()

    def _start_request(self) -> None:
        try:
            for file in {source.file for _, source in self._ranges}:
                self._fds[file] = file.open()
            segments = (_abi.Segment * len(self._ranges))()
            for place, (ptr, one) in enumerate(self._ranges):
                segments[place] = _abi.Segment(ptr, one.size, one.offset, self._fds[one.file])
            device, stream = self._queue
            _abi.read_async(device.handle, segments, len(segments), stream, self._request)
        except (Error, OSError):
            self._end()

    def _wait(self) -> bool:
        device, stream = self._queue
        request, self._request.value = self._request.value, None
        try:
            if request:
                _abi.request_wait(request, stream)
            if self._load:
                self._load.result()
            # The loaders' own copies are over on return, so any stream may use the tensors.
            _abi.sync(device.handle, stream)
            unchanged = all(file.is_unchanged(fd) for file, fd in self._fds.items())
            return unchanged and bool(request or not self._ranges)
        except Error:
            return False
        finally:
            self._end()

    def finish(self) -> None:
        self.done = True
        tensors, self.tensors = self.tensors, [None] * len(self.tensors)
        if self._wait():
            self.tensors = tensors


Ticket = tuple[Batch, int]


class Pipeline:
    """Reads tensors in the background while its one thread goes on asking for more."""

    def __init__(self, device: torch.device, queue: _queues.Queue) -> None:
        self._device = device
        self._queue = queue
        self._filling = Batch(queue)
        self._under_way: deque[Batch] = deque()

    def _send(self) -> None:
        if self._filling.tensors:
            self._filling.start()
            self._under_way.append(self._filling)
            self._filling = Batch(self._queue)
        if len(self._under_way) > BATCHES_UNDER_WAY:
            self._under_way.popleft().finish()

    def ask(self, source: Range) -> Ticket | None:
        stored = None
        if source.file.has_checksums and not (stored := source.stored()):
            return None
        tensor = empty(source.shape, source.dtype, self._device)
        if tensor is None:
            return None
        batch = self._filling
        place = batch.add(source, stored, tensor)
        if batch.size >= BATCH_BYTES or len(batch.tensors) >= BATCH_TENSORS:
            self._send()
        return batch, place

    def take(self, ticket: Ticket) -> torch.Tensor | None:
        """Each ticket is good once, so that the tensor's memory goes when its user lets go."""
        batch, place = ticket
        if self._filling.tensors:
            self._send()
        while not batch.done:
            self._under_way.popleft().finish()
        tensor, batch.tensors[place] = batch.tensors[place], None
        return tensor
