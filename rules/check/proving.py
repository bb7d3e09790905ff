"""Proving a claim over the real numbers with SymPy, within a limit on its effort.

The difference of the two sides must simplify to zero. If that fails for all values at once, it is tried case by case,
on the signs of the variables. A failure to prove refutes nothing: the rule is then reported as sampled.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import sympy

from satgrad.rules.check.claims import Claim, Kind
from satgrad.rules.check.counterparts import Undefined, counterpart, real_number
from satgrad.rules.check.effort import Exhausted, at_most
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.operations import Primitives

Case = dict[Any, Any]

_EFFORT = 100_000
_MOST_SPLIT = 4  # Variables whose signs are taken case by case.
_ARITHMETIC = ("add", "sub", "neg", "mul", "div")
_OPERATIONS: dict[str, Any] = {
    "lt": sympy.Lt,
    "le": sympy.Le,
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "both": sympy.And,
    "either": sympy.Or,
    "negate": sympy.Not,
    "select": lambda condition, a, b: sympy.Piecewise((a, condition), (b, True)),
    "zero": lambda: sympy.S.Zero,
    "chain": sympy.Mul,  # Over the reals there is no infinity for a zero to absorb.
}
_SIMPLIFIERS = (
    sympy.expand,
    sympy.cancel,
    lambda expression: sympy.cancel(sympy.expand(expression.rewrite(sympy.exp))),
    sympy.simplify,
)


class _Unknown(Exception):
    """SymPy has no such function."""


def proves(claim: Claim, primitives: Primitives) -> bool:
    for cases in _partitions(claim):
        # SymPy gives up with exceptions of every class.
        with contextlib.suppress(Exhausted, Exception), at_most(_EFFORT):
            if all(_holds(claim, primitives, case) for case in cases):
                return True
    return False


def _signs(name: str, with_zero: bool) -> list[Any]:
    size = sympy.Symbol(name, positive=True)
    return [size, -size, sympy.S.Zero][: 2 + with_zero]


def _partitions(claim: Claim) -> Iterator[list[Case]]:
    """Ways to cover all values of the variables: at once, by their signs, and by which of two is larger."""
    whole = {
        name: [sympy.true, sympy.false] if kind is Kind.TRUTH else [sympy.Symbol(name, real=True)]
        for name, kind in claim.kinds.items()
    }
    numbers = [name for name, kind in claim.kinds.items() if kind is not Kind.TRUTH]
    with_zero = not claim.by  # A slope at a single point follows from those around it, or is a convention.
    choices = [whole]
    if len(numbers) <= _MOST_SPLIT:
        choices.append(whole | {name: _signs(name, with_zero) for name in numbers})
    if len(numbers) == 2:
        other, name = sorted(numbers, key=lambda name: name == claim.by)
        choices.append(whole | {name: [whole[other][0] + gap for gap in _signs(name, with_zero)]})
    for choice in choices:
        yield [dict(zip(choice, values, strict=True)) for values in itertools.product(*choice.values())]


def _holds(claim: Claim, primitives: Primitives, case: Case) -> bool:
    if any(_is_false(premise, primitives, case) for premise in claim.premises):
        return True
    try:
        left = _expression(claim.left, primitives, case, must_be_real=True)
    except Undefined:
        return True
    if claim.by:
        left = _slope(left, case[claim.by], claim.by)
    right = _expression(claim.right, primitives, case)
    if not isinstance(left, sympy.Expr):
        return bool(left == right or sympy.simplify(sympy.Equivalent(left, right)) is sympy.true)
    difference = left - right
    if difference.has(sympy.Piecewise, sympy.Abs, sympy.sign, sympy.floor):  # Finer cases do better than more effort.
        return bool(sympy.piecewise_fold(difference).expand() == 0)
    return bool(difference == 0) or any(simplify(difference) == 0 for simplify in _SIMPLIFIERS)


def _is_false(premise: Formula, primitives: Primitives, case: Case) -> bool:
    try:
        return _expression(premise, primitives, case) is sympy.false
    except (_Unknown, TypeError):  # Ignoring a premise only makes the claim stronger.
        return False


def _is_large(argument: Any) -> bool:
    """SymPy would work out 2**(10**300) in one call."""
    return bool(argument.is_Rational and max(abs(argument.p), argument.q) > 10**4)


def _slope(value: Any, argument: Any, name: str) -> Any:
    (symbol,) = (symbol for symbol in argument.free_symbols if symbol.name == name)
    steps = {step: sympy.Dummy(real=True) for step in value.atoms(sympy.floor, sympy.sign)}
    slope = value.xreplace(steps).diff(symbol) / argument.diff(symbol)
    return slope.xreplace({dummy: step for step, dummy in steps.items()})


def _expression(formula: Formula, primitives: Primitives, values: Mapping[str, Any], must_be_real: bool = False) -> Any:
    if not isinstance(formula, Applied):
        return values[formula] if isinstance(formula, str) else real_number(formula, sympy)
    if formula.op == "select":  # A branch that is not taken need not be real.
        condition = _expression(formula.args[0], primitives, values, must_be_real)
        if condition in (sympy.true, sympy.false):
            return _expression(formula.args[1 if condition else 2], primitives, values, must_be_real)
    strict = must_be_real and formula.op not in _OPERATIONS
    args = [_expression(arg, primitives, values, strict) for arg in formula.args]
    if formula.op in _OPERATIONS:
        return _OPERATIONS[formula.op](*args)
    primitive = primitives[formula.op]
    if primitive.definition is not None:
        return _expression(primitive.definition, primitives, dict(zip(primitive.parameters, args, strict=True)), strict)
    function = counterpart(primitive, sympy)
    if function is None or (formula.op not in _ARITHMETIC and any(map(_is_large, args))):
        raise _Unknown
    value = function(*args)
    if must_be_real and (value.is_extended_real is False or value.has(sympy.nan, sympy.zoo)):
        raise Undefined
    return value
