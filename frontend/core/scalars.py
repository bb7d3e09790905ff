"""Arithmetic on single numbers, as Python or NumPy does it.

The two differ: `1.0 / 0.0` raises in Python and is infinite in NumPy, and Python's ints grow where NumPy's wrap.
Each `Scalar` says whose number it is, and `apply` emits the checks that its owner would make. Compiled integers have
64 bits, so a Python int that outgrows them is an `OverflowError`.

Note [Powers of integers]
`2**n` is an int or a float, as the sign of n decides. Where that is unknown it is a mixed number, which serves in
arithmetic however large it is. If the program needs an int, as it does when the power is a length or an index, it is
traced again with all such powers as ints, and a negative exponent is refused at run time.
"""

from __future__ import annotations

import builtins
import math

import numpy as np

from satgrad.frontend.core import dtypes, mixed, watches
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Hole, Scalar
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.builder import Operand
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Kind, Node
from satgrad.terms.types import BOOL, INT, REAL, Atom, promote

_MESSAGES = {"ValueError": "math domain error", "OverflowError": "math range error"}
_OVERFLOW = "an integer outgrew the 64 bits that compiled code has; compute with floats instead"
INEXACT = (
    "an int beyond 2**53 meets a number that is an int on some paths and a float on others",
    "keep ints and floats in different variables",
)
_LARGEST_STRIDE = 2**16  # A product with a smaller constant is taken for an index, which does not overflow.
_COMPARISONS = {"lt": "lt", "le": "le", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
METHOD_STEMS = {"div": "truediv", "floor_divide": "floordiv"}  # Where Python's special method has another name.
REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_OVER_HALF_AN_ULP = 2.0**-53 + 2.0**-105  # Adding this share of a float's size to it gives the next float.
_BITWISE = {"and": ("both", "iand"), "or": ("either", "ior"), "xor": ("ne", "ixor")}
_LOGICAL = {"logical_and": "both", "logical_or": "either", "logical_xor": "ne"}

# NumPy has no loops of these for bools, so it takes those for int8.
_AS_BYTES = ("pow", "square", "floor_divide", "mod", "fmod", "lshift", "rshift", "pos")
_ON_NUMPY_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax"), "either"),
    **dict.fromkeys(("mul", "minimum", "fmin"), "both"),
    "invert": "negate",
}


def type_of(x: Scalar) -> Atom:
    assert isinstance(x.node.type, Atom)
    return x.node.type


def real(tracer: Tracer, x: Scalar) -> Node:
    return dtypes.cast(tracer.build, x, np.dtype(float)).node


def truth(tracer: Tracer, x: Scalar) -> Node:
    return tracer.build.convert(x.node, BOOL)


def integer(tracer: Tracer, x: Scalar) -> Node:
    """Python's `int(x)`."""
    build = tracer.build
    if isinstance(x, mixed.Mixed) and x.node.type is REAL and any(cls.type is INT for cls in x.place.classes):
        if x.place.is_huge:
            is_exact = build("both", mixed.is_integer(build, x), mixed.is_held(build, x.whole, x.node))
            return build("select", is_exact, x.whole, integer(tracer, Scalar(build("select", is_exact, 0.0, x.node))))
        is_small = build("lt", build("abs", build("stop_gradient", x.node)), 2.0**53)
        with tracer.region(Kind.PROVIDED, build("negate", is_small)):
            tracer.refuse_unless(build("negate", mixed.is_integer(build, x)), *INEXACT)
            integer(tracer, Scalar(x.node))  # Its checks can only fail here.
        return build.convert(x.node, INT)
    if x.node.type is REAL:
        tracer.require(build("eq", x.node, x.node), ValueError, "cannot convert float NaN to integer")
        if tracer.all_handlers:
            tracer.require(build("isfinite", x.node), OverflowError, "cannot convert float infinity to integer")
        tracer.limit(build("lt", build("abs", x.node), 2.0**63), OverflowError, "cannot convert this float to 64 bits")
    elif x.narrow is np.uint64:
        tracer.limit(build("le", 0, x.node), OverflowError, _OVERFLOW)
    return build.convert(x.node, INT)


