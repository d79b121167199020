#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time unchanged programs that load a model onto a GPU, with and without `cumoor run`.

FOLDER must be on a disk. The models that it lacks are made there, with random weights: 14 GB.
Each row has a new process on each side, and they load in turn. A load lasts from the call, with
PyTorch's cache emptied, until the device is idle. Imports and making the CUDA context are not
counted. Both sides' tensors must have the same checksum. The first three sections are the default.

  cached   every way, on cached files: a process's first load, and the median of its later ones
  one-cpu  the same on one CPU, with smaller models
  cold     a start with nothing cached, and the next start
  more     like cached, for other pairs of a way and a model
  layer    like cached, but under `cumoor run --fast-load=off`
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from load_peers import cache


class Row(NamedTuple):
    way: str
    model: str

    def path(self, folder: Path) -> Path:
        return (
            folder / self.model / ("model.pt" if self.way == "torch.load" else "model.safetensors")
        )


def rows(model: str, *ways: str) -> list[Row]:
    return [Row(way, model) for way in ways]


USUAL = ("load_file", "safe_open", "device_map", "to")
OTHERS = rows("experts", "device_map") + rows("gpt2", "device_map")
SECTIONS = {
    "cached": rows("llama", *USUAL) + rows("small", "torch.load") + OTHERS,
    "one-cpu": rows("small", *USUAL, "torch.load", "cumoor.torch") + OTHERS,
    "cold": rows("small", *USUAL, "torch.load") + OTHERS,
    "more": rows("llama", "device_map, cast", "cumoor.torch")
    + rows("experts", "load_file", "safe_open")
    + rows("gpt2", "load_file", "to"),
    "layer": rows("llama", "device_map", "to") + OTHERS,
}
TITLES = {
    "load_file": "safetensors.torch.load_file",
    "safe_open": "safe_open and get_tensor",
    "device_map": "from_pretrained(device_map)",
    "device_map, cast": "the same, cast to float16",
    "to": 'from_pretrained().to("cuda")',
    "torch.load": "torch.load(map_location)",
    "cumoor.torch": "cumoor.torch.load_file",
}


class Side:
    """A Python with its imports done, which forks for each order."""

    def __init__(self, *prefix: str) -> None:
        command = [*prefix, sys.executable, str(Path(__file__).with_name("load_ways.py"))]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)

    def _send(self, text: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(text.encode())

    def receive(self) -> bytes:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"{self.process.args!r} has failed")

    def order(self, **order: Any) -> None:
        self._send(json.dumps({"one_cpu": False, **order}) + "\n")

    def go(self) -> Any:
        self._send("\n")
        result = json.loads(self.receive())
        self.receive()
        return result


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def prepare(sides: list[Side], row: Row, path: Path, **order: Any) -> None:
    """The processes make their contexts together, before any is timed."""
    for place, side in enumerate(sides):
        way = "load_file" if row.way == "cumoor.torch" and not place else row.way
        side.order(way=way, side=place, path=str(path), **order)
    for side in sides:
        side.receive()


def cached(sides: list[Side], row: Row, path: Path, **order: Any) -> list[Any]:
    prepare(sides, row, path, **order)
    results = [side.go() for side in sides]
    return [
        (one["times"][0], statistics.median(one["times"][1:]), one["digest"]) for one in results
    ]


def cold(sides: list[Side], row: Row, path: Path) -> list[Any]:
    prepare(sides, row, path, runs=1)
    results = []
    for side in sides:
        evict(path)
        first = side.go()
        prepare([side], row, path, runs=1)
        second = side.go()
        digest = sorted({*first["digest"], *second["digest"]})
        results.append((first["times"][0], second["times"][0], digest))
    return results


def report(row: Row, path: Path, without: Any, under: Any) -> bool:
    size = path.stat().st_size / 1e9
    cells = [
        f"{slow:10.3f}{fast:8.3f}{size / fast:6.1f}{slow / fast:6.2f}x"
        for slow, fast in zip(without[:2], under[:2], strict=True)
    ]
    same = bool(without[2] == under[2] and len(under[2]) == 1)
    label = f"{TITLES[row.way]:30}{row.model:8}{size:4.1f} GB"
    print(f"{label}{''.join(cells)}{'' if same else '  DIFFERENT'}", flush=True)
    return same


def run_section(name: str, sides: list[Side], folder: Path, runs: int) -> bool:
    first, later = ("first start", "second start") if name == "cold" else ("first load", "later")
    print(f"\n{name:45}{first:>31}{later:>31}")
    print(" " * 45 + 2 * f"{'without, s':>10}{'with':>8}{'GB/s':>6}{'gain':>7}")
    good, warm = True, set()
    for row in SECTIONS[name]:
        path = row.path(folder)
        if name == "cold":
            results = cold(sides, row, path)
        else:
            if path not in warm:
                cache(str(path))
                warm.add(path)
            results = cached(sides, row, path, runs=1 + runs, one_cpu=name == "one-cpu")
        good &= report(row, path, *results)
    return good


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*", default=["cached", "one-cpu", "cold"])
    parser.add_argument("--runs", type=int, default=1, help="of cached files, after the first")
    parser.add_argument("--scale", type=float, default=1, help="the size of models that are made")
    args = parser.parse_intermixed_args()
    if args.runs < 1 or args.scale <= 0 or not set(args.sections) <= set(SECTIONS):
        parser.error(f"--runs and --scale must be positive, and sections among {[*SECTIONS]}")
    start = time.monotonic()
    plain, under = Side(), Side("cumoor", "run", "--")
    sides = {name: [plain, under] for name in args.sections}
    if "layer" in sides:
        sides["layer"] = [plain, Side("cumoor", "run", "--fast-load=off", "--")]
    paths = {row.path(args.folder) for name in sides for row in SECTIONS[name]}
    if missing := sorted(str(path) for path in paths if not path.exists()):
        under.order(way="make", paths=missing, scale=args.scale)
        under.receive()
        under.go()
        os.sync()
    print(f"ready after {time.monotonic() - start:.0f} s")
    good = [run_section(name, sides[name], args.folder, args.runs) for name in sides]
    print(f"\n{time.monotonic() - start:.0f} s in all")
    sys.exit(not all(good))


if __name__ == "__main__":
    main()
