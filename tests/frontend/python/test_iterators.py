"""Generators, `itertools`, starred arrays, strings and keys, against plain Python."""

import dataclasses
import itertools
import logging
import operator
import warnings

import pytest
from support.against_python import POINTS, assert_agrees, assert_not_compiled
from support.oracles import assert_like_python
from support.oracles import program as plain_program

import satgrad as sg

X = POINTS[0]


def decaying(x):
    total = 0.0
    for item in x:
        total = 0.5 * total + item
        if total > 2:
            return
        yield total


def powers(base):
    term = 1.0
    while True:
        yield term
        term *= base


def states(x):
    state = x[:2].copy()
    for item in x:
        state *= item
        yield state


def twice(x):
    yield from x
    yield from decaying(x)


def endless(x):
    yield x[0]
    yield from endless(x)


def guarded(x):
    try:
        yield x[0]
    except IndexError:
        yield 0.0


class Chain:
    def __init__(self, x):
        self.x = x

    def __contains__(self, y):
        return y > self.x[0]

    def __iter__(self):
        for item in self.x:
            yield item**2


@dataclasses.dataclass
class Line:
    slope: float
    height: float = 2.0

    def __call__(self, a, b):
        return self.slope * a + self.height * b


def cubic(a, b, c, d=1.5):
    return a * b + c**2 * d


def repeated(a, b, count=3):
    return sum(a * b**k for k in range(count))


def normalised(items):
    return sum(items) / max(items)


def program(body):
    return plain_program(
        "x", body, it=itertools, operator=operator, **{k: v for k, v in globals().items() if callable(v)}
    )


