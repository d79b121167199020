# SPDX-License-Identifier: MIT
"""The fixtures and checks for cumoor.torch's files. It needs PyTorch."""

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
