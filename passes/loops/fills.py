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
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Node
from satgrad.terms.traverse import redirect
from satgrad.terms.types import REAL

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
