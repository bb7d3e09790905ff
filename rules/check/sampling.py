"""Testing a claim at many points, as strictly as its tier demands.

An identity of a strict tier, or a fact of an analysis, is evaluated in floating point. An `algebra` identity is
evaluated by mpmath, at a precision high enough to rule out cancellation. A partial derivative is evaluated in floating
point and compared with differences of its primitive in mpmath, so it must be accurate as well as true.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import mpmath
import numpy as np
import scipy.special  # noqa: F401  Hosts import it when first called, which a limit on effort could cut short.

from satgrad.rules.check.claims import ZERO, Claim, Refuted, parts
from satgrad.rules.check.counterparts import Undefined, Unreachable, real_number
from satgrad.rules.check.effort import Exhausted, at_most
from satgrad.rules.check.floats import SMALLEST, Column, Floats, Points, WatchedFloats, chosen, count, points_for
from satgrad.rules.check.reals import Reals, RoundedReals
from satgrad.terms.formulas import Applied
from satgrad.terms.operations import Primitives

Point = dict[str, Any]

ROUNDING_ULPS = 4  # And one more for each operation on the right side.
SLOPE_TOLERANCE = 1e-12
_REAL_TOLERANCE = 1e-14  # A rule's constants have 16 digits.
_POINTS_PER_VARIABLE = 80  # For mpmath, which takes them one at a time.
_WIDEST_SPREAD = 1400  # In bits. Wider, and no affordable precision rules out cancellation.
_EFFORT_PER_POINT, _EFFORT_PER_CLAIM = 60_000, 160_000
_PRECISION_STEP = 64  # mpmath works out tables anew for each precision.


def sample(claim: Claim, primitives: Primitives) -> int:
    """At how many points the claim was put to the test. Raises `Refuted` if it failed."""
    points = points_for(claim, primitives)
    if points is None:
        return 0
    if claim.by:
        return _Slopes(claim, primitives).sample(points)
    if claim.tier == "algebra":
        return _count_judged(points, lambda point: _equal_over_reals(claim, primitives, point))
    return _sample_floats(claim, primitives, points)


def _shown(point: Point) -> str:
    return "at " + ", ".join(f"{name} = {value!r}" for name, value in point.items()) if point else "everywhere"


def _point(points: Points, index: int) -> Point:
    return {name: column[index].item() for name, column in points.items()}


def _simplest(points: Points, among: Column) -> int:
    return int(min(np.flatnonzero(among)[:500], key=lambda index: len(_shown(_point(points, index)))))


def _sample_floats(claim: Claim, primitives: Primitives, points: Points) -> int:
    floats = WatchedFloats(primitives, points)
    left, right = floats(claim.left).astype(float), floats(claim.right).astype(float)
    agree = (left == right) | (np.isnan(left) & np.isnan(right))
    excused = np.isnan(left) & (ZERO in parts(claim.left))  # A symbolic zero absorbs even NaN.
    if claim.tier in ("rounding", "normwise"):  # The norm of one number is its size.
        ulps = ROUNDING_ULPS + sum(isinstance(part, Applied) for part in parts(claim.right))
        with np.errstate(all="ignore"):
            agree |= abs(left - right) <= ulps * np.spacing(np.minimum(abs(left), abs(right)))
        excused |= floats.out_of_range
    elif not any(isinstance(part, Applied) and part.op in ("chain", "zero") for part in claim.parts):
        agree &= (left != 0) | (np.signbit(left) == np.signbit(right))  # A derivative's zero has no sign to keep.
    if (wrong := ~agree & ~excused).any():
        index = _simplest(points, wrong)
        where = _shown(_point(points, index))
        if claim.tier is None:
            raise Refuted(f"{where} the premises hold, but the conclusion does not")
        a, b = (floats(side)[index].item() for side in (claim.left, claim.right))
        sides = f"the left side is {a!r} and the right side is {b!r}"
        raise Refuted(f"{where} {sides}, which `{claim.tier}` does not allow")
    return int(np.sum(~excused))


def _finite_points(points: Points) -> Iterator[Point]:
    usable = np.ones(count(points), bool)
    for column in points.values():
        usable &= ((column == 0) & ~np.signbit(column)) | ((abs(column) >= 1e-300) & (abs(column) <= 1e300))
    return (_point(points, index) for index in np.flatnonzero(usable)[: 1 + _POINTS_PER_VARIABLE * len(points)])


def _count_judged(points: Points, judge: Callable[[Point], bool]) -> int:
    """How many points put the claim to the test. `judge` says whether one did, and raises if the claim failed there.

    If the points cost too much, some are skipped, evenly along the list.
    """
    judged, spent, usable = 0, 0, list(_finite_points(points))
    for done, point in enumerate(usable):
        if spent <= _EFFORT_PER_POINT + _EFFORT_PER_CLAIM * done / len(usable):
            with contextlib.suppress(Undefined, Unreachable, Exhausted), at_most(_EFFORT_PER_POINT) as calls:
                judged += judge(point)
            spent += calls()
    return judged


def _exactly(point: Point, claim: Claim) -> Point:
    """A point in mpmath's numbers. If the claim has the literal 0.1, the point 0.1 is taken as a tenth too."""
    literals = {abs(part) for part in claim.parts if isinstance(part, float)}
    return {
        name: x if isinstance(x, bool) else real_number(x, mpmath) if abs(x) in literals else mpmath.mpf(x)
        for name, x in point.items()
    }


