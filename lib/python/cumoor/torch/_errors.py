# SPDX-License-Identifier: MIT
"""Failures that a program written for safetensors catches, as well as one written for cumoor."""

import errno
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from cumoor._library import Error, MissingFileError

try:
    from safetensors import SafetensorError
except ImportError:  # then no program is catching it

    class SafetensorError(Exception):  # type: ignore[no-redef]
        pass


_P = ParamSpec("_P")
_R = TypeVar("_R")


class FileError(Error, SafetensorError):  # type: ignore[misc]
    """A file cannot be read or written as was asked."""


class ArgumentError(FileError, ValueError):
    """There is no such framework, device or backend, or no such slice."""


class OutOfRangeError(FileError, IndexError):
    """An index lies outside its tensor."""


class MissingTensorError(FileError, KeyError):
    """The model has no tensor of that name."""

    __str__ = Exception.__str__  # a KeyError would be in quotes


class UnsafeError(FileError, pickle.UnpicklingError):
    """A saved object is of a class that the program has not said it trusts."""


class MissingFolderError(MissingFileError, SafetensorError):  # type: ignore[misc]
    """A save has nowhere to go."""


class NoDataError(ValueError, NotImplementedError):
    """A tensor to be saved is on the meta device."""


class DtypeError(ValueError, KeyError):
    """A tensor to be saved is of a type that the format lacks."""

    __str__ = Exception.__str__


@dataclass(frozen=True)
class _Raising:
    """A decorator that turns failures of exactly these types into their counterparts."""

    kinds: dict[type[Exception], type[Error]]

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if type(error) not in self.kinds:
                    raise
                code = getattr(error, "errno", errno.EINVAL)
                raise self.kinds[type(error)](str(*error.args[:1]), code) from None

        return call


reading = _Raising(
    {
        Error: FileError,
        ValueError: ArgumentError,
        IndexError: OutOfRangeError,
        KeyError: MissingTensorError,
    }
)
saving = _Raising({Error: FileError, MissingFileError: MissingFolderError})
