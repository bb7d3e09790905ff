"""Checking a derivative at a tie against its limit from the nearby points. See Note [Ties].

Away from ties a kernel's derivatives are exact. So where the function is smooth, its derivative at the tie is the limit
of those beside it. If they tend to one limit from every side, and that is not the kernel's result, the limit replaces
the result. If the sides disagree, or the function itself jumps, the tie is a true corner and the result stands.

No difference quotient is ever taken: each sample is an exact derivative, at a point close by.

`Comparison.correction` has three stages, each dearer than the last. A *screen* of a few samples clears the entries
that are right or at a corner. The limit of the rest is then extrapolated from ever smaller steps. Last, other headings
must agree before an entry is called wrong. Errors are only estimated, so each test keeps a margin of 10 to 100 times.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.runtime.ties.extrapolation import Extrapolation
from satgrad.runtime.ties.neighbourhood import IN_ORDER, MIXED, UPWARD, Counts, Neighbourhood

DERIVATIVES, CHECKSUM = slice(-1), -1  # The parts of a sample.
MOST_CORNERS = 256  # With more entries at true corners, no search is made for smooth ones that are wrong.
DIVERGING = 6  # Samples whose changes have not shrunk for so many steps have no limit.
JITTER = 1 / 64  # Steps so close together give nearly the same derivative, but other rounding errors.

# It takes a step, a heading and a budget, and gives derivatives and counts, or None if the program fails.
Probe = Callable[[float, float, float], tuple[Sequence[Any], Sequence[float]] | None]


def corrected(results: Sequence[Any], around: Neighbourhood, probe: Probe) -> list[Any] | None:
    """The derivatives that should replace a kernel's, or None if those stand.

    An entry that is known to be wrong, but whose limit cannot be found, is NaN.
    """
    with np.errstate(all="ignore"):
        limit = Comparison(results, around, functools.lru_cache(4)(probe)).correction()
    if limit is None:
        return None
    parts = np.split(limit, np.cumsum([np.size(leaf) for leaf in results]))
    return [x.reshape(np.shape(old)) if np.ndim(old) else x.item() for x, old in zip(parts, results, strict=False)]


class Comparison:
    """Compares a kernel's derivatives with samples from beside the tie. A sample is all entries, then the checksum."""

    def __init__(self, results: Sequence[Any], around: Neighbourhood, probe: Probe) -> None:
        self.around, self.probe, self.epsilon = around, probe, around.epsilon
        self.shapes = [np.shape(leaf) for leaf in results]
        self.base = np.concatenate([*map(np.ravel, results), [around.here.checksum]])
        self.magnitudes = np.where(np.isfinite(self.base), abs(self.base), 0.0)

    def correction(self) -> Any:
        if self.around.is_out_of_reach:
            return np.full(len(self.base), np.nan)[DERIVATIVES]
        pending, is_steady = self._screen()
        if not pending[DERIVATIVES].any():
            return None
        limit, here = self._limit(pending, is_steady), self.around.here
        if not self.around.is_chained and self._jumps(limit):
            return None
        (mean, half), (error, half_error) = limit.value, limit.error
        gap, size, is_number = self._gap(mean), self._sizes(mean, error), np.isfinite(self.base)
        is_far = (gap > 30 * error) & (limit.growth < DIVERGING)
        # Rounding errors may make the last changes grow, long after the limit is clear.
        has_settled = (limit.growth == 0) | ((limit.growth < DIVERGING // 2) & (error <= self.epsilon**0.6 * size))
        is_finite = (error <= 0.01 * size + self.epsilon) & has_settled
        has_limit = np.where(is_number, is_far, is_finite) & (limit.unsettled(self.epsilon**0.5) <= 0.01 * gap)
        differs = has_limit & (gap > self._rounding(mean, error))
        gap = np.where(is_number, gap, np.maximum(size, 100 * (error + half_error)))
        is_wrong = differs & ~self._is_between(gap, abs(half) + half_error + error)
        is_wrong[CHECKSUM] = False
        if is_wrong.any():
            step = min(self.around.steps[0], 64 * limit.finest[is_wrong].max())
            is_definite, is_clear = self._other_headings(limit, gap, step)
            is_wrong &= is_definite & is_clear
            differs = differs if is_definite[differs].all() else is_wrong
        # Seven digits are enough, or five through a solver, whose tolerance limits its derivatives everywhere.
        is_accurate = error <= self.epsilon ** (0.3 if here.settled_loops else 0.43) * size
        is_corner = abs(half) > 100 * half_error + (0.01 if here.settled_loops else self.epsilon**0.5) * size
        has_corner = is_corner.any()
        if here.settled_loops and not has_corner:
            is_in_doubt = (gap > 2 * error) | (error > 0.1 * np.maximum(size, abs(mean)))
            is_wrong |= pending & ~has_limit & is_in_doubt & (limit.growth < DIVERGING)
        if has_corner and not is_accurate[is_wrong].all():  # At a true corner, the convention is better than NaN.
            differs = is_wrong = is_wrong & is_accurate
        if is_corner.sum() > MOST_CORNERS or not is_wrong[DERIVATIVES].any():
            return None
        # The mean over two opposite sides is a valid slope at a true corner too, so it replaces all that differs.
        return np.where(differs & is_accurate, mean, np.where(is_wrong, np.nan, self.base))[DERIVATIVES]

    def _jumps(self, limit: Extrapolation) -> bool:
        """Whether the function's value at the tie lies outside its limits on the two sides, as a sentinel's does."""
        mean, half = limit.value[:, CHECKSUM]
        tolerance = 100 * limit.error[:, CHECKSUM].max() + self.around.least_jump()
        return not abs(mean - self.base[CHECKSUM]) <= abs(half) + tolerance < math.inf

    def _is_between(self, gap: Any, spread: Any) -> Any:
        """Whether the kernel's entries could be slopes of a corner with this much difference between its sides.

        The slope of a lone corner, such as that of `np.max`, may come from a side that no probe reaches.
        """
        return gap <= (1.01 if self.around.here.ties else 10) * spread

    def _rounding(self, sample: Any, error: Any = 0.0) -> Any:
        """How far apart two values of each entry may be, and still count as the same."""
        return self.epsilon * (4096 * np.minimum(self.magnitudes, abs(sample)) + 64 * self._sizes(sample, error))

    def _sample(self, step: float, heading: float) -> Any:
        found = self.probe(step, heading, self.around.budget)
        if not found or [np.shape(leaf) for leaf in found[0]] != self.shapes:
            return None
        counts = Counts(*found[1])
        if not self.around.is_usable(counts):
            return None
        return np.concatenate([*map(np.ravel, found[0]), [counts.checksum]])

    def _across(self, step: float) -> Any:
        """Two rows: the mean of the two sides, and half their difference."""
        sides = [self._sample(sign * step, self.around.heading) for sign in self.around.signs]
        if any(side is None for side in sides):
            return None
        return np.array([sides[0] + sides[-1], sides[0] - sides[-1]]) / 2

    def _gap(self, sample: Any) -> Any:
        """How far each entry is from the kernel's. A number is infinitely far from NaN."""
        gap = np.where(np.isfinite(self.base), abs(sample - self.base), np.inf)
        return np.where(np.isfinite(sample), gap, 0.0)

    def _sizes(self, sample: Any, error: Any = 0.0) -> Any:
        """For each entry, the largest that is well determined in its array, by which rounding errors are judged."""
        sizes = np.where(np.isfinite(sample) & (error <= 0.01 * abs(sample)), abs(sample), 0.0)
        lengths = [*map(math.prod, self.shapes), 1]
        parts = np.split(np.maximum(sizes, self.magnitudes), np.cumsum(lengths[:-1]))
        return np.repeat([part.max(initial=0.0) for part in parts], lengths)

    def _screen(self) -> tuple[Any, Any]:
        """From a few samples: the entries that are neither right nor at a corner, and those that have settled."""
        around, nothing = self.around, np.zeros(len(self.base), bool)
        step = around.steps[0] if around.fine_steps else around.steps[len(around.steps) * 2 // 3 - 1]
        side = self._sample(around.signs[0] * step, around.heading)
        drift = max(16 * step, 64 * self.epsilon)
        if around.fine_steps and side is not None and (self._gap(side) <= drift * self._sizes(side))[DERIVATIVES].all():
            return nothing, nothing
        if (far := self._across(step)) is None:
            return ~nothing, nothing
        if around.fine_steps:
            gap = self._gap(far[0])
            pending = (gap > self._rounding(far[0])) & ~self._is_between(gap, abs(far[1]))
            return pending & (np.sum(abs(far[1]) > 4 * drift * self._sizes(far[0])) <= MOST_CORNERS), ~nothing
        if (near := self._across(step / 4)) is None:
            return ~nothing, nothing
        gap, change = self._gap(near[0]), near - far
        is_right = (gap <= self._rounding(near[0])) | (np.isfinite(gap) & (gap <= 0.6 * self._gap(far[0])))
        is_corner = (abs(change[1]) <= 0.01 * abs(near[1])) & (abs(near[1]) > self._rounding(near[0]))
        pending = ~is_right & ~(is_corner & self._is_between(gap, abs(near[1]))) & (is_corner.sum() <= MOST_CORNERS)
        is_steady = abs(change[0]) < 0.01 * gap
        if is_right[CHECKSUM] and (pending & ~is_steady).any() and (farther := self._across(4 * step)) is not None:
            # A logarithm or a power of the step diverges at a rate that rounding errors would not keep.
            rate = np.log2(change[0] / (far - farther)[0])
            pending &= is_steady | ~((abs(rate - np.round(rate)) < 0.001) & (rate > -0.5))
        return pending, is_steady

    def _limit(self, pending: Any, is_steady: Any) -> Extrapolation:
        """Goes down the steps until rounding errors take over, or the entries in doubt are seen to diverge."""
        limit = Extrapolation(len(self.base))
        for step in self.around.steps:
            if (level := self._across(step)) is None:
                continue
            may_cancel = not (self.around.fine_steps or self.around.here.settled_loops)
            jittered = [self._across(step * (1 + k * JITTER)) if may_cancel else level for k in (-1, 1)]
            if jittered[0] is not None and jittered[1] is not None:
                wobble = abs(jittered[0] - 2 * level + jittered[1]).max(0)
                own = np.maximum(abs(level).max(0), self.magnitudes)
                limit.add(step, level, wobble, self.epsilon**0.375 * own + 64 * self.epsilon * self._sizes(level[0]))
            if not (pending & ~limit.is_frozen & (is_steady | (limit.growth < DIVERGING)))[DERIVATIVES].any():
                break
        return limit

    def _other_headings(self, limit: Extrapolation, gap: Any, step: float) -> tuple[Any, Any]:
        """Whether other headings lead to the same mean, and whether each side is well clear of the kernel's entry.

        At the tip of a cone, such as `x * y / (x + y)`, each heading has a limit of its own. Moving the inputs in their
        order reaches the side on which the first of several equal numbers wins.
        """
        around, (mean, half), level = self.around, limit.value, self._across(step)
        drift = 100 * limit.error[0] + (0 if level is None else 8 * abs(level - limit.value).sum(0))
        slack, share = abs(half) + 0.25 * (gap - abs(half)) + drift, 0.25 if around.here.settled_loops else 0.001
        (is_definite, is_clear), away = np.ones((2, len(mean)), bool), np.sign(mean - self.base)
        sizes = step, max(step, self.epsilon**0.5)
        for heading in {UPWARD, MIXED, IN_ORDER} - {around.heading}:
            tries = ((self._sample(sign * size, heading) for size in sizes) for sign in (1.0, -1.0))
            sides = [x for x in (next((x for x in each if x is not None), None) for each in tries) if x is not None]
            for side in sides:
                is_clear &= ~(np.where(np.isfinite(self.base), away * (mean - side), abs(mean - side)) > slack)
            if sides:
                spread = abs(half) * (len(sides) == 1) + abs(sides[0] - sides[-1]) / 2 * (len(around.signs) == 1)
                is_definite &= ~(abs(np.mean(sides, 0) - mean) > spread + share * gap + drift)
        return is_definite, is_clear
