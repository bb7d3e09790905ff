"""Arrays against NumPy: subscripts, views, writes and whole-array functions."""

import ast
import itertools
import math

import numpy as np
import pytest
from support.against_python import assert_not_compiled
from support.oracles import assert_gradient, assert_like_python, assert_same, numbers, program
from support.releases import skip_if_unmended

import satgrad as sg

A, X, PICKS = numbers(3, 4), numbers(4, seed=1), np.array([2, 0, 2, -1])
SUBSCRIPTS = [
    *("1", "-1, 2", "1:, ::-2", "..., 1", "None, 1, ..., None", ":, 3:1:-1, -9:9", "2:1", "1, 2, 3", "()"),
    *("k", ":, k", "k, k", "k, :, k", "1, :, k", "k[:, None], k", "[0, 2], 1:", "k, None, 1", "..., k", "[]"),
    *("t > 1", "t[:, 0, 0] > 0.8", ":, t[0] > 1", "[True, False, True], 1", "np.nonzero(t > 1)", "k + 1", "3"),
]


def weighted(y):
    """A number that depends on each element in its own way."""
    flat = np.ravel(y)
    return np.sum(flat * flat * np.arange(1, flat.size + 1))


@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_subscript(subscript):
    body = f"y = t[{subscript}] * 1\nt[{subscript}] += y * y\nu = t.copy()\nu[{subscript}] = -1\nreturn y, u"
    assert_like_python(program("t, k", body), numbers(3, 4, 5), PICKS)


def test_every_slice():
    f = program("x, a, b, c", "x[a:b:c] * 1, x[a:] * 1, x[:b] * 1, x[a::c] * 1, x[:b:c] * 1, x[a:b][::-1] * 1")
    for bounds in itertools.product(range(-6, 7), range(-6, 7), (-3, -1, 0, 1, 2)):
        assert_like_python(f, X, *bounds)


@pytest.mark.parametrize(
    "expression",
    [
        "np.zeros(3), np.ones((2, 3), dtype=int), np.full((2, 4), x), np.full(2, 7), np.zeros(2, bool), np.eye(2, 3)",
        "np.zeros_like(k), np.ones_like(a), np.full_like(k, 2.7), np.empty_like(a).shape, np.zeros(0)",
        "np.array([[x[0], 1], [2, 3]]), np.array((1, 2)), np.array([x, x]), np.asarray(k, dtype=float), np.array([])",
        "np.arange(4), np.arange(5, 0, -2), np.arange(0, 1, 0.3), np.arange(3, dtype=float), np.arange(k[1])",
        "np.array(x, copy=True), np.array(k, dtype=np.float64), x.astype(int), np.copy(a), np.array(range(3))",
        "k.astype(float, copy=False), a.copy(order='F'), np.array(x, copy=None), np.modf(a), np.frexp(x)[0]",
        "a.reshape(2, -1), a.T.reshape(-1), a.reshape((2, 3, 2)).T, np.reshape(x, (4, 1)), a[:, ::2].ravel()",
        "a.sum(), a.sum(0), np.sum(a, axis=-1, keepdims=True), np.sum(a, (0, 1)), k.sum(), (a > 1).sum(), x[:0].sum()",
        "a.argmax(), np.argmax(a, axis=1), np.argmin(a, 0), k.argmax(), a.max(1), a.min(), a.mean(0), a.prod()",
        "a @ x, x @ a.T, a @ a.T, x @ x, np.dot(a, x), x.dot(k), k @ k, np.dot(2.0, x), np.outer(x, k), np.outer(a, x)",
        "a + x, a[:, :1] * x, x[:, None] - x, 2 ** x, k / 2, k // 2, k % 3, k ** 2, -k, x + [1, 2, 3, 4], x[:1] + x",
        "(x > 1) & (k > 0), ~(x > 1), (x > 1) * x, np.where(a > 1, a, 0), (x > 1).any(), np.all(k), np.abs(k)",
        "len(a), a.shape, a.size, a.T.shape, a.ndim, sum(x), max(x), sum(a), a[1][2], x[k][1], (a * 2)[1, 2]",
        "np.array([x[0], 2.7], dtype=int), np.array(range(2), float), np.divmod(a, x), np.floor(x > 1)",
        *("np.array([x[0] * math.nan], dtype=int)", "a[k[:0], 7]", "np.add(x, 1, out=(None,))"),
        "a.reshape(3, 2, 2) @ x.reshape(2, 2), x[:2] @ a.reshape(2, 2, 3), np.dot(a.reshape(3, 1, 4), k)",
        *("a.reshape(3, 1, 2, 2) @ a.reshape(2, 2, 3)", "a.reshape(3, 4, 1) @ x"),
        "np.round(x, 2), np.clip(x, 1.0, None), np.sum(a, axis=0, out=x)",
    ],
)
def test_expression(expression):
    assert_like_python(program("a, x, k", expression), A, X, PICKS)


