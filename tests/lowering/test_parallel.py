"""`parallel=True`: the same results and errors as a serial kernel, whichever thread takes a chunk."""

import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.oracles import assert_same, numbers, program

import satgrad as sg
from satgrad.passes.loops import gathers
from satgrad.runtime.system import chunks

X = numbers(11)


@pytest.fixture
def backwards(monkeypatch):
    """Cuts even short loops into chunks. While the list is not empty, they run last first."""
    flag = []
    monkeypatch.setattr(chunks, "LEAST_WORK", 0.0)
    monkeypatch.setattr(chunks, "MOST_CHUNKS", 4)
    monkeypatch.setattr(chunks, "_WORK_PER_CHUNK", 1e-3)
    monkeypatch.setattr(chunks, "_WORK_PER_TOTAL", 0.0)
    monkeypatch.setattr(chunks, "on_threads", lambda count: range(count)[:: -1 if flag else 1])
    return flag


def verdicts(compiled, line, *args):
    text = compiled.inspect(*args).explain().partition("\nThreads\n")[2].partition("\n\n")[0]
    return " ".join(re.findall(rf":{line}: .*((?:\n    .*)+)", text))


def assert_like_serial(transform, f, backwards, *args):
    threaded = transform(f, parallel=True)
    found = threaded(*args)
    assert_same(found, transform(f)(*args), rtol=1e-11)
    backwards.append(True)
    assert_same(threaded(*args), found, rtol=0)
    backwards.clear()
    return threaded


