# SPDX-License-Identifier: MIT
"""Where the modules keep their weights.

They hold stand-ins. For the length of a pass, those of resident weights give way to plain tensors,
which cost nothing to use. A plain tensor keeps its memory alive, so one that is taken away in the
middle of an operation does no harm. A linear layer whose weight is streamed gets a shortcut.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from cumoor.torch.offload._weight import Weight

_GRAD: Any = torch.Tensor.grad


class Alias(torch.Tensor):
    """A plain tensor, except that writes through `data` are counted too."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    reassigned = any_reassigned = False
    _place: tuple[weakref.ref["Shelf"], Weight]

    def stand_in(self) -> torch.Tensor | None:
        """The parameter that it is shown for. That has the gradient of both."""
        shelf, weight = self._place
        owner = None if self.reassigned else shelf()
        return owner.stand_in_of(weight) if owner else None

    @property
    def grad(self) -> Any:
        return _GRAD.__get__(self if (other := self.stand_in()) is None else other)

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        _GRAD.__set__(self if (other := self.stand_in()) is None else other, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return as_plain(self, self.detach().clone()).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return as_plain(self, self.detach().clone())

    def pass_gradient_on(self) -> None:
        """A pass that began without gradients may turn them on."""
        if (other := self.stand_in()) is not None:
            gradient = _GRAD.__get__(self)
            _GRAD.__set__(self, None)
            other.backward(gradient, create_graph=torch.is_grad_enabled())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        self.reassigned = Alias.any_reassigned = True
        torch.Tensor.data.__set__(self, value)


def as_plain(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The `values`, as a parameter if `tensor` is one."""
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(values, tensor.requires_grad)
    return values


def tables(module: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((kind, vars(module)[kind]) for kind in ("_parameters", "_buffers"))


class _Swaps:
    """Places whose entries change for a pass. Whole columns are handled at once, for speed."""

    def __init__(self) -> None:
        self.weights: list[Weight] = []
        self.tables: list[dict[str, Any]] = []
        self.names: list[str] = []
        self.stand_ins: list[torch.Tensor] = []
        self.trainable: list[bool] = []
        self.aliases: list[Any] = []

    def add(self, weight: Weight, table: dict[str, Any], name: str) -> None:
        self.weights.append(weight)
        self.tables.append(table)
        self.names.append(name)
        self.stand_ins.append(table[name])
        self.trainable.append(table[name].requires_grad)
        self.aliases.append(weight.alias)

    def _holds(self, tensors: list[Any]) -> bool:
        return all(map(operator.is_, map(dict.get, self.tables, self.names), tensors))

    def _put(self, tensors: list[Any]) -> None:
        any(map(dict.__setitem__, self.tables, self.names, tensors))

    def are_current(self) -> bool:
        flags = map(operator.attrgetter("requires_grad"), self.stand_ins)
        whole = map(getattr, self.stand_ins, itertools.repeat("_whole"), itertools.repeat(None))
        same = list(flags) == self.trainable and list(whole) == self.weights
        return same and self._holds(self.stand_ins)

    def show(self) -> None:
        self._put(self.aliases)

    def hide(self) -> None:
        """What the program has replaced, or given other data, is the module's from now on."""
        if not Alias.any_reassigned and self._holds(self.aliases):
            self._put(self.stand_ins)
            return
        places = zip(self.tables, self.names, self.aliases, self.stand_ins, strict=True)
        for table, name, alias, stand_in in places:
            if not alias.reassigned and table.get(name) is alias:
                table[name] = stand_in


class Shelf:
    """The model's hooks own it, and the streamer does not. So all goes when the model does."""

    def __init__(self) -> None:
        self.enabled = True
        self._places: list[tuple[Weight, weakref.ref[torch.nn.Module], str, str]] = []
        self._swaps: _Swaps | None = None  # as they were last worked out
        self._linears: list[tuple[weakref.ref[torch.nn.Module], Any]] = []  # with their stand-ins
        self._gradients: bool | None = None  # that those were for
        self._shown = False
        self._shortcuts: list[dict[str, Any]] = []  # the members of those that have one

    def add(self, weight: Weight, module: torch.nn.Module, kind: str, name: str) -> None:
        self._places.append((weight, weakref.ref(module), kind, name))

    def stand_in_of(self, weight: Weight) -> torch.Tensor | None:
        with weight.card.lock:
            swaps = self._swaps
            if self._shown and swaps and weight in swaps.weights:
                return swaps.stand_ins[swaps.weights.index(weight)]
            for one, owner, kind, name in self._places:
                if one is weight and (module := owner()) is not None:
                    entry: torch.Tensor | None = vars(module)[kind].get(name)
                    if getattr(entry, "_whole", None) is weight:
                        return entry
        return None

    def _work_out(self, gradients: bool) -> _Swaps:
        swaps, self._linears, self._gradients = _Swaps(), [], gradients
        for weight, owner, kind, name in self._places:
            table = vars(module)[kind] if (module := owner()) is not None else {}
            stand_in = table.get(name)
            if stand_in is None or getattr(stand_in, "_whole", None) is not weight:
                continue
            trainable = stand_in.requires_grad
            if weight.held is None and type(module) is torch.nn.Linear:
                self._linears.append((owner, stand_in))
            elif weight.held is not None and not (gradients and trainable):
                if weight.alias is None or weight.alias.requires_grad != trainable:
                    weight.alias = _alias_of(self, weight, trainable, kind == "_parameters")
                swaps.add(weight, table, name)
        return swaps

    def show(self, gradients: bool) -> None:
        """With `gradients`, not those that need one."""
        if not self.enabled or self._shown:
            return
        if not self._swaps or gradients != self._gradients or not self._swaps.are_current():
            self._swaps = self._work_out(gradients)
        self._swaps.show()
        self._shown = True
        for owner, stand_in in self._linears:
            module, plain = owner(), not hasattr(stand_in, "_whole")
            if module is not None and not plain and "forward" not in vars(module):
                vars(module)["forward"] = functools.partial(stand_in.linear, module)
                self._shortcuts.append(vars(module))

    def hide(self) -> None:
        if self._shown and self._swaps:
            self._swaps.hide()
        self._shown = False
        while self._shortcuts:
            self._shortcuts.pop().pop("forward", None)

    def forget(self) -> None:
        """Before weights go. The rest of a pass then runs on the stand-ins."""
        self.hide()
        self._swaps, self._linears = None, []

    def mark_stale(self) -> None:
        """More could be shown."""
        self._gradients = None


@torch.inference_mode(False)
def _alias_of(shelf: Shelf, weight: Weight, trainable: bool, parameter: bool) -> Alias:
    """Which kernel a product gets depends on `requires_grad`, even where no gradient is taken."""
    assert weight.held is not None
    alias = torch.Tensor._make_subclass(Alias, weight.shaped(weight.held), trainable)
    vars(alias).update(_is_param=parameter, _place=(weakref.ref(shelf), weight))
    if trainable:
        alias.register_post_accumulate_grad_hook(Alias.pass_gradient_on)
    return alias
