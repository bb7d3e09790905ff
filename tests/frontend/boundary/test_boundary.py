"""What crosses a kernel's edge: writes, views and the identity of objects. Plain Python is the oracle."""

import copy
import functools
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support.against_python import assert_agrees, assert_not_compiled
from support.oracles import program

import satgrad as sg
from satgrad.driver import dispatch

X = np.array([0.5, -1.5, 2.0])
TALLY = np.zeros(1)
LOG = []
ORIGIN = SimpleNamespace(x=0.0)


def flattened(value):
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state["state"]["state"] % 2**40]
    if isinstance(value, dict) or hasattr(value, "__dict__"):
        items = value if isinstance(value, dict) else vars(value)
        return [*items, *flattened(list(items.values()))]
    if isinstance(value, list | tuple | np.ndarray):
        return [len(value), *(number for item in value for number in flattened(item))]
    return [value]


def assert_same(got, wanted):
    assert flattened(got) == [x if isinstance(x, str) else pytest.approx(x) for x in flattened(wanted)]


# ---- Writes under a derivative


class Filter:
    def __init__(self):
        self.memory, self.calls, self.seen = np.ones(3), 0, []

    def loss(self, x):
        self.memory *= 0.5
        self.memory += x
        self.calls += 1
        self.seen.append(x[0])
        TALLY[0] += 1
        return np.sum(self.memory**3)

    def vector(self, x):
        return self.loss(x) * x


SLOPE, CURVATURE = 3 * (X + 0.5) ** 2, np.diag(6 * (X + 0.5))
JACOBIAN = np.outer(X, SLOPE) + np.sum((X + 0.5) ** 3) * np.eye(3)
ONCE = {
    "grad": (lambda s: sg.grad(s.loss)(X), SLOPE),
    "jvp": (lambda s: sg.jvp(s.loss, (X,), (X,))[1], SLOPE @ X),
    "vjp": (lambda s: [(back := sg.vjp(s.loss, X)[1])(1.0), back(1.0)][1][0], SLOPE),
    "linearize": (lambda s: [(push := sg.linearize(s.loss, X)[1])(X), push(X)][1], SLOPE @ X),
    "jacobian": (lambda s: sg.jacobian(s.vector)(X), JACOBIAN),
    "hessian": (lambda s: sg.hessian(s.loss)(X), CURVATURE),
    "hvp": (lambda s: sg.hvp(s.loss)(X, X), CURVATURE @ X),
}
FROM_PYTHON = {
    "sparse_hessian": (lambda s: sg.sparse_hessian(s.loss)(X).toarray(), CURVATURE),
    "check_grads": (lambda s: sg.check_grads(s.loss, (X,)) or 0.0, 0.0),
}


def assert_written_once(use, wanted):
    model, plain, before = Filter(), Filter(), TALLY[0]
    np.testing.assert_allclose(use(model), wanted)
    assert TALLY[0] == before + 1
    plain.loss(X)
    assert_same(model, plain)


@pytest.mark.parametrize("name", ONCE | FROM_PYTHON)
def test_a_derivative_writes_once(name):
    assert_written_once(*(ONCE | FROM_PYTHON)[name])


@pytest.mark.sweep
@pytest.mark.parametrize("name", ONCE)
def test_a_derivative_in_compiled_code_writes_once(name):
    assert_written_once(sg.jit(ONCE[name][0]), ONCE[name][1])


def test_a_pullback_that_goes_into_compiled_code_does_not_write_again():
    memory, use = np.ones(1), sg.jit(lambda back: back(1.0)[0])

    def loss(x):
        memory[0] *= x
        return memory[0] * x

    assert (use(sg.vjp(loss, 3.0)[1]), memory[0]) == (6.0, 3.0)
    back, tally = sg.vjp((state := Filter()).loss, X)[1], TALLY[0]
    assert_same((use(back), state.calls, TALLY[0]), (SLOPE, 1, tally))