WRITES = [
    "x[1:] += x[:-1]",
    "x[:] = x[::-1]",
    "x[:-1] = x[1:] * x[:-1]",
    "x *= x[0]",
    "a -= a[0]; a[:, :3] += a[:, :3].T",
    "x[k] = x * 2",
    "x[k] += x",
    "np.add.at(x, k, x * x)",
    "np.add.at(a, (k, k), x); np.subtract.at(a, 1, x)",
    "a[a > 1] *= x[0]; x[x < 0.6] = a[0, 0]",
    "row = a[1]; row *= x; a[1, 2] = 5.0; x += row",
    "y = x; y += 1; y = y * 2; y[0] = 0; x *= y",
    "v = a.T[::-1]; v[0] = x[1:]; a.reshape(-1)[::5] *= x[0]; a.ravel()[1] = x[1]",
    "y = np.asarray(x); z = np.array(x); y[0] = z[1] * z[0]; z[2] = 9.0",
    "np.multiply(x, x[::-1], out=x); np.exp(a[0], a[1]); np.add(a, x, out=(a,))",
    "x[:3] = a @ x; np.dot(a[:, 0].copy(), a, out=x)",
    "a[0].fill(x[1]); a[1:, 1] = x[0]; a[2] = x[0], 1, 2, x[3]",
    "x[0], x[1] = x[1] * x[2], x[0]; a[0], a[1] = a[1], a[0]",
    "a[[0, 1]] = a[[1, 0]] * x",
    "for row in a:\n    row *= x\n    x[:] = row",
    "u, v = x, a[0]\nfor _ in range(3):\n    u[1:] = v[:-1] * u[1:]\n    u, v = v, u",
    "y = x if x[0] > 1 else a[2]\ny[1] *= y[2]",
]


@pytest.mark.parametrize("statements", WRITES)
def test_writes(statements):
    f = program("a, x, k", f"{statements}\nreturn weighted(a) + weighted(x)", weighted=weighted)
    assert_like_python(f, A, X, PICKS)
    assert_gradient(f, A, X, PICKS, forward=False)


@pytest.mark.parametrize(
    "statements",
    [
        "k[k] = k[::-1] % 3",
        "k[k] = 1",
        "np.add.at(k, k, 1)",
        "k[0] = 2.9; k[1:] = x[1:] * -3",
        "k[0] = math.nan",
        "k[k > 0] = math.nan",
        "y = np.float64(x); y[0] = 9; z = a[k]; z.reshape(-1)[1] = 0; a[0] = z[0]",
        "k += x",
        "x[:] = a[:1]",
        "x += a",
        "x[0] = x[1:]",
        "x[:2] = a[0]",
        "x[k] = a[:, 0]",
        "y = x * 2 + bump(x); a[0] = y",
        "y = x + bump(x); a[0] = y",
        "x[1:] = x[:-1] * bump(x)",
        "m = x > 1; m[m] = False; x[m] = 0",
        "y = a.T.copy(); y.reshape(-1)[1] = 0; a[:] = y.T",
        "y = x.astype(float); y[0] = 0; z = +x; z[1] = 0; w = x.flatten(); w[2] = 0; x[k][0] = 0",
        "y = x.astype(float, copy=False); y[0] = 0; z = x[::2].reshape(2, 1); z[1] = 0",
    ],
)
def test_awkward_writes(statements):
    def bump(x):
        x += 1
        return 2.0

    skip_if_unmended(statements)
    assert_like_python(program("a, x, k", f"{statements}\nreturn", bump=bump), A, X, PICKS)


@pytest.mark.parametrize(
    "expression",
    [
        "a[k, 1:] * x[None, ::-1][:, :3]",
        "np.tanh(a @ x) @ a",
        "np.outer(x, a.sum(0)) @ a.T",
        "a.max(0) * a.prod(0) + a.mean() + a.ravel()[a.argmax()]",
        "np.array([x[0] * a[0], np.full(4, x[1])])",
        "np.where(a > 1, np.log(a), x)[a > 0.6]",
    ],
)
def test_gradient_of_expression(expression):
    assert_gradient(program("a, x, k", f"weighted({expression})", weighted=weighted), A, X, PICKS)


