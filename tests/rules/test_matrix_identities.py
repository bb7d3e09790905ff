"""The identities of linear algebra keep values and derivatives, and never add work."""

from collections import Counter

import numpy as np
import pytest
import sympy
from support.oracles import assert_gradient, assert_like_python, assert_same, program

import satgrad as sg
from satgrad.runtime.library import products
from satgrad.terms.traverse import live_nodes

RANDOM = np.random.default_rng(0)


def function(body):
    return program("a, b, c, s, v", body, la=np.linalg, inv=np.linalg.inv)


def operands(m, k, l, n):  # noqa: E741
    """`a @ b @ c` fits, and `s` and `v` are as long as `a` has rows."""
    shapes = (m, k), (k, l), (l, n), (m, m), (m,)
    a, b, c, s, v = (RANDOM.normal(size=shape) / 2 for shape in shapes)
    return a, b, c, s + m * np.eye(m), v


def operations(compiled, *args):
    """How many of each operation on arrays there are, by the number of loops around them."""
    nodes = live_nodes(compiled._specialised(*args)[0].pipeline.term.result)
    return Counter((node.op, node.scope.loop_depth) for node in nodes if node.operation)


FORMULAS = [
    "a @ b @ c",
    "v @ (a @ (b @ c))",
    "s.T @ s @ a @ b[:, 0] + inv(s) @ v + v @ inv(s) + la.solve(s, a) @ b[:, 0]",
    "inv(s) @ a + (a.T @ inv(s)).T + la.solve(s.T, a) + la.slogdet(s.T)[1]",
    "np.diag(a @ (b @ c))[:, None] + np.trace(b.T @ a.T) + np.sum(c @ c.T)",
    "v[0] * a.T @ s + 2 * a.T @ a @ b[:, :1] + (0.5 * inv(s * s)) @ v",
]
TOTAL = function(" + ".join(f"np.sum(np.sin({formula}))" for formula in FORMULAS))


def test_values_and_slopes_are_right_in_either_order():
    for lengths in (2, 5, 1, 4), (4, 1, 3, 2):
        assert_gradient(TOTAL, *operands(*lengths))


@pytest.mark.sweep
def test_values_are_right_for_empty_and_unfit_operands():
    compiled = sg.jit(f := function("a @ b @ c, a.T @ a, inv(s) @ v, np.diag(a @ (b @ c)), v[:0].sum() * a.T @ s"))
    for lengths in (0, 2, 3, 2), (2, 0, 3, 2), (2, 3, 0, 2), (2, 3, 2, 0), (2, 0, 0, 2):
        assert_like_python(f, *operands(*lengths), compiled=compiled)
    a, b, c, s, v = operands(2, 3, 4, 5)
    for args in (a, b, c.T, s, v), (a, b, c, a, v), (a, b, c, 0 * s, v), (a, b, c, s, v[:1]):
        assert_like_python(f, *args, compiled=compiled)


@pytest.mark.compiled
@pytest.mark.sweep
def test_machine_code_agrees_at_sizes_for_blas(backend):
    """Few loops, since Numba is slow to compile them, but every routine."""
    f = function("np.trace((a @ b @ c).T @ ((inv(s) @ a) @ ((b @ b.T) @ ((a.T @ inv(s)) @ (2 * a @ (b @ c))))))")
    compiled = sg.value_and_grad(f, (0, 1, 2, 3))
    for lengths in (20, 45, 18, 35), (35, 18, 40, 20):
        args, directions = operands(*lengths), operands(*lengths)
        value, slopes = compiled(*args)
        along = f(*(x + 1e-30j * dx for x, dx in zip(args, directions)))  # A complex step.
        assert value == pytest.approx(along.real, rel=1e-10)
        assert sum(map(np.vdot, slopes, directions)) == pytest.approx(along.imag / 1e-30, rel=1e-10)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.sweep
