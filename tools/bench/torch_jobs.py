#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Run real jobs on PyTorch's allocator and on cumoor. Needs transformers and torchvision.

steps     compare the bits and the time of a step
places    compare the time of a step with and without finding each block's place
limits    find the smallest memory limit under which each allocator completes the job
overflow  time the job under a limit that it just fits, and under one that it needs 1.2 times of
offload   time it with offloaded activations, where it fits and where it needs 1.2 and 2 times
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import cumoor
import torch
from cumoor import _abi
from cumoor.torch import install, offload_activations
from torch_models import JOBS

MIB = 1 << 20
ALLOCATORS = ("default", "expandable", "cumoor")
PRECISION = 0.002  # of the search, as a share of the live bytes
WARM_UP = 3  # steps

# The jobs that each mode runs unless told, and their steps.
STEPS = {
    "steps": {"gpt2": 50, "resnet50": 40, "llama": 24, "bert-streams": 30},
    "places": {"gpt2": 50, "resnet50": 40, "llama": 12, "bert": 60},
    "limits": {"bert": 60, "llama": 8, "gpt2": 12, "resnet50": 3, "bert-streams": 12},
    "overflow": {"gpt2": 40, "resnet50": 12},
    "offload": {"resnet50": 24, "gpt2": 24, "gpt2-full": 6},
}


class Runner:
    """One allocator and one job, in a process of their own."""

    def __init__(self, name: str, allocator: str, settings: dict[str, str]) -> None:
        os.environ.update(settings)
        if allocator == "cumoor":
            install()
        torch._C._accelerator_setAllocatorSettings(
            f"expandable_segments:{allocator == 'expandable'}"
        )
        self.name = name
        self.job: Any = None
        self.modes = contextlib.ExitStack()

    def start(self) -> None:
        self.job = JOBS[self.name]()
        for number in range(WARM_UP):
            self.job.step(-1 - number)

    def step(self, number: int) -> float:
        start = time.perf_counter()
        self.job.step(number)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def offload(self, on: bool) -> None:
        self.modes.close()
        if on:
            self.modes.enter_context(offload_activations())

    def find_places(self, on: bool) -> None:
        """A thread that has been given a place looks for none. The backward pass has its own."""

        def give(_: object = None) -> None:
            _abi.place_set(None if on else b"anywhere")

        give()
        leaf = torch.ones(1, device="cuda", requires_grad=True)
        leaf.register_hook(give)
        (2 * leaf).backward()

    def cost_of(self, switch: str, steps: int) -> float:
        """A step's time with a method of this class on, over that with it off (median).

        Processes differ by more than such things cost, so both are timed in this one.
        """
        self.start()
        ratios = []
        for number in range(steps):
            self.step(number)  # a new shape's first step also chooses its kernels
            times = {}
            for on in (True, False) if number % 2 else (False, True):
                getattr(self, switch)(on)
                times[on] = self.step(number)
                getattr(self, switch)(False)
            ratios.append(times[True] / times[False])
        return statistics.median(ratios)

    def moved_out(self) -> int:
        return cumoor.stats()["device_to_host_bytes"]

    def finish(self) -> tuple[str, int, int]:
        stats = torch.cuda.memory_stats()
        return (
            self.job.digest(),
            stats["requested_bytes.all.peak"],
            stats["reserved_bytes.all.peak"],
        )

    def completes(self, limit: int | None, steps: int) -> bool:
        """Run the whole job from an empty allocator."""
        self.job = None
        gc.collect()
        total = torch.cuda.mem_get_info()[1]
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        if torch.cuda.memory_reserved():
            raise RuntimeError("the last attempt has left memory behind")
        torch.cuda.set_per_process_memory_fraction(limit / total if limit else 1.0)
        try:
            self.start()
            for number in range(steps):
                self.job.step(number)
        except torch.OutOfMemoryError:
            return False
        return True

    def smallest_limit(self, live: int, steps: int) -> int:
        low, high = live, int(1.04 * live)
        while not self.completes(high, steps):
            low, high = high, live + 3 * (high - live)
        while high - low > PRECISION * live:
            middle = (low + high) // 2
            low, high = (low, middle) if self.completes(middle, steps) else (middle, high)
        return high


