"""Not filling a new array whose elements are all about to be written.

Gradients begin as zeros, and are mostly written once. If a loop misses a few elements at the ends, only those are
filled.

    g = np.zeros(n)                     g = np.empty(n); g[0] = 0.0
    for i in range(1, n):         =>    for i in range(1, n):
        g[i] += f(i)                        g[i] = 0.0 + f(i)
"""

from __future__ import annotations

from satgrad.passes.loops.overwriting import BoxUpdate, covers, is_overwritten, next_box_update
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.analysis.overwrites import Overwrites
from satgrad.terms.analysis.precision import is_marked
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements, tabulated
from satgrad.terms.program import TOP, Index, Node, Region, subscript
from satgrad.terms.traverse import redirect
from satgrad.terms.types import REAL, Buffer

_WIDEST_MARGIN = 4


def skip_fills(schedule: Schedule, build: Builder) -> bool:
    plans: dict[Node, tuple[Node, BoxUpdate | None]] = {}
    for array in (node for node in schedule.nodes if node.op == "full"):
        build.position, written = array.position, next_box_update(array, schedule)
        if is_overwritten(array, array.args[2:], schedule):
            plans[array] = _unfilled(array, build), None
        elif written and (bare := _filled_around(array, written, schedule.prover, build)):
            plans[array] = bare, written
    for array, (bare, written) in plans.items():
        if written and written.update.op == "add_at":
            version, term, *place = written.update.args
            redirect(written.update, build("store", version, build("add", array.args[1], term), *place))
        redirect(array, bare)
    return bool(plans)


def skip_copies(schedule: Schedule, build: Builder) -> bool:
    """An argument that the kernel may not change is not copied for a nest that goes on to replace all its elements."""
    slots = (slot for slot in schedule.loop_slots if slot.region.parent is TOP and slot.initial.op == "parameter")
    orders = {slot: Overwrites(slot, schedule, build) for slot in slots if isinstance(slot.initial.type, Buffer)}
    sweeps = {slot: loops for slot, order in orders.items() if (loops := _sweep(order))}
    for slot, loops in sweeps.items():
        given, build.position = slot.initial, slot.region.position
        for load in orders[slot].loads:
            redirect(load, build("load", given, *subscript(load)))
        shape = build.shape(given)
        is_whole = build.fold("both", (build("le", n, loop.control) for n, loop in zip(shape, loops, strict=True)))
        copied = [build("select", is_whole, 0, shape[0]), *shape[1:]]
        slot.initial = _partial_copy(given, copied, build)
    return bool(sweeps)


def _partial_copy(array: Node, copied: Index, build: Builder) -> Node:
    blank = build("blank", build.site(TOP, is_marked(array)), build.zero(array.element), *build.shape(array))
    blank.name = array.name
    return tabulated(build, TOP, copied, blank, lambda index: build("load", array, *index))


def _sweep(order: Overwrites) -> list[Region]:
    """The loop along each axis, if a nest only replaces the elements in turn and reads none that it has replaced."""
    if len(order.writes) != 1 or (write := order.writes[0]).op != "store":
        return []
    loops = [index.scope for index in subscript(write) if index.op == "counter"]
    is_nest = len(loops) == len(subscript(write)) == write.scope.depth and set(loops) == set(write.scope.outwards())
    is_box = is_nest and all(loop.control.scope is TOP and not loop.proceed for loop in loops)
    return loops if is_box and all(map(order.reads_first_value, order.loads)) else []


def _unfilled(array: Node, build: Builder) -> Node:
    bare = build("blank", array.args[0], build.zero(array.element), *array.args[2:])
    bare.name = array.name
    return bare


def _filled_around(array: Node, written: BoxUpdate, prover: Prover, build: Builder) -> Node | None:
    """A new array that is filled only outside the box, or None if that margin has no simple form."""
    _, fill, *shape = array.args
    if fill.type is not REAL or written.result.op != "out":
        return None
    bare = _unfilled(array, build)
    if all(covers(span, length, prover) for span, length in zip(written.box, shape, strict=True)):
        return bare
    start = written.box[0].start
    if len(shape) > 1 or start.terms or not 0 <= start.constant <= _WIDEST_MARGIN or shape[0].is_constant:
        return None
    for index in range(start.constant):
        bare = build("store", bare, fill, index)
    end = build("iadd", build("imax", written.result.slot.region.control, 0), start.constant)
    if prover.at_most(shape[0], end):
        return bare
    rest = [build("isub", shape[0], build("imin", end, shape[0]))]
    return over_elements(build, array.scope, rest, bare, lambda a, i: build("store", a, fill, build("iadd", end, *i)))
