# SPDX-License-Identifier: MIT
"""Runs a program three times over, and has the three take turns.

A machine's speed drifts by more than the differences that matter here. So the three processes stay
alive together, and each in turn is asked for one short measurement.
"""

import contextlib
import os
import select
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

# With --python=off, the frameworks keep their own allocators, and only the layer is measured.
MODES = {
    "driver": [],
    "layer": ["cumoor", "run", "--python=off", "--"],
    "--pool": ["cumoor", "run", "--python=off", "--pool", "--"],
}
PATIENCE = 40  # seconds for one answer

Seconds = dict[str, float]  # by mode; a mode whose process has failed is left out
failures: list[str] = []


class Process:
    def __init__(self, command: Sequence[str], errors: int) -> None:
        self.name, self.errors, self.failed = " ".join(command), errors, False
        self.child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, bufsize=0
        )
        assert self.child.stdin and self.child.stdout
        self.input, self.output = self.child.stdin, self.child.stdout

    def fail(self, what: str) -> None:
        self.failed = True
        failures.append(self.name)
        self.child.terminate()
        # Python says why at the end, and MPI at the beginning.
        lines = os.pread(self.errors, 1 << 20, 0).decode(errors="replace").splitlines()
        print(f"FAILED: {what}: {self.name}", *lines[:5], *lines[5:][-3:], sep="\n    ")

    def send(self, request: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.input.write(f"{request}\n".encode())

    def receive(self, request: str) -> float | None:
        while not self.failed:
            if not select.select([self.output], [], [], PATIENCE)[0]:
                self.fail(f'no answer to "{request}" in {PATIENCE} s')
            elif not (line := self.output.readline()):
                self.fail(f'it ended at "{request}"')
            else:
                try:
                    return float(line.lstrip(b"\0"))  # Open MPI ends a warning with one
                except ValueError:
                    os.write(self.errors, line)  # UCX writes its warnings to standard output
        return None

    def finish(self) -> None:
        try:
            if self.child.wait(10) and not self.failed:
                self.fail(f"its status was {self.child.returncode}")
        except subprocess.TimeoutExpired:
            self.fail("it did not end")
            self.child.kill()


class Trio:
    """One program in each mode."""

    def __init__(self, processes: dict[str, Process]) -> None:
        self.processes = processes

    def measure(self, request: str, turns: int) -> Seconds:
        """The median of each mode. Each round begins with another of them."""
        samples: dict[str, list[float]] = {mode: [] for mode in MODES}
        order = list(MODES)
        for _ in range(turns):
            for mode in order:
                self.processes[mode].send(request)
                if (seconds := self.processes[mode].receive(request)) is not None:
                    samples[mode].append(seconds)
            order.append(order.pop(0))
        return {mode: statistics.median(all) for mode, all in samples.items() if len(all) == turns}


def prepare(requests: dict[Trio, str]) -> None:
    """Have all of the processes do something that is not timed, side by side."""
    asked = [(one, text) for trio, text in requests.items() for one in trio.processes.values()]
    for process, request in asked:
        process.send(request)
    for process, request in asked:
        process.receive(request)


@contextlib.contextmanager
def started(
    count: int, command: Sequence[str], launcher: Sequence[str] = ()
) -> Iterator[list[Trio]]:
    with contextlib.ExitStack() as stack:

        def start(prefix: list[str]) -> Process:
            errors = stack.enter_context(tempfile.TemporaryFile("a+b"))
            return Process([*launcher, *prefix, *command], errors.fileno())

        trios = [Trio({mode: start(MODES[mode]) for mode in MODES}) for _ in range(count)]
        processes = [process for trio in trios for process in trio.processes.values()]
        try:
            yield trios
        finally:
            for process in processes:
                process.input.close()
            for process in processes:
                process.finish()


def medians(results: Sequence[Seconds]) -> Seconds:
    modes = [mode for mode in MODES if all(mode in result for result in results)]
    return {mode: statistics.median(result[mode] for result in results) for mode in modes}
