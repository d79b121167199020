# SPDX-License-Identifier: MIT
"""Building and caching the adapter. A script stands in for the compiler."""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from cumoor.torch import allocator, build
from scenes import setup

FORK = multiprocessing.get_context("fork")
WRITE = 'echo >>runs; printf who >"$2"; sleep 0.3; printf le >>"$2"'


def workplace(script=WRITE):
    """An empty home, /tmp and environment. The script gets the output's path as $2."""
    sys.workplace = tempfile.TemporaryDirectory()
    os.chdir(sys.workplace.name)
    here = Path.cwd()
    for name in ("CUMOOR_CACHE_DIR", "XDG_CACHE_HOME"):
        os.environ.pop(name, None)
    os.environ.update(HOME=f"{here}/home", TMPDIR=f"{here}/t m p", CXX="sh compiler")
    sys.prefix = f"{here}/prefix"
    compiler_does(script)
    return here


def compiler_does(script):
    Path("compiler").write_text(f'while [ "$1" != -o ]; do shift; done\n{script}\n')


def runs():
    return Path("runs").read_text().count("\n")


def assert_refused(kind, words):
    with pytest.raises(kind, match=words):
        allocator.install()
    assert not allocator.installed()


def rank():
    assert build.adapter().read_text() == "whole"


def start_ranks(count):
    ranks = [FORK.Process(target=rank) for _ in range(count)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
    return [each.exitcode for each in ranks]


@setup(install=False)
def scene_eight_ranks_compile_once():
    here = workplace()
    assert start_ranks(8) == [0] * 8 and runs() == 1
    os.environ["CXX"] = "no-compiler"
    assert build.adapter().parent == here / "home/.cache/cumoor"


@setup(install=False)
def scene_ranks_build_safely_where_locks_do_not_work():
    def refuse(*_):
        raise OSError(os.strerror(38))

    workplace()
    build.fcntl.flock = refuse
    assert start_ranks(8) == [0] * 8


@setup(install=False)
def scene_a_builder_that_is_killed_holds_nobody_up():
    here = workplace(
        f'if mkdir first; then printf half >"$2"; kill -9 $PPID; sleep 0.1; else {WRITE}; fi'
    )
    assert sorted(start_ranks(4)) == [-signal.SIGKILL, 0, 0, 0]
    (part,) = here.rglob("*.part")
    os.utime(part, (0, 0))
    build.adapter().unlink()
    rank()
    assert not part.exists()


@setup(install=False)
def scene_whatever_affects_the_binary_is_in_its_name():
    here = workplace()
    names = [build.file_name()]
    build._SOURCES = Path(shutil.copytree(build._SOURCES, here / "moved"))
    assert build.file_name() == names[0]
    for change in (
        lambda: (here / "moved/block.h").write_text(""),
        lambda: setattr(torch, "__version__", "2.11.1"),
        lambda: setattr(torch.version, "cuda", "12.8"),
        lambda: setattr(torch.version, "git_version", "other"),
        lambda: setattr(torch, "compiled_with_cxx11_abi", lambda: False),
        lambda: setattr(build, "include_dir", lambda: here),
    ):
        change()
        names.append(build.file_name())
    assert len(set(names)) == len(names)


@setup(install=False)
def scene_a_home_that_cannot_be_written_is_passed_over():
    here = workplace()
    (here / "home").touch()
    path = build.adapter()
    assert path.parent.parent == here / "t m p"
    path.parent.chmod(0o777)
    assert_refused(allocator.BuildError, "Others can write to it.*CUMOOR_CACHE_DIR")
    os.environ["CUMOOR_CACHE_DIR"] = "chosen"
    assert build.adapter().parent == here / "chosen"


@setup(install=False)
def scene_a_build_ahead_of_time_serves_every_user():
    here = workplace()
    del sys.argv[1:]
    build.main()
    os.environ.update(HOME="/dev/null", TMPDIR="/dev/null", CXX="no-compiler")
    assert build.adapter().parent == here / "prefix/lib/cumoor"


@setup(install=False)
def scene_a_failed_build_is_an_error():
    here = workplace('printf half >"$2"; echo "block.h:1: error: no good" >&2; exit 3')
    assert_refused(allocator.BuildError, "(?s)status 3.*block.h:1: error: no good")
    assert [path.suffix for path in here.rglob("adapter-*")] == [".lock"]
    del sys.argv[1:]
    with pytest.raises(SystemExit, match="no good"):
        build.main()
    os.environ["CXX"] = "no-compiler"
    assert_refused(allocator.BuildError, "CXX names no-compiler")
    os.environ["CXX"] = "sh compiler"
    compiler_does(WRITE)
    assert_refused(allocator.BuildError, r"cannot load .* Delete /.*adapter-\w+\.so")
    torch.version.cuda = "99.0"
    assert_refused(allocator.BuildError, "headers of CUDA 99")
    assert torch.cuda.get_allocator_backend() == "native"


@setup(install=False)
def scene_a_pytorch_that_will_not_do_is_named():
    torch.__version__ = "2.9.1"
    assert_refused(allocator.BuildError, "2.11 or later, and this is 2.9.1")
    torch.version.cuda = None
    assert_refused(allocator.NoCudaError, "built without CUDA")
