# SPDX-License-Identifier: MIT
"""`cumoor suspend`, `resume` and Ctrl-Z, on a card of the stand-in driver, which has 4 GiB."""

import errno
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BUILD
from sleepers import SLEEPER, Sleeper, standin_card, until
from tenants import Tenant

HOLD = struct.pack("QQ", 5, 0)
HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include/cuda.h"
# The card less its contexts and a few MiB.
NEARLY_ALL = {1: 3960, 2: 3860, 4: 3728}
# These take a stream, but queue nothing that touches memory.
HARMLESS = re.compile(
    r"cuStream(Get|Query|IsCapturing|CopyAttributes|UpdateCaptureDependencies)|cuEventRecord"
)

pytestmark = pytest.mark.skipif(not SLEEPER.exists(), reason="the build lacks CUDA's headers")


@pytest.fixture
def start(cumoor, tmp_path):
    started = []

    def start_one(*options, program=SLEEPER, layer="pool", **env):
        command = [cumoor.path, "run", "--layer", layer, *options, "--", program]
        kind = Sleeper if program == SLEEPER else Tenant
        started.append(kind(command, {**os.environ, **standin_card(tmp_path), **env}))
        return started[-1]

    yield start_one
    for process in started:
        process.process.kill()
        process.end()


@pytest.fixture
def job(tmp_path):
    return {"SLURM_JOB_ID": f"{os.getpid()}{len(str(tmp_path))}"}


def fill_card(start, sleepers=1):
    tenant = start(program=BUILD / "tests/preload/tenant", layer="on")
    return tenant.does(f"plain {NEARLY_ALL[sleepers]}")


def states(cumoor, *sleepers):
    shown = {process["pid"]: process["state"] for process in cumoor.json("ps")["processes"]}
    return [shown[sleeper.pid] for sleeper in sleepers]


def test_another_process_gets_the_card_and_the_bytes_come_back(start, cumoor):
    sleeper = start().does("fill 32", "work", "fork")
    pid = str(sleeper.pid)
    assert cumoor.run("suspend", pid).stdout.endswith("suspended: 32.0 MiB has left the card\n")
    assert cumoor.run("suspend", pid).stdout == f"process {pid} is suspended\n"
    (shown,) = (process for process in cumoor.json("ps")["processes"] if process["pid"] == int(pid))
    assert (shown["reserved_bytes"], shown["suspended_bytes"]) == (0, 32 << 20)
    assert re.search(rf"{pid} .*\n +suspended: 32.0 MiB .*off the card", cumoor.run("ps").stdout)
    tenant = fill_card(start)
    assert "32.0 MiB" in cumoor.fails("resume", pid)
    assert states(cumoor, sleeper) == ["suspended"]
    with subprocess.Popen(
        [cumoor.path, "resume", "--wait", pid], stdout=subprocess.PIPE
    ) as waiting:
        tenant.does("free")
        assert b"is running: 32.0 MiB" in waiting.stdout.read()
    assert cumoor.run("resume", pid).stdout == f"process {pid} is running\n"
    sleeper.goes_on().does("check")


def test_ranks_are_suspended_together_though_one_is_ahead(start, cumoor, job):
    ranks = [start(**job).does("fill 32", f"rank {rank}") for rank in range(2)]
    for _ in range(3):
        ranks[1].goes_on()
        assert len(cumoor.run("suspend", "--job", *job.values()).stdout.splitlines()) == 2
        assert states(cumoor, *ranks) == ["suspended"] * 2
        cumoor.run("resume", "--job", *job.values())
    for rank in ranks:
        rank.does("check")


def test_a_job_includes_a_rank_that_has_only_just_got_its_memory(start, cumoor, job):
    ranks = [start(**job) for _ in range(2)]
    for rank in ranks:
        rank.does("fill 4")
    assert len(cumoor.run("suspend", "--job", *job.values()).stdout.splitlines()) == 2


def test_a_rank_whose_peer_has_stopped_times_out(start, cumoor):
    ranks = [start().does("fill 4", f"rank {rank}") for rank in range(2)]
    cumoor.run("suspend", str(ranks[1].pid))
    complaint = cumoor.fails("suspend", "--timeout", "1", str(ranks[0].pid))
    assert f"after 1.0 s: process {ranks[0].pid}" in complaint and "collective" in complaint
    cumoor.run("resume", str(ranks[1].pid))
    for rank in ranks:
        rank.goes_on()
    for rank in ranks:
        rank.does("check")


