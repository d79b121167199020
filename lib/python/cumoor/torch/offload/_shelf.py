# SPDX-License-Identifier: MIT
"""Where the modules keep their weights.

They hold stand-ins. For the length of a pass, those of resident weights give way to plain tensors,
which cost nothing to use. A plain tensor keeps its memory alive, so one that is taken away in the
middle of an operation does no harm. A linear layer whose weight is streamed gets a shortcut.
"""

import functools
import weakref
from collections.abc import Container, Iterator
from typing import Any

import torch

from cumoor.torch.offload._weight import Weight


class Alias(torch.Tensor):
    """A plain tensor, except that writes through `data` are counted too."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    reassigned = False

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        self.reassigned = True
        torch.Tensor.data.__set__(self, value)


def tables(module: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((kind, vars(module)[kind]) for kind in ("_parameters", "_buffers"))


class Shelf:
    """It holds modules weakly, so that a model's memory goes when the model does."""

    def __init__(self) -> None:
        self.enabled = True
        self._places: list[tuple[Weight, weakref.ref[torch.nn.Module], str, str]] = []
        self._shown: list[tuple[Weight, dict[str, Any], str, torch.Tensor]] = []
        self._shortcuts: list[dict[str, Any]] = []  # the members of those that have one

    def add(self, weight: Weight, module: torch.nn.Module, kind: str, name: str) -> None:
        self._places.append((weight, weakref.ref(module), kind, name))

    def show(self, gradients: bool) -> None:
        """With `gradients`, not those that need one. The program may have put others there."""
        for weight, owner, kind, name in self._places if self.enabled else ():
            if (module := owner()) is None:
                continue
            table = module.__dict__[kind]
            stand_in = table.get(name)
            if getattr(stand_in, "_whole", None) is not weight:
                continue
            if weight.held is None:
                if type(module) is torch.nn.Linear and "forward" not in module.__dict__:
                    module.__dict__["forward"] = functools.partial(stand_in.linear, module)
                    self._shortcuts.append(module.__dict__)
                continue
            trainable, alias = stand_in.requires_grad, weight.alias
            if gradients and trainable:
                continue
            if weight.exported:
                weight.refresh()
            if alias is None or alias.requires_grad != trainable:
                alias = weight.alias = _alias_of(weight, trainable, kind == "_parameters")
            table[name] = alias
            self._shown.append((weight, table, name, stand_in))

    def hide(self, weights: Container[Weight] | None = None) -> None:
        """Those, or all. One that has been given other data is the module's from now on."""
        shown, self._shown = self._shown, []
        for entry in shown:
            weight, table, name, stand_in = entry
            if weights is not None and weight not in weights:
                self._shown.append(entry)
            elif table.get(name) is weight.alias and not getattr(weight.alias, "reassigned", True):
                table[name] = stand_in
        while weights is None and self._shortcuts:
            self._shortcuts.pop().pop("forward", None)


@torch.inference_mode(False)
def _alias_of(weight: Weight, trainable: bool, parameter: bool) -> Alias:
    """Which kernel a product gets depends on `requires_grad`, even where no gradient is taken."""
    assert weight.held is not None
    alias = torch.Tensor._make_subclass(Alias, weight.shaped(weight.held), trainable)
    vars(alias)["_is_param"] = parameter
    return alias
