# SPDX-License-Identifier: MIT
"""cumoor.torch's loading and saving, against safetensors' own."""

import gc
import itertools
import json
import os
import threading
import time
from pathlib import Path

import pytest
from package import MIB, Gate, needs_gpu, python, queue, torch_device, write_raw

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import safetensors.torch as reference  # noqa: E402
from cumoor import _abi, _model  # noqa: E402
from cumoor.torch import _tensors  # noqa: E402


@pytest.fixture(autouse=True)
def tensors(tmp_path, monkeypatch):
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


def staged():
    return cumoor.stats()["file_to_device_bytes"]


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_every_type_loads(tensors, device, backend):
    assert_same(ours.load_file(Path("m"), device, backend=backend), tensors, device)


def test_a_load_in_many_batches_goes_through_the_workers(gpu, monkeypatch):
    monkeypatch.setattr(_model, "FIRST_BATCH_BYTES", MIB)
    saved = {f"t{i}": torch.randn(MIB // 4) for i in range(30)}
    reference.save_file(saved, "many")
    before = staged()
    assert_same(ours.load_file("many", gpu), saved, gpu)
    assert staged() - before == 30 * MIB


def test_data_at_an_odd_offset(device):
    values = torch.arange(9.0)
    write_raw("odd", {"x": ("F32", [9], values.numpy().tobytes())}, lead=1)
    loaded = ours.load_file("odd", device)
    assert_same(loaded, {"x": values}, device)
    assert loaded["x"].data_ptr() % 4 == 0


def test_changing_a_tensor_leaves_the_file(tensors, device):
    ours.load_file("m", device)["größer"].zero_()
    assert_same(reference.load_file("m"), tensors)


def test_an_open_file_answers_as_safetensors_does(tensors, device):
    with ours.safe_open("m", "pt", device) as file, reference.safe_open("m", "pt") as theirs:
        assert (file.keys(), file.metadata()) == (theirs.keys(), theirs.metadata())
        full = [[name for name in one.offset_keys() if name != "empty"] for one in (file, theirs)]
        assert full[0] == full[1]
        for name in tensors:
            mine, other = file.get_slice(name), theirs.get_slice(name)
            assert (mine.get_shape(), mine.get_dtype()) == (other.get_shape(), other.get_dtype())
            assert facts(file.get_tensor(name)) == facts(mine[...]) == facts(tensors[name])
        with pytest.raises(KeyError, match="m has no tensor 'none'"):
            file.get_tensor("none")
    with pytest.raises(cumoor.Error, match="closed"):
        file.keys()


def test_slices_index_as_tensors_do(tensors, device):
    items = [slice(None), slice(1, 4), slice(-3, 99), slice(1, None, 2), slice(4, 2), 2, -1]
    indices = [*items, *itertools.product(items, repeat=2), (), [0, 3], (slice(2), [1, 1]), True]
    indices += [(..., item) for item in items] + [(None, item, ..., None, 3) for item in items]
    with ours.safe_open("m", "pt", device) as file:
        for name, index in itertools.product(["BF16", "I64"], indices):
            part = file.get_slice(name)[index]
            assert facts(part) == facts(tensors[name][index]), (name, index)
            assert part.is_contiguous()
        assert facts(file.get_slice("F4")[..., 3:9]) == (
            torch.float4_e2m1fn_x2,
            *facts(tensors["U8"][..., 3:9])[1:],
        )
        for index, error in [
            (6, IndexError),
            ((0,) * 4, IndexError),
            (slice(5, 0, -1), ValueError),
        ]:
            with pytest.raises(error):
                file.get_slice("F32")[index]


@pytest.mark.parametrize("index", [slice(256, 512), (slice(1, None), slice(256, 512))])
def test_a_slice_reads_only_its_share(gpu, index):
    before = staged()
    ours.safe_open("m", "pt", gpu).get_slice("größer")[index]
    assert staged() - before == MIB


def test_files_close_with_their_last_user(device):
    ours.load_file("m", device)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    with ours.safe_open("m", "pt", device) as file:
        part = file.get_slice("scalar")
    assert part[...].item() == 1.5
    del part
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_sharded_folder_follows_its_index(device):
    os.mkdir("model")
    reference.save_file({"a": torch.ones(3), "b": torch.zeros(3)}, "model/1.safetensors")
    reference.save_file({"b": torch.ones(3)}, "model/2.safetensors")
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))
    assert_same(ours.load_file("model", device), dict.fromkeys("ab", torch.ones(3)), device)


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_a_file_cut_short_once_open(device, backend):
    with ours.safe_open("m", "pt", device, backend=backend) as file:
        os.truncate("m", 4096)
        with pytest.raises(cumoor.Error, match="m: "):
            file.get_tensors()


