# SPDX-License-Identifier: MIT
"""The programs of check.py and times.py: `jobs.py JOB [ARGUMENT]`. Each first says its ID."""

import faulthandler
import hashlib
import os
import select
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from card import GIB, MIB, Card

# Without a GPU, the frameworks' loops can be tried on the CPU.
DEVICE = os.environ.get("JOBS_DEVICE", "cuda")


def say(answer: object) -> None:
    print("=", answer, flush=True)


def digest(arrays: Iterable[Any]) -> str:
    return hashlib.sha256(b"".join(bytes(array) for array in arrays)).hexdigest()[:16]


def digest_of(tensors: Iterable[Any]) -> str:
    return digest(each.detach().float().cpu().numpy().tobytes() for each in tensors)


def repeat(work: Callable[[], str]) -> None:
    """Until the input ends. Each round starts from the same state, which stays on the card."""
    while not select.select([sys.stdin], [], [], 0)[0]:
        say(work())


#
# Loops that know nothing of cumoor
#


def training() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch
    from torch import nn

    torch.use_deterministic_algorithms(True)
    layers = nn.Linear(512, 2048), nn.GELU(), nn.Dropout(0.1), nn.Linear(2048, 512)
    model, data = nn.Sequential(*layers).to(DEVICE), torch.randn(8, 2048, 512)
    first = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    data = data.pin_memory() if DEVICE == "cuda" else data

    def work() -> str:
        torch.manual_seed(0)
        model.load_state_dict(first)
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in data:
            batch = batch.to(DEVICE, non_blocking=True)
            optimizer.zero_grad()
            (model(batch) - batch).square().mean().backward()
            optimizer.step()
        return digest_of(model.parameters())

    repeat(work)


def generate() -> None:
    import torch
    from torch._dynamo.utils import counters
    from torch._inductor import cudagraph_trees
    from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

    shape = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    config = LlamaConfig(**shape, num_hidden_layers=1, vocab_size=8192)
    model, prompt = LlamaForCausalLM(config).to(DEVICE).eval(), torch.arange(3, 19, device=DEVICE)
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    cache = StaticCache(config=config, max_cache_len=64)

    def work() -> str:
        # With a static cache, transformers compiles the decoding step in reduce-overhead mode.
        cache.reset()
        result = model.generate(prompt[None], past_key_values=cache, **options)
        return digest_of([result.sequences, *result.logits])

    work()
    if DEVICE == "cuda":
        graphs = cudagraph_trees.get_manager(0, create_if_none_exists=False)
        assert graphs and any(graphs.roots.values()), f"it has no CUDA graph: {dict(counters)}"
    repeat(work)


