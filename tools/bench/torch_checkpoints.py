#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time torch.distributed.checkpoint with cumoor's storage and with its own.

The state is a transformer's weights and AdamW's moments. Saves are timed until they are durable,
in TMPDIR or /var/tmp, which needs room for four times the state. Every load's bits are checked.
With no GPU it runs on the CPU, where only a small model makes sense: try --width 128.
"""

import argparse
import gc
import mmap
import os
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from cumoor.torch.distributed import CheckpointReader, CheckpointStager, CheckpointWriter

MIB = 1 << 20
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
QUEUES = ((4, 16 * MIB), (32, 2 * MIB))  # threads and pieces: disks differ in what they like
STEPS = 15  # before a background save, and again after it


def timed(work: Callable[[], object]) -> float:
    def now() -> float:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    gc.collect()  # or a full collection may fall in any one measurement
    start = now()
    work()
    return now() - start


def show(what: str, figure: str) -> None:
    print(f"{what:36}{figure}", flush=True)


def tensors_of(state: Any) -> Iterator[torch.Tensor]:
    if isinstance(state, torch.Tensor):
        yield state
    elif isinstance(state, dict):
        for key in sorted(state):
            yield from tensors_of(state[key])


class Job:
    def __init__(self, width: int, layers: int) -> None:
        self.words, self.batch = 16 * width, (4, width // 2)
        with torch.device(DEVICE):
            blocks = [
                torch.nn.TransformerEncoderLayer(
                    width, max(width // 128, 1), 4 * width, 0, batch_first=True, norm_first=True
                )
                for _ in range(layers)
            ]
            ends = torch.nn.Embedding(self.words, width), torch.nn.Linear(width, self.words)
            self.model = torch.nn.Sequential(ends[0], *blocks, torch.nn.LayerNorm(width), ends[1])
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self._kept: list[torch.Tensor] = []

    def step(self) -> float:
        """It reads its loss, as a job that logs does, so no queue hides a wait for the GIL."""
        start = time.perf_counter()
        words = torch.randint(self.words, self.batch, device=DEVICE)
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = torch.nn.functional.cross_entropy(self.model(words).flatten(0, 1), words.ravel())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - start

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def keep(self) -> None:
        self._kept.clear()
        self._kept += (tensor.clone() for tensor in tensors_of(self.state()))

    def time_load(self, **storage: Any) -> float:
        """It must bring back what was kept."""
        for tensor in tensors_of(self.state()):
            tensor.fill_(-1)
        seconds = timed(lambda: dcp.load(self.state(), **storage))
        for tensor, kept in zip(tensors_of(self.state()), self._kept, strict=True):
            if not torch.equal(tensor.view(torch.int32), kept.view(torch.int32)):
                raise SystemExit(f"FAILED: a load with {storage} gave other bits")
        return seconds


def link_rate(size: int) -> float:
    """Bytes a second from the device to pinned memory, at best."""
    source = torch.empty(min(size, 512 * MIB), dtype=torch.uint8, device=DEVICE)
    host = torch.empty(len(source), dtype=torch.uint8, pin_memory=DEVICE == "cuda")
    return len(source) / min(timed(lambda: host.copy_(source, True)) for _ in range(3))


def disk_rate(path: Path, size: int, threads: int, piece: int) -> float:
    """Bytes a second of O_DIRECT writes and fsync."""
    data = mmap.mmap(-1, threads * piece, mmap.MAP_PRIVATE)
    data.madvise(mmap.MADV_HUGEPAGE)
    data.write(os.urandom(piece) * threads)  # some disks are quicker with zeros
    offsets = range(0, size, piece)

    def write(thread: int) -> None:
        for offset in offsets[thread::threads]:
            os.pwrite(fd, memoryview(data)[thread * piece :][:piece], offset)

    start = time.perf_counter()
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.posix_fallocate(fd, 0, len(offsets) * piece)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, range(threads)))
    os.fsync(fd)
    os.close(fd)
    return len(offsets) * piece / (time.perf_counter() - start)


def cache(folder: Path, threads: int = 8, piece: int = 16 * MIB) -> None:
    def read(thread: int) -> None:
        buffer = bytearray(piece)
        for path in filter(Path.is_file, folder.iterdir()):
            with path.open("rb", buffering=0) as file:
                share = -(-path.stat().st_size // threads)
                for offset in range(thread * share, (thread + 1) * share, piece):
                    os.preadv(file.fileno(), [buffer], offset)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))


def rate(size: int, seconds: float) -> str:
    return f"{seconds:6.2f} s, {size / seconds / 1e9:5.2f} GB/s"


def measure_saves(job: Job, size: int, folder: Path) -> None:
    disk = max(
        disk_rate(folder / "raw" / str(threads), size // 2, threads, piece)
        for threads, piece in QUEUES
    )
    show("the disk, O_DIRECT and fsync", rate(size, size / disk))
    ours = timed(lambda: dcp.save(job.state(), storage_writer=CheckpointWriter(folder / "ours")))
    show("save, cumoor", f"{rate(size, ours)}: {size / ours / disk:.0%} of the disk")
    theirs = timed(lambda: dcp.save(job.state(), checkpoint_id=folder / "theirs"))
    show("save, PyTorch", f"{rate(size, theirs)}: cumoor is {theirs / ours:.2f} times as fast")


def measure_loads(job: Job, size: int, folder: Path) -> None:
    cache(folder / "theirs")
    theirs = job.time_load(checkpoint_id=folder / "theirs")
    show("cached load, PyTorch", rate(size, theirs))
    with ThreadPoolExecutor() as pool:
        pool.map(shutil.rmtree, [folder / "raw", folder / "theirs"])
        cache(folder / "ours")
    os.sync()
    for turn in "first", "second":
        ours = job.time_load(storage_reader=CheckpointReader(folder / "ours"))
        show(
            f"cached load, cumoor, {turn}", f"{rate(size, ours)}: {theirs / ours:.1f} times as fast"
        )


def measure_background(job: Job, size: int, folder: Path) -> None:
    """The save replaces a checkpoint, as those of a long job do."""
    link = size / link_rate(size)
    show("the link", rate(size, link))
    cold = timed(lambda: CheckpointStager().stage(job.state()))
    show("first copy, which pins the memory", rate(size, cold))
    before = [job.step() for _ in range(3 + STEPS)][3:]  # the GPU has been idle for long
    job.keep()
    writer, pending = CheckpointWriter(folder / "ours"), []
    stall = timed(lambda: pending.append(dcp.async_save(job.state(), storage_writer=writer)))
    show("background save's stall", f"{rate(size, stall)}: {stall / link:.2f} times the link's")
    during = [job.step()]
    while not pending[0].done():
        during.append(job.step())
    pending[0].result()
    after = [job.step() for _ in range(STEPS)]
    for what, steps in ("before", before), ("during", during), ("after", after):
        figures = (1000 * kind(steps) for kind in (statistics.mean, statistics.median, max))
        text = "mean {:.1f} ms, median {:.1f}, longest {:.1f}".format(*figures)
        show(f"{len(steps)} steps {what} it", text)
    slowdown = statistics.mean(during) / statistics.mean(before + after) - 1
    show("it slows steps by", f"{slowdown:.1%}")
    loaded = job.time_load(storage_reader=CheckpointReader(folder / "ours"))
    show("uncached load of it, cumoor", f"{rate(size, loaded)}: all loads had the right bits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=2048, help="a multiple of 128")
    parser.add_argument("--layers", type=int, default=18)
    args = parser.parse_args()
    if args.width < 128 or args.width % 128 or args.layers < 1:
        parser.error("--width must be a multiple of 128, and --layers at least 1")
    warnings.filterwarnings("ignore", "torch.distributed is .*unavailable")

    job = Job(args.width, args.layers)
    for _ in range(3):
        job.step()
    job.keep()
    sizes = [tensor.nbytes for tensor in tensors_of(job.state())]
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    show("the state", f"{sum(sizes) / 1e9:.2f} GB in {len(sizes)} tensors, on {name}")
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as scratch:
        folder, small = Path(scratch), {"x": torch.ones(MIB, device=DEVICE), "step": 0}
        # So that neither side's first save is timed with its imports and its threads' start.
        dcp.save(small, checkpoint_id=folder / "raw/theirs")
        dcp.save(small, storage_writer=CheckpointWriter(folder / "raw/ours"))
        for measure in measure_saves, measure_loads, measure_background:
            measure(job, sum(sizes), folder)


if __name__ == "__main__":
    main()
