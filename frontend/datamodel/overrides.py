"""The check that a method is differentiable by all the parameters that the method it overrides declares.

Code that differentiates through a base class's method must be able to do so for every subclass.
"""

from __future__ import annotations

import inspect
from typing import Any

from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import NotDifferentiableError, Position
from satgrad.terms.support.registry import FunctionValue


def _promises(method: Any) -> list[set[str]]:
    """The parameters of each witness. A method that declares none is differentiable by all that it has."""
    everything = set(declared_signature(getattr(method, "original", method)).parameters)
    declared = [indices.wrt for indices in method.witnesses] if isinstance(method, FunctionValue) else [None]
    return [set(wrt) if isinstance(wrt, tuple) else {wrt} if isinstance(wrt, str) else everything for wrt in declared]


def check_override(cls: type, name: str, position: Position | None) -> None:
    method = cls.__dict__[name]
    for base in cls.__mro__[1:] if isinstance(method, FunctionValue) or inspect.isfunction(method) else ():
        overridden = base.__dict__.get(name)
        for wanted in _promises(overridden) if isinstance(overridden, FunctionValue) else ():
            missing = min((sorted(wanted - own) for own in _promises(method)), key=len, default=sorted(wanted))
            if missing:
                listed = ", ".join(f"`{parameter}`" for parameter in missing)
                cause = f"`{cls.__name__}.{name}` overrides `{base.__name__}.{name}` with no derivative by {listed}"
                remedy = "add that to its `wrt`, with `stop_gradient` or a custom derivative if need be"
                raise NotDifferentiableError(cause, remedy, position)
