"""Python's operators on numbers whose class depends on the path taken. See Note [Mixed numbers].

Each operation first asks Python which class it gives for each combination of its operands' classes. If the shared
terms give the right value for all of them, it is done once. Otherwise it branches on the classes.
"""

from __future__ import annotations

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from satgrad.frontend.core import dtypes, flow, mixed, scalars
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Hole, Scalar, Value, node_of
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL

# For these, the exact integer can be kept modulo 2**64 beside the float, with no branch and no check.
_MODULAR = ("add", "sub", "mul", "neg", "pos", "abs", "pow")
_Classes = tuple[Hole, ...]


def python_class(cls: Hole) -> type:
    return cls.narrow or (PYTHON_TYPES if cls.python else dtypes.WIDE)[cls.type]


def each_class(tracer: Tracer, action: Callable[..., Value], *values: Value) -> Value:
    """Apply an action to values, with a branch for each class of any that is a mixed number."""
    for index, value in enumerate(values):
        if isinstance(value, Mixed):

            def given(cls: Hole, index: int = index, x: Mixed = value) -> Value:
                return each_class(tracer, action, *values[:index], _as_class(tracer, x, cls), *values[index + 1 :])

            return _among(tracer, value, value.place.classes, given)
    return action(*values)


def _among(tracer: Tracer, x: Mixed, classes: _Classes, action: Callable[[Hole], Value]) -> Value:
    first, others = functools.partial(action, classes[0]), functools.partial(_among, tracer, x, classes[1:], action)
    return flow.branch(tracer, mixed.is_among(tracer.build, x, classes[:1]), first, others) if classes[1:] else first()


def _as_class(tracer: Tracer, x: Mixed, cls: Hole) -> Scalar:
    if cls == Hole(INT) and x.node.type is REAL:
        scalars.limit_to_64_bits(tracer, mixed.is_held(tracer.build, x.whole, x.node))
    return mixed.as_class(tracer.build, x, cls)


@functools.cache
def _result_class(name: str, operands: _Classes) -> Hole | None:
    """The class that Python gives, or None if it raises."""
    function = getattr(operator, f"__{scalars.METHOD_STEMS.get(name, name)}__")
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*(python_class(cls)(1) for cls in operands))
    except TypeError:
        return None
    return next(cls for cls in mixed.CLASSES if python_class(cls) is type(result))


def _can_share(name: str, args: Sequence[Scalar], operands: _Classes, result: Hole | None, shared: Hole | None) -> bool:
    """Whether the operation on the shared terms gives what it gives on operands of these classes."""
    if result is None or shared is None:
        return False
    is_large = any(isinstance(x, Mixed) and x.place.is_large for x in args)
    if name in scalars.REFLECTED:
        return True
    if result.type is REAL:
        return shared.type is REAL and (shared.narrow is None or result.narrow is not None or result.python)
    if result.narrow or shared.narrow and shared.type is INT or BOOL in (result.type, shared.type):
        return (result.type, result.narrow) == (shared.type, shared.narrow)
    if shared.type is REAL:
        return name in _MODULAR
    # One of Python's ints must raise, not wrap, if it outgrows an int64.
    may_overflow = name in ("mul", "pow", "lshift") or (is_large and name in ("add", "sub"))
    is_bounded = name == "mul" and not is_large and not any(mixed.is_large(x) for x in args)
    return shared.python or not result.python or not may_overflow or is_bounded


def _whole(tracer: Tracer, name: str, args: Sequence[Scalar]) -> Node:
    """The result modulo 2**64, if the operands are integers."""
    build = tracer.build
    a, b = (mixed.whole_of(build, x) for x in (args[0], args[-1]))
    if name == "abs":
        is_negative = build("lt", build("stop_gradient", args[0].node), 0.0)
        return build("select", is_negative, dtypes.modular(build, "neg", a, a), a)
    return a if name == "pos" else build("ipow", a, b) if name == "pow" else dtypes.modular(build, name, a, b)


def _code(tracer: Tracer, args: Sequence[Scalar], results: dict[_Classes, Hole]) -> Node:
    """The term for the code of a result's class, given that class for each combination of the operands' classes."""
    build = tracer.build
    *others, (_, last) = results.items()
    code = build.constant(mixed.CLASSES.index(last))
    for operands, result in others:
        tests = (mixed.is_among(build, x, [cls]) for x, cls in zip(args, operands, strict=True))
        is_it = build.fold("both", tests)
        code = code if result == last else build("select", is_it, mixed.CLASSES.index(result), code)
    return code


def _compared(tracer: Tracer, name: str, rounded: Node, a: Scalar, b: Scalar) -> Node:
    """Correct a comparison of the shared terms, in case rounding has made two large numbers equal."""
    build = tracer.build
    if not any(isinstance(x, Mixed) and x.node.type is REAL for x in (a, b)):
        return rounded
    if any(x.node.is_constant and abs(x.node.value) < 2**53 for x in (a, b)):
        return rounded
    # Python's floats are compared with an int exactly, and NumPy's after rounding it.
    if not any(mixed.is_large(x) and set(mixed.classes_of(y)) - {Hole(REAL, False)} for x, y in ((a, b), (b, a))):
        return rounded
    is_tied = build("eq", *(build("stop_gradient", scalars.real(tracer, x)) for x in (a, b)))
    is_in_doubt = build("both", is_tied, mixed.is_beyond_floats(build, scalars.real(tracer, a)))
    if not (mixed.is_huge(a) or mixed.is_huge(b)):
        scalars.refuse_huge(tracer, is_in_doubt, a, b)
        return rounded

    def exactly() -> Value:
        return Scalar(node_of(each_class(tracer, functools.partial(scalars.apply, tracer, name), a, b)))

    return node_of(flow.branch(tracer, is_in_doubt, exactly, lambda: Scalar(rounded)))


