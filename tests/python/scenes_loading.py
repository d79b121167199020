# SPDX-License-Identifier: MIT
"""safetensors and torch.load() onto the GPU: the same with cumoor's reads as without."""

import contextlib
import gc
import inspect
import io
import os
import pickle
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cumoor
import pytest
import safetensors
import safetensors.torch
import torch
from cumoor import _abi, _patches
from cumoor.torch import _tensors, save_file
from cumoor.torch.fast_load import _files, _one_by_one, _reads
from package import write_raw
from props import KIB, MIB, empty, pool_used, stall
from scenes import setup

REQUESTS = []  # the bytes of each


@contextlib.contextmanager
def folder():
    """An empty one, with cumoor's sizes scaled down to suit small files."""
    _reads.WORTH_STARTING, _reads.BATCH_BYTES = 0, MIB
    _one_by_one.LEAST_READ, _one_by_one.AHEAD_BYTES = 64 * KIB, MIB
    read = _abi.read_async

    def counted(device, segments, *rest):
        REQUESTS.append(sum(segment.size for segment in segments))
        read(device, segments, *rest)

    _abi.read_async = counted
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)
        yield


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def facts(tensors):
    """All that a program can tell, the order and who shares a storage included."""
    storages, found = {}, []
    for name, one in tensors.items():
        storage = one.untyped_storage()
        content = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy().tobytes()
        layout = one.shape, one.stride(), one.storage_offset(), storage.resizable()
        first = storages.setdefault(storage.data_ptr(), name)
        found.append((name, type(one), one.dtype, one.device, one.requires_grad))
        found.append((layout, first, hash(content)))
    return found


def outcome(call):
    try:
        return facts(call())
    except Exception as error:
        return type(error), str(error)


def compare(*calls):
    """Each call's outcome, which the patches must not change, and its requests."""
    expected = [outcome(call) for call in calls]
    for name in _patches.PATCHES.keys() & sys.modules.keys():
        _patches.patch(name)
    results = []
    for place, call in enumerate(calls):
        REQUESTS.clear()
        found = outcome(call)
        assert found == expected[place], (place, found, expected[place])
        results.append((found, [*REQUESTS]))
    return results


def save_experts(count=400):
    tensors = {f"e{number}": noise(16, KIB) for number in range(count)}
    tensors |= {f"e{number}.scale": torch.rand(2) for number in range(count)}
    safetensors.torch.save_file(tensors, "m")
    return tensors


def load(name="m", device="cuda", **named):
    return lambda: safetensors.torch.load_file(name, device, **named)


def one_by_one(choose=list, name="m"):
    def call():
        with safetensors.safe_open(name, framework="pt", device="cuda:0") as file:
            return {key: file.get_tensor(key) for key in choose(file.keys())}

    return call


@folder()
def scene_every_type_and_a_misaligned_file_load_the_same():
    tensors = {name: noise(5, 1, 64 * KIB).view(one) for name, one in _tensors.DTYPES.items()}
    tensors |= {"BOOL": noise(300, KIB) > 9, "one": torch.tensor(1.5), "none": torch.zeros(3, 0)}
    safetensors.torch.save_file(tensors, "m")
    write_raw("odd", {"x": ("F32", [256, KIB], noise(MIB).numpy().tobytes())}, lead=3)
    calls = load(), load(device=0), load(backend="pread"), one_by_one()
    for found, requests in compare(*calls, load("odd"), one_by_one(name="odd")):
        assert isinstance(found, list) and sum(requests) >= MIB
    assert cumoor.stats()["file_to_device_bytes"] > 4 * 5 * MIB


@folder()
def scene_small_tensors_come_in_few_requests_and_a_lazy_reader_gets_no_more():
    save_experts()
    results = compare(load(), one_by_one(), one_by_one(lambda keys: keys[::10]))
    whole, in_turn, scattered = (requests for _, requests in results)
    assert len(whole) == 7 and sum(whole) == 400 * (16 * KIB + 8)
    assert len(in_turn) < 40 and 6 * MIB < sum(in_turn) <= sum(whole), in_turn
    assert not scattered and not pool_used()


@folder()
def scene_reading_ahead_follows_either_order():
    def by_offset():
        with safetensors.safe_open("m", "pt", "cuda") as file:
            return {key: file.get_tensor(key) for key in file.offset_keys()}

    # The two orders agree for the first thirty.
    tensors = {f"{number:03}": noise(16 * KIB) for number in range(200)}
    wide = {
        name: one.view(torch.int16) for name, one in tensors.items() if not "030" <= name < "100"
    }
    safetensors.torch.save_file(tensors | wide, "m")
    for _, requests in compare(by_offset, one_by_one()):
        assert len(requests) < 40 and 180 * 16 * KIB < sum(requests) < 4.2 * MIB, requests


