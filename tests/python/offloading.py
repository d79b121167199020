# SPDX-License-Identifier: MIT
"""The device that offloading's scenes compute on: the GPU, or else the CPU in the host's pool."""

import contextlib
import ctypes
import gc
import os

import cumoor
import torch
from cumoor import _abi, _device
from cumoor._library import check, lib
from cumoor.torch import allocator
from cumoor.torch._reader import Reader
from cumoor.torch.offload import _card

MIB = 1 << 20
ON_GPU = os.environ.get("CUMOOR_PLATFORM") == "cuda"
DEVICE = "cuda" if ON_GPU else "cpu"
from_pool = False


class CpuCard(_card.Card):
    def stream(self):
        return 0

    def is_capturing(self):
        return False

    def lend(self, buffer, size, stream):
        storage = super().lend(buffer, size, stream)
        _abi.sync(self.pool.handle, stream)
        return storage


def pool():
    return ctypes.c_void_p(_device.Device(0).handle)


def start():
    """Tensors that are made from here on are the device's."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if ON_GPU:
        os.environ.update(CUBLAS_WORKSPACE_CONFIG=":16:8", CUBLASLT_WORKSPACE_SIZE="128")
        torch.use_deterministic_algorithms(True)
        allocator.install()
        return
    card = CpuCard(torch.device("cpu"), _device.Device(0))
    relieve = allocator.Pressure(lambda size, _: card.relieve(size))
    _card.card_of, _card.is_gpu = lambda device: card, lambda tensor: tensor.is_cpu
    allocator.install = lambda: None
    allocator.on_pressure = lambda *_: check(lib.cumoor_pressure_set(pool(), relieve, None))
    Reader.read = on_host()(Reader.read)
    _allocate_from_pool(True)


def _allocate_from_pool(on):
    global from_pool
    from_pool = on
    if not ON_GPU:
        ctypes.CDLL(os.environ["CPU_AS_GPU"]).allocate_from_pool(on)


@contextlib.contextmanager
def on_host():
    before = from_pool
    _allocate_from_pool(False)
    yield
    _allocate_from_pool(before)


def to_host(tensor):
    with on_host():
        return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


def limit(mib):
    """Beyond what is in use."""
    gc.collect()
    check(lib.cumoor_limit_set(pool(), ctypes.c_uint64(used() + int(mib * MIB))))


def used():
    return cumoor.stats()["used_bytes"]


def peak_of(work):
    """In MiB, beyond what was in use."""
    before = used()
    check(lib.cumoor_peaks_reset(pool()))
    work()
    return (cumoor.stats()["peak_used_bytes"] - before) / MIB


def growth(name, work):
    def figure():
        _abi.sync(pool(), _abi.ALL_STREAMS)
        return cumoor.stats()[name]

    before = figure()
    work()
    return figure() - before


def fetched(work):
    return growth("host_to_device_bytes", work) / MIB
