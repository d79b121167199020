# SPDX-License-Identifier: MIT
"""Memory that was dropped while streams that nobody can name may still be using it."""

import threading
from collections.abc import Callable

from cumoor._device import Device

# Waiting for a whole device is dear, so one wait serves up to this much.
MAX_BLOCKS = 64
MAX_BYTES = 64 << 20


class Limbo:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()  # the garbage collector may enter while it is held
        self._releases: list[Callable[[], None]] = []
        self._bytes = 0
        self._holds = 0

    def add(self, size: int, release: Callable[[], None], *, may_wait: bool = True) -> None:
        with self._lock:
            self._releases.append(release)
            self._bytes += size
        if may_wait:
            self.settle()

    def hold(self, change: int) -> None:
        """While there are holds, only empty() waits."""
        with self._lock:
            self._holds += change
        self.settle()

    def settle(self) -> None:
        if not self._holds and (len(self._releases) >= MAX_BLOCKS or self._bytes >= MAX_BYTES):
            self.empty()

    def empty(self) -> None:
        fresh: list[Callable[[], None]] = []
        with self._lock:
            releases, size, self._releases, self._bytes = self._releases, self._bytes, fresh, 0
        try:
            if releases and self._device.quiesce():
                while releases:
                    releases.pop()()
        finally:
            with self._lock:
                self._releases += releases
                self._bytes += size if releases else 0
