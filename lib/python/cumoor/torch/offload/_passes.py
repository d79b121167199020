# SPDX-License-Identifier: MIT
"""The hooks that tell a streamer where passes begin and end. Compiled code leaves them out."""

from typing import Any, NoReturn

import torch
from torch.nn import Module

from cumoor.torch.offload._shelf import Shelf, tables
from cumoor.torch.offload._stand_in import StandIn
from cumoor.torch.offload._streamer import Streamer
from cumoor.torch.offload._weight import Weight


class Passes:
    def __init__(self, streamer: Streamer, shelf: Shelf) -> None:
        self._streamer = streamer
        self._shelf = shelf
        self._within: dict[int, list[Weight]] = {}
        self._outermost: int | None = None
        self._casts_were_cached = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model with offloaded weights cannot be copied: use its state_dict()")

    def watch(self, model: Module) -> None:
        """Wrappers and generate() call the parts of a model too, so its large parts get them."""
        total = sum(weight.size for weight in self._streamer.weights)
        for module in model.modules():
            tensors = (
                one for part in module.modules() for _, t in tables(part) for one in t.values()
            )
            weights = {
                one._whole: None for one in tensors if isinstance(one, StandIn) and one._whole
            }
            share = sum(weight.size for weight in weights) / total
            if module is model or (share > 1 / 4 and self._is_stack(module)):
                self._within[id(module)] = list(weights)
                module.register_forward_pre_hook(self._enter, with_kwargs=True)
                module.register_forward_hook(self._leave, always_call=True)

    @staticmethod
    def _is_stack(module: Module) -> bool:
        """As against one of a few large layers."""
        return any(isinstance(one, torch.nn.ModuleList) for one in module.children())

    def _enter(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if torch.compiler.is_compiling() or self._outermost not in (None, id(module)):
            return
        tensors = (one for one in (*args, *kwargs.values()) if isinstance(one, torch.Tensor))
        elements = next((one.numel() for one in tensors), 0)
        self._leave(module)  # an interrupt skips the other hook
        self._outermost = id(module)
        self._streamer.begin_pass(id(module), self._within[id(module)], elements)
        # Autocast would keep a copy of every weight that it converts.
        if torch.is_autocast_enabled(self._streamer.card.device.type) and self._streamer.is_tight():
            self._casts_were_cached = torch.is_autocast_cache_enabled()
            torch.set_autocast_cache_enabled(False)

    def _leave(self, module: Module, *_: object) -> None:
        if not torch.compiler.is_compiling() and self._outermost == id(module):
            self._outermost = None
            if self._casts_were_cached:
                torch.set_autocast_cache_enabled(True)
            self._casts_were_cached = False
            with self._streamer.card.lock:
                self._shelf.hide()
