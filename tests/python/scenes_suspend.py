# SPDX-License-Identifier: MIT
"""cumoor.suspend() and cumoor.resume() under PyTorch."""

import cumoor
import pytest
import torch
from props import KIB, SIZE, empty, holds, painted, scribble, stall, wiped
from scenes import setup
from torch import cuda


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_an_engine_sleeps_and_its_graph_runs_on():
    with cumoor.tag("weights"):
        weights = painted(1)
    with cumoor.tag("cache"):
        cache, _small = empty(), empty(KIB)
    state, graph = painted(2, KIB), cuda.CUDAGraph()
    with cuda.graph(graph):
        cache.copy_(torch.empty_like(weights).copy_(weights))
    allocated = cuda.memory_allocated()
    cumoor.suspend("weights")
    cumoor.suspend("cache", discard=True)
    assert holds(state, 2) and cuda.memory_allocated() == allocated
    cumoor.suspend()
    assert cuda.memory_reserved() == 0 and scribble() == 8
    cumoor.resume()
    graph.replay()
    assert holds(cache, 1) and holds(state, 2)
    assert sum(segment["total_size"] for segment in cuda.memory_snapshot(graph.pool())) == SIZE


def scene_queued_work_ends_first_and_sleepers_can_be_dropped():
    kept, dropped = painted(1), painted(2)
    with cuda.stream(cuda.Stream()):
        stall()
        wiped(kept)
    cumoor.suspend()
    del dropped
    cuda.empty_cache()
    assert not cuda.memory_snapshot() and holds(painted(3), 3)
    cumoor.resume()
    assert holds(kept, 0) and cuda.memory_allocated() == SIZE


def scene_suspending_in_a_capture_is_refused_and_spares_it():
    source, result, graph = painted(1), empty(), cuda.CUDAGraph()
    with cuda.graph(graph):
        with pytest.raises(cumoor.Error, match="captur"):
            cumoor.suspend()
        result.copy_(source)
    graph.replay()
    assert holds(result, 1)
