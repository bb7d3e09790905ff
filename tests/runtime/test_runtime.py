"""The runtime's own functions, compiled, against mpmath."""

import functools
import math

import mpmath
import numpy as np
import pytest

from satgrad.runtime.ir import host
from satgrad.runtime.kernel import Kernel
from satgrad.runtime.leaves import Leaf
from satgrad.runtime.library import intrinsics, special
from satgrad.runtime.library.vector_calls import vector_cos, vector_power, vector_sin
from satgrad.runtime.library.vector_math import vector_exp, vector_expm1, vector_log, vector_log1p, vector_tanh
from satgrad.runtime.llvm import entry, linker

pytestmark = pytest.mark.compiled
INF, NAN, TINY, HUGE = math.inf, math.nan, 5e-324, 1.7976931348623157e308


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(120):
        yield


@functools.cache
def kernel_of(function, parameters, *lines):
    header = f"import numpy as np\nfrom {function.__module__} import {function.__name__} as function\n"
    header += "def workspace(): return [np.full(1, -1.0)]\n"
    header += f"@numba.njit(error_model='numpy')\ndef kernel({parameters}, fault):"
    return Kernel("\n    ".join([header, *lines]), [])


def over_array(function):
    """In a loop, so that the vectorised code is what runs."""
    kernel = kernel_of(function, "x", "for i in range(len(x)): x[i] = function(x[i])", "return (x,)")
    return lambda x: kernel([np.array(x, float)])[0]


def compiled(function):
    return lambda a, b: kernel_of(function, "a, b", "return (function(a, b),)")([a, b])[0]


