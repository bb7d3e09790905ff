"""Python's arithmetic, and the functions of `math` with their NumPy twins."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, assert_same, program

import satgrad as sg

EDGES = [0.0, -0.0, 0.3, -0.7, 1.0, -1.0, 2.0, 2.5, -3.0, 1e-310, 720.0, -1e300, 1e308, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -3, 7, 20]

# The name in `math`, NumPy's, the same function in mpmath, and where to try its slope.
SMOOTH = [
    ("sin", "sin", mpmath.sin, [0.3, 1e8]),
    ("cos", "cos", mpmath.cos, [0.3, 1e-12]),
    ("tan", "tan", mpmath.tan, [0.3, 1.57]),
    ("asin", "arcsin", mpmath.asin, [0.3, 1 - 1e-12]),
    ("acos", "arccos", mpmath.acos, [0.3, -1 + 1e-12]),
    ("atan", "arctan", mpmath.atan, [0.3, -1e100]),
    ("sinh", "sinh", mpmath.sinh, [0.3, -710.0]),
    ("cosh", "cosh", mpmath.cosh, [1e-12, -710.0]),
    ("tanh", "tanh", mpmath.tanh, [0.0, 0.3, 20.0, -300.0]),
    ("asinh", "arcsinh", mpmath.asinh, [0.3, -1e200]),
    ("acosh", "arccosh", mpmath.acosh, [1 + 1e-12, 1e200]),
    ("atanh", "arctanh", mpmath.atanh, [0.3, 1 - 1e-12]),
    ("exp", "exp", mpmath.exp, [0.3, -700.0, 709.0]),
    ("exp2", "exp2", lambda x: 2**x, [0.3, 1023.5]),
    ("expm1", "expm1", mpmath.expm1, [1e-12, -45.0]),
    ("log", "log", mpmath.log, [0.3, 1e-100, 1e300]),
    ("log2", "log2", lambda x: mpmath.log(x, 2), [0.3, 1e300]),
    ("log10", "log10", mpmath.log10, [0.3, 1e300]),
    ("log1p", "log1p", mpmath.log1p, [1e-12, -1 + 1e-12]),
    ("sqrt", "sqrt", mpmath.sqrt, [0.3, 1e-100, 1e300]),
    ("cbrt", "cbrt", lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), [0.3, -8.0, 1e300]),
    ("fabs", "fabs", abs, [0.3, -2.0]),
    ("degrees", "degrees", mpmath.degrees, [0.3]),
    ("radians", "radians", mpmath.radians, [0.3]),
    ("erf", None, mpmath.erf, [0.3, -20.0]),
    ("erfc", None, mpmath.erfc, [0.3, 20.0]),
    ("gamma", None, mpmath.gamma, [0.3, -2.5, 1e-8, 150.0]),
    ("lgamma", None, lambda x: mpmath.log(abs(mpmath.gamma(x))), [0.3, -2.5, 1e-8, 1e10]),
]


def exact_slope(f, args, position=0):
    with mpmath.workdps(400):
        step = mpmath.mpf(10) ** -30 * (abs(args[position]) or 1)
        ends = [f(*(mpmath.mpf(x) + side * step * (k == position) for k, x in enumerate(args))) for side in (1, -1)]
        return float((ends[0] - ends[1]) / (2 * step))


def assert_same_bits(f, cases):
    compiled = sg.jit(f, math="exact")
    for args in cases:
        assert_like_python(f, *args, compiled=compiled, rtol=0)


@pytest.mark.parametrize(("name", "twin", "reference", "points"), SMOOTH, ids=[row[0] for row in SMOOTH])
def test_function_of_one_number(name, twin, reference, points):
    f = getattr(math, name)
    for x in EDGES:
        assert_like_python(f, x)
        if twin:
            assert_like_python(getattr(np, twin), x)
    for x in points:
        assert sg.grad(f)(x) == pytest.approx(exact_slope(reference, [x]), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("expression", "reference", "points"),
    [
        ("x / y", lambda x, y: x / y, [(1e200, 1e200), (1e-200, 1e-200), (3.0, -2.0)]),
        ("x ** y", mpmath.power, [(0.3, 2.5), (1e100, -2.0), (2.0, 1e-20), (1e-10, 0.1)]),
        ("math.hypot(x, y)", mpmath.hypot, [(3e200, -4e200), (3e-200, 4e-200)]),
        ("math.atan2(x, y)", mpmath.atan2, [(3e200, -4e200), (3e-200, 4e-200)]),
        ("math.log(x, y)", mpmath.log, [(3.0, 7.0)]),
        ("np.logaddexp(x, y)", lambda x, y: mpmath.log(mpmath.exp(x) + mpmath.exp(y)), [(800.0, 750.0), (1.0, 1.0)]),
        ("x % y", lambda x, y: x % y, [(7.5, 2.0), (-7.5, 2.0), (7.5, -2.0)]),
        ("x ** -2 + y ** -3", lambda x, y: x**-2 + y**-3, [(1e-100, 1e-70), (1e90, 1e60)]),
        ("np.log(x) / y", lambda x, y: mpmath.log(x) / y, [(1e-200, 1e200)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_partials_are_accurate_at_extremes(expression, reference, points):
    slopes = sg.grad(program("x, y", expression), (0, 1))
    for point in points:
        assert_same(slopes(*point), (exact_slope(reference, point, 0), exact_slope(reference, point, 1)))


@pytest.mark.parametrize(
    "expression",
    [
        *("x + y, x - y, x * y, -x, +x, abs(x)", "x / y", "x // y", "x % y", "divmod(x, y)", "abs(x) ** y"),
        *("x < y, x <= y, x == y, x != y, x > y, x >= y, not x, x and y, x or y", "max(x, y), min(x, y)"),
        *("math.pow(x, y)", "math.atan2(x, y), math.copysign(x, y), math.nextafter(x, y), math.ulp(x)"),
        *("math.fmod(x, y)", "math.remainder(x, y)", "math.log(x, y)", "math.modf(x), math.frexp(y)"),
        "math.isnan(x), math.isinf(x), math.isfinite(x), math.isclose(x, y)",
        "np.divide(x, y), np.floor_divide(x, y), np.mod(x, y), np.fmod(x, y), np.power(x, y), np.logaddexp(x, y)",
        "np.maximum(x, y), np.minimum(x, y), np.sign(x), np.hypot(x, y), np.copysign(x, y), np.square(x)",
        "np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x), np.reciprocal(x), np.float64(x) / y",
        "np.fmax(x, y), np.fmin(x, y), np.signbit(x), np.modf(x), np.frexp(y)[0], int(np.frexp(y)[1])",
    ],
)
def test_floats_at_their_edges(expression):
    f = program("x, y", expression)
    compiled = sg.jit(f)
    for pair in itertools.product(EDGES, repeat=2):
        assert_like_python(f, *pair, compiled=compiled)


@pytest.mark.parametrize(
    "expression",
    [
        *("a + b, a - b, a * b, -a, ~a, abs(a), a & b, a | b, a ^ b", "a / b", "a // b, a % b, divmod(a, b)"),
        *("a << b", "a >> b", "a ** 3, 2 ** abs(b), a ** -1", "max(a, b), min(a, b, 3), bool(a), float(a)"),
        *("(a > 0) + (b > 0), -(a > b), (a > 0) & (b > 0), (a > 0) * 2.5", "round(a), math.floor(a), math.trunc(b)"),
        *("math.factorial(a)", "math.comb(a, b)", "math.gcd(a, b)", "math.ldexp(1.5, a * 100)", "math.sqrt(a)"),
        "np.int64(a) // b, np.int64(a) % b, np.int64(a) / b, np.fmod(a, b), np.sign(a), np.maximum(a, b)",
        *("np.power(a, b)", "np.left_shift(a, b), np.right_shift(a, b)"),
    ],
)
def test_integers(expression):
    assert_same_bits(program("a, b", expression), itertools.product(INTEGERS, repeat=2))


@pytest.mark.parametrize("name", ["int", "round", "math.floor", "math.ceil", "math.trunc"])
def test_rounding_to_an_integer(name):
    assert_same_bits(program("x", f"{name}(x)"), [(x,) for x in (0.5, 1.5, -2.5, -0.3, 1e15, math.inf, math.nan)])


@pytest.mark.parametrize("use", ["np.ones(2**n - 1)", "[n] * 2**n", "3**(n + 36) % 7 ^ 2**n", "len(range(2**n))"])
def test_an_integer_to_a_power_is_an_integer_where_one_is_needed(use):
    compiled = sg.jit(f := program("n", f"{use}, 10**-2"))
    assert_like_python(f, 3, compiled=compiled)
    with pytest.raises(sg.UnsupportedError, match="negative exponent"):
        compiled(-1)


def test_an_integer_to_a_power_of_unknown_sign_is_an_int_or_a_float():
    power = sg.jit(lambda a, b: a**b)
    assert_same([power(2, -2), power(-2, 3), power(3, 35), power(2, 100)], [0.25, -8, 3**35, 2.0**100])
    with pytest.raises(ZeroDivisionError):
        power(0, -1)


@pytest.mark.parametrize(
    ("expression", "a", "b"),
    [
        *(("a + b", 2**62, 2**62), ("a - b", 0, -(2**63)), ("a * b", 2**32, 2**31), ("a ** 3", 2**21, 0)),
        *(("a << b", 1, 63), ("-a", -(2**63), 0), ("abs(a)", -(2**63), 0), ("a // b", -(2**63), -1)),
        *(("3 ** abs(b)", 0, 40), ("a + 9**9**9", 0, 0), ("a + 1", 2**63 - 1, 0)),
    ],
)
def test_an_integer_beyond_64_bits_raises_rather_than_wraps(expression, a, b):
    with pytest.raises(OverflowError):
        sg.jit(program("a, b", expression))(a, b)


@pytest.mark.parametrize(
    "expression",
    [
        "math.fmod(x, y) + 2 * math.remainder(x, y) + math.copysign(x, y) + x // y + math.modf(x)[0]",
        "math.ldexp(x, 3) + math.frexp(y)[0] + math.floor(x) * y + round(y) * x + math.nextafter(x, y)",
        "math.fsum((x, y, x * y)) + math.prod((x, y)) + math.dist((x, 1.0), (0.0, y)) + math.hypot(x, y, 2.0)",
        "max(x, y) * min(x, y, 0.1) + np.maximum(x, y) + np.clip(y, -1.0, x) + np.fmax(x, y) * np.fmin(x, y)",
    ],
)
def test_slopes_of_piecewise_functions(expression):
    assert_gradient(program("x, y", expression), 7.3, -2.2)


@pytest.mark.parametrize(
    ("expression", "slope"),
    [
        *(("abs(x)", 0.0), ("x ** 2", 0.0), ("x ** 0", 0.0), ("0.0 ** (x + 2)", 0.0), ("np.sqrt(x)", math.inf)),
        *(("np.sqrt(x * x) ** 2", 0.0), ("np.where(x > 0, np.log(x), 3 * x)", 3.0), ("np.maximum(x, 0.0)", 0.5)),
    ],
)
def test_slopes_at_zero(expression, slope):
    f = program("x", expression)
    assert sg.grad(f)(0.0) == sg.jvp(f, (0.0,), (1.0,))[1] == slope


@pytest.mark.compiled
def test_exact_math_gives_pythons_bits():
    # Functions come from libm, which CPython does not use for gamma, lgamma and hypot.
    names = [name for name, *_ in SMOOTH if name not in ("acosh", "gamma", "lgamma")]
    others = "x ** 3, x ** 2, y ** x, x / 3 * y + x, (x + 1e16) - 1e16, math.atan2(x, y), 2 ** x, y % x, y // x"
    f = program("x, y", f"{', '.join(f'math.{name}(x)' for name in names)}, math.acosh(1 + y), {others}")
    compiled = sg.jit(f, math="exact")
    for x, y in np.random.default_rng(0).uniform(0.0, 1.0, (3000, 2)).tolist():
        assert compiled(x, y) == f(x, y)


@pytest.mark.compiled
def test_machine_code_agrees_at_the_edges():
    f = program("x, y", "np.exp(x), np.log(x), np.tanh(x), np.mod(x, y), np.floor_divide(x, y), np.power(x, y)")
    for pair in itertools.product(EDGES, repeat=2):
        assert_like_python(f, *pair)


def test_default_math_leaves_cancellation_as_written():
    assert sg.jit(lambda x: (x + 1e16) - 1e16)(0.7) == 0.0


@pytest.mark.compiled
def test_machine_code_counts_truth_values():
    assert sg.value_and_grad(lambda x: (x > 0) * x + float(x > 5) + (x > 1) / 2)(3.0) == (3.5, 1.0)
