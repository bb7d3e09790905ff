"""The instructions that count a kernel's work, and now and then look for signals: see Note [Polling]."""

from __future__ import annotations

from typing import Any

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import INT64
from satgrad.runtime.ir.values import Definition, Value, arrays_in
from satgrad.runtime.library.callbacks import call_address
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.system import heap, interpreter
from satgrad.runtime.system.raw import instruction
from satgrad.runtime.text.polling import CALL_OF_ADDRESS, COUNT, QUANTUM, SPEND
from satgrad.runtime.text.syntax import length


def _count(code: Memory, work: Value) -> Value:
    total = code.add(code.counted_work(), work)
    code.set_counted_work(total)
    return total


def _spend(code: Memory, work: Value) -> None:
    with code.if_then(code.icmp_unsigned(">=", _count(code, work), INT64(QUANTUM)), likely=False):
        code.set_counted_work(INT64(0))
        status = call(code, heap.symbol(interpreter.poll), INT64, code.ptrtoint(code.context, INT64))
        # It touches nothing that the kernel reads, so LLVM may keep values in registers across it.
        set.update(status.attributes, ("cold", "nounwind", "memory(inaccessiblemem: readwrite)"))
        code.propagate(status)


FUNCTIONS = {COUNT: instruction(None, _count), SPEND: instruction(None, _spend)}


def spend_on_call(code: Memory, function: Any, values: Value) -> None:
    """Count the work of a call in a kernel's text, given its arguments and its result."""
    if isinstance(function, Definition):
        _spend(code, INT64(length(function.tree.body)))
    elif function is call_address:
        _spend(code, INT64(CALL_OF_ADDRESS))
    elif function is not len:
        arrays = [array for array in arrays_in(values) if not all(hasattr(n, "constant") for n in array.shape)]
        for array in arrays[:-1]:
            _count(code, code.size(array))
        if arrays:
            _spend(code, code.size(arrays[-1]))