def refuse_huge(tracer: Tracer, is_inexact: Node, *numbers: Scalar) -> None:
    """Refuse to go on with floats that have lost digits, if any stands for an integer."""
    are_floats = (tracer.build("negate", mixed.is_integer(tracer.build, x)) for x in numbers)
    is_sound = tracer.build.fold("both", are_floats)
    if is_sound.is_constant:
        tracer.refuse_unless(tracer.build("either", is_sound, tracer.build("negate", is_inexact)), *INEXACT)
        return
    with tracer.region(Kind.PROVIDED, is_inexact):  # The classes are then worked out only if they are needed.
        tracer.refuse_unless(is_sound, *INEXACT)


def limit_to_64_bits(tracer: Tracer, fits: Node) -> None:
    tracer.limit(fits, OverflowError, _OVERFLOW)


def primitive(tracer: Tracer, name: str, *args: Scalar, strict: bool = False) -> Scalar:
    """Apply a primitive. If `strict`, it raises as the function in `math` does."""
    if name in ("atan2", "copysign"):
        args = tuple(mixed.without_negative_zero(tracer.build, arg) for arg in args)
    declared, nodes = tracer.build.primitives[name], [real(tracer, arg) for arg in args]
    for exception, formula in declared.raises if strict else ():
        fails = tracer.build.formula(formula, dict(zip(declared.parameters, nodes, strict=True)))
        tracer.require(tracer.build("negate", fails), getattr(builtins, exception), _MESSAGES[exception])
    is_single = any(arg.narrow for arg in args) and dtypes.common(*args) == np.float32
    if is_single and not strict and f"{name}_single" in tracer.build.primitives and _may_choose_variants(tracer):
        name = f"{name}_single"
    result = Scalar(watches.computed(tracer, name, nodes), strict)
    if is_single and result.node.type is REAL and not strict:
        return dtypes.cast(tracer.build, result, np.dtype(np.float32))
    return result


def _may_choose_variants(tracer: Tracer) -> bool:
    """A user's rule about a function must hold of its float32 form too, and `debug=True` reports its name."""
    options = tracer.context.options
    return bool(Engine(options["rules"]).is_trusted and not options["debug"])


def fraction(tracer: Tracer, x: Scalar) -> Scalar:
    """The fractional part, as `modf` gives it."""
    build, node = tracer.build, real(tracer, x)
    return Scalar(build("select", build("isinf", node), 0.0, build("sub", node, build("trunc", node))))


def converted(tracer: Tracer, x: Scalar, dtype: dtypes.DType) -> Scalar:
    """Convert a number to a dtype. One of Python's numbers must fit in it, or NumPy raises."""
    if x.python and dtype.kind in "iu":
        x, (least, most) = Scalar(integer(tracer, x)), dtypes.limits(dtype)
        fits = tracer.build("both", tracer.build("le", least, x.node), tracer.build("le", x.node, most))
        message = "Python integer "
        tracer.require(dtype == np.int64 or fits, OverflowError, message, x.node, f" out of bounds for {dtype}")
    return dtypes.cast(tracer.build, x, dtype)


