"""Type splitting, the type dictionary, materialisation and reabstraction."""

import ctypes
import enum
import functools
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, NamedTuple

import numpy as np
import pytest
import scipy
import scipy.integrate
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from support.against_python import assert_not_compiled

import satgrad as sg

RULES = sg.load_rules()
V = np.array([0.7, -0.4, 1.2])


class Point(NamedTuple):
    x: float
    y: float


class Mode(enum.Enum):
    FAST = 1


@dataclass
class Model:
    weights: np.ndarray
    origin: Point
    floor: Annotated[float, sg.NoDerivative] = 0.5
    count: int = 2
    mode: Mode = Mode.FAST
    extra: float | None = None


def loss(model):
    return np.sum(model.weights**2) * model.origin.x + model.floor * model.origin.y * model.count


MODEL = Model(V, Point(2.0, 3.0))


def assert_is_gradient(gradient):
    np.testing.assert_allclose(gradient.weights, 4.0 * V)
    assert gradient.origin == pytest.approx((V @ V, 1.0))
    assert (gradient.floor, gradient.count, gradient.mode, gradient.extra) == (None,) * 4


# ---- Splitting


def test_a_gradient_has_its_arguments_structure_and_none_where_there_is_no_tangent():
    assert_is_gradient(sg.grad(loss)(MODEL))
    assert_is_gradient(sg.vjp(loss, MODEL)[1](1.0)[0])


def chain(pair, n):
    return pair if n == 0 else chain((pair[1], (), pair[0] * pair[1])[::2], n - 1)


def test_no_tuple_survives_in_signatures_calls_returns_loops_or_branches():
    def f(x, n):
        state = Point(x, 1.0)
        for k in range(n):
            state = Point(*chain(tuple(state), n)) if k % 2 else state._replace(y=state.x + 1.0)
        return state.x

    inspection = sg.grad(f).inspect(1.1, 2)
    assert "call " in inspection.term
    tuples = [line for line in inspection.term.splitlines() if "= (" in line]
    assert len(tuples) <= 2 * inspection.term.count("function ")  # Only those that are returned.
    sg.check_grads(f, (1.1, 2))


@pytest.mark.parametrize("rule", ["split_slot", "split_field", "split_argument_item", "split_result"])
def test_a_cast_that_survives_is_reported_with_its_line(rule):
    with pytest.raises(sg.RuleError, match=r"test_structures.py:\d+"):
        sg.grad(lambda x, n: chain((x, x), n)[0], rules=RULES.without(rule))(1.1, 2)


def test_values_with_no_leaves_meet_at_a_branch():
    def f(x, k):
        g, empty = (lambda y: y * y, ()) if k > 0 else (lambda y: 3.0 * y, ())
        return g(x) + len(empty)

    assert [sg.grad(f)(2.0, k) for k in (1, 0)] == [4.0, 3.0]


def test_a_cast_at_the_kernels_edge_is_materialised_by_a_callback():
    class Ratio(Fraction):
        pass

    def f(x, ratio):
        return x * ratio.top / ratio.bottom, ratio

    assert_not_compiled(f, 2.0, Ratio(3, 4), cause=r"test_structures.py:\d+.*target cast")
    sg.materialization(
        of=Ratio,
        split=lambda r: {"top": r.numerator, "bottom": r.denominator},
        build=lambda top, bottom: Ratio(top, bottom),
    )
    assert sg.jit(f)(2.0, Ratio(3, 4)) == (1.5, Ratio(3, 4))
    with pytest.raises(sg.UnsupportedError, match=r"test_structures.py:\d+.*source cast"):
        sg.jit(lambda n: range(n))(3)


def test_a_closure_is_returned_and_differentiated_by_its_captures():
    def make(mu, sigma):
        return lambda t, shift=1.0: (t - mu + shift) * sigma

    returned = sg.jit(make)(1.0, 2.0)
    assert returned(5.0) == 10.0
    assert sg.grad(returned)(5.0) == 2.0
    assert sg.grad(lambda g: g(5.0))(make(1.0, 2.0)) == {"mu": -2.0, "sigma": 5.0}
    assert sg.jit(lambda mu: sg.grad(lambda g: g(5.0))(make(mu, 2.0)))(1.0) == {"mu": -2.0, "sigma": 5.0}


# ---- The dictionary


def test_tangents_have_a_zero_a_sum_and_multiples():
    gradient, zero = sg.grad(loss)(MODEL), sg.zero_tangent(MODEL)
    assert (zero.weights.tolist(), zero.origin, zero.floor) == ([0.0] * 3, (0.0, 0.0), None)
    half = sg.scale_tangent(0.5, gradient)
    assert_is_gradient(sg.add_tangents(sg.add_tangents(half, zero), half))
    assert sg.jit(lambda a: sg.add_tangents(a, sg.scale_tangent(2.0, a)))({"p": (1.0, None)}) == {"p": (3.0, None)}


