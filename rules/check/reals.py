"""Evaluating formulas over the real numbers, by mpmath at any precision.

This is the reference against which `sampling` judges `algebra` identities and partial derivatives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import mpmath

from satgrad.rules.check.counterparts import Undefined, Unreachable, counterpart, real_number
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.hosts import BY_DIFFERENCES
from satgrad.terms.operations import CORE, Primitive, Primitives

_LARGEST_ARGUMENT = 1100  # In bits. Beyond it, exp or sin would need more memory than there is.
_ANY_SIZE = ("add", "sub", "neg", "mul", "div", "abs", "sqrt", "log", "log1p", "atan")
_SPECIAL_PRECISION = 512  # In bits, for any function that is not elementary.
_CHEAP = ("beta_density", "binary_exponent", "cbrt", "gamma_density", "kl_div", "ldexp", "logit", "rel_entr", "single")
# Their series are slow at a large order, or at an argument that is far from 1.
_BY_SERIES = {"betainc", "gammainc", "gammaincc", "hyp1f1", "iv", "jv", "kv", "stdtr"}
_BY_SERIES |= {"gammaincinv", "gammainccinv", "ive", "kve", "yv", *BY_DIFFERENCES}


class Reals:
    """Evaluates at mpmath's present precision. Raises `Undefined` where any step has no real value."""

    def __init__(self, primitives: Primitives) -> None:
        self.primitives = primitives
        self.spread = 0  # How many bits the largest or the smallest step so far has been from 1.

    def __call__(self, formula: Formula, values: Mapping[str, Any]) -> Any:
        value = self._value(formula, values)
        if not isinstance(value, bool) and value and mpmath.isfinite(value):
            self.spread = max(self.spread, abs(mpmath.mag(value)))
        return value

    def _value(self, formula: Formula, values: Mapping[str, Any]) -> Any:
        if not isinstance(formula, Applied):
            return values[formula] if isinstance(formula, str) else real_number(formula, mpmath)
        match formula.op, formula.args:
            case "zero", _:
                return mpmath.mpf(0)
            case "select", (condition, a, b):
                return self(a if self(condition, values) else b, values)
            case "both" | "either", _:
                return (all if formula.op == "both" else any)(self(arg, values) for arg in formula.args)
        args = [self(arg, values) for arg in formula.args]
        if formula.op in CORE and (compare := CORE[formula.op].evaluate):
            return compare(*args)
        primitive = self.primitives[formula.op]
        if primitive.definition is not None:
            return self(primitive.definition, dict(zip(primitive.parameters, args, strict=True)))
        function = counterpart(primitive, mpmath)
        if function is None or not _is_affordable(primitive, args):
            raise Unreachable
        try:
            value = function(*args)
        except (ZeroDivisionError, ValueError):
            raise Undefined from None
        except (OverflowError, MemoryError, NotImplementedError, mpmath.libmp.NoConvergence):
            raise Unreachable from None
        if mpmath.im(value) or not mpmath.isfinite(value):
            raise Undefined
        return mpmath.mpf(mpmath.re(value))


class RoundedReals(Reals):
    """Rounds each step to a float, as a perfect library of functions would."""

    def _value(self, formula: Formula, values: Mapping[str, Any]) -> Any:
        value = super()._value(formula, values)
        return value if isinstance(value, bool) else mpmath.mpf(float(value))


def _is_affordable(primitive: Primitive, args: Sequence[Any]) -> bool:
    """Whether mpmath will be quick. It can spend minutes in a loop without calls, which `at_most` cannot stop."""
    sizes = [mpmath.mag(x) for x in args if x and mpmath.isfinite(x)]
    module, _, name = (primitive.host or "").rpartition(".")
    if module in ("numpy", "operator") or name in _CHEAP:
        return primitive.name in _ANY_SIZE or max(sizes, default=0) <= _LARGEST_ARGUMENT
    if name in _BY_SERIES and (abs(args[0]) > 15 or max(map(abs, sizes), default=0) > 64):
        return False
    return bool(mpmath.mp.prec <= _SPECIAL_PRECISION and max(sizes, default=0) <= _LARGEST_ARGUMENT)
