# SPDX-License-Identifier: MIT
"""MemPool(allocator). What is called a contract is played on PyTorch's own allocator too."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

import cumoor
import pytest
import torch
from cumoor._library import check, lib
from cumoor.torch import build
from props import KIB, MIB, PROCESS, SIZE, empty, holds, in_thread, painted, scribble, stall, wiped
from scenes import setup
from torch import cuda

POINTER = ctypes.c_void_p
SEGMENT = 20 * MIB  # that PyTorch asks for, for a tensor of SIZE


class Source:
    """An allocator in Python, as that of vLLM's sleep mode partly is."""

    def __init__(self, room=1 << 40):
        self.segments, self.calls, self.room = {}, [], room
        self.functions = (
            ctypes.CFUNCTYPE(POINTER, ctypes.c_size_t)(self.take),
            ctypes.CFUNCTYPE(None, POINTER, ctypes.c_size_t)(self.give_back),
        )
        addresses = (ctypes.cast(function, POINTER).value for function in self.functions)
        self.allocator = torch._C._cuda_customAllocator(*addresses)
        cuda.init()

    def take(self, size):
        ptr = POINTER()
        if sum(self.segments.values()) + size > self.room:
            return None
        assert not PROCESS.cudaMalloc(ctypes.byref(ptr), ctypes.c_size_t(size))
        self.segments[ptr.value] = size
        self.calls.append(size)
        return ptr.value

    def give_back(self, ptr, size):
        self.calls.append(-self.segments.pop(ptr))
        assert not PROCESS.cudaFree(POINTER(ptr))

    def has(self, tensor):
        return any(0 <= tensor.data_ptr() - ptr < size for ptr, size in self.segments.items())


def contract():
    source, outside = Source(), []
    pool = cuda.MemPool(source.allocator)
    with cuda.use_mem_pool(pool):
        small, first, second = painted(1, KIB), painted(2), painted(3)
        idle = empty(31 * MIB).data_ptr()
        in_thread(lambda: outside.append(empty()))
        assert pool.use_count() == 2
    assert pool.use_count() == 1 and source.calls == [2 * MIB, SEGMENT, 32 * MIB]
    assert source.has(small) and second.data_ptr() == first.data_ptr() + SIZE
    assert not source.has(outside.pop()) and not source.has(empty())

    # vLLM unmaps the segments that it finds idle here, so nothing may touch them afterwards.
    cuda.empty_cache()
    segments = pool.snapshot()
    assert {each["address"]: each["total_size"] for each in segments} == source.segments
    assert [each["address"] for each in segments if not each["allocated_size"]] == [idle]
    assert [
        each for each in cuda.memory_snapshot() if each["segment_pool_id"] == pool.id
    ] == segments
    assert cuda.memory_allocated() == KIB + 2 * SIZE and cuda.memory_reserved() == 54 * MIB

    del pool, small, first
    assert sorted(source.calls[3:]) == [-32 * MIB]
    assert holds(second, 3)
    del second
    assert len(source.segments) == 2
    cuda.empty_cache()
    assert not source.segments and cuda.memory_reserved() == 0


def contract_of_options():
    source = Source()
    pool = cuda.MemPool(source.allocator, no_split=True)
    with cuda.use_mem_pool(pool):
        kept = [empty(), empty()]
    assert source.calls == [SEGMENT] * 2 and all(map(source.has, kept))
    del kept, pool

    pool = cuda.MemPool(source.allocator, use_on_oom=True)
    cuda.set_per_process_memory_fraction((SEGMENT + MIB) / cuda.mem_get_info()[1])
    with cuda.use_mem_pool(pool):
        empty()
    borrowed = painted(1)
    assert source.has(borrowed) and holds(borrowed, 1)
    del borrowed, pool
    assert not source.segments and holds(painted(2), 2)


def contract_of_graphs():
    source, graph, given = Source(), cuda.CUDAGraph(), painted(1)
    own, inner = cuda.MemPool(source.allocator), cuda.MemPool(source.allocator)
    with cuda.graph(graph, pool=own.id):
        middle = torch.empty_like(given).copy_(given)
        with cuda.use_mem_pool(inner):
            result = torch.empty_like(given).copy_(middle)
    assert source.calls == [SEGMENT] * 2 and source.has(middle) and source.has(result)
    del middle, own
    cuda.empty_cache()
    graph.replay()
    assert holds(result, 1) and len(source.segments) == 2
    del graph, result, inner
    cuda.empty_cache()
    assert not source.segments


