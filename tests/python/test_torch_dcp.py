# SPDX-License-Identifier: MIT
"""torch.distributed.checkpoint in one process, against its own storage.

test_torch_jobs.py has several ranks.
"""

import copy
import gc
import io
import os
import pickle
import random
import threading
from pathlib import Path

import numpy as np
import pytest
from package import MIB, ON_GPU

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import torch.distributed.checkpoint as dcp  # noqa: E402
from cumoor import _abi  # noqa: E402
from cumoor.torch import _fill  # noqa: E402
from cumoor.torch.distributed import (  # noqa: E402
    CheckpointReader,
    CheckpointStager,
    CheckpointWriter,
)
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys  # noqa: E402
from torch_files import Trap, assert_alike, assert_same, damage  # noqa: E402

pytest_plugins = ["torch_files"]
pytestmark = [
    pytest.mark.usefixtures("tensors"),
    pytest.mark.filterwarnings("ignore:torch.distributed is .*unavailable"),
]


def save(state, path="out", **more):
    return dcp.save(state, storage_writer=CheckpointWriter(path), **more)


def save_and_wait(state, path="out", **more):
    return dcp.async_save(state, storage_writer=CheckpointWriter(path), **more).result()


def load(state, path="out", **more):
    dcp.load(state, storage_reader=CheckpointReader(path), **more)
    return state


def failure(call, *args, **kwargs):
    with pytest.raises(dcp.CheckpointException) as raised:
        call(*args, **kwargs)
    return raised.value.failures[0][0]


def nested(device, seed):
    torch.manual_seed(seed)
    return {
        "model": {"w": torch.randn(5, 7, device=device), "turned": torch.randn(4, 3).to(device).T},
        "list": [torch.randn(2, device=device), {"deep": seed}, [seed, "x"]],
        "scalar": torch.tensor(seed),
        "empty": torch.zeros(0, 3, device=device),
        "complex": torch.randn(3, dtype=torch.cdouble, device=device).conj(),
        "pair": (torch.randn(3), seed),
        "blob": io.BytesIO(bytes([seed] * 9)),
        "random": (random.Random(seed).getstate(), np.random.RandomState(seed).get_state()),
        7: {"betas": (0.9, seed), "none": None},
    }


@pytest.mark.parametrize("save", [save, save_and_wait])
def test_a_load_gives_what_pytorchs_own_storage_does(device, save):
    def fresh(seed):
        return {"all": {str(key): value for key, value in nested(device, seed).items()}}

    returned = save({"all": nested(device, 1)}, "deep/er/out")
    dcp.save({"all": nested(device, 1)}, checkpoint_id="theirs")
    mine, theirs = load(fresh(2), "deep/er/out"), fresh(2)
    dcp.load(theirs, checkpoint_id="theirs")
    for one in mine, theirs:
        one["all"]["complex"] = one["all"]["complex"].resolve_conj()
    assert_alike(mine, theirs)

    found = CheckpointReader("deep/er/out").read_metadata()
    for one in returned.state_dict_metadata.values():
        if hasattr(one, "properties"):
            one.properties.pin_memory = False  # which tells of the staged copy
    assert found.state_dict_metadata == returned.state_dict_metadata
    assert found.planner_data == returned.planner_data
    assert found.storage_meta.save_id and found.storage_meta.load_id


def test_every_type_and_any_safetensors_model_loads(tensors, device):
    save({name: tensor.to(device) for name, tensor in tensors.items()})
    for path in "out", "m":
        blank = {name: torch.empty_like(one, device=device) for name, one in tensors.items()}
        assert_same(load(blank, path), tensors, device)


def test_destinations_of_other_types_and_layouts(device, monkeypatch):
    monkeypatch.setattr(_fill, "TEMPORARY_BYTES", 200)
    saved = {name: torch.randn(4, 6) for name in "abcde"}
    save(saved)
    frame = torch.zeros(6, 8, device=device)
    found = {
        "a": torch.zeros(4, 6, dtype=torch.bfloat16, device=device),
        "b": torch.zeros(6, 4, device=device).T,
        "c": frame[1:5, 1:7],
        "d": torch.nn.Parameter(torch.zeros(4, 6, device=device)),
        "e": torch.zeros(4, 6, dtype=torch.float64),
    }
    stale = found["d"].square().sum()
    load(found)
    for name, tensor in found.items():
        assert torch.equal(tensor.cpu(), saved[name].to(tensor.dtype)), name
    assert frame.count_nonzero() == 24
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_destinations_that_share_memory_are_written_in_order(device):
    save({name: torch.full([MIB], float(at)) for at, name in enumerate("abcd")})
    tied, flat = torch.zeros(MIB, device=device), torch.zeros(MIB + 5, device=device)
    load({"a": tied, "b": tied.detach(), "c": flat[5:], "d": flat[:-5]})
    assert (tied == 1).all() and (flat[:-5] == 3).all() and (flat[-5:] == 2).all()


