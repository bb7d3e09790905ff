"""The call graph of a traced program, and what the inliner asks of it.

It tells which functions are too large to inline, which can never fail, and whether derivatives are nested.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator

from satgrad.terms.callees import Derivative, callee_of, is_extern, origin, parts
from satgrad.terms.program import Function, Node
from satgrad.terms.support.errors import LimitError, Position
from satgrad.terms.traverse import live_nodes, reached

# Inlining everything is exponential in a chain of helpers that each call the next twice. If that would
# add more terms than the first limit, a function with several callers stays a call once it reaches the second.
_MOST_GROWTH, _LARGEST_INLINED = 40_000, 50


def endless_order(function: Function, position: Position | None = None) -> LimitError:
    cause = f"`{function.name}` calls its own derivative, which would have no highest order"
    return LimitError(cause, "take the derivative outside the recursion", position)


class CallGraph:
    def __init__(self, root: Function) -> None:
        self.nodes: dict[Function, list[Node]] = {}
        self.calls: dict[Function, list[Node]] = {}
        pending = [root]
        while pending:
            if (function := pending.pop()) not in self.nodes:
                self.nodes[function] = live_nodes(function.result)
                self.calls[function] = [node for node in self.nodes[function] if node.op == "call"]
                pending += [part for call in self.calls[function] for part in parts(callee_of(call))]

    def all_nodes(self) -> Iterator[Node]:
        return itertools.chain(*self.nodes.values())

    def _callees(self, function: Function) -> list[Function]:
        return [origin(callee_of(call)) for call in self.calls[function]]

    def _derivative_calls(self, function: Function) -> list[Node]:
        return [call for call in self.calls[function] if isinstance(callee_of(call), Derivative)]

    def refuse_endless_order(self) -> None:
        for function in self.calls:
            for call in self._derivative_calls(function):
                if function in reached([origin(callee_of(call))], self._callees):
                    raise endless_order(function, call.position)

    def has_higher_order(self) -> bool:
        """Whether a derivative is taken of a function that takes one."""
        differentiated = (origin(callee_of(call)) for each in self.calls for call in self._derivative_calls(each))
        return any(map(self._derivative_calls, reached(differentiated, self._callees)))

    def cannot_fail(self) -> set[Function]:
        """The functions with no check anywhere within them."""
        sound = {f for f, nodes in self.nodes.items() if not any(n.op == "require" or is_extern(n) for n in nodes)}
        while failing := {f for f in sound if any(callee_of(call) not in sound for call in self.calls[f])}:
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
            return len(self.nodes[function]) + sum(inner[f] for f in callees if f not in large)

        written = sum(map(len, self.nodes.values()))
        if max(expanded(function, math.inf) for function in self.nodes) > _MOST_GROWTH + 50 * written:
            for function in self.nodes:
                expanded(function, _LARGEST_INLINED)
        return large
