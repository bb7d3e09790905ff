"""Mixed numbers that decide an array's dtype, as `total` does in `np.full(n, total)`.

Note [Dtypes that depend on the path]. An array of ints and one of equal floats behave alike until, say, a fraction is
stored. So a program is first traced with the floats alone, which is fastest. If it made such an array, it is traced
again with a branch for each dtype, and that trace is used only if it does something that can tell the dtypes apart.
If it does, and cannot be compiled with the branches, the call is refused at run time when the number is an int.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import dtypes, flow, mixed
from satgrad.frontend.core.context import Dtypes
from satgrad.frontend.core.mixed import Mixed, MixedHole
from satgrad.frontend.core.mixed_operations import each_class
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import DynamicList, Hole, Scalar, Tuple, Value
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Atom

_REFUSAL = (
    "the dtype of this array depends on the path taken, and compiled code has another one than NumPy has here",
    "give its numbers one type on every path, as by writing `total = 0.0` for `total = 0`",
)
_MOST_SPLIT = 2  # With more mixed numbers than this, the only branch is on whether all are integers.


def _replaced(tracer: Tracer, value: Value, changes: dict[Value, Value]) -> Value:
    contents = tracer.contents(value)
    if isinstance(contents, Tuple):
        changed = contents.with_parts(_replaced(tracer, part, changes) for part in contents.parts)
        return value if changed == contents else changed
    return changes.get(contents, value) if isinstance(contents, Mixed | DynamicList) else value


def _classes(part: Value) -> tuple[Hole, ...]:
    place = part.structure if isinstance(part, DynamicList) else part.place if isinstance(part, Mixed) else None
    return place.classes if isinstance(place, MixedHole) else ()


def _decides_dtype(part: Value, meets_narrow: bool) -> bool:
    """Python's ints differ from NumPy's beside a narrow integer, whose dtype they take."""
    classes = _classes(part)
    kinds = {(cls.type, cls.narrow, cls.python and meets_narrow) for cls in classes}
    return len(kinds) > 1 and any(cls.type is not REAL for cls in classes)


def _all_among(tracer: Tracer, parts: Sequence[Value], types: tuple[Atom, ...]) -> Node:
    """Whether all the numbers have classes of these types."""

    def test(part: Value) -> Node:
        if isinstance(part, DynamicList):

            def step(index: Sequence[Node], so_far: Sequence[Node]) -> list[Node]:
                return [tracer.build("both", so_far[0], test(dynamic_lists.item_at(tracer, part, index[0])))]

            return tracer.fold([part.length], [tracer.build("lt", 0, part.length)], step)[0]
        assert isinstance(part, Scalar)
        return mixed.is_among(tracer.build, part, [cls for cls in mixed.CLASSES if cls.type in types])

    return tracer.build.fold("both", map(test, parts))


def _as_integers(tracer: Tracer, part: Value) -> Value:
    if isinstance(part, DynamicList):
        item = functools.partial(dynamic_lists.item_at, tracer, part)
        return dynamic_lists.filled(tracer, Hole(INT), part.length, lambda k: _as_integers(tracer, item(k)))
    assert isinstance(part, Scalar)
    return mixed.as_class(tracer.build, part, dtypes.joined(*(cls for cls in _classes(part) if cls.type is not REAL)))


def gives_floats(tracer: Tracer, operands: Sequence[Value]) -> bool:
    """Whether arithmetic on these is in floats, whatever the classes of the mixed ones."""
    numeric = (x for x in operands if arrays.is_array(x) or (isinstance(x, Scalar) and not isinstance(x, Mixed)))
    return any(arrays.operand(tracer, x).element is REAL for x in numeric)


def with_each_dtype(tracer: Tracer, action: Callable[..., Value], *values: Value) -> Value:
    """Apply a NumPy function to values that may hold mixed numbers. See Note [Dtypes that depend on the path]."""
    parts = list(arrays.flattened(tracer, values))
    meets_narrow = any(arrays.narrow_of(x) not in (None, np.float32) for x in parts if not isinstance(x, Mixed))
    found = list(dict.fromkeys(x for x in parts if _decides_dtype(x, meets_narrow)))
    if not found:
        return action(*values)

    def given(*chosen: Value) -> Value:
        return action(*(_replaced(tracer, value, dict(zip(found, chosen, strict=True))) for value in values))

    numbers = [x for x in found if isinstance(x, Mixed)]
    is_few = len(numbers) == len(found) <= _MOST_SPLIT
    # Bools and narrow integers have an arithmetic of their own, which nothing here looks out for.
    classes = (cls for x in found for cls in _classes(x))
    is_special = meets_narrow or any(cls.type is BOOL or (cls.type is INT and cls.narrow) for cls in classes)
    mode = tracer.assumed.dtypes
    as_floats = functools.partial(given, *map(mixed.plain, found))
    if is_few and (is_special or mode is Dtypes.SPLIT):
        tracer.observed.splits_large |= any(x.place.is_large for x in numbers)
        return each_class(tracer, given, *found)
    if mode is Dtypes.MERGED:
        tracer.observed.merges_dtypes = True
        return as_floats()
    are_integers = _all_among(tracer, found, (BOOL, INT))
    is_refused = are_integers if mode is Dtypes.CHECKED else _all_among(tracer, found, (BOOL,))
    tracer.refuse_unless(tracer.build("negate", is_refused), *_REFUSAL)
    if mode is Dtypes.CHECKED:
        return as_floats()
    tracer.observed.splits_large |= any(x.place.is_large for x in numbers)
    return flow.branch(tracer, are_integers, lambda: given(*(_as_integers(tracer, x) for x in found)), as_floats)
