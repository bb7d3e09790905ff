"""The attributes of Python functions, and `functools.wraps`.

A function that Python made has those that it has at the call (see Note [Outer variables]). One that compiled code made
is a value, so its attributes can be read but not assigned.
"""

from __future__ import annotations

import functools
from types import CellType, FunctionType

from satgrad.frontend.core.library import implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import UNBOUND, Bound, Closure, Native, Static, Value
from satgrad.frontend.datamodel import outer_variables
from satgrad.frontend.source.definitions import enclosed_code
from satgrad.frontend.source.variables import ATTRIBUTE, WRAPS

_COPIED = "__name__", "__qualname__", "__doc__", "__module__"
_REMEDY = "keep the value in a variable or an object"


def is_own(name: str) -> bool:
    """Whether an attribute is one that a function may have of its own, and not through its class."""
    return name in _COPIED or not hasattr(FunctionType, name)


def _extra(function: Closure, name: str) -> Value | None:
    return dict(zip(function.tag.defaulted, function.parts[len(function.tag.captured) :], strict=True)).get(name)


def variable(tracer: Tracer, function: Closure, name: str) -> Value:
    """The variable that holds an attribute of a function that Python made."""
    if found := _extra(function, ATTRIBUTE + name):
        return found
    if function.tag.code:
        outer_variables.watch(tracer, function.definition, function.tag.code, name)
    raise tracer.refuse(f"`{name}`, an attribute of a function that compiled code made, cannot be compiled", _REMEDY)


def read(tracer: Tracer, function: Closure, name: str) -> Value:
    """An attribute, which may be `UNBOUND`."""
    if function.tag.code:
        return outer_variables.held(tracer, variable(tracer, function, name))
    definition, wrapped = function.definition, _extra(function, WRAPS)
    if wrapped and name == "__wrapped__":
        return wrapped
    if wrapped and name in _COPIED:
        return tracer.call(Static(getattr), wrapped, Static(name))
    if wrapped or definition.is_wrapper or name == "__qualname__":
        return variable(tracer, function, name)
    if name not in _COPIED:
        return UNBOUND
    code = enclosed_code(definition.tree, definition.owner, function.tag.captured, definition.file)
    blank = FunctionType(code, definition.namespace, closure=tuple(CellType() for _ in code.co_freevars))
    return Static(getattr(blank, name))


def _wrap(tracer: Tracer, wrapped: Value, wrapper: Value, /) -> Value:
    if not isinstance(wrapper, Closure) or wrapper.tag.code or _extra(wrapper, WRAPS):
        cause = "`functools.wraps` changes something other than a function that was just defined"
        raise tracer.refuse(cause, "apply it outside the compiled function")
    wrapper.definition.is_wrapper = True
    return Closure(wrapper.tag._replace(defaulted=(*wrapper.tag.defaulted, WRAPS)), (*wrapper.parts, wrapped))


@implements(functools.wraps)
def _wraps(tracer: Tracer, wrapped: Value) -> Value:
    return Bound((), (Static(Native("wraps", _wrap)), wrapped))
