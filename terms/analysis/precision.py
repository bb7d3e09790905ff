"""Finding the terms that need only the precision of float32.

Note [Single precision]. Every real term is a double. The front end marks each float32 array, on its parameter's type or
on the site of its allocation, and rounds what it stores there. The rules give the same mark to that array's tangent and
adjoint. A mark only permits: `passes/storage.py` decides at the end which arrays are kept in float32. So the rules and
the other passes know one type of real, and a pass that drops a mark costs speed but no accuracy.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from satgrad.terms.builder import is_placeholder
from satgrad.terms.operations import ALLOCATIONS, UPDATES
from satgrad.terms.program import Node
from satgrad.terms.traverse import reached, users_of
from satgrad.terms.types import Buffer, is_real


def is_marked(node: Node) -> bool:
    """Whether it is a parameter or an allocation of float32."""
    return (node.op == "parameter" or node.op in ALLOCATIONS) and isinstance(node.type, Buffer) and node.type.is_single


def single_terms(nodes: Sequence[Node], parameters: Collection[int] | None = None) -> set[Node]:
    """The arrays and the numbers that come only from marked arrays and from rounding.

    `parameters` are those whose marks count, if not all do.
    """
    marked = {
        node
        for node in nodes
        if node.op == "single" or is_marked(node)
        if parameters is None or node.op != "parameter" or node.place.parameter in parameters
    }
    if not marked:
        return set()
    reals = [node for node in nodes if is_real(node.type)]
    others = [node for node in reals if not (node in marked or _sources(node) or _is_neutral(node))]
    users = users_of(reals, _sources)
    return set(reached(marked, users)).difference(reached(others, users))


def _is_neutral(node: Node) -> bool:
    return is_placeholder(node) or node.op == "zero" or (node.is_constant and node.value == 0)


def _sources(node: Node) -> Sequence[Node]:
    """The terms whose precision it has."""
    if node.op in ("carry", "out"):
        return node.slot.initial, node.slot.next
    if node.op == "select":
        return node.args[1:]
    if node.op == "add_arrays":
        return node.args
    if node.op in ("load", "reshape") or node.op in UPDATES:
        return node.args[:1]
    if (operation := node.operation) and operation.keeps_single and operation.result.axes:
        return [x for p, x in zip(operation.parameters, node.args, strict=True) if p.axes and p.name in operation.reads]
    return ()
