"""Small operations that kernels use. Each is plain Python, which a few instructions replace in machine code."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64, boolean, call, f64, hidden, i64, jitable, lowered, offered
from satgrad.runtime.system import heap, interpreter
from satgrad.terms.addresses import called_at

unsigned = np.uint64  # An index of this type spares the test for a negative one.


@lowered(None, lambda code, condition, a, b: code.select(code.converted(condition, BIT), *code.promoted(a, b)))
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


def _emit_within(code: Any, index: Any, length: Any) -> Any:
    return code.and_(code.icmp_signed(">=", index, INT64(0)), code.icmp_signed("<", index, length))


@lowered(boolean(i64, i64), _emit_within)
def within(index: int, length: int) -> bool:
    return 0 <= index < length


def _emit_wrap(code: Any, index: Any, length: Any) -> Any:
    return code.select(code.icmp_signed("<", index, INT64(0)), code.add(index, length), index)


@lowered(i64(i64, i64), _emit_wrap)
def wrap(index: int, length: int) -> int:
    return index + length if index < 0 else index


@lowered(boolean(i64, i64), lambda code, index, length: _emit_within(code, _emit_wrap(code, index, length), length))
def in_range(index: int, length: int) -> bool:
    return -length <= index < length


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


def _emit_call_address(code: Any, address: Any, numbers: Any) -> Any:
    args, room = code.promoted(*numbers, at_least=DOUBLE), code.words(len(numbers))
    with code.if_else(code.icmp_signed("<", address, INT64(0))) as (in_python, in_c):
        with in_python:
            code.write(room, tuple(args))
            operands = code.context, code.neg(address), room, INT64(len(args))
            status = call(code, heap.symbol(interpreter.call_python), INT64, *operands)
            code.propagate(status)
        with in_c:
            function = code.inttoptr(address, ir.FunctionType(DOUBLE, [DOUBLE] * len(args)).as_pointer())
            code.write(room, code.call(function, args))
    return code.read(room, DOUBLE)


@lowered(None, _emit_call_address)
def call_address(address: int, numbers: tuple[float, ...]) -> Any:
    """Call a function of doubles: see Note [Addresses]."""
    return np.float64(called_at(int(address), numbers))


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
