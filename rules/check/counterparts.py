"""The exact mathematical function that each host function, such as `numpy.expm1`, stands for.

The checker judges a rule against these, in mpmath when it samples and in SymPy when it proves. The two libraries mostly
agree on names, so one definition serves both, with the library passed in as `lib`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath
import sympy

from satgrad.terms.hosts import BY_DIFFERENCES
from satgrad.terms.operations import Primitive

Counterpart = Callable[..., Any]


class Undefined(Exception):
    """A formula has no real value here."""


class Unreachable(Exception):
    """mpmath cannot evaluate a formula here, or would take too long."""


def _ceiling(lib: Any, x: Any) -> Any:
    return -lib.floor(-x)


def _truncated(lib: Any, x: Any) -> Any:
    return lib.sign(x) * lib.floor(abs(x))


def _whole(lib: Any, n: Any) -> Any:
    if lib is mpmath and not (mpmath.isint(n) and abs(n) <= 30):
        raise Undefined
    return int(n) if lib is mpmath else n


def _normal(lib: Any, x: Any) -> Any:
    return lib.erfc(-x / lib.sqrt(2)) / 2


def _erfcinv(y: Any) -> Any:
    """The inverse of erfc. For a small y, erfinv(1 - y) would lose all its digits."""
    if not 0 < y < 2:
        raise Undefined
    if y > 0.01:
        return mpmath.erfinv(1 - y)
    x = mpmath.sqrt(-mpmath.log(y))
    for _ in range(mpmath.mp.prec.bit_length() + 2):  # Newton's method on the logarithm.
        x += mpmath.log(mpmath.erfc(x) / y) * mpmath.erfc(x) * mpmath.exp(x * x) * mpmath.sqrt(mpmath.pi) / 2
    return x


def _erfcx_ratio(n: Any, x: Any) -> Any:
    root = mpmath.sqrt(2)
    return -_whole(mpmath, n) * root * mpmath.pcfd(-n - 1, root * x) / mpmath.pcfd(-n, root * x)


def _sinc_derivative(n: Any, x: Any) -> Any:
    """From sinc(x) = the integral of cos(pi x t) over 0 < t < 1."""
    n = _whole(mpmath, n)
    return (mpmath.mpc(0, mpmath.pi) ** n * mpmath.hyp1f1(n + 1, n + 2, mpmath.mpc(0, mpmath.pi * x))).real / (n + 1)


def _gamma_quantile(s: Any, lower: Any, upper: Any) -> Any:
    """Newton's method on the logarithms of the point and of the smaller tail, which is concave and so converges."""
    if not (s > 0 and lower > 0 and upper > 0):
        return mpmath.nan
    x, sign = mpmath.mpf(s), 1 if lower < upper else -1
    for _ in range(200):
        tail = mpmath.gammainc(s, *((0, x) if sign > 0 else (x, mpmath.inf)), regularized=True)
        step = sign * mpmath.log(tail / min(lower, upper)) * tail / (x * _gamma_density(mpmath, s, x))
        x *= mpmath.exp(-max(step, -2))
        if abs(step) < mpmath.sqrt(mpmath.eps) / 1000:
            break
    return x


def _by_differences(function: Counterpart, *args: Any) -> Any:
    if mpmath.mp.prec > 256:  # Differences take several times the digits.
        raise Unreachable
    if mpmath.isnan(value := function(mpmath, *args)):
        raise Unreachable
    return value


def _gammainc(s: Any, x: Any) -> Any:
    return mpmath.gammainc(s, 0, x, regularized=True)


def _gamma_density(lib: Any, s: Any, x: Any) -> Any:
    return x ** (s - 1) * lib.exp(-x) / lib.gamma(s)


def _student(s: Any, x: Any) -> Any:
    tail = mpmath.betainc(s / 2, 0.5, 0, s / (s + x * x), regularized=True) / 2
    return tail if x < 0 else 1 - tail


def _lambertw(x: Any, k: Any = 0, tolerance: Any = None) -> Any:
    return mpmath.lambertw(x, int(k))


def _log_gamma(x: Any) -> Any:
    return mpmath.loggamma(x).real


