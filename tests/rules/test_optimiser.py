"""Each kind of saving happens, owes itself to its rule, and changes nothing that its tier promises to keep."""

import importlib
import math
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, differences, numbers, program

import satgrad as sg
from satgrad.terms.costs import cost_of
from satgrad.terms.traverse import live_nodes

RULES = sg.load_rules()
NUMPY = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "maximum")}
DIVISIONS = ("lifted_reciprocal", "chain_quotient")
POINT = np.float64(0.7), np.float64(1.3), numbers(4)


def function(body):
    return program("x, y, v", body, **NUMPY)


def summed(term):
    return f"total = 0.0\nfor i in range(len(v)):\n    total += {term}\nreturn total"


def pipeline(compiled, *args):
    return compiled._specialised(*args)[0].pipeline


def work(compiled):
    """How often each operation runs, if a loop makes ten iterations."""
    counts = Counter()
    for node in live_nodes(pipeline(compiled, *POINT).term.result):
        counts["div" if node.op in DIVISIONS else node.op] += 10**node.scope.loop_depth
    return counts


REREAD = """
total = 0.0
for t in range(len(v)):
    u = np.zeros(len(v))
    for i in range(1, len(v)):
        u[i] = sin(u[i - 1] + x * t)
    for i in range(len(v)):
        for j in range(len(v)):
            total = sin(u[i] * u[j] + total)
return total"""
TRANSPOSED = """
a = np.outer(v, v) * x
for t in range(len(v)):
    a = np.sin(a.T @ a / 4)
return a.sum()"""
# A rule, its tier, a program, and how often an operation then runs in the value and gradient.
SAVINGS = [
    ("over_power_of_two", "exact", "sin(x / 4) * y", "div", 0),
    ("never_less", "exact", "math.sqrt(x * x + y * y)", "lt", 0),
    ("chain_of_nonzero", "exact", "np.sinh(x) * (2 + sin(y))", "chain", 1),
    ("nonzero_by_sign", "exact", "1 / math.cosh(x) + y", "ne", 0),
    ("finite_by_bounds", "exact", summed("x * (i + 0.5) * i"), "chain", 0),
    ("range_of_integer", "exact", summed("x * (i + 0.5) * i"), "chain", 0),
    ("not_nan_by_arithmetic", "exact", summed("x * (i + 0.5) * i"), "chain", 0),
    ("not_nan_by_choice", "exact", summed("x * np.where(v[i] > 1, 2.0, 0.0) * i"), "chain", 0),
    ("save_array_on_tape", "exact", REREAD, "store", 1510),
    ("keep_transpose", "exact", TRANSPOSED, "transpose", 30),
    ("odd_power", "rounding", "x**5 + y**-3", "pow", 0),
    ("half_power", "rounding", "x**1.5 + y**-2.5", "pow", 0),
    ("partial_of_reciprocal", "rounding", "1 / (x * y)", "div", 1),
    ("offset_is_never_tiny", "rounding", summed("sin(v[i] / (1 + y))"), "lift", 0),
    ("never_tiny_by_bounds", "rounding", summed("sin(v[i] / np.cosh(y))"), "lift", 0),
    ("root_is_never_tiny", "rounding", summed("sin(v[i] / sqrt(y))"), "lift", 0),
    ("partial_by_lifted_reciprocal_twice", "rounding", summed("sin(v[i] / y)"), "div", 11),
    ("common_factor", "algebra", "sin(x * y + v[0] * y)", "mul", 1),
    ("factor_cancels", "algebra", "sin(x * y / y)", "div", 0),
    ("chain_cancels", "algebra", "x * log(x)", "div", 0),
    ("pole_of_log", "algebra", "x * log(x)", "div", 0),
    ("pole_of_log1p", "algebra", "(1 + x) * np.log1p(x)", "div", 0),
    ("pole_of_quotient", "algebra", "(y / x) * x * x", "div", 0),
    ("survey_node", "algebra", "sin(x * y + v[0] * y)", "mul", 1),
    ("survey_unary", "algebra", summed("((x - v[i]) * y - x * y > 1)"), "neg", 1),
    ("survey_binary", "algebra", summed("(v[i] / x / y > 1)"), "mul", 10),
    ("invariant_factors", "algebra", summed("(x * (y * v[i]) > 1)"), "mul", 11),
    ("log_of_one_minus", "algebra", "log(1 - x * y)", "log", 0),
    ("log_of_exponentials", "algebra", "log(exp(x) + exp(y))", "log", 0),
    ("slope_of_power", "algebra", "x**y", "pow", 1),
    ("slope_of_tanh", "algebra", "tanh(x)", "sech_squared", 0),
]


