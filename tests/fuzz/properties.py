"""What must hold of every program. Each check compiles as little as it can, and tries that at several points."""

import contextlib
import copy
import functools
import linecache
import re
import signal
import traceback
import warnings
from unittest import mock

import numpy as np
import pytest
from fuzz.grammar import PARAMETERS
from fuzz.programs import Point, load, points

import satgrad as sg
from satgrad.driver.resolve.inlining import Goal
from satgrad.terms.interpret import interpret
from satgrad.terms.support.errors import InternalError

REALS = (0, 1, 2, 3, 4, 5)  # The arguments that have a gradient.
WRITES = ("x", "y", "m", "r", "q")
ROUNDING, DIFFERENCING = 1e-9, 1e-6
SINGLE_ROUNDING = 1e-6  # A float32 that shares a variable with a float64 is not rounded.
LARGEST = 1e4  # Beyond it a program has blown up, and rounding decides its result.
PATIENCE = 2  # Seconds for one run of plain Python. Loops over a list that loops have grown can take it days.
RAISED = (IndexError, ZeroDivisionError, ValueError, AssertionError, FloatingPointError)
WRAPPERS = f"""
def along({PARAMETERS}, v):
    dx, dy, dm, dr, dq, ds = sg.grad(loss, {REALS})({PARAMETERS})
    return dx @ v[0] + dy @ v[1] + (dm * v[2]).sum() + (dr * v[3]).sum() + dq @ v[4] + ds * v[5]

def tangent({PARAMETERS}, v):
    return sg.jvp(loss, ({PARAMETERS}), (*v, None, None))[1]

def vector({PARAMETERS}):
    return f({PARAMETERS})[1]

def on_structures(arrays, settings):
    (x, y), m = arrays["vectors"], arrays["matrix"]
    return loss(x, y, m, *arrays["rest"], *settings)
"""


class Invalid(Exception):
    """Plain Python cannot run the program, as happens while one is being shrunk."""


def flat(value):
    if isinstance(value, tuple | list):
        return np.concatenate([np.zeros(0), *(flat(item) for item in value if item is not None)])
    return np.ravel(value).astype(float)


def size_of(value):
    return np.abs(flat(value)).max(initial=0)


def assert_close(actual, expected, tolerance=ROUNDING):
    actual, expected = flat(actual), flat(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * (1 + size_of(expected)), equal_nan=False)


def with_writes(function, point):
    """What a function gives, and what it leaves in its arguments."""
    point = copy.deepcopy(point)
    return function(*point), *point[: len(WRITES)]


def slope(function, point, direction):
    """By finite differences, or None if those disagree among themselves, as they do beside a kink."""

    def at(step):
        moved = (copy.copy(x) if d is None else x + step * d for x, d in zip(point, direction))
        return flat(function(*moved))

    try:
        h, here = 1e-6, at(0.0)
        right, left = ((4 * at(step) - at(2 * step) - 3 * here) / (2 * step) for step in (h, -h))
        central = (at(3 * h) - at(-3 * h)) / (6 * h)
    except RAISED:
        return None
    spread = max(np.abs(right - central).max(), np.abs(left - central).max())
    return central if spread < 0.1 * DIFFERENCING * (1 + np.abs(central).max()) else None


def is_steady(function, point, result):
    """Whether errors of the size of rounding leave the result alone."""
    moved = (x * (1 + 1e-14) for x in point[:6])
    try:
        nearby = flat(function(Point(*moved, *point[6:])))
    except (*RAISED, OverflowError):
        return False
    return np.abs(nearby - result).max() < 0.1 * ROUNDING * (1 + size_of(result))


def as_matrix(blocks, rows, columns):
    def band(row, parts):
        return [np.reshape(part, (np.size(row), np.size(column))) for part, column in zip(parts, columns)]

    return np.block(list(map(band, rows, blocks)))


class WatchedNumPy:
    """Stands for NumPy, and notes the dtypes that its ufuncs give."""

    def __init__(self):
        self.dtypes = set()

    def __getattr__(self, name):
        member = getattr(np, name)
        if not isinstance(member, np.ufunc):
            return member

        def call(*args, **keywords):
            result = member(*args, **keywords)
            self.dtypes.add(getattr(result, "dtype", None))
            return result

        return mock.Mock(member, wraps=member, side_effect=call)