def apply(tracer: Tracer, name: str, *args: Scalar) -> Scalar:
    """An operator or a ufunc: Python's if all the operands are Python's, else NumPy's."""
    if any(arg.narrow for arg in args) and not name.startswith("logical"):
        return _on_narrow(tracer, name, args)
    build, python = tracer.build, all(arg.python for arg in args)
    type = promote(*map(type_of, args))
    if type is BOOL and not python and name in _AS_BYTES:
        return _on_narrow(tracer, name, tuple(dtypes.cast(build, arg, np.dtype(np.int8)) for arg in args))
    if name in _COMPARISONS and python and {type_of(arg) for arg in args} == {INT, REAL}:
        return _compare_exactly(tracer, name, *args)
    if name in _COMPARISONS:
        a, b = (build.convert(arg.node, promote(type, INT)) for arg in args)
        return Scalar(build(_COMPARISONS[name], *((b, a) if name in ("gt", "ge") else (a, b))), python)
    if name in _LOGICAL:
        return Scalar(build(_LOGICAL[name], *(truth(tracer, arg) for arg in args)), python)
    if name == "logical_not":
        return Scalar(build("negate", truth(tracer, args[0])), python)
    if name == "pos":
        return Scalar(build.convert(args[0].node, promote(type, INT)), python)
    if name in ("square", "reciprocal"):
        return apply(tracer, "mul", *args, *args) if name == "square" else _reciprocal(tracer, args[0])
    if type is BOOL and (node := _on_truth_values(tracer, name, [arg.node for arg in args], python)):
        return Scalar(node, python)
    integers = [] if type is REAL else [build.convert(arg.node, INT) for arg in args]
    if integers and (node := _on_integers(tracer, name, integers, python)):
        return Scalar(node, python)
    if name not in build.primitives:
        raise needs_integers(tracer, f"unsupported operand type for `{name}`: float")
    if python:
        _check_reals(tracer, name, args)
    if name == "pow" and integers and not Prover().nonnegative(build("isub", -1, integers[1])):
        return _power_of_either_sign(tracer, *args)
    return Scalar(primitive(tracer, name, *args).node, python)


def _power_of_either_sign(tracer: Tracer, base: Scalar, exponent: Scalar) -> Scalar:
    """See Note [Powers of integers]."""
    build, (a, b) = tracer.build, (tracer.build.convert(x.node, INT) for x in (base, exponent))
    whole, rounded, is_whole = build("ipow", a, b), primitive(tracer, "pow", base, exponent).node, build("le", 0, b)
    code = build("select", is_whole, *(mixed.CLASSES.index(Hole(type)) for type in (INT, REAL)))
    place = mixed.MixedHole(REAL, classes=(Hole(INT), Hole(REAL)), is_large=True, is_huge=True)
    return place.holding(rounded, code, whole)


def _compare_exactly(tracer: Tracer, name: str, a: Scalar, b: Scalar) -> Scalar:
    """Python compares an int with a float without rounding the int."""
    if a.node.type is REAL:
        name, a, b = REFLECTED[name], b, a
    build, whole, nearest = tracer.build, a.node, real(tracer, a)
    is_exact = build("product_fits", whole, 2**10)
    if is_exact is build.constant(True) or (b.node.is_constant and abs(b.node.value) < 2**53):
        return compare_between(tracer, name, nearest, nearest, b)
    back, gap = build("integer", nearest), build("mul", build("abs", nearest), _OVER_HALF_AN_ULP)
    is_above = build("either", build("lt", whole, back), build("eq", nearest, 2.0**63))
    below = build("select", is_above, build("sub", nearest, gap), nearest)
    above = build("select", build("lt", back, whole), build("add", nearest, gap), nearest)
    below, above = (build("select", is_exact, nearest, x) for x in (below, above))
    return compare_between(tracer, name, below, above, b)


def compare_between(tracer: Tracer, name: str, below: Node, above: Node, other: Scalar) -> Scalar:
    """Compare with a float the int that lies between two neighbouring floats, or is equal to both."""
    if name in ("eq", "ne") and below is not above:
        above = tracer.build("select", tracer.build("eq", below, above), above, math.nan)
    return apply(tracer, name, Scalar(below if name in ("lt", "ge") else above), other)


def needs_integers(tracer: Tracer, message: str) -> Exception:
    """Python's `TypeError`, unless the float may be an int in Python. See Note [Powers of integers]."""
    if tracer.observed.has_float_power:
        return tracer.refuse(message, "wrap it in `int(...)`")
    return tracer.throw(TypeError, message)


