"""Evaluating the primitives whose values are known, once every derivative has been taken.

Those are functions of constants, since egglog's floats have no `exp` or `sin`, and wrappers such as `stop_gradient`.
"""

from __future__ import annotations

import contextlib
import math

from satgrad.terms.builder import Builder
from satgrad.terms.hosts import evaluate
from satgrad.terms.operations import Applied, Formula, Primitive, Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier, live_nodes


def folded(function: Function, primitives: Primitives, exact: bool) -> Function:
    """With `exact`, only what can be given the very bits that Python gives it."""
    calls = (node for node in live_nodes(function.result) if node.op in primitives)
    if not any(_is_wrapper(primitives[node.op]) or _are_constant(node.args) for node in calls):
        return function
    return _Folder(primitives, exact).function(function)


def _is_wrapper(primitive: Primitive) -> bool:
    return primitive.parameters == (primitive.definition,)


def _are_constant(args: tuple[Node, ...]) -> bool:
    return all(arg.is_constant for arg in args)


class _Folder(Copier):
    def __init__(self, primitives: Primitives, exact: bool) -> None:
        super().__init__(Builder(primitives))
        self.primitives, self.exact = primitives, exact

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        primitive = self.primitives.get(node.op)
        if primitive and _is_wrapper(primitive):
            return args[0]
        if primitive and _are_constant(args):
            with contextlib.suppress(_InexactError):
                return self.build.constant(self._value(node.op, [arg.data for arg in args]))
        return super().visit(node, args)

    def _value(self, op: str, numbers: list[float]) -> bool | float:
        primitive = self.primitives.get(op)
        if primitive and primitive.definition is not None:
            return self._formula(primitive.definition, dict(zip(primitive.parameters, numbers, strict=True)))
        if primitive and not (primitive.host or "").startswith("operator."):
            # NumPy's own functions may differ from libm's in the last bit.
            for name in (name.removeprefix("math.") for name in primitive.spellings if name.startswith("math.")):
                with contextlib.suppress(ValueError, OverflowError):
                    return float(getattr(math, name)(*numbers))
            if self.exact:
                raise _InexactError
        value = evaluate(op, numbers, self.primitives)
        return value if isinstance(value, bool) else float(value)

    def _formula(self, formula: Formula, values: dict[str, float]) -> bool | float:
        if isinstance(formula, Applied):
            return self._value(formula.op, [self._formula(arg, values) for arg in formula.args])
        return values[formula] if isinstance(formula, str) else formula


class _InexactError(Exception):
    """A value that only the kernel can give bit for bit."""
