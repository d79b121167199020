# SPDX-License-Identifier: MIT
"""Nested state as JSON, with its tensors and other bulk stored beside that by name.

Numbers, strings, None and lists are JSON's own. Any other value is {kind: content}. Only what has
no kind here is pickled, by torch.save().
"""

import ctypes
import errno
import io
import json
import pickle
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from pathlib import PosixPath, PurePosixPath
from typing import Any

import torch

from cumoor.torch import _tensors
from cumoor.torch._errors import FileError, UnsafeError
from cumoor.torch._reader import Reader
from cumoor.torch._slices import Slice

# The JSON is a tensor of bytes too, so that it has a checksum and the header stays small.
MANIFEST = "__state__"
VERSION = 1

Node = Any
Placement = Callable[[str], torch.device]  # from the device that a tensor was saved from

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset, torch.Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_SPELT = {kind.__name__: kind for kind in (complex, torch.device, PosixPath, PurePosixPath)}
_BYTES = {kind.__name__: kind for kind in (bytes, bytearray, io.BytesIO)}
_KINDS = {
    kind: name
    for group in (_COLLECTIONS, _MAPPINGS, _SPELT, _BYTES)
    for name, kind in group.items()
}
_DISTRIBUTED = {"DTensor", "ShardedTensor"}  # by name, since importing them takes a second


def _as_tensor(content: bytes | bytearray | memoryview) -> torch.Tensor:
    if not content:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def manifest(**members: Node) -> Slice:
    text = json.dumps({"version": VERSION, **members}, separators=(",", ":"))
    return Slice(MANIFEST, _as_tensor(text.encode()))


def pickled(value: object) -> io.BytesIO:
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


