"""The values of operations on whole arrays, for the reference interpreter and for calls from plain Python."""

from __future__ import annotations

import itertools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from satgrad.terms.array_operations import ArrayOperation, Routine, number_of
from satgrad.terms.formulas import Formula, evaluate_formula
from satgrad.terms.hosts import evaluate
from satgrad.terms.operations import Primitives
from satgrad.terms.types import INT

Apply = Callable[[str, list[Any]], Any]  # Evaluates an operation on numbers.


def values_of(declared: ArrayOperation, operands: Sequence[Any], primitives: Primitives) -> list[Any]:
    """All the results of an operation."""
    operation = declared.at_ranks([np.ndim(operand) for operand in operands])
    if operation.entry is None:
        return by_routine(operation, operands, primitives)
    return [by_formula(operation, operands, lambda op, numbers: evaluate(op, numbers, primitives))]


def by_formula(operation: ArrayOperation, operands: Sequence[Any], apply: Apply, dtype: type = float) -> Any:
    """The result of an operation that has a formula for its entries."""
    lengths, axes = operation.lengths(operands, np.shape), cast(Sequence[str], operation.result.axes)
    result: Any = np.zeros([max(lengths[name], 0) for name in axes], dtype)
    pairs = list(zip(operation.parameters, operands, strict=True))
    common = {name: length for name, length in lengths.items() if operation.sources[name][1] is not None}
    common |= {name: lengths[name] for name in axes}
    for parameter, operand in pairs:
        for name, length in zip(cast(Sequence[str], parameter.axes), np.shape(operand), strict=True):
            common[name] = min(common[name], length)
    for index in itertools.product(*map(range, common.values())):
        values: dict[str, Any] = dict(zip(common, index, strict=True))
        values = {p.name: x[tuple(values[str(name)] for name in p.axes)] if p.axes else x for p, x in pairs} | values
        entry = evaluate_formula(cast(Formula, operation.entry), values, apply, lambda number: number)
        place = tuple(values[name] for name in axes)
        result[place] = result[place] + entry if len(common) > len(set(axes)) else entry
    return result if axes else result.item()


def by_routine(operation: ArrayOperation, operands: Sequence[Any], primitives: Primitives) -> list[Any]:
    """All the results of an operation that has a routine. See Note [Array operations are total]."""
    routine, lengths = cast(Routine, operation.routine), operation.lengths(operands, np.shape)
    results = [np.zeros([int(number_of(n, lengths)) for n in each.axes] or [1]) for each in operation.results]
    read = ((k, axis, n) for k, axis, n in operation.constraints if operation.parameters[k].name in operation.reads)

    def inner(name: str, args: list[Any]) -> Any:
        return by_routine(primitives.arrays[name], args, primitives)[primitives.arrays[name].index]

    if all(operands[k].shape[axis] == number_of(length, lengths) for k, axis, length in read):
        values = {parameter.name: x for parameter, x in zip(operation.parameters, operands, strict=True)}
        _fill(routine, results, [evaluate_formula(each, values, inner, float) for each in routine.arguments])
    pairs = zip(operation.results, results, strict=True)
    return [x if each.axes else int(x[0]) if each.element is INT else float(x[0]) for each, x in pairs]


def _fill(routine: Routine, results: Sequence[Any], arguments: Sequence[Any]) -> None:
    if routine.python:
        return routine.python.fill(results, arguments)
    dense = (np.ascontiguousarray(x) if np.ndim(x) else x for x in arguments)
    flagged = (part for x in dense for part in ((x, False) if np.ndim(x) > 1 else (x,)))
    pkgutil.resolve_name(routine.name)(*results, *flagged)