def test_second_derivatives_are_right(formula):
    shapes = [x.shape for x in operands(3, 1, 4, 2)]
    ends = np.cumsum([0, *map(np.prod, shapes)]).tolist()
    parts = ", ".join(f"x[{i}:{j}].reshape({shape}).copy()" for i, j, shape in zip(ends, ends[1:], shapes))
    f = program("x", f"a, b, c, s, v = {parts}\nreturn np.sum(np.sin({formula}))", la=np.linalg, inv=np.linalg.inv)
    x, gradient = np.concatenate([x.ravel() for x in operands(3, 1, 4, 2)]), sg.grad(f)
    wanted = [(gradient(x + step) - gradient(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    for second in sg.hessian(f), sg.jacrev(gradient):
        np.testing.assert_allclose(second(x), wanted, rtol=1e-6, atol=1e-7)


def test_a_chain_and_its_gradient_take_the_products_of_the_better_order(monkeypatch):
    work, fortran = [], products.fortran
    monkeypatch.setattr(products, "fortran", lambda routine, x: (work.append(np.prod(x[2:5])), fortran(routine, x))[1])
    compiled = sg.value_and_grad(function("np.sum(np.sin(a @ b @ c))"), (0, 1, 2))
    for m, k, l, n in (20, 5, 30, 6), (5, 20, 6, 30), (9, 9, 9, 9):  # noqa: E741
        work.clear()
        compiled(*operands(m, k, l, n))
        assert sum(work) == 3 * min(m * l * (k + n), k * n * (m + l))


def test_no_work_moves_into_a_loop_or_is_done_twice():
    looped = """
    p, q, total = a @ b, inv(s), 0.0
    for i in range(len(v)):
        total += np.sum(p @ (c + i)) + np.sum(q @ (a + i)) + np.sum(inv(s) @ (v + i)) + np.sum(a @ b @ (c[:, 0] + i))
    return total"""
    shared = "p = a @ b\nreturn p @ c, p @ (c + 1), a.T @ s @ a, (a.T @ s) @ v, np.trace(a.T @ s)"
    for body in looped, shared:
        compiled = (sg.jit(function(body), math=tier) for tier in ("rounding", "normwise"))
        written, rewritten = (operations(each, *operands(2, 3, 4, 5)) for each in compiled)
        assert rewritten == written


def test_shares_are_added_in_place_and_zero_still_absorbs():
    body = """
    total = 0.0
    for i in range(2):
        total += np.sum((a @ (b + i))[1]) + np.sum((a @ (b - i) @ c)[1, 1:])
    return total"""
    gradient = sg.grad(f := function(body), (0, 1))
    for lengths in (2, 3, 2, 4), (4, 2, 3, 2):
        a, b, c, *others = args = operands(*lengths)
        assert_gradient(f, *args, forward=False)
        wanted = gradient(*args)
        a[0], c[:, 0] = np.inf, np.inf  # These reach no entry that is used.
        assert_same(gradient(*args), wanted)
    assert "compose_onto(" in gradient.inspect(*args).source


def test_a_nan_is_never_lost_and_a_diagonal_stays_a_view():
    f = function("p = a @ b\nd = np.diag(p)\np[0, 0] = 7.0\nreturn d.copy(), v[0] * s @ a, np.trace(b @ c)")
    a, b, c, s, v = operands(6, 7, 8, 9)
    v[0], s[1, 1], b[2, 2], c[2, 2] = 0.0, np.nan, 0.0, np.inf
    assert_like_python(f, a, b, c, s, v)


def test_repeated_squaring_and_long_chains_do_not_blow_up():
    squares = "p = s @ s\n" + "p = p @ p\n" * 24 + "return p @ v"
    compiled, args = sg.jit(function(squares)), operands(2, 3, 4, 5)
    assert compiled.inspect(*args).stats["stop_reason"] == "saturated"
    chain = function(f"np.sum({' @ '.join(['a @ a.T @ s'] * 4)} @ v)")
    assert_gradient(chain, *args[:3], args[3] / 2, args[4], forward=False)


def test_patterns_and_expressions_are_those_of_the_formula_as_written():
    scales, shift = np.diag([2.0, 3.0, 4.0]), np.eye(3, k=1)
    found = sg.sparse_jacobian(lambda x: np.linalg.inv(scales) @ x)(np.ones(3))
    assert found.nnz == 3 and found.diagonal() == pytest.approx([1 / 2, 1 / 3, 1 / 4])
    x = sympy.Matrix(sympy.symarray("x", (3, 2)))
    expression = sg.to_sympy(lambda x: x.T @ x @ (x.T @ shift), x)
    assert (expression - x.T * x * x.T * sympy.Matrix(shift.astype(int))).expand().is_zero_matrix
