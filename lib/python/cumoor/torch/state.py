# SPDX-License-Identifier: MIT
"""A job's whole state in one checkpoint: what torch.save() and torch.load() are used for."""

from typing import Any

import torch

from cumoor._model import Path
from cumoor.torch import _tensors, _values, save
from cumoor.torch._errors import FileError
from cumoor.torch._reader import Reader
from cumoor.torch._tensors import Place


def _flatten(state: object) -> dict[str, torch.Tensor]:
    encoder = _values.Encoder()
    manifest = _values.manifest(state=encoder.encode(state))
    return {**encoder.tensors, manifest.name: manifest.tensor}


def save_state(state: object, filename: Path) -> None:
    """Save nested dicts, lists and tuples of tensors and plain values, as save_file() would."""
    save.save_file(_flatten(state), filename)


def save_state_async(state: object, filename: Path) -> save.PendingSave:
    """Likewise as save_file_async(). Any of `state` may be changed as soon as this returns."""
    return save.save_file_async(_flatten(state), filename)


def load_placed(filename: Path, placement: _values.Placement, weights_only: bool) -> Any:
    decoder = _values.Decoder(Reader(filename, "pread"), placement, weights_only)
    manifest = decoder.manifest()
    if "state" not in manifest:
        way = "cumoor.torch.distributed.CheckpointReader" if manifest else "load_file()"
        raise FileError(f"{filename} was not saved by save_state(): load it with {way}")
    return decoder.decode(manifest["state"])


def load_state(filename: Path, device: Place = "cpu", *, weights_only: bool = True) -> Any:
    """What save_state() saved. Tensors that came from a GPU go to `device`.

    Those from the CPU stay there, where generators and optimizers want them. Objects that are no
    plain values load as in torch.load(), so `weights_only=False` is only for a file that you trust.
    """
    cpu, chosen = torch.device("cpu"), _tensors.device_of(device)
    return load_placed(filename, lambda was: cpu if was == "cpu" else chosen, weights_only)
