"""Reading a formula over arrays, and checking its shapes.

The ranks of its operands decide what an operator means: `c * a` is `scaled(c, a)`, and `a @ v` is `applied(a, v)`.
Lengths are formulas of the names in a declaration. Two are equal if they agree at several values of those names.
"""

from __future__ import annotations

import ast
import functools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from satgrad.rules.dsl.formulas import NAMED_NUMBERS, Functions, literal, operation
from satgrad.rules.dsl.spans import Expression
from satgrad.terms.array_operations import ON_LENGTHS, ON_NUMBERS, ArrayOperation
from satgrad.terms.formulas import Applied, Formula, evaluate_formula, substituted, variables_of
from satgrad.terms.support.errors import suggestion

Shape = tuple[Formula, ...]
_TRIALS = 8
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//"}


@dataclass(frozen=True, eq=False)
class Term:
    """A part of a formula. Equal ones are the same object."""

    op: str | float  # An operation, a variable or a number.
    args: tuple[Term, ...] = ()
    shape: Shape = ()
    is_change: bool = False  # Whether a differential is part of it.


class Reader:
    def __init__(self, operations: Mapping[str, ArrayOperation], functions: Functions) -> None:
        self.operations, self.functions = operations, functions
        self._known: dict[tuple[object, ...], Term] = {}

    def term(self, op: str | float, args: Sequence[Term] = (), shape: Shape = (), is_change: bool = False) -> Term:
        fields = op, tuple(args), shape, is_change or any(arg.is_change for arg in args)
        return self._known.setdefault(fields, Term(*fields))

    def read(self, expression: Expression, variables: Mapping[str, Term], truth: bool = False) -> Term:
        if (number := literal(expression)) is not None:
            term = self.term(number)
        elif isinstance(expression.tree, ast.Name):
            if (name := expression.tree.id) not in variables and name not in NAMED_NUMBERS:
                remedy = suggestion(name, variables, f"use only {', '.join(filter(str.isidentifier, variables))} here")
                raise expression.error(f"`{name}` is not bound", remedy)
            term = variables.get(name) or self.term(NAMED_NUMBERS[name])
        else:
            name, operands = operation(expression)
            args = [self.read(x, variables, Functions.wants_truth(name, k)) for k, x in enumerate(operands)]
            term = self._operator(expression, name, args) or self.applied(expression, name, args)
        if bool(term.args and term.op in self.functions.tests) != truth:
            wanted, remedy = ("truth value", "compare it") if truth else ("number", "write `1 if test else 0`")
            raise expression.error(f"a {wanted} is needed here", remedy)
        return term

    def _operator(self, place: Expression, name: str, args: Sequence[Term]) -> Term | None:
        """What arithmetic means on arrays and on differentials, in whose products zero absorbs an infinity."""
        if not any(arg.shape or arg.is_change for arg in args):
            return None
        apply = functools.partial(self.applied, place)
        match name, args:
            case "add" | "add_arrays", [a, b]:
                return self.sum(place, a, b)
            case "sub", [a, b]:
                return self.sum(place, a, self.product(place, self.term(-1.0), b))
            case "neg", [a]:
                return self.product(place, self.term(-1.0), a)
            case "mul", [a, b]:
                return self.product(place, a, b)
            case "div", [a, b]:
                inverse = apply("entrywise_inverse", [b]) if b.shape else apply("div", [self.term(1.0), b])
                return self.product(place, a, inverse)
            case "compose", [a, b] if len(b.shape) == 1 and len(a.shape) in (1, 2):
                return apply("applied" if a.shape[1:] else "inner", args)
            case "compose", [a, b] if (len(a.shape), len(b.shape)) == (1, 2):
                return apply("applied", [apply("transpose", [b]), a])
        return None

    def sum(self, place: Expression, a: Term, b: Term) -> Term:
        if not is_same(a.shape, b.shape):
            raise place.error(f"this adds {described(a.shape)} and {described(b.shape)}", "give both the same shape")
        return self.term("add_arrays" if a.shape else "add", (a, b), a.shape)

    def product(self, place: Expression, a: Term, b: Term) -> Term:
        if a.shape and b.shape:
            return self.applied(place, "entrywise", [a, b])
        return self.applied(place, "scaled" if a.shape or b.shape else "chain", [b, a] if a.shape else [a, b])

    def applied(self, place: Expression, name: str, args: Sequence[Term]) -> Term:
        self.functions.check_any_call(place, name, len(args))
        if name not in self.operations:
            if any(arg.shape for arg in args):
                remedy = (
                    "declare an operation that applies it to each entry, as in `operation f(x[...]) -> y[...] = sin(x)`"
                )
                raise place.error(f"`{name}` is given an array, but takes numbers", remedy)
            return self.term(name, args)
        declared = self.operations[name].at_ranks([len(arg.shape) or 1 for arg in args])
        for parameter, arg in zip(declared.parameters, args, strict=True):
            if len(arg.shape) != len(parameter.axes):
                cause = f"`{declared.stem}` takes {described(parameter.axes)} as `{parameter.name}`"
                raise place.error(f"{cause}, but is given {described(arg.shape)}", "check the order of its operands")
        lengths = lengths_of(declared, args)
        for k, axis, length in declared.constraints:
            if not is_same([args[k].shape[axis]], [substituted(length, lengths)]):
                shapes = " and ".join(described(arg.shape) for arg in args if arg.shape)
                raise place.error(f"the shapes do not fit: `{declared.stem}` is given {shapes}", "check the transposes")
        return self.term(name, args, tuple(substituted(length, lengths) for length in declared.result.axes))


def lengths_of(declared: ArrayOperation, args: Sequence[Term]) -> dict[str, Formula]:
    return {
        name: _length(args[k]) if axis is None else args[k].shape[axis] for name, (k, axis) in declared.sources.items()
    }


def _length(term: Term) -> Formula:
    """An int operand as a length. One that is not arithmetic on lengths equals only itself."""
    if not term.args:
        return term.op
    return Applied(str(term.op), tuple(map(_length, term.args))) if term.op in ON_LENGTHS else f"{term.op}{id(term)}"


@functools.cache
def _sample(name: str, trial: int) -> int:
    return random.Random(f"{name} {trial}").randrange(1, 1000)


def is_same(first: Sequence[Formula], second: Sequence[Formula]) -> bool:
    def values(shape: Sequence[Formula], trial: int) -> list[float]:
        lengths = {name: float(_sample(name, trial)) for name in variables_of(*shape)}
        return [evaluate_formula(n, lengths, lambda op, args: ON_NUMBERS[op](*args), float) for n in shape]

    return list(first) == list(second) or all(values(first, k) == values(second, k) for k in range(_TRIALS))


def described(shape: Shape) -> str:
    def text(length: Formula) -> str:
        def applied(op: str, args: list[str]) -> str:
            return f"({args[0]} {_SIGNS[op]} {args[1]})" if op in _SIGNS else f"{op[:3]}({', '.join(args)})"

        written = evaluate_formula(length, {x: x for x in variables_of(length)}, applied, lambda x: f"{x:g}")
        return written[1:-1] if written[0] == "(" else written

    if any(str(length).startswith("...") for length in shape):
        return "an array of any shape"
    return f"an array of shape [{', '.join(map(text, shape))}]" if shape else "a number"
