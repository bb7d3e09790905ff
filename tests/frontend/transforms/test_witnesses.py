"""Custom derivatives: lookup, subset thunks, transposition, function values and their diagnostics."""

import math
from dataclasses import dataclass
from typing import Protocol

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.oracles import program

import satgrad as sg

RULES = sg.load_rules()
V, W = np.array([0.7, -0.4, 1.2]), np.array([0.3, 0.8, -0.6])


def slopes(f, *args, argnum=0, **options):
    """The derivative of a scalar function by a scalar, in reverse and in forward mode."""
    tangents = [1.0 if k == argnum else None for k in range(len(args))]
    return sg.grad(f, argnum, **options)(*args), sg.jvp(f, args, tangents, **options)[1]


def marked(wrt, mark, kind="vjp", of=None):
    """A function of (a, b, c) with a deliberately false derivative, which shows whose it is."""

    def plain(a, b, c):
        return a * b * c

    f, count = of or plain, len(wrt)

    def vjp(a, b, c):
        return f(a, b, c), lambda ct: (mark * ct,) * count

    def jvp(a, b, c):
        return f(a, b, c), lambda *ds: mark * sum(ds)

    sg.derivative(of=f, wrt=wrt, kind=kind)(vjp if kind == "vjp" else jvp)
    return f


# ---- Lookup


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_either_entry_serves_both_modes(kind):
    assert slopes(marked(("a",), 7.0, kind), 1.0, 2.0, 3.0) == (7.0, 7.0)


def test_each_mode_prefers_its_own_entry():
    f = marked(("a",), 8.0, "jvp", marked(("a",), 7.0))
    assert slopes(f, 1.0, 2.0, 3.0) == (7.0, 8.0)


def test_an_exact_witness_comes_first_then_the_smallest_superset_then_the_body():
    f = marked(("a",), 10.0, of=marked(("a", "b"), 20.0))
    assert slopes(f, 1.0, 2.0, 3.0) == (10.0, 10.0)
    assert slopes(f, 1.0, 2.0, 3.0, argnum=1) == (20.0, 20.0)
    assert slopes(f, 1.0, 2.0, 3.0, argnum=2) == (2.0, 2.0)
    marked(("a", "b", "c"), 30.0, of=f)
    assert sg.grad(f, (0, 1, 2))(1.0, 2.0, 3.0) == (30.0, 30.0, 30.0)
    assert slopes(f, 1.0, 2.0, 3.0, argnum=1) == (20.0, 20.0)


def test_the_earliest_of_equal_supersets_wins():
    assert slopes(marked(("a", "b"), 2.0, of=marked(("a", "c"), 1.0)), 1.0, 2.0, 3.0) == (1.0, 1.0)


def test_a_declared_witness_is_made_from_the_body():
    f = sg.differentiable(wrt="a")(lambda a, b, c: a * b * c)
    marked(("a", "b"), 20.0, of=f)
    assert slopes(f, 1.0, 2.0, 3.0) == (6.0, 6.0)
    assert slopes(f, 1.0, 2.0, 3.0, argnum=1) == (20.0, 20.0)


def test_a_call_gets_its_minimal_indices():
    f = marked(("a",), 10.0, of=marked(("a", "b"), 20.0))
    assert sg.grad(lambda x: f(x, sg.stop_gradient(x), 3.0))(2.0) == 10.0
    assert sg.grad(lambda x: f(x, x, 3.0))(2.0) == 40.0
    assert sg.grad(lambda x: x * sg.stop_gradient(f(x, x, 1.0)))(2.0) == 4.0


def test_there_is_no_cap_on_the_number_of_parameters():
    def total(*xs):
        return sum(xs)

    sg.derivative(of=total)(lambda *xs: (total(*xs), lambda ct: tuple([2.0 * ct for _ in xs])))
    assert sg.grad(total, (0, 69))(*np.arange(70.0).tolist()) == (2.0, 2.0)


