"""Python functions that a kernel calls: what they are given, and where their exceptions go."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import satgrad as sg

X = np.array([3.0, 4.0, 0.5])


def test_an_opaque_function_gets_arrays_whole():
    softmax, zeta, total = sg.opaque(special.softmax), sg.opaque(lambda x, q: special.zeta(x, q)), sg.opaque(np.sum)
    sg.derivative(of=softmax)(lambda x: (softmax(x), lambda ct: softmax(x) * (ct - ct @ softmax(x))))
    p = special.softmax(X)
    np.testing.assert_allclose(sg.jit(lambda x: softmax(2 * x[::-1]))(X), special.softmax(2 * X[::-1]))
    np.testing.assert_allclose(sg.jacobian(softmax)(X), np.diag(p) - np.outer(p, p))
    np.testing.assert_allclose(sg.jit(lambda x: zeta(2, x))(X), special.zeta(2, X))
    with pytest.raises(sg.UnsupportedError, match=r"test_callbacks.py:\d+: `sum` is opaque, and was given arrays"):
        sg.jit(lambda x: total(x))(X)


def test_an_opaque_function_gets_large_integers_exactly():
    last_digit = sg.opaque(lambda n: n % 10)
    np.testing.assert_array_equal(sg.jit(lambda n: last_digit(n))(np.array([2**60 + 1, -(2**60) - 1])), [7, 3])


def test_an_opaque_result_is_not_truncated():
    half = sg.jit(sg.opaque(lambda x: x / 2, returns=int))
    assert half(4.0) == 2
    with pytest.raises(TypeError, match=r"cannot give 1\.5"):
        half(3.0)


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.compiled)])
def test_an_opaque_function_gets_numbers_as_they_are(is_compiled):
    seen = set()
    show = sg.opaque(lambda x: seen.add(repr(x)) or x % 10)

    def f(n, x):
        return show(n), show(-n), show(n > 0), show(np.float32(x)), show(3 if n else x), show(np.array([n, -n]))[1]

    found, texts = sg.jit(f)(2**60 + 1, 0.5), set(seen)
    seen.clear()
    assert found == f(2**60 + 1, 0.5) and texts == seen


def test_an_opaque_integer_is_not_rounded():
    with pytest.raises(TypeError, match=r"up to 2\*\*53"):
        sg.jit(sg.opaque(lambda n: n + 1, returns=int))(2**60)


@pytest.mark.parametrize(
    ("function", "x", "words"),
    [
        (lambda x: special.lambertw(x), -1.0, "gave a complex"),
        (lambda x: np.fft.fft(x), X, "gave a complex"),
        (lambda x: np.ma.masked_less(x + 1, 2), X, "gave a `MaskedArray`"),
        (lambda x: np.ma.log(x), -1.0, "gave a `MaskedConstant`"),
        (lambda x: np.negative(x, out=x) + 1, X, "wrote into its argument"),
        (lambda x: x[::-1], X, "gave its argument"),
    ],
)
def test_what_an_opaque_call_would_lose_is_refused(function, x, words):
    blind = sg.opaque(function)

    def guarded(x):
        try:
            return blind(x)
        except Exception:
            return x

    for f in (lambda x: blind(x), guarded):
        with pytest.raises(sg.UnsupportedError, match=rf"test_callbacks.py:\d+: this opaque function {words}"):
            sg.jit(f)(x)


def gap(v, a):
    return v * v - a


root = sg.implicit(lambda a: optimize.brentq(gap, 0, 3, args=(a,)), gap)


@pytest.mark.compiled
def test_a_handler_catches_what_a_solver_raises():
    def penalised(values):
        total = 0.0
        for a in values:
            try:
                total += root(a)
            except ValueError:
                total += 100 * a
        return total

    value, gradient = sg.value_and_grad(penalised)(np.array([4.0, 16.0, 1.0]))
    assert (value, *gradient) == pytest.approx((1603, 0.25, 100, 0.5))


def picky(x):
    if x > 10:
        raise {11: KeyError, 12: IndexError, 13: ZeroDivisionError, 14: OSError}[x]("from Python")
    return math.nan if x == 0 else math.log(x)


log = sg.opaque(picky)
sg.derivative(of=log)(lambda x: (log(x), lambda ct: ct / x))


def nested(x):
    y = x
    try:
        try:
            y = log(x) + log(x + 1)
        except ValueError:
            y = 2 * x
        except LookupError:
            if x < 12:
                raise
            y = 3 * x
        finally:
            y = y + x
    except KeyError:
        y = 5 * y
    except ArithmeticError as error:
        raise RuntimeError("wrapped") from error
    return y


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.compiled)])
def test_handlers_choose_as_pythons_do(is_compiled):
    both = sg.value_and_grad(nested)
    for x, slope in [(2.0, 1 / 2 + 1 / 3 + 1), (-3.0, 3), (10.0, 10), (11.0, 10), (12.0, 4)]:
        assert both(x) == pytest.approx((nested(x), slope))
    assert math.isnan(both(0.0)[0])
    with pytest.raises(RuntimeError, match="wrapped"):
        both(13.0)
    with pytest.raises(OSError, match="from Python"):
        both(14.0)


def test_what_a_handler_cannot_do_is_refused_if_it_comes_to_that():
    def examining(x):
        try:
            return log(x)
        except Exception as error:
            return 1.0 if isinstance(error, KeyError) else 2.0

    def outside(x):
        try:
            return sg.value_and_grad(log)(x)[0]
        except KeyError:
            return 0.0

    for f, x in (outside, 1.0), (examining, 1.0), (examining, 11.0):
        assert sg.jit(f)(x) == f(x)
    with pytest.raises(sg.UnsupportedError, match="caught outside a derivative"):
        sg.jit(outside)(11.0)


def test_nothing_runs_after_an_exception_that_is_not_caught(capsys):
    def f(x, out):
        out[0] = 1.0
        out[1] = log(x)
        print("after")

    out = np.zeros(2)
    with pytest.raises(KeyError):
        sg.jit(f)(11.0, out)
    assert out.tolist() == [1.0, 0.0] and not capsys.readouterr().out
