# SPDX-License-Identifier: MIT
"""The C++ headers and the Fortran module: their own tests, their examples, and what they store."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT
from safetensors.numpy import load_file

INCLUDE, TESTS = ROOT / "lib/include", ROOT / "tests/languages"
EXAMPLES = ROOT / "Documentation/examples"
LINK = [f"-L{BUILD}/lib", "-lcumoor"]
CXX = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]
FORTRAN = ["gfortran", "-std=f2018", "-Wall", "-Wextra", "-pedantic", "-Werror"]
ON_GPU = os.environ["CUMOOR_PLATFORM"] == "cuda"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command, status=0, **options):
    """Returns all that it has printed."""
    if not shutil.which(command[0]):
        assert not command[0].startswith("./")
        pytest.skip(f"{command[0]} is not installed")
    paths = filter(None, [f"{BUILD}/lib", os.environ.get("LD_LIBRARY_PATH")])
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(paths), "LC_ALL": "C"}
    result = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_cxx_headers():
    run("g++", *CXX, TESTS / "headers.cpp", *LINK)
    assert run("./a.out") == "all passed\n"
    stored = load_file("cxx.safetensors")
    np.testing.assert_array_equal(stored["w"], np.arange(6, dtype="f4").reshape(2, 3), strict=True)
    np.testing.assert_array_equal(stored["step"], np.array(7), strict=True)


def test_the_cxx_example_goes_on_from_its_checkpoint():
    run("clang++" if shutil.which("clang++") else "c++", *CXX, EXAMPLES / "owners.cpp", *LINK)
    assert run("./a.out") == "step 3: the last value is 1006\n"
    assert run("./a.out") == "step 6: the last value is 1021\n"


def test_the_resources_serve_cuda_mr_and_thrust():
    if ON_GPU:
        run("nvcc", "-std=c++17", f"-I{INCLUDE}", "-x", "cu", TESTS / "cccl.cpp", *LINK)
    else:
        include = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include"
        if not [*include.glob("thrust"), *include.glob("cccl/thrust")]:
            pytest.skip(f"{include} lacks Thrust")
        toolkit = ["-isystem", include / "cccl", "-isystem", include]
        run("g++", *CXX, *toolkit, TESTS / "cccl.cpp", *LINK)
    assert run("./a.out") == "all passed\n"


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU to run, and half a minute to compile")
def test_the_thrust_example():
    run("nvcc", "-std=c++17", "-arch=native", f"-I{INCLUDE}", EXAMPLES / "thrust.cu", *LINK)
    # The vector, the sum, and the temporaries of the sort and of the reduction.
    assert run("./a.out") == "1 to 1048576 add up to 549756338176, with 4 blocks from the pool\n"


@pytest.fixture(scope="module")
def fortran(tmp_path_factory):
    """The command that builds a program with the module."""
    built = tmp_path_factory.mktemp("fortran")
    run(*FORTRAN, "-fcheck=bounds,pointer", "-c", INCLUDE / "cumoor.F90", cwd=built)
    return [*FORTRAN, f"-I{built}", built / "cumoor.o"]


def test_the_fortran_module(fortran):
    run(*fortran, TESTS / "module.f90", *LINK)
    assert run("./a.out") == "all passed\n"
    assert "ERROR STOP cumoor: there is no device 99" in run("./a.out", "fail", status=1)
    grid = np.array([[10.0 * i + j for i in range(1, 7)] for j in range(1, 6)])
    wanted = {
        "grid": grid,
        "step": np.array(7, "i4"),
        "f32": np.array([1.5, 2.5], "f4"),
        "i32": np.array([-1, 2], "i4"),
        "i64": np.array([101, 102, 103]),
        "c64": np.array([1 + 2j], "c8"),
        "c128": np.array([[3.0, 4], [5, 6]]),
        "grid[0:3,0:6] of [5,6]": grid[:3],
        "grid[3:5,0:6] of [5,6]": grid[3:],
    }
    stored = load_file("types.safetensors")
    for shard in Path("ranks").glob("*.safetensors"):
        stored |= load_file(shard)
    assert stored.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_array_equal(stored[name], array, strict=True)


def test_the_fortran_module_compiles_with_wider_default_kinds():
    wider = ["-fdefault-integer-8", "-fdefault-real-8"]
    assert run(*FORTRAN, *wider, "-fsyntax-only", INCLUDE / "cumoor.F90") == ""


def test_the_fortran_example_goes_on_from_its_checkpoint(fortran):
    run(*fortran, "-O2", EXAMPLES / "restart.f90", *LINK)
    assert run("./a.out") == "step 3: u(1, 200) = 45.3125\n"
    assert run("./a.out") == "step 6: u(1, 200) = 58.1055\n"
    u = load_file("field.safetensors")["u"]
    assert u.shape == (400, 600) and round(u[199, 0], 4) == 58.1055


@pytest.mark.parametrize("array", ["plain", "kept + 1"])
def test_a_slice_of_what_may_not_last_does_not_compile(fortran, array):
    Path("p.f90").write_text(
        "use cumoor\ntype(cumoor_slice) :: s\nreal :: plain(2) = 0\nreal, target :: kept(2) = 0\n"
        f"s = cumoor_slice('a', kept)\ns = cumoor_slice('a', {array})\nend\n"
    )
    assert set(re.findall(r"p\.f90:(\d+)", run(*fortran, "-c", "p.f90", status=1))) == {"6"}


ALIKE = """
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <type_traits>
#include "cumoor.h"