def _corrected(tracer: Tracer, x: Mixed) -> Node:
    """The float nearest to a result. Where huge integers cancel or wrap, arithmetic on floats is far from it."""
    build = tracer.build
    fits = build("both", mixed.is_integer(build, x), mixed.is_held(build, x.whole, x.node))
    is_exact = build("either", fits, mixed.is_among(build, x, [Hole(INT, False)]))
    return build("select", is_exact, dtypes.narrowed(build, build("real", x.whole), x.narrow), x.node)


def apply(tracer: Tracer, name: str, *args: Scalar) -> Value:
    """One of Python's operators, on numbers that may be mixed."""
    if not any(isinstance(x, Mixed) for x in args):
        return scalars.apply(tracer, name, *args)
    build, shared = tracer.build, _result_class(name, tuple(map(mixed.shared, args)))
    found = {operands: _result_class(name, operands) for operands in itertools.product(*map(mixed.classes_of, args))}
    results = {operands: result for operands, result in found.items() if result}
    # The sign of an int's exponent decides the class of its power.
    has_sign = name == "pow" and not Prover().nonnegative(mixed.whole_of(build, args[1]))
    can_share = all(_can_share(name, args, operands, result, shared) for operands, result in found.items())
    if not can_share or (has_sign and args[0].node.type is not REAL and args[1].node.type is not REAL):
        return each_class(tracer, functools.partial(scalars.apply, tracer, name), *args)

    result = scalars.apply(tracer, name, *(x.with_node(x.node) for x in args))
    node, code, whole = result.node, _code(tracer, args, results), build.constant(0)
    classes, is_huge = set(results.values()), any(map(mixed.is_huge, args))
    if name in scalars.REFLECTED:
        node = _compared(tracer, name, node, *args)
    if node.type is REAL and any(cls.type is INT for cls in classes):
        whole = _whole(tracer, name, args)
        if has_sign and Hole(INT) in classes:
            is_negative = build("lt", mixed.whole_of(build, args[1]), 0)
            is_fraction = build("both", build("eq", code, mixed.CLASSES.index(Hole(INT))), is_negative)
            code, classes = build("select", is_fraction, mixed.CLASSES.index(Hole(REAL)), code), {*classes, Hole(REAL)}
        is_huge = is_huge or (name == "pow" and not (args[1].node.is_constant and args[1].node.value <= 3))
        for x in () if is_huge else args:
            if isinstance(x, Mixed) and x.place.is_large and x.node.type is REAL:
                scalars.refuse_huge(tracer, mixed.is_beyond_floats(build, x.node), x)
    place = mixed.place_for(mixed.shared(result), classes, node.type is INT and any(map(mixed.is_large, args)), is_huge)
    if not isinstance(place, mixed.MixedHole):
        return place.filled(node)
    number = place.holding(node, code, whole)
    if place.is_huge and node.type is REAL:
        return place.holding(_corrected(tracer, number), code, whole)
    return number


def extreme(tracer: Tracer, name: str, best: Scalar, other: Scalar) -> Scalar:
    """Python's `max` or `min`, which keeps the first of equals."""
    build, comparison, pair = tracer.build, "gt" if name == "max" else "lt", (best, other)
    bounds = [x for x in pair if not isinstance(x, Mixed) and mixed.is_large(x) and not mixed.is_huge(x)]
    is_clamp = bounds and any(x.node.type is REAL and not mixed.is_large(x) for x in pair)
    compared = (x.with_node(x.node) if is_clamp else x for x in (other, best))
    is_better = node_of(apply(tracer, comparison, *compared))
    chosen = scalars.choose(tracer, is_better, other, best)
    if is_clamp and isinstance(chosen, Mixed):
        # One test of the bound spares every use of the result its own.
        is_dropped = build("negate", is_better) if bounds[0] is other else is_better
        is_exact = build("product_fits", bounds[0].node, 2**10)
        tracer.refuse_unless(build("either", is_exact, is_dropped), *scalars.INEXACT)
        return replace(chosen, place=replace(chosen.place, is_large=False))
    if best.node.type is INT and other.node.type is INT and np.uint64 not in (best.narrow, other.narrow):
        return mixed.with_equal_term(chosen, build(f"i{name}", best.node, other.node))
    return chosen


def restored(code: int, whole: int, number: float) -> object:
    """The object that Python has for the three terms of a mixed number."""
    cls = mixed.CLASSES[code]
    if cls.type is REAL or (isinstance(number, float) and abs(whole - number) >= 2**62):
        return python_class(cls)(number) if cls.type is REAL else number
    return python_class(cls)(whole)
