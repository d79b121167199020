# SPDX-License-Identifier: MIT
"""safetensors' ways to load. A path may also be an index, or a model's folder.

Tensors for a GPU are ready in the order of its current stream.
"""

from typing import Any

import torch

from cumoor._library import Error
from cumoor._model import Path, Stored
from cumoor.torch import _reader, _tensors, _ties
from cumoor.torch._reader import Reader
from cumoor.torch._tensors import Place


class Slice:
    """A tensor that is not read until it is indexed, and then little more than what is asked."""

    def __init__(self, reader: Reader, stored: Stored, device: torch.device) -> None:
        self._reader = reader
        self._stored = stored
        self._device = device

    def get_shape(self) -> list[int]:
        return list(self._stored.shape)

    def get_dtype(self) -> str:
        return self._stored.dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._reader.read_part(self._stored, index, self._device)


class safe_open:
    """An open model. `backend` chooses how tensors for the CPU are read."""

    _slice = Slice

    def __init__(
        self,
        filename: Path,
        framework: str = "pt",
        device: Place | None = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        if framework not in ("pt", "torch", "pytorch"):
            raise ValueError(f"this loads for PyTorch, not {framework!r}: use cumoor.load()")
        self._device = _tensors.device_of("cpu" if device is None else device)
        self._open: Reader | None = Reader(filename, backend)

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *error: object) -> None:
        """The files close once the slices, and the loads under way, have gone too."""
        self._open = None

    @property
    def _reader(self) -> Reader:
        if not self._open:
            raise Error("the file is closed")
        return self._open

    def keys(self) -> list[str]:
        return sorted(self._reader.model.tensors)

    def offset_keys(self) -> list[str]:
        return list(self._reader.model.tensors)

    def metadata(self) -> dict[str, str] | None:
        return self._reader.model.metadata() or None

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._reader.read([self._reader.model.find(name)], self._device)[name]

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return self._reader.read(self._reader.model.tensors.values(), self._device)

    def get_slice(self, name: str) -> Slice:
        return self._slice(self._reader, self._reader.model.find(name), self._device)


def load_file(
    filename: Path, device: Place = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    with safe_open(filename, "pt", device, backend=backend) as file:
        return file.get_tensors()


def _faults(state: dict[str, Any], stored: dict[str, Stored]) -> list[str]:
    faults = []
    for name, tensor in state.items():
        if name not in stored or not isinstance(tensor, torch.Tensor):
            continue
        _tensors.dtype_of(stored[name])
        shape = _tensors.shape_of(stored[name])
        # The module takes these in any shape.
        if torch.nn.parameter.is_lazy(tensor) or name.rpartition(".")[2] == "_extra_state":
            continue
        if tensor.is_meta:
            faults.append(f'"{name}" has no memory: call to_empty() on the module first')
        elif _tensors.is_freed(tensor):
            faults.append(f'"{name}" has no memory: its storage has been freed')
        elif list(tensor.shape) != shape:
            faults.append(f'"{name}" is {list(tensor.shape)} here, and {shape} in the file')
    return faults


def _overwrite(reader: Reader, tensors: dict[str, torch.Tensor]) -> None:
    direct: dict[torch.device, list[tuple[Stored, torch.Tensor]]] = {}
    for name, tensor in tensors.items():
        stored = reader.model.find(name)
        same_bytes = _tensors.is_dense(tensor) and tensor.dtype == _tensors.dtype_of(stored)
        if same_bytes and tensor.device.type in ("cpu", "cuda"):
            direct.setdefault(tensor.device, []).append((stored, tensor))
        else:
            tensor.detach().copy_(reader.read([stored], tensor.device)[name])
    for device, pairs in direct.items():
        _reader.fill(device, pairs)


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Place = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[list[str], list[str]]:
    """Load straight into `model`'s parameters and buffers, wherever they are.

    Returns the names that the file lacks, other than tied weights, and those that the model lacks.
    Names and shapes are checked before anything is written. `device` is only for what is neither a
    parameter nor a buffer.
    """
    reader = Reader(filename, backend)
    stored, state = reader.model.tensors, model.state_dict(keep_vars=True)
    ties = {name: to for name, to in _ties.find(state, stored).items() if to in stored}
    missing = [name for name in state if name not in stored and name not in ties]
    unexpected = [name for name in stored if name not in state]
    faults = _faults(state, stored)
    if strict:
        faults += [f'the file has no "{name}"' for name in missing]
        faults += [f'the module has no "{name}"' for name in unexpected]
    if faults:
        raise Error(
            "\n    ".join([f"cannot load {filename} into {type(model).__name__}:", *faults])
        )

    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    shared = [name for name in state if name in stored]
    in_place = {n: state[n] for n in shared if id(state[n]) in own and _tensors.is_plain(state[n])}
    _overwrite(reader, {n: one for n, one in in_place.items() if ties.get(n) not in in_place})
    # This copies nothing onto itself; but it runs the module's hooks, and tells autograd.
    others = [stored[name] for name in shared if name not in in_place]
    model.load_state_dict({**in_place, **reader.read(others, _tensors.device_of(device))}, False)
    return missing, unexpected
