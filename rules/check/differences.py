"""Testing a partial against differences in floating point, for a function of SciPy that mpmath lacks.

This finds a wrong formula, but not one that merely loses digits. It keeps to arguments of moderate size, and to points
where differences with two lengths of step agree.
"""

from __future__ import annotations

import warnings

import mpmath
import numpy as np
from scipy.differentiate import derivative

from satgrad.rules.check.claims import Claim, Refuted, parts
from satgrad.rules.check.counterparts import counterpart
from satgrad.rules.check.floats import Column, Floats, chosen, points_for
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.operations import Primitives

TOLERANCE = 1e-6
_SETTLED = 1e-9
_MOST_POINTS = 400


def lacks_counterpart(formula: Formula, primitives: Primitives) -> bool:
    called = (primitives[part.op] for part in parts(formula) if isinstance(part, Applied) and part.op in primitives)
    return any(
        lacks_counterpart(each.definition, primitives)
        if each.definition is not None
        else (each.host or "").startswith("scipy.") and counterpart(each, mpmath) is None
        for each in called
    )


def sample_differences(claim: Claim, primitives: Primitives) -> int:
    """At how many points the claim was put to the test. Raises `Refuted` if it failed."""
    by, points = claim.by, points_for(claim, primitives)
    if by is None or points is None:
        return 0
    sizes = np.abs(np.array(list(points.values()), float))
    points = chosen(points, np.flatnonzero(((sizes > 0.01) & (sizes < 30)).all(axis=0))[:_MOST_POINTS])
    others = [name for name in points if name != by]

    def value(x: Column, *rest: Column) -> Column:
        columns = (column.ravel() for column in np.broadcast_arrays(x, *rest))
        return Floats(primitives, dict(zip([by, *others], columns, strict=True)))(claim.left).reshape(x.shape)

    x, rest = points[by], tuple(points[name] for name in others)
    if not len(x):
        return 0
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        steps = (fraction * np.minimum(abs(x), 1.0) for fraction in (0.02, 0.007))
        slope, again = (derivative(value, x, args=rest, initial_step=step, maxiter=1).df for step in steps)
        claimed, height = Floats(primitives, points)(claim.right), abs(value(x, *rest))
        is_settled = (abs(slope - again) <= _SETTLED * abs(slope)) & (abs(slope * x) > 1e-4 * height + 1e-200)
        is_wrong = is_settled & ~(abs(claimed - slope) <= TOLERANCE * abs(slope))
    if is_wrong.any():
        index = np.argmax(is_wrong)
        where = ", ".join(f"{name} = {column[index].item()!r}" for name, column in points.items())
        raise Refuted(f"at {where} the slope is {slope[index]:.8g}, but the rule gives {claimed[index].item()!r}")
    return int(is_settled.sum())
