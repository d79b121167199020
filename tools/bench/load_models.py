# SPDX-License-Identifier: MIT
"""The models of load_python.py, with random weights, in the files that the Hub would have."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from cumoor.torch import save_file

# The shape of Llama 3.2 3B.
LLAMA = {
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
# That of Qwen3 30B A3B, with experts of half the width: 1.5 MiB a tensor, and 384 of them a layer.
EXPERTS = {
    "hidden_size": 2048,
    "moe_intermediate_size": 384,
    "num_experts": 128,
    "head_dim": 128,
    "vocab_size": 32768,
}


def _config(name: str, scale: float) -> Any:
    kind, layers, sizes, dtype = {
        "llama": ("llama", 28, LLAMA, "bfloat16"),
        "small": ("llama", 6, {**LLAMA, "vocab_size": 32768}, "bfloat16"),
        "experts": ("qwen3_moe", 6, EXPERTS, "bfloat16"),
        "gpt2": ("gpt2", 12, {}, "float32"),
    }[name]
    if scale < 1 and sizes:
        sizes = {**sizes, "vocab_size": int(sizes["vocab_size"] * scale)}
    layers = max(1, round(layers * scale))
    return transformers.AutoConfig.for_model(kind, **sizes, num_hidden_layers=layers, dtype=dtype)


def _shapes(config: Any) -> dict[str, tuple[int, ...]]:
    """Tied weights are stored once, and each expert's matrices apart."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    shapes = {}
    for name, parameter in model.named_parameters():
        stem, merged, parts = name.partition(".experts.")
        if not merged:
            shapes[name] = tuple(parameter.shape)
            continue
        count, rows, columns = parameter.shape
        kinds = parts.removesuffix("_proj").split("_")
        for number in range(count):
            for kind in kinds:
                shapes[f"{stem}.experts.{number}.{kind}_proj.weight"] = rows // len(kinds), columns
    return shapes


def _save_misaligned(tensors: dict[str, Any], path: Path) -> None:
    """As the first releases of safetensors did, with no padding after the header."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * ((3 - len(text)) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            file.write(tensor.cpu().numpy().data)


def make(path: Path, scale: float, device: str) -> None:
    """`path` is MODEL/model.safetensors or MODEL/model.pt."""
    config = _config(path.parent.name, scale)
    config.save_pretrained(path.parent)
    tensors = {
        name: torch.rand(shape, dtype=config.dtype, device=device)
        for name, shape in _shapes(config).items()
    }
    unfinished = path.with_name("unfinished")
    if path.suffix == ".pt":
        torch.serialization.set_crc32_options(False)  # which takes longer than all the rest
        torch.save(tensors, unfinished)
    elif path.parent.name == "gpt2":
        _save_misaligned(tensors, unfinished)
    else:
        save_file(tensors, unfinished, {"format": "pt"})
    unfinished.rename(path)