def test_an_outer_derivative_follows_what_an_inner_one_wrote():
    def outer(a):
        kept = 0.0

        def inner(x):
            nonlocal kept
            for _ in sg.checkpoint(range(3), 2):
                kept += a * x
            return x * kept

        return sg.grad(inner)(a) + kept

    assert sg.value_and_grad(outer)(2.0) == (36.0, 36.0)  # It is 9 a².


def test_a_history_that_grows_needs_no_new_kernel(monkeypatch):
    traces, trace = [], dispatch.trace
    monkeypatch.setattr(dispatch, "trace", lambda *args: traces.append(args) or trace(*args))
    path, counts = [first := X.copy()], []

    def loss(x):
        path.append(2 * x)
        return x @ x

    for k in range(3):
        sg.grad(loss)(k * X)
    assert len(traces) == 1 and path[0] is first
    assert_same(path, [X, 0 * X, 2 * X, 4 * X])
    count = sg.jit(lambda: counts.append(len(counts)))
    assert [count(), count(), counts] == [None, None, [0, 1]]


def test_only_a_solvers_own_calls_of_its_residual_write():
    state = SimpleNamespace(calls=0, scratch=np.zeros(1))

    def gap(x, a):
        state.calls += 1
        TALLY[0] += 1
        state.scratch[0] = x * x
        return state.scratch[0] - a

    def newton(a):
        x = 1.0
        for _ in range(8):
            x -= gap(x, a) / (2 * x)
        return x

    before = TALLY[0]
    assert_same([sg.grad(sg.implicit(newton, gap))(4.0), state.calls, TALLY[0] - before], [0.25, 8, 8])


def test_a_changed_global_does_not_displace_a_custom_derivative():
    steep = sg.differentiable_function(lambda x: x + ORIGIN.x, vjp=lambda x: (x + ORIGIN.x, lambda c: 7 * c))

    def f(x):
        LOG.append(x)
        ORIGIN.x = 1.0
        return steep(x)

    assert (sg.value_and_grad(f)(2.0), LOG[-1]) == ((3.0, 7.0), 2.0)


def test_a_decorated_method_writes_to_self_but_not_to_its_arguments():
    class Counter:
        calls = 0

        @functools.partial(sg.grad, argnums=1)
        def slope(self, x, scratch):
            self.calls += 1
            scratch[0] = x * x
            return scratch[0]

    counter, scratch = Counter(), np.zeros(1)
    assert (counter.slope(3.0, scratch), sg.jit(lambda c: c.slope(4.0, scratch))(counter)) == (6.0, 8.0)
    assert (counter.calls, scratch[0]) == (2, 0.0)


def test_a_derivative_stores_its_very_argument_and_leaves_other_fields_alone():
    state = SimpleNamespace(tags={"a"}, handle=object(), scale=np.array(2.0))
    before = dict(vars(state))

    def loss(x):
        state.last = x
        return x @ x * state.scale, x[1:]

    _, tail = sg.grad(loss, has_aux=True)(X)
    assert state.last is X and np.shares_memory(tail, X)
    assert all(getattr(state, name) is value for name, value in before.items())


def test_a_write_that_can_be_neither_made_nor_left_out_is_refused():
    state = SimpleNamespace()

    def scribble(x, scratch):
        scratch[0] = x
        return TALLY[0]

    def keep(x):
        x *= 2
        state.last = x
        return x[0]

    def counted(x):
        TALLY[0] += 1
        return x, lambda c: c

    with pytest.raises(sg.UnsupportedError, match="also in its `self`, its captures or a global"):
        sg.grad(scribble)(1.0, TALLY)
    with pytest.raises(sg.UnsupportedError, match="stores an argument that it also changes"):
        sg.grad(keep)(X)
    with pytest.raises(sg.UnsupportedError, match="may run any number of times"):
        sg.grad(sg.differentiable_function(lambda x: x, vjp=counted))(1.0)


