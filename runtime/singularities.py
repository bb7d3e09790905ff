"""Checking a derivative at a tie against its limit from the nearby points. See Note [Ties].

Away from ties a kernel's derivatives are exact. So where the function is smooth, its derivative at the tie is the limit
of those beside it. If they tend to one limit from every side, and that is not the kernel's result, the limit replaces
the result. If the sides disagree, or the function itself jumps, the tie is a true corner and the result stands.

No difference quotient is ever taken: each sample is an exact derivative, at a point close by.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

INWARD, UPWARD, MIXED, IN_ORDER = 0.0, 1.0, 2.0, 3.0  # The headings of `rules/probes.rules`.
LEAST_BUDGET = 1e5
# The steps towards a limit, as powers of a half. They are close together where rounding errors are still small.
HALVINGS = (*range(12), *range(13, 22, 2), *range(24, 43, 3))
FEW = 16.0
JITTER = 1 / 64


class Counts(NamedTuple):
    """What a probe reports besides its results."""

    ties: float
    lone: float  # Further ties, which matter only if there are few: see Note [Ties].
    near: float  # Numbers that are not zero, but are still below a tiny threshold.
    divisions: float  # Not zero if the program divides or has a threshold, so that the smallest steps may mislead.
    checksum: float  # A weighted sum of the finite values of the differentiated functions.
    undefined: float  # How many of those values are not finite.
    work: float  # The iterations of `while` loops.
    solved: float  # Loops whose test of convergence holds from the start.
    slopes: float = 0.0  # A weighted sum of the derivatives, if the results are only computed from them.

    def all_ties(self, origin: Counts) -> float:
        return self.ties + self.lone * (origin.lone <= FEW)


# Each takes a step, a heading and a budget, and gives None if the program fails. A survey computes no derivative.
Survey = Callable[[float, float, float], Sequence[float] | None]
Probe = Callable[[float, float, float], tuple[Sequence[Any], Sequence[float]] | None]


def surveyed(ties: float, survey: Survey, epsilon: float) -> Neighbourhood | None:
    """The surroundings of a point at which a kernel counted ties. None if the ties cannot have spoilt a derivative."""
    survey = functools.cache(survey)
    beside = survey(epsilon**0.375, INWARD, LEAST_BUDGET)
    if beside and Counts(*beside).all_ties(Counts(*beside)) == ties:
        return None  # They hold all around the point, as `x[i] - x[i] == 0` does.
    here = survey(0.0, INWARD, math.inf)
    around = Neighbourhood(Counts(*here), survey, epsilon) if here else None
    return around if around and around.steps else None


class Neighbourhood:
    """Which way to move from a tie, and by what steps. There are none if the tie holds all around, or is a jump."""

    def __init__(self, here: Counts, survey: Survey, epsilon: float) -> None:
        self.here, self.survey, self.epsilon = here, survey, epsilon
        self.budget = LEAST_BUDGET + 16 * here.work
        self.heading, self.signs, self.lasting_ties = INWARD, [1.0, -1.0], here.all_ties(here)
        self._choose_heading()
        is_broken = self.lasting_ties != here.all_ties(here)
        self.fine_steps = self._fine_steps() if is_broken and not here.divisions else []
        self.steps = self.fine_steps or (self._coarse_steps() if is_broken else [])

    def is_usable(self, counts: Counts) -> bool:
        """Whether a point is in the domain, and far enough to have broken the ties and passed the thresholds."""
        is_clear = counts.all_ties(self.here) + counts.near <= self.lasting_ties + self.here.near
        return is_clear and counts.undefined == self.here.undefined

    def sides(self) -> list[tuple[float, float, float]]:
        """The settings of a probe for a point close by, on each side that lies in the domain."""
        for step in reversed(self.steps[: len(self.steps) * 2 // 3]):
            if all((counts := self._counts(sign * step)) and self.is_usable(counts) for sign in self.signs):
                return [(sign * step, self.heading, self.budget) for sign in self.signs]
        return []

    def _counts(self, step: float) -> Counts | None:
        """None outside the function's domain."""
        found = self.survey(step, self.heading, self.budget)
        return Counts(*found) if found and Counts(*found).undefined == self.here.undefined else None

    def _choose_heading(self) -> None:
        """The first that leads into the domain, on one side or on both."""
        for step in self.epsilon**0.375, self.epsilon**0.75:
            for self.heading in INWARD, UPWARD, MIXED:
                if sides := {sign: counts for sign in (1.0, -1.0) if (counts := self._counts(sign * step))}:
                    self.signs = list(sides)
                    self.lasting_ties = max(counts.all_ties(self.here) for counts in sides.values())
                    return

    def _fine_steps(self) -> list[float]:
        """With no division, each side's formula holds right up to the tie, so the least step that breaks it is best."""
        for step in self.epsilon**2.5, self.epsilon**0.7:
            if (counts := self._counts(self.signs[0] * step / 16)) and self.is_usable(counts):
                return [step, step / 4, step / 16]
        return []

    def _coarse_steps(self) -> list[float]:
        """They start where the function's value begins to approach that at the tie, whatever the problem's units."""

        def distance(step: float) -> float:
            sides = [self._counts(sign * step) for sign in self.signs]
            return max(abs(side.checksum - self.here.checksum) if side else math.inf for side in sides)

        noise = 16 * self.epsilon * abs(self.here.checksum)
        for first in (2.0**-k for k in range(3, 120, 4)):
            if math.isfinite(far := distance(first)) and distance(first / 4) <= 0.75 * far + noise:
                # Very near its root, a solver makes too few iterations for their derivatives to converge.
                least = 2.0**-7 if self.here.solved else 256 * self.epsilon
                return [first * 2.0**-k for k in HALVINGS if 2.0**-k > least]
        return []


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
    """Of a kernel's derivatives with those beside the tie. A sample has them all, and then the two sums."""

    def __init__(self, results: Sequence[Any], around: Neighbourhood, probe: Probe) -> None:
        self.around, self.probe, self.epsilon = around, probe, around.epsilon
        self.shapes = [np.shape(leaf) for leaf in results]
        self.base = np.concatenate([*map(np.ravel, results), [0.0, around.here.checksum]])
        self.magnitudes = np.where(np.isfinite(self.base), abs(self.base), 0.0)

    def correction(self) -> Any:
        pending, is_steady = self._screen()
        if not pending[:-2].any():
            return None
        limit = self._limit(pending, is_steady)
        (mean, half), (error, half_error) = limit.value, limit.error
        gap, size = self._gap(mean), self._sizes(mean, error)
        jump = max(gap[-1], abs(half[-1]))
        if not jump <= 100 * max(error[-1], half_error[-1]) + self.epsilon**0.6 * max(size[-1], 1e-290) < math.inf:
            return None
        if mean[-2] or half[-2]:  # The derivatives themselves must have a limit, and must miss it.
            origin, noise = self.probe(0.0, INWARD, math.inf), self.epsilon**0.6 * size[-2]
            is_right = not origin or abs(mean[-2] - Counts(*origin[1]).slopes) <= 100 * error[-2] + noise
            if is_right or abs(half[-2]) > 100 * half_error[-2] + noise:
                return None
        differs = gap > 4096 * self.epsilon * size
        gap = np.minimum(gap, abs(mean) + np.where(np.isfinite(self.base), self.magnitudes, size))
        differs &= gap > 100 * error
        is_wrong = differs & (abs(half) + half_error < 0.1 * gap)
        is_wrong[-2:] = False
        if is_wrong.any():
            is_wrong &= self._is_unanimous(mean, gap, float(np.median(limit.finest[is_wrong])))
        is_accurate = error <= self.epsilon**0.5 * size
        has_corner = (abs(half) > 100 * half_error + self.epsilon**0.5 * size).any()
        if not is_wrong.any() or (has_corner and not is_accurate[is_wrong].all()):
            return None
        # The mean over two opposite sides is a valid slope at a true corner too, so it replaces all that differs.
        return np.where(differs & is_accurate, mean, np.where(is_wrong, np.nan, self.base))[:-2]

    def _sample(self, step: float, heading: float) -> Any:
        found = self.probe(step, heading, self.around.budget)
        if not found or [np.shape(leaf) for leaf in found[0]] != self.shapes:
            return None
        counts = Counts(*found[1])
        sums = counts.slopes, counts.checksum
        return np.concatenate([*map(np.ravel, found[0]), sums]) if self.around.is_usable(counts) else None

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
        lengths = [*map(math.prod, self.shapes), 1, 1]
        parts = np.split(np.maximum(sizes, self.magnitudes), np.cumsum(lengths[:-1]))
        return np.repeat([part.max(initial=0.0) for part in parts], lengths)

    def _screen(self) -> tuple[Any, Any]:
        """From a few samples: the entries that are neither right nor at a corner, and those that have settled."""
        around, nothing = self.around, np.zeros(len(self.base), bool)
        step = around.steps[0] if around.fine_steps else around.steps[len(around.steps) * 2 // 3 - 1]
        side = self._sample(around.signs[0] * step, around.heading)
        drift = max(16 * step, 64 * self.epsilon)
        if around.fine_steps and side is not None and (self._gap(side) <= drift * self._sizes(side))[:-2].all():
            return nothing, nothing
        if (far := self._across(step)) is None:
            return ~nothing, nothing
        if around.fine_steps:
            gap = self._gap(far[0])
            return (gap > 4096 * self.epsilon * self._sizes(far[0])) & (abs(far[1]) < 0.1 * gap), ~nothing
        if (near := self._across(step / 4)) is None:
            return ~nothing, nothing
        gap, noise = self._gap(near[0]), self.epsilon**0.7 * self._sizes(near[0])
        is_right = (gap <= noise) | (np.isfinite(gap) & (gap <= 0.6 * self._gap(far[0])))
        is_corner = (abs(near[1] - far[1]) <= 0.01 * abs(near[1])) & (abs(near[1]) > 0.1 * gap)
        return ~is_right & ~is_corner, abs(near[0] - far[0]) < 0.01 * gap

    def _limit(self, pending: Any, is_steady: Any) -> Extrapolation:
        """Goes down the steps until rounding errors take over, or the entries in doubt are seen to diverge."""
        limit = Extrapolation(len(self.base))
        for step in self.around.steps:
            if (level := self._across(step)) is None:
                continue
            jittered = [level if self.around.fine_steps else self._across(step * (1 + k * JITTER)) for k in (-1, 1)]
            if jittered[0] is not None and jittered[1] is not None:
                wobble = abs(jittered[0] - 2 * level + jittered[1]).max(0)
                limit.add(step, level, wobble, self.epsilon**0.375 * self._sizes(level[0]))
            if not (pending & ~limit.is_frozen & (is_steady | (limit.growth < 6)))[:-2].any():
                break
        return limit

    def _is_unanimous(self, mean: Any, gap: Any, step: float) -> Any:
        """Whether other headings lead to the same limit.

        Moving the inputs in their order reaches the side on which the first of several equal numbers wins.
        """
        agrees = np.ones(len(mean), bool)
        for heading in {UPWARD, MIXED, IN_ORDER} - {self.around.heading}:
            for sign in 1.0, -1.0:
                tries = (self._sample(sign * size, heading) for size in (step, max(step, self.epsilon**0.5)))
                if (sample := next((each for each in tries if each is not None), None)) is not None:
                    agrees &= ~(abs(sample - mean) > 0.25 * gap)
        return agrees


class Extrapolation:
    """Richardson's extrapolation of each entry to a step of zero, keeping the estimate with the least error."""

    def __init__(self, length: int) -> None:
        self.value, self.error = np.zeros((2, length)), np.full((2, length), np.inf)
        self.is_frozen = np.zeros(length, bool)  # Whether rounding errors have taken over.
        self.finest = np.zeros(length)  # The last step before they did.
        self.growth = np.zeros(length, int)  # For how many steps the changes have not shrunk.
        self._change = np.full(length, np.inf)
        self._steps: list[float] = []
        # The last row of Neville's scheme in the step, and in its square, which suits the mean of a smooth function.
        self._rows: dict[int, list[Any]] = {1: [], 2: []}

    def add(self, step: float, level: Any, wobble: Any, tolerable: Any) -> None:
        """`wobble` is the second difference over steps close to this one. Rounding makes it rival the change."""
        change = abs(level - self._rows[1][0]).max(0) if self._steps else self._change
        noise = np.where(wobble > 0.05 * change, wobble, 0.0)
        for power, above in self._rows.items():
            row = [level]
            for order, earlier in enumerate(above[:5], 1):
                self._offer(row[-1], abs(row[-1] - earlier) + noise, tolerable)
                row.append(row[-1] + (row[-1] - earlier) / ((self._steps[-order] / step) ** power - 1))
            self._rows[power] = row
        self.is_frozen |= noise > tolerable
        self.finest[~self.is_frozen] = step
        self.growth = np.where(change > np.maximum(0.9 * self._change, tolerable), self.growth + 1, 0)
        self._change = change
        self._steps.append(step)

    def _offer(self, value: Any, error: Any, tolerable: Any) -> None:
        """A smaller step overrules a larger one, which may have reached across another corner."""
        overrules = abs(value - self.value) > 100 * (error + self.error) + tolerable
        is_taken = ((error < self.error) | overrules) & ~self.is_frozen
        self.value, self.error = np.where(is_taken, value, self.value), np.where(is_taken, error, self.error)
