"""The context managers of `contextlib` that are generators, or can be written as one. `managers.py` enters
them.
"""

from __future__ import annotations

import contextlib
from typing import Any

from satgrad.frontend.core.library import implements, in_prelude
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Bound, Native, OneShot, Static, Suspended, Value, tuple_of
from satgrad.frontend.datamodel import builtins_in_python

_HELPER = contextlib.contextmanager(lambda: iter(())).__code__


class Managed(OneShot):
    """A context manager. Its part is a generator that yields once, so like an iterator it may be used only once."""

    @property
    def generator(self) -> Suspended:
        assert isinstance(self.parts[0], Suspended)
        return self.parts[0]


def is_decorated(obj: Any) -> bool:
    """Whether it is what `contextlib.contextmanager` made of a function of the user's."""
    return getattr(obj, "__code__", None) is _HELPER and not is_from_library(obj.__wrapped__)


def managed(tracer: Tracer, function: Value, /, *args: Value, **keywords: Value) -> Value:
    """The manager that a call of a decorated function gives."""
    if not isinstance(generator := tracer.call(function, *args, **keywords), Suspended):
        raise tracer.refuse("`contextmanager` is given a function that is not a generator", "have it `yield` once")
    return Managed("manager", (generator,))


@implements(contextlib.contextmanager)
def _contextmanager(tracer: Tracer, func: Value) -> Value:
    return Bound((), (Static(Native("contextmanager", managed)), func))


@implements(contextlib.nullcontext)
def _nullcontext(tracer: Tracer, enter_result: Value = NONE) -> Value:
    return Managed("manager", (in_prelude(tracer, builtins_in_python.giving, enter_result),))


@implements(contextlib.suppress)
def _suppress(tracer: Tracer, *exceptions: Value) -> Value:
    return Managed("manager", (in_prelude(tracer, builtins_in_python.suppressing, tuple_of(exceptions)),))
