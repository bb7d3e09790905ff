"""pandas' Series and DataFrames as inputs and results of compiled code.

Each is described as an instance of a class in `prelude/pandas.py`, whose fields are NumPy arrays, and is made again
from those fields if it is returned. This module never imports pandas.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary.inputs import Inputs, Signature
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.library import in_prelude
from satgrad.frontend.core.stand_ins import STAND_INS, Container, StandIn
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Foreign, Record, Static, Tuple, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.prelude import pandas
from satgrad.terms.hosts import module_of

Series: type = pandas.Series
DataFrame: type = pandas.DataFrame
_UNUSABLE = Foreign("a column that does not hold plain numbers", "convert it with `.to_numpy(float)`")
_ROWS_PER_INDEX = 2**40
# NumPy hands these over to the method of that name, if there is one.
_HANDED_TO_PANDAS = frozenset(
    {"sum", "prod", "mean", "std", "var", "min", "max", "amin", "amax", "any", "all", "cumsum", "cumprod", "argmax"}
    | {"argmin", "argsort", "clip", "round", "around", "take", "repeat", "squeeze", "transpose", "flip", "reduce"}
    | {"accumulate"}
)
_ELEMENTWISE = ("fix", "isposinf", "isneginf")  # They only apply ufuncs, so a Series stays one.


def _replaces(ours: type, cls: type) -> bool:
    return cls.__name__ == ours.__name__ and module_of(cls).partition(".")[0] == "pandas"


def _describe(ours: type, inputs: Inputs, data: Any) -> Signature:
    return inputs.record(data, ours, _fields(data, [*inputs.containers, data]))


def _fields(data: Any, earlier: Sequence[Any]) -> dict[str, Any]:
    """The fields of the stand-in for some data. `earlier` are the containers of the call so far, and then the data."""
    index = data.index
    if isinstance(index.dtype, np.dtype) and index.dtype.kind == "i" and index.is_unique:
        rows = {"_labels": np.asarray(index, np.int64), "_kind": "integers"}
    else:
        labelled = (k for k, x in enumerate(earlier) if _replaces(Series, type(x)) or _replaces(DataFrame, type(x)))
        first = next(k for k in labelled if earlier[k].index.equals(index))
        rows = {"_labels": np.arange(len(index)) - (first + 1) * _ROWS_PER_INDEX, "_kind": "others"}
    if _replaces(Series, type(data)):
        return {"values": _numbers(data), **rows}
    columns = {name: _numbers(column) for name, column in data.items()}
    if len(columns) < data.shape[1]:
        columns = dict.fromkeys(columns, _UNUSABLE)  # Two have one name.
    shadowed = tuple(name for name in columns if isinstance(name, str) and hasattr(type(data), name))
    return {"_columns": columns, **rows, "_shadowed": shadowed}


def _restored(cls: type, fields: Mapping[str, Any], containers: Sequence[Any]) -> Any:
    """pandas' own object for a stand-in. A derivative has no labels, and is an array or a dict of them."""
    data, labels = fields["values" if cls is Series else "_columns"], fields["_labels"]
    if np.ndim(labels) != 1:
        return data
    if fields["_kind"] == "others" and len(labels):
        source = -(labels[0] // _ROWS_PER_INDEX) - 1
        labels = containers[source].index[labels % _ROWS_PER_INDEX] if containers else None
    return getattr(sys.modules["pandas"], cls.__name__)(data, index=labels)


def _numbers(column: Any) -> Any:
    """Strings, categories and nullable numbers are left out. If they are used, the whole table is left to Python."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) and dtypes.is_supported(column.dtype) else _UNUSABLE


def _owner(tracer: Tracer, value: Value) -> type | None:
    contents = tracer.contents(value)
    return contents.owner if isinstance(contents, Record) and contents.owner in (Series, DataFrame) else None


def _has_other_labels(data: Record) -> bool:
    """Labels that are not integers stay in Python, so a result must take them from the call's own data."""
    return data.items["_kind"] == Static("others")


def _with_array(tracer: Tracer, data: Value, array: Value) -> Value:
    return tracer.call(objects.get_attribute(tracer, data, "_with"), array)


def _as_arrays(tracer: Tracer, value: Value) -> Value:
    if isinstance(contents := tracer.contents(value), Tuple):
        plain = contents.with_parts(_as_arrays(tracer, part) for part in contents.parts)
        return value if plain == contents else plain
    return arrays.as_array(tracer, value) if _owner(tracer, value) else value


def _call_numpy(tracer: Tracer, called: Any, name: str, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """A ufunc keeps a Series a Series, a few functions call its methods, and the rest take it for an array."""
    owners = [_owner(tracer, arg) for arg in args]
    is_ufunc = isinstance(called, np.ufunc) and any(owners)
    if called is np.matmul and not keywords:
        return in_prelude(tracer, pandas.product, *args)
    if is_ufunc and not keywords and DataFrame not in owners and (called.nin, called.nout) == (len(args), 1):
        return in_prelude(tracer, pandas.on_elements, Static(called), args[owners.index(Series)], *args)
    if name in _HANDED_TO_PANDAS and owners == [Series] and keywords.keys() <= {"ddof"}:
        given = {"ddof": tracer.scalar(0), **keywords} if name in ("std", "var") else keywords
        own = {"amin": "min", "amax": "max"}.get(name, name)
        return tracer.call(objects.get_attribute(tracer, args[0], own), **given)
    is_polynomial = module_of(called).startswith("numpy.polynomial") and name.endswith("val")
    keeps_labels = bool(args and owners[0]) and (is_polynomial or name in _ELEMENTWISE)
    if keeps_labels and owners[0] is Series:
        values = tracer.call(Static(called), *(_as_arrays(tracer, x) for x in args), **keywords)
        return in_prelude(tracer, pandas.with_labels, args[0], values)
    if is_ufunc or keeps_labels or (name in _HANDED_TO_PANDAS and any(owners)):
        raise tracer.refuse(f"this call of `{name}` on pandas data cannot be compiled", "call `.to_numpy()` first")
    plain = [_as_arrays(tracer, x) for x in args]
    return tracer.call(Static(called), *plain, **{key: _as_arrays(tracer, x) for key, x in keywords.items()})


for _ours in (Series, DataFrame):
    _container = Container(_ours, _restored, _has_other_labels, _call_numpy, _with_array)
    _tests = functools.partial(_replaces, _ours), functools.partial(_describe, _ours)
    STAND_INS.append(StandIn(*_tests, library="pandas", module=pandas.__name__, container=_container))
