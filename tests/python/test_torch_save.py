# SPDX-License-Identifier: MIT
"""cumoor.torch's saving, against safetensors' own."""

import os
import threading
import time
from pathlib import Path

import pytest
from package import MIB, Gate, needs_gpu, python, queue

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import safetensors.torch as reference  # noqa: E402
from cumoor import _abi  # noqa: E402
from cumoor.torch import _queues  # noqa: E402
from torch_files import assert_same  # noqa: E402

pytest_plugins = ["torch_files"]
pytestmark = pytest.mark.usefixtures("tensors")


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
    assert reference.safe_open("out", "pt").metadata()["clé"] == "välue"
    save({}, "out")
    assert reference.load_file("out") == {} and ours.safe_open("out").metadata() is None


@pytest.mark.parametrize("save", [ours.save_file, save_and_wait])
def test_a_save_follows_the_callers_per_thread_stream(gpu, save, monkeypatch):
    ones = torch.ones(MIB, device=gpu)
    queue_of = _queues.queue_of
    device, stream = queue_of(ones.device)
    _abi.sync(device.handle, stream)
    monkeypatch.setattr(
        _queues, "queue_of", lambda on: queue_of(on)._replace(stream=_abi.PER_THREAD_STREAM)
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
        (({"x": torch.empty(1, dtype=torch.bits8)}, "m"), {}, ValueError, "bits8"),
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
        _abi.load, _abi.save_slices = interrupting(_abi.load), interrupting(_abi.save_slices)
        _job.stop = stop
        with Gate(ours._queues.queue_of(torch.device(device)).stream) as gate:
            with pytest.raises(KeyboardInterrupt):
                {call}
        print(cumoor.stats()["file_to_device_bytes"] < 2 << 30)
    """
    assert python(script).stdout == "True\n"
    assert_same(reference.load_file("m"), tensors)


@needs_gpu
def test_a_save_behind_a_stalled_stream_returns_at_once():
    ones = torch.ones(MIB, device=0)
    save_and_wait({"x": ones}, "out")
    with Gate(0):
        pending = ours.save_file_async({"x": ones}, "out")
        assert not pending.done()
    pending.wait()
