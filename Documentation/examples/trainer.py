# SPDX-License-Identifier: MIT
"""transformers' Trainer, with checkpoints that are durable and checked for damage."""

from pathlib import Path
from typing import Any

import transformers
from cumoor.torch import load_file, load_state, save_file, save_state

transformers.modeling_utils.safe_save_file = save_file  # the weights, in save_pretrained()


class Trainer(transformers.Trainer):  # type: ignore[misc]
    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self.args.should_save:
            state = [self.optimizer.state_dict(), self.lr_scheduler.state_dict()]
            save_state(state, Path(output_dir, "optimizer.state"))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint and Path(checkpoint, "optimizer.state").exists():
            optimizer, scheduler = load_state(Path(checkpoint, "optimizer.state"), self.args.device)
            self.optimizer.load_state_dict(optimizer)
            self.lr_scheduler.load_state_dict(scheduler)
        else:
            super()._load_optimizer_and_scheduler(checkpoint)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        for weights in Path(resume_from_checkpoint).glob("*.safetensors"):
            load_file(weights)  # raises if they are damaged
        super()._load_from_checkpoint(resume_from_checkpoint, model)


def last_checkpoint(output_dir: str) -> str | None:
    """The newest that was finished: Trainer writes trainer_state.json last."""
    ends = Path(output_dir).glob("checkpoint-*/trainer_state.json")
    finished = [str(end.parent) for end in ends if end.stat().st_size]
    return max(finished, key=lambda name: int(name.rpartition("-")[2]), default=None)
