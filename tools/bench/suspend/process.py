# SPDX-License-Identifier: MIT
"""A program that is suspended from outside, and the lines that it answers with."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent
PREFIX = "= "  # libraries print other lines around the answers


def job(*arguments: object) -> list[str]:
    return [sys.executable, str(HERE / "jobs.py"), *map(str, arguments)]


def under(*options: str) -> list[str]:
    return ["cumoor", "run", *options, "--"]


class Process:
    """Every wait ends at `deadline`, with an error that quotes what the program has printed."""

    def __init__(self, command: Sequence[str], deadline: float, **env: str) -> None:
        self.deadline, self.log = deadline, tempfile.TemporaryFile("a+b", 0)  # noqa: SIM115
        self.answers: queue.Queue[str | None] = queue.Queue()
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | env,
            text=True,
            start_new_session=True,
        )
        threading.Thread(target=self.listen, daemon=True).start()
        self.pid = 0

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def listen(self) -> None:
        for line in self.child.stdout or ():
            if line.startswith(PREFIX):
                self.answers.put(line.removeprefix(PREFIX).strip())
        self.answers.put(None)

    def left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def failure(self, what: str) -> RuntimeError:
        lines = os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace").splitlines()
        return RuntimeError("\n    ".join([what, *(line[:200] for line in lines[-15:])]))

    def receive(self) -> str:
        try:
            answer = self.answers.get(timeout=self.left())
        except queue.Empty:
            raise self.failure("the time ran out") from None
        if answer is None:
            raise self.failure(f"it ended with status {self.child.wait()}")
        return answer

    def started(self) -> "Process":
        """Its first answer is its process ID, which need not be that of the command."""
        self.pid = int(self.receive())
        return self

    def ask(self, request: str = "") -> str:
        print(request, file=self.child.stdin, flush=True)
        return self.receive()

    def finish(self) -> None:
        assert self.child.stdin
        self.child.stdin.close()
        if status := self.child.wait(self.left()):
            raise self.failure(f"it ended with status {status}")

    def cumoor(self, *words: str) -> float:
        """Run a command of the tool on it. Returns how many seconds that took."""
        begun, command = time.perf_counter(), ["cumoor", *words, str(self.pid)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=self.left())
        if result.returncode:
            raise self.failure(f"cumoor {words[0]} failed: {result.stderr.strip()}")
        return time.perf_counter() - begun

    def listing(self) -> dict[str, Any]:
        listed = json.loads(subprocess.check_output(["cumoor", "ps", "--json"]))
        own: dict[str, Any] = next(one for one in listed["processes"] if one["pid"] == self.pid)
        return own
