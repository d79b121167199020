# SPDX-License-Identifier: MIT
"""What cumoor saves, the reference safetensors package and transformers read."""

import ctypes
import json
import math
import os
import random
import re
import struct
from pathlib import Path
from unittest.mock import ANY

import pytest
import safetensors
from conftest import BUILD


class Entry(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_uint64)),
        ("dims", ctypes.c_size_t),
        ("ptr", ctypes.c_char_p),
    ]


class Options(ctypes.Structure):
    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        ("metadata", ctypes.POINTER(ctypes.c_char_p)),
        ("shard_bytes", ctypes.c_uint64),
        ("rest", ctypes.c_uint64 * 4),
    ]


def save(path, tensors, metadata=(), shard_bytes=0):
    """`tensors` maps names to what safetensors.deserialize() gives. This starts no platform."""
    lib = ctypes.CDLL(str(BUILD / "lib/libcumoor.so"))
    lib.cumoor_error.restype = ctypes.c_char_p
    entries = (Entry * len(tensors))()
    for entry, (name, tensor) in zip(entries, tensors.items(), strict=True):
        entry.name, entry.dtype = name.encode(), tensor["dtype"].encode()
        entry.dims, entry.ptr = len(tensor["shape"]), tensor["data"]
        entry.shape = (ctypes.c_uint64 * entry.dims)(*tensor["shape"])
    texts = (ctypes.c_char_p * (len(metadata) + 1))(*(text.encode() for text in metadata))
    options = Options(ctypes.sizeof(Options), texts, shard_bytes)
    count = ctypes.c_size_t(len(tensors))
    err = lib.cumoor_save(None, os.fsencode(path), entries, count, ctypes.byref(options), None)
    assert not err, lib.cumoor_error()


def bits_of(dtype):
    return 8 if dtype == "BOOL" else int(re.search(r"\d+", dtype)[0])


def random_tensors(seed):
    """Of every dtype that the reference knows."""
    with pytest.raises(safetensors.SafetensorError) as refusal:
        safetensors.deserialize(struct.pack("<Q", 19) + b'{"a":{"dtype":"?"}}')
    dtypes, rng, tensors = re.findall(r"`(\w+)`", str(refusal.value)) * 3, random.Random(seed), {}
    rng.shuffle(dtypes)
    for number, dtype in enumerate(dtypes):
        shape = [rng.choice([0, 1, 3, 5, 31]) for _ in range(rng.randrange(4))]
        shape += [4] if bits_of(dtype) < 8 else []
        name = "".join(rng.choices('a."\\/\n\x01\x7f é😀', k=rng.randrange(6))) + str(number)
        data = rng.randbytes(math.prod(shape) * bits_of(dtype) // 8)
        tensors[name] = {"dtype": dtype, "shape": shape, "data": data}
    return tensors


def read(path):
    content = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    for name, entry in json.loads(content[8 : 8 + length]).items():
        if name != "__metadata__":
            assert (length + entry["data_offsets"][0]) % max(bits_of(entry["dtype"]) // 8, 1) == 0
    return dict(safetensors.deserialize(content))


@pytest.mark.parametrize("seed", range(5))
def test_the_reference_reads_a_file(tmp_path, seed):
    tensors = random_tensors(seed)
    save(tmp_path / "m", tensors, metadata=["format", "pt", 'é"\n', ""])
    assert read(tmp_path / "m") == tensors
    with safetensors.safe_open(tmp_path / "m", "numpy") as file:
        assert file.metadata() == {"format": "pt", 'é"\n': "", "cumoor.checksums": ANY}


@pytest.mark.parametrize("limit", [1, 3000, 1 << 40])
def test_the_reference_reads_shards_by_their_index(tmp_path, limit):
    tensors, found = random_tensors(limit), {}
    save(tmp_path, tensors, shard_bytes=limit)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text(encoding="utf-8"))
    for file in set(index["weight_map"].values()):
        assert re.fullmatch(r"model-\d{5}-of-\d{5}\.cumoor-[0-9a-f]{16}\.safetensors", file)
        shard = read(tmp_path / file)
        sizes = [len(tensor["data"]) for tensor in shard.values() if tensor["data"]]
        assert sum(sizes) <= limit or len(sizes) == 1
        assert all(index["weight_map"][name] == file for name in shard)
        found |= shard
    assert found == tensors and index["weight_map"].keys() == tensors.keys()
    assert index["metadata"] == {"total_size": sum(len(t["data"]) for t in tensors.values())}


def test_transformers_sees_each_new_checkpoint(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=64, hidden_size=12, num_hidden_layers=1, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(tmp_path, max_shard_size=8000)
    for shard_bytes in (8000, 0, 8000, 4000):
        state = transformers.BertModel(config).state_dict()
        tensors = {
            name: {"dtype": "F32", "shape": tensor.shape, "data": tensor.numpy().tobytes()}
            for name, tensor in state.items()
        }
        path = tmp_path if shard_bytes else tmp_path / "model.safetensors"
        save(path, tensors, ["format", "pt"], shard_bytes)
        found = transformers.BertModel.from_pretrained(tmp_path).state_dict()
        assert all(torch.equal(found[name], tensor) for name, tensor in state.items())
        # vLLM reads every file.
        for file in tmp_path.glob("*.safetensors"):
            assert all(t["data"] == tensors[name]["data"] for name, t in read(file).items())


def test_the_benchmark_reports_and_cleans_up(cumoor):
    result = cumoor.json("bench", "save", "--runs=1", "--size=32M", "--quick", TMPDIR=os.getcwd())
    durable, background = result["durable"], result["background"]
    assert durable["gbps"] > 0 and 0 < durable["host_mib"] <= 256
    least_ms = 1e3 * durable["gigabytes"] / background["link_gbps"]
    assert background["stall_ratio"] == pytest.approx(background["stall_ms"] / least_ms)
    assert not os.listdir()
