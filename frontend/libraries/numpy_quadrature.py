"""The nodes and weights of Gaussian quadrature. The library computes them while the program is traced."""

from __future__ import annotations

import functools
from typing import Any

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Value, tuple_of
from satgrad.terms.hosts import imported

_OF_NUMPY = "legendre.leggauss", "hermite.hermgauss", "hermite_e.hermegauss", "laguerre.laggauss", "chebyshev.chebgauss"
_OF_SCIPY = "legendre", "sh_legendre", "hermite", "hermitenorm", "laguerre", "chebyt", "chebyu"


@functools.cache
def _table(name: str, count: int) -> dict[str, Any]:
    return dict(zip(("nodes", "weights"), imported(name)(count), strict=True))


def _rule(name: str, tracer: Tracer, n: Value) -> Value:
    count = known_integer(tracer, n, "the number of nodes")
    tracer.require(count > 0, ValueError, "the number of nodes must be a positive integer")
    columns = (tracer.lookup(_table(name, count), column) for column in ("nodes", "weights"))
    return tuple_of(arrays.materialise(tracer, column) for column in columns)


def _numpys_rule(name: str, tracer: Tracer, deg: Value) -> Value:
    return _rule(name, tracer, deg)


for _name in (f"numpy.polynomial.{own}" for own in _OF_NUMPY):
    implements(_name)(functools.partial(_numpys_rule, _name))
for _name in (f"scipy.special.roots_{own}" for own in _OF_SCIPY):
    implements(_name)(functools.partial(_rule, _name))
