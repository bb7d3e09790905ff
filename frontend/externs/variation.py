"""A guess, while tracing, at whether some values depend on a differentiated input.

It only chooses between tracing a call and leaving it to Python, and both are right whatever it says. Whether a
derivative is really needed is for the rules to find: see Note [No silent zero].
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Handle, Scalar, Value, leaves, nested
from satgrad.terms.program import Node, Place
from satgrad.terms.traverse import sources
from satgrad.terms.types import REAL, Buffer, Product, is_real


def reals_in(tracer: Tracer, values: Iterable[Value]) -> Iterator[Node]:
    """The real terms that these values hold or refer to, other than constants."""
    values = list(values)
    cells = tracer.state.reachable(values)
    yield from (tracer.version(cell) for cell in cells if cell.type and is_real(cell.type))
    for value in (*values, *(tracer.state.contents[cell] for cell in cells if cell.type is None)):
        for leaf in leaves(value):
            if isinstance(leaf, Lazy) and leaf.element is REAL:
                yield tracer.version(leaf.settled(tracer).cell)  # type: ignore[attr-defined]
            elif isinstance(leaf, Scalar) and leaf.node.type is REAL and not leaf.node.is_constant:
                yield leaf.node


def holds_handle(tracer: Tracer, values: Iterable[Value]) -> bool:
    return any(isinstance(part, Handle) for value in values for part in nested(tracer.contents(value)))


def may_vary(tracer: Tracer, values: Iterable[Value]) -> bool:
    pending = (
        [(tracer, node, tuple[int, ...]()) for node in reals_in(tracer, values)] if tracer.is_differentiated else []
    )
    seen = set()
    while pending:
        tracer, node, path = item = pending.pop()
        if item[1:] in seen or not (is_real(node.type) or isinstance(node.type, Product)) or node.op == "stop_gradient":
            continue
        seen.add(item[1:])
        if node.op == "field":
            pending.append((tracer, node.args[0], (node.index, *path)))
        elif node.op == "tuple" and path:
            pending.append((tracer, node.args[path[0]], path[1:]))
        elif node.op == "carry" and _may_yet_change(tracer, node):
            return True
        elif node.op != "parameter":
            pending += ((tracer, source, path if node.op in ("carry", "out") else ()) for source in sources(node))
        elif any(place.parameter == node.place.parameter and _overlap(place, path) for place in tracer.active):
            return True
        elif tracer.caller and tracer.caller[0].is_differentiated and node.place.parameter < len(tracer.caller[1]):
            tracer.depends_on_caller = True
            pending.append((tracer.caller[0], tracer.caller[1][node.place.parameter], path))
    return False


def _overlap(place: Place, path: tuple[int, ...]) -> bool:
    return place.path[: len(path)] == path


def _may_yet_change(tracer: Tracer, carry: Node) -> bool:
    """Whether it is a variable of a loop that is still being traced. An argument's array is taken to stay as it is."""
    if not (carry.scope.is_loop and carry.scope.encloses(tracer.layer.region)):
        return False
    first = carry
    while first.op in ("carry", "out"):
        first = first.slot.initial
    return not isinstance(carry.type, Buffer) or first.op not in ("parameter", "field")
