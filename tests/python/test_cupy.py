# SPDX-License-Identifier: MIT
"""CuPy's allocators. Without a GPU, CuPy's device and streams are stood in for."""

import ctypes
import gc
import pickle
import threading

import numpy as np
import pytest
from outside import here
from package import (
    MIB,
    ON_GPU,
    Gate,
    label,
    needs_gpu,
    new_stream,
    platform,
    pose_as_gpu,
    python,
    survives_a_suspend,
    used,
)

cupy = pytest.importorskip("cupy")

import cumoor  # noqa: E402
import cumoor.cupy  # noqa: E402
from cumoor import _abi  # noqa: E402
from cumoor.cupy import _captures, allocator  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:ExternalStream is deprecated")


class HostStream:
    current = threading.local()
    under_way = False

    def __init__(self, ptr=None):
        self.ptr = new_stream() if ptr is None else ptr

    def __enter__(self):
        self.outer = vars(self.current).copy()
        self.current.stream = self
        return self

    def __exit__(self, *error):
        del self.current.stream
        vars(self.current).update(self.outer)

    def is_capturing(self):
        return self.under_way


class LentStream(HostStream):
    pass


def stream(ptr=None):
    if not ON_GPU:
        return HostStream(ptr)
    return cupy.cuda.Stream.ptds if ptr else cupy.cuda.Stream(non_blocking=True)


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    pose_as_gpu(monkeypatch)
    if not ON_GPU:
        null = HostStream(0)
        monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
        monkeypatch.setattr(cupy.cuda, "ExternalStream", LentStream)
        monkeypatch.setattr(
            cupy.cuda, "get_current_stream", lambda *_: getattr(HostStream.current, "stream", null)
        )
    monkeypatch.setattr(allocator, "_pool", cumoor.cupy.MemoryPool())
    gc.collect()
    cumoor.cupy.install()
    yield cupy.get_default_memory_pool()
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def test_a_block_has_the_users_line_and_tag(pool):
    with cumoor.tag("grid"):
        memory, place = pool.malloc(MIB), here()
    assert label(memory.ptr) == ("grid", place)


def test_a_tag_can_be_suspended(pool):
    assert survives_a_suspend(pool.malloc, lambda memory: memory.ptr)


def test_blocks_come_from_the_pool_and_are_counted(pool):
    before = used()
    blocks = [cupy.cuda.alloc(size) for size in (0, 1, 700, 256, MIB)]
    assert cumoor.cupy.installed()
    assert [block.ptr % 512 for block in blocks] == [0] * 5 and not blocks[0].ptr
    assert MIB + 2048 == pool.used_bytes() <= used() - before
    del blocks
    assert (pool.used_bytes(), used()) == (0, before)
    assert pool.total_bytes() == pool.free_bytes() > MIB and pool.n_free_blocks()
    pool.free_all_blocks()
    assert pool.total_bytes() < MIB or before


def test_a_block_is_its_own_streams_at_once_and_anothers_after_every_stream():
    with stream() as own:
        block = cupy.cuda.alloc(MIB)
    ptr = block.ptr
    with Gate(new_stream()):
        del block
        with stream():
            other = cupy.cuda.alloc(MIB)
        with own:
            assert cupy.cuda.alloc(MIB).ptr == ptr != other.ptr


def test_a_free_also_waits_for_the_stream_that_is_current():
    block = cupy.cuda.alloc(MIB)
    ptr, other = block.ptr, stream()
    with Gate(other.ptr):
        with other:
            del block
        assert cupy.cuda.alloc(MIB).ptr != ptr


def test_a_lent_stream_may_be_gone_by_the_free(pool):
    before, handle = used(), new_stream()
    with cupy.cuda.ExternalStream(handle):
        ptr = cupy.cuda.alloc(MIB).ptr
        block = cupy.cuda.alloc(MIB)
        assert block.ptr == ptr
    device = ctypes.c_void_p(cumoor._device.Device(0).handle)
    assert not cumoor._library.lib.cumoor_stream_destroy(device, ctypes.c_void_p(handle))
    del block
    assert (used(), pool.used_bytes()) == (before, 0)


def test_another_threads_default_stream_is_not_this_ones():
    blocks = []

    def allocate():
        with stream(_abi.PER_THREAD_STREAM):
            blocks.append(cupy.cuda.alloc(MIB))

    (thread := threading.Thread(target=allocate)).start()
    thread.join()
    ptr = blocks[0].ptr
    with Gate(new_stream()), stream(_abi.PER_THREAD_STREAM):
        blocks.clear()
        assert cupy.cuda.alloc(MIB).ptr != ptr


@pytest.fixture
def capturing(monkeypatch):
    """Makes streams that can capture."""
    if ON_GPU:
        return stream

    class Capturing(HostStream):
        def begin_capture(self):
            platform("graph_begin", self.ptr)
            self._graph_host_funcargs, self.under_way = [], True

        def end_capture(self):
            self.under_way = False
            platform("graph_end", self.ptr, ctypes.byref(ctypes.c_void_p()))
            return vars(self).pop("_graph_host_funcargs")

        def synchronize(self):
            platform("stream_sync", self.ptr)

    class Stream(Capturing):
        def __del__(self):
            pass

    monkeypatch.setattr(cupy.cuda, "Stream", Stream)
    _captures.watch.__wrapped__()
    return Stream


