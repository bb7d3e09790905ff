"""Shape analysis: tracing each length of an array back to the term that first gave it.

After `a = np.zeros(n)` and any number of stores and loops, `len(a)` is still `n`. Knowing that lets bounds checks be
proved, and lets a length be used without keeping its array alive. A slot is assumed to keep its shape until that is
refuted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Slot
from satgrad.terms.traverse import slots_of
from satgrad.terms.types import Buffer

Length = Node | tuple[Node, int]  # A number, or an axis of a buffer of which nothing more is known.


class Shapes:
    def __init__(self, nodes: Sequence[Node]) -> None:
        buffers = [(node, node.type.rank) for node in nodes if isinstance(node.type, Buffer)]
        slots, self._varying = slots_of(node for node, _ in buffers), set[Slot]()
        while True:
            self.lengths: dict[Node, tuple[Length, ...]] = {}
            for node, rank in buffers:
                self.lengths[node] = self._derived(node) or tuple((node, axis) for axis in range(rank))
            changing = {slot for slot in slots if self.lengths[slot.initial] != self.lengths[slot.next]}
            if changing <= self._varying:
                return
            self._varying |= changing

    def _derived(self, node: Node) -> tuple[Length, ...] | None:
        if node.op in ("store", "add_at", "add_arrays", "fill"):
            return self.lengths[node.args[0]]
        if node.op in ("carry", "out") and node.slot not in self._varying:
            return self.lengths[node.slot.initial]
        if node.op in ("full", "blank", "reshape"):
            shape = node.args[1 if node.op == "reshape" else 2 :]
            return tuple(self.lengths[n.args[0]][n.args[1].index] if n.op == "dim" else n for n in shape)
        if operation := node.operation:
            places = (operation.sources[n] if isinstance(n, str) else (0, None) for n in operation.result.axes)
            return tuple(
                (node, at) if axis is None else self.lengths[node.args[k]][axis] for at, (k, axis) in enumerate(places)
            )
        return None

    def keeps_shape(self, slot: Slot) -> bool:
        return slot not in self._varying

    def of(self, buffer: Node, build: Builder, copy: Callable[[Node], Node] = lambda node: node) -> tuple[Node, ...]:
        """A buffer's shape, in the earliest terms. `copy` translates them, for a pass that is copying the program."""
        return tuple(copy(n) if isinstance(n, Node) else build("dim", copy(n[0]), n[1]) for n in self.lengths[buffer])
