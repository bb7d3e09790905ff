"""Finding the corners whose ties need no check: those that no other can cancel, and clamps. See Note [Ties].

A *corner* is a step at which a function's slope can jump, such as `abs`, `max` or a comparison that picks a branch.
A *clamp* is a corner that only holds a number within a fixed bound, such as `min(x, 1.0)`.

At the tie of `x if x > 0 else 0`, a derivative takes the slope of one side. That is wrong for a smooth function only if
another corner cancels this one and takes the opposite side, as in `max(x, 0) + min(x, 0)`. The layers of a network do
not: each reads what the one before has stored, and no other corner stands beside it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from satgrad.terms.program import TOP, Node
from satgrad.terms.traverse import prerequisites, reached, sources
from satgrad.terms.types import BOOL, Buffer

_CLAMPS = ("maximum", "minimum", "fmax", "fmin")
_PRODUCTS = ("matmul", "matmul_of_three", "matvec", "stacked_matmul")
_ONE_SIGNED = ("abs", "sqrt", "hypot", "cos", "cosh", "pow", "select", *_CLAMPS)


def lone_corners(nodes: Sequence[Node], corners: Sequence[Node], varied: Collection[Node]) -> set[Node]:
    """The comparisons among the corners that have two sides, and that each other corner follows or leads to."""
    own = {corner: 1 << rank for rank, corner in enumerate(corners)}
    # For each term, the corners that lead to it through numbers alone, and those that lead to it through an array.
    direct, stored = defaultdict[Node, int](int), defaultdict[Node, int](int)
    for node in nodes:
        for source in prerequisites(node):
            before = direct[source] | own.get(source, 0)
            stored[node] |= stored[source] | before * isinstance(source.type, Buffer)
            direct[node] |= before * (not isinstance(source.type, Buffer))

    def leads_to(a: Node, b: Node) -> bool:
        return bool(own[a] & stored[b] & ~direct[b])

    signed = _signed(nodes, varied)
    return {
        corner
        for corner in corners
        if corner.type is BOOL and signed.intersection(corner.args)
        if all(other is corner or leads_to(corner, other) or leads_to(other, corner) for other in corners)
    }


def _signed(nodes: Sequence[Node], varied: Collection[Node]) -> set[Node]:
    """The terms that can be expected to cross a value that they reach. A sum of squares only touches zero."""
    users: dict[Node, list[Node]] = defaultdict(list)
    firsts = [node for node in nodes if node in varied and node.op == "parameter"]
    for node in (node for node in nodes if node in varied):
        if node.op in _PRODUCTS or (node.op == "mul" and any(x.op == "load" and x not in varied for x in node.args)):
            firsts.append(node)  # Weights have either sign.
        is_square = len(node.args) == 2 and node.args[0] is node.args[1]
        is_choice_of_two = node.op == "select" and not any(arg.is_constant for arg in node.args)
        for source in sources(node) if is_choice_of_two or not (is_square or node.op in _ONE_SIGNED) else ():
            users[source].append(node)
    return reached(firsts, users)


def clamps_of(value: Node, varied: Collection[Node]) -> dict[Node, Node]:
    """The last steps that made a number, as far back as each only holds it within a fixed bound; and those bounds."""
    clamps: dict[Node, Node] = {}
    while True:
        if value.op == "load" and (buffer := value.args[0]).op == "out" and (stored := _stored(buffer, varied)):
            value = stored
            continue
        is_choice = value.op == "select" and value.args[0].op in ("lt", "le")
        operands = value.args[1:] if is_choice and {*value.args[0].args} == {*value.args[1:]} else ()
        operands = value.args if value.op in _CLAMPS else operands
        bounds = [x for x in operands if x not in varied and x.scope is TOP]
        if len(bounds) != 1:
            return clamps
        clamps[value] = bounds[0]
        value = operands[operands[0] is bounds[0]]


def _stored(buffer: Node, varied: Collection[Node]) -> Node | None:
    """The one term that a nest of loops stores in an array that held nothing that varies."""
    if buffer.slot.initial in varied:
        return None
    slot = buffer.slot
    while slot.next.op == "out" and slot.next.slot.initial is slot.carry:
        slot = slot.next.slot
    return slot.next.args[1] if slot.next.op == "store" and slot.next.args[0] is slot.carry else None