def test_one_that_cannot_move_out_undoes_the_others(start, cumoor, tmp_path):
    meminfo = tmp_path / "root/proc/meminfo"
    meminfo.parent.mkdir(parents=True)
    meminfo.write_text("MemTotal: 16777216 kB\nMemAvailable: 1024 kB\n")
    first = start().does("fill 32", "work")
    second = start(CUMOOR_SYSROOT=str(tmp_path / "root")).does("fill 32", "work")
    assert f"process {second.pid}: " in cumoor.fails("suspend", str(first.pid), str(second.pid))
    assert states(cumoor, first, second) == ["running"] * 2
    for sleeper in first, second:
        sleeper.goes_on().does("check")


def test_one_that_finds_no_room_leaves_all_suspended(start, cumoor):
    sleepers = [start().does("fill 32", "work") for _ in range(2)]
    pids = [str(sleeper.pid) for sleeper in sleepers]
    cumoor.run("suspend", *pids)
    tenant = fill_card(start, 2)
    assert f"process {pids[1]}: " in cumoor.fails("resume", *pids)
    assert states(cumoor, *sleepers) == ["suspended"] * 2
    tenant.does("free")
    cumoor.run("resume", *pids)
    for sleeper in sleepers:
        sleeper.goes_on().does("check")


def test_a_job_that_waits_for_room_keeps_none_from_another(start, cumoor):
    """There is room for 48 MiB: for the first half of the large job, or for all of the small."""
    large, small = ([start().does(f"fill {mib}", "work") for _ in range(2)] for mib in (32, 16))
    large_pids, small_pids = ([str(sleeper.pid) for sleeper in job] for job in (large, small))
    cumoor.run("suspend", *large_pids, *small_pids)
    tenant = fill_card(start, 4)
    with subprocess.Popen([cumoor.path, "resume", "--timeout=60", *large_pids]) as waiting:
        try:
            until(lambda: states(cumoor, *large) != ["suspended"] * 2)
            cumoor.run("resume", "--timeout", "20", *small_pids)
        finally:
            tenant.does("free")
    assert waiting.returncode == 0
    for sleeper in *large, *small:
        sleeper.goes_on().does("check")


def hold(sleeper):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.connect(*sleeper.sockets())
        client.send(HOLD)
        assert client.recv(4096) and client.recv(4096)


def test_a_hold_lapses_when_its_command_has_gone(start):
    sleeper = start().does("fill 4", "work")
    hold(sleeper)
    sleeper.does("check")


def test_overflow_leaves_the_room_that_the_jobs_next_process_waits_for(start, cumoor):
    first = start(CUMOOR_OVERFLOW="1G").does("fill 2")
    tenant = fill_card(start)
    first.does("fill 128")

    def overflow():
        (shown,) = (each for each in cumoor.json("ps")["processes"] if each["pid"] == first.pid)
        return sum(device["overflow_bytes"] for device in shown["devices"])

    until(overflow)
    hold(first)
    tenant.does("free")
    for _ in range(8):
        time.sleep(0.25)
        hold(first)
    assert overflow()


def test_a_command_that_is_killed_at_any_request_harms_nothing(start, cumoor):
    sleepers = [start().does("fill 16", "work") for _ in range(2)]
    pids = [str(sleeper.pid) for sleeper in sleepers]
    for verb in "suspend", "resume":
        for after_ms in range(4, 64, 12):
            subprocess.run(["timeout", "-sKILL", str(after_ms / 1000), cumoor.path, verb, *pids])
            cumoor.run("resume" if verb == "suspend" else "suspend", *pids)
    cumoor.run("resume", *pids)
    for sleeper in sleepers:
        sleeper.goes_on().does("check")


def test_it_answers_other_requests_while_it_is_suspended(start, cumoor):
    sleeper = start().does("fill 32", "work")
    cumoor.run("suspend", str(sleeper.pid))
    cumoor.run("trim", str(sleeper.pid))
    assert fill_card(start).tries("plain 32")
    cumoor.run("trim", str(sleeper.pid))
    assert "room" in cumoor.fails("resume", str(sleeper.pid))


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to be another user")
def test_another_user_may_not_ask(start, cumoor):
    sleeper = start().does("fill 4")
    become = "import ctypes as c, os, sys; lib = c.CDLL(sys.argv[1]); os.setuid(1234); "
    for verb, state in ("suspend", "running"), ("resume", "suspended"):
        ask = f"exit(-lib.cumoor_processes_{verb}(c.byref(c.c_int({sleeper.pid})), 1, None, None))"
        command = [sys.executable, "-c", become + ask, BUILD / "lib/libcumoor.so.0"]
        assert subprocess.run(command).returncode == errno.EPERM
        assert states(cumoor, sleeper) == [state]
        cumoor.run(verb, str(sleeper.pid))


def test_exit_waits_for_the_resume(start, cumoor):
    sleeper = start().does("fill 4")
    cumoor.run("suspend", str(sleeper.pid))
    sleeper.input.close()
    sleeper.process.stdin = None
    cumoor.run("suspend", str(sleeper.pid))
    cumoor.run("resume", str(sleeper.pid))
    assert sleeper.process.wait() == 0


