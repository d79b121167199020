# SPDX-License-Identifier: MIT
"""A tensor that has a weight's shape and device, and gets its bytes for each operation."""

import contextlib
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from cumoor._library import Error
from cumoor.torch.offload._card import counting_writes, never_compiled, view
from cumoor.torch.offload._identity import become
from cumoor.torch.offload._shelf import as_plain
from cumoor.torch.offload._streamer import Streamer
from cumoor.torch.offload._weight import Weight

MEMBERS = "_handle", "_known", "_whole", "_is_param"  # of a stand-in

_AS_IT_IS = contextlib.nullcontext()
_ENDLESS = torch.UntypedStorage(1 << 50, device="meta")  # on which views are worked out
_serials = itertools.count()
_sources: weakref.WeakValueDictionary[int, "Source"] = weakref.WeakValueDictionary()


class Source:
    """A weight, with the number by which compiled code asks for it."""

    def __init__(self, streamer: Streamer, weight: Weight) -> None:
        self.streamer = streamer
        self.weight = weight
        self.no_address = (
            f'the weight "{weight.name}" is offloaded, so it has no address of its own for a '
            "custom kernel. Name its module in offload_weights(resident=...)."
        )
        _sources[serial := next(_serials)] = self
        self.handle = torch.tensor(serial, device="cpu")

    @never_compiled
    def __del__(self) -> None:
        self.streamer.retire(self.weight)


