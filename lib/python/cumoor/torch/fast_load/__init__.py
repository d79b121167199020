# SPDX-License-Identifier: MIT
"""cumoor's reads under the usual ways to load a model. cumoor._patches leads here."""

import importlib
import importlib.util

from cumoor import _patches


def install() -> None:
    """Do what `cumoor run` does, for those of the libraries that are installed.

    It imports them. A module that has already taken `safe_open` by name keeps safetensors' own.
    """
    for name in _patches.PATCHES:
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
            _patches.patch(name)
