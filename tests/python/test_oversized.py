# SPDX-License-Identifier: MIT
"""Oversized and deeply nested input is refused with its cause, within 1 GiB of memory."""

import gzip
import os
import resource
import struct
import subprocess
from pathlib import Path

import pytest

GIB = 1 << 30
LARGEST = 100_000_000


def limit():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))  # only there to end a run-away


def refusal(cumoor, command, path):
    tool = subprocess.Popen(
        [cumoor.path, command, path], stderr=subprocess.PIPE, text=True, preexec_fn=limit
    )
    message = tool.stderr.read()
    _, status, usage = os.wait4(tool.pid, 0)
    Path(path).unlink()
    assert os.waitstatus_to_exitcode(status) == 1, message
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss >> 10} MiB")
    assert usage.ru_maxrss * 1024 < GIB
    return message


def filled(start, unit):
    return (start + unit * (LARGEST // len(unit) + 1))[:LARGEST]


HEADERS = {
    "nested lists": (b'{"a":', b"[", "depth"),
    "nested objects": (b'{"a":', b'{"x":', "depth"),
    "one list of objects": (b'{"a":{"x":[', b"{},", "longer than 4 MiB"),
    "one shape": (b'{"a":{"shape":[', b"1,", "longer than 4 MiB"),
    "tiny tensors": (b"{", b'"":["U8",[],[0,0]],', "more than 2,000,000 entries"),
    "tiny metadata": (b'{"__metadata__":{', b'"":"",', "more than 2,000,000 entries"),
    "tiny fields": (b'{"a":{', b'"":0,', "no part of the format"),
    "one name": (b'{"', b"a", "invalid JSON"),
    "blanks": (b"{", b" ", "invalid JSON"),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_a_header_of_100_mb(cumoor, kind):
    start, unit, cause = HEADERS[kind]
    Path("m").write_bytes(struct.pack("<Q", LARGEST) + filled(start, unit))
    assert cause in refusal(cumoor, "load", "m")


INDEXES = {
    "nested lists": (b'{"metadata":', b"[", "depth"),
    "tiny entries": (b'{"weight_map":{', b'"":"a",', "more than 2,000,000 entries"),
    "many lists": (b"{", b'"":[' + b"0," * 1000 + b"0],", "no part of the format"),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_index_of_100_mb(cumoor, kind):
    start, unit, cause = INDEXES[kind]
    Path("m.json").write_bytes(filled(start, unit))
    assert cause in refusal(cumoor, "load", "m.json")


@pytest.mark.parametrize("name", ["m", "m.json"])
@pytest.mark.parametrize("length", [LARGEST + 1, 8 * GIB, 2**64 - 8])
def test_a_header_or_an_index_over_the_limit_is_not_read(cumoor, name, length):
    Path(name).write_bytes(struct.pack("<Q", length) + b"{")
    os.truncate(name, 9 * GIB)
    assert "over the limit of 100 MB" in refusal(cumoor, "load", name)


BOMBS = {
    "one line": (b"a", "longer than 4095 bytes"),
    "one comment": (b"#", "has only 0 events"),
    "blank lines": (b"\n", "has only 0 events"),
    "zeros": (b"\0", "NUL byte"),
    "padded events": (b"a 1 1" + b" " * 4000 + b"\nf 1\n", "take the rest out"),
    "events": (b"a 1 1\nf 1\n", "unpack it first"),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_small_gzip_file_with_a_trace_of_8_gib(cumoor, kind):
    unit, cause = BOMBS[kind]
    Path("t").write_bytes(gzip.compress(unit * ((4 << 20) // len(unit))) * 2048)
    assert cause in refusal(cumoor, "replay", "t")
