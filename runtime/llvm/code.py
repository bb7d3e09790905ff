"""The instructions of one function: conversions, joins, loops and failures.

`Code` extends llvmlite's builder to work on the values of `ir/values.py`, which may be tuples and arrays as well as
numbers. `memory.py` extends it further.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from satgrad.runtime.ir import values
from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64
from satgrad.runtime.ir.values import NULL, POINTER, Array, ArrayType, Type, Untranslatable, Value

Block = Any


class NeverReturns(Exception):
    """A call has ended the path that is being translated."""


class Code(ir.IRBuilder):  # type: ignore[misc]
    """A function that can fail takes the call's context first, and gives a status of `runtime/system/frames.py`."""

    def __init__(self, function: Any) -> None:
        self._prologue = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.block))
        self.context = function.args[0] if function.args and function.args[0].type == POINTER else NULL
        self._gaps: list[tuple[Block, Block, Callable[[], object]]] = []

    def words(self, count: int) -> Any:
        """Room on the stack, which is the same on each iteration of a loop."""
        room = self._prologue.alloca(INT64, max(count, 1))
        room.type = POINTER
        return room

    def word(self, pointer: Any, index: int) -> Any:
        return self.gep(pointer, [INT64(index)], inbounds=True, source_etype=INT64)

    def write(self, pointer: Any, value: Value, start: int = 0) -> None:
        """Store a value from some word onwards. Each of its parts takes one word."""
        for index, part in enumerate(values.parts(value), start):
            self.store(self.zext(part, INT64) if part.type == BIT else part, self.word(pointer, index))

    def read(self, pointer: Any, kind: Type, start: int = 0) -> Value:
        def part(index: int, wanted: Any) -> Any:
            return self.converted(self.load(self.word(pointer, index), typ=INT64 if wanted == BIT else wanted), wanted)

        return values.assembled(kind, (part(*pair) for pair in enumerate(values.part_types(kind), start)))

    # ---- Conversions

    def converted(self, value: Value, kind: Type) -> Value:
        given = values.type_of(value)
        if given == kind:
            return value
        if isinstance(value, Array) and isinstance(kind, ArrayType) and values.common(given, kind) == kind:
            strides = [INT64(value.dtype.itemsize)]
            for length in value.shape[:0:-1]:
                strides.insert(0, self.mul(strides[0], length))
            return Array(value.dtype, value.data, value.shape, tuple(strides), value.family, value.base)
        if type(value) is type(kind) is tuple:
            return tuple([self.converted(*pair) for pair in zip(value, kind, strict=True)])
        if not isinstance(value, ir.Value) or kind not in (BIT, INT64, DOUBLE):
            raise Untranslatable(f"a {given} where a {kind} is needed")
        if kind == BIT:
            return (self.fcmp_unordered if given == DOUBLE else self.icmp_signed)("!=", value, given(0))
        if given == DOUBLE:
            return call(self, "llvm.fptosi.sat.i64.f64", INT64, value)
        if isinstance(value, ir.Constant):
            return DOUBLE(float(value.constant)) if kind == DOUBLE else INT64(int(value.constant))
        return self.zext(value, INT64) if kind == INT64 else (self.uitofp if given == BIT else self.sitofp)(value, kind)

    def promoted(self, *numbers: Value, at_least: Type = BIT) -> list[Value]:
        kind = functools.reduce(values.common, map(values.type_of, numbers), at_least)
        return [self.converted(number, kind) for number in numbers]

    # ---- Control

    def joined(self, block: Block, kind: Type) -> Value:
        """Phi nodes for a value at the start of a block. Each predecessor then says what `arrives`."""
        start = ir.IRBuilder()
        start.position_at_start(block)
        return values.assembled(kind, (start.phi(part) for part in values.part_types(kind)))

    def arrives(self, value: Value, joined: Value) -> None:
        value = self.converted(value, values.type_of(joined))
        for part, phi in zip(values.parts(value), values.parts(joined), strict=True):
            phi.add_incoming(part, self.block)
        for array, other in zip(values.arrays_in(value), values.arrays_in(joined), strict=True):
            if array.base:
                raise Untranslatable("a view where paths meet")
            other.family.join(array.family)

    def meet(self, paths: Sequence[tuple[Block, Value]]) -> Value:
        """Go on from the ends of these blocks, with the value that each brings."""
        kind = functools.reduce(values.common, [values.type_of(value) for _, value in paths])
        if kind is None:
            raise Untranslatable("values of unlike types where paths meet")
        after = self.append_basic_block()
        joined = self.joined(after, kind)
        for block, value in paths:
            self.position_at_end(block)
            self.arrives(value, joined)
            self.branch(after)
        self.position_at_end(after)
        return joined

    def fork(self, condition: Any) -> tuple[Block, Block]:
        blocks = self.append_basic_block(), self.append_basic_block()
        self.cbranch(condition, *blocks)
        return blocks

    def hint(self, back_branch: Any, *options: tuple[Any, ...]) -> None:
        """Attach LLVM's loop metadata to the branch that closes a loop."""
        loop = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        loop.operands = (loop, *(self.module.add_metadata(option) for option in options))
        back_branch.set_metadata("llvm.loop", loop)

    def seldom(self, condition: Any) -> Any:
        return call(self, "llvm.expect.i1", BIT, condition, BIT(False))

    @contextlib.contextmanager
    def counting(self, count: Any) -> Iterator[Any]:
        """A loop from zero up to a count, around the instructions that are written in the block."""
        before, header = self.block, self.append_basic_block()
        self.branch(header)
        self.position_at_end(header)
        index = self.phi(INT64)
        index.add_incoming(INT64(0), before)
        body, after = self.fork(self.icmp_signed("<", index, count))
        self.position_at_end(body)
        yield index
        index.add_incoming(self.add(index, INT64(1), flags=("nsw",)), self.block)
        self.branch(header)
        self.position_at_end(after)

    def give_up(self, condition: Any, status: Any) -> None:
        """End with a status if a condition holds. Nothing needs freeing, since the call's context knows its memory."""
        failure, after = self.fork(self.seldom(condition))
        self.position_at_end(failure)
        self.ret(status)
        self.position_at_end(after)

    def propagate(self, status: Any) -> None:
        """If a call's status is a failure, end with the same one."""
        self.give_up(self.converted(status, BIT), status)

    def later(self, fill: Callable[[], object]) -> None:
        """Leave a gap, for instructions that depend on the rest of the function."""
        gap, after = self.append_basic_block(), self.append_basic_block()
        self.branch(gap)
        self.position_at_end(after)
        self._gaps.append((gap, after, fill))

    def fill_gaps(self) -> None:
        for gap, after, fill in self._gaps:
            self.position_at_end(gap)
            fill()
            self.branch(after)