def test_bad_arguments_to_a_load(device):
    write_raw("six", {"x": ("F6_E2M3", [4], b"abc")})
    write_raw("rows", {"x": ("F4", [2, 3], b"abc")})
    with pytest.raises(cumoor.Error, match='six: tensor "x" is of type F6_E2M3'):
        ours.load_file("six", device)
    with pytest.raises(cumoor.Error, match="has rows of 3"):
        ours.load_file("rows", device)
    with pytest.raises(FileNotFoundError):
        ours.load_file("none", device)
    with pytest.raises(ValueError, match="cumoor.load"):
        ours.safe_open("m", "numpy")
    with pytest.raises(ValueError, match="backend"):
        ours.load_file("m", backend="fast")


def test_the_cpu_needs_no_device_even_in_a_forked_child():
    script = """
        import os, cumoor, cumoor.torch
        cumoor.torch.save_file(cumoor.torch.load_file("m"), "early")
        cumoor.load("m")
        if not os.fork():
            print(cumoor.torch.load_file("early")["scalar"].item(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(script).stdout == "1.5\n"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(512, 256)
        self.head = torch.nn.Linear(256, 512)
        self.head.weight = self.embed.weight
        self.conv = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.norm = torch.nn.BatchNorm1d(5)
        self.note = torch.randn(2)

    def get_extra_state(self):
        return self.note.clone()

    def set_extra_state(self, state):
        self.note = state.clone()


def state_of(model):
    return {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("save", [ours.save_model, reference.save_model])
def test_a_module_loads_in_place(device, dtype, save):
    source, model = Net(), Net().to(device, dtype)
    save(source, "net")
    places = [parameter.data_ptr() for parameter in model.parameters()]
    assert ours.load_model(model, "net") == ([], [])
    assert_same(state_of(model), state_of(source.to(dtype)))
    assert places == [parameter.data_ptr() for parameter in model.parameters()]
    assert model.head.weight is model.embed.weight


def test_safetensors_loads_a_saved_module(device):
    source, model = Net().to(device), Net()
    ours.save_model(source, "net", {"step": "3"})
    reference.load_model(model, "net")
    assert_same(state_of(model), state_of(source))
    assert ours.safe_open("net").metadata() == {"head.weight": "embed.weight", "step": "3"}


def test_autograd_notices_a_load_in_place(device):
    model = torch.nn.Linear(4, 4).to(device)
    ours.save_model(model, "net")
    loss = model(torch.ones(4, device=device, requires_grad=True)).sum()
    ours.load_model(model, "net")
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_module_that_does_not_match_is_left_alone(device):
    model = torch.nn.Linear(4, 4).to(device)
    before = state_of(model)
    reference.save_file({"weight": torch.ones(4, 4), "other": torch.ones(1)}, "names")
    reference.save_file({"weight": torch.ones(4, 4), "bias": torch.ones(5)}, "shapes")
    with pytest.raises(RuntimeError, match='file has no "bias"\n.*module has no "other"'):
        ours.load_model(model, "names")
    with pytest.raises(RuntimeError, match=r'"bias" is \[4\] here, and \[5\] in the file'):
        ours.load_model(model, "shapes", strict=False)
    assert_same(state_of(model), before)
    assert ours.load_model(model, "names", strict=False) == (["bias"], ["other"])
    assert_same(state_of(model), {**before, "weight": torch.ones(4, 4)})
    with pytest.raises(RuntimeError, match="to_empty"):
        ours.load_model(model.to("meta"), "names", strict=False)


def test_a_weight_loads_though_a_hook_gives_it_another_name(device):
    def alias(module, state, prefix, _):
        state["alias"] = state["weight"].detach()

    source, model = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4).to(device)
    for module in (source, model):
        module.register_state_dict_post_hook(alias)
    ours.save_file(source.state_dict(), "net")
    ours.load_model(model, "net")
    assert_same(state_of(model), state_of(source))


def test_extra_state_may_change_its_shape(device):
    source, model = Net(), Net().to(device)
    source.note = torch.randn(7)
    ours.save_model(source, "net")
    ours.load_model(model, "net")
    assert_same(state_of(model), state_of(source))


def test_a_parameter_whose_storage_was_freed_is_refused(device):
    model = torch.nn.Linear(4, 4).to(device)
    ours.save_model(model, "net")
    model.weight.untyped_storage().resize_(0)
    with pytest.raises(cumoor.Error, match='"weight" has no memory'):
        ours.load_model(model, "net")


def save_and_wait(*args, **kwargs):
    ours.save_file_async(*args, **kwargs).wait()


@pytest.mark.parametrize("save", [ours.save_file, save_and_wait])
def test_safetensors_reads_what_is_saved(tensors, device, save):
    moved = {name: tensor.to(device) for name, tensor in tensors.items()}
    moved["host"] = torch.arange(5)
    moved["turned"], moved["twice"] = moved["größer"].T, moved["größer"]
    moved["conjugate"] = torch.tensor([1 + 2j], device=device).conj()
    save(moved, Path("out"), {"clé": "välue"})
    moved["conjugate"] = torch.tensor([1 - 2j])
    assert_same(reference.load_file("out"), moved)
    assert reference.safe_open("out", "pt").metadata() == {"clé": "välue"}
    save({}, "out")
    assert reference.load_file("out") == {} and ours.safe_open("out").metadata() is None


@pytest.mark.parametrize("save", [ours.save_file, save_and_wait])
def test_a_save_follows_the_callers_per_thread_stream(gpu, save, monkeypatch):
    ones = torch.ones(MIB, device=gpu)
    queue_of = _tensors.queue_of
    device, stream = queue_of(ones.device)
    _abi.sync(device.handle, stream)
    monkeypatch.setattr(
        _tensors, "queue_of", lambda on: queue_of(on)._replace(stream=_abi.PER_THREAD_STREAM)
    )
    passed = threading.Event()
    queue(_abi.PER_THREAD_STREAM, lambda: (time.sleep(0.3), passed.set()))
    save({"x": ones}, "out")
    in_order = passed.is_set()
    _abi.sync(device.handle, _abi.PER_THREAD_STREAM)
    assert in_order and reference.load_file("out")["x"].all()


def test_a_view_whose_storage_was_freed_is_not_saved(device):
    view = torch.ones(64, 64, device=device)[1:, 1:]
    view.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has no memory"):
        ours.save_file({"x": view}, "out")
    assert not Path("out").exists()


def test_shards_and_ranks(device):
    saved = {f"t{i}": torch.randn(MIB // 4, device=device) for i in range(4)}
    ours.save_file(saved, "model", max_shard_size="2MB")
    assert len(list(Path("model").glob("*.safetensors"))) == 2
    for rank in range(2):
        ours.save_file({f"r{rank}": saved["t0"]}, "model", rank=rank, ranks=2, stamp="7")
        assert_same(ours.load_file("model"), saved)
    ours.commit("model", "7", 2)
    assert_same(ours.load_file("model"), {"r0": saved["t0"], "r1": saved["t0"]})


def test_a_background_save_is_a_snapshot(device):
    saved = {"x": torch.ones(8 * MIB, device=device), "host": torch.ones(MIB)}
    pending = ours.save_file_async(saved, "out")
    for tensor in saved.values():
        tensor.zero_()
    pending.wait()
    assert pending.done()
    assert all(tensor.all() for tensor in reference.load_file("out").values())


def test_a_cancelled_save_keeps_the_previous_file(tensors, gpu):
    ones = {"x": torch.ones(MIB, device=gpu)}
    pending = ours.save_file_async(ones, "m")
    pending.cancel()
    assert pending.done()
    found = reference.load_file("m")
    assert_same(found, ones if "x" in found else tensors)
    assert os.listdir() == ["m"]


def test_exit_waits_for_saves_and_tells_of_failures():
    script = """
        import atexit, os, resource, signal, torch, cumoor.torch as ours
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        ones = {"x": torch.ones(1 << 22)}
        atexit.register(ours.save_file, ones, "at-exit")
        atexit.register(ours.save_file_async, ones, "later-still")
        ours.save_file_async(ones, "unwatched")
        os.makedirs("taken/inside")
        try:
            kept = ours.save_file_async(ones, "taken")
        except RuntimeError as error:
            print("cumoor:", error, file=__import__("sys").stderr)
    """
    assert "taken" in python(script).stderr
    for name in ("unwatched", "at-exit", "later-still"):
        assert reference.load_file(name)["x"].all()


@pytest.mark.parametrize(
    "arguments, keywords, error, words",
    [
        (([torch.ones(1)], "m"), {}, ValueError, "tensors by name"),
        (({"x": 1}, "m"), {}, ValueError, "not a tensor"),
        (({1: torch.ones(1)}, "m"), {}, TypeError, "must be a string"),
        (({"x\0y": torch.ones(1)}, "m"), {}, ValueError, "NUL"),
        (({"x": torch.ones(1).to_sparse()}, "m"), {}, ValueError, "sparse"),
        (({"x": torch.ones(1, device="meta")}, "m"), {}, ValueError, "meta"),
        (({"x": torch.ones(1, dtype=torch.cdouble)}, "m"), {}, ValueError, "complex128"),
        (({}, "m", {"step": 3}), {}, TypeError, "must be a string, not 3"),
        (({}, "none/m"), {}, FileNotFoundError, "none"),
        (({}, "m"), {"max_shard_size": "lots"}, cumoor.Error, "lots"),
        (({}, "m"), {"max_shard_size": 0}, ValueError, "cannot be 0"),
        (({}, "m"), {"ranks": -1}, ValueError, "cannot be -1"),
        (({}, "m"), {"shards": 2}, TypeError, "shards"),
    ],
)
def test_bad_arguments_to_a_save_lose_nothing(tensors, arguments, keywords, error, words):
    with pytest.raises(error, match=words):
        ours.save_file(*arguments, **keywords)
    assert_same(reference.load_file("m"), tensors)


@pytest.mark.parametrize("call", ["ours.load_file('big', device)", "ours.save_file(ones, 'm')"])
def test_ctrl_c_is_answered_while_the_library_waits(tensors, call):
    script = f"""
        import os, signal, threading, pytest, torch, cumoor, cumoor.torch as ours
        from cumoor import _abi, _job
        from package import Gate, torch_device, write_hollow

        def interrupting(call):
            return lambda *args: (once.acquire(False) and os.kill(os.getpid(), 2), call(*args))

        def stop(jobs, stop=_job.stop):
            for job in jobs:
                job.cancelled.set()
            gate.opened.set()
            stop(jobs)

        device, once = torch_device(pytest.MonkeyPatch()), threading.Lock()
        ones = {{"x": torch.ones(1 << 26, device=device)}}
        write_hollow("big", 32, 64 << 20)
        _abi.load, _abi.save, _job.stop = interrupting(_abi.load), interrupting(_abi.save), stop
        with Gate(ours._tensors.queue_of(torch.device(device)).stream) as gate:
            with pytest.raises(KeyboardInterrupt):
                {call}
        print(cumoor.stats()["file_to_device_bytes"] < 2 << 30)
    """
    assert python(script).stdout == "True\n"
    assert_same(reference.load_file("m"), tensors)


@needs_gpu
def test_loads_and_saves_keep_to_the_current_stream(tensors):
    model = torch.nn.Linear(1024, 1024, bias=False, device=0)
    reference.save_file({"weight": tensors["größer"]}, "net")
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        torch.cuda._sleep(200_000_000)
        model.weight.zero_()
        ours.load_model(model, "net")
        torch.cuda._sleep(200_000_000)
        model.weight.neg_()
        ours.save_model(model, "out")
        assert_same(ours.load_file("out", 0), {"weight": -tensors["größer"]}, "cuda:0")


@needs_gpu
def test_a_save_behind_a_stalled_stream_returns_at_once():
    ones = torch.ones(MIB, device=0)
    save_and_wait({"x": ones}, "out")
    with Gate(0):
        pending = ours.save_file_async({"x": ones}, "out")
        assert not pending.done()
    pending.wait()
