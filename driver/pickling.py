"""Pickling an object that wraps a function.

Note [Pickling a decorated function]. Its name now leads to the wrapper, so the plain function cannot pickle by name.
And a worker may not have the user's script, while cloudpickle sends only plain functions by value. So a twin of the
plain function goes, under a name that leads to it.
"""

from __future__ import annotations

import copy
import functools
import sys
from types import FunctionType
from typing import Any

from satgrad.frontend.source.session import SessionSource
from satgrad.terms.support.registry import ATTACHED


class Wrapper:
    """Its class is called with the function first, and copies that one's names by `functools.update_wrapper`."""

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
        found: Any = functools.reduce(
            lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(self.__module__)
        )
        while found is not None and found is not self:
            found, path = getattr(found, "__wrapped__", None), f"{path}.__wrapped__"
        return path if found is self else None

    @functools.cached_property
    def _renamed(self) -> FunctionType:
        f = self.__wrapped__
        twin = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        twin.__kwdefaults__, twin.__doc__, twin.__qualname__ = f.__kwdefaults__, f.__doc__, f"{self._path()}._renamed"
        vars(twin).update(vars(f))
        if getattr(vars(f).get(ATTACHED), "original", None) is f:
            vars(twin)[ATTACHED] = record = copy.copy(vars(f)[ATTACHED])
            record.original = twin
        return twin
