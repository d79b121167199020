# SPDX-License-Identifier: MIT
"""Running a module whose weights do not all fit on the GPU."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch.nn import Module, Parameter

from cumoor._library import Error
from cumoor._model import Path, Stored
from cumoor.torch import _tensors, allocator
from cumoor.torch._reader import Reader
from cumoor.torch.offload import _card, _conversions
from cumoor.torch.offload._export import export
from cumoor.torch.offload._identity import become
from cumoor.torch.offload._passes import Passes
from cumoor.torch.offload._shelf import Shelf, as_plain, tables
from cumoor.torch.offload._stand_in import MEMBERS, Source, StandIn
from cumoor.torch.offload._streamer import Streamer
from cumoor.torch.offload._weight import Weight

_Model = TypeVar("_Model", bound=Module)


@dataclass(eq=False)
class _Found:
    """A parameter or a buffer, under all of its names."""

    tensor: torch.Tensor
    names: list[str] = field(default_factory=list)
    places: list[tuple[Module, str, str]] = field(default_factory=list)
    saved: bool = False  # it is in the state_dict
    stored: Stored | None = None


def _find(model: Module) -> list[_Found]:
    found: dict[int, _Found] = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        for kind, table in tables(module):
            for name, tensor in table.items():
                if tensor is None:
                    continue
                one = found.setdefault(id(tensor), _Found(tensor))
                one.names.append(f"{prefix}.{name}" if prefix else name)
                one.saved |= name not in module._non_persistent_buffers_set
                if (module, kind, name) not in one.places:
                    one.places.append((module, kind, name))
    return list(found.values())


def _faults(found: list[_Found], reader: Reader | None, strict: bool) -> Iterator[str]:
    for one in found:
        name, shape = one.names[0], list(one.tensor.shape)
        if isinstance(one.tensor, StandIn):
            yield f'"{name}" is offloaded already'
        elif torch.nn.parameter.is_lazy(one.tensor):
            yield f'"{name}" has no shape yet: run the module once'
        elif one.stored and shape != (there := _tensors.shape_of(one.stored)):
            yield f"size mismatch for {name}: it is {shape} here, and {there} in the file"
        elif one.stored:
            _tensors.dtype_of(one.stored)
        elif one.tensor.is_meta and not one.saved:
            yield (
                f'the buffer "{name}" is on the meta device, and no file holds it: '
                "accelerate.init_empty_weights() makes a model whose buffers are real"
            )
        elif one.tensor.is_meta and not reader:
            yield f'"{name}" is on the meta device: give the path of its file'
        elif reader and one.saved and (strict or one.tensor.is_meta):
            yield f'"{name}" is not in the file'
    names = {name for one in found for name in one.names}
    for name in reader.model.tensors if reader and strict else ():
        if name not in names:
            yield f'the file has "{name}", and the model does not'


def _refuse(model: Module, faults: list[str]) -> None:
    if faults:
        shown = [*faults[:8], *([f"and {len(faults) - 8} more"] if faults[8:] else [])]
        lines = "".join(f"\n    {fault}" for fault in shown)
        raise Error(f"cannot offload the weights of {type(model).__name__}:{lines}")


def _may_leave(found: list[_Found], resident: Collection[str]) -> Iterator[_Found]:
    """Beside frozen parameters the others are being trained, and are written at each step."""
    frozen = any(
        isinstance(one.tensor, Parameter) and not one.tensor.requires_grad for one in found
    )
    for one in found:
        tensor = one.tensor
        named = any(_is_within(name, stay) for name in one.names for stay in resident)
        plain = type(tensor) in (Parameter, torch.Tensor) and tensor.layout == torch.strided
        trained = frozen and tensor.requires_grad
        flat = isinstance(one.places[0][0], torch.nn.RNNBase)  # cuDNN wants them side by side
        stays = named or trained or flat or tensor.is_quantized
        if one.saved and plain and not stays and tensor.nbytes >= _card.SMALLEST:
            yield one


def _is_within(name: str, part: str) -> bool:
    return f".{part}." in f".{name}."


def _weight_of(card: _card.Card, one: _Found, reader: Reader | None) -> Weight:
    weight = Weight(card, one.names[0], torch.empty_like(one.tensor.detach(), device="meta"))
    if not reader or not one.stored:
        weight.take_from(one.tensor)
        if isinstance(one.tensor, Parameter):  # so that the model is never held twice
            one.tensor.data = weight.on_host()
    elif weight.layout.is_contiguous() and weight.layout.dtype == _tensors.dtype_of(one.stored):
        weight.take_from_file(reader, one.stored)
    else:
        weight.take_from(reader.read([one.stored], torch.device("cpu"))[one.stored.name])
    return weight


def _put(one: _Found, tensor: torch.Tensor) -> None:
    for module, kind, name in one.places:
        vars(module)[kind][name] = tensor


def _replace(one: _Found, tensor: torch.Tensor) -> None:
    """As with to(), a parameter stays the same object, and a buffer does not."""
    if type(one.tensor) is Parameter:
        become(one.tensor, tensor, MEMBERS)
        tensor.data = tensor.new_empty(0)  # an older graph would keep the weight from being pinned
    else:
        one.tensor = tensor
        _put(one, tensor)


def _load_the_rest(staying: list[_Found], reader: Reader, to: Any) -> None:
    stored = [one for one in staying if one.stored]
    values = reader.read([one.stored for one in staying if one.stored], to)
    for one in stored:
        assert one.stored
        tensor = torch.empty_like(one.tensor.detach(), device=to)
        tensor.copy_(values.pop(one.stored.name))
        if one.tensor.is_meta:
            _replace(one, as_plain(one.tensor, tensor))
        else:
            one.tensor.data = tensor


def offload_weights(
    model: _Model,
    path: Path | None = None,
    *,
    device: _tensors.Place = "cuda",
    resident: Collection[str] = (),
    strict: bool = True,
) -> _Model:
    """Put `model` on a GPU, as to() does, and stream the weights that the GPU has no room for.

    With a `path`, the weights come from that safetensors file or folder, and the model may be on
    the meta device. `strict` is as for load_state_dict(). Modules and parameters that are named in
    `resident`, such as "lm_head", stay on the GPU as plain tensors. It returns `model`.
    """
    _card.watch_pressure(allocator.Offloading.WEIGHTS)
    card = _card.card_of(_tensors.device_of(device))
    resident = [resident] if isinstance(resident, str) else list(resident)
    reader = None if path is None else Reader(os.fspath(path))
    found = _find(model)
    for one in found if reader else ():
        assert reader
        one.stored = next(filter(None, map(reader.model.tensors.get, one.names)), None)
    names = [name for one in found for name in one.names]
    unknown = [part for part in resident if not any(_is_within(name, part) for name in names)]
    faults = [f'it has no weight in "{part}" to keep resident' for part in unknown]
    _refuse(model, [*faults, *_faults(found, reader, strict)])
    leaving = list(_may_leave(found, resident))
    _check_room(card, found, leaving)

    weights = [_weight_of(card, one, reader) for one in leaving]
    streamer = Streamer(card, weights, shelf := Shelf())
    for one, weight in zip(leaving, weights, strict=True):
        parameter = isinstance(one.tensor, Parameter)
        _replace(one, StandIn.whole(Source(streamer, weight), parameter, one.tensor.requires_grad))
        for place in one.places:
            shelf.add(weight, *place)
            _conversions.take_over(place[0])
    if reader:
        staying = [one for one in found if not isinstance(one.tensor, StandIn)]
        _load_the_rest(staying, reader, card.device)
    model.to(card.device)
    if weights:
        Passes(streamer, shelf).watch(model)
        model._register_state_dict_hook(export)
        streamer.load()
    return model


def _check_room(card: _card.Card, found: list[_Found], leaving: list[_Found]) -> None:
    """Before anything has changed."""
    if not leaving:
        return
    largest = max(leaving, key=lambda one: one.tensor.nbytes)
    size, capacity = largest.tensor.nbytes / _card.MIB, card.capacity(fresh=True) / _card.MIB
    staying = sum(one.tensor.nbytes for one in {*found} - {*leaving}) / _card.MIB
    if staying + size > capacity:
        raise torch.OutOfMemoryError(
            f'CUDA out of memory. The weight "{largest.names[0]}" has {size:,.1f} MiB, and those '
            f"that cannot be offloaded have {staying:,.1f} MiB, but {card.device} has room for "
            f"{capacity:,.1f} MiB in all. A weight must fit whole."
        )
