# SPDX-License-Identifier: MIT
"""What the reference safetensors package accepts loads with the same bytes, and no more does."""

import json
import random
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy


def pack(header, data=b""):
    text = header if isinstance(header, bytes) else header.encode()
    return struct.pack("<Q", len(text)) + text + data


def reference_digest(content):
    try:
        return {name: zlib.crc32(t["data"]) for name, t in safetensors.deserialize(content)}
    except safetensors.SafetensorError:
        return None


def assert_agrees(cumoor, content, **env):
    Path("m.safetensors").write_bytes(content)
    expected = reference_digest(content)
    if expected is None:
        assert cumoor.fails("load", "m.safetensors", **env).startswith("cumoor: m.safetensors: ")
    else:
        assert cumoor.json("load", "--digest", "m.safetensors", **env)["crc32"] == expected
    return expected is not None


def test_every_dtype_that_the_reference_knows(cumoor):
    with pytest.raises(safetensors.SafetensorError) as refusal:
        safetensors.deserialize(pack('{"a":{"dtype":"?"}}'))
    dtypes = re.findall(r"`(\w+)`", str(refusal.value))
    assert len(dtypes) >= 20
    header, size = {}, 0
    for dtype in dtypes:
        bits = 8 if dtype == "BOOL" else int(re.search(r"\d+", dtype)[0])
        header[dtype] = {"dtype": dtype, "shape": [8, 3], "data_offsets": [size, size + 3 * bits]}
        size += 3 * bits
    assert assert_agrees(cumoor, pack(json.dumps(header), random.Random(1).randbytes(size)))


def test_a_file_that_the_reference_wrote(cumoor):
    rng = np.random.default_rng(1)
    tensors = {
        "embed.weight": rng.standard_normal((3001, 1025), dtype=np.float32),
        "bias": rng.standard_normal(7).astype(np.float16),
        "step": np.array(5, dtype=np.int64),
        "none": np.zeros((0, 4), dtype=np.float64),
        'odd "näme"\\\n😀': rng.integers(0, 2, 33).astype(bool),
    }
    assert assert_agrees(cumoor, safetensors.numpy.save(tensors, metadata={"format": "np"}))


A = '"dtype":"U8","shape":[4],"data_offsets":[0,4]'
HEADERS = [
    '{"a":{%s}}',
    ' \t\r\n{ "a" : { %s } }    \n',
    '{"":{%s}}',
    '{"a":{%s},"__metadata__":null}',
    '{"__metadata__":{},"a":{%s}}',
    '{"__metadata__":{"k":"\\u0000","k":"2"},"a":{%s}}',
    '{"a":{%s,"extra":[1e5,{"deep":[null,true]},123456789012345678901234567890]}}',
    '{"a":{"dtype":"F32","shape":[9],"data_offsets":[7,43]},"a":{%s}}',
    '{"a":{%s},"b":{"dtype":"U8","shape":[0],"data_offsets":[4,4]}}',
    '{"a":{%s},"b":{"dtype":"U8","shape":[0,4294967296,4294967296],"data_offsets":[0,0]}}',
    '{"\\ud83d\\ude00":{%s}}',
    '{"a":["U8",[4],[0,4]]}',
    '{"a":{"dtype":{"U8":null},"shape":[4],"data_offsets":[0,4]}}',
    '{"a":{%s},"b":{"dtype":"U8","shape":[0],"data_offsets":[2,2]}}',
    '{"a":{%s},"b":{%s}}',
    '{"a":{%s,"dtype":"U8"}}',
    '{"a":{%s},}',
    '{"a":{%s}}\0',
    '\ufeff{"a":{%s}}',
    '{"\\ud83d":{%s}}',
    '{"__metadata__":{"k":null},"a":{%s}}',
    '{"__metadata__":[],"a":{%s}}',
    '{"a":{"dtype":"u8","shape":[4],"data_offsets":[0,4]}}',
    '{"a":{"dtype":"U8\\u0000","shape":[4],"data_offsets":[0,4]}}',
    '{"a":{"dtype":"U8","shape":[4.0],"data_offsets":[0,4]}}',
    '{"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4,4]}}',
    '{"a":null}',
    "{}",
    "",
]


@pytest.mark.parametrize("header", HEADERS)
def test_unusual_headers(cumoor, header):
    assert_agrees(cumoor, pack(header.replace("%s", A), b"1234"))


def test_a_file_with_no_tensors(cumoor):
    assert assert_agrees(cumoor, pack("{}"))


def test_a_name_with_a_nul_is_spelt_visibly(cumoor):
    Path("m").write_bytes(pack('{"a\\u0000b":{' + A + "}}", b"1234"))
    assert cumoor.json("load", "--digest", "m")["crc32"] == {"a\u2400b": zlib.crc32(b"1234")}


def test_headers_damaged_at_random(cumoor):
    rng = random.Random(1)
    header = b'{"a":{"dtype":"I16","shape":[1,2],"data_offsets":[0,4]} ,"__metadata__":{"k":"v"}} '
    accepted = 0
    for _ in range(300):
        at = rng.randrange(len(header))
        noise = bytes([rng.choice(b'{}[]",: 0129-.ex\\\xff')])
        damaged = header[:at] + noise * rng.randrange(2) + header[at + rng.randrange(2) :]
        accepted += assert_agrees(cumoor, pack(damaged, b"1234"), CUMOOR_PLATFORM="host")
    assert 30 < accepted < 270