# Each loop is on line 3 of its file.
INDEPENDENT = {
    "pairs": """s = 0.0
for i in range(len(x)):
    for j in range(i + 1, len(x)):
        if x[i] < x[j]:
            s += np.exp(x[i] * x[j])
return s""",
    "own blocks": """y = np.zeros(3 * len(x) + 1)
for i in range(len(x)):
    for k in range(3):
        y[3 * i + k + 1] = np.sin(x[i] * k) + x[i - 1]
return y @ y""",
    "own rows": """y, n = np.zeros(len(x) ** 2), len(x)
for i in range(n):
    for k in range(n):
        y[i * n + k] = np.sin(x[i] - x[k])
return y @ y""",
    "scatter": """y = x.copy()
for i in range(len(x)):
    y[i // 3] += x[i] ** 2
    y[-1] -= np.sin(x[i])
return y @ y""",
    "scratch and search": """s = 0.0
for i in range(len(x)):
    y = np.sin(x * x[i])
    while y[0] < 9:
        y = y + y[::-1] ** 2 + 1
    s += np.log(y[1])
return s""",
}
DEPENDENT = {
    "s = 1.0\nfor v in x:\n    s = np.sin(s + v)\nreturn s": "`s`",
    "s = 0.0\nfor v in x:\n    s = 0.0 if v < 0.8 else s + v\nreturn s": "`s`",
    "s = 0.0\nfor v in x:\n    s = v - s\nreturn s": "`s`",
    "s, y = 0.0, x.copy()\nfor i in range(len(x)):\n    s += x[i]\n    y[i] = s\nreturn y": "`s`",
    "y = x.copy()\nfor i in range(1, len(x)):\n    y[i] += y[i - 1]\nreturn y": "`y`",
    "y = x.copy()\nfor i in range(len(x)):\n    y[i // 2] = x[i]\nreturn y": "`y`",
    "y = x.copy()\nfor i in range(-len(x), len(x)):\n    y[i] = i\nreturn y": "`y`",
    "y = np.ones(40)\nfor i in range(len(x)):\n    for k in range(i):\n        y[2 * i + k] = x[i]\nreturn y": "`y`",
    "s = 0.0\nfor v in x:\n    s += v\n    if v > 1.4:\n        break\nreturn s": "end early",
    "s = 0.0\nfor v in x:\n    print(v)\nreturn s": "calls Python",
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_loops_and_their_adjoints(name, backwards):
    f = program("x", INDEPENDENT[name])
    assert verdicts(assert_like_serial(sg.jit, f, backwards, X), 3, X).split() == ["on", "threads"]
    assert verdicts(assert_like_serial(sg.value_and_grad, f, backwards, X), 3, X).split() == ["on", "threads"]


@pytest.mark.parametrize("body", DEPENDENT, ids=range(len(DEPENDENT)))
def test_a_dependent_loop_stays_serial_and_says_why(body, backwards):
    f = program("x", body)
    threaded = assert_like_serial(sg.jit, f, backwards, X)
    assert_same(threaded(X), f(X))
    assert DEPENDENT[body] in verdicts(threaded, 3, X) and "on threads" not in verdicts(threaded, 3, X)


STENCILS = {
    "line": ("return np.sum((x[2:] - x[1:-1] * x[:-2]) ** 2)", numbers(23)),
    "wide": ("s = 0.0\nfor i in range(len(x) - 7):\n    s += x[i] * x[i + 7]\nreturn s", numbers(80)),
    "grid": ("return np.sum((x[2:, 1:-1] - x[:-2, 1:-1] * x[1:-1, 2:] + x[1:-1, :-2]) ** 2)", numbers(11, 4)),
}


@pytest.mark.parametrize("name", STENCILS)
def test_the_adjoint_of_a_stencil_adds_in_place_from_chunks_that_do_not_touch(name, backwards, monkeypatch):
    monkeypatch.setattr(gathers, "STRETCH", 2)
    body, x = STENCILS[name]
    f = program("x", body)
    threaded = assert_like_serial(sg.value_and_grad, f, backwards, x)
    source = threaded._specialised(x)[0].first.source
    assert "for turn in range(2)" in source and "d_x_part" not in source and "pending" in source
    for length in 0, 1, 3, 8, len(x):
        assert_same(threaded(x[:length]), sg.value_and_grad(f, optimize=False)(x[:length]), rtol=1e-11)


@pytest.mark.compiled
@pytest.mark.sweep
def test_a_stencil_on_real_threads(backend):
    f, x = program("x", STENCILS["line"][0]), numbers(2_000_003)
    residual, wanted = 2 * (x[2:] - x[1:-1] * x[:-2]), np.zeros(len(x))
    wanted[2:] += residual
    wanted[1:-1] -= residual * x[:-2]
    wanted[:-2] -= residual * x[1:-1]
    np.testing.assert_allclose(sg.grad(f, parallel=True, backend=backend)(x), wanted, atol=1e-13)


def test_exact_arithmetic_keeps_the_order_of_sums(backwards):
    summed, mapped = (program("x", INDEPENDENT[name]) for name in ("pairs", "own rows"))
    assert "exact" in verdicts(sg.jit(summed, parallel=True, math="exact"), 3, X)
    assert "on threads" in verdicts(sg.jit(mapped, parallel=True, math="exact"), 3, X)


def test_blocks_of_iterations_go_on_threads_and_raise_the_first_error(backwards):
    body = """
        s = 0.0
        for i in range(len(picks)):
            y = x[picks[i]]
            for _ in range(steps):
                y = np.sqrt(y + 1.0)
            s += y
        return s"""
    f, picks = program("x, picks, steps", body), np.arange(140) % len(X)
    threaded = assert_like_serial(sg.jit, f, backwards, X, picks, 3)
    assert "lane" in threaded.inspect(X, picks, 3).source
    assert verdicts(threaded, 3, X, picks, 3).split() == ["on", "threads"]
    picks[[40, 100]] = 50, 60
    with pytest.raises(IndexError, match="50"):
        threaded(X, picks, 3)


def simulated(x):
    u, work = x.copy(), np.empty(len(x))
    for _ in range(3):
        new = np.empty(len(u))
        for i in range(len(u)):
            work[:] = np.sin(u * u[i])
            new[i] = work @ work[::-1] / 9
        u = new
    return u


@pytest.mark.sweep
def test_every_transformation_takes_the_option(backwards):
    def loss(x):
        return simulated(x).sum()

    x, batch = X[:5], numbers(6, 4)
    for transform, f, args in [
        (sg.jacfwd, simulated, [x]),
        (sg.jacrev, simulated, [x]),
        (sg.hvp, loss, [x, x]),
        (sg.vmap, sg.grad(loss), [batch]),
    ]:
        assert "on_threads" in assert_like_serial(transform, f, backwards, *args).inspect(*args).source
    jacobian = sg.jacfwd(simulated)(x)
    assert_same(sg.vjp(simulated, x, parallel=True)[1](x)[0], x @ jacobian, rtol=1e-10)
    assert_same(sg.jvp(simulated, (x,), (x,), parallel=True)[1], jacobian @ x, rtol=1e-10)
    assert_same(sg.sparse_jacobian(simulated, parallel=True)(x).toarray(), jacobian, rtol=1e-10)
    with pytest.raises(TypeError, match="True or False"):
        sg.jit(loss, parallel=4)


def springs(x, links):
    energy = 0.0
    for i in range(len(links)):
        offsets = x - x[links[i]]
        for j in range(i):
            energy += np.cos(offsets[j]) * offsets[j + 1]
    return energy


def in_child(slope, args, results):
    results.put(slope(*args))


@pytest.mark.compiled
def test_real_threads(monkeypatch, backend):
    x, links = numbers(900), np.arange(899)[::-1].copy()
    slope = sg.value_and_grad(springs, parallel=True)
    first = slope(x, links)
    assert_same(first, sg.value_and_grad(springs)(x, links), rtol=1e-8)
    assert not np.array_equal(first[1], sg.grad(springs)(x, links)), "the sums were not cut into chunks"
    assert_same(slope(x[:9], links[-8:]), sg.value_and_grad(springs)(x[:9], links[-8:]), rtol=0)

    faulty = links.copy()
    faulty[[500, 520, 890]] = 1000, 2000, 3000
    for count in ("1", "2", "7", "nonsense"):
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        with pytest.raises(IndexError, match="1000") as caught:
            slope(x, faulty)
        assert "x[links[i]]" in caught.value.__notes__[0]
        assert_same(slope(x, links), first, rtol=0)
    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(lambda _: slope(x, links), range(6))), [first] * 6, rtol=0)

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=in_child, args=(slope, (x, links), results))
    child.start()
    assert_same(results.get(timeout=60), first, rtol=0)
    child.join()


def depth(x, n):
    return x if n == 0 else np.sin(depth(x, n - 1))


@pytest.mark.compiled
def test_calls_and_allocations_fail_on_threads_as_they_do_on_one(backend):
    def f(x, n, size):
        return depth(x, n) + np.sort(np.full(size, x))[0]

    counts, sizes, batched = np.arange(len(X)), np.ones(len(X), int), sg.vmap(f, parallel=True)
    assert "on_threads" in batched.inspect(X, counts, sizes).source
    with pytest.raises(RecursionError):
        batched(X, 5 - counts, sizes)
    with pytest.raises(MemoryError):
        batched(X, counts, sizes + 2**55 * (counts == 7))
    assert_same(batched(X, counts, sizes), np.array(list(map(f, X, counts, sizes))))
