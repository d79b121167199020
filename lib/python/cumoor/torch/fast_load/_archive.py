# SPDX-License-Identifier: MIT
"""The storages that torch.load() reads out of a zip archive for a GPU.

PyTorch reads each into fresh host memory on one thread, which takes far longer than the copy that
the layer could speed up. Its own reader still opens the archive, finds every record and reads the
pickle. cumoor fetches only a record that PyTorch's reader and Python's agree is plain bytes of the
expected size, so that PyTorch would have no more to do than copy it.
"""

import io
import os
import sys
import zipfile
from functools import cache
from typing import IO, Any

import torch

from cumoor.torch.fast_load import _one_by_one
from cumoor.torch.fast_load._files import File, Range

_HARMLESS_FLAGS = 0x808  # the sizes follow the data; the name is in UTF-8
_READER_CALLS = ("get_record_header_offset", "get_record_offset")
_BUILT_IN_DESERIALIZERS = [10, 20]  # the priorities of those for the CPU and for CUDA


@cache
def _ignores_checksums() -> bool:
    """PyTorch's builds do. One that verifies them has to see the bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a/version", "3\n")
        archive.writestr("a/data/0", "right")
    damaged = io.BytesIO(buffer.getvalue().replace(b"right", b"wrong"))
    try:
        torch._C.PyTorchFileReader(damaged).get_storage_from_record(
            "data/0", 5, torch.UntypedStorage
        )
    except RuntimeError:
        return False
    return True


def _goes_straight_to_the_gpu(reader: Any) -> bool:
    """Whether nothing would look at a storage on the CPU: a byte swap, or a deserializer."""
    serialization = torch.serialization
    if reader.has_record("byteorder"):
        little = reader.get_record("byteorder") == b"little"
    else:
        little = serialization.get_default_load_endianness() != serialization.LoadEndianness.BIG
    first = [entry[0] for entry in serialization._package_registry if entry[0] <= 20]
    return little and sys.byteorder == "little" and first == _BUILT_IN_DESERIALIZERS


def _plain_records(file: IO[bytes]) -> dict[int, int]:
    """Their sizes, by the offsets of their headers."""
    position = file.tell()
    try:
        with zipfile.ZipFile(file) as archive:
            records = archive.infolist()
    finally:
        file.seek(position)
    if len({record.header_offset for record in records}) != len(records):
        return {}
    return {
        record.header_offset: record.file_size
        for record in records
        if record.compress_type == zipfile.ZIP_STORED
        and record.compress_size == record.file_size
        and not record.flag_bits & ~_HARMLESS_FLAGS
        and not record.external_attr & 0x10  # a folder
    }


class _Records:
    def __init__(self, theirs: Any, file: IO[bytes]) -> None:
        self._theirs = theirs
        self._fd = file.fileno()
        self._file = File(self._fd, os.fstat(self._fd))
        self._sizes = _plain_records(file)
        self._found: dict[str, Range | None] = {}

    def _locate(self, name: str) -> Range | None:
        try:
            header = self._theirs.get_record_header_offset(name)
            size = self._sizes.get(header)
            if not size or os.pread(self._fd, 4, header) != b"PK\3\4":
                return None
            offset = self._theirs.get_record_offset(name)
        except (OSError, RuntimeError, TypeError):
            return None
        inside = offset + size <= self._file.size
        return Range(self._file, offset, size, [size], torch.uint8) if inside else None

    def find(self, name: str) -> Range | None:
        if name not in self._found:
            self._found[name] = self._locate(name)
        return self._found[name]


class _Archive:
    """PyTorch's reader, whose storages may be on the GPU already."""

    def __init__(self, theirs: Any, file: IO[bytes], location: str) -> None:
        self._theirs = theirs
        self._records = _Records(theirs, file)
        device = torch.serialization._validate_device(location, "cuda")
        # PyTorch numbers the storages in the order in which the pickle names them.
        count = sum(name.startswith("data/") for name in theirs.get_all_records())
        order = [f"data/{number}" for number in range(count)]
        self._reader = _one_by_one.Reader(device, self._records.find, [order])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def close_for_gpu(self) -> None:
        self._reader.close()

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        tensor = None
        if kind is torch.UntypedStorage and type(size) is int and self._theirs.has_record(name):
            source = self._records.find(name)
            tensor = self._reader.read(name, source if source and source.size == size else None)
        return self._theirs.get_storage_from_record(name, size, kind) if tensor is None else tensor


def open_for_gpu(theirs: Any, file: IO[bytes], location: object) -> Any:
    try:
        if (
            os.fstat(file.fileno()).st_size >= _one_by_one.LEAST_READ
            and all(hasattr(theirs, name) for name in _READER_CALLS)
            and _goes_straight_to_the_gpu(theirs)
            and _ignores_checksums()
        ):
            return _Archive(theirs, file, str(location))
    except Exception:  # whatever is amiss, PyTorch says so if it matters
        return theirs
    return theirs
