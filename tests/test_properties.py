"""What must hold of every program. SATGRAD_EXAMPLES=20 runs twenty times as many."""

import copy
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from programs import load, programs

import satgrad as sg
from satgrad.dispatch import dispatcher
from satgrad.options import complete
from satgrad.terms.interpret import interpret

EFFORT = float(os.environ.get("SATGRAD_EXAMPLES", "1"))
POINTS = 4
REALS = (0, 1, 2, 3)  # The arguments that have a gradient.
WRITES = ("x", "y", "m")
ROUNDING, DIFFERENCING = 1e-9, 1e-6


def for_programs(count, size=6):
    configured = settings(
        max_examples=max(1, round(count * EFFORT)),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: configured(given(programs(size))(test))


def flat(value):
    if isinstance(value, tuple | list):
        return np.concatenate([np.zeros(0), *(flat(item) for item in value if item is not None)])
    return np.ravel(value).astype(float)


def assert_close(actual, expected, tolerance=ROUNDING):
    actual, expected = flat(actual), flat(expected)
    assert actual.shape == expected.shape
    scale = 1 + np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def with_writes(function, point):
    """What a function gives, and what it leaves in its arguments."""
    point = copy.deepcopy(point)
    return function(*point), *point[:3]


def random_like(value, random):
    if isinstance(value, tuple):
        return tuple(random_like(item, random) for item in value)
    return random.normal(size=value.shape) if isinstance(value, np.ndarray) else random.normal()


def moved(point, direction, step):
    return (*(point[k] + step * direction[k] for k in REALS), *point[4:])


def slope(function, point, direction):
    """By finite differences, or None if those disagree among themselves, as they do beside a kink."""

    def at(step):
        return flat(function(*moved(point, direction, step)))

    h, here = 1e-6, at(0.0)
    right, left = ((4 * at(step) - at(2 * step) - 3 * here) / (2 * step) for step in (h, -h))
    central = (at(3 * h) - at(-3 * h)) / (6 * h)
    spread = max(np.abs(right - central).max(), np.abs(left - central).max())
    return central if spread < 0.1 * DIFFERENCING * (1 + np.abs(central).max()) else None


def usable_points(program, plain, compiled):
    """The points at which plain Python gives moderate numbers. Where it raises, so must the compiled function."""
    for point in program.points(POINTS):
        try:
            with np.errstate(all="ignore"):
                result = with_writes(plain, point)
        except (IndexError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                with_writes(compiled, point)
        except (OverflowError, ValueError):  # From `math`, once the numbers have blown up.
            pass
        else:
            if np.abs(flat(result)).max() < 1e4:
                yield point


def check_value(program, **options):
    f = load(program.source)["f"]
    compiled = sg.jit(f, **options)
    for point in usable_points(program, f, compiled):
        assert_close(with_writes(compiled, point), with_writes(f, point))


def check_awkward_arguments(program):
    """One array given twice, strided and Fortran-ordered arrays, and arrays that may be empty."""
    f = load(program.source)["f"]
    compiled = sg.jit(f)

    def outcome(function, x, _, m, s, p, c):
        n = len(x) - 1
        x, m = np.repeat(x[:n], 2)[::-2], np.array(m[:n, :n], order="F")
        try:
            with np.errstate(all="ignore"):
                return function(x, x, m, s, p[:n] % max(n, 1), c), x, m
        except (IndexError, ZeroDivisionError, ValueError, OverflowError) as error:
            return type(error)

    for point in program.points(POINTS):
        expected, found = outcome(f, *point), outcome(compiled, *point)
        if isinstance(expected, type):
            assert found is expected
        elif np.abs(flat(expected)).max() < 1e4:
            assert_close(found, expected)


def check_gradient(program, argnums=REALS, **options):
    loss, random = load(program.source)["loss"], np.random.default_rng(0)
    compiled = sg.value_and_grad(loss, argnums, **options)
    for point in usable_points(program, loss, compiled):
        (value, gradient), *after = with_writes(compiled, point)
        np.testing.assert_array_equal(flat(after), flat(point[:3]))
        assert_close(value, with_writes(loss, point)[0])
        for k, part in zip(argnums, gradient):
            assert np.shape(part) == np.shape(point[k])
            direction = [random_like(point[k], random) if other == k else 0.0 for other in REALS]
            if (expected := slope(loss, point, direction)) is not None:
                assert_close(flat(part) @ flat(direction[k]), expected, DIFFERENCING)


def check_transpose(program, **options):
    f, random = load(program.source)["f"], np.random.default_rng(0)
    for point in usable_points(program, f, lambda *args: sg.vjp(f, *args, writes=WRITES, **options)):
        v = random_like(point[:4], random)
        value, tangent = sg.jvp(f, point, (*v, None, None), writes=WRITES, **options)
        same_value, pullback = sg.vjp(f, *point, writes=WRITES, **options)
        assert_close(value, with_writes(f, point))
        assert_close(same_value, value)
        if (expected := slope(lambda *point: with_writes(f, point), point, v)) is not None:
            assert_close(tangent, expected, DIFFERENCING)
        for _ in range(2):  # A pullback must not use up what it was left.
            w = random_like(value, random)
            assert_close(flat(v) @ flat(pullback(w)), flat(tangent) @ flat(w))


def check_optimisation(program, math="rounding"):
    loss = load(program.source)["loss"]
    plain, optimised = sg.value_and_grad(loss, REALS, optimize=False), sg.value_and_grad(loss, REALS, math=math)
    for point in usable_points(program, loss, plain):
        assert_close(optimised(*point), plain(*point))


def check_interpreter(program):
    namespace = load(program.source)
    for compiled in sg.jit(namespace["f"]), sg.value_and_grad(namespace["loss"], REALS):
        for point in usable_points(program, namespace["f"], compiled):
            found, inputs = dispatcher(complete({})).find(compiled, copy.deepcopy(point), {})
            pipeline, traced = found.pipeline, found.trace
            functions = [pipeline.term, pipeline._resolver.body(traced.function, is_final=True)]
            if compiled.transformation.kind == "jit":  # The traced function of a gradient has no meaning yet.
                functions.append(traced.function)
            meanings = [interpret(f, inputs.leaves, pipeline.engine.primitives, traced.faults) for f in functions]
            generated = found.first(inputs.leaves)[: traced.result_count]
            for meaning in meanings:
                assert_close(generated, meaning)


SECOND_ORDER = """
import satgrad as sg


def along(x, y, m, s, p, c, v):
    dx, dy, dm, ds = sg.grad(loss, (0, 1, 2, 3))(x, y, m, s, p, c)
    return dx @ v[0] + dy @ v[1] + (dm * v[2]).sum() + ds * v[3]


def tangent(x, y, m, s, p, c, v):
    return sg.jvp(loss, (x, y, m, s, p, c), (v[0], v[1], v[2], v[3], None, None))[1]
"""


def check_second_order(program):
    namespace, random = load(program.source + SECOND_ORDER), np.random.default_rng(0)
    gradient = sg.grad(namespace["loss"], REALS)
    for point in usable_points(program, namespace["loss"], gradient):
        u, v = random_like((point[:4], point[:4]), random)
        forward_over_reverse = sg.jvp(gradient, point, (*v, None, None))[1]
        assert_close(sg.grad(namespace["along"], REALS)(*point, v), forward_over_reverse)
        assert_close(sg.grad(namespace["tangent"], REALS)(*point, v), forward_over_reverse)
        forward_over_forward = sg.jvp(namespace["tangent"], (*point, v), (*u, None, None, None))[1]
        assert_close(forward_over_forward, flat(u) @ flat(forward_over_reverse))
        if (expected := slope(gradient, point, v)) is not None:
            assert_close(forward_over_reverse, expected, DIFFERENCING)


def as_matrix(blocks, rows, columns):
    def band(row, parts):
        return [np.reshape(part, (np.size(row), np.size(column))) for part, column in zip(parts, columns)]

    return np.block(list(map(band, rows, blocks)))


def check_jacobians(program):
    f, random = load(program.source)["f"], np.random.default_rng(0)
    forward, reverse = sg.jacfwd(f, REALS), sg.jacrev(f, REALS)
    for point in usable_points(program, f, forward):
        v = random_like(point[:4], random)
        value, tangent = sg.jvp(f, point, (*v, None, None))
        assert_close(as_matrix(forward(*point), value, v) @ flat(v), tangent)
        assert_close(reverse(*point), forward(*point))


def check_hessian(program):
    loss, random = load(program.source)["loss"], np.random.default_rng(0)
    outer, inner = ((sg.jacfwd, sg.jacrev)[bit] for bit in divmod(program.seed % 4, 2))
    hessian = outer(inner(loss, REALS), REALS)
    for point in usable_points(program, loss, hessian):
        v = random_like(point[:4], random)
        assert_close(as_matrix(hessian(*point), v, v) @ flat(v), sg.hvp(loss, REALS)(v, *point))


@for_programs(40)
def test_value_and_writes_are_plain_pythons(program):
    check_value(program)


@for_programs(10)
def test_value_with_awkward_arguments(program):
    check_awkward_arguments(program)


@for_programs(25)
def test_gradient_matches_finite_differences(program):
    check_gradient(program)


@for_programs(10)
def test_gradient_by_one_argument_with_the_others_inactive(program):
    check_gradient(program, (program.seed % 4,), math="exact")


@for_programs(10)
def test_reverse_mode_is_the_transpose_of_forward_mode(program):
    check_transpose(program)


@for_programs(8)
def test_optimised_term_agrees_with_unoptimised(program):
    check_optimisation(program, ("rounding", "algebra")[program.seed % 2])


@for_programs(8)
def test_generated_code_agrees_with_interpreter(program):
    check_interpreter(program)


@for_programs(4, size=3)
def test_second_derivatives_agree_in_every_order(program):
    check_second_order(program)


@for_programs(8)
def test_jacobians_agree_with_single_directions(program):
    check_jacobians(program)


@for_programs(4, size=3)
def test_hessians_agree_with_single_directions(program):
    check_hessian(program)


@pytest.mark.compiled
@for_programs(3, size=4)
def test_through_numba(program):
    check_value(program)
    check_gradient(program)
