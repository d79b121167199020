# SPDX-License-Identifier: MIT
"""One process of torch_offload.py. It reads calls from its input, and answers each with a line."""

import gc
import hashlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import LlamaConfig, LlamaForCausalLM

PROMPTS = {"decode": (1, 16), "prefill": (8, 512)}
SETTLING_TOKENS = 2


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.cpu().view(torch.uint8).numpy()).hexdigest()[:16]


def run(model: Any, work: str, count: int) -> tuple[list[float], str]:
    """The time of each of `count` passes, and the digest of the first ones' logits."""
    prompt = torch.randint(32000, PROMPTS[work], generator=torch.Generator().manual_seed(1)).cuda()
    if work == "prefill":
        times = [now()]
        for _ in range(count):
            logits = model(prompt, logits_to_keep=1).logits
            times.append(now())
    else:
        times = []

        def note_token(*_: object, **__: object) -> bool:
            times.append(time.perf_counter())
            return False

        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=count + SETTLING_TOKENS,
            max_new_tokens=count + SETTLING_TOKENS,
            do_sample=False,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
            stopping_criteria=[note_token],
        )
        times, logits = times[SETTLING_TOKENS - 1 :], torch.cat(output.logits[:3])
    return [b - a for a, b in zip(times, times[1:], strict=False)], digest(logits)


class Worker:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.model: Any = None

    def create(self, layers: int) -> int:
        """Llama 2's 7B, with random weights in bfloat16. It says how many bytes they have."""
        import cumoor.torch

        torch.manual_seed(0)
        config = LlamaConfig(num_hidden_layers=layers)
        with torch.device("cuda"):
            self.model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
        # As in a model that is loaded, whose frequencies the CPU computes.
        self.model.model.rotary_emb = type(self.model.model.rotary_emb)(config).cuda()
        config.save_pretrained(self.folder)
        cumoor.torch.save_model(self.model, f"{self.folder}/model.safetensors", {"format": "pt"})
        return sum(one.nbytes for one in self.model.parameters())

    def link(self) -> float:
        """Bytes a second from pinned memory."""
        host = torch.empty(1 << 29, dtype=torch.uint8, pin_memory=True)
        device, times = host.cuda(), [now()]
        for _ in range(4):
            device.copy_(host, True)
            times.append(now())
        return float(len(host) / min(b - a for a, b in zip(times, times[1:], strict=False)))

    def _offloaded(self) -> Any:
        import cumoor.torch

        config = LlamaConfig.from_pretrained(self.folder)
        with init_empty_weights():
            model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
        return cumoor.torch.offload_weights(model, self.folder)

    def offload(self) -> None:
        self.model = self._offloaded()

    def fitting(self, work: str, count: int, rounds: int) -> tuple[float, bool]:
        """Its time over that of the plain model, in turns in this one process."""
        models, ratios = (self.model, self._offloaded()), []
        same = len({run(model, work, 2)[1] for model in models}) == 1
        for turn in range(rounds):
            order = (0, 1) if turn % 2 else (1, 0)
            times = {i: statistics.median(run(models[i], work, count)[0]) for i in order}
            ratios.append(times[1] / times[0])
        return statistics.median(ratios), same

    def _drop(self) -> None:
        self.model = None
        gc.collect()
        torch.cuda.empty_cache()

    def accelerate(self, room: int) -> None:
        self._drop()
        memory = {0: room, "cpu": 1 << 40}
        self.model = LlamaForCausalLM.from_pretrained(
            self.folder, dtype=torch.bfloat16, device_map="auto", max_memory=memory
        )

    def diffusers(self) -> None:
        """It keeps no layer resident, so its time does not depend on the limit."""
        from diffusers.hooks import apply_group_offloading

        self._drop()
        self.model = LlamaForCausalLM.from_pretrained(self.folder, dtype=torch.bfloat16)
        how = {"num_blocks_per_group": 1, "use_stream": True, "record_stream": True}
        apply_group_offloading(self.model.model, torch.device("cuda"), **how)
        self.model.lm_head.cuda()

    def measure(self, work: str, warming: int, count: int) -> dict[str, Any]:
        """The mean time of a pass, and what the passes took beside the weights, and moved."""
        if warming:
            run(self.model, work, warming)
        torch.cuda.reset_peak_memory_stats()
        weights = torch.cuda.memory_allocated()
        before = figures()
        times, bits = run(self.model, work, count)
        return {
            "seconds": statistics.mean(times),
            "bits": bits,
            "other_bytes": torch.cuda.max_memory_allocated() - weights,
            "passes": count + (SETTLING_TOKENS if work == "decode" else 0),
        } | {name: value - before[name] for name, value in figures().items()}


def figures() -> dict[str, int]:
    if "CUMOOR_PYTHON" not in os.environ:
        return {}
    import cumoor

    return cumoor.stats()


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    worker = Worker(sys.argv[1])
    torch.set_grad_enabled(False)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        method: Callable[..., object] = getattr(worker, name)
        print(json.dumps(method(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
