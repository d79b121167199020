#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Replay traces on PyTorch's allocator, from C++, the way `cumoor bench pool` does on cumoor.

Each of its two modes runs in a process of its own. Every event is put on one stream.
"""

import argparse
import ctypes
import gzip
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils import cpp_extension

MODES = {"default": "expandable_segments:False", "expandable": "expandable_segments:True"}
LIMITS = (1.02, 1.05, 1.10, 1.25)


class Trace:
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
        events: list[tuple[int, int]] = []
        live: dict[str, tuple[int, int]] = {}
        spare: list[int] = []
        self.allocations = self.peak = used = 0
        for line in text.splitlines():
            kind, *words = line.split("#")[0].split() or [""]
            if kind == "a":
                live[words[0]] = (spare.pop() if spare else len(live), int(words[1]))
                events.append(live[words[0]])
                self.allocations += 1
                used += int(words[1])
                self.peak = max(self.peak, used)
            elif kind == "f":
                block, size = live.pop(words[0])
                events.append((block, -1))
                spare.append(block)
                used -= size
        events += [(block, -1) for block, _ in live.values()]
        column = ctypes.c_int64 * len(events)
        self.blocks = column(*(block for block, _ in events))
        self.sizes = column(*(size for _, size in events))

    def replay(self, library: ctypes.CDLL, cold: bool) -> float:
        if cold:
            torch.cuda.empty_cache()
        return float(library.replay(self.blocks, self.sizes, ctypes.c_size_t(len(self.sizes))))


def smallest_limit(trace: Trace, library: ctypes.CDLL) -> str:
    card = torch.cuda.mem_get_info()[1]
    try:
        for limit in LIMITS:
            torch.cuda.set_per_process_memory_fraction(min(1.0, limit * trace.peak / card))
            if trace.replay(library, cold=True) >= 0:
                return f"{limit:.2f}"
        return "none"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def measure(mode: str, library_path: str, traces: list[Path], runs: int) -> None:
    torch.cuda.init()
    library = ctypes.CDLL(library_path)
    library.replay.restype = ctypes.c_double
    for path in traces:
        trace = Trace(path)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        first = statistics.median(trace.replay(library, cold=True) for _ in range(runs))
        held = torch.cuda.max_memory_reserved() / trace.peak
        warm = statistics.median(trace.replay(library, cold=False) for _ in range(runs))
        if min(first, warm) < 0:
            print(f"{path.name:28}{mode:12}out of memory with no limit")
            continue
        print(
            f"{path.name:28}{mode:12}{held:9.3f}{1e3 * first:15.1f}"
            f"{1e9 * warm / trace.allocations:9.0f}{smallest_limit(trace, library):>16}"
        )


def build(folder: str) -> str:
    library = os.path.join(folder, "torch_replay.so")
    command = [os.environ.get("CXX", "c++"), "-O2", "-std=c++20", "-shared", "-fPIC", "-o", library]
    command.append(str(Path(__file__).with_name("torch_replay.cpp")))
    command += [f"-I{path}" for path in cpp_extension.include_paths("cuda")]
    command += [f"-L{path}" for path in cpp_extension.library_paths()]
    subprocess.run([*command, "-lc10", "-lc10_cuda"], check=True)
    return library


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        measure(args.child[0], args.child[1], args.traces, args.runs)
        return
    print(f"PyTorch {torch.__version__}; medians of {args.runs}")
    print(f"{'trace':28}{'mode':12}held/live  first pass ms  pair ns  smallest limit", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        library = build(folder)
        for mode, setting in MODES.items():
            command = [sys.executable, __file__, *sys.argv[1:], "--child", mode, library]
            subprocess.run(command, env={**os.environ, "PYTORCH_ALLOC_CONF": setting}, check=True)


if __name__ == "__main__":
    main()
