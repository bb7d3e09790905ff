"""From data as it was read to the numbers, arrays and containers that a function takes.

With a type, from `--types` or an annotation, the data is `converted` to it. Without one it gets its `natural` type.
"""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from satgrad.cli.data import by_name
from satgrad.cli.errors import UsageError
from satgrad.cli.kinds import Kind, Numeric, Record

# JSON has no such numbers, so results spell them as strings, and arguments may too.
NON_FINITE = ("NaN", "Infinity", "-Infinity")
_ELEMENTS = {"f": float, "i": int, "u": int, "b": bool}


def _numbers(data: Any, name: str) -> Any:
    """Nested lists, ready for NumPy, which would make text of them all if one entry were text."""
    if isinstance(data, list | tuple):
        return [_numbers(item, name) for item in data]
    if isinstance(data, str) and data in NON_FINITE or (isinstance(data, int) and abs(data) >= 2**63):
        return float(str(data))
    if not isinstance(data, int | float) and getattr(getattr(data, "dtype", None), "kind", "") not in _ELEMENTS:
        found = f"data of dtype {data.dtype}" if isinstance(data, np.ndarray) else reprlib.repr(data)
        found = "null" if data is None else f"the text {found}" if isinstance(data, str) else found
        raise UsageError(f"`{name}` must be made of real numbers, without quotes, but has {found}")
    return data


def _array(data: Any, name: str) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(_numbers(data, name))
    except ValueError:
        raise UsageError(f"the rows of `{name}` differ in length; for a tuple of arrays, say so in --types") from None


def converted(data: Any, kind: Kind, name: str) -> Any:
    """The data as a value of that type, if no number changes on the way."""
    if isinstance(kind, Record):
        return _record(data, kind, name)
    if isinstance(kind, tuple):
        if not isinstance(data, list | tuple | np.ndarray) or getattr(data, "ndim", 1) == 0 or len(data) != len(kind):
            raise UsageError(f"`{name}` is a tuple, and must be given as a list of {len(kind)} entries")
        return tuple(converted(data[k], part, f"{name}[{k}]") for k, part in enumerate(kind))
    array = _array(data, name)
    if array.shape == (0,) and kind.rank:
        array = array.reshape((0,) * kind.rank)
    if array.ndim != kind.rank:
        found = f"an array of shape {array.shape}" if array.ndim else "one number"
        raise UsageError(f"`{name}` has the type {kind}, but is given {found}")
    with np.errstate(invalid="ignore", over="ignore"):
        result: np.ndarray[Any, Any] = array.astype(kind.element, order="C")
    if result.dtype.kind != "f" and (changed := array[result != array]).size:
        raise UsageError(f"`{name}` has the type {kind}, which cannot hold {changed[0]}")
    return result if kind.rank else kind.element(result[()])


def _record(data: Any, kind: Record, name: str) -> Any:
    given = by_name(data, list(kind.fields), f"`{name}`")
    fields = {key: converted(item, kind.fields[key], f"{name}.{key}") for key, item in given.items()}
    try:
        return kind.cls(**fields)
    except TypeError as error:
        raise UsageError(f"`{name}` is not a whole {kind.cls.__name__}: {error}") from None


def natural(data: Any, name: str, as_floats: bool) -> Any:
    """The data in the type that it suggests. JSON does not tell 1 from 1.0, so the caller may ask for floats."""
    if isinstance(data, np.ndarray) and data.dtype.kind == "U" and not data.ndim:
        data = data.item()
    if isinstance(data, dict):
        return {key: natural(item, f"{name}[{key!r}]", as_floats) for key, item in data.items()}
    if data is None or (isinstance(data, str) and data not in NON_FINITE):
        return data
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return tuple(natural(item, f"{name}[{k}]", as_floats) for k, item in enumerate(data))
    array = _array(data, name)
    element = _ELEMENTS[array.dtype.kind]
    return converted(array, Numeric(float if as_floats and element is int else element, array.ndim), name)
