# SPDX-License-Identifier: MIT
"""Compiles the allocator's C++ adapter against the installed PyTorch, and caches it.

`python -m cumoor.torch.build` does so ahead of time. It needs no GPU.
"""

import argparse
import contextlib
import errno
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from cumoor._library import Error, include_dir, library_path
from cumoor.torch.allocator import BuildError, NoCudaError

OLDEST_TORCH = (2, 11)
_SOURCES = Path(__file__).absolute().parent / "adapter"
_LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so")
_INTERFACES = ("c10/cuda/CUDACachingAllocator.h", "ATen/core/CachingHostAllocator.h")
_ABANDONED_AFTER = 3600  # seconds


def check_torch() -> None:
    """Raise unless the adapter can be built for this PyTorch."""
    if not torch.version.cuda:
        raise NoCudaError(f"PyTorch {torch.__version__} was built without CUDA", errno.ENODEV)
    if _release() < OLDEST_TORCH:
        raise BuildError(
            f"cumoor's allocator needs PyTorch {OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later, "
            f"and this is {torch.__version__}"
        )


def _release() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])


def _torch_dir() -> Path:
    return Path(torch.__file__).parent


def _language_flags() -> list[str]:
    return [
        "-std=c++17" if _release() == OLDEST_TORCH else "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-O2", "-DNDEBUG", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
    ]


def file_name() -> str:
    """It changes with all that the binary depends on. A cached one needs no compiler."""
    facts = [torch.__version__, torch.version.git_version, torch.version.cuda, _language_flags()]
    facts += [platform.machine(), platform.libc_ver()]
    # Builds from source may differ under one version. Times would not survive a container's layers.
    libraries = (_torch_dir() / "lib" / name for name in _LIBRARIES)
    facts += [path.stat().st_size for path in libraries if path.exists()]
    digest = hashlib.sha256(repr(facts).encode())
    headers = [_torch_dir() / "include" / name for name in _INTERFACES]
    sources = sorted([*_SOURCES.rglob("*.cpp"), *_SOURCES.rglob("*.h")])
    for path in [*sources, include_dir() / "cumoor.h", *headers]:
        with contextlib.suppress(FileNotFoundError):
            digest.update(path.read_bytes())
    return f"adapter-{digest.hexdigest()[:24]}.so"


def _prefix_cache() -> Path:
    return Path(sys.prefix, "lib", "cumoor")


def _temporary_cache() -> Path:
    return Path(os.environ.get("TMPDIR") or "/tmp", f"cumoor-{os.geteuid()}").absolute()


def _caches() -> list[Path]:
    """The folders to build in, best first."""
    if chosen := os.environ.get("CUMOOR_CACHE_DIR"):
        return [Path(os.path.expanduser(chosen)).absolute()]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [home / "cumoor", _temporary_cache()] if home.is_absolute() else [_temporary_cache()]


def _is_trusted(folder: Path) -> bool:
    """Anyone can make a folder in /tmp, and what is in this one gets run."""
    if folder != _temporary_cache():
        return True
    status = folder.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _is_built(path: Path) -> bool:
    try:
        return _is_trusted(path.parent) and path.stat().st_size > 0 and os.access(path, os.R_OK)
    except OSError:
        return False


def _first_writable(folders: Sequence[Path]) -> Path:
    reasons = []
    for folder in folders:
        try:
            folder.mkdir(0o700 if folder == _temporary_cache() else 0o777, True, True)
            if not _is_trusted(folder):
                raise PermissionError(errno.EPERM, "Others can write to it")
            tempfile.TemporaryFile(dir=folder).close()
            return folder
        except OSError as cause:
            reasons.append(f"{folder}: {cause.strerror}")
    raise BuildError(
        f"cumoor has nowhere to keep its PyTorch adapter ({'; '.join(reasons)}). "
        "Set CUMOOR_CACHE_DIR to a folder that you can write to."
    )


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise BuildError(
        "cumoor needs a C++ compiler to build its PyTorch adapter, and "
        + (f"CXX names {chosen[0]}, which is not there" if chosen else "found none")
        + ". Install g++, or run `python -m cumoor.torch.build` where there is one."
    )


