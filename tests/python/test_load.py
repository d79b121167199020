# SPDX-License-Identifier: MIT
import json
import os
import pickle
import pty
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


def test_a_sample_loads_and_verifies(cumoor):
    cumoor.run("sample", "--size", "20M", "m.safetensors")
    tensors = len(cumoor.json("load", "--list", "m.safetensors")["list"])
    result = cumoor.json("load", "--verify", "m.safetensors")
    assert result["platform"] == os.environ.get("CUMOOR_PLATFORM", "host")
    assert result["tensors"] == tensors > 100 and result["verified"]
    assert 20 << 20 <= result["bytes"] < 21 << 20 and result["seconds"] > 0
    assert "exists" in cumoor.fails("sample", "m.safetensors")


def test_a_sharded_folder_and_several_paths(cumoor):
    Path("d").mkdir()
    save_file({"a": np.arange(5), "stale": np.ones(2)}, "d/1.safetensors")
    save_file({"b": np.arange(7)}, "d/2.safetensors")
    save_file({"a": np.arange(9)}, "other.safetensors")
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    Path("d/model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    assert cumoor.json("load", "--digest", "d", "other.safetensors")["crc32"] == {
        "a": zlib.crc32(load_file("d/1.safetensors")["a"]),
        "b": zlib.crc32(np.arange(7)),
        "other.safetensors:a": zlib.crc32(np.arange(9)),
    }
    Path("d/2.safetensors").unlink()
    assert "a shard is missing: d/2.safetensors" in cumoor.fails("load", "d")


def test_a_listing_needs_no_device_and_prints_no_escapes(cumoor):
    save_file({"w\x1b[2J": np.zeros((2, 3), dtype=np.float16)}, "m")
    listing = cumoor.run("load", "--list", "m", CUMOOR_PLATFORM="none").stdout
    assert listing.split() == ["F16", "12", "bytes", "w\\x1b[2J", "[2,", "3]"]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_is_named(cumoor, protocol):
    Path("m.pt").write_bytes(pickle.dumps({"weight": [1.0] * 100}, protocol))
    assert "m.pt: this is a Python pickle" in cumoor.fails("load", "m.pt")


def test_a_zipped_checkpoint_is_named(cumoor):
    with zipfile.ZipFile("m.bin", "w") as archive:
        archive.writestr("archive/data.pkl", b"." * 100)
    assert "pickle" in cumoor.fails("load", "m.bin")


def test_a_truncated_or_oversized_model_gets_one_message(cumoor):
    cumoor.run("sample", "--size", "20M", "m")
    assert "m: the model is too large" in cumoor.fails("load", "m", CUMOOR_DEVICE_LIMIT="8M")
    os.truncate("m", 10 << 20)
    assert "but the file has 10,485,760: the download may be" in cumoor.fails("load", "m")


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(cumoor):
    cumoor.run("sample", "--size", "4M", "m")
    assert not cumoor.run("load", "m").stderr
    ours, theirs = pty.openpty()
    subprocess.run([cumoor.path, "load", "m"], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert b"#] 100%  4.0 MiB of 4.0 MiB" in os.read(ours, 65536)
