# SPDX-License-Identifier: MIT
"""transformers' from_pretrained() on cumoor's reads. scenes_loading.py has the other loaders."""

import concurrent.futures
import gc
import inspect
import os
import pickle

import pytest
from package import torch_device

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import cumoor  # noqa: E402
from cumoor import _abi, _patches  # noqa: E402
from cumoor.torch import _queues, save_file  # noqa: E402
from cumoor.torch.fast_load import _reads, _transformers  # noqa: E402
from safetensors import SafetensorError  # noqa: E402
from torch_files import damage  # noqa: E402
from transformers import core_model_loading, modeling_utils  # noqa: E402

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 1024}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "llama": {**SIZES, **HEADS, "tie_word_embeddings": True},
    "mixtral": {**SIZES, **HEADS, "num_local_experts": 12},  # whose experts are merged as they load
}


@pytest.fixture(autouse=True)
def restored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module, name in (modeling_utils, "safe_open"), (core_model_loading, "spawn_materialize"):
        monkeypatch.setattr(module, name, getattr(module, name))
    monkeypatch.setattr(_patches, "_patched", set())
    monkeypatch.setattr(modeling_utils.PreTrainedModel, "_apply", torch.nn.Module._apply)
    monkeypatch.setattr(_reads, "WORTH_STARTING", 0)
    monkeypatch.setattr(_reads, "BATCH_BYTES", 1 << 20)


@pytest.fixture
def gpu(monkeypatch):
    """Where the CPU stands in, it goes by a name that the patch does not pass over."""
    device = torch_device(monkeypatch)
    if device != "cpu":
        return device
    way = _queues.queue_of(torch.device("cpu"))
    monkeypatch.setattr(_queues, "queue_of", lambda device: way)
    return "cpu:0"


def make(kind):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(
        "model", max_shard_size="600KB"
    )


def load(**keywords):
    return transformers.AutoModelForCausalLM.from_pretrained("model", **keywords)


def patch():
    _patches.patch("transformers.modeling_utils")


@pytest.fixture
def requests(monkeypatch):
    """The bytes of each."""
    sizes, read = [], _abi.read_async

    def counted(device, segments, *rest):
        read(device, segments, *rest)
        sizes.append(sum(segment.size for segment in segments))

    monkeypatch.setattr(_abi, "read_async", counted)
    return sizes


def facts(model):
    storages = {}
    return [
        (name, type(one), one.stride(), one.requires_grad, one.is_inference())
        + (storages.setdefault(one.untyped_storage().data_ptr(), name),)
        for name, one in model.state_dict(keep_vars=True).items()
    ]


def assert_same(model, expected):
    assert facts(model) == facts(expected)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_is_the_same_and_comes_in_few_requests(requests, gpu, kind):
    make(kind)
    expected = load(device_map=gpu)
    patch()
    assert_same(load(device_map=gpu), expected)
    assert sum(requests) == 4 * expected.num_parameters()
    assert len(requests) <= 1 + (4 * expected.num_parameters() >> 20)


def test_a_cast_is_left_to_pytorch(requests, gpu):
    make("llama")
    expected = load(device_map=gpu, dtype=torch.bfloat16)
    patch()
    assert_same(load(device_map=gpu, dtype=torch.bfloat16), expected)
    assert not requests


@pytest.mark.parametrize("way", ["read", "cast", "small", "one at a time"])
def test_a_model_that_cumoor_saved_is_checked(monkeypatch, gpu, way):
    monkeypatch.setattr(modeling_utils, "safe_save_file", save_file)
    monkeypatch.setattr(_reads, "WORTH_STARTING", (way == "small") << 40)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", str(int(way == "one at a time")))
    keywords = {"device_map": gpu, "dtype": torch.bfloat16 if way == "cast" else torch.float}
    make("llama")
    expected = load(**keywords)
    patch()
    assert_same(load(**keywords), expected)
    damage("model", "model.layers.1.mlp.up_proj.weight")
    with pytest.raises(SafetensorError, match='safetensors: tensor ".*up_proj.weight" is damaged'):
        load(**keywords)


def test_a_weight_can_be_waited_for_like_any_future(requests, gpu):
    make("llama")
    patch()
    name = min(one for one in os.listdir("model") if one.endswith(".safetensors"))
    file = modeling_utils.safe_open(f"model/{name}", "pt")
    part = file.get_slice(file.keys()[0])
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        weight = core_model_loading.spawn_materialize(pool, part, gpu)
        assert concurrent.futures.wait([weight], timeout=0).done
        assert torch.equal(weight.result().cpu(), part[...]) and requests


def test_patched_functions_describe_themselves_as_before(monkeypatch):
    def signatures():
        spawn = core_model_loading.spawn_materialize
        assert pickle.loads(pickle.dumps(spawn)) is spawn
        functions = spawn, modeling_utils.safe_open, modeling_utils.PreTrainedModel._apply
        return [inspect.signature(one) for one in functions]

    monkeypatch.delattr(modeling_utils.PreTrainedModel, "_apply")
    before = signatures()
    patch()
    assert signatures() == before


def test_what_cumoor_fails_to_read_comes_the_usual_way(monkeypatch, gpu):
    def refuse(*arguments):
        raise cumoor.Error("no")

    make("mixtral")
    expected = load(device_map=gpu)
    patch()
    monkeypatch.setattr(_abi, "read_async", refuse)
    assert_same(load(device_map=gpu), expected)


def test_an_interrupted_load_leaves_no_request_or_descriptor(monkeypatch, gpu):
    def interrupt(self):
        raise KeyboardInterrupt

    make("mixtral")
    patch()
    load(device_map=gpu)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    monkeypatch.setattr(_transformers._Weight, "result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load(device_map=gpu)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("offload", [False, True])
def test_what_stays_off_the_gpu_loads_as_ever(requests, offload):
    make("llama")
    parts = [
        "lm_head",
        *(f"model.{one}" for one in ("embed_tokens", "layers.0", "norm", "rotary_emb")),
    ]
    places = {**dict.fromkeys(parts, "cpu"), "model.layers.1": "disk"} if offload else None
    tokens = torch.arange(8)[None]
    expected = load()(tokens).logits
    patch()
    with torch.inference_mode():
        assert torch.equal(load(device_map=places, offload_folder="off")(tokens).logits, expected)
    assert not requests


def test_a_version_that_loads_in_another_way_is_left_alone(monkeypatch):
    monkeypatch.setattr(core_model_loading, "_materialize_copy", lambda one: one[...].pin_memory())
    before = modeling_utils.safe_open, core_model_loading.spawn_materialize
    patch()
    assert (modeling_utils.safe_open, core_model_loading.spawn_materialize) == before
