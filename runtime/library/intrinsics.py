"""Small operations that kernels use. Where Python cannot say what instructions are wanted, a `lowered` mark does."""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.instructions import call, hidden
from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64, boolean, f64, i64, jitable, lowered, offered

unsigned = np.uint64  # An index of this type spares the test for a negative one.


@jitable
def select(condition: bool, a: Any, b: Any) -> Any:
    return a if condition else b


@lowered(boolean(boolean), lambda code, condition: call(code, "llvm.expect.i1", BIT, condition, BIT(False)))
def seldom(condition: bool) -> bool:
    """A branch on this stays a branch, and its code goes out of the way."""
    return condition


@lowered(f64(f64, f64), lambda code, total, term: code.fadd(total, term, flags=("reassoc",)))
def accumulate(total: float, term: float) -> float:
    """An addition that may be reordered with others of its kind, so that a sum can be vectorised."""
    return total + term


@jitable
def within(index: int, length: int) -> bool:
    return (index >= 0) & (index < length)


@jitable
def wrap(index: int, length: int) -> Any:
    return select(index < 0, index + length, index)


@jitable
def in_range(index: int, length: int) -> bool:
    return within(wrap(index, length), length)


@lowered(boolean(i64, i64), lambda code, a, b: code.not_(code.extract_value(code.sadd_with_overflow(a, b), 1)))
def sum_fits(a: int, b: int) -> bool:
    return -(2**63) <= int(a) + int(b) < 2**63


@lowered(boolean(i64, i64), lambda code, a, b: code.not_(code.extract_value(code.smul_with_overflow(a, b), 1)))
def product_fits(a: int, b: int) -> bool:
    return -(2**63) <= int(a) * int(b) < 2**63


@lowered(i64(f64), lambda code, x: call(code, "llvm.fptosi.sat.i64.f64", INT64, x))
def truncate(x: float) -> int:
    return 0 if x != x else int(min(max(float(x), -(2**63)), 2**63 - 1))


def _emit_library_power(code: Any, x: Any, y: Any) -> Any:
    # Or LLVM would turn x**2 into x * x, and 10**x into exp10(x), which can differ in the last bit.
    return call(code, "llvm.pow.f64", DOUBLE, hidden(code, x), hidden(code, y))


@lowered(f64(f64, f64), _emit_library_power)
def library_power(x: float, y: float) -> Any:
    return np.float64(x) ** y


@lowered(i64(i64, i64), lambda code, a, b: code.add(a, b))
def wrapping_sum(a: int, b: int) -> Any:
    return np.int64(a) + b


@lowered(i64(i64, i64), lambda code, a, b: code.mul(a, b))
def wrapping_product(a: int, b: int) -> Any:
    return np.int64(a) * b


@lowered(i64(i64, i64), lambda code, a, b: code.shl(a, code.and_(b, INT64(63))))
def shifted_left(a: int, b: int) -> Any:
    return np.int64(a) << (b & 63)


@jitable
def floor_quotient(a: int, b: int) -> Any:
    """A divisor of 0 counts as 1. The least int over -1 wraps around, as in NumPy, where Numba would give 0."""
    return select(b == -1, wrapping_product(a, b), a // select(b == 0, 1, b))


@jitable
def integer_power(base: int, exponent: int) -> Any:
    result, square = 1, base
    while exponent > 0:
        if exponent & 1:
            result = wrapping_product(result, square)
        square = wrapping_product(square, square)
        exponent >>= 1
    return result


@jitable
def renewed(tape: Any, length: int) -> Any:
    """A blank tape of some length, or the old one if there is no memory for that."""
    try:
        return np.empty(length, tape.dtype)
    except Exception:  # Numba cannot catch a narrower class.
        return tape


@jitable
def grown(tape: Any, length: int) -> Any:
    longer = renewed(tape, max(length, 2 * len(tape)))
    for index in range(len(tape)):
        longer[index] = tape[index]
    return longer


__all__ = sorted([*offered(globals()), "unsigned"])
