"""The ufuncs that Numba lacks, or for which it differs from NumPy at zeros or infinities.

A kernel calls `ufunc_sign` where a rule file names `numpy.sign`, and so on.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered


@jitable
def ufunc_remainder(a: float, b: float) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(0.0, b)
    return rest + b if (b < 0) != (rest < 0) else rest


@jitable
def ufunc_floor_divide(a: float, b: float) -> Any:
    if b == 0:
        return a / b
    rest = np.fmod(a, b)
    quotient = (a - rest) / b - (1.0 if rest != 0 and (b < 0) != (rest < 0) else 0.0)
    if quotient == 0:
        return np.copysign(0.0, a / b)
    return np.floor(quotient) + (1.0 if quotient - np.floor(quotient) > 0.5 else 0.0)


@jitable
def ufunc_heaviside(x: float, at_zero: float) -> Any:
    return 1.0 if x > 0 else 0.0 if x < 0 else at_zero if x == 0 else x


@jitable
def ufunc_sign(x: float) -> Any:
    return 1.0 if x > 0 else -1.0 if x < 0 else abs(x)


@jitable
def ufunc_spacing(x: float) -> Any:
    return np.spacing(x + 0.0)  # The sum has no negative zero.


__all__ = offered(globals())
