# SPDX-License-Identifier: MIT
"""PyTorch's current stream on a GPU, in cumoor's terms."""

from typing import NamedTuple

import torch

from cumoor import _device


class Queue(NamedTuple):
    device: _device.Device
    stream: int


def queue_of(device: torch.device) -> Queue | None:
    """The calling thread's current stream there, if `device` is a GPU."""
    if device.type != "cuda":
        return None
    stream = torch.cuda.current_stream(device).cuda_stream
    return Queue(_device.of_ordinal(device.index), stream)
