"""Functions that the command writes for the compiler to read."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from typing import Any


def define(source: str, file: str, names: Mapping[str, Any]) -> Callable[..., Any]:
    """The function of one `def`, with its source kept where the front end looks. Its body is not run."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(source, file, "exec", dont_inherit=True), dict(names), defined)
    (function,) = defined.values()
    return function
