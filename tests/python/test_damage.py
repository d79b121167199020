# SPDX-License-Identifier: MIT
"""A damaged checkpoint is refused, and one that another tool has rewritten is not."""

import ctypes
import ctypes.util
import json
import random
import re
import struct
from pathlib import Path

import pytest
import safetensors
from safetensors import numpy as reference
from test_save import save

np = pytest.importorskip("numpy")

REWRITTEN = "another program has rewritten its file"


def tensor(dtype, shape, size):
    return {"dtype": dtype, "shape": shape, "data": random.Random(size).randbytes(size)}


TENSORS = {"a": tensor("I32", [700, 1000], 2_800_000), "b": tensor("U8", [5000], 5000)}


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def test_verify_says_what_it_checked(cumoor):
    save("ours", TENSORS)
    reference.save_file({"c": np.ones(3)}, "theirs")
    lines = cumoor.run("load", "--verify", "ours", "theirs").stdout.splitlines()
    assert lines[1:] == [
        "Verified the copy: every byte on the device equals the file's",
        "Checked for damage: 2 of 3 tensors match the checksums that were saved",
        "Not checked for damage: 1 of 3 tensors (its file has no checksums)",
    ]


def test_eight_overwritten_bytes_fail_every_load(cumoor):
    save("m", TENSORS)
    with open("m", "r+b") as file:
        file.seek(2_500_000)
        file.write(bytes(8))
    for options in [], ["--verify"], ["--shard=1/2"]:
        assert 'm: tensor "a" is damaged' in cumoor.fails("load", *options, "m")
    cumoor.run("load", "--shard=0/2", "m")
    salvaged = cumoor.json("load", "--verify", "m", CUMOOR_CHECKSUMS="off")
    assert salvaged["unchecked"] == {"CUMOOR_CHECKSUMS is off": 2} and not salvaged["checked"]


CHANGES = {
    "nothing": lambda arrays: arrays,
    "values": lambda arrays: {name: array + 1 for name, array in arrays.items()},
    "dtype": lambda arrays: {name: array.astype(np.float32) for name, array in arrays.items()},
    "order": lambda arrays: {"a": arrays["b"], "b": arrays["a"]},
    "fewer": lambda arrays: {"b": arrays["b"]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_safetensors_has_rewritten_with_the_old_metadata_loads(cumoor, change):
    save("m", TENSORS)
    arrays = CHANGES[change](reference.load_file("m"))
    reference.save_file(arrays, "new", metadata_of("m"))
    assert "cumoor.checksums" in metadata_of("new")
    assert cumoor.json("load", "--verify", "new")["unchecked"] == {REWRITTEN: len(arrays)}


def test_so_does_one_whose_header_a_script_has_edited(cumoor):
    save("m", TENSORS)
    content = Path("m").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = json.dumps(json.loads(content[8 : 8 + length]), indent="\t").encode()
    Path("m").write_bytes(struct.pack("<Q", len(header)) + header + content[8 + length :])
    assert cumoor.json("load", "--verify", "m")["unchecked"] == {REWRITTEN: 2}


def edit(path, old, new):
    assert old in (content := path.read_bytes())
    path.write_bytes(content.replace(old, new))


def test_a_rename_in_place_is_damage_unless_the_index_has_it_too(cumoor):
    save("f", {'{old"\\': TENSORS["a"], "other": TENSORS["b"]}, shard_bytes=1 << 20)
    (shard,) = (one for one in Path("f").glob("*.safetensors") if b"{old" in one.read_bytes())
    edit(shard, b"{old", b"new}")
    assert "its header is damaged" in cumoor.fails("load", "f")
    edit(Path("f/model.safetensors.index.json"), b"{old", b"new}")
    assert cumoor.json("load", "--verify", "f")["checked"] == 2
    assert 'new}"\\' in [one["name"] for one in cumoor.json("load", "--list", "f")["list"]]
    assert "its header is damaged" in cumoor.fails("load", shard)
    edit(shard, b'"I32"', b'"F32"')
    assert "its header is damaged" in cumoor.fails("load", "f")


def test_slices_and_complex_doubles_survive_a_rewrite(cumoor):
    halves = {f"z[{at}:{at + 2}] of [4]": tensor("C128", [2], 32) for at in (0, 2)}
    save("m", halves)
    arrays = reference.load_file("m")
    assert {(array.dtype.name, array.shape) for array in arrays.values()} == {("float64", (2, 2))}
    reference.save_file(arrays, "new", metadata_of("m"))
    (listed,) = cumoor.json("load", "--list", "new")["list"]
    assert (listed["name"], listed["dtype"], listed["shape"]) == ("z", "C128", [4])
    digests = [cumoor.json("load", "--verify", "--digest", path)["crc32"] for path in ("m", "new")]
    assert digests[0] == digests[1]


def test_metadata_always_has_the_format_that_transformers_4_asks_for(cumoor):
    save("m", TENSORS)
    assert metadata_of("m")["format"] == "pt"


def test_the_checksums_are_those_that_the_manual_describes(cumoor):
    if not ctypes.util.find_library("xxhash"):
        pytest.skip("this machine lacks xxHash's shared library")
    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    save("m", {"a": TENSORS["a"]})
    content = Path("m").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    own, kind, nameless, step, recorded = metadata_of("m")["cumoor.checksums"].split()
    text = content[8 : 8 + length].replace(own.encode(), b"0" * 16)
    assert int(own, 16) == xxh3(text, length)
    pieces = re.fullmatch(
        b'(.")__metadata__(".*,")a(".*)', text.replace(nameless.encode(), b"0" * 16)
    )
    terms = (xxh3(pieces[i], len(pieces[i])) * (2 * pieces.start(i) + 1) for i in (1, 2, 3))
    assert int(nameless, 16) == sum(terms) % 2**64
    sums = [0] * 3
    for page, start in enumerate(range(0, len(content), 4096)):
        piece = content[max(start, 8 + length) : start + 4096]
        sums[start // int(step)] += xxh3(piece, len(piece)) * (2 * page + 1)
    assert (kind, recorded) == ("xxh3", "".join(f"{total % 2**64:016x}" for total in sums))
