"""Cases from the coverage table of docs/mechanisms.md that no other file tests."""

import functools
import importlib
import math
import sys
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pytest

import satgrad as sg
from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import Report
from satgrad.rules.dsl.ruleset import Engine

V = np.array([0.7, -0.4, 1.2])


def slopes(f, x):
    """In reverse and in forward mode."""
    return sg.grad(f)(x), sg.jvp(f, (x,), (1.0,))[1]


def doubling(slope=7.0):
    """A function with a deliberately false derivative, which shows when it is used."""

    def f(x):
        return 2.0 * x

    sg.derivative(of=f)(lambda x: (f(x), lambda ct: slope * ct))
    return f


# ---- Witnesses and dispatch


def test_one_witness_serves_every_specialisation():
    f = doubling()
    assert slopes(lambda x: f(x) + np.sum(f(x * np.ones(3))), 1.0) == (28.0, 28.0)


class Potential(Protocol):
    @sg.differentiable(wrt="r")
    def energy(self, r, k): ...


def test_an_implementation_covers_its_protocols_parameters():
    class Wider(Potential):
        @sg.differentiable(wrt=("r", "k"))
        def energy(self, r, k):
            return k * r * r

    class Other(Potential):
        @sg.differentiable(wrt="k")
        def energy(self, r, k):
            return k * r

    assert slopes(lambda r: Wider().energy(r, 2.0), 3.0) == (12.0, 12.0)
    with pytest.raises(sg.NotDifferentiableError, match=r"Other.energy.*Potential.energy.*`r`"):
        sg.grad(lambda r: Other().energy(r, 2.0))(3.0)


class Well:
    def energy(self, r, k):
        return k * r * r

    @sg.derivative(of=energy, wrt=("r", "k"))
    def energy_vjp(self, r, k):
        return self.energy(r, k), lambda ct: (7.0 * ct, 70.0 * ct)


def test_an_undeclared_override_is_differentiated_by_its_own_body():
    class Plain(Well):
        def energy(self, r, k):
            return k * r

    assert slopes(lambda r: Plain().energy(r, 2.0), 3.0) == (2.0, 2.0)


# ---- Subset thunks


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_subset_is_found_by_its_place_among_the_witnesss_parameters(kind):
    def f(a, b, c, d, e):
        return a + b + c + d + e

    def jvp(a, b, c, d, e):
        return f(a, b, c, d, e), lambda db, dd, de: 10.0 * db + 30.0 * dd + 40.0 * de

    def vjp(a, b, c, d, e):
        return f(a, b, c, d, e), lambda ct: (10.0 * ct, 30.0 * ct, 40.0 * ct)

    sg.derivative(of=f, wrt=("b", "d", "e"), kind=kind)(jvp if kind == "jvp" else vjp)
    assert slopes(lambda x: f(0.0, 1.0, 2.0, x, 4.0), 3.0) == (30.0, 30.0)


def test_an_unwanted_gradient_is_not_computed():
    def f(x, y):
        return x * y

    sg.derivative(of=f)(lambda x, y: (f(x, y), lambda ct: (y * ct, np.sinh(x) * ct)))
    assert "sinh" not in sg.grad(f, 0).inspect(1.0, 2.0).term
    assert "sinh" in sg.grad(f, 1).inspect(1.0, 2.0).term


def test_a_subset_may_leave_out_a_written_argument_or_its_neighbour():
    def scale(u, k):
        u *= k

    @sg.derivative(of=scale, writes="u")
    def scale_vjp(u, k):
        return scale(u, k), lambda ct: (7.0 * ct[1], 70.0 * np.sum(ct[1]))

    def total(x, k):
        u = np.full(1, x)
        scale(u, k)
        return u[0]

    assert slopes(lambda x: total(x, 2.0), 1.0) == (7.0, 7.0)
    assert slopes(lambda k: total(1.0, k), 2.0) == (70.0, 70.0)


def test_a_subset_of_a_method_or_of_a_partial_application():
    assert slopes(lambda k: Well().energy(3.0, k), 2.0) == (70.0, 70.0)
    assert slopes(functools.partial(Well.energy, Well(), 3.0), 2.0) == (70.0, 70.0)


