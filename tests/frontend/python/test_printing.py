"""`print` and formatted strings, against plain Python."""

import contextlib
import dataclasses
import io
import sys

import numba
import numpy as np
import pytest
from support.against_python import assert_not_compiled

import satgrad as sg

X = np.array([0.7, -1.3, 0.4])


def output(f, *args):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        f(*args)
    return text.getvalue()


@dataclasses.dataclass
class Point:
    x: float
    name: str


def everything(x, n):
    print()
    print("plain", 1, 2.5, None, True, n, -n * 2**58, x[0], (x[0], n), x.astype(np.float32)[0], sep=" | ", end="!\n")
    print(f"{x[0]:8.3f} {n:03d} {x[1]!r} {n=} {x[2]:.{n}e} {{braces}} {'text':>6}", flush=True)
    print("%5.2f and %d" % (x[0], n), "{} {b:.1%}".format(n, b=x[1]), "-" * n + str(n))  # noqa: UP031, UP032
    print(x, x[::-1] * 2, np.outer(x, x), x > 0, np.arange(n, dtype=np.uint8), x[:0])
    print([1.0, n], {"a": x}, Point(float(x[0]), "p"), [k * 0.5 for k in range(n)], None if n > 2 else 1.5)
    y = x.copy()
    message = f"{y}"
    y[0] = 5.0
    print(message, y, ", ".join([f"{x[0]:.1f}", "z"]), repr(x[0]), format(n, "b"))


def test_the_text_is_pythons():
    assert output(sg.jit(everything), X, 3) == output(everything, X, 3)


def looping(x):
    total = 0.0
    for k in range(len(x)):
        total = total * x[k] + np.sin(x[k])
        if x[k] > 0:
            print(f"step {k}: {total:.6f}")
    return total


def recursive(x, k=0):
    print("depth", k)
    return 1.0 if k == len(x) else x[k] * recursive(x, k + 1)


def with_inner_pullback(x):
    value, pullback = sg.vjp(looping, x)
    print("between")
    return value + pullback(1.0)[0].sum() * pullback(2.0)[0][0]


def test_an_inner_pullback_prints_nothing():
    assert output(sg.grad(with_inner_pullback), X) == output(looping, X) + "between\n"


TRANSFORMED = {
    "grad": sg.grad,
    "hessian": sg.hessian,
    "jacfwd": sg.jacfwd,
    "jvp": lambda f: lambda x: sg.jvp(f, (x,), (x,)),
    "vjp": lambda f: lambda x: [sg.vjp(f, x)[1](1.0)],
    "linearize": lambda f: lambda x: sg.linearize(f, x)[1](x),
}


@pytest.mark.parametrize("f", [looping, recursive])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_once_in_the_forward_sweep(name, f):
    transformed = TRANSFORMED[name](f)
    assert output(transformed, X) == output(transformed, X) == output(f, X)


def test_once_for_each_item_of_a_batch():
    assert output(sg.vmap(looping), np.array([X, -X])) == output(looping, X) + output(looping, -X)


def test_in_a_custom_derivative():
    def square(x):
        print("forward")
        return x * x

    @sg.derivative(of=square)
    def square_vjp(x):
        def pullback(ct):
            print("backward", ct)
            return 2 * x * ct

        return square(x), pullback

    assert output(sg.grad(lambda x: 3 * square(x)), 1.0) == "forward\nbackward 3.0\n"


@pytest.mark.compiled
def test_before_a_raise(capsys):
    def f(x, n):
        for k in range(n):
            print(k, file=sys.stderr)
            print(x[k])
        return x[0]

    with pytest.raises(IndexError):
        sg.grad(f)(X, 5)
    assert tuple(capsys.readouterr()) == ("0.7\n-1.3\n0.4\n", "0\n1\n2\n3\n")


def test_not_after_a_fault_that_is_caught():
    def f(x):
        try:
            print(x[7])
        except IndexError:
            print("caught")

    assert output(sg.jit(f), X) == "caught\n"


def test_a_bad_format_raises():
    with pytest.raises(ValueError, match="format code"):
        sg.jit(lambda x: print(f"{x:d}"))(1.0)


def test_strings_are_returned_and_serve_as_keys():
    def f(weights, n):
        return f"{sum(weights[f'w{k}'] for k in range(n)):.2f}"

    assert sg.jit(f)({"w0": 1.0, "w1": 2.5}, 2) == "3.50"


@pytest.mark.parametrize("f", [lambda x: print(x, file=3), lambda x: f"{x}" == "1.0", lambda x: len(str(x))])
def test_refusals(f):
    assert_not_compiled(f, 1.0, cause=__file__)


@pytest.mark.compiled
def test_callers_in_c_and_numba_print_at_every_call():
    def noisy(x):
        print("at", x)
        return x * x

    slope = sg.grad(noisy)
    for f in (sg.reabstract(noisy, c="float64(float64)").ctypes, numba.njit(lambda x: slope(x)), slope):
        assert [output(f, x) for x in (2.0, 3.0)] == ["at 2.0\n", "at 3.0\n"]
