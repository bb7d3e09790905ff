"""Refusals while compiling, and Python's own exceptions while running."""

import copyreg

import numpy as np
import pytest
from support.against_python import assert_not_compiled
from support.oracles import assert_same, numbers, program

import satgrad as sg

X = numbers(4)


@pytest.mark.parametrize(
    ("statement", "exception"),
    [
        *((f"s = {read}", IndexError) for read in ("x[n]", "x[-n - 1]", "x[1:][n - 1]", "x[np.arange(n + 1)][0]")),
        ("s = x.reshape(2, 2)[0, n - 2]", IndexError),
        ("s = (s, 2 * s, s, s)[n]", IndexError),
        ("x[n]", IndexError),
        ("x[n] = s", IndexError),
        ("np.add.at(x, [0, n], s)", IndexError),
        ("for i in range(n): s += x[i + 1]", IndexError),
        ("s = x[np.ones(n + 1) > 0].sum()", IndexError),
        ("unused = 1 / (n - 4)", ZeroDivisionError),
        ("s = s % (n - 4.0)", ZeroDivisionError),
        ("s = math.log(s * (4 - n))", ValueError),
        ("s = math.exp(s * 300 * (n - 2))", OverflowError),
        ("x += np.ones(n + 1)", ValueError),
        ("s = x @ np.ones(n + 1)", ValueError),
        ("s = x.reshape(n - 1, 2)[0, 0]", ValueError),
        ("s = x[n:].max()", ValueError),
        ("s = np.zeros(3 - n).sum()", ValueError),
        ("a, b, c = x[:n]", ValueError),
        ("assert n < 4, 'too many'", AssertionError),
        ("if n > 3: raise RuntimeError(f'{n} is too many')", RuntimeError),
        ("if n > 3: s = {'a': s}['b']", KeyError),
    ],
)
def test_pythons_exception_and_then_an_unharmed_call(statement, exception):
    f = program("s, x, n", f"{statement}\nreturn s * x[0]")
    for compiled in (f, sg.jit(f), sg.grad(f)):
        with pytest.raises(exception):
            compiled(2.0, X.copy(), 4)
    assert_same(sg.value_and_grad(f)(2.0, X.copy(), 3)[0], f(2.0, X.copy(), 3))


@pytest.mark.compiled
def test_machine_code_stays_inside_its_arrays():
    def scatter(x, places):
        for i in range(len(places)):
            x[places[i]] *= x[i]
        return x[0]

    memory, slope = np.full(12, 2.0), sg.grad(scatter)
    for places in ([0, 4], [-5], [2**62], [-(2**63)], [1, 1, 1, 1, 1]):
        for compiled in (sg.jit(scatter), slope):
            with pytest.raises(IndexError):
                compiled(memory[4:8], np.array(places))
        assert_same(slope(X, np.array([-4])), X * [2, 0, 0, 0])
    assert (memory[:4] == 2).all() and (memory[8:] == 2).all()


def test_a_message_has_its_numbers_and_its_line():
    with pytest.raises(ValueError, match="got 2.50") as caught:
        sg.grad(program("x", "if x > 1:\n    raise ValueError(f'got {x:.2f}')\nreturn x"))(2.5)
    assert ".py:3" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "expression",
    [
        *("np.fft.fft(x)[0]", "x[0] * 1j", "open('data')", "eval('x')", "x.tobytes()", "{1.0, x[0]}", "x[x[0]]"),
        *("np.zeros(3, dtype=complex)", "np.zeros(2, dtype='float16')", "np.zeros(2.5)", "x[True]"),
        *("np.exp(x, where=x > 0)", "x.sum(axis=int(x[0]))", "x.sum(weights=x)", "x.sum('rows')"),
        *("np.sort_complex(x)", "np.random.rand() > 0.5", "np.array('abc')", "np.array([None])"),
        *("np.array({'a': x})", "np.sin(np.sin)", "x.reshape('a')", "np.dot(x, None)", "x[{}]"),
        *("np.full(3, 'a')", "np.sum(v for v in x)", "x[::2].flags.c_contiguous"),
        *("x.fill(x)", "x[[None]]", "np.arange(x)", "np.eye(x)", "math.sin(x)", "x[1.0:]"),
        *("np.array([x[0], 10**30])", "np.add.at(x[0], 0, 1)", "np.outer(x, 'a')", "np.zeros(3, order=x)"),
        "[1] + math.sin(x[0])",
    ],
)
def test_a_refusal_has_file_line_cause_and_remedy(expression):
    f = program("x", f"y = {expression}\nreturn y")
    place, line, remedy = str(assert_not_compiled(f, X, cause=r"program_\d+.py:2")).splitlines()
    assert place.startswith(f"{f.__code__.co_filename}:2: ") and expression in line and "remedy: " in remedy


