"""Transposing a narrow table, such as `positions[j, 0]`, for a nest of loops that runs down its columns many times.

The innermost loop then reads and writes neighbouring elements, and can be vectorised. A table that the nest writes is
copied back after it.

    for i in range(n):                  columns = x.T.copy()
        for j in range(i):        =>    for i in range(n):
            ... x[j, 0] ...                 for j in range(i): ... columns[0, j] ...
"""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.terms.analysis.independence import accesses_of
from satgrad.terms.analysis.reductions import moves_with
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements, tabulated
from satgrad.terms.program import Node, Region, Slot, subscript
from satgrad.terms.traverse import detached, redirect
from satgrad.terms.types import Buffer

_WIDEST_TABLE = 8


def by_columns(schedule: Schedule, build: Builder, may_delay_writes: bool) -> bool:
    done: set[Node] = set()
    tables = [node for node in schedule.nodes if isinstance(node.type, Buffer) and node.type.rank == 2]
    plans: list[tuple[Node, Region, Slot | None, list[Node]]] = []
    for table in sorted(tables, key=lambda table: table.scope.depth):
        loads = [user for user in schedule.users(table) if user.op == "load"]
        around = {nest for load in loads for nest in schedule.home[load].outwards() if nest.depth > table.scope.depth}
        options: list[tuple[Region, Slot | None, list[Node] | None]] = [
            (nest, None, [load for load in loads if nest.encloses(load.scope)])
            for nest in sorted(around, key=lambda nest: (nest.depth, nest.stamp))
        ]
        written = (slot for slot in schedule.feeds[table] if may_delay_writes and slot.initial is table)
        options += [(slot.region, slot, accesses_of(slot, schedule)) for slot in written]
        for nest, slot, accesses in options:
            if accesses and done.isdisjoint(accesses) and _runs_down_columns(accesses, nest, schedule):
                done.update(accesses)
                plans.append((table, nest, slot, accesses))
    for plan in plans:
        _transpose(*plan, build)
    return bool(plans)


def _runs_down_columns(accesses: Sequence[Node], nest: Region, schedule: Schedule) -> bool:
    def is_repeated(access: Node) -> bool:
        loop = schedule.home[access]
        is_innermost = loop.is_loop and not loop.proceed and loop not in schedule.nesting
        row = subscript(access)[0]
        is_moved = moves_with(row, schedule.counters.get(loop))
        return is_innermost and is_moved and loop.loop_depth > nest.loop_depth and not loop.control.is_constant

    if any(access.op == "call" for access in accesses):
        return False
    columns = [subscript(access)[1] for access in accesses]
    is_narrow = all(column.is_constant and 0 <= column.index < _WIDEST_TABLE for column in columns)
    return nest.is_loop and is_narrow and any(map(is_repeated, accesses))


def _transpose(table: Node, nest: Region, slot: Slot | None, accesses: Sequence[Node], build: Builder) -> None:
    build.position, region = nest.position, nest.parent
    width = build("imin", build("dim", table, 1), 1 + max(subscript(access)[1].index for access in accesses))
    shape = width, build("dim", table, 0)
    blank = build.blank(region, table, shape)
    columns = tabulated(build, region, shape, blank, lambda index: build("load", table, *index[::-1]))
    blank.name = f"{table.name}_columns" if table.name else "columns"
    for access in accesses:
        array, *others, row, column = access.args
        access.args = (array if slot else columns, *others, column, row)
        access.scope = max((arg.scope for arg in access.args), key=lambda scope: scope.depth)
    if slot:
        final, slot.initial = detached(slot), columns

        def put_back(version: Node, index: Sequence[Node]) -> Node:
            return build("store", version, build("load", slot.out, *index), *index[::-1])

        redirect(final, over_elements(build, region, shape, table, put_back))
