# SPDX-License-Identifier: MIT
"""A GPU job's memory, from disk to device."""

from cumoor._library import Error, OutOfMemoryError, include_dir, library_path

__all__ = ["Error", "OutOfMemoryError", "include_dir", "library_path"]
