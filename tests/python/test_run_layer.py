# SPDX-License-Identifier: MIT
"""How `cumoor run` puts the layer into a program, and what it says where it cannot."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, Tool
from machines import Machine, torchrun

LAYER = "libcumoor-preload.so"
NOBODY = 65534
SHOW = 'echo "${LD_PRELOAD-unset}"; sed -n "s|^[^/]*\\(/.*cumoor-preload.so\\)|\\1|p" /proc/$$/maps'


@pytest.fixture(scope="module")
def empty_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("this machine has no compiler")
    path = tmp_path_factory.mktemp("layer") / "empty.so"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", path], check=True)
    return path


@pytest.fixture
def install(cumoor, empty_library):
    """Lays out an installation on a machine with a GPU; gives its layer, and how to use it."""

    def at(name):
        folder = Path(name, "lib").absolute()
        folder.mkdir(parents=True)
        shutil.copy(BUILD / "lib/libcumoor.so.0", folder)
        shutil.copy(empty_library, folder / LAYER)
        Path("current").symlink_to(folder)
        cpus = ",".join(map(str, os.sched_getaffinity(0)))
        env = Machine("root", [cpus], [0]).env(CUMOOR_PYTHON="off", LD_PRELOAD=None)
        return folder / LAYER, {**env, "LD_LIBRARY_PATH": Path("current").absolute()}

    return at


def seen(cumoor, *words, **env):
    """The program's LD_PRELOAD, and the layers that it really has."""
    result = cumoor.run("run", *words, "sh", "-c", SHOW, **env)
    assert not result.stderr
    preload, *mapped = result.stdout.splitlines()
    return preload, set(mapped)


def test_the_layer_comes_first_and_once_and_the_users_entries_stay(cumoor, install, empty_library):
    layer, env = install("prefix")
    assert seen(cumoor, **env) == (str(layer), {str(layer)})
    other = shutil.copy(empty_library, Path(LAYER).absolute())
    env["LD_PRELOAD"] = f"libm.so.6 {other}::{empty_library}"
    wanted = f"{layer}:libm.so.6:{empty_library}", {str(layer)}
    assert seen(cumoor, **env) == seen(cumoor, cumoor.path, "run", **env) == wanted


def test_off_takes_an_inherited_layer_out_until_it_is_asked_for_again(cumoor, install):
    layer, env = install("prefix")
    off = cumoor.path, "run", "--layer=off"
    assert seen(cumoor, *off, **env) == seen(cumoor, CUMOOR_LAYER="off", **env) == ("unset", set())
    assert seen(cumoor, *off, **{**env, "LD_PRELOAD": "libm.so.6"}) == ("libm.so.6", set())
    assert seen(cumoor, *off, cumoor.path, "run", **env) == ("unset", set())
    assert seen(cumoor, *off, cumoor.path, "run", "--pool", **env) == (str(layer), {str(layer)})


def test_a_dry_run_shows_the_layer_and_its_mode(cumoor, install):
    layer, env = install("prefix")
    text = cumoor.run("run", "--dry-run", "--pool", **env).stdout
    assert "export    CUMOOR_LAYER=pool\n" in text and f"export    LD_PRELOAD={layer}\n" in text
    text = cumoor.run("run", "--dry-run", "--layer=off", **{**env, "LD_PRELOAD": layer}).stdout
    assert "unset     LD_PRELOAD\n" in text
    assert "not one of on, off, pool" in cumoor.run("run", "--layer=1", "true", status=2).stderr


def test_a_folder_with_a_space_is_searched_instead(cumoor, install):
    layer, env = install("my prefix")
    assert seen(cumoor, **env) == (LAYER, {str(layer)})
    twice = cumoor.run("run", cumoor.path, "run", "printenv", "LD_LIBRARY_PATH", **env).stdout
    assert twice == f"{env['LD_LIBRARY_PATH']}:{layer.parent}\n"


