"""The one function through which a kernel is entered, from Python or from other machine code.

`entry(frame)` gives a status of `frames.py`. The frame is words: the call's context, the fault, the parts of
the arguments, and then those of the results. The caller zeroes the context, and finishes with `release_all`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import DOUBLE, INT64
from satgrad.runtime.ir.values import NUMBERS, POINTER, Array, ArrayType, Definition, Type, Value, arrays_in, part_types
from satgrad.runtime.leaves import Leaf
from satgrad.runtime.llvm import chunks, polls
from satgrad.runtime.llvm.code import NeverReturns
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.llvm.module import Module, settled
from satgrad.runtime.system import frames, heap
from satgrad.runtime.text.polling import add_polls
from satgrad.runtime.text.syntax import kernel_functions

_LARGEST_FORESEEN_TAPE = 64 << 20  # In bytes.


def _type(leaf: Leaf) -> Type:
    dtype = np.dtype(leaf.dtype)
    return ArrayType(dtype, leaf.rank, leaf.is_dense) if leaf.rank else {d: x for x, d in NUMBERS.items()}[dtype]


def _namespace(source: str) -> dict[str, Any]:
    """The module's globals, with each function as the definition to translate."""
    namespace: dict[str, Any] = dict(polls.FUNCTIONS)
    for function in kernel_functions(source, namespace):
        namespace[function.name] = Definition(function, namespace)
        add_polls(function, namespace)
    chunks.outline(namespace["kernel"].tree, namespace)
    return namespace


def _tape(code: Memory, example: Any) -> tuple[Array, Callable[[Array], None]]:
    """A tape that starts with the length that it had after the last call, and a function that notes its length."""
    if example.ndim > 1:
        return code.empty((INT64(0),) * example.ndim, example.dtype), lambda _: None
    last = ir.GlobalVariable(code.module, INT64, code.module.get_unique_name("length"))
    last.linkage, last.initializer = "internal", INT64(0)

    def note(tape: Array) -> None:
        is_short = code.icmp_signed("<=", tape.shape[0], INT64(_LARGEST_FORESEEN_TAPE // example.itemsize))
        code.store_atomic(code.select(is_short, tape.shape[0], INT64(0)), last, "monotonic", 8)

    return code.empty(code.load_atomic(last, "monotonic", 8), example.dtype), note


def _leaf(value: Value, given: Sequence[Array]) -> Leaf:
    if not isinstance(value, Array):
        return Leaf(NUMBERS[value.type].name)
    may_be_argument = any(value.family.head is array.family.head for array in given)
    return Leaf(value.dtype.name, len(value.shape), not value.strides, may_be_argument)


def kernel_module(source: str, leaves: Sequence[Leaf]) -> tuple[Module, int, list[Leaf]]:
    """The translation of what `lowering/module.py` wrote, the length of its fault, and its results."""
    namespace, types = _namespace(source), tuple(map(_type, leaves))
    kernel = dataclasses.replace(namespace["kernel"], is_kernel=True)
    example_fault, *examples = namespace["workspace"]()
    start = frames.CONTEXT_WORDS + len(example_fault)

    def write(module: Module) -> list[Leaf]:
        code = module.function("entry", [POINTER])
        frame, tapes = code.context, [_tape(code, example) for example in examples]
        fault = Array(example_fault.dtype, code.word(frame, frames.CONTEXT_WORDS), (INT64(len(example_fault)),))
        code.write(fault.data, (DOUBLE(-1.0),) * len(example_fault))
        args = code.read(frame, types, start)
        results: Sequence[Value] = ()
        with contextlib.suppress(NeverReturns):
            given = module.invoke(code, kernel, (*args, fault, *(tape for tape, _ in tapes)))
            results = given[: len(given) - len(tapes)]
            for (_, note), tape in zip(tapes, given[len(results) :], strict=True):
                note(tape)
            code.write(frame, results, start + len(part_types(types)))
            code.ret(INT64(frames.DONE))
        arrays = arrays_in(args)
        return [_leaf(result, arrays) for result in results]

    module, results = settled(write)
    return module, len(example_fault), results


def support_module(functions: Sequence[Any]) -> Module:
    """A module in which each of some Python functions of words is a C function."""

    def write(module: Module) -> None:
        for function in functions:
            code = module.function(heap.symbol(function), [INT64] * len(inspect.signature(function).parameters))
            result = module.invoke(code, function, code.function.args)
            code.ret(INT64(0) if result is None else result)

    return settled(write)[0]
