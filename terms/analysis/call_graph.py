"""Who calls whom in a traced program."""

from __future__ import annotations

import functools
import math
from collections import Counter

from satgrad.terms.callees import Derivative, origin, parts
from satgrad.terms.program import Function, Node
from satgrad.terms.support.errors import LimitError, Position
from satgrad.terms.traverse import live_nodes

# Inlining everything is exponential in a chain of helpers that each call the next twice. If that would
# add more terms than the first limit, a function with several callers stays a call once it reaches the second.
_MOST_GROWTH, _LARGEST_INLINED = 40_000, 50


def endless_order(function: Function, position: Position | None = None) -> LimitError:
    cause = f"`{function.name}` calls its own derivative, which would have no highest order"
    return LimitError(cause, "take the derivative outside the recursion", position)


class CallGraph:
    def __init__(self, root: Function) -> None:
        self.sizes: dict[Function, int] = {}
        self.calls: dict[Function, list[Node]] = {}
        self._checking: set[Function] = set()
        pending = [root]
        while pending:
            if (function := pending.pop()) not in self.sizes:
                nodes = live_nodes(function.result)
                self.sizes[function], self.calls[function] = len(nodes), [n for n in nodes if n.op == "call"]
                self._checking.update([function] * any(node.op in ("require", "perform") for node in nodes))
                pending += [part for call in self.calls[function] for part in parts(call.data)]

    def _callees(self, function: Function) -> list[Function]:
        return [origin(call.data) for call in self.calls[function]]

    def refuse_endless_order(self) -> None:
        for function, calls in self.calls.items():
            for call in (call for call in calls if isinstance(call.data, Derivative)):
                reached, pending = set[Function](), [origin(call.data)]
                while pending:
                    fresh = set(self._callees(pending.pop())) - reached
                    reached, pending = reached | fresh, [*pending, *fresh]
                if function in reached:
                    raise endless_order(function, call.position)

    def has_higher_order(self) -> bool:
        """Whether a derivative is taken of a function that takes one."""
        derivatives = {f: [c.data for c in calls if isinstance(c.data, Derivative)] for f, calls in self.calls.items()}
        reached, pending = set[Function](), [origin(callee) for found in derivatives.values() for callee in found]
        while pending:
            if (function := pending.pop()) not in reached:
                reached.add(function)
                pending += self._callees(function)
        return any(derivatives[function] for function in reached)

    def cannot_fail(self) -> set[Function]:
        """The functions with no check anywhere within them."""
        sound = {function for function in self.calls if function not in self._checking}
        while failing := {f for f in sound if any(c.data not in sound for c in self.calls[f])}:
            sound -= failing
        return sound

    def too_large_to_inline(self) -> set[Function]:
        callers = Counter(callee for function in self.calls for callee in self._callees(function))
        large: set[Function] = set()

        @functools.cache
        def expanded(function: Function, limit: float) -> int:
            callees = self._callees(function)
            inner = {f: 0 if f.is_recursive else expanded(f, limit) for f in dict.fromkeys(callees)}
            large.update(f for f, size in inner.items() if size > limit and callers[f] > 1 and self.calls[f])
            return self.sizes[function] + sum(inner[f] for f in callees if f not in large)

        if max(expanded(function, math.inf) for function in self.sizes) > _MOST_GROWTH + 50 * sum(self.sizes.values()):
            for function in self.sizes:
                expanded(function, _LARGEST_INLINED)
        return large
