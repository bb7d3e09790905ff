"""Pickling the objects that wrap a user's function, and the package itself, so that they can go to other processes.

A worker must read a function's source to compile it, so the text of an interactive session travels with each pickle.

Note [Pickling a decorated function]. Its name leads to the wrapper, so the plain function cannot pickle by name. And a
worker may not have the user's script, while cloudpickle sends only plain functions by value. So a duplicate of the
plain function is sent, under a name that leads to it.
"""

from __future__ import annotations

import copy
import functools
import importlib
import sys
from types import FunctionType, ModuleType
from typing import Any

from satgrad.frontend.source.session import SessionSource
from satgrad.terms.support.registry import ATTACHED


class Wrapper:
    """A base for classes that take a function first, and copy its names with `functools.update_wrapper`."""

    __wrapped__: Any
    _pickled: tuple[str, ...] = ()  # The attributes that are set after it is made.

    def _rebuilt_from(self, *others: Any) -> tuple[Any, ...]:
        """What `__reduce__` gives, if the class takes these after the function."""
        state = {"_source": SessionSource()} | {name: vars(self)[name] for name in self._pickled}
        return type(self), (self._picklable(), *others), state

    def _picklable(self) -> Any:
        return self._renamed if type(self.__wrapped__) is FunctionType and self._path() else self.__wrapped__

    def _path(self) -> str | None:
        """The dotted name under which its module holds this very object."""
        path = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        while found is not None and found is not self:
            found, path = getattr(found, "__wrapped__", None), f"{path}.__wrapped__"
        return path if found is self else None

    @functools.cached_property
    def _renamed(self) -> FunctionType:
        f = self.__wrapped__
        duplicate = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        duplicate.__kwdefaults__, duplicate.__doc__ = f.__kwdefaults__, f.__doc__
        duplicate.__qualname__ = f"{self._path()}._renamed"
        vars(duplicate).update(vars(f))
        if getattr(vars(f).get(ATTACHED), "original", None) is f:
            vars(duplicate)[ATTACHED] = record = copy.copy(vars(f)[ATTACHED])
            record.original = duplicate
        return duplicate


class _Package(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,), {"_source": SessionSource()}


def make_package_picklable(name: str) -> None:
    """A task that says `sg.grad(f)` takes `sg` to its worker. Let that bring the session's source, to find `f` in."""
    sys.modules[name].__class__ = _Package
