"""Derivatives that pass through a number which a tie leaves undetermined.

Note [Free choices]
Reverse mode may need a quotient 0 / 0, as it does for the vectors of equal eigenvalues. A kernel gives NaN for it, and
the derivative is then the limit from close by. But if the tie holds all around, so does the NaN. The quotient then
multiplies a change that is zero, so any number would do in its place. A rule asks for one by `free_choice`, which only
a probe supplies: its heading, plus 1. If two choices give the same derivative, that is the derivative. If they do not,
the tie only seemed to last, because a move of the inputs was lost in rounding, and the NaN stands.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from satgrad.runtime.ties.neighbourhood import INWARD, UPWARD, Counts
from satgrad.runtime.ties.singularities import Probe


def has_nan(results: Sequence[Any]) -> bool:
    return any(np.result_type(leaf).kind == "f" and np.isnan(leaf).any() for leaf in results)


def determined(results: Sequence[Any], probe: Probe, epsilon: float) -> list[Any] | None:
    """The derivatives, with a number for each NaN that no choice affects. None if the program fails."""
    first, second = (probe(0.0, heading, math.inf) for heading in (INWARD, UPWARD))
    if not (first and second):
        return None
    # A derivative of zero has no size of its own by which to judge rounding errors.
    least = 64 * epsilon * abs(Counts(*first[1]).checksum)

    def agreed(leaf: Any, one: Any, other: Any) -> Any:
        size = np.max(np.abs(one), initial=0.0, where=np.isfinite(one))
        found = np.where(np.isnan(leaf) & (abs(one - other) <= epsilon**0.65 * size + least), one, leaf)
        return found if np.ndim(leaf) else found.item()

    with np.errstate(all="ignore"):
        return list(map(agreed, results, first[0], second[0]))
