# SPDX-License-Identifier: MIT
"""to(), half() and the like, for a module that has stand-ins.

PyTorch makes a parameter of a wrapper subclass anew even if nothing changes. That loses its hooks
and attributes, and fails while a graph or compiled code has it.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from cumoor.torch.offload._stand_in import StandIn


class _Apply:
    """One module's _apply(). It does not keep that alive, so weights go when their model does."""

    def __init__(self, module: Module) -> None:
        self._module: Callable[[], Any] = weakref.ref(module)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module has plain parameters."""
        module = self._module()
        return functools.partial, (type(module)._apply, module)

    def __call__(
        self, fn: Callable[[torch.Tensor], torch.Tensor], *args: Any, **kwargs: Any
    ) -> Any:
        module = self._module()
        table = module._parameters
        own = {name: one for name, one in table.items() if isinstance(one, StandIn)}
        with torch.no_grad():
            for stand_in in own.values():
                stand_in.data = fn(stand_in)
        table.update(dict.fromkeys(own))
        try:
            return type(module)._apply(module, fn, *args, **kwargs)
        finally:
            table.update(own)


def take_over(module: Module) -> None:
    vars(module)["_apply"] = _Apply(module)
