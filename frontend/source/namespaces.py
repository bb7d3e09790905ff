"""One object for each dict of globals, which also caches the definitions found for that module's functions.

A signature must tell apart two functions that have the same code but different globals. A dict can be neither hashed
nor weakly referenced, so a `Namespace` stands for it.
"""

from __future__ import annotations

import sys
import weakref
from types import ModuleType
from typing import Any


class Namespace:
    """Stands for a dict of globals in a signature. It lives as long as its module, or a kernel compiled from it."""

    __slots__ = ("__weakref__", "definitions", "names", "unreadable", "watched")

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names
        self.definitions: dict[Any, Any] = {}
        self.unreadable: dict[Any, Any] = {}  # For each function whose source was not found, the reason.
        self.watched: dict[object, tuple[str, ...]] = {}  # See Note [Outer variables].


NAMESPACES = weakref.WeakValueDictionary[int, Namespace]()  # By the identity of the dict.
_OF_MODULES = weakref.WeakKeyDictionary[ModuleType, Namespace]()


def namespace_for(names: dict[str, Any]) -> Namespace:
    found = NAMESPACES.get(id(names))
    if found is None:
        found = NAMESPACES.setdefault(id(names), Namespace(names))
        module = sys.modules.get(names.get("__name__") or "")
        if isinstance(module, ModuleType) and vars(module) is names:
            _OF_MODULES[module] = found
    return found
