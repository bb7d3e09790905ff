"""Telling the user's code, whose source is traced, from that of Python and its libraries, whose source is not."""

from __future__ import annotations

import dataclasses
import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from satgrad.frontend.core import stand_ins
from satgrad.terms.hosts import module_of
from satgrad.terms.support.registry import MATERIALIZATIONS

_PACKAGES = {"numpy", "scipy", "numba", "pandas", "satgrad", "jax", "jaxlib", "sympy", "torch"}
_LIBRARIES = frozenset({*_PACKAGES, *sys.stdlib_module_names}) - {"__main__"}
_TRACED = "satgrad.checking", "satgrad.roots", "satgrad.interop.bridging"  # Ours, but traced as a user's modules are.


def is_from_library(obj: Any) -> bool:
    """Whether a module, a class or a function belongs to Python or to a library that is not traced."""
    name = obj.__name__ if isinstance(obj, ModuleType) else module_of(obj)
    return is_library_name(name)


@functools.cache
def is_library_name(name: str) -> bool:
    root = name.partition(".")[0]
    if root not in _LIBRARIES or name in _TRACED or stand_ins.defined_in(name):
        return False
    # A user's own module may have the name of one in the standard library.
    file = getattr(sys.modules.get(root), "__file__", None)
    return root not in sys.stdlib_module_names or file is None or file.startswith(sys.base_prefix)


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if cls is SimpleNamespace or cls in MATERIALIZATIONS:
        return True
    if dataclasses.is_dataclass(cls):
        return not issubclass(cls, list | dict | set | int | float | np.ndarray | np.generic)
    bases = (base for base in cls.__mro__[1:-1] if base.__module__ not in ("abc", "typing"))
    return not any(map(is_from_library, (cls, *bases)))
