# SPDX-License-Identifier: MIT
"""Triton reads a kernel's source, and looks its names up in the module."""

import triton
import triton.language as tl


@triton.jit
def scramble(words, block: tl.constexpr):
    places = words + tl.program_id(0) * block + tl.arange(0, block)
    tl.store(places, tl.load(places) * 3 + 1)
