"""Formulas: the small expression trees by which a rule file defines a primitive, a length or a cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar


@dataclass(frozen=True)
class Applied:
    op: str
    args: tuple[Formula, ...]


Formula = Applied | str | float  # An operation, a parameter or a number.
T = TypeVar("T")


def evaluate_formula(
    formula: Formula, values: Mapping[str, T], apply: Callable[[str, list[T]], T], number: Callable[[float], T]
) -> T:
    """A formula's value, given those of its parameters, and the meaning of an operation and of a number."""
    if isinstance(formula, Applied):
        return apply(formula.op, [evaluate_formula(arg, values, apply, number) for arg in formula.args])
    return values[formula] if isinstance(formula, str) else number(formula)


def substituted(formula: Formula, values: Mapping[str, Formula]) -> Formula:
    """The formula with others in place of some of its variables."""
    if isinstance(formula, Applied):
        return Applied(formula.op, tuple(substituted(arg, values) for arg in formula.args))
    return values.get(formula, formula) if isinstance(formula, str) else formula


def variables_of(*formulas: Formula) -> Iterator[str]:
    for formula in formulas:
        if isinstance(formula, Applied):
            yield from variables_of(*formula.args)
        elif isinstance(formula, str):
            yield formula
