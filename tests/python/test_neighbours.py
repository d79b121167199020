# SPDX-License-Identifier: MIT
"""Processes on one card of the stand-in driver, which has 4 GiB. tests/vm has several users."""

import errno
import os
import signal
import socket
import struct
import time

import pytest
from conftest import BUILD
from tenants import Tenant

TENANT = BUILD / "tests/preload/tenant"
SIBLINGS = 'mkfifo in out; "$0" <in >out & echo 0 $!; exec "$0"'
OUT_OF_MEMORY = 2
TRIM = struct.pack("QQ", 2, 0)

pytestmark = pytest.mark.skipif(not TENANT.exists(), reason="the build lacks CUDA's headers")


@pytest.fixture
def start(cumoor, tmp_path):
    """Start a tenant; with `run`, under `cumoor run` with those options. Or two in one command."""
    tenants = []

    def start_one(*arguments, run=(), siblings=False, **env):
        under = () if run is None else (cumoor.path, "run", *run, "--")
        card = {
            "CUMOOR_PLATFORM": "cuda",
            "CUMOOR_HOST_CARDS": str(tmp_path / "cards"),
            "CUMOOR_HOST_MEMORY": "4G",
            "LD_LIBRARY_PATH": str(BUILD / "tests/standin"),
        }
        env = {**os.environ, **card, **env}
        if siblings:
            tenants.append(Tenant([*under, "bash", "-c", SIBLINGS, TENANT], env))
            return tenants[-1], tenants[-1].sibling("in", "out")
        tenants.append(Tenant([*under, TENANT, *arguments], env))
        return tenants[-1]

    yield start_one
    for tenant in tenants:
        tenant.process.send_signal(signal.SIGCONT)
    assert {tenant.end() for tenant in tenants} <= {0, -signal.SIGKILL}


def held(tenant):
    return int(tenant.does("report").remark.split()[0])


def stop(tenant):
    tenant.process.send_signal(signal.SIGSTOP)
    os.waitpid(tenant.pid, os.WUNTRACED)


def connect(tenant):
    (name,) = tenant.sockets()
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.settimeout(60)
    client.connect(name)
    return client


@pytest.mark.parametrize(
    "holds, holder_options, asks, asker_options",
    [
        ("pool", (), "pool", None),
        ("pool", (), "plain", ()),
        ("pool", (), "array", ()),
        ("async", (), "graph", ()),
        ("pool", (), "reserve", None),
        ("async", (), "pages", ()),
        ("plain", ("--pool",), "async", ()),
        ("async", ("--pool",), "plain", ("--pool",)),
    ],
)
def test_idle_memory_goes_to_the_neighbour_that_needs_it(
    start, holds, holder_options, asks, asker_options
):
    holder = start(run=holder_options).does(f"{holds} 2500", "free")
    assert held(holder) >= 2500
    start(run=asker_options).does(f"{asks} 2000")
    assert held(holder) == 0
    holder.does(f"{holds} 1000")


@pytest.mark.parametrize("pool", ["paged", "plain"])
def test_two_jobs_take_turns_on_the_host_platform(start, pool):
    jobs = [start(run=None, CUMOOR_PLATFORM="host", CUMOOR_POOL=pool) for _ in range(2)]
    for turn in range(3):
        jobs[turn % 2].does("pool 3000", "free")
    assert [held(job) for job in jobs] == [3000, 0]


@pytest.mark.parametrize("run", [None, ()], ids=["alone", "layer"])
@pytest.mark.parametrize("pool", ["paged", "plain"])
@pytest.mark.parametrize("free", ["free", "free-on-stream"])
def test_no_neighbour_ruins_a_capture_or_takes_what_it_cannot_free(start, cumoor, run, pool, free):
    holder = start(run=run, CUMOOR_POOL=pool)
    for begin in "begin-capture", "begin-capture 1":
        holder.does("pool 64", free, begin)
        cumoor.run("trim", str(holder.pid))
        assert held(holder.does("end-capture", "pool 64")) == 64
        holder.does(free)


def test_without_the_layer_no_stream_is_asked_for_a_neighbour(start, cumoor):
    """A capture could begin just before the question. Only the last free has an event already."""
    keepers = [start(run=None).does("pool 500", free) for free in ("free", "free-on-stream")]
    giver = start(run=None).does("pool-on-new-stream 2000", "free-on-stream")
    start().does("plain 2000")
    cumoor.run("trim", *(str(keeper.pid) for keeper in keepers))
    assert [held(holder) for holder in (*keepers, giver)] == [500, 500, 0]
    assert [held(keeper.does("pool 500")) for keeper in keepers] == [500, 500]


