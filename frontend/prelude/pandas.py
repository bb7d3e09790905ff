# mypy: ignore-errors
"""The classes that stand for a pandas column or table in compiled code.

They hold NumPy arrays, and offer the part of pandas that numerical code reads its data with. Labels are kept only to be
checked: where pandas would align two columns, their labels must be the same. All else is refused, with a remedy.
"""

import operator

import numpy as np

from satgrad.frontend.core.refusals import only_numbers, refuse, refuse_at_run_unless

_AS_ARRAY = "call `.to_numpy()` first"


def _values_beside(series, other):
    if not isinstance(other, Series):
        return other
    is_aligned = np.array_equal(series._labels, other._labels)
    refuse_at_run_unless(is_aligned, "pandas would align two Series whose labels differ", _AS_ARRAY)
    return other.values


def on_elements(function, series, *operands):
    values = function(*[_values_beside(series, operand) for operand in operands])
    if values.shape != series.shape:
        raise ValueError("the length of the values does not match that of the index")
    return series._with(values)


def product(a, b):
    return a @ b


def _floored(function, series, a, b):
    result = on_elements(function, series, a, b)
    if result.dtype.kind != "f":
        refuse("`//` or `%` on a Series of integers cannot be compiled", _AS_ARRAY)
    return result


def _logical(function, series, a, b):
    """pandas gives integers only if both operands are."""
    result = on_elements(function, series, a, b)
    has_bools = any(np.asarray(_values_beside(series, operand)).dtype == bool for operand in (a, b))
    return result.astype(bool) if has_bools else result


def with_labels(series, values):
    """The result of a NumPy function that only applies operators and ufuncs to a Series."""
    if np.ndim(values) != 1:
        refuse("pandas would label the result of this function", _AS_ARRAY)
    return series._with(values)


class _Positions:
    def __init__(self, series):
        self.series = series

    def __getitem__(self, key):
        series = self.series
        values = series.values[key]
        if not np.ndim(values):
            return values
        may_repeat = series._kind == "integers" and not isinstance(key, slice) and np.asarray(key).dtype != bool
        return Series(values, series._labels[key], "repeatable" if may_repeat else series._kind)


class Series:
    __array_priority__ = 3000  # As in pandas: an array on the left leaves an operator to it.

    def __init__(self, values, labels, kind):
        """`kind` says what the labels are: distinct "integers", "repeatable" integers, or "others".

        The last are not the real labels. They only tell which index a row belongs to, and its place there.
        """
        self.values, self._labels, self._kind = values, labels, kind

    def _with(self, values):
        return Series(values, self._labels, self._kind)

    def __getattr__(self, name):
        refuse(f"`Series.{name}` cannot be compiled", _AS_ARRAY)

    def __array__(self):
        return self.values

    def to_numpy(self, dtype=None, copy=False):
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def tolist(self):
        return self.values.tolist()

    def __iter__(self):
        return iter(self.tolist())

    def __len__(self):
        return len(self.values)

    def __contains__(self, key):
        if self._kind == "others" or not isinstance(key, int | float | np.number):
            refuse("`in` looks for such a label of a Series", "look in `.to_numpy()` for a value")
        return np.any(self._labels == key)

    def __bool__(self):
        raise ValueError("The truth value of a Series is ambiguous")

    @property
    def shape(self):
        return self.values.shape

    @property
    def size(self):
        return len(self)

    @property
    def ndim(self):
        return 1

    @property
    def dtype(self):
        return self.values.dtype

    # ---- Rows

    @property
    def iloc(self):
        return _Positions(self)

    def __getitem__(self, key):
        if isinstance(key, slice):
            return self.iloc[key]
        if np.ndim(key) and np.asarray(key).dtype == bool:
            return self.iloc[_values_beside(self, key)]
        if self._kind == "others" or not isinstance(key, int | np.integer) or isinstance(key, bool):
            refuse("a Series is indexed by such a label", "use `.iloc` for a position, or " + _AS_ARRAY)
        labels = self._labels
        if self._kind == "repeatable":
            refuse_at_run_unless(np.sum(labels == key) < 2, "this label is repeated in the Series", "use `.iloc`")
        guess = key - labels[0] if len(labels) else 0
        if not (0 <= guess < len(labels) and labels[guess] == key):
            if not np.any(labels == key):
                raise KeyError(key)
            guess = np.argmax(labels == key)
        return self.values[guess]

    def __setitem__(self, key, value):
        refuse("a Series is written", "write into `.to_numpy(copy=True)`")

    def dropna(self):
        return self[self.values == self.values]

    # ---- Reductions, which pass over NaN

    def sum(self):
        return np.sum(np.where(self.values == self.values, self.values, 0))

    def count(self):
        return np.sum(self.values == self.values)

    def mean(self):
        total = self.sum()
        return np.asarray(total / self.count(), np.float32 if self.dtype == np.float32 else float)

    def var(self, *, ddof=1):
        known = self.dropna().values
        return np.var(known, ddof=ddof) if len(known) > ddof else np.nan

    def std(self, *, ddof=1):
        return np.sqrt(self.var(ddof=ddof))

    def prod(self):
        return np.prod(self.dropna().values)

    def max(self):
        return np.max(self.dropna().values) if self.dtype.kind != "f" or self.count() else np.nan

    def min(self):
        return np.min(self.dropna().values) if self.dtype.kind != "f" or self.count() else np.nan

    def any(self):
        return np.any(self.dropna().values)

    def all(self):
        return np.all(self.values)

    # ---- Elements

    def copy(self):
        return self._with(self.values.copy())

    def astype(self, dtype):
        values = self.values.astype(dtype)
        if values.dtype.kind in "iu" and not np.all(np.isfinite(self.values)):
            raise ValueError("Cannot convert non-finite values (NA or inf) to integer")
        return self._with(values)

    def fillna(self, value):
        return on_elements(np.where, self, self.notna(), self, value) if self.dtype.kind == "f" else self.copy()

    def shift(self, periods=1):
        if self.dtype.kind != "f":
            refuse("shifting would change the dtype of this Series", "call `.astype(float)` first")
        count, shifted = max(len(self) - abs(periods), 0), np.full_like(self.values, np.nan)
        to, source = max(periods, 0), max(-periods, 0)
        shifted[to : to + count] = self.values[source : source + count]
        return self._with(shifted)

    def diff(self, periods=1):
        return self - self.shift(periods)

    def abs(self):
        return abs(self)

    def isna(self):
        return self != self

    def notna(self):
        return self == self

    def dot(self, other):
        return self @ other

    def __matmul__(self, other):
        return self.values @ _values_beside(self, other)

    def __rmatmul__(self, other):
        return other @ self.values

    def __abs__(self):
        return self._with(abs(self.values))

    def __neg__(self):
        return self._with(~self.values if self.dtype == bool else -self.values)

    def __invert__(self):
        return self._with(~self.values)

    def _update(self, result):
        if result.dtype != self.dtype:
            refuse("an augmented assignment changes the dtype of a Series", "write it as `a = a + b`")
        self.values = result.values
        return self