def test_captures_that_fail_or_are_abandoned_keep_nothing(pool, capturing):
    pool.free_all_blocks()
    before = pool.total_bytes()
    for _ in range(3):
        with capturing() as s:
            s.begin_capture()
            block = cupy.cuda.alloc(8 * MIB)
            with pytest.raises(RuntimeError):
                s.synchronize()
            del block
            with pytest.raises(RuntimeError):
                s.end_capture()
    with s:
        s.begin_capture()
        cupy.cuda.alloc(8 * MIB)
    del s
    gc.collect()
    pool.free_all_blocks()
    assert pool.total_bytes() == before


def test_a_capture_survives_other_streams_needing_memory_and_holds_its_own(pool, capturing):
    with stream():
        cupy.cuda.alloc(300 * MIB)
    with capturing() as s:
        s.begin_capture()
        cupy.cuda.alloc(8 * MIB)
        with stream():
            cupy.cuda.alloc(8 * MIB)
    graph = s.end_capture()
    pool.free_all_blocks()
    held = pool.total_bytes()
    del graph
    pool.free_all_blocks()
    assert pool.total_bytes() <= held - 8 * MIB


@pytest.mark.parametrize("size", [1 << 40, 1 << 63, (1 << 64) - 1])
def test_no_room_is_cupys_own_error(pool, size):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="out of memory") as caught:
        cupy.cuda.alloc(size)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert pool.used_bytes() == 0 and cupy.cuda.alloc(MIB).ptr


def test_cupys_limit_bounds_cupy_after_a_collection(monkeypatch, pool):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", str(3 * MIB))
    assert pool.get_limit() == 3 * MIB
    cycle = [cupy.cuda.alloc(2 * MIB)]
    cycle.append(cycle)
    del cycle
    kept = cupy.cuda.alloc(2 * MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 3,145,728"):
        cupy.cuda.alloc(2 * MIB)
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (0, 64 * MIB))  # as the layer may
    pool.set_limit(fraction=0.5)
    assert pool.get_limit() == 32 * MIB
    assert cupy.cuda.alloc(2 * MIB).ptr != kept.ptr
    for keywords in ({"size": -1}, {"fraction": 2}, {"size": 1, "fraction": 1}):
        with pytest.raises(ValueError):
            pool.set_limit(**keywords)


def test_pinned_blocks_come_from_the_pinned_pool():
    def pinned():
        _abi.stats_get(None, stats := _abi.Stats())
        return stats.used_bytes

    before = pinned()
    array = np.frombuffer(cupy.cuda.alloc_pinned_memory(3 * MIB), np.uint8)
    array[:] = 7
    assert pinned() - before == array.size == 3 * MIB
    del array
    assert pinned() == before and cupy.get_default_pinned_memory_pool().n_free_blocks()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as caught:
        cupy.cuda.alloc_pinned_memory(1 << 50)
    assert "pinned" in str(caught.value.__cause__)


@pytest.mark.skipif(ON_GPU, reason="it needs two devices")
def test_devices_reach_each_others_blocks(monkeypatch):
    pairs = []
    monkeypatch.setattr(cumoor._device, "_peers", [])
    monkeypatch.setattr(_abi, "peer_enable", lambda *pair: pairs.append(pair) or 0)
    for ordinal in (0, 1, 1):
        monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda ordinal=ordinal: ordinal)
        block = cupy.cuda.alloc(MIB)
        assert block.device_id == ordinal and cumoor.stats(ordinal)["used_bytes"] >= MIB
    assert len(pairs) == 2 and pairs[0] == pairs[1][::-1]


@needs_gpu
def test_kernels_on_many_streams_get_the_right_answers():
    values = np.random.default_rng(0).integers(1000, size=MIB)
    sums = []
    for step in range(60):
        with stream():
            array = cupy.asarray(values[: MIB - step * 999])
            sums.append((cupy.sort(array) * step).sum())
    cupy.cuda.Device().synchronize()
    assert [one.item() for one in sums] == [values[: MIB - i * 999].sum() * i for i in range(60)]


@needs_gpu
def test_a_graph_keeps_its_memory_for_as_long_as_it_lives(pool):
    ones, result = cupy.ones(MIB), cupy.zeros(MIB)
    cupy.add(ones + ones, ones, out=result)
    result.fill(0)
    cupy.cuda.Device().synchronize()
    with stream() as capturing:
        capturing.begin_capture()
        cupy.add(ones + ones, ones, out=result)
        graph = capturing.end_capture()
        pool.free_all_blocks()
        held, others = pool.free_bytes(), [cupy.ones(MIB) for _ in range(4)]
        graph.launch()
        assert (result == 3).all() and all((other == 1).all() for other in others)
    del graph, others
    pool.free_all_blocks()
    assert pool.free_bytes() <= held - ones.nbytes


@needs_gpu
def test_three_frameworks_share_one_pool_and_its_limit():
    script = """
        import cupy, torch, cumoor, numpy, pytest
        from numba import cuda

        SIZE = 600 << 20
        makers = [
            (lambda: torch.ones(SIZE, dtype=torch.uint8, device=0), torch.OutOfMemoryError),
            (lambda: cupy.ones(SIZE, "u1"), cupy.cuda.memory.OutOfMemoryError),
            (lambda: cuda.device_array(SIZE, numpy.uint8), cuda.cudadrv.driver.CudaAPIError),
        ]
        for make, _ in makers * 2:
            kept = make()
            assert SIZE <= cumoor.stats()["used_bytes"] < SIZE * 1.1
            for other, error in makers:
                with pytest.raises(error, match="out of memory"):
                    other()
            del kept
        print(len({line.split()[-1] for line in open("/proc/self/maps") if "libcumoor.so" in line}))
    """
    assert python(script, run=["--device-limit=1G"]).stdout == "1\n"
