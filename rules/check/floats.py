"""Evaluating formulas in floating point at thousands of points at once, and choosing those points.

A set of points has one NumPy column for each variable of a claim. The points mix ordinary numbers with the ones at
which identities usually fail: zeros of both signs, tiny and huge numbers, infinities, NaN, the neighbours of the rule's
own constants, and equal or opposite values of two variables.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.rules.check.claims import Claim, Kind, parts
from satgrad.terms.formulas import Applied, Formula, evaluate_formula
from satgrad.terms.hosts import host_function
from satgrad.terms.operations import Primitive, Primitives

Column = np.ndarray[Any, Any]
Points = dict[str, Column]

SMALLEST, LARGEST = sys.float_info.min, sys.float_info.max
_POINTS, _FEW = 12_000, 100
_ORDINARY = (1, 2, 0.5, 3, 0.1, 0.7, 1.7, 5, 12.5, 1 - 2**-30, 1 + 2**-30)
_HUGE = (20, 45, 200, 700, 800, 1e8, 1e16, 1e100, 1e200, 1e300, LARGEST)
_TINY = (1e-4, 1e-8, 1e-17, 1e-100, 1e-200, 1e-300, 5e-324)
_AWKWARD = [sign * x for x in (*_ORDINARY, 0.0, *_HUGE, *_TINY, math.inf) for sign in (1.0, -1.0)] + [math.nan]
_CORE: dict[str, Any] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "both": np.logical_and,
    "either": np.logical_or,
    "negate": np.logical_not,
    "select": np.where,
    "zero": float,
}
_ZERO_IS_EXACT = ("add", "sub", "fmod", "floor", "ceil", "trunc", "rint", "binary_exponent")


class Floats:
    """Evaluates formulas at some points."""

    def __init__(self, primitives: Primitives, points: Points) -> None:
        self.primitives, self.points = primitives, points

    def __call__(self, formula: Formula) -> Column:
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._value(formula, self.points), count(self.points))

    def _value(self, formula: Formula, values: Mapping[str, Any]) -> Any:
        # A constant is a whole column too. Given a lone 0.5 as its exponent, NumPy's `power` would take a square root.
        return evaluate_formula(formula, values, self._apply, lambda number: np.full(count(self.points), number))

    def _apply(self, op: str, args: Sequence[Any]) -> Any:
        if op in _CORE:
            return _CORE[op](*args)
        primitive = self.primitives[op]
        if primitive.definition is not None:
            return self._value(primitive.definition, dict(zip(primitive.parameters, args, strict=True)))
        return self._host(primitive, args)

    def _host(self, primitive: Primitive, args: Sequence[Any]) -> Any:
        function = host_function(primitive.host or "")
        assert function is not None
        is_ufunc = not (primitive.host or "").startswith("special.")
        return (function if is_ufunc else np.vectorize(function, otypes=[float]))(*args)


class WatchedFloats(Floats):
    """Also notes where an operation overflows or underflows."""

    def __init__(self, primitives: Primitives, points: Points) -> None:
        super().__init__(primitives, points)
        self.out_of_range = np.zeros(count(points), bool)

    def _host(self, primitive: Primitive, args: Sequence[Any]) -> Any:
        result = super()._host(primitive, args)
        lost = np.isinf(result) | ((abs(result) < SMALLEST) & (primitive.name not in _ZERO_IS_EXACT))
        for arg in args:  # Poles and exact zeros lie at 0, at infinity, and for one operand at 1.
            lost = lost & np.isfinite(arg) & (arg != 0) & ((len(args) > 1) | (abs(arg) != 1))
        self.out_of_range |= lost
        return result


def count(points: Points) -> int:
    return max(map(len, points.values()), default=1)


def chosen(points: Points, which: Any) -> Points:
    return {name: column[which] for name, column in points.items()}


def points_for(claim: Claim, primitives: Primitives) -> Points | None:
    """Points at which the premises hold, if any are found. The first ones give each variable each awkward value."""
    random = np.random.default_rng(0)
    literals = np.array([part for part in claim.parts if isinstance(part, float)] or [1.0])
    edges = np.concatenate([literals, -literals, np.nextafter(literals, np.inf), np.nextafter(literals, -np.inf)])
    points: Points = {}
    for name, kind in claim.kinds.items():
        signs = random.choice([1.0, -1.0], _POINTS)
        earlier = np.array([column for column in points.values() if column.dtype == float] or [signs])
        equal = earlier[random.integers(len(earlier), size=_POINTS), np.arange(_POINTS)]
        sources = [
            (0.30, random.choice(_AWKWARD, _POINTS)),
            (0.22, np.round(random.normal(0, 2, _POINTS), 3) + 0.0),
            (0.15, random.integers(-13, 14, _POINTS).astype(float)),
            (0.08, signs * 10 ** random.uniform(-300, 300, _POINTS)),
            (0.05, signs * 2.0 ** random.integers(-8, 9, _POINTS)),
            (0.08, random.choice(edges, _POINTS)),
            (0.09, equal),
            (0.03, -equal),
        ]
        weights, columns = zip(*sources, strict=True)
        column = np.choose(random.choice(len(sources), _POINTS, p=weights), columns)
        first = len(points) * len(_AWKWARD)
        column[: len(claim.kinds) * len(_AWKWARD)] = 0.7 + 0.6 * len(points)
        column[first : first + len(_AWKWARD)] = _AWKWARD
        if kind is Kind.CONSTANT:
            column = np.where(np.isfinite(column), column + 0.0, 1.0)
        points[name] = signs > 0 if kind is Kind.TRUTH else column
    if _satisfied(claim, primitives, points).sum() < _FEW:
        points = _redrawn(claim, primitives, points, random)
    if points:
        rows = np.array(list(points.values()), float).T.copy()
        _, distinct = np.unique(rows.view(f"V{8 * len(points)}"), return_index=True)
        points = chosen(points, np.sort(distinct))
    holds = _satisfied(claim, primitives, points)
    return chosen(points, holds) if holds.any() else None


def _redrawn(claim: Claim, primitives: Primitives, points: Points, random: np.random.Generator) -> Points:
    """Random points seldom meet many conditions at once. So each that concerns one variable is met by itself."""
    points, conditions = dict(points), list(claim.premises)
    for condition in conditions:
        if isinstance(condition, Applied) and condition.op == "both":
            conditions.extend(condition.args)
        elif len(names := {part for part in parts(condition) if isinstance(part, str)}) == 1:
            name, holds = names.pop(), Floats(primitives, points)(condition).astype(bool)
            if holds.any():
                points[name] = np.where(holds, points[name], random.choice(points[name][holds], len(holds)))
    return points


def is_isolated(claim: Claim, primitives: Primitives) -> bool:
    """Whether the domain of a partial's primitive leaves that parameter no room to move, as for a whole number."""
    points = points_for(claim, primitives)
    if points is None or claim.by is None:
        return False
    points = chosen(points, abs(points[claim.by]) < 1e6)
    neighbours = (points | {claim.by: points[claim.by] + step} for step in (-1e-7, 1e-7))
    return not any(_satisfied(claim, primitives, moved).any() for moved in neighbours)


def _satisfied(claim: Claim, primitives: Primitives, points: Points) -> Column:
    holds, floats = np.ones(count(points), bool), Floats(primitives, points)
    for premise in claim.premises:
        holds &= floats(premise)
    return holds
