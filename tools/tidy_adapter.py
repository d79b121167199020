#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""tidy_adapter.py [OPTION...]: run clang-tidy on the adapter, against the installed PyTorch."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ADAPTER = ROOT / "lib/python/cumoor/torch/adapter"

LEFT_OUT = [
    "bugprone-multiple-statement-macro",  # PyTorch's macros bring their own semicolons
    "bugprone-suspicious-include",  # of the one unit below
    "cert-err58-cpp",  # objects that must outlast static destructors are made with new
    "clang-analyzer-unix.Malloc",  # it takes any method called free() for the C library's
    "misc-non-private-member-variables-in-classes",  # plain structs are the project's style
    "performance-unnecessary-value-param",  # the signatures are PyTorch's
]


def main() -> int:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        print("not the PyTorch adapter: `tools/quickstart frameworks` installs its headers")
        return 0
    torch = Path(spec.origin).parent
    flags = ["-std=c++17", "-I", ROOT / "lib/include", "-isystem", torch / "include"]
    for folder in [*torch.parent.glob("nvidia/*/include"), ADAPTER]:
        flags += ["-idirafter", folder]
    # One unit, so that PyTorch's headers are parsed once. By this name, the analyser knows to look
    # into the sources that it includes.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source}"\n' for source in sorted(ADAPTER.rglob("*.cpp")))
        unit.flush()
        options = [f"--config-file={ROOT}/.clang-tidy", "--checks=-" + ",-".join(LEFT_OUT)]
        options += sys.argv[1:]
        command = ["clang-tidy", "--quiet", *options, "--header-filter=/adapter/", unit.name]
        return subprocess.call([*command, "--", *map(str, flags)], stderr=subprocess.STDOUT)


if __name__ == "__main__":
    sys.exit(main())
