# SPDX-License-Identifier: MIT
"""Processes that share a card, and do as they are told a line at a time."""

import copy
import subprocess
from pathlib import Path


class Tenant:
    def __init__(self, command, env, **options):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            text=True,
            errors="replace",
            **options,
        )
        self.pid, self.input, self.output = (
            self.process.pid,
            self.process.stdin,
            self.process.stdout,
        )
        self.other = None

    def sibling(self, input, output):
        """The one whose pid this one says first, and that is reached through those FIFOs."""
        assert self.receive() == 0
        other = copy.copy(self)
        other.pid, other.input, other.output = int(self.remark), open(input, "w"), open(output)  # noqa: SIM115
        self.other = other
        return other

    def send(self, line):
        print(line, file=self.input, flush=True)

    def receive(self):
        """Its result, which is 0 for success. What else it said is then in `remark`."""
        answer = self.output.readline()
        assert answer, f"{self.process.args} ended with {self.process.wait()}"
        result, _, self.remark = answer.rstrip("\n").partition(" ")
        return int(result)

    def tries(self, line):
        self.send(line)
        return self.receive()

    def does(self, *lines):
        for line in lines:
            assert self.tries(line) == 0, f"{line}: {self.remark}"
        return self

    def sockets(self):
        """The names of its control channel."""
        rows = map(str.split, Path("/proc/net/unix").read_text(errors="replace").splitlines())
        prefix = f"@cumoor-control1-{self.pid}-"
        return {"\0" + row[-1][1:] for row in rows if row[-1].startswith(prefix)}

    def end(self):
        if self.other:
            self.other.input.close()
            self.other.output.close()
        self.process.communicate(timeout=60)
        return self.process.returncode
