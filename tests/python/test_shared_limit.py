# SPDX-License-Identifier: MIT
"""One limit for all of a command's processes, and the record of what they did."""

import contextlib
import importlib.util
import itertools
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BUILD
from machines import torchrun
from package import MIB, needs_gpu

SOURCES = Path(__file__).parent / "shared_limit"
CUMOOR = str(BUILD / "tools/cumoor")
PYTHON = (sys.executable, "-S")
PATIENCE = 180  # seconds; PyTorch's adapter may have to be built first

HOST = {"CUMOOR_PLATFORM": "host", "CUMOOR_PYTHON": "off"}
STANDIN = {**HOST, "CUMOOR_PLATFORM": "cuda", "LD_LIBRARY_PATH": str(BUILD / "tests/standin")}
ONE_CARD = {"CUMOOR_HOST_CARDS": "cards"}  # so that they can ask each other for idle memory

needs_standin = pytest.mark.skipif(
    not (BUILD / "tests/standin/libcuda.so.1").exists(),
    reason="the layer and the stand-in are not built: they need CUDA's headers and Check",
)


def program(kind):
    return (*PYTHON, str(SOURCES / "worker.py"), kind)


def await_readable(fd):
    assert select.select([fd], [], [], PATIENCE)[0], "it took too long"


