#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time other loaders on a cached safetensors file, the way `cumoor bench load` times cumoor.

Each runs in a process of its own. A run lasts from opening the file, with PyTorch's cache
emptied, until the device is idle; making the CUDA context is not counted.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from peers import compare

Tensors = dict[str, Any]


def with_safetensors(path: str) -> Tensors:
    from safetensors.torch import load_file

    return dict(load_file(path, device="cuda:0"))


def with_instanttensor(backend: str, path: str) -> Tensors:
    from instanttensor import Backend, safe_open

    with safe_open(path, framework="pt", device=0, backend=Backend[backend]) as file:
        return dict(file.tensors())


def with_fastsafetensors(path: str) -> Tensors:
    from fastsafetensors import fastsafe_open

    with fastsafe_open(path, device="cuda:0", nogds=True) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def with_runai(path: str) -> Tensors:
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        return {name: tensor.to("cuda:0") for name, tensor in streamer.get_tensors()}


# InstantTensor's default bypasses the page cache, so its two cached backends stand for it.
PEERS: dict[str, Callable[[str], Tensors]] = {
    "safetensors.load_file": with_safetensors,
    "instanttensor (MMAP)": partial(with_instanttensor, "MMAP"),
    "instanttensor (URING_BUFFERED)": partial(with_instanttensor, "URING_BUFFERED"),
    "fastsafetensors": with_fastsafetensors,
    "runai-model-streamer": with_runai,
}


def cache(path: str) -> None:
    buffer = bytearray(16 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def rate(peer: str, path: str) -> float:
    import torch

    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    start = time.perf_counter()
    tensors = PEERS[peer](path)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    return float(sum(tensor.nbytes for tensor in tensors.values())) / seconds / 1e9


def measure(peer: str, path: str, runs: int) -> None:
    import torch

    torch.zeros(1, device="cuda:0")
    first, *later = (rate(peer, path) for _ in range(runs + 1))
    print(f"first {first:5.1f} GB/s, later {statistics.median(later):5.1f} GB/s")


if __name__ == "__main__":
    compare(__doc__, PEERS, cache, measure)
