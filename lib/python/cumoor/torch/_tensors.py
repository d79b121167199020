# SPDX-License-Identifier: MIT
"""PyTorch's devices, types and shapes, in cumoor's and safetensors' terms."""

from typing import TypeAlias

import torch

from cumoor._model import Stored
from cumoor.torch._errors import ArgumentError, FileError

Place: TypeAlias = str | int | torch.device

_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
DTYPES: dict[str, torch.dtype] = {
    spelling: getattr(torch, name) for spelling, name in _NAMES.items() if hasattr(torch, name)
}
_STORABLE = DTYPES | {"C128": torch.complex128}  # which only cumoor has
SPELLINGS = {dtype: spelling for spelling, dtype in _STORABLE.items()}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


class Watched:
    """A mixin for cumoor's subclasses of Tensor that only watch for writes, and save as plain."""


def device_of(place: Place) -> torch.device:
    try:
        device = torch.device("cuda", place) if isinstance(place, int) else torch.device(place)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"{place!r} is not a device") from error
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def packing(spelling: str) -> int:
    """How many of a file's elements PyTorch counts as one, along the last dimension."""
    return 2 if spelling == "F4" else 1


def bits_of(dtype: torch.dtype) -> torch.dtype:
    """PyTorch cannot copy every type with strides, but it can this one of the same size."""
    return _BITS[dtype.itemsize]


def dtype_of(stored: Stored) -> torch.dtype:
    if stored.dtype not in _STORABLE:
        raise FileError(
            f"{stored} is of type {stored.dtype}, which PyTorch {torch.__version__} lacks: "
            "cumoor.load() gives its bytes"
        )
    return _STORABLE[stored.dtype]


def shape_of(stored: Stored) -> list[int]:
    shape, packed = list(stored.shape), packing(stored.dtype)
    if packed > 1 and shape[-1] % packed:
        raise FileError(
            f"{stored} has rows of {shape[-1]}, and PyTorch needs {stored.dtype} in pairs"
        )
    return shape[:-1] + [extent // packed for extent in shape[-1:]]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are simply what its address holds, unlike a DTensor's, say."""
    plain_dispatch = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return (
        plain_dispatch
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
    )


def is_freed(tensor: torch.Tensor) -> bool:
    """Whether it has kept its shape and lost its bytes, as FSDP's parameters do between uses."""
    addressable = tensor.device.type in ("cpu", "cuda") and is_plain(tensor)
    return bool(addressable and tensor.numel() and not tensor.untyped_storage().nbytes())


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a plain tensor's memory holds its values as a file would."""
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor itself if it is dense, and otherwise a copy on its device that is."""
    if is_dense(tensor):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def host_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A dense one, in ordinary memory."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def view_of(tensor: torch.Tensor) -> object:
    """Equal for two plain tensors that are the same values in the same memory, as tied ones are."""
    place = (tensor.device, tensor.data_ptr()) if tensor.numel() else id(tensor)
    return place, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
