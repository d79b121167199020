# SPDX-License-Identifier: MIT
"""What the tests of the Python package share. They run on either platform."""

import ctypes
import json
import os
import re
import sys
import textwrap
import threading
from pathlib import Path

import cumoor
import pytest
from conftest import BUILD, Tool
from cumoor import _abi, _device, _library

MIB = 1 << 20
ON_GPU = os.environ["CUMOOR_PLATFORM"] == "cuda"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_callbacks = []


def used():
    return cumoor.stats()["used_bytes"]


class _Block(_abi.Growable):
    _fields_ = [
        ("before", ctypes.c_void_p * 2),
        ("tag", ctypes.c_char_p),
        ("between", ctypes.c_void_p * 4),
        ("place", ctypes.c_char_p),
    ]


def label(ptr):
    """The tag and the place of the block that holds `ptr`."""
    block = _Block()
    _library.check(_library.lib.cumoor_block_find(ctypes.c_void_p(ptr), ctypes.byref(block)))
    return block.tag.decode(), block.place.decode()


def python(script, *, run=None, flags=(), status=0, **env):
    """Run a script with the package on its path; with `run`, under `cumoor run` with those."""
    command = [sys.executable, *flags, "-c", textwrap.dedent(script)]
    if run is not None:
        command = [BUILD / "tools/cumoor", "run", *run, "--", *command]
    path = os.pathsep.join([str(BUILD / "python"), str(Path(__file__).parent)])
    return Tool(command[0]).run(*command[1:], status=status, **{"PYTHONPATH": path, **env})


def write_raw(path, tensors, lead=0):
    """Write (dtype, shape, bytes) by name, with the data `lead` bytes past a multiple of 8."""
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + lead)
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_hollow(path, count, size):
    """A model that takes no room on the disk."""
    tensors = {
        f"t{i}": {"dtype": "U8", "shape": [size], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(count)
    }
    text = json.dumps(tensors).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + count * size)


def write(ptr, content):
    _abi.copy(_device.Device(0).handle, ptr, content, len(content), None)
    _abi.sync(_device.Device(0).handle, None)


def read(ptr, size):
    content = ctypes.create_string_buffer(size)
    _abi.copy(_device.Device(0).handle, content, ptr, size, None)
    _abi.sync(_device.Device(0).handle, None)
    return content.raw


def survives_a_suspend(allocate, address):
    """Whether memory from allocate(size) leaves the device under its tag, and comes back whole."""
    content = bytes(range(251)) * (MIB // 4)
    cumoor.trim()
    with cumoor.tag("sleeper"):
        memory = allocate(len(content))
    write(address(memory), content)
    cumoor.suspend("sleeper")
    away = cumoor.stats()["suspended_host_bytes"]
    cumoor.resume("sleeper")
    return away >= len(content) and read(address(memory), len(content)) == content


def new_stream():
    return _abi.made(_abi.stream_create, _device.Device(0).handle)


def queue(stream, function):
    """Have `stream` run a Python function."""
    _callbacks.append(HostFunction(lambda data: function()))
    handles = [ctypes.c_void_p(value) for value in (_device.Device(0).handle, stream)]
    _library.check(_library.lib.cumoor_stream_call(*handles, _callbacks[-1], None))


class Gate:
    """Stalls a stream for the length of a `with`."""

    def __init__(self, stream):
        self.stream, self.opened = stream, threading.Event()

    def __enter__(self):
        queue(self.stream, lambda: self.opened.wait(60))
        return self

    def __exit__(self, *error):
        self.opened.set()
        _abi.sync(_device.Device(0).handle, self.stream)


def platform(operation, *arguments):
    """Call an operation of the platform's table, for what cumoor has no call for."""
    header = (Path(__file__).parents[2] / "lib/include/cumoor.h").read_text()
    names = re.findall(r"int \(\*(\w+)\)", header[header.index("struct cumoor_platform {") :])
    table, context = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_void_p()
    device = ctypes.c_void_p(_device.Device(0).handle)
    _library.lib.cumoor_device_platform(device, ctypes.byref(table), ctypes.byref(context))
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(arguments) + 1))
    if function(table[2 + names.index(operation)])(context, *arguments):
        raise RuntimeError(f"{operation} failed")


def pose_as_gpu(monkeypatch):
    """Let the frameworks' ordinals mean the host platform's devices."""
    if not ON_GPU:
        monkeypatch.setattr(_device, "of_ordinal", _device.Device)


def _load_and_move(device, parts, count, progress, data, stream, load=_abi.load):
    """cumoor_load() fills only device memory, which on the host platform can simply be read."""
    places = [part.ptr for part in parts]
    for part in parts:
        part.ptr = None
    load(device, parts, count, progress, data, stream)
    _abi.sync(device, stream)
    for part, place in zip(parts, places, strict=True):
        if place:
            ctypes.memmove(place, part.ptr, part.bytes)
            _abi.free(device, part.ptr, stream)
            part.ptr = place


def torch_device(monkeypatch):
    """The GPU; or else the CPU, whose tensors then take a GPU's way through the library."""
    from cumoor.torch import _queues

    if ON_GPU:
        return "cuda:0"
    way = _queues.Queue(_device.Device(0), new_stream())
    monkeypatch.setattr(_queues, "queue_of", lambda device: way if device.type == "cpu" else None)
    monkeypatch.setattr(_abi, "load", _load_and_move)
    return "cpu"
