"""Translating expressions.

Names of modules, functions and constants are resolved while translating, so only numbers and arrays reach the machine
code. A call becomes the instructions of a `lowered` mark or of `library.py`, or else the function's own source.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import BIT, INT64, Jitable, Lowered
from satgrad.runtime.ir.values import NULL, POINTER, Array, Untranslatable, Value, arrays_in, literal
from satgrad.runtime.llvm import library, polls
from satgrad.runtime.llvm.code import NeverReturns
from satgrad.runtime.llvm.definitions import definition_of, formula_of
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.llvm.pieces import SHELF, Shelved

Invoke = Callable[..., Value]  # `invoke(code, function, args)` calls a function that has source.


class Expressions:
    def __init__(self, code: Memory, namespace: Mapping[str, Any], invoke: Invoke) -> None:
        self.code, self.namespace, self.invoke = code, namespace, invoke
        self.variables: dict[str, Value] = {}

    def value(self, node: ast.expr) -> Value:
        code = self.code
        match node:
            case ast.Name(name):
                return self.variable(name) if name in self.variables else self._global(name)
            case ast.BinOp(left, operator, right):
                return library.operate(code, type(operator), self.value(left), self.value(right))
            case ast.Constant(obj):
                return literal(obj)
            case ast.Call(function, args, []):
                return self._call(function, args)
            case ast.Subscript(owner, index):
                return self._item(self.value(owner), index)
            case ast.Tuple(items):
                return self.values(items)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return literal(-number)
            case ast.UnaryOp(ast.USub(), operand):
                return library.negated(code, self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return code.not_(self.truth(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return code.not_(self.value(operand))
            case ast.Compare(first, relations, others):
                operands = self.values([first, *others])
                tests = map(functools.partial(library.compare, code), map(type, relations), operands, operands[1:])
                return functools.reduce(code.and_, tests)
            case ast.IfExp(test, ast.Name(a), ast.Name(b)) if all(self._is_number(name) for name in (a, b)):
                return code.select(self.truth(test), *code.promoted(self.variable(a), self.variable(b)))
            case ast.IfExp(test, chosen, other):
                return self._choice(self.truth(test), lambda: self.value(chosen), lambda: self.value(other))
            case ast.BoolOp(operator, operands):
                return self._short_circuit(isinstance(operator, ast.And), operands)
        raise Untranslatable(f"the expression `{ast.unparse(node)}`")

    def values(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        found: list[Value] = []
        for node in nodes:
            found += self.value(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
        return tuple(found)

    def truth(self, node: ast.expr) -> Any:
        return self.code.converted(self.value(node), BIT)

    def variable(self, name: str) -> Value:
        value = self.variables[name]
        return self.code.read(self.variables[SHELF].data, value.type, value.place) if type(value) is Shelved else value

    def _is_number(self, name: str) -> bool:
        return isinstance(self.variables.get(name), ir.Value)

    def _global(self, name: str) -> Value:
        if name not in self.namespace and not hasattr(builtins, name):
            raise Untranslatable(f"`{name}`, which is not assigned on every path")
        return literal(self.namespace[name] if name in self.namespace else getattr(builtins, name))

    def _attribute(self, owner: Value, name: str) -> Value:
        if not isinstance(owner, Array):
            return literal(getattr(owner, name))
        if name in library.METHODS:
            return functools.partial(library.METHODS[name], self.code, owner)
        if name == "size":
            return self.code.size(owner)
        rank, itemsize = INT64(len(owner.shape)), INT64(owner.dtype.itemsize)
        return {"shape": owner.shape, "dtype": owner.dtype, "ndim": rank, "itemsize": itemsize}[name]

    def indices(self, array: Array, node: ast.expr) -> list[Any]:
        def index(item: ast.expr, length: Any) -> Any:
            code, number = self.code, self.code.converted(self.value(item), INT64)
            is_unsigned = isinstance(item, ast.Call) and self.value(item.func) is np.uint64
            if is_unsigned or getattr(number, "constant", -1) >= 0:
                return number
            return code.select(code.icmp_signed("<", number, INT64(0)), code.add(number, length), number)

        return list(map(index, node.elts if isinstance(node, ast.Tuple) else [node], array.shape))

    def _item(self, owner: Value, node: ast.expr) -> Value:
        if isinstance(owner, Array):
            return self.code.item(owner, self.indices(owner, node))
        index = self.code.converted(self.value(node), INT64)
        if isinstance(index, ir.Constant):
            return owner[index.constant]
        chosen, *others = self.code.promoted(*owner)
        for place, other in enumerate(others, 1):
            chosen = self.code.select(self.code.icmp_signed("==", index, INT64(place)), other, chosen)
        return chosen

    def _choice(self, condition: Any, *options: Callable[[], Value]) -> Value:
        code, loose, paths = self.code, self.code.loose, []
        for block, option in zip(code.fork(condition), options, strict=True):
            code.position_at_end(block)
            code.loose = []  # Other temporaries of one side wait for the end of the kernel.
            with contextlib.suppress(NeverReturns):
                value = option()
                paths.append((code.block, value))
        if not paths:
            raise NeverReturns
        chosen = code.meet(paths)
        code.loose = loose + arrays_in(chosen)
        return chosen

    def _short_circuit(self, is_and: bool, operands: Sequence[ast.expr]) -> Value:
        first = self.value(operands[0])
        if len(operands) == 1:
            return first
        options = [lambda: self._short_circuit(is_and, operands[1:]), lambda: first]
        return self._choice(self.code.converted(first, BIT), *(options if is_and else reversed(options)))

    def _call(self, callee: ast.expr, given: Sequence[ast.expr]) -> Value:
        code, function, args = self.code, self.value(callee), self.values(given)
        result = self._result(function, args)
        if "fault" in self.variables:  # Only generated code polls.
            polls.spend_on_call(code, function, (*getattr(function, "args", ()), *args, result))
        return result

    def _result(self, function: Any, args: tuple[Value, ...]) -> Value:
        code = self.code
        if isinstance(function, Lowered):
            return _emitted(code, function, args)
        if isinstance(function, Jitable):
            formula = formula_of(function) if all(isinstance(arg, ir.Value) for arg in args) else None
            return self._inlined(function, formula, args) if formula else self.invoke(code, function, args)
        if isinstance(function, functools.partial):
            return function(*args)
        emitter = library.emitter_for(function)
        return emitter(code, *args) if emitter else self.invoke(code, function, args)

    def _inlined(self, function: Jitable, formula: ast.expr, numbers: Sequence[Value]) -> Value:
        """A kernel may use `select` or `wrap` a thousand times, and LLVM is slow to inline so many calls."""
        definition = definition_of(function)
        scope = Expressions(self.code, definition.namespace, self.invoke)
        scope.variables = {parameter.arg: x for parameter, x in zip(definition.tree.args.args, numbers, strict=True)}
        return scope.value(formula)


def _emitted(code: Memory, function: Lowered, args: tuple[Value, ...]) -> Value:
    if function.signature is None:
        return function.emit(code, *args)
    result, parameters = function.signature
    given = _decayed(args) if parameters is None else code.converted(args, tuple(kind.type for kind in parameters))
    value = function.emit(code, *given)
    if not result.is_pointer:
        return value
    value.type = POINTER
    nothing = Array(np.dtype(result.name), NULL, (INT64(0),))  # A view of this is never freed.
    return dataclasses.replace(nothing, data=value, base=nothing)


def _decayed(value: Value) -> Value:
    """With each array as the pointer to its data, as in C."""
    return tuple(map(_decayed, value)) if type(value) is tuple else value.data if isinstance(value, Array) else value