class StandIn(torch.Tensor):
    """A view of one is another, so what autograd saves holds no memory."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _handle: torch.Tensor
    _known: Source | None  # or found by the handle, if the compiler has made this
    _whole: Weight | None = None  # if it stands for all of that, as the module's does

    @staticmethod
    def __new__(
        cls, handle: torch.Tensor, source: Source | None, like: Any, device: torch.device
    ) -> "StandIn":
        self: StandIn = torch.Tensor._make_wrapper_subclass(
            cls, like.size(), like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        self._handle, self._known = handle, source
        if source:
            storage = self.untyped_storage()._cdata
            torch._C._set_storage_data_ptr_access_error_msg(storage, source.no_address)
        return self

    def __init__(self, *_: object) -> None:
        pass

    @classmethod
    @torch.inference_mode(False)
    def whole(cls, source: Source, parameter: bool, trainable: bool) -> "StandIn":
        weight = source.weight
        self = cls(source.handle, source, weight.layout, weight.card.device)
        self._whole, self._is_param = weight, parameter
        return self.requires_grad_(trainable)

    def source(self) -> Source:
        return self._known or _sources[int(self._handle)]

    def on_host(self) -> torch.Tensor:
        source = self.source()
        whole = source.streamer.on_host(source.weight)
        flat = whole.as_strided((whole.numel(),), (1,)).view(self.dtype)
        return flat.as_strided(self.size(), self.stride(), self.storage_offset())

    def linear(self, module: torch.nn.Linear, input: torch.Tensor) -> torch.Tensor:
        """The module's forward(), at a third of the cost of being dispatched twice."""
        parameters, source = module._parameters, self._known
        traced = torch.compiler.is_dynamo_compiling() or torch._C._are_functorch_transforms_active()
        if traced or torch.is_grad_enabled() or parameters.get("weight") is not self or not source:
            return torch.nn.Linear.forward(module, input)
        storage = source.streamer.use(source.weight, False)
        with _normal_tensors():
            weight = view(storage, self).requires_grad_(self.requires_grad)
        return torch.nn.functional.linear(input, weight, module.bias)

    def data_ptr(self) -> NoReturn:
        raise Error(self.source().no_address)

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        """Given other memory, it stops being a stand-in."""
        same = isinstance(value, StandIn) and value._known is self._known
        if same and _geometry(value) == _geometry(self):
            return
        become(self, as_plain(self, value.detach().requires_grad_(self.requires_grad)), MEMBERS)

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return f"offloaded({list(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else super().__format__(spec)

    def tolist(self) -> Any:
        return self.detach().clone().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The compiler pickles its own, to make a key for its cache."""
        if _is_traced(self):
            return str, (f"{_geometry(self)} {self.device} {self.requires_grad}",)
        return as_plain(self, self.on_host()).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return as_plain(self, self.detach().clone())

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        """Compiled code would be made anew for each choice of resident weights, so it sees none."""
        if self._known and TracingContext.try_get() and (shelf := self._known.streamer.shelf()):
            shelf.enabled = False
        return ["_handle"], (self.dtype, self.device, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: Any, rest: Any, size: Any, stride: Any) -> "StandIn":
        dtype, device, offset = rest
        self: StandIn = torch.Tensor._make_wrapper_subclass(
            StandIn, size, stride, offset, dtype=dtype, device=device
        )
        self._handle, self._known = inner["_handle"], None
        return self

    @classmethod
    @never_compiled
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func not in _handlers:
            _handlers[func] = _handler_for(func)
        return _handlers[func](func, args, kwargs or {})


Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
_handlers: dict[Any, Handler] = {}


def _normal_tensors() -> contextlib.AbstractContextManager[Any]:
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else _AS_IT_IS


def _geometry(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.size(), tensor.stride(), tensor.storage_offset()


def _handler_for(func: Any) -> Handler:
    if torch.Tag.inplace_view in func.tags:
        return _refuse_reshaping
    if _has_kernel(func, "CompositeImplicitAutograd") and not _has_kernel(func, "CUDA"):
        return _take_apart
    if func.is_view:
        return _take_view
    return _write if func._schema.is_mutable else _read


def _has_kernel(func: Any, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key))


def _take_apart(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Inference mode leaves some operations whole, such as reshape() and linear().

    Their parts may be views, and which kernel a product gets depends on a view's base.
    """
    with counting_writes():
        return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _refuse_reshaping(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
    raise Error(f"{func} would change an offloaded weight's shape or memory in place")


def _take_view(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    base, rest = args[0], (*args[1:], *kwargs.values())
    numbers = (one for each in rest for one in (each if isinstance(each, list) else [each]))
    if any(isinstance(one, torch.SymInt | torch.Tensor) for one in numbers):
        return _read(func, args, kwargs)
    with _disable_current_modes():
        shapes = func(view(_ENDLESS, base), *args[1:], **kwargs)
    if isinstance(shapes, torch.Tensor) and (shapes.is_conj() or shapes.is_neg()):
        return _read(func, args, kwargs)

    def stand_in(like: torch.Tensor) -> StandIn:
        made = StandIn(base._handle, base._known, like, base.device)
        if func is torch.ops.aten.detach.default and base._whole:
            made._whole = base._whole
        return made

    # A view must share its base's count of writes, which one made in inference mode lacks.
    with _normal_tensors():
        return stand_in(shapes) if isinstance(shapes, torch.Tensor) else [*map(stand_in, shapes)]


def _is_traced(tensor: StandIn) -> bool:
    return not tensor._known and is_fake(tensor._handle)


def _bytes_of(value: Any, operands: tuple[Any, ...], writing: bool = False) -> Any:
    """An operation's argument, with plain tensors in the places of stand-ins."""
    if isinstance(value, list | tuple):
        return [_bytes_of(one, operands, writing) for one in value]
    if not isinstance(value, StandIn):
        return value
    if not _is_traced(value):
        source = value.source()
        if not writing:
            return view(source.streamer.use(source.weight, False), value)
        with source.streamer.card.lock:  # until a tensor has it, another thread could let it go
            return view(source.streamer.use(source.weight, True), value)
    if writing:
        raise Error("compiled code cannot write to an offloaded weight")
    others = [one for one in operands if isinstance(one, torch.Tensor) and type(one) is not StandIn]
    place = value.size(), value.stride(), value.storage_offset()
    return _fetch(value._handle, others[-1:], *place, value.dtype, value.device)


def _read(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named = {name: _bytes_of(value, args) for name, value in kwargs.items()}
    return func(*[_bytes_of(value, args) for value in args], **named)


def _write(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What it returns of its arguments is given back as it came."""
    given = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
    written = {one.name for one in func._schema.arguments if one.is_write}
    plain = {name: _bytes_of(value, args, name in written) for name, value in given.items()}
    originals = {id(plain[name]): given[name] for name in written & given.keys()}
    result = func(**plain)
    if isinstance(result, tuple):
        return tuple(originals.get(id(one), one) for one in result)
    return originals.get(id(result), result)


@torch.library.custom_op("cumoor::fetch", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _fetch(
    handle: torch.Tensor,
    after: list[torch.Tensor],
    size: list[int],
    stride: list[int],
    offset: int,
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    """A copy, since compiled code reuses what it is given.

    It depends on the other operand, so it is neither made early nor kept for the backward pass.
    """
    source = _sources[int(handle)]
    source.streamer.hooked = False
    storage = source.streamer.use(source.weight, False)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, offset, size, stride).clone()


@_fetch.register_fake
def _(handle: Any, after: Any, size: Any, stride: Any, offset: Any, dtype: Any, device: Any) -> Any:
    return torch.empty_strided(size, stride, dtype=dtype, device=device).clone()
