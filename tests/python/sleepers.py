# SPDX-License-Identifier: MIT
"""tests/preload/programs/sleeper.c, a program to suspend."""

import os
import time
from collections import namedtuple

from conftest import BUILD
from tenants import Tenant

SLEEPER = BUILD / "tests/preload/sleeper"
Counts = namedtuple("Counts", "rounds stops continues")


def standin_card(folder):
    """The environment of processes that share the stand-in's cards."""
    return {
        "CUMOOR_PLATFORM": "cuda",
        "CUMOOR_HOST_CARDS": str(folder / "cards"),
        "CUMOOR_HOST_MEMORY": "4G",
        "LD_LIBRARY_PATH": str(BUILD / "tests/standin"),
    }


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Sleeper(Tenant):
    def __init__(self, command, env):
        """In a group of its own, since the kernel ignores SIGTSTP in one that is orphaned."""
        super().__init__(command, env, preexec_fn=os.setpgrp)

    def counts(self):
        return Counts(*map(int, self.does("report").remark.split()))

    def goes_on(self):
        """Wait until its work has made progress."""
        before = self.counts().rounds
        until(lambda: self.counts().rounds > before + 1)
        return self
