"""The elementwise functions of SciPy that are not ufuncs. The rule files name those that are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from satgrad.frontend import arrays, scalars
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import implements
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import Scalar, Value
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node


def _each(m: Machine, formula: Callable[..., Node], *operands: Value) -> Value:
    return arrays.elementwise(m, lambda *xs: Scalar(formula(*(scalars.real(m, x) for x in xs)), False), *operands)


def _refuse_exact(m: Machine, exact: Value | None, name: str) -> None:
    if exact and known_integer(m, exact, "`exact`"):
        raise m.refuse(f"`{name}` with `exact=True` is not supported", f"use `math.{name}`")


@implements("scipy.special.softplus")
def _softplus(m: Machine, x: Value) -> Value:
    return _each(m, functools.partial(m.build, "logaddexp", 0.0), x)


@implements("scipy.special.polygamma")
def _polygamma(m: Machine, n: Value, x: Value) -> Value:
    return _each(m, functools.partial(m.build, "polygamma"), n, x)


@implements("scipy.special.factorial")
def _factorial(m: Machine, n: Value, exact: Value | None = None) -> Value:
    _refuse_exact(m, exact, "factorial")
    build = m.build
    return _each(m, lambda n: build("select", build("lt", n, 0.0), 0.0, build("gamma", build("add", n, 1.0))), n)


@implements("scipy.special.comb")
def _comb(m: Machine, N: Value, k: Value, *, exact: Value | None = None) -> Value:
    _refuse_exact(m, exact, "comb")
    build = m.build

    def choices(n: Node, k: Node) -> Node:
        return build("select", build("both", build("le", 0.0, k), build("le", k, n)), build("binom", n, k), 0.0)

    return _each(m, choices, N, k)


# ---- scipy.stats.norm

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _log_density(build: Builder, z: Node, scale: Node) -> Node:
    standard = build("sub", build("mul", build("mul", -0.5, z), z), _LOG_ROOT_TAU)
    return build("sub", standard, build("log", scale))


# By the standardised value, and the scale.
_OF_NORMAL: dict[str, Callable[[Builder, Node, Node], Node]] = {
    "pdf": lambda build, z, scale: build("div", build("normal_density", z), scale),
    "logpdf": _log_density,
    "cdf": lambda build, z, _: build("ndtr", z),
    "logcdf": lambda build, z, _: build("log_ndtr", z),
    "sf": lambda build, z, _: build("ndtr", build("neg", z)),
    "logsf": lambda build, z, _: build("log_ndtr", build("neg", z)),
}


def _located(m: Machine, formula: Callable[..., Node], x: Value, loc: Value | None, scale: Value | None) -> Value:
    def checked(x: Node, loc: Node, scale: Node) -> Node:
        return m.build("select", m.build("lt", 0.0, scale), formula(x, loc, scale), math.nan)

    return _each(m, checked, x, loc or m.scalar(0.0), scale or m.scalar(1.0))


def _normal(name: str, m: Machine, x: Value, loc: Value | None = None, scale: Value | None = None) -> Value:
    def formula(x: Node, loc: Node, scale: Node) -> Node:
        return _OF_NORMAL[name](m.build, m.build("div", m.build("sub", x, loc), scale), scale)

    return _located(m, formula, x, loc, scale)


for _name in _OF_NORMAL:
    implements(f"scipy.stats.norm.{_name}")(functools.partial(_normal, _name))


@implements("scipy.stats.norm.ppf")
def _quantile(m: Machine, q: Value, loc: Value | None = None, scale: Value | None = None) -> Value:
    build = m.build
    return _located(m, lambda q, loc, scale: build("add", build("mul", build("ndtri", q), scale), loc), q, loc, scale)
