# SPDX-License-Identifier: MIT
"""Turn cumoor on in each framework as the program imports it.

Every Python under `cumoor run` loads this as it starts, with or without the cumoor package. So it
imports next to nothing, and keeps to the syntax of Python 3.6.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# After a framework has run, the module whose install() to call.
ALLOCATORS = {
    "torch": "cumoor.torch.allocator",
    "cupy": "cumoor.cupy.allocator",
    "numba.cuda": "cumoor.numba.allocator",
}
LOADERS = ("safetensors", "torch", "transformers.modeling_utils")
ACTIVATIONS = "cumoor.torch.offload.activations"
PATCHES = "cumoor._patches"


def say(message: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"cumoor: {message}\n")


def is_on(switch: str, default: bool) -> bool:
    value = os.environ.get(switch)
    if not value:
        return default
    if value.lower() in ("on", "1", "yes", "true"):
        return True
    if value.lower() not in ("off", "0", "no", "false"):
        say(f'{switch}: "{value}" is neither on nor off, and counts as off')
    return False


def uses_cuda(module: "ModuleType") -> bool:
    if module.__name__ == "torch":
        return module.version.cuda is not None
    if module.__name__ == "numba.cuda":
        return not sys.modules["numba"].config.ENABLE_CUDASIM
    return True


def package_folder() -> "str | None":
    from importlib.util import find_spec

    spec = find_spec("cumoor")
    # Without a loader or an origin it is just a folder of that name, such as a checkout.
    if spec is None or spec.origin is None or spec.origin == "namespace":
        return None
    return os.path.dirname(spec.origin)


def patch_loader(name: str) -> None:
    """Without importing the package, which a program that loads nothing should not pay for."""
    from importlib.util import module_from_spec, spec_from_file_location

    if PATCHES not in sys.modules:
        folder = package_folder()
        spec = folder and spec_from_file_location(PATCHES, os.path.join(folder, "_patches.py"))
        if not spec or not spec.loader:
            return
        patches = module_from_spec(spec)
        try:
            spec.loader.exec_module(patches)
        except (OSError, SyntaxError):  # the package or this Python is too old
            return
        sys.modules.setdefault(PATCHES, patches)
    sys.modules[PATCHES].patch(name)


def install_allocator(module: "ModuleType") -> None:
    from importlib import import_module

    name = module.__name__
    if not uses_cuda(module):
        return
    # It pauses only what comes from cudaMalloc, which the layer counts and bounds.
    if name == "torch" and "torch_memory_saver" in os.environ.get("LD_PRELOAD", ""):
        say("torch keeps its own allocator, which the preloaded torch-memory-saver needs")
        return
    if not package_folder():
        say(
            f"{name} is left as it is, since {sys.executable} has no cumoor "
            "package: install it with that Python's pip, or run with --python off"
        )
        return
    try:
        import_module(ALLOCATORS[name]).install()
        if name == "torch" and is_on("CUMOOR_OFFLOAD_ACTIVATIONS", False):
            import_module(ACTIVATIONS).install()
    except Exception as error:
        if type(error).__name__ == "NoCudaError":  # so there is nothing to allocate
            return
        # Programs catch what an import raises, and would go on without their limit.
        say(f"cannot set {name} up: {error}")
        say("to do without, run with --python off")
        raise SystemExit(1) from error


def turn_on(module: "ModuleType") -> None:
    if ALLOCATING and module.__name__ in ALLOCATORS:
        install_allocator(module)
    if LOADING and module.__name__ in LOADERS:
        patch_loader(module.__name__)


class WatchedLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec", loader: "Loader") -> None:
        self._spec = spec
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        turn_on(module)


class Watcher:
    """A finder that lets the others find a framework, and then watches its loader."""

    def __init__(self, names: "set[str]") -> None:
        self._names = names

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in self._names:
            return None
        # Another finder may ask all the finders in turn, as numba-cuda's does.
        self._names.discard(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        finally:
            self._names.add(name)
        if spec and spec.loader and spec.has_location:
            spec.loader = WatchedLoader(spec, spec.loader)  # type: ignore[assignment]
        return spec


def watch() -> None:
    names = {*(ALLOCATORS if ALLOCATING else ()), *(LOADERS if LOADING else ())}
    if names:
        sys.meta_path.insert(0, Watcher(names))
    for name in sorted(names.intersection(sys.modules)):
        turn_on(sys.modules[name])


ALLOCATING = is_on("CUMOOR_PYTHON", False)
LOADING = is_on("CUMOOR_FAST_LOAD", ALLOCATING)
watch()
