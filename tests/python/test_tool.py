# SPDX-License-Identifier: MIT
"""Usage, `info`, the benchmarks, and which platform a machine gets."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, Tool


def test_every_command_has_help_with_an_example(cumoor):
    pending, examples = [[]], 0
    for command in pending:
        text = cumoor.run(*command, "--help").stdout
        assert text.startswith(" ".join(["Usage: cumoor", *command]))
        if "Example" in text:
            examples += 1
        else:
            below = re.findall(r"^  ([a-z]+)  +\S", text, re.M)
            assert below, command
            pending += [[*command, name] for name in below]
    assert examples >= 17


@pytest.mark.parametrize(
    "line",
    ["", "lode", "load", "load --fast m", "load --device", "load --device x m", "info x", "bench"]
    + ["replay", "report t", "sample --size big m", "load --list --digest m"],
)
def test_usage_errors_exit_with_2(cumoor, line):
    result = cumoor.run(*line.split(), status=2)
    assert "--help" in result.stderr and not result.stdout


def test_output_that_cannot_be_written_is_a_failure(cumoor):
    with open("/dev/full", "w") as full:
        assert subprocess.run([cumoor.path, "--version"], stdout=full, stderr=full).returncode == 1


def test_info(cumoor):
    info = cumoor.json("info", CUMOOR_DEVICES="0,0,0", CUMOOR_IO="threads")
    assert [device["ordinal"] for device in info["devices"]] == [0, 0, 0]
    assert info["io"] == "threads" and info["module"] in (True, False)
    assert info["cpus"] <= len(os.sched_getaffinity(0)) and info["nodes"]
    assert "CUMOOR_POOL" in cumoor.fails("info", CUMOOR_POOL="big")


def test_info_gives_advice(cumoor):
    setting = Path("root/sys/kernel/mm/transparent_hugepage/enabled")
    setting.parent.mkdir(parents=True)
    setting.write_text("always madvise [never]\n")
    assert "huge pages are off" in cumoor.run("info", CUMOOR_SYSROOT="root").stdout


def fake_driver(source):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "-xc", "-"],
        input=source.encode(),
        check=True,
    )
    return {"LD_LIBRARY_PATH": os.getcwd(), "CUMOOR_PLATFORM": None}


def test_with_only_the_toolkits_stub_the_platform_is_host(cumoor):
    env = fake_driver("int cuDriverGetVersion(int *v) { return 34; }")
    result = cumoor.run("info", **env)
    assert "platform    host" in result.stdout and result.stderr.count("no NVIDIA driver") == 1


@pytest.mark.parametrize(
    ("version", "init", "cause"),
    [(12010, 0, "older than CUDA 12.2"), (12020, 100, "no device"), (13000, 0, "no device")],
)
def test_a_driver_that_is_no_use_is_an_error(cumoor, version, init, cause):
    env = fake_driver(f"""
        #include <string.h>
        static int init(void) {{ return {init}; }}
        static int count(int *n) {{ return *n = 0; }}
        static int describe(int e, const char **text) {{ *text = "no device"; return 0; }}
        int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }}
        int cuGetProcAddress_v2(const char *name, void **fn) {{
            *fn = !strcmp(name, "cuDeviceGetCount") ? (void *)count :
                  !strcmp(name, "cuGetErrorString") ? (void *)describe : (void *)init;
            return 0;
        }}""")
    message = cumoor.fails("info", **env)
    assert cause in message or "this build has no cuda platform" in message


def test_the_load_benchmark_reports_and_cleans_up(cumoor):
    result = cumoor.json("bench", "load", "--runs=1", "--size=32M", TMPDIR=os.getcwd())
    cached = result["cached"]
    assert cached["link_share"] == pytest.approx(100 * cached["gbps"] / cached["link_gbps"])
    assert 0 < cached["pinned_mib"] <= 256 and len(result["small_tensors"]) == 4
    assert cached["first_share"] == pytest.approx(100 * cached["first_gbps"] / cached["gbps"])
    assert result["checksums"]["checked_gbps"] > 0
    assert result["tmpfs"]["gigabytes"] == cached["gigabytes"]
    assert not os.listdir()


def test_builds_are_compared_on_as_many_cpus_as_there_are(cumoor):
    cumoor.run("sample", "--size=4M", "model")
    compare = Tool(ROOT / "tools/bench/compare_builds.py")
    tools = cumoor.path, f"env CUMOOR_IO_MAP=off {cumoor.path}"
    *_, one, many = compare.run(
        "model", *tools, "--runs=1", "--cpus", "1", "9999"
    ).stdout.splitlines()
    assert one.startswith(" 1 CPUs:") and "(1.00)" in one and one.count("(") == 2
    assert "are allowed here" in many
    assert "false could not load" in compare.run("model", "false", status=1).stderr


def test_the_copy_benchmark_reports_both_directions(cumoor):
    result = cumoor.json("bench", "copy", "--runs=1", "--size=8M")
    assert result["to_device"]["cumoor_gbps"] > 0 and result["from_device"]["link_gbps"] > 0


def test_the_pool_benchmark_keeps_to_its_tight_limit(cumoor):
    result = cumoor.json("bench", "pool", "--runs=1")
    trace = result["(synthetic)"]
    assert 1 <= trace["tight_reserved"] <= 1.02 and trace["repeat_driver_calls"] == 0
    assert result["threads"]["scaling"] > 0 and result["live_blocks"]["pair_ns_1000000"] > 0


def test_the_buffer_benchmark_moves_little_more_than_cannot_stay(cumoor):
    result = cumoor.json("bench", "buffer", "--runs=1", "--size=32M")
    assert 75 <= result["passes"]["moved_share"] < 85
    assert result["attached"]["read_ns"] > 0


def test_the_graph_benchmark_moves_less_than_lru(cumoor):
    result = cumoor.json("bench", "graph", "--runs=1", "--quick", "--size=3M")
    assert result["memory"]["reserved_mib"] <= result["memory"]["live_mib"] + 2 * 32
    if "matmul" not in result:
        pytest.skip("this machine has no cuBLAS")
    assert 0 < result["matmul"]["moved_gb"] < result["matmul"]["lru_moved_gb"]


def test_one_command_runs_the_benchmarks_and_names_those_that_fail(cumoor):
    everything = Tool(ROOT / "tools/bench/all")
    result = everything.run("--runs", "1", "register", BUILD=BUILD, TMPDIR=os.getcwd())
    assert "$ cumoor bench register --runs 1" in result.stdout and not os.listdir()
    result = everything.run("torch", "register", status=1, BUILD=BUILD, PYTHON="false")
    assert "this failed: false torch_jobs.py limits" in result.stderr and "staged" in result.stdout
    assert "no part lode" in everything.run("lode", status=2).stderr


def test_the_benchmark_scripts_find_the_tool_that_was_built(cumoor):
    Path("python").write_text("#!/bin/sh\ncommand -v cumoor\n")
    Path("python").chmod(0o755)
    result = Tool(ROOT / "tools/bench/all").run("python", BUILD=BUILD, PYTHON="./python")
    assert str(cumoor.path.resolve()) in result.stdout.splitlines()
