# SPDX-License-Identifier: MIT
"""cumoor for PyTorch."""