def test_a_later_registration_is_seen():
    def f(a, b, c):
        return a * b * c

    slope = sg.grad(f)
    assert [slope(1.0, 2.0, 3.0), slope(1.0, 2.0, 3.0)] == [6.0, 6.0]
    marked(("a",), 7.0, of=f)
    assert slope(1.0, 2.0, 3.0) == 7.0


# ---- Subset thunks


def affine(x, pair, scale):
    return scale * x * pair[0] + pair[1], np.sum(x) * scale


def affine_with(kind):
    def f(x, pair, scale):
        return affine(x, pair, scale)

    def vjp(x, pair, scale):
        def pullback(ct):
            v, t = ct
            return v * scale * pair[0] + t * scale, (v * scale * x, np.sum(v)), np.sum(v * x * pair[0]) + t * np.sum(x)

        return f(x, pair, scale), pullback

    def jvp(x, pair, scale):
        def differential(dx, dpair, ds):
            return (ds * x + scale * dx) * pair[0] + scale * x * dpair[0] + dpair[1], np.sum(dx * scale + x * ds)

        return f(x, pair, scale), differential

    sg.derivative(of=f, kind=kind)(vjp if kind == "vjp" else jvp)
    return f


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["jvp", "vjp"]),
    st.lists(st.booleans(), min_size=4, max_size=4).filter(any),
    st.sampled_from([0, 1, 2]),
    st.booleans(),
)
@pytest.mark.sweep
def test_random_subsets_match_finite_differences(kind, moving, results, in_loop):
    f, fixed = affine_with(kind), (V, W, 0.4, 1.3)
    mask = tuple("moving" if flag else "fixed" for flag in moving)
    wanted = ("vector", "total", "both")[results]

    def loss(*given):
        x, w, b, s = [given[k] if mask[k] == "moving" else fixed[k] for k in range(4)]
        total = 0.0
        for k in range(2 if in_loop else 1):
            vector, number = f(x[::-1] + k, (w, b), s)
            total += (np.sum(vector**2) if wanted != "total" else 0.0) + (number**2 if wanted != "vector" else 0.0)
        return total + np.sum(x * w) * b * s

    sg.check_grads(loss, fixed)


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_custom_derivatives_can_be_differentiated_again(kind):
    f = affine_with(kind)
    sg.check_grads(lambda x, s: np.sum(f(x, (x, s), s)[0] ** 2), (V, 1.3), order=2)


def test_no_zero_is_built_for_an_unwanted_argument():
    f = affine_with("jvp")

    def directional(x, dx, w):
        return sg.jvp(lambda x: f(x, (w, 0.4), 1.3)[0], (x,), (dx,))[1]

    assert "full(" not in sg.jit(directional).inspect(V, V, W).term
    assert "full(" in sg.jit(directional, rules=RULES.without("load_zero")).inspect(V, V, W).term


@pytest.mark.parametrize("rule", ["subset_thunk", "fill_zero", "pick_drops", "choose_witness", "jvp_from_vjp"])
def test_a_thunk_is_refused_without_its_rule(rule):
    f = affine_with("vjp")
    with pytest.raises(sg.RuleError, match="test_witnesses.py"):
        sg.jvp(lambda x: f(x, (W, 0.4), 1.3)[0], (V,), (W,), rules=RULES.without(rule))


def test_a_witness_may_cover_some_results():
    def f(x):
        return x * x, 3.0 * x

    sg.derivative(of=f, results=0)(lambda x: (f(x), lambda ct: 7.0 * ct))
    assert slopes(lambda x: f(x)[0], 2.0) == (7.0, 7.0)
    assert slopes(lambda x: f(x)[1], 2.0) == (3.0, 3.0)


@pytest.mark.compiled
def test_a_witness_for_a_function_that_writes():
    def scale(u, k):
        u *= k
        return np.sum(u)

    @sg.derivative(of=scale, writes="u")
    def scale_vjp(u, k):
        before = u.copy()
        return scale(u, k), lambda ct: ((ct[0] + ct[1]) * k, np.sum((ct[0] + ct[1]) * before))

    def loss(u, k):
        total = 0.0
        for _ in range(3):
            total += scale(u[1:], k) * u[0]
        return total + np.sum(u * u)

    sg.check_grads(loss, (V, 1.1))
    assert "choose_witness" in sg.grad(loss).inspect(V, 1.1).explain()


