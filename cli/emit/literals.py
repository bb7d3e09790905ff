"""Python objects as source text. All of a user's text passes through `repr`."""

from __future__ import annotations

import math
import re
import textwrap
from typing import Any

import numpy as np

from satgrad.cli.errors import ProgramError
from satgrad.frontend.arrays.numpy_views import Code
from satgrad.frontend.boundary.trees import children
from satgrad.frontend.core.dtypes import is_wide
from satgrad.terms.names import Names
from satgrad.terms.support.errors import Blank, Fault


class Unwritable(ProgramError):
    """An object that a module could have only by importing the user's."""


def quoted(text: str) -> str:
    """`repr`, in the double quotes that formatters prefer."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


class Literals:
    """Writes values as source. The user's classes cannot be imported, so it defines classes of the same names."""

    def __init__(self, names: Names) -> None:
        self.classes: dict[str, str] = {}  # The definition of each, by its name.
        self._names, self._known = names, dict[type, str]()

    def of(self, value: Any) -> str:
        if isinstance(value, Code):
            return value.text
        if type(value) in (np.ndarray, np.memmap):
            entries = ", ".join(map(self.of, value.ravel().tolist()))
            if len(entries) > 60:
                entries = f"\n{textwrap.indent(textwrap.fill(entries, 116, break_on_hyphens=False), '    ')}\n"
            flat = f"np.array([{entries}], np.{value.dtype.name})"
            return flat if value.ndim == 1 else f"{flat}.reshape({value.shape})"
        if isinstance(value, np.generic):
            return self.of(value.item()) if is_wide(value) else f"np.{value.dtype}({self.of(value.item())})"
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if type(value) is str:
            return quoted(value)
        if type(value) in (float, int, bool, bytes, type(None), type(...)):
            return repr(value)
        if callable(value) or isinstance(value, np.ndarray) or (parts := children(value)) is None:
            raise Unwritable(f"--emit python cannot write {value!r} into a module; use numbers, strings and arrays")
        items = ", ".join(map(self.of, parts.values()))
        if hasattr(type(value), "_fields"):
            return f"{self._class(type(value))}({items})"
        if isinstance(value, list | tuple):
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        entries = ", ".join(f"{self.of(key)}: {self.of(part)}" for key, part in parts.items())
        return f"{{{entries}}}" if isinstance(value, dict) else f"{self._class(type(value))}(**{{{entries}}})"

    def or_ellipsis(self, value: Any) -> str:
        """`...` stands for what was compiled in and cannot be written out, such as a function."""
        try:
            return self.of(value)
        except Unwritable:
            return "..."

    def fault(self, fault: Fault) -> str:
        """A function from the kernel's numbers to the exception, and the note that says where."""
        count = 0

        def number(blank: Blank) -> str:
            nonlocal count
            count += 1
            return f"{blank.kind.__name__}(n[{count}])"

        def piece(part: Any) -> str:
            if not isinstance(part, Blank):
                return str(part).replace("{", "{{").replace("}", "}}")
            spec = re.sub(r"[^\w.,+<>^=% -]", lambda fill: f"{{chr({ord(fill[0])})}}", part.format)
            return f"{{{number(part)}{':' * bool(spec)}{spec}}}"

        def text(pieces: tuple[Any, ...]) -> str:
            is_plain = not any(isinstance(part, Blank) for part in pieces)
            return quoted("".join(map(str, pieces))) if is_plain else "f" + quoted("".join(map(piece, pieces)))

        arguments = ", ".join(number(x) if isinstance(x, Blank) else text(x) for x in fault.arguments)
        note = f"{fault.position}: {fault.position.text.strip()}" if fault.position else None
        return f"(\n    lambda n: {self._class(fault.exception)}({arguments}),\n    {self.of(note)},\n)"

    def _class(self, cls: type) -> str:
        if cls.__module__ == "builtins":
            return cls.__name__
        if cls.__module__ in ("numpy.exceptions", "numpy.linalg"):
            return f"np{cls.__module__.removeprefix('numpy')}.{cls.__name__}"
        if cls not in self._known:
            if issubclass(cls, BaseException):
                bases = ", ".join(self._class(base) for base in cls.__bases__ if issubclass(base, BaseException))
            elif hasattr(cls, "_fields"):
                bases = f"namedtuple({cls.__name__!r}, {cls._fields!r})"
            else:
                bases = "SimpleNamespace"
            self._known[cls] = name = self._names.fresh(cls.__name__)
            self.classes[name] = f"class {name}({bases}):\n    pass"
        return self._known[cls]
