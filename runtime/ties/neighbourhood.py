"""Choosing the points beside a tie at which its derivatives are to be sampled. See Note [Ties].

This needs only *surveys*: runs of the probe that compute no derivative, and so cost as much as the function itself.
A *heading* is a pattern of relative moves of the inputs, and a *step* scales it. Steps are written as powers of the
precision `epsilon`, so that they suit float32 too. In float64:

    epsilon**0.375 = 1e-6     far enough to pass a tiny threshold, and near enough to stay in most domains
    epsilon**0.7   = 1e-11    about the least relative move that survives a few roundings
    epsilon**2.5   = 1e-39    a move away from an exact zero, which changes no other number
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The headings of `rules/primitives/probes.rules`. Each number from MIXED on gives other signs.
INWARD, UPWARD, IN_ORDER, ALONG_EDGE, MIXED = 0.0, 1.0, 2.0, 3.0, 4.0
HEADINGS = (INWARD, UPWARD, ALONG_EDGE, IN_ORDER, *(MIXED + k for k in range(12)))
FEW_LONE_TIES = 16.0  # More than this are taken for the true corners of a network or a field.
CROWD = 1e4  # Among so many ties, rounding leaves a few unbroken at any step.
LEAST_BUDGET, SOLVER_BUDGET = 64.0, 1e5  # In iterations. A solver that starts on its root gives no hint of its needs.
# The steps towards a limit, as powers of a half. They are close together where rounding errors are still small.
HALVINGS = (*range(12), *range(13, 22, 2), *range(24, 43, 3))


class Counts(NamedTuple):
    """What a probe reports besides its results."""

    ties: float
    lone: float  # Further ties, which matter only if there are few.
    singular: float  # Those of the ties at which a slope is infinite.
    near: float  # Numbers that are not zero, but are still below a tiny threshold.
    may_cancel: float  # Not zero if the program divides or has a threshold, so that the smallest steps may mislead.
    checksum: float  # A weighted sum of the finite values of the differentiated functions.
    undefined: float  # How many of those values are NaN, with a small fraction for each infinity.
    work: float  # The iterations of `while` loops.
    settled_loops: float  # Loops whose test of convergence holds from the start.
    evaluations: float  # Of the differentiated functions.

    @property
    def budget(self) -> float:
        return (SOLVER_BUDGET if self.settled_loops else LEAST_BUDGET) + 4 * self.work

    def all_ties(self, origin: Counts) -> float:
        return self.ties + self.lone * (origin.lone <= FEW_LONE_TIES)


# It takes a step, a heading and a budget, and gives None if the program fails.
Survey = Callable[[float, float, float], Sequence[float] | None]


def are_lasting(ties: float, survey: Survey, epsilon: float) -> bool:
    """Whether the ties that a kernel counted hold all around the point, as `x[i] - x[i] == 0` does."""
    beside = survey(epsilon**0.375, INWARD, LEAST_BUDGET)
    if not beside and (here := survey(0.0, INWARD, math.inf)):
        beside = survey(epsilon**0.375, INWARD, Counts(*here).budget)
    return bool(beside and Counts(*beside).all_ties(Counts(*beside)) == ties)


def surveyed(
    ties: float, survey: Survey, epsilon: float, has_custom_corners: bool, evaluations: int = 1
) -> Neighbourhood | None:
    """The surroundings of a point at which a kernel counted ties. None if the ties cannot have spoilt a derivative.

    `evaluations` is how often a single derivative evaluates its function.
    """
    survey = functools.cache(survey)
    if are_lasting(ties, survey, epsilon) or not (found := survey(0.0, INWARD, math.inf)):
        return None
    here = Counts(*found)
    if here.undefined and not here.checksum:
        return None  # No value is finite.
    if has_custom_corners and not here.ties:
        return None  # Lone corners are no reason to overrule the convention of a user's derivative.
    around = Neighbourhood(here, survey, epsilon, is_chained=here.evaluations > evaluations)
    return around if around.steps or around.is_out_of_reach else None


class Neighbourhood:
    """Which way to move from a tie, and by what steps. There are none if the tie holds all around, or is a jump."""

    def __init__(self, here: Counts, survey: Survey, epsilon: float, is_chained: bool) -> None:
        """With `is_chained`, inner derivatives feed one another, so a wrong one spoils the later values too."""
        self.here, self.survey, self.epsilon, self.is_chained = here, survey, epsilon, is_chained
        self.budget, self.heading, self.signs, self.beside = here.budget, INWARD, list[float](), here
        self._choose_heading()
        # An infinite slope may have been lost, and no point close by is known to be in the function's domain.
        # At a pole there is none to lose.
        self.is_out_of_reach = bool(here.singular and not self.signs and not here.undefined)
        is_broken = self.beside.all_ties(here) != here.all_ties(here) or self.beside.settled_loops < here.settled_loops
        self.fine_steps = self._fine_steps() if is_broken and not here.may_cancel else []
        self.steps = self.fine_steps or (self._coarse_steps() if is_broken else [])

    def is_usable(self, counts: Counts) -> bool:
        """Whether a point is in the domain, and far enough to have broken the ties and passed the thresholds."""
        here, beside = self.here, self.beside
        if counts.undefined != here.undefined:
            return False
        if here.settled_loops:  # A solver that has iterated may meet other ties, by converging exactly.
            return counts.settled_loops < here.settled_loops
        return counts.all_ties(here) + counts.near <= beside.all_ties(here) + here.near

    def least_jump(self) -> float:
        """A smaller change in the function's value may come of rounding, or of a solver's tolerance."""
        distance = self._distance(self.steps[0] / (64 * self.epsilon**0.7) if self.fine_steps else self.steps[0])
        distance = distance if math.isfinite(distance) else 0.0
        return float(
            self.epsilon**0.6 * abs(self.here.checksum)
            + (0.1 if self.here.settled_loops else self.epsilon**0.6) * distance
        )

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
        """How far the function's value moves from that at the tie, on the side where it moves less."""
        sides = [self._counts(sign * step) for sign in self.signs]
        distances = [abs(side.checksum - self.here.checksum) for side in sides if side]
        return math.inf if len(distances) < len(sides) else min(filter(None, distances), default=0.0)

    def _choose_heading(self) -> None:
        """The first that leads into the domain, on one side or on both. Later ones waive the function's own checks."""
        for rank, self.heading in enumerate((*HEADINGS[:3], *HEADINGS)):
            self.budget = self.here.budget if rank < 3 else -self.here.budget
            for step in (self.epsilon**0.375, self.epsilon**0.75, 1 / 16)[: 3 if rank < 3 else 2]:
                if sides := {sign: counts for sign in (1.0, -1.0) if (counts := self._counts(sign * step))}:
                    self.signs, self.beside = list(sides), max(sides.values(), key=lambda x: x.all_ties(self.here))
                    if self.here.settled_loops and (far := self._counts(self.signs[0] / 64)):
                        self.beside = far  # A small step may stay within the solver's tolerance.
                    return

    def _fine_steps(self) -> list[float]:
        """With no division, each side's formula holds right up to the tie, so the least step that breaks it is best."""
        for step in self.epsilon**2.5, self.epsilon**0.7:
            if (counts := self._counts(self.signs[0] * step / 16)) and self.is_usable(counts):
                return [step, step / 4, step / 16]
        if self.here.ties - self.beside.ties < CROWD:
            return []
        self.beside = self.here
        return [step, step / 4, step / 16]

    def _coarse_steps(self) -> list[float]:
        """Step sizes that start where the function's value nears its value at the tie, whatever the problem's units."""
        noise = 16 * self.epsilon * abs(self.here.checksum)
        for first in (2.0**-k for k in range(3, 120, 4)):
            far = self._distance(first)
            if math.isfinite(far) and (self.is_chained or self._distance(first / 4) <= 0.75 * far + noise):
                return self._steps_from(first)
        # The value jumps at every scale. If it passes from one side to the other, as `sign` does, slopes may not.
        sides = [side.checksum - self.here.checksum for sign in self.signs if (side := self._counts(sign * 2.0**-23))]
        return self._steps_from(1 / 8) if len(sides) == 2 and sides[0] * sides[1] <= 0 else []

    def _steps_from(self, first: float) -> list[float]:
        steps = [first * 2.0**-k for k in HALVINGS if 2.0**-k > 256 * self.epsilon]
        return self._iterating(steps) if self.here.settled_loops else steps

    def _iterating(self, steps: list[float]) -> list[float]:
        """Very near its root, a solver makes too few iterations for their derivatives to converge."""
        works = [side.work if (side := self._counts(self.signs[0] * step)) else 0.0 for step in steps[:14]]
        enough = min(works[3], self.here.work + 3 * self.here.settled_loops)
        return [step for step, work in zip(steps, works, strict=False) if work >= enough]
