# SPDX-License-Identifier: MIT
"""Looking at a running process as its user would, with `cumoor ps`."""

import sys
import time

from conftest import BUILD, Tool

TOOL = Tool(BUILD / "tools/cumoor")


def device_when(pid, is_ready):
    """The process's first device, once `is_ready` says so of it."""
    deadline = time.monotonic() + 15
    while True:
        listed = TOOL.json("ps", CUMOOR_PLATFORM="host")["processes"]
        devices = [device for one in listed if one["pid"] == pid for device in one["devices"]]
        if devices and is_ready(devices[0]):
            return devices[0]
        assert time.monotonic() < deadline, devices
        time.sleep(0.02)


def here(lines_on=0):
    """The caller's place."""
    frame = sys._getframe(1)
    place = f"{frame.f_code.co_filename}:{frame.f_lineno + lines_on} ({frame.f_code.co_name})"
    return place if len(place) < 128 else f"...{place[-124:]}"


def ranking(device):
    return [(one["place"], one["bytes"] >> 20, one["blocks"]) for one in device["places"]]