@pytest.mark.parametrize(("rule", "tier", "body", "op", "count"), SAVINGS, ids=[saving[0] for saving in SAVINGS])
@pytest.mark.sweep
def test_a_saving_owes_itself_to_its_rule(rule, tier, body, op, count):
    f = function(body)
    compiled = sg.value_and_grad(f, (0, 1), math=tier)
    value, slopes = compiled(*POINT)
    assert value == pytest.approx(f(*POINT), rel=1e-14)
    assert slopes == pytest.approx([differences(f, POINT, k).item() for k in (0, 1)], rel=1e-7, abs=1e-8)
    without = sg.value_and_grad(f, (0, 1), math=tier, rules=RULES.without(rule))
    assert count == work(compiled)[op] < work(without)[op]


# The same for linear algebra, where a @ b @ c, s @ a and v @ a fit. A count is of the value and every gradient.
MATRIX_SAVINGS = [
    ("product_times_vector", "normwise", "s @ a @ b[:, 0]", "matmul", 0),
    ("transpose_of_product", "normwise", "v @ (a @ b)", "matmul", 0),
    ("order_by_shapes", "normwise", "a @ b @ c", "matmul", 0),
    ("columns_by_columns", "normwise", "a.T @ a", "compose", 1),
    ("rows_by_rows", "normwise", "a @ a.T", "compose", 1),
    ("diagonal_of_product", "normwise", "np.trace(a @ b)", "compose", 0),
    ("multiple_on_left", "normwise", "2 * a.T @ a", "matmul", 0),
    ("multiple_on_right", "normwise", "a.T @ (2 * a)", "matmul", 0),
    ("multiple_times_vector", "normwise", "2 * inv(s) @ v", "inverse", 0),
    ("transpose_of_multiple", "normwise", "v @ (2 * inv(s))", "inverse", 0),
    ("inverse_on_left", "normwise", "inv(s) @ a", "inverse", 0),
    ("inverse_on_right", "normwise", "a.T @ inv(s)", "inverse", 0),
    ("transposed_inverse_on_left", "normwise", "inv(s).T @ a", "inverse", 0),
    ("transposed_inverse_on_right", "normwise", "a.T @ inv(s).T", "inverse", 0),
    ("inverse_times_vector", "normwise", "inv(s) @ v", "inverse", 0),
    ("vector_times_inverse", "normwise", "v @ inv(s)", "inverse", 0),
    ("solution_times_vector", "normwise", "la.solve(s, a) @ b[:, 0]", r"solve\(s, a", 0),
    ("det_of_transpose", "normwise", "la.det(s.T) + la.det(s)", "lu_into", 1),
    ("log_det_of_transpose", "normwise", "la.slogdet(s.T)[1] + la.solve(s, v)", "lu_into", 1),
    ("det_sign_of_transpose", "normwise", "la.solve(s.T, v) + la.solve(s, v)", "lu_into", 1),
    ("solve_by_transpose", "normwise", "la.solve(s.T, v) + la.solve(s, v)", "lu_into", 1),
    ("inverse_of_transpose", "normwise", "inv(s.T) + la.solve(s, v)", "lu_into", 1),
    ("log_of_det", "algebra", "np.log(la.det(s))", "det", 0),
    ("log_of_abs_det", "algebra", "np.log(abs(la.det(s)))", "det", 0),
    ("multiple_in_call", "normwise", "2 * a @ b", "multiple", 0),
    ("scale_on_left", "exact", "la.solve(s, a)", "scaled", 0),
    ("scale_on_right", "normwise", "2 * a @ b", "scaled", 0),
    ("transpose_of_scaled", "normwise", "v @ inv(s)", "scaled", 0),
    ("scale_in_call", "exact", "la.solve(s, a)", "scaled", 0),
    ("transposes_cancel", "exact", "s.T @ a", "transpose", 3),
    ("transpose_in_call", "exact", "b.T @ a.T", "transpose_into", 0),
    ("transpose_of_share", "exact", "b.T @ a.T", "transpose_into", 0),
]
MATRICES = numbers(2, 3), numbers(3, 4), numbers(4, 5), numbers(2, 2) + 2 * np.eye(2), numbers(2)


@pytest.mark.parametrize(("rule", "tier", "body", "op", "count"), MATRIX_SAVINGS, ids=[x[0] for x in MATRIX_SAVINGS])
@pytest.mark.sweep
def test_a_saving_on_matrices_owes_itself_to_its_rule(rule, tier, body, op, count):
    f = program("a, b, c, s, v", f"np.sum(np.sin({body}))", la=np.linalg, inv=np.linalg.inv)
    assert_gradient(f, *MATRICES, forward=False, math=tier)

    def counted(rules):
        inspection = sg.value_and_grad(f, (0, 1, 2, 3, 4), math=tier, rules=rules).inspect(*MATRICES)
        kernel = inspection.source.partition("def ")[2]
        return len(re.findall(rf"\b{op}\b", kernel if op.endswith("_into") else inspection.term))

    assert count == counted(RULES) < counted(RULES.without(rule))