def test_a_recursion_through_a_custom_derivative():
    def power(x, n, k):
        return 1.0 if n == 0 else k * x * power(x, n - 1, k)

    sg.derivative(of=power, wrt="x")(lambda x, n, k: (power(x, n, k), lambda ct: 7.0 * ct))
    assert slopes(power, 2.0, 3, 1.0) == (7.0, 7.0)
    assert slopes(power, 2.0, 3, 1.0, argnum=2) == (24.0, 24.0)


def test_a_custom_derivative_inside_try():
    def root(x):
        return math.sqrt(x)

    sg.derivative(of=root)(lambda x: (root(x), lambda ct: 7.0 * ct))

    def guarded(x):
        try:
            return root(x)
        except ValueError:
            return 3.0 * x

    assert slopes(guarded, 4.0) == (7.0, 7.0)
    assert slopes(guarded, -4.0) == (3.0, 3.0)


# ---- Function values


@sg.differentiable(wrt=("x", "w"))
def layer(x, w, scale):
    return np.tanh(x * w) * scale


def test_a_differentiable_function_has_its_original_and_its_maps():
    slope = 2.0 / np.cosh(V * W) ** 2

    def use(x, w):
        return layer.original(x, w, 2.0), layer.jvp(x, w, 2.0)[1](w, None), layer.vjp(x, w, scale=2.0)[1](x)

    for value, tangent, (by_x, by_w) in (use(V, W), sg.jit(use)(V, W)):
        np.testing.assert_allclose([value, tangent], [layer(V, W, 2.0), slope * W * W])
        np.testing.assert_allclose([by_x, by_w], [slope * V * W, slope * V * V])


def test_one_name_gives_a_bare_value():
    f = sg.differentiable(wrt="x")(lambda x, k: k * x * x)
    assert f.vjp(3.0, 2.0)[1](1.0) == f.jvp(3.0, 2.0)[1](1.0) == sg.jit(lambda x: f.vjp(x, 2.0)[1](1.0))(3.0) == 12.0


def test_function_values_are_made_passed_stored_and_chosen():
    def apply_all(functions, x):
        return sum(f(x) for f in functions)

    outside = sg.differentiable_function(math.floor, vjp=lambda x: (math.floor(x), lambda ct: ct))

    def f(x, k):
        inside = sg.differentiable_function(lambda y: k * y, jvp=lambda y: (k * y, lambda dy: 10.0 * dy))
        return apply_all([inside, np.exp if k > 1 else np.sin], x)

    assert slopes(f, 0.0, 2.0) == (11.0, 11.0)
    assert outside(2.5) == 2
    with pytest.raises(sg.NotDifferentiableError, match="what it captures.*\n.*\n.*stop_gradient"):
        sg.grad(f, 1)(0.5, 2.0)


def blur(x):
    y = 0.5 * x
    y[1:] += 0.25 * x[:-1]
    return y


def test_a_linear_function_is_differentiable_and_transposable():
    matrix = np.array([blur(row) for row in np.eye(3)]).T
    derived = sg.linear_function(blur)
    np.testing.assert_allclose(derived.transpose(W), matrix.T @ W)
    np.testing.assert_allclose(sg.jit(lambda w: derived.transpose(w))(W), matrix.T @ W)
    np.testing.assert_allclose(sg.linear_transpose(blur, V)(W), [matrix.T @ W])
    np.testing.assert_allclose(sg.jit(lambda w: sg.linear_transpose(blur, w)(w))(W), [matrix.T @ W])
    assert derived.original is blur
    sg.check_grads(lambda x: np.sum(derived(x) ** 3), (V,), order=2)


@pytest.mark.parametrize("rule", ["bent_by_function"])
def test_the_line_that_is_not_linear_is_named(rule):
    with pytest.raises(sg.NotDifferentiableError, match=r"\.py:2: "):
        sg.linear_transpose(program("x", "y = np.sin(x)\nreturn 2.0 * y + x"), 1.0)


