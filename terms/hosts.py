"""The host functions that a primitive may name, and the reference value of each operation on numbers.

A rule file says how to compute a primitive by naming a function of NumPy, SciPy or satgrad's own runtime. The
interpreter, constant folding and the rule checker evaluate it through this file. For satgrad's own functions they use
an independent oracle, so that tests compare two implementations.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from satgrad.terms.formulas import evaluate_formula
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.support.scipy_ufuncs import scipy_value

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "neg": "-"}
# The special functions of `satgrad.runtime.library`, by their oracles: NumPy's, SciPy's and mpmath's.
_SPECIAL: dict[str, Callable[..., Any] | str] = {
    "beta_density": lambda a, b, x: _with_mpmath(_beta_density, 0, a, b, x, cancels=True),
    "binary_exponent": lambda x: np.float64(np.frexp(x)[1]),
    "cbrt": np.cbrt,
    "erf": "erf",
    "erfc": "erfc",
    "erfcx_ratio": lambda n, x: _with_mpmath(_erfcx_ratio, n, x),
    "gamma": "gamma",
    "gamma_density": lambda s, x: np.float64(0) if np.inf in (s, x) else _with_mpmath(_gamma_density_by_shape, 0, s, x),
    "ldexp": lambda x, n: np.ldexp(x, int(np.clip(np.nan_to_num(n), -4096, 4096))),
    "lgamma": "gammaln",
    "polygamma": "polygamma",
    "polygamma_gap": lambda n, x, step: _with_mpmath(_polygamma_gap, n, x, step, cancels=True),
    "sinc_derivative": lambda n, x: _with_mpmath(_sinc_derivative, n, x, cancels=True),
    "single": lambda x: np.float64(np.float32(x)),
}
# Derivatives by shapes and orders. Each is a function of mpmath and the operands, and takes differences in many digits.
BY_DIFFERENCES: dict[str, Callable[..., Any]] = {
    "bessel_partial": lambda mp, kind, m, n, v, x: _partial(mp, _bessel, (kind, v, x), (0, n, m)),
    "beta_density_by_shapes": lambda mp, m, n, *args: _partial(mp, _beta_density, (0, *args), (0, m, n, 0)),
    "betainc_by_shapes": lambda mp, m, n, *args: _partial(mp, _beta_tail, (*args, args[2] < 0.5), (m, n, 0, 0)),
    "gamma_density_by_shape": lambda mp, n, s, x: _gamma_density_by_shape(mp, int(n), s, x),
    "gammainc_by_shape": lambda mp, n, s, x: _gammainc_by_shape(mp, int(n), s, x),
    "student_by_shape": lambda mp, n, *args: _partial(mp, _student_tail, args, (n, 0)),
    "student_density_by_shape": lambda mp, n, *args: _partial(mp, _student_density, args, (n, 0)),
}
_SPECIAL |= {name: lambda *args, f=f: _with_mpmath(f, *args) for name, f in BY_DIFFERENCES.items()}


def module_of(obj: Any) -> str:
    """The name of the module that defines it, or "". Some of Cython's classes have a descriptor in its place."""
    name = getattr(obj, "__module__", None)
    return name if isinstance(name, str) else ""


def imported(name: str) -> Any:
    """The object of that dotted name. None if its module has not been imported, so that no program can hold it."""
    module, _, attribute = name.rpartition(".")
    if name in sys.modules or not module:
        return sys.modules.get(name)
    owner = imported(module)
    # A package may import a submodule as soon as it is asked for it.
    return vars(owner).get(attribute) if isinstance(owner, ModuleType) else getattr(owner, attribute, None)


def host_function(name: str) -> Callable[..., Any] | None:
    """The function of that dotted name, which never raises on NumPy floats; None if there is none."""
    module, _, function = name.rpartition(".")
    found: Callable[..., Any] | None = None
    if module == "numpy" and isinstance(getattr(np, function, None), np.ufunc):
        found = getattr(np, function)
    elif module == "operator" and function in OPERATORS:
        found = getattr(operator, function)
    elif module == "scipy.special":  # SciPy is slow to import, so only a user's file is checked against it.
        found = functools.partial(scipy_value, function)
    elif module == "special" and function in _SPECIAL:
        oracle = _SPECIAL[function]
        return functools.partial(_from_scipy, oracle) if isinstance(oracle, str) else oracle
    return found


def _from_scipy(name: str, *args: Any) -> Any:
    import scipy.special  # Slow to import, and seldom needed.

    return getattr(scipy.special, name)(*args)[()]