def _on_narrow(tracer: Tracer, name: str, args: tuple[Scalar, ...]) -> Scalar:
    """An operation with an operand such as a float32 or a uint8. See Note [Narrow numbers]."""
    dtype, are_integers = dtypes.common(*args), REAL not in map(type_of, args)
    if name in _COMPARISONS and are_integers:
        is_unsigned = any(arg.narrow is np.uint64 for arg in args)
        nodes = dtypes.ordered(tracer.build, *args) if is_unsigned else [arg.node for arg in args]
        return apply(tracer, name, *(Scalar(node, False) for node in nodes))
    if dtype == np.float32 and f"{name}_single" in tracer.build.primitives:
        return primitive(tracer, name, *args)
    dtype = np.dtype(float) if name == "div" and are_integers else dtype
    nodes = [converted(tracer, arg, dtype).node for arg in args]
    if dtype == np.uint64 and (node := dtypes.on_unsigned(tracer.build, name, nodes[0], nodes[-1])):
        return Scalar(node, False, np.uint64)
    result = apply(tracer, name, *(Scalar(node, False) for node in nodes))
    if result.node.type is REAL and dtype.kind != "f":
        return primitive(tracer, name, *args) if dtype == np.uint64 else result
    return result if result.node.type is BOOL else dtypes.cast(tracer.build, result, dtype)


def _reciprocal(tracer: Tracer, x: Scalar) -> Scalar:
    if x.node.type is not REAL:
        raise tracer.refuse("`reciprocal` of an integer truncates", "write `1.0 / x`")
    return apply(tracer, "div", tracer.scalar(1.0), x)


def _on_truth_values(tracer: Tracer, name: str, nodes: list[Node], python: bool) -> Node | None:
    if name in _BITWISE:
        return tracer.build(_BITWISE[name][0], *nodes)
    if python:
        return None
    if name in ("sub", "neg", "sign"):
        raise tracer.throw(TypeError, "NumPy's booleans have no sign and no difference; use `^` or `~`")
    op = _ON_NUMPY_BOOLEANS.get(name)
    return tracer.build(op, *nodes) if op else nodes[0] if name in ("abs", "floor", "ceil", "trunc") else None


