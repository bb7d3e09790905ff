"""A user's operations on arrays: called in plain Python and in compiled code, with routines that Python runs."""

import importlib
import json
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import satgrad as sg
from satgrad.cli import main

MODULE = """
import functools
import numpy as np

calls, kept, answer = [], [], None

def logs(x):
    calls.append(x.shape)
    if (x <= 0).any():
        raise ArithmeticError("not positive")
    return np.log(x)

def summary(t, scale):
    return scale * t.sum(axis=1), np.sum(t * t), int(t.argmax())

def wave(u, c):
    return np.sin(c * u)

def wave_jvp(u, c, v, e):
    return np.cos(c * u) * (c * v + e * u)

def wave_vjp(u, c, w):
    return np.cos(c * u) * c * w, np.cos(c * u) * u @ w

def root_pair(c):
    calls.append(c)
    return np.sqrt([c, c])

def vandal(x):
    kept.append(x)
    x[:] = -1.0
    return x if answer is None else answer

def spectral(x, gain=2.0, mode="same"):
    return np.fft.irfft(gain * np.fft.rfft(x), len(x)) + (mode != "same")

@functools.lru_cache(maxsize=0)
def cached(x):
    return spectral(x)

def scaling(gain):
    return lambda x: gain * x

twice, thrice = scaling(2.0), scaling(3.0)

def model(x):
    return np.sum(spectral(x, 3.0) ** 2)
"""
RULES = """
operation blur(x[n], k[m]) -> y[n + m - 1] = numpy.convolve(x, k, mode="full")
    linear in x with transpose overlap(dy, k)
    linear in k with transpose overlap(dy, x)
operation overlap(y[p], k[m]) -> x[p - m + 1] = numpy.correlate(y, k, "valid")
    linear in y with transpose blur(dx, k)
    linear in k with transpose overlap(y, dx)

operation logs(x[...]) -> y[...] = own_routines.logs(x)
    independent ...
d logs(x) = dx / x

operation rolled(x[n], count: int) -> y[n] = numpy.roll(x, shift=count)
    linear in x with transpose rolled(dy, -count)
operation repeated(x[n], count: int) -> y[n * count] = numpy.repeat(x, count)

operation summary(t[i, j, k], scale) -> sums[i, k], size, place: int = own_routines.summary(t, scale)
d summary(t, scale).sums = scale * summed(dt) + dscale * summed(t)
d summary(t, scale).size = 2 * inner(t, dt) + 0 * dscale
operation summed(t[i, j, k]) -> y[i, k] = t
    linear in t with transpose spread(dy, j)
operation spread(y[i, k], j: int) -> t[i, j, k] = y
    linear in y with transpose summed(dt)

operation softened(x[n], w[n]) -> y = w * log1p(exp(x))
    linear in w with transpose dy * softplus(x)
d softened(x, w) = inner(dw, softplus(x)) + inner(w * logistic(x), dx)
operation softplus(x[...]) -> y[...] = log1p(exp(x))
operation logistic(x[...]) -> y[...] = 1 / (1 + exp(-x))

operation wave(u[n], c) -> y[n] = own_routines.wave(u, c)
d wave(u, c) = wave_jvp(u, c, du, dc)
operation wave_jvp(u[n], c, v[n], e) -> y[n] = own_routines.wave_jvp(u, c, v, e)
    linear in v, e with transpose wave_vjp(u, c, dy).by_u, wave_vjp(u, c, dy).by_c
operation wave_vjp(u[n], c, w[n]) -> (by_u[n], by_c) = own_routines.wave_vjp(u, c, w)

operation total(x[n]) -> s = x
    linear in x with transpose filled(ds, n)
operation filled(c, n: int) -> y[n] = c
    linear in c with transpose total(dy)

operation root_pair(c) -> y[2] = own_routines.root_pair(c)
operation vandal(x[n]) -> y[n] = own_routines.vandal(x)

operation spectral(x[n], gain) -> y[n] = own_routines.spectral(x, gain)
    names own_routines.spectral
    linear in x with transpose spectral(dy, gain)
operation doubled(x[n]) -> y[n] = 2 * x
    names own_routines.cached, own_routines.twice
    linear in x with transpose doubled(dy)
"""
X, K = np.array([0.5, 1.5, 2.0, 0.7]), np.array([0.3, -1.0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "own_routines.py").write_text(MODULE)
    (folder / "own.rules").write_text(RULES)
    yield folder
    sys.modules.pop("own_routines", None)


@pytest.fixture(scope="module")
def rules(folder):
    return sg.load_rules(folder / "own.rules")


@pytest.fixture
def routines(rules):
    module = importlib.import_module("own_routines")
    module.calls.clear()
    return module


def assert_all_close(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        assert np.shape(a) == np.shape(b) and np.asarray(a).dtype == np.asarray(b).dtype
        assert_allclose(a, b, rtol=1e-11, atol=1e-13)


@pytest.mark.compiled
def test_calls_convert_and_broadcast_as_generalised_ufuncs_do(rules, backend):
    def calls(x, k, t, count):
        stacked = rules.blur(t[:, :1].astype(np.float32), k=np.stack([k, 2 * k]))
        plain = rules.blur(x[::-1], [1, 2]), rules.rolled(x, -count), rules.repeated(k, count), rules.softened(x, x)
        return stacked, *plain, rules.logs(t + 1), *rules.summary(t, 2), *rules.summary(t, k)

    t = np.arange(24).reshape(3, 2, 4)
    stacked = np.array([[np.convolve(row, k) for k in (K, 2 * K)] for row in t[:, 0]])
    wanted = [stacked, np.convolve(X[::-1], [1, 2]), np.roll(X, -3), np.repeat(K, 3), X @ np.logaddexp(0, X)]
    wanted += [np.log(t + 1), 2.0 * t.sum(1), 4324.0, 23, K[:, None, None] * t.sum(1), [4324.0] * 2, [23] * 2]
    assert_all_close(calls(X, K, t, 3), wanted)
    assert_all_close(sg.jit(calls, rules=rules)(X, K, t, 3), wanted)


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("blur", (X,), TypeError, "missing a required argument: 'k'"),
        ("blur", (X, 2.0), ValueError, r"blur: `k` has 0 dimension\(s\), but needs at least 1"),
        ("blur", (X, K * 1j), TypeError, "blur: `k` must be real"),
        ("blur", (np.ones((2, 3)), np.ones((3, 3))), ValueError, "broadcast"),
        ("softened", (X, np.ones((3, 2))), ValueError, "softened: axis 1 of `w` has length 2, but needs 4"),
        ("rolled", (X, 1.0), TypeError, "rolled: `count` must be one integer"),
        ("repeated", (X, -1), ValueError, "repeated: `count` gives a length, so it cannot be -1"),
    ],
)
def test_wrong_operands_raise_alike_in_python_and_in_compiled_code(rules, name, args, error, message):
    function = getattr(rules, name)
    for each in (function, sg.jit(lambda *args: function(*args), rules=rules)):
        with pytest.raises(error, match=message):
            each(*args)


