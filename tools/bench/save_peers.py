#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time other writers on a model in device memory, the way `cumoor bench save` times cumoor.

Each runs in a process of its own. A run lasts from the call until a new file in TMPDIR or
/var/tmp has been through fsync. Host memory is how far the runs raise the resident set.
"""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from peers import compare

Tensors = dict[str, Any]


def with_safetensors(tensors: Tensors, path: str) -> None:
    from safetensors.torch import save_file

    save_file(tensors, path)


def with_torch(tensors: Tensors, path: str) -> None:
    import torch

    torch.save(tensors, path)


PEERS: dict[str, Callable[[Tensors, str], None]] = {
    "safetensors.save_file": with_safetensors,
    "torch.save": with_torch,
}


def fsync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def process_mib(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def rate(peer: str, tensors: Tensors, folder: str) -> float:
    path = os.path.join(folder, "copy")
    start = time.perf_counter()
    PEERS[peer](tensors, path)
    fsync(path)
    seconds = time.perf_counter() - start
    os.unlink(path)
    fsync(folder)
    return float(sum(tensor.nbytes for tensor in tensors.values())) / seconds / 1e9


def measure(peer: str, path: str, runs: int) -> None:
    from safetensors.torch import load_file

    tensors = load_file(path, device="cuda:0")
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    before = process_mib("VmRSS:")
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        median = statistics.median(rate(peer, tensors, folder) for _ in range(runs))
    print(f"{median:5.2f} GB/s, {process_mib('VmHWM:') - before:6.0f} MiB of host memory")


if __name__ == "__main__":
    compare(__doc__, PEERS, fsync, measure)
