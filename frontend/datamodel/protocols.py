"""The ways in which a user's class can take over a NumPy function.

NumPy consults `__array__`, `__array_ufunc__` and `__array_function__`, and `np.sum(x)` calls `x.sum()` if there is
one. A handler that ignored these would silently compute something else, so each is followed here or refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Static, Tuple, Value, constant_of
from satgrad.frontend.datamodel import objects
from satgrad.terms.hosts import module_of

_CONVERSIONS = frozenset({"array", "asarray", "asanyarray", "ascontiguousarray", "isscalar"})
_REMEDY = "pass `np.asarray(...)` of it, or call its own method"
# Given anything but an array, these functions use its attribute of the same name if there is one.
_PROPERTIES = frozenset({"shape", "ndim", "size", "real"})
_REDUCTIONS = frozenset({"sum", "prod", "min", "max", "any", "all", "mean"})
_DELEGATED = _PROPERTIES | _REDUCTIONS
_DELEGATED |= {"std", "var", "cumsum", "cumprod", "argmax", "argmin", "argsort", "argpartition", "clip", "round"}
_DELEGATED |= {"take", "put", "choose", "compress", "repeat", "reshape", "squeeze", "transpose", "swapaxes"}
_DELEGATED |= {"searchsorted", "nonzero"}
_SYNONYMS = {"amin": "min", "amax": "max", "around": "round", "moveaxis": "transpose", "flip": "ndim"}


def _instances(tracer: Tracer, values: Sequence[Value]) -> Iterator[Value]:
    """The instances of the user's classes among some values, and in any sequences among them."""
    for value in values:
        if not is_from_library(objects.class_of(value)):
            yield value
        elif isinstance(contents := tracer.contents(value), Tuple):
            yield from _instances(tracer, contents.parts)


def _converted(tracer: Tracer, value: Value) -> Value:
    """With arrays in place of the objects that have `__array__`, so that no inner call consults them again."""
    if is_from_library(objects.class_of(value)) and isinstance(contents := tracer.contents(value), Tuple):
        return contents.with_parts(_converted(tracer, part) for part in contents.parts)
    return arrays.as_array(tracer, value) if objects.special_method(tracer, value, "__array__") else value


def refuse_overrides(tracer: Tracer, name: str, values: Sequence[Value], *protocols: str) -> None:
    """Refuse an operand that has its own way to carry out a ufunc, or any of some further protocols."""
    for value in _instances(tracer, values):
        for protocol in ("__array_ufunc__", "__array_wrap__", *protocols):
            if objects.special_method(tracer, value, protocol):
                cause = f"`{name}` is given a `{objects.class_of(value).__name__}`, whose `{protocol}` is not compiled"
                raise tracer.refuse(cause, _REMEDY)


def taken_over(
    tracer: Tracer, called: Any, name: str, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value | None:
    """The result of a NumPy function or method if an argument's class provides it, and otherwise None."""
    given = (*args, *keywords.values())
    is_function = module_of(called).partition(".")[0] == "numpy" and not isinstance(called, np.ufunc | type)
    if name in _CONVERSIONS or not any(_instances(tracer, given)):
        return None
    if not is_function:
        if any(isinstance(x, np.ufunc) for x in (called, getattr(given[0], "obj", None))):
            refuse_overrides(tracer, name, given)
        return None
    refuse_overrides(tracer, name, given, "__array_function__")
    own, first = _SYNONYMS.get(name, name), args[0] if args else keywords.get("a", NONE)
    is_delegated = own in _DELEGATED and not is_from_library(objects.class_of(first))
    if not is_delegated or constant_of(tracer.call(Static(hasattr), first, Static(own))) is False:
        if not any(objects.special_method(tracer, x, "__array__") for x in _instances(tracer, given)):
            return None
        converted = {key: _converted(tracer, x) for key, x in keywords.items()}
        return tracer.call(Static(called), *[_converted(tracer, x) for x in args], **converted)
    if name in _PROPERTIES and len(given) == 1:
        return objects.get_attribute(tracer, first, own)
    if own in _REDUCTIONS and len(given) <= 2 and keywords.keys() <= {"axis"}:
        passed = {"axis": given[1] if given[1:] else NONE, "out": NONE} | ({"dtype": NONE} if own == "mean" else {})
        return tracer.call(objects.get_attribute(tracer, first, own), **passed)
    raise tracer.refuse(f"`np.{name}` would use the `{own}` of this `{objects.class_of(first).__name__}`", _REMEDY)