@contextlib.contextmanager
def _impatient():
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class Trial:
    """A program, with the options and the random numbers to try it with."""

    def __init__(self, source, seed, options, sizes):
        self.module, self.options, self.random = load(source + WRAPPERS), options, np.random.default_rng(seed)
        self.f, self.loss = self.module["f"], self.module["loss"]
        self.points = list(points(self.random, sizes))
        some = tuple(k for k in REALS if self.random.random() < 0.5) or REALS
        self.argnums = self.pick([REALS, REALS, some, some, (self.pick(REALS),), (4,), (4, 5)])
        self.source, self.comparisons = source, 0
        self.order = -1  # Of the chunks of a loop on threads, when they run as Python.

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def like(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.like, value))
        return self.random.normal(size=value.shape) if isinstance(value, np.ndarray) else self.random.normal()

    def direction(self, point, argnums=None):
        return tuple(self.like(x) if k in (argnums or self.argnums) else None for k, x in enumerate(point))

    def chosen(self, direction):
        return [direction[k] for k in self.argnums]

    def agree(self, actual, expected, tolerance=ROUNDING):
        assert_close(actual, expected, tolerance)
        self.comparisons += 1

    def agree_with_slope(self, actual, function, point, direction, weights=None):
        if (expected := slope(function, point, direction)) is not None:
            # The error of a weighted sum is that of its largest term.
            terms = expected if weights is None else flat(weights) * expected
            total = terms if weights is None else terms.sum()
            self.agree(actual, total, DIFFERENCING * (1 + size_of(terms)) / (1 + size_of(total)))

    def usable(self, plain, compiled, run=with_writes):
        """The points at which plain Python is well behaved. Where it raises, so must the compiled function."""
        for point in self.points:
            try:
                with np.errstate(invalid="raise" if self.options.get("debug") else "ignore"), _impatient():
                    result = flat(run(plain, point))
            except RAISED as error:
                self.raises_likewise(error, functools.partial(run, compiled, point))
            except (OverflowError, TimeoutError):  # The first is from `math`, once the numbers have blown up.
                pass
            except Exception as error:
                raise Invalid from error
            else:
                if np.abs(result).max() < LARGEST and is_steady(lambda near: run(plain, near), point, result):
                    yield point

    def is_tame(self, plain, point):
        """Whether it gives only real numbers at a usable point, and makes no float16 on the way."""
        try:
            with (
                warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
                mock.patch.dict(self.module, np=(watched := WatchedNumPy())),
            ):
                result = flat(with_writes(plain, point))
            if np.dtype(np.float16) in watched.dtypes:
                return False
            return np.abs(result).max() < LARGEST and is_steady(lambda near: with_writes(plain, near), point, result)
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            return False

    def depends_on_the_path(self, error):
        """Whether it comes of a Python float in a variable that a branch or a loop may give one of NumPy's.

        Such a variable is always NumPy's in compiled code: see "Differences from Python" in docs/supported.md.
        """
        is_beside_sequence = re.search(r"operand.*'(range|list|tuple)'|can only concatenate", str(error))
        if not (isinstance(error, ZeroDivisionError | AttributeError) or is_beside_sequence):
            return False
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        place = traceback.extract_tb(error.__traceback__)[-1]
        names = re.findall(r"\w+", linecache.getline(place.filename, line)[place.colno : place.end_colno])
        floats = [name for name in names if type(frame.f_locals.get(name)) is float]
        return any(re.search(rf"^ {{8,}}[\w, ]*\b{name}\b[\w, ]* [-+*/]?= ", self.source, re.M) for name in floats)

    def raises_likewise(self, error, call):
        """The same class, from the same line. Real threads report the first chunk's error, so it runs first."""
        if self.depends_on_the_path(error):
            return
        file = self.f.__code__.co_filename
        line = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file][-1]
        with mock.patch.object(self, "order", 1), pytest.raises(type(error)) as caught:
            call()
        notes = "".join(getattr(caught.value, "__notes__", ()))
        assert f"{file}:{line}:" in notes, f"Python raises {error!r} on line {line}, but this came from {notes}"
        self.comparisons += 1


def value(trial, run=with_writes):
    """The result, the writes and the exceptions are plain Python's."""
    compiled = sg.jit(trial.f, **trial.options)
    for point in trial.usable(trial.f, compiled, run):
        trial.agree(run(compiled, point), run(trial.f, point))


def awkward_arguments(trial):
    """Also with one array given twice, strided and Fortran-ordered arrays, and arrays that may be empty."""

    def run(function, point):
        n = len(point.x) - 1
        x, q = np.repeat(point.x[:n], 2)[::-2], point.q.copy()
        m, r = np.array(point.m[:n, :n], order="F"), np.array(point.r[:n], order="F")
        return function(x, x, m, r, q, point.s, point.p[:n] % max(n, 1), point.c), x, m, r, q

    value(trial, run)