@pytest.mark.parametrize(
    "body",
    [
        "sum(decaying(x)) + max(twice(x)) + np.sum(np.array(list(decaying(x))) ** 2) + sum(Chain(x))",
        "for k, term in enumerate(powers(x[0] / 2), 1):\n  if abs(term) < 0.01: break\n  x[1] += k * term\nreturn x[1]",
        "for term in powers(1 + x[0] ** 2):\n  if term < 3: continue\n  return term",
        "for y in decaying(x):\n  x[-1] *= y\nelse:\n  x[0] += y\nreturn x[0] + x[-1]",
        "for state in states(x):\n  state += 1\nreturn state @ state",
        "sum(a * b for a, b in zip(x, powers(x[0]))) + sum(a * b for a, b in zip(decaying(x), x[1:]))",
        "g = map(np.sin, decaying(x))\npairs = zip(x, x[1:])\nreturn sum(g) + sum(a * b for a, b in pairs)",
        "a, b = it.islice(powers(x[1]), 2, 6, 2)\nreturn a * b + cubic(*it.islice(it.count(x[0]), 3))",
        "try:\n  for y in powers(x[0]):\n    x[1] += math.sqrt(y - 0.3)\nexcept ValueError:\n  pass\nreturn x[1]",
        "sum(x[i] * x[j] ** 2 for i, j in it.combinations(range(len(x)), 2))",
        "sum(a * b**2 * c for a, b, c in it.combinations_with_replacement(x, 3))",
        "sum(k * a * b**2 for k, (a, b) in enumerate(it.permutations(x, 2)))",
        "sum(k * a * b for k, (a, b) in enumerate(it.product(x, (1, x[0])))) + sum(map(sum, it.product(x, repeat=2)))",
        "sum(a * b for a, b in it.pairwise(it.accumulate(it.chain(x, it.repeat(x[0], 2)), operator.mul)))",
        "sum(it.starmap(operator.mul, zip(x, x))) + sum(it.takewhile(lambda y: y < 4, powers(1.5 + x[0] ** 2)))",
        "sum(it.chain.from_iterable([x, x * x])) + operator.itemgetter(1)(x) + max(filter(None, x[9:]), default=x[0])",
        "functools.reduce(lambda a, b: a * b + 1, x) + functools.reduce(np.add, (x, x * x), 1.0)[0]",
        "functools.reduce(operator.add, x[3:])",
        "next(math.sqrt(y) for y in x if y > 0) * next((y for y in x if y > 2), x[0]) + next(decaying(x))",
        "next(y for y in powers(1.5 + x[0] ** 2) if y > 3) * next(y for y in x if y > 2)",
        "(x[0] in decaying(x)) * x[1] + (3.0 in Chain(x)) * x[2]",
        "next([x[0]])",
        # Stars
        "a, b = zip(*[(y, y * y) for y in x])\nreturn sum(a) * max(b)",
        "cubic(*x[:4]) + cubic(2.0, *x[:2], d=x[0]) + cubic(*x[:1], 3.0, *x[1:2]) + np.arctan2(*x[:2])",
        "cubic(*x)",
        "repeated(*x[:2]) + np.linspace(*x[:2], 3)[1] + np.clip(x[2], *x[:2])",
        "Line(*x[2:4])(*x[:2]) + math.atan2(*x[:2]) + sum([1.0, *x, *x * x])",
        "p = dict(zip('abc', x))\nreturn cubic(**p)",
        # Strings and keys
        "sum(x['ACG'.index(c.upper())] for c in 'gAg') * len('a,b'.split(',')) + ('abc'[1:] == 'bc') * x[0]",
        "x['ACG'.index('T')]",
        "x[int('2')] * float('1e-3') * int('many')",
        "sum({'a': 1.0, 'b': x[0]}['aab'[k % 3]] * x[k] for k in range(len(x))) + range(1, 9, 2)[len(x) - 4] * x[1]",
        "rates = {0: x[0], 2: x[1]}\nreturn sum(rates.get(int(y), 0.5) * y + (int(y) in rates) for y in x)",
        "sum({0: x[0], -1: 3.0, 1: x[1]}[int(y)] for y in x)",
    ],
)
def test_like_python(body):
    f = program(body)
    for x in POINTS[:2]:
        assert_agrees(f, x)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("normalised(decaying(x))", "kept in a variable, `items`"),
        ("normalised(y for y in x)", "kept in a variable, `items`"),
        ("g = decaying(x)\nreturn [sum(g) for _ in x]", "kept in a variable, `g`"),
        ("held = [decaying(x)]\nreturn sum(held[0]) + sum(held[0])", "kept in a container"),
        ("sum(Line(decaying(x)).slope)", "kept in a container"),
        ("list(zip(decaying(x), decaying(x)))", "list"),
        ("sum(endless(x))", "recursive"),
        ("sum(guarded(x))", "inside a `try`"),
        ("repeated(*x[:3])", "`range` is a float"),
        ("math.hypot(*x)", "unpack them first"),
        ("dict(zip('abcdefgh', x))", "one length"),
        ("list(zip(*np.outer(x, x)))", "np.array"),
    ],
)
def test_refusals(body, words):
    assert_not_compiled(program(body), X, cause=words)


def test_a_set_is_read_at_each_call():
    fixed = {1, 3}
    compiled = sg.jit(f := lambda x: sum(x[k] for k in range(len(x)) if k not in fixed))
    assert_like_python(f, X, compiled=compiled)
    fixed.add(0)
    assert_like_python(f, X, compiled=compiled)
    assert_like_python(lambda x: sum(x[k] for k in fixed), X)


def test_warnings_and_log_records_are_made_once_with_their_lines(caplog):
    body = """
        if x > 1:
            warnings.warn(f"large: {x:.1f}", RuntimeWarning, stacklevel=2)
        logger.info("x = %g", x)
        logger.debug("unheard")
        return x * x
    """
    f = plain_program("x", body, warnings=warnings, logger=logging.getLogger("model"))
    with caplog.at_level(logging.INFO, "model"), pytest.warns(RuntimeWarning, match="large: 2.0") as caught:
        assert [sg.grad(f)(x) for x in (0.5, 2.0)] == [1.0, 4.0]
    assert [(each.filename, each.lineno) for each in caught] == [(f.__code__.co_filename, 3)]
    assert [(each.getMessage(), each.lineno) for each in caplog.records] == [("x = 0.5", 4), ("x = 2", 4)]
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        sg.jit(f)(2.0)
