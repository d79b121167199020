# SPDX-License-Identifier: MIT
"""The fixtures and checks for cumoor.torch's files. It needs PyTorch."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch as reference
import torch
from cumoor.torch import _tensors
from package import torch_device


@pytest.fixture
def tensors(tmp_path, monkeypatch):
    """Enter an empty folder, and save these there as "m"."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    noise = torch.randint(256, (6, 10, 64), dtype=torch.uint8)
    saved = {name: noise.clone().view(dtype) for name, dtype in _tensors.DTYPES.items()}
    saved |= {"BOOL": noise > 99, "scalar": torch.tensor(1.5), "empty": torch.zeros(3, 0)}
    saved["größer"] = torch.randn(1024, 1024)
    reference.save_file(saved, "m", {"format": "pt", "clé": ""})
    return saved


@pytest.fixture
def gpu(monkeypatch):
    return torch_device(monkeypatch)


@pytest.fixture(params=["gpu", "cpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


def facts(tensor):
    content = tensor.detach().contiguous().cpu().reshape(-1)
    return (
        tensor.dtype,
        tensor.shape,
        content.numel() and content.view(torch.uint8).numpy().tobytes(),
    )


def assert_same(found, expected, device="cpu"):
    assert found.keys() == expected.keys()
    for name, tensor in found.items():
        assert tensor.device == torch.device(device), name
        assert facts(tensor) == facts(expected[name]), name


def assert_alike(found, expected, path="state"):
    """Nested values, with their types, their tensors' bits and their order."""
    assert type(found) is type(expected), path
    if isinstance(found, torch.Tensor):
        assert facts(found) == facts(expected), path
        assert found.requires_grad == expected.requires_grad, path
        assert found.is_contiguous() == expected.is_contiguous(), path
    elif isinstance(found, Mapping):
        assert list(found) == list(expected), path
        assert getattr(found, "_metadata", None) == getattr(expected, "_metadata", None), path
        for key in found:
            assert_alike(found[key], expected[key], f"{path}.{key}")
    elif isinstance(found, list | tuple):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{path}.{at}")
    elif isinstance(found, np.ndarray):
        assert found.dtype == expected.dtype and np.array_equal(found, expected), path
    elif isinstance(found, io.BytesIO):
        assert found.getvalue() == expected.getvalue(), path
    elif isinstance(found, float):
        assert repr(found) == repr(expected), path
    else:
        assert found == expected, path


def damage(path, name):
    """Turn over one bit in the middle of a stored tensor, or of a slice of it."""
    for file in sorted(Path(path).glob("*.safetensors")) if os.path.isdir(path) else [Path(path)]:
        content = bytearray(file.read_bytes())
        start = 8 + int.from_bytes(content[:8], "little")
        for stored, entry in json.loads(content[8:start]).items():
            if stored.partition("[")[0] == name:
                content[start + sum(entry["data_offsets"]) // 2] ^= 1
                file.write_bytes(content)
                return
    raise KeyError(name)


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = os.path.abspath(folder)

    def __reduce__(self):
        return os.makedirs, (self.folder,)