def mistake(trial):
    """A program that may make no sense is refused, or fails if Python does, or gives what Python gives."""
    compiled = sg.jit(trial.f, **(trial.options | {"debug": False}))
    for point in trial.points[:3]:
        expected, found = _outcome(trial.f, point), _outcome(compiled, point)
        if isinstance(found, InternalError):
            raise found
        if isinstance(found, sg.CompileError):
            trial.comparisons += 1
            return
        if trial.depends_on_the_path(expected) or _is_bool_for_int(expected):
            continue
        if isinstance(expected, Exception) or isinstance(found, Exception):
            assert isinstance(found, Exception), f"only Python raises: {expected!r}"
            assert isinstance(expected, Exception), f"only compiled code raises: {found!r}"
            trial.comparisons += 1
        elif trial.is_tame(trial.f, point):
            trial.agree(found, expected, SINGLE_ROUNDING if "float32" in trial.source else ROUNDING)


def _is_bool_for_int(outcome):
    """Compiled code takes it for 0 or 1: see "Differences from Python" in docs/supported.md."""
    return isinstance(outcome, TypeError) and "'numpy.bool' object cannot be interpreted as an int" in str(outcome)


def _outcome(function, point):
    try:
        return with_writes(function, point)
    except Exception as error:
        return error


def not_finite(trial):
    """NaN and infinities go where they go in plain Python. Only the `algebra` tier may lose them."""
    trial.options = {name: value for name, value in trial.options.items() if name != "debug" and value != "algebra"}
    compiled = sg.jit(trial.f, **trial.options)
    infinities = {"posinf": 8.0, "neginf": 9.0}
    for point in list(trial.usable(trial.f, compiled)):
        data = point[trial.pick([0, 0, 1, 2, 4])]
        data.flat[trial.random.integers(data.size)] = trial.pick([np.nan, np.nan, np.inf, -np.inf])
        try:
            expected = flat(with_writes(trial.f, point))
        except (*RAISED, OverflowError) as error:
            trial.raises_likewise(error, functools.partial(with_writes, compiled, point))
        else:
            found = flat(with_writes(compiled, point))
            trial.agree(*(np.nan_to_num(numbers, nan=7.0, **infinities) for numbers in (found, expected)))


def gradient(trial):
    """It matches finite differences by each argument, and changes none."""
    compiled = sg.value_and_grad(trial.loss, trial.argnums, **trial.options)
    for point in trial.usable(trial.loss, compiled):
        (result, parts), *after = with_writes(compiled, point)
        np.testing.assert_array_equal(flat(after), flat(point[: len(WRITES)]))
        trial.agree(result, with_writes(trial.loss, point)[0])
        for k, part in zip(trial.argnums, parts, strict=True):
            assert np.shape(part) == np.shape(point[k])
            direction = trial.direction(point, (k,))
            trial.agree_with_slope(flat(part) @ flat(direction), trial.loss, point, direction)


def structured_gradient(trial):
    """It has its argument's structure, and is the same for any layout of the arrays."""
    compiled = sg.grad(trial.module["on_structures"], (0, 1), **trial.options)

    def on_structures(x, y, m, r, q, s, p, c):
        vectors, rest = (x[::-1].copy()[::-1], np.repeat(y, 2)[::2]), [np.asfortranarray(r), q]
        return compiled({"vectors": vectors, "matrix": np.asfortranarray(m), "rest": rest}, (s, p, c))

    for point in trial.usable(trial.loss, on_structures):
        (arrays, settings), v = on_structures(*point), trial.direction(point, REALS)
        assert list(arrays) == ["vectors", "matrix", "rest"] and settings[1:] == (None, None)
        trial.agree_with_slope(flat([*arrays.values(), settings]) @ flat(v), trial.loss, point, v)


def batch(trial):
    """`vmap` of a gradient is a loop over it."""
    k = trial.pick([0, 2, 4, 5])
    axes = tuple(0 if other == k else None for other in range(len(Point._fields)))
    compiled = sg.vmap(sg.grad(trial.loss, trial.argnums), axes, **trial.options)

    def on_pair(*point):
        return compiled(*point[:k], np.array([point[k], point[k]]), *point[k + 1 :])

    for point in trial.usable(trial.loss, on_pair):
        parts, v = on_pair(*point), trial.direction(point)
        for row in range(2):
            trial.agree_with_slope(flat([part[row] for part in parts]) @ flat(v), trial.loss, point, v)


def forward_mode(trial):
    """The tangents of the result and of the writes match finite differences."""
    is_staged = trial.pick([False, False, True])

    def pushed(point, direction):
        if not is_staged:
            return sg.jvp(trial.f, tuple(point), direction, writes=WRITES, **trial.options)
        result, differential = sg.linearize(trial.f, *point, writes=WRITES, **trial.options)
        return result, differential(*direction)

    for point in trial.usable(trial.f, lambda *args: pushed(args, trial.direction(args))):
        result, tangent = pushed(point, direction := trial.direction(point))
        trial.agree(result, with_writes(trial.f, point))
        trial.agree_with_slope(tangent, lambda *moved: with_writes(trial.f, moved), point, direction)


