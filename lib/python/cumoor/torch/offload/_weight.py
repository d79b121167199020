# SPDX-License-Identifier: MIT
"""One weight's bytes: where they are kept on the host, and their stay on the GPU.

The buffer is only ever read. A write goes to the device's copy while that is held, and the copy
becomes the contents of a new buffer before it is let go. So a file or a caller's tensor is never
written to.
"""

import ctypes
import mmap
from typing import Any

import torch

from cumoor._buffer import Buffer, Lease
from cumoor._library import OutOfMemoryError
from cumoor._model import Stored
from cumoor.torch._reader import Reader
from cumoor.torch.offload._card import Card, holders, view


@torch.inference_mode(False)
def _own_storage(memory: Any) -> torch.Tensor:
    """Bytes whose holders and writes can be counted."""
    return torch.frombuffer(memory, dtype=torch.uint8)


def _new_home(size: int) -> torch.Tensor:
    return _own_storage(mmap.mmap(-1, size, mmap.MAP_PRIVATE))


def _home_in(dense: torch.Tensor) -> torch.Tensor:
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    vars(memory)["owner"] = dense.untyped_storage()
    return _own_storage(memory)


class Weight:
    buffer: Buffer

    def __init__(self, card: Card, name: str, layout: torch.Tensor) -> None:
        self.card = card
        self.name = name
        self.layout = layout  # dense, and on the meta device
        self.size: int = layout.nbytes
        self.pinned = False
        self.written = False  # ever
        self.gone = False  # the model no longer has it
        self.captured = False  # a CUDA graph has its address
        self.held: torch.Tensor | None = None  # its bytes on the GPU, for as long as they are kept
        self.alias: torch.Tensor | None = None  # the same, as the module is shown them
        self._held_version = 0  # that the buffer has too
        self._home: torch.Tensor | None = None  # its bytes in ordinary host memory
        self._home_version = 0
        self._file: tuple[Reader, Stored] | None = None

    def take_from_file(self, reader: Reader, stored: Stored) -> None:
        self._file = reader, stored
        self.buffer = Buffer.of_file(stored)

    def take_from(self, tensor: torch.Tensor) -> None:
        """A copy, of any type and layout. Nobody knows who else may write to the original."""
        home = _new_home(self.size)
        view(home.untyped_storage(), self.layout).copy_(tensor.detach())
        self._move_home(home)

    def _move_home(self, home: torch.Tensor) -> None:
        self.buffer = Buffer.of_memory(None, home.data_ptr(), self.size, 0, home)
        self._home, self._home_version = home, home._version
        self._file, self.pinned = None, False

    def shaped(self, data: torch.Tensor) -> torch.Tensor:
        """A view of its bytes, which shares their count of writes."""
        return data.view(self.layout.dtype).as_strided(self.layout.size(), self.layout.stride())

    def can_be_pinned(self) -> bool:
        """A home that somebody may yet write to stays as it is."""
        self.refresh()
        unshared = self._home is not None and holders(self._home.untyped_storage()) == 1
        return bool(self._file) or unshared

    def pin(self) -> None:
        """While it is off the GPU."""
        if self._file:
            self.buffer.prefetch(None)
        else:
            assert self._home is not None
            self.buffer = Buffer.pinned_copy(self._home.data_ptr(), self.size)
            self._home = None
        self.pinned = True

    @torch.inference_mode(False)
    def on_host(self) -> torch.Tensor:
        """Its values, in a CPU tensor. Writes to that reach the weight, until the model writes."""
        self._save()
        if self._home is None and self._file:
            reader, stored = self._file
            self._home = _home_in(reader.read([stored], torch.device("cpu"))[stored.name])
            self._home_version = self._home._version
        elif self._home is None:
            home, pinned = _new_home(self.size), Lease(self.buffer, None, 0)
            ctypes.memmove(home.data_ptr(), pinned.ptr, self.size)
            self._move_home(home)
        assert self._home is not None
        return self.shaped(self._home)

    def refresh(self) -> None:
        """Take in what was written to the tensor that `on_host` gave."""
        if self._home is None or self._home._version == self._home_version:
            return
        self._move_home(self._home)
        if self.held is not None:
            self.card.synchronize()
            self.held.copy_(self._home)
            self.note_write()
            self._held_version = self.held._version

    def lend(self, stream: int) -> torch.UntypedStorage:
        try:
            return self.card.lend(self.buffer, self.size, stream)
        except OutOfMemoryError as error:
            raise torch.OutOfMemoryError(
                f'CUDA out of memory. The weight "{self.name}" does not fit on {self.card.device} '
                f"beside what must stay there. cumoor: {error}"
            ) from None

    @torch.inference_mode(False)
    def hold(self) -> None:
        """Keep it on the GPU, for work that comes after the card's own stream."""
        storage = self.lend(self.card.own_stream)
        self.held = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        self._held_version = self.held._version

    def note_write(self) -> None:
        assert self.held is not None
        self.written = True
        torch.autograd.graph.increment_version(self.held)

    def _save(self) -> None:
        if self.held is not None and (self.captured or self.held._version != self._held_version):
            self.card.synchronize()
            self._move_home(_new_home(self.size).copy_(self.held))
            self._held_version, self.written = self.held._version, True

    def let_go(self) -> bool:
        """Take it off the GPU, unless a tensor or a CUDA graph still has it."""
        assert self.held is not None
        self.alias = None
        if self.captured or holders(self.held.untyped_storage()) > 1:
            return False
        self._save()
        self.held = None
        if not self.buffer.leases:  # another thread's operation may have one
            self.buffer.evict(self.card.pool)
        return True

    def retire(self) -> None:
        self.gone = True
        self.held = self.alias = self._home = self._file = None
        del self.buffer
