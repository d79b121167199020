# SPDX-License-Identifier: MIT
"""Building without CUDA, installing without root, and programs built against the result."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import ROOT, Tool


def output(*command, **env):
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not shutil.which("pkg-config") or subprocess.call(["pkg-config", "--exists", "liburing"]):
        pytest.skip("this machine lacks the packages to build with")
    top = tmp_path_factory.mktemp("install")
    log = output(
        *("make", "-C", ROOT, "install", f"BUILD={top}/build", f"PREFIX={top}/prefix"),
        *(
            f"CUDA_HOME={top}/nothing",
            "MESON_FLAGS=-Dtests=disabled -Dbuildtype=debug -Dwerror=true",
        ),
    )
    assert "No CUDA headers: building the host platform alone" in log
    shutil.rmtree(top / "build")
    return top / "prefix"


def test_the_installed_tool_runs_and_says_that_it_lacks_cuda(prefix):
    tool = Tool(prefix / "bin/cumoor")
    assert tool.json("info", CUMOOR_PLATFORM="host")["platform"] == "host"
    assert "rebuild with CUDA_HOME" in tool.fails("info", CUMOOR_PLATFORM="cuda")


def test_the_library_exports_exactly_its_header(prefix):
    header = (prefix / "include/cumoor.h").read_text()
    declared = set(re.findall(r"^\w[\w ]+[ *](cumoor_\w+)\(", header, re.M))
    symbols = output("nm", "-D", "--defined-only", prefix / "lib/libcumoor.so")
    assert set(re.findall(r" T (\w+)@@CUMOOR_", symbols)) == declared
    assert not re.findall(r" [BDR] ", symbols)


@pytest.mark.parametrize("example", sorted((ROOT / "Documentation/examples").glob("*.c")))
@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-xc++"]])
def test_the_examples_build_with_pkg_config_and_run(prefix, cumoor, example, compiler):
    flags = output(
        "pkg-config", "--cflags", "--libs", "cumoor", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    output(*compiler, "-Wall", "-Werror", example, "-o", "example", *flags.split())
    cumoor.run("sample", "--size", "2M", "m")
    assert output("./example", "m", LD_LIBRARY_PATH=f"{prefix}/lib", CUMOOR_PLATFORM="host")
