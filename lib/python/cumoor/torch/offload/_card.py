# SPDX-License-Identifier: MIT
"""A GPU as offloading sees it: its room, its streams, and who can make room on it."""

import _thread
import contextlib
import ctypes
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
from torch._C._dynamo import eval_frame

from cumoor import _abi, _device
from cumoor._buffer import Buffer, Lease
from cumoor._library import Error
from cumoor.torch import allocator

_Function = TypeVar("_Function", bound=Callable[..., Any])
Prepare = Callable[["Card", int], None]  # with the bytes that are lacking

MIB = 1 << 20

# Smaller tensors cost more to move than their room is worth.
SMALLEST = MIB

# Libraries load code and take workspaces past the pool, so it does not count on a whole card.
_LEFT_ON_CARD = 1024 * MIB
_SHARE_LASTS = 5  # seconds


class Tenant(Protocol):
    def movable_bytes(self) -> int:
        """The most that `make_room` could free."""

    def make_room(self, size: int) -> int:
        """Free about `size` bytes, and say how many it was."""


def never_compiled(function: _Function) -> _Function:
    """For what C calls back, perhaps within torch.compile(). This costs nothing for each call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class _StreamLease(Lease):
    """Whoever drops the last tensor may have queued its work on another stream.

    What was lent to the card's own stream may have been used on any.
    """

    __slots__ = ("card",)
    card: "Card"

    @never_compiled
    def __del__(self, errors: type[Error] = Error) -> None:  # type: ignore[override]
        try:
            if self.ptr and self.stream == self.card.own_stream:
                _abi.use(self.device, self.ptr, _abi.ALL_STREAMS)
            elif self.ptr and (last := self.card.stream()) != self.stream:
                _abi.stream_wait(self.device, self.stream, self.device, last)
        except errors:  # in a forked child, or at exit
            return
        super().__del__()


class Card:
    def __init__(self, device: torch.device, pool: _device.Device) -> None:
        self.device = device
        self.pool = pool
        self.lock = threading.RLock()  # guards all tenants, whom any allocation may call
        self._share, self._share_expires = 0, 0.0  # what others leave of the card
        self.own_stream = _abi.made(_abi.stream_create, pool.handle)
        self._tenants: weakref.WeakKeyDictionary[Tenant, None] = weakref.WeakKeyDictionary()

    def stream(self) -> int:
        return int(torch._C._cuda_getCurrentRawStream(self.device.index))

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def synchronize(self) -> None:
        _abi.sync(self.pool.handle, _abi.ALL_STREAMS)

    def used(self) -> int:
        return int(self.pool.stats().used_bytes)

    def capacity(self, fresh: bool = False) -> int:
        """What the pool's live blocks may come to. The driver is not asked for every pass."""
        stats, allowance = self.pool.stats(), _abi.Allowance()
        if fresh or time.monotonic() >= self._share_expires:
            _abi.device_available(self.pool.handle, free := ctypes.c_uint64())
            left = min(_LEFT_ON_CARD, self.pool.memory_bytes // 32)
            self._share = stats.reserved_bytes + free.value - left
            self._share_expires = time.monotonic() + _SHARE_LASTS
        _abi.allowance_get(self.pool.ordinal, self.pool.memory_bytes, allowance)
        return int(min(stats.limit_bytes, stats.reserved_bytes + allowance.room_bytes, self._share))

    def lend(self, buffer: Buffer, size: int, stream: int) -> torch.UntypedStorage:
        """Its contents, for work on `stream`. They stay for as long as any tensor has them."""
        lease = _StreamLease(buffer, self.pool, stream)
        lease.card = self
        storage = torch._C._construct_storage_from_data_pointer(lease.ptr, self.device, size)
        vars(storage)["_lease"] = lease
        return storage

    def note_use(self, storage: torch.UntypedStorage, stream: int) -> None:
        """As record_stream(). Memory that is not the pool's is not reused without a wait."""
        with contextlib.suppress(Error):
            _abi.use(self.pool.handle, storage.data_ptr(), stream)

    def note_active(self, tenant: Tenant) -> None:
        self._tenants.pop(tenant, None)
        self._tenants[tenant] = None

    def tenants(self) -> list[Tenant]:
        """The one that was active longest ago comes first."""
        return list(self._tenants)

    def relieve(self, size: int) -> bool:
        """An allocation has found no room. Some more goes, or each would have to move pages."""
        if self.is_capturing():
            return False
        # Below autograd, where this is called, views would not share their count of writes.
        with self.lock, torch.inference_mode(False), counting_writes():
            capacity = self.capacity(fresh=True)
            if size > capacity:
                return False
            lacking = max(self.used() + size - capacity, 0)
            for prepare in _preparations:
                prepare(self, lacking)
            tenants = self.tenants()
            if lacking > sum(one.movable_bytes() for one in tenants):
                return False
            return any(one.make_room(lacking + slack(capacity)) for one in tenants)


def counting_writes() -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False)


def take_back_refusal() -> None:
    """A prefetch that finds no room is put off, and does not belong in the job's record."""
    _abi.refusals_report(_abi.CHARGE_DEVICE, -1)


def slack(capacity: int) -> int:
    return min(capacity // 48, 512 * MIB)


def holders(storage: torch.UntypedStorage) -> int:
    """How many tensors have it."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def view(storage: torch.UntypedStorage, like: Any) -> torch.Tensor:
    """A tensor on `storage`, with the type, offset, shape and strides of `like`."""
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.size(), like.stride())


_cards: dict[int, Card] = {}
_lock = threading.Lock()
_preparations: set[Prepare] = set()


def card_of(device: torch.device) -> Card:
    if card := _cards.get(device.index):
        return card
    if device.type != "cuda":
        raise ValueError(f"offloading needs a GPU, and {device} is none")
    with _lock:
        if device.index not in _cards:
            _cards[device.index] = Card(device, _device.of_ordinal(device.index))
        return _cards[device.index]


def is_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


def watch_pressure(feature: allocator.Offloading, prepare: Prepare | None = None) -> None:
    """Have allocations that find no room call `prepare`, and ask the tenants. It starts no CUDA."""
    allocator.install()
    if prepare:
        _preparations.add(prepare)
    allocator.on_pressure(feature, _relieve)


@allocator.Pressure
@never_compiled
def _relieve(size: int, index: int | None) -> bool:
    """An exception cannot pass through the library. Unhandled, it would leave any result."""
    try:
        return card_of(torch.device("cuda", index or 0)).relieve(size)
    except KeyboardInterrupt:
        _thread.interrupt_main()
    except Exception as error:
        warnings.warn(f"cumoor could not make room by offloading: {error}", stacklevel=2)
    return False
