# SPDX-License-Identifier: MIT
"""A PyTorch job and plain CUDA jobs take turns on a real card. They fill it, so run this alone."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import BUILD
from package import MIB, needs_gpu
from tenants import Tenant

pytestmark = needs_gpu

SOURCES = Path(__file__).parent / "layer_gpu"
RUN = (BUILD / "tools/cumoor", "run")


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """The jobs, and two sizes that do not fit together: on 80 GB, about 50 and 40 GiB."""
    if not shutil.which("nvcc") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs nvcc and PyTorch")
    env = {"CUMOOR_CACHE_DIR": BUILD / "adapter", **os.environ, "PYTHONPATH": BUILD / "python"}
    program = tmp_path_factory.mktemp("tenant") / "tenant"
    jobs = {"torch": Tenant([*RUN, sys.executable, SOURCES / "tenant.py"], env)}
    subprocess.run(["nvcc", "-arch=native", SOURCES / "tenant.cu", "-o", program], check=True)
    jobs["cuda"] = Tenant([*RUN, program, "layer"], env)
    jobs["pooled"] = Tenant([*RUN, "--pool", "--device-limit", "90%", program, "pooled"], env)
    jobs["bare"] = Tenant([program, "bare"], env)
    for job in jobs.values():
        job.does("wait")
    free = int(jobs["bare"].does("available").remark)
    yield SimpleNamespace(jobs=jobs, idle=free * 5 // 8, wanted=free // 2)
    assert {name: job.end() for name, job in jobs.items()} == dict.fromkeys(jobs, 0)


@pytest.fixture(autouse=True)
def emptied(card, cumoor):
    yield
    cumoor.run("trim", *(str(job.pid) for job in card.jobs.values()), status=None)


def timed(job, line):
    start = time.monotonic()
    result = job.tries(line)
    return result, time.monotonic() - start


@pytest.mark.parametrize(
    "holder, holds, then, asker, asks",
    [
        ("torch", "pool", "free", "cuda", "plain"),
        ("torch", "pool", "free", "cuda", "async"),
        ("cuda", "async", "free wait", "torch", "pool"),
        ("cuda", "async", "free", "torch", "pool"),
        ("pooled", "plain", "free", "torch", "pool"),
    ],
)
def test_idle_memory_goes_to_the_neighbour(card, cumoor, holder, holds, then, asker, asks):
    """The holder has only just freed it, which is the slowest case."""
    idle, asking = card.jobs[holder], card.jobs[asker]
    idle.does(f"{holds} {card.idle}", f"fill {card.idle}", "wait", *then.split())
    result, seconds = timed(asking, f"{asks} {card.wanted}")
    print(f"{asker} ({asks}) asked for {card.wanted} MiB beside {card.idle} idle: {seconds:.3f} s")
    assert not result, asking.remark + "\n" + cumoor.run("ps").stdout
    asking.does(f"fill {card.wanted}", "free", "wait")
    idle.does("wait")


def test_live_memory_stays_and_its_holder_is_named(card):
    holder, asker = card.jobs["cuda"].does(f"plain {card.idle}"), card.jobs["torch"]
    result, seconds = timed(asker, f"pool {card.wanted}")
    message = asker.remark
    holder.does("free")
    print(f"refused in {seconds:.3f} s: {message}")
    assert result and f"process {holder.pid} (tenant layer)" in message


def test_trim_gives_the_memory_to_the_driver(card, cumoor):
    holder = card.jobs["torch"].does(f"pool {card.idle}", "free")
    print(cumoor.run("trim", str(holder.pid)).stdout)
    card.jobs["bare"].does(f"plain {card.wanted}", "free")


def test_ps_shows_the_card_and_every_job(card, cumoor):
    pids = {name: job.does("wait").pid for name, job in card.jobs.items()}
    card.jobs["pooled"].does("plain 2", "free")
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline and not any(
        one["limit_bytes"] for one in cumoor.json("ps")["processes"]
    ):
        time.sleep(0.05)
    text, listing = cumoor.run("ps").stdout, cumoor.json("ps")
    print(text)
    covered = {one["pid"]: one for one in listing["processes"]}
    number = covered[pids["torch"]]["cards"][0]["card"]
    shown = listing["cards"][number]
    assert shown["name"] and shown["total_bytes"] > card.idle * MIB and shown["taken_bytes"]
    assert covered[pids["torch"]]["command_line"].endswith("tenant.py")
    assert 0.8 < covered[pids["pooled"]]["limit_bytes"] / shown["total_bytes"] <= 0.9
    if "pid namespace" in text:
        query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
        theirs = subprocess.check_output(query, text=True).split()
        pytest.skip(f"the rest needs the machine's pid namespace; ours are {pids}, NVML's {theirs}")
    assert covered[pids["torch"]]["other_bytes"] > 100 * MIB
    (bare,) = (one for one in listing["uncovered"] if one["pid"] == pids["bare"])
    assert bare["other_bytes"] > 100 * MIB and "[not covered] tenant bare" in text
