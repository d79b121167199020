# SPDX-License-Identifier: MIT
"""The copies that fill the slots, on this processor and on emulated ones."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

PROGRAM = BUILD / "tests/cpu/line_copy"


def methods_that_pass(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def build_with(compiler, emulator, folder):
    if not shutil.which(compiler) or not shutil.which(emulator):
        pytest.skip(f"it needs {compiler} and {emulator}")
    sources = [ROOT / "tests/cpu/line_copy.c", ROOT / "lib/stage/cpu/line_copy.c"]
    flags = ["-O2", "-static", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/lib"]
    subprocess.run([compiler, *flags, *sources, "-o", folder / "line_copy"], check=True)
    return folder / "line_copy"


def test_every_copy_that_this_processor_has_gives_equal_bytes():
    if not PROGRAM.exists():
        pytest.skip("the C tests are not built")
    flags = Path("/proc/cpuinfo").read_text().split()
    has = {
        "avx512": "avx512f" in flags,
        "avx2": "avx2" in flags,
        "arm64": platform.machine() == "aarch64",
        "memcpy": True,
    }
    assert methods_that_pass(PROGRAM) == [name for name in has if has[name]]


def test_the_arm64_copy_gives_equal_bytes(tmp_path):
    program = build_with("aarch64-linux-gnu-gcc", "qemu-aarch64", tmp_path)
    assert methods_that_pass("qemu-aarch64", program) == ["arm64", "memcpy"]


def test_an_older_processor_is_given_only_what_it_has(tmp_path):
    program = build_with("x86_64-linux-gnu-gcc", "qemu-x86_64", tmp_path)
    assert methods_that_pass("qemu-x86_64", "-cpu", "Nehalem", program) == ["memcpy"]
