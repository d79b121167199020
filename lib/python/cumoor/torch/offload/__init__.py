# SPDX-License-Identifier: MIT
"""Keeping weights and activations off the GPU, as far as its limit requires."""
