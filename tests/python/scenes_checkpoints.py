# SPDX-License-Identifier: MIT
"""Checkpoints of tensors on the GPU, in the order of a stream that is running late."""

import tempfile
import warnings

import torch
from props import SIZE, holds, painted, pool_used, stall, wiped
from scenes import setup
from torch import cuda


def scene_checkpoints_follow_the_current_stream():
    import torch.distributed.checkpoint as dcp
    from cumoor.torch import load_state, save_state, save_state_async
    from cumoor.torch.distributed import CheckpointReader, CheckpointWriter

    def late():
        """It holds zeros only once the stream has caught up."""
        state = {"late": painted(1), "kept": painted(2), "host": torch.ones(3), "step": 4}
        stall()
        wiped(state["late"])
        return state

    def check(state):
        assert holds(state["late"], 0) and holds(state["kept"], 2) and holds(state["host"], 1)
        assert state["kept"].is_cuda and state["host"].is_cpu and state["step"] == 4

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, cuda.stream(cuda.Stream()):
        for save in save_state, save_state_async:
            pending = save(state := late(), f"{folder}/state")
            wiped(state["kept"])
            if pending:
                pending.wait()
            check(load_state(f"{folder}/state", "cuda"))
            assert load_state(f"{folder}/state")["kept"].is_cpu

        for save in dcp.save, dcp.async_save:
            pending = save(state := late(), storage_writer=CheckpointWriter(f"{folder}/dcp"))
            with cuda.stream(cuda.Stream()):
                wiped(state["kept"])
            if save is dcp.async_save:
                pending.result()
            cuda.synchronize()
            state = {"late": painted(5), "kept": painted(5), "host": torch.zeros(3), "step": 0}
            stall()
            wiped(state["kept"])
            dcp.load(state, storage_reader=CheckpointReader(f"{folder}/dcp"))
            check(state)


@setup(CUMOOR_PINNED_LIMIT="64M")
def scene_a_state_larger_than_the_pinned_limit_leaves_room_for_batches():
    from cumoor.torch.distributed import CheckpointStager

    staged = CheckpointStager().stage({at: painted(at) for at in range(20)})
    assert all(tensor.is_cpu and holds(tensor, at) for at, tensor in staged.items())
    assert pool_used(None) >= 12 * SIZE
    torch.empty(SIZE, dtype=torch.uint8, pin_memory=True)
