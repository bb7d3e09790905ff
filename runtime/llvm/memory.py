"""The arrays of one function: making, indexing and freeing them.

Note [Freeing without counting]. Arrays that may ever be the same memory form a family. When a function drops an
array, it frees it unless that is the very memory of a parameter, or of another of the family that it still holds.
So a swap or a call costs nothing. Whatever is left, by a failure too, is freed with the call's context.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import BIT, DOUBLE, FLOAT, INT64
from satgrad.runtime.ir.values import BYTE, INT32, NULL, POINTER, VOID, Array, Family, Untranslatable, Value
from satgrad.runtime.llvm.code import Code
from satgrad.runtime.system import frames, heap

_STORED = {"b1": BYTE, "i4": INT32, "i8": INT64, "f4": FLOAT, "f8": DOUBLE}
_LARGEST_ON_STACK, _STACK_PER_FUNCTION = 1024, 16384  # In bytes.


def _stored(array: Array) -> Any:
    return _STORED[array.dtype.str[1:]]


class Memory(Code):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.loose: list[Array] = []  # Made or dropped in this statement.
        self.on_no_memory: Callable[[Any], None] | None = None
        self._accesses: list[tuple[Any, Family]] = []
        self._on_stack: dict[Array, int] = {}
        self._stack_left = _STACK_PER_FUNCTION
        self._work = Array(np.dtype(np.int64), self.context, (INT64(frames.CONTEXT_WORDS),))

    # ---- Making and freeing

    def size(self, array: Array) -> Any:
        return functools.reduce(functools.partial(self.mul, flags=("nsw",)), array.shape)

    def _bytes(self, shape: Sequence[Any], dtype: np.dtype[Any]) -> Any:
        """The size of an array, which is negative if it overflows."""
        total, too_many = INT64(dtype.itemsize), BIT(False)
        for length in shape:
            product = self.umul_with_overflow(total, length)
            total, too_many = self.extract_value(product, 0), self.or_(too_many, self.extract_value(product, 1))
        return self.select(too_many, INT64(-1), total)

    def _from_heap(self, size: Any) -> Any:
        data = call(self, heap.symbol(heap.allocate), POINTER, self.context, size)
        data.callee.return_value.add_attribute("noalias")
        data.callee.return_value.attributes.align = heap.ALIGNMENT
        has_failed = self.icmp_unsigned("==", data, NULL)
        if self.on_no_memory:
            self.on_no_memory(has_failed)
        else:
            self.give_up(has_failed, INT64(frames.NO_MEMORY))
        return data

    def empty(self, shape: Value, dtype: Any = float) -> Array:
        """A new array. A small one of constant shape goes on the stack, if it turns out to have no aliases."""
        lengths = tuple(self.converted(length, INT64) for length in (shape if type(shape) is tuple else (shape,)))
        array = Array(np.dtype(dtype), NULL, lengths)
        size = math.prod([getattr(length, "constant", math.inf) for length in lengths], start=array.dtype.itemsize)

        def place() -> None:
            if array.family.stays and size <= self._stack_left:
                self._stack_left -= size
                room = self._on_stack[array] = self.words(-(-size // 8))
                room.align = heap.ALIGNMENT if size >= heap.ALIGNMENT else None
            else:
                room = self._from_heap(INT64(size))
            array.data.add_incoming(room, self.block)

        if 0 < size <= _LARGEST_ON_STACK and not self.on_no_memory:
            self.later(place)
            array.data = self.phi(POINTER)
        elif size:
            array.data = self._from_heap(self._bytes(lengths, array.dtype))
        self.loose.append(array)
        return array

    def free(self, dropped: Iterable[Array], kept: Iterable[Array]) -> None:
        """Free each dropped array whose memory is not that of one that is kept. See Note [Freeing without counting]."""
        others = dict.fromkeys(array.whole for array in kept)
        doomed = [x for x in dict.fromkeys(array.whole for array in dropped) if x not in others and x.data is not NULL]

        def release() -> None:
            for array in doomed:
                if array not in self._on_stack:
                    kin = (other for other in others if other.family.head is array.family.head)
                    tests = [self.icmp_unsigned("!=", array.data, other.data) for other in kin]
                    with self.if_then(functools.reduce(self.and_, tests)) if tests else contextlib.nullcontext():
                        call(self, heap.symbol(heap.release), VOID, array.data)
                others[array] = None

        if doomed:
            self.later(release)

    # ---- Elements

    def _address(self, array: Array, indices: Sequence[Any]) -> Any:
        """The address of an element, or of a subarray's first one if there are fewer indices than axes."""
        multiply, add = (functools.partial(operation, flags=("nsw",)) for operation in (self.mul, self.add))
        if array.strides:
            offset = functools.reduce(add, map(multiply, indices, array.strides))
            return self.gep(array.data, [offset], source_etype=BYTE)
        offset = indices[0]
        for axis, length in enumerate(array.shape[1:], 1):
            offset = add(multiply(offset, length), indices[axis]) if axis < len(indices) else multiply(offset, length)
        return self.gep(array.data, [offset], inbounds=True, source_etype=_stored(array))

    def _access(self, instruction: Any, array: Array) -> Any:
        instruction.align = 1 if array.strides else array.dtype.itemsize
        self._accesses.append((instruction, array.family))
        return instruction

    def item(self, array: Array, indices: Sequence[Any]) -> Value:
        address, rest = self._address(array, indices), slice(len(indices), None)
        if array.shape[rest]:
            return Array(array.dtype, address, array.shape[rest], array.strides[rest], array.family, array.whole)
        number = self._access(self.load(address, typ=_stored(array)), array)
        if number.type == BYTE:
            return self.icmp_unsigned("!=", number, BYTE(0))
        if number.type == FLOAT:
            return self.fpext(number, DOUBLE)
        return self.sext(number, INT64) if number.type == INT32 else number

    def set_item(self, array: Array, indices: Sequence[Any], number: Value) -> None:
        if len(indices) != len(array.shape):
            raise Untranslatable("an assignment to a row")
        number = self.converted(number, {"b": BIT, "i": INT64, "f": DOUBLE}[array.dtype.kind])
        fitted = self.zext if number.type == BIT else self.fptrunc if number.type == DOUBLE else self.trunc
        number = fitted(number, _stored(array))
        self._access(self.store(number, self._address(array, indices)), array)

    def counted_work(self) -> Value:
        """See Note [Polling]. The count is in a family of its own, so LLVM can keep it in a register."""
        return self.item(self._work, [INT64(frames.WORK)])

    def set_counted_work(self, work: Value) -> None:
        self.set_item(self._work, [INT64(frames.WORK)], work)

    def tell_families_apart(self) -> None:
        """To LLVM each family is a type of its own, so it vectorises with no test for overlap.

        This holds only of a function that runs once: a second run could be given what the first one made.
        """
        describe, zero = self.module.add_metadata, INT64(0)
        root, tags = describe(["arrays"]), dict[Family, Any]()
        for instruction, family in self._accesses:
            if family.head not in tags:
                kind = describe([f"family {len(tags)}", root, zero])
                tags[family.head] = describe([kind, kind, zero])
            instruction.set_metadata("tbaa", tags[family.head])

    # ---- Whole arrays

    def _each(self, array: Array, visit: Callable[[list[Any]], object]) -> None:
        with contextlib.ExitStack() as loops:
            visit([loops.enter_context(self.counting(length)) for length in array.shape])

    def _used_bytes(self, array: Array) -> Any:
        return self.mul(self.size(array), INT64(array.dtype.itemsize))

    def fill(self, array: Array, number: Value) -> None:
        if array.strides:
            self._each(array, lambda indices: self.set_item(array, indices, number))
        elif isinstance(number, ir.Constant) and repr(number.constant) in ("0", "0.0", "False"):
            call(self, "llvm.memset.p0.i64", VOID, array.data, BYTE(0), self._used_bytes(array), BIT(False))
        else:
            flat = Array(array.dtype, array.data, (self.size(array),), family=array.family)
            self._each(flat, lambda indices: self.set_item(flat, indices, number))

    def full(self, shape: Value, number: Value, dtype: Any) -> Array:
        array = self.empty(shape, dtype)
        self.fill(array, number)
        return array

    def copy(self, array: Array, dtype: Any = None) -> Array:
        made = self.empty(array.shape, dtype or array.dtype)
        if array.strides or made.dtype != array.dtype:
            self._each(array, lambda indices: self.set_item(made, indices, self.item(array, indices)))
        else:
            call(self, "llvm.memcpy.p0.p0.i64", VOID, made.data, array.data, self._used_bytes(array), BIT(False))
        return made

    def reshape(self, array: Array, shape: tuple[Value, ...]) -> Array:
        """The caller has made sure that the sizes agree."""
        if array.strides:
            raise Untranslatable("a reshape of a strided array")
        lengths = tuple(self.converted(length, INT64) for length in shape)
        return Array(array.dtype, array.data, lengths, (), array.family, array.whole)

    def view(self, array: Array, dtype: Any) -> Array:
        if array.strides:
            raise Untranslatable("a view of a strided array under another dtype")
        *leading, last = array.shape
        last = self.sdiv(self.mul(last, INT64(array.dtype.itemsize)), INT64(np.dtype(dtype).itemsize))
        return Array(np.dtype(dtype), array.data, (*leading, last), (), array.family, array.whole)
