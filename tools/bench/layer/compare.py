#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time ordinary programs on the driver alone, under `cumoor run` and under `cumoor run --pool`.

Each figure is a median. Beside it is the driver's time divided by its own, so above 1 is faster.
It needs nvcc, and `cumoor` on the PATH. BUILD is cumoor's build folder.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turns import MODES, Seconds, failures, medians, prepare, started

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
LIBRARIES = Path(os.environ.get("BUILD", ROOT / "build")).resolve() / "lib"
FRAMEWORKS = [sys.executable, str(HERE / "frameworks.py")]
CPUS = sorted(os.sched_getaffinity(0))

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
COPY_SIZES = sorted([4 * KIB << 2 * step for step in range(10)] + [8 * MIB, 32 * MIB, 128 * MIB])
MESSAGE = 200 * MIB  # as in mpi.c

MPIRUN = "mpirun -n 2 --oversubscribe --bind-to none --mca opal_cuda_support 1"
TRANSPORTS = {
    "UCX": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
    " -x UCX_TLS=self,sm,cuda_copy,cuda_ipc",
    "smcuda": "--mca pml ob1 --mca btl self,smcuda",
}


def size_text(size: int) -> str:
    unit = (size.bit_length() - 1) // 10
    return f"{size >> 10 * unit} {'KMG'[unit - 1]}iB"


def show(label: str, seconds: Seconds, size: int = 0) -> None:
    """Print a rate if `size` bytes were moved, and otherwise a time."""
    line = f"{label:46}"
    for mode in MODES:
        if mode not in seconds:
            line += f"{'failed':>16}{'':9}"
            continue
        each = seconds[mode]
        line += f"{size / each / 1e9:11,.2f} GB/s" if size else f"{each * 1e6:13,.2f} us"
        compared = mode != "driver" and "driver" in seconds
        line += f"{seconds['driver'] / each:8.3f}x" if compared else " " * 9
    print(line.rstrip())


