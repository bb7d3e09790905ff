"""Numbers whose class depends on the path taken, such as `total` after `total = 0` and a loop that adds floats.

Note [Mixed numbers]. Where paths meet, numbers of different classes share one term, in the dtype that their sum would
have. Two more terms travel with it: a code for the class that Python would have there, and the exact value if that
class is an integer. Most operations give the same result whatever the class, so they use the shared term alone, and
the other two are dead. Any other operation branches on the code, and does for each class what Python does. Sums and
products of integers beyond 2**53 are exact only where such sizes are expected, since that slows every operation.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from satgrad.frontend.core import dtypes
from satgrad.frontend.core.values import Hole, Scalar, Value, constant_of
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, NUMBERS, REAL

# Every class of number. Its position here is its code.
CLASSES = (
    *(Hole(type) for type in NUMBERS),
    *dict.fromkeys(Hole(dtypes.element_of(d), False, dtypes.narrow_of(d)) for d in map(np.dtype, dtypes.CLASSES)),
)
_SINGLE = np.finfo(np.float32)


@dataclass(frozen=True, slots=True)
class MixedHole(Hole):
    """The place of a mixed number in a structure. It lists the classes that the number may have."""

    classes: tuple[Hole, ...] = ()
    is_large: bool = False  # Whether an integer may be too large for a float to hold exactly.
    is_huge: bool = False  # Whether that is expected, as of a power. If not, arithmetic on such an int is refused.

    def holding(self, node: Node, code: Node, whole: Node) -> Mixed:
        return Mixed(node, self.python, self.narrow, self.origins, place=self, code=code, whole=whole)


@dataclass(frozen=True, slots=True)
class Mixed(Scalar):
    """A number whose class only the run knows. `code` says which, and `whole` is its value if it is an integer."""

    _: KW_ONLY
    place: MixedHole
    code: Node
    whole: Node

    @property
    def hole(self) -> Hole:
        return replace(self.place, origins=self.origins)


def shared(number: Scalar | Hole) -> Hole:
    """The class of the shared term."""
    hole = number.hole if isinstance(number, Scalar) else number
    return Hole(hole.type, hole.python, hole.narrow)


def plain(value: Value) -> Value:
    """A mixed number as a plain one of its shared class. Any other value is itself."""
    return value.with_node(value.node) if isinstance(value, Mixed) else value


def plain_if_exact(value: Value) -> Value:
    """Like `plain`, except that an integer that may be too large for the shared term stays mixed."""
    return value if isinstance(value, Mixed) and value.place.is_large and value.node.type is REAL else plain(value)


def with_equal_term(x: Scalar, node: Node) -> Scalar:
    """Give a number another term that equals its own. Unlike `with_node`, this keeps the classes of a mixed one."""
    return replace(x, node=node) if isinstance(x, Mixed) else x.with_node(node)


def classes_of(number: Scalar | Hole) -> tuple[Hole, ...]:
    hole = number.hole if isinstance(number, Scalar) else number
    return hole.classes if isinstance(hole, MixedHole) else (shared(hole),)


def is_large(number: Scalar | Hole) -> bool:
    hole = number.hole if isinstance(number, Scalar) else number
    if isinstance(hole, MixedHole):
        return hole.is_large
    if hole.type is not INT or hole.narrow:
        return False
    return isinstance(number, Hole) or not Prover().is_small(number.node)


def is_huge(number: Scalar | Hole) -> bool:
    hole = number.hole if isinstance(number, Scalar) else number
    known = constant_of(number) if hole.type is INT else None
    return hole.is_huge if isinstance(hole, MixedHole) else known is not None and abs(known) >= 2**53


def place_for(place: Hole, classes: Iterable[Hole], is_large: bool, is_huge: bool) -> Hole:
    """A place whose term has one class, for numbers that have some others."""
    ordered = tuple(sorted(set(classes), key=CLASSES.index))
    if len(ordered) == 1 and ordered[0].type is place.type:
        return replace(ordered[0], origins=place.origins)
    is_large = (is_large or is_huge) and any(cls.type is INT and not cls.narrow for cls in ordered)
    return MixedHole(place.type, place.python, place.narrow, place.origins, ordered, is_large, is_large and is_huge)


def _may_outgrow_float32(number: Scalar | Hole, is_loop: bool) -> bool:
    """Whether a Python float may be out of float32's range, so that a place shared with float32s must be a float64.

    At the head of a loop only constants count, since a recurrence in float32 must stay in float32.
    """
    if not isinstance(number, Scalar) or classes_of(number) != (Hole(REAL),):
        return False
    if not number.node.is_constant:
        return not is_loop
    size = abs(number.node.value)
    return bool(0 < size < float(_SINGLE.tiny) or float(_SINGLE.max) < size < np.inf)


def joined(*numbers: Scalar | Hole, is_loop: bool = True) -> Hole:
    """The place that has room for each of some numbers, where paths meet."""
    place = dtypes.joined(*numbers)
    if place.type not in NUMBERS or all(classes_of(x) == (shared(place),) for x in numbers):
        return place
    if place.narrow is np.float32 and any(_may_outgrow_float32(x, is_loop) for x in numbers):
        place = replace(place, narrow=None)
    # One of NumPy's integers loses nothing in an integer term, and wraps there as it should.
    exposed = [x for x in numbers if place.type is REAL or any(cls.python for cls in classes_of(x))]
    classes = (cls for x in numbers for cls in classes_of(x))
    return place_for(place, classes, any(map(is_large, exposed)), any(map(is_huge, exposed)))


def code_of(build: Builder, x: Scalar) -> Node:
    return x.code if isinstance(x, Mixed) else build.constant(CLASSES.index(shared(x)))


def whole_of(build: Builder, x: Scalar) -> Node:
    """The term for a number's value modulo 2**64, which is meaningful only if the number is an integer."""
    if x.node.type is not REAL:
        return build.convert(x.node, INT)
    return x.whole if isinstance(x, Mixed) else build.constant(0)


