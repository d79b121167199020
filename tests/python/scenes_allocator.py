# SPDX-License-Identifier: MIT
"""The allocator under PyTorch. These launch no kernels, so the fake can run them like a GPU."""

import ctypes
import gc
import os
import pickle
import random
import resource
import sys
import threading
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from cumoor._library import check, lib
from cumoor.torch import allocator
from scenes import FAKE, setup
from torch import cuda

KIB, MIB = 1 << 10, 1 << 20
SIZE = 4 * MIB
PROCESS = ctypes.CDLL(None)  # libc, and the CUDA runtime or its fake


def empty(size=SIZE, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def painted(value, size=SIZE):
    return torch.full((size,), value, dtype=torch.uint8).cuda()


def wiped(tensor):
    """zero_() would launch a kernel."""
    words = (tensor.data_ptr(), 0, tensor.nbytes, cuda.current_stream().cuda_stream)
    assert not PROCESS.cudaMemsetAsync(*map(ctypes.c_void_p, words))
    return tensor


def holds(tensor, value):
    return bool((tensor.cpu().numpy() == value).all())


def pool_device(index=0):
    dev = ctypes.c_void_p()
    check(lib.cumoor_device_get(index, ctypes.byref(dev)))
    return dev


def pool_used(index=0):
    words = (ctypes.c_uint64 * 2)(16)
    check(lib.cumoor_stats_get(None if index is None else pool_device(index), words))
    return words[1]


def stall(stream=None):
    """Later work on the stream runs well after the host has gone on."""
    handle = ctypes.c_void_p((stream or cuda.current_stream()).cuda_stream)
    check(lib.cumoor_stream_call(pool_device(), handle, PROCESS.usleep, ctypes.c_void_p(300_000)))


def scribble(stream=None):
    """Overwrite every block that is to be had, as soon as its stream may."""
    taken = []
    with cuda.stream(stream or cuda.Stream()), pytest.raises(torch.OutOfMemoryError):
        while True:
            taken.append(wiped(empty()))
    return len(taken)


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


# Installing


@setup(install=False)
def scene_install_starts_nothing_and_can_be_repeated():
    assert not allocator.installed()
    allocator.install()
    allocator.install()
    assert allocator.installed() and cuda.get_allocator_backend() == "cumoor"
    if FAKE:
        assert not FAKE.fake_cuda_started() & 0xFF
    else:
        assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
    os.environ["CUMOOR_DEVICE_LIMIT"] = "8M"
    assert scribble() == 2
    allocator.install()


@setup(install=False)
def scene_install_works_after_cuda_has_started():
    cuda.set_device(0)
    cuda.current_stream().synchronize()
    allocator.install()
    kept = empty()
    assert pool_used() == torch.accelerator.memory_allocated() == kept.numel()


@setup(install=False)
def scene_install_after_a_tensor_is_refused():
    kept = painted(1)
    with pytest.raises(allocator.TooLateError, match="allocated device memory already"):
        allocator.install()
    assert not allocator.installed() and cuda.get_allocator_backend() == "native"
    assert holds(kept, 1)


@setup(install=False)
def scene_install_after_a_pinned_tensor_is_refused():
    torch.empty(1, pin_memory=True)
    with pytest.raises(allocator.TooLateError, match="allocated pinned memory already"):
        allocator.install()


@setup(install=False)
def scene_install_over_another_allocator_is_refused():
    cuda.change_current_allocator(cuda.CUDAPluggableAllocator("libc.so.6", "malloc", "free"))
    with pytest.raises(allocator.TooLateError, match="another allocator"):
        allocator.install()


@setup(CUMOOR_PLATFORM="host")
def scene_the_host_platform_is_refused():
    with pytest.raises(RuntimeError, match="Unset CUMOOR_PLATFORM"):
        empty()


@setup(CUMOOR_DEVICE_LIMIT="lots")
def scene_a_bad_setting_is_named():
    with pytest.raises(RuntimeError, match="CUMOOR_DEVICE_LIMIT"):
        empty()


@setup(CUMOOR_DEVICES="1" if FAKE else "0,0")
def scene_devices_are_matched_by_ordinal():
    kept = empty(device=cuda.device_count() - 1 if FAKE else 0)
    assert pool_used(0) == kept.numel()
    if FAKE:
        with pytest.raises(RuntimeError, match="cuda:0, which CUMOOR_DEVICES leaves out"):
            empty(device=0)


def scene_what_is_left_out_says_so():
    cuda.init()
    source = cuda.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
    for attempt in (
        lambda: cuda.MemPool(source.allocator()),
        lambda: cuda.MemPool(no_split=True),
        lambda: cuda.caching_allocator_enable(False),
    ):
        with pytest.raises(NotImplementedError, match="cumoor's allocator does not support"):
            attempt()


# Statistics and limits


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


@setup(CUMOOR_DEVICE_LIMIT="64M")
def scene_the_fraction_lowers_the_limit_and_cannot_raise_it():
    total = cuda.mem_get_info()[1]
    cuda.set_per_process_memory_fraction(17 * MIB / total)
    assert cuda.get_per_process_memory_fraction() == 17 * MIB / total and scribble() == 4
    cuda.set_per_process_memory_fraction(1.0)
    assert scribble() == 16


@setup(CUMOOR_DEVICE_LIMIT="16M")
def scene_running_out_is_catchable():
    seen = []
    kept = painted(1)
    torch._C._cuda_attach_out_of_memory_observer(lambda *args: seen.append(args[:3]))
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .*16.0 MiB limit"):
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


# Streams


@setup(CUMOOR_DEVICE_LIMIT="16M")
def scene_record_stream_covers_work_queued_after_it():
    side, source, result = cuda.Stream(), painted(1), empty()
    source.record_stream(side)
    with cuda.stream(side):
        stall()
        result.copy_(source)
    del source
    assert scribble(cuda.current_stream()) == 3
    side.synchronize()
    assert holds(result, 1)


@setup(CUMOOR_DEVICE_LIMIT="16M")
def scene_a_side_streams_tensor_is_safe_on_the_stream_that_drops_it():
    side, result = cuda.Stream(), empty()
    with cuda.stream(side):
        source = painted(1)
    stall()
    result.copy_(source)
    del source
    assert scribble() == 3
    assert holds(result, 1)


@setup(CUMOOR_DEVICE_LIMIT="16M")
def scene_an_external_stream_may_be_destroyed_before_its_tensors():
    handle = ctypes.c_void_p()
    check(lib.cumoor_stream_create(pool_device(), ctypes.byref(handle)))
    result, source = empty(), painted(1)
    with cuda.stream(cuda.ExternalStream(handle.value)):
        stall()
        result.copy_(source)
        del source
        with cuda.stream(cuda.default_stream()):
            [wiped(empty()) for _ in range(2)]
        assert len({wiped(empty()).data_ptr() for _ in range(20)}) <= 2
        assert cuda.memory_stats()["num_alloc_retries"] == 0
        kept = empty()
        cuda.current_stream().synchronize()
    check(lib.cumoor_stream_destroy(pool_device(), handle))
    del kept
    assert scribble() == 3 and holds(result, 1)


@setup(CUMOOR_DEVICE_LIMIT="256M", CUMOOR_HOST_SEED="1")
def scene_threads_hand_tensors_to_each_other():
    shelf, wrong = [], []

    def work(seed):
        rng, stream = random.Random(seed), cuda.Stream()
        with cuda.stream(stream):
            for _ in range(150):
                value = rng.randrange(256)
                shelf.append((painted(value, rng.choice([1, 40 * KIB, 3 * MIB])), value))
                tensor, value = shelf.pop(0)
                copy = torch.empty_like(tensor).copy_(tensor)
                del tensor
                wrong.append(not holds(copy, value))

    shelf += [(painted(0, 1), 0) for _ in range(5)]
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    shelf.clear()
    assert wrong == [False] * 600
    assert pool_used() == 0


def scene_copies_between_devices():
    there = painted(3).to(cuda.device_count() - 1, copy=True)
    there.record_stream(cuda.Stream(0))
    assert holds(there, 3) and cuda.memory_allocated(there.device) == SIZE
    del there
    assert pool_used(cuda.device_count() - 1) == 0


# Pinned memory


@setup(CUMOOR_PINNED_LIMIT="8M")
def scene_pinned_memory_waits_for_its_copy():
    source = torch.ones(SIZE, dtype=torch.uint8).pin_memory()
    assert source.is_pinned() and not torch.ones(1).is_pinned() and pool_used(None) == SIZE
    stall()
    result = source[KIB:].to("cuda", non_blocking=True)
    del source
    kept = [torch.zeros(SIZE, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
    assert holds(result, 1)
    with pytest.raises(torch.OutOfMemoryError, match="CUMOOR_PINNED_LIMIT"):
        torch.empty(1, pin_memory=True)
    stats = cuda.host_memory_stats()
    assert stats["active_bytes.current"] == stats["allocated_bytes.current"] == 2 * SIZE
    kept.clear()
    torch._C._host_emptyCache()
    cuda.reset_peak_host_memory_stats()
    assert cuda.host_memory_stats()["allocated_bytes.peak"] == 0


def scene_dataloader_workers_and_pinning():
    garbage = [painted(1), torch.ones(5).pin_memory()]
    loader = torch.utils.data.DataLoader(
        torch.arange(64).reshape(16, 4).pin_memory(),
        batch_size=2,
        num_workers=2,
        pin_memory=True,
        worker_init_fn=lambda _: garbage.clear(),
    )
    batches = [batch.cuda(non_blocking=True) for batch in loader if batch.is_pinned()]
    assert torch.cat([batch.cpu() for batch in batches]).flatten().tolist() == list(range(64))
    assert holds(garbage[0], 1)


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


# Graphs and private pools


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


# Sharing


def answer(tensors, queue):
    assert allocator.installed() and [holds(t, i + 1) for i, t in enumerate(tensors)] == [True] * 3
    for tensor in tensors:
        tensor.copy_(torch.full(tensor.shape, 9, dtype=torch.uint8))
    assert holds(queue.get(), 4)
    tensors.clear()


def scene_a_spawned_child_shares_tensors():
    context = torch.multiprocessing.get_context("spawn")
    tensors = [painted(1, 100), painted(2, KIB), painted(3, 70 * MIB)[5:]]
    queue = context.SimpleQueue()
    queue.put(painted(4))
    child = context.Process(target=answer, args=(tensors, queue))
    child.start()
    child.join()
    assert child.exitcode == 0 and all(holds(tensor, 9) for tensor in tensors)
    del tensors, child
    cuda.ipc_collect()
    assert cuda.memory_allocated() == 0


def offer(pipe, size):
    os.environ["CUMOOR_DEVICE_LIMIT"] = "256M"
    tensor = painted(1, size)
    pipe.send_bytes(ForkingPickler.dumps(tensor))
    pipe.recv()
    os._exit(0)


def offered(size):
    """A pickled tensor, and a function that ends its owner."""
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    owner = context.Process(target=offer, args=(theirs, size), daemon=True)
    owner.start()
    return ours.recv_bytes(), lambda: (ours.send(None), owner.join())


def scene_a_tensor_whose_owner_has_ended_is_an_error():
    message, end_owner = offered(SIZE)
    end_owner()
    with pytest.raises(RuntimeError, match="has ended" if FAKE else None):
        pickle.loads(message)


def scene_too_few_descriptors_are_an_error_that_loses_none():
    message, end_owner = offered(200 * MIB)
    empty()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 50, hard))
    for _ in range(3):
        with pytest.raises(RuntimeError, match="ulimit -n"):
            pickle.loads(message)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert holds(pickle.loads(message), 1)
    end_owner()
