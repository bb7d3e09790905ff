"""pandas columns and tables as data, without importing pandas. `prelude/pandas.py` has what stands for them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Record, Static, Tuple, Value
from satgrad.frontend.prelude import pandas
from satgrad.terms.hosts import module_of

Series: type = pandas.Series
DataFrame: type = pandas.DataFrame
_STAND_INS = {"Series": Series, "DataFrame": DataFrame}
_ROWS_PER_INDEX = 2**40
# NumPy hands these over to the method of that name, if there is one.
_HANDED_TO_PANDAS = frozenset(
    {"sum", "prod", "mean", "std", "var", "min", "max", "amin", "amax", "any", "all", "cumsum", "cumprod", "argmax"}
    | {"argmin", "argsort", "clip", "round", "around", "take", "repeat", "squeeze", "transpose", "flip", "reduce"}
    | {"accumulate"}
)
_ELEMENTWISE = ("fix", "isposinf", "isneginf")  # They only apply ufuncs, so a Series stays one.


def stand_in_for(cls: Any) -> type | None:
    is_theirs = isinstance(cls, type) and module_of(cls).partition(".")[0] == "pandas"
    return _STAND_INS.get(cls.__name__) if is_theirs else None


def fields_of(data: Any, earlier: Sequence[Any]) -> dict[str, Any]:
    """The attributes of its stand-in. `earlier` are the containers of the call so far, and then itself."""
    index = data.index
    if isinstance(index.dtype, np.dtype) and index.dtype.kind == "i" and index.is_unique:
        rows = {"_labels": np.asarray(index, np.int64), "_kind": "integers"}
    else:
        first = next(k for k, x in enumerate(earlier) if stand_in_for(type(x)) and x.index.equals(index))
        rows = {"_labels": np.arange(len(index)) - (first + 1) * _ROWS_PER_INDEX, "_kind": "others"}
    if stand_in_for(type(data)) is Series:
        return {"values": _numbers(data), **rows}
    columns = {name: _numbers(column) for name, column in data.items()}
    if len(columns) < data.shape[1]:
        columns = dict.fromkeys(columns, np.empty(0, object))  # Two have one name.
    shadowed = tuple(name for name in columns if isinstance(name, str) and hasattr(type(data), name))
    return {"_columns": columns, **rows, "_shadowed": shadowed}


def restored(cls: type, fields: Mapping[str, Any], containers: Sequence[Any]) -> Any:
    """pandas' own object for a stand-in. A derivative has no labels, and is an array or a dict of them."""
    data, labels = fields["values" if cls is Series else "_columns"], fields["_labels"]
    if np.ndim(labels) != 1:
        return data
    if fields["_kind"] == "others" and len(labels):
        source = -(labels[0] // _ROWS_PER_INDEX) - 1
        labels = containers[source].index[labels % _ROWS_PER_INDEX] if containers else None
    return getattr(sys.modules["pandas"], cls.__name__)(data, index=labels)


def _numbers(column: Any) -> Any:
    """Strings, categories and nullable numbers become an array that is refused if it is used."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else np.empty(0, object)


def _owner(tracer: Tracer, value: Value) -> type | None:
    contents = tracer.contents(value)
    return contents.tag[0] if isinstance(contents, Record) and contents.tag[0] in (Series, DataFrame) else None


def is_data(tracer: Tracer, value: Value) -> bool:
    return _owner(tracer, value) is not None


def _as_arrays(tracer: Tracer, value: Value) -> Value:
    if isinstance(contents := tracer.contents(value), Tuple):
        plain = contents.with_parts(_as_arrays(tracer, part) for part in contents.parts)
        return value if plain == contents else plain
    return arrays.as_array(tracer, value) if is_data(tracer, value) else value


def call_numpy(tracer: Tracer, called: Any, name: str, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """A ufunc keeps a Series a Series, a few functions call its methods, and the rest take it for an array."""
    call, owners = tracer.context.call, [_owner(tracer, arg) for arg in args]
    is_ufunc = isinstance(called, np.ufunc) and any(owners)
    if called is np.matmul and not keywords:
        return call(tracer, Static(pandas.product), args, {})
    if is_ufunc and not keywords and DataFrame not in owners and (called.nin, called.nout) == (len(args), 1):
        return call(tracer, Static(pandas.on_elements), [Static(called), args[owners.index(Series)], *args], {})
    if name in _HANDED_TO_PANDAS and owners == [Series] and keywords.keys() <= {"ddof"}:
        given = {"ddof": tracer.scalar(0), **keywords} if name in ("std", "var") else keywords
        return call(
            tracer,
            tracer.call(Static(getattr), args[0], Static({"amin": "min", "amax": "max"}.get(name, name))),
            (),
            given,
        )
    is_polynomial = module_of(called).startswith("numpy.polynomial") and name.endswith("val")
    keeps_labels = bool(args and owners[0]) and (is_polynomial or name in _ELEMENTWISE)
    if keeps_labels and owners[0] is Series:
        values = call(tracer, Static(called), [_as_arrays(tracer, x) for x in args], keywords)
        return call(tracer, Static(pandas.with_labels), [args[0], values], {})
    if is_ufunc or keeps_labels or (name in _HANDED_TO_PANDAS and any(owners)):
        raise tracer.refuse(f"this call of `{name}` on pandas data cannot be compiled", "call `.to_numpy()` first")
    return call(
        tracer,
        Static(called),
        [_as_arrays(tracer, x) for x in args],
        {k: _as_arrays(tracer, x) for k, x in keywords.items()},
    )
