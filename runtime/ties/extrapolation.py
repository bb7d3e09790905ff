"""The limit of samples that are taken at ever smaller steps, and that rounding errors spoil at last."""

from __future__ import annotations

from typing import Any

import numpy as np

_ROUNDING = 1e-15  # What each order of extrapolation adds to the error, as a share of the samples.


class Extrapolation:
    """Richardson's extrapolation of each entry to a step of zero, keeping the estimate with the least error.

    A level has two rows, for the mean of the two sides and for half their difference, and so have the estimates.
    """

    def __init__(self, length: int) -> None:
        self.value, self.error = np.zeros((2, length)), np.full((2, length), np.inf)
        self.is_frozen = np.zeros(length, bool)  # Whether rounding errors have taken over.
        self.finest = np.zeros(length)  # The last step that was used.
        self.growth = np.zeros(length, int)  # For how many steps the changes have not shrunk.
        self._change, self._noise = np.full(length, np.inf), np.zeros(length)
        self._steps: list[float] = []
        # The last row of Neville's scheme in the step, and in its square, which suits the mean of a smooth function.
        self._rows: dict[int, list[Any]] = {1: [], 2: []}

    def add(self, step: float, level: Any, wobble: Any, tolerable: Any) -> None:
        """`wobble` is the second difference over steps close to this one. Rounding makes it rival the change.

        Once rounding errors exceed `tolerable`, smaller steps are ignored: there, a difference such as `1 - cos(x)`
        becomes exactly zero, and the samples settle on a false limit.
        """
        change = abs(level - self._rows[1][0]).max(0) if self._steps else self._change
        # Noise only grows as the steps shrink, although two samples may round alike.
        noise = self._noise = np.maximum(self._noise, np.where(wobble > 0.05 * change, wobble, 0.0))
        for power, above in self._rows.items():
            row = [level]
            for order, earlier in enumerate(above[:5], 1):
                rounding = noise + abs(above[0]).max(0) * _ROUNDING * order
                self._offer(row[-1], abs(row[-1] - earlier) + rounding, tolerable)
                row.append(row[-1] + (row[-1] - earlier) / ((self._steps[-order] / step) ** power - 1))
            self._rows[power] = row
        self.finest[~self.is_frozen] = step
        self.is_frozen |= noise > tolerable
        is_growing = change > np.maximum(0.9 * self._change, tolerable)
        self.growth = np.where(self.is_frozen, self.growth, (self.growth + 1) * is_growing)
        self._change = change
        self._steps.append(step)

    def unsettled(self, tiny: float) -> Any:
        """How far the last sample still is from the estimate, where rounding errors let the steps become `tiny`."""
        is_close = ~self.is_frozen & (self.finest < tiny)
        return np.where(is_close, abs(self._rows[1][0] - self.value).max(0), 0.0) if self._steps else 0.0

    def _offer(self, value: Any, error: Any, tolerable: Any) -> None:
        """A smaller step overrules a larger one, which may have reached across another corner."""
        overrules = abs(value - self.value) > 100 * (error + self.error) + tolerable
        is_taken = ((error < self.error) | overrules) & ~self.is_frozen
        self.value, self.error = np.where(is_taken, value, self.value), np.where(is_taken, error, self.error)
