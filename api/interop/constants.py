"""What a bridged function reads besides the other library's arrays, for derivatives that must run it again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from satgrad.driver import writes
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.streams import counts_prints
from satgrad.frontend.trace import Trace
from satgrad.linear import children, fingerprint
from satgrad.terms.support.errors import UnsupportedError


def _parts(value: Any) -> Iterator[Any]:
    yield value
    for part in (children(value) or {}).values():
        yield from _parts(part)


def writes_outside(traced: Trace, inputs: Inputs) -> bool:
    """Whether the call changes anything but its arguments."""
    if not traced.has_writes:
        return False
    changed = [*(inputs.leaves[k] for k in traced.written), *(inputs.containers[k] for k in traced.refills)]
    arguments = set(map(id, _parts(inputs.call[1:])))
    return any(id(x) not in arguments and not counts_prints(x) for x in changed)


class Constants:
    """As they were before a call."""

    def __init__(self, traced: Trace, inputs: Inputs, leaves: Sequence[Any]) -> None:
        self._fingerprints, self._position = list(map(fingerprint, leaves)), traced.position
        self._put_back = writes.saved(traced, inputs) if writes_outside(traced, inputs) else None

    @contextlib.contextmanager
    def rewound(self, traced: Trace, inputs: Inputs) -> Iterator[None]:
        """Meanwhile the function's own writes are undone. Those that it makes again are dropped."""
        with contextlib.ExitStack() as stack:
            if self._put_back:
                stack.callback(writes.saved(traced, inputs))
                self._put_back()
            yield

    def require_same(self, leaves: Sequence[Any]) -> None:
        if list(map(fingerprint, leaves)) != self._fingerprints:
            cause = "a constant argument, capture or global changed between this function's call and its derivative"
            remedy = "pass that value as one of the library's arrays, or change it after the derivative"
            raise UnsupportedError(cause, remedy, self._position)