def contracts():
    contract()
    contract_of_options()
    cuda.set_per_process_memory_fraction(1.0)
    cuda.empty_cache()
    contract_of_graphs()


@setup(install=False)
def scene_the_contracts_of_sources_are_pytorchs():
    contracts()


def scene_the_contracts_of_sources_are_kept():
    contracts()


def scene_a_sourced_block_waits_for_recorded_streams_and_is_then_reused():
    source, side, result = Source(), cuda.Stream(), empty()
    pool = cuda.MemPool(source.allocator)
    with cuda.use_mem_pool(pool):
        given = painted(1)
        address = given.data_ptr()
        given.record_stream(side)
        with cuda.stream(side):
            stall()
            result.copy_(given)
        del given
        other = wiped(empty())
        cuda.synchronize()
        assert holds(result, 1) and empty().data_ptr() == address != other.data_ptr()
    del other, pool


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_segments_are_counted_and_bounded_with_the_pool():
    source = Source()
    pool = cuda.MemPool(source.allocator)
    assert scribble() == 8
    with cuda.use_mem_pool(pool):
        kept = painted(1)
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 18.00 MiB.*32.0 MiB"):
            empty(18 * MIB)
    assert cumoor.stats()["outside_reserved_bytes"] == sum(source.segments.values()) == SEGMENT
    assert scribble() == 3 and holds(kept, 1)
    del pool, kept
    assert scribble() == 8 and not cumoor.stats()["outside_reserved_bytes"]


def scene_segments_that_the_layer_has_counted_are_not_counted_again():
    class Counted(Source):
        def take(self, size):
            charge, count = POINTER(), ctypes.c_uint64(size)
            check(lib.cumoor_charge_create(0, 0, b"cuMemAlloc", count, ctypes.byref(charge)))
            lib.cumoor_charge_set(charge, count, count)
            return super().take(size)

    source = Counted()
    lib.cumoor_captures_report(0)  # as the layer does when CUDA starts
    pool = cuda.MemPool(source.allocator)
    with cuda.use_mem_pool(pool):
        empty()
    assert cumoor.stats()["outside_reserved_bytes"] == cuda.memory_reserved() == SEGMENT
    del pool


def scene_a_source_that_refuses_is_out_of_memory():
    source = Source(room=SEGMENT)
    pool = cuda.MemPool(source.allocator)
    with cuda.use_mem_pool(pool):
        with pytest.raises(torch.OutOfMemoryError, match="own allocator has no segment of 22"):
            empty(21 * MIB)
        assert holds(painted(1), 1) and pool.use_count() == 2
    assert cuda.memory_stats()["num_ooms"] == 1
    del pool


def scene_a_suspend_goes_ahead_while_a_tracker_waits():
    """NCCL registers each segment from a tracker, and that call can be held at the gate."""
    weights, source, away = painted(1), Source(), []

    def suspend():
        cumoor.suspend()
        away.append(cumoor.stats()["suspended_bytes"])
        cumoor.resume()

    with tempfile.TemporaryDirectory() as folder:
        library, torch_lib = Path(folder, "tracker.so"), Path(torch.__file__).with_name("lib")
        flags = ["-O0", f"-L{torch_lib}", "-lc10_cuda"]
        build.compile_library([Path(__file__).with_name("tracker.cpp")], library, flags)
        tracker = ctypes.CFUNCTYPE(None)(lambda: in_thread(suspend))
        ctypes.CDLL(str(library)).track_segments(tracker)
    pool = cuda.MemPool(source.allocator)
    with cuda.use_mem_pool(pool):
        empty()
    assert len(away) == 1 and away[0] >= SIZE and holds(weights, 1)
    del pool


@setup(whole_exit=True)
def scene_a_sourced_pool_outlives_the_interpreter_and_a_fork():
    cuda.init()
    source = cuda.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
    sys.pool = cuda.MemPool(source.allocator())
    with cuda.use_mem_pool(sys.pool):
        sys.kept = [torch.empty(size, device="cuda") for size in (1, SIZE)][0]
    if not (pid := os.fork()):
        del sys.kept, sys.pool
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