class Wrapper(torch.Tensor):
    """As a weight that trains in float8 is, in torchao."""

    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        self.held = inner
        return self

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, context, size, stride):
        return Wrapper(inner["held"])

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        result = function(*(getattr(one, "held", one) for one in args), **kwargs or {})
        return Wrapper(result) if function is torch.ops.aten.detach.default else result


@pytest.mark.parametrize("save", [save, save_and_wait])
def test_a_wrapper_around_ordinary_values(device, save):
    values = torch.randn(3, 4, device=device)
    save({"x": Wrapper(values)})
    assert torch.equal(load({"x": Wrapper(torch.zeros_like(values))})["x"].held, values)


def test_partial_loads_and_mismatches():
    save({"model": {"a": torch.ones(2), "b": torch.ones(3)}, "step": 5})
    assert load({"step": 0}) == {"step": 5}
    assert "Missing key" in str(failure(load, {"other": 0}))
    assert "Size mismatch" in str(failure(load, {"model": {"a": torch.zeros(3)}}))
    lenient = dcp.DefaultLoadPlanner(allow_partial_load=True)
    assert load({"other": 0, "step": 0}, planner=lenient) == {"other": 0, "step": 5}
    found = _load_state_dict_from_keys({"model.b", "step"}, storage_reader=CheckpointReader("out"))
    assert_alike(found, {"model": {"b": torch.ones(3)}, "step": 5})


class Halving(dcp.DefaultSavePlanner):
    scratch = torch.zeros(4, dtype=torch.float16)

    def resolve_data(self, item):
        data = super().resolve_data(item)
        return self.scratch.copy_(data) if isinstance(data, torch.Tensor) else data


class Doubling(dcp.DefaultLoadPlanner):
    scratch = torch.zeros(4)

    def resolve_tensor(self, item):
        return self.scratch

    def commit_tensor(self, item, tensor):
        super().resolve_tensor(item).copy_(2 * tensor)


def test_planners_may_use_one_scratch_tensor():
    save({"a": torch.ones(4), "b": torch.full([4], 2.0), "step": [3]}, planner=Halving())
    found = load({"a": torch.zeros(4), "b": torch.zeros(4), "step": []}, planner=Doubling())
    assert_alike(found, {"a": torch.full([4], 2.0), "b": torch.full([4], 4.0), "step": [3]})