@pytest.mark.parametrize("rule", ["survey_number"])
def test_saturation_owes_its_end_to_a_rule(rule):
    f = function("(2 * x + 1) ** 2 * (x + y) / (3 * x)")
    with_it, without = (sg.grad(f, math="algebra", rules=r).inspect(*POINT).stats for r in (RULES, RULES.without(rule)))
    assert (with_it["stop_reason"], without["stop_reason"]) == ("saturated", "iteration limit")


def test_halving_a_double_does_not_invent_constants_without_end():
    slope = sg.grad(function("0.5 * (2 * x) + 3 * x"))
    assert slope(*POINT) == 4 and slope.inspect(*POINT).stats["stop_reason"] == "saturated"


def test_the_negative_of_a_zero_tangent_does_not_invent_zeros_without_end():
    f = function("sin((2 - x) * 0) * y + x * y")
    slope = sg.jit(lambda x, y, v: sg.jvp(f, (x, y, v), (y, x, None))[1])
    assert slope(*POINT) == pytest.approx(0.7**2 + 1.3**2, rel=1e-15)
    assert slope.inspect(*POINT).stats["stop_reason"] == "saturated"


def test_a_tier_uses_no_looser_rule():
    f = function("x**3 + log(1 + y)")
    exact, rounding = (work(sg.jit(f, math=tier)) for tier in ("exact", "rounding"))
    assert (exact["pow"], exact["log"], rounding["pow"], rounding["log"]) == (1, 1, 0, 1)


def test_value_and_slopes_share_their_work():
    counts = work(sg.value_and_grad(function(summed("exp(x * v[i]) * sqrt(y)")), (0, 1)))
    assert (counts["exp"], counts["sqrt"]) == (10, 1)


@pytest.mark.parametrize("tier", ["exact", "rounding"])
def test_functions_of_constants_are_folded(tier):
    f = function("x * log(2 * np.pi) + 2.0**y")
    compiled = sg.value_and_grad(f, (0, 1), math=tier)
    assert not work(compiled)["log"]
    assert compiled(*POINT)[1] == pytest.approx((math.log(2 * math.pi), math.log(2) * 2**1.3), rel=1e-15)


