# SPDX-License-Identifier: MIT
"""Ordinary programs give the same results under the layer as without it, on a real driver.

The programs are in layer_gpu/. All that the chosen tests need start at once, side by side.
"""

import contextlib
import functools
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from conftest import BUILD
from package import MIB, needs_gpu

pytestmark = needs_gpu

GIB = 1 << 30
PATIENCE = 180  # seconds for one program
SOURCES = Path(__file__).parent / "layer_gpu"
CUMOOR = str(BUILD / "tools/cumoor")
JOBS = (sys.executable, str(SOURCES / "jobs.py"))

# The options of `cumoor run`. With --python=off, PyTorch and CuPy keep their own allocators.
MODES = {"layer": (), "pool": ("--pool",)}
ALLOCATORS = MODES | {f"{mode}-own": (*options, "--python=off") for mode, options in MODES.items()}

# What programs read or run, by its name in their folder, and the command that makes it there.
NVCC = ("nvcc", "-arch=native", "-O1", str(SOURCES / "program.cu"), "-o")
MADE = {
    "./legacy": (*NVCC, "legacy"),
    "./per-thread": (*NVCC, "per-thread", "--default-stream=per-thread"),
    "./llama": (*JOBS, "make_model", "llama"),
}

MPIRUN = "mpirun -n 2 --allow-run-as-root --oversubscribe --bind-to none --mca opal_cuda_support 1"
TRANSPORTS = {
    "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
    " -x UCX_TLS=self,sm,cuda_copy,cuda_ipc",
    "smcuda": "--mca pml ob1 --mca btl self,smcuda",
}


class Run(NamedTuple):
    command: tuple
    options: tuple | None = None  # of `cumoor run`, or None to do without it
    launcher: tuple = ()
    needs: tuple = ()

    def plain(self):
        return self._replace(options=None)

    def arguments(self):
        under = () if self.options is None else (CUMOOR, "run", "--summary", *self.options, "--")
        return [*self.launcher, *under, *self.command]


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str

    def __repr__(self):
        return f"status {self.status}"

    def tail(self):
        lines = self.output.splitlines()[-8:] + self.errors.splitlines()[-20:]
        return "\n".join([repr(self), *(line[:200] for line in lines)])

    def result(self):
        """Its last line of JSON. Libraries print other lines around it."""
        if not self.status:
            for line in reversed(self.output.splitlines()):
                with contextlib.suppress(ValueError):
                    return json.loads(line)
        pytest.fail(self.tail(), pytrace=False)

    def peak(self):
        """The most device memory that the summary says was used."""
        peaks = re.findall(r"peak ([\d.]+) ([KMG])iB used", self.errors)
        if not peaks:
            pytest.fail(f"cumoor saw no memory: {self.tail()}", pytrace=False)
        return max(float(number) * 1024 ** " KMG".index(unit) for number, unit in peaks)


@functools.cache
def has(need):
    if need == "a CUDA-aware Open MPI":
        return "built_with_cuda_support:value:true" in subprocess.getoutput(
            "ompi_info -a --parsable"
        )
    if need in ("nvcc", "compute-sanitizer"):
        return bool(shutil.which(need))
    return bool(importlib.util.find_spec(need))


