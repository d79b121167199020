# SPDX-License-Identifier: MIT
"""`cumoor ps`, `top` and `metrics` without the module. tests/vm has them with it."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

TAG = b'kv "cache"\\\n\x1b[2J\xff'
HOLDER = f"""
import ctypes as c, os, sys
lib = c.CDLL({str(BUILD / "lib/libcumoor.so.0")!r})
dev, ptr = c.c_void_p(), c.c_void_p()
assert not lib.cumoor_device_get(0, c.byref(dev))
buffer = c.c_void_p()
assert not lib.cumoor_buffer_create(c.c_size_t(1 << 20), c.byref(buffer))
access = (c.c_void_p * 3)(buffer, 2, 0)
assert not lib.cumoor_acquire(None, access, c.c_size_t(1), None)
assert not lib.cumoor_release(None, access, c.c_size_t(1), None)
assert not lib.cumoor_prefetch(dev, buffer)
assert not lib.cumoor_acquire(None, access, c.c_size_t(1), None)
assert not lib.cumoor_release(None, access, c.c_size_t(1), None)
lib.cumoor_buffer_unref(buffer)
assert not lib.cumoor_trim(None, c.c_uint64(0)) and not lib.cumoor_poll(dev)
for tag, size in (b"weights", 5), ({TAG!r}, 3), ({TAG!r}, 4):
    lib.cumoor_tag_set(tag)
    assert not lib.cumoor_alloc(dev, c.c_size_t(size << 20), None, c.byref(ptr))
assert not lib.cumoor_pinned_alloc(0, c.c_size_t(6 << 20), c.byref(ptr))
print(os.fork() or sys.stdin.read(), flush=True)
sys.stdin.read()
"""
PINNER = f"""
import ctypes as c, sys
lib = c.CDLL({str(BUILD / "lib/libcumoor.so.0")!r})
memory = c.create_string_buffer(int(sys.argv[1]) << 20)
assert not lib.cumoor_register(memory, c.c_size_t(len(memory)))
print(0, flush=True)
sys.stdin.read()
"""
LIAR = """
import os, sys
fd = os.memfd_create("cumoor-stats")
os.write(fd, b"CUMR" + (1).to_bytes(4, "little") + b"\\xff" * int(sys.argv[1]))
print(0, flush=True)
sys.stdin.read()
"""
# Each argument is a device: its PCI address, and its reserved and managed MiB.
CLAIMER = """
import os, struct, sys
devices = [word.split(",") for word in sys.argv[1:]]
area = bytearray(256 + 16 * 2048)
struct.pack_into("<4sIII", area, 0, b"CUMR", 1, 0, (1 << len(devices)) - 1)
for index, (pci, reserved, managed) in enumerate(devices):
    figures = pci.encode(), int(reserved) << 20, int(managed) << 20
    struct.pack_into("<32s8xQ112xQ", area, 256 + index * 2048, *figures)
