"""Not filling an array whose elements are all about to be written."""

from __future__ import annotations

from satgrad.passes.loops.overwriting import Sweep, covers, first_sweep, is_overwritten
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Node
from satgrad.terms.traverse import redirect
from satgrad.terms.types import REAL, Buffer

_WIDEST_MARGIN = 4


def skip_fills(schedule: Schedule, build: Builder) -> bool:
    """Changes the program in place, and tells whether it did."""
    prover, plans = Prover(), dict[Node, tuple[Node, Sweep | None]]()
    for array in (node for node in schedule.nodes if node.op == "full"):
        build.position, shape = array.position, array.args[2:]
        if is_overwritten(array, shape, schedule, prover):
            plans[array] = _unfilled(array, build), None
        elif (sweep := first_sweep(array, schedule, prover)) and (bare := _filled_around(array, sweep, prover, build)):
            plans[array] = bare, sweep
    for array, (bare, sweep) in plans.items():
        if sweep and sweep.update.op == "add_at":
            version, term, *place = sweep.update.args
            redirect(sweep.update, build("store", version, build("add", array.args[1], term), *place))
        redirect(array, bare)
    return bool(plans)


def _unfilled(array: Node, build: Builder) -> Node:
    assert isinstance(array.type, Buffer)
    bare = build("blank", array.args[0], build.zero(array.type.element), *array.args[2:])
    bare.name = array.name
    return bare


def _filled_around(array: Node, sweep: Sweep, prover: Prover, build: Builder) -> Node | None:
    """The array, filled only where the sweep does not reach."""
    _, fill, *shape = array.args
    if fill.type is not REAL or sweep.result.op != "out":
        return None
    bare = _unfilled(array, build)
    if all(covers(span, length, prover) for span, length in zip(sweep.box, shape, strict=True)):
        return bare
    start = sweep.box[0].start
    if len(shape) > 1 or start.terms or not 0 <= start.constant <= _WIDEST_MARGIN or shape[0].is_constant:
        return None
    for index in range(start.constant):
        bare = build("store", bare, fill, index)
    end = build("iadd", build("imax", sweep.result.slot.region.control, 0), start.constant)
    if prover.at_most(shape[0], end):
        return bare
    rest = [build("isub", shape[0], build("imin", end, shape[0]))]
    return over_elements(build, array.scope, rest, bare, lambda a, i: build("store", a, fill, build("iadd", end, *i)))
