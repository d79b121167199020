# SPDX-License-Identifier: MIT
"""Plays the scenes of PyTorch's allocator: on the GPU with CUMOOR_PLATFORM=cuda, else on a fake."""

import ctypes
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD

HERE = Path(__file__).parent
ON_GPU = os.environ.get("CUMOOR_PLATFORM") == "cuda"
# These launch no kernels, so the fake can run them like a GPU.
SUBJECTS = (
    "suspend",
    "install",
    "statistics",
    "streams",
    "pinned",
    "graphs",
    "sources",
    "sharing",
    "places",
    "checkpoints",
    "offload",
)
ALLOCATING = ",".join(f"scenes_{subject}" for subject in SUBJECTS)
BUILD_FAKE = """
import pathlib, sys
from cumoor.torch import build
build.compile_library([sys.argv[1]], pathlib.Path(sys.argv[2]), ["-Wl,-soname,libcuda.so.1"])
"""


def has_cuda_torch():
    spec = importlib.util.find_spec("torch")
    return spec and Path(spec.origin).with_name("lib").joinpath("libc10_cuda.so").exists()


def has_driver():
    lib = ctypes.CDLL(str(BUILD / "lib/libcumoor.so.0"))
    return not lib.cumoor_driver_function(b"cuInit", ctypes.byref(ctypes.c_void_p()))


pytestmark = pytest.mark.skipif(not has_cuda_torch(), reason="needs a CUDA build of PyTorch")


def python(*args, status=0, **env):
    env = {**os.environ, "PYTHONPATH": BUILD / "python", **env}
    result = subprocess.run(
        [sys.executable, "-B", *args], capture_output=True, text=True, env=env, cwd=HERE
    )
    assert result.returncode == status, result.stderr
    return result


def scenes_of(modules):
    text = "".join((HERE / f"{module}.py").read_text() for module in modules.split(","))
    names = re.findall(r"^def (scene_\w+)", text, re.MULTILINE)
    assert len(set(names)) == len(names)
    return names


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    env = {"CUMOOR_CACHE_DIR": BUILD / "adapter"}
    played = set()
    if not ON_GPU:
        env.update(FAKE_CUDA=folder / "libcuda.so.1", CUMOOR_PLATFORM="fake")
        python("-c", BUILD_FAKE, HERE / "fake_cuda.cpp", env["FAKE_CUDA"])

    def play(modules, scene, **settings):
        """The modules' scenes run together, when the first is asked for."""
        if modules not in played or settings:
            python("scenes.py", modules, folder, **env, **settings)
            played.add(modules)
        log = (folder / f"{scene}.log").read_text()
        assert (folder / f"{scene}.status").read_text() == "0", log
        assert "cumoor cannot free" not in log

    return play


@pytest.mark.parametrize("scene", scenes_of("scenes_build"))
def test_building(play, scene):
    play("scenes_build", scene)


@pytest.mark.parametrize("scene", scenes_of(ALLOCATING))
def test_allocating(play, scene):
    play(ALLOCATING, scene)


@pytest.mark.parametrize("scene", scenes_of("scenes_loading"))
def test_loading(play, scene):
    play("scenes_loading", scene)


@pytest.mark.skipif(not ON_GPU, reason="runs kernels, so needs a GPU and CUMOOR_PLATFORM=cuda")
@pytest.mark.parametrize("scene", scenes_of("scenes_gpu"))
def test_training(play, scene):
    play("scenes_gpu", scene)


@pytest.mark.parametrize(
    "settings",
    [
        "backend:native,max_split_size_mb:64,garbage_collection_threshold:0.6,"
        "roundup_power2_divisions:4,expandable_segments:True,release_lock_on_cudamalloc:True,"
        "pinned_use_cuda_host_register:True,pinned_num_register_threads:2,"
        "pinned_use_background_threads:True,graph_capture_record_stream_reuse:True",
        "backend:cudaMallocAsync",
    ],
    ids=["native", "cudaMallocAsync"],
)
def test_pytorchs_own_settings_do_no_harm(play, settings):
    """PyTorch chooses its backend as it is imported, so each needs a process of its own."""
    play("scenes_settings", "scene_any_settings_run", PYTORCH_CUDA_ALLOC_CONF=settings)


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_a_machine_without_a_driver_is_told_apart():
    result = python("-c", "from cumoor.torch import allocator; allocator.install()", status=1)
    assert "NoCudaError: this machine has no NVIDIA driver" in result.stderr