def test_a_given_transpose_is_the_pullback_and_the_function_is_its_own_differential():
    def double(x):
        return 2.0 * x

    sg.transpose(of=double)(lambda ct: 7.0 * ct)
    assert slopes(double, 1.0) == (7.0, 2.0)
    value = sg.linear_function(lambda x: 2.0 * x, lambda ct: 7.0 * ct)
    assert slopes(value, 1.0) == (7.0, 2.0)
    assert sg.jit(lambda x: (value.original(x), value.transpose(x)))(1.0) == (2.0, 7.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x,
        lambda x: x + 1.0,
        lambda x: np.sin(x),
        lambda x: 1.0 / x,
        lambda x: x * np.sign(x),
        lambda x: x if x > 0 else 2.0 * x,
    ],
)
def test_a_function_that_is_not_linear_cannot_be_transposed(f):
    with pytest.raises(sg.NotDifferentiableError, match=r"test_witnesses.py:\d+.*linear"):
        sg.linear_transpose(f, 1.0)
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.grad(sg.linear_function(f, lambda ct: ct))(1.0)


@pytest.mark.parametrize(
    ("rule", "use"),
    [
        ("plain_to_linear", lambda f, g, x: sg.linear_function(lambda y: 2.0 * y)(x)),
        ("linear_to_differentiable", lambda f, g, x: g(x)),
        ("linear_to_plain", lambda f, g, x: g.original(x)),
        ("apply_transpose", lambda f, g, x: g.transpose(x)),
        ("plain_to_differentiable", lambda f, g, x: sg.differentiable_function(lambda y: 2.0 * y)(x)),
        ("differentiable_to_plain", lambda f, g, x: f.original(x)),
        ("apply_jvp", lambda f, g, x: f.jvp(x)[1](x)),
        ("apply_vjp", lambda f, g, x: f.vjp(x)[1](x)),
    ],
)
def test_each_conversion_and_builtin_is_a_rule(rule, use):
    g = sg.linear_function(lambda x: 2.0 * x, lambda ct: 2.0 * ct)
    f = sg.differentiable_function(g.original, lambda x: (2.0 * x, g.original), lambda x: (2.0 * x, g.original))
    assert sg.jit(use)(f, g, 3.0) == 6.0
    with pytest.raises(sg.RuleError):
        sg.jit(use, rules=RULES.without(rule))(f, g, 3.0)


def test_linearize_goes_through_a_loop_and_can_be_called_again():
    def f(x):
        for _ in range(3):
            x = np.sin(x) * x
        return x

    value, differential = sg.linearize(f, V)
    np.testing.assert_allclose(value, f(V))
    for direction in (V, W):
        np.testing.assert_allclose(
            differential(direction), (f(V + 1e-6 * direction) - f(V - 1e-6 * direction)) / 2e-6, rtol=1e-6
        )


# ---- Opaque functions


@pytest.mark.compiled
def test_a_cfunc_takes_part_once_it_has_a_derivative():
    @numba.cfunc("float64(float64, float64)")
    def cube(x, k):
        return k * x**3

    def f(x):
        return cube(x, 2.0) + x

    assert sg.jit(f)(2.0) == 18.0
    with pytest.raises(sg.NotDifferentiableError, match="body is not visible"):
        sg.grad(f)(2.0)
    sg.derivative(of=cube, wrt="x")(lambda x, k: (cube(x, k), lambda ct: 3.0 * k * x * x * ct))
    assert slopes(f, 2.0) == (25.0, 25.0)


def test_an_opaque_python_function_is_called_back_and_may_raise():
    table = {1.0: 5.0}
    lookup = sg.opaque(lambda x: table[x])
    sg.derivative(of=lookup)(lambda x: (lookup(x), lambda ct: 7.0 * ct))
    assert sg.value_and_grad(lambda x: lookup(x) if x > 0 else x)(1.0) == (5.0, 7.0)
    assert sg.value_and_grad(lambda x: lookup(x) if x > 0 else x)(-1.0) == (-1.0, 1.0)
    with pytest.raises(KeyError):
        sg.jit(lookup)(2.0)
    assert sg.jit(lambda x: V[rank(x)])(1.7) == V[1]


