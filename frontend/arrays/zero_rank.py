"""Arrays with no axes. They are traced as numbers, but unlike a number, one can be changed in place.

Note [Arrays with no axes]. Such a number carries its `origins`: the lines that may have made it. Two numbers with a
common origin may be one array, so `+=` on either is refused. One that is a view of an element, as `a[..., 0]` is,
knows that element for as long as it stays in its function's variables, and reads and writes it as NumPy would.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow, views
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Bound, Compound, Native, Scalar, Static, Union, Value, leaves, map_leaves
from satgrad.frontend.core.views import Array
from satgrad.terms.hosts import module_of
from satgrad.terms.program import stamp

OUTSIDE = frozenset({"outside"})  # The origin of one that is also held where the function cannot see.
# NumPy's functions that make such an array of a number, and those that give a view or the array itself.
_MAKERS = frozenset(
    {"array", "asarray", "asanyarray", "copy", "where", "select", "piecewise", "choose", "tensordot"}
    | {f"{name}{like}" for name in ("zeros", "ones", "empty", "full") for like in ("", "_like")}
)
_VIEWERS = frozenset({"asarray", "asanyarray", "reshape", "transpose", "real", "view"})
_WIDENERS = frozenset({"ravel", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d"})
_WRITERS = frozenset({"fill", "put", "place", "putmask", "copyto"})
_CHANGED = (
    "an array with no axes is changed in place, and something else may refer to it",
    "write `a = a + b` for `a += b`, or give the array the shape `(1,)`",
)


@dataclass(frozen=True, slots=True)
class ElementView(Scalar):
    view: Array = field(kw_only=True, compare=False)


class _Kept(Compound):
    """An `ElementView` in a variable. Its part is the view, which is loaded at each read."""


def of_element(tracer: Tracer, view: Array) -> Scalar:
    number = arrays.load(tracer, view, ())
    is_held = view.cell.ambient or view.cell in tracer.state.reachable(tracer.state.contents.values())
    origins = OUTSIDE if is_held else frozenset([tracer.build.position])
    return ElementView(number.node, False, number.narrow, origins, view=view)


def current(tracer: Tracer, value: Value) -> Value:
    """A view of one element, read again in case the element has been written since."""
    return of_element(tracer, value.view) if isinstance(value, ElementView) else value


def kept(value: Value) -> Value:
    """What a variable stores for a value. A view of one element is stored as the view, and not as its present
    number.
    """
    return _Kept(None, (value.view,)) if isinstance(value, ElementView) else value


def fetched(tracer: Tracer, value: Value) -> Value:
    """What a variable holds, as an expression gives it."""
    if isinstance(value, Union) and any(isinstance(option, _Kept) for option in value.parts):
        return flow.each(tracer, lambda option: fetched(tracer, option), value)
    return of_element(tracer, arrays.as_array(tracer, value.parts[0])) if isinstance(value, _Kept) else value


def after_call(tracer: Tracer, callee: Value, args: Sequence[Value], result: Value, since: int) -> Value:
    """Give the result of one of NumPy's functions or methods its origins. The call began at the stamp `since`."""
    if tracer.is_in_prelude or not (isinstance(result, Scalar) or _has_origins(callee, args)):
        return result
    match callee:
        case Bound(parts=(Static(Native(name)), receiver)) if arrays.is_numeric(receiver):
            first, is_made = receiver, name in ("copy", "astype") and bool(getattr(receiver, "origins", None))
        case Static(obj) if args and module_of(obj).partition(".")[0] == np.__name__:
            first, name = args[0], getattr(obj, "__name__", "")
            is_made = name in _MAKERS
        case _:
            return result
    if name in _WRITERS and isinstance(first, Scalar) and first.origins:
        raise tracer.refuse(*_CHANGED)
    if not isinstance(result, Scalar):
        return viewing(tracer, first, result, since) if name in _VIEWERS | _WIDENERS else result
    if name == "squeeze":
        return result
    if name in _VIEWERS and isinstance(first, Array):
        element = views.rearranged(tracer, first, (), [None] * len(first.shape), keeps_order=True)
        return of_element(tracer, element) if not first.tag.frozen else replace(result, origins=OUTSIDE)
    if name in _VIEWERS and isinstance(first, Scalar) and first.origins and first.node is result.node:
        return first
    is_made |= name in _VIEWERS and arrays.is_array(first)
    origins = frozenset([tracer.build.position] if is_made else [])
    return replace(result if isinstance(result, Mixed) else result.with_node(result.node), origins=origins)


def _has_origins(callee: Value, args: Sequence[Value]) -> bool:
    operands = *args[:1], *(callee.parts[1:2] if isinstance(callee, Bound) else ())
    return any(isinstance(x, Scalar) and x.origins for x in operands)


def viewing(tracer: Tracer, source: Value, view: Value, since: int = 0) -> Value:
    """A view with axes of an array that has none is a copy. So it may be written only if nothing holds that array."""
    if isinstance(source, Scalar) and source.origins and isinstance(view, Array) and not tracer.is_in_prelude:
        call = range(since, since and stamp())  # The variables that a call has left behind `since` a stamp are dead.

        def check() -> None:
            if source.origins >= OUTSIDE or _holders(tracer, source, call):
                raise tracer.refuse(*_CHANGED)

        tracer.write_checks[view.cell] = check
    return view


def _holders(tracer: Tracer, number: Scalar, dead: range = range(0)) -> int:
    held = (leaf for cell, value in tracer.state.contents.items() if cell.stamp not in dead for leaf in leaves(value))
    return sum(isinstance(leaf, Scalar) and not leaf.origins.isdisjoint(number.origins) for leaf in held)


def handed_on(tracer: Tracer, leaf: Value) -> Value:
    """An argument as the callee gets it. It is marked as held outside if the caller has a variable for it too."""
    if not (isinstance(leaf, Scalar) and leaf.origins):
        return leaf
    origins = leaf.origins | OUTSIDE if _holders(tracer, leaf) else leaf.origins
    return Scalar(leaf.node, leaf.python, leaf.narrow, origins)


def as_own(tracer: Tracer, argument: Value) -> Value:
    """Mark a derivative's argument as the function's own, since the caller never sees it change."""
    own = frozenset([tracer.build.position])
    return map_leaves(argument, lambda x: replace(x, origins=own) if isinstance(x, Scalar) and x.origins else x)


def updated(tracer: Tracer, target: Scalar, result: Value) -> Value:
    """What an augmented assignment leaves in place of a number that may be such an array."""
    if tracer.is_in_prelude or not isinstance(result, Scalar):
        return result
    if isinstance(target, ElementView):
        arrays.write_result(tracer, target.view, result)
        return current(tracer, target)
    if target.origins >= OUTSIDE or _holders(tracer, target) > 1:
        raise tracer.refuse(*_CHANGED)
    return replace(result, origins=target.origins)