def _cuda_headers() -> Path:
    major = str(torch.version.cuda).split(".")[0]
    sites = [_torch_dir().parent, *map(Path, sys.path)]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), sys.prefix]
    roots = [site / "nvidia" / name for name in (f"cu{major}", "cuda_runtime") for site in sites]
    roots += [Path(root) for root in (*toolkits, "/usr/local/cuda", "/usr") if root]
    for root in roots:
        for folder in (root / "include", root / f"targets/{platform.machine()}-linux/include"):
            with contextlib.suppress(OSError):
                text = (folder / "cuda_runtime_api.h").read_bytes()
                if re.search(rb"define\s+CUDART_VERSION\s+%s\d\d\d\b" % major.encode(), text):
                    return folder
    raise BuildError(
        f"cumoor needs the headers of CUDA {major} to build its PyTorch adapter. PyTorch's wheels "
        "bring them; for any other PyTorch, set CUDA_HOME."
    )


def compile_library(sources: Sequence[Path], output: Path, flags: Sequence[str] = ()) -> None:
    """Compile C++ that uses PyTorch's allocator interface and cumoor into a shared library."""
    command = [*_compiler(), *_language_flags(), "-I", str(include_dir()), "-o", str(output)]
    command += ["-isystem", str(_torch_dir() / "include"), "-idirafter", str(_cuda_headers())]
    # Last of all, stand-ins for the two headers that come only with nvcc.
    command += ["-idirafter", str(_SOURCES)]
    # As one unit, so that PyTorch's headers are parsed once.
    command += [word for source in sources for word in ("-include", str(source))]
    command += ["-x", "c++", os.devnull, "-x", "none", *flags, str(library_path())]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode or not output.stat().st_size:
        complaint = "\n".join((result.stderr + result.stdout).splitlines()[:40])
        raise BuildError(
            f"cumoor cannot build its adapter for PyTorch {torch.__version__}. This ended with "
            f"status {result.returncode}:\n{shlex.join(command)}\n{complaint}"
        )


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """One builder at a time, to save work. The kernel lets go for one that is killed."""
    with contextlib.ExitStack() as stack:
        # Where locks do not work, each process builds its own copy.
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
        yield


def _sweep(folder: Path) -> None:
    for part in folder.glob("adapter-*.part"):
        with contextlib.suppress(OSError):
            if time.time() - part.stat().st_mtime > _ABANDONED_AFTER:
                part.unlink()


def _build(path: Path) -> None:
    """The file appears whole or not at all."""
    _sweep(path.parent)
    part = path.with_suffix(f".{os.urandom(8).hex()}.part")
    libraries = [str(_torch_dir() / "lib" / name) for name in _LIBRARIES]
    try:
        part.touch()
        compile_library(sorted(_SOURCES.rglob("*.cpp")), part, libraries)
        with part.open("rb") as file:
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as cause:
        raise BuildError(f"cumoor cannot build its PyTorch adapter as {path}: {cause}") from None
    finally:
        part.unlink(missing_ok=True)


def build_in(folders: Sequence[Path]) -> Path:
    """The adapter in the first of `folders` that can be written, built unless it is there."""
    path = _first_writable(folders) / file_name()
    with _turn(path):
        if not _is_built(path):
            _build(path)
    return path


def adapter() -> Path:
    """The adapter for this PyTorch, built now unless a cache has it."""
    check_torch()
    name = file_name()
    for folder in [*_caches(), _prefix_cache()]:
        if _is_built(folder / name):
            return folder / name
    return build_in(_caches())


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cumoor.torch.build",
        description="Build cumoor's adapter for the installed PyTorch, and print its path. It goes "
        "to CUMOOR_CACHE_DIR if that is set, else into this Python environment, where every user "
        "finds it, or failing that to your own cache.",
    )
    parser.parse_args()
    try:
        check_torch()
        chosen = os.environ.get("CUMOOR_CACHE_DIR")
        print(build_in(_caches() if chosen else [_prefix_cache(), *_caches()]))
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
