# SPDX-License-Identifier: MIT
"""cumoor for PyTorch: its allocator, and safetensors' calls."""

# First, since under `cumoor run` this import itself needs all of cumoor.torch.allocator.
import torch  # noqa: F401

from cumoor.torch.allocator import install, installed
from cumoor.torch.load import load_file, load_model, safe_open
from cumoor.torch.save import PendingSave, commit, save_file, save_file_async, save_model

__all__ = [
    "PendingSave",
    "commit",
    "install",
    "installed",
    "load_file",
    "load_model",
    "safe_open",
    "save_file",
    "save_file_async",
    "save_model",
]
