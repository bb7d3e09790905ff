"""Showing Python the globals that compiled code has assigned.

A kernel assigns them only when it ends (Note [Outer variables]). So each extern is also given their present values, and
they hold those while Python makes the call. `driver/exposure.py` answers for the variables that are not shown.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import UNBOUND, Value
from satgrad.frontend.datamodel import outer_variables
from satgrad.frontend.externs import variation
from satgrad.frontend.source.variables import HELD, Variable, Variables


class Place(NamedTuple):
    holder: Any  # A dict of globals, or a class.
    name: str

    def is_of(self, variable: Variable) -> bool:
        return variable.holder is self.holder and variable.name == self.name


def to_show(tracer: Tracer) -> list[tuple[Place, Value]]:
    """The assigned variables whose values can neither be changed in place nor be differentiated."""
    shown = []
    for key, variable in tracer.shared.items():
        if isinstance(namespace := (read := tracer.assumed.shared[key]).namespace, Variables):
            value = outer_variables.held(tracer, variable)
            if not tracer.state.reachable([value]) and not variation.may_vary(tracer, [value]):
                shown.append((Place(namespace.holder, read.name), value))
    return shown


def _assign(place: Place, obj: Any) -> None:
    variable = Variable(*place)
    vars(variable).pop(HELD, None)
    vars(variable).update({} if obj is UNBOUND.obj else {HELD: obj})
    variable.commit()


def _value(place: Place) -> Any:
    return Variable(*place).contents.get(HELD, UNBOUND.obj)


@contextlib.contextmanager
def shown(places: Sequence[Place], objects: Sequence[Any]) -> Iterator[list[Place]]:
    """Let some variables hold these objects for a while. The list gains those that Python assigns meanwhile."""
    before, assigned = list(map(_value, places)), list[Place]()
    try:
        for place, obj in zip(places, objects, strict=True):
            _assign(place, obj)
        yield assigned
        assigned += (place for place, obj in zip(places, objects, strict=True) if _value(place) is not obj)
    finally:
        for place, obj in zip(places, before, strict=True):
            _assign(place, obj)