class Encoder:
    """Collects in `tensors` what its nodes refer to, under names that follow the values' paths."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._names: dict[object, str] = {}

    def _store(self, tensor: torch.Tensor, path: str) -> str:
        name = stem = path.replace("\0", "\\0").encode(errors="backslashreplace").decode()
        while name in self.tensors or name in (MANIFEST, "__metadata__"):
            name = f"{stem}#{len(self.tensors)}" if name == stem else f"{name}#"
        self.tensors[name] = tensor
        return name

    def store_bytes(self, content: bytes | bytearray | memoryview, path: str) -> str:
        return self._store(_as_tensor(content), path)

    def _tensor(self, tensor: torch.Tensor, path: str) -> Node:
        view = _tensors.view_of(tensor)
        if view not in self._names:
            self._names[view] = self._store(tensor, path)
        node: dict[str, object] = {"name": self._names[view], "device": str(tensor.device)}
        if not tensor.is_contiguous():
            # An optimizer's fused kernels insist on the layout of its parameters.
            node["stride"] = torch.empty_like(tensor, device="meta").stride()
        if tensor.requires_grad:
            node["requires_grad"] = True
        return {type(tensor).__name__: node}

    def _mapping(self, value: Any, path: str) -> Node:
        items = []
        for key, item in value.items():
            below = f"{path}.{key}" if path else str(key)
            items.append([self._node(key, below), self._node(item, below)])
        node = {_KINDS[type(value)]: items}
        # A module's state has its layers' versions here, which load_state_dict() goes by.
        if hasattr(value, "_metadata"):
            return {"versioned": [node, self._node(value._metadata, f"{path}._metadata")]}
        return node

    def _items(self, value: Any, path: str) -> list[Node]:
        return [
            item if type(item) in _PLAIN else self._node(item, f"{path}.{at}" if path else str(at))
            for at, item in enumerate(value)
        ]

    def _other(self, value: Any, path: str) -> Node:
        numpy = sys.modules.get("numpy")
        is_array = numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic))
        if is_array and value.dtype.kind in "biufcmMSU" and value.dtype.itemsize:
            content = [self.store_bytes(value.tobytes(), path), value.dtype.str, value.shape]
            return {"ndarray" if type(value).__name__ == "ndarray" else "scalar": content}
        if _DISTRIBUTED & {kind.__name__ for kind in type(value).__mro__}:
            raise ValueError(
                f"{path!r} is a {type(value).__name__}, of which this rank has only a part: use "
                "torch.distributed.checkpoint with cumoor.torch.distributed.CheckpointWriter"
            )
        try:
            return {"pickle": self.store_bytes(pickled(value).getbuffer(), path)}
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            kind = type(value).__name__
            raise TypeError(f"{path!r} is a {kind}, which cannot be saved: {error}") from error

    def _node(self, value: Any, path: str) -> Node:
        kind, name = type(value), _KINDS.get(type(value))
        if kind in _PLAIN:
            return value
        if kind is list:
            return self._items(value, path)
        if name in _COLLECTIONS:
            return {name: self._items(value, path)}
        if name in _MAPPINGS:
            return self._mapping(value, path)
        if name in _SPELT:
            return {name: str(value)}
        if name in _BYTES:
            return {name: self.store_bytes(value.getvalue() if kind is io.BytesIO else value, path)}
        if kind is torch.dtype:
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, _tensors.Watched):
            return self._node(torch.Tensor.detach(value), path)
        is_tensor = kind in (torch.Tensor, torch.nn.Parameter) and _tensors.is_plain(value)
        if is_tensor and value.dtype in _tensors.SPELLINGS:
            return self._tensor(value, path)
        return self._other(value, path)

    def encode(self, value: object, path: str = "") -> Node:
        try:
            return self._node(value, path)
        except RecursionError:
            raise ValueError("the state contains itself, so it cannot be saved") from None


class Decoder:
    """Builds values from a checkpoint's manifest. No node makes it call what the file names."""

    def __init__(self, reader: Reader, placement: Placement, weights_only: bool) -> None:
        self._reader = reader
        self._placement = placement
        self._weights_only = weights_only
        self._tensors: dict[str, torch.Tensor] = {}
        self._unread: list[Slice] = []

    def _invalid(self, cause: Exception) -> FileError:
        return FileError(f"{self._reader.model.path}: its {MANIFEST} is not valid: {cause!r}")

    def manifest(self) -> dict[str, Node]:
        """Empty if the checkpoint has only tensors."""
        if MANIFEST not in self._reader.model.tensors:
            return {}
        try:
            found: dict[str, Node] = json.loads(self.read_bytes(MANIFEST))
            version = found["version"]
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise self._invalid(error) from error
        if version != VERSION:
            raise FileError(
                f"{self._reader.model.path} has state of version {version}, and this release "
                f"reads version {VERSION}: upgrade cumoor",
                errno.ENOTSUP,
            )
        return found

    def read_bytes(self, name: str) -> bytes:
        tensor = self._reader.read([self._reader.find(name)], torch.device("cpu"))[name]
        return bytes((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))

    def unpickle(self, name: str) -> object:
        def restore(storage: Any, saved_from: str) -> Any:
            return storage.to(device=self._placement(saved_from))

        file = io.BytesIO(self.read_bytes(name))
        try:
            return torch.load(file, restore, weights_only=self._weights_only)
        except (pickle.UnpicklingError, EOFError, IndexError, RuntimeError) as error:
            if not self._weights_only or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            raise UnsafeError(
                f"{self._reader.find(name)} is an object that could run any code as it loads. If "
                "you trust the checkpoint, allow its class with "
                f"torch.serialization.add_safe_globals(), or pass weights_only=False.\n{error}"
            ) from None

    def _tensor(self, node: Node) -> torch.Tensor:
        name = node["name"]
        if name not in self._tensors:
            stored, device = self._reader.find(name), self._placement(node["device"])
            shape, dtype = _tensors.shape_of(stored), _tensors.dtype_of(stored)
            if "stride" in node:
                tensor = torch.empty_strided(shape, node["stride"], dtype=dtype, device=device)
            else:
                tensor = torch.empty(shape, dtype=dtype, device=device)
            self._tensors[name] = tensor
            if not tensor.is_meta:
                self._unread.append(Slice(name, tensor))
        return self._tensors[name].detach().requires_grad_(node.get("requires_grad", False))

    def _array(self, name: str, dtype: str, shape: Collection[int]) -> Any:
        import numpy

        return numpy.frombuffer(self.read_bytes(name), str(dtype)).reshape(shape).copy()

    def _value(self, node: Node) -> Any:
        if isinstance(node, list):
            return [self._value(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self._value(content))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(self._value(content)))
        if kind in _SPELT:
            return _SPELT[kind](content)
        if kind in _BYTES:
            return _BYTES[kind](self.read_bytes(content))
        match kind:
            case "Tensor":
                return self._tensor(content)
            case "Parameter":
                tensor = self._tensor(content)
                return torch.nn.Parameter(tensor, tensor.requires_grad)
            case "versioned":
                mapping, versions = self._value(content)
                mapping._metadata = versions
                return mapping
            case "dtype" if isinstance(vars(torch).get(content), torch.dtype):
                return vars(torch)[content]
            case "ndarray":
                return self._array(*content)
            case "scalar":
                return self._array(*content)[()]
            case "pickle":
                return self.unpickle(content)
        raise ValueError(f"there is no such value as {node}")

    def decode(self, node: Node) -> Any:
        """Its tensors are read together, once all have their memory."""
        try:
            value = self._value(node)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise self._invalid(error) from error
        unread, self._unread = self._unread, []
        self._reader.fill(unread)
        return value
