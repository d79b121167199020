# SPDX-License-Identifier: MIT
"""Nested state: what comes back is what torch.save() would have kept, and no code runs."""

import collections
import dataclasses
import io
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import safetensors.torch as reference  # noqa: E402
from torch_files import Trap, assert_alike, damage  # noqa: E402

pytest_plugins = ["torch_files"]
pytestmark = pytest.mark.usefixtures("tensors")


def save_and_wait(state, path):
    ours.save_state_async(state, path).wait()


class Job:
    def __init__(self, device):
        layers = torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout()
        self.device = device
        self.model = torch.nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [1, 3])
        self.generator = torch if device == "cpu" else torch.cuda

    def train(self):
        for _ in range(2):
            batch = torch.randn(3, 2, 3, 4, device=self.device) * random.random()
            self.model(batch + np.random.rand()).square().sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()

    def state(self):
        names = "model", "optimizer", "scheduler"
        state = {name: getattr(self, name).state_dict() for name in names}
        chances = self.generator.get_rng_state(), random.getstate(), np.random.get_state()
        return {**state, "random": chances}

    def resume(self, state):
        for name in "model", "optimizer", "scheduler":
            getattr(self, name).load_state_dict(state[name])
        setters = self.generator.set_rng_state, random.setstate, np.random.set_state
        for setter, value in zip(setters, state["random"], strict=True):
            setter(value)


@pytest.mark.parametrize("save", [ours.save_state, save_and_wait])
def test_a_job_resumes_with_the_same_bits(device, save, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch, "load", None)  # nothing of this is a pickle
    first, second = Job(device), Job(device)
    first.train()
    save(first.state(), "out")
    assert_alike(ours.load_state("out", device), first.state())
    first.train()
    expected = first.state()
    second.resume(ours.load_state("out", device))
    second.train()
    assert_alike(second.state(), expected)
    assert "optimizer.state.0.exp_avg" in reference.load_file("out")


def test_every_kind_of_value_comes_back(tensors, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    state = {
        "numbers": [None, True, 1 << 200, -0.0, 0.1, float("inf"), float("nan"), 1 - 2.5j],
        "text": ["", "é\0\ud800", b"", b"\xff\0", bytearray(b"a"), io.BytesIO(b"abc")],
        "groups": [
            (),
            (1, [2, (3,)]),
            {1, "a"},
            frozenset([(1, 2)]),
            {},
            collections.Counter("aab"),
        ],
        "keys": {1: "a", "1": "b", (1, None): torch.ones(1), 2.5: [], "tuple": {"tuple": 1}},
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1), Path("a/b")],
        "numpy": [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2)), np.array(1), np.float64(2)],
        "tensors": {**tensors, "complex": torch.randn(3, dtype=torch.cdouble)},
        "learnt": [torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True)],
        "a": {"b": torch.ones(1)},
        "a.b": torch.zeros(1),
        "__state__": torch.ones(3),
        "__metadata__": torch.ones(4),
        "\0\ud800": torch.ones(5),
    }
    for value in state, torch.ones(2), [torch.ones(2)], None:
        ours.save_state(value, "out")
        assert_alike(ours.load_state("out"), value)


def test_tied_tensors_are_saved_once_and_stay_tied():
    weight = torch.randn(256, 256)
    state = {"a": weight, "b": weight.detach(), "turned": weight.T, "row": weight[3]}
    state |= {"none": torch.zeros(0), "nothing": torch.zeros(0)}
    ours.save_state(state, "out")
    loaded = ours.load_state("out")
    assert_alike(loaded, state)
    assert loaded["a"].data_ptr() == loaded["b"].data_ptr()
    assert "b" not in reference.load_file("out")
    loaded["none"].resize_(4)
    assert not loaded["nothing"].untyped_storage().nbytes()


def test_a_background_save_is_a_snapshot_of_the_values_too(device):
    state = {"x": torch.ones(1 << 20, device=device), "steps": [1], "array": np.ones(3)}
    pending = ours.save_state_async(state, "out")
    state["x"].zero_()
    state["steps"].append(2)
    state["array"][:] = 0
    pending.wait()
    expected = {"x": torch.ones(1 << 20), "steps": [1], "array": np.ones(3)}
    assert_alike(ours.load_state("out"), expected)


@dataclasses.dataclass
class Settings:
    rate: float


def test_objects_load_only_if_they_are_trusted():
    ours.save_state({"deep": [Trap("sprung")]}, "out")
    with pytest.raises(pickle.UnpicklingError, match='"deep.0" is an object that could run'):
        ours.load_state("out")
    assert not os.path.exists("sprung")
    ours.load_state("out", weights_only=False)
    assert os.path.exists("sprung")

    ours.save_state([Settings(0.5), torch.eye(3).to_sparse()], "out")
    with torch.serialization.safe_globals([Settings]):
        settings, sparse = ours.load_state("out")
    assert settings == Settings(0.5) and torch.equal(sparse.to_dense(), torch.eye(3))


def test_what_cannot_be_saved_is_named_and_loses_nothing():
    ours.save_state(1, "out")
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match="'hooks.0' is a function"):
        ours.save_state({"hooks": [lambda: 0]}, "out")
    with pytest.raises(ValueError, match="contains itself"):
        ours.save_state(loop, "out")
    assert ours.load_state("out") == 1


@pytest.mark.parametrize("name", ["weights", "__state__"])
def test_damage_to_a_tensor_or_to_the_values_is_found(device, name):
    ours.save_state({"weights": torch.randn(999, device=device), "step": 123456}, "out")
    damage("out", name)
    with pytest.raises(cumoor.Error, match=f'out: .*"{name}"'):
        ours.load_state("out", device)


@pytest.mark.parametrize(
    "manifest, words",
    [
        ("{", "not valid"),
        ([], "not valid"),
        ({"version": 2}, "upgrade cumoor"),
        ({"version": 1, "state": {"eval": "1"}}, "no such value"),
        ({"version": 1, "state": {"dtype": "load"}}, "no such value"),
        ({"version": 1, "state": {"ndarray": ["__state__", "O", [1]]}}, "not valid"),
        ({"version": 1, "state": {"Tensor": {"name": "lost", "device": "cpu"}}}, "lost"),
    ],
)
def test_a_bad_manifest_is_refused(manifest, words):
    text = manifest if isinstance(manifest, str) else json.dumps(manifest)
    reference.save_file({"__state__": torch.tensor([*text.encode()], dtype=torch.uint8)}, "out")
    with pytest.raises(cumoor.Error, match=words):
        ours.load_state("out")


def test_other_files_are_not_mistaken_for_no_checkpoint():
    torch.save({"step": 1}, "theirs")
    with pytest.raises(FileNotFoundError):
        ours.load_state("none")
    for name, words in ("m", "load it with load_file"), ("theirs", "theirs"):
        with pytest.raises(cumoor.Error, match=words) as refusal:
            ours.load_state(name)
        assert not isinstance(refusal.value, OSError)
