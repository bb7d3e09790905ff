"""Every supported function of NumPy and SciPy against the original: values, errors, and both modes."""

import ast
import contextlib
import functools
import inspect
import itertools
import re
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats
from support import supported
from support.against_python import assert_not_compiled
from support.numpy_table import QUIRKS, TABLE
from support.oracles import assert_like_python, differences, program
from support.releases import UNMENDED

import satgrad as sg
from satgrad.frontend.core.library import native_for
from satgrad.terms.hosts import imported

PARAMETERS = "a, x, q, t, s, k"
PER_FUNCTION = 16  # A traced function holds this many expressions, and its first argument picks one.


def arguments(a, x, q, t, k):
    uniform = functools.partial(np.random.default_rng(1).uniform, 0.1, 0.9)
    return uniform(a), uniform(x), (uniform(q) + np.eye(*q)) / 2, uniform(t), 0.57, np.array(k, int)


PLAIN = arguments((3, 4), 4, (3, 3), (2, 3, 4), [2, 0, 2, -1])
AWKWARD = np.array([[0, 0, 0, 0], [1, np.inf, 1, -2], [np.nan, 3, 3, 0]]), np.array([0.5, np.nan, 0.5, -np.inf])
DATA = {
    "plain": PLAIN,
    "empty": arguments((3, 0), 0, (0, 0), (2, 3, 0), []),
    "single": arguments((1, 1), 1, (1, 1), (1, 1, 1), [0]),
    "mismatched": arguments((2, 3), 5, (3, 2), (1, 2, 2), [2, 0, 2, -1]),
    "awkward": (*AWKWARD, *PLAIN[2:4], 0.0, PLAIN[5]),
}
ZERO_D = (PLAIN[0], np.array(0.3), *PLAIN[2:])
NEGATIVE_STRIDES = tuple(np.flip(np.flip(x).copy()) if np.ndim(x) else x for x in PLAIN)


def changed(action, a, *args):
    copy = np.array(a)
    action(copy, *args)
    return copy


def gaps(x):
    return np.where(x > 0.7, np.nan, x)


def definite(q):
    return q @ q.T + np.eye(len(q))


def rng():
    return np.random.default_rng(5)


NAMES = {f.__name__: f for f in (changed, gaps, definite, rng)} | {"scipy": scipy}


def spelled(name):
    return re.sub("^numpy", "np", name)


def ufunc_rows():
    for name in supported.functions():
        if isinstance(ufunc := imported(name), np.ufunc) and f"{spelled(name)}(" not in TABLE:
            takes_floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
            operands = ("x", "a", "s") if takes_floats else ("k", "k + 1")
            yield f"{spelled(name)}({', '.join(operands[: ufunc.nin])})"


WRITTEN = [ast.unparse(x) for line in TABLE.splitlines() if line for x in ast.parse(f"{line},").body[0].value.elts]
EXPRESSIONS = [*WRITTEN, *ufunc_rows()]
GROUPS = [EXPRESSIONS[start : start + PER_FUNCTION] for start in range(0, len(EXPRESSIONS), PER_FUNCTION)]
each_group = pytest.mark.parametrize("group", GROUPS, ids=[group[0] for group in GROUPS])


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


def compare(expressions, data):
    body = "return " + "".join(f"({x}) if case == {case} else None, " for case, x in enumerate(expressions))
    f = program(f"case, {PARAMETERS}", body, **NAMES)
    compiled, faults = sg.jit(f), []
    for (case, expression), (name, args) in itertools.product(enumerate(expressions), data.items()):
        try:
            if name not in QUIRKS.get(expression, ()) and (expression, name) not in UNMENDED:
                assert_like_python(f, case, *args, compiled=compiled, rtol=1e-9)
        except (Exception, pytest.fail.Exception) as error:
            faults.append(f"{expression} on {name} data: {' '.join(repr(error).split())[:300]}")
    assert not faults, "\n".join(faults)


@each_group
def test_values_and_errors(group):
    compare(group, DATA)


