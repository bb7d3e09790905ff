"""The objects of `scipy.stats`, without importing it. `distributions.py` has what stands for them."""

from __future__ import annotations

import functools
from typing import Any

from satgrad.frontend.core.values import Foreign
from satgrad.frontend.prelude.scipy import distributions
from satgrad.terms.hosts import imported, module_of


def is_distribution(cls: type) -> bool:
    return module_of(cls).startswith("scipy.stats._") and cls.__name__.endswith(("_gen", "_frozen"))


def stand_in_for(distribution: Any) -> object:
    prelude: Any = distributions
    family = getattr(distribution, "dist", distribution)
    name = type(family).__name__.removesuffix("_gen")
    if name == "multivariate_normal_frozen":
        parameters = distribution.mean, distribution.cov, True if distribution.allow_singular else None
        return prelude.Frozen(functools.partial(prelude.multivariate_normal, *parameters))
    if name not in prelude.FAMILIES or type(imported(f"scipy.stats.{name}")) is not type(family):
        return Foreign(
            f"`scipy.stats.{name.removesuffix('_frozen')}`",
            "write its formula with `scipy.special`",
        )
    if family is distribution:
        return prelude.Family(prelude.FAMILIES[name])
    return prelude.Frozen(functools.partial(prelude.FAMILIES[name], *distribution.args, **distribution.kwds))
