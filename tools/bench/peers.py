# SPDX-License-Identifier: MIT
"""The command line of a script that times several peers on one file."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Collection


def compare(
    description: str | None,
    peers: Collection[str],
    prepare: Callable[[str], None],
    measure: Callable[[str, str, int], None],
) -> None:
    """Prepare the file, then measure each peer in a process of its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer", choices=peers, help="measure this one, in this process")
    args = parser.parse_args()
    if not os.path.isfile(args.file):
        parser.error(f"{args.file} is not a file")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.peer:
        measure(args.peer, args.file, args.runs)
        return
    prepare(args.file)
    for peer in peers:
        command = [sys.executable, sys.argv[0], args.file, f"--runs={args.runs}", f"--peer={peer}"]
        child = subprocess.run(command, capture_output=True, text=True, check=False)
        lines = (child.stderr if child.returncode else child.stdout).splitlines() or ["no output"]
        print(f"{peer:32}{'would not run: ' if child.returncode else ''}{lines[-1]}", flush=True)