@pytest.mark.parametrize("name, cause", [("a:b", "has a colon"), ("prefix", f"{LAYER} is missing")])
def test_a_layer_that_cannot_be_preloaded_is_missed_only_with_a_gpu(cumoor, install, name, cause):
    layer, env = install(name)
    if "missing" in cause:
        layer.unlink()
    result = cumoor.run("run", "printenv", "LD_PRELOAD", status=1, **env)
    assert cause in result.stderr and result.stderr.count("\n") == 1
    for change in (
        {"CUMOOR_LAYER": "off"},
        {"CUMOOR_PLATFORM": "host"},
        {"CUDA_VISIBLE_DEVICES": ""},
    ):
        assert "CUDA is neither" not in cumoor.run("run", "true", **{**env, **change}).stderr


def plan_of(cumoor, command, env):
    return json.loads(cumoor.run("run", "--dry-run", "--json", command, **env).stdout)


def program(name, content):
    Path(name).write_bytes(content)
    Path(name).chmod(0o755)
    return f"./{name}"


def elf(loader=b"", machine=None, bits=64):
    """The headers of a program for this machine. Only dry runs are given it."""
    header = bytearray(Path("/bin/sh").read_bytes()[:64])
    header[4] = bits // 32
    struct.pack_into("<Q", header, 32, len(header))
    struct.pack_into("<H", header, 56, 1)
    if machine:
        struct.pack_into("<H", header, 18, machine)
    segment = struct.pack("<IIQQQQQQ", 3 if loader else 1, 4, 120, 0, 0, len(loader) + 1, 0, 1)
    return bytes(header) + segment + loader + b"\0"


@pytest.mark.parametrize(
    "shape, obstacle, preloaded",
    [
        ({}, "is statically linked", True),
        ({"loader": b"/lib/ld-musl-x86_64.so.1"}, "uses another C library", False),
        ({"loader": b"/lib/ld-linux.so.2", "bits": 32}, "is built for another architecture", False),
        ({"machine": 21}, "is built for another architecture", False),
    ],
)
def test_programs_and_interpreters_that_it_cannot_enter(
    cumoor, install, shape, obstacle, preloaded
):
    _, env = install("prefix")
    env["PATH"] = f"/nowhere:{Path.cwd()}:/usr/bin"
    program("odd", elf(**shape))
    commands = [
        "odd",
        program("direct", b"#! ./odd -x\n"),
        program("by-env", b"#!/usr/bin/env -S direct -x\n"),
    ]
    for command in commands:
        plan = plan_of(cumoor, command, env)
        (warning,) = plan["warnings"]
        assert f"/odd {obstacle}" in warning and ("s interpreter" in warning) == (command != "odd")
        assert ("LD_PRELOAD" in plan["environment"]) == preloaded
    for change in (
        {"CUMOOR_LAYER": "off"},
        {"CUMOOR_PLATFORM": "host"},
        {"CUDA_VISIBLE_DEVICES": ""},
    ):
        assert "odd" not in str(plan_of(cumoor, "odd", {**env, **change})["warnings"])


def test_it_is_quiet_about_programs_that_are_covered_or_that_it_cannot_judge(cumoor, install):
    _, env = install("prefix")
    os.mkfifo("pipe", 0o755)
    commands = [
        "sh",
        "./absent",
        "./pipe",
        program("script", b"#!/usr/bin/env sh\n"),
        program("loop", b"#!./loop"),
        program("bare", b"#!"),
        program("cut", elf()[:70]),
        program("ld-linux-x86-64.so.2", elf()),
    ]
    for command in commands:
        plan = plan_of(cumoor, command, env)
        assert not plan["warnings"] and "LD_PRELOAD" in plan["environment"], command


def test_a_container_launcher_is_named_and_still_runs(cumoor, install):
    _, env = install("prefix")
    docker = program("docker", b"#!/bin/sh\necho ran\n")
    result = cumoor.run("run", docker, **env, **torchrun(0, 1))
    assert result.stdout == "ran\n"
    assert result.stderr.startswith("cumoor: rank 0: ./docker starts its program in a container")


