"""The registry of public names and of what users have declared, such as custom derivatives and tangent classes.

The front end must recognise `grad`, `derivative` and the like in a user's source, but lies below `api/` and cannot
import it. So `api/` enters them here, and the front end looks them up.
"""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from satgrad.terms.support.annotations import annotations_of

F = TypeVar("F", bound=Callable[..., Any])

KNOWN_BY_NAME: dict[Callable[..., Any], str] = {}


def known_by_name(function: F) -> F:
    """Declare a public function that compiled code may call; the front end knows it by its name."""
    KNOWN_BY_NAME[function] = function.__name__
    return function


# The batch axis of all the arrays in a value, or None, or those of each of its entries.
Axes: TypeAlias = "int | tuple[tuple[Any, Axes], ...] | None"


class Transformation(NamedTuple):
    """What `jit`, `grad`, `vmap` or their like was asked to do."""

    kind: str
    argnums: int | tuple[int, ...] = 0
    wrt: str | tuple[str, ...] | None = None
    has_aux: bool = False
    options: tuple[tuple[str, Any], ...] = ()  # The keywords, such as `math`, that were given.
    axes: tuple[Axes, Axes] = (0, 0)  # For `vmap`: of the arguments, and of the result.
    is_method: bool = False  # Its first argument is the `self` that Python bound.

    @property
    def by(self) -> int | str | tuple[int | str, ...]:
        return self.argnums if self.wrt is None else self.wrt


class Transformed:
    """A function under a transformation."""

    function: Callable[..., Any]
    transformation: Transformation
    others: tuple[Any, ...] = ()  # What else the transformation was given, and compiled code needs.


class PrimitiveFunction:
    """A primitive of a rule file, as a Python callable."""

    primitive: Any


class NoDerivative:
    """Marks a field as having no tangent: `count: Annotated[float, NoDerivative]`."""


class Indices(NamedTuple):
    """What a witness covers. None is everything; a lone name or position stands for a bare value."""

    wrt: str | int | tuple[str, ...] | None = None
    results: int | tuple[int, ...] | None = None
    writes: tuple[str, ...] = ()


class FunctionValue:
    """A function together with what has been said of its derivatives."""

    def __init__(self, original: Any, *, is_closed: bool = False) -> None:
        self.original = original
        self.is_closed = is_closed  # Whether it is differentiable only as its witnesses say.
        self.witnesses: dict[Indices, dict[str, Any]] = {}  # Each has a "jvp", a "vjp", both or neither.
        self.is_linear = False
        self.given_transpose: Any = None
        self.code: Opaque | None = None  # What compiled code calls in place of the original.


class Opaque(NamedTuple):
    """A C function of doubles."""

    name: str
    arity: int
    returns: type
    address: int
    calls_back: bool = False  # Into Python, where it may fail.


class Materialization(NamedTuple):
    split: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


class Thunked:
    """A function under another calling convention."""

    def __init__(self, function: Any, convention: tuple[str, tuple[int, ...], bool], detail: Any = None) -> None:
        self.function, self.convention, self.detail = function, convention, detail
        self.__name__ = getattr(function, "__name__", "function")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError("a thunk has a body only in compiled code")


class Replayable:
    """A linear map that Python holds. To be compiled into more code, it keeps the inputs that it was made at."""

    signature: Any
    leaves: list[Any]
    containers: list[Any]
    has_called_python: bool  # For more than to print, so that making it again might give another map.

    def has_same_globals(self) -> bool:
        """Whether the globals that its function reads are as they were then."""
        raise NotImplementedError


DEFINITIONS: dict[str, Callable[..., Any]] = {}  # The parts of transformations that are written in plain Python.
ATTACHED = "__satgrad_derivatives__"  # On a Python function, its FunctionValue.
REGISTERED: dict[Any, FunctionValue] = {}  # The same, for callables that take no attributes.
TANGENT_CLASSES: dict[type, tuple[type, dict[str, str]]] = {}  # With the accessor of each field.
MATERIALIZATIONS: dict[type, Materialization] = {}
# Every kernel reads this as it does a global, so that a new registration is seen at the next call.
REGISTRY = {"version": "0"}


def note_registration() -> None:
    REGISTRY["version"] = str(int(REGISTRY["version"]) + 1)


@functools.cache
def marked_fields(cls: type) -> frozenset[str]:
    """The fields annotated with `NoDerivative`."""
    hints = {name: hint for base in reversed(cls.__mro__) for name, hint in annotations_of(base).items()}
    with contextlib.suppress(NameError, TypeError):  # A local class's annotations can be read only as text.
        hints = typing.get_type_hints(cls, include_extras=True)
    return frozenset(
        name
        for name, hint in hints.items()
        if NoDerivative in getattr(hint, "__metadata__", ()) or (isinstance(hint, str) and "NoDerivative" in hint)
    )
