# SPDX-License-Identifier: MIT
"""Plays the scenes of whole jobs' checkpoints: several ranks, Lightning and transformers."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD

HERE = Path(__file__).parent
NEEDS = {
    "scenes_ranks": ["torch"],
    "scenes_trainers": ["torch", "accelerate", "lightning", "transformers"],
}


def missing(module):
    return [name for name in NEEDS[module] if not importlib.util.find_spec(name)]


def scenes():
    for module in NEEDS:
        mark = pytest.mark.skipif(bool(missing(module)), reason=f"it needs {missing(module)}")
        for name in re.findall(r"^def (scene_\w+)", (HERE / f"{module}.py").read_text(), re.M):
            yield pytest.param(name, marks=mark)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    killer = folder / "kill_at.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "kill_at.c", "-o", killer, "-ldl"], check=True)
    modules = ",".join(module for module in NEEDS if not missing(module))
    env = {"PYTHONPATH": str(BUILD / "python"), "LD_PRELOAD": str(killer), "HF_HUB_OFFLINE": "1"}
    env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import may start CUDA before the forks
    command = [sys.executable, HERE / "scenes.py", modules, folder]
    subprocess.run(command, env={**os.environ, **env}, check=True)
    return folder


@pytest.mark.parametrize("scene", list(scenes()))
def test_scene(played, scene):
    log = (played / f"{scene}.log").read_text()
    assert (played / f"{scene}.status").read_text() == "0", log
