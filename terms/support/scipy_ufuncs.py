"""The ufuncs of `scipy.special` as host functions, each of which gives one real number.

A host's name says which number that is: `airy__0` is `airy(x)[0]`, and `lambertw__real` is `lambertw(x).real`. A
complex result of which no part is named is NaN unless it is real, as `sqrt` is.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np


def double_loop(ufunc: np.ufunc) -> str | None:
    """The types of the loop that SciPy runs on doubles, if it has one. The integer of Lambert's W is its branch."""
    inputs = "d" * ufunc.nin, "d" * (ufunc.nin - 1) + "D", "Dld"
    loops = (f"{given}->{kind * ufunc.nout}" for given in inputs for kind in "dD")
    return None if ufunc.signature else next((loop for loop in loops if loop in ufunc.types), None)


class ScipyUfunc(NamedTuple):
    function: Any
    ufunc: np.ufunc  # The function itself, or the one that it wraps.
    defaults: tuple[float, ...]  # The wrapper's, for the last operands.
    loop: str
    result: int | None
    part: str  # "real", "imag" or "".

    @staticmethod
    @functools.cache
    def named(name: str) -> ScipyUfunc | None:
        special = importlib.import_module("scipy.special")  # Slow to import, and seldom needed.
        own, *choices = name.split("__")
        function = getattr(special, own, None) if own in special.__all__ else None
        ufunc, defaults = (special._ufuncs._lambertw, (0.0, 1e-8)) if own == "lambertw" else (function, ())
        if not isinstance(ufunc, np.ufunc) or not (loop := double_loop(ufunc)):
            return None
        result = int(choices.pop(0)) if choices and choices[0] in map(str, range(ufunc.nout)) else None
        part = choices.pop(0) if choices and choices[0] in ("real", "imag") and loop.endswith("D") else ""
        is_one_number = not choices and (result is None) == (ufunc.nout == 1)
        return ScipyUfunc(function, ufunc, defaults, loop, result, part) if is_one_number else None

    def takes(self, count: int) -> bool:
        return self.ufunc.nin - len(self.defaults) <= count <= self.ufunc.nin


def scipy_value(name: str, *args: Any) -> Any:
    """The value of a host function, on numbers or arrays."""
    host = ScipyUfunc.named(name)
    assert host is not None
    value = host.function(*args) if host.result is None else host.function(*args)[host.result]
    if host.part:
        return getattr(value, host.part)
    return np.where(value.imag == 0, value.real, np.nan)[()] if host.loop.endswith("D") else value


def real_lambertw(*args: Any, **keywords: Any) -> Any:
    """What a program's `lambertw(...).real` is read as, since no complex number can be compiled."""
    return importlib.import_module("scipy.special").lambertw(*args, **keywords).real