def doubles(count, *intervals):
    """Positive doubles of every exponent, subnormals included, and more from each interval."""
    random = np.random.default_rng(0)
    anywhere = random.integers(1, 0x7FF0000000000000, count).view(float)
    subnormal = 2.0 ** random.uniform(-1074, -1022, count // 10)
    return np.concatenate([anywhere, subnormal, [TINY, HUGE], *(random.uniform(*ends, count) for ends in intervals)])


def signed(x):
    return np.concatenate([x, -x])


def beside(x):
    return np.concatenate([np.nextafter(x, -INF), x, np.nextafter(x, INF)])


def assert_within(ulps, points, found, oracle, scale=lambda x: 0.0):
    """`scale` is for where terms of that size cancel."""
    for x, y in zip(map(float, points), map(float, found)):
        exact = oracle(mpmath.mpf(x))
        if math.isinf(float(exact)):
            assert y == float(exact), x
        else:
            assert abs(y - exact) <= ulps * mpmath.mpf(math.ulp(max(abs(float(exact)), scale(x)))), x


def assert_same(found, expected):
    assert [repr(float(y)) for y in found] == [repr(float(y)) for y in expected]


def clamped(oracle, limit):
    """Beyond the limit, the nearest double no longer changes and mpmath is slow."""
    return lambda x: oracle(max(-limit, min(x, limit)))


@pytest.fixture(params=["this processor", "the plainest of its kind"])
def any_processor(request, monkeypatch):
    """On x86-64 the plainest has no fused multiply-add, and two lanes."""
    if request.param != "this processor":
        triple = host.processor()[0]
        monkeypatch.setattr(host, "processor", lambda: (triple, "generic", ""))
    kernel_of.cache_clear()


@pytest.mark.usefixtures("any_processor")
def test_expm1_and_log1p():
    x = np.concatenate(
        [signed(doubles(500, (0, 1), (0.3, 0.4), (0, 45), (690, 712))), beside(np.array([709.782712893384]))]
    )
    assert_within(3, x, over_array(vector_expm1)(x), clamped(mpmath.expm1, 800))
    x = np.concatenate([x[x > -1], -1 + 2.0 ** -np.arange(1, 54), 2.0 ** np.arange(50, 56)])
    assert_within(3, x, over_array(vector_log1p)(x), mpmath.log1p)


@pytest.mark.usefixtures("any_processor")
@pytest.mark.parametrize(("function", "oracle"), [(vector_sin, mpmath.sin), (vector_cos, mpmath.cos)])
def test_sin_and_cos(function, oracle):
    turns = np.concatenate([np.arange(1, 100), np.random.default_rng(0).integers(1, 2**20, 300), [29, 409102, 204551]])
    x = signed(np.concatenate([doubles(300, (0, 1), (0, 10), (0, 2e6)), beside(turns * np.pi / 2)]))
    found = over_array(function)(x)
    assert_within(3, x, found, oracle)
    assert np.abs(found).max() == 1
    assert_same([over_array(function)([each])[0] for each in x[::7]], found[::7])


@pytest.mark.usefixtures("any_processor")
def test_power():
    lines = "for i in range(len(x)): x[i] = function(x[i], y)", "return (x,)"
    kernel, x = kernel_of(vector_power, "x, y", *lines), doubles(150, (0, 3), (1.39, 1.43), (0.69, 0.72), (0, 1e6))
    for y in (0.3, -1.7, 1e-9, 31.9, -31.7, 400.5):
        assert_within(3, x, kernel([x.copy(), y])[0], lambda x: x ** mpmath.mpf(y))
    x = np.array([0.0, -0.0, INF, -INF, NAN, -2.0, 1.0, 3.0, 10.0] * 5)
    for y in (0.0, 2.0, -3.0, 15.0, INF, -INF, NAN):
        with np.errstate(all="ignore"):
            assert_same(kernel([x.copy(), y])[0], [each**y for each in x])


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
@pytest.mark.direct
def test_loops_are_vectorised(name):
    kernel = kernel_of(globals()[f"vector_{name}"], "x", "for i in range(len(x)): x[i] = function(x[i])", "return (x,)")
    module = linker.optimised(entry.kernel_module(kernel.source, [Leaf("float64", 1)])[0])
    assert f"store <{host.lanes()} x double>" in str(module.get_function("entry"))


@pytest.mark.usefixtures("any_processor")
def test_exp():
    edges = beside(np.array([709.782712893384, -745.1332191019411, -708.3964185322641, *np.arange(-40, 40) * 0.5]))
    x = np.concatenate([signed(doubles(600, (0, 1), (0, 750), (700, 750))), edges, edges * math.log(2)])
    assert_within(3, x, over_array(vector_exp)(x), clamped(mpmath.exp, 800))


@pytest.mark.usefixtures("any_processor")
def test_log():
    edges = beside(np.concatenate([2.0 ** np.arange(-1073, 1024, 7), [1.0, 0.5**0.5, 2**0.5, 2.0**-1022]]))
    x = np.concatenate([doubles(1200, (0.5, 2), (1 - 1e-9, 1 + 1e-9)), edges])
    assert_within(3, x, over_array(vector_log)(x), mpmath.log)


@pytest.mark.usefixtures("any_processor")
def test_tanh():
    x = signed(doubles(600, (0, 0.01), (0, 1), (0, 25)))
    found = over_array(vector_tanh)(x)
    assert_within(3, x, found, clamped(mpmath.tanh, 100))
    assert np.abs(found).max() == 1


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (vector_exp, [1.0, 1.0, INF, 0.0, NAN, 0.0]),
        (vector_log, [-INF, -INF, INF, NAN, NAN, NAN]),
        (vector_expm1, [0.0, -0.0, INF, -1.0, NAN, -1.0]),
        (vector_log1p, [0.0, -0.0, INF, NAN, NAN, NAN]),
        (vector_tanh, [0.0, -0.0, 1.0, -1.0, NAN, -1.0]),
        (special.erf, [0.0, -0.0, 1.0, -1.0, NAN, -1.0]),
        (special.erfc, [1.0, 1.0, 0.0, 2.0, NAN, 2.0]),
        (special.gamma, [INF, -INF, INF, NAN, NAN, NAN]),
        (special.lgamma, [INF, INF, INF, INF, NAN, INF]),
        (special.cbrt, [0.0, -0.0, INF, -INF, NAN, -16.0]),
    ],
)
def test_zeros_infinities_and_nan(function, expected):
    x = [0.0, -0.0, INF, -INF, NAN, -4096.0]
    assert_same(over_array(function)(x * 7), expected * 7)
    with np.errstate(all="ignore"):
        assert_same([function(np.float64(each)) for each in x], expected)


