# SPDX-License-Identifier: MIT
"""cumoor's logical devices, and which of them a framework's ordinal means."""

import ctypes
import errno
import operator
import threading
import weakref
from collections.abc import Callable
from functools import cache

from cumoor import _abi
from cumoor._library import Error, check


@cache
def system() -> _abi.SystemInfo:
    info = _abi.SystemInfo()
    _abi.system_info(info)
    return info


def on_gpu() -> bool:
    return bool(system().platform != b"host")


def has_layer() -> bool:
    """Whether the layer answers the driver's calls. It begins to when the program starts CUDA."""
    return bool(system.__wrapped__().layer)


def _describe(index: int) -> _abi.DeviceInfo:
    info = _abi.DeviceInfo()
    _abi.device_info(index, info)
    return info


class Device:
    def __init__(self, index: int) -> None:
        self.index = operator.index(index)
        if abs(self.index) >> 31:
            raise Error(f"there is no device {index}", errno.ENODEV)
        self.handle = _abi.made(_abi.device_get, self.index)
        info = _describe(self.index)
        self.ordinal: int = info.ordinal
        self.memory_bytes: int = info.memory_bytes

    def stats(self) -> _abi.Stats:
        figures = _abi.Stats()
        _abi.stats_get(self.handle, figures)
        return figures

    def available(self) -> int:
        """What the pool could still take: the card's free bytes, within a limit that is set."""
        count, allowance = ctypes.c_uint64(), _abi.Allowance()
        _abi.device_available(self.handle, count)
        _abi.allowance_get(self.ordinal, self.memory_bytes, allowance)
        return min(count.value, int(allowance.room_bytes))


@cache
def of_ordinal(ordinal: int) -> Device:
    """The first logical device on the card that CUDA, and so a framework, calls `ordinal`."""
    if not on_gpu():
        raise Error(
            f"CUDA device {ordinal} cannot use the host platform's memory: unset CUMOOR_PLATFORM",
            errno.ENODEV,
        )
    cards = [_describe(index).ordinal for index in range(system().devices)]
    if ordinal not in cards:
        raise Error(
            f"CUDA device {ordinal} is not among cumoor's, which are {sorted(set(cards))}: "
            "see CUMOOR_DEVICES and CUDA_VISIBLE_DEVICES",
            errno.ENODEV,
        )
    return Device(cards.index(ordinal))


_peers: list[Device] = []
_peers_lock = threading.Lock()


def join_peers(device: Device) -> None:
    """Let `device` and those that joined before reach each other's blocks, where the cards can.

    A framework's own cuCtxEnablePeerAccess() does not extend to mapped pages.
    """
    with _peers_lock:
        if device in _peers:
            return
        for other in _peers:
            for owner, peer in ((device, other), (other, device)):
                err = _abi.peer_enable(owner.handle, peer.handle)
                check(0 if err == -errno.ENOTSUP else err)
        _peers.append(device)


def _release(function: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        function(*arguments)
    except Error as error:
        if error.errno != errno.ECHILD:  # a forked child's objects are its parent's to free
            raise


def when_dropped(owner: object, function: Callable[..., object], *arguments: object) -> None:
    """Call `function` once `owner` has gone; but not at exit, when others may still use it."""
    weakref.finalize(owner, _release, function, arguments).atexit = False


def pinned_room() -> int:
    figures = _abi.Stats()
    _abi.stats_get(None, figures)
    return int(figures.limit_bytes - figures.used_bytes - figures.outside_reserved_bytes)


def stats(device: int = 0) -> dict[str, int]:
    """The figures of a logical device's pool, named as in cumoor.h's struct cumoor_stats.

    Its traffic is by direction: file_to_device_bytes, file_to_device_ns, and so on.
    """
    figures = Device(device).stats()
    result = {name: getattr(figures, name) for name in (*_abi.STATS, *_abi.LATER_STATS)}
    for direction, traffic in zip(_abi.DIRECTIONS, figures.traffic, strict=True):
        if "device" in direction:
            result |= {f"{direction}_bytes": traffic.bytes, f"{direction}_ns": traffic.ns}
    return result


def trim(device: int = 0) -> None:
    """Give a logical device's idle memory back to the driver."""
    _abi.trim(Device(device).handle, 0)
