# SPDX-License-Identifier: MIT
"""Moving what autograd saves out to pinned memory, when the GPU has no room for it."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch._C import _autograd
from torch.utils.hooks import RemovableHandle

from cumoor.torch import allocator
from cumoor.torch.offload import _adopt, _card
from cumoor.torch.offload._keeper import Keeper
from cumoor.torch.offload._saved import Packed

Kept = Packed | tuple[torch.Tensor, int]

_FEWEST = 4096  # elements; most that are saved have fewer, and this is the quickest question

_keepers: dict[torch.device, Keeper] = {}
_lock = threading.RLock()
_blocks: dict[int | None, int] = {}  # that are open, by thread; None stands for all of them
_hooked: set[int] = set()  # threads
_watch: RemovableHandle | None = None


def _keeper_of(device: torch.device) -> Keeper:
    return _keepers.get(device) or _keepers.setdefault(device, Keeper(_card.card_of(device)))


def _may_move(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or tensor.numel() < _FEWEST:
        return False
    if tensor.layout is not torch.strided or tensor.is_nested:
        return False
    size = tensor.nbytes  # a small part of a large storage holds all of that
    if size < _card.SMALLEST and (size < _card.SMALLEST // 8 or not _is_part_of_large(tensor)):
        return False
    odd = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return _card.is_gpu(tensor) and not odd


def _is_part_of_large(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() >= _card.SMALLEST


@_card.never_compiled
def _pack(tensor: torch.Tensor, forward: bool = True) -> Kept:
    """An output must not hold the node that saves it."""
    if not _may_move(tensor) or (keeper := _keeper_of(tensor.device)).card.is_capturing():
        return tensor if tensor.is_leaf else tensor.detach(), tensor._version
    forward = forward and not _adopt.in_backward()
    with keeper.card.lock:
        packed = keeper.add(tensor, forward)
        if forward and keeper.step.is_settled() and _rest_hooks():
            keeper.step.at_end = _watch_modules
    return packed


@_card.never_compiled
def _unpack(kept: Kept) -> torch.Tensor:
    """Hooks turn PyTorch's own check off."""
    if isinstance(kept, tuple):
        tensor, expected = kept
        version = tensor._version
    else:
        with kept.keeper.card.lock:
            (tensor, version), expected = kept.keeper.unpack(kept), kept.version
    if version != expected:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: [{tensor.type()} {list(tensor.shape)}] is at version {version}; "
            f"expected version {expected} instead."
        )
    return tensor


def _hook_this_thread(*_: object) -> None:
    """Only beneath the program's own hooks, such as checkpoint()'s, which come and go above."""
    if torch.compiler.is_compiling():
        return
    thread = threading.get_ident()
    if not (thread in _blocks or None in _blocks):
        return
    free = _autograd._saved_tensors_hooks_is_enabled() and not _adopt.in_backward()
    if free and thread not in _hooked and not _autograd._top_saved_tensors_default_hooks(True):
        _autograd._push_saved_tensors_default_hooks(_pack, _unpack)
        _hooked.add(thread)
    if thread in _hooked:
        _stop_watching()


def _rest_hooks() -> bool:
    """For what remains of a step, since PyTorch takes microseconds to call one."""
    alone = _hooked == {threading.get_ident()} and len(_keepers) == 1
    if not alone or _autograd._top_saved_tensors_default_hooks(True) != (_pack, _unpack):
        return False
    _autograd._pop_saved_tensors_default_hooks()
    if _autograd._top_saved_tensors_default_hooks(True):  # those were the program's copy of them
        _autograd._push_saved_tensors_default_hooks(_pack, _unpack)
        return False
    _hooked.clear()
    return True


@_card.never_compiled
def _watch_modules() -> None:
    """The next module that runs turns the hooks on."""
    global _watch
    with _lock:
        if _blocks and not _watch:
            _watch = torch.nn.modules.module.register_module_forward_pre_hook(_hook_this_thread)


def _stop_watching() -> None:
    global _watch
    with _lock:
        if _watch:
            _watch.remove()
            _watch = None


def _run_short(card: _card.Card, lacking: int) -> None:
    """Before room is made."""
    if not _blocks:
        return
    keeper = _keeper_of(card.device)
    if keeper.movable_bytes() > lacking:
        return
    _watch_modules()

    def pack(tensor: torch.Tensor) -> Kept:
        """Another card's lock must not be taken under this one's."""
        here = tensor.device == card.device
        return _pack(tensor, False) if here else (tensor.detach(), tensor._version)

    card.synchronize()  # nobody knows which streams made them
    keeper.join_step()
    _adopt.adopt(pack, _unpack)


def _open(thread: int | None) -> None:
    _card.watch_pressure(allocator.Offloading.ACTIVATIONS, _run_short)
    with _lock:
        _blocks[thread] = _blocks.get(thread, 0) + 1


def install() -> None:
    """For the whole process and for good, as `cumoor run --offload-activations` does."""
    _open(None)


@contextlib.contextmanager
def offload_activations() -> Iterator[None]:
    """Within this, tensors that are saved for the backward pass leave the GPU if they must.

    Put it around a training step, with its backward pass, or around the whole loop.
    """
    thread = threading.get_ident()
    _open(thread)
    try:
        if _keepers:
            _hook_this_thread()
        yield
    finally:
        with _lock:
            _blocks[thread] -= 1
            if not _blocks[thread]:
                del _blocks[thread]
        if thread in _hooked and thread not in _blocks and None not in _blocks:
            _hooked.remove(thread)
            _autograd._pop_saved_tensors_default_hooks()
        if not _blocks:
            _stop_watching()
