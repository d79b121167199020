# SPDX-License-Identifier: MIT
"""The library reads any box of an array, however it was saved, so each is shown as one chunk."""

import dataclasses
import errno
import io
import uuid
from typing import Any

import torch
from torch.distributed.checkpoint import LoadPlan, LoadPlanner, ReadItem, StorageReader
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType
from torch.futures import Future

from cumoor._model import Path, Stored
from cumoor.torch import _tensors, _values
from cumoor.torch._errors import FileError
from cumoor.torch._reader import Reader
from cumoor.torch._slices import Slice
from cumoor.torch.distributed import _folder, _planners


def _describe(stored: Stored) -> TensorStorageMetadata:
    size = torch.Size(_tensors.shape_of(stored))
    whole = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return TensorStorageMetadata(TensorProperties(_tensors.dtype_of(stored)), size, [whole])


class _Checkpoint:
    """An open checkpoint, which stays the same if a save replaces it."""

    def __init__(self, path: Path, weights_only: bool) -> None:
        self.reader = Reader(path, "pread")
        self._weights_only = weights_only
        self._decoder = _values.Decoder(self.reader, self._place, weights_only)
        self.manifest = self._decoder.manifest()

    @staticmethod
    def _place(saved_from: str) -> torch.device:
        """This rank's GPU need not be the one that saved a value."""
        on_gpu = saved_from.startswith("cuda") and torch.cuda.is_available()
        return _tensors.device_of("cuda" if on_gpu else "cpu")

    def metadata(self) -> Metadata:
        items = {
            name: _describe(stored)
            for name, stored in self.reader.model.tensors.items()
            if name.partition(".")[0] != _values.MANIFEST
        }
        items |= {name: BytesStorageMetadata() for name in self.manifest.get("values", ())}
        return Metadata(items, self._decoder.decode(self.manifest.get("planner_data")))

    def value(self, name: str) -> io.BytesIO:
        """PyTorch's planner unpickles whatever it is given, so it gets a pickle made just now."""
        node = self.manifest["values"][name]
        if "value" in node:
            return _values.pickled(self._decoder.decode(node["value"]))
        if self._weights_only:
            return _values.pickled(self._decoder.unpickle(node["opaque"]))
        return io.BytesIO(self._decoder.read_bytes(node["opaque"]))

    def slice(self, item: ReadItem, tensor: torch.Tensor) -> Slice:
        name = item.storage_index.fqn
        if tensor.shape != item.lengths:
            raise ValueError(
                f"{name!r} has the shape {list(tensor.shape)} here, but its plan says "
                f"{list(item.lengths)}"
            )
        return Slice(name, tensor, _tensors.shape_of(self.reader.find(name)), item.storage_offsets)


class CheckpointReader(StorageReader):  # type: ignore[misc]
    """For load(), on any number of ranks. The path may also be any safetensors model.

    Objects that are no plain values load as in torch.load(), so `weights_only=False` is only for a
    checkpoint that you trust.
    """

    def __init__(self, path: Path, *, weights_only: bool = True) -> None:
        self.path = _folder.checked(path)
        self.weights_only = weights_only
        self.load_id = str(uuid.uuid4())
        self._checkpoint: _Checkpoint | None = None

    @property
    def checkpoint_id(self) -> Path:
        return self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return _folder.is_local(checkpoint_id)

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id:
            self.path = _folder.checked(checkpoint_id)
        self.load_id = str(uuid.uuid4())
        self._checkpoint = None

    def _open(self) -> _Checkpoint:
        if not self._checkpoint:
            _folder.refuse_theirs(self.path)
            self._checkpoint = _Checkpoint(self.path, self.weights_only)
        return self._checkpoint

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        self._checkpoint = None
        try:
            metadata = self._open().metadata()
        except Exception as error:
            # load() discards this error, asks again for one rank, and would say only that there
            # is no metadata. So the error goes by way of set_up_storage_reader().
            if "rank" not in kwargs:
                raise
            return Metadata({}, {}, storage_data=error, storage_meta=StorageMeta())
        save_id = self._open().manifest.get("save_id")
        metadata.storage_meta = StorageMeta(self.path, save_id, self.load_id)
        return metadata

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        if isinstance(metadata.storage_data, Exception):
            raise metadata.storage_data

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(
            plan, storage_data=(self.path, self._open().manifest.get("commit_id"))
        )

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        commits: dict[object, object] = {}
        for path, commit in (plan.storage_data for plan in plans if plan.storage_data):
            if commits.setdefault(path, commit) != commit:
                raise FileError(
                    f"{path} is not the same checkpoint for all ranks: a save replaced it just "
                    "now, or they do not share that folder",
                    errno.ESTALE,
                )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        checkpoint, self._checkpoint = self._open(), None
        in_place, together = _planners.loads_in_place(planner), []
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, checkpoint.value(item.storage_index.fqn))
            elif in_place:
                together.append(checkpoint.slice(item, planner.resolve_tensor(item)))
            else:
                tensor = planner.resolve_tensor(item).detach()
                checkpoint.reader.fill([checkpoint.slice(item, tensor)])
                planner.commit_tensor(item, tensor)
        checkpoint.reader.fill(together)
        done: Future[None] = Future()
        done.set_result(None)
        return done
