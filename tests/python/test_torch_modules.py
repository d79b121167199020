# SPDX-License-Identifier: MIT
"""cumoor.torch's load_model() and save_model(), against safetensors' own."""

import pytest
from package import needs_gpu

torch = pytest.importorskip("torch")

import cumoor  # noqa: E402
import cumoor.torch as ours  # noqa: E402
import safetensors.torch as reference  # noqa: E402
from torch_files import assert_same  # noqa: E402

pytest_plugins = ["torch_files"]
pytestmark = pytest.mark.usefixtures("tensors")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(512, 256)
        self.head = torch.nn.Linear(256, 512)
        self.head.weight = self.embed.weight
        self.conv = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.norm = torch.nn.BatchNorm1d(5)
        self.note = torch.randn(2)

    def get_extra_state(self):
        return self.note.clone()

    def set_extra_state(self, state):
        self.note = state.clone()


def state_of(model):
    return {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("save", [ours.save_model, reference.save_model])
def test_a_module_loads_in_place(device, dtype, save):
    source, model = Net(), Net().to(device, dtype)
    save(source, "net")
    places = [parameter.data_ptr() for parameter in model.parameters()]
    assert ours.load_model(model, "net") == ([], [])
    assert_same(state_of(model), state_of(source.to(dtype)))
    assert places == [parameter.data_ptr() for parameter in model.parameters()]
    assert model.head.weight is model.embed.weight


def test_safetensors_loads_a_saved_module(device):
    source, model = Net().to(device), Net()
    ours.save_model(source, "net", {"step": "3"})
    reference.load_model(model, "net")
    assert_same(state_of(model), state_of(source))
    assert ours.safe_open("net").metadata() == {"head.weight": "embed.weight", "step": "3"}


def test_autograd_notices_a_load_in_place(device):
    model = torch.nn.Linear(4, 4).to(device)
    ours.save_model(model, "net")
    loss = model(torch.ones(4, device=device, requires_grad=True)).sum()
    ours.load_model(model, "net")
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_module_that_does_not_match_is_left_alone(device):
    model = torch.nn.Linear(4, 4).to(device)
    before = state_of(model)
    reference.save_file({"weight": torch.ones(4, 4), "other": torch.ones(1)}, "names")
    reference.save_file({"weight": torch.ones(4, 4), "bias": torch.ones(5)}, "shapes")
    with pytest.raises(RuntimeError, match='Missing .*: "bias"\n *Unexpected .*: "other"'):
        ours.load_model(model, "names")
    with pytest.raises(RuntimeError, match=r"mismatch for bias: it is \[4\] here, and \[5\]"):
        ours.load_model(model, "shapes", strict=False)
    assert_same(state_of(model), before)
    assert ours.load_model(model, "names", strict=False) == (["bias"], ["other"])
    assert_same(state_of(model), {**before, "weight": torch.ones(4, 4)})
    with pytest.raises(RuntimeError, match="to_empty"):
        ours.load_model(model.to("meta"), "names", strict=False)


def test_a_weight_loads_though_a_hook_gives_it_another_name(device):
    def alias(module, state, prefix, _):
        state["alias"] = state["weight"].detach()

    source, model = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4).to(device)
    for module in (source, model):
        module.register_state_dict_post_hook(alias)
    ours.save_file(source.state_dict(), "net")
    ours.load_model(model, "net")
    assert_same(state_of(model), state_of(source))


def tied_pair(device, part=False):
    pair = torch.nn.ParameterDict({"a": torch.nn.Parameter(torch.randn(4, 4, device=device))})
    pair["b"] = torch.nn.Parameter(pair["a"].data[1:3]) if part else pair["a"]
    return pair


@pytest.mark.parametrize("part", [False, True])
def test_tied_weights_that_were_stored_apart_are_refused_unless_they_agree(device, part):
    model, other, source = tied_pair(device, part), tied_pair("cpu", part), tied_pair("cpu", part)
    before = state_of(model)
    reference.save_file({name: torch.randn_like(one) for name, one in before.items()}, "apart")
    with pytest.raises(RuntimeError, match='Unexpected .*: "b"'):
        ours.load_model(model, "apart")
    assert_same(state_of(model), before)
    assert reference.load_model(other, "apart", strict=False)[1] == ["b"]
    assert ours.load_model(model, "apart", strict=False) == ([], ["b"])
    assert_same(state_of(model), state_of(other))
    source["b"].data[0, 0] = torch.nan
    ours.save_file(source.state_dict(), "twice")
    assert ours.load_model(model, "twice") == ([], [])
    assert_same(state_of(model), state_of(source))


@pytest.mark.parametrize("strict", [False, True])
def test_a_modules_hooks_may_rename_and_supply_weights(device, strict):
    def network():
        linear = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4, bias=False))
        return torch.nn.Sequential(linear, torch.nn.BatchNorm1d(4))

    model, expected = network().to(device), network()
    old = {
        f"1.{name}": torch.randn(4) for name in ("weight", "bias", "running_mean", "running_var")
    }
    old |= {"0.weight_g": torch.randn(4, 1), "0.weight_v": torch.randn(4, 4)}
    reference.save_file(old, "old")
    reference.load_model(expected, "old")
    assert ours.load_model(model, "old", strict) == ([], [])
    assert_same(state_of(model), state_of(expected))
    reference.save_file({**old, "0.other": torch.ones(1)}, "old")
    with pytest.raises(RuntimeError, match='Unexpected .*: "0.other"$'):
        ours.load_model(model, "old")


def test_extra_state_may_change_its_shape(device):
    source, model = Net(), Net().to(device)
    source.note = torch.randn(7)
    ours.save_model(source, "net")
    ours.load_model(model, "net")
    assert_same(state_of(model), state_of(source))


def test_a_parameter_whose_storage_was_freed_is_refused(device):
    model = torch.nn.Linear(4, 4).to(device)
    ours.save_model(model, "net")
    model.weight.untyped_storage().resize_(0)
    with pytest.raises(cumoor.Error, match='"weight" has no memory'):
        ours.load_model(model, "net")


@needs_gpu
def test_loads_and_saves_keep_to_the_current_stream(tensors):
    model = torch.nn.Linear(1024, 1024, bias=False, device=0)
    reference.save_file({"weight": tensors["größer"]}, "net")
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        torch.cuda._sleep(200_000_000)
        model.weight.zero_()
        ours.load_model(model, "net")
        torch.cuda._sleep(200_000_000)
        model.weight.neg_()
        ours.save_model(model, "out")
        assert_same(ours.load_file("out", 0), {"weight": -tensors["größer"]}, "cuda:0")
