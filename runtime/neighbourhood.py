"""Choosing the points beside a tie at which its derivatives are to be sampled. See Note [Ties].

This needs only *surveys*: runs of the probe that compute no derivative, and so cost as much as the function itself.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The headings of `rules/probes.rules`. Each number from MIXED on gives other signs.
INWARD, UPWARD, IN_ORDER, ALONG_EDGE, MIXED = 0.0, 1.0, 2.0, 3.0, 4.0
HEADINGS = (INWARD, UPWARD, ALONG_EDGE, IN_ORDER, *(MIXED + k for k in range(12)))
FEW_LONE_TIES = 16.0
LEAST_BUDGET = 1e5
# The steps towards a limit, as powers of a half. They are close together where rounding errors are still small.
HALVINGS = (*range(12), *range(13, 22, 2), *range(24, 43, 3))


class Counts(NamedTuple):
    """What a probe reports besides its results."""

    ties: float
    lone: float  # Further ties, which matter only if there are few.
    singular: float  # Those of the ties at which a slope is infinite.
    near: float  # Numbers that are not zero, but are still below a tiny threshold.
    divisions: float  # Not zero if the program divides or has a threshold, so that the smallest steps may mislead.
    checksum: float  # A weighted sum of the finite values of the differentiated functions.
    undefined: float  # How many of those values are not finite.
    work: float  # The iterations of `while` loops.
    solved: float  # Loops whose test of convergence holds from the start.
    slopes: float = 0.0  # A weighted sum of the derivatives, if the results are only computed from them.

    def all_ties(self, origin: Counts) -> float:
        return self.ties + self.lone * (origin.lone <= FEW_LONE_TIES)


# It takes a step, a heading and a budget, and gives None if the program fails.
Survey = Callable[[float, float, float], Sequence[float] | None]


def surveyed(ties: float, survey: Survey, epsilon: float) -> Neighbourhood | None:
    """The surroundings of a point at which a kernel counted ties. None if the ties cannot have spoilt a derivative."""
    survey = functools.cache(survey)
    beside = survey(epsilon**0.375, INWARD, LEAST_BUDGET)
    if beside and Counts(*beside).all_ties(Counts(*beside)) == ties:
        return None  # They hold all around the point, as `x[i] - x[i] == 0` does.
    here = survey(0.0, INWARD, math.inf)
    around = Neighbourhood(Counts(*here), survey, epsilon) if here else None
    return around if around and (around.steps or around.is_out_of_reach) else None


class Neighbourhood:
    """Which way to move from a tie, and by what steps. There are none if the tie holds all around, or is a jump."""

    def __init__(self, here: Counts, survey: Survey, epsilon: float) -> None:
        self.here, self.survey, self.epsilon = here, survey, epsilon
        self.budget = LEAST_BUDGET + 16 * here.work
        self.heading, self.signs, self.beside = INWARD, list[float](), here
        self._choose_heading()
        # An infinite slope may have been lost, and no point close by is known to be in the function's domain.
        self.is_out_of_reach = bool(here.singular and not self.signs)
        is_broken = self.beside.all_ties(here) != here.all_ties(here)
        self.fine_steps = self._fine_steps() if is_broken and not here.divisions else []
        self.steps = self.fine_steps or (self._coarse_steps() if is_broken else [])

    def is_usable(self, counts: Counts) -> bool:
        """Whether a point is in the domain, and far enough to have broken the ties and passed the thresholds."""
        here, beside = self.here, self.beside
        if counts.undefined != here.undefined:
            return False
        if here.solved:  # A solver that has iterated may meet other ties, by converging exactly.
            return counts.solved < here.solved and counts.solved <= beside.solved
        return counts.all_ties(here) + counts.near <= beside.all_ties(here) + here.near

    def least_jump(self) -> float:
        """A smaller change in the function's value may be rounding. The value itself may be zero by cancellation."""
        distance = self._distance(self.steps[0] / (64 * self.epsilon**0.7) if self.fine_steps else self.steps[0])
        return float(self.epsilon**0.6 * max(abs(self.here.checksum), distance if math.isfinite(distance) else 0.0))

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

    def _distance(self, step: float) -> float:
        """How far the function's value moves from that at the tie."""
        sides = [self._counts(sign * step) for sign in self.signs]
        return max(abs(side.checksum - self.here.checksum) if side else math.inf for side in sides)

    def _choose_heading(self) -> None:
        """The first that leads into the domain, on one side or on both."""
        for self.heading in HEADINGS:
            for step in self.epsilon**0.375, self.epsilon**0.75:
                if sides := {sign: counts for sign in (1.0, -1.0) if (counts := self._counts(sign * step))}:
                    self.signs, self.beside = list(sides), max(sides.values(), key=lambda x: x.all_ties(self.here))
                    return

    def _fine_steps(self) -> list[float]:
        """With no division, each side's formula holds right up to the tie, so the least step that breaks it is best."""
        for step in self.epsilon**2.5, self.epsilon**0.7:
            if (counts := self._counts(self.signs[0] * step / 16)) and self.is_usable(counts):
                return [step, step / 4, step / 16]
        return []

    def _coarse_steps(self) -> list[float]:
        """They start where the function's value begins to approach that at the tie, whatever the problem's units."""
        noise = 16 * self.epsilon * abs(self.here.checksum)
        # Very near its root, a solver makes too few iterations for their derivatives to converge.
        least = 2.0**-7 if self.here.solved else 256 * self.epsilon
        for first in (2.0**-k for k in range(3, 120, 4)):
            if math.isfinite(far := self._distance(first)) and self._distance(first / 4) <= 0.75 * far + noise:
                return [first * 2.0**-k for k in HALVINGS if 2.0**-k > least]
        return []