@folder()
def scene_an_open_file_holds_little_memory_and_few_descriptors():
    tensors = save_experts()
    compare(one_by_one())
    descriptors = len(os.listdir("/proc/self/fd"))
    with safetensors.safe_open("m", "pt", "cuda") as file:
        assert isinstance(file, safetensors.safe_open) and file.metadata() is None
        for key in file.offset_keys():
            file.get_tensor(key)
            assert pool_used() <= MIB and len(os.listdir("/proc/self/fd")) <= descriptors + 4
        assert len(os.listdir("/proc/self/fd")) == descriptors
        assert torch.equal(file.get_slice("e7")[2:4].cpu(), tensors["e7"][2:4])
        with ThreadPoolExecutor(4) as pool:
            assert all(
                torch.equal(found.cpu(), tensors[key])
                for key, found in zip(
                    file.keys(), pool.map(file.get_tensor, file.keys()), strict=True
                )
            )
    assert not pool_used()
    files = [safetensors.safe_open("m", "pt", "cuda") for _ in range(10)]
    for file in files:
        for key in file.keys()[:40]:
            file.get_tensor(key)
    assert 0 < pool_used() <= 4 * 40 * 16 * KIB
    del file, files
    assert not pool_used() and len(os.listdir("/proc/self/fd")) == descriptors
    assert type(safetensors.safe_open("m", "pt")) is safetensors._safetensors_rust.safe_open


@folder()
def scene_safetensors_raises_its_own_errors():
    save_experts(20)
    with open("m", "rb") as whole, open("short", "wb") as short:
        short.write(whole.read()[:-1])

    def closed(method, *arguments):
        with safetensors.safe_open("m", "pt", "cuda") as file:
            pass
        return lambda: getattr(file, method)(*arguments)

    results = compare(
        *(load(name) for name in ("short", "absent", ".", b"m", 3, None)),
        *(load(device=one) for one in ("cuda:x", "cuda:", -1, 1 << 70, torch.device("cuda"))),
        load(backend="other"),
        *(one_by_one(lambda keys, key=key: [key]) for key in ("absent", "__metadata__", 3, [])),
        lambda: safetensors.safe_open("m", "np", "cuda"),
        lambda: safetensors.safe_open("m", "pt", "cuda", 4),
        lambda: closed("get_tensor", "e0")(),
        lambda: closed("get_tensors")(),
    )
    assert all(isinstance(found, tuple) for found, _ in results)


@folder()
def scene_a_file_that_is_replaced_or_removed_stays_what_was_opened():
    def after(change, read):
        def call():
            safetensors.torch.save_file({"x": old}, "m")
            with safetensors.safe_open("m", "pt", "cuda") as file:
                file.get_tensor("x")
                change()
                return read(file)

        return call

    old = noise(MIB)
    changes = lambda: os.remove("m"), lambda: safetensors.torch.save_file({"x": ~old}, "m")
    reads = lambda file: file.get_tensors(), lambda file: {"x": file.get_tensor("x")}
    for found, requests in compare(*(after(one, read) for one in changes for read in reads)):
        assert isinstance(found, list) and requests


@setup(CUMOOR_DEVICE_LIMIT="8M")
@folder()
def scene_no_room_is_pytorchs_error_and_leaves_nothing_behind():
    save_experts(600)
    torch.save({"x": noise(9 * MIB)}, "m.pt")
    compare()
    for call in load(), one_by_one(), lambda: torch.load("m.pt", "cuda"):
        assert outcome(call)[0] is torch.OutOfMemoryError
        assert not pool_used()
    with pytest.raises(torch.OutOfMemoryError) as caught:
        load()()
    assert caught.tb and not pool_used()  # a handler may want the room for another attempt


def read_beside_work(size):
    def call():
        with safetensors.safe_open("m", "pt", "cuda") as file:
            for key in file.offset_keys():
                file.get_tensor(key)
                empty(size)
        return {}

    safetensors.torch.save_file({f"{number:02}": noise(256 * KIB) for number in range(40)}, "m")
    _one_by_one.AHEAD_BYTES = 4 * MIB
    [(found, requests)] = compare(call)
    assert found == [] and requests


@setup(CUMOOR_DEVICE_LIMIT="16M")
@folder()
def scene_reading_ahead_leaves_the_program_its_room_under_a_limit():
    read_beside_work(14 * MIB)


@folder()
def scene_reading_ahead_leaves_the_program_its_room_under_a_fraction():
    torch.cuda.set_per_process_memory_fraction(16 * MIB / torch.cuda.mem_get_info()[1])
    read_beside_work(14 * MIB)


