"""What the front end needs to know of the public interface, without importing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

MARKED: dict[Callable[..., Any], str] = {}


def marker(function: F) -> F:
    """Declare a public function that compiled code may call; the front end knows it by its name."""
    MARKED[function] = function.__name__
    return function


class Transformation(NamedTuple):
    """What `jit`, `grad` or `value_and_grad` was asked to do."""

    kind: str
    argnums: int | tuple[int, ...] = 0
    wrt: str | tuple[str, ...] | None = None
    has_aux: bool = False
    options: tuple[tuple[str, Any], ...] = ()  # Those of `math`, `rules` and `optimize` that were given.


class Transformed:
    """A function under a transformation."""

    function: Callable[..., Any]
    transformation: Transformation


class PrimitiveFunction:
    """A primitive of a rule file, as a Python callable."""

    primitive: Any
