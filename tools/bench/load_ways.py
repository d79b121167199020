# SPDX-License-Identifier: MIT
"""The programs that load_python.py times. They know nothing of cumoor, but for the one that asks.

This imports the libraries once, and then forks for each line of its input. So every load that is
called a first one has a process that has not used CUDA before.
"""

import gc
import hashlib
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from safetensors import safe_open

Tensors = dict[str, Any]
DEVICE = os.environ.get("LOAD_PYTHON_DEVICE", "cuda:0")  # "cpu" tries the script out with no GPU


def one_by_one(path: Path) -> Tensors:
    with safe_open(path, "pt", DEVICE) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def pretrained(path: Path, **keywords: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(path.parent, **keywords)


def with_cumoor(path: Path) -> Tensors:
    import cumoor.torch

    return cumoor.torch.load_file(path, DEVICE)


WAYS: dict[str, Callable[[Path], Any]] = {
    "load_file": lambda path: safetensors.torch.load_file(path, DEVICE),
    "safe_open": one_by_one,
    "device_map": lambda path: pretrained(path, device_map=DEVICE),
    "device_map, cast": lambda path: pretrained(path, device_map=DEVICE, dtype=torch.float16),
    "to": lambda path: pretrained(path).to(DEVICE),
    "torch.load": lambda path: torch.load(path, map_location=DEVICE),
    "cumoor.torch": with_cumoor,
}


def checksum(loaded: Any) -> str:
    """Every byte counts by its place; so do types, layouts, devices, and who shares a storage."""
    tensors = loaded if isinstance(loaded, dict) else loaded.state_dict(keep_vars=True)
    storages: dict[int, str] = {}
    facts, sums = [], []
    for name, one in sorted(tensors.items()):
        first = storages.setdefault(one.untyped_storage().data_ptr(), name)
        facts.append(
            (name, one.dtype, one.shape, one.stride(), one.device, one.requires_grad, first)
        )
        words = one.detach().reshape(-1).view(torch.uint8).view(torch.int32)
        weights = torch.arange(1, 2 * len(words), 2, device=one.device)
        sums.append((words * weights).sum())
    return hashlib.sha256(repr((facts, torch.stack(sums).tolist())).encode()).hexdigest()


def measure(way: str, path: Path, runs: int) -> dict[str, Any]:
    times, digests = [], set()
    for run in range(runs):
        loaded = None
        gc.collect()
        torch.cuda.empty_cache()
        start = time.perf_counter()
        loaded = WAYS[way](path)
        if DEVICE != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if run in (0, runs - 1):
            digests.add(checksum(loaded))
    return {"times": times, "digest": sorted(digests)}


def answer(order: dict[str, Any], turn: int) -> dict[str, Any]:
    if order["one_cpu"]:
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpus[(-1 - order["side"]) % len(cpus)]])
        torch.set_num_threads(1)
    torch.zeros(1, device=DEVICE)
    print(flush=True)
    os.read(turn, 1)
    if order["way"] != "make":
        return measure(order["way"], Path(order["path"]), order["runs"])
    from load_models import make

    for path in order["paths"]:
        make(Path(path), order["scale"], DEVICE)
    return {}


def serve() -> None:
    """An order has three lines in reply: its process is ready; the result; it has ended."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for kind in ("Llama", "Qwen3Moe"):
        getattr(transformers, f"{kind}ForCausalLM")
    transformers.GPT2LMHeadModel, transformers.AutoModelForCausalLM  # noqa: B018
    if "cumoor.torch" in sys.modules:
        sys.modules["cumoor.torch"].load_file  # noqa: B018
    warnings.filterwarnings("ignore", ".* is multi-threaded, use of fork")  # its threads are idle
    gc.freeze()
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            try:
                print(json.dumps(answer(json.loads(line), sys.stdin.fileno())), flush=True)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.waitpid(pid, 0)[1]:
            sys.exit(1)
        print(flush=True)


if __name__ == "__main__":
    serve()
