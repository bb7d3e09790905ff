"""The host functions that a primitive may name, and their reference values."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from satgrad.terms.operations import CORE, Applied, Formula, Primitives

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "neg": "-"}
# The functions of `satgrad.runtime.special`, by their oracles: NumPy's and SciPy's.
_SPECIAL: dict[str, Callable[..., Any] | str] = {
    "binary_exponent": lambda x: np.float64(np.frexp(x)[1]),
    "cbrt": np.cbrt,
    "erf": "erf",
    "erfc": "erfc",
    "gamma": "gamma",
    "ldexp": lambda x, n: np.ldexp(x, int(np.clip(np.nan_to_num(n), -4096, 4096))),
    "lgamma": "gammaln",
    "polygamma": "polygamma",
    "single": lambda x: np.float64(np.float32(x)),
}
# The ufuncs of `scipy.special` that a kernel may link.
FROM_SCIPY = (
    *("beta", "betaln", "binom", "erfcinv", "erfcx", "erfinv", "gammaln", "hyp1f1", "i0", "i0e", "i1", "i1e", "iv"),
    *("j0", "j1", "jv", "k0", "k1", "kv", "log_ndtr", "logit", "ndtr", "ndtri", "psi", "rel_entr"),
)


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
    elif module == "scipy.special" and function in FROM_SCIPY:
        found = functools.partial(_from_scipy, function)
    elif module == "special" and function in _SPECIAL:
        oracle = _SPECIAL[function]
        return functools.partial(_from_scipy, oracle) if isinstance(oracle, str) else oracle
    return found


def _from_scipy(name: str, *args: Any) -> Any:
    import scipy.special  # Slow to import, and seldom needed.

    return getattr(scipy.special, name)(*args)[()]


def evaluate(op: str, args: list[Any], primitives: Primitives) -> Any:
    """The value of an operation on numbers."""
    if op in CORE:
        function = CORE[op].evaluate
        assert function is not None
        return function(*(arg.item() if isinstance(arg, np.generic) else arg for arg in args))
    primitive = primitives[op]
    if primitive.definition is not None:
        return _formula(primitive.definition, dict(zip(primitive.parameters, args, strict=True)), primitives)
    function = host_function(primitive.host or "")
    assert function is not None
    with np.errstate(all="ignore"):
        return function(*map(np.float64, args))


def _formula(formula: Formula, values: dict[str, Any], primitives: Primitives) -> Any:
    if isinstance(formula, Applied):
        return evaluate(formula.op, [_formula(arg, values, primitives) for arg in formula.args], primitives)
    return values[formula] if isinstance(formula, str) else formula
