# SPDX-License-Identifier: MIT
"""The jobs that torch_jobs.py runs: real models with random weights, in deterministic mode."""

import collections
import hashlib
import os
import random
from collections.abc import Iterable
from typing import Any

import torch
from torchvision.models import resnet50
from transformers import (
    BertConfig,
    BertModel,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
)


class Job:
    """Step `number` does the same in every process."""

    def __init__(self) -> None:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
        # Filling new tensors would hide a read of what the allocator left in them.
        torch.utils.deterministic.fill_uninitialized_memory = False
        torch.manual_seed(0)
        self.results = hashlib.sha256()
        with torch.device("cuda"):
            self.model = self.build()

    def build(self) -> Any:
        raise NotImplementedError

    def step(self, number: int) -> None:
        raise NotImplementedError

    def note(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            self.results.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy())

    def digest(self) -> str:
        """Of every step's result, and of the weights if they were trained."""
        if self.model.training:
            self.note(self.model.state_dict().values())
        return self.results.hexdigest()[:16]


class Training(Job):
    def __init__(self) -> None:
        super().__init__()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def loss(self, number: int) -> Any:
        raise NotImplementedError

    def step(self, number: int) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = self.loss(number)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.note([loss])


class Gpt2(Training):
    """124M parameters, on 8 sequences of 64 to 1,024 tokens."""

    def build(self) -> Any:
        return GPT2LMHeadModel(GPT2Config())

    def loss(self, number: int) -> Any:
        tokens = torch.randint(50257, (8, self.length(number)), device="cuda")
        return self.model(tokens, labels=tokens, use_cache=False).loss

    def length(self, number: int) -> int:
        return random.Random(number).randint(64, 1024)


class Gpt2Full(Gpt2):
    """Always on 1,024 tokens."""

    def length(self, number: int) -> int:
        return 1024


class ResNet50(Training):
    """On 64 images of 224 by 224."""

    def build(self) -> Any:
        return resnet50()

    def loss(self, number: int) -> Any:
        images = torch.randn(64, 3, 224, 224, device="cuda")
        labels = torch.randint(1000, (64,), device="cuda")
        return torch.nn.functional.cross_entropy(self.model(images), labels)


class Llama(Job):
    """1.2B parameters in bfloat16, adding 8 tokens to 1 to 32 prompts of 32 to 1,024."""

    def build(self) -> Any:
        config = LlamaConfig(
            vocab_size=128256,
            hidden_size=2048,
            intermediate_size=8192,
            num_hidden_layers=16,
            num_attention_heads=32,
            num_key_value_heads=8,
            tie_word_embeddings=True,
        )
        return LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()

    def step(self, number: int) -> None:
        rng = random.Random(number)
        prompts = torch.randint(128256, (rng.randint(1, 32), rng.randint(32, 1024)), device="cuda")
        output = self.model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=8,
            max_new_tokens=8,
            do_sample=False,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        self.note([output.sequences, output.logits[-1][:, :4096]])


class Bert(Job):
    """BERT-large in bfloat16, serving 1 to 128 texts of 16 to 512 tokens. It keeps 16 results."""

    def build(self) -> Any:
        self.recent: collections.deque[Any] = collections.deque(maxlen=16)
        config = BertConfig(
            hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
        )
        return BertModel._from_config(config, dtype=torch.bfloat16).eval()

    def step(self, number: int) -> None:
        rng = random.Random(number)
        tokens = torch.randint(30522, (rng.randint(1, 128), rng.randint(16, 512)), device="cuda")
        with torch.no_grad():
            self.recent.append(self.model(tokens))
        self.note([self.recent[-1].pooler_output])


class BertStreams(Bert):
    """The same, with three requests at a time, each on a stream of its own."""

    def build(self) -> Any:
        self.streams = [torch.cuda.Stream() for _ in range(3)]
        return super().build()

    def step(self, number: int) -> None:
        rng = random.Random(number)
        for stream in self.streams:
            shape = (rng.randint(1, 128), rng.randint(16, 512))
            tokens = torch.randint(30522, shape, device="cuda")
            stream.wait_stream(torch.cuda.current_stream())
            tokens.record_stream(stream)
            with torch.cuda.stream(stream), torch.no_grad():
                self.recent.append(self.model(tokens))
        for stream in self.streams:
            torch.cuda.current_stream().wait_stream(stream)
        self.note(result.pooler_output for result in list(self.recent)[-3:])


JOBS: dict[str, type[Job]] = {
    "gpt2": Gpt2,
    "gpt2-full": Gpt2Full,
    "resnet50": ResNet50,
    "llama": Llama,
    "bert": Bert,
    "bert-streams": BertStreams,
}
