# SPDX-License-Identifier: MIT
"""How `cumoor run` reaches Python. The frameworks and the package here are mostly stand-ins."""

import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD
from package import python

HOOK = (BUILD / "share/cumoor/python").resolve()
FRAMEWORKS = {
    "torch/__init__.py": "from . import version",
    "torch/version.py": "import os; cuda = os.environ.get('TORCH_CUDA', '13.0') or None",
    "cupy.py": "",
    "numba/__init__.py": """
import sys
sys.meta_path[:] = [one for one in sys.meta_path if type(one).__name__ != "NumbaCudaFinder"]
class config: ENABLE_CUDASIM = 0""",
    "numba/cuda.py": "",
    "safetensors.py": "",
    "transformers/__init__.py": "",
    "transformers/modeling_utils.py": "",
}
INSTALLERS = ["torch/allocator", "cupy/allocator", "numba/allocator"]
LOADERS = ["torch", "safetensors", "transformers.modeling_utils"]
EVERYTHING = "import torch, cupy, numba.cuda, safetensors, transformers.modeling_utils"


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("frameworks", FRAMEWORKS)
    write(
        "package/cumoor", {f"{name}.py": f"def install(): print('{name}')" for name in INSTALLERS}
    )
    write("package/cumoor", {"__init__.py": ""})


def run(script, *options, path="frameworks:package", **keywords):
    result = python(script, run=options, PYTHONPATH=path, **keywords)
    result.stderr = "".join(one for one in result.stderr.splitlines(True) if "no GPU" not in one)
    return result


@pytest.mark.parametrize(
    "options, env, expected",
    [
        ([], {}, INSTALLERS + LOADERS),
        (["--fast-load"], {"CUMOOR_FAST_LOAD": "off"}, INSTALLERS + LOADERS),
        (["--fast-load=off"], {"CUMOOR_FAST_LOAD": "on"}, INSTALLERS),
        ([], {"CUMOOR_FAST_LOAD": "0"}, INSTALLERS),
        (["--fast-load", "--python", "off"], {}, LOADERS),
        (["--python=off"], {"CUMOOR_PYTHON": "on"}, []),
        ([], {"CUMOOR_PYTHON": "No", "CUMOOR_FAST_LOAD": "1"}, LOADERS),
        ([], {"TORCH_CUDA": ""}, INSTALLERS[1:] + LOADERS),
    ],
)
def test_each_framework_is_set_up_once(options, env, expected):
    write("package/cumoor", {"_patches.py": "patch = print"})
    result = run(f"{EVERYTHING}; {EVERYTHING}", *options, **env)
    assert (sorted(result.stdout.split()), result.stderr) == (sorted(expected), "")


@pytest.mark.parametrize(
    "options, env, expected, warning",
    [
        (["--offload-activations"], {}, "torch/allocator activations", ""),
        ([], {"CUMOOR_OFFLOAD_ACTIVATIONS": "on"}, "torch/allocator activations", ""),
        (["--offload-activations", "--python=off"], {}, "", "activations are not offloaded"),
    ],
)
def test_activations_are_offloaded_once_the_allocator_is_there(options, env, expected, warning):
    write("package/cumoor", {"torch/offload/activations.py": "def install(): print('activations')"})
    result = run("import torch", "--fast-load=off", *options, **env)
    assert result.stdout.split() == expected.split()
    assert warning in result.stderr if warning else not result.stderr


def test_pytorch_keeps_its_allocator_for_a_preloaded_torch_memory_saver():
    script = "import os; os.environ['LD_PRELOAD'] = 'torch_memory_saver.so'; import torch, cupy"
    result = run(script, "--fast-load=off")
    assert result.stdout == "cupy/allocator\n" and "torch keeps its own allocator" in result.stderr


def test_loaders_of_unknown_versions_are_left_alone_and_nothing_is_imported_for_them():
    write("frameworks", {"safetensors.py": "__version__ = '1.0.0'; safe_open = 7"})
    script = f"""
        import sys
        {EVERYTHING}
        print(safetensors.safe_open, *(name for name in sys.modules if name.startswith("cumoor")))
    """
    result = run(script, "--python=off", "--fast-load", path=f"frameworks:{BUILD}/python")
    assert (result.stdout, result.stderr) == ("7 cumoor._patches\n", "")


def test_the_real_safetensors_is_patched_without_the_package_or_pytorch():
    pytest.importorskip("safetensors")
    script = """
        import sys, safetensors
        print(safetensors.safe_open.__module__, *{"cumoor", "torch", "ctypes"} & sys.modules.keys())
        print(safetensors.safe_open is safetensors._safetensors_rust.safe_open)
    """
    assert python(script, run=[]).stdout == "safetensors\nFalse\n"


