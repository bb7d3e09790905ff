"""Translating a kernel with all that it calls, each function once for each kind of arguments.

Types are inferred as the instructions are written, in one pass. That pass must guess the types of a loop's variables
and of a recursive call's result. If a guess proves too narrow, the whole module is written again with the wider one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from satgrad.runtime.ir import values
from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import INT64
from satgrad.runtime.ir.values import NULL, POINTER, Array, Definition, Family, Type, Value
from satgrad.runtime.llvm.code import NeverReturns
from satgrad.runtime.llvm.definitions import definition_of
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.llvm.statements import Statements, Widened
from satgrad.runtime.system import frames, heap, stack


class Outcome(NamedTuple):
    """What a caller needs to know of a function's result."""

    type: Type
    # For each array of the arguments and then of the result, the place of the first array of its family.
    families: tuple[int, ...]


Key = tuple[Definition, Type]


class Module(ir.Module):  # type: ignore[misc]
    """One attempt at a translation. It starts from the guesses of the last, about loops and recursions."""

    def __init__(self, last: Module | None = None) -> None:
        super().__init__()
        self._widened: dict[Key, Widened] = last._widened if last else {}
        self._guesses: dict[Key, Outcome | None] = last._outcomes if last else {}
        self._functions: dict[Key, Any] = {}
        self._outcomes: dict[Key, Outcome | None] = {}  # None for what never returns.
        self._recursive: set[Key] = set()
        self.is_settled = True

    def function(self, name: str, parameters: Sequence[Any]) -> Memory:
        function = ir.Function(self, ir.FunctionType(INT64, parameters), name)
        function.attributes.add("nounwind")
        return Memory(function)

    def invoke(self, code: Memory, function: Any, args: tuple[Value, ...]) -> Value:
        """Call a function that has source. Its failure is the caller's."""
        key = function if isinstance(function, Definition) else definition_of(function), values.type_of(args)
        if key not in self._functions:
            self._translate(key)
            for attribute in ("noinline", "optsize") if getattr(function, "is_compact", False) else ():
                self._functions[key].attributes.add(attribute)
        if key not in self._outcomes:
            self._recursive.add(key)
            _guard_stack(code)
        outcome = self._outcomes.get(key, self._guesses.get(key))
        results = code.words(len(values.part_types(outcome.type))) if outcome else NULL
        status = code.call(self._functions[key], [code.context, results, *values.parts(args)])
        if outcome is None:
            code.ret(status)
            raise NeverReturns
        code.propagate(status)
        value = code.read(results, outcome.type)
        arrays = values.arrays_in((args, value))
        for place, first in enumerate(outcome.families):
            if place != first:
                arrays[place].family.join(arrays[first].family)
        code.loose += values.arrays_in(value)
        return value

    def _translate(self, key: Key) -> None:
        (definition, types), widened = key, self._widened.setdefault(key, {})
        code = self.function(
            f"{definition.tree.name}.{len(self._functions)}", [POINTER, POINTER, *values.part_types(types)]
        )
        self._functions[key], code.function.linkage = code.function, "internal"
        if definition.is_kernel and len(self._functions) > 1:
            code.function.attributes.add("noinline")
        _, results, *given = code.function.args
        args, is_kernel, guessed = values.assembled(types, iter(given)), definition.is_kernel, dict(widened)
        body = Statements(code, definition.namespace, self.invoke, widened)
        body.function(definition.tree, args, frees_on_return=not is_kernel)

        ends, outcome = [], None
        for block, value in body.returns:
            if is_kernel and value is None:
                ir.IRBuilder(block).ret(INT64(frames.FAILED))
            else:
                ends.append((block, value))
        if ends:
            value = code.meet(ends)
            code.write(results, value)
            code.ret(INT64(frames.DONE))
            outcome = Outcome(values.type_of(value), _families(values.arrays_in((args, value))))
        code.fill_gaps()
        if is_kernel:
            names = [parameter.arg for parameter in definition.tree.args.args]
            lent = values.arrays_in(args[: names.index("fault")])
            for array in lent:
                array.family.join(lent[0].family)
            code.tell_families_apart()
        self._outcomes[key] = outcome
        self.is_settled &= widened == guessed and (key not in self._recursive or outcome == self._guesses.get(key))


def _families(arrays: Sequence[Array]) -> tuple[int, ...]:
    first: dict[Family, int] = {}
    return tuple(first.setdefault(array.family.head, place) for place, array in enumerate(arrays))


def _guard_stack(code: Memory) -> None:
    """Before a recursive call, fail if the thread's stack is nearly full."""
    top = code.ptrtoint(call(code, "llvm.stacksave.p0", POINTER), INT64)
    # The limit is first looked up here, so it is held inverted: zero stands above every address.
    limit = code.not_(code.read(code.context, INT64, frames.STACK_LIMIT))
    with code.if_then(code.icmp_unsigned("<", top, limit), likely=False):
        status = call(code, heap.symbol(stack.check_stack), INT64, code.context, top)
        code.propagate(status)


def settled(write: Callable[[Module], Any]) -> tuple[Module, Any]:
    """A module whose guesses all held, and what `write` gave on filling it."""
    module = Module()
    while True:
        written = write(module)
        if module.is_settled:
            return module, written
        module = Module(module)
