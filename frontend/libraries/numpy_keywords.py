"""The keyword arguments that ask NumPy for nothing, so that no handler has to list them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from satgrad.frontend.core.provenance import SOURCES
from satgrad.frontend.core.values import NONE, Scalar, Static, Value, constant_of
from satgrad.terms.hosts import module_of

_OMITTED = Static(vars(np)["_NoValue"])
# The defaults of the functions that are written in C, which may have no signature.
_IN_C = {"like": None, "device": None, "out": None, "order": "K", "casting": "same_kind", "signature": None}


def needed(function: Any, handled: inspect.Signature, keywords: Mapping[str, Value]) -> Mapping[str, Value]:
    """The keywords of a call, without those that its handler lacks and that change nothing."""
    is_numeric = isinstance(function, np.ufunc) or module_of(function).partition(".")[0] in SOURCES
    if not is_numeric or any(p.kind is p.VAR_KEYWORD for p in handled.parameters.values()):
        return keywords
    given = {name: x for name, x in keywords.items() if x != _OMITTED}
    return {name: x for name, x in given.items() if name in handled.parameters or not _is_idle(function, name, x)}


def _is_idle(function: Any, name: str, value: Value) -> bool:
    defaults: dict[str, Any] = _IN_C | {"subok": True}
    with contextlib.suppress(TypeError, ValueError):
        defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    if name not in defaults:
        return False
    if name == "subok" or (name == "device" and value in (NONE, Static("cpu"))):
        return True  # No traced array belongs to a subclass, or lies elsewhere.
    default = defaults[name]
    if isinstance(value, Scalar):
        return isinstance(default, int | float) and constant_of(value) == default
    return value == Static(default)
