# SPDX-License-Identifier: MIT
"""The copy of a state that async_save() writes while training goes on."""

import copy
import ctypes
import threading
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint.staging import AsyncStager
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from cumoor import _abi, _device, _tag
from cumoor._library import OutOfMemoryError
from cumoor.torch import _queues, _tensors

# Of the pinned limit. The rest is for training, whose batches may be pinned too.
PINNED_SHARE = 7 / 8

# A save's future is done a moment before its thread lets go of the state.
_LETTING_GO_SECONDS = 0.25
_letting_go: set[threading.Thread] = set()
_pinned: set[int] = set()


def note_written() -> None:
    """The calling thread is about to end a save."""
    if _pinned and threading.current_thread() is not threading.main_thread():
        _letting_go.add(threading.current_thread())


def _await_memory() -> None:
    """So that a save which follows another at once gets the same memory, and pins no more."""
    for thread in list(_letting_go):
        _letting_go.discard(thread)
        if _pinned and thread is not threading.current_thread():
            thread.join(_LETTING_GO_SECONDS)


def _unpin(address: int) -> None:
    _pinned.discard(address)
    _abi.pinned_free(address)


def _pinned_like(tensor: torch.Tensor, device: _device.Device) -> torch.Tensor:
    address = _abi.made(_abi.pinned_alloc_near, device.handle, tensor.nbytes)
    _pinned.add(address)
    memory = (ctypes.c_char * tensor.nbytes).from_address(address)
    _device.when_dropped(memory, _unpin, address)
    return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)


def _pinned_room() -> int:
    stats = _abi.Stats()
    _abi.stats_get(None, stats)
    return int(stats.limit_bytes * PINNED_SHARE - stats.used_bytes)


class _Snapshot:
    """Copies are queued as the state is walked, so the link is busy from the first tensor on."""

    def __init__(self) -> None:
        self._queues: dict[torch.device, _queues.Queue | None] = {}
        # Each original is kept too, so that nothing else comes to have its address.
        self._copies: dict[object, tuple[torch.Tensor, torch.Tensor]] = {}
        self._room: int | None = None  # asking starts the library, which the CPU does not need

    def _queue(self, device: torch.device) -> _queues.Queue | None:
        if device not in self._queues:
            self._queues[device] = _queues.queue_of(device)
        return self._queues[device]

    def _pin(self, tensor: torch.Tensor, device: _device.Device) -> torch.Tensor | None:
        self._room = _pinned_room() if self._room is None else self._room
        if not 0 < tensor.nbytes <= self._room:
            return None
        self._room -= tensor.nbytes
        try:
            return _pinned_like(tensor, device)
        except OutOfMemoryError:  # the limit may be shared with other processes
            self._room = 0
            return None

    def _to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        queue = self._queue(tensor.device)
        host = self._pin(tensor, queue.device) if queue else None
        if not queue or host is None:
            return _tensors.host_copy(tensor)
        dense = _tensors.dense(tensor)
        _abi.copy(queue.device.handle, host.data_ptr(), dense.data_ptr(), host.nbytes, queue.stream)
        return host

    def _plain(self, tensor: torch.Tensor) -> torch.Tensor:
        if _tensors.is_freed(tensor):
            raise ValueError("a tensor of the state has no memory: its storage has been freed")
        view = _tensors.view_of(tensor)
        if view not in self._copies:
            self._copies[view] = tensor, self._to_host(tensor)
        return self._copies[view][1]

    def _sharded(self, tensor: Any) -> torch.Tensor:
        """Its own ways to copy itself need the other ranks, or stay on the GPU."""
        twin = torch.Tensor._make_wrapper_subclass(type(tensor), tensor.size(), dtype=tensor.dtype)
        vars(twin).update(vars(tensor), _local_shards=[*map(copy.copy, tensor.local_shards())])
        for shard in twin._local_shards:
            shard.tensor = self.take(shard.tensor)
        return twin

    def _tensor(self, tensor: Any) -> torch.Tensor:
        if isinstance(tensor, ShardedTensor):
            return self._sharded(tensor)
        if is_traceable_wrapper_subclass(tensor):  # as a DTensor is
            names, context = tensor.__tensor_flatten__()
            inner = {name: self.take(getattr(tensor, name)) for name in names}
            return type(tensor).__tensor_unflatten__(inner, context, tensor.size(), tensor.stride())
        if _tensors.is_plain(tensor) and not hasattr(tensor, "__create_write_items__"):
            return self._plain(tensor)
        self._queue(tensor.device)
        return copy.deepcopy(tensor)

    def take(self, value: Any) -> Any:
        """Containers keep their types, since PyTorch's planner saves some of them whole."""
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self.take, value))
        if type(value) in (dict, OrderedDict, Counter):
            twin = copy.copy(value)
            for key, item in value.items():
                twin[key] = self.take(item)
            return twin
        if isinstance(value, Mapping):
            return {key: self.take(item) for key, item in value.items()}
        return copy.deepcopy(value)

    def wait(self) -> None:
        for queue in filter(None, self._queues.values()):
            _abi.sync(queue.device.handle, queue.stream)
        if torch.cuda.is_initialized():  # for tensors inside objects, which have copied themselves
            torch.cuda.current_stream().synchronize()


class CheckpointStager(AsyncStager):  # type: ignore[misc]
    """Copies a state to cumoor's pinned pool, which keeps that memory for the next save.

    What would nearly fill the pinned limit goes to ordinary memory. It serves any storage writer.
    """

    _synchronize_after_execute = False

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """The copy follows the work on the current streams, and is complete when this returns."""
        _await_memory()
        snapshot = _Snapshot()
        with torch.no_grad(), _tag.tag("checkpoint"):
            staged: dict[str, Any] = snapshot.take(state_dict)
        snapshot.wait()
        return staged

    def synchronize_staging(self) -> None:
        """There is nothing to wait for."""

    def close(self) -> None:
        """There is nothing to release: a copy's memory goes with its tensors."""