class Raw(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        return io.BytesIO(pickle.dumps(value, 2))


@pytest.mark.parametrize("planner", [dcp.DefaultSavePlanner, Halving, Raw])
def test_objects_load_only_if_they_are_trusted(planner):
    save({"x": Trap("sprung")}, planner=planner())
    refusal = failure(load, {"x": None})
    assert isinstance(refusal, pickle.UnpicklingError) and "weights_only=False" in str(refusal)
    assert not os.path.exists("sprung")
    if planner is not Raw:  # whose bytes only its own planner can read
        dcp.load({"x": None}, storage_reader=CheckpointReader("out", weights_only=False))
        assert os.path.exists("sprung")


def test_a_load_says_why_it_cannot(device):
    state = {"x": torch.ones(99, device=device), "step": 1}
    assert isinstance(failure(load, state), FileNotFoundError)
    with pytest.raises(FileNotFoundError):
        CheckpointReader("out").read_metadata()
    for name in "x", "__state__":
        save(state)
        damage("out", name)
        error = failure(load, state)
        assert (
            isinstance(error, cumoor.Error) and f'"{name}"' in str(error) and "out/" in str(error)
        )
    save(state)
    with pytest.raises(cumoor.Error, match="CheckpointReader"):
        ours.load_state("out")


@pytest.mark.filterwarnings("ignore:Detected an existing")
def test_neither_storage_reads_what_the_other_has_replaced():
    dcp.save({"step": 1}, checkpoint_id="out")
    assert "FileSystemReader" in str(failure(load, {"step": 0}))
    save({"step": 2})
    assert load({"step": 0}) == {"step": 2} and not list(Path("out").glob("*.distcp"))
    failure(dcp.load, {"step": 0}, checkpoint_id="out")
    os.utime("out/model.safetensors.index.json", (1, 1))
    dcp.save({"step": 3}, checkpoint_id="out")
    assert "FileSystemReader" in str(failure(load, {"step": 0}))


@pytest.mark.parametrize("save", [save, save_and_wait])
def test_a_refused_save_loses_nothing(save):
    save({"step": 1})
    for state, words in [
        ({"x": torch.eye(2).to_sparse()}, "'x' is a sparse"),
        ({"x": torch.ones(1, device="meta")}, "'x' is a meta"),
        ({"__state__": {"x": 1}}, "reserved"),
    ]:
        assert words in str(failure(save, state))
    keeping = CheckpointWriter("out", overwrite=False)
    assert "already exists" in str(failure(dcp.save, {"step": 2}, storage_writer=keeping))
    with pytest.raises(ValueError, match="mounted file system"):
        CheckpointWriter("s3://bucket/out")
    assert load({"step": 0}) == {"step": 1}


class Held(dcp.DefaultSavePlanner):
    def __init__(self):
        super().__init__()
        self.begun, self.free = threading.Event(), threading.Event()

    def set_up_planner(self, state_dict, storage_meta=None, is_coordinator=False):
        self.begun.set()
        assert self.free.wait(60)
        super().set_up_planner(state_dict, storage_meta, is_coordinator)


def test_the_state_may_change_once_async_save_returns_and_saves_may_overlap(device):
    state = {"x": torch.ones(MIB, device=device), "host": torch.ones(3), "steps": [1]}
    state["pair"] = (torch.ones(2), {"inner": [1]})
    first, writer, planner = copy.deepcopy(state), CheckpointWriter("unused"), Held()
    slow = dcp.async_save(state, checkpoint_id="slow", storage_writer=writer, planner=planner)
    for tensor in state["x"], state["host"], state["pair"][0]:
        tensor.add_(1)
    state["steps"].append(2)
    state["pair"][1]["inner"].append(2)
    assert planner.begun.wait(60)
    dcp.async_save(state, checkpoint_id="quick", storage_writer=writer).result()
    planner.free.set()
    slow.result()
    assert_alike(load(copy.deepcopy(first), "quick"), state)
    assert_alike(load(state, "slow"), first)


def pinned():
    stats = _abi.Stats()
    _abi.stats_get(None, stats)
    return stats


def test_each_background_save_uses_the_same_pinned_memory(gpu):
    sizes = [9 * MIB, *[MIB, 3 * MIB + 4, 4096, 4, 700_000] * 6, 9 * MIB]
    state = {str(at): torch.ones(size // 4, device=gpu) for at, size in enumerate(sizes)}
    state["tied"] = state["0"].detach()
    gc.collect()
    before = pinned().used_bytes
    staged = CheckpointStager().stage(state)
    assert 0 <= pinned().used_bytes - before - sum(sizes) < MIB
    assert not ON_GPU or all(tensor.is_pinned() for tensor in staged.values())
    del staged
    assert pinned().used_bytes == before
    save_and_wait(state)
    reserved = pinned().reserved_bytes
    for _ in range(3):
        save_and_wait(state)
        assert pinned().reserved_bytes == reserved


def test_the_stager_serves_other_writers_and_outgrows_the_pinned_limit(gpu, monkeypatch):
    def alloc(device, size, out, alloc=_abi.pinned_alloc_near):
        if size > MIB:
            raise cumoor.OutOfMemoryError("the pinned limit")
        alloc(device, size, out)

    monkeypatch.setattr(_abi, "pinned_alloc_near", alloc)
    state = {"small": torch.randn(3, 5, device=gpu).T, "large": torch.randn(MIB, device=gpu)}
    dcp.async_save(state, checkpoint_id="theirs", async_stager=CheckpointStager()).result()
    found = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    dcp.load(found, checkpoint_id="theirs")
    assert_alike(found, state)


def test_a_load_keeps_no_file_open():
    save({"x": torch.ones(3)})
    reader = CheckpointReader("out")
    dcp.load({"x": torch.zeros(3)}, storage_reader=reader)
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [name for name in opened if name.startswith(os.path.abspath("out"))]