rank = sg.opaque(lambda x: int(x), returns=int)


# ---- Methods


class Potential(Protocol):
    @sg.differentiable(wrt="r")
    def energy(self, r): ...


@dataclass
class Spring(Potential):
    k: float

    @sg.differentiable(wrt=("self", "r"))
    def energy(self, r):
        return self.k * r * r

    @sg.derivative(of=energy, wrt=("self", "r"))
    def energy_vjp(self, r):
        return self.energy(r), lambda ct: (Spring(70.0 * ct), 7.0 * ct)


class Inherits(Spring):
    pass


class Overrides(Spring):
    @sg.differentiable(wrt=("self", "r"))
    def energy(self, r):
        return super().energy(r) + r


class Drops(Spring):
    @sg.differentiable(wrt="r")
    def energy(self, r):
        return r


def test_derivative_slots_are_inherited_and_overridden_also_for_a_receiver_chosen_at_run_time():
    def f(r, k, which):
        well = Inherits(k) if which == 0 else Overrides(k)
        return well.energy(r)

    assert [slopes(f, 2.0, 1.0, which) for which in (0, 1)] == [(7.0, 7.0), (8.0, 8.0)]
    assert sg.grad(Spring.energy)(Spring(1.0), 2.0) == Spring(70.0)
    assert Spring(1.0).energy.vjp(2.0)[1](1.0) == (Spring(70.0), 7.0)


def test_an_override_may_not_drop_a_differentiable_parameter():
    with pytest.raises(sg.NotDifferentiableError, match=r"Drops.energy.*Spring.energy.*`self`"):
        sg.grad(lambda r: Drops(1.0).energy(r))(2.0)


# ---- Diagnostics


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (lambda x, y: x, r"must return \(value, pullback\)"),
        (lambda x, y: (np.sum(x), lambda ct: (x, y)), "another type"),
        (lambda x, y: (x * y, lambda ct: (ct, ct, ct)), "must have the entries"),
        (lambda x, y: (x * y, lambda ct: (ct, ct)), "axes"),
        (lambda x: (x, lambda ct: (ct, 1.0)), "argument"),
    ],
)
def test_a_custom_derivative_of_the_wrong_type_is_refused_when_it_is_needed(entry, cause):
    def f(x, y):
        return x * y

    sg.derivative(of=f)(entry)
    np.testing.assert_array_equal(sg.jit(f)(V, 2.0), 2.0 * V)
    with pytest.raises(sg.NotDifferentiableError, match=rf"test_witnesses.py:\d+.*{cause}"):
        sg.grad(lambda x: np.sum(f(x, 2.0)))(V)


def test_a_pullback_of_the_wrong_shape_raises_at_its_line():
    def f(x):
        return np.sum(x)

    sg.derivative(of=f)(lambda x: (f(x), lambda ct: np.full(len(x) + int(ct), ct)))
    with pytest.raises(ValueError, match="pullback's result.*shape") as raised:
        sg.grad(lambda x: sum(f(x * k) for k in range(len(x))))(V)
    assert "test_witnesses.py" in raised.value.__notes__[0]


def test_a_differential_that_is_not_linear_cannot_serve_reverse_mode():
    def f(x):
        return x

    sg.derivative(of=f, kind="jvp")(lambda x: (x, lambda dx: dx * dx))
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.grad(f)(1.0)


def test_an_active_argument_outside_a_function_values_parameters_is_refused():
    f = sg.differentiable_function(lambda x, k: k * x, wrt="x")
    assert slopes(f, 1.0, 3.0) == (3.0, 3.0)
    with pytest.raises(sg.NotDifferentiableError, match=r"test_witnesses.py:\d+.*`k`.*\n.*\n.*stop_gradient"):
        sg.grad(lambda k: f(1.0, k))(3.0)


