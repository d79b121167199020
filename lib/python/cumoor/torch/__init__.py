# SPDX-License-Identifier: MIT
"""cumoor for PyTorch: its allocator, safetensors' calls, checkpoints and offloading."""

import importlib
from typing import TYPE_CHECKING, Any

# First, since under `cumoor run` this import itself needs all of cumoor.torch.allocator.
import torch  # noqa: F401

from cumoor.torch.allocator import install, installed

if TYPE_CHECKING:
    from cumoor.torch.load import load_file, load_model, safe_open
    from cumoor.torch.offload.activations import offload_activations
    from cumoor.torch.offload.weights import offload_weights
    from cumoor.torch.save import PendingSave, commit, save_file, save_file_async, save_model
    from cumoor.torch.state import load_state, save_state, save_state_async

__all__ = [
    "PendingSave",
    "commit",
    "install",
    "installed",
    "load_file",
    "load_model",
    "load_state",
    "offload_activations",
    "offload_weights",
    "safe_open",
    "save_file",
    "save_file_async",
    "save_model",
    "save_state",
    "save_state_async",
]


def __getattr__(name: str) -> Any:
    """Loading and saving import safetensors, which a program that only allocates should not get."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    part = "load" if name in ("load_file", "load_model", "safe_open") else "save"
    part = "state" if "_state" in name else part
    part = name.replace("_", ".") if name.startswith("offload_") else part
    return getattr(importlib.import_module(f"{__name__}.{part}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
