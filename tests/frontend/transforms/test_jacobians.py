"""Jacobians, Hessians and `vmap`, against finite differences and plain Python."""

import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest
from support.oracles import assert_same, numbers, program

import satgrad as sg

MODES = [sg.jacfwd, sg.jacrev]
X, M = numbers(3), numbers(2, 3, seed=1)
Pair = collections.namedtuple("Pair", "left right")


def mapped(change, tree, *others):
    if not isinstance(tree, dict | tuple | list):
        return change(tree, *others)
    if isinstance(tree, dict):
        return {key: mapped(change, part, *(other[key] for other in others)) for key, part in tree.items()}
    parts = [mapped(change, *group) for group in zip(tree, *others)]
    return Pair(*parts) if type(tree) is Pair else type(tree)(parts)


def by_differences(f, step):
    """JAX's layout: the result's structure around the argument's, and the result's axes first."""

    def jacobian(point):
        def block(leaf, pick):
            def at(shift):
                return pick(f(mapped(lambda x: x + shift if x is leaf else x, point)))

            units = np.eye(np.size(leaf)).reshape(-1, *np.shape(leaf))
            columns = np.stack([(at(step * e) - at(-step * e)) / (2 * step) for e in units], axis=-1)
            return columns.reshape(columns.shape[:-1] + np.shape(leaf))

        places = itertools.count()

        def row(_):
            place = next(places)
            return mapped(lambda leaf: block(leaf, lambda value: leaves(value)[place]), point)

        return mapped(row, f(point))

    return jacobian


def leaves(tree):
    found = []
    mapped(found.append, tree)
    return found


def assert_near(found, wanted):
    assert mapped(np.shape, found) == mapped(np.shape, wanted)
    mapped(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), found, wanted)


def trees(p, m, s):
    return {"a": Pair(m * p["x"] * s, (m @ p["x"]).sum() * p["c"][0]), "b": [p["x"] ** 3 / s]}


POINT = {"x": X, "c": (0.7,)}, M, 1.3


@pytest.mark.parametrize("transform", [*MODES, sg.jacobian])
def test_structure_of_a_jacobian(transform):
    assert_near(transform(trees, (0, 1, 2))(*POINT), by_differences(lambda args: trees(*args), 1e-6)(POINT))


def test_structure_of_a_hessian():
    wanted = by_differences(by_differences(lambda sp: trees(sp[1], M, sp[0]), 1e-4), 1e-4)(POINT[::-2])
    assert_near(sg.hessian(trees, (2, 0))(*POINT), wanted)


@pytest.mark.parametrize("transform", MODES)
def test_records_names_aux_and_what_has_no_tangent(transform):
    @dataclasses.dataclass
    class Line:
        slope: float
        count: int

    def f(x, line):
        return (x * line.slope**line.count, len(x)), "note"

    (by_line, by_count), aux = transform(f, wrt="line", has_aux=True)(X, line=Line(2.0, 3))
    assert_same((by_line.slope, by_line.count, by_count, aux), (12 * X, None, None, "note"))


@pytest.mark.parametrize("transform", MODES)
def test_long_lists_stay_lists(transform):
    xs = list(map(float, numbers(40)))
    found = transform(lambda xs: [x * xs[0] for x in xs])(xs)
    assert type(found) is type(found[0]) is list
    assert_same(np.array(found), xs[0] * np.eye(40) + np.outer(xs, np.eye(40)[0]))


@pytest.mark.parametrize("transform", MODES)
def test_empty_and_narrow_arrays(transform):
    jacobian = transform(lambda x, n: np.ones(n) * x.sum())
    assert jacobian(X, 0).shape == (0, 3) and jacobian(X[:0], 2).shape == (2, 0)
    assert transform(np.sin)(X.astype(np.float32)).dtype == np.float32


@pytest.mark.compiled
def test_jacobian_takes_the_mode_with_fewer_directions():
    """Either wrong choice would need terabytes."""
    jacobian, n = sg.jacobian(lambda x, n: x[:1] * np.ones(n)), 500_000
    assert jacobian(np.ones(n), 1).shape == (1, n) and jacobian(np.ones(1), n).shape == (n, 1)


def power(x, n):
    return x if n == 0 else np.sin(power(x, n - 1)) * x[::-1]


@pytest.mark.parametrize("transform", [*MODES, sg.jacobian, sg.hessian])
def test_function_is_evaluated_once(transform):
    calls = []
    weight = sg.opaque(lambda k: calls.append(k) or k + 1.0)

    def f(x):
        y = x.copy()
        for k in range(4):
            y = np.sin(y) * x[0] * weight(k)
        return y

    transform(f)(X)
    assert calls == [0, 1, 2, 3]


@pytest.mark.parametrize("transform", MODES)
@pytest.mark.parametrize(
    "body",
    [
        "power(x, 3)",
        "np.linalg.solve(np.outer(x, x) + np.eye(3), np.sin(x)) * np.linalg.det(np.outer(x, x) @ M.T @ M + np.eye(3))",
        "a = np.array([[x[0], 1.0, x[1]], [x[2], x[0], 0.0]])\nreturn (a.T @ np.sin(a)) @ M.T @ a[::-1]",
        "y = x.copy()\nwhile y.sum() < 20:\n    y = y + y[::-1] * x\nreturn y",
    ],
)
@pytest.mark.sweep
def test_through_calls_matrices_and_while(transform, body):
    f = program("x", body, power=power, M=M)
    jacobian = transform(f)
    assert_near(jacobian(X), by_differences(f, 1e-6)(X))
    assert_near(sg.jacfwd(jacobian)(X), by_differences(jacobian, 1e-6)(X))


