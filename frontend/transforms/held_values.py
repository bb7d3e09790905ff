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
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import HELD_COPY, Cell, Compound, DynamicList, Object, Ref, Scalar, Value
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import objects
from satgrad.terms.types import REAL


@dataclass(frozen=True, eq=False)
class _Copy(arrays.Lazy):
    """An array's elements as constants. Nothing needs sealing if they are used up within their statement."""

    original: Cell = field(kw_only=True)

    def settled(self, tracer: Tracer) -> Value:
        copy = arrays.materialise(tracer, self)
        _seal(tracer, self.original, copy.cell)
        return copy


def _seal(tracer: Tracer, *cells: Cell) -> None:
    for cell in cells:
        if cell not in tracer.seals:
            tracer.seal(cell, *HELD_COPY)


def _number(tracer: Tracer, x: Scalar) -> Scalar:
    return x.with_node(tracer.build("stop_gradient", x.node)) if x.node.type is REAL else x


def _elements(tracer: Tracer, x: Value) -> Value:
    return arrays.elementwise(tracer, functools.partial(_number, tracer), x)


def stop_gradient(tracer: Tracer, x: Value, /) -> Value:
    if not tracer.is_differentiated or (isinstance(x, Array) and x.element is not REAL):
        return x
    if isinstance(x, Array) and tracer.assumed.holds_views:
        return views.held(tracer, x)
    if isinstance(x, Array):
        return _Copy(**vars(_elements(tracer, x)), original=x.cell)
    copy = _copied(tracer, x, stop_gradient)
    if isinstance(x, Object | Ref) and isinstance(copy, Object | Ref):
        _seal(tracer, x.cell, copy.cell)
    return copy


def constant_copy(tracer: Tracer, x: Value, /) -> Value:
    """A copy that has no derivative, and may be changed."""
    return _copied(tracer, x, constant_copy)


def _copied(tracer: Tracer, x: Value, of_part: Callable[[Tracer, Value], Value]) -> Value:
    if arrays.is_array(x):
        return _elements(tracer, x)
    if isinstance(x, Object):
        return tracer.new_object(x.tag, objects.with_contents(tracer, x, functools.partial(of_part, tracer)))
    if isinstance(x, Ref):
        return Ref(tracer.new_cell(of_part(tracer, tracer.state.contents[x.cell]).settled(tracer)))
    if isinstance(x, DynamicList):
        return dynamic_lists.rebuilt(tracer, x, functools.partial(_elements, tracer))
    if isinstance(x, Compound):
        return x.with_parts(of_part(tracer, part).settled(tracer) for part in x.parts)
    return _number(tracer, x) if isinstance(x, Scalar) else x