def serve(pipe: Connection, *args: Any) -> None:
    runner = Runner(*args)
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(runner, method)(*arguments))


class Process:
    """A Runner in a fork of this process, which never starts CUDA itself."""

    def __init__(self, name: str, allocator: str, **settings: str) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.child = context.Process(
            target=serve, args=(theirs, name, allocator, settings), daemon=True
        )
        self.child.start()
        theirs.close()


def ask(processes: Sequence[Process], method: str, *args: Any) -> list[Any]:
    for process in processes:
        process.pipe.send((method, args))
    return [process.pipe.recv() for process in processes]


def end(processes: Sequence[Process]) -> None:
    for process in processes:
        process.child.kill()
    for process in processes:
        process.child.join()


def take_turns(processes: Sequence[Process], steps: int) -> list[list[float]]:
    """Each one's time for each step. They run one at a time, on two cores, in a rotating order."""
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for process in processes:
        for thread in os.listdir(f"/proc/{process.child.pid}/task"):
            os.sched_setaffinity(int(thread), cores)
    times: list[list[float]] = [[] for _ in processes]
    for number in range(steps):
        for turn in range(len(processes)):
            which = (number + turn) % len(processes)
            times[which] += ask([processes[which]], "step", number)
    return times


def compare_steps(name: str, steps: int, copies: int) -> bool:
    """Processes differ by chance, so each allocator has several, and a step takes their median."""
    processes = [Process(name, kind) for _ in range(copies) for kind in ("default", "cumoor")]
    ask(processes, "start")
    times = take_turns(processes, steps)
    results = ask(processes, "finish")
    end(processes)
    theirs, ours = (list(map(statistics.median, zip(*times[i::2], strict=True))) for i in (0, 1))
    ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
    same = len({digest for digest, _, _ in results}) == 1
    print(
        f"{name}: {'the same bits' if same else 'DIFFERENT BITS'}; cumoor's step takes "
        f"{ratio:.4f} times PyTorch's (median), and all {steps} take {sum(ours) / sum(theirs):.4f}"
    )
    for i, kind in enumerate(("PyTorch", "cumoor")):
        means = ", ".join(f"{1e3 * statistics.mean(each):.2f}" for each in times[i::2])
        digest, live, held = results[i]
        print(f"  {kind:8} {means} ms; {live // MIB} MiB live, {held // MIB} held; {digest}")
    return same


def cost_of(name: str, switch: str, steps: int) -> float:
    process = [Process(name, "cumoor")]
    (ratio,) = ask(process, "cost_of", switch, steps)
    end(process)
    return float(ratio)


def compare_places(name: str, steps: int, _: int) -> bool:
    ratio = cost_of(name, "find_places", steps)
    print(f"{name}: with places, a step takes {ratio:.4f} times as long (median)")
    return True


def unlimited(name: str, steps: int) -> tuple[str, int]:
    """The job's digest and peak of live bytes, on PyTorch's allocator."""
    process = [Process(name, "default")]
    ask(process, "completes", None, steps)
    ((digest, live, _),) = ask(process, "finish")
    end(process)
    return digest, live


def compare_limits(name: str, steps: int, _: int) -> bool:
    live = unlimited(name, steps)[1]
    processes = [Process(name, kind) for kind in ALLOCATORS]
    limits = ask(processes, "smallest_limit", live, steps)
    end(processes)
    processes = [Process(name, kind) for kind in ALLOCATORS]
    completed = ask(processes, "completes", limits[-1], steps)
    end(processes)
    print(f"{name}: {live // MIB} MiB live at the peak")
    for kind, limit, done in zip(ALLOCATORS, limits, completed, strict=True):
        print(
            f"  {kind:10} needs {limit // MIB} MiB, {limit / live:.3f} times that; a new process "
            f"{'completes' if done else 'fails'} under {limits[-1] // MIB}"
        )
    return bool(completed[-1])


