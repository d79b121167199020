# SPDX-License-Identifier: MIT
"""Tensors that are sent to other processes."""

import os
import pickle
import resource
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from cumoor.torch import allocator
from props import KIB, MIB, SIZE, empty, holds, painted
from scenes import FAKE
from torch import cuda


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