def test_vmap_writes_as_a_loop_does():
    def step(row, total):
        total += row
        row *= 2
        LOG.append(total[0])
        return total[1]

    LOG.clear()
    rows, total = np.arange(6.0).reshape(3, 2), np.zeros(2)
    assert sg.vmap(step, (0, None))(rows, total).tolist() == [1, 4, 9]
    assert_same([rows, total, LOG], [[[0, 2], [4, 6], [8, 10]], [6, 9], [0, 2, 6]])


# ---- Failed calls


def simulation(length=3):
    return SimpleNamespace(
        t=0.0,
        u=np.zeros(length),
        narrow=np.zeros(2, np.float32),
        history=[],
        notes={"n": 0},
        rng=np.random.default_rng(0),
    )


def blows_up(s):
    for _ in range(10):
        s.t += s.rng.random()
        s.u += 1.0
        s.history.append(s.t)
        if s.u[0] > 2:
            s.notes["why"] = "too large"
            raise ValueError("blew up")
        s.narrow += 1.0
        s.notes["n"] += 1


def overwrites_later(s):
    s.u[0] = 1.0
    s.t = 1.0 / s.t
    s.u[0] = 2.0


def runs_off_the_end(s):
    for i in range(len(s.u)):
        s.u[i] = i + 1.0
        s.t = s.u[i + 1]


def always_raises(s):
    s.t = 1.0
    try:
        raise KeyError("no")
    finally:
        s.u[1] = 2.0


@pytest.mark.parametrize("f", [blows_up, overwrites_later, runs_off_the_end, always_raises])
def test_a_failed_call_has_made_the_writes_before_the_failure(f):
    got, wanted = simulation(), simulation()
    with pytest.raises(Exception) as plain:  # noqa: PT011
        f(wanted)
    with pytest.raises(plain.type):
        sg.jit(f)(got)
    assert_same(got, wanted)


def test_a_failure_under_transformations_keeps_the_writes_too(capsys):
    def loss(x):
        print("trying")
        state.t += x
        return x * state.u[int(x)]

    state = simulation()
    with pytest.raises(IndexError):
        sg.vmap(sg.grad(loss))(np.array([1.0, 5.0, 2.0]))
    with pytest.raises(IndexError):
        sg.vjp(loss, 7.0)
    assert state.t == 13.0
    assert capsys.readouterr().out == "trying\n" * 3


@pytest.mark.compiled
def test_a_failed_loop_on_threads_writes_nothing_after_the_failure():
    def scatter(out, x, places):
        for i in range(len(out)):
            out[i] = np.exp(np.sin(x[places[i]]))

    out, places = np.zeros(400_000), np.zeros(400_000, int)
    places[1000] = 3
    with pytest.raises(IndexError):
        sg.jit(scatter, parallel=True)(out, X, places)
    assert np.flatnonzero(out).tolist() == list(range(1000))


def test_a_warning_that_raises_is_a_failure_like_any_other():
    def f(u):
        for i in range(4):
            u[i] = 1.0
            warnings.warn("late" if i == 2 else "early", stacklevel=1)

    u = np.zeros(4)
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "late")
        with pytest.raises(UserWarning, match="late"):
            sg.jit(f)(u)
    assert u.tolist() == [1, 1, 1, 0]


def test_a_write_to_a_read_only_array_fails_in_its_turn():
    def f(free, locked):
        free[0] = 1.0
        locked[0] = 1.0
        free[1] = 1.0

    free = np.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        sg.jit(f)(free, np.broadcast_to(0.0, 2))
    assert free.tolist() == [1, 0]


def test_a_failure_that_python_does_not_have_undoes_the_call():
    def f(u, n):
        for i in range(100):
            u[0] = i
            n *= 3
        return n

    u = np.zeros(1)
    with pytest.raises(OverflowError, match="none of its writes"):
        sg.jit(f)(u, 1)
    assert u[0] == 0


# ---- Views


def swapped(a, n):
    old, new = a[0], a[1]
    for _ in range(n):
        old, new = new, old
    return old


def double_buffered(a, n):
    other = a + 1
    for _ in range(n):
        a, other = other, a
    return a, other[1:]