class Runner:
    def __init__(self, folder):
        self.folder, self.started = folder, {}
        self.threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 4)

    def start(self, run):
        """What it waits for is queued before it, so a thread is always at work on that."""
        if run not in self.started:
            before = [self.start(Run(MADE[word])) for word in run.command if word in MADE]
            self.started[run] = self.threads.submit(self.execute, run, before, len(self.started))
        return self.started[run]

    def execute(self, run, before, number):
        if failed := [step.result() for step in before if step.result().status]:
            return failed[0]
        paths = [str(BUILD / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {"PYTHONPATH": os.pathsep.join(paths), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        env["OMP_NUM_THREADS"] = "2"
        if run.options is None:
            env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the card is shared with the others
        logs = [self.folder / f"{number}.{kind}" for kind in ("out", "err")]
        with logs[0].open("w") as output, logs[1].open("w") as errors:
            status = subprocess.call(
                ["timeout", "--kill-after=5", str(PATIENCE), *run.arguments()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=self.folder,
                env=os.environ | env,
            )
        return Outcome(status, *(log.read_text(errors="replace") for log in logs))

    def outcome(self, run):
        if missing := [need for need in run.needs if not has(need)]:
            pytest.skip(f"it needs {missing[0]}")
        return self.start(run).result()

    def results(self, run):
        """Without cumoor, and with it. A run that cumoor did not see would prove nothing."""
        results = self.outcome(run.plain()).result(), self.outcome(run).result()
        assert self.outcome(run).peak()
        hooked = bool({"torch", "cupy"} & set(run.needs)) and "--python=off" not in run.options
        assert ("on cumoor's allocator" in self.outcome(run).errors) == hooked
        return results


@pytest.fixture(scope="module")
def runner(request, tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("layer"))
    items = [item for item in request.session.items if item.path == request.path]
    runs = [item.callspec.params.get("run") for item in items]
    runs = [run for run in runs if run and all(map(has, run.needs))]
    for word in sorted({word for run in runs for word in run.command} & set(MADE)):
        runner.start(Run(MADE[word]))
    if any("torch" in run.needs for run in runs):
        runner.start(Run((sys.executable, "-m", "cumoor.torch.build")))
    for run in runs:
        runner.start(run.plain())
        runner.start(run)
    yield runner
    runner.threads.shutdown(cancel_futures=True)


def each(modes, commands, *options, needs, launchers=None):
    """Run a test for each of the named commands, in each mode, with more options."""
    runs = {
        f"{name}-{mode}": Run(command, (*more, *options), (launchers or {}).get(name, ()), needs)
        for name, command in commands.items()
        for mode, more in modes.items()
    }
    return pytest.mark.parametrize("run", runs.values(), ids=runs)


def jobs(*names):
    return {name: (*JOBS, name) for name in names}


def programs(case):
    return {build: (f"./{build}", case) for build in ("legacy", "per-thread")}


def sanitized(**cases):
    return {name: ("compute-sanitizer", "./legacy", *case.split()) for name, case in cases.items()}


def close_to(numbers):
    """Libraries choose their kernels by timing them, and by the memory that is free."""
    return pytest.approx(numbers, rel=1e-3, abs=1e-5)


@each(ALLOCATORS, jobs("torch_compile", "torch_graphs", "torch_nccl"), needs=("torch",))
def test_pytorch_trains_alike(runner, run):
    plain, losses = runner.results(run)
    assert losses == close_to(plain) and losses[5] < losses[0]


@each(MODES, jobs("jax_training"), "--device-limit=4G", needs=("jax",))
def test_jax_trains_alike_and_preallocates_within_the_limit(runner, run):
    plain, result = runner.results(run)
    assert result["losses"] == close_to(plain["losses"])
    assert result["losses"][-1] < result["losses"][0]
    assert result["preallocated"] == pytest.approx(3 * GIB, rel=0.05)
    assert 0.95 * result["preallocated"] < runner.outcome(run).peak() <= 4 * GIB


@each(ALLOCATORS, jobs("cupy_streams"), needs=("cupy",))
def test_cupy_computes_alike(runner, run):
    plain, sums = runner.results(run)
    assert sums == pytest.approx(plain, rel=1e-12)


@each(ALLOCATORS, jobs("triton_kernel"), needs=("torch", "triton"))
def test_a_triton_kernel_computes_alike(runner, run):
    assert runner.results(run) == (True, True)


@each(ALLOCATORS, jobs("torch_profiler"), needs=("torch",))
def test_the_profiler_sees_the_same_kernels(runner, run):
    plain, result = runner.results(run)
    assert result["losses"] == close_to(plain["losses"])
    assert result["gelu_kernels"] == plain["gelu_kernels"] > 0
    assert result["copies"] >= plain["copies"] > 0


@each(ALLOCATORS, jobs("memory_queries"), "--device-limit=2G", needs=("torch", "pynvml"))
def test_every_query_gives_the_limit(runner, run):
    plain, result = runner.results(run)
    assert result["total_memory"] == 2 * GIB < plain["total_memory"]
    free = pytest.approx(2 * GIB - result["held"], abs=64 * MIB)
    assert result["free_and_total"] == dict.fromkeys(plain["free_and_total"], [free, 2 * GIB])


@each(
    ALLOCATORS,
    {"llama": (*JOBS, "device_map", "./llama")},
    "--device-limit=2G",  # transformers fails on any card of under 1.2 GiB
    needs=("torch", "transformers", "accelerate"),
)
def test_device_map_leaves_on_the_host_what_does_not_fit(runner, run):
    plain, result = runner.results(run)
    assert result["logits"] == close_to(plain["logits"])
    assert (plain["on_gpu"], result["on_gpu"]) == ([True], [False, True])


@each(
    ALLOCATORS,
    dict.fromkeys(TRANSPORTS, (*JOBS, "mpi_cupy")),
    needs=("a CUDA-aware Open MPI", "mpi4py", "cupy"),
    launchers={name: (*MPIRUN.split(), *more.split()) for name, more in TRANSPORTS.items()},
)
def test_mpi4py_sends_every_word(runner, run):
    plain, wrong = runner.results(run)
    assert wrong == plain == [[0] * 6] * 2


@each(MODES, programs("compute"), needs=("nvcc",))
def test_two_threads_copy_and_compute_in_order(runner, run):
    assert runner.results(run) == ([4, 4], [4, 4])


@each(MODES, programs("exhaust"), "--device-limit=1G", "--pinned-limit=256M", needs=("nvcc",))
def test_every_kind_of_allocation_is_refused_past_the_limit(runner, run):
    plain, blocks = runner.results(run)
    assert set(plain.values()) == {5} and blocks == dict.fromkeys(plain, 3)
    assert 900 * MIB <= runner.outcome(run).peak() <= GIB


@each(MODES, programs("ipc"), needs=("nvcc",))
def test_a_child_opens_a_block_by_its_handle(runner, run):
    assert runner.results(run) == (2, 2)


@each(MODES, programs("reset"), "--device-limit=1G", "--pinned-limit=256M", needs=("nvcc",))
def test_a_reset_frees_everything_and_the_program_goes_on(runner, run):
    assert runner.results(run) == (3, 3)


def sanitizer_reports(runner, run):
    outcomes = runner.outcome(run.plain()), runner.outcome(run)
    if "Device not supported" in outcomes[0].output:
        pytest.skip("compute-sanitizer does not support this machine")
    return outcomes


@each(MODES, sanitized(compute="compute"), needs=("nvcc", "compute-sanitizer"))
def test_the_sanitizer_finds_nothing_in_a_sound_program(runner, run):
    for outcome in sanitizer_reports(runner, run):
        assert "ERROR SUMMARY: 0 errors" in outcome.output, outcome.output[:1500]
    assert runner.results(run) == ([4, 4], [4, 4])


@each(
    MODES,
    sanitized(past_the_end="stray 1024", far_away=f"stray {1 << 44}"),
    needs=("nvcc", "compute-sanitizer"),
)
def test_the_sanitizer_finds_a_stray_access(runner, run):
    for outcome in sanitizer_reports(runner, run):
        assert "Invalid __global__" in outcome.output, outcome.tail()


def held_by(parent):
    """With --summary, the program is a child of `cumoor run`."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    listing = json.loads(subprocess.check_output([CUMOOR, "ps", "--json"]))["processes"]
    ours = (one for one in listing if str(one["pid"]) in children)
    return [(one["used_bytes"], one["pinned_bytes"]) for one in ours]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("build", ["./legacy", "./per-thread"])
def test_ps_and_the_summary_count_a_block_once(runner, build, mode):
    if not has("nvcc"):
        pytest.skip("it needs nvcc")
    made = runner.outcome(Run(MADE[build]))
    assert not made.status, made.tail()
    command = Run((build, "hold"), MODES[mode]).arguments()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    expected = [(300 * MIB, 64 * MIB)]
    with subprocess.Popen(command, cwd=runner.folder, **pipes) as holder:
        deadline = time.monotonic() + PATIENCE
        while (held := held_by(holder.pid)) != expected and time.monotonic() < deadline:
            time.sleep(0.1)
        try:
            errors = holder.communicate(timeout=PATIENCE)[1]
        finally:
            holder.kill()
    assert held == expected, errors
    assert Outcome(holder.returncode, "", errors).peak() == 300 * MIB and not holder.returncode