def _operator(function, combine=on_elements):
    """The methods for `a + b`, `b + a` and `a += b`, or their like."""
    return (
        lambda self, other: combine(function, self, self, other),
        lambda self, other: combine(function, self, other, self),
        lambda self, other: self._update(combine(function, self, self, other)),
    )


for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor", "floordiv", "mod"):
    _combine = _floored if _name in ("floordiv", "mod") else _logical if _name in ("and", "or", "xor") else on_elements
    _methods = _operator(getattr(operator, f"__{_name}__"), _combine)
    for _prefix, _method in zip(("", "r", "i"), _methods, strict=True):
        setattr(Series, f"__{_prefix}{_name}__", _method)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Series, f"__{_name}__", _operator(getattr(operator, _name))[0])


class _Labelled:
    def __init__(self, table):
        self.table = table

    def __getitem__(self, key):
        mask, names = key if isinstance(key, tuple) else (key, list(self.table))
        if not isinstance(mask, Series | np.ndarray) or not isinstance(names, str | int | list):
            refuse("`.loc` is given other than a mask and the names of columns", _AS_ARRAY)
        return self.table[names][mask]

    def __setitem__(self, key, value):
        refuse("a DataFrame is written", "keep the new column in a variable")


class _Row:
    def __init__(self, table, position):
        self._table, self._position = table, position

    def __getattr__(self, name):
        if name not in self._table._columns:
            refuse(f"`{name}` is not a column, and a row has nothing else here", "loop over `zip` of the columns")
        return self._table._columns[name][self._position].item()

    def __getitem__(self, key):
        refuse("a row of `itertuples` is taken as a tuple", "name its column, as in `row.x`")

    def __iter__(self):
        return self[0]


class DataFrame:
    def __init__(self, columns, labels, kind, shadowed):
        """The columns in `shadowed` have the names of pandas' own attributes."""
        self._columns, self._labels, self._kind, self._shadowed = columns, labels, kind, shadowed

    def __getitem__(self, key):
        if isinstance(key, list):
            if any(isinstance(name, bool) for name in key):
                return self[np.array(key)]
            columns = {name: self._columns[name] for name in key}
            refuse_at_run_unless(len(columns) == len(key), "a column is chosen twice", _AS_ARRAY)
            return DataFrame(columns, self._labels, self._kind, self._shadowed)
        if isinstance(key, str | int):
            return Series(self._columns[key], self._labels, self._kind)
        if not isinstance(key, Series | np.ndarray) or key.dtype != bool or key.ndim != 1:
            refuse("rows are chosen from a DataFrame by other than a mask", "choose them from each column")
        if len(key) != len(self):
            raise ValueError("Item wrong length")
        rows = np.flatnonzero(_values_beside(self, key))
        chosen = {name: only_numbers(lambda column: column[rows], (column,)) for name, column in self._columns.items()}
        return DataFrame(chosen, self._labels[rows], self._kind, self._shadowed)

    @property
    def loc(self):
        return _Labelled(self)

    def itertuples(self, index=True):
        for position in range(len(self)):
            yield _Row(self, position)

    def __setitem__(self, key, value):
        refuse("a DataFrame is written", "keep the new column in a variable")

    def __getattr__(self, name):
        if name not in self._columns or name in self._shadowed:
            refuse(f"`DataFrame.{name}` cannot be compiled", 'take a column as in `table["x"]`, or ' + _AS_ARRAY)
        return self[name]

    def __len__(self):
        return len(self._labels)

    def __iter__(self):
        return iter(self._columns)

    def __bool__(self):
        raise ValueError("The truth value of a DataFrame is ambiguous")

    @property
    def shape(self):
        return len(self), len(self._columns)

    def to_numpy(self, dtype=None):
        return np.asarray(np.array(list(self._columns.values())).T, dtype)

    @property
    def values(self):
        return self.to_numpy()

    def __array__(self):
        return self.to_numpy()

    def __matmul__(self, other):
        if isinstance(other, Series | DataFrame) or np.ndim(other) != 1:
            refuse("pandas would label the columns of this product", _AS_ARRAY)
        return Series(self.to_numpy() @ other, self._labels, self._kind)
