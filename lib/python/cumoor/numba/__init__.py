# SPDX-License-Identifier: MIT
"""cumoor for Numba. NUMBA_CUDA_MEMORY_MANAGER=cumoor.numba selects it too."""

# First, since under `cumoor run` this import itself needs all of the module below.
import numba.cuda  # noqa: F401

from cumoor.numba.allocator import MemoryManager, install, installed

__all__ = ["MemoryManager", "install", "installed"]

_numba_memory_manager = MemoryManager