def _on_integers(tracer: Tracer, name: str, nodes: list[Node], python: bool) -> Node | None:
    """An operation on integers, or None if its result is a float. NumPy's integers wrap, and Python's are checked."""
    build, a, b = tracer.build, nodes[0], nodes[-1]

    def fits(condition: Operand) -> None:
        if python:
            tracer.limit(condition, OverflowError, _OVERFLOW)

    def can_be_negated(x: Node) -> Node:
        return build("product_fits", x, -1)

    def power(base: Node, exponent: Node) -> Node:
        if python:
            size = build("pow", build("abs", build.convert(base, REAL)), build.convert(exponent, REAL))
            is_known = base.is_constant and exponent.is_constant and exponent.value < 64
            is_unit = base.is_constant and abs(base.value) <= 1
            fits(fits_in_64_bits(base.value**exponent.value) if is_known else is_unit or build("lt", size, 2.0**63))
        return build("ipow", base, exponent)

    match name:
        case "add":
            fits(build("sum_fits", a, b))
            return build("iadd", a, b)
        case "sub":
            fits(build("sum_fits", build("isub", -1, a), b))  # a - b is ~(~a + b), and ~ never overflows.
            return build("isub", a, b)
        case "mul":
            fits(build("product_fits", a, b))
            is_hash = not python and not any(x.is_constant and abs(x.value) < _LARGEST_STRIDE for x in nodes)
            return build("wrapping_product" if is_hash else "imul", a, b)
        case "floor_divide" | "mod":
            tracer.observed.tells_dtypes |= tracer.observed.splits_large and not python
            if python:
                tracer.require(build("ne", b, 0), ZeroDivisionError, "integer division or modulo by zero")
            if name == "floor_divide":
                fits(build("either", build("ne", b, -1), can_be_negated(a)))
            return build("select", build("eq", b, 0), 0, build("idiv" if name == "floor_divide" else "imod", a, b))
        case "fmod":
            rest = build("imod", build("imax", a, build("isub", 0, a)), build("imax", b, build("isub", 0, b)))
            return build("select", build("lt", a, 0), build("isub", 0, rest), rest)
        case "pow" if not python:
            tracer.require(build("le", 0, b), ValueError, "Integers to negative integer powers are not allowed.")
            return power(a, b)
        case "pow" if Prover().nonnegative(b):
            return power(a, b)
        case "pow" if Prover().nonnegative(build("isub", 0, b)):
            return None
        case "pow" if tracer.assumed.has_whole_powers:
            cause = "an integer has a negative exponent, in a program that needs such powers to be integers"
            tracer.refuse_unless(build("le", 0, b), cause, "write this power's base as a float")
            return power(a, b)
        case "pow":
            tracer.observed.has_float_power = True
        case "lshift" | "rshift":
            if python:
                tracer.require(build("le", 0, b), ValueError, "negative shift count")
            else:  # In NumPy a negative count shifts every bit out.
                b = build("select", build("lt", b, 0), 64, b)
            if name == "rshift":
                return build("ishift", a, b)
            fits(build("either", build("eq", a, 0), build("lt", b, 63)))
            if not python:
                return build("select", build("lt", b, 64), build("shifted_left", a, b), 0)
            return _on_integers(tracer, "mul", [a, build("ipow", 2, b)], python)
        case "and" | "or" | "xor":
            return build(_BITWISE[name][1], a, b)
        case "invert":
            return build("isub", -1, a)
        case "neg":
            fits(can_be_negated(a))
            return build("isub", 0, a)
        case "abs":
            fits(can_be_negated(a))
            size = build("imax", a, build("isub", 0, a))
            return build("imax", size, 0) if python else size  # So that it is known not to be negative.
        case "sign":
            return build("imax", build("imin", a, 1), -1)
        case "maximum" | "fmax":
            return build("imax", a, b)
        case "minimum" | "fmin":
            return build("imin", a, b)
        case "floor" | "ceil" | "trunc":
            return a
    return None


def _check_reals(tracer: Tracer, name: str, args: tuple[Scalar, ...]) -> None:
    """The checks that Python makes before it divides floats or takes their power."""
    build, a, b = tracer.build, real(tracer, args[0]), real(tracer, args[-1])
    if name in ("div", "floor_divide", "mod"):
        tracer.require(truth(tracer, args[-1]), ZeroDivisionError, "division by zero")
    elif name == "pow":
        is_inverse = build("both", build("lt", b, 0.0), build("lt", -math.inf, b))
        defined = build("either", build("ne", a, 0.0), build("negate", is_inverse))
        tracer.require(defined, ZeroDivisionError, "0.0 cannot be raised to a negative power")
        if args[1].node.type is REAL and not (b.is_constant and b.value.is_integer()):
            is_negative = build("both", build("lt", a, 0.0), build("lt", -math.inf, a))
            is_complex = build("both", is_negative, build("lt", build("floor", b), b))
            tracer.limit(build("negate", is_complex), ValueError, "a negative number to a fractional power is complex")
        if not (b.is_constant and 0 <= b.value <= 1):
            is_finite = build("both", build("isfinite", a), build("isfinite", b))
            overflows = build("both", build("isinf", build("pow", a, b)), is_finite)
            tracer.require(build("negate", overflows), OverflowError, "Numerical result out of range")


def choose(tracer: Tracer, condition: Node, a: Scalar, b: Scalar) -> Scalar:
    place = mixed.joined(a, b, is_loop=False)
    pairs = zip(*(mixed.placed(tracer.build, x, place) for x in (a, b)), strict=True)
    return mixed.filled(place, [tracer.build("select", condition, *pair) for pair in pairs])


def fits_in_64_bits(number: int) -> bool:
    return -LARGEST_INT - 1 <= number <= LARGEST_INT
