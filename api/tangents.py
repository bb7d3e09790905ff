"""Users' own tangent classes, their ways into classes that satgrad cannot read, and arithmetic on tangents.

`rules/structure/types.rules` says what each type's tangent type is, and what its zero, sum and multiple are. The
functions here register exceptions to those rules, or compile a call that asks them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from satgrad.driver.compiler_functions import run_compiled
from satgrad.frontend.boundary.inputs import describer
from satgrad.terms.support.errors import suggestion
from satgrad.terms.support.registry import (
    MATERIALIZATIONS,
    TANGENT_CLASSES,
    Materialization,
    known_by_name,
    note_registration,
)

C = TypeVar("C", bound=type)


def _field_names(cls: type) -> list[str] | None:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if hasattr(cls, "_fields") else None


def tangent_type(*, of: type, fields: Mapping[str, str] | None = None) -> Callable[[C], C]:
    """Register a dataclass or a NamedTuple as the class of another's tangents.

    `fields` gives, for each field of `of` that has a tangent, the field that holds it. By default the names are equal.
    """

    def register(cls: C) -> C:
        own, theirs = _field_names(cls), _field_names(of)
        if own is None:
            raise TypeError("a tangent type must be a dataclass or a NamedTuple")
        accessors = dict(fields or zip(own, own, strict=True))
        for name in accessors:
            if theirs is not None and name not in theirs:
                remedy = suggestion(name, theirs, f"it has {theirs}")
                raise TypeError(f"`{of.__name__}` has no field `{name}`; {remedy}")
        if sorted(accessors.values()) != sorted(own):
            raise TypeError(f"`fields` must name each field of `{cls.__name__}` once: {own}")
        TANGENT_CLASSES[of] = cls, accessors
        note_registration()
        return cls

    return register


def materialization(*, of: type, split: Callable[[Any], dict[str, Any]], build: Callable[..., Any]) -> None:
    """Let instances of a class that satgrad cannot look into enter and leave compiled code.

    `split(instance)` gives the attributes that compiled code sees, and `build(**attributes)` makes an instance.
    """
    MATERIALIZATIONS[of] = Materialization(split, build)
    describer.cache_clear()
    note_registration()


@known_by_name
def zero_tangent(x: Any) -> Any:
    """The zero of `x`'s tangent type."""
    return run_compiled(zero_tangent, x)


@known_by_name
def add_tangents(a: Any, b: Any) -> Any:
    """The sum of two tangents of one structure."""
    return run_compiled(add_tangents, a, b)


@known_by_name
def scale_tangent(factor: float, t: Any) -> Any:
    """A tangent times a number."""
    return run_compiled(scale_tangent, factor, t)
