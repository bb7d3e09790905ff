"""Python objects as source text. All of a user's text passes through `repr`."""

from __future__ import annotations

import dataclasses
import math
import textwrap
from typing import Any

import numpy as np

from satgrad.cli.errors import ProgramError
from satgrad.linear import children
from satgrad.terms.errors import Blank, Fault
from satgrad.terms.names import Names


@dataclasses.dataclass(frozen=True)
class Code:
    """Stands in a value for source text that is already written."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Unwritable(ProgramError):
    """An object that a module could have only by importing the user's."""


class Literals:
    """The user's classes cannot be imported, so stand-ins of the same names are defined on the way."""

    def __init__(self, names: Names) -> None:
        self.classes: list[str] = []
        self.imports: set[tuple[str, str]] = set()
        self._names, self._known = names, dict[type, str]()

    def of(self, value: Any) -> str:
        if isinstance(value, Code):
            return value.text
        if isinstance(value, np.ndarray):
            entries = ", ".join(map(self.of, value.ravel().tolist()))
            if len(entries) > 60:
                entries = f"\n{textwrap.indent(textwrap.fill(entries, 116, break_on_hyphens=False), '    ')}\n"
            return f"np.array([{entries}], np.{value.dtype})" + f".reshape({value.shape})" * (value.ndim != 1)
        if isinstance(value, np.generic):
            return self.of(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if type(value) in (float, int, bool, str, bytes, type(None), type(...)):
            return repr(value)
        if callable(value) or (parts := children(value)) is None:
            raise Unwritable(f"--emit python cannot write {value!r} into a module; use numbers, strings and arrays")
        items = ", ".join(map(self.of, parts.values()))
        if hasattr(type(value), "_fields"):
            return f"{self._class(type(value))}({items})"
        if isinstance(value, list | tuple):
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        entries = ", ".join(f"{self.of(key)}: {self.of(part)}" for key, part in parts.items())
        return f"{{{entries}}}" if isinstance(value, dict) else f"{self._class(type(value))}(**{{{entries}}})"

    def fault(self, fault: Fault) -> str:
        """A function from the kernel's numbers to the exception, and the note that says where."""
        count = 0

        def number(blank: Blank) -> str:
            nonlocal count
            count += 1
            return f"{blank.kind.__name__}(n[{count}])"

        def piece(part: Any) -> str:
            return f"format({number(part)}, {part.format!r})" if isinstance(part, Blank) else repr(str(part))

        arguments = (number(x) if isinstance(x, Blank) else " + ".join(map(piece, x)) or "''" for x in fault.arguments)
        note = fault.position and f"{fault.position}: {fault.position.text.strip()}"
        return f"(lambda n: {self._class(fault.exception)}({', '.join(arguments)}), {note!r})"

    def _class(self, cls: type) -> str:
        if cls.__module__ == "builtins":
            return cls.__name__
        if cls.__module__ in ("numpy.exceptions", "numpy.linalg"):
            return f"np{cls.__module__.removeprefix('numpy')}.{cls.__name__}"
        if cls not in self._known:
            if issubclass(cls, BaseException):
                bases = ", ".join(self._class(base) for base in cls.__bases__ if issubclass(base, BaseException))
            elif hasattr(cls, "_fields"):
                self.imports.add(("collections", "namedtuple"))
                bases = f"namedtuple({cls.__name__!r}, {cls._fields!r})"
            else:
                self.imports.add(("types", "SimpleNamespace"))
                bases = "SimpleNamespace"
            self._known[cls] = self._names.fresh(cls.__name__)
            self.classes.append(f"class {self._known[cls]}({bases}):\n    pass")
        return self._known[cls]