def test_what_cannot_be_suspended_is_refused_with_the_reason(start, cumoor):
    willing = start().does("fill 4", "stall 1")
    shared = start().does("fill 4", "share")
    assert f"process {shared.pid}: " in cumoor.fails("suspend", str(willing.pid), str(shared.pid))
    unpooled = start(layer="on").does("fill 4")
    assert "`cumoor run --pool`" in cumoor.fails("suspend", str(unpooled.pid))
    bare = start(program=BUILD / "tests/preload/tenant", layer="off").does("pool 4")
    assert "without the layer" in cumoor.fails("suspend", str(bare.pid))
    unpooled.process.send_signal(signal.SIGSTOP)
    assert "may be stopped" in cumoor.fails("suspend", str(unpooled.pid))
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as stranger:
        assert "no device memory" in cumoor.fails("suspend", str(stranger.pid))
    assert "no process of job" in cumoor.fails("resume", "--job", "none such")


@pytest.mark.parametrize(
    "words", ["suspend", "resume 1 --job 2", "suspend x", "suspend --timeout 0 1", "resume --job="]
)
def test_mistakes(cumoor, words):
    assert "--help" in cumoor.run(*words.split(), status=2).stderr


def stop(sleeper):
    sleeper.process.send_signal(signal.SIGTSTP)
    assert os.WSTOPSIG(os.waitpid(sleeper.pid, os.WUNTRACED)[1]) == signal.SIGTSTP


def test_a_stop_frees_the_card_and_going_on_waits_for_room(start, cumoor):
    sleeper = start("--suspend-on-stop").does("fill 32", "work", "fork")
    tenant = start(program=BUILD / "tests/preload/tenant", layer="on")
    for _ in range(2):
        stop(sleeper)
        tenant.does(f"plain {NEARLY_ALL[1]}")
        sleeper.process.send_signal(signal.SIGCONT)
        assert sleeper.does("report") and states(cumoor, sleeper) != ["running"]
        tenant.does("free")
        sleeper.goes_on()
    sleeper.does("check")


def test_without_the_option_a_stop_is_only_a_stop(start, cumoor):
    sleeper = start().does("fill 4")
    stop(sleeper)
    assert states(cumoor, sleeper) == ["running"]


def test_one_that_cannot_be_suspended_stops_all_the_same(start, capfd):
    sleeper = start("--suspend-on-stop").does("fill 4", "share")
    stop(sleeper)
    assert "stopping without freeing the card" in capfd.readouterr().err
    sleeper.process.send_signal(signal.SIGCONT)
    sleeper.does("check")


@pytest.mark.parametrize("order", [("handle 0", "fill 4"), ("fill 4", "handle 1")])
def test_the_programs_own_handlers_run_once_each(start, cumoor, order):
    sleeper = start("--suspend-on-stop").does(*order, "work")
    sleeper.process.send_signal(signal.SIGTSTP)
    until(lambda: sleeper.counts().stops)
    assert states(cumoor, sleeper) == ["suspended"]
    sleeper.process.send_signal(signal.SIGCONT)
    assert sleeper.goes_on().does("check").counts()[1:] == (1, 1)


def test_a_freeze_on_the_way_out_or_back(start, cumoor):
    sleeper = start("--suspend-on-stop").does("fill 64", "work")
    for left in "running", "suspended":
        sleeper.process.send_signal(signal.SIGTSTP)
        if left == "suspended":
            os.waitpid(sleeper.pid, os.WUNTRACED)
            sleeper.process.send_signal(signal.SIGCONT)
        until(lambda left=left: states(cumoor, sleeper) != [left])
        sleeper.process.send_signal(signal.SIGSTOP)
        os.waitpid(sleeper.pid, os.WUNTRACED)
        sleeper.process.send_signal(signal.SIGCONT)
        sleeper.goes_on()
    sleeper.does("check")


def test_every_call_that_takes_a_stream_passes_the_gate():
    if not HEADER.exists():
        pytest.skip(f"there is no {HEADER}")
    declared = subprocess.check_output(
        ["cc", "-E", "-P", "-D__CUDA_API_VERSION_INTERNAL", "-DCUDA_ENABLE_DEPRECATED", HEADER],
        text=True,
    )
    calls = re.findall(r"CUresult\s+(cu\w+)\s*\(([^;]*)\);", declared)
    queueing = {
        name
        for name, parameters in calls
        if ("CUstream " in parameters or re.match("cu(Launch|Memcpy|Memset)", name))
        and not HARMLESS.match(name)
    }
    exported = subprocess.check_output(["nm", "-D", BUILD / "lib/libcumoor-preload.so"], text=True)
    assert len(queueing) > 100 and queueing - set(exported.split()) <= {"cuStreamDestroy"}