@each_group
def test_an_array_with_no_axes(group):
    compare([x for x in group if re.search(r"\bx\b", x) and "0-d" not in QUIRKS.get(x, ())] or ["x"], {"0-d": ZERO_D})


def floats_in(result, path):
    """An expression for each array of floats in a result."""
    if isinstance(result, tuple | list):
        return [leaf for k, part in enumerate(result) for leaf in floats_in(part, f"{path}[{k}]")]
    return [path] if np.asarray(result).dtype == float else []


def summand(expression):
    """A statement that adds a different function of each float in the result to a total, if there are any."""
    try:
        leaves = floats_in(program(PARAMETERS, expression, **NAMES)(*PLAIN), "y")
    except (ValueError, TypeError, IndexError):
        leaves = []
    return f"y = {expression}\n" * bool(leaves) + "".join(f"total += np.sum(np.sin({leaf}))\n" for leaf in leaves)


def compare_slopes(expressions):
    f = program(PARAMETERS, f"total = 0.0\n{''.join(map(summand, expressions))}return total", **NAMES)
    value, slopes = sg.value_and_grad(f, tuple(range(5)))(*NEGATIVE_STRIDES)
    assert value == pytest.approx(f(*PLAIN), rel=1e-9)
    for place, slope in enumerate(slopes):
        np.testing.assert_allclose(slope, differences(f, PLAIN, place), 1e-6, 1e-9 * (1 + abs(value)))
    tangents = [np.sin(9 * x) for x in PLAIN[:5]]
    _, slope = sg.jvp(f, NEGATIVE_STRIDES, (*tangents, None))
    assert slope == pytest.approx(sum(map(np.vdot, slopes, tangents)), rel=1e-9, abs=1e-12)


@pytest.mark.sweep
@each_group
def test_both_modes_with_negative_strides(group):
    group = [x for x in group if re.search(r"\b[axqtsk]\b", x)]  # The rest are constants.
    try:
        compare_slopes(group)
    except Exception:
        for expression in group:  # Name the one that fails, if one fails alone.
            print("trying", expression)
            compare_slopes([expression])
        raise


def test_every_entry_has_a_row():
    text = " ".join(EXPRESSIONS)
    missing = [name for name in supported.functions() if not re.search(rf"\b{re.escape(spelled(name))}\b", text)]
    for owner, receiver in ((np.ndarray, r"(?<!np)"), (np.ufunc, r"np\.\w+"), (np.random.Generator, r"rng\(\d?\)")):
        missing += [name for name in supported.members(owner) if not re.search(rf"{receiver}\.{name}\b", text)]
    assert missing == []
    assert set(QUIRKS) <= set(EXPRESSIONS)


def test_positional_arguments_mean_what_they_do_in_the_original():
    def positional(function):
        return [p for p in inspect.signature(function).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    for name in supported.functions():
        with contextlib.suppress(ValueError):  # Some of NumPy's have no signature.
            native = native_for(original := imported(name))
            for ours, theirs in zip(positional(native.handler)[1:], positional(original)) if native else ():
                assert ours.name == theirs.name or theirs.kind is theirs.POSITIONAL_ONLY, name


@pytest.mark.parametrize(
    ("expression", "hint"),
    [
        ("np.linalg.eigvals(q)", "eigvalsh"),
        ("np.fft.rfft(x)", "np.convolve"),
        ("np.linalg.tensorsolve(q, x)", "sg.derivative"),
        ("np.unique(a, axis=0)", "return_counts"),
        ("np.pad(x, 1, 'linear_ramp')", "reflect"),
        ("np.sum(x, dtype=complex)", "complex"),
    ],
)
def test_a_refusal_names_what_is_near(expression, hint):
    assert_not_compiled(program(PARAMETERS, expression), *PLAIN, cause=rf"(?s)\.py:2.*{hint}")


def test_the_manual_lists_what_is_supported():
    assert supported.PAGE.read_text() == supported.page(), "run `python tests/support/supported.py`"