@pytest.mark.parametrize("body", ["yield x", "class A: pass", "x.shape = (2, 2)", "del x[0]"])
def test_unsupported_statements(body):
    assert_not_compiled(program("x", f"{body}\nreturn x"), X, cause=r"program_\d+.py:[12]: ")


def test_a_refusal_in_a_helper_names_the_helpers_line():
    helper = program("x", "y = x\nreturn np.fft.fft(y)")
    with pytest.raises(sg.UnsupportedError, match=f"{helper.__code__.co_filename}:3"):
        sg.grad(lambda x: helper(x)[0].real)(X)


@pytest.mark.parametrize("argument", [1j, X.astype(complex), np.array(["a"]), np.ma.array(X), {1.0}])
def test_unsupported_arguments(argument):
    assert_not_compiled(lambda x: x * 2, argument, cause=r"test_errors.py:\d+")


def test_a_function_with_no_source():
    with pytest.raises(sg.UnsupportedError, match="no source"):
        sg.grad(eval("lambda x: x if x else -x"))(1.0)


def square(x, n=2):
    return x * x


@pytest.mark.parametrize(
    ("call", "exception", "words"),
    [
        (lambda: sg.grad(square)(3), TypeError, "float"),
        (lambda: sg.grad(square)(np.arange(3)), TypeError, "float"),
        (lambda: sg.grad(square)(X), TypeError, "scalar|number"),
        (lambda: sg.grad(lambda x: x * 1j)(1.0), sg.UnsupportedError, "complex"),
        (lambda: sg.grad(square)(), TypeError, "argument"),
        (lambda: sg.jit(square)(1.0, m=2), TypeError, "m"),
        (lambda: sg.grad(square, 3)(1.0), TypeError, "argument 3"),
        (lambda: sg.grad(square, wrt="y")(1.0), TypeError, "y"),
        (lambda: sg.grad(square, has_aux=True)(1.0), TypeError, "aux"),
        (lambda: sg.grad(square, math="fast"), ValueError, "exact"),
        (lambda: sg.grad(square, optimise=False), TypeError, "optimize"),
        (lambda: sg.grad(square, rules="mine.rules"), TypeError, "load_rules"),
        (lambda: sg.grad(3.0), TypeError, "function"),
        (lambda: sg.jvp(square, (X,), (X[:1],)), ValueError, "shape"),
        (lambda: sg.jvp(square, (X,), (X, X)), TypeError, "tangent"),
        (lambda: sg.jvp(square, 1.0, 1.0), TypeError, "tuple"),
        (lambda: sg.vjp(square, X)[1](X[:1]), ValueError, "shape"),
        (lambda: sg.check_grads(square, (3,)), TypeError, "float"),
        (lambda: sg.check_grads(square, X), TypeError, "tuple"),
        (lambda: sg.jit(lambda x: x.fill(0))(np.broadcast_to(X, 4)), ValueError, "read-only"),
    ],
)
def test_wrong_usage(call, exception, words):
    with pytest.raises(exception, match=words):
        call()


def test_a_refusal_stays_short_where_copies_keep_their_tracebacks(monkeypatch):
    tblib = pytest.importorskip("tblib.pickling_support")  # Dask installs it for every class of exception.
    monkeypatch.setitem(copyreg.dispatch_table, sg.UnsupportedError, tblib.pickle_exception)
    with pytest.raises(sg.UnsupportedError) as refusal:
        sg.grad(lambda x: np.fft.fft(x).real.sum())(np.ones(2))
    assert len(refusal.traceback) < 12


@pytest.mark.compiled
def test_a_failed_allocation_names_the_function():
    with pytest.raises(MemoryError) as caught:
        sg.jit(f := program("n", "np.zeros(n)"))(2**60)
    assert f"{f.__code__.co_filename}:1: def f(n):" in caught.value.__notes__


@pytest.mark.parametrize(
    "body",
    [
        "sum((x,) * 10**9)",
        "".join(f"{' ' * depth}for i{depth} in range(n):\n" for depth in range(20)) + " " * 20 + "x *= x\nreturn x",
    ],
    ids=["repeated tuple", "nested loops"],
)
def test_what_would_take_for_ever_to_trace_meets_a_limit(body):
    with pytest.raises(sg.LimitError, match=r"\.py:\d+"):
        sg.grad(program("x, n", body))(1.0, 1)
