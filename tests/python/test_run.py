# SPDX-License-Identifier: MIT
"""Starting programs with `cumoor run`; the library's answers; `load --shard` and `ps --job`."""

import json
import os
import re
import signal
import subprocess
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from machines import Machine, address, torchrun
from safetensors.numpy import save_file

MIB = 1 << 20
HOST = {"CUMOOR_PLATFORM": "host"}


def start(*command, **env):
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **HOST, **{name: str(value) for name, value in env.items()}},
    )


def test_arguments_and_the_exit_status_pass_through(cumoor):
    script = 'echo "$@"; exit 42'
    result = cumoor.run("run", "sh", "-c", script, "sh", "--dry-run", "a b", status=42)
    assert result.stdout == "--dry-run a b\n"


def test_a_path_that_is_not_utf_8_passes_through(cumoor):
    path = os.fsdecode(b"/caf\xe9")
    cumoor.run("run", "sh", "-c", 'test "${PYTHONPATH#*:}" = "$0"', path, PYTHONPATH=path)
    plan = cumoor.json("run", "--dry-run", PYTHONPATH=path)
    assert plan["environment"]["PYTHONPATH"].endswith(":/caf\ufffd")


def test_signals_reach_the_command(cumoor):
    with start(cumoor.path, "run", "--device-limit=1G", "sh", "-c", "echo $$; read -r _") as child:
        assert int(child.stdout.readline()) == child.pid
        child.send_signal(signal.SIGUSR1)
        assert child.wait() == -signal.SIGUSR1


def test_a_command_that_cannot_run(cumoor):
    assert "cannot run ./none" in cumoor.run("run", "./none", status=127).stderr
    Path("text").touch()
    assert "Permission denied" in cumoor.run("run", "./text", status=126).stderr


@pytest.mark.parametrize(
    "line",
    ["run", "run --json true", "run --device-limit big true", "run --visible some true"]
    + ["run --gpus-per-rank 0 true", "run --pinned-limit= true", "ps --job", "ps --job="]
    + ["load --shard=2/2 m", "load --shard=1 m", "load --shard=0/0 m", "load --list --shard m"],
)
def test_usage_errors(cumoor, line):
    assert "--help" in cumoor.run(*line.split(), status=2).stderr


def test_a_dry_run_prints_the_plan_and_runs_nothing(cumoor):
    env = Machine("root", ["0-3", "4-7"], [1, 0]).env(**torchrun(0, 2))
    text = cumoor.run("run", "--dry-run", "touch", "ran", **env).stdout
    assert f"device    0, at {address(0)}\ncpus      4-7\nmemory    prefer node 1\n" in text
    assert not Path("ran").exists()


def test_it_never_loads_the_driver(cumoor):
    """So it can make no context, and pays for none."""
    env = Machine("root", ["0-3"], [0, 0]).env(LD_DEBUG="libs")
    assert "libcuda" not in cumoor.run("run", "--dry-run", **env).stderr
    assert "libcuda" in cumoor.run("info", status=None, **env).stderr


@pytest.mark.parametrize("wrapper", ["", "run", "run --visible first", "run --visible only"])
@pytest.mark.parametrize("rank", range(3))
def test_the_library_gives_the_same_answers(cumoor, wrapper, rank):
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    machine = Machine("root", [cpus, ""], [1, 0])
    env = machine.env(**HOST, CUMOOR_HOST_PCI=f"{address(0)},{address(1)}", **torchrun(rank, 3))
    program = type(cumoor)(BUILD / "Documentation/this-rank")
    result = cumoor.run(*wrapper.split(), program.path, **env) if wrapper else program.run(**env)
    device = 0 if "visible" in wrapper else rank % 2
    assert result.stdout == f"rank {rank} of 3: device {device}, node {1 - rank % 2}\n"


def test_a_plan_that_found_no_gpu_does_not_put_all_ranks_on_the_first(cumoor):
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    env = Machine("root", [cpus], []).env(**torchrun(1, 2))
    program = BUILD / "Documentation/this-rank"
    assert "device 1" in cumoor.run("run", "env", "CUMOOR_PLATFORM=host", program, **env).stdout


