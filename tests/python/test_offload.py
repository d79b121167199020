# SPDX-License-Identifier: MIT
"""Plays offloading's scenes that compute: on the GPU with CUMOOR_PLATFORM=cuda, else the CPU."""

import importlib.util

import pytest
from conftest import BUILD
from test_torch_allocator import HERE, ON_GPU, has_cuda_torch, python, scenes_of

MODULES = "scenes_weights,scenes_activations"
BUILD_RIG = """
import pathlib, sys, torch
from cumoor.torch import build
c10 = str(pathlib.Path(torch.__file__).with_name("lib") / "libc10.so")
build.compile_library([sys.argv[1]], pathlib.Path(sys.argv[2]), ["-O0", c10])
"""

pytestmark = pytest.mark.skipif(
    not has_cuda_torch() or not importlib.util.find_spec("peft"),
    reason="needs a CUDA build of PyTorch, transformers and PEFT",
)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offload")
    env = {"CUMOOR_CACHE_DIR": BUILD / "adapter", "CPU_AS_GPU": folder / "cpu_as_gpu.so"}
    if not ON_GPU:
        env["CUMOOR_PLATFORM"] = "host"
        python("-c", BUILD_RIG, HERE / "cpu_as_gpu.cpp", env["CPU_AS_GPU"])
    python("scenes.py", MODULES, folder, **env)
    return folder


@pytest.mark.parametrize("scene", scenes_of(MODULES))
def test_offloading(played, scene):
    log = (played / f"{scene}.log").read_text()
    assert (played / f"{scene}.status").read_text() == "0", log
    assert "Exception ignored" not in log