def test_calls_with_the_same_indices_share_one_thunk():
    f = doubling()
    stages = sg.grad(lambda x: f(f(f(x)))).inspect(1.0).stats["stages"]
    assert [stage["stage"] for stage in stages].count("lookup") == 1


# ---- Reabstraction. `reabstract` reaches only some pairs of conventions, so these ask the rules directly.

X, F = ("argument", 0), ("argument", 1)


def ask(*question):
    return answer(Engine(sg.load_rules()), question, Report("", ""))


def passed(ownership="borrowed", place="by_value"):
    return "passed_as", (ownership,), (place,)


def call_under(own, callers):
    return ask("called", ("converted", own, callers, F), [X])


@pytest.mark.parametrize(
    ("callers", "own", "argument"),
    [
        (passed(), passed("owned"), ("copied", X)),
        (passed("owned"), passed(), X),
        (passed(), passed(place="by_address"), ("spilled", X)),
        (passed(place="by_address"), passed(), ("fetched", X)),
        (passed(), passed(), X),
        (passed(), passed("owned", "by_address"), ("spilled", ("copied", X))),
    ],
)
def test_each_conversion_of_a_parameter(callers, own, argument):
    assert call_under(("arrow", [own], passed()), ("arrow", [callers], passed())) == ("invoked", F, [argument])


@pytest.mark.parametrize(
    ("callers", "own", "step"), [("by_value", "by_address", "fetched"), ("by_address", "by_value", "spilled")]
)
def test_each_conversion_of_a_result(callers, own, step):
    arrows = (("arrow", [passed()], passed(place=place)) for place in (own, callers))
    assert call_under(*arrows) == (step, ("invoked", F, [X]))


def test_function_results_and_parameters_are_converted_recursively():
    a, b = ("arrow", [passed()], passed()), ("arrow", [passed("owned")], passed())
    assert call_under(("arrow", [a], a), ("arrow", [b], b)) == ("thunk", a, b, ("invoked", F, [("thunk", b, a, X)]))


def test_equal_conventions_give_one_body():
    first, second = (sg.reabstract(sg.grad(lambda x: x @ x), flat=example) for example in (V, 2.0 * V))
    assert first.inspect(V).source == second.inspect(V).source


# ---- Calls in reverse mode


def test_only_an_active_call_needs_a_derivative():
    blind = sg.opaque(lambda x: 3.0 * x)
    assert sg.grad(lambda x, k: x * blind(k))(1.0, 2.0) == 6.0  # Not varied.
    assert sg.grad(lambda x: x * x if blind(x) > 0 else x)(2.0) == 4.0  # Not useful.
    with pytest.raises(sg.NotDifferentiableError, match=r"test_semantics.py:\d+.*\n.*\n.*stop_gradient"):
        sg.grad(lambda x: blind(x))(1.0)


def test_array_literals_and_accessors_are_differentiated_in_place():
    @dataclass
    class Box:
        side: float

        @property
        def area(self):
            return self.side**2

    assert slopes(lambda x: np.sum(np.array([x, Box(x).area])), 3.0) == (7.0, 7.0)


def test_a_pullbacks_result_is_converted_to_the_tangents_type():
    def f(x, pair):
        return x * pair[0] * pair[1]

    sg.derivative(of=f)(lambda x, pair: (f(x, pair), lambda ct: (0, [7.0 * ct, None])))
    assert sg.grad(f, (0, 1))(1.0, (2.0, 3.0)) == (0.0, (7.0, 0.0))


def test_each_iteration_replays_its_own_pullback():
    def f(x):
        return x * x

    sg.derivative(of=f)(lambda x: (f(x), lambda ct: 3.0 * x * ct))

    def walk(x):
        while x < 100.0:
            x = f(x) if x < 10.0 else 8.0 * x
        return x

    assert slopes(walk, 2.0) == (6.0 * 12.0 * 8.0,) * 2


