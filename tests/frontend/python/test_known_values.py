# ruff: noqa: F401, E501
"""Pure calls on known values, the standard containers, and the functions that move values, against plain Python."""

import copy
import dataclasses
import functools
import inspect
import itertools
import json
import operator
import os
import re
import textwrap
import typing
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from fractions import Fraction
from pathlib import Path, PurePath
from types import MappingProxyType

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees
from support.oracles import program as plain_program

import satgrad as sg

X = POINTS[0]
Pair = namedtuple("Pair", "left right")
PATTERN, MISSING = re.compile(r"(?P<kind>[a-z]+)(\d*)"), object()


@dataclasses.dataclass
class Part:
    mass: float
    tags: list
    inner: object = None


class Settings(dict):
    __getattr__ = dict.__getitem__


class Doubling(dict):
    def __init__(self, floor, **items):
        super().__init__(**items)
        self.floor = floor

    def __setitem__(self, key, item):
        super().__setitem__(key, 2 * item)

    def __missing__(self, key):
        return self.floor


class Shared:
    def __init__(self, table, own):
        self.table, self.own = table, own

    def __deepcopy__(self, memo):
        return Shared(self.table, copy.deepcopy(self.own, memo))


def program(body, parameters="x", **names):
    return plain_program(parameters, body, **globals() | names | {"__name__": "program"})


def text_of(obj):
    """`repr` tells the classes, the order of a set and the fields of a container. A kernel gives Python's floats."""
    return re.sub(r"np\.float64\((.*?)\)", r"\1", repr(obj))


