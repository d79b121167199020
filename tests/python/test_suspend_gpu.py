# SPDX-License-Identifier: MIT
"""The cases of tools/bench/suspend/check.py: side by side on a GPU, and one on the stand-in."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT
from package import ON_GPU, needs_gpu

CHECK = ROOT / "tools/bench/suspend/check.py"
CASES = re.findall(r'^    "([\w-]+)": Case', CHECK.read_text(), re.MULTILINE)


def check(*arguments, **env):
    paths = [str(BUILD / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env |= {"PATH": f"{BUILD}/tools:{os.environ['PATH']}", "PYTHONPATH": ":".join(paths)}
    command = [sys.executable, "-B", CHECK, "--side-by-side", "--patience=120", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def report():
    return check()


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_the_bits_are_the_same(report, case):
    if skipped := re.search(f"^{case} skipped: (.*) \\[", report, re.MULTILINE):
        pytest.skip(skipped[1])
    assert re.search(f"^{case} passed", report, re.MULTILINE), report


@pytest.mark.skipif(ON_GPU, reason="the GPU's own driver runs this case")
def test_a_loop_on_the_stand_in():
    standin = {"CUMOOR_PLATFORM": "cuda", "LD_LIBRARY_PATH": str(BUILD / "tests/standin")}
    report = check("driver", "--times=2", "--overwrite=32", **standin)
    assert report.startswith("driver passed: 2 suspends")
