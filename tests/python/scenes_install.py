# SPDX-License-Identifier: MIT
"""Installing the allocator, and what it refuses."""

import ctypes
import os
import subprocess
import tempfile

import pytest
import torch
from cumoor.torch import allocator
from props import ask_driver, empty, holds, painted, pool_used, scribble
from scenes import FAKE, setup
from torch import cuda


@setup(install=False)
def scene_install_starts_nothing_and_can_be_repeated():
    assert not allocator.installed()
    allocator.install()
    allocator.install()
    assert allocator.installed() and cuda.get_allocator_backend() == "cumoor"
    if FAKE:
        assert not FAKE.fake_cuda_started() & 0xFF
    else:
        assert ask_driver("cuDeviceGetCount", ctypes.c_int()) == 3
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
def scene_install_under_torch_memory_saver_is_refused():
    with tempfile.NamedTemporaryFile() as saver:
        command = ["cc", "-shared", "-xc", "-", "-o", saver.name]
        subprocess.run(command, input=b"void tms_pause(void) {}", check=True)
        ctypes.CDLL(saver.name, os.RTLD_GLOBAL)
    with pytest.raises(allocator.TooLateError, match="torch-memory-saver is preloaded"):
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
    for attempt in (
        lambda: cuda.MemPool(no_split=True),
        lambda: cuda.caching_allocator_enable(False),
    ):
        with pytest.raises(NotImplementedError, match="cumoor's allocator does not support"):
            attempt()
