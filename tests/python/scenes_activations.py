# SPDX-License-Identifier: MIT
"""offload_activations() with real kernels: the same gradients, in less room."""

import copy
import itertools

import cumoor
import offloading
import pytest
import torch
from cumoor.torch import offload_activations, offload_weights
from cumoor.torch.offload import activations
from offloading import DEVICE, MIB, growth, limit, on_host, peak_of, to_host, used
from scenes import setup
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2LMHeadModel

WIDTH, ROWS = 32, 8192  # an activation has 1 MiB
scene = setup(install=False)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, None)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class Block(nn.Linear):
    """It saves an output that was written in place, two views of it, and by its own function."""

    def forward(self, x):
        left, right = super().forward(x).tanh_().chunk(2, 1)
        return x + Cube.apply((left * right).repeat(1, 2))


def network():
    offloading.start()
    return nn.Sequential(*(Block(WIDTH, WIDTH) for _ in range(16))).to(DEVICE)


def step(model, rows=ROWS, run=None):
    model.zero_grad()
    x = torch.linspace(-1, 1, rows * WIDTH, device=DEVICE).view(rows, WIDTH)
    (run or model)(x).square().mean().backward()
    return to_host(torch.cat([one.grad.flatten() for one in model.parameters()]))


def moved_out(work):
    return growth("device_to_host_bytes", work) / MIB


def hooks():
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


@scene
def scene_a_job_that_fits_moves_nothing_and_has_no_hooks():
    model = network()
    limit(1.2 * peak_of(lambda: step(model)))
    with offload_activations():
        assert moved_out(lambda: [step(model) for _ in range(2)]) < 1
        assert not hooks() and not nn.modules.module._global_forward_pre_hooks


@scene
def scene_only_as_much_moves_as_the_limit_requires():
    model = network()
    expected, peak = step(model), peak_of(lambda: step(model))
    limit(peak - 12)
    with pytest.raises(torch.OutOfMemoryError):
        step(model)
    limit(peak - 12)
    before, failures = used(), cumoor.stats()["failures"]
    with offload_activations():
        for _ in range(4):
            assert torch.equal(step(model), expected)
        assert 12 <= moved_out(lambda: step(model)) <= 20
        assert offloading.fetched(lambda: step(model)) <= 20
        assert moved_out(lambda: step(model, ROWS // 2)) < 1
    model.zero_grad()
    assert not hooks() and used() == before
    assert cumoor.stats()["failures"] == failures


@scene
def scene_later_steps_move_theirs_early_even_at_a_new_size():
    model = network()
    expected = step(model, ROWS * 5 // 4)
    limit(peak_of(lambda: step(model)) / 1.5)
    shortages = []
    for rows in ROWS, ROWS, ROWS, ROWS * 5 // 4:
        with offload_activations():
            gradients = step(model, rows)
        shortages += [keeper.step.ran_short for keeper in activations._keepers.values()]
    assert shortages == [True, True, False, False] and torch.equal(gradients, expected)


@scene
def scene_a_shortage_that_comes_only_in_the_backward_pass_is_met():
    def run(x):
        result = model(x)
        result.register_hook(lambda gradient: gradient.repeat(12, 1)[:ROWS].clone())
        return result

    model = network()
    expected = step(model, run=run)
    limit(peak_of(lambda: step(model)))
    activations.install()
    for _ in range(3):
        assert torch.equal(step(model, run=run), expected)
    assert not any(keeper.step.ran_short for keeper in activations._keepers.values())


@scene
def scene_hooks_rest_once_enough_has_left_and_return_for_the_next_step():
    def hooked_layers(work):
        found.clear()
        work()
        return sum(found)

    def dropped():
        model(torch.ones(ROWS, WIDTH, device=DEVICE))

    model, found = network(), []
    for layer in model:
        layer.register_forward_pre_hook(lambda *_: found.append(bool(hooks())))
    expected = step(model)
    limit(peak_of(lambda: step(model)) - 6)
    with offload_activations():
        for _ in range(3):
            step(model)
        limit(peak_of(lambda: step(model)) * 2)
        for work in dropped, lambda: step(model), dropped:
            assert 0 < hooked_layers(work) < 4
        assert torch.equal(step(model), expected)
    assert not hooks() and not nn.modules.module._global_forward_pre_hooks


@scene
def scene_checkpoints_retained_graphs_and_second_derivatives_agree():
    def run(x):
        x = checkpoint(model[:2], x.requires_grad_(), use_reentrant=False)
        result = model[4:](checkpoint(model[2:4], x, use_reentrant=False))
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return result + slope

    model = network()
    expected = step(model, run=run)
    limit(peak_of(lambda: step(model, run=run)) / 2)
    with offload_activations():
        for _ in range(3):
            assert torch.equal(step(model, run=run), expected)


def trains_the_same(model, loss):
    def gradients():
        torch.manual_seed(1)
        model.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=offloading.ON_GPU):
            result = loss()
        result.backward()
        return [to_host(one.grad) for one in model.parameters()]

    expected = gradients()
    model.zero_grad()
    limit(peak_of(gradients) / 1.3)
    with offload_activations():
        for _ in range(3):
            assert all(map(torch.equal, gradients(), expected))


@scene
def scene_a_convolutional_network_trains():
    offloading.start()
    layers = ([nn.Conv2d(4, 4, 3, 1, 1), nn.BatchNorm2d(4), nn.ReLU(True)] for _ in range(12))
    model = nn.Sequential(*itertools.chain(*layers)).to(DEVICE)
    trains_the_same(model, lambda: model(torch.randn(8, 4, 128, 128, device=DEVICE)).mean())


@scene
def scene_gpt2_trains():
    offloading.start()
    config = GPT2Config(
        vocab_size=64, n_embd=64, n_layer=6, n_head=1, eos_token_id=0, bos_token_id=0
    )
    model = GPT2LMHeadModel(config).to(DEVICE)
    tokens = torch.randint(64, (64, 32), device=DEVICE)
    trains_the_same(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


@scene
def scene_a_write_to_a_saved_tensor_is_still_an_error():
    def run(x):
        saved = model[0](x).exp()
        later = saved.sin()
        saved.mul_(2)
        del saved
        return model[1:](later)

    model = network()
    limit(peak_of(lambda: step(model)) / 2)
    with offload_activations():
        for _ in range(3):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                step(model, run=run)


@setup(install=False, CUMOOR_PINNED_LIMIT="4M")
def scene_with_no_pinned_room_the_step_fails_and_says_why():
    model = network()
    expected = step(model, ROWS // 4)
    limit(peak_of(lambda: step(model)) / 2)
    with offload_activations():
        with pytest.warns(match="CUMOOR_PINNED_LIMIT"), pytest.raises(torch.OutOfMemoryError):
            step(model)
        assert torch.equal(step(model, ROWS // 4), expected)


@scene
def scene_weights_and_activations_share_a_limit():
    def gradient(model):
        x = torch.linspace(-1, 1, 512 * 512, device=DEVICE).view(512, 512).requires_grad_()
        model(x).sum().backward()
        return to_host(x.grad)

    offloading.start()
    with on_host():
        layers = (one for _ in range(16) for one in (nn.Linear(512, 512), nn.Tanh()))
        model = nn.Sequential(*layers).requires_grad_(False)
    expected = gradient(copy.deepcopy(model).to(DEVICE))
    limit(14)
    offload_weights(model, device=DEVICE)
    with offload_activations():
        for _ in range(3):
            assert torch.equal(gradient(model), expected)
