# SPDX-License-Identifier: MIT
"""`cumoor run` puts this folder first on PYTHONPATH. Any version of Python may run this file."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
_this = sys.modules.pop(__name__)

try:
    if sys.version_info >= (3, 6):  # noqa: UP036
        __import__("_cumoor_hook")
finally:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# The one that this file hides takes its place, and any error in it is reported as usual.
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)
