"""Explaining how the reverse sweep gets each value of a loop that it needs: from a tape, or by recomputing it.

Extraction has already chosen. This file only puts the choice and its reason into words, for `.explain()`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from satgrad.egraph.extraction.extractor import Extraction
from satgrad.egraph.extraction.snapshot import Member
from satgrad.egraph.saturate import Saved
from satgrad.terms.program import Node, Region
from satgrad.terms.types import REAL, Buffer
from satgrad.terms.wording import name_of, spoken

_WHY_SHARED = "the iterations are independent, so each does its part of the reverse sweep at once"


def saved_values(extraction: Extraction, fused: Collection[Region]) -> Iterator[Saved]:
    snapshot = extraction.snapshot
    for number, count in extraction.references.items():
        sources = [snapshot.source(marker) for marker in snapshot.markers.get(number, ()) if marker.name == "saved"]
        nodes = [node for node in sources if isinstance(node, Node) and node.op not in ("const", "counter")]
        loops = [region for region in extraction.scope_of(number).region.outwards() if region.is_loop]
        if not count or not nodes or not loops:
            continue
        node, member = min(nodes, key=lambda node: not node.name), extraction.chosen[number]
        is_taped = member.op == "taped"
        if loops[0] in fused:
            if is_taped or node.type is REAL:
                yield Saved(spoken(node), "shared", _WHY_SHARED, node.position, loops[0].position)
        elif is_taped or node.type is REAL:  # Index arithmetic is always done again, and is of no interest.
            reason = _why_taped(node, snapshot.members[number], extraction) if is_taped else _why_recomputed(node)
            yield Saved(spoken(node), "taped" if is_taped else "recomputed", reason, node.position, loops[0].position)


def _why_taped(node: Node, members: list[Member], extraction: Extraction) -> str:
    if isinstance(node.type, Buffer):
        return "the reverse sweep needs the whole array, as it was in that iteration"
    if node.op == "carry":
        return "it comes from the iteration before, and each iteration replaces it"
    if node.op == "out":
        return f"it comes out of {'an inner loop' if node.slot.region.is_loop else 'a branch'}"
    if node.op in ("field", "foreign"):
        return "it is the result of a call"
    if any(m.op != "taped" and all(arg in extraction.chosen for arg in m.args) for m in members):
        return "recomputing it, with what that needs, would cost more"
    if node.op == "load":
        return f"{_array_of(node)} does not last unchanged until the reverse sweep"
    return "what it is made of does not last until the reverse sweep"


def _why_recomputed(node: Node) -> str:
    if node.op == "load":
        return f"nothing overwrites {_array_of(node)}, so it is read again"
    return "that is cheaper than a tape"


def _array_of(load: Node) -> str:
    return f"`{name}`" if (name := name_of(load.args[0])) else "its array"
