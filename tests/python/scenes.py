# SPDX-License-Identifier: MIT
"""Runs programs that each need a process with a fresh PyTorch, and imports it only once.

A scene is a function named scene_*. `python scenes.py MODULE[,MODULE...] FOLDER [SCENE...]` forks
for each, and leaves its output and exit status in FOLDER. A scene ends as any program does, through
exit().
"""

import ctypes
import faulthandler
import gc
import importlib
import os
import sys
from pathlib import Path

import cumoor  # noqa: F401 (the fake links to the library that this loads)

PATIENCE = 170  # seconds

# Also for the processes that a scene spawns, which import this file again.
FAKE = ctypes.CDLL(os.environ["FAKE_CUDA"], os.RTLD_GLOBAL) if "FAKE_CUDA" in os.environ else None


def setup(*, install=True, whole_exit=False, **env):
    def mark(scene):
        scene.install, scene.whole_exit, scene.env = install, whole_exit, env
        return scene

    return mark


def play(scene, log):
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    os.environ.update(getattr(scene, "env", {}))
    if getattr(scene, "install", True):
        importlib.import_module("cumoor.torch.allocator").install()
    scene()


def leave_out_pytorchs_teardown():
    """End exit() where it comes to what is loaded by now, which is most of a scene's time.

    Python's own end, and the handlers and destructors of the adapter and the library, come first.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)


def main(modules, folder, *names):
    scenes = {}
    for module in modules.split(","):
        scenes |= vars(importlib.import_module(module))
    waiting = list(names or (name for name in scenes if name.startswith("scene_")))
    running = {}
    gc.freeze()  # else each scene walks all of PyTorch at its exit
    while waiting or running:
        if waiting and len(running) < len(os.sched_getaffinity(0)):
            name = waiting.pop(0)
            if not (pid := os.fork()):
                if FAKE and not getattr(scenes[name], "whole_exit", False):
                    leave_out_pytorchs_teardown()
                return play(scenes[name], Path(folder, f"{name}.log"))
            running[pid] = name
        else:
            pid, status = os.wait()
            Path(folder, f"{running.pop(pid)}.status").write_text(str(status))


if __name__ == "__main__":
    sys.modules["scenes"] = sys.modules["__main__"]
    main(*sys.argv[1:])