@pytest.mark.parametrize("free", ["free", "free-on-stream"])
def test_a_program_that_announces_its_captures_gives_all_without_the_layer(start, free):
    holder = start(run=None).does("promise-captures", "pool 2500", free)
    start().does("plain 2000")
    assert held(holder) == 0


def test_a_graph_of_unknown_size_waits_for_every_neighbour(start):
    rested, late, asker = start(), start().does("pool 1500"), start().does("context")
    rested.does("async 1500", "free")
    time.sleep(0.5)  # so that it gives at once, and the other only 0.3 s later
    late.does("free")
    asker.does("graph 3500")


def test_a_socket_that_only_says_it_has_begun_is_given_up(start):
    asker = start().does("pool 3000")
    (name,) = asker.sockets()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"\0cumoor-control1-1-1-{name.split('-')[-1]}")
        listener.listen()
        asker.send("pool 1090")
        client = listener.accept()[0]
    with client, pytest.raises(ConnectionError):
        for _ in range(300):
            client.send(struct.pack("qQQ1024x", -errno.EINPROGRESS, 0, 0))
            time.sleep(0.05)
    assert asker.receive() == -errno.ENOMEM


def test_several_neighbours_give_together_and_live_blocks_stay(start):
    holders = [start().does("pool 100", "pool 1500", "free") for _ in range(2)]
    start().does("plain 3500")
    assert [held(holder) for holder in holders] == [100, 100]


@pytest.mark.parametrize("first", ["context", "pool 2"])
def test_a_new_context_gets_room_too(start, first):
    start().does("async 4032", "free")
    start().does(first)


@pytest.mark.parametrize(
    "holds, asks",
    [
        ("pool 1500", "pool 1000"),
        ("async 1500", "plain 1000"),
        ("pool 2030", "async 16"),
        ("pool 1500", "array 1000"),
        ("pool 1500", "graph 1000"),
    ],
)
def test_under_one_limit_only_siblings_give(start, cumoor, holds, asks):
    stranger = start().does("pool 1000", "free")
    holder, asker = start(run=("--device-limit", "2G"), siblings=True)
    holder.does(holds, "free")
    asker.does(asks)
    assert (held(holder), held(stranger)) == (0, 1000)
    assert holder.tries("pool 2040") == -errno.ENOMEM
    assert f"process {asker.pid} (tenant)" in holder.remark


def test_a_neighbours_memory_comes_before_overflow(start):
    start().does("pool 2500", "free")
    assert held(start(CUMOOR_OVERFLOW="2G").does("pool 2000")) == 2000


def test_what_was_reserved_on_purpose_stays_until_the_program_trims(start, cumoor):
    holder, asker = start().does("reserve 2000", "pool 3000", "free"), start()
    assert cumoor.run("trim", str(holder.pid)).stdout.endswith(" gave back 1000.0 MiB\n")
    assert asker.tries("plain 3000") == OUT_OF_MEMORY and held(holder) == 2000
    holder.does("trim 0", "pool 2000", "free")
    asker.does("plain 3000")


def test_a_setting_keeps_it_from_neighbours_but_not_from_its_user(start, cumoor):
    holder = start(CUMOOR_KEEP_IDLE="on").does("pool 2500", "free")
    assert start().tries("plain 2000") == OUT_OF_MEMORY and held(holder) == 2500
    cumoor.run("trim", str(holder.pid))
    assert held(holder) == 0


def test_a_request_that_cannot_be_met_takes_nothing_from_anybody(start):
    holder = start().does("pool 1000", "pool 1000", "free")
    limited, asker = start(run=("--device-limit", "2G")), start()
    for command in "plain 3500", "async 3500", "pages 3500", "pool 3500", "plain 999999":
        assert asker.tries(command)
    assert limited.tries("plain 2500") and limited.tries("pool 2500")
    assert held(holder) == 2000


@pytest.mark.parametrize("kind", ["pool", "async"])
def test_a_job_at_work_keeps_what_its_steps_need(start, kind):
    worker, asker = start().does(f"work-{kind} 2496"), start()
    for _ in range(5):
        assert asker.tries("plain 2000") == OUT_OF_MEMORY
    assert held(worker) == 2496
    worker.does("stop")
    asker.does("plain 2000")