@pytest.mark.parametrize("bit, obstacle", [(0o4000, "set-user-ID"), (0o2000, "set-group-ID")])
def test_a_privileged_program_is_named_only_where_the_loader_drops_the_layer(
    cumoor, install, bit, obstacle
):
    if os.geteuid():
        pytest.skip("only root can give a file to another user")
    _, env = install("prefix")
    cat = shutil.copy("/bin/cat", "./cat")
    for owner in 0, NOBODY:
        os.chown(cat, owner, owner)
        os.chmod(cat, 0o755 | bit)
        result = cumoor.run("run", cat, "/proc/self/maps", **env)
        assert (obstacle in result.stderr) == (LAYER not in result.stdout)


def test_file_capabilities_matter_to_all_but_root(cumoor, install):
    setcap = shutil.which("setcap", path="/usr/sbin:/sbin")
    as_nobody = ["--user", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
    _, env = install("prefix")
    cat = shutil.copy("/bin/cat", "./cat")
    if not setcap or subprocess.call([setcap, "cap_net_raw+ep", cat]):
        pytest.skip("it needs setcap, and the right to use it")
    if subprocess.call(["unshare", *as_nobody, "true"]):
        pytest.skip("it needs user namespaces")
    if "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("no program gains privileges here")
    if os.statvfs(cat).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    command = "run", "--dry-run", cat
    assert "has file" not in cumoor.run(*command, **env).stdout
    text = Tool("unshare").run(*as_nobody, cumoor.path, *command, **env).stdout
    assert "warning   ./cat has file capabilities" in text


# Like a program that knows nothing of cumoor, it finds the driver's calls with dlsym().
USES_CUDA = """
import ctypes as c
cuda, context, block = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAlloc_v2(c.byref(block), c.c_size_t(24 << 20))
"""


@pytest.fixture
def python_under_layer(cumoor, install):
    """Runs a script under a copy of the real layer, with the stand-in for libcuda."""
    standin = BUILD / "tests/standin"
    if not (standin / "libcuda.so.1").exists():
        pytest.skip("the layer and the stand-in are not built: they need CUDA's headers and Check")
    layer, env = install("site")
    shutil.copy(BUILD / "lib" / LAYER, layer)
    env = {**env, "LD_LIBRARY_PATH": f"{layer.parent}:{standin}", "PYTHONPATH": BUILD / "python"}

    def run(script, *options, **more):
        command = "run", *options, sys.executable, "-c", script
        return cumoor.run(*command, **{**env, **more}).stdout.split()

    return run


@pytest.mark.parametrize("first", ["layer", "package"])
def test_the_layer_and_the_package_share_one_library_and_one_limit(python_under_layer, first):
    steps = [USES_CUDA, "import cumoor"]
    script = "\n".join(steps if first == "layer" else reversed(steps))
    script += """
print(cumoor.stats()["outside_used_bytes"] >> 20, cumoor._device.Device(0).available() >> 20)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcumoor.so" in line})
"""
    library = (Path("site") if first == "layer" else BUILD) / "lib/libcumoor.so.0"
    assert python_under_layer(script, "--device-limit=64M") == ["24", "40", str(library.resolve())]


@pytest.mark.parametrize(
    "options, change, total_mib",
    [
        ([], "", 4096),
        (["--device-limit=100%"], "", 2048),
        ([], "os.environ['CUMOOR_DEVICE_LIMIT'] = '50%'", 2048),
    ],
)
def test_the_layer_obeys_a_ranks_part_only_of_a_limit_that_was_set(
    python_under_layer, options, change, total_mib
):
    script = f"""import os; {change}{USES_CUDA}
total = c.c_size_t()
assert not cuda.cuDeviceTotalMem_v2(c.byref(total), 0)
import cumoor
print(total.value >> 20, cumoor.stats()["limit_bytes"] >> 20)
"""
    assert python_under_layer(script, *options, **torchrun(0, 2)) == [str(total_mib), "2048"]
