"""pandas columns and tables as data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.against_python import assert_not_compiled

import satgrad as sg

P = np.array([0.3, -1.2, 0.8])
TABLE = pd.DataFrame(
    {
        "x": [0.5, -1.0, 2.0, 0.1],
        "y": [1.0, 0.2, np.nan, -0.7],
        "group": np.array([0, 2, 1, 0], np.int32),
        "name": list("abcd"),
        "size": np.float32([1, 2, 3, 4]),
    }
)
INDEXES = {"default": TABLE.index, "shuffled": [2, 0, 3, 1], "dates": pd.date_range("2020", periods=4)}


def whole_columns(p, table):
    x, y = table["x"], table.y
    mean = p[0] + np.exp(p[1] * x) + p[table.group]
    mean += x * table["size"]
    residual = (y - mean) / y.std()
    return np.sum(residual**2) + residual[x > 0].mean() * np.std(mean) + residual.abs().max() + np.dot(x, mean)


def as_arrays(p, table):
    design = table[["x", "size"]]
    x = table.x.to_numpy() if isinstance(table.x, pd.Series) else None
    total = (design @ p[:2]).var() + np.sum(design.values @ p[1:]) + (np.column_stack([table.x, x]) @ p[:2])[2]
    return total + np.sum(np.where(table.x > 0, p[0], x * p[1])) + np.diff(table.x * p[2]).sum()


def by_rows(p, table):
    some = table[table.x > 0]
    total = (p[0] * some.y.fillna(2.0) * some.x).sum() + (p[1] * table.loc[table.group < 2, "x"].diff()).sum()
    total += (table.x.shift(-1) * table.y.shift(1) * p[2]).sum() + len(table.loc[table.y.isna()])
    return total + sum(p[row.group] * row.x**2 for row in table.itertuples())


def by_position(p, table):
    total = 0.0
    for k, x in enumerate(table.x):
        total = total * p[0] + x * p[1] + table["size"].iloc[k - 1] * p[2]
    return total + len(table) * table.x[1:].iloc[0] * p[0]


def assert_agrees(f, *data):
    value, gradient = sg.value_and_grad(f)(P, *data)
    assert value == pytest.approx(f(P, *data))
    assert gradient == pytest.approx([(f(P + h, *data) - f(P - h, *data)) / 2e-6 for h in 1e-6 * np.eye(3)], rel=1e-6)


@pytest.mark.parametrize("f", [whole_columns, as_arrays, by_rows, by_position])
def test_tables(f):
    for index in INDEXES.values():
        assert_agrees(f, TABLE.set_axis(index))


def by_label(p, x):
    return sum(p[k] * x[k] for k in range(3))


def test_an_integer_is_a_label():
    assert_agrees(by_label, TABLE.x)
    assert_agrees(by_label, TABLE.x.set_axis(INDEXES["shuffled"]))
    with pytest.raises(KeyError):
        sg.jit(by_label)(P, TABLE.x[1:])


@pytest.mark.compiled
def test_columns_of_one_table_are_aligned():
    dated = TABLE.set_axis(INDEXES["dates"])
    assert_agrees(lambda p, x, y: ((y - p[0] * x) ** 2).sum(), dated.x, dated.y)


def test_a_series_keeps_its_labels_and_a_gradient_is_an_array():
    def f(p, x):
        return p[0] * x

    pd.testing.assert_series_equal(sg.jit(f)(P, TABLE.x), 0.3 * TABLE.x, check_names=False)
    np.testing.assert_array_equal(sg.grad(lambda x: (x * x).sum())(TABLE.x), 2 * TABLE.x.values, strict=True)
    np.testing.assert_array_equal(sg.jacobian(f)(P, TABLE.x), np.outer(TABLE.x, [1, 0, 0]), strict=True)


def overwrite(table):
    table.x[0] = 1.0


@pytest.mark.parametrize(
    ("f", "remedy"),
    [
        (lambda t: t.x[1:] - t.x[:-1], "labels differ"),
        (lambda t: t.x[0], "iloc"),
        (lambda t: t.x.rolling(2), "to_numpy"),
        (lambda t: np.cumsum(t.y), "to_numpy"),
        (lambda t: np.sum(t), "to_numpy"),
        (lambda t: t.size, "take a column"),
        (lambda t: t["name"].sum(), "convert it"),
        (lambda t: t.group // 0, "to_numpy"),
        (lambda t: t[t.x > 0]["name"].sum(), "convert it"),
        (lambda t: [x for _, x, *_ in t.itertuples()], "row.x"),
        (overwrite, "is written"),
    ],
)
def test_refusals(f, remedy):
    assert __file__ in str(assert_not_compiled(f, TABLE.set_axis(INDEXES["dates"]), cause=remedy))


def test_the_callers_series_is_not_written():
    def f(x):
        x += 1.0

    assert_not_compiled(f, TABLE.x, cause="pandas")


def test_pandas_is_not_imported():
    subprocess.run([sys.executable, "-c", "import sys, satgrad; assert 'pandas' not in sys.modules"], check=True)
