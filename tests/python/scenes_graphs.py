# SPDX-License-Identifier: MIT
"""CUDA graphs and private pools."""

import gc
import os
import sys

import pytest
import torch
from props import KIB, MIB, SIZE, empty, holds, in_thread, painted, scribble, stall, wiped
from scenes import setup
from torch import cuda


def relay(source):
    """Copy through a temporary."""
    temporary = torch.empty_like(source).copy_(source)
    return torch.empty_like(source).copy_(temporary)


@setup(CUMOOR_DEVICE_LIMIT="34M")
def scene_graphs_share_a_pool_that_nothing_else_gets():
    source, graphs = painted(1), [cuda.CUDAGraph(), cuda.CUDAGraph()]
    with cuda.graph(graphs[0]):
        middle = relay(source)
    with cuda.graph(graphs[1], pool=graphs[0].pool()):
        result = relay(middle)
    segments = cuda.memory_snapshot(graphs[0].pool())
    assert sum(segment["total_size"] for segment in segments) == 3 * SIZE
    cuda.empty_cache()
    others = [painted(7) for _ in range(4)]
    source.copy_(torch.full_like(source.cpu(), 2))
    for graph in graphs:
        graph.replay()
    assert holds(result, 2) and all(holds(other, 7) for other in others)


@setup(CUMOOR_DEVICE_LIMIT="18M")
def scene_a_dropped_graph_finishes_its_replay_and_then_gives_its_memory_back():
    source, result, graph = painted(1), empty(), cuda.CUDAGraph()
    with cuda.graph(graph):
        result.copy_(relay(source))
    with cuda.stream(cuda.Stream()):
        stall()
        graph.replay()
    del graph
    assert scribble() == 2 and holds(result, 1)


@setup(CUMOOR_DEVICE_LIMIT="18M")
def scene_an_output_outlives_its_graph():
    source, graph = painted(1), cuda.CUDAGraph()
    with cuda.graph(graph):
        output = relay(source)
    graph.replay()
    del graph
    assert scribble() == 2
    with cuda.stream(cuda.Stream()):
        wiped(source)
        stall()
        source.copy_(output)
    del output
    assert scribble() == 3 and holds(source, 1)


def scene_a_capture_with_a_side_stream_and_a_busy_thread():
    source, side, graph = painted(1), cuda.Stream(), cuda.CUDAGraph()
    with cuda.stream(cuda.Stream()):
        older = [empty(), torch.empty(9, pin_memory=True)]
    older.append(empty())
    older[-1].record_stream(side)

    def meddle():
        older.clear()
        empty(64 * MIB)
        cuda.empty_cache()
        cuda.memory_stats()

    with cuda.graph(graph):
        origin = cuda.current_stream()
        side.wait_stream(origin)
        with cuda.stream(side):
            middle = relay(source)
        in_thread(meddle)
        origin.wait_stream(side)
        middle.record_stream(origin)
        result = relay(middle)
        del middle
    graph.replay()
    assert holds(result, 1)


def scene_a_graph_keeps_the_pinned_memory_that_it_copies():
    graph, result = cuda.CUDAGraph(), empty()
    with cuda.graph(graph):
        result.copy_(torch.ones(SIZE, dtype=torch.uint8, pin_memory=True), non_blocking=True)
    kept = torch.zeros(SIZE, dtype=torch.uint8, pin_memory=True)
    graph.replay()
    assert holds(result, 1)
    del graph, kept
    cuda.empty_cache()
    torch._C._host_emptyCache()
    assert cuda.host_memory_stats()["allocated_bytes.current"] == 0


def scene_a_failed_capture_leaves_the_allocator_working():
    source, graph = painted(1), cuda.CUDAGraph()
    with pytest.raises(RuntimeError), cuda.graph(graph):
        empty()
        cuda.current_stream().synchronize()
    del graph
    gc.collect()
    held = cuda.memory_reserved() + empty(256 * MIB).numel() // 2
    cuda.empty_cache()
    assert cuda.memory_reserved() < held
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        result = relay(source)
    graph.replay()
    assert holds(result, 1)


def scene_a_mem_pool_has_its_threads_allocations():
    pool, outside = cuda.MemPool(), []
    with cuda.use_mem_pool(pool):
        inside = painted(1)
        in_thread(lambda: outside.append(empty()))
        assert pool.use_count() == 2
    (segment,) = pool.snapshot()
    assert (segment["address"], segment["allocated_size"]) == (inside.data_ptr(), SIZE)
    held = cuda.memory_reserved()
    del inside, pool
    assert cuda.memory_reserved() == held - segment["total_size"]


def scene_a_checkpoint_brings_a_replays_outputs_back():
    source, stream, pool = painted(1), cuda.Stream(), cuda.graph_pool_handle()
    first, second = cuda.CUDAGraph(), cuda.CUDAGraph()
    with cuda.graph(first, pool, stream):
        outputs = [relay(source), relay(source[:KIB])]
    state = torch._C._cuda_getCheckpointState(0, pool)
    addresses = [output.data_ptr() for output in outputs]
    outputs.clear()
    cuda.synchronize()
    torch._C._cuda_beginAllocateCurrentThreadToPool(0, pool)
    with cuda.stream(stream):
        wiped(empty(3 * SIZE))
    torch._C._cuda_endAllocateToPool(0, pool)
    torch._C._cuda_releasePool(0, pool)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())

    stall()
    first.replay()
    storage = torch._C._construct_storage_from_data_pointer(addresses[0], source.device, SIZE)
    torch._C._cuda_setCheckpointPoolState(0, state, [], [storage._cdata])
    assert torch._C._has_Standard_Deleter(storage._cdata)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set(addresses))
    torch._C._cuda_cudaCachingAllocator_raw_delete(addresses[1])
    with cuda.graph(second, pool, stream):
        [wiped(empty()) for _ in range(10)]
    second.replay()
    assert holds(empty(0).set_(storage), 1)
    del storage
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())


@setup(whole_exit=True)
def scene_tensors_and_graphs_outlive_the_interpreter_and_a_fork():
    graph, pool = cuda.CUDAGraph(), cuda.MemPool()
    with cuda.graph(graph):
        sys.kept = [wiped(empty()), graph, pool]
    with cuda.stream(cuda.Stream()):
        sys.kept += [empty(), torch.empty(9, pin_memory=True)]
    if not (pid := os.fork()):
        del sys.kept[0], sys.kept[-2:], pool, sys.kept[-1]
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