def test_memory_that_queued_work_may_use_stays(start):
    holder, asker = start().does("pool 2500", "stall", "free"), start()
    assert asker.tries("plain 2000") == OUT_OF_MEMORY and held(holder) == 2500
    holder.does("unstall")
    asker.does("plain 2000")
    assert holder.does("report").remark == "0 2500"


def test_a_process_whose_context_has_gone_is_not_harmed(start):
    holders = [start(run=run).does("context", "pool 500", "free", "reset") for run in (None, ())]
    start().does("pool 1000", "free")
    start().does("plain 3200")
    assert [holder.end() for holder in holders] == [0, 0]


def test_the_message_names_the_neighbours_as_text(start, capfd):
    small, large = start("small").does("plain 500"), start("--job", "\x1b[2J%n").does("pool 2500")
    asker = start()
    assert asker.tries("pool 2000") == -errno.ENOMEM
    names = (
        f" Also on the card: process {large.pid} (tenant --job \\x1b[2J%n) with 2.4 GiB,"
        f" process {small.pid} (tenant small) with 500.0 MiB."
    )
    assert names in asker.remark
    assert asker.tries("plain 2000") == asker.tries("async 2000") == OUT_OF_MEMORY
    assert capfd.readouterr().err.count(f"the card is full.{names}\n") == 1


def test_a_process_on_another_card_is_left_alone(start):
    other = start(run=None, CUMOOR_DEVICES="1").does("pool 2500", "free")
    start().does("plain 2500")
    asker = start()
    assert asker.tries("pool 2000") and str(other.pid) not in asker.remark and held(other) == 2500


def test_a_stopped_neighbour_holds_up_nobody_and_does_nothing_later(start, cumoor):
    stopped = start().does("pool 1000", "free")
    stop(stopped)
    start().does("pool 2000", "free")
    asker = start().does("plain 2000")
    assert asker.tries("plain 1500") == OUT_OF_MEMORY
    assert asker.tries("pool 1500") and f"{stopped.pid} (it does not answer" in asker.remark
    assert "it may be stopped" in cumoor.fails("trim", str(stopped.pid))
    stopped.process.send_signal(signal.SIGCONT)
    with connect(stopped) as client:
        client.send(struct.pack("QQ", 0, 0))
        assert client.recv(4096) and client.recv(4096)
    assert held(stopped) == 1000
    while asker.tries("plain 1500"):
        time.sleep(0.01)


def test_a_killed_process_leaves_no_socket_even_in_its_child(start, cumoor):
    holder = start().does("pool 100", "fork")
    assert holder.sockets()
    holder.process.kill()
    holder.process.wait()
    while holder.sockets():
        time.sleep(0.01)
    assert f"there is no process {holder.pid}" in cumoor.fails("trim", str(holder.pid))


def test_silent_rude_and_vanished_clients_harm_nobody(start, cumoor):
    holder = start().does("pool 100", "free")
    silent = [connect(holder) for _ in range(100)]
    for request in b"x", TRIM * 500:
        with connect(holder) as client:
            client.send(request)
            assert not client.recv(4096)
    with connect(holder) as client:
        client.send(struct.pack("QQ", 2**64 - 1, 0))
        assert struct.unpack_from("q", client.recv(4096)) == (-errno.EINPROGRESS,)
        assert b"does not know that request" in client.recv(4096)
    assert held(holder) == 100
    text = cumoor.run("trim", str(holder.pid)).stdout
    assert text == f"process {holder.pid} gave back 100.0 MiB\n"
    with connect(holder) as client:
        client.send(TRIM)
    assert holder.end() == 0
    for client in silent:
        client.close()


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to be another user")
def test_another_user_gets_no_answer(start):
    holder = start().does("pool 100", "free")
    os.seteuid(1234)
    try:
        client = connect(holder)
    finally:
        os.seteuid(0)
    with client, pytest.raises((ConnectionError, EOFError)):
        client.send(TRIM)
        if not client.recv(4096):
            raise EOFError
    assert held(holder) == 100


def test_trim_says_why_it_cannot_and_goes_on(start, cumoor):
    unused, holder = start(), start().does("async 64", "free")
    result = cumoor.run("trim", str(unused.pid), str(holder.pid), status=1)
    assert f"process {unused.pid} holds no device memory through cumoor" in result.stderr
    assert result.stdout == f"process {holder.pid} gave back 64.0 MiB\n"
    for arguments in [], ["0"], ["12x"], [str(holder.pid), "all"]:
        assert not cumoor.run("trim", *arguments, status=2).stdout
