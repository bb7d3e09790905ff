"""Walking and copying programs.

Programs may be thousands of terms deep, so nothing here recurses over terms. Most passes either subclass `Copier`, or
`redirect` some terms in place and leave the next copy to carry that out.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from satgrad.terms.builder import Builder
from satgrad.terms.callees import is_extern
from satgrad.terms.operations import CORE, UPDATES, WRITES
from satgrad.terms.program import TOP, Function, Node, Region, Slot

T = TypeVar("T")
Replace = Callable[[Node, tuple[Node, ...]], Node | None]


def prerequisites(node: Node) -> Iterable[Node]:
    """The terms that must exist before this one can."""
    if node.op == "out":
        slot, proceed = node.slot, node.slot.region.proceed
        return (slot.carry, slot.next, proceed) if proceed else (slot.carry, slot.next)
    if node.args:
        return node.args
    controls = [region.control for region in node.scope.outwards()]
    return (node.slot.initial, *controls) if node.op == "carry" else controls


def sources(node: Node) -> Sequence[Node]:
    """The terms that its value comes from: its operands, or for a slot its first and next values."""
    return (node.slot.initial, node.slot.next) if node.op in ("carry", "out") else node.args


def users_of(nodes: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = sources) -> dict[Node, list[Node]]:
    """For each term, those of `nodes` that have it among their `operands`. A term with no users gives an empty list."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in operands(node):
            users[operand].append(node)
    return users


def reached(firsts: Iterable[T], edges: Mapping[T, Iterable[T]] | Callable[[T], Iterable[T]]) -> set[T]:
    """The vertices that a graph's edges lead to from `firsts`, and `firsts` too. The edges are a table or function."""
    found = set(pending := list(firsts))
    while pending:
        vertex = pending.pop()
        fresh = set(edges(vertex) if callable(edges) else edges.get(vertex, ())) - found
        found |= fresh
        pending += fresh
    return found


def has_effects(items: Iterable[Node | Region]) -> bool:
    """Whether any of them calls code that satgrad cannot see into, which must not be reordered or run on threads."""
    nodes = (item for item in items if isinstance(item, Node))
    return any(x.op == "foreign" or is_extern(x) or (x.operation and x.operation.python_routine) for x in nodes)


def live_nodes(result: Node, known: Container[Node] = ()) -> list[Node]:
    """All that the result needs, up to the known terms: each after its prerequisites, and else in source order."""
    live, pending = {result}, [result]
    while pending:
        node = pending.pop()
        for other in (*prerequisites(node), node.slot.out) if node.op == "carry" else prerequisites(node):
            if other not in live and other not in known:
                live.add(other)
                pending.append(other)

    done: dict[Node, None] = {}
    pending = sorted(live, key=_source_order, reverse=True)
    while pending:
        missing = [other for other in prerequisites(pending[-1]) if other not in done and other in live]
        if missing:
            pending.extend(reversed(missing))
        else:
            done[pending.pop()] = None
    return list(done)


def _source_order(node: Node) -> tuple[bool, int]:
    # A slot's result is stamped on entry to its region, but belongs just before its first use.
    return node.op == "out", node.stamp


def slots_of(nodes: Iterable[Node]) -> list[Slot]:
    return [node.slot for node in nodes if node.op == "carry"]


def earlier_versions(buffer: Node) -> Iterator[Node]:
    """A buffer, and then each buffer from which it was made by an update or through a slot."""
    while True:
        yield buffer
        if buffer.op in UPDATES:
            buffer = buffer.args[0]
        elif buffer.op in ("carry", "out"):
            buffer = buffer.slot.initial
        else:
            return


def first_version(buffer: Node) -> Node:
    return [*earlier_versions(buffer)][-1]


def began_as(buffer: Node) -> Node:
    """The earliest version from which only updates of elements lead to a buffer, however often loops run."""
    while True:
        if buffer.op in WRITES:
            buffer = buffer.args[0]
        elif buffer.op == "out" and began_as(buffer.slot.next) is buffer.slot.carry:
            buffer = buffer.slot.initial
        else:
            return buffer


def redirect(node: Node, target: Node) -> None:
    """Have all the users of a term use another, from the next copy of the program on."""
    node.op, node.args, node.data = "alias", (target,), None


def detached(slot: Slot) -> Node:
    """Give a slot a new `out`, and return the old one, which its users still hold and which can be redirected."""
    held, slot.out = slot.out, dataclasses.replace(slot.out)
    return held


class Copier:
    """Copies what a function's result needs, into the region `top`.

    A pass changes terms on the way in one of two manners. It overrides `visit`, or it gives `replace`, which takes a
    term and the copies of its operands, and returns what to put in its place or None.
    """

    def __init__(self, build: Builder, top: Region = TOP, replace: Replace = lambda node, args: None) -> None:
        self.build, self.replace = build, replace
        self.copies: dict[Node, Node] = {}
        self.regions: dict[Region, Region] = {TOP: top}

    def function(self, function: Function) -> Function:
        return Function(function.name, function.parameters, self.copy(live_nodes(function.result), function.result))

    def copy(self, nodes: Iterable[Node], result: Node) -> Node:
        for node in nodes:
            self.build.position = node.position
            args = tuple(self.copies[arg] for arg in node.args)
            copy = self.copies[node] = self.replace(node, args) or self.visit(node, args)
            if not copy.is_constant:
                copy.name = copy.name or node.name
        return self.copies[result]

    def region(self, old: Region) -> Region:
        if old not in self.regions:
            self.regions[old] = self.region(old.parent).child(old.kind, self.copies[old.control], old.position)
        return self.regions[old]

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        match node.op:
            case "carry":
                return Slot(self.region(node.scope), self.copies[node.slot.initial]).carry
            case "out":
                old, slot = node.slot, self.copies[node.slot.carry].slot
                slot.next = self.copies[old.next]
                slot.region.proceed = old.region.proceed and self.copies[old.region.proceed]
                return slot.out
            case "alias":
                return args[0]
            case "counter":
                return self.build.counter(self.region(node.scope))
            case "site":
                return self.build.site(self.region(node.scope), bool(node.data))
            case op if op in CORE:
                return self.build(op, *args)
        return self.build.node(node.op, args, node.type, node.data)
