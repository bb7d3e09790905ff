"""Checking that a program is well typed, and that no term is used outside its region.

It runs on each program that is extracted from the e-graph, so that a faulty rule gives an error and not a wrong kernel.
"""

from __future__ import annotations

from satgrad.terms.builder import result_type
from satgrad.terms.callees import callee_of, leaf_types, signature
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.program import TOP, Function, Node, Slot
from satgrad.terms.support.errors import InternalError
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import BOOL, EFFECT, INT, NUMBERS, REAL, SITE, Buffer, Product, Type


def verify(function: Function, primitives: Primitives) -> Function:
    if function.result.scope is not TOP:
        raise InternalError(f"the result of {function.name} lies inside a region")
    for node in live_nodes(function.result):
        if not all(arg.scope.encloses(node.scope) for arg in node.args):
            raise InternalError(f"`{node.op}` uses a term from outside its reach", position=node.position)
        if not (_sound_slot(node.slot) if node.op == "carry" else _well_typed(node, function, primitives)):
            types = ", ".join(str(arg.type) for arg in node.args)
            raise InternalError(f"`{node.op}({types})` is ill formed", position=node.position)
    return function


def _sound_slot(slot: Slot) -> bool:
    region, proceed = slot.region, slot.region.proceed
    return (
        slot.initial.type == slot.next.type == slot.carry.type
        and slot.initial.scope.encloses(region.parent)
        and slot.next.scope.encloses(region)
        and region.control.scope.encloses(region.parent)
        and region.control.type is (INT if region.is_loop else BOOL)
        and (proceed is None or (proceed.type is BOOL and proceed.scope.encloses(region)))
    )


def _well_typed(node: Node, function: Function, primitives: Primitives) -> bool:
    types = tuple(arg.type for arg in node.args)
    if node.op in primitives:
        primitive = primitives[node.op]
        return types == (REAL,) * len(primitive.parameters) and node.type is primitive.result
    if node.operation:
        return types == tuple(parameter.type for parameter in node.operation.parameters)
    if node.op in CORE:
        if len(types) < CORE[node.op].arity or (node.op == "dim" and not _is_axis(node.args[1], types[0])):
            return False
        return types == _operand_types(node.op, types) and node.type == result_type(node.op, node.args)
    match node.op:
        case "parameter":
            return node.type == _type_at(Product(function.parameters), node.place.parameter, *node.place.path)
        case "tuple":
            return node.type == Product(types)
        case "field":
            return len(types) == 1 and node.type == _type_at(types[0], node.index)
        case "call":
            return (leaf_types(types), leaf_types([node.type])) == signature(callee_of(node))
    return node.op in ("const", "counter", "site", "out")


def _is_axis(axis: Node, type: Type) -> bool:
    return isinstance(type, Buffer) and axis.is_constant and axis.data in range(type.rank)


def _type_at(type: Type, *path: int) -> Type | None:
    for index in path:
        if not isinstance(type, Product) or index not in range(len(type.items)):
            return None
        type = type.items[index]
    return type


def _operand_types(op: str, given: tuple[Type, ...]) -> tuple[Type, ...] | None:
    """What a core operation's operands must be, given those that decide the others."""
    if not given:
        return () if op == "zero" else None
    first, last = given[0], given[-1]
    if isinstance(first, Buffer):
        subscript = (INT,) * first.rank
        expected: dict[str, tuple[Type, ...]] = {
            "load": (first, *subscript),
            "store": (first, first.element, *subscript),
            "add_at": (first, first.element, *subscript),
            "add_arrays": (first, first),
            "dim": (first, INT),
            "reshape": (Buffer(REAL, first.rank), *(INT,) * max(len(given) - 1, 1)),
            "reserve": (Buffer(first.element, 1), INT),
        }
        return expected.get(op)
    match op:
        case "load" | "store" | "add_at" | "add_arrays" | "dim" | "reserve" | "reshape":
            return None
        case "full" | "blank" | "tape":
            return (SITE, given[1], *(INT,) * (len(given) - 2)) if given[1] in NUMBERS else None
        case "pinned" | "join":
            return (SITE,) if op == "pinned" else (EFFECT, EFFECT)
        case "foreign":
            return (SITE, INT, *(REAL,) * (len(given) - 2))
        case "note":
            return (EFFECT, INT, BOOL if last is BOOL else REAL)
        case "require":
            return (EFFECT, BOOL, INT, *given[3:])
        case "select":
            return (BOOL, last, last) if last in NUMBERS else None
        case "lt" | "le" | "eq" | "ne" | "real" | "integer":
            return (last,) * CORE[op].arity if last in NUMBERS else None
    return (BOOL if op in ("both", "either", "negate") else INT,) * CORE[op].arity