def until(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return result


def processes_with(ledger):
    """Those that have it open or mapped."""
    found = set()
    for link in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if ledger in (link / "maps").read_text():
                found.add(int(link.name))
    return found


class Worker:
    def __init__(self, pid, requests, answers):
        self.pid, self.requests, self.answers = pid, requests, answers
        self.pidfd = os.pidfd_open(pid)

    def __call__(self, verb, mib=0):
        self.ask(verb, mib)
        return self.answer()

    def ask(self, verb, mib):
        os.write(self.requests, f"{verb} {mib}\n".encode())

    def answer(self):
        answer = b""
        while not answer.endswith(b"\n"):
            if self.answers not in select.select([self.answers, self.pidfd], [], [], PATIENCE)[0]:
                return "it has ended, or hangs"
            answer += os.read(self.answers, 4096)
        return answer.decode().strip()

    def refusal(self, verb, mib):
        answer = self(verb, mib)
        assert answer.startswith("no"), answer
        return answer

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        await_readable(self.pidfd)


class Command:
    """`cumoor run`, with a launcher in it that starts workers on request."""

    numbers = itertools.count()

    def __init__(self, options, env, wrapper):
        self.workers, self.log = [], Path(f"errors{next(self.numbers)}")
        self.records = self.log.with_suffix(".json")
        self.records.touch()
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                [CUMOOR, "run", f"--record={self.records}", *options, "--", *wrapper]
                + [*PYTHON, SOURCES / "starter.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
                env={**os.environ, "CUMOOR_LIBRARY": str(BUILD / "lib/libcumoor.so.0"), **env},
            )

    def start(self, *command):
        pipes = [f"pipe{next(self.numbers)}" for _ in range(2)]
        for pipe in pipes:
            os.mkfifo(pipe)
        ends = [os.open(pipe, os.O_RDWR) for pipe in pipes]
        print(json.dumps([*pipes, *command]), file=self.process.stdin, flush=True)
        self.workers.append(Worker(int(self.process.stdout.readline()), *ends))
        return self.workers[-1]

    def kill(self):
        """All of it at once, as a scheduler does."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            assert self.process.wait() == -signal.SIGKILL
        for worker in self.workers:
            worker.kill()

    def record(self, number=0):
        assert until(lambda: self.records.read_text().count("\n") > number), "it left no record"
        return json.loads(self.records.read_text().splitlines()[number])

    def close(self):
        with self.process:
            for worker in self.workers:
                worker.kill()
                for fd in worker.requests, worker.answers, worker.pidfd:
                    os.close(fd)
        print(self.log.read_text())


@pytest.fixture
def command(cumoor):
    with contextlib.ExitStack() as stack:

        def start(*options, env=HOST, wrapper=()):
            return stack.enter_context(contextlib.closing(Command(options, env, wrapper)))

        yield start


def two_jobs_under_one_limit(job, first, second, unit, sees_card=True):
    """The limit is 8 units. `first` has a pool, and `second` may be any program."""
    first, second = job.start(*first), job.start(*second)
    assert first("take", 5 * unit) == "ok"
    for _ in range(2):
        assert first("upload", min(5 * unit, 256)) == "ok"
    if sees_card:
        free, total = map(int, second("info").split())
        assert total == 8 * unit and 2 * unit < free <= 3 * unit
    second.refusal("take", 4 * unit)
    assert second("take", 2 * unit) == "ok"
    assert second("pin", 32) == "ok"
    message = first.refusal("take", 2 * unit)
    assert "The command's processes share a limit of" in message
    assert "`cumoor run --device-limit" in message

    first.kill()
    if sees_card:
        assert until(lambda: int(second("info").split()[0]) > 5 * unit), second("info")
    # The kernel may release a process's mappings a moment after it has reported its end.
    answers = []
    assert until(lambda: answers.append(second("take", 5 * unit)) or answers[-1] == "ok"), answers
    job.kill()

    record = job.record()
    record["device_refusals"] -= len(answers) - 1
    print(record)
    assert 7 * unit * MIB <= record["peak_device_bytes"] <= 8 * unit * MIB
    assert record["peak_pinned_bytes"] >= 32 * MIB
    assert record["moved_bytes"]["host_to_device"] >= min(5 * unit, 256) * MIB
    assert record["processes"] >= 2
    assert until(lambda: "processes in all: peak" in job.log.read_text())
    assert until(lambda: not processes_with(record["id"])), "something is left behind"
    return record


@needs_gpu
@pytest.mark.parametrize("mode", ["--layer=on", "--pool"])
def test_pytorch_and_a_cuda_program_under_one_limit(command, mode):
    if not shutil.which("nvcc") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs nvcc and PyTorch")
    subprocess.run(["nvcc", SOURCES / "worker.cu", "-o", "worker"], check=True)
    paths = [str(BUILD / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": ":".join(paths), "CUMOOR_CACHE_DIR": str(BUILD / "adapter")}
    job = command("--summary", "--device-limit=4G", mode, env=env)
    torch = sys.executable, str(SOURCES / "worker.py"), "torch"
    assert two_jobs_under_one_limit(job, torch, ["./worker"], 512)["device_refusals"] >= 2


@pytest.mark.parametrize(
    "second, env, mode",
    [
        pytest.param("pool", HOST, "--layer=on", id="host"),
        pytest.param("pool", {**HOST, "CUMOOR_POOL": "plain"}, "--layer=on", id="plain"),
        pytest.param("driver", STANDIN, "--layer=on", id="layer", marks=needs_standin),
        pytest.param("driver", STANDIN, "--pool", id="pool", marks=needs_standin),
    ],
)
def test_two_programs_under_one_limit(command, second, env, mode):
    job = command("--summary", "--device-limit=64M", mode, env=env | ONE_CARD)
    record = two_jobs_under_one_limit(job, program("pool"), program(second), 8, second != "pool")
    assert (record["peak_device_bytes"], record["device_refusals"]) == (56 * MIB, 2)
    assert (record["processes"], record["moved_bytes"]["host_to_device"]) == (2, 80 * MIB)


@needs_standin
@pytest.mark.parametrize("card", [{}, {"STANDIN_MIG": "1"}], ids=["card", "slice"])
def test_nvml_and_the_layers_message_know_of_the_others(command, card):
    job = command("--device-limit=64M", env=STANDIN | ONE_CARD | card)
    first, second, nvml = (job.start(*program(kind)) for kind in ("driver", "driver", "nvml"))
    assert first("take", 40) == "ok"
    assert nvml("info") == second("info") == "24 64"
    second.refusal("take", 26)
    assert (
        "The command's processes share a limit of 64.0 MiB, of which the others hold 40.0 MiB. "
        "`cumoor run --device-limit 1G` makes room."
    ) in job.log.read_text()
    assert first("drop") == "ok"
    assert second("take", 64) == "ok"


@needs_standin
def test_a_wish_that_the_card_refuses_is_no_peak(command):
    job = command(env=STANDIN)
    worker = job.start(*program("driver"))
    assert worker("take", 6) == "ok"
    worker.refusal("take", 1 << 20)
    job.kill()
    assert (job.record()["peak_device_bytes"], job.record()["device_refusals"]) == (6 * MIB, 1)


@pytest.mark.parametrize("second", ["pool", pytest.param("driver", marks=needs_standin)])
def test_the_pinned_limit_is_shared_too(command, second):
    job = command("--pinned-limit=32M", env=HOST if second == "pool" else STANDIN)
    first, second = job.start(*program("pool")), job.start(*program(second))
    assert first("pin", 20) == "ok"
    assert "--pinned-limit 1G" in second.refusal("pin", 20) + job.log.read_text()
    first.kill()
    assert second("pin", 20) == "ok"
    job.kill()
    assert (job.record()["peak_pinned_bytes"], job.record()["pinned_refusals"]) == (20 * MIB, 1)


@pytest.mark.parametrize("second", ["pool", pytest.param("driver", marks=needs_standin)])
def test_a_siblings_idle_pinned_memory_gives_way(command, second):
    job = command("--pinned-limit=32M", env=(HOST if second == "pool" else STANDIN) | ONE_CARD)
    first, second = job.start(*program("pool")), job.start(*program(second))
    assert first("pin", 20) == first("unpin") == second("pin", 20) == "ok"
    first.refusal("pin", 20)
    job.kill()
    assert job.record()["pinned_refusals"] == 1


def test_a_request_is_charged_whole_so_that_one_of_two_gets_it(command):
    subprocess.run(["cc", "-shared", "-fPIC", SOURCES / "slow_pages.c", "-oslow.so"], check=True)
    job = command("--device-limit=64M")
    workers = [job.start("env", "LD_PRELOAD=./slow.so", *program("pool")) for _ in range(2)]
    assert [worker("take", 0) for worker in workers] == ["ok", "ok"]
    for _ in range(5):
        for worker in workers:
            worker.ask("take", 40)
        served = [worker for worker in workers if worker.answer() == "ok"]
        assert [worker("drop") for worker in served] == ["ok"]


def has_room_for_just(worker, mib):
    worker.refusal("take", mib + 2)
    return worker("take", mib) == worker("drop") == "ok"


def test_a_suspend_gives_up_its_part_of_the_limit_and_a_resume_needs_it(command):
    job = command("--device-limit=64M")
    first, second = job.start(*program("pool")), job.start(*program("pool"))
    assert first("take", 40) == first("suspend") == "ok"
    assert has_room_for_just(second, 64) and second("take", 40) == "ok"
    assert "needs 40.0 MiB" in first.refusal("resume", 0)
    assert has_room_for_just(second, 24)
    assert second("drop") == first("resume") == "ok"
    assert has_room_for_just(second, 24)
    assert first("drop") == "ok" and has_room_for_just(second, 64)


def test_a_resume_is_charged_whole_so_that_one_of_two_gets_it(command):
    subprocess.run(["cc", "-shared", "-fPIC", SOURCES / "slow_pages.c", "-oslow.so"], check=True)
    job = command("--device-limit=64M")
    workers = [job.start("env", "LD_PRELOAD=./slow.so", *program("pool")) for _ in range(2)]
    for worker in workers:
        assert worker("take", 40) == worker("suspend") == "ok"
    for worker in workers:
        worker.ask("resume", 0)
    assert [worker.answer() for worker in workers].count("ok") == 1


def test_overflow_comes_home_only_into_room_under_the_limit(command):
    job = command("--device-limit=64M")
    first = job.start("env", "CUMOOR_OVERFLOW=64M", *program("pool"))
    second = job.start(*program("pool"))
    assert second("take", 48) == second("take", 16) == first("take", 40) == "ok"
    assert first("recall") == "0"
    assert second("drop") == "ok" and first("recall") == "16"
    second.refusal("take", 2)
    assert second("drop") == "ok" and first("recall") == "24"
    assert has_room_for_just(second, 24)
    assert first("drop") == "ok" and has_room_for_just(second, 64)


def test_each_card_has_the_whole_limit_however_it_is_numbered(command):
    job = command("--device-limit=64M")
    on = [job.start("env", f"CUMOOR_DEVICES={cards}", *program("pool")) for cards in ("0", "1,0")]
    assert [worker("take", 64) for worker in on] == ["ok", "ok"]
    job.start("env", "CUMOOR_DEVICES=1", *program("pool")).refusal("take", 2)


@pytest.mark.parametrize(
    "wrapper",
    [
        (CUMOOR, "run", "--device-limit=1G", "--"),
        (CUMOOR, "run", "--layer=off", "--summary", "--"),
        ("env", "CUMOOR_DEVICE_LIMIT=1G"),
        ("env", "-u", "CUMOOR_DEVICE_LIMIT"),
    ],
)
def test_nothing_inside_the_command_lifts_its_limit(command, wrapper):
    job = command("--device-limit=64M")
    first, second = job.start(*program("pool")), job.start(*wrapper, *program("pool"))
    assert first("take", 40) == second("limit", 1024) == "ok"
    assert "limit of 64.0 MiB, of which the others hold 40.0" in second.refusal("take", 26)
    assert second("take", 24) == "ok"


def test_an_inner_command_tightens_it_for_its_own_processes(command):
    job = command("--device-limit=64M")
    inner = job.start(CUMOOR, "run", "--device-limit=16M", *program("pool"))
    assert "of a 16.0 MiB limit" in inner.refusal("take", 18)
    assert inner("take", 16) == "ok"
    outer = job.start(*program("pool"))
    outer.refusal("take", 50)
    assert outer("take", 48) == "ok"


def test_the_advice_allows_for_the_others_and_for_the_ranks(command):
    env = {name: str(value) for name, value in torchrun(0, 2).items()}
    env |= {**HOST, "CUMOOR_HOST_DEVICES": "1"}

    def second_answer(limit):
        job = command(f"--device-limit={limit}", env=env)
        assert job.start(*program("pool"))("take", 900) == "ok"
        return job.start(*program("pool"))("take", 900)

    advised = re.search(r"--device-limit (\w+)`, which is divided", second_answer("2G"))[1]
    assert advised == "4G" and second_answer(advised) == "ok"


@pytest.mark.parametrize("second", ["pool", pytest.param("driver", marks=needs_standin)])
def test_a_siblings_idle_memory_gives_way(command, second):
    job = command("--device-limit=64M", env=(HOST if second == "pool" else STANDIN) | ONE_CARD)
    first, second = job.start(*program("pool")), job.start(*program(second))
    assert first("take", 48) == first("idle") == second("take", 48) == "ok"
    job.kill()
    assert job.record()["device_refusals"] == 0


def test_overflow_takes_over_where_the_others_leave_no_room(command):
    job = command("--device-limit=64M", env={**HOST, "CUMOOR_OVERFLOW": "64M"})
    assert [job.start(*program("pool"))("take", 48) for _ in range(2)] == ["ok", "ok"]
    job.kill()
    record = job.record()
    assert (record["peak_device_bytes"], record["peak_pinned_bytes"]) == (64 * MIB, 32 * MIB)


def test_a_forked_child_does_not_keep_its_dead_parents_share(command):
    job = command("--device-limit=64M")
    parent, other = job.start(*program("pool")), job.start(*program("pool"))
    assert parent("take", 64) == parent("fork") == "ok"
    other.refusal("take", 2)
    parent.kill()
    assert other("take", 64) == "ok"


def test_processes_that_are_stopped_or_killed_at_any_point_leave_it_right(command):
    job = command("--device-limit=64M")
    steady = job.start(*program("pool"))
    for _ in range(3):
        churners = [job.start(*program("pool")) for _ in range(3)]
        assert [worker("churn", 24) for worker in churners] == ["ok"] * 3
        for worker in churners:
            os.kill(worker.pid, signal.SIGSTOP)
            assert steady("take", 2).startswith("no") or steady("drop") == "ok"
        for worker in churners:
            worker.kill()
        assert steady("take", 64) == "ok"
        steady.refusal("take", 2)
        assert steady("drop") == "ok"
    job.kill()
    assert job.record()["peak_device_bytes"] == 64 * MIB


def test_it_holds_for_a_daemon_that_outlives_the_command(command):
    daemon = "import subprocess, sys; subprocess.Popen(sys.argv[1:])"
    job = command("--device-limit=64M", wrapper=(*PYTHON, "-c", daemon))
    assert job.record()["processes"] == 0
    assert job.start(*program("pool"))("take", 40) == "ok"
    job.start(*program("pool")).refusal("take", 40)
    job.process.stdin.close()
    for worker in job.workers:
        worker.kill()
    assert job.record(1)["id"] == job.record()["id"]
    assert job.record(1)["peak_device_bytes"] == 40 * MIB


def test_it_holds_for_a_process_that_closes_the_ledger(command):
    job = command("--device-limit=64M")
    first, second = job.start(*program("pool")), job.start(*program("pool"))
    assert first("take", 40) == second("take", 2) == second("close") == "ok"
    second.refusal("take", 40)


@needs_standin
def test_a_process_with_no_standard_error_does_not_print_into_the_ledger(cumoor):
    script = r"""printf 'info 0\ncomplain 0\n' | "$@" 2>&-
        unset CUMOOR_DEVICE_LIMIT; echo take 66 | "$@" """
    command = "sh", "-c", script, "-", *program("driver")
    result = cumoor.run("run", "--device-limit=64M", *command, **STANDIN)
    assert result.stdout.splitlines() == ["64 64", "ok", "no"]


def test_it_holds_without_the_keeper(command):
    job = command("--device-limit=64M")
    first = job.start(*program("pool"))
    assert first("take", 40) == "ok"
    ledger = re.search(r"cumoor-ledger\S+", Path(f"/proc/{first.pid}/maps").read_text())[0]
    helpers = {pid: Path(f"/proc/{pid}") for pid in processes_with(ledger) - {first.pid}}
    assert not any(b"starter" in (path / "cmdline").read_bytes() for path in helpers.values())
    (keeper,) = (pid for pid, path in helpers.items() if "keeper" in (path / "comm").read_text())
    os.kill(keeper, signal.SIGKILL)
    job.start(*program("pool")).refusal("take", 40)


def test_a_job_that_the_command_submits_is_no_part_of_it(command):
    job = command("--device-limit=64M")
    assert job.start(*program("pool"))("take", 64) == "ok"
    assert job.start("env", "SLURM_JOB_ID=7", *program("pool"))("take", 64) == "ok"


@pytest.mark.parametrize("text", ["200:0123456789abcdef", "rubbish,,:", "-1:0,2:zz"])
def test_a_ledger_that_is_not_here_leaves_the_limit_to_each_process(cumoor, text):
    env = {"CUMOOR_LEDGER": text, "CUMOOR_DEVICE_LIMIT": "8M", **HOST}
    holder = type(cumoor)(BUILD / "tests/slurm/holder")
    result = holder.run("10M", status=1, **env)
    assert "has its limits to itself" in result.stderr and "8.0 MiB limit" in result.stdout
    assert "to itself" not in cumoor.run("run", holder.path, "10M", status=1, **env).stderr


@pytest.mark.parametrize("verb, lines", [("abort", 1), (None, 0)])
def test_the_summary_speaks_for_a_process_that_could_not(cumoor, verb, lines):
    result = subprocess.run(
        ["sh", "-c", 'ulimit -c 0; exec "$@"', "-", CUMOOR, "run", "--summary", *program("pool")],
        input="take 32\nupload 2\n" + (f"{verb} 0\n" if verb else ""),
        capture_output=True,
        text=True,
        env={**os.environ, **HOST, "CUMOOR_LIBRARY": str(BUILD / "lib/libcumoor.so.0")},
    )
    assert result.returncode == (-signal.SIGABRT if verb else 0)
    pattern = (
        r"1 process in all: peak 32.0 MiB of device memory, .* pinned; 0 refusals; 2.0 MiB in\n"
    )
    assert len(re.findall(pattern, result.stderr)) == lines, result.stderr
    assert result.stderr.count("device 0: peak") == 1 - lines


def test_the_command_and_the_job_stay_text_in_the_record(cumoor):
    word = '"\n\x1b[2J' + os.fsdecode(b"\xe9")
    script = '"$0" run --record log true "$1" 2>&-; cat log'
    env = {"SLURM_JOB_ID": '1"}', **torchrun(1, 2)}
    record = json.loads(type(cumoor)("sh").run("-c", script, CUMOOR, word, **env).stdout)
    assert record["command"] == ["true", word[:-1] + "\ufffd"]
    assert (record["job"], record["rank"], record["uid"]) == ('1"}', 1, os.getuid())


def test_a_record_that_cannot_be_written_is_said(cumoor):
    assert (
        "none/log: No such file" in cumoor.run("run", "--record=none/log", "true", status=1).stderr
    )
    assert "No space left" in cumoor.run("run", "--record=/dev/full", "true").stderr


def test_the_command_has_no_child_and_no_signal_that_it_did_not_ask_for(cumoor):
    script = (
        "import os, signal; print(signal.pthread_sigmask(0, []) | signal.sigpending()); os.wait()"
    )
    result = cumoor.run("run", "--summary", *PYTHON, "-c", script, status=1)
    assert result.stdout == "set()\n" and "No child processes" in result.stderr


def test_with_no_limit_and_no_record_there_is_no_ledger(cumoor):
    assert "CUMOOR_LEDGER" not in cumoor.json("run", "--dry-run", **torchrun(0, 2))["environment"]