@folder()
def scene_patched_functions_describe_themselves_as_before():
    def descriptions():
        serialization = torch.serialization
        functions = serialization._load, serialization._open_zipfile_reader.__init__
        assert all(pickle.loads(pickle.dumps(one)) is one for one in functions)
        signatures = [inspect.signature(one) for one in (*functions, safetensors.safe_open)]
        return signatures, dir(safetensors.safe_open)

    before = descriptions()
    compare()
    assert descriptions() == before


@folder()
def scene_a_load_is_over_on_return_for_every_stream():
    tensors = save_experts(100)
    compare()
    for call in load(), one_by_one():
        with torch.cuda.stream(torch.cuda.Stream()):
            stall()
            found = call()
        assert all(torch.equal(found[key].cpu(), one) for key, one in tensors.items())


@folder()
def scene_a_small_model_leaves_safetensors_alone():
    save_experts()
    _reads.WORTH_STARTING = 64 * MIB
    assert not any(requests for _, requests in compare(load(), one_by_one()))


def flip(name, at):
    with open(name, "r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))


@folder()
def scene_what_cumoor_saved_loads_the_same_and_is_read_once():
    save_file({f"e{number:03}": noise(16, KIB) for number in range(200)}, "m")
    save_file({"z": torch.ones(9000).cdouble(), "u[0:1] of [1]": torch.ones(1)}, "odd")
    _files.MODELS_OPEN = 2
    compare(load("odd"), one_by_one(name="odd"), one_by_one())
    with mock.patch.object(_abi, "tensor_verify", side_effect=AssertionError):
        [(_, requests)] = compare(load())
    assert not requests and not pool_used()
    assert cumoor.stats()["file_to_device_bytes"] > 3 * 190 * 16 * KIB
    descriptors = len(os.listdir("/proc/self/fd"))
    files = [safetensors.safe_open("m", "pt", "cuda") for _ in range(10)]
    for file in files:
        file.get_tensor("e000")
    assert len(os.listdir("/proc/self/fd")) == descriptors + 2
    for key in file.keys()[:40]:
        file.get_tensor(key)
    del file, files
    assert not pool_used() and len(os.listdir("/proc/self/fd")) == descriptors


@folder()
def scene_damage_is_raised_for_the_tensor_that_has_it_whoever_reads_that():
    tensors = {f"e{number:03}": noise(16, KIB) for number in range(200)}
    for name, count in ("m", 200), ("small", 1), ("header", 200):
        save_file(dict(list(tensors.items())[-count:]), name)
        flip(name, 70 if name == "header" else -1)
    compare(one_by_one(lambda keys: keys[:-1]))
    for _reads.WORTH_STARTING in 0, 1 << 40:
        for name in "m", "small", "header":
            damaged = "its header" if name == "header" else 'tensor "e199"'
            for call in load(name), one_by_one(name=name):
                with pytest.raises(safetensors.SafetensorError, match=f"{name}: {damaged} is dam"):
                    call()
                assert name == "m" or not pool_used()


def unpickle(name="m.pt", place="cuda", **named):
    return lambda: torch.load(name, place, **named)


def save_archive(name="m.pt", **more):
    base = torch.rand(512, 512)
    tensors = {"base": base, "view": base[3:, ::2].T, "none": torch.zeros(0), **more}
    tensors |= {"weight": torch.nn.Parameter(torch.rand(300, 300, dtype=torch.bfloat16))}
    torch.save(tensors | {f"e{number}": noise(16 * KIB) for number in range(100)}, name)


@folder()
def scene_torch_load_keeps_views_and_parameters():
    def from_file():
        with open("m.pt", "rb") as file:
            return torch.load(file, torch.device("cuda:0"), weights_only=False)

    def from_memory():
        with open("m.pt", "rb") as file:
            return torch.load(io.BytesIO(file.read()), "cuda")

    save_archive()
    results = compare(
        unpickle(), from_file, from_memory, unpickle(place="cpu"), unpickle(mmap=True)
    )
    assert all(isinstance(found, list) for found, _ in results)
    assert all(len(requests) < 12 and sum(requests) > 2 * MIB for _, requests in results[:2])
    assert not any(requests for _, requests in results[2:])


def rewrite(name, change=lambda record, content: content, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("m.pt") as old, zipfile.ZipFile(name, "w", method) as new:
        for record in old.namelist():
            if (content := change(record[2:], old.read(record))) is not None:
                new.writestr(record, content)
    return unpickle(name)


def damage(name, place, content):
    """Change bytes at `place` in the first storage's own header."""
    with zipfile.ZipFile("m.pt") as archive, open("m.pt", "rb") as file:
        at, whole = archive.getinfo("m/data/0").header_offset + place, file.read()
    with open(name, "wb") as file:
        file.write(whole[:at] + content + whole[at + len(content) :])
    return unpickle(name)


@folder()
def scene_torch_load_keeps_its_rules():
    def record(name, change):
        return lambda one, content: change(content) if one == name else content

    save_archive()
    save_archive("unsafe.pt", thing=range(3))
    refused = [
        unpickle("unsafe.pt"),
        rewrite("short", record("data/0", lambda content: content[:-4])),
        rewrite("long", record("data/0", lambda content: content + b"more")),
        rewrite("lacking", record("data/0", lambda content: None)),
        damage("signature", 0, b"XX"),
        unpickle(place="cuda:99"),
    ]
    accepted = [
        rewrite("packed", method=zipfile.ZIP_DEFLATED),
        rewrite("swapped", record("byteorder", lambda content: b"big")),
        rewrite("misaligned"),
        damage("checksum", 999, b"changed"),
    ]
    results = compare(*refused, *accepted)
    assert results[0][0][0] is pickle.UnpicklingError
    assert [type(found) for found, _ in results] == [tuple] * len(refused) + [list] * len(accepted)
    assert [bool(requests) for _, requests in results[-4:]] == [False, False, True, True]


@folder()
def scene_a_model_that_is_moved_comes_from_its_file_unless_it_has_changed():
    from transformers import LlamaConfig, LlamaForCausalLM

    def moved(change=lambda model: None, move=lambda model: model.to("cuda"), **named):
        def call():
            os.chdir(tempfile.mkdtemp(dir="."))  # so that no inode's number is used twice
            original.save_pretrained("model")
            model = LlamaForCausalLM.from_pretrained("model", **named)
            change(model)
            return move(model).state_dict(keep_vars=True)

        return call

    def write(model):
        model.lm_head.weight.data.numpy()[500, 3] = 7  # which PyTorch does not notice

    def replace(model):
        safetensors.torch.save_file({"x": noise(4 * MIB)}, "other")
        os.rename("other", "model/model.safetensors")

    def touch(model):
        """On overlayfs, a write keeps the inode's number and leaves a mapping on the old bytes."""
        os.utime("model/model.safetensors", (1, 1))

    def keep_behind(model):
        model.model.layers._apply = lambda fn: None

    def write_on_the_way(model):
        model.model.norm._apply = lambda fn: model.lm_head.weight.data.numpy().fill(7)
        model.lm_head.weight = model.model.layers[0].mlp.up_proj.weight
        model.model.layers[0].mlp.up_proj.weight = None

    def move_with_a_blank_pagemap(model):
        with mock.patch("os.pread", lambda fd, size, offset: bytes(size)):
            return model.cuda()

    def as_a_convolution(model):
        model.lm_head.weight.data = model.lm_head.weight.data.view(32, 32, 16, 8)

    def in_channels_last(model):
        return model.to("cuda", memory_format=torch.channels_last)

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    config = LlamaConfig(**sizes, num_hidden_layers=2, vocab_size=1024, tie_word_embeddings=True)
    original = LlamaForCausalLM(config)
    whole, head = 4 * original.num_parameters(), original.lm_head.weight.nbytes
    results = compare(
        moved(),
        moved(lambda model: model(torch.arange(8)[None]), lambda model: model.cuda()),
        moved(move=lambda model: model, device_map="cuda"),
        moved(write),
        moved(replace),
        moved(touch),
        moved(keep_behind),
        moved(write_on_the_way),
        moved(write, move_with_a_blank_pagemap),
        moved(as_a_convolution, in_channels_last),
        moved(move=lambda model: model.to(torch.half)),
        moved(move=lambda model: model.to("cuda", torch.half)),
    )
    assert all(isinstance(found, list) for found, _ in results)
    read = [sum(requests) for _, requests in results]
    assert read == [whole, whole, whole, whole - head, 0, 0, 0, 0, 0, whole - head, 0, 0], read

    def checked(model):
        """It is loaded anew, from a file that cumoor saved and whose last byte is wrong."""
        save_file(safetensors.torch.load_file("model/model.safetensors"), "model.safetensors")
        flip("model.safetensors", -1)
        config.save_pretrained(".")
        return LlamaForCausalLM.from_pretrained(".")

    for kind in torch.float, torch.half:
        with pytest.raises(safetensors.SafetensorError, match='"model.norm.weight" is damaged'):
            moved(move=lambda model, kind=kind: checked(model).to("cuda", kind))()

    def refuse_a_buffer(model):
        model.model.embed_tokens.register_buffer("absent", torch.empty(1, device="meta"))

    gc.collect()  # write_on_the_way() leaves its model in a cycle
    with pytest.raises(NotImplementedError) as caught:
        moved(refuse_a_buffer)()
    assert caught.tb and pool_used() == head  # only what had moved by then