def test_a_written_argument_is_a_further_result():
    def fill(u, k):
        u[0] = u[1] * k
        return k

    (returned, u), pullback = sg.vjp(fill, V, 2.0, writes="u")
    assert (returned, u[0], V[0]) == (2.0, -0.8, 0.7)
    by_u, by_k = pullback((1.0, np.array([1.0, 0.0, 5.0])))
    np.testing.assert_allclose([*by_u, by_k], [0.0, 2.0, 5.0, 0.6])
    np.testing.assert_allclose(sg.vjp(lambda k: fill(V.copy(), k), 2.0)[1](1.0), [1.0])


def test_a_pullback_borrows_its_cotangent_and_owns_its_results():
    def clear(x):
        y = x.copy()
        y[0] = 0.0
        return y

    pullback, cotangent = sg.vjp(clear, V)[1], V.copy()
    (first,), (second,) = pullback(cotangent), pullback(cotangent)
    np.testing.assert_array_equal(cotangent, V)
    assert not np.shares_memory(first, second) and not np.shares_memory(first, cotangent)


def test_a_derived_pullback_does_not_raise():
    assert sg.vjp(math.sqrt, 0.0)[1](1.0) == (math.inf,)


def test_an_argument_with_no_tangent_cannot_be_differentiated_by():
    with pytest.raises(TypeError, match="pass a float"):
        sg.grad(lambda n: 2.0 * n)(3)


def test_a_first_slip_names_its_remedy():
    with pytest.raises(TypeError, match=r"holds no float.*astype\(float\)"):
        sg.grad(lambda p: p.sum())(np.array([1, 2]))
    with pytest.raises(TypeError, match="`jacobian`"):
        sg.grad(lambda p: 2 * p)(np.ones(2))


def test_a_result_with_no_tangent_is_constant():
    assert slopes(lambda x: x * int(x), 2.5) == (2.0, 2.0)
    rank = sg.opaque(lambda x: int(x), returns=int)
    assert slopes(lambda x: x * rank(x), 2.5) == (2.0, 2.0)
    with pytest.raises(TypeError, match="returns one number"):
        sg.grad(lambda x: "text")(2.5)


# ---- The type dictionary


@dataclass
class Body:
    position: float


def test_a_registration_in_any_imported_module_is_found(tmp_path, monkeypatch):
    @dataclass
    class Particle:
        position: float

    monkeypatch.setitem(sys.modules, "particles", type(sys)("particles"))
    sys.modules["particles"].Particle = Particle
    slope = sg.grad(lambda p: p.position**2)
    assert slope(Particle(3.0)) == Particle(6.0)

    (tmp_path / "forces.py").write_text(
        "import collections, particles, satgrad\n"
        "satgrad.tangent_type(of=particles.Particle, fields={'position': 'force'})"
        "(collections.namedtuple('Force', 'force'))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("forces")
    del sys.modules["forces"]
    assert slope(Particle(3.0)).force == 6.0


def test_a_generic_function_is_specialised_before_it_is_differentiated():
    def size(x):
        return x.position**3 if isinstance(x, Body) else np.sum(x * x)

    assert slopes(lambda x: size(x) + size(Body(x)) + size(np.full(2, x)), 1.0) == (9.0, 9.0)


def test_code_without_derivatives_needs_no_dictionary():
    rules = sg.load_rules()
    rules = rules.without(*(name for name in rules.names if name.startswith("tangent_type")))
    assert sg.jit(lambda body: Body(2.0 * body.position), rules=rules)(Body(1.0)) == Body(2.0)


# ---- Splitting


def test_leaves_keep_their_order_in_a_signature():
    def f(a, nothing, rest):
        return a * rest[0][0]

    term = sg.jit(f).inspect(1.0, (), ((2, V), None, True)).term
    assert term.startswith("function f(f64, i64, f64[:], bool):")


def test_a_leaf_needs_no_cast():
    def f(x, n):
        for _ in range(n):
            x = x * x
        return x

    term = sg.jit(f).inspect(1.0, 2).term
    assert "with x_1 = x:" in term and ".0" not in term


def test_a_split_parameter_keeps_its_name_and_line():
    def f(pair):
        return pair[0][int(pair[1])]

    assert "pair = parameter 0" in sg.jit(f).inspect((V, 1.0)).term
    with pytest.raises(IndexError) as raised:
        sg.jit(f)((V, 9.0))
    assert "return pair[0]" in raised.value.__notes__[0]