# By the host function's own name. Any other is looked up in the library under that name, unless it is SciPy's: those
# often mean something else there, as `yn` does.
_NAMED_ALIKE = ("beta", "erf", "erfc", "erfcinv", "erfi", "erfinv", "gamma", "hyp1f1", "hyp2f1", "ellipk", "ellipe")
_BOTH: dict[str, Counterpart] = {
    "absolute": lambda lib, x: abs(x),
    "fabs": lambda lib, x: abs(x),
    "ceil": _ceiling,
    "trunc": _truncated,
    "fmod": lambda lib, a, b: a - b * _truncated(lib, a / b),
    "copysign": lambda lib, x, s: abs(x) * (lib.sign(s) if s != 0 else 1),
    "nextafter": lambda lib, x, towards: x,
    "single": lambda lib, x: x,
    "spacing": lambda lib, x: 0 * x,
    "ldexp": lambda lib, x, n: x * 2 ** _truncated(lib, n),
    "power": lambda lib, x, y: x**y,
    "square": lambda lib, x: x * x,
    "reciprocal": lambda lib, x: 1 / x,
    "cbrt": lambda lib, x: lib.sign(x) * lib.cbrt(abs(x)),
    "hypot": lambda lib, x, y: lib.sqrt(x * x + y * y),
    "exp2": lambda lib, x: 2**x,
    "log2": lambda lib, x: lib.log(x) / lib.log(2),
    "log10": lambda lib, x: lib.log(x) / lib.log(10),
    "logaddexp": lambda lib, a, b: lib.log(lib.exp(a) + lib.exp(b)),
    "logaddexp2": lambda lib, a, b: lib.log(2**a + 2**b) / lib.log(2),
    "polygamma": lambda lib, n, x: lib.polygamma(_whole(lib, n), x),
    "polygamma_gap": lambda lib, n, x, h: lib.polygamma(_whole(lib, n), x + h) - lib.polygamma(_whole(lib, n), x),
    "psi": lambda lib, x: lib.digamma(x),
    "binom": lambda lib, n, k: lib.binomial(n, k),
    "erfcx": lambda lib, x: lib.exp(x * x) * lib.erfc(x),
    "ndtr": _normal,
    "logit": lambda lib, x: lib.log(x / (1 - x)),
    "rel_entr": lambda lib, x, y: x * lib.log(x / y) if x != 0 else x,
    "kl_div": lambda lib, x, y: (x * lib.log(x / y) if x != 0 else x) - x + y,
    "gamma_density": _gamma_density,
    "beta_density": lambda lib, a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / lib.beta(a, b),
    "poch": lambda lib, x, h: lib.gamma(x + h) / lib.gamma(x),
    "exp1": lambda lib, x: lib.expint(1, x),
    "iv": lambda lib, v, x: lib.besseli(v, x),
    "jv": lambda lib, v, x: lib.besselj(v, x),
    "kv": lambda lib, v, x: lib.besselk(v, x),
    "yv": lambda lib, v, x: lib.bessely(v, x),
    "ive": lambda lib, v, x: lib.exp(-abs(x)) * lib.besseli(v, x),
    "kve": lambda lib, v, x: lib.exp(x) * lib.besselk(v, x),
    "i0": lambda lib, x: lib.besseli(0, x),
    "i1": lambda lib, x: lib.besseli(1, x),
    "j0": lambda lib, x: lib.besselj(0, x),
    "j1": lambda lib, x: lib.besselj(1, x),
    "k0": lambda lib, x: lib.besselk(0, x),
    "k1": lambda lib, x: lib.besselk(1, x),
    "i0e": lambda lib, x: lib.exp(-abs(x)) * lib.besseli(0, x),
    "i1e": lambda lib, x: lib.exp(-abs(x)) * lib.besseli(1, x),
}
_MPMATH: dict[str, Counterpart] = {
    "rint": mpmath.nint,
    "binary_exponent": lambda x: mpmath.mpf(mpmath.frexp(x)[1]),
    "lgamma": _log_gamma,
    "gammaln": _log_gamma,
    "betaln": lambda a, b: _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b),
    "erfcinv": _erfcinv,
    "ndtri": lambda x: -mpmath.sqrt(2) * _erfcinv(2 * x),
    "log_ndtr": lambda x: mpmath.log(_normal(mpmath, x)) if x < 0 else mpmath.log1p(-_normal(mpmath, -x)),
    "erfcx_ratio": _erfcx_ratio,
    "sinc_derivative": _sinc_derivative,
    "gammainc": _gammainc,
    "gammaincc": lambda s, x: mpmath.gammainc(s, x, mpmath.inf, regularized=True),
    "gammaincinv": lambda s, p: _gamma_quantile(s, p, 1 - p),
    "gammainccinv": lambda s, q: _gamma_quantile(s, 1 - q, q),
    **{name: functools.partial(_by_differences, function) for name, function in BY_DIFFERENCES.items()},
    "betainc": lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
    "betaincc": lambda a, b, x: mpmath.betainc(b, a, 0, 1 - x, regularized=True),
    "stdtr": _student,
    "lambertw": _lambertw,
    "lambertw__real": lambda *args: _lambertw(*args).real,
    "lambertw__imag": lambda *args: _lambertw(*args).imag,
    "wrightomega": lambda x: mpmath.lambertw(mpmath.exp(x)),
}
_SYMPY: dict[str, Counterpart] = {
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "lgamma": lambda x: sympy.log(sympy.gamma(x) ** 2) / 2,
    "gammaln": lambda x: sympy.log(sympy.gamma(x) ** 2) / 2,
    "betaln": lambda a, b: sympy.log(sympy.beta(a, b) ** 2) / 2,
    "ndtri": lambda x: sympy.sqrt(2) * sympy.erfinv(2 * x - 1),
    "gammainc": lambda s, x: sympy.lowergamma(s, x) / sympy.gamma(s),
    "gammaincc": lambda s, x: sympy.uppergamma(s, x) / sympy.gamma(s),
    "betainc": lambda a, b, x: sympy.betainc_regularized(a, b, 0, x),
    "betaincc": lambda a, b, x: 1 - sympy.betainc_regularized(a, b, 0, x),
    "log_ndtr": lambda x: sympy.log(_normal(sympy, x)),
}
# The irrational numbers that rule files write as literals with 16 digits.
_IRRATIONALS: list[Counterpart] = [
    lambda lib: lib.pi,
    lambda lib: lib.sqrt(lib.pi),
    lambda lib: lib.sqrt(2 * lib.pi),
    lambda lib: lib.sqrt(2),
    lambda lib: lib.log(2),
    lambda lib: lib.log(10),
    lambda lib: lib.log(2 * lib.pi),
]