def models(rules):
    """One function through the operations, and the same in NumPy."""

    def own(x):
        sums, size, _ = rules.summary(x.reshape(1, 2, 2), x[0])
        blurred = rules.blur(rules.rolled(rules.logs(x), 1), x[:2])
        return np.sum(np.sin(blurred)) + np.sum(sums**2) * size + rules.softened(x, x[::-1])

    def plain(x):
        blurred = np.convolve(np.roll(np.log(x), 1), x[:2])
        return np.sum(np.sin(blurred)) + np.sum((x[0] * (x[:2] + x[2:])) ** 2) * (x @ x) + np.logaddexp(0, x) @ x[::-1]

    return own, plain


@pytest.mark.compiled
def test_a_gradient_is_that_of_the_same_function_in_numpy(rules, backend):
    own, plain = models(rules)
    differences = [(plain(X + step) - plain(X - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert_allclose(sg.grad(own, rules=rules)(X), differences, rtol=1e-8)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "transform",
    [
        sg.hessian,
        lambda f, **options: sg.grad(lambda x: sg.jvp(f, (x,), (x,))[1], **options),
        lambda f, **options: lambda x: sg.vmap(sg.grad(f), **options)(np.stack([x, 2 * x])),
        lambda f, **options: sg.grad(f, debug=True, **options),
    ],
)
def test_other_derivatives_are_too(rules, transform):
    own, plain = models(rules)
    assert_allclose(transform(own, rules=rules)(X), transform(plain)(X), rtol=1e-10)


def test_a_routine_may_give_the_derivative_by_several_operands_at_once(rules):
    def f(x):
        return rules.total(rules.wave(x, x[0]))

    wanted = np.cos(X[0] * X) * X[0] + np.eye(4)[0] * (np.cos(X[0] * X) @ X)
    both = sg.jit(lambda x: (sg.grad(f)(x), sg.jvp(f, (x,), (x,))[1]), rules=rules)
    assert_all_close(both(X), [wanted, wanted @ X])


@pytest.mark.sweep
def test_transposes_patterns_checkpoints_and_threads(rules):
    matrix = np.array([np.convolve(row, K) for row in np.eye(4)])
    assert_allclose(
        sg.linear_transpose(lambda x: rules.blur(x, K), X, rules=rules)(np.arange(5.0))[0], matrix @ range(5)
    )
    sparse = sg.sparse_jacobian(rules.logs, rules=rules)(X)
    assert sparse.nnz == 4
    assert_allclose(sparse.toarray(), np.diag(1 / X))
    assert_allclose(sg.sparse_jacobian(lambda x: rules.blur(x, K), rules=rules)(X).toarray(), matrix.T)

    def stepped(x, step, steps):
        for _ in sg.checkpoint(range(steps), snapshots=2):
            x = step(x + 1)
        return np.sum(x)

    assert_allclose(sg.grad(stepped, rules=rules)(X, rules.logs, 7), sg.grad(stepped)(X, np.log, 7))
    rows = np.outer(np.arange(1.0, 300), X)
    threaded = sg.grad(lambda rows: np.sum(rules.blur(rows, K) ** 2), rules=rules, parallel=True)
    assert_allclose(threaded(rows), 2 * rows @ matrix @ matrix.T)
    assert "it calls Python" in threaded.inspect(rows).explain()


@pytest.mark.compiled
def test_a_routine_is_called_only_where_python_would_call_it(rules, routines, backend):
    def logs(x):
        return np.sum(rules.logs(x))

    def guarded(x, count):
        total = np.sum(x)
        if x.min() > 0:
            total += logs(x) + rules.logs(x)[0] + rules.root_pair(count)[0]
        for _ in range(count):
            total += rules.logs(x)[1]
        try:
            total += x[9] * rules.logs(x)[2]
        except IndexError:
            return total
        return total

    gradient = sg.value_and_grad(guarded, rules=rules)
    assert_all_close(gradient(-X, 0), [-X.sum(), np.ones(4)])
    assert routines.calls == []
    assert_allclose(gradient(X, 2)[1], 1 + [2, 3, 1, 1] / X)
    with pytest.raises(ArithmeticError, match="not positive") as caught:
        gradient(-X, 1)
    assert "own.rules:9" in caught.value.__notes__[0]


@pytest.mark.compiled
def test_a_routine_gets_copies_and_its_results_are_checked(rules, routines, monkeypatch):
    def f(x):
        y = 2 * x
        return rules.vandal(y) + y

    compiled = sg.jit(f, rules=rules)
    for each in (f, compiled):
        assert_allclose(each(X), 2 * X - 1)
        assert routines.kept[-1].flags.owndata
    wrong = {
        "an array of complex128": X + 0j,
        r"an array of float64 and shape \(1,\)": X[:1],
        "one float": 1.0,
        "a tuple of 2": (X, K),
        "a masked array": np.ma.masked_greater(X, 1),
    }
    for message, answer in wrong.items():
        monkeypatch.setattr(routines, "answer", answer)
        for each in (f, compiled):
            with pytest.raises(sg.RuleError, match=rf"own.rules:\d+.*gave {message}.*`y` as a real array"):
                each(X)
    monkeypatch.setattr(routines, "summary", lambda t, scale: (t[:, 0], 1.0))
    with pytest.raises(sg.RuleError, match="gave a tuple of 2, but the operation declares a tuple of 3"):
        rules.summary(np.ones((1, 1, 1)), 1.0)


def test_names_serves_only_the_calls_that_are_the_routines(rules, routines):
    spectral = routines.spectral

    def named(x, passed):
        parts = spectral(x) + passed(gain=x[0] > 0, x=x, mode="same") + routines.cached(x) + routines.twice(x)
        return np.sum(parts + routines.thrice(x))

    gradient = sg.grad(named, rules=rules)
    assert_allclose(gradient(X, spectral), 10.0)
    assert gradient.inspect(X, spectral).explain().count("pull_doubled")

    def others(x):
        return spectral(x, mode="other"), spectral(np.ones((2, 4)) * x), routines.twice(np.arange(3)), routines.twice(2)

    assert_all_close(sg.jit(others, rules=rules)(X), others(X))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("= nowhere.f(x)", "there is no module `nowhere`"),
        ("= running(x)", "write its module too"),
        ("= 2 * numpy.cumsum(x)", "can only be the whole body"),
        ("= np.cumsum(x)", "write its full name"),
        ("= numpy.cumsun(x)", "did you mean `cumsum`"),
        ("= numpy.pi(x)", "not a function"),
        ("= satgrad.runtime.library.linalg.lu_into(x)", "cannot name satgrad's own"),
        ("= numpy.cumsum(2 * x)", "cannot be passed to a routine"),
        ("= numpy.cumsum(x, **{})", "keywords must be written out"),
        ("= broken_routines.f(x)", "importing `broken_routines` raised ZeroDivisionError"),
        ("= json.loads(x)", "`json` has been imported from elsewhere"),
        ("= numpy.add(x, x)\n    names numpy.add", "cannot tell the operands"),
        ("= x\n    names numpy.nothing", "`numpy` has no `nothing`"),
    ],
)
def test_a_routine_that_cannot_be_called_is_refused_as_its_file_is_loaded(load, tmp_path, text, message):
    (tmp_path / "broken_routines.py").write_text("1 / 0")
    (tmp_path / "json.py").write_text("")
    with pytest.raises(sg.RuleError, match=rf"(?s)mine.rules:{1 + text.count('names')}:.*{message}"):
        load(f"operation f(x[n]) -> y[n] {text}")


