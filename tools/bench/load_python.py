#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Time load_file() and from_pretrained() onto a GPU, with and without cumoor.

FOLDER holds a Llama in one file; if it is not there, one with random weights is made.
Each way has a process of its own. A run lasts from the call, with PyTorch's cache emptied, until
the device is idle. Imports and making the CUDA context are not counted. Every way's tensors must
have the same checksum.
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from load_peers import cache

Tensors = dict[str, Any]

# What each way calls, and the options of its `cumoor run`. A call's first way is the baseline.
WAYS = {
    "safetensors.torch.load_file": ("safetensors", ["--python=off"]),
    "cumoor.torch.load_file": ("cumoor", []),
    "cumoor.torch.load_file, PyTorch's allocator": ("cumoor", ["--python=off"]),
    "from_pretrained": ("transformers", ["--python=off"]),
    "from_pretrained, --fast-load": ("transformers", ["--fast-load"]),
    "from_pretrained, --fast-load --python=off": ("transformers", ["--fast-load", "--python=off"]),
}

# The shape of Llama 3 8B, but for the number of layers.
LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


def make(folder: Path, layers: int) -> None:
    import torch
    from cumoor.torch import save_model
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(**LLAMA, num_hidden_layers=layers, dtype="bfloat16")
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config)
    config.save_pretrained(folder)
    save_model(model, folder / "model.safetensors", {"format": "pt"})


def loader(library: str, folder: Path) -> Callable[[], Tensors]:
    file = folder / "model.safetensors"
    if library == "safetensors":
        import safetensors.torch

        return lambda: safetensors.torch.load_file(file, "cuda:0")
    if library == "cumoor":
        import cumoor.torch

        return lambda: cumoor.torch.load_file(file, "cuda:0")
    import transformers

    transformers.logging.disable_progress_bar()
    kind = transformers.LlamaForCausalLM
    return lambda: kind.from_pretrained(folder, device_map="cuda:0", dtype="auto").state_dict()


def checksum(tensors: Tensors) -> int:
    """Every byte counts by its place, and every tensor by its rank among the names."""
    import torch

    total = 0
    for name in sorted(tensors):
        data = tensors[name].reshape(-1).view(torch.uint8)
        words = data.view(torch.int64) if len(data) % 8 == 0 else data
        weights = torch.arange(1, 2 * len(words), 2, device=words.device)
        total = (total * 3 + (words * weights).sum().item()) % (1 << 64)
    return total


def measure(library: str, folder: Path, runs: int) -> None:
    import torch

    load = loader(library, folder)
    torch.zeros(1, device="cuda:0")
    print(flush=True)
    if not sys.stdin.readline():
        return
    times = []
    for _ in range(runs + 1):
        tensors: Tensors = {}
        gc.collect()
        torch.cuda.empty_cache()
        start = time.perf_counter()
        tensors = load()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(json.dumps([times[0], statistics.median(times[1:]), checksum(tensors)]))


def compare(command: list[str], folder: Path) -> bool:
    """The processes do their imports together, and then load one at a time."""
    children = {
        way: subprocess.Popen(
            ["cumoor", "run", *options, "--", *command, f"--measure={library}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for way, (library, options) in WAYS.items()
    }
    if not folder.exists():
        subprocess.run([*command, "--make"], check=True)
    cache(str(folder / "model.safetensors"))
    size = (folder / "model.safetensors").stat().st_size / 1e9
    for child in children.values():
        assert child.stdout
        child.stdout.readline()
    print(f"{f'{size:.1f} GB':46}{'first load':>29}{'later loads':>29}")
    baselines: dict[bool, list[float]] = {}
    good = True
    for way, child in children.items():
        output, _ = child.communicate("go\n")
        if child.returncode:
            print(f"{way:46}would not run")
            good = False
            continue
        *times, digest = result = json.loads(output)
        *slow, expected = baselines.setdefault(WAYS[way][0] == "transformers", result)
        cells = [
            f"{one:9.3f} s {size / one:5.1f} GB/s {other / one:5.1f}x"
            for one, other in zip(times, slow, strict=True)
        ]
        print(f"{way:46}{''.join(cells)}{'' if digest == expected else '  DIFFERENT'}", flush=True)
        good &= digest == expected
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="after the first")
    parser.add_argument("--layers", type=int, default=32, help="of a model that has to be made")
    parser.add_argument("--make", action="store_true", help="only make the model")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.make:
        make(args.folder, args.layers)
    elif args.measure:
        measure(args.measure, args.folder, args.runs)
    elif not compare([sys.executable, *sys.argv], args.folder):
        sys.exit(1)


if __name__ == "__main__":
    main()
