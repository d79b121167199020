# SPDX-License-Identifier: MIT
"""cumoor for CuPy."""

# First, since under `cumoor run` this import itself needs all of the module below.
import cupy  # noqa: F401

from cumoor.cupy.allocator import MemoryPool, PinnedMemoryPool, install, installed

__all__ = ["MemoryPool", "PinnedMemoryPool", "install", "installed"]