def pullback(trial):
    """It is the transpose of the finite differences, and does not use up what it was left."""

    def pulled(*point):
        return sg.vjp(trial.f, *point, writes=WRITES, **trial.options)

    usable = list(trial.usable(trial.f, pulled))
    for point, (result, pull) in zip(usable, [pulled(*point) for point in usable]):  # All are alive at once.
        trial.agree(result, with_writes(trial.f, point))
        for _ in range(2):
            v, w = trial.direction(point, REALS), trial.like(result)
            trial.agree_with_slope(flat(v) @ flat(pull(w)), lambda *moved: with_writes(trial.f, moved), point, v, w)


def ties(trial):
    """Where data repeats and differences fail, optimisation must not change which side of a kink is taken."""
    plain = sg.value_and_grad(trial.loss, trial.argnums, math="exact", optimize=False)
    optimised = sg.value_and_grad(trial.loss, trial.argnums, **trial.options)
    trial.points = [Point(*(np.round(2 * x) / 2 for x in point[:5]), *point[5:]) for point in trial.points]
    for point in trial.usable(trial.loss, optimised):
        trial.agree(optimised(*point), plain(*point))


def interpreter(trial):
    """The generated code means what its term does, before and after optimisation."""
    is_plain = trial.pick([False, True])
    transformed = sg.jit(trial.f) if is_plain else sg.value_and_grad(trial.loss, trial.argnums)
    compiled = sg.jit(transformed, **trial.options)
    trial.points = [point for point in trial.points if len(point.x) < 10]  # Four loops of 35 take it minutes.
    for point in trial.usable(trial.f, compiled):
        found, inputs = compiled._specialised(*copy.deepcopy(point))
        pipeline, traced = found.pipeline, found.trace
        functions = [pipeline.term, pipeline._resolver.inliner.body(traced.function, Goal.RUN)]
        meanings = [
            interpret(f, inputs.leaves, pipeline.engine.primitives, traced.faults, pipeline.routines(f))
            for f in functions
        ]
        generated = found.first(inputs.leaves)[: traced.result_count]
        for meaning in meanings:
            trial.agree(generated, meaning)


def second_order(trial):
    """Each way to nest the two modes matches the finite differences of the gradient."""
    module, options, first = trial.module, trial.options, sg.grad(trial.loss, REALS)
    order = trial.pick(["hvp", "jvp of grad", "grad of grad", "grad of jvp", "jvp of jvp"])
    for point in trial.usable(trial.loss, first):
        u, v = trial.direction(point), trial.direction(point, REALS)
        if order == "jvp of jvp":
            product = sg.jvp(module["tangent"], (*point, v[:6]), (*u, None), **options)[1]
        elif order == "jvp of grad":
            product = flat(sg.jvp(first, tuple(point), u, **options)[1]) @ flat(v)
        elif order == "hvp":
            product = flat(trial.chosen(sg.hvp(trial.loss, REALS, **options)(v[:6], *point))) @ flat(u)
        else:
            inner = module["along" if order == "grad of grad" else "tangent"]
            product = flat(sg.grad(inner, trial.argnums, **options)(*point, v[:6])) @ flat(u)
        trial.agree_with_slope(product, first, point, u, v)


def jacobian(trial):
    compiled = trial.pick([sg.jacfwd, sg.jacrev, sg.jacobian])(trial.f, trial.argnums, **trial.options)
    for point in trial.usable(trial.f, compiled):
        v = trial.direction(point)
        matrix = as_matrix(compiled(*point), (0.0, point.x), trial.chosen(v))
        trial.agree_with_slope(matrix @ flat(v), trial.f, point, v)


def sparse_jacobian(trial):
    k = trial.pick([0, 0, 1, 4])
    compiled = sg.sparse_jacobian(trial.module["vector"], k, **trial.options)
    for point in trial.usable(trial.f, compiled):
        v = trial.direction(point, (k,))
        trial.agree_with_slope(compiled(*point) @ flat(v), trial.module["vector"], point, v)


def hessian(trial):
    outer, inner = (trial.pick([sg.jacfwd, sg.jacrev]) for _ in range(2))
    first = inner(trial.loss, trial.argnums)
    compiled = outer(first, trial.argnums, **trial.options)
    for point in trial.usable(trial.loss, first):
        v = trial.direction(point)
        trial.agree_with_slope(as_matrix(compiled(*point), *[trial.chosen(v)] * 2) @ flat(v), first, point, v)


CHECKS = {  # With how often each is drawn.
    value: 12,
    awkward_arguments: 5,
    not_finite: 4,
    mistake: 10,
    gradient: 34,
    structured_gradient: 4,
    batch: 2,
    forward_mode: 10,
    pullback: 10,
    ties: 4,
    interpreter: 3,
    second_order: 5,
    jacobian: 4,
    sparse_jacobian: 2,
    hessian: 1,
}