def is_among(build: Builder, x: Scalar, classes: Sequence[Hole]) -> Node:
    own = classes_of(x)
    wanted = [cls for cls in own if cls in classes]
    tests = (build("eq", code_of(build, x), CLASSES.index(cls)) for cls in wanted)
    return functools.reduce(functools.partial(build, "either"), tests, build.constant(len(wanted) == len(own)))


def is_integer(build: Builder, x: Scalar) -> Node:
    return is_among(build, x, [cls for cls in CLASSES if cls.type is not REAL])


def is_held(build: Builder, whole: Node, rounded: Node) -> Node:
    """Whether an integer fits in 64 bits, given its value modulo 2**64 and its value as a float."""
    return build("lt", build("abs", build("sub", build("real", whole), build("stop_gradient", rounded))), 2.0**62)


def is_beyond_floats(build: Builder, rounded: Node) -> Node:
    """Whether a float is too large to tell neighbouring integers apart."""
    return build("le", 2.0**53, build("abs", build("stop_gradient", rounded)))


def without_negative_zero(build: Builder, x: Scalar) -> Scalar:
    """For a function that reads the sign of a zero. The float of an integer may have become -0.0, as by `-x`."""
    if not isinstance(x, Mixed) or x.node.type is not REAL:
        return x
    is_zero = build("both", is_integer(build, x), build("eq", build("stop_gradient", x.node), 0.0))
    return replace(x, node=build("select", is_zero, 0.0, x.node))


def placed(build: Builder, x: Scalar, place: Hole) -> list[Node]:
    """The terms that a number puts in a place."""
    node = dtypes.placed(build, x, place)
    if not isinstance(place, MixedHole):
        return [node]
    return [node, code_of(build, x), whole_of(build, x) if place.type is REAL else build.constant(0)]


def filled(place: Hole, nodes: Sequence[Node]) -> Scalar:
    """The number that these terms make in a place."""
    return place.holding(*nodes) if isinstance(place, MixedHole) else place.filled(*nodes)


def columns(place: Hole) -> list[Hole]:
    """A plain place for each of the terms that a place holds: one, or three for a mixed number."""
    return [shared(place), Hole(INT), Hole(INT)] if isinstance(place, MixedHole) else [place]


def as_class(build: Builder, x: Scalar, cls: Hole) -> Scalar:
    """The number as a plain one, for use on a path where it is known to have this class."""
    if cls.type is REAL:
        return cls.filled(dtypes.narrowed(build, x.node, cls.narrow))
    return cls.filled(build.convert(x.node if x.node.type is BOOL else whole_of(build, x), cls.type))
