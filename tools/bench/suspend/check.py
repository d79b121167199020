# SPDX-License-Identifier: MIT
"""Suspends programs at random moments, and checks that they give the same bits as undisturbed.

A loop's rounds all start from the same state. Its first rounds are left alone, and every later one
must give their digest. While it is suspended, this process overwrites the card's free memory.
"""

import argparse
import importlib.util
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from card import GIB, MIB, Card
from process import HERE, Process, job, under

SHARED_OVERWRITE_MIB = 2048  # more than any of the loops holds


class Case(NamedTuple):
    command: list[str]
    needs: tuple[str, ...]
    loops: bool = True


LIMITED = ["env", "CUMOOR_OVERFLOW=1G", *under("--device-limit=1G")]
CASES = {
    "generate": Case([*under(), *job("generate")], ("torch", "transformers")),
    "training": Case([*under(), *job("training")], ("torch",)),
    "jax": Case([*under("--pool"), *job("jax_loop")], ("jax",)),
    "threads": Case(under("--pool"), ("nvcc",)),
    "driver": Case([*under("--pool"), *job("driver_loop")], ()),
    "overflow": Case([*LIMITED, *job("overflow")], ("torch",), False),
    "engine": Case([*under(), *job("engine")], ("torch",), False),
    "arrays": Case([*under(), *job("arrays")], ("cupy", "numba"), False),
    "own-sleep": Case([*LIMITED[2:], *job("own_sleep")], ("torch_memory_saver",), False),
}


def overwrite(card: Card, most: float) -> None:
    taken: list[int] = []
    for size in GIB, 32 * MIB, 2 * MIB:
        while most >= size:
            try:
                taken.append(card.alloc(size))
            except RuntimeError:
                break
            card.fill(taken[-1], size, 0xFF)
            most -= size
    assert taken, "the card has no free memory to overwrite"
    for address in taken:
        card.free(address)


def disturb(process: Process, card: Card, options: argparse.Namespace) -> str:
    expected, rounds, out, back = process.receive(), 0, [], []
    if process.receive() != expected:
        raise process.failure("two undisturbed rounds differ")

    def compare_rounds(more: int) -> None:
        nonlocal rounds
        for _ in range(process.answers.qsize() + more):
            if (given := process.receive()) != expected:
                raise process.failure(f"a round gave {given}, not {expected}")
            rounds += 1

    try:
        for turn in range(options.times):
            time.sleep(random.uniform(0, 0.05))
            out.append(process.cumoor("suspend"))
            if not turn and not (moved := (listing := process.listing())["suspended_bytes"]):
                raise process.failure(f"nothing has left the card: {listing}")
            overwrite(card, options.overwrite * MIB if options.side_by_side else float("inf"))
            back.append(process.cumoor("resume"))
            compare_rounds(0)
        compare_rounds(2)
        process.finish()
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        raise RuntimeError(f"after {len(back)} suspends and {rounds} rounds: {error}") from None
    return (
        f"{len(back)} suspends of {moved >> 20} MiB, and {rounds} rounds with the same bits; "
        f"medians of {statistics.median(out) * 1e3:.0f} ms out and "
        f"{statistics.median(back) * 1e3:.0f} ms back"
    )


def run(name: str, card: Card, options: argparse.Namespace) -> str:
    case, deadline = CASES[name], time.monotonic() + options.patience
    for need in case.needs:
        if not (shutil.which(need) if need == "nvcc" else importlib.util.find_spec(need)):
            return f"skipped: it needs {need}"
    with tempfile.TemporaryDirectory() as folder:
        built = [f"{folder}/{name}"] if "nvcc" in case.needs else []
        try:
            if built:
                subprocess.check_call(["nvcc", "-arch=native", HERE / f"{name}.cu", "-o", *built])
            with Process([*case.command, *built], deadline, OMP_NUM_THREADS="1") as process:
                process.started()
                said = disturb(process, card, options) if case.loops else process.receive()
                return f"passed: {said}"
        except Exception as error:  # or the other cases' results would be lost
            return f"FAILED: {type(error).__name__}: {error}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--times", type=int, default=50, help="to suspend each loop")
    parser.add_argument("--patience", type=float, default=300, help="seconds for each case")
    parser.add_argument(
        "--side-by-side",
        action="store_true",
        help="run all at once, and so overwrite only a part of the card each time",
    )
    parser.add_argument("--overwrite", type=int, default=SHARED_OVERWRITE_MIB, help="that, in MiB")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    if options.times < 1:
        parser.error("--times must be at least 1")
    card, begun, failed = Card(), time.monotonic(), False
    with ThreadPoolExecutor(len(CASES) if options.side_by_side else 1) as threads:
        names = {threads.submit(run, name, card, options): name for name in options.cases or CASES}
        for done in as_completed(names):
            print(f"{names[done]} {done.result()} [{time.monotonic() - begun:.0f} s]", flush=True)
            failed |= done.result().startswith("FAILED")
    return failed


if __name__ == "__main__":
    sys.exit(main())