def jax_loop() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0"
    import jax
    import numpy

    random, device = numpy.random.default_rng(0), jax.devices(DEVICE)[0]
    first = jax.device_put([random.standard_normal((512, 512), "f") / 24 for _ in "ab"], device)
    data = random.standard_normal((8, 4096, 512), "f")

    def loss(weights: Any, batch: Any) -> Any:
        return ((jax.numpy.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2).mean()

    def descend(weights: Any, batch: Any) -> Any:
        slopes = jax.grad(loss)(weights, batch)
        return [weight - 20 * slope for weight, slope in zip(weights, slopes, strict=True)]

    def work(step: Any = jax.jit(descend)) -> str:  # noqa: B008
        weights = first
        for batch in data:
            weights = step(weights, jax.device_put(batch, device))
        return digest(numpy.asarray(weight).tobytes() for weight in weights)

    repeat(work)


def driver_loop() -> None:
    """It launches no kernel, so the stand-in driver can run it."""
    card, size = Card(), 4 * MIB
    kept = card.alloc(size)
    card.fill(kept, size, 1)

    def work() -> str:
        fresh = card.alloc(size)
        card.fill(fresh, size, 2)
        contents = [card.read(address, size) for address in (kept, fresh)]
        card.free(fresh)
        return digest(contents)

    repeat(work)


#
# Programs that check themselves, and answer once
#


def overflow() -> None:
    """Under a limit of 1 GiB."""
    import cumoor
    import torch

    def rate() -> float:
        seconds = []
        for _ in range(5):
            begun = time.perf_counter()
            words.max().item()
            seconds.append(time.perf_counter() - begun)
        return float(words.nbytes / min(seconds) / 1e9)

    filler = torch.empty(GIB - 16 * MIB, dtype=torch.uint8, device="cuda")
    words = torch.arange(64 * MIB, dtype=torch.int32, device="cuda")
    outside, slow, steps = cumoor.stats()["overflow_bytes"], rate(), 0
    assert outside >= words.nbytes // 2, cumoor.stats()
    del filler
    begun = time.perf_counter()
    while left := cumoor.stats()["overflow_bytes"]:
        assert time.perf_counter() < begun + 15, f"{left} of {outside} bytes have not come home"
        words.add_(1)[0].item()
        steps += 1
    seconds = time.perf_counter() - begun
    assert torch.equal(words, torch.arange(steps, steps + len(words), device="cuda").int())
    say(f"{outside >> 20} MiB came home in {seconds:.1f} s: {slow:.0f} GB/s, then {rate():.0f}")


def engine() -> None:
    import cumoor
    import torch

    with cumoor.tag("weights"):
        weights = torch.randn(4096, 4096, device="cuda")
    with cumoor.tag("cache"):
        cache = torch.empty(4096, 4096, device="cuda")
    expected, graph = digest_of([weights.sin().cos()]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cache.copy_(weights.sin().cos())
    for _ in range(5):
        cumoor.suspend("weights")
        cumoor.suspend("cache", discard=True)
        cumoor.suspend()
        away = cumoor.stats()
        assert not away["reserved_bytes"], away
        torch.ones(64 * MIB, device="cuda")
        cumoor.resume()
        graph.replay()
        assert digest_of([cache]) == expected
    say(f"{away['suspended_bytes'] >> 20} MiB left, {away['suspended_host_bytes'] >> 20} MiB kept")


def arrays() -> None:
    import cumoor
    import cupy
    import numpy
    from numba import cuda

    values = numpy.arange(16 * MIB)
    ours, theirs = cupy.asarray(values), cuda.to_device(values)
    cumoor.suspend()
    away = cumoor.stats()
    assert not away["reserved_bytes"] and away["suspended_bytes"] >= 2 * values.nbytes, away
    cumoor.resume()
    assert (ours.get() == values).all() and (theirs.copy_to_host() == values).all()
    assert cuda.current_context().get_ipc_handle(theirs.gpu_data).offset == 0
    say(f"{away['suspended_bytes'] >> 20} MiB of CuPy's and Numba's left and came back")


def own_sleep() -> None:
    """A MemPool with an allocator of its own, under a limit of 1 GiB."""
    import cumoor
    import torch
    from torch_memory_saver import torch_memory_saver as saver

    saver.hook_mode = "torch"
    with saver.region(enable_cpu_backup=True):
        kept = torch.empty(768 * MIB, dtype=torch.uint8, device="cuda")
    kept.fill_(7)[0].item()
    assert cumoor.stats()["outside_reserved_bytes"] == kept.nbytes, cumoor.stats()
    saver.pause()
    torch.ones(768 * MIB, dtype=torch.uint8, device="cuda")[0].item()
    saver.resume()
    assert kept.min().item() == kept.max().item() == 7
    say("768 MiB was counted once, made room in its sleep, and came back")
    os._exit(0)  # its allocator refuses to free outside a region


#
# Programs that answer each line of their input
#


def hold(gib: str) -> None:
    card, piece = Card(), 32 * MIB
    blocks = [card.alloc(GIB) for _ in range(int(gib))]
    pieces = list(enumerate(block + at for block in blocks for at in range(0, GIB, piece)))
    for number, address in pieces:
        card.fill(address, piece, number % 255 + 1)
    for _ in sys.stdin:
        say(all(card.read(at + piece - 1, 1)[0] == number % 255 + 1 for number, at in pieces))


def hold_in_saver(gib: str) -> None:
    import torch
    from torch_memory_saver import torch_memory_saver as saver

    saver.hook_mode = "torch"
    with saver.region(enable_cpu_backup=True):
        blocks = [torch.empty(GIB, dtype=torch.uint8, device="cuda") for _ in range(int(gib))]
    for block in blocks:
        block.fill_(7)
    for line in sys.stdin:
        if line.strip():
            getattr(saver, line.strip())()
        torch.cuda.synchronize()
        say(line.strip() or all(block[-1].item() == 7 for block in blocks))


def serve(gib: str) -> None:
    """Layers of 128 MiB, made at the first request."""
    import torch

    layers: list[Any] = []
    for _ in sys.stdin:
        while len(layers) < 8 * float(gib):
            layers.append(torch.randn(8192, 8192, dtype=torch.bfloat16, device=DEVICE).div_(90))
        state = layers[0][:16]
        for layer in layers:
            state = torch.nn.functional.rms_norm(state @ layer, [8192])
        say(digest_of([state]))


if __name__ == "__main__":
    faulthandler.enable()
    say(os.getpid())
    globals()[sys.argv[1]](*sys.argv[2:])
