# SPDX-License-Identifier: MIT
"""Offloaded weights in a state_dict()."""

from typing import Any

import torch

from cumoor.torch._tensors import Watched
from cumoor.torch.offload._stand_in import StandIn


class Exported(torch.Tensor, Watched):
    """A weight's CPU tensor. A write reaches the weight only if it is counted, so all are."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def _plain(self) -> torch.Tensor:
        return torch.Tensor.detach(self)

    def detach(self) -> "Exported":
        return torch.Tensor._make_subclass(Exported, self._plain())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        torch.Tensor.data.__set__(self, value)

    def numpy(self, *, force: bool = False) -> Any:
        array = self._plain().numpy(force=force)
        array.flags.writeable = False
        return array

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return self._plain().clone()


def export(module: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    """With keep_vars=True it has the parameters themselves, which stay."""
    for name, value in state.items():
        own = isinstance(value, torch.nn.Parameter)
        if name.startswith(prefix) and isinstance(value, StandIn) and not own:
            with torch.inference_mode(False):
                state[name] = torch.Tensor._make_subclass(Exported, value.on_host())
