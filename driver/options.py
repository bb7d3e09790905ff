"""The keywords that every transformation takes: checking them, inheriting them, and their defaults.

`Keywords` are what a user gave, and are kept with a transformed function so that a transformation of it inherits them.
`Options` are the same with the defaults filled in, and choose the dispatcher.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from satgrad.rules.dsl.ruleset import Rules, built_in_rules
from satgrad.rules.dsl.statements import TIERS
from satgrad.runtime.backends import checked_backend, default_backend
from satgrad.runtime.compiling import compiling
from satgrad.terms.support.errors import suggestion
from satgrad.terms.support.registry import Transformation, Transformed


class Keywords(TypedDict, total=False):
    math: str  # The loosest tier of rules allowed: "exact", "rounding", "normwise" (the default) or "algebra".
    rules: Rules | None  # From `load_rules`.
    optimize: bool
    parallel: bool  # Run independent loops on threads.
    debug: bool  # Raise FloatingPointError where the first NaN is made.
    backend: str | None  # What makes the machine code: "llvm" or "numba".


class Options(NamedTuple):
    math: str
    rules: Rules
    optimize: bool
    parallel: bool
    debug: bool
    backend: str


def for_function(function: object, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for a transformation of a function. One that is transformed already passes its own on."""
    inherited = function.transformation.options if isinstance(function, Transformed) else ()
    return dict(inherited) | _checked(keywords)


def transformation_of(function: object, kind: str, keywords: Mapping[str, Any], **fields: Any) -> Transformation:
    """The record of a transformation of a function, with the keywords that it was given or inherits."""
    return Transformation(kind, options=tuple(for_function(function, keywords).items()), **fields)


def _checked(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that are not None, once they are known to be valid."""
    for name in keywords.keys() - Options._fields:
        raise TypeError(f"unexpected keyword `{name}`; {suggestion(name, Options._fields, 'leave it out')}")
    given = {name: value for name, value in keywords.items() if value is not None}
    if given.get("math", TIERS[0]) not in TIERS:
        raise ValueError(f"math must be one of {', '.join(map(repr, TIERS))}, not {given['math']!r}")
    if not isinstance(given.get("rules", Rules()), Rules):
        raise TypeError("rules must be a set of rules, as `load_rules(path)` gives")
    for name in ("optimize", "parallel", "debug"):
        if given.get(name, False) not in (True, False):
            raise TypeError(f"{name} must be True or False, not {given[name]!r}")
    if "backend" in given:
        checked_backend(given["backend"])
    return given


@functools.cache
@compiling()
def _defaults() -> dict[str, Any]:
    return {"math": "normwise", "rules": built_in_rules(), "optimize": True, "parallel": False, "debug": False}


def complete(given: Mapping[str, Any]) -> Options:
    """The options that some checked keywords give, with the defaults for the others."""
    backend = checked_backend(given["backend"]) if "backend" in given else default_backend()
    return Options(**{**_defaults(), **given, "backend": backend})