def views_of_a_new_array(a, n):
    b = (a * 2).astype(np.float32)
    return b[1:], b.T, b


VIEWS = [
    lambda a, n: (a[1:, ::-1], a[n - 1], a.T[::2], a[:, None, n], a[n:1], a[n:0:-1, -1]),
    lambda a, n: (a.reshape(2, -1)[1], a.ravel()[n:], a.T.ravel(), a[:, 0].ravel(), a[:, :2].reshape(3, 2, 1)),
    lambda a, n: (np.diagonal(a, 1), np.broadcast_to(a[:, :1], (2, 3, n)), sg.stop_gradient(a), a[[0, 1]]),
    lambda a, n: (np.ascontiguousarray(a.T), a.T.ravel().reshape(2, -1)[1], a[::2].reshape(2, 2, 2).T),
    swapped,
    double_buffered,
    lambda a, n: [a[i, i:] for i in range(n)] + [a[0] + 1],
    views_of_a_new_array,
]


def sharing(f, n):
    given = np.arange(12.0).reshape(3, 4)
    result = f(given, n)
    arrays = [given, *(result if isinstance(result, tuple | list) else [result])]
    pairs = [(np.shares_memory(a, b), a is b) for a, b in itertools.combinations(arrays, 2)]
    return [(a.tolist(), a.dtype, a.flags.writeable) for a in arrays], pairs


@pytest.mark.parametrize("f", VIEWS)
def test_results_share_memory_as_in_python(f):
    compiled = sg.jit(f)
    assert [sharing(compiled, n) for n in (2, 3, 2)] == [sharing(f, n) for n in (2, 3, 2)]


def test_a_stored_view_shares_memory():
    def prepare(s):
        s.u = np.zeros(4)
        s.inner, s.tail = s.u[1:-1], s.narrow[1:]

    sg.jit(prepare)(s := simulation())
    s.inner[:], s.tail[:] = 1.0, 2.0
    assert_same([s.u, s.narrow], [[0, 1, 1, 0], [0, 2]])


def test_stop_gradient_gives_the_same_memory():
    def through(x):
        sg.stop_gradient(x)[0] = 7.0
        return x[0]

    def follows(x):
        y = 2 * x
        held = sg.stop_gradient(y)
        y[0] = 5 * x[1]
        return held @ x

    assert sg.jit(through)(X.copy()) == 7.0
    assert_same(sg.value_and_grad(follows)(X), [follows(X), [-7.5, -3.0, 4.0]])
    with pytest.raises(sg.UnsupportedError, match="stop_gradient"):
        sg.grad(through)(X)


def element_views(x):
    first = x[..., 0]
    last = np.squeeze(x[2:], 0)
    total = np.array(0.0)
    x[0] = 3 * x[1]
    for v in x:
        last *= first
        total += v
    x[..., 0], x[..., 1] = x[..., 1], x[..., 0]
    return first + total + x[1] * x[2]


def test_an_array_with_no_axes_is_a_view_or_is_refused():
    def aliased(x):
        a = b = np.array(x)
        a += 1
        return b

    def doubled(x):
        x *= 2
        return x * x

    def through_a_view(x):
        a = np.zeros(())
        a.reshape(1)[0] = x
        return a

    def widened(x):
        x = np.asarray(x)
        x = np.atleast_1d(x)
        x[0] *= 2
        return x[0]

    assert_agrees(element_views, X)
    assert sg.grad(doubled)(np.array(1.0)) == 8.0
    for f in (aliased, doubled, through_a_view):
        assert_not_compiled(f, np.array(1.0), cause="no axes is changed in place")
    assert sg.grad(widened)(1.5) == 2
    assert sg.grad(lambda x: np.resize(x * x, ()))(1.5) == 3


def test_a_key_that_is_added_by_one_route_is_found_by_another():
    def f(x, inner, outer):
        inner["new"] = x
        return outer["inner"]["new"]

    inner = {}
    assert sg.jit(f)(2.0, inner, {"inner": inner}) == 2


