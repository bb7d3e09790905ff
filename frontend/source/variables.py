"""Variables that live outside compiled code: globals, attributes of classes and functions, and closures' cells.

Note [Outer variables]. Such a variable is normally read as a value. Once the program is seen to assign one, it is
traced again with a `Variable` in its place, which is a container like any among the inputs. So its writes are made,
undone and kept under a derivative as those to a list are. A global or a class's attribute becomes a shared global (see
Note [Shared globals]). A cell or a function's attribute is *watched*: from then on its `Variable` is a part of every
function that may have it, because the function that only reads a cell must see what another writes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from types import CodeType
from typing import Any

HELD = "value of the variable"
CELL = "cell_contents"
ATTRIBUTE = "."  # Before its name, a function's attribute stands among the defaults.
WRAPS = "function that it wraps"  # So does the one that `functools.wraps` was given in compiled code.


class Variable:
    """A copy of a variable. Its value is in the field `HELD`, which is missing while the variable is unbound."""

    def __init__(self, holder: Any, name: str) -> None:
        """`holder` is a dict of globals, or an object of which the variable is an attribute."""
        self.holder, self.name = holder, name
        with contextlib.suppress(KeyError, AttributeError, ValueError):
            own: Any = vars(holder) if isinstance(holder, type) else holder
            vars(self)[HELD] = own[name] if isinstance(own, Mapping) else getattr(holder, name)

    @property
    def contents(self) -> dict[str, Any]:
        return {HELD: vars(self)[HELD]} if HELD in vars(self) else {}

    def commit(self) -> None:
        """Give the variable itself what this copy holds."""
        is_global = isinstance(self.holder, dict)
        if self.contents:
            (dict.__setitem__ if is_global else setattr)(self.holder, self.name, self.contents[HELD])
        elif Variable(self.holder, self.name).contents:
            (dict.__delitem__ if is_global else delattr)(self.holder, self.name)


class Variables(dict[str, Any]):
    """The variables of a module or a class, as a namespace that each call reads again."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def get(self, name: str, default: Any = None) -> Any:
        return Variable(self.holder, name)


def global_key(namespace: Mapping[Any, Any], name: Any, owner: object = None) -> object:
    """What a global is known by. `owner` identifies a namespace that is made afresh for each read."""
    return id(namespace if owner is None else owner), type(namespace), name


def outermost_name(code: CodeType) -> str:
    """The name of the outermost function around some code. Only closures that agree in it can share a cell."""
    return code.co_qualname.partition(".<locals>")[0]
