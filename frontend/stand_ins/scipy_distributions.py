"""The distributions of `scipy.stats`, frozen or not, as inputs of compiled code.

Each is described as an instance of a class in `prelude/scipy/distributions.py`. This module never imports
`scipy.stats`.
"""

from __future__ import annotations

import functools
from typing import Any

from satgrad.frontend.boundary.inputs import Inputs, Signature
from satgrad.frontend.core.stand_ins import STAND_INS, StandIn
from satgrad.frontend.core.values import Foreign
from satgrad.frontend.prelude.scipy import distributions
from satgrad.terms.hosts import imported, module_of


def _is_distribution(cls: type) -> bool:
    return module_of(cls).startswith("scipy.stats._") and cls.__name__.endswith(("_gen", "_frozen"))


def _describe(inputs: Inputs, distribution: Any) -> Signature:
    prelude: Any = distributions
    family = getattr(distribution, "dist", distribution)
    name = type(family).__name__.removesuffix("_gen")
    if name == "multivariate_normal_frozen":
        parameters = distribution.mean, distribution.cov, True if distribution.allow_singular else None
        ours = prelude.Frozen(functools.partial(prelude.multivariate_normal, *parameters))
    elif name not in prelude.FAMILIES or type(imported(f"scipy.stats.{name}")) is not type(family):
        return Foreign, f"`scipy.stats.{name.removesuffix('_frozen')}`", "write its formula with `scipy.special`"
    elif family is distribution:
        ours = prelude.Family(prelude.FAMILIES[name])
    else:
        ours = prelude.Frozen(functools.partial(prelude.FAMILIES[name], *distribution.args, **distribution.kwds))
    return inputs.record(distribution, type(ours), vars(ours))


_ENTRY = StandIn(_is_distribution, _describe, library="scipy.stats", module=distributions.__name__, drops_nans=True)
STAND_INS.append(_ENTRY._replace(call_method=distributions.call_method))