@pytest.mark.parametrize("rule", ["tangent_type_of_record", "tangent_type_of_marked_field", "zero_of_leaf"])
def test_the_dictionary_is_made_of_rules(rule):
    with pytest.raises(sg.RuleError):
        sg.jit(lambda model: sg.zero_tangent(model), rules=RULES.without(rule))(MODEL)


def test_a_users_tangent_type_is_read_and_written_through_its_accessors():
    @dataclass
    class Body:
        position: float
        mass: float
        label: str

    def energy(body):
        return body.mass * body.position**2

    @sg.tangent_type(of=Body, fields={"position": "force", "mass": "by_mass"})
    class BodyTangent(NamedTuple):
        by_mass: float
        force: float

    body = Body(3.0, 2.0, "a")
    assert sg.grad(energy)(body) == BodyTangent(by_mass=9.0, force=12.0)
    assert sg.jvp(energy, (body,), (BodyTangent(0.0, 1.0),))[1] == 12.0
    assert sg.vjp(lambda x: Body(x, 2.0 * x, "b"), 1.0)[1](BodyTangent(by_mass=1.0, force=10.0)) == (12.0,)

    @sg.tangent_type(of=Body, fields={"position": "force"})
    class Partial(NamedTuple):
        force: float

    with pytest.raises(sg.UnsupportedError, match="no accessor for its field `mass`"):
        sg.grad(energy)(body)
    with pytest.raises(TypeError, match="did you mean `position`"):
        sg.tangent_type(of=Body, fields={"positon": "force"})(Partial)


def test_an_overload_is_chosen_by_its_primals_type_at_each_call():
    @functools.singledispatch
    def size(x):
        return x * x

    size.register(Point, lambda p: size(p.x) + 3.0 * p.y)
    slope = sg.grad(lambda x: size(x) + size(Point(x, x)))
    assert slope(2.0) == 11.0
    size.register(float, lambda x: 10.0 * x)
    assert slope(2.0) == 23.0


# ---- Reabstraction


def test_results_go_into_the_callers_arrays():
    buffer = np.zeros(6)[::2]
    value, gradient = sg.reabstract(sg.value_and_grad(lambda x: x @ x), out=True)(V, out=(None, buffer))
    assert value == pytest.approx(V @ V)
    np.testing.assert_allclose([gradient, buffer], [2.0 * V] * 2)
    into = sg.reabstract(sg.grad(lambda x: x @ x), out=True)
    with pytest.raises(ValueError, match="shape"):
        into(V, out=np.zeros(2))
    with pytest.raises(TypeError, match="out="):
        into(V)


def test_a_flat_function_serves_scipy():
    def misfit(p, target):
        return np.sum((p["w"] - target) ** 2) + (p["pair"][0] - 1.0) ** 2 * p["n"] + (p["pair"][1] + 2.0) ** 2

    example = {"w": np.zeros((2, 2)), "n": 3, "pair": (0.0, 0.0)}
    flat, target = sg.reabstract(sg.value_and_grad(misfit), flat=example), np.arange(4.0).reshape(2, 2)
    fit = flat.unravel(scipy.optimize.minimize(flat, flat.ravel(example), (target,), jac=True).x)
    np.testing.assert_allclose(fit["w"], target, atol=1e-5)
    assert (fit["n"], fit["pair"]) == (3, pytest.approx((1.0, -2.0), abs=1e-5))
    with pytest.raises(ValueError, match="5 entries"):
        flat(np.zeros(5), target)


def test_a_callee_that_writes_is_given_a_copy():
    def double(x):
        x *= 2.0
        return np.sum(x)

    vector = V.copy()
    assert sg.reabstract(double, flat=V)(vector) == pytest.approx(2.0 * V.sum())
    np.testing.assert_array_equal(vector, V)


@pytest.mark.compiled
def test_a_c_function_serves_quad_and_c_callers():
    def f(x, k):
        return np.sin(k * x)

    by_pointer = sg.reabstract(sg.grad(f), c="float64(intc, CPointer(float64))")
    integral = scipy.integrate.quad(scipy.LowLevelCallable(by_pointer.ctypes), 0.0, 1.0, args=(2.0,))[0]
    assert integral == pytest.approx(np.sin(2.0))
    assert sg.reabstract(sg.grad(f), c="float64(float64, float64)").ctypes(0.5, 2.0) == pytest.approx(2 * np.cos(1.0))


@pytest.mark.compiled
def test_a_c_thunk_stacks_on_a_flat_one():
    flat = sg.reabstract(sg.grad(loss), flat=MODEL)
    stacked = sg.reabstract(flat, c="void(intc, CPointer(float64), CPointer(float64))")
    given, out = flat.ravel(MODEL), np.zeros(5)
    stacked.ctypes(5, *(array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in (given, out)))
    np.testing.assert_allclose(out, [*4.0 * V, V @ V, 1.0])
    assert "call " not in stacked.inspect().term


