# SPDX-License-Identifier: MIT
"""With a record, `cumoor run` is the command's parent. Its caller should hardly be able to tell."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# It says its pid, and then each signal. Real-time ones queue, so none that comes twice is missed.
LISTENER = """
import os, signal
heard = {signal.SIGRTMIN, signal.SIGRTMIN + 1, signal.SIGINT, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print(os.getpid(), flush=True)
while True:
    print(int(signal.sigwait(heard)), flush=True)
"""
SOME, LAST = signal.SIGRTMIN, signal.SIGRTMIN + 1
RUN = ("run", "--record=log", "--python=off", "--")


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0]


def await_end(pid):
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as pidfd:
        assert select.select([pidfd], [], [], 20)[0], f"process {pid} is left behind"


class Run(subprocess.Popen):
    def __init__(self, *wrapper, **options):
        command = [*wrapper, *RUN, sys.executable, "-S", "-c", LISTENER]
        super().__init__(command, stdout=subprocess.PIPE, bufsize=0, **options)
        self.command = self.number()

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)

    def number(self):
        assert select.select([self.stdout], [], [], 20)[0], "the command has heard nothing"
        return int(self.stdout.readline())

    def heard(self):
        """Both take signals in the order of their numbers, so this one comes after the others."""
        self.send_signal(LAST)
        return list(iter(self.number, LAST))


@pytest.fixture
def run(cumoor):
    with Run(cumoor.path, preexec_fn=os.setpgrp) as run:
        assert run.heard() == []
        yield run


def test_it_returns_only_when_the_record_is_written(run):
    lines = Path(f"/proc/{run.command}/environ").read_bytes().split(b"\0")
    ledger = next(line for line in lines if line.startswith(b"CUMOOR_LEDGER=")).split(b":")[-1]
    keepers = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if "keeper" in (path / "comm").read_text() and ledger in (path / "maps").read_bytes():
                keepers.append(int(path.name))
    (keeper,) = keepers
    os.kill(keeper, signal.SIGSTOP)
    try:
        os.kill(run.command, signal.SIGKILL)
        await_end(run.command)
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.1)
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert run.wait() == -signal.SIGKILL
    assert json.loads(Path("log").read_text())["pid"] == run.command
    await_end(keeper)


def test_each_signal_comes_once_however_it_is_sent(run):
    run.send_signal(SOME)
    assert run.heard() == [SOME]
    os.killpg(run.pid, SOME)
    assert run.heard() == [SOME]
    run.send_signal(SOME)
    assert run.heard() == [SOME]


def test_signals_still_come_without_the_witness(run):
    (witness,) = set(children(run.pid)) - {run.command}
    assert b"cumoor" not in Path(f"/proc/{witness}/cmdline").read_bytes()
    os.kill(witness, signal.SIGKILL)
    run.send_signal(SOME)
    assert run.heard() == [SOME]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_it_ends_the_command(run, number):
    others = children(run.pid)
    run.send_signal(number)
    assert run.wait() == -number
    for pid in others:
        await_end(pid)
    assert json.loads(subprocess.check_output(["flock", "log", "cat", "log"]))["processes"] == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_it_stops_and_goes_on_with_the_command(run, send):
    send(run.pid, signal.SIGTSTP)
    assert os.WSTOPSIG(os.waitpid(run.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    assert state(run.command) == "T"
    send(run.pid, signal.SIGCONT)
    os.killpg(run.pid, SOME)
    assert run.heard() == [SOME]


def test_a_terminal_interrupts_and_hangs_up_on_the_command(cumoor):
    keyboard, terminal = pty.openpty()
    with Run("setsid", "--ctty", cumoor.path, stdin=terminal) as run:
        os.close(terminal)
        assert run.heard() == []
        os.write(keyboard, b"\x03")
        assert run.number() == signal.SIGINT and run.heard() == []
        os.close(keyboard)
        assert run.number() == signal.SIGHUP


def test_the_status_passes_through_even_if_children_are_ignored(cumoor):
    ignoring = type(cumoor)("env")
    script = "import signal; print(int(signal.getsignal(signal.SIGCHLD))); raise SystemExit(42)"
    command = "--ignore-signal=CHLD", cumoor.path, *RUN, sys.executable, "-S", "-c", script
    assert int(ignoring.run(*command, status=42).stdout) == signal.SIG_IGN
    assert "cannot run ./none" in cumoor.run(*RUN, "./none", status=127).stderr


def test_a_pipe_ends_when_the_command_closes_it(cumoor):
    command = [cumoor.path, *RUN, "sh", "-c", "exec >&-; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert select.select([run.stdout], [], [], 20)[0] and not run.stdout.read()


def test_the_first_process_of_a_container_leaves_a_record(cumoor):
    unshare, options = (
        type(cumoor)("unshare"),
        ("--map-root-user", "--pid", "--fork", "--mount-proc"),
    )
    if unshare.run(*options, "true", status=None).returncode:
        pytest.skip("this user may not make a PID namespace")
    unshare.run(*options, cumoor.path, *RUN, "sh", "-c", "kill -9 $$", status=128 + signal.SIGKILL)
    assert json.loads(Path("log").read_text())["command"][0] == "sh"