@pytest.mark.sweep
def test_the_checker_refutes_a_wrong_transpose_of_a_routine(tmp_path, capsys):
    (tmp_path / "wrong.rules").write_text(
        "operation f(x[n], k[n]) -> y[n] = numpy.convolve(x, k, mode='same')\n  linear in x with transpose f(dy, k)"
    )
    assert main(["--check-rules", str(tmp_path / "wrong.rules")]) == 1
    out = capsys.readouterr().out
    assert "sampled   push_f_x" in out and "refuted   pull_f_x" in out


def test_the_command_line(rules, folder, tmp_path, capsys, monkeypatch):
    options = "--rules", str(folder / "own.rules"), "--mode", "grad", "--at", "[[1.0, 2.0]]"
    assert main(["--expr", "sum(logs(x))", *options]) == 0
    assert json.loads(capsys.readouterr().out)["grad"] == {"x": [1.0, 0.5]}
    assert main(["--expr", "sum(logs(x))", *options, "--emit", "python"]) == 1
    assert "an operation whose routine is a function of Python" in capsys.readouterr().err
    assert main(["--expr", "sum(softplus(x))", *options, "--emit", "python"]) == 0
    assert "log1p" in capsys.readouterr().out
    monkeypatch.delitem(sys.modules, "own_routines")
    assert main([f"{folder / 'own_routines.py'}:model", *options]) == 0
    assert json.loads(capsys.readouterr().out)["grad"]["x"] == pytest.approx([18, 36])


@pytest.mark.compiled
@pytest.mark.sweep
def test_another_process_and_numba_call_the_same_kernel(rules, backend, monkeypatch):
    jacobian = sg.jacobian(rules.logs, rules=rules)
    assert_allclose(jacobian(X), np.diag(1 / X))
    script = """if True:
        import pickle, sys
        from satgrad.driver.pipeline import Pipeline
        del Pipeline.source  # So the kernel must come from the cache.
        function, x = pickle.load(sys.stdin.buffer)
        pickle.dump(function(x), sys.stdout.buffer)
    """
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((jacobian, X)))
    assert_allclose(pickle.loads(output), np.diag(1 / X))
    assert_allclose(numba.njit(lambda x: jacobian(2 * x))(X), np.diag(0.5 / X))
