# SPDX-License-Identifier: MIT
"""cumoor.torch's loading, against safetensors' own."""

import gc
import itertools
import json
import os
import pickle
import random
from pathlib import Path

import pytest
from package import MIB, python, write_hollow, write_raw

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import safetensors.torch as reference  # noqa: E402
from cumoor import _abi, _model  # noqa: E402
from cumoor.torch import _host, _mapping, _tensors, save  # noqa: E402
from cumoor.torch._slices import Slice  # noqa: E402
from safetensors import SafetensorError  # noqa: E402
from torch_files import assert_same, damage, facts  # noqa: E402

pytest_plugins = ["torch_files"]
pytestmark = pytest.mark.usefixtures("tensors")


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
    def read():
        pinned = _abi.Stats()
        _abi.stats_get(None, pinned)
        return staged() + pinned.traffic[_abi.DIRECTIONS.index("file_to_host")].bytes

    before = read()
    ours.safe_open("m", "pt", gpu).get_slice("größer")[index]
    assert read() - before == MIB


@pytest.mark.parametrize("lead", [0, 3])
@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_any_slice_for_the_cpu_is_right_however_it_is_read(monkeypatch, lead, backend):
    for name, size in [("LEAST_MAPPED", 2000), ("GATHER", 1500), ("LEAST_SKIPPED", 300)]:
        monkeypatch.setattr(_host, f"{name}_BYTES", size)
    values, choose = torch.randn(13, 17, 19), random.Random(0).choice
    write_raw("cube", {"x": ("F32", [13, 17, 19], values.numpy().tobytes())}, lead=lead)
    stored = ours.safe_open("cube", backend=backend).get_slice("x")
    ends = [None, None, None, 1, 5, 12, -2]
    for _ in range(500):
        items = [slice(choose(ends), choose(ends[::-1]), choose([1, 1, 2, 7])) for _ in range(3)]
        index = tuple(choose([one, one, one, 4, None]) for one in items[: choose([1, 2, 3])])
        part = stored[index]
        assert torch.equal(part, values[index]), index
        assert part.is_contiguous() and part.data_ptr() % 4 == 0
        part.zero_()


def usage():
    """Bytes of address space, bytes read, and open descriptors."""
    pages, read = (Path("/proc/self", name).read_text().split() for name in ("statm", "io"))
    return int(pages[0]) * os.sysconf("SC_PAGESIZE"), int(read[1]), len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("lead", [0, 3])
