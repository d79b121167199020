# SPDX-License-Identifier: MIT
"""Offloading beside the allocator and its streams. The models only copy, so the fake runs them."""

import cumoor
import pytest
import torch
from cumoor.torch import offload_activations, offload_weights
from props import MIB, SIZE, empty, holds, painted, scribble, stall
from scenes import setup
from torch import cuda, nn


class Copier(nn.Module):
    def __init__(self, count):
        super().__init__()
        for i in range(count):
            self.register_buffer(f"w{i}", torch.full((SIZE,), i, dtype=torch.uint8))

    def forward(self, result):
        for part, weight in zip(result, self.buffers(), strict=True):
            part.copy_(weight[-64:])
        return result


def copies_right(model, count):
    result = empty((count, 64))
    stall()
    return model(result)


def is_counting(result):
    return all(holds(part, i) for i, part in enumerate(result))


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, value, found):
        ctx.save_for_backward(painted(value))
        ctx.value, ctx.found = value, found
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx, gradient):
        ctx.found.append(holds(ctx.saved_tensors[0], ctx.value))
        return gradient, None, None


def step(count):
    found, start = [], torch.empty(1, device="cuda", requires_grad=True)
    x = start
    for value in range(count):
        x = Saving.apply(x, value, found)
    torch.autograd.grad(x, start, torch.empty_like(x))
    return found == [True] * count


@setup(CUMOOR_DEVICE_LIMIT="40M")
def scene_streamed_weights_wait_for_lagging_streams():
    model, results = offload_weights(Copier(16)), []
    with torch.no_grad():
        for stream in cuda.current_stream(), cuda.Stream(), cuda.Stream():
            with cuda.stream(stream):
                results.append(copies_right(model, 16))
        assert scribble() >= 8
        results.append(copies_right(model, 16))
    cuda.synchronize()
    assert all(map(is_counting, results))


@setup(CUMOOR_DEVICE_LIMIT="40M")
def scene_a_dropped_models_memory_waits_for_its_stream():
    model = offload_weights(Copier(4))
    with torch.no_grad(), cuda.stream(cuda.Stream()):
        results = [copies_right(model, 4) for _ in range(2)]
    del model
    scribble()
    cuda.synchronize()
    assert all(map(is_counting, results))


@setup(CUMOOR_DEVICE_LIMIT="40M")
def scene_a_graph_keeps_resident_weights_and_refuses_streamed_ones():
    model, result, graph = offload_weights(Copier(4)), empty((4, 64)), cuda.CUDAGraph()
    with torch.no_grad(), cuda.graph(graph):
        model(result)
    assert scribble() <= 6
    graph.replay()
    assert is_counting(result)
    large, result = offload_weights(Copier(16)), empty((16, 64))
    with pytest.raises(cumoor.Error, match="cannot be captured"), cuda.graph(cuda.CUDAGraph()):
        large(result)
    assert is_counting(large(result))


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_the_message_suggests_what_would_help():
    with pytest.raises(torch.OutOfMemoryError, match=r"offload_weights"):
        _ = [empty() for _ in range(9)]
    with pytest.raises(torch.OutOfMemoryError) as too_large:
        empty(64 * MIB)
    assert "offload" not in str(too_large.value)
    with pytest.raises(torch.OutOfMemoryError, match="--offload-activations"):
        step(12)


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_saved_tensors_leave_and_return():
    for stream in cuda.current_stream(), cuda.Stream(), cuda.Stream():
        with cuda.stream(stream), offload_activations():
            assert step(16)
    assert cuda.memory_allocated() < SIZE


@setup(CUMOOR_DEVICE_LIMIT="32M")
def scene_a_saved_tensor_outlasts_another_streams_reads():
    class ReadLate(Saving):
        @staticmethod
        def forward(ctx, x, value, found):
            ctx.save_for_backward(saved := painted(value))
            side.wait_stream(cuda.current_stream())
            with cuda.stream(side):
                stall()
                seen.copy_(saved[:64])
            return torch.empty_like(x)

    side, seen = cuda.Stream(), empty(64)
    for _ in range(2):
        with offload_activations():
            assert step(16)
    with offload_activations():
        x = ReadLate.apply(torch.empty(1, device="cuda", requires_grad=True), 99, None)
        for value in range(15):
            x = Saving.apply(x, value, None)
    cuda.synchronize()
    assert holds(seen, 99)
