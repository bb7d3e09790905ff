"""Numbers that decide a type, such as an axis or a position in a tuple, and so must be known while tracing.

If such a number is not a constant, its term is searched for what it depends on. An integer argument can be compiled
in, which specialises the kernel to its value. The counter of a short loop becomes constant if the loop is unrolled.
An integer that Python gives can be learnt, as the type of its result is. Each takes another trace, which is requested
by raising an exception.
"""

from __future__ import annotations

from collections.abc import Hashable

from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.heap import FLOWS
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Scalar, Value
from satgrad.terms.callees import Extern
from satgrad.terms.program import Kind, Node, Region
from satgrad.terms.types import BOOL, INT, REAL, Product

LONGEST_UNROLL = 256


class FixInputs(Exception):
    """Trace again, with the present values of these inputs compiled in."""

    def __init__(self, leaves: set[int]) -> None:
        self.leaves = leaves


class Unroll(Exception):
    """Trace this loop again, one iteration at a time."""

    def __init__(self, loop: Region) -> None:
        self.loop = loop


def try_to_know(tracer: Tracer, node: Node, through_branches: bool = False) -> None:
    """If tracing again in another way would make this number known, ask for that.

    With `through_branches`, the conditions of the branches that chose it may be compiled in too.
    """
    leaves: set[int] = set()
    sites: set[Hashable] = set()
    loops: list[Region] = []
    pending: list[tuple[Tracer, Node, tuple[int, ...]]] = [(tracer, node, ())]
    seen: set[tuple[Node, tuple[int, ...]]] = set()
    while pending:
        tracer, node, path = pending.pop()
        if (node, path) in seen or node.is_constant:
            continue
        seen.add((node, path))
        ambient = next((cell for cell, parameter in tracer.ambients.items() if parameter is node), None)
        if node.op == "field":
            pending.append((tracer, node.args[0], (node.index, *path)))
        elif node.op == "tuple" and path:
            pending.append((tracer, node.args[path[0]], path[1:]))
        elif ambient is FLOWS:
            continue
        elif node.op == "call" and isinstance(extern := node.data, Extern):
            if extern.key in tracer.context.lessons.known_integers:
                return
            sites.add(extern.key)
        elif ambient and node.type in (INT, BOOL):
            leaves.add(tracer.context.cells.index(ambient))
        elif node.op == "parameter" and tracer.caller and not ambient:
            pending.append((tracer.caller[0], tracer.caller[1][node.place.parameter], path))
        elif through_branches and node.op in ("carry", "out") and (slot := node.slot).region.kind is Kind.PROVIDED:
            pending += [(tracer, slot.region.control, ()), (tracer, slot.initial, path), (tracer, slot.next, path)]
        elif node.op == "counter":
            loops.append(node.scope)
            pending.append((tracer, node.scope.control, ()))
        elif node.op in ("call", "tuple"):
            given = (arg for arg in node.args if arg.type in (INT, BOOL) or isinstance(arg.type, Product))
            pending.extend((tracer, arg, ()) for arg in given)
        elif node.args and node.op not in ("load", "dim"):
            pending.extend((tracer, arg, ()) for arg in node.args)
        else:
            return
    if sites:
        tracer.context.lessons.known_integers |= dict.fromkeys(sites, True)
        raise Retrace
    if leaves:
        raise FixInputs(leaves)
    for loop in loops:
        if loop.control.is_constant and loop.control.value <= LONGEST_UNROLL:
            raise Unroll(loop)


def _try_to_unroll_while(tracer: Tracer, node: Node) -> None:
    """If the number changes in a `while` loop that may be unrolled, ask for that."""
    pending, seen = [(tracer, node)], {node}
    for tracer, node in pending:
        if node.op == "carry" and node.slot.region in tracer.context.unrollable:
            raise Unroll(node.slot.region)
        given = [(tracer, arg) for arg in node.args]
        if node.op == "parameter" and tracer.caller and node.place.parameter < len(tracer.caller[1]):
            given = [(tracer.caller[0], tracer.caller[1][node.place.parameter])]
        elif node.op in ("load", "dim", "carry", "out"):
            given = [(tracer, node.slot.initial)] if node.op == "carry" else []
        pending += [pair for pair in given if pair[1] not in seen]
        seen.update(arg for _, arg in given)


def known_integer(tracer: Tracer, value: Value, role: str) -> int:
    """The value of an integer that must be known, or else a refusal. `role` names it in the message."""
    if not isinstance(value, Scalar) or value.node.type is REAL:
        raise tracer.refuse(f"{role} must be an integer", "pass a plain integer here")
    if not value.node.is_constant:
        try_to_know(tracer, value.node)
        _try_to_unroll_while(tracer, value.node)
        raise tracer.refuse(f"{role} is not known until the program runs", "make it a constant, or an argument")
    return int(value.node.value)


def known_flag(tracer: Tracer, flag: Value | None, name: str) -> bool:
    """An option such as `keepdims`, which is false if it is not given."""
    return bool(flag and known_integer(tracer, flag, f"`{name}`"))
