# SPDX-License-Identifier: MIT
"""Where the modules keep their weights.

They hold stand-ins. For the length of a pass, those of resident weights give way to plain tensors,
which cost nothing to use. A plain tensor keeps its memory alive, so one that is taken away in the
middle of an operation does no harm.
"""

import weakref
from collections.abc import Iterator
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
        self._shown: dict[Weight, list[tuple[dict[str, Any], str, torch.Tensor]]] = {}

    def add(self, weight: Weight, module: torch.nn.Module, kind: str, name: str) -> None:
        self._places.append((weight, weakref.ref(module), kind, name))

    def show(self, gradients: bool) -> None:
        """With `gradients`, not those that need one. The program may have put others there."""
        for weight, owner, kind, name in self._places if self.enabled else ():
            if weight.held is None or (module := owner()) is None:
                continue
            table = vars(module)[kind]
            stand_in = table.get(name)
            if getattr(stand_in, "_whole", None) is not weight:
                continue
            trainable = stand_in.requires_grad
            if not (gradients and trainable):
                weight.refresh()
                if weight.alias is None or weight.alias.requires_grad != trainable:
                    weight.alias = _alias_of(weight, trainable, kind == "_parameters")
                table[name] = weight.alias
                self._shown.setdefault(weight, []).append((table, name, stand_in))

    def hide(self, weight: Weight) -> None:
        alias: Any = weight.alias
        for table, name, stand_in in self._shown.pop(weight, ()):
            if not alias.reassigned and table.get(name) is alias:
                table[name] = stand_in

    def hide_all(self) -> None:
        for weight in list(self._shown):
            self.hide(weight)


@torch.inference_mode(False)
def _alias_of(weight: Weight, trainable: bool, parameter: bool) -> Alias:
    """Which kernel a product gets depends on `requires_grad`, even where no gradient is taken."""
    assert weight.held is not None
    alias = torch.Tensor._make_subclass(Alias, weight.shaped(weight.held), trainable)
    vars(alias)["_is_param"] = parameter
    return alias
