# SPDX-License-Identifier: MIT
"""The Numba plug-in. Without a GPU, Numba's context is stood in for."""

import gc
import os
import pickle
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from conftest import Tool
from outside import here
from package import (
    MIB,
    ON_GPU,
    Gate,
    label,
    needs_gpu,
    new_stream,
    pose_as_gpu,
    python,
    survives_a_suspend,
    used,
)

BUILT_IN = "CUMOOR_TEST_BUILT_IN_NUMBA" in os.environ
if BUILT_IN:
    sys.meta_path[:] = [one for one in sys.meta_path if type(one).__name__ != "NumbaCudaFinder"]
cuda = pytest.importorskip("numba.cuda")

import cumoor.numba  # noqa: E402
from cumoor import _abi  # noqa: E402
from numba.cuda.cudadrv import driver  # noqa: E402


class HostContext:
    device = SimpleNamespace(id=0)


@pytest.fixture(autouse=True)
def manager(monkeypatch):
    pose_as_gpu(monkeypatch)
    cumoor.numba.install()
    if ON_GPU:
        cuda.close()
    manager = cuda.current_context().memory_manager if ON_GPU else None
    manager = manager or cumoor.numba.MemoryManager(context=HostContext())
    manager.initialize()
    gc.collect()
    yield manager
    gc.collect()
    manager.reset()


def address(memory):
    return memory.device_ctypes_pointer.value


def test_a_block_has_the_users_line(manager):
    memory, place = manager.memalloc(MIB), here()
    assert label(address(memory)) == ("", place)


def test_under_the_layer_a_tag_can_be_suspended(manager, monkeypatch):
    monkeypatch.setattr(cumoor._device, "has_layer", lambda: True)
    monkeypatch.setattr(cumoor.numba.allocator, "_shares", {})
    assert survives_a_suspend(manager.memalloc, address)


def test_without_the_layer_suspending_is_refused(manager):
    with pytest.raises(cumoor.Error, match="plain|exact"):
        survives_a_suspend(manager.memalloc, address)


def test_memory_is_reused_only_after_the_work_on_every_stream(manager):
    before, first = used(), manager.memalloc(MIB)
    ptr = address(first)
    with Gate(new_stream()):
        del first
        assert cumoor.numba.installed() and used() == before
        second = manager.memalloc(MIB)
        assert address(second) != ptr
    _abi.sync(cumoor._device.Device(0).handle, _abi.ALL_STREAMS)
    assert address(manager.memalloc(MIB)) == ptr


def test_pinned_memory_is_too(manager):
    with Gate(new_stream()):
        manager.memhostalloc(MIB)
        _abi.stats_get(None, stats := _abi.Stats())
        assert stats.pending_bytes == MIB


@needs_gpu
def test_the_driver_sees_each_array_alone():
    first, second = cuda.to_device(np.full(4, 1)), cuda.to_device(np.full(4, 2))
    assert driver.device_memory_size(first) == first.nbytes
    assert cuda.current_context().get_ipc_handle(second.gpu_data).offset == 0


@pytest.mark.skipif(not BUILT_IN, reason="numba-cuda has NVIDIA's types")
def test_an_address_has_the_type_that_numba_passes_to_the_driver(manager):
    assert type(manager.memalloc(MIB).device_pointer) is driver.drvapi.cu_device_ptr


def test_a_view_keeps_its_memory(manager):
    before = used()
    view = manager.memalloc(MIB).view(256).view(256)
    gc.collect()
    assert used() == before + MIB
    del view
    assert used() == before


def test_clean_up_can_be_deferred(manager):
    before = used()
    with manager.defer_cleanup():
        with manager.defer_cleanup():
            manager.memalloc(MIB)
        assert used() > before
    assert used() == before


