"""Defining a small function from lines of text.

Numba, and the fast path of dispatch, need code that is written out for a fixed number and kind of arguments.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


def generated(name: str, parameters: Iterable[str], body: Iterable[str], names: Mapping[str, Any]) -> Any:
    """The function with these parameters and lines, which has `names` for its globals."""
    namespace = dict(names)
    exec("\n    ".join([f"def {name}({', '.join(parameters)}):", *body]), namespace)
    return namespace[name]
