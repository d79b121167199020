# SPDX-License-Identifier: MIT
"""safetensors' ways to save. A save is atomic and durable, and can go on in the background."""

import ctypes
import errno
import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any, TypedDict

import torch

from cumoor import _abi, _job
from cumoor._library import Error, error_for
from cumoor._model import Path
from cumoor.torch import _errors, _queues, _slices, _tensors, _ties
from cumoor.torch._slices import Slice

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack  # PyTorch needs it too

# Each look at a background save takes the GIL from training, so they get rarer as it goes on.
FIRST_POLL_SECONDS = 0.005
LAST_POLL_SECONDS = 0.05
POLL_GROWTH = 1.05

Tensors = Mapping[str, torch.Tensor]
Metadata = Mapping[str, str] | None


class Sharding(TypedDict, total=False):
    """With `max_shard_size` or `ranks`, the path is a folder of shards and their index.

    With `ranks`, each rank saves its own tensors under the same `stamp`, and nothing takes effect
    until one of them calls commit().
    """

    max_shard_size: int | str
    rank: int
    ranks: int
    stamp: str


def _count(value: int, what: str) -> int:
    if not 0 <= value < 1 << 31:
        raise ValueError(f"{what} cannot be {value}")
    return value


def _text(value: object, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r}")
    return _abi.text(value, what)


def _options(metadata: Metadata, sharding: Sharding) -> _abi.SaveOptions:
    for name in sharding.keys() - Sharding.__annotations__.keys():
        raise TypeError(f"there is no argument called {name!r}")
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be strings by name, not a {type(metadata).__name__}")
    words = [_text(word, "metadata") for pair in (metadata or {}).items() for word in pair]
    options = _abi.SaveOptions(
        metadata=(ctypes.c_char_p * (len(words) + 1))(*words) if words else None,
        rank=_count(sharding.get("rank", 0), "rank"),
        ranks=_count(sharding.get("ranks", 0), "ranks"),
        stamp=_text(sharding["stamp"], "the stamp") if "stamp" in sharding else None,
    )
    if "max_shard_size" in sharding:
        size = ctypes.c_uint64()
        _abi.size_parse(_abi.text(str(sharding["max_shard_size"]), "max_shard_size"), size)
        if not size.value:
            raise ValueError("max_shard_size cannot be 0")
        options.shard_bytes = size.value
    return options


def check(name: str, tensor: object) -> None:
    """Raise unless the format can hold it."""
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a string, not {name!r}")
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{name!r} is a {type(tensor).__name__}, not a tensor: use save_state()")
    if tensor.is_meta:
        raise _errors.NoDataError(f"{name!r} is a meta tensor, which has no data")
    if tensor.dtype not in _tensors.SPELLINGS:
        raise _errors.DtypeError(f"{name!r} is of type {tensor.dtype}, which safetensors lacks")
    if not _tensors.is_plain(tensor):
        raise ValueError(f"{name!r} is a sparse, nested or distributed tensor: save a dense one")
    if _tensors.is_freed(tensor):
        raise ValueError(f"{name!r} has no memory: its storage has been freed")


def whole(tensors: Tensors) -> list[Slice]:
    if not isinstance(tensors, Mapping):
        raise ValueError(f"expected tensors by name, not a {type(tensors).__name__}")
    slices = []
    for name, tensor in tensors.items():
        check(name, tensor)
        reachable = tensor if tensor.is_cuda or tensor.is_cpu else _tensors.host_copy(tensor)
        slices.append(Slice(name, _tensors.dense(reachable.detach())))
    return slices


class _Save:
    """The arguments of one save, and the tensors that they point into."""

    def __init__(self, slices: list[Slice], path: Path, metadata: Metadata, sharding: Sharding):
        self.path = _abi.text(os.fsencode(path), "the path")
        self.options = _options(metadata, sharding)
        self._slices = slices
        self._records = _slices.records(self._slices)
        devices = dict.fromkeys(one.tensor.device for one in self._slices)
        self._queues = [queue for queue in map(_queues.queue_of, devices) if queue]
        self.streams = [queue.stream for queue in self._queues]

    def call(self, function: Any, job: _job.Job, *more: object) -> None:
        """One stream does the work, between what the others have queued and will queue."""
        queues: list[tuple[object, object]] = [
            (queue.device.handle, queue.stream) for queue in self._queues
        ]
        (handle, stream), *others = queues or [(None, None)]
        self.options.progress = job.progress
        for other in others:
            _abi.stream_wait(handle, stream, *other)
        function(handle, self.path, self._records, len(self._records), self.options, stream, *more)
        for other in others:
            _abi.stream_wait(*other, handle, stream)