def assert_same_text(f, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert text_of((sg.jit(f)(*ours), ours)) == text_of((f(*theirs), theirs))


KNOWN = [
    "'a.b c'.partition('.'), 'a b'.title().zfill(6), 'é'.encode()[1], b'ab'.hex(), list(b'ab'), 'a' < 'b', 'abc'[::-1]",
    "int('ff', 16), bin(5), chr(97), ord('a'), (5).bit_length(), (0.5).as_integer_ratio(), math.isqrt(17), range(9)[2::3][1]",
    "PATTERN.match('ab12')['kind'], PATTERN.groupindex['kind'], [m.span() for m in PATTERN.finditer('a1 b')]",
    "re.sub('a', 'b', 'aA', flags=re.I | re.M), re.findall(r'(a)(\\d)', 'a1a2'), re.match('a', 'b') is None",
    "json.loads('{\"a\": [1, 2.5, null]}'), json.dumps({'b': (1, 2), 'a': True}, sort_keys=True), textwrap.wrap('a b', 1)",
    "Fraction(1, 3) + 1, float(Fraction('3/4')), Fraction(1, 2) == 0.5, float(x[0]) * Fraction(1, 3), round(2.675, 2)",
    "os.path.join('a', 'b'), (Path('a') / 'b.txt').with_suffix('.c').name, typing.get_args(typing.Optional[int])",
    "'-'.join(['a', 'b']).upper(), [chr(97 + k) for k in range(3)], [f'w{k}'.upper() for k in range(2)]",
    "sorted(['b', 'A', 'c'], key=str.lower), max('ab', 'b'), min(['bb', 'c'], key=len), sorted({'b': x[0], 'a': x[1]}.items())",
    "{8, 0, 16, 3, 24}, list({k * 8 for k in range(7)}), {'a', 'b', 'c'} - {'b'}, {1, 2} <= {1, 2, 3}, frozenset('ab') | {'c'}",
    "{'a': x[0]}.keys() & {'a', 'b'}, {'b', 'c'} - {'b': 1}.keys(), x[0] in {0.7, 2}, {True, Pair(1, 2)}, bool(set())",
    "{'a': x[0]} | {'b': 1}, dict.fromkeys('ab', x[1]), {'a': x[0]} == {'a': 0.7}, {'a': 1} != {'b': 1}, list(reversed({1: 2, 3: 4}))",
    "Counter('abca').most_common(2), Counter(a=2) - Counter(a=3, b=-1), Counter('ab') | Counter('bb'), Counter(a=x[0]).total()",
    "list(Counter(a=2).elements()), Counter(a=0) == Counter(), OrderedDict(a=1, b=2) == OrderedDict(b=2, a=1), -Counter(a=-1)",
    "Pair(x[0], 2)._asdict(), Pair._make(x[:2]), operator.attrgetter('left', 'right.left')(Pair(1, Pair(x[0], 3)))",
    "dataclasses.asdict(Part(x[0], ['a'], Part(1.0, []))), dataclasses.astuple(Part(x[0], [x[:2]])), dataclasses.is_dataclass(x)",
    "[f.name for f in dataclasses.fields(Part) if f.default is dataclasses.MISSING], operator.methodcaller('sum')(x)",
    "list(inspect.signature(Shared(1, 2).__deepcopy__).parameters), str(inspect.signature(functools.partial(lambda a, b=2: a, 1)))",
    "max((x[0], 'a'), (x[1], 'b')), set(k % 3 for k in range(20)), {1: 2}.keys().isdisjoint([1]), pow(2, 5, 7), math.gcd(4, 6, 8)",
    "float(x[0]).conjugate().real, len(x).imag, float(x[0]).is_integer(), list(map(x.__getitem__, (1, 0))), x.__mul__(2)",
    "operator.not_(x[0]), operator.contains([1], 1), [1].__len__(), x is Pair(1, 2), re.findall('a', 'ab' if x[0] > 0 else 'aa')",
    "list(itertools.zip_longest('abc', (x[0], x[1]))), Settings(a=x[0]).a, MappingProxyType({'a': x[0]}).get('a')",
]


@pytest.mark.parametrize("start", range(0, len(KNOWN), 6))
def test_expressions(start):
    assert_same_text(program(", ".join(KNOWN[start : start + 6])), X)


@pytest.mark.parametrize("body", ["int('x', 16)", "set().pop()", "{}.popitem()", "deque().pop()", "Fraction(1, 0)"])
def test_errors_are_raised_on_their_path(body):
    f = program(f"x[0] if x[0] > 0 else {body}")
    assert_agrees(f, X)
    assert_agrees(f, -X)


def test_sets_keep_pythons_order_through_changes():
    def f(x):
        seen = set(range(0, 200, 8))
        alias = seen
        seen -= set(range(16, 190, 8))
        seen.add(64)
        seen.update([7, 15], {23})
        seen.discard(8)
        first = seen.pop()
        for _ in x:
            seen.add(1)
        if x[0] > 0:
            seen.add(2)
        return first, seen.pop(), list(alias), len(seen), seen

    assert_same_text(f, X)
    assert_same_text(f, -X)


def test_mappings():
    def f(x):
        sums, groups, recent = defaultdict(float), defaultdict(lambda: [x[0]]), OrderedDict(a=x[0], b=x[1], c=x[2])
        for item in x:
            sums["up" if item > 0 else "down"] += item**2
        groups["a"].append(x[1] * x[2])
        recent.move_to_end("a")
        recent |= {"d": x[3]}
        _, oldest = recent.popitem(last=False)
        own = Doubling(x[4], a=x[0])
        own["b"] = x[5]
        ordered = sum(k * item for k, item in enumerate(recent.values()))
        return sum(sums.values()) + sum(groups["a"]) + oldest * ordered + own["a"] * own["b"] * own["c"] + len(own)

    assert_agrees(f, X)


def test_containers_from_outside_are_changed_and_differentiated():
    def f(rates, order, own, seen):
        order.move_to_end("a")
        own["n"], own.floor = 1.0, 3.0
        seen.add("b")
        return rates["a"] * order["b"] + rates["new"] + own["none"] + len(seen) * isinstance(seen, set)

    args = defaultdict(float, a=2.0), OrderedDict(a=1.0, b=5.0), Doubling(1.0), {"a"}
    assert_same_text(f, *args)
    sg.jit(f)(*args)
    assert args[2].floor == 3.0
    g = program("rates['a'] * order['b']", "rates, order")
    slopes = sg.grad(g, (0, 1))(*args[:2])
    assert slopes == ({"a": 5.0, "new": 0.0}, {"a": 0.0, "b": 2.0}) and type(slopes[1]) is OrderedDict
    assert sg.jvp(g, args[:2], ({"a": 1.0, "new": 0.0}, slopes[1]))[1] == 9.0
    assert sg.jvp(g, args[:2], slopes)[1] == 29.0


def test_keys_that_an_integer_decides():
    body = """
        names = ["a"]
        if n > 0:
            names.append("b")
        return dict(**{name: x[0] for name in names})
    """
    for n in (0, 1):
        assert_same_text(program(body, "x, n"), X, n)


def test_deques():
    def f(x):
        line, window, total = deque([0.0] * 3, maxlen=3), deque(maxlen=2), 0.0
        for item in x:
            line.appendleft(item + 0.5 * line[-1])
            window.append(item * line[1])
            total += sum(window) * np.dot(line, x[:3]) / len(window)
        line.rotate(1)
        return total + line.popleft() * window.pop()

    assert_agrees(f, X)
    assert_same_text(
        program("d = deque('abc', 2); d += [x[0]]; return d, list(reversed(d)), 'c' in d, d == d.copy()"), X
    )


def test_a_queue_of_run_time_length():
    def f(x):
        queue, total = deque([(x[0], 0)]), 0.0
        while queue:
            item, depth = queue.popleft()
            total += item * item
            if depth < len(x) - 3:
                queue.extend([(item * x[depth], depth + 1), (item + x[depth + 1], depth + 1)])
        return total

    assert_agrees(f, X)


def test_deques_from_outside():
    assert_same_text(program("d.append(x[0] * d[0]); return d.maxlen, d[0], d", "x, d"), X, deque([1.0, 2.0], 2))
    assert sg.grad(lambda d: d[0] * d[1])(deque([2.0, 3.0])) == deque([3.0, 2.0])
    history = deque()
    compiled = sg.jit(lambda x: history.append(2 * x))
    for x in (1.0, 2.0, 3.0):
        compiled(x)
    assert history == deque([2.0, 4.0, 6.0])


def test_deep_copies_share_what_their_originals_share():
    row = [1.0, 2.0]
    body = """
        config, table = copy.deepcopy(DEFAULTS), [x[0]]
        config["a"][0] = x[1]
        one, two, own = copy.deepcopy((first, second, Shared(table, config)))
        one[0], table[0], own.own["a"][1] = 9.0, x[2], x[3]
        return config, two, own.table, own.own
    """
    f = program(body, "x, first, second", DEFAULTS={"a": row, "b": row})
    compiled, same = sg.jit(f), np.ones(2)
    for args in ((np.ones(2), np.ones(2)), (same, same)):
        assert text_of(compiled(X, *args)) == text_of(f(X, *args))
    assert row == [1.0, 2.0] and same[0] == 1


def test_signatures_bind_traced_values():
    def model(x, scale=2.0, *rest, shift=MISSING, **others):
        return scale * x.sum() + sum(rest) + others["extra"] * (shift is MISSING)

    signature = inspect.signature(model)

    def f(x):
        bound = signature.bind(x, extra=x[0] ** 2)
        bound.apply_defaults()
        bound.arguments["scale"] *= x[1]
        required = [name for name, p in signature.parameters.items() if p.default is p.empty]
        return model(*bound.args, x[2], **bound.kwargs) * len(required)

    assert_agrees(f, X)


def test_known_objects_are_guarded():
    table = {"a": 1.0}
    f = program(
        "len(WORD.findall('a b')) * TABLE['a'] * x + list(s)[0]",
        "x, s",
        WORD=re.compile("a"),
        TABLE=MappingProxyType(table),
    )
    compiled = sg.jit(f)
    assert compiled(1.0, frozenset([0, 8])) == 1.0
    f.__globals__["WORD"], table["a"] = re.compile("[ab]"), 3.0
    assert compiled(1.0, frozenset([0, 8])) == 6.0
    assert compiled(1.0, frozenset([8, 0])) == 14.0


def test_what_may_change_is_not_pure():
    from satgrad.frontend.datamodel.folding import is_pure

    changing = Path.cwd, Path("a").exists, os.path.abspath, os.getcwd, operator.iadd, operator.setitem, re.purge, id
    assert not any(map(is_pure, (*changing, json.load, [].append, open, print, object, operator.call, operator.ior)))
    assert all(map(is_pure, (PurePath("a").joinpath, operator.is_, operator.index, os.path.splitext, int.from_bytes)))


@pytest.mark.parametrize("mode", ["plain", pytest.param("compiled", marks=[pytest.mark.compiled, pytest.mark.sweep])])
def test_round_is_decimal(mode):
    def f(x, n):
        y = float(x)
        return (
            round(y, 0),
            round(y, 2),
            round(y, 15),
            round(y, -1),
            round(y, -22),
            round(x, 2),
            round(n, -1),
            round(n, 1),
        )

    compiled, rng = sg.jit(f), np.random.default_rng(0)
    ties = (np.arange(-300, 300) + 0.5) * np.array([[1.0], [0.01], [1e-15], [10.0], [1e22]])
    others = [0.0, -0.0, -0.001, np.inf, np.nan, 5e-324, *(rng.normal(size=300) * 10.0 ** rng.uniform(-20, 45, 300))]
    for n, x in enumerate([*ties.flat, *np.nextafter(ties, 0).flat, *map(np.float64, others)], -200):
        assert text_of(compiled(x, n)) == text_of(f(x, n))
    assert sg.grad(lambda x: round(x, 1) * x)(0.26) == 0.3


def test_a_cache_is_bypassed_for_floats():
    @functools.lru_cache
    def cube(y):
        return y**3

    class Model:
        @functools.cache  # noqa: B019
        def square(self, y):
            return y * y

    assert_agrees(lambda x: cube(x[0]) + Model().square(x[1]), X)
