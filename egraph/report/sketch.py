"""The part of an e-graph that is worth drawing: the classes that the results need, each with a few of its alternatives.

This file chooses and labels them. `api.inspection.picture` lays them out.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from satgrad.egraph.extraction.readback import Readback
from satgrad.egraph.extraction.snapshot import Constant, Member, OfSlot
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Position
from satgrad.terms.types import EFFECT
from satgrad.terms.wording import OPERATORS

MOST_MEMBERS = 6


@dataclass
class ENode:
    pieces: list[str | int]  # Its label: text, and the classes of its operands.
    is_extracted: bool

    @property
    def operands(self) -> list[int]:
        return [piece for piece in self.pieces if isinstance(piece, int)]


@dataclass
class EClass:
    name: str | None
    position: Position | None
    is_result: bool
    members: list[ENode]  # The one that extraction prefers is first.
    left_out: int


def sketch(readback: Readback) -> dict[int, EClass]:
    """Depth first from the results. Checks and lone constants get no class of their own."""
    extraction, classes = readback.extraction, dict[int, EClass]()
    results = [root for root, term in zip(extraction.roots, readback.roots, strict=True) if term.type is not EFFECT]
    pending: list[tuple[int, Position | None]] = [(root, None) for root in results]
    while pending:
        number, position = pending.pop()
        if number in classes:
            continue
        term, members = readback.terms.get(number), _members(readback, number)
        name, position = (term.name, term.position or position) if isinstance(term, Node) else (None, position)
        extracted = members[0] if number in readback.terms else None
        nodes = [ENode(_label(readback, member), member is extracted) for member in members[:MOST_MEMBERS]]
        classes[number] = EClass(name, position, number in results, nodes, len(members) - len(nodes))
        following = [operand for node in nodes for operand in node.operands]
        if members[0].op == "carry":  # What the next iteration gets is part of the program, though no operand.
            following += [n for n in members[0].needs[:2] if n in extraction.chosen and not _inline(readback, n)]
        pending += [(operand, position) for operand in reversed(following)]
    return classes


def _members(readback: Readback, number: int) -> list[Member]:
    chosen = readback.extraction.chosen
    others = (m for m in readback.snapshot.members[number] if m is not chosen[number])
    return [chosen[number], *(m for m in others if all(arg in chosen for arg in (*m.args, *m.needs[:2])))]


def _inline(readback: Readback, number: int) -> str | None:
    member = readback.extraction.chosen[number]
    if isinstance(member, Constant) and len(readback.snapshot.members[number]) == 1:
        return repr(member.value)
    return "0" if member.op == "zero" else None


def _operands(readback: Readback, numbers: tuple[int, ...]) -> Iterator[str | int]:
    for number in numbers:
        member = readback.extraction.chosen[number]
        while member.op == "at":  # A subscript spreads out.
            yield _inline(readback, member.args[0]) or member.args[0]
            member = readback.extraction.chosen[member.args[1]]
        if member.op not in ("end", "site", "pinned"):
            yield _inline(readback, number) or number


def _label(readback: Readback, member: Member) -> list[str | int]:
    operands = list(_operands(readback, member.needs[:2] if member.op == "out" else member.args))
    listed = [piece for operand in operands for piece in (", ", operand)][1:]
    match member:
        case Constant(value=value):
            return [repr(value)]
        case OfSlot(op="parameter", slot=slot):
            return [{"cotangent": "cotangent", "dot": "tangent"}.get(slot.role, "argument")]
        case OfSlot(op="carry"):
            return ["on entry"]
        case OfSlot(op="out", owner=owner):
            return ["loop(" if owner.region.is_loop else "branch(", *listed, ")"]
        case Member(op="load"):
            return [operands[0], "[", *listed[2:], "]"]
        case Member(op="neg"):
            return ["-", *operands]
        case Member(op=op) if op in OPERATORS and op != "chain":
            return [operands[0], f" {OPERATORS[op][0]} ", operands[1]]
    return [f"{member.op}(", *listed, ")"] if operands else [member.op]
