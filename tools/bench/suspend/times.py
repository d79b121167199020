# SPDX-License-Identifier: MIT
"""Times suspending and resuming, on an idle card.

out-and-back: cumoor, the driver's checkpoint calls, and torch-memory-saver if it is installed.
turns: two models that do not fit the card together. Where the host has no room for both, they are
smaller, and this process takes the rest of the card.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import mmap
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from card import GIB, Card
from process import Process, job, under

PATIENCE = 300  # seconds
CARD_SHARE, HOST_SHARE = 0.52, 0.35  # for each model that takes turns
Times = list[tuple[float, float]]  # out and back, for each run


def timed(action: Callable[[], object]) -> float:
    begun = time.perf_counter()
    action()
    return time.perf_counter() - begun


def measure(
    name: str, holder: Process, out: Callable[[], object], back: Callable[[], object], runs: int
) -> Times:
    times = []
    holder.started().ask()
    for run in range(runs):
        times.append((timed(out), timed(back)))
        if holder.ask() != "True":
            raise holder.failure(f"the contents have changed under {name}")
        print(f"{name:20} run {run + 1}: {times[-1][0]:5.2f} s out, {times[-1][1]:5.2f} s back")
    return times


def by_cumoor(gib: int, runs: int) -> Times:
    with Process([*under("--pool"), *job("hold", gib)], time.monotonic() + PATIENCE) as holder:
        out, back = (lambda: holder.cumoor("suspend")), (lambda: holder.cumoor("resume"))
        return measure("cumoor", holder, out, back, runs)


def by_driver(card: Card, gib: int, runs: int) -> Times:
    def out() -> None:
        card.call("cuCheckpointProcessLock", holder.pid, None)
        card.call("cuCheckpointProcessCheckpoint", holder.pid, None)

    def back() -> None:
        # A restore that finds the card full is stuck for good.
        if card.available() < (gib + 4) * GIB:
            raise RuntimeError("the card has too little room for the driver to restore safely")
        card.call("cuCheckpointProcessRestore", holder.pid, None)
        card.call("cuCheckpointProcessUnlock", holder.pid, None)

    with Process(job("hold", gib), time.monotonic() + PATIENCE) as holder:
        return measure("the driver", holder, out, back, runs)


def by_saver(gib: int, runs: int) -> Times:
    with Process(job("hold_in_saver", gib), time.monotonic() + PATIENCE) as holder:
        out, back = (lambda: holder.ask("pause")), (lambda: holder.ask("resume"))
        return measure("torch-memory-saver", holder, out, back, runs)


def fresh_memory_rate(gib: int) -> float:
    """GB/s at which this machine gives a process new memory, which bounds a suspend."""
    memory = mmap.mmap(-1, gib * GIB, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    start, piece = ctypes.addressof(ctypes.c_char.from_buffer(memory)), 32 << 20
    pieces = range(start, start + len(memory), piece)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        seconds = timed(lambda: list(pool.map(lambda at: ctypes.memset(at, 0, piece), pieces)))
    return len(memory) / seconds / 1e9


def out_and_back(card: Card, gib: int, runs: int, peer_runs: int) -> None:
    def medians(times: Times) -> tuple[float, ...]:
        return tuple(statistics.median(column) for column in zip(*times, strict=True))

    def compare(name: str, theirs: Times) -> None:
        for which, (a, b) in {
            "the first time": (theirs[0], ours[0]),
            "in the median": (medians(theirs), medians(ours)),
        }.items():
            print(f"{gib} GiB, {which}: {a[0] / b[0]:.1f} times as fast as {name} out, ", end="")
            print(f"and {a[1] / b[1]:.1f} times back")

    ours = by_cumoor(gib, runs)
    print(f"new host memory comes at {fresh_memory_rate(gib):.1f} GB/s")
    compare("the driver", by_driver(card, gib, peer_runs))
    if importlib.util.find_spec("torch_memory_saver"):
        compare("torch-memory-saver", by_saver(gib, max(peer_runs, 2)))
    else:
        print("torch-memory-saver is not installed")


def turns(gib: float, runs: int) -> None:
    command, deadline = [*under(), *job("serve", gib)], time.monotonic() + PATIENCE
    with Process(command, deadline) as waiting, Process(command, deadline) as running:
        expected = {waiting: waiting.started().ask()}
        waiting.cumoor("suspend")
        expected[running] = running.started().ask()
        with contextlib.suppress(RuntimeError):
            waiting.cumoor("resume")
        if waiting.listing()["state"] != "suspended":
            raise RuntimeError(f"two models of {gib:.1f} GiB fit the card together")
        for run in range(runs):
            out, back = running.cumoor("suspend"), waiting.cumoor("resume")
            waiting, running, begun = running, waiting, time.perf_counter()
            if running.ask() != expected[running]:
                raise running.failure("a model's answer has changed")
            answer = time.perf_counter() - begun
            print(
                f"switch {run + 1} between models of {gib:.1f} GiB: {out + back + answer:.2f} s "
                f"({out:.2f} out, {back:.2f} back, {answer:.2f} to the same answer)"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["out-and-back", "turns"])
    parser.add_argument("--gib", type=int, help="not 16, or for turns 52%% of the card")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-runs", type=int, help="fewer for the driver, which is slow")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    options, card = parser.parse_args(), Card()
    if options.what == "turns":
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        gib = options.gib or min(CARD_SHARE * card.available(), HOST_SHARE * host) / GIB
        if (rest := card.available() - int(gib * GIB / CARD_SHARE)) > GIB:
            card.alloc(rest)
        turns(gib, options.runs)
    else:
        out_and_back(card, options.gib or 16, options.runs, options.peer_runs or options.runs)


if __name__ == "__main__":
    main()
