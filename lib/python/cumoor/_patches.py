# SPDX-License-Identifier: MIT
"""Where cumoor steps into the loaders of safetensors, PyTorch and transformers.

The library still opens and checks every file. cumoor only offers to fetch a tensor's bytes, and
whenever it declines or fails, the library goes its own way and raises its own errors. The one error
that cumoor adds is for a tensor that does not match its checksums.

The start-up hook runs this file without the rest of the package. It imports nothing that the
program has not, until a tensor is on its way to a GPU.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_patched: set[str] = set()

# Each file that transformers has opened, as it was the first time, by its device and inode.
first_seen: dict[tuple[int, int], os.stat_result] = {}


def _part(name: str) -> Any:
    """A module of cumoor.torch.fast_load, or None if the package does not work here."""
    name = f"cumoor.torch.fast_load.{name}"
    try:
        __import__(name)
    except Exception:
        return None
    return sys.modules[name]


def _release(module: str) -> tuple[int, ...]:
    return tuple(int(number) for number in sys.modules[module].__version__.split(".")[:2])


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _gpu(device: object) -> int | None:
    """The number of the GPU that safetensors takes `device` for. "cuda" is always the first."""
    if type(device) is int:
        return device
    if type(device) is not str:
        return None
    kind, _, number = device.partition(":")
    return int(number or 0) if kind == "cuda" and (not number or number.isdecimal()) else None


def _patch_safetensors(safetensors: Any) -> None:
    if not (0, 4) <= _release("safetensors") <= (0, 8):
        return
    theirs = safetensors.safe_open

    def choose(filename: Any, framework: Any, device: Any = None, *, backend: Any = None) -> Any:
        gpu = _gpu(device) if framework in ("pt", "torch", "pytorch") else None
        return None if gpu is None else (filename, gpu)

    class Opener(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(getattr(instance, "_cumoor_stands_for", instance), theirs)

        def __getattr__(cls, name: str) -> Any:
            if name == "__signature__":  # by which programs tell whether it takes a backend
                try:
                    return __import__("inspect").signature(theirs)
                except ValueError:  # an old version has none
                    pass
            return getattr(theirs, name)

        def __dir__(cls) -> list[str]:
            return dir(theirs)

    class safe_open(metaclass=Opener):
        __doc__ = theirs.__doc__
        __module__, __qualname__ = "safetensors", "safe_open"

        def __new__(cls, *args: Any, **named: Any) -> Any:
            try:
                chosen = choose(*args, **named)
            except TypeError:  # safetensors has its own words for that
                chosen = None
            part = chosen and _part("_safetensors")
            if not part:
                return theirs(*args, **named)
            return part.open_for_gpu(lambda: theirs(*args, **named), *chosen)

    for name in ("safetensors", "safetensors.torch"):
        if getattr(sys.modules.get(name), "safe_open", None) is theirs:
            vars(sys.modules[name])["safe_open"] = safe_open


def _patch_torch(torch: Any) -> None:
    """torch.load() itself stays as it is, with its rules. This is below it, beside the bytes."""
    from functools import wraps

    serialization = torch.serialization
    opener, load = serialization._open_zipfile_reader, serialization._load
    if (
        torch.version.cuda is None
        or _release("torch")[0] != 2
        or _parameters(load)[:3] != ("zip_file", "map_location", "pickle_module")
    ):
        return
    begin = opener.__init__
    files = sys.modules["weakref"].WeakKeyDictionary()

    @wraps(begin)
    def __init__(self: Any, name_or_buffer: Any) -> None:
        io = sys.modules["io"]
        raw = name_or_buffer.raw if type(name_or_buffer) is io.BufferedReader else name_or_buffer
        plain = type(raw) is io.FileIO and not raw.closed and raw.seekable()
        at_start = plain and not name_or_buffer.tell()
        begin(self, name_or_buffer)
        if at_start:
            files[self.file_like] = name_or_buffer

    @wraps(load)
    def _load(zip_file: Any, map_location: Any, *args: Any, **named: Any) -> Any:
        to_gpu = type(map_location) in (str, torch.device) and str(map_location)[:4] == "cuda"
        if to_gpu and type(zip_file) is torch._C.PyTorchFileReader and zip_file in files:
            part = named.get("overall_storage") is None and _part("_archive")
            if part:
                zip_file = part.open_for_gpu(zip_file, files[zip_file], map_location)
        try:
            return load(zip_file, map_location, *args, **named)
        finally:
            if hasattr(zip_file, "close_for_gpu"):  # what is read ahead borrows the descriptor
                zip_file.close_for_gpu()

    opener.__init__, serialization._load = __init__, _load


class NamedSlice:
    """safetensors' slice, and where it came from."""

    __slots__ = ("file", "name", "theirs")

    def __init__(self, theirs: Any, file: NamedFile, name: str) -> None:
        self.theirs, self.file, self.name = theirs, file, name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "theirs"), name)

    def __getitem__(self, index: Any) -> Any:
        return self.theirs[index]


