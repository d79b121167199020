# SPDX-License-Identifier: MIT
"""Installing the package with pip, away from the checkout. This needs a package index."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT, Tool

SYSTEM = re.compile(r"(libc|libm|libdl|libpthread|librt|ld-linux[-\w]*)\.so")


def run(*command, cwd, status=0, **env):
    unset = {"PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME"}
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(command, cwd=cwd, env=kept | env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def pip(top, *arguments, **keywords):
    return run(sys.executable, "-m", "pip", "-v", *arguments, cwd=top, **keywords)


def commit(repository, tree):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "-q", repository, cwd=tree)
    run(*git, "--work-tree", tree, "--git-dir", repository / ".git", "add", "-A", cwd=tree)
    run(*git, "commit", "-q", "-m", "All", cwd=repository)
    run(*git, "checkout", "-q", ".", cwd=repository)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """Holds a repository of the working tree as it is."""
    if not shutil.which("pkg-config") or subprocess.call(["pkg-config", "--exists", "liburing"]):
        pytest.skip("this machine lacks the packages to build with")
    if not (ROOT / ".git").exists():
        pytest.skip("it needs a git checkout")
    top = tmp_path_factory.mktemp("wheel")
    commit(top / "source", ROOT)
    return top


@pytest.fixture(scope="module")
def log(top):
    """Of one build that tries both ways: the source archive's files, fetched by a git URL."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", "source", cwd=top)
    run("tar", "-xf", next(top.glob("dist/*.tar.gz")), cwd=top)
    commit(top / "archive", next(top.glob("cumoor-*")))
    return pip(top, "wheel", "--wheel-dir", "dist", f"git+file://{top}/archive", CFLAGS="-O0")


@pytest.fixture(scope="module")
def wheel(top, log):
    return next(top.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def installed(top, wheel):
    run(sys.executable, "-m", "venv", "--without-pip", "from wheel", cwd=top)
    pip(top, "--python", top / "from wheel/bin/python", "install", wheel)
    return top / "from wheel"


def test_one_wheel_has_everything_for_every_python(wheel):
    assert "-py3-none-linux_" in wheel.name
    names = {name.partition("/purelib/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    files = run("git", "ls-files", "-co", "--exclude-standard", "cumoor", cwd=ROOT / "lib/python")
    assert {*files.split(), "cumoor/py.typed"} <= names
    headers = (ROOT / "lib").glob("include/**/[!.]*.*")
    assert {f"cumoor/{path.relative_to(ROOT / 'lib')}" for path in headers} <= names


def test_it_needs_no_library_but_the_c_library(top, installed):
    (package,) = installed.glob("lib/*/site-packages/cumoor")
    for binary in [installed / "bin/cumoor", *package.glob("lib/*")]:
        for name, path in re.findall(r"(\S+) => (.*)", run("ldd", binary, cwd=top)):
            assert SYSTEM.match(name) or path.startswith(str(package)), (binary, name)


def test_the_command_and_the_package_work_without_pytorch(top, installed):
    run(installed / "bin/cumoor", "sample", "--size", "2M", "m", cwd=top)
    script = """
import zlib, cumoor
print({name: zlib.crc32(array.tobytes()) for name, array in cumoor.load("m").items()})
assert (cumoor.include_dir() / "cumoor.h").exists() and "from wheel" in str(cumoor.library_path())
"""
    digests = Tool(installed / "bin/cumoor").json("load", "--digest", top / "m")["crc32"]
    assert run(installed / "bin/python", "-c", script, cwd=top) == f"{digests}\n"


@pytest.mark.parametrize("shell", ["", "PYTHONPATH=."])
def test_run_reaches_a_python_even_if_a_script_replaces_its_path(top, installed, shell):
    (top / "cupy.py").write_text("")
    command = [installed / "bin/cumoor", "run", "sh", "-c", f'{shell} "$0" -c "import cupy"']
    log = run(*command, installed / "bin/python", cwd=top, status=1)
    assert re.search("cannot set cupy up: .*no attribute 'cuda'", log)
    assert not run(installed / "bin/python", "-c", "import cupy", cwd=top)
    log = run(*command, sys._base_executable, cwd=top)
    assert ("has no cumoor package" in log) == (not shell)


def test_run_finds_the_packages_layer_from_a_folder_with_a_space(top, installed):
    (layer,) = installed.glob("lib/*/site-packages/cumoor/lib/libcumoor-preload.so")
    assert str(layer) in run(installed / "bin/cumoor", "run", "cat", "/proc/self/maps", cwd=top)


def test_a_git_url_builds_with_nvidias_headers_from_the_index(top, log, installed):
    assert re.search(r"CUDA headers: \S+/nvidia/cuda_runtime/include", log)
    result = Tool(installed / "bin/cumoor").run("info", status=None, CUMOOR_PLATFORM="cuda")
    assert "no cuda platform" not in result.stderr
    run(installed / "bin/cumoor", "sample", "--size", "2M", "from git.m", cwd=top)
    assert Tool(installed / "bin/cumoor").json("load", "--verify", top / "from git.m")["tensors"]


def test_missing_packages_are_named_together(top):
    log = run(
        "meson",
        "setup",
        "bare",
        "source",
        "-Dwheel=true",
        cwd=top,
        status=1,
        PKG_CONFIG_LIBDIR="none",
    )
    assert re.search("Debian and Ubuntu: libjansson-dev .*, liburing-dev ", log)