def test_any_layout_of_argument():
    f = program("a", "a[0] *= a[1]\nreturn weighted(a)", weighted=weighted)
    for layout in (np.asfortranarray, lambda a: a[::-1, ::2], lambda a: a.T):
        ours, theirs = A.copy(), A.copy()
        assert_same((sg.jit(f)(layout(ours)), ours), (f(layout(theirs)), theirs))
        assert_gradient(f, layout(A), forward=False)
    assert_gradient(weighted, np.broadcast_to(X, (2, 4)), forward=False)


@pytest.mark.parametrize(
    "flat", ["a.T.ravel()", "a.T.reshape(-1)", "y = a[:, [0, 1]]; y.ravel()", "a[None].sum(0).ravel()"]
)
def test_a_write_that_depends_on_strides_is_refused(flat):
    assert_not_compiled(program("a", f"{flat}[0] = 0\nreturn"), np.asfortranarray(A), cause="may have copied")


def test_one_array_passed_twice():
    def shift(x, y):
        for i in range(1, len(x)):
            x[i] += y[i - 1]
        return x[-1]

    x = X.copy()
    assert_like_python(shift, x, x)
    assert_like_python(shift, x, x.copy())
    assert_same(sg.grad(lambda x, y: np.sum(x * x * y), (0, 1))(x, x), (2 * x * x, x * x))
    with pytest.raises(sg.CompileError, match="remedy"):
        sg.grad(shift)(x, x)


def test_a_returned_argument_is_itself_and_a_returned_view_is_a_view():
    x = X.copy()
    whole, tail, fresh = sg.jit(lambda x: (x, x[1:], x.copy()))(x)
    assert whole is x and np.shares_memory(tail, x) and not np.shares_memory(fresh, x)
    np.testing.assert_array_equal(tail, x[1:])


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(1, len(x)):\n    x[i] = x[i] * x[i - 1]",
        "i = 0\nwhile x[i] < 1.4:\n    x[k[i]] *= x[i]\n    i += 1",
        "for i in range(3):\n    for j in range(len(x)):\n        if x[j] > 1:\n            a[i, j] *= x[j] * x[i]",
        "for i in range(len(x)):\n    scale(a[i % 3], i, x[i])",
    ],
)
def test_an_element_costs_no_copy_of_its_array(loop):
    def scale(row, i, by):
        row[i] *= by

    f = program("a, x, k", f"{loop}\nreturn x[-1] * a[-1, -1]", scale=scale)
    assert_gradient(f, A, X, PICKS, forward=False)
    tree = ast.parse(sg.grad(f, (0, 1)).inspect(A, X, PICKS).source)
    loops = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    assert loops and not any(word in text for text in loops for word in ("copy", "zeros", "empty", "full"))


def test_a_stencil_is_gathered_whether_or_not_broadcasting_stretches_it():
    f = program("x, w", "y = w.copy()\ny += w * (x[3:] - 2 * x[1:-2] + x[:-3]) + np.diff(x, 3)\nreturn np.sum(y**2)")
    g = program("x, w", "np.sum((w * np.diff(x)) ** 2)")
    assert "pending" in sg.grad(g).inspect(X, X[1:]).source
    for length, weights in (7, 4), (4, 5), (4, 1), (3, 0), (4, 0):
        assert_gradient(f, numbers(length), numbers(weights, seed=1), forward=False)
        assert_gradient(g, numbers(length - 2), numbers(weights, seed=1), forward=False)


def test_a_vectorized_function_from_outside():
    plain, whole = np.vectorize(lambda u, v: u * v if u > v else math.sin(v)), np.vectorize(abs, otypes=[int])
    assert_gradient(lambda a, x: np.sum(plain(a, x) * whole(3 * x)), A, X, forward=False)
    summed = np.vectorize(np.sum, signature="(n)->()")
    assert_not_compiled(lambda x: summed(x), X, cause="pyfunc")


def test_a_quantile_that_is_nan_has_the_slope_of_the_nan():
    slope = sg.grad(lambda x: np.median(x) + np.percentile(x, 10))(np.array([1.0, np.nan, 2.0]))
    assert slope.tolist() == [0, 2, 0]