def compare_overflow(name: str, steps: int, _: int) -> bool:
    digest, live = unlimited(name, steps)
    setups = {
        "no limit": {},
        "1.05 times its live bytes": {"CUMOOR_DEVICE_LIMIT": str(int(1.05 * live))},
        "needing 1.2 times its limit": {
            "CUMOOR_DEVICE_LIMIT": str(int(live / 1.2)),
            "CUMOOR_OVERFLOW": str(live // 2),
        },
    }
    processes = [Process(name, "cumoor", **settings) for settings in setups.values()]
    ask(processes, "start")
    times = take_turns(processes, steps)
    same = {result[0] for result in ask(processes, "finish")} == {digest}
    end(processes)
    print(f"{name}: {live // MIB} MiB live; {'the same bits' if same else 'DIFFERENT BITS'}")
    for setup, each in zip(setups, times, strict=True):
        ratios = [a / b for a, b in zip(each, times[0], strict=True)]
        print(
            f"  {setup:28} {sum(each):.2f} s, {sum(each) / sum(times[0]):.2f} times as long; "
            f"median step {statistics.median(ratios):.2f}, worst {max(ratios):.2f}"
        )
    return same


def compare_offload(name: str, steps: int, _: int) -> bool:
    """A first round of the steps chooses kernels, pins memory and finds out what does not fit."""
    factors, plain = (1.2, 2), [Process(name, "cumoor")]
    ask(plain, "start")
    (first,) = take_turns(plain, steps)
    ((_digest, live, _held),) = ask(plain, "finish")
    limited = [Process(name, "cumoor", CUMOOR_DEVICE_LIMIT=str(int(live / f))) for f in factors]
    ask(limited, "offload", True)
    ask(limited, "start")
    firsts = take_turns(limited, steps)
    ask(limited, "finish")
    before = ask(limited, "moved_out")
    unlimited_times, *times = take_turns(plain + limited, steps)
    after = ask(limited, "moved_out")
    same = len({result[0] for result in ask(plain + limited, "finish")}) == 1
    end(plain + limited)
    print(
        f"{name}: {live // MIB} MiB live; a step takes {1e3 * statistics.mean(unlimited_times):.1f}"
        f" ms; {'the same bits' if same else 'DIFFERENT BITS'}"
    )
    for i, factor in enumerate(factors):
        ratios = [a / b for a, b in zip(times[i], unlimited_times, strict=True)]
        print(
            f"  needing {factor} times its limit: {sum(times[i]) / sum(unlimited_times):.2f} times "
            f"as long; median step {statistics.median(ratios):.2f}, worst {max(ratios):.2f}; "
            f"{(after[i] - before[i]) // steps // MIB} MiB out in a step; "
            f"first round {sum(firsts[i]) / sum(first):.2f}"
        )
    print(f"  where it fits: {cost_of(name, 'offload', steps):.4f} times as long (median)")
    return same


def main() -> None:
    modes = {
        "steps": compare_steps,
        "places": compare_places,
        "limits": compare_limits,
        "overflow": compare_overflow,
        "offload": compare_offload,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--job", action="append", choices=JOBS, help="this job, not the usual ones")
    parser.add_argument("--steps", type=int, help="this many, not the usual number")
    parser.add_argument("--copies", type=int, default=2, help="processes for each allocator")
    options = parser.parse_args()
    usual = STEPS[options.mode]
    good = [
        modes[options.mode](name, options.steps or usual.get(name, 30), options.copies)
        for name in options.job or usual
    ]
    sys.exit(not all(good))


if __name__ == "__main__":
    main()