def test_a_mistyped_parameter_is_named_at_registration():
    with pytest.raises(TypeError, match="did you mean `scale`"):
        sg.derivative(of=affine, wrt="scael")(affine)


def test_a_pullback_that_iterates_to_a_tolerance_serves_forward_mode():
    def solve(a, b, tol):
        x = np.zeros_like(b)
        while np.sum((b - a @ x) ** 2) > tol:
            x = x + 0.4 * (b - a @ x)
        return x

    @sg.derivative(of=solve, wrt=("a", "b"))
    def solve_vjp(a, b, tol):
        x = solve(a, b, tol)

        def pullback(ct):
            db = solve(a.T, ct, tol)
            return -np.outer(db, x), db

        return x, pullback

    a = 2.0 * np.eye(3) + 0.3 * np.outer(V, W)
    tangent = sg.jvp(lambda a, b: solve(a, b, 1e-28), (a, V), (a.T, W))[1]
    np.testing.assert_allclose(tangent, np.linalg.solve(a, W - a.T @ np.linalg.solve(a, V)), rtol=1e-9)


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_an_int_may_stand_for_a_parameter_of_a_witness(kind):
    assert slopes(marked(("a", "b"), 7.0, kind), 1.0, 2, 3.0) == (7.0, 7.0)


def test_linear_maps_are_transformed_in_their_turn():
    point = V.copy()
    differential = sg.linearize(lambda x: blur(np.sin(x)), point)[1]
    point[:] = 0.0
    transposed = sg.linear_transpose(differential, V)
    np.testing.assert_allclose(transposed(W), sg.vjp(lambda x: blur(np.sin(x)), V)[1](W))
    np.testing.assert_allclose(sg.jit(lambda v: 2.0 * differential(v))(W), 2.0 * blur(np.cos(V) * W))
    np.testing.assert_allclose(sg.linear_transpose(transposed, W)((V,))[0], differential(V))


def test_a_bare_declaration_does_not_hide_a_custom_derivative():
    f = sg.differentiable(lambda x: x * x)
    sg.derivative(of=f, wrt="x")(lambda x: (f(x), lambda ct: 7.0 * ct))
    assert slopes(f, 1.0) == (7.0, 7.0)


def test_two_functions_of_one_code_keep_their_own_derivatives():
    def make():
        return lambda x: x * x

    plain, custom = make(), make()
    sg.derivative(of=custom)(lambda x: (x * x, lambda ct: 7.0 * ct))
    slope = sg.grad(lambda x, g: g(x))
    assert [slope(1.0, g) for g in (plain, plain, custom)] == [2.0, 2.0, 7.0]


def test_a_write_that_a_custom_derivative_would_hide_is_refused():
    shared = V.copy()

    def f(u):
        u[0] = 5.0
        return shared[0], u

    sg.derivative(of=f)(lambda u: (f(u), lambda ct: ct[1]))
    with pytest.raises(sg.UnsupportedError, match="reaches in two ways"):
        sg.jit(f)(shared)


def test_a_differential_that_calls_its_own_function_serves_reverse_mode():
    def divide(a, t):
        return t / a

    @sg.derivative(of=divide, kind="jvp")
    def divide_jvp(a, t):
        y = divide(a, t)
        return y, lambda da, dt: divide(a, dt - da * y)

    sg.check_grads(lambda a, t: divide(a, t) ** 2, (1.5, 0.7), order=2)


def test_a_witness_takes_an_optional_that_the_run_decides():
    def step(x, state=None):
        return x * x + (0.0 if state is None else state)

    sg.derivative(of=step)(lambda x, s: (step(x, s), lambda ct: (7.0 * ct, None if s is None else ct)))

    def total(xs):
        state = None
        for x in xs:
            state = step(x, state)
        return state

    np.testing.assert_array_equal(sg.grad(total)(V), [7.0] * 3)


def test_a_fall_back_to_the_body_is_explained():
    explained = sg.grad(marked(("a",), 7.0), 1).inspect(1.0, 2.0, 3.0).explain()
    assert "no custom derivative covers `b`: the body is used" in explained