def test_sin_and_cos_at_zeros_infinities_and_nan():
    x = [0.0, -0.0, INF, -INF, NAN] * 9
    assert_same(over_array(vector_sin)(x), [0.0, -0.0, NAN, NAN, NAN] * 9)
    assert_same(over_array(vector_cos)(x), [1.0, 1.0, NAN, NAN, NAN] * 9)


def test_cbrt():
    x = signed(doubles(500, (0, 10)))
    assert_within(4, x, over_array(special.cbrt)(x), lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)))


def test_error_functions():
    x = signed(doubles(200, (0, 2), (0, 28)))
    assert_within(4, x, over_array(special.erf)(x), clamped(mpmath.erf, 30))
    assert_within(8, x, over_array(special.erfc)(x), clamped(mpmath.erfc, 30))


def off_the_poles(x):
    return x[(x > 0) | (x != np.floor(x))]


def test_gamma():
    edges = [171.6243769563027, 171.62437695630274, 5.56e-309, 5.57e-309, -5.57e-309, 5.59e-309]
    x = off_the_poles(np.concatenate([signed(doubles(300, (0, 10), (0, 190))), edges]))
    assert_within(16, x, over_array(special.gamma)(x), mpmath.gamma)


def test_lgamma():
    x = off_the_poles(signed(doubles(300, (0, 10), (0, 1000), (2.5e305, 2.6e305))))
    found = over_array(special.lgamma)(x)
    assert_within(16, x, found, lambda x: mpmath.loggamma(x).real, scale=lambda x: 1.0)


def polygamma(order, x):
    if x > 0:
        return mpmath.polygamma(order, x)
    # mpmath would count up from x, one term at a time.
    fraction = x - mpmath.nint(x)
    with mpmath.workprec(400):  # Halfway between two poles, these cancel.
        periodic = mpmath.polygamma(order, 1 + fraction) - (-1) ** order * mpmath.polygamma(order, 1 - fraction)
        periodic -= (-1) ** order * mpmath.factorial(order) / fraction ** (order + 1)
    return (-1) ** order * mpmath.polygamma(order, 1 - x) + periodic


@pytest.mark.parametrize("order", [0, 1, 2, 3, 6, 20])
def test_polygamma(order):
    x = off_the_poles(np.concatenate([signed(doubles(60, (0, 3), (0, 40))), [-0.5, -7.5, -1000.5]]))
    found = [compiled(special.polygamma)(float(order), each) for each in x]
    # Digamma has zeros, and so has every even order left of 0.
    assert_within(16 * (order + 1), x, found, lambda x: polygamma(order, x), scale=lambda x: float(order == 0))


def test_polygamma_at_poles_and_infinity():
    function = compiled(special.polygamma)
    assert_same([function(0.0, x) for x in (0.0, -3.0, -INF, NAN, INF)], [-INF, NAN, NAN, NAN, INF])
    assert function(1.0, INF) == function(2.0, INF) == 0


def test_ldexp_and_exponent():
    x = np.concatenate([signed(doubles(100)), [0.0, INF, NAN]])
    assert_same(over_array(special.binary_exponent)(x), np.frexp(x)[1])
    for exponent in (0, 1, -1, 1000, -1074, 2097, -2098, 10**12, -(10**12)):
        with np.errstate(all="ignore"):
            expected = np.ldexp(x, max(-9999, min(exponent, 9999)))
        assert_same([compiled(special.ldexp)(each, float(exponent)) for each in x], expected)


@pytest.mark.parametrize("name", ["within", "in_range", "sum_fits", "product_fits"])
def test_integer_tests_compile_to_what_python_says(name):
    function = getattr(intrinsics, name)
    numbers = [0, 1, -1, 5, -5, -6, 2**31, 2**32, -(2**31), 2**63 - 1, -(2**63)]
    for a in numbers:
        for b in numbers:
            if b >= 0 or name.endswith("fits"):
                assert compiled(function)(a, b) == function(a, b), (a, b)


def test_truncate_saturates():
    x = [0.9, -0.9, -7.5, 1e300, -1e300, INF, NAN]
    assert_same(over_array(intrinsics.truncate)(x), [0, 0, -7, 2**63 - 1, -(2**63), 2**63 - 1, 0])
