# SPDX-License-Identifier: MIT
"""A checkpoint's folder, in which PyTorch's own writer may have saved too."""

import errno
import os
import re
from pathlib import Path

from cumoor import _model
from cumoor.torch._errors import FileError

INDEX = "model.safetensors.index.json"
_THEIR_METADATA = ".metadata"
_THEIR_DATA = re.compile(r"__\d+_\d+\.distcp")


def is_local(path: _model.Path) -> bool:
    return bool(os.fspath(path)) and "://" not in os.fspath(path)


def checked(path: _model.Path) -> Path:
    if not is_local(path):
        raise ValueError(f"a checkpoint needs a folder of a mounted file system, not {path!r}")
    return Path(path)


def _written_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        return -1


def has_checkpoint(folder: Path) -> bool:
    return (folder / INDEX).exists() or (folder / _THEIR_METADATA).exists()


def refuse_theirs(folder: Path) -> None:
    """Or a job would start afresh, or from an older checkpoint, with its latest beside it."""
    if _written_ns(folder / _THEIR_METADATA) > _written_ns(folder / INDEX):
        raise FileError(
            f"{folder} was last saved by PyTorch's own writer, whose files are pickles: if you "
            "trust them, load them with torch.distributed.checkpoint.FileSystemReader",
            errno.ENOTSUP,
        )


def remove_theirs(folder: Path) -> None:
    """Or PyTorch's own reader would silently load the checkpoint that has been replaced."""
    if (folder / _THEIR_METADATA).exists():
        (folder / _THEIR_METADATA).unlink(missing_ok=True)
        for name in filter(_THEIR_DATA.fullmatch, os.listdir(folder)):
            (folder / name).unlink(missing_ok=True)
