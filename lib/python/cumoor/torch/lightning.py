# SPDX-License-Identifier: MIT
"""A checkpoint plug-in for Lightning's Trainer and Fabric.

load_from_checkpoint() and LightningCLI ask no plug-in, so importing this teaches them the format.
"""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from cumoor._model import Path
from cumoor.torch import state

# Lightning comes under two names, each with classes of its own: its Fabric, and its Trainer.
_PACKAGES = {"lightning.fabric": "lightning.pytorch", "lightning_fabric": "pytorch_lightning"}


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None


_BASES = [
    importlib.import_module(f"{fabric}.plugins").TorchCheckpointIO
    for fabric in _PACKAGES
    if _is_installed(fabric)
]
if not _BASES:
    raise ImportError("cumoor.torch.lightning needs Lightning: pip install lightning")


def _local(path: object) -> str | None:
    """None for a URL or an open file, which are left to Lightning."""
    name = os.fspath(path).removeprefix("file://") if isinstance(path, str | os.PathLike) else None
    return os.path.expanduser(name) if name and "://" not in name else None


def _is_ours(path: str) -> bool:
    """A safetensors file starts with its header's length, which is far below 2^32."""
    try:
        with open(path, "rb") as file:
            return file.read(9)[4:] == b"\0\0\0\0{"
    except OSError:
        return False


def _place(map_location: Any, saved_from: str) -> torch.device:
    """Where torch.load() would put a tensor."""
    if isinstance(map_location, dict):
        return torch.device(map_location.get(saved_from, saved_from))
    if callable(map_location):
        moved = map_location(torch.UntypedStorage(0), saved_from)
        return torch.device(saved_from) if moved is None else moved.device
    return torch.device(saved_from if map_location is None else map_location)


def _load(path: object, map_location: Any, weights_only: bool | None) -> Any:
    """None if it is not cumoor's."""
    name = _local(path)
    if not name or not _is_ours(name):
        return None
    placement = functools.cache(functools.partial(_place, map_location))
    return state.load_placed(name, placement, weights_only is not False)


def _teaching(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def load(path_or_url: object, map_location: Any = None, **more: Any) -> Any:
        found = _load(path_or_url, map_location, more.get("weights_only"))
        return theirs(path_or_url, map_location=map_location, **more) if found is None else found

    return load


class _Torch:
    """PyTorch, for a module that calls torch.load() itself."""

    def __getattr__(self, name: str) -> Any:
        return _teaching(torch.load) if name == "load" else getattr(torch, name)


for _trainer in filter(_is_installed, _PACKAGES.values()):
    _saving: Any = importlib.import_module(f"{_trainer}.core.saving")
    _saving.pl_load = _teaching(_saving.pl_load)
    vars(importlib.import_module(f"{_trainer}.cli"))["torch"] = _Torch()


def _on_cpu(storage: Any, saved_from: str) -> Any:
    return storage


class CheckpointIO(*_BASES):  # type: ignore[misc]
    """Saves with save_state(). It also loads the checkpoints that Lightning itself has saved.

    With `background`, it uses save_state_async(), and an older checkpoint is removed only once
    the new one is durable. A failure is raised by the next save or load, or at the end of the run.
    """

    def __init__(self, *, background: bool = False) -> None:
        super().__init__()
        self.background = background
        self._worker: ThreadPoolExecutor | None = None
        self._chores: list[Future[None]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_worker": None, "_chores": []}

    def _later(self, chore: Callable[[], None]) -> None:
        """After the earlier chores, and only if they succeed."""
        earlier = list(self._chores)

        def run() -> None:
            if not any(one.exception() for one in earlier):
                chore()

        self._worker = self._worker or ThreadPoolExecutor(1, "cumoor")
        self._chores.append(self._worker.submit(run))

    def wait(self) -> None:
        """Return once the last checkpoint is durable, or raise why it is not."""
        if self._worker:
            self._worker.shutdown()
        chores, self._chores, self._worker = self._chores, [], None
        for chore in chores:
            chore.result()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Path, storage_options: Any = None
    ) -> None:
        self.wait()
        name = _local(path)
        if not name or storage_options is not None:
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        if self.background:
            self._later(state.save_state_async(checkpoint, name).wait)
        else:
            state.save_state(checkpoint, name)

    def load_checkpoint(
        self, path: Path, map_location: Any = _on_cpu, weights_only: bool | None = None
    ) -> Any:
        self.wait()
        found = _load(path, map_location, weights_only)
        if found is None:
            return super().load_checkpoint(path, map_location, weights_only is not False)
        return found

    def remove_checkpoint(self, path: Path) -> None:
        remove = functools.partial(super().remove_checkpoint, path)
        if self._chores:
            self._later(remove)
        else:
            remove()

    def teardown(self) -> None:
        self.wait()