def test_the_summary_has_peaks_limits_and_rates(cumoor):
    cumoor.run("sample", "--size", "8M", "m")
    result = cumoor.run(
        *("run", "--summary", "--device-limit=1G", "--pinned-limit=1G"),
        *(cumoor.path, "load", "--json", "m"),
        **HOST,
        **torchrun(3, 4),
        SLURM_JOB_ID=12,
    )
    size = f"{json.loads(result.stdout)['bytes'] / MIB:.1f} MiB"
    assert re.fullmatch(
        rf"cumoor: job 12, rank 3, device 1: peak {size} used, \S+ MiB reserved of 512.0 MiB, "
        rf"\S+ MiB pinned of 256.0 MiB; {size} in at \d+\.\d GB/s",
        result.stderr.splitlines()[-1],
    )
    assert not cumoor.run("info", CUMOOR_SUMMARY="on").stderr


def test_a_jobs_name_stays_text_in_the_summary(cumoor):
    cumoor.run("sample", "--size", "1M", "m")
    result = cumoor.run("load", "m", CUMOOR_SUMMARY="on", SLURM_JOB_ID="1\n\x1b[2J")
    assert result.stderr.splitlines()[-1].startswith(r"cumoor: job 1\x0a\x1b[2J, device 0: peak")


@pytest.mark.parametrize("name, job", [("none", None), ("exp1", "exp1")])
def test_torchrun_names_a_job_only_when_told_to(cumoor, name, job):
    assert cumoor.json("run", "--dry-run", TORCHELASTIC_RUN_ID=name)["job"] == job


def test_each_rank_loads_only_its_slice(cumoor):
    values = np.random.default_rng(1).random(1000, dtype=np.float32)
    sliced = {"matrix": values.reshape(10, 100), "vector": values[:7], "row": values[None]}
    save_file({**sliced, "scalar": np.array(1.5), "empty": np.zeros((0, 4))}, "m")
    results = [
        cumoor.json("load", "--shard", "--verify", "--digest", "m", **torchrun(rank, 3))
        for rank in range(3)
    ]
    for rank, result in enumerate(results):
        assert (result["rank"], result["ranks"]) == (rank, 3)
        assert ("scalar" in result["crc32"]) == (rank == 0)
        for name, tensor in sliced.items():
            assert result["crc32"][name] == zlib.crc32(np.array_split(tensor, 3)[rank].tobytes())
    assert sum(result["bytes"] for result in results) == cumoor.json("load", "m")["bytes"]
    assert cumoor.json("load", "--shard=1/3", "--digest", "m")["crc32"] == results[1]["crc32"]


def test_a_shard_needs_the_number_of_ranks(cumoor):
    cause = cumoor.fails("load", "--shard", "m", PALS_RANKID=3, PALS_LOCAL_RANKID=1)
    assert "give --shard=3/RANKS" in cause


def test_ps_sums_one_job(cumoor):
    job = f"sum-{os.getpid()}"
    holders = [
        start(BUILD / "tests/slurm/holder", size, SLURM_JOB_ID=name, **torchrun(rank, 2))
        for size, name, rank in (("4M", job, 0), ("6M", job, 1), ("2M", f"{job}0", 0))
    ]
    try:
        assert all(holder.stdout.readline() == "holding\n" for holder in holders)
        for _ in range(300):  # a process publishes its figures ten times a second
            listed = cumoor.json("ps", "--job", job)
            if all(p["used_bytes"] and p["pinned_bytes"] for p in listed["processes"]):
                break
            time.sleep(0.1)
        text = cumoor.run("ps", "--job", job).stdout
    finally:
        for holder in holders:
            holder.communicate()
    assert {p["pid"] for p in listed["processes"]} == {holder.pid for holder in holders[:2]}
    assert listed["total"]["used_bytes"] == 10 * MIB
    for key in ("reserved_bytes", "pinned_bytes"):
        assert listed["total"][key] == sum(p[key] for p in listed["processes"]) >= 10 * MIB
    assert f"Job {job} on this machine: 2 process(es), 10.0 MiB used" in text


@pytest.mark.parametrize(
    "option", ["summary", "fast-load", "suspend-on-stop", "offload-activations"]
)
def test_a_switch_overrides_its_variable_either_way(cumoor, option):
    name = "CUMOOR_" + option.upper().replace("-", "_")
    assert cumoor.run("run", f"--{option}", "printenv", name, **{name: "off"}).stdout == "on\n"
    assert cumoor.run("run", f"--{option}=off", "printenv", name, **{name: "on"}).stdout == "off\n"
    assert "neither on nor off" in cumoor.run("run", f"--{option}=of", "true", status=2).stderr