def test_a_returned_view_of_a_dict_follows_it():
    table = {"a": 1.0}
    keys, items = sg.jit(lambda d: (d.keys(), d.items()))(table)
    table["b"] = 2.0
    assert (keys, list(items)) == ({"a", "b"}, [("a", 1.0), ("b", 2.0)])


# ---- Identity


@dataclass
class Body:
    x: float


def field(p, bodies):
    return sum((p.x - q.x + 1) ** 2 for q in bodies if q is not p)


def test_an_object_that_arrives_twice_is_itself():
    bodies, compiled = [Body(0.0), Body(1.0), Body(3.0)], sg.jit(field)
    for p in (Body(0.0), *bodies, Body(1.0)):
        assert compiled(p, bodies) == field(p, bodies)
    assert sg.value_and_grad(field)(bodies[0], bodies) == (4.0, Body(-4.0))
    is_origin = sg.jit(lambda p: p is ORIGIN)
    assert [is_origin(p) for p in (ORIGIN, copy.copy(ORIGIN))] == [True, False]


def test_a_write_shows_through_every_route():
    def push(p, q):
        p.x += 1.0
        return q.x + ORIGIN.x

    compiled, p = sg.jit(push), SimpleNamespace(x=0.0)
    ORIGIN.x = 0.0
    assert [compiled(p, p), compiled(p, ORIGIN), compiled(ORIGIN, ORIGIN), p.x, ORIGIN.x] == [1, 0, 2, 2, 1]


def test_results_are_the_objects_that_python_would_give():
    def choose(p, q):
        made, count = [p.x], 0

        def bump():
            nonlocal count
            count += 1

        return (p if p.x > q.x else q), made, made, ORIGIN, bump, lambda: count

    p, q = Body(1.0), Body(2.0)
    best, first, second, origin, bump, read = sg.jit(choose)(p, q)
    bump()
    assert best is q and first is second and origin is ORIGIN and read() == 1


def test_a_list_that_grows_keeps_the_callers_objects():
    def spawn(bodies, n):
        for i in range(n):
            bodies.append(Body(1.0 * i))

    bodies = [first := Body(5.0)]
    sg.jit(spawn)(bodies, 2)
    assert bodies[0] is first and bodies == [Body(5.0), Body(0.0), Body(1.0)]
    with pytest.raises(sg.UnsupportedError, match="copies of its own `Body` objects"):
        sg.jit(lambda bodies, n: [bodies[0] for _ in range(n)])(bodies, 2)


def test_a_cached_property_is_computed_once_and_kept():
    class Noisy:
        def __init__(self):
            self.rng, self.scale = np.random.default_rng(0), 1.0

        @functools.cached_property
        def noise(self):
            return self.scale * self.rng.normal(size=2)

    def use(model):
        total = 0.0
        for _ in range(3):
            model.noise[0] += 1.0
            model.scale += 1.0
            total += model.noise.sum()
        return total

    got, wanted = Noisy(), Noisy()
    assert_same([sg.jit(use)(got), got], [use(wanted), wanted])


@pytest.mark.compiled
def test_threads_take_turns_with_a_generator():
    @sg.jit
    def total(rng, n):
        t = 0.0
        for _ in range(n):
            t += rng.random()
        return t

    rng, n = np.random.default_rng(1), 300_000
    with ThreadPoolExecutor(4) as pool:
        totals = sorted(pool.map(lambda k: total(rng, n) if k % 3 else rng.random(n).sum(), range(12)))
    np.testing.assert_allclose(totals, np.sort(np.random.default_rng(1).random((12, n)).sum(axis=1)), rtol=1e-10)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2]])
def test_a_pullback_sees_that_a_large_global_has_changed(view):
    table, use = np.ones(40_000)[view], sg.jit(lambda back: back(1.0)[0])
    back = sg.vjp(program("x", "x * table[1]", table=table), 1.0)[1]
    assert use(back) == 1.0
    table[1] = 5.0
    assert back(1.0) == (1.0,) and use(back) == 1.0
