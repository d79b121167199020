#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time a Llama whose weights are 1.6 and 4 times the limit. Needs transformers and accelerate.

pinned     offload_weights(), against the unlimited time and the link's
fits       offload_weights() with room for all, against the plain model
file       from a file that is read with O_DIRECT, as one too large to cache is, with 2 GiB pinned
peers      accelerate's CPU offload, plain and under `cumoor run`
diffusers  its group offloading, if it is installed

The model's file takes 13.5 GB in TMPDIR or /var/tmp.
"""

import argparse
import importlib.util
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MIB = 1 << 20
PARTS = ("fits", "pinned", "peers", "diffusers", "file")
FACTORS = (1.6, 4)
WORKS = ("decode", "prefill")
PASSES = 6  # twice, since attention makes a plan for each new length, which is not to be timed
FROM_FILE = {"CUMOOR_PINNED_LIMIT": "2G", "CUMOOR_DIRECT": "always"}
LAYER_BYTES, OTHER_BYTES = 404_766_720, 524_296_192  # known ahead, so that all start at once


class Worker:
    def __init__(self, folder: str, *options: str, plain: bool = False, settings: Any = ()) -> None:
        command = [sys.executable, str(Path(__file__).with_name("offload_worker.py")), folder]
        self.child = subprocess.Popen(
            command if plain else ["cumoor", "run", *options, "--", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | dict(settings),
        )

    def ask(self, *call: object) -> Any:
        assert self.child.stdin and self.child.stdout
        print(json.dumps(call), file=self.child.stdin, flush=True)
        if not (answer := self.child.stdout.readline()):
            raise RuntimeError(f"a worker failed in {call}")
        return json.loads(answer)

    def end(self) -> None:
        self.child.kill()
        self.child.wait()


def disk_rate(path: str, size: int, threads: int, piece: int) -> float:
    """Bytes a second of O_DIRECT reads."""
    memory = mmap.mmap(-1, threads * piece, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(bytes(len(memory)))
    offsets = range(0, size, piece)

    def read(thread: int) -> None:
        for offset in offsets[thread::threads]:
            os.preadv(fd, [memoryview(memory)[thread * piece :][:piece]], offset)

    fd, start = os.open(path, os.O_RDONLY | os.O_DIRECT), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    os.close(fd)
    return len(offsets) * piece / (time.perf_counter() - start)


class Comparison:
    def __init__(self, folder: str, layers: int, parts: list[str]) -> None:
        self.file = f"{folder}/model.safetensors"
        self.size = layers * LAYER_BYTES + OTHER_BYTES
        self.ours: dict[tuple[float, str], float] = {}
        self.good = True
        self.workers = {"unlimited": Worker(folder)}
        for factor in FACTORS:
            limit = f"--device-limit={int(self.size / factor)}"
            for part, more in ("pinned", {}), ("file", FROM_FILE):
                if part in parts:
                    self.workers[f"{part} {factor}"] = Worker(folder, limit, settings=more)
        if "peers" in parts:
            self.workers["accelerate"] = Worker(folder, plain=True)
            self.workers["accelerate under cumoor run"] = Worker(folder)
        if "diffusers" in parts:
            self.workers["diffusers"] = Worker(folder, plain=True)
        first = self.workers["unlimited"]
        assert first.ask("create", layers) == self.size
        self.link = first.ask("link")
        self.unlimited = {work: first.ask("measure", work, PASSES, PASSES) for work in WORKS}
        print(f"{self.size / 1e9:.1f} GB of weights; the link has {self.link / 1e9:.1f} GB/s")
        for work, result in self.unlimited.items():
            print(f"{work}, unlimited: {1e3 * result['seconds']:.1f} ms")

    def bits(self, work: str, result: dict[str, Any], ours: bool = True) -> str:
        same = result["bits"] == self.unlimited[work]["bits"]
        self.good &= same or not ours
        return "the same bits" if same else "DIFFERENT BITS"

    def fits(self) -> None:
        for work, count, rounds in ("decode", 4, 30), ("prefill", 2, 6):
            ratio, same = self.workers["unlimited"].ask("fitting", work, count, rounds)
            self.good &= same
            print(f"{work}, fitting: {ratio:.4f} times the plain model's; same bits: {same}")

    def pinned(self) -> None:
        for factor in FACTORS:
            worker = self.workers[f"pinned {factor}"]
            worker.ask("offload")
            for work in WORKS:
                result, free = worker.ask("measure", work, PASSES, PASSES), self.unlimited[work]
                cannot_stay = self.size + free["other_bytes"] - self.size / factor
                bound = max(free["seconds"], cannot_stay / self.link)
                self.ours[factor, work] = seconds = result["seconds"]
                rate = result["host_to_device_bytes"] / result["host_to_device_ns"]
                moved = result["host_to_device_bytes"] / result["passes"]
                print(
                    f"{work} at {factor}: {1e3 * seconds:.1f} ms, {seconds / bound:.2f} times the "
                    f"bound; {moved / 1e9:.2f} GB moved of {cannot_stay / 1e9:.2f} that cannot "
                    f"stay, at {rate:.1f} GB/s; {self.bits(work, result)}"
                )
            worker.end()

    def _peer(self, name: str, factors: tuple[float, ...]) -> None:
        for work in WORKS:
            result = self.workers[name].ask("measure", work, 1, 1)
            seconds, known = result["seconds"], [one for one in factors if (one, work) in self.ours]
            gains = [f"{seconds / self.ours[one, work]:.1f} times ours at {one}" for one in known]
            said = "; ".join([*gains, self.bits(work, result, ours=False)])
            print(f"{work}, {name}: {1e3 * seconds:.0f} ms; {said}")

    def peers(self) -> None:
        """Their room for weights is the whole limit, which is more than ours."""
        for name in "accelerate", "accelerate under cumoor run":
            for factor in FACTORS:
                self.workers[name].ask("accelerate", int(self.size / factor))
                self._peer(name, (factor,))
            self.workers[name].end()

    def diffusers(self) -> None:
        if importlib.util.find_spec("diffusers"):
            self.workers["diffusers"].ask("diffusers")
            self._peer("diffusers", FACTORS)
        else:
            print("diffusers is not installed")
        self.workers["diffusers"].end()

    def from_file(self) -> None:
        size = min(self.size // MIB * MIB - 16 * MIB, 4096 * MIB)
        disk = max(disk_rate(self.file, size, *queue) for queue in ((4, 16 * MIB), (32, 2 * MIB)))
        print(f"the disk reads {disk / 1e9:.2f} GB/s")
        for factor in FACTORS:
            worker = self.workers[f"file {factor}"]
            worker.ask("offload")
            for work in WORKS:
                result = worker.ask("measure", work, int(work == "prefill"), 1)
                rate = result["file_to_device_bytes"] / result["passes"] / result["seconds"]
                print(
                    f"{work} at {factor} from the file: {1e3 * result['seconds']:.0f} ms, "
                    f"{rate / 1e9:.2f} GB/s, {rate / disk:.0%} of the disk; "
                    f"{self.bits(work, result)}"
                )
            worker.end()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="these, not all")
    parser.add_argument("--layers", type=int, default=32)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    parts = options.parts or list(PARTS)
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        comparison = Comparison(folder, options.layers, parts)
        for part in parts:
            try:
                getattr(comparison, "from_file" if part == "file" else part)()
            except RuntimeError as error:  # or the other parts' results would be lost
                print(f"FAILED: {part}: {error}")
                comparison.good = False
        for worker in comparison.workers.values():
            worker.end()
    sys.exit(not comparison.good)


if __name__ == "__main__":
    main()