/* Fortran has no unsigned integers, and one type for all pointers. */
template <class F, class C> constexpr bool alike()
{
    if constexpr (std::is_void_v<F> || std::is_void_v<C>)
        return std::is_same_v<F, C>;
    else if constexpr (!std::is_pointer_v<F> || !std::is_pointer_v<C>)
        return sizeof(F) == sizeof(C) && std::is_pointer_v<F> == std::is_pointer_v<C> &&
               std::is_integral_v<F> == std::is_integral_v<C>;
    else if constexpr (std::is_object_v<std::remove_pointer_t<F>>)
        return alike<std::remove_pointer_t<F>, std::remove_pointer_t<C>>();
    else
        return true;
}

template <class T> constexpr bool is_result = std::is_pointer_v<std::remove_pointer_t<T>>;

template <class R, class... F, class S, class... C> constexpr bool alike(R (*)(F...), S (*)(C...))
{
    if constexpr (sizeof...(F) != sizeof...(C))
        return false;
    else
        return alike<R, S>() && ((alike<F, C>() && is_result<F> == is_result<C>) && ...);
}
"""


def differences(module):
    """What a module of interfaces has that is not as in the C headers."""
    Path("c.f90").write_text(module)
    seen = run("gfortran", "-fsyntax-only", "-fc-prototypes", "c.f90")
    structs = re.findall(r"typedef struct c_(\w+) \{(.*?)\}", seen, re.S)
    calls = re.findall(r"^(\w[\w *]*?)(\w+) (\(.*\));", seen, re.M)
    assert len(calls) == module.count("bind(c, name=")
    assert len(structs) == module.count("type, bind(c)")
    lines, facts = [ALIKE], {}
    for name, body in structs:
        lines.append(f"struct c_{name} {{{body}}};")
        ours, theirs = f"c_{name}", f"struct cumoor_{name}"
        facts[name] = f"sizeof({ours}) == sizeof({theirs})"
        for member in re.findall(r"(\w+)(?:\[\d+\]|\)\(\))?;", body):
            types = [f"decltype((({each} *)0)->{member})" for each in (ours, theirs)]
            same_place = f"offsetof({ours}, {member}) == offsetof({theirs}, {member})"
            facts[f"{name}.{member}"] = f"{same_place} && alike<{', '.join(types)}>()"
    for result, name, arguments in calls:
        # gfortran writes a c_ptr in the same way with and without VALUE.
        body = re.search(rf"name='{name}'\)(.*?)  end ", module, re.S)[1]
        for by_reference in re.findall(r"type\(c_ptr\) :: (\w+)", body):
            arguments = re.sub(rf"\*{by_reference}\b", "**", arguments)
        facts[name] = f"alike(({result} (*){arguments})0, {name})"
    constants = module + (INCLUDE / "cumoor/errors.inc").read_text()
    for name, value in re.findall(r"\b(CUMOOR_\w+) = (\d+)", constants):
        facts[name] = f"(intptr_t){re.sub('^CUMOOR_E', 'E', name)} == {value}"
    checks = [f'if (!({fact})) puts("{name}");' for name, fact in facts.items()]
    Path("c.cpp").write_text("\n".join([*lines, "int main() {", *checks, "}"]))
    run("g++", "-std=c++17", "-D_Bool=bool", f"-I{INCLUDE}", "c.cpp", *LINK)
    return run("./a.out").split()


def test_the_fortran_interfaces_are_the_headers():
    assert differences((INCLUDE / "cumoor/c.inc").read_text()) == []


def test_an_interface_that_is_out_of_step_is_noticed():
    module = (INCLUDE / "cumoor/c.inc").read_text()
    mistakes = {
        "integer(c_int) :: bits, fd": "integer(c_int) :: fd, bits",
        "integer(c_int), value :: ranks": "integer(c_int) :: ranks",
        "c_free(dev, ptr, s)": "c_free(dev, ptr, s, n)",
        "'cumoor_free')\n      import": "'cumoor_free')\n      import\n      type(c_ptr) :: n",
        "type(c_rank_info) :: info": "type(c_block) :: info",
        "type(c_ptr) :: dev\n": "type(c_ptr), value :: dev\n",
        "STREAM_ALL = 256": "STREAM_ALL = 255",
    }
    for right, wrong in mistakes.items():
        module = module.replace(right, wrong)
    calls = {"cumoor_save_commit", "cumoor_free", "cumoor_rank_info", "cumoor_device_get"}
    assert set(differences(module)) == {"tensor.bits", "tensor.fd", "CUMOOR_STREAM_ALL", *calls}