@_errors.saving
def save_slices(
    slices: list[Slice], path: Path, metadata: Metadata = None, **sharding: Unpack[Sharding]
) -> None:
    """The tensors have passed check(), and are dense and on the CPU or a GPU."""
    save = _Save(slices, path, metadata, sharding)
    _job.run(lambda job: save.call(_abi.save_slices, job), save.streams)


def save_file(
    tensors: Tensors, filename: Path, metadata: Metadata = None, **sharding: Unpack[Sharding]
) -> None:
    """Save `tensors` as they are after the work on their devices' current streams."""
    save_slices(whole(tensors), filename, metadata, **sharding)


class PendingSave:
    """A save in the background. The interpreter waits for it before exiting."""

    def __init__(self, request: int, options: _abi.SaveOptions) -> None:
        self._options = options  # which hold a callback
        self._failure: tuple[int, str] | None = None
        self._told = False
        self._job = _job.Job(partial(self._see_through, request))
        self._job.start()

    def _see_through(self, request: int, job: _job.Job) -> None:
        pause = FIRST_POLL_SECONDS
        while _abi.request_poll(request, None) == -errno.EINPROGRESS:
            pause = min(pause * POLL_GROWTH, LAST_POLL_SECONDS)
            if job.cancelled.wait(pause):
                _abi.request_cancel(request)
                self._failure = (errno.ECANCELED, "the save was cancelled")
                return
        try:
            _abi.request_wait(request, None)
        except Error as error:
            self._failure = (error.errno or errno.EIO, str(error))

    def done(self) -> bool:
        return self._job.done()

    @_errors.saving
    def wait(self) -> None:
        """Return once the checkpoint is durable, or raise why it is not. Ctrl-C lets it go on."""
        self._job.result()
        self._told = True
        if self._failure:
            raise error_for(*self._failure)

    def cancel(self) -> None:
        """Stop it. The path then holds the previous checkpoint, or this one if it was too late."""
        self._told = True
        _job.stop([self._job])

    def __del__(self) -> None:
        if self._failure and not self._told:
            print(f"cumoor: a background save failed: {self._failure[1]}", file=sys.stderr)


@_errors.saving
def save_file_async(
    tensors: Tensors, filename: Path, metadata: Metadata = None, **sharding: Unpack[Sharding]
) -> PendingSave:
    """Take a snapshot in pinned memory, and write it in the background.

    The tensors may be changed or freed as soon as this returns, on the current streams. What the
    pinned limit has no room for is written before then.
    """
    save = _Save(whole(tensors), filename, metadata, sharding)
    started: list[PendingSave] = []

    def work(job: _job.Job) -> None:
        request = ctypes.c_void_p()
        try:
            save.call(_abi.save_slices_async, job, request)
        finally:
            if request.value:
                started.append(PendingSave(request.value, save.options))

    try:
        _job.run(work, save.streams)
    except BaseException:
        for pending in started:
            pending.cancel()
        raise
    return started[0]


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    **sharding: Unpack[Sharding],
) -> None:
    """Save a module's state, with tied weights once. The metadata names those left out."""
    state = model.state_dict()
    ties = _ties.find(state, {})
    kept = {name: tensor for name, tensor in state.items() if name not in ties}
    for name, tensor in kept.items():
        if not force_contiguous and not tensor.is_contiguous():
            raise ValueError(
                f"{name!r} is not contiguous: use save_model(..., force_contiguous=True)"
            )
    save_file(kept, filename, {**ties, **(metadata or {})}, **sharding)


def commit(folder: Path, stamp: str, ranks: int) -> None:
    """Once all `ranks` have saved under `stamp`, make their shards the folder's checkpoint."""
    path = _abi.text(os.fsencode(folder), "the path")
    _abi.save_commit(path, _text(stamp, "the stamp"), _count(ranks, "ranks"))