def on_cpus(cpus: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def compiled(path: Path, command: list[str]) -> list[str]:
    if not path.exists():
        subprocess.run([*command, "-O2", "-o", path], check=True)
    return [str(path)]


def runtime(programs: Path) -> list[str]:
    return compiled(programs / "runtime", ["nvcc", "-arch=native", str(HERE / "runtime.cu")])


def copies(programs: Path, runs: int) -> None:
    results: dict[str, Seconds] = {}
    for cpus in [count for count in (1, 4, 16) if count <= len(CPUS)]:
        with started(1, runtime(programs), on_cpus(CPUS[:cpus])) as (trio,):
            prepare({trio: f"buffers {GIB}"})
            prepare({trio: f"check {256 * MIB}"})
            for way in "in", "out":
                for size in COPY_SIZES:
                    label = f"pageable {way}, {size_text(size)}, {cpus} CPU(s)"
                    turns = runs if size > 64 * MIB else 2 * runs + 1
                    results[label] = trio.measure(f"{way} {size}", turns)
                    show(label, results[label], size)
    for mode in list(MODES)[1:]:
        both = {label: each for label, each in results.items() if {"driver", mode} <= set(each)}
        if both:
            ratio, label = min((each["driver"] / each[mode], label) for label, each in both.items())
            print(f"the worst ratio for {mode}: {ratio:.3f}x, {label}")


def cold(programs: Path, runs: int) -> None:
    """A process's first copy also pays for starting threads and pinning their memory."""
    for size in 64 * MIB, GIB:
        with started(runs, runtime(programs)) as trios:
            prepare(dict.fromkeys(trios, f"buffers {size}"))
            seconds = medians([trio.measure(f"once {size}", 1) for trio in trios])
            show(f"a process's first copy in, {size_text(size)}", seconds, size)


def allocations(programs: Path, runs: int) -> None:
    cases = [
        *[("cudaMalloc and cudaFree", "malloc", size) for size in (4 * KIB, 8 * MIB, 512 * MIB)],
        ("cudaMallocAsync and cudaFreeAsync", "async", 8 * MIB),
        *[("cudaMallocHost and cudaFreeHost", "host", size) for size in (MIB, 64 * MIB)],
    ]
    with started(1, runtime(programs)) as (trio,):
        for label, case, size in cases:
            prepare({trio: f"{case} {size}"})
            show(f"{label}, {size_text(size)}", trio.measure(f"{case} {size}", 3 * runs))
        prepare({trio: "thrust 1000000"})
        show("Thrust: make, fill and sort a million", trio.measure("thrust 1000000", 5 * runs))


def launch(programs: Path, runs: int) -> None:
    """Processes differ by where their memory happens to lie, so each mode has several."""
    with started(runs, runtime(programs)) as trios:
        prepare(dict.fromkeys(trios, "launch 1000"))
        for trio in trios:
            for process in trio.processes.values():
                if not process.failed:
                    os.sched_setaffinity(process.child.pid, CPUS[-1:])
        rounds = [[trio.measure("launch 1000", 3) for trio in trios] for _ in range(25)]
    results = [medians(column) for column in zip(*rounds, strict=True)]
    show("a launch", medians(results))
    if alone := [result["driver"] for result in results if "driver" in result]:
        print(f"the driver's {runs} process(es) differ by {max(alone) / min(alone) - 1:.1%}")


def start(programs: Path, runs: int) -> None:
    with started(1, FRAMEWORKS) as (trio,):
        prepare({trio: "start 0"})
        show("the job starts /bin/true", trio.measure("start 0", 100 * runs))

    def from_outside(prefix: list[str]) -> float:
        begun = time.perf_counter()
        subprocess.run([*prefix, "/bin/true"], check=True, stderr=subprocess.DEVNULL)
        return time.perf_counter() - begun

    rounds = [{mode: from_outside(MODES[mode]) for mode in MODES} for _ in range(5 * runs)]
    show("the job is /bin/true, with cumoor run's plan", medians(rounds))


def frameworks(programs: Path, runs: int) -> None:
    cases = []
    for module, label, case in ("torch", "tensor.cpu()", "cpu"), ("jax", "jax.device_put", "put"):
        if importlib.util.find_spec(module):
            cases.append((f"{label}, 1 GiB", f"{case} {GIB}"))
        else:
            print(f"{label} is left out: {module} is not installed")
    with started(len(cases), FRAMEWORKS) as trios:
        prepare({trio: request for trio, (_, request) in zip(trios, cases, strict=True)})
        for trio, (label, request) in zip(trios, cases, strict=True):
            show(label, trio.measure(request, runs), GIB)


def mpi_program(programs: Path) -> list[str]:
    cuda = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    folders = [f"-I{cuda}/include", f"-I{ROOT}/lib/include", f"-L{cuda}/lib64/stubs"]
    libraries = ["-lcuda", f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lcumoor"]
    return compiled(programs / "mpi", ["mpicc", str(HERE / "mpi.c"), *folders, *libraries])


def mpi(programs: Path, runs: int) -> None:
    if "opal_built_with_cuda_support:value:true" not in subprocess.getoutput(
        "ompi_info -a --parsable"
    ):
        print("MPI is left out: there is no CUDA-aware Open MPI on the PATH")
        return
    for transport, options in TRANSPORTS.items():
        with started(1, mpi_program(programs), f"{MPIRUN} {options}".split()) as (trio,):
            for memory, call in ("driver", "cuMemAlloc"), ("pool", "cumoor_alloc"):
                prepare({trio: f"{memory} 1"})
                for which, sends in ("first send", 1), ("later sends", 7):
                    seconds = trio.measure(f"{memory} {sends}", runs)
                    show(f"MPI over {transport}, {call}, {which}", seconds, MESSAGE)


def main() -> None:
    every = (copies, cold, allocations, launch, start, frameworks, mpi)
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--runs", type=int, default=3, help="quick cases get several times as many")
    parser.add_argument("--programs", type=Path, help="keep the compiled programs in this folder")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"there is no section {min(unknown)}: choose from {', '.join(sections)}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    print((" " * 46 + "".join(f"{mode:>16}{'':9}" for mode in MODES)).rstrip())
    with tempfile.TemporaryDirectory() as scratch:
        programs = (args.programs or Path(scratch)).resolve()
        programs.mkdir(parents=True, exist_ok=True)
        for name in args.sections or sections:
            begun = time.monotonic()
            sections[name](programs, args.runs)
            print(f"({name}: {time.monotonic() - begun:.0f} s)", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
