"""Copying what one iteration of a loop computes to somewhere else.

Unrolling, checkpointing and other passes use it to run a loop's body again, with a counter and a state of their choice.
"""

from __future__ import annotations

from collections.abc import Callable

from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Region
from satgrad.terms.traverse import Copier, live_nodes


class Iteration(Copier):
    """The copy stands in `region`, and is made on demand."""

    def __init__(self, build: Builder, loop: Region, region: Region, given: Callable[[Node], Node]) -> None:
        """`given` stands for the loop's counter and state, and for whatever comes from outside it."""
        super().__init__(build)
        self.loop, self.given = loop, given
        self.regions[loop] = region

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        if node not in self.copies and is_given(node, self.loop):
            self.copies[node] = self.given(node)
        return node in self.copies

    def term(self, node: Node) -> Node:
        return self.copies[node] if node in self else self.copy(live_nodes(node, known=self), node)


def is_given(node: Node, loop: Region) -> bool:
    """Whether a term is there when an iteration begins."""
    return not loop.encloses(node.scope) or (node.scope is loop and node.op in ("carry", "counter"))
