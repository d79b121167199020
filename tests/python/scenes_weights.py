# SPDX-License-Identifier: MIT
"""offload_weights() with real kernels: the same bits as on the device, in less room."""

import copy
import gc
import io
import tempfile
import weakref

import cumoor
import offloading
import pytest
import safetensors.torch
import torch
from accelerate import init_empty_weights
from cumoor.torch import load_model, offload_weights, save_model, save_state
from offloading import DEVICE, MIB, fetched, growth, limit, on_host, to_host, used
from peft import LoraConfig, get_peft_model
from scenes import setup
from torch import nn
from transformers import LlamaForCausalLM, MixtralForCausalLM

WIDTH = 512  # so that a square of floats has 1 MiB
scene = setup(install=False)


def chain(count=24):
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(count)))


def language_model(kind=LlamaForCausalLM, **more):
    shape = {"hidden_size": WIDTH, "intermediate_size": 1024, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    return kind(kind.config_class(vocab_size=1024, **shape, **heads, **more)).eval()


def made(build=chain):
    offloading.start()
    with on_host():
        return build()


def rows(count=2):
    return torch.linspace(-1, 1, count * WIDTH, device=DEVICE).view(count, WIDTH)


def tokens():
    return torch.arange(12, device=DEVICE).view(2, 6)


def unlimited(model, work):
    """What `work` gives with a copy of the model on the device."""
    return to_host(work(copy.deepcopy(model).to(DEVICE)))


def offloaded(model, mib, *path, **options):
    limit(mib)
    return offload_weights(model, *path, device=DEVICE, **options)


def agrees(result, expected):
    return torch.equal(to_host(result), expected)


@torch.no_grad()
def forward(model):
    return model(rows())


def generate(model):
    options = {"do_sample": False, "max_new_tokens": 4, "pad_token_id": 0, "output_logits": True}
    output = model.generate(input_ids=tokens(), return_dict_in_generate=True, **options)
    return torch.stack(output.logits)


@scene
def scene_only_what_cannot_stay_is_moved_and_the_pool_is_left_alone():
    model = made()
    expected = unlimited(model, forward)
    offloaded(model, 16)
    for _ in range(4):
        assert agrees(forward(model), expected)
    assert 8 <= fetched(lambda: forward(model)) <= 14
    assert growth("driver_calls", lambda: forward(model)) == 0
    assert cumoor.stats()["failures"] == 0


@scene
def scene_a_model_that_fits_moves_nothing_and_runs_on_plain_tensors():
    model, seen = made(), []
    expected = unlimited(model, forward)
    offloaded(model, 32)
    model[3].register_forward_hook(lambda layer, *_: seen.append(type(layer.weight).__name__))
    assert fetched(lambda: [forward(model) for _ in range(3)]) == 0
    assert seen[-1] == "Alias" and agrees(forward(model), expected)


@scene
def scene_weights_make_way_for_a_large_input_and_come_back():
    model = made(lambda: chain(32))

    @torch.no_grad()
    def large(model):
        return model(rows(2048))[-1]

    expected = {work: unlimited(model, work) for work in (forward, large)}
    offloaded(model, 38)
    for work in (forward, forward, large) * 2:
        assert agrees(work(model), expected[work])
    assert fetched(lambda: forward(model)) > 0
    forward(model)
    assert fetched(lambda: forward(model)) == 0


class Shuffled(nn.Module):
    """It reaches its layers' weights without calling the layers."""

    def __init__(self):
        super().__init__()
        self.layers, self.order = nn.ModuleList(chain()), range(24)
        self.register_buffer("table", torch.randn(WIDTH, WIDTH) / 20)
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        for i in self.order:
            x = torch.tanh(x @ self.layers[i].weight.T[:, :].reshape(WIDTH, -1) * self.scale)
        return x @ (self.table + torch.cat([self.layers[i].weight[:256] for i in (0, 5)]))


@scene
def scene_a_change_of_order_is_right_at_once_and_soon_learned():
    model = made(Shuffled)
    orders = [range(24), [3, 3, 20, 1, 3, 7], range(23, -1, -1)]
    expected = []
    for model.order in orders:
        expected.append(unlimited(model, forward))
    offloaded(model, 18)
    for model.order, result in zip(orders, expected, strict=True):
        for mode in (torch.no_grad, torch.inference_mode) * 3:
            with mode():
                assert agrees(model(rows()), result)
    assert fetched(lambda: forward(model)) <= 20


def generates_the_same(model, mib):
    expected = unlimited(model, generate)
    offloaded(model, mib)
    assert agrees(generate(model), expected)
    with torch.inference_mode():
        assert agrees(generate(model), expected)


@scene
def scene_a_llama_with_tied_weights_generates():
    model = made(lambda: language_model(tie_word_embeddings=True))
    generates_the_same(model, 16)
    assert model.lm_head.weight is model.model.embed_tokens.weight


@scene
def scene_autocast_keeps_no_copies_of_the_weights():
    @torch.autocast(DEVICE, torch.bfloat16)
    def work(model):
        return torch.cat([forward(model) for _ in range(4)])

    model = made(lambda: chain(32))
    expected = unlimited(model, work)
    assert agrees(work(offloaded(model, 12)), expected) and torch.is_autocast_cache_enabled()


@scene
def scene_a_mixture_of_experts_generates():
    more = {"num_local_experts": 3, "experts_implementation": "eager"}
    generates_the_same(made(lambda: language_model(MixtralForCausalLM, **more)), 56)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts, self.turn = nn.ModuleList(chain()), 0

    def forward(self, x):
        """Six are always used, and one of the others."""
        self.turn += 1
        for i in (*range(18, 24), self.turn * 7 % 18):
            x = self.experts[i](x)
        return x


@scene
def scene_the_experts_that_are_used_most_stay():
    model = offloaded(made(Experts), 12)
    for _ in range(12):
        forward(model)
    assert fetched(lambda: [forward(model) for _ in range(6)]) <= 6


@setup(install=False, CUMOOR_PINNED_LIMIT="64M")
def scene_past_the_pinned_limit_a_model_on_the_meta_device_runs_from_its_file():
    model = made(lambda: language_model(tie_word_embeddings=True))
    expected = unlimited(model, generate)
    with tempfile.TemporaryDirectory() as folder:
        with on_host():
            save_model(model, f"{folder}/model.safetensors")
            with init_empty_weights():
                empty = language_model(tie_word_embeddings=True)
            empty.tie_weights()
        offloaded(empty, 16, folder)
        assert growth("file_to_device_bytes", lambda: generate(empty)) > 100 * MIB
        assert agrees(generate(empty), expected)
        for name, tensor in empty.state_dict().items():
            assert agrees(tensor, model.state_dict()[name]), name


def train(model, steps=3):
    optimizer = torch.optim.SGD([one for one in model.parameters() if one.requires_grad], lr=0.1)
    losses = []
    for _ in range(steps):
        losses.append(model(input_ids=tokens(), labels=tokens()).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses)


def with_lora(model):
    torch.manual_seed(1)
    return get_peft_model(model, LoraConfig(target_modules=["q_proj", "down_proj"]))


@scene
def scene_lora_trains_and_merges():
    def work(model):
        losses = train(model := with_lora(model))
        return torch.cat([losses, generate(model.merge_and_unload()).flatten()])

    model = made(language_model)
    expected = unlimited(model, work)
    assert agrees(work(offloaded(model, 24)), expected)


@scene
def scene_lora_trains_with_gradient_checkpoints():
    model = made(lambda: with_lora(language_model()))
    model.gradient_checkpointing_enable({"use_reentrant": False})
    expected = unlimited(model.train(), train)
    assert agrees(train(offloaded(model, 20)), expected)


@scene
def scene_weights_that_are_trained_keep_their_updates():
    def work(model):
        for _ in range(2):
            for layer in model:
                layer.weight.register_post_accumulate_grad_hook(descend)
            model(rows()).square().sum().backward()
        return forward(model)

    def descend(weight):
        if weight.grad is not None:
            weight.data.sub_(weight.grad, alpha=0.5)
            weight.grad = None

    model = made(lambda: chain(12))
    expected = unlimited(model, work)
    assert agrees(work(offloaded(model, 10)), expected)


class Decaying(nn.Sequential):
    calls = 0

    def forward(self, x):
        self.calls += 1
        for layer in self if self.calls == 4 else ():
            layer.weight.data.mul_(0.5)
        return super().forward(x)


@scene
def scene_writes_within_a_pass_survive_a_shortage():
    def work(model):
        for _ in range(4):
            forward(model)
        torch.empty(12 * MIB, dtype=torch.uint8, device=DEVICE)
        return forward(model)

    model = made(lambda: Decaying(*chain()))
    expected = unlimited(model, work)
    assert agrees(work(offloaded(model, 20)), expected)


@scene
def scene_the_state_is_whole_and_can_be_replaced():
    model = made()
    with on_host():
        other, before = chain(), copy.deepcopy(model.state_dict())
    first, second = unlimited(model, forward), unlimited(other, forward)
    offloaded(model, 16)
    forward(model), forward(model)
    with on_host():
        saved = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
        torch.save(model[2].state_dict(), file := io.BytesIO())
        part = torch.load(io.BytesIO(file.getvalue()))
    assert all(torch.equal(saved[name], before[name]) for name in before)
    assert agrees(part["weight"], before["2.weight"])
    model.load_state_dict(other.state_dict())
    assert agrees(forward(model), second)
    for name, tensor in model.state_dict().items():
        (tensor.data if "1" in name else tensor).copy_(before[name])
    with torch.device("meta"):
        twin = chain()
    twin.load_state_dict(model.state_dict(), assign=True)
    assert agrees(twin[1].weight, before["1.weight"])
    with tempfile.NamedTemporaryFile() as file:
        save_state({"weight": model.state_dict()["1.weight"]}, file.name)
        with on_host():
            weight = safetensors.torch.load_file(file.name)["weight"]
        assert agrees(weight, before["1.weight"])
    assert agrees(forward(model), first) and agrees(forward(model), first)
    with tempfile.NamedTemporaryFile() as file:
        with on_host():
            save_model(other, file.name)
        load_model(model, file.name)
    assert agrees(forward(model), second)


@scene
def scene_compiled_code_runs_and_trains_within_the_limit():
    def work(model):
        x = rows().requires_grad_()
        backend = "inductor" if offloading.ON_GPU else "aot_eager"
        compiled = torch.compile(model, backend=backend, fullgraph=True)
        for _ in range(3):
            (result := compiled(x)).sum().backward()
        return torch.cat([result, x.grad, forward(compiled)])

    model = made(lambda: chain(20).requires_grad_(False))
    expected = unlimited(model, work)
    torch.compiler.reset()
    torch.testing.assert_close(to_host(work(offloaded(model, 14))), expected)


@scene
def scene_a_forward_that_is_compiled_after_some_passes_is_not_compiled_again_and_again():
    def backend(graph, _):
        graphs.append(graph)
        return graph

    model, graphs = made(lambda: chain(8)), []
    expected = unlimited(model, forward)
    offloaded(model, 7)
    forward(model), forward(model)
    model.forward = torch.compile(model.forward, backend=backend, fullgraph=True)
    assert all(agrees(forward(model), expected) for _ in range(4)) and len(graphs) <= 2


@scene
def scene_later_passes_can_be_mapped_and_can_copy_their_weights():
    def check_copies(layer, *_):
        torch.save(layer.weight, file := io.BytesIO())
        for one in copy.deepcopy(layer.weight), torch.load(io.BytesIO(file.getvalue())):
            assert type(one) is nn.Parameter and torch.equal(one.to(DEVICE), layer.weight)

    def mapped(model):
        return forward(torch.vmap(model))

    small, large = made(lambda: (chain(1), chain(8)))
    expected = unlimited(large, mapped)
    offloaded(small, 16)[0].register_forward_hook(check_copies)
    forward(small), forward(small)
    offloaded(large, 6)
    assert all(agrees(mapped(large), expected) for _ in range(4))


class Adapting(nn.Sequential):
    def forward(self, x):
        with torch.enable_grad():
            super().forward(x).sum().backward()
        return self[0].weight.grad


@scene
def scene_a_pass_that_turns_gradients_on_leaves_them_with_the_parameters():
    model = made(lambda: Adapting(*chain(2)))
    expected = unlimited(model, forward)
    offloaded(model, 16)
    for _ in range(3):
        model.zero_grad()
        assert agrees(forward(model), expected) and agrees(model[0].weight.grad, expected)


@scene
def scene_an_optimizer_that_is_made_after_an_interrupt_trains():
    def interrupt(*_):
        raise KeyboardInterrupt

    def work(model):
        forward(model), forward(model)
        with model[1].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
            forward(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            model(rows()).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return forward(model)

    model = made(lambda: chain(2))
    expected = unlimited(model, work)
    assert agrees(work(offloaded(model, 16)), expected)


@scene
def scene_a_weight_makes_way_while_another_threads_operation_has_its_bytes():
    model = made(lambda: chain(8))
    expected = unlimited(model, forward)
    sources = [layer.weight.source() for layer in offloaded(model, 12)]
    in_use = [source.streamer.use(source.weight, False) for source in sources[:4]]
    sources[0].streamer.make_room(8 * MIB)
    del in_use
    assert agrees(forward(model), expected)


@scene
def scene_two_models_take_turns_and_leave_nothing_behind():
    models = made(lambda: [chain(12), chain(12)])
    expected = [unlimited(model, forward) for model in models]
    limit(18)
    before = used()
    for i in 0, 1:
        offload_weights(models[i], device=DEVICE)
    for i in 0, 1, 0:
        for _ in range(4):
            assert agrees(forward(models[i]), expected[i])
        assert fetched(lambda i=i: forward(models[i])) == 0
    gc.disable()
    models.clear()
    assert used() == before


@scene
def scene_to_keeps_it_offloaded_or_makes_it_plain():
    model = made(lambda: chain(4))
    expected = unlimited(model, forward)
    offloaded(model, 32).to(DEVICE)
    assert "offloaded" in repr(model[0].weight) and agrees(forward(model), expected)
    row = model[0].weight[0]
    assert f"{row[1]:.4f}" == f"{row.tolist()[1]:.4f}"
    del row
    before = used()
    model.bfloat16()
    assert type(model[0].weight) is nn.Parameter and used() < before - MIB


@scene
def scene_writes_through_older_references_do_not_reach_it():
    model = made(lambda: nn.Sequential(*chain(6), Shuffled()))
    array = model[1].weight.detach().numpy().copy()
    model[1].weight.data = torch.from_numpy(array)
    expected, state, table = unlimited(model, forward), model.state_dict(), model[6].table
    offloaded(model, 16)
    array[:] = 0
    for tensor in table, *(one for one in state.values() if one.nbytes >= MIB):
        tensor.zero_()
    assert agrees(forward(model), expected) and agrees(forward(model), expected)


@scene
def scene_parameters_keep_their_optimizer_gradients_hooks_and_attributes():
    def work(move):
        with on_host():
            model, calls = copy.deepcopy(original), []
            weight, optimizer = model[0].weight, torch.optim.SGD(model.parameters(), lr=0.1)
            (older := model(torch.ones(WIDTH)).sum()).backward(retain_graph=True)
        weight.note, reference = "kept", weakref.ref(weight)
        weight.register_hook(lambda gradient: gradient * 2)
        weight.register_post_accumulate_grad_hook(lambda one: calls.append(one is reference()))
        move(model)
        for _ in range(2):
            model(rows()).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        assert model[0].weight is weight and weight.note == "kept" and calls == [True, True]
        return to_host(forward(model)), older

    original = made(lambda: chain(2))
    expected = work(lambda model: model.to(DEVICE))[0]
    result, older = work(lambda model: offloaded(model, 16))
    assert torch.equal(result, expected)
    with pytest.raises(cumoor.Error, match="between a forward pass and its backward pass"):
        older.backward()


@scene
def scene_a_model_from_inference_mode_or_that_was_compiled_is_taken():
    offloading.start()
    for mode in torch.inference_mode, torch.no_grad:
        with mode():
            with on_host():
                model = chain(8)
                torch.compile(model, backend="aot_eager")(torch.ones(WIDTH))
            expected = unlimited(model, forward)
            offloaded(model, 16)
            assert agrees(forward(model), expected) and agrees(forward(model), expected)


@scene
def scene_another_to_leaves_its_parameters_as_they_are():
    model = offloaded(made(lambda: chain(2)), 16)
    model[0].weight.register_hook(torch.zeros_like)
    model[0].weight.note = "kept"
    model.to(DEVICE)
    model(rows()).sum().backward()
    assert not model[0].weight.grad.any() and model[0].weight.note == "kept"
    loss = model(rows()).sum()
    model[1].to(DEVICE)
    loss.backward()
    torch.save(model[1], file := io.BytesIO())
    for other in (
        copy.deepcopy(model[1]),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert other.double().weight.dtype == torch.float64
    assert model[1].weight.dtype == torch.float32


@scene
def scene_it_is_converted_whole_while_a_graph_is_alive():
    model = offloaded(made(lambda: chain(3)), 32)
    (loss := model(rows()).sum()).backward(retain_graph=True)
    gradient = model[2].weight.grad.bfloat16()
    model.bfloat16()
    assert {(type(one), one.dtype, one.grad.dtype) for one in model.parameters()} == {
        (nn.Parameter, torch.bfloat16, torch.bfloat16)
    }
    assert torch.equal(model[2].weight.grad, gradient) and loss.grad_fn


@scene
def scene_other_data_takes_a_weights_place():
    model = offloaded(made(lambda: chain(4)), 32)
    forward(model), forward(model)
    before = model[3].weight.data
    model[3].weight.data = torch.zeros_like(before)
    assert torch.equal(forward(model)[0], model[3].bias) and before.any()


@scene
def scene_mistakes_are_named_and_change_nothing():
    model = made(lambda: nn.Sequential(*chain(2), nn.Linear(WIDTH, 16 * WIDTH)))
    with pytest.raises(torch.OutOfMemoryError, match=r'"2\.weight" has 16\.0 MiB'):
        offloaded(model, 12)
    with pytest.raises(cumoor.Error, match='no weight in "head"'):
        offloaded(model, 24, resident=["head"])
    assert type(model[0].weight) is nn.Parameter
    with torch.device("meta"):
        empty = Shuffled()
    with pytest.raises(cumoor.Error, match=r"(?s)give the path.*buffer \"scale\" is on the meta"):
        offloaded(empty, 24)
    with tempfile.NamedTemporaryFile() as file, torch.device("meta"):
        save_model(model, file.name)
        with pytest.raises(cumoor.Error, match=r"(?s)mismatch for 2\.w.*\"3\.weight\" is not in"):
            offloaded(chain(4), 24, file.name)
        with pytest.raises(cumoor.Error, match=r'the file has "2\.'):
            offloaded(chain(2), 24, file.name)
    offloaded(model, 24, resident=["1"])
    assert model[1].weight.data_ptr()
    with pytest.raises(cumoor.Error, match=r'"0\.weight" is offloaded, so it has no address'):
        model[0].weight.data_ptr()
    with pytest.raises(cumoor.Error, match="offloaded already"):
        offload_weights(model, device=DEVICE)
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(model)
    _kept = torch.empty(12 * MIB, dtype=torch.uint8, device=DEVICE)
    with pytest.raises(torch.OutOfMemoryError, match=r'"2\.weight" does not fit'):
        forward(model)
    del _kept
    assert forward(model).isfinite().all()