os.write(os.memfd_create("cumoor-stats"), area)
print(0, flush=True)
sys.stdin.read()
"""
FIRST, SECOND = "0000:1a:00.0", "0000:1b:00.0"
MIB = 1 << 20


@pytest.fixture
def spawn():
    children = []

    def start(source, *args, **env):
        env = {"CUMOOR_PLATFORM": "host", **os.environ, **env}
        command = [sys.executable, "-c", source, *args]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        children.append(child)
        return child.pid, int(child.stdout.readline())

    if os.path.exists("/dev/cumoor"):
        pytest.skip("the kernel module is loaded")
    yield start
    for child in children:
        child.communicate()


def listed(cumoor, **env):
    return {process["pid"]: process for process in cumoor.json("ps", **env)["processes"]}


@pytest.fixture
def holder(cumoor, spawn):
    pid, forked = spawn(HOLDER, SLURM_JOB_ID="44\x1b11", SLURM_PROCID="9", RANK="2")
    for _ in range(600):
        process = listed(cumoor)[pid]
        blocks = [block for device in process["devices"] for block in device["blocks"]]
        if len(blocks) == 3 and process["pinned_bytes"] and process["used_bytes"] == 12 << 20:
            break
        time.sleep(0.05)
    assert forked not in listed(cumoor)
    return process


def test_ps_shows_what_a_process_holds(holder):
    assert (holder["job"], holder["rank"], holder["uid"]) == ("44\x1b11", 2, os.geteuid())
    assert holder["reserved_bytes"] >= holder["used_bytes"] == 12 << 20
    assert holder["pinned_bytes"] == 6 << 20
    (device,) = holder["devices"]
    assert device["tags"] == [
        {"tag": TAG.decode(errors="replace"), "bytes": 7 << 20},
        {"tag": "weights", "bytes": 5 << 20},
    ]
    assert [block["bytes"] >> 20 for block in device["blocks"]] == [5, 4, 3]


def test_names_stay_text_in_the_tables(cumoor, holder):
    for command in ["ps", "--details"], ["top", "--count=1"]:
        text = cumoor.run(*command).stdout
        assert re.search(rf"{holder['pid']} .* 44\\x1b11 +2 +\d+ +12.0 MiB .* 6.0 MiB", text)
        assert "\x1b" not in text and "\ufffd" not in text


def test_details_list_tags_and_blocks_only_when_asked(cumoor, holder):
    details = cumoor.run("ps", "--details").stdout
    assert re.search(r"tag +5.0 MiB +weights", details) and "host_to_device" in details
    assert "weights" not in cumoor.run("ps").stdout


def test_transfers_are_shown_by_direction(cumoor, holder):
    traffic = holder["devices"][0]["traffic"]
    assert traffic["host_to_device"]["bytes"] == 1 << 20 and traffic["host_to_device"]["seconds"]
    assert not traffic["device_to_host"]["bytes"] and not holder["traffic"]["host_to_file"]["bytes"]
    top = cumoor.run("top", "--count=1").stdout
    assert re.search(r"device 0: +host_to_device +1.0 MiB in +[\d.]+ s, +[\d.]+ GB/s", top)
    assert f'direction="host_to_device"}} {1 << 20}' in cumoor.run("metrics").stdout


def test_metrics_are_well_formed(cumoor, holder):
    label = r'\w+="(?:[^"\\\x00-\x1f]|\\["\\])*"'
    samples = [line for line in cumoor.run("metrics").stdout.splitlines() if line[0] != "#"]
    sample = rf"cumoor_\w+({{{label}(,{label})*}})? [\d.]+"
    assert all(re.fullmatch(sample, line) for line in samples)
    ours = {line.split("{")[0]: line for line in samples if f'pid="{holder["pid"]}"' in line}
    assert ours["cumoor_device_used_bytes"].endswith(f" {12 << 20}")
    assert ours["cumoor_pinned_bytes"].endswith(f'job_id="44?11",rank="2"}} {6 << 20}')


def test_no_output_holds_an_eight_bit_control_either(cumoor, spawn):
    pid, _ = spawn(HOLDER, SLURM_JOB_ID="a\x9b2J\xe9")
    assert 'job_id="a?2J\xe9"' in cumoor.run("metrics").stdout
    for command in ["ps"], ["top", "--count=1"]:
        assert "a\\xc2\\x9b2J\xe9" in cumoor.run(*command).stdout
    assert listed(cumoor)[pid]["job"] == "a\x9b2J\xe9"
    assert "\x9b" not in cumoor.run("ps", "--json").stdout


def test_top_redraws_on_a_key_and_restores_the_terminal(cumoor, holder):
    ours, theirs = pty.openpty()
    top = subprocess.Popen([cumoor.path, "top", "--interval=100"], stdin=theirs, stdout=theirs)
    screen = b""
    for wanted, key in (b"COMMAND", b"d"), (b"weights", b"q"), (b"\x1b[?1049l", b""):
        while wanted not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, key)
    assert top.wait() == 0


@pytest.mark.parametrize("signals", [[signal.SIGWINCH], [signal.SIGTERM, signal.SIGWINCH]])
def test_top_neither_loses_nor_trips_on_a_signal_while_it_draws(cumoor, signals):
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)
    top = subprocess.Popen([cumoor.path, "top", "--interval=100"], stdin=theirs, stdout=theirs)
    try:
        while termios.tcgetattr(theirs)[3] & termios.ECHO and top.poll() is None:
            time.sleep(0.01)
        for number in signals:
            time.sleep(0.3)
            top.send_signal(number)
        time.sleep(0.1)
        termios.tcflow(theirs, termios.TCOON)
        os.write(ours, b"" if signal.SIGTERM in signals else b"q")
        while top.poll() is None and select.select([ours], [], [], 1)[0]:
            os.read(ours, 65536)
        assert top.wait(20) == 0
    finally:
        top.kill()


def test_a_process_that_lies_harms_no_reader(cumoor, spawn):
    whole, _ = spawn(LIAR, "100000")
    short, _ = spawn(LIAR, "100")
    processes = listed(cumoor)
    assert short not in processes
    assert processes[whole]["rank"] is None and processes[whole]["used_bytes"] > 0
    series = [line.rsplit(" ", 1)[0] for line in cumoor.run("metrics").stdout.splitlines()]
    assert len(series) == len(set(series))


def test_ps_sorts_by_pinned_memory(cumoor, spawn):
    pids = [spawn(PINNER, str(size))[0] for size in (2, 6, 4)]
    while not all(listed(cumoor)[pid]["pinned_bytes"] for pid in pids):
        time.sleep(0.05)
    ranked = [process["pid"] for process in cumoor.json("ps", "--sort=pinned")["processes"]]
    assert [pid for pid in ranked if pid in pids] == [pids[1], pids[2], pids[0]]
    assert "neither pinned nor" in cumoor.run("ps", "--sort=size", status=2).stderr


def test_without_the_module_nothing_is_marked_and_there_are_no_totals(cumoor, holder):
    assert "unaccounted" not in cumoor.run("ps").stdout
    assert cumoor.json("ps")["machine"] is None


def test_budgets_say_that_they_need_the_module(cumoor, spawn):
    assert "modprobe cumoor" in cumoor.fails("budget", "set", "/job", "1G")


def test_managed_memory_is_shown_apart_and_only_where_there_is_some(cumoor, spawn):
    plain, _ = spawn(CLAIMER, ",8,0")
    assert "MANAGED" not in cumoor.run("ps", "--job=none-such").stdout
    pid, _ = spawn(CLAIMER, ",8,3", ",0,2")
    process = listed(cumoor)[pid]
    assert (process["reserved_bytes"], process["managed_bytes"]) == (8 * MIB, 5 * MIB)
    assert [device["managed_bytes"] for device in process["devices"]] == [3 * MIB, 2 * MIB]
    for command in ["top", "--count=1"], ["ps", "--details"]:
        text = cumoor.run(*command).stdout
        assert " MANAGED " in text and re.search(rf"{pid} .* 8.0 MiB .* 5.0 MiB +0 bytes", text)
        assert re.search(rf"{plain} .* 8.0 MiB .* - +0 bytes", text)
    assert "; 3.0 MiB managed\n" in text and "0 bytes managed" not in text
    sample = rf'cumoor_device_managed_bytes{{pid="{pid}",.*device="1",.*}} {2 * MIB}\n'
    assert re.search(sample, cumoor.run("metrics").stdout)


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    """The variables for a machine with a mock NVML, seen from its own pid namespace."""
    if not shutil.which("cc"):
        pytest.skip("this machine has no compiler")
    folder = tmp_path_factory.mktemp("nvml")
    command = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", ROOT / "tests/python/fake_nvml.c"]
    subprocess.run([*command, "-o", folder / "libnvidia-ml.so.1"], check=True)
    (folder / "proc/self/ns").mkdir(parents=True)
    (folder / "proc/self/ns/pid").symlink_to("pid:[4026531836]")
    return {"LD_LIBRARY_PATH": folder, "CUMOOR_SYSROOT": folder}


def others(process):
    return process["other_bytes"], {card["pci"]: card["other_bytes"] for card in process["cards"]}


def test_what_nvml_counts_beyond_cumoor_is_shown_for_each_card(cumoor, spawn, nvml):
    """Two logical devices share the first card, and the second has only a context."""
    pid, _ = spawn(CLAIMER, f"{FIRST},60,0", f"{FIRST},40,0")
    env = {**nvml, "FAKE_NVML_0": f"0 1 {pid} {600 * MIB}", "FAKE_NVML_1": f"{pid} {300 * MIB}"}
    assert others(listed(cumoor, **env)[pid]) == (800 * MIB, {FIRST: 500 * MIB, SECOND: 300 * MIB})
    for command in ["top", "--count=1"], ["ps", "--details"]:
        text = cumoor.run(*command, **env).stdout
        assert " OTHER " in text and re.search(rf"{pid} .* 100.0 MiB .* 800.0 MiB", text)
    assert f"card {SECOND}: 300.0 MiB of other memory" in text
    sample = rf'cumoor_card_other_bytes{{pid="{pid}",.*pci="{FIRST}"}} {500 * MIB}\n'
    assert re.search(sample, cumoor.run("metrics", **env).stdout)


def test_what_nvml_cannot_tell_is_unknown_and_never_a_number(cumoor, spawn, nvml):
    pid, _ = spawn(CLAIMER, f"{FIRST},100,0")
    listing = f"{pid} {600 * MIB}"
    Path("inner/proc/self/ns").mkdir(parents=True)
    Path("inner/proc/self/ns/pid").symlink_to("pid:[4026532201]")
    cases = {
        "another pid namespace": {"CUMOOR_SYSROOT": "inner"},
        "no NVML": {"LD_LIBRARY_PATH": None},
        "NVML does not start": {"FAKE_NVML_BROKEN": 1},
        "the card refuses": {"FAKE_NVML_0": None},
        "not listed": {"FAKE_NVML_0": f"0 {600 * MIB}"},
        "listed twice": {"FAKE_NVML_0": f"{listing} {listing}"},
        "no figure": {"FAKE_NVML_0": f"{pid} {2**64 - 1}"},
        "less than is counted": {"FAKE_NVML_0": f"{pid} {99 * MIB}"},
    }
    for case, change in cases.items():
        env = {**nvml, "FAKE_NVML_0": listing, **change}
        assert others(listed(cumoor, **env)[pid]) == (None, {FIRST: None}), case
    env["FAKE_NVML_1"] = listing
    assert others(listed(cumoor, **env)[pid]) == (None, {FIRST: None, SECOND: 600 * MIB})
    assert re.search(rf"{pid} .* 100.0 MiB +- +\? ", cumoor.run("ps", **env).stdout)
    samples = re.findall(
        rf'other_bytes{{pid="{pid}".*pci="(.*)"', cumoor.run("metrics", **env).stdout
    )
    assert samples == [SECOND]


def test_ps_and_top_show_cards_limits_and_enough_of_each_command(cumoor, spawn):
    env = {"CUMOOR_HOST_PCI": "0000:2c:00.0", "CUMOOR_HOST_MEMORY": "40G"}
    env["CUMOOR_PLATFORM"] = "host"
    free, _ = spawn(HOLDER, "--lr", "1\n\x1b[2J", **env)
    limited, _ = spawn(HOLDER, "--lr", "2", CUMOOR_DEVICE_LIMIT="8G", **env)
    while not all(listed(cumoor)[pid]["used_bytes"] == 12 * MIB for pid in (free, limited)):
        time.sleep(0.05)
    listing = listed(cumoor)
    assert [listing[pid]["limit_bytes"] for pid in (free, limited)] == [None, 8 << 30]
    for command in ["ps"], ["top", "--count=1"]:
        text = cumoor.run(*command).stdout
        card = re.search(r"Card (\d+) \(0000:2c:00.0\): 40.0 GiB in all, .* reserved", text)[1]
        row = r" {} .* {} +12.0 MiB +\S+ MiB +{} .*  python\S* -c .* \.\.\. .* --lr {}\n"
        assert re.search(row.format(free, card, "-", r"1\\x0a\\x1b\[2J")[1:], text)
        assert re.search(row.format(limited, card, "8.0 GiB", 2)[1:], text)
        assert "\x1b" not in text


def test_processes_that_cumoor_does_not_cover_come_from_nvml(cumoor, spawn, nvml):
    waits = "import sys; print(0, flush=True); sys.stdin.read()"
    bare, _ = spawn(waits, "\x1b[2J")
    early, _ = spawn(f"import ctypes; ctypes.CDLL({str(BUILD / 'lib/libcumoor.so.0')!r}); {waits}")
    unseen = 2**31 - 1
    env = {**nvml, "FAKE_NVML_1": f"{bare} {2048 * MIB} {early} {500 * MIB} {unseen} {MIB}"}
    listing = cumoor.json("ps", **env)
    uncovered = {one["pid"]: (one["hidden"], one["other_bytes"]) for one in listing["uncovered"]}
    assert uncovered == {bare: (False, 2048 * MIB), unseen: (True, MIB)}
    assert others(listed(cumoor, **env)[early]) == (500 * MIB, {SECOND: 500 * MIB})
    assert [card["total_bytes"] for card in listing["cards"][:2]] == [None, 80 << 30]
    for command in ["ps"], ["top", "--count=1"]:
        text = cumoor.run(*command, **env).stdout
        assert f"Card 1 (Fake GPU at {SECOND}): 80.0 GiB in all, 3.0 GiB taken, " in text
        assert re.search(rf"{bare} .* 1 +- +- +- +2.0 GiB .* \[not covered\] python.*x1b\[2J", text)
        assert re.search(rf"{unseen} - .* 1.0 MiB .* \[hidden\]", text)
    metrics = cumoor.run("metrics", **env).stdout
    assert re.search(rf'cumoor_card_uncovered_bytes{{pid="{bare}",.*}} {2048 * MIB}\n', metrics)
    assert f'cumoor_card_total_bytes{{card="1",pci="{SECOND}"}} {80 << 30}\n' in metrics
    text = cumoor.run("ps", **{**env, "CUMOOR_SYSROOT": "nowhere"}).stdout
    assert "pid namespace" in text and "[not covered]" not in text and "80.0 GiB in all" in text


def test_a_job_is_known_by_its_cgroup_where_only_root_can_have_named_that(cumoor, spawn):
    pid, _ = spawn(PINNER, "1", SLURM_JOB_ID="claimed")
    Path(f"proc/{pid}").mkdir(parents=True)
    for cgroup, job in {
        "/user.slice/slurmstepd.scope/job_7/step_0": "claimed",
        "/system.slice/other.service/job_7": "claimed",
        "/system.slice/slurmstepd.scope/job_7x": "claimed",
        "/system.slice/n1_slurmstepd.scope/job_7/step_0/\x1b": "7",
    }.items():
        Path(f"proc/{pid}/cgroup").write_text(f"1:name=systemd:/\n0::{cgroup}\n")
        process = listed(cumoor, CUMOOR_SYSROOT=".")[pid]
        assert (process["cgroup"], process["job"]) == (cgroup, job)
        assert process["job_from_cgroup"] == (job == "7")
    scope = "/system.slice/n1_slurmstepd.scope"
    for job, found in ("7", 1), (f"{scope}/job_7/", 1), (f"{scope}/job", 0), ("claimed", 0):
        assert len(cumoor.json("ps", "--job", job, CUMOOR_SYSROOT=".")["processes"]) == found
    assert "step_0/\\x1b\n" in cumoor.run("ps", "--details", CUMOOR_SYSROOT=".").stdout
