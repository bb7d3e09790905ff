"""What a bridged function reads besides the other library's arrays, for derivatives that must run it again.

JAX and PyTorch keep only their own arrays for the backward pass. If the derivative runs the function again, its other
arguments, captures and globals must be as they were. The function's own writes are undone, and other changes refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from satgrad.driver import writes
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.trace import Trace
from satgrad.terms.support.errors import UnsupportedError


class Constants:
    """A record of the constants as they were before a call."""

    def __init__(self, traced: Trace, inputs: Inputs, leaves: Sequence[Any]) -> None:
        self._fingerprints, self._position = list(map(writes.fingerprint, leaves)), traced.position
        self._put_back = writes.snapshot(traced, inputs) if writes.writes_outside(traced, inputs) else None

    @contextlib.contextmanager
    def rewound(self, traced: Trace, inputs: Inputs) -> Iterator[None]:
        """Undo the function's own writes for the length of a block. Those that it makes again are dropped."""
        with contextlib.ExitStack() as stack:
            if self._put_back:
                stack.callback(writes.snapshot(traced, inputs))
                self._put_back()
            yield

    def require_same(self, leaves: Sequence[Any]) -> None:
        if list(map(writes.fingerprint, leaves)) != self._fingerprints:
            cause = "a constant argument, capture or global changed between this function's call and its derivative"
            remedy = "pass that value as one of the library's arrays, or change it after the derivative"
            raise UnsupportedError(cause, remedy, self._position)
