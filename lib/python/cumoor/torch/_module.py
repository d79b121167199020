# SPDX-License-Identifier: MIT
"""Loading a model's files into a torch.nn.Module."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module

from cumoor._library import Error
from cumoor._model import Stored
from cumoor.torch import _reader, _tensors, _ties
from cumoor.torch._reader import Reader
from cumoor.torch._slices import Slice

State = dict[str, Any]


def _hooked_prefixes(model: Module) -> Iterator[str]:
    """Of the names that the module's own code may rename, reshape, supply or drop as it loads."""
    if type(model).load_state_dict is not Module.load_state_dict:
        yield ""
    for name, module in model.named_modules(remove_duplicate=False):
        prefix, own = name and f"{name}.", type(module)._load_from_state_dict
        if module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks:
            yield prefix
        elif own is torch.nn.BatchNorm1d._load_from_state_dict:
            yield f"{prefix}num_batches_tracked"
        elif own is not Module._load_from_state_dict:
            yield prefix


def _without_memory(state: State) -> Iterator[str]:
    for name, tensor in state.items():
        if tensor.is_meta:
            yield f'"{name}" has no memory: call to_empty() on the module first'
        elif _tensors.is_freed(tensor):
            yield f'"{name}" has no memory: its storage has been freed'


def _misshapen(state: State, stored: dict[str, Stored]) -> Iterator[tuple[str, str]]:
    for name, tensor in state.items():
        _tensors.dtype_of(stored[name])
        here, there = list(tensor.shape), _tensors.shape_of(stored[name])
        if here != there:
            yield name, f"size mismatch for {name}: it is {here} here, and {there} in the file"


def _has_shape(name: str, value: object) -> bool:
    """The module takes the others in any shape."""
    return (
        isinstance(value, torch.Tensor)
        and not torch.nn.parameter.is_lazy(value)
        and name.rpartition(".")[2] != "_extra_state"
    )


def _misnamed(missing: Iterable[str], unexpected: Iterable[str]) -> Iterator[str]:
    """In PyTorch's words, which programs match."""
    for kind, names in (("Missing", missing), ("Unexpected", unexpected)):
        if listed := ", ".join(f'"{name}"' for name in sorted(names)):
            yield f"{kind} key(s) in state_dict: {listed}"


def _refuse(model: Module, reader: Reader, faults: Iterable[str]) -> None:
    if lines := "".join(f"\n    {fault}" for fault in faults):
        raise Error(f"cannot load {reader.model.path} into {type(model).__name__}:{lines}")


def _stored_apart(reader: Reader, state: State, ties: dict[str, str]) -> Iterator[str]:
    """The tied weights that have values of their own in the file, for which there is no place."""
    stored = reader.model.tensors
    for name, holder in ties.items():
        if name in stored:
            read = reader.read([stored[name], stored[holder]], torch.device("cpu"))
            if not _ties.agree(state[holder], state[name], read[holder], read[name]):
                yield name


def _writable_in_place(model: Module, state: State) -> State:
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    return {name: one for name, one in state.items() if id(one) in own and _tensors.is_plain(one)}


def load(
    model: Module, reader: Reader, strict: bool, device: torch.device
) -> tuple[list[str], list[str]]:
    stored, state = reader.model.tensors, model.state_dict(keep_vars=True)
    ties = {name: to for name, to in _ties.find(state, stored).items() if to in stored}
    shared = {name: one for name, one in state.items() if name in stored}
    shaped = {name: one for name, one in shared.items() if _has_shape(name, one)}
    missing = [name for name in state if name not in stored and name not in ties]
    unexpected = [name for name in stored if name not in state]
    misshapen = dict(_misshapen(shaped, stored))
    prefixes = tuple(_hooked_prefixes(model))
    hooked = {name for name in (*missing, *unexpected, *misshapen) if name.startswith(prefixes)}

    faults = [*_without_memory(shaped), *(misshapen[n] for n in misshapen if n not in hooked)]
    apart = [] if faults else list(_stored_apart(reader, state, ties))
    if strict:
        faults += _misnamed({*missing} - hooked, ({*unexpected} - hooked) | {*apart})
    _refuse(model, reader, faults)

    # Where hooks have work to do, or the order decides between tied weights, PyTorch copies.
    in_place = {} if hooked or apart else _writable_in_place(model, shared)
    reader.fill(Slice(n, one) for n, one in in_place.items() if ties.get(n) not in in_place)
    others = [stored[n] for n in stored if n not in in_place and (hooked or n in shared)]
    # This copies nothing onto itself; but it runs the module's hooks, and tells autograd.
    left = model.load_state_dict({**in_place, **reader.read(others, device)}, False)
    _reader.check_files(others)
    if hooked:
        missing = [name for name in left.missing_keys if name not in ties]
        unexpected = left.unexpected_keys
        _refuse(model, reader, _misnamed(missing, unexpected) if strict else [])
    return missing, [*unexpected, *apart]
