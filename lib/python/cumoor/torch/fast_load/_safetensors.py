# SPDX-License-Identifier: MIT
"""safetensors' safe_open() for a GPU, which load_file() uses too.

safetensors copies a whole tensor into pinned memory on one thread, where the layer cannot help. A
slice is a pageable copy out of the mapped file, and so is left to the layer.
"""

import json
import os
import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from cumoor._patches import NamedFile
from cumoor.torch import _tensors
from cumoor.torch.fast_load import _one_by_one, _reads
from cumoor.torch.fast_load._files import File, Range, has_checksums

_DTYPES = {name: one for name, one in _tensors.DTYPES.items() if _tensors.packing(name) == 1}


class Header:
    """Where the tensors lie. safetensors has checked this version of the file, so this need not."""

    def __init__(self, opened: NamedFile) -> None:
        self.file = File(opened.path, opened.status) if opened.status else None

    @cached_property
    def _entries(self) -> dict[str, Any]:
        if not self.file:
            return {}
        try:
            with open(self.file.open(), "rb") as file:
                if not self.file.is_unchanged(file.fileno()):
                    return {}
                length = int.from_bytes(file.read(8), "little")
                self._start = 8 + length
                entries: dict[str, Any] = json.loads(file.read(min(length, self.file.size)))
        except (OSError, ValueError, RecursionError):
            return {}
        entries.pop("__metadata__", None)
        return entries

    def find(self, name: str) -> Range | None:
        if not self.file:
            return None
        try:
            entry = self._entries[name]
            (start, end), shape = entry["data_offsets"], entry["shape"]
            found = Range(
                self.file, self._start + start, end - start, shape, _DTYPES[entry["dtype"]]
            )
        except (KeyError, TypeError, ValueError):
            return None
        return found if found.size > 0 else None

    def verify(self, name: str) -> None:
        """Before safetensors reads a tensor by itself."""
        if self.file and self.file.has_checksums and (source := self.find(name)):
            source.verify()

    def orders(self) -> list[list[str]]:
        """Those of keys() and of offset_keys()."""
        try:
            places = {name: one["data_offsets"] for name, one in self._entries.items()}
        except (KeyError, TypeError):
            return []
        return [sorted(places), sorted(places, key=places.__getitem__)]


def header_of(opened: NamedFile) -> Header:
    header: Header = opened.header or Header(opened)
    opened.header = header
    return header


class _File(NamedFile):
    def __init__(self, opener: Callable[[], Any], filename: Any, device: torch.device) -> None:
        super().__init__(opener, filename)
        self._device = device
        self._reader: _one_by_one.Reader | None = None
        self._closed = False

    def __exit__(self, *error: object) -> Any:
        self._closed = True
        self._reader = self.header = None
        return super().__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        theirs = super().__getattr__(name)  # which older versions lack
        return self._get_tensors if name == "get_tensors" else theirs

    def get_tensor(self, name: str) -> torch.Tensor:
        if not self._closed and type(name) is str:
            header = header_of(self)
            reader = self._reader = self._reader or _one_by_one.Reader(
                self._device, header.find, header.orders()
            )
            tensor = reader.read(name, header.find(name))
            return self._their_way(name) if tensor is None else tensor
        return self._cumoor_stands_for.get_tensor(name)

    def _their_way(self, name: str) -> torch.Tensor:
        header_of(self).verify(name)
        return self._cumoor_stands_for.get_tensor(name)

    def _get_tensors(self) -> dict[str, torch.Tensor]:
        theirs = self._cumoor_stands_for
        worth_it = self.status and _reads.is_worth_starting(self.status.st_size)
        queue = _reads.queue_of(self._device) if worth_it else None
        if self._closed or not queue:
            header = header_of(self)
            if not self._closed and header.file and header.file.has_checksums:
                for name in theirs.offset_keys():
                    header.verify(name)
            return dict(theirs.get_tensors())
        try:
            return self._read_all(_reads.Pipeline(self._device, queue))
        except BaseException as error:
            # safetensors keeps no tensor alive for a handler, which may want the room.
            traceback.clear_frames(error.__traceback__)
            raise

    def _read_all(self, pipeline: _reads.Pipeline) -> dict[str, torch.Tensor]:
        theirs = self._cumoor_stands_for
        tickets, tensors = {}, {}
        for name in theirs.offset_keys():
            source = header_of(self).find(name)
            ticket = pipeline.ask(source) if source else None
            tensors[name] = None if ticket else self._their_way(name)
            if ticket:
                tickets[name] = ticket
        for name, ticket in tickets.items():
            tensor = pipeline.take(ticket)
            tensors[name] = self._their_way(name) if tensor is None else tensor
        return tensors


def open_for_gpu(opener: Callable[[], Any], filename: Any, gpu: int) -> Any:
    try:
        device = torch.device("cuda", gpu)
        path = os.fspath(filename)
        size = os.stat(path).st_size  # which is 0 for a pipe
        gains = size >= _one_by_one.LEAST_READ or (size > 0 and has_checksums(path))
    except (OSError, RuntimeError, TypeError, ValueError):
        gains = False
    if not gains or device.index != gpu or torch.version.cuda is None:
        return opener()
    return _File(opener, filename, device)
