#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Compare builds' `cumoor load` of a cached model, on 1, 2, 4, 8 and 16 CPUs.

Each load is a new process's first, and the builds take turns. A TOOL is a command, so it can also
try a setting: 'env CUMOOR_IO_SLOT=8M build/tools/cumoor'.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path


def cache(model: Path) -> None:
    """Read it here, since a build may leave out of the cache what it loads from the disk."""
    for path in model.rglob("*.safetensors") if model.is_dir() else [model]:
        with path.open("rb", buffering=0) as file:
            while file.read(16 << 20):
                pass


def rate(tool: str, cpus: list[int], model: Path) -> float:
    command = ["taskset", "-c", ",".join(map(str, cpus)), *shlex.split(tool)]
    child = subprocess.run([*command, "load", "--json", model], stdout=subprocess.PIPE, check=False)
    if child.returncode:
        sys.exit(f"compare_builds.py: {tool} could not load {model}")
    result = json.loads(child.stdout)
    return float(result["bytes"] / result["seconds"] / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tools", metavar="TOOL", nargs="+", help="the first is the baseline")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpus", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    args = parser.parse_args()
    if not args.model.exists():
        parser.error(f"there is no {args.model}")
    if min(args.runs, *args.cpus) < 1:
        parser.error("--runs and --cpus must be at least 1")

    allowed = sorted(os.sched_getaffinity(0))
    cache(args.model)
    print("GB/s (and times the first) of:", *args.tools, sep="\n  ")
    for count in args.cpus:
        if count > len(allowed):
            print(f"{count:2} CPUs: only {len(allowed)} are allowed here")
            continue
        turns = [
            [rate(tool, allowed[:count], args.model) for tool in args.tools]
            for _ in range(args.runs)
        ]
        medians = [statistics.median(rates) for rates in zip(*turns, strict=True)]
        cells = (f"{median:6.1f} ({median / medians[0]:.2f})" for median in medians)
        print(f"{count:2} CPUs:", *cells, flush=True)


if __name__ == "__main__":
    main()
