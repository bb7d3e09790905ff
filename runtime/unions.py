"""A record of unions of sets, and the sets that it describes. See Note [Tangents as sets].

Set 0 is empty, sets 1 to n each hold one input, and each later set is the union of two earlier ones.
Recording takes constant time however large the sets are, and only those of the results are spelt out.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from satgrad.runtime.compiling import is_disabled
from satgrad.runtime.native import native

Indices = NDArray[np.int64]
_HEADER = 3  # A record starts with the number of the next set, that of its first union, and its room for unions.
_FIRST_LIMIT = 8


def _union(record: Any, a: float, b: float) -> float:
    """The number of the union of two sets. A record that is full only counts its unions.

    A value that numbers no set comes from memory that was never written, and goes unused.
    """
    number = record[0]
    if not 1 <= a < number:
        return b
    if not 1 <= b < number or a == b:
        return a
    place = number - record[1]
    if place < record[2]:
        record[_HEADER + 2 * place], record[_HEADER + 2 * place + 1] = int(a), int(b)
    record[0] = number + 1
    return float(number)


@functools.cache
def _c_union(is_compiled: bool) -> Any:
    """`_union` as a C function of doubles, of which the first is the record's address."""
    if is_compiled:
        import numba  # Slow to import.

        from satgrad.runtime.from_numba import pointer_to

        union = numba.njit(_union)
        cfunc = numba.cfunc("f8(f8, f8, f8)")
        return cfunc(lambda at, a, b: union(numba.carray(pointer_to(int(at)), 0, np.int64), a, b))
    pointer, prototype = ctypes.POINTER(ctypes.c_int64), ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)
    return prototype(lambda at, a, b: _union(ctypes.cast(int(at), pointer), a, b))


def recorded(run: Callable[[int, float], Sequence[Any]], inputs: int, room: int) -> tuple[Indices, Sequence[Any]]:
    """The operands of each union that `run(function, record)` makes, and its result. `room` guesses how many."""
    union = _c_union(not is_disabled())
    address = ctypes.cast(getattr(union, "ctypes", union), ctypes.c_void_p).value or 0
    while True:
        record = np.empty(_HEADER + 2 * room, np.int64)
        record[:_HEADER] = inputs + 1, inputs + 1, room
        result = run(address, float(record.ctypes.data))
        if (count := int(record[0] - record[1])) <= room:
            return record[_HEADER : _HEADER + 2 * count].reshape(count, 2), result
        room = count


def members(operands: Indices, inputs: int, wanted: Indices) -> tuple[Indices, Indices]:
    """The inputs in each wanted set, as the offsets and the unsorted indices of compressed rows.

    Spelling out every set is quadratic in a long sum, and searching back from every wanted one is quadratic in
    a long recurrence. So small sets are spelt out, and "small" grows until searching the others costs no more.
    """
    wanted = np.where((wanted >= 0) & (wanted <= inputs + len(operands)), wanted, 0)  # Others were never written.
    limit = _FIRST_LIMIT
    while True:
        budget = limit * (len(operands) + inputs + len(wanted))
        offsets, indices = _search(operands, inputs, *_spell(operands, inputs, limit), wanted, budget)
        if len(offsets):
            return offsets, indices
        limit *= 4


@native
def _spell(operands: Indices, inputs: int, limit: int) -> tuple[Indices, Indices]:
    """Each set's start and end in a pool of sorted members. One of more than `limit` ends at -1."""
    spans = np.zeros((1 + inputs + len(operands), 2), np.int64)
    pool = [*range(inputs)]
    for k in range(inputs):
        spans[k + 1, 0], spans[k + 1, 1] = k, k + 1
    for place in range(len(operands)):
        a, b = operands[place, 0], operands[place, 1]
        i, i_end, j, j_end = spans[a, 0], spans[a, 1], spans[b, 0], spans[b, 1]
        start, end = len(pool), -1
        if i_end >= 0 and j_end >= 0:
            while i < i_end or j < j_end:
                least = min(pool[i] if i < i_end else inputs, pool[j] if j < j_end else inputs)
                pool.append(least)
                i += int(i < i_end and pool[i] == least)
                j += int(j < j_end and pool[j] == least)
            size, first = len(pool) - start, start
            end = len(pool) if size <= limit else -1
            for same in (a, b):  # A union that adds nothing shares its operand's members.
                if size == spans[same, 1] - spans[same, 0]:
                    start, end = spans[same, 0], spans[same, 1]
            while end <= first < len(pool):
                pool.pop()
        spans[1 + inputs + place, 0], spans[1 + inputs + place, 1] = start, end
    return spans, np.array(pool, np.int64)


@native
def _search(
    operands: Indices, inputs: int, spans: Indices, pool: Indices, wanted: Indices, budget: int
) -> tuple[Indices, Indices]:
    """The members of each wanted set, by searching back through the unions to the sets that are spelt out.

    It gives no offsets if that takes `budget` steps, beyond a few for each member that it finds.
    """
    offsets, indices = np.zeros(len(wanted) + 1, np.int64), [0][:0]
    last_row = np.full(len(spans), -1)  # For each set, the row that last met it.
    pending = [0][:0]
    for row in range(len(wanted)):
        pending.append(wanted[row])
        while pending:
            number = pending.pop()
            if spans[number, 1] >= 0:
                budget -= spans[number, 1] - spans[number, 0]
                for k in range(spans[number, 0], spans[number, 1]):
                    if last_row[pool[k] + 1] != row:
                        last_row[pool[k] + 1] = row
                        indices.append(pool[k])
            elif last_row[number] != row:
                last_row[number] = row
                budget -= 1
                pending.append(operands[number - inputs - 1, 0])
                pending.append(operands[number - inputs - 1, 1])
        offsets[row + 1] = len(indices)
        if budget + _FIRST_LIMIT * len(indices) < 0:
            return offsets[:0], offsets[:0]
    return offsets, np.array(indices, np.int64)