def counterpart(primitive: Primitive, lib: Any) -> Counterpart | None:
    module, _, name = (primitive.host or "").rpartition(".")
    if module == "operator":
        found: Counterpart | None = getattr(operator, name)
        return found
    own = _MPMATH if lib is mpmath else _SYMPY
    if name in own:
        return own[name]
    if name in _BOTH:
        return functools.partial(_BOTH[name], lib)
    return getattr(lib, name.replace("arc", "a"), None) if module != "scipy.special" or name in _NAMED_ALIKE else None


@functools.cache
def _recognised(number: float) -> tuple[Fraction, Counterpart, int]:
    """A literal as a fraction times a power of an irrational: 0.1 is a tenth, and 0.6931471805599453 is log 2."""
    if float(f"{number:.12g}") != number:
        for base, power in ((base, power) for base in _IRRATIONALS for power in (0, 1, -1)):
            scale = base(math) ** power
            fraction = Fraction(number / scale).limit_denominator(200)
            if abs(fraction) < 1000 and math.isclose(fraction * scale, number, rel_tol=5e-16):
                return fraction, base, power
    return Fraction(repr(number)), _IRRATIONALS[0], 0


def real_number(number: float, lib: Any) -> Any:
    """What a literal means over the reals."""
    if math.isnan(number):
        raise Undefined
    if math.isinf(number):
        return (mpmath.inf if lib is mpmath else sympy.oo) * int(math.copysign(1, number))
    fraction, base, power = _recognised(number)
    value = (mpmath.mpf if lib is mpmath else sympy.Integer)(fraction.numerator) / fraction.denominator
    return value * base(lib) ** power if power else value