def _precision(bits: int) -> Any:
    return mpmath.workprec(bits + -bits % _PRECISION_STEP)


def _equal_over_reals(claim: Claim, primitives: Primitives, point: Point) -> bool:
    """The sides may differ at a low precision through cancellation, so that gets a second look."""
    reals = Reals(primitives)

    def fault(bits: int, noise: Any = 0) -> str | None:
        with _precision(bits):
            values = _exactly(point, claim)
            left = reals(claim.left, values) + mpmath.mpf(0)
            try:
                right = reals(claim.right, values) + mpmath.mpf(0)
            except Undefined:
                return f"the left side is {mpmath.nstr(left, 15)}, but the right side is not a real number"
            if abs(left - right) <= _REAL_TOLERANCE * abs(left) + noise:
                return None
            return f"the left side is {mpmath.nstr(left, 15)} and the right side is {mpmath.nstr(right, 15)}"

    if not fault(120):
        return True
    spread = reals.spread
    if spread > _WIDEST_SPREAD:
        return False
    if found := fault(200 + 4 * spread, noise=mpmath.ldexp(1, -140 - 2 * spread)):
        raise Refuted(f"{_shown(point)} {found}")
    return True


def _is_close(claimed: Any, slope: Any, allowance: Any = 0) -> bool:
    return bool(abs(claimed - slope) <= SLOPE_TOLERANCE * abs(slope) + allowance + SMALLEST)


