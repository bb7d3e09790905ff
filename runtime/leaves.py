"""The kinds of a kernel's arguments and results, for each of which it has machine code of its own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from satgrad.runtime.system.cpython import LAYOUT_FLAGS
from satgrad.terms.support.errors import InternalError


class Leaf(NamedTuple):
    """A number, if its rank is 0, or an array."""

    dtype: str
    rank: int = 0
    is_dense: bool = True
    may_be_argument: bool = False  # Whether a result may be the very array that was passed in.

    @property
    def words(self) -> int:
        """How much of a frame it takes."""
        return 1 + self.rank * (1 if self.is_dense else 2)


def leaf_of(argument: Any) -> Leaf:
    if isinstance(argument, np.ndarray):
        name = argument.dtype.name if argument.dtype.isnative else argument.dtype.str
        leaf = Leaf(name, argument.ndim, argument.flags.c_contiguous and argument.flags.aligned)
    else:
        leaf = Leaf("int64" if type(argument) is int else np.result_type(argument).name)
    if leaf.dtype not in ("float64", "int64", "bool", *["float32"] * bool(leaf.rank)):
        raise InternalError(f"a kernel was given {leaf.dtype} data")
    return leaf


def form_of(argument: Any) -> tuple[type, str, int, int]:
    """The class, dtype, rank and layout, which a kernel's function tests at each call."""
    if not isinstance(argument, np.ndarray):
        return type(argument), "", 0, 0
    code = argument.dtype.byteorder + argument.dtype.char  # Machine code tells apart dtypes that compare equal.
    return type(argument), code, argument.ndim, argument.flags.num & LAYOUT_FLAGS
