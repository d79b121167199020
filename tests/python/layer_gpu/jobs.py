# SPDX-License-Identifier: MIT
"""Ordinary jobs on the frameworks. `jobs.py JOB [ARGUMENT]` runs one, and prints JSON."""

import faulthandler
import json
import signal
import sys
import tempfile

MIB = 1 << 20


def jax_training():
    import jax
    import numpy

    jax.config.update("jax_default_matmul_precision", "highest")
    random = numpy.random.default_rng(0)
    weights = [random.standard_normal((512, 512), "f") / 24 for _ in range(2)]

    def loss(weights, batch):
        return ((jax.numpy.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2).mean()

    @jax.jit
    def step(weights, batch):
        value, slopes = jax.value_and_grad(loss)(weights, batch)
        return [weight - 20 * slope for weight, slope in zip(weights, slopes, strict=True)], value

    weights, losses = jax.device_put(weights), []
    for _ in range(5):
        weights, value = step(weights, jax.device_put(random.standard_normal((16384, 512), "f")))
        losses.append(float(value))
    return {"losses": losses, "preallocated": jax.devices()[0].memory_stats()["bytes_limit"]}


def triton_kernel():
    import torch
    from kernel import scramble

    words = torch.arange(24 * MIB, dtype=torch.int32).cuda()
    scramble[(len(words) // 1024,)](words, 1024)
    return torch.equal(words.cpu(), torch.arange(len(words), dtype=torch.int32) * 3 + 1)


def cupy_streams():
    import cupy
    import numpy

    values, sums = numpy.random.default_rng(0).integers(1000, size=4 * MIB), []
    for step in range(6):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.asarray(values[step * 999 :])
            square = array[:MIB].reshape(1024, 1024).astype("d")
            spectrum = cupy.fft.rfft(square @ square)
            sums += [float(cupy.sort(array).get()[::7].sum()), float(abs(spectrum).sum())]
    return sums


def network():
    import torch
    from torch import nn

    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda()


def train(forward, model):
    """Its batches are pageable, and large enough to stage."""
    import torch

    optimizer, losses = torch.optim.SGD(model.parameters(), lr=5), []
    for _ in range(6):
        optimizer.zero_grad()
        loss = forward(torch.randn(8192, 512).cuda()).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def torch_graphs():
    import torch

    model, sample = network(), torch.zeros(8192, 512, device="cuda")
    return train(torch.cuda.make_graphed_callables(model, (sample,)), model)


def torch_compile():
    import torch

    model = network()
    return train(torch.compile(model, mode="reduce-overhead"), model)


def torch_nccl():
    """One rank, since NCCL refuses two on a card."""
    import torch
    from torch import distributed

    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group(
            "nccl", f"file://{folder}/store", rank=0, world_size=1, device_id=torch.device(0)
        )
        model = network()
        losses = train(torch.nn.parallel.DistributedDataParallel(model), model)
        gathered = torch.zeros(MIB, device="cuda")
        distributed.all_gather_into_tensor(gathered, torch.full_like(gathered, 5))
        losses.append(gathered.mean().item())
        distributed.destroy_process_group()
    return losses


def torch_profiler():
    import torch

    model = network()
    with torch.profiler.profile() as profile:
        losses = train(model, model)
        torch.cuda.synchronize()
    names = [one.name for one in profile.events() if one.device_type.name == "CUDA"]
    return {
        "losses": losses,
        "gelu_kernels": sum("gelu" in name.lower() for name in names),
        "copies": sum("HtoD" in name for name in names),
    }


def memory_queries():
    import pynvml
    import torch

    pynvml.nvmlInit()
    card, held = pynvml.nvmlDeviceGetHandleByIndex(0), torch.ones(128 * MIB, device="cuda")
    answers = {"cudaMemGetInfo": torch.cuda.mem_get_info()}
    for name, version in ("NVML", None), ("NVML v2", pynvml.nvmlMemory_v2):
        memory = pynvml.nvmlDeviceGetMemoryInfo(card, version)
        answers[name] = memory.free, memory.total
    return {
        "held": held.nbytes,
        "total_memory": torch.cuda.get_device_properties(0).total_memory,
        "free_and_total": answers,
    }


def make_model(folder):
    """A Llama of 2.25 GiB."""
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}
    config = LlamaConfig(**shape, num_hidden_layers=36, vocab_size=256)
    LlamaForCausalLM(config).save_pretrained(folder)


def device_map(folder):
    import torch
    from transformers import LlamaForCausalLM

    model = LlamaForCausalLM.from_pretrained(folder, device_map="auto")
    with torch.no_grad():
        logits = model(torch.arange(16, device=model.device)[None]).logits
    on_gpu = {weight.is_cuda for weight in model.parameters()}
    return {"logits": logits[0, -1, :16].tolist(), "on_gpu": sorted(on_gpu)}


def mpi_cupy():
    """Each size comes twice, so that an address comes back with other pages."""
    import cupy

    neighbour = cupy.zeros(1000)  # it also makes the context, which UCX wants when it starts
    from mpi4py import MPI

    world, wrong = MPI.COMM_WORLD, []
    for first, count in enumerate(2 * [1001] + 2 * [MIB + 1] + 2 * [20 * MIB + 1], 1):
        expected = cupy.arange(first, first + count, dtype="i")
        words = cupy.zeros_like(expected) if world.rank else expected.copy()
        cupy.cuda.Device().synchronize()
        if world.rank:
            world.Recv(words[1:], 0)
        else:
            world.Send(words[1:], 1)
        wrong.append(int((words[1:] != expected[1:]).sum()) + int(neighbour.any()))
        world.Barrier()
        del words, expected
        cupy.get_default_memory_pool().free_all_blocks()
    ranks = world.gather(wrong)
    return ranks if world.rank == 0 else None


if __name__ == "__main__":
    # Says where a job was when its time ran out.
    faulthandler.register(signal.SIGTERM, chain=True)
    faulthandler.enable()
    if (result := globals()[sys.argv[1]](*sys.argv[2:])) is not None:
        print(json.dumps(result))
    for name in "cumoor.torch.allocator", "cumoor.cupy.allocator":
        if name in sys.modules and sys.modules[name].installed():
            print("on cumoor's allocator", file=sys.stderr)