class _Slopes:
    """A partial in floating point, against differences of its primitive over the reals."""

    def __init__(self, claim: Claim, primitives: Primitives) -> None:
        assert claim.by
        self.claim, self.by, self.primitives = claim, claim.by, primitives

    def sample(self, points: Points) -> int:
        judged = _count_judged(points, self._judge)
        with contextlib.suppress(Exhausted), at_most(_EFFORT_PER_POINT):
            self._check_limits(points)
        return judged

    def _slope(self, reals: Reals, point: Point, scale: float, step_bits: int, spare_bits: int) -> tuple[Any, Any]:
        """The slope and its uncertainty, from unequal steps to either side, which at a kink or a pole disagree."""
        with _precision(step_bits + spare_bits):
            values = _exactly(point, self.claim)
            x = values[self.by]
            step = mpmath.ldexp(scale, -step_bits)
            centre = reals(self.claim.left, values)
            far, near = (
                (Reals(self.primitives)(self.claim.left, values | {self.by: x + h}) - centre) / h
                for h in (-256 * step, step)
            )
            return near, abs(far - near)

    def _judge(self, point: Point) -> bool:
        with _precision(60):
            value = Reals(self.primitives)(self.claim.left, _exactly(point, self.claim))
        floats = Floats(self.primitives, {name: np.array([x]) for name, x in point.items()})
        claimed = float(floats(self.claim.right)[0])
        size, reals = abs(point[self.by]) or 1.0, Reals(self.primitives)
        # A step across zero needs fewer digits than one in proportion, and serves if the function is smooth there.
        for scale in (1.0, size) if size < 1e-30 else (size,):
            # A slope that is small beside the value shows only in the value's later digits.
            change = mpmath.mpf(claimed if math.isfinite(claimed) else 0) * scale
            hidden = max(mpmath.mag(value or 1) - mpmath.mag(change), 0) if change else 0
            if hidden > _WIDEST_SPREAD:
                return False
            with contextlib.suppress(*[Undefined] * (scale != size)):
                slope, doubt = self._slope(reals, point, scale, 60, 60 + hidden)
                if _is_close(claimed, slope) and doubt <= SLOPE_TOLERANCE * abs(slope) + SMALLEST:
                    return True
        spread = reals.spread
        if spread > _WIDEST_SPREAD or math.isinf(float(slope)):
            return False
        return self._look_closer(point, claimed, 120 + spread, 120 + 2 * spread + hidden)

    def _look_closer(self, point: Point, claimed: float, *bits: int) -> bool:
        """Judge a point again at a higher precision, and refute the claim unless the mismatch has an excuse."""
        reals, scale = Reals(self.primitives), abs(point[self.by]) or 1.0
        slope, doubt = self._slope(reals, point, scale, *bits)
        if doubt > SLOPE_TOLERANCE * abs(slope) + 1e-20 or math.isinf(float(slope)):
            return False
        if _is_close(claimed, slope, 2 * doubt):
            return True
        # Near a zero of the slope, no formula can do better than the rounding of its arguments allows.
        nudged = (point | {name: x * (1 + 2**-50)} for name, x in point.items() if not isinstance(x, bool))
        allowance = 0
        for neighbour in nudged:
            with contextlib.suppress(Undefined):
                allowance += abs(self._slope(reals, neighbour, scale, *bits)[0] - slope)
        if _is_close(claimed, slope, allowance):
            return True
        if self._gives(slope, point, RoundedReals(self.primitives), 192):
            return False  # The library is inaccurate here, as SciPy's j0 is at 1e100. The rule is not.
        text = f"the slope is {float(slope if abs(slope) > 2 * doubt else 0)!r}, but the rule gives {claimed!r}"
        with contextlib.suppress(Unreachable, Exhausted):
            if self._gives(slope, point, reals, sum(bits)):
                text += ": it is true over the reals, and inaccurate in floating point"
        raise Refuted(f"{_shown(point)} {text}")

    def _gives(self, slope: Any, point: Point, reals: Reals, bits: int) -> bool:
        with contextlib.suppress(Undefined), _precision(bits):
            return _is_close(reals(self.claim.right, _exactly(point, self.claim)), slope)
        return False

    def _check_limits(self, points: Points) -> None:
        """Where the slope settles as an argument grows, a number that the rule gives at infinity must be that limit."""
        sizes = np.array([abs(column) for column in points.values()], float)
        is_plain = (sizes > 1e-3) & (sizes < 1e3)
        points = chosen(points, (np.isinf(sizes).sum(axis=0) == 1) & (np.isinf(sizes) | is_plain).all(axis=0))

        def slopes(cap: float) -> Column:
            capped = {name: x if x.dtype == bool else np.clip(x, -cap, cap) for name, x in points.items()}
            return Floats(self.primitives, capped)(self.claim.right)

        far, further, last = slopes(1e200), slopes(1e300), slopes(math.inf)
        settled = np.isclose(far, further, 1e-15, 1e-100) & ~np.isnan(last) & np.isfinite(further)
        if (wrong := settled & ~np.isclose(last, further, 1e-9, 1e-100)).any():
            index = _simplest(points, wrong)
            found = f"the slope tends to {further[index]:.6g}, but the rule gives {last[index].item()!r}"
            raise Refuted(f"{_shown(_point(points, index))} {found}")
