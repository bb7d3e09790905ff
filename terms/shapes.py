"""Which buffer gave each version of an array its shape."""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Slot
from satgrad.terms.traverse import slots_of
from satgrad.terms.types import Buffer


def shape_origins(nodes: Sequence[Node]) -> dict[Node, Node]:
    """Maps each buffer to the earliest one that is known to have its shape."""
    buffers = [node for node in nodes if isinstance(node.type, Buffer)]
    varying: set[Slot] = set()
    while True:
        origins: dict[Node, Node] = {}
        for node in buffers:
            if node.op in ("store", "add_at", "add_arrays"):
                origins[node] = origins[node.args[0]]
            elif node.op in ("carry", "out") and node.data not in varying:
                origins[node] = origins[node.data.initial]
            else:
                origins[node] = node
        changing = {
            slot
            for slot in slots_of(buffers)
            if slot not in varying and not _same_shape(origins[slot.initial], origins[slot.next])
        }
        if not changing:
            return origins
        varying |= changing


def stated_shape(origin: Node) -> tuple[Node, ...] | None:
    return origin.args[2:] if origin.op in ("full", "blank") else None


def shape_of(origin: Node, build: Builder) -> tuple[Node, ...]:
    assert isinstance(origin.type, Buffer)
    return stated_shape(origin) or tuple(build("dim", origin, axis) for axis in range(origin.type.rank))


def _same_shape(a: Node, b: Node) -> bool:
    return a is b or _lengths(a) == _lengths(b)


def _lengths(origin: Node) -> list[object]:
    assert isinstance(origin.type, Buffer)
    stated = stated_shape(origin)
    if stated is None:
        return [(origin, axis) for axis in range(origin.type.rank)]
    return [(n.args[0], n.args[1].data) if n.op == "dim" else n for n in stated]