def test_the_limit_shows_and_binds(manager):
    device, whole = cumoor._device.Device(0), cumoor.stats()["limit_bytes"]
    limit = _abi._checked("limit_set", _abi._handle, _abi.c_uint64)
    limit(device.handle, used() + 64 * MIB)
    try:
        for _ in range(4):
            kept = None
            kept = manager.memalloc(40 * MIB)
        assert manager.get_memory_info() == (24 * MIB, cumoor.stats()["limit_bytes"])
        with pytest.raises(driver.CudaAPIError, match="out of memory on device 0") as caught:
            manager.memalloc(kept.size)
        assert caught.value.code == 2
    finally:
        limit(device.handle, whole)


@pytest.mark.parametrize("mapped", [False, True])
def test_host_memory_is_pinned_by_cumoor(monkeypatch, manager, mapped):
    def pinned():
        _abi.stats_get(None, stats := _abi.Stats())
        return stats.used_bytes

    if not ON_GPU:
        translate = mock.Mock(side_effect=lambda *args: args[0])
        monkeypatch.setitem(vars(driver.driver), "cuMemHostGetDevicePointer", translate)
    before = pinned()
    array = np.ndarray(MIB, np.uint8, buffer=manager.memhostalloc(MIB, mapped=mapped))
    array[:] = 7
    manager.reset()
    assert pinned() == before + MIB
    del array
    manager.reset()
    assert pinned() == before


def test_closing_spares_the_primary_context():
    context = mock.Mock()
    device = SimpleNamespace(primary_context=context)
    driver.Device.reset(device)
    assert context.mock_calls == [mock.call.reset()] and device.primary_context is None


def test_it_is_refused_too_late_or_against_the_users_choice(monkeypatch):
    other = SimpleNamespace(primary_context=SimpleNamespace(memory_manager=object()))
    monkeypatch.setattr(driver.driver, "devices", {0: other})
    with pytest.raises(cumoor.Error, match="before Numba's first use"):
        cumoor.numba.install()
    monkeypatch.undo()
    script = "from numba import cuda"
    result = python(script, run=[], status=1, NUMBA_CUDA_MEMORY_MANAGER="rmm")
    assert "NUMBA_CUDA_MEMORY_MANAGER=rmm" in result.stderr and "--python off" in result.stderr


@pytest.mark.skipif(BUILT_IN, reason="this is that run")
def test_the_same_holds_for_numbas_built_in_target():
    pytest.importorskip("numba_cuda")
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    result = Tool(sys.executable).run(*arguments, status=None, CUMOOR_TEST_BUILT_IN_NUMBA=1)
    assert result.returncode == 0, result.stdout


@needs_gpu
@pytest.mark.skipif(BUILT_IN, reason="the built-in target cannot compile for CUDA 13")
def test_kernels_on_streams_and_on_mapped_memory(monkeypatch):
    # numba-cuda 0.30 cannot compile without this, which NumPy 2.5 has dropped.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)

    @cuda.jit
    def double(source, target):
        target[cuda.grid(1)] = 2 * source[cuda.grid(1)]

    values, results = np.arange(MIB), []
    for step in range(40):
        stream = cuda.stream()
        results.append(
            cuda.mapped_array(MIB, np.int64) if step % 8 == 0 else cuda.device_array_like(values)
        )
        double[MIB // 256, 256, stream](cuda.to_device(values + step, stream), results[-1])
    cuda.synchronize()
    for step, result in enumerate(results):
        found = np.asarray(result) if step % 8 == 0 else result.copy_to_host()
        np.testing.assert_array_equal(found, 2 * (values + step))


@needs_gpu
def test_the_pool_survives_closing():
    kept = cuda.to_device(np.arange(9))
    cuda.close()
    np.testing.assert_array_equal(cuda.to_device(np.ones(9)).copy_to_host(), np.ones(9))
    np.testing.assert_array_equal(kept.copy_to_host(), np.arange(9))


@needs_gpu
@pytest.mark.skipif(BUILT_IN, reason="the other process would use numba-cuda")
def test_another_process_opens_an_ipc_handle():
    arrays = [cuda.to_device(np.arange(100) * factor) for factor in (1, 3)]
    script = f"""
        import pickle
        with pickle.loads({pickle.dumps(arrays[1][10:].get_ipc_handle())}) as array:
            print(array.copy_to_host()[:2])
    """
    assert python(script).stdout == "[30 33]\n"