GUARDS = {
    "x >= 0": (["exp(y)", "y * y + abs(y)", "maximum(y, 0.0)"], ["y", "y * y - 1", "1 / (y * y - y)"]),
    "x > 0": (["1 + exp(y)", "sqrt(2 + sin(y))"], ["exp(y)", "y * y"]),
    "x != 0": (["-1 - y * y", "np.cosh(y)"], ["y", "sin(y)"]),
    "abs(x) <= 2": (["sin(y) + cos(y)", "1 / (1 + y * y)"], ["3 * sin(y)", "exp(y)"]),
    "not isinf(x)": (["tanh(y) * 5"], ["exp(y)"]),
    "isfinite(x)": (["len(v) * 0.5", "(1.0 if y > 0 else -1.0)"], ["sin(y)", "y"]),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_ranges_decide_a_guard_only_where_it_holds_for_every_float(guard, tmp_path):
    holds, may_fail = GUARDS[guard]
    path = tmp_path / "probe.rules"
    path.write_text(f"primitive probe(x) = 0\n    cost 9\nrule decided [exact]: probe(x) => 1 if {guard}")
    rules = sg.load_rules(path)
    f = program("x, y, v", ", ".join(f"probe({term})" for term in holds + may_fail), probe=rules.probe, **NUMPY)
    assert sg.jit(f, rules=rules)(*POINT) == (1,) * len(holds) + (0,) * len(may_fail)


@pytest.mark.parametrize("b", [3e-310, -7e-309, 1e-305, 1e-200, 49.0, 1e200, 1.7e308])
def test_a_shared_reciprocal_keeps_a_slope_in_range(b):
    slope = sg.grad(function(summed("v[i] / y")), 1)
    assert work(slope)["div"] == 1
    for a in (0.0, 5e-324, 1e-315, 1e-310, 1e-100, 1e300):
        if abs(exact := -Fraction(a) / Fraction(b) ** 2) < 1e308 and not 0 < abs(a / b) < 1e-308:
            assert slope(0.0, np.float64(b), np.array([a])) == pytest.approx(float(exact), rel=2e-15, abs=1e-322)


def test_the_default_leaves_the_functions_own_arithmetic():
    f = function(summed("np.floor(v[i] / y) + (v[i] / y / y >= 1 / y) + ((x + 1e16) - 1e16) + x / y"))
    args = np.float64(0.5), np.float64(49), np.array([49.0, 98.0, 196.0])
    assert sg.value_and_grad(f, (0, 1, 2))(*args)[0] == f(*args)


@pytest.mark.parametrize("power", ["0.5", "-0.5", "1.5", "-2.5", "2", "-1", "-3"])
def test_powers_keep_zeros_infinities_and_nan(power):
    f = program("x", f"math.pow(x, {power})")
    for x in (0.0, -0.0, math.inf, -math.inf, math.nan, -2.0, 1e-320, 1e300, 1e-200):
        assert_like_python(f, x, rtol=2e-15)


def test_algebra_is_stable_and_zero_still_absorbs():
    softplus = sg.value_and_grad(lambda x: np.log(1 + np.exp(x)), math="algebra")
    assert softplus(800.0) == (800.0, 1.0)
    assert softplus(-50.0) == pytest.approx((math.exp(-50), math.exp(-50)), rel=1e-14, abs=0)
    assert sg.value_and_grad(lambda x: np.log(np.exp(x)), math="algebra")(800.0) == (800.0, 1.0)
    assert sg.jit(lambda x: np.exp(x) - 1, math="algebra")(1e-20) == 1e-20
    assert sg.grad(lambda x: np.where(x > 0, x * np.log(x) + np.sqrt(x), 0.0), math="algebra")(0.0) == 0.0
    assert not sg.grad(lambda v: np.sqrt(v @ v) ** 2, math="algebra")(np.zeros(3)).any()
    assert sg.grad(lambda x, p: x**p, math="algebra")(np.float64(0), 1.0) == 1.0


@pytest.mark.parametrize("body", ["sqrt(x * x + y * y) ** 3", "sqrt(x * y) * x * y", "x * sqrt(x) * y + x**y * x"])
def test_regrouping_makes_no_nan_of_a_slope_at_zero(body):
    plain, regrouped = (sg.grad(function(body), (0, 1), **way) for way in ({"optimize": False}, {"math": "algebra"}))
    for x, y in np.array([(0.0, 1.0), (0.0, 2.0), (0.6, 0.0), (0.0, 0.0)]):
        assert regrouped(x, y, None) == pytest.approx(plain(x, y, None), rel=1e-14)


def test_what_cancels_is_never_put_back():
    both = sg.jit(lambda x, y: (x * y / y + x * y, x + (x + y - y)), math="algebra")
    assert both(np.float64(3), np.float64(0))[1] == both(np.float64(3), np.float64(1e30))[1] == 6.0


PROGRAMS = [
    "-(x * y) * -(2 * x) / (y * y) - x * y",
    summed("log(y) + (v[i] - x) ** 2 / y - (-x) * v[i]"),
    "for i in range(len(v)):\n    x = -(0.5 * x) * sin(v[i] / y) if x > 0.2 else x**3 / y\nreturn x",
]


def cost(compiled):
    return sum(cost_of(op, pipeline(compiled, *POINT).engine.primitives) * n for op, n in work(compiled).items())


@pytest.mark.parametrize("body", PROGRAMS)
def test_no_tier_is_dearer_than_no_optimisation(body):
    f = function(body)
    unoptimised = cost(sg.value_and_grad(f, (0, 1, 2), optimize=False))
    for tier in ("exact", "rounding", "algebra"):
        assert cost(sg.value_and_grad(f, (0, 1, 2), math=tier)) <= unoptimised
    assert_gradient(f, *POINT, math="algebra", forward=False)


def test_rules_that_pay_one_at_a_time_but_not_together_are_passed_over(tmp_path):
    """Each new form is cheaper than the old one alone, but the old ones share their dear part."""
    path = tmp_path / "bait.rules"
    path.write_text(
        "primitive dear(x) = x * x\n    cost 100\nprimitive apart(x, c) = x * x + c\n    cost 90\n"
        "rule bait [exact]: dear(x) + number(c) => apart(x, number(c))"
    )
    rules = sg.load_rules(path)
    f = program("x, y, v", "dear(x) + 1, dear(x) + 2, dear(x) + 3, dear(y) + 1", dear=rules.dear)
    assert cost(sg.jit(f, rules=rules)) == 100 + 3 + 90


@pytest.mark.sweep
def test_algebra_needs_no_more_operations_than_sympy(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    formulas = importlib.import_module("formulas")
    for name, formula in formulas.FORMULAS.items():
        calls, args = formulas.contenders(*formula)
        ours, theirs = calls["algebra"], calls["SymPy"]
        assert formulas.operations(ours, args) <= formulas.operations(theirs, args), name
        np.testing.assert_allclose(np.hstack(ours(*args)), np.hstack(theirs(*args)), rtol=1e-11, err_msg=name)
