"""Random generators: the same stream as NumPy's, advanced once."""

import random

import numpy as np
import pytest
from numpy.random import default_rng, rand
from support.against_python import assert_not_compiled
from support.releases import skip_if_unmended

import satgrad as sg

P = np.array([0.3, 1.2])
SHARED = default_rng(0)


def agrees(f, *args, transformed=None):
    ours, theirs = default_rng(7), default_rng(7)
    got, wanted = (transformed or sg.jit(f, optimize=False))(*args, ours), f(*args, theirs)
    assert ours.bit_generator.state == theirs.bit_generator.state
    for a, b in zip(got, wanted, strict=True):
        assert np.asarray(a).dtype == np.asarray(b).dtype
        np.testing.assert_allclose(a, b, rtol=1e-12, strict=True)


def shuffled(rng):
    rows, items = np.arange(12.0).reshape(6, 2), [1.0, 2.0, 3.0]
    rng.shuffle(rows)
    rng.shuffle(items)
    return rows, items, rng.permutation(9)


DRAWS = {
    "random": lambda r: (r.random(), r.random((2, 3)), r.random(3, np.float32), r.random(out=np.zeros(2)), r.random(0)),
    "uniform": lambda r: (r.uniform(), r.uniform(-1, P), r.uniform(P, 5.0, size=(3, 2))),
    "exponential": lambda r: (r.exponential(2.0, 300), r.rayleigh(P), r.weibull(1.5), r.pareto(3)),
    "location": lambda r: (r.laplace(1, P), r.logistic(size=3), r.gumbel(P, 2), r.triangular(0, 1, 3, 9)),
    "single": lambda r: (r.standard_normal(9, np.float32), r.standard_exponential(9, np.float32)),
    "gamma": lambda r: (r.gamma([0.4, 1.0, 3.0], 2.0, (9, 3)),),
    "beta": lambda r: (r.beta([0.4, 2.0], [0.7, 3.0], (9, 2)),),
    "tiny shapes": lambda r: (r.beta([1e-3, 1e-3, 1e-20, 1e-200, np.nan], [1e-3, 0.5, 1e-20, 3e-200, 2], (20, 5)),),
    "rare events": lambda r: (r.geometric([1e-19, 1e-300], (9, 2)),),
    "rare successes": lambda r: (r.binomial(10**18, 1e-17, 9),),
    "student": lambda r: (r.standard_t(4, 5), r.chisquare(3.0, 5), r.standard_cauchy(), r.lognormal(0, P)),
    "counts": lambda r: (r.poisson([0, 3.0, 40.0], (9, 3)), r.geometric([0.1, 0.6], (9, 2))),
    "binomial": lambda r: (r.binomial([0, 9, 9, 500, 500], [0.5, 0.2, 0.9, 0.3, 0.8], (20, 5)),),
    "binomial's last test": lambda r: (r.binomial(200, 0.5, 8000),),
    "integers": lambda r: (r.integers(5), r.integers(-3, [-2, 9, 2**32 - 3, 3 * 2**30, 3 * 2**61], (20, 5))),
    "widths": lambda r: (r.integers(1, 6, 5, np.int32, endpoint=True), r.integers(9, dtype=np.uint32)),
    "shuffle": shuffled,
    "choice": lambda r: (r.choice(P), r.choice(9, (2, 2)), r.choice(P, 9, p=[0.2, 0.8])),
    "distinct": lambda r: (r.choice(20, 15, replace=False), r.choice(10001, 300, replace=False)),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.sweep
def test_draws(name):
    skip_if_unmended(name)
    agrees(DRAWS[name])


@pytest.mark.compiled
def test_long_runs_reach_the_tails():
    def f(n, rng):
        counts = rng.binomial([70, 200, 10**4, 10**12], [0.45, 0.5, 0.99, 1e-9], (n, 4))
        return rng.normal(size=n), rng.exponential(size=n), rng.integers(2**62 + 2**61, size=n), counts

    agrees(f, 100_000, transformed=sg.jit(f))


def walk(p, rng):
    x = 0.0
    for _ in range(5):
        x = np.sin(x) + rng.uniform(p[0], p[1])
    return x


def slopes(f):
    return np.array([f(P + h, default_rng(7)) - f(P - h, default_rng(7)) for h in 1e-6 * np.eye(2)]) / 2e-6


def twice(p, rng):
    _, pullback = sg.vjp(walk, p, rng)
    return pullback(0.5)[0] + pullback(0.5)[0]


DERIVATIVES = {
    "grad": sg.grad(walk),
    "jacfwd": sg.jacfwd(walk),
    "vjp": twice,
    "linearize": lambda p, rng: [*map(sg.linearize(lambda p: walk(p, rng), p)[1], np.eye(2))],
    "inner vjp": sg.jit(twice),
    "method": lambda p, rng: sg.grad(lambda p: walk(p, rng))(p),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_a_derivative_advances_the_stream_once(name):
    ours, theirs = default_rng(7), default_rng(7)
    assert DERIVATIVES[name](P, ours) == pytest.approx(slopes(walk))
    walk(P, theirs)
    assert ours.random() == theirs.random()


def test_a_normal_draw_has_slopes_by_its_parameters():
    slopes = sg.grad(lambda p, rng: rng.normal(p[0], p[1]))(P, default_rng(7))
    assert slopes == pytest.approx([1, default_rng(7).normal()])


def test_recursion_draws_again_what_it_drew():
    def f(p, rng, depth=3):
        return p[0] if depth == 0 else f(p, rng, depth - 1) * rng.uniform(0, p[1]) + rng.random()

    assert sg.grad(f)(P, default_rng(7)) == pytest.approx(slopes(f))


def test_each_item_of_a_batch_draws_in_turn():
    assert sg.vmap(lambda x, rng: x + rng.random(), (0, None))(P, default_rng(7)) == pytest.approx(
        P + default_rng(7).random(2)
    )


def test_one_generator_reached_in_several_ways():
    class Model:
        def __init__(self):
            self.rng, self.calls = SHARED, 0

    def f(model, draw):
        model.calls += 1
        return [SHARED.random(), model.rng.random(), draw()]

    SHARED.bit_generator.state, model = default_rng(1).bit_generator.state, Model()
    assert sg.jit(f)(model, SHARED.random) + sg.jit(f)(model, SHARED.random) == default_rng(1).random(6).tolist()
    assert model.rng is SHARED


def test_seeding_inside():
    def f(seed):
        rng = default_rng(seed)
        return np.random.default_rng(2**70).random(), sg.grad(lambda x: x * rng.random())(1.0), rng.random(), rng

    for seed in (0, 42, 2**40 + 1):
        *numbers, rng = sg.jit(f)(seed)
        assert [*numbers, rng.random()] == [default_rng(2**70).random(), *default_rng(seed).random(3)]


@pytest.mark.parametrize(
    "f", [lambda r: r.normal(0, -P), lambda r: r.integers(3, 3), lambda r: r.uniform(P, 2, 3), lambda r: r.random(-1)]
)
def test_bad_parameters_raise(f):
    for function in (f, sg.jit(f)):
        with pytest.raises(ValueError) as caught:
            function(default_rng(0))
        assert not isinstance(caught.value, sg.CompileError)


@pytest.mark.parametrize(
    ("f", "rng", "remedy"),
    [
        (lambda r: np.random.normal(), None, "default_rng"),
        (lambda r: np.random.seed(0), None, "default_rng"),
        (lambda r: rand(), None, "default_rng"),
        (lambda r: random.random(), None, "default_rng"),
        (lambda r: default_rng().random() < 1, None, "seed"),
        (lambda r: r.rand(), np.random.RandomState(0), "default_rng"),
        (lambda r: r.random(), np.random.Generator(np.random.Philox(0)), "default_rng"),
        (lambda r: r.vonmises(0, 1), SHARED, "vonmises"),
        (lambda r: r.integers(3, dtype=np.int8), SHARED, "astype"),
    ],
)
def test_refusals(f, rng, remedy):
    assert __file__ in str(assert_not_compiled(f, rng, cause=remedy))


def test_no_biased_slope_through_rejection():
    with pytest.raises(sg.NotDifferentiableError, match="rejection"):
        sg.grad(lambda shape, rng: rng.gamma(shape))(2.0, default_rng(0))