class NamedFile:
    """safetensors' open file, whose slices remember where they came from."""

    def __init__(self, opener: Callable[[], Any], filename: Any) -> None:
        try:
            # Before the library opens it, so that a file that is replaced meanwhile is noticed.
            self.path: Any = os.path.realpath(filename)
            self.status: os.stat_result | None = os.stat(self.path)
        except (OSError, TypeError, ValueError):
            self.status = None
        self.header: Any = None  # read when it is first needed
        self._cumoor_stands_for = opener()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_cumoor_stands_for"), name)

    def __enter__(self) -> Any:
        self._cumoor_stands_for.__enter__()
        return self

    def __exit__(self, *error: object) -> Any:
        return self._cumoor_stands_for.__exit__(*error)


class _SlicedFile(NamedFile):
    def __init__(self, opener: Callable[[], Any], filename: Any) -> None:
        super().__init__(opener, filename)
        if self.status:
            first_seen.setdefault((self.status.st_dev, self.status.st_ino), self.status)

    def get_slice(self, name: str) -> NamedSlice:
        return NamedSlice(self._cumoor_stands_for.get_slice(name), self, name)


def _patch_loading(modeling: Any) -> None:
    """Version 5 opens files for the CPU, and then names each tensor's device in this one call."""
    from functools import wraps

    loading: Any = sys.modules["transformers.core_model_loading"]
    opener, spawn = modeling.safe_open, loading.spawn_materialize
    copy = loading._materialize_copy
    if (
        _release("transformers")[0] != 5
        or _parameters(spawn)[:4] != ("thread_pool", "tensor", "device", "dtype")
        or copy.__code__.co_names != ("to",)
    ):
        return

    @wraps(opener, updated=())
    def safe_open(filename: Any, *args: Any, **named: Any) -> Any:
        return _SlicedFile(lambda: opener(filename, *args, **named), filename)

    @wraps(spawn)
    def spawn_materialize(
        thread_pool: Any,
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        *args: Any,
        **more: Any,
    ) -> Any:
        source = tensor.theirs if type(tensor) is NamedSlice else tensor

        def their_way() -> Any:
            return spawn(thread_pool, source, device, dtype, *args, **more)

        if source is tensor or args or str(device) in ("cpu", "None"):
            return their_way()
        sharded = any(value is not None for name, value in more.items() if name != "tensor_idx")
        if sharded or not (part := _part("_transformers")):
            return their_way()
        # Without threads, transformers is saving memory by loading one tensor at a time. And
        # another package may have its own way to copy.
        if thread_pool is None or loading._materialize_copy is not copy:
            return part.verified(tensor, their_way)
        return part.spawn(thread_pool, tensor, device, dtype, their_way)

    modeling.safe_open, loading.spawn_materialize = safe_open, spawn_materialize


def _patch_moving(modeling: Any) -> None:
    """A model's to() and cuda() end in _apply(), with a function that moves one tensor."""
    from functools import wraps

    torch, base = sys.modules["torch"], modeling.PreTrainedModel
    moves = ("Module.to.<locals>.convert", "Module.cuda.<locals>.<lambda>")
    if _release("transformers")[0] != 5 or "_apply" in vars(base) or torch.version.cuda is None:
        return

    def destination(move: Any) -> Any:
        try:
            return move(torch.empty(0, dtype=torch.uint8, device="cpu")).device
        except Exception:  # which the first parameter will raise again
            return torch.device("cpu")

    @wraps(torch.nn.Module._apply)
    def _apply(self: Any, fn: Any, *args: Any, **named: Any) -> Any:
        if not args and not named and getattr(fn, "__qualname__", None) in moves:
            device = destination(fn)
            if part := device.type == "cuda" and _part("_mapped"):
                with part.read_ahead(self, fn, device, (base, torch.nn.Module)) as move:
                    return super(base, self)._apply(move)
        return super(base, self)._apply(fn, *args, **named)

    base._apply = _apply


PATCHES: dict[str, list[Callable[[Any], None]]] = {
    "safetensors": [_patch_safetensors],
    "torch": [_patch_torch],
    "transformers.modeling_utils": [_patch_loading, _patch_moving],
}


def patch(name: str) -> None:
    """Patch a module that has been imported, unless it is of a version that this does not know."""
    if name in _patched:
        return
    _patched.add(name)
    for function in PATCHES[name]:
        try:
            function(sys.modules[name])
        except (AttributeError, KeyError, ValueError):  # it looks at all before it changes any
            continue
