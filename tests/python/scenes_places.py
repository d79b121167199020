# SPDX-License-Identifier: MIT
"""Which line of a PyTorch script holds the memory."""

import os

import cumoor
import pytest
import torch
from outside import device_when, here, ranking
from package import label
from props import MIB, empty
from scenes import setup


@setup(CUMOOR_DEVICE_LIMIT="128M")
def scene_a_leak_is_found_from_outside():
    history = []
    with cumoor.tag("weights"):
        # The allocation is several frames deep in torch, and on this line.
        layer, built = torch.nn.Linear(2048, 2048, False, "meta").to_empty(device="cuda"), here()
    for _ in range(10):
        empty(32 * MIB)
        history.append(torch.empty(4 * MIB, dtype=torch.uint8, device="cuda"))
        leak = here(-1)
    wanted = [(leak, 40, 10), (built, 16, 1)]
    device = device_when(os.getpid(), lambda device: ranking(device) == wanted)
    assert (device["blocks"][0]["tag"], device["blocks"][0]["place"]) == ("weights", built)
    with pytest.raises(torch.OutOfMemoryError) as refusal:
        empty(100 * MIB)
    assert f"Largest places: 40.0 MiB from {leak}, 16.0 MiB from {built}." in str(refusal.value)
    del layer


def scene_a_backward_pass_has_its_thread_or_else_its_line():
    for threads in True, False:
        leaf, gradient = (torch.empty(MIB, device="cuda") for _ in range(2))
        with cumoor.tag("step"), torch.autograd.set_multithreading_enabled(threads):
            # The gradient is still ours, so the pass makes a copy of it.
            leaf.requires_grad_().backward(gradient)
            wanted = ("", "(thread pt_autograd_0)") if threads else ("step", here(-1))
        assert label(leaf.grad.data_ptr()) == wanted