def doubled(x, n):
    return x if n == 0 else 2.0 * doubled(x, n - 1)


@pytest.mark.parametrize("dropped", [None, "call_thunk", "apply_thunk", "direct_to_indirect", "flat_to_direct"])
def test_three_stacked_thunks_become_one_direct_call(dropped):
    def f(pair, k, n):
        return (pair[0] + pair[1]) * k * 2.0**n

    @sg.derivative(of=f, wrt=("pair", "k"))
    def f_vjp(pair, k, n):
        def pullback(ct):
            scaled = doubled(ct, n)  # A recursion, so that it stays a call.
            return (scaled * k, scaled * k), scaled * (pair[0] + pair[1])

        return f(pair, k, n), pullback

    subset = sg.grad(f, rules=RULES.without(dropped) if dropped else None)
    stacked, out = sg.reabstract(sg.reabstract(subset, flat=(0.0, 0.0)), out=True), np.zeros(2)
    if dropped:
        with pytest.raises(sg.RuleError):
            stacked(V[:2], 1.5, 3, out=out)
        return
    stacked(V[:2], 1.5, 3, out=out)
    np.testing.assert_array_equal(out, [12.0, 12.0])
    assert stacked.inspect(V[:2], 1.5, 3, out=out).term.split("\n\n")[0].count("call ") == 1


@pytest.mark.parametrize(
    ("rule", "convention"),
    [
        ("direct_to_indirect", {"out": True}),
        ("direct_to_flat", {"flat": V}),
        ("flat_to_direct", {"flat": V}),
        ("borrowed_to_owned", {"flat": V}),
        ("same_place", {"out": True}),
        ("indirect_to_direct", {"c": "float64(CPointer(float64))"}),
    ],
)
def test_a_convention_is_refused_without_its_rule(rule, convention):
    with pytest.raises(sg.RuleError, match=r"test_structures.py:\d+"):
        thunk = sg.reabstract(sg.grad(lambda x: np.sum(x * x), rules=RULES.without(rule)), **convention)
        thunk(V, **({"out": np.zeros(3)} if "out" in convention else {}))


LEAVES = st.sampled_from([0.5, 1.5, 3, None, "text", np.array([0.2, 0.9]), np.array([[1.1], [0.3]])])
TREES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=2),
        st.builds(Point, inner, inner),
        st.dictionaries(st.sampled_from("ab"), inner),
    ),
    max_leaves=5,
)


def weigh(tree, total):
    if isinstance(tree, float | np.ndarray):
        return np.sin(total + np.sum(tree * tree))
    if isinstance(tree, tuple | list | dict):
        for part in tree.values() if isinstance(tree, dict) else tree:
            total = weigh(part, total)
    return total


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(TREES, st.booleans())
def test_stacked_conventions_on_nested_types_match_finite_differences(tree, into_buffer):
    example = (0.3, tree)
    slope = sg.reabstract(sg.grad(weigh), flat=example, out=into_buffer)
    point = slope.ravel(example)
    gradient = slope(point, 0.1, **({"out": np.empty_like(point)} if into_buffer else {}))
    steps = 1e-6 * np.eye(len(point))
    expected = [(weigh(slope.unravel(point + h), 0.1) - weigh(slope.unravel(point - h), 0.1)) / 2e-6 for h in steps]
    np.testing.assert_allclose(gradient, expected, atol=1e-8)


def test_results_may_go_into_the_arrays_that_they_come_from():
    a, b = V.copy(), 2.0 * V
    sg.reabstract(lambda a, b: (b, a), out=True)(a, b, out=(a, b))
    np.testing.assert_array_equal([a, b], [2.0 * V, V])


def test_a_flat_vector_has_the_examples_layout():
    flat = sg.reabstract(lambda p: p["a"] + p["long"][-1], flat={"a": 0.0, "long": [0.0] * 40})
    assert flat(flat.ravel({"long": np.arange(40.0).tolist(), "a": 5.0})) == 44.0


def test_a_variable_named_inf_is_not_the_constant():
    def doubled():
        return lambda inf: inf + inf

    def infinite():
        return lambda inf: inf + np.inf

    assert [sg.jit(make())(1.0) for make in (doubled, infinite)] == [2.0, np.inf]


def test_a_number_put_in_a_field_with_no_tangent_is_held_constant():
    assert sg.grad(lambda x: Model(V, Point(x, x), floor=x).floor * x)(2.0) == 2.0


def test_a_c_function_may_not_write_into_what_it_captures():
    memory = np.zeros(1)

    def f(x):
        memory[0] = x
        return x

    with pytest.raises(sg.UnsupportedError, match="keeps a copy"):
        sg.reabstract(f, c="float64(float64)")
