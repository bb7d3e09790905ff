"""Programs whose bookkeeping no kernel can do agree with Python."""

import bisect
import datetime
import decimal
import fractions
import heapq
import pathlib
import re
import string
import types
import uuid
import weakref
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, sparse
from scipy.special import cython_special
from support.against_python import POINTS, assert_agrees, collector

import satgrad as sg

PROGRAMS = []
program = collector(PROGRAMS)
TABLE = pd.DataFrame({"group": ["a", "b", "a"], "size": [1.0, 2.0, 4.0]})


@program
def a_set_of_indices(x):
    seen, total = set(), 0.0
    for value in x:
        cell = int(abs(value))
        if cell not in seen:
            seen.add(cell)
            total += value**2
    return total * len(seen)


@program
def counts_by_a_computed_key(x):
    counts = Counter()
    for value in x:
        counts[int(value > 0)] += 1
    return np.sum(x**2) * counts[1]


@program
def neighbours_by_cell(x):
    cells = defaultdict(list)
    for k in range(len(x)):
        cells[int(x[k] > 0)].append(k)
    return sum(x[k] ** 2 for k in cells[1])


@program
def a_priority_queue(x):
    heap = []
    for k in range(len(x)):
        heapq.heappush(heap, (int(10 * x[k]), k))
    return x[heapq.heappop(heap)[1]] ** 3


@program
def a_search(x):
    return x[0] ** 2 * bisect.bisect([-1.0, 0.0, 0.5], x[1])


@program
def dates(x):
    days = (datetime.date(2021, 3, 1) - datetime.date(2021, 2, len(x))).days
    return np.sum(np.exp(-x * days / 365))


@program
def exact_numbers(x):
    return x[0] * float(fractions.Fraction(1, len(x)) + 1) + x[1] * float(decimal.Decimal("1.25") ** len(x))


@program
def text_from_numbers(x):
    label = string.Template("n$size").substitute(size=len(x)) + pathlib.PurePath(f"run{len(x)}.txt").suffix
    return np.sum(x**2) * len(re.findall(r"\d", label)) + x[0] * len(uuid.uuid4().hex)


@program
def a_grouped_table(x):
    means = TABLE.groupby("group")["size"].mean()
    return x[0] * means["a"] + np.sum(x[:2] ** 2 * means.to_numpy())


@program
def a_constant_spline(x):
    weights = interpolate.CubicSpline([0, 1, 2, 3], [1, 2, 0, 1])(np.linspace(0, 3, len(x)))
    return weights @ x**2


@program
def a_constant_sparse_matrix(x):
    matrix = sparse.diags([1.0, -2.0], [0, 1], shape=(len(x), len(x))).toarray()
    return x @ matrix @ x


@program
def a_constant_transform(x):
    return np.abs(np.fft.fft(np.arange(len(x)))) @ np.sin(x)


@program
def a_branch_that_is_not_taken(x):
    if x[0] > 100:

        class Local:
            pass

        return np.fft.fft(x).real.sum()
    return np.sum(x**3)


@program
def an_omitted_flag(x, plot=False):
    if plot:
        import a_package_that_is_not_there

        a_package_that_is_not_there.show(x)
    return np.sum(x**3)


@program
def an_axis_that_python_gives(x):
    axis = int(decimal.Decimal(len(x)) % 2)
    return np.sum(np.sum(np.outer(x, x**2), axis=axis) ** 2)


@program
def an_attribute_by_a_computed_name(x):
    return x[0] ** 2 * getattr(decimal.Decimal(2), f"{'real' if len(x) > 9 else 'imag'}{str(x[0])[:0]}").is_zero()


@program
def a_namespace(x):
    settings = types.SimpleNamespace(rate=0.5, name="decay")
    return np.sum(np.exp(-settings.rate * x)) * len(vars(settings))


@pytest.mark.parametrize("f", PROGRAMS)
def test_it_agrees_with_python(f):
    for x in POINTS[:2]:
        assert_agrees(f, x)


def test_a_table_that_is_an_argument_is_read_on_each_call():
    gradient = sg.grad(lambda x, table: x * table.groupby("group")["size"].sum().max())
    assert gradient(1.0, TABLE) == 5
    assert gradient(1.0, TABLE.assign(size=[1.0, 9.0, 1.0])) == 9


def test_a_column_of_text():
    assert sg.grad(lambda x, table: x * len(table["group"].sum()))(1.0, TABLE) == 3


def test_python_writes_into_an_array_of_the_kernels():
    def f(x):
        order = np.arange(len(x))
        np.random.RandomState(3).shuffle(order)
        return np.sum(x[order] * np.arange(len(x)))

    assert_agrees(f, POINTS[0])


def test_an_objects_identity_is_not_lost_on_the_way_to_python():
    class Node:
        def __init__(self, weight):
            self.weight = weight

    def f(x):
        first, second = Node(1), Node(1)
        seen = {int(x[0] > 0)}
        seen.add(first)
        return x[0] * (first in seen) + x[1] * (second in seen)

    assert sg.grad(f)(POINTS[1]) == pytest.approx([1, 0, 0])
    node, registry = Node(2), weakref.WeakSet()
    gradient = sg.grad(lambda x: x * node.weight * (node in registry))
    assert gradient(1.0) == 0
    registry.add(node)
    assert gradient(1.0) == 2


def write_and_read(a, b):
    class Unreadable:
        pass

    a[1] = 5
    return b[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.shares_memory(x, x[1:]),
        lambda x: x[::2].strides,
        lambda x: x[1:].base is None,
        lambda x: id(x) == id(x),
        lambda x: np.outer(x, x + 1).T.ravel("K"),
        lambda x: write_and_read(x, x[1:]),
    ],
)
def test_what_a_copy_would_answer_differently_is_refused(f):
    with pytest.raises(sg.UnsupportedError):
        sg.jit(f)(POINTS[1].copy())


def test_an_object_of_a_c_extension_stays_in_python():
    tools = types.SimpleNamespace(function=cython_special.gammaln)  # Its class is Cython's, and of no known library.
    assert sg.grad(lambda x: x * tools.function(3.0))(1.0) == pytest.approx(np.log(2))


MISSING = object()


def halve(x):
    return x / 2


def test_what_python_gives_back_is_the_same_object():
    table = weakref.WeakValueDictionary(half=halve)

    def f(x):
        return x * (table.get("none", MISSING) is MISSING) + 10 * x * (halve in table.values())

    assert sg.grad(f)(1.0) == 11
