# SPDX-License-Identifier: MIT
"""Each rank saves its shards as slices, and the coordinator commits them all at once.

The plain values travel to the coordinator, which saves them as one rank more.
"""

import dataclasses
import math
import os
import pathlib
import threading
import uuid
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import SavePlan, SavePlanner, StorageWriter, WriteItem
from torch.distributed.checkpoint.metadata import (
    Metadata,
    MetadataIndex,
    StorageMeta,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import WriteItemType
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from cumoor._model import Path
from cumoor.torch import _tensors, _values, save
from cumoor.torch._slices import Slice
from cumoor.torch.distributed import _folder, _planners, stager

_PROCESS = uuid.uuid4().hex


class _Place(NamedTuple):
    rank: int
    ranks: int
    stamp: str


class _Part(NamedTuple):
    """What a rank tells the coordinator once its slices are durable."""

    folder: pathlib.Path
    stamp: str
    values: dict[str, _values.Node]


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """A wrapper around ordinary values, such as a weight that trains in float8, gives those."""
    if is_traceable_wrapper_subclass(tensor):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        if len(inner) == 1 and (inner[0].shape, inner[0].dtype) == (tensor.shape, tensor.dtype):
            return _tensors.host_copy(tensor)
    return tensor


def _slice(item: WriteItem, planner: SavePlanner, in_place: bool) -> Slice:
    name, chunk = item.index.fqn, item.tensor_data.chunk
    tensor = _unwrapped(planner.resolve_data(item))
    save.check(name, tensor)
    if tensor.shape != chunk.sizes:
        raise ValueError(
            f"{name!r} has the shape {list(tensor.shape)}, but its plan says {list(chunk.sizes)}"
        )
    # All slices are saved in one call, and the GPU may have no room for a copy of each.
    if not (in_place and _tensors.is_dense(tensor) and (tensor.is_cuda or tensor.is_cpu)):
        tensor = _tensors.host_copy(tensor)
    return Slice(name, tensor, item.tensor_data.size, chunk.offsets)


def _empty_tensors(metadata: Metadata) -> dict[str, torch.Tensor]:
    """No rank has a part of these."""
    return {
        name: torch.empty(one.size, dtype=one.properties.dtype, device="cpu")
        for name, one in metadata.state_dict_metadata.items()
        if isinstance(one, TensorStorageMetadata) and not one.size.numel()
    }


class CheckpointWriter(StorageWriter, stager.CheckpointStager):  # type: ignore[misc]
    """For save() and async_save(). The folder holds the previous checkpoint or the new one, whole.

    With `overwrite=False`, a folder that has a checkpoint is refused.
    """

    def __init__(self, path: Path, *, overwrite: bool = True) -> None:
        self.path = _folder.checked(path)
        self.overwrite = overwrite
        self.save_id = str(uuid.uuid4())
        # async_save() resets the writer on the save's own thread, while another may be under way.
        self._chosen = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_chosen": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _chosen=threading.local())

    @property
    def checkpoint_id(self) -> Path:
        return self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return _folder.is_local(checkpoint_id)

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id:
            self._chosen.path = self.path = _folder.checked(checkpoint_id)
        self.save_id = str(uuid.uuid4())

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.checkpoint_id, save_id=self.save_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._chosen.folder = vars(self._chosen).pop("path", self.path)
        among_others = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        if among_others and not kwargs.get("use_collectives", True):
            raise ValueError(
                "use_collectives=False leaves no moment at which all ranks have saved, so "
                "cumoor cannot commit their checkpoint: leave that argument out"
            )

    def _destination(self) -> pathlib.Path:
        return getattr(self._chosen, "folder", self.path)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        if not self.overwrite and _folder.has_checkpoint(self._destination()):
            raise RuntimeError(f"Checkpoint already exists in {self.path}, and overwrite=False")
        for item in plan.items:
            if item.index.fqn.partition(".")[0] == _values.MANIFEST:
                raise ValueError(f"the name {item.index.fqn!r} is reserved: choose another")
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # A planner that caches hands some ranks an earlier plan, so the stamp must not change.
        # That is allowed: a collective comes before each commit, and another after it.
        stamp = f"{_PROCESS}-{os.getpid()}"
        return [
            dataclasses.replace(plan, storage_data=_Place(rank, len(plans), stamp))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        rank, ranks, stamp = plan.storage_data
        # A process that saves alone has no collectives to keep its saves apart.
        part = _Part(self._destination(), stamp if ranks > 1 else uuid.uuid4().hex, {})
        in_place, encoder, slices = _planners.saves_in_place(planner), _values.Encoder(), []
        for item in plan.items:
            name, path = item.index.fqn, f"{_values.MANIFEST}.{rank}.{item.index.fqn}"
            if item.type != WriteItemType.BYTE_IO:
                if math.prod(item.tensor_data.chunk.sizes):
                    slices.append(_slice(item, planner, in_place))
            elif in_place:
                part.values[name] = {
                    "value": encoder.encode(planner.lookup_object(item.index), path)
                }
            else:
                content = planner.resolve_data(item).getvalue()
                part.values[name] = {"opaque": encoder.store_bytes(content, path)}
        slices += save.whole(encoder.tensors)
        save.save_slices(slices, part.folder, rank=rank, ranks=ranks + 1, stamp=part.stamp)
        stager.note_written()
        size = sum(one.tensor.nbytes for one in slices)
        done: Future[list[WriteResult]] = Future()
        done.set_result([WriteResult(MetadataIndex(_values.MANIFEST), size, part)])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        parts: list[_Part] = [result.storage_data for some in results for result in some]
        (folder, stamp, _), ranks, encoder = parts[0], len(results), _values.Encoder()
        manifest = _values.manifest(
            values={name: node for part in parts for name, node in part.values.items()},
            planner_data=encoder.encode(metadata.planner_data, f"{_values.MANIFEST}.planner_data"),
            save_id=self.save_id,
            commit_id=uuid.uuid4().hex,
        )
        slices = [manifest, *save.whole(_empty_tensors(metadata) | encoder.tensors)]
        save.save_slices(slices, folder, rank=ranks, ranks=ranks + 1, stamp=stamp)
        save.commit(folder, stamp, ranks + 1)
        _folder.remove_theirs(folder)