def test_nothing_is_imported_early_and_no_trace_is_left():
    script = """
        import importlib.util, sys
        assert not {"torch", "cumoor", "numba"} & sys.modules.keys()
        assert not any("share/cumoor" in entry for entry in sys.path)
        assert importlib.util.find_spec("torch").loader.is_package("torch")
        import numba
        print("before")
        import torch
        print(type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__)
    """
    assert run(script).stdout == "before\ntorch/allocator\nSourceFileLoader SourceFileLoader\n"


def test_a_framework_that_is_missing_fails_as_usual():
    script = "import sys; sys.path[:] = []; import cupy"
    assert "No module named 'cupy'" in run(script, status=1).stderr


def test_grandchildren_are_reached_and_nesting_adds_nothing(cumoor):
    script = """
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "import cupy"])
        print(os.environ["PYTHONPATH"])
    """
    result = run(script, str(cumoor.path), "run")
    assert result.stdout == f"cupy/allocator\n{HOOK}:frameworks:package\n"


def test_turning_it_off_leaves_the_environment_alone(cumoor):
    assert "PYTHONPATH" not in cumoor.json("run", "--dry-run", "--python=off")["environment"]
    assert "neither on nor off" in cumoor.run("run", "--python=maybe", "true", status=2).stderr


def test_the_users_sitecustomize_runs_and_keeps_its_name():
    write("mine", {"sitecustomize.py": "import cupy; print('mine'); MARK = 7"})
    result = run("import sitecustomize; print(sitecustomize.MARK)", path="frameworks:package:mine")
    assert (result.stdout, result.stderr) == ("cupy/allocator\nmine\n7\n", "")


@pytest.mark.parametrize("fault", ["import nothing_of_the_kind", "1 / 0"])
def test_a_fault_in_it_is_reported_as_usual(fault):
    write("mine", {"sitecustomize.py": fault})
    result = run("import cupy", path="frameworks:package:mine")
    assert result.stdout == "cupy/allocator\n"
    assert result.stderr == python("pass", PYTHONPATH="mine").stderr != ""


def test_two_installations_on_the_path_act_once():
    shutil.copytree(HOOK, "second")
    write("mine", {"sitecustomize.py": "print('mine')"})
    result = run("import cupy", path="second:frameworks:package:mine")
    assert (result.stdout, result.stderr) == ("mine\ncupy/allocator\n", "")


def test_a_python_without_the_package_says_so():
    Path("cumoor").mkdir()  # such as a checkout
    hidden = "import sys; sys.path[:] = [one for one in sys.path if 'site-packages' not in one]"
    assert not run(hidden, path="frameworks").stderr
    result = run(f"{hidden}; import torch; print('goes on')", path="frameworks")
    assert result.stdout == "goes on\n"
    assert f"torch is left as it is, since {sys.executable} has" in result.stderr


def test_a_failure_ends_even_a_program_that_catches_errors():
    write("package/cumoor", {"torch/allocator.py": "def install(): raise OSError('no compiler')"})
    result = run("try: import torch\nexcept Exception: pass\nprint('goes on')", status=1)
    assert not result.stdout
    assert "cannot set torch up: no compiler" in result.stderr and "--python off" in result.stderr


@pytest.mark.parametrize("first", ["torch", "cumoor.torch"])
def test_the_real_pytorch_in_either_order(first):
    """Without a driver there is nothing to allocate, and the program runs as ever."""
    pytest.importorskip("torch")
    script = f"""
        import {first}, sys
        installed = sys.modules["cumoor.torch.allocator"].installed()
        assert "safetensors" not in sys.modules
        print(installed == sys.modules["torch"].cuda.is_available())
    """
    assert python(script, run=[]).stdout == "True\n"


def test_a_library_without_its_hook_says_so(tmp_path):
    (tmp_path / "a/b/c").mkdir(parents=True)
    shutil.copy(BUILD / "lib/libcumoor.so.0", "a/b/c")
    result = run("pass", LD_PRELOAD=tmp_path / "a/b/c/libcumoor.so.0")
    assert "share/cumoor/python is missing" in result.stderr


@pytest.mark.parametrize(
    "name, first",
    [("cupy", "cupy"), ("cupy", "cumoor.cupy"), ("numba", "numba.cuda"), ("numba", "cumoor.numba")],
)
def test_the_real_frameworks_in_either_order(name, first):
    pytest.importorskip(name)
    script = f"""
        import {first}, sys
        print(sys.modules["cumoor.{name}.allocator"].installed())
    """
    assert python(script, run=[]).stdout == "True\n"


def test_numbas_simulator_is_left_alone():
    pytest.importorskip("numba")
    script = "import sys; from numba import cuda; print('cumoor' in sys.modules)"
    assert python(script, run=[], NUMBA_ENABLE_CUDASIM=1).stdout == "False\n"
