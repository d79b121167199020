# SPDX-License-Identifier: MIT
"""What release 0.1 stored keeps opening. It wrote the files in release-0.1/: never remake them."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import cumoor as package
import pytest

STORED = Path(__file__).with_name("release-0.1")
TENSORS = {
    "weight": ((3, 4), struct.pack("<12f", *(i / 2 for i in range(12)))),
    "mask": ((5,), bytes([1, 2, 3, 4, 5])),
    "step": ((), struct.pack("<q", 1000)),
    "empty": ((0, 2), b""),
}


@pytest.mark.parametrize("name", ["single.safetensors", "sharded", "ranks"])
def test_its_checkpoints_load(cumoor, name):
    digests = cumoor.json("load", "--verify", "--digest", STORED / name)["crc32"]
    assert digests == {key: zlib.crc32(data) for key, (_, data) in TENSORS.items()}
    arrays = package.load(STORED / name)
    assert {key: (array.shape, array.tobytes()) for key, array in arrays.items()} == TENSORS


@pytest.mark.parametrize("name", ["sharded", "ranks"])
def test_a_save_replaces_its_shards(tmp_path, name):
    torch = pytest.importorskip("torch")
    folder = shutil.copytree(STORED / name, tmp_path / name)
    package.torch.save_file({"new": torch.ones(2)}, folder, max_shard_size="1M")
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"]
    assert set(folder.iterdir()) == {index, folder / shards["new"]}


def test_its_trace_replays_and_plots(cumoor):
    replayed = cumoor.json("replay", STORED / "job.trace")
    assert (replayed["allocations"], replayed["peak_live_bytes"]) == (4, 14 << 20)
    cumoor.run("report", STORED / "job.trace", "-o", "job.html")
    assert "kv cache" in Path("job.html").read_text()
