# SPDX-License-Identifier: MIT
"""The allocator's statistics, history and limits."""

import os

import pytest
import torch
from cumoor._library import lib
from outside import TOOL
from props import MIB, SIZE, empty, holds, painted, pool_used, scribble
from scenes import setup
from torch import cuda


def scene_statistics():
    cuda.init()
    assert cuda.memory_allocated() == cuda.memory_reserved() == 0
    large, small, none = empty(), empty(1), empty(0)
    assert cuda.memory_allocated() == pool_used() == SIZE + 512 and not none.data_ptr()
    del large
    stats = cuda.memory_stats()
    assert stats["allocated_bytes.all.peak"] == SIZE + 512
    assert stats["allocated_bytes.large_pool.freed"] == SIZE
    assert stats["requested_bytes.small_pool.current"] == small.numel()
    assert stats["allocation.all.allocated"] == 2 and stats["active.all.current"] == 1
    assert "Allocated memory      |    512 B" in cuda.memory_summary()

    held = cuda.memory_reserved()
    cuda.empty_cache()
    assert cuda.memory_reserved() == 2 * MIB and cuda.max_memory_reserved() == held > SIZE
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_reserved() == 2 * MIB and cuda.max_memory_allocated() == 512
    cuda.reset_accumulated_memory_stats()
    assert cuda.memory_stats()["allocation.all.allocated"] == 0
    with pytest.raises(RuntimeError, match="Invalid device"):
        cuda.memory_stats(cuda.device_count())


def scene_another_process_gets_idle_memory_only_once_all_captures_are_known():
    """It takes a fence over the device, which would ruin another library's capture."""
    empty()
    TOOL.run("trim", str(os.getpid()), CUMOOR_PLATFORM="host")
    assert cuda.memory_reserved() >= SIZE
    lib.cumoor_captures_report(0)  # as the layer does when CUDA starts
    TOOL.run("trim", str(os.getpid()), CUMOOR_PLATFORM="host")
    assert cuda.memory_reserved() == 0


@setup(CUMOOR_DEVICE_LIMIT="64M")
def scene_the_fraction_lowers_the_limit_and_cannot_raise_it():
    total = cuda.mem_get_info()[1]
    cuda.set_per_process_memory_fraction(17 * MIB / total)
    assert cuda.get_per_process_memory_fraction() == 17 * MIB / total and scribble() == 4
    cuda.set_per_process_memory_fraction(1.0)
    assert scribble() == 16


@setup(CUMOOR_DEVICE_LIMIT="64M", FAKE_CUDA_TOTAL=str(64 * MIB))
def scene_the_fraction_is_of_the_total_that_the_program_is_told():
    total = cuda.mem_get_info()[1]
    assert cuda.get_per_process_memory_fraction() == 64 * MIB / total
    cuda.set_per_process_memory_fraction(17 * MIB / total)
    assert scribble() == 4


@setup(CUMOOR_DEVICE_LIMIT="16M")
def scene_running_out_is_catchable():
    seen = []
    kept = painted(1)
    torch._C._cuda_attach_out_of_memory_observer(lambda *args: seen.append(args[:3]))
    words = r"^CUDA out of memory\. Tried to allocate 13\.00 MiB\. GPU 0 has .*16.0 MiB limit"
    with pytest.raises(torch.OutOfMemoryError, match=words):
        empty(13 * MIB)
    assert seen == [(0, 13 * MIB, 16 * MIB)] and cuda.memory_stats()["num_ooms"] == 1
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 62)
    assert holds(kept, 1) and empty(12 * MIB).numel()


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_holes_are_no_obstacle():
    kept = [painted(i) for i in range(8)][::2]
    assert holds(painted(9, 16 * MIB), 9)
    assert all(holds(tensor, 2 * i) for i, tensor in enumerate(kept))


@setup(CUMOOR_DEVICE_LIMIT="16M", CUMOOR_OVERFLOW="16M")
def scene_overflow():
    kept = [painted(i) for i in range(7)]
    assert all(holds(tensor, i) for i, tensor in enumerate(kept))
    assert cuda.memory_allocated() == 28 * MIB and cuda.memory_reserved() == 16 * MIB


def scene_raw_blocks():
    ptr = cuda.caching_allocator_alloc(SIZE, stream=cuda.Stream())
    assert cuda.memory_allocated() == SIZE
    cuda.caching_allocator_delete(ptr)
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0


def scene_snapshot_and_history():
    cuda.memory._record_memory_history(stacks="python", max_entries=100)
    first, kept = empty(), empty(SIZE + 1)
    del first
    snapshot = cuda.memory._snapshot()
    (segment,) = snapshot["segments"]
    assert segment["total_size"] == cuda.memory_reserved()
    assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    (live,) = (block for block in segment["blocks"] if block["state"] == "active_allocated")
    assert (live["address"], live["requested_size"]) == (kept.data_ptr(), SIZE + 1)
    assert live["frames"][0]["name"] == "empty"
    actions = [entry["action"] for entry in snapshot["device_traces"][0]]
    assert actions[:5] == ["segment_map", "alloc", "alloc", "free_requested", "free_completed"]
    assert "total_reserved" in cuda._memory_viz.segsum(snapshot)
    cuda.memory._record_memory_history(None)
    assert not torch._C._cuda_isHistoryEnabled()


def scene_the_profiler_sees_memory():
    empty()
    cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=cpu, profile_memory=True) as profile:
        kept = empty()
    assert max(event.device_memory_usage for event in profile.events()) == kept.numel()
