"""Telling the user's code, which may change between calls, from that of Python and its libraries, which does not."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from satgrad.frontend.core import stand_ins
from satgrad.terms.hosts import module_of
from satgrad.terms.support.errors import Position
from satgrad.terms.support.registry import MATERIALIZATIONS

SOURCES = "numpy", "scipy"  # See `libraries/sources.py`.
_PACKAGES = {*SOURCES, "numba", "pandas", "satgrad", "jax", "jaxlib", "sympy", "torch"}
_LIBRARIES = frozenset({*_PACKAGES, *sys.stdlib_module_names}) - {"__main__"}
# Ours, but their classes and functions are traced as a user's are.
_TRACED = "satgrad.checking", "satgrad.roots", "satgrad.interop.bridging", "satgrad.frontend.prelude.scipy.array_api"
WRAPPERS: tuple[type, ...] = type(np.sum), type(functools.cache(len))  # They add nothing to what a library computes.
_HEAP_TYPE, _WORD = 1 << 9, tuple.__itemsize__
_IMMUTABLE = int, float, str, type(None), np.number, np.dtype, np.ufunc, type(vars(np)["_NoValue"])


def is_from_library(obj: Any) -> bool:
    """Whether a module, a class or a function belongs to Python or to a library that is not traced."""
    name = obj.__name__ if isinstance(obj, ModuleType) else module_of(obj)
    # NumPy's series are plain objects, whose methods are traced from their source.
    return is_library_name(name) and not (isinstance(obj, type) and name.startswith("numpy.polynomial."))


@functools.cache
def is_library_name(name: str) -> bool:
    root = name.partition(".")[0]
    if root not in _LIBRARIES or name in _TRACED or stand_ins.defined_in(name):
        return False
    # A user's own module may have the name of one in the standard library.
    file = getattr(sys.modules.get(root), "__file__", None)
    return root not in sys.stdlib_module_names or file is None or file.startswith(sys.base_prefix)


@functools.cache
def installed_package(module: str) -> str | None:
    """The package that a module belongs to, if it is installed and not a part of the user's own project."""
    root = module.partition(".")[0]
    folders = Path(getattr(sys.modules.get(root), "__file__", None) or "").parts
    return root if root in SOURCES or "site-packages" in folders or "dist-packages" in folders else None


def is_users(obj: Any) -> bool:
    """Whether a module, a class or a function belongs to the user's own project."""
    name = obj.__name__ if isinstance(obj, ModuleType) else module_of(obj)
    return not (is_library_name(name) or installed_package(name))


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if cls is SimpleNamespace or cls in MATERIALIZATIONS:
        return True
    if dataclasses.is_dataclass(cls):
        return not issubclass(cls, list | dict | set | int | float | np.ndarray | np.generic)
    bases = (base for base in cls.__mro__[1:-1] if base.__module__ not in ("abc", "typing"))
    return not any(is_from_library(each) or _is_written_in_c(each) for each in (cls, *bases))


def _is_written_in_c(cls: type) -> bool:
    """Whether its instances have more state than a `class` statement gives: slots, a dict and weak references."""
    slots = sum(isinstance(x, MemberDescriptorType) for x in vars(cls).values()) if "__slots__" in vars(cls) else 0
    room = cls.__basicsize__ - (cls.__base__ or object).__basicsize__
    has_own_constructor = isinstance(vars(cls).get("__new__"), BuiltinFunctionType)
    return has_own_constructor or not cls.__flags__ & _HEAP_TYPE or room > _WORD * (slots + 2)


def has_traced_source(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a library's module whose functions are traced if they have no definition."""
    return str(namespace.get("__name__")).partition(".")[0] in SOURCES


def is_fixed(obj: Any) -> bool:
    """Whether something that a library holds has no state, so that a kernel need not read it at each call."""
    if type(obj) is tuple:
        return all(map(is_fixed, obj))
    if isinstance(obj, FunctionType | BuiltinFunctionType | ModuleType | type):
        return is_library_name(obj.__name__ if isinstance(obj, ModuleType) else module_of(obj))
    if isinstance(obj, WRAPPERS):
        return is_fixed(obj.__wrapped__)  # type: ignore[attr-defined]
    return type(obj) is object or isinstance(obj, _IMMUTABLE)


def is_library_constant(namespace: Mapping[str, Any], name: str) -> bool:
    """Whether a global of a library's module never changes. A public module may hold settings for users to assign."""
    if not (has_traced_source(namespace) and name in namespace and is_fixed(obj := namespace[name])):
        return False
    is_code = callable(obj) or isinstance(obj, ModuleType)
    return (is_code or "._" in namespace["__name__"]) and name not in _assigned_globals(namespace.get("__file__") or "")


@functools.cache
def _assigned_globals(file: str) -> frozenset[str]:
    declarations = re.findall(r"^\s*global (.*)", "".join(linecache.getlines(file)), re.MULTILINE)
    return frozenset(re.findall(r"\w+", " ".join(declarations)))


def is_in_library(position: Position | None) -> bool:
    folders = (folder for name in SOURCES for folder in getattr(sys.modules.get(name), "__path__", ()))
    return position is not None and position.file.startswith(tuple(folder + os.sep for folder in folders))