def test_pullback_may_branch_on_its_cotangent():
    def clipped(x):
        def pullback(ct):
            large = ct[np.abs(ct) > 2]
            if len(large) > 1:
                raise ValueError("too steep")
            return ct / math.sqrt((large**2).sum()) if len(large) else ct

        return x.copy(), pullback

    clip = sg.differentiable_function(lambda x: x.copy(), vjp=clipped)
    jacobian = sg.jacrev(lambda x, w: w @ clip(x))
    assert_same(jacobian(X, np.array([[1.0, 1, 0], [4, 2, 0]])), np.array([[1, 1, 0], [1, 0.5, 0]]))
    with pytest.raises(ValueError, match="too steep"):
        jacobian(X, np.array([[1.0, 1, 0], [4, 4, 0]]))


@pytest.mark.compiled
def test_small_jacobians_inside_a_loop():
    def polar(p):
        return p[0] * np.cos(p[1]), p[0] * np.sin(p[1])

    def areas(points):
        total = 0.0
        for p in points:
            a, b = sg.jacobian(polar)(p)
            total += (a[0] * b[1] - a[1] * b[0]) ** 2
        return total

    value, slopes = sg.value_and_grad(areas)(M.T)
    assert_same(value, M[0] @ M[0])
    np.testing.assert_allclose(slopes, M.T * [2, 0], atol=1e-14)


def test_hvp():
    def f(p, m, s):
        return trees(p, m, s)["a"].right ** 2 * s

    v = {"x": M[0], "c": (2.0,)}, 0.5
    gradient = by_differences(lambda ps: f(ps[0], M, ps[1]), 1e-4)
    wanted = by_differences(lambda t: gradient(mapped(lambda x, dx: x + t * dx, POINT[::2], v)), 1e-4)(0.0)
    assert_near(sg.hvp(f, (0, 2))(v, *POINT), wanted)
    assert_same(sg.hvp(lambda x, *, n: (x**n).sum())(M[0], X, n=3), 6 * X * M[0])
    assert sg.grad(sg.hvp(lambda x, v: v * x**3), wrt=("x", "v"))(5.0, 2.0, 7.0) == (6 * 5 * 7, 6 * 5 * 2)


def test_vmap_takes_axes_for_parts_of_arguments_and_results():
    rows = [trees({"x": x, "c": (0.7,)}, M, s) for x, s in zip(M, X)]
    wanted = mapped(lambda *xs: np.stack(xs, -1), *rows)
    batched = sg.vmap(trees, ({"x": -1, "c": None}, None, 0), {"a": -1, "b": 1})
    assert_near(batched({"x": M.T, "c": (0.7,)}, M, X[:2]), wanted)
    assert batched({"x": M.T[:, :0], "c": (0.7,)}, M, X[:0])["a"].left.shape == (2, 3, 0)


def test_vmap_nests_and_carries_writes_from_slice_to_slice():
    def f(x, scratch):
        scratch[0] += x[0]
        return scratch[0] ** 2 if x[1] > 1 else x[2], int(x[0] > 1)

    scratch, plain = np.ones((2, 1))
    assert_same(sg.vmap(f, (0, None))(M, scratch), tuple(map(np.array, zip(*(f(x, plain) for x in M)))))
    assert scratch == plain
    assert_same(sg.vmap(sg.vmap(sg.grad(np.sin)))(M), np.cos(M))
    assert_same(sg.grad(lambda m: sg.vmap(lambda x, y: x @ y, in_axes=[1])(m, y=M.T).sum())(M), M)
    assert_same(sg.vmap(sg.jacfwd(np.sin))(M), np.stack([np.diag(row) for row in np.cos(M)]))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: sg.vmap(np.add)(X, M), ValueError, r"args\[1\] has length 2, but that of args\[0\] has length 3"),
        (lambda: sg.vmap(np.add)(X, 1.0), ValueError, r"axis 0 of args\[1\], which has 0 axes"),
        (lambda: sg.vmap(np.add, (0,))(X, X), ValueError, r"entries \[0\] of args, which has \[0, 1\]"),
        (lambda: sg.vmap(np.sin, None)(X), ValueError, "at least one"),
        (lambda: sg.vmap(np.sin, 0.5), TypeError, "int or None"),
        (lambda: sg.vmap(lambda n: np.ones(n))(np.arange(3)), ValueError, "shape varies"),
        (lambda: sg.vmap(lambda i: X[i])(np.arange(4)), IndexError, "3"),
        (lambda: sg.jacfwd(np.argmax)(X), TypeError, "returns floats"),
        (lambda: sg.jacrev(np.sin)(1), TypeError, "pass a float"),
        (lambda: sg.hessian(lambda x: x[5])(X), IndexError, "5"),
        (lambda: sg.hvp(np.sin)(X, X), TypeError, "one number"),
        (lambda: sg.hvp(lambda p: p["x"].sum())({"x": X[1:]}, {"x": X}), ValueError, r"v\['x'\] has shape \(2,\)"),
        (lambda: sg.jacfwd(lambda x: x if x[0] > 0 else None)(X), sg.UnsupportedError, "depends on the path"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
