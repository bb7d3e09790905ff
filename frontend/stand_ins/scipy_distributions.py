"""The distributions of `scipy.stats`, frozen or not, as inputs of compiled code.

Each is described as an instance of a class in `prelude/scipy/distributions.py`. This module never imports
`scipy.stats`.
"""

from __future__ import annotations

import functools
from typing import Any

from satgrad.frontend.boundary.inputs import Inputs, Signature
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.stand_ins import STAND_INS, StandIn
from satgrad.frontend.core.values import Foreign, Static
from satgrad.frontend.prelude.scipy import distributions
from satgrad.terms.hosts import imported, module_of

_PRELUDE: Any = distributions
# The methods that a class of the prelude has, by the formula that it needs for them.
_METHODS = {
    "_logpdf": ("pdf", "logpdf"),
    "_logpmf": ("pmf", "logpmf"),
    "_cdf": ("cdf", "logcdf", "sf", "logsf"),
    "_ppf": ("ppf",),
}


def _is_univariate(cls: type) -> bool:
    return any(base.__name__ == "rv_generic" and module_of(base).startswith("scipy.") for base in cls.__mro__)


def _is_distribution(cls: type) -> bool:
    is_scipys = module_of(cls).startswith("scipy.stats._") and cls.__name__.endswith(("_gen", "_frozen"))
    return is_scipys or _is_univariate(cls)


@functools.cache
def _listed_family(name: str) -> Any:
    kind = _PRELUDE.FAMILIES.get(name)
    written = tuple(method for formula, methods in _METHODS.items() if hasattr(kind, formula) for method in methods)
    return _PRELUDE.Family(Static((imported(f"scipy.stats.{name}"), kind, frozenset(written))))


def _family(original: Any) -> Any:
    """Freezing copies a distribution, so one of SciPy's is known by its name. A user's is known by its identity."""
    if not is_from_library(type(original)):
        return _PRELUDE.Family(Static((original, None, frozenset())))
    listed = imported(f"scipy.stats.{original.name}")
    is_same = type(listed) is type(original) and (listed.a, listed.b) == (original.a, original.b)
    return _listed_family(original.name) if is_same and original.badvalue != original.badvalue else None


def _describe(inputs: Inputs, distribution: Any) -> Signature:
    original = distribution if _is_univariate(type(distribution)) else getattr(distribution, "dist", distribution)
    name = type(original).__name__.removesuffix("_gen")
    if name == "multivariate_normal_frozen":
        parameters = distribution.mean, distribution.cov, True if distribution.allow_singular else None
        ours = _PRELUDE.Deferred(functools.partial(_PRELUDE.multivariate_normal, *parameters))
    elif name == "multivariate_normal":
        ours = _PRELUDE.MultivariateFamily(_PRELUDE.multivariate_normal)
    elif not _is_univariate(type(original)) or (family := _family(original)) is None:
        return Foreign, f"`scipy.stats.{name.removesuffix('_frozen')}`", "write its formula with `scipy.special`"
    elif original is distribution:
        ours = family
    else:
        ours = _PRELUDE.Frozen(functools.partial(_PRELUDE.call_frozen, family, *distribution.args, **distribution.kwds))
    return inputs.record(distribution, type(ours), vars(ours))


_ENTRY = StandIn(_is_distribution, _describe, library="scipy.stats", module=distributions.__name__, drops_nans=True)
STAND_INS.append(_ENTRY._replace(call_method=distributions.call_method))
