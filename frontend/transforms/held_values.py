"""`stop_gradient`, which in Python gives the very object that it is given.

Note [Held values]. Where no derivative is taken it does the same here. Under a derivative it makes a copy, which
cannot be told from the original until one of them is changed, so both are sealed. If the program does change such an
array, it is traced again with views in place of the copies. A view follows the writes to its array, but is slower
to multiply by, and cannot be written through. A change to a list or an object stays refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import views
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import Cell, Compound, Object, Ref, Scalar, Value, Vector
from satgrad.frontend.core.views import HELD_COPY, Array
from satgrad.frontend.datamodel import objects
from satgrad.terms.types import REAL


@dataclass(frozen=True, eq=False)
class _Copy(arrays.Lazy):
    """An array's elements as constants. Nothing needs sealing if they are used up within their statement."""

    original: Cell = field(kw_only=True)

    def settled(self, m: Machine) -> Value:
        copy = arrays.materialise(m, self)
        _seal(m, self.original, copy.cell)
        return copy


def _seal(m: Machine, *cells: Cell) -> None:
    for cell in cells:
        if cell not in m.seals:
            m.seal(cell, *HELD_COPY)


def _number(m: Machine, x: Scalar) -> Scalar:
    return x.with_node(m.build("stop_gradient", x.node)) if x.node.type is REAL else x


def _elements(m: Machine, x: Value) -> Value:
    return arrays.elementwise(m, functools.partial(_number, m), x)


def stop_gradient(m: Machine, x: Value, /) -> Value:
    if not m.is_differentiated or (isinstance(x, Array) and x.element is not REAL):
        return x
    if isinstance(x, Array) and m.context.assumed.holds_views:
        return views.held(m, x)
    if isinstance(x, Array):
        return _Copy(**vars(_elements(m, x)), original=x.cell)
    copy = _copied(m, x, stop_gradient)
    if isinstance(x, Object | Ref) and isinstance(copy, Object | Ref):
        _seal(m, x.cell, copy.cell)
    return copy


def constant_copy(m: Machine, x: Value, /) -> Value:
    """A copy that has no derivative, and may be changed."""
    return _copied(m, x, constant_copy)


def _copied(m: Machine, x: Value, of_part: Callable[[Machine, Value], Value]) -> Value:
    if arrays.is_array(x):
        return _elements(m, x)
    if isinstance(x, Object):
        return m.new_object(x.tag, objects.with_contents(m, x, functools.partial(of_part, m)))
    if isinstance(x, Ref):
        return Ref(m.new_cell(of_part(m, m.state.contents[x.cell]).settled(m)))
    if isinstance(x, Vector):
        return dynamic_lists.rebuilt(m, x, functools.partial(_elements, m))
    if isinstance(x, Compound):
        return x.with_parts(of_part(m, part).settled(m) for part in x.parts)
    return _number(m, x) if isinstance(x, Scalar) else x