@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_the_cpu_pays_only_for_what_it_asks_of_a_huge_file(lead, backend):
    rows, row = 1 << 20, 1 << 18  # a tebibyte
    entry = {"dtype": "F32", "shape": [rows, row], "data_offsets": [0, 4 * rows * row]}
    header = json.dumps({"x": entry}).encode().ljust(120 + lead)
    Path("huge").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate("huge", 8 + len(header) + 4 * rows * row)
    gc.collect()
    before = usage()
    with ours.safe_open("huge", backend=backend) as file:
        indices = [5, slice(9, 11), slice(None, None, rows // 2), (slice(500), slice(4))]
        parts = [file.get_slice("x")[index] for index in indices]
    space, read, descriptors = (now - then for now, then in zip(usage(), before, strict=True))
    assert space < 1024 * MIB and read < 6 * MIB and not descriptors
    assert all(part.untyped_storage().nbytes() == part.nbytes and not part.any() for part in parts)


def mappings_of(name):
    return Path("/proc/self/maps").read_text().count(os.path.abspath(name))


def test_mappings_are_few_and_go_with_their_tensors(monkeypatch):
    monkeypatch.setattr(_host, "SHARED_MAPPING_BYTES", 4 * MIB)
    write_hollow("many", 8, MIB)
    gc.collect()
    before = usage()
    loaded = ours.load_file("many")
    assert usage()[1] - before[1] < MIB and usage()[2] == before[2] and mappings_of("many") == 2
    del loaded
    assert not mappings_of("many")
    monkeypatch.setattr(_mapping, "MAX_MAPPINGS", len(_mapping._addresses) + 1)
    loaded = ours.load_file("many")
    assert mappings_of("many") == 1 and not any(tensor.any() for tensor in loaded.values())


def test_a_tensor_that_is_asked_for_again_has_the_files_values(tensors):
    with ours.safe_open("m") as file:
        file.get_tensor("größer").zero_()
        assert torch.equal(file.get_tensor("größer"), tensors["größer"])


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


def rewrite(path):
    with open(path, "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"anew")


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_a_file_rewritten_once_open(device, backend):
    with ours.safe_open("m", "pt", device, backend=backend) as file:
        part = file.get_slice("größer")
        rewrite("m")
        for read in (file.get_tensors, lambda: file.get_tensor("F32"), lambda: part[:, 3]):
            with pytest.raises(SafetensorError, match="m: the file was rewritten"):
                read()


def test_a_file_rewritten_while_the_cpu_reads_it(monkeypatch):
    model, read_into = torch.nn.Linear(4, 4), _host.read_into
    reference.save_model(model, "net")
    monkeypatch.setattr(_host, "read_into", lambda *args: rewrite("net") or read_into(*args))
    for read in (
        lambda: ours.load_file("net"),
        lambda: ours.safe_open("net").get_slice("weight")[1],
    ):
        with pytest.raises(SafetensorError, match="net: the file was rewritten"):
            read()


def test_every_way_to_load_finds_damage(device):
    model = torch.nn.Linear(1024, 512)
    ours.save_model(model, "net")
    damage("net", "weight")
    for read in (
        lambda: ours.load_file("net", device),
        lambda: ours.load_file("net", device, backend="pread"),
        lambda: ours.safe_open("net", "pt", device).get_slice("weight")[250:260],
        lambda: ours.safe_open("net", "pt", device).get_slice("weight")[[256]],
        lambda: ours.load_model(model.to(device), "net"),
        lambda: ours.load_model(model.half(), "net"),
    ):
        with pytest.raises(SafetensorError, match='net: .*"weight"'):
            read()


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_arrays_that_were_saved_in_slices_load_whole_or_in_part(tensors, device, backend):
    saved = {name: one for name, one in tensors.items() if one.numel() > 1}
    saved["C128"] = torch.randn(6, 10, 8, dtype=torch.cdouble)
    slices = [
        Slice(name, one[start : start + count], one.shape, [start] + [0] * (one.dim() - 1))
        for name, one in saved.items()
        for start, count in [(0, 2), (2, len(one) - 2)]
    ]
    save.save_slices(slices, "sliced")
    assert_same(ours.load_file("sliced", device, backend=backend), saved, device)
    with ours.safe_open("sliced", "pt", device, backend=backend) as file:
        for name, index in itertools.product(saved, [(slice(1, 4), slice(0, 9, 3)), (..., 4)]):
            bits = saved[name].view(_tensors.bits_of(saved[name].dtype))
            expected = bits[index].contiguous().view(saved[name].dtype)
            assert facts(file.get_slice(name)[index]) == facts(expected), name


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


def closed_file(package):
    with package.safe_open("m", "pt") as file:
        return file


ONE = {"x": torch.ones(1)}
MISTAKES = [
    lambda package: package.load_file("none"),
    lambda package: package.load_file("none/m"),
    lambda package: package.load_file("junk"),
    lambda package: package.load_file("short"),
    lambda package: package.load_file("six"),
    lambda package: package.load_file("m", "abacus"),
    lambda package: package.load_file("m", -1),
    lambda package: package.load_file("m", backend="fast"),
    lambda package: package.load_model(torch.nn.Linear(1, 1), "junk"),
    lambda package: package.load_model(torch.nn.Linear(1, 1), "m"),
    lambda package: package.safe_open("m", "abacus"),
    lambda package: package.safe_open("m", "pt").get_tensor("none"),
    lambda package: package.safe_open("m", "pt").get_tensor(1),
    lambda package: package.safe_open("m", "pt").get_slice("none"),
    lambda package: package.safe_open("m", "pt").get_slice("F32")[6],
    lambda package: package.safe_open("m", "pt", backend="pread").get_slice("F32")[6],
    lambda package: package.safe_open("m", "pt", backend="pread").get_slice("F32")[::-1],
    lambda package: closed_file(package).keys(),
    lambda package: package.save_file(ONE, "none/m"),
    lambda package: package.save_file(ONE, "."),
    lambda package: package.save_file(ONE, "out", ["step"]),
    lambda package: package.save_file({"x": torch.ones(1, device="meta")}, "out"),
    lambda package: package.save_file({"x": torch.empty(1, dtype=torch.bits8)}, "out"),
]


def test_a_mistake_raises_what_it_does_in_safetensors():
    Path("junk").write_bytes(b"x" * 50)
    Path("short").write_bytes(Path("m").read_bytes()[:-1])
    write_raw("six", {"x": ("F6_E2M3", [4], b"abc")})
    for mistake in MISTAKES:
        with pytest.raises(Exception) as theirs:  # noqa: B017
            mistake(reference)
        with pytest.raises(theirs.type) as mine:
            mistake(ours)
        copy = pickle.loads(pickle.dumps(mine.value))
        assert (type(copy), str(copy)) == (mine.type, str(mine.value))


def test_no_checkpoint_and_a_lost_shard_differ():
    with pytest.raises(FileNotFoundError) as absent:
        ours.load_file("model")
    assert str(absent.value) == "No such file or directory: model"
    ours.save_file({"a": torch.ones(MIB), "b": torch.ones(MIB)}, "model", max_shard_size="4M")
    next(Path("model").glob("*.safetensors")).unlink()
    with pytest.raises(SafetensorError, match="a shard is missing") as lost:
        ours.load_file("model")
    assert not isinstance(lost.value, OSError)


def test_it_all_works_without_safetensors():
    script = """
        import sys
        sys.modules["safetensors"] = None
        import cumoor, cumoor.torch
        try:
            cumoor.torch.safe_open("m").get_tensor("none")
        except KeyError as error:
            print(error)
    """
    assert python(script).stdout == "m has no tensor 'none'\n"


def test_the_cpu_needs_no_device_even_in_a_forked_child(tensors):
    ours.save_file(tensors, "damaged")
    damage("damaged", "größer")
    script = """
        import os, torch, cumoor, cumoor.torch
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        nets = torch.nn.Linear(2, 3), torch.nn.Linear(2, 3)
        cumoor.torch.save_model(nets[0], "net")
        cumoor.torch.save_file(cumoor.torch.load_file("m"), "early")
        cumoor.torch.save_file({f"u[{i}:{i + 1}] of [2]": torch.ones(1) for i in (0, 1)}, "u")
        cumoor.load("m")
        opened = cumoor.torch.safe_open("early", backend="pread")
        if not os.fork():
            loaded = cumoor.torch.load_file("early")
            assert opened.get_slice("größer")[5:].equal(loaded["größer"][5:])
            cumoor.torch.load_model(nets[1], "net")
            assert nets[0].weight.equal(nets[1].weight)
            assert cumoor.torch.load_file("u")["u"].tolist() == [1, 1]
            try:
                cumoor.torch.load_file("damaged")
            except cumoor.Error:
                print(loaded["scalar"].item(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(script).stdout == "1.5\n"