def _with_mpmath(formula: Callable[..., Any], order: float, *args: float, cancels: bool = False) -> Any:
    """A derivative that SciPy lacks, at finite arguments, with digits to spare if it cancels."""
    import mpmath

    if 0 <= order <= 100 and order % 1 == 0 and np.isfinite(args).all():
        digits = 30 + cancels * int(sum(abs(np.log10(abs(x) or 1)) for x in args))
        with mpmath.workdps(digits), contextlib.suppress(ValueError, ZeroDivisionError):  # At a pole.
            return np.float64(formula(mpmath, int(order), *map(mpmath.mpf, args)))
    return np.float64(np.nan)


def _erfcx_ratio(mp: Any, n: int, x: Any) -> Any:
    return -2 * n * mp.hermite(-n - 1, x) / mp.hermite(-n, x)


def _gamma_density_by_shape(mp: Any, n: int, s: Any, x: Any) -> Any:
    is_defined = min(s, x) > 0 or (n == 0 and min(s, x) == 0)
    return mp.diff(lambda s: x ** (s - 1) * mp.exp(-x) * mp.rgamma(s), s, n) if is_defined else mp.nan


def _beta_density(mp: Any, _: int, a: Any, b: Any, x: Any) -> Any:
    is_defined = min(a, b, x, 1 - x) >= 0
    return x ** (a - 1) * (1 - x) ** (b - 1) * mp.gamma(a + b) * mp.rgamma(a) * mp.rgamma(b) if is_defined else mp.nan


def _gammainc_by_shape(mp: Any, n: int, s: Any, x: Any) -> Any:
    sign, ends = (1, (0, x)) if x < s else (-1, (x, mp.inf))  # The smaller tail.
    return sign * mp.diff(lambda s: mp.gammainc(s, *ends, regularized=True), s, n) if 0 < s < 1e4 and x > 0 else mp.nan


def _partial(mp: Any, function: Callable[..., Any], args: tuple[Any, ...], orders: tuple[Any, ...]) -> Any:
    if max(map(abs, args)) > 1e4:  # mpmath's series would take too long.
        return mp.nan
    found = mp.diff(functools.partial(function, mp), args, tuple(map(int, orders)))
    return mp.nan if mp.im(found) else mp.re(found)


def _bessel(mp: Any, kind: Any, v: Any, x: Any) -> Any:
    function = (mp.besselj, mp.bessely, mp.besseli, mp.besselk, mp.besseli, mp.besselk)[int(kind)]
    return function(v, x) * mp.exp(-x if kind == 4 else x if kind == 5 else 0)


def _beta_tail(mp: Any, a: Any, b: Any, x: Any, is_lower: bool) -> Any:
    """The distribution function, up to a constant."""
    return mp.betainc(a, b, 0, x, regularized=True) if is_lower else -mp.betainc(b, a, 0, 1 - x, regularized=True)


def _student_tail(mp: Any, df: Any, z: Any) -> Any:
    return -mp.sign(z) * _beta_tail(mp, df / 2, 0.5, 1 / (1 + z * z), abs(z) > 1) / 2


def _student_density(mp: Any, df: Any, z: Any) -> Any:
    return (1 + z * z) ** (-(df + 1) / 2) / mp.beta(df / 2, 0.5)


def _polygamma_gap(mp: Any, n: int, x: Any, step: Any) -> Any:
    return mp.psi(n, x + step) - mp.psi(n, x) if min(x, x + step) > -1e4 else mp.nan  # It counts up from x.


def _sinc_derivative(mp: Any, n: int, x: Any) -> Any:
    return ((1j * mp.pi) ** n * mp.hyp1f1(n + 1, n + 2, 1j * mp.pi * x)).real / (n + 1)


def evaluate(op: str, args: list[Any], primitives: Primitives) -> Any:
    """The value of an operation on numbers."""
    if op in CORE:
        function = CORE[op].evaluate
        assert function is not None
        return function(*(arg.item() if isinstance(arg, np.generic) else arg for arg in args))
    primitive = primitives[op]
    if primitive.definition is not None:
        values = dict(zip(primitive.parameters, args, strict=True))
        return evaluate_formula(primitive.definition, values, lambda op, xs: evaluate(op, xs, primitives), lambda x: x)
    function = host_function(primitive.host or "")
    assert function is not None
    with np.errstate(all="ignore"):
        return function(*map(np.float64, args))
