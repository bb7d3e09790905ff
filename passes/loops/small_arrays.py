"""Scalar replacement: holding a small array of known shape, such as a point in space, in one number for each element.

The array then needs no memory, and a tape keeps only the elements that the reverse sweep reads. All the versions of an
array form a *family*, which is replaced as a whole if every write to it has a constant subscript.

    p = np.zeros(2)                     p0 = p1 = 0.0
    for i in range(n):            =>    for i in range(n):
        p[0] += p[1] * x[i]                 p0 += p1 * x[i]
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder, is_placeholder
from satgrad.terms.operations import WRITES
from satgrad.terms.program import Node, Slot, subscript
from satgrad.terms.traverse import reached, redirect, users_of
from satgrad.terms.types import REAL, Buffer

_MOST_ELEMENTS = 16
Shape = tuple[int, ...]
Elements = dict[Shape, Node]


def _families(schedule: Schedule) -> Iterator[tuple[Shape, list[Node]]]:
    """The versions that flow into one another, if all begin as small arrays of one shape."""
    ranks = {node: rank for rank, node in enumerate(schedule.nodes) if isinstance(node.type, Buffer)}
    users, seen = users_of(ranks, _sources), set[Node]()
    for version in (node for node in ranks if node not in seen):
        family = sorted(reached([version], lambda node: (*_sources(node), *users[node])), key=ranks.__getitem__)
        seen.update(family)
        firsts = [node for node in family if not _sources(node) and not is_placeholder(node)]
        if all(node.op in ("full", "blank") and all(n.is_constant for n in node.args[2:]) for node in firsts):
            shapes = {tuple(length.index for length in node.args[2:]) for node in firsts}
            if len(shapes) == 1 and math.prod(shape := shapes.pop()) <= _MOST_ELEMENTS and min(shape, default=1) > 0:
                yield shape, family


def _sources(version: Node) -> Sequence[Node]:
    if version.op in ("carry", "out"):
        return (version.slot.initial,) if version.op == "carry" else (version.slot.carry, version.slot.next)
    return version.args[: {"store": 1, "add_at": 1, "add_arrays": 2}.get(version.op, 0)]


def size_placeholders(schedule: Schedule, build: Builder) -> bool:
    """Give a placeholder the shape of the arrays that replace it, so that the whole family has one shape."""
    shapes = {node: shape for shape, family in _families(schedule) for node in family if is_placeholder(node)}
    for node, shape in shapes.items():
        redirect(node, build("full", node.args[0], build.zero(node.element), *shape))
    return bool(shapes)


def split_small_arrays(schedule: Schedule, build: Builder) -> bool:
    replacements: dict[Node, Node] = {}
    for shape, family in _families(schedule):
        users = (user for version in family for user in schedule.users(version))
        loads = [user for user in users if user.op == "load" and _place(user) is not None]
        if loads and all(_place(node) is not None for node in family if node.op in WRITES):
            elements, known = _elements(family, shape, build), {*family, *loads}
            for load in loads:
                replacements[load] = elements[load.args[0]].get(_place(load) or (), build.zero(load.element))
            for version in family:
                if not known.issuperset(schedule.users(version)):
                    replacements[version] = _gathered(version, shape, elements[version], build)
    for node, replacement in replacements.items():
        redirect(node, replacement)
    return bool(replacements)


def _place(access: Node) -> Shape | None:
    indices = subscript(access)
    return tuple(index.index for index in indices) if all(index.is_constant for index in indices) else None


def _elements(family: Sequence[Node], shape: Shape, build: Builder) -> dict[Node, Elements]:
    held: dict[Node, Elements] = {}
    for version in family:
        build.position, plus = version.position, "add" if version.element is REAL else "iadd"
        if version.op in ("full", "blank"):
            elements = dict.fromkeys(itertools.product(*map(range, shape)), version.args[1])
        elif version.op == "carry":
            initial, name = held[version.slot.initial].items(), version.name
            elements = {k: Slot(version.scope, x, name and name + "".join(map(str, k))).carry for k, x in initial}
        elif version.op == "out":
            slots = {k: carry.slot for k, carry in held[version.slot.carry].items()}
            for k, slot in slots.items():
                slot.next = held[version.slot.next][k]
            elements = {k: slot.out for k, slot in slots.items()}
        elif version.op == "add_arrays":
            elements = {k: build(plus, x, held[version.args[1]][k]) for k, x in held[version.args[0]].items()}
        else:
            elements, number = dict(held[version.args[0]]), version.args[1]
            if (k := _place(version) or ()) in elements:
                elements[k] = number if version.op == "store" else build(plus, elements[k], number)
        held[version] = elements
    return held


def _gathered(version: Node, shape: Shape, elements: Elements, build: Builder) -> Node:
    """The array itself, for a user that needs it whole."""
    array = build.blank(version.scope, version, shape, version.name)
    for place, number in elements.items():
        array = build("store", array, number, *place)
    return array
