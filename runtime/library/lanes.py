"""Arithmetic on several small matrices side by side, for the routines of `stacks.py`.

A *block* holds `LANES` consecutive matrices of a stack, so that `block[i, j]` is a vector of their entries at one
place. Each step of an algorithm is then one vector instruction, whatever the matrices' size, and so one compiled copy
serves all sizes. The instructions are written out, since LLVM would take far longer to vectorise so many short loops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import BIT, DOUBLE, FLOAT, INT64, F, boolean, compact, jitable, lowered

Block = Any
Lanes = Any
Stack = Any
LANES = 8
SMALL = 8  # BLAS and LAPACK are quicker on a matrix with more rows or columns than this.
_TINY = 1e-280
_VECTOR = ir.VectorType(DOUBLE, LANES)
_PLACE = ir.IntType(32)


def _read(code: Any, lanes: Any) -> Any:
    return code.load(code.bitcast(lanes, _VECTOR.as_pointer()), align=8, typ=_VECTOR)


def _write(code: Any, lanes: Any, vector: Any) -> Any:
    code.store(vector, code.bitcast(lanes, _VECTOR.as_pointer()), align=8)
    return BIT(True)


def _vector(code: Any, numbers: Any) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = code.insert_element(vector, number, _PLACE(lane))
    return vector


def _operand(code: Any, x: Any) -> Any:
    """A number stands for itself in every lane."""
    return _vector(code, [x] * LANES) if x.type == DOUBLE else _read(code, x)


def _updating(formula: Any) -> Callable[[F], F]:
    """Marks a function that replaces its first operand by a formula of them all."""
    return lowered(boolean(...), lambda code, *xs: _write(code, xs[0], formula(code, *(_operand(code, x) for x in xs))))


@_updating(lambda code, _, x: x)
def assign(target: Lanes, x: Any) -> None:
    target[:] = x


@_updating(lambda code, target, x, y: code.fadd(target, code.fmul(x, y)))
def add_product(target: Lanes, x: Lanes, y: Any) -> None:
    target += x * y


@_updating(lambda code, target, x, y: code.fsub(target, code.fmul(x, y)))
def subtract_product(target: Lanes, x: Lanes, y: Lanes) -> None:
    target -= x * y


@_updating(lambda code, target, x: code.fmul(target, x))
def multiply(target: Lanes, x: Any) -> None:
    target *= x


@_updating(lambda code, target, x: code.fdiv(target, x))
def divide(target: Lanes, x: Lanes) -> None:
    target /= x


@_updating(lambda code, target: call(code, f"llvm.sqrt.v{LANES}f64", _VECTOR, target))
def take_root(target: Lanes) -> None:
    np.sqrt(target, out=target)


def _emit_keep_larger(code: Any, *operands: Any) -> Any:
    largest, places, x, place = (_operand(code, each) for each in operands)
    magnitudes = (call(code, f"llvm.fabs.v{LANES}f64", _VECTOR, each) for each in (x, largest))
    is_larger = code.fcmp_ordered(">", *magnitudes)
    _write(code, operands[0], code.select(is_larger, x, largest))
    return _write(code, operands[1], code.select(is_larger, place, places))


@lowered(boolean(...), _emit_keep_larger)
def keep_larger(largest: Lanes, places: Lanes, x: Lanes, place: float) -> None:
    """Where `x` has the greater magnitude, note it and its place."""
    is_larger = abs(x) > abs(largest)
    largest[is_larger], places[is_larger] = x[is_larger], place


def _emit_exchange(code: Any, *operands: Any) -> Any:
    x, y, places, place = (_operand(code, each) for each in operands)
    is_chosen = code.fcmp_ordered("==", places, place)
    _write(code, operands[0], code.select(is_chosen, y, x))
    return _write(code, operands[1], code.select(is_chosen, x, y))


@lowered(boolean(...), _emit_exchange)
def exchange_where(x: Lanes, y: Lanes, places: Lanes, place: float) -> None:
    is_chosen = places == place
    x[is_chosen], y[is_chosen] = y[is_chosen], x[is_chosen]


def _emit_exceeds(code: Any, *operands: Any) -> Any:
    x, y, share, tiny = (_operand(code, each) for each in (*operands, DOUBLE(_TINY)))
    verdicts = code.fcmp_ordered(">", code.fmul(x, x), code.fadd(code.fmul(share, y), tiny))
    return code.icmp_signed("==", code.bitcast(verdicts, ir.IntType(LANES)), ir.IntType(LANES)(-1))


@lowered(boolean(...), _emit_exceeds)
def square_exceeds(x: Any, y: Lanes, share: float) -> bool:
    """Whether in every lane the square of `x` is more than a share of `y`, and far from underflow."""
    return bool(np.all(x * x > share * y + _TINY))


# ---- Between stacks and blocks


def _addresses(code: Any, element: Any, data: Any, first: Any, step: Any) -> list[Any]:
    data, offsets = code.bitcast(data, element.as_pointer()), (code.mul(step, INT64(lane)) for lane in range(LANES))
    start = code.gep(data, [first], source_etype=element)
    return [code.gep(start, [offset], source_etype=element) for offset in offsets]


def _emit_gather(element: Any, code: Any, lanes: Any, *place: Any) -> Any:
    numbers = (code.load(address, typ=element) for address in _addresses(code, element, *place))
    return _write(code, lanes, _vector(code, [code.fpext(number, DOUBLE) for number in numbers]))


def _emit_scatter(element: Any, code: Any, lanes: Any, *place: Any) -> Any:
    vector = _read(code, lanes)
    for lane, address in enumerate(_addresses(code, element, *place)):
        code.store(code.fptrunc(code.extract_element(vector, _PLACE(lane)), element), address)
    return BIT(True)


def _gather_lanes(lanes: Lanes, a: Stack, first: int, step: int) -> None:
    lanes[:] = a.flat[first : first + LANES * step : step]


def _scatter_lanes(lanes: Lanes, a: Stack, first: int, step: int) -> None:
    a.flat[first : first + LANES * step : step] = lanes


_gather_doubles = lowered(boolean(...), functools.partial(_emit_gather, DOUBLE))(_gather_lanes)
_gather_singles = lowered(boolean(...), functools.partial(_emit_gather, FLOAT))(_gather_lanes)
_scatter_doubles = lowered(boolean(...), functools.partial(_emit_scatter, DOUBLE))(_scatter_lanes)
_scatter_singles = lowered(boolean(...), functools.partial(_emit_scatter, FLOAT))(_scatter_lanes)


@jitable
def blocks(count: int) -> Any:
    return np.empty((count, SMALL + 1, SMALL + 1, LANES))


@jitable
def fills_block(out: Stack, start: int, longest: int) -> bool:
    return longest <= SMALL and start + LANES <= len(out)


@compact
def load(block: Block, a: Stack, flip: bool, start: int) -> None:
    """The stack must be in C order."""
    _, rows, columns = a.shape
    for i in range(rows):
        for j in range(columns):
            lanes, first = block[j if flip else i, i if flip else j], (start * rows + i) * columns + j
            if a.itemsize == 4:
                _gather_singles(lanes, a, first, rows * columns)
            else:
                _gather_doubles(lanes, a, first, rows * columns)


@compact
def store(block: Block, out: Stack, flip: bool, start: int) -> None:
    _, rows, columns = out.shape
    for i in range(rows):
        for j in range(columns):
            lanes, first = block[j if flip else i, i if flip else j], (start * rows + i) * columns + j
            if out.itemsize == 4:
                _scatter_singles(lanes, out, first, rows * columns)
            else:
                _scatter_doubles(lanes, out, first, rows * columns)


@compact
def squares(block: Block, rows: int, columns: int) -> None:
    """Put the sum of the squares of each matrix's entries in the block's last place, which no matrix reaches."""
    assign(block[SMALL, SMALL], 0.0)
    for i in range(rows):
        for j in range(columns):
            add_product(block[SMALL, SMALL], block[i, j], block[i, j])


@jitable
def is_moderate(block: Block, rows: int, columns: int) -> bool:
    """Whether no entry is NaN, infinite or huge."""
    squares(block, rows, columns)
    return square_exceeds(1e150, block[SMALL, SMALL], 1.0)
