"""Constant folding, for what the rules cannot fold, once every derivative has been taken.

egglog's floats have no `exp` or `sin`, so functions of constants are evaluated here. Primitives that only pass their
operand on, such as `stop_gradient`, are removed too. A function is not folded if the kernel also computes it at run
time: the two might round differently, and then `sin(x) - sin(1.0)` would not be zero at x = 1.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.formulas import Applied, Formula, evaluate_formula
from satgrad.terms.hosts import BY_DIFFERENCES, OPERATORS, evaluate
from satgrad.terms.operations import Primitive, Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier, live_nodes

# These have one right result, whoever computes it.
_EXACT_HOSTS = {f"numpy.{name}" for name in ("fabs", "copysign", "floor", "ceil", "trunc", "rint", "fmod", "sqrt")}
_EXACT_HOSTS |= {"numpy.nextafter", "numpy.spacing", "special.ldexp", "special.binary_exponent", "special.single"}
_EXACT_HOSTS |= {f"operator.{name}" for name in OPERATORS}
Known = bool | float | None  # It is None for a value that is not known until run time.


def folded(function: Function, primitives: Primitives, exact: bool, is_routine: bool = False) -> Function:
    """The function with its constants folded. With `exact`, only those that get the very bits that Python gives."""
    nodes = live_nodes(function.result)
    calls = [node for node in nodes if node.op in primitives]
    if not any(_is_wrapper(primitives[node.op]) or None not in _known(node.args) for node in calls):
        return function
    eager = _Folder(primitives, exact, set())
    trial = eager.function(function)
    computed = {use for node in live_nodes(trial.result) for use in _uses(node.op, _known(node.args), primitives)}
    if is_routine or any(node.op == "call" for node in nodes):  # The rest of the program may compute anything.
        computed |= {(name, None) for name in primitives}
    if not any(_is_among(use, computed) for use in eager.evaluated):
        return trial
    return _Folder(primitives, exact, computed).function(function)


# A host function, and for a power its exponent. Each constant exponent counts as a function, since rules may expand it.
Use = tuple[str, Known]


def _known(args: tuple[Node, ...]) -> list[Known]:
    return [arg.value if arg.is_constant else None for arg in args]


def _uses(op: str, args: Sequence[Known], primitives: Primitives) -> Iterator[Use]:
    """The host functions that an operation comes down to."""

    def within(formula: Formula, values: Mapping[str, Known]) -> Iterator[Use]:
        if isinstance(formula, Applied):
            known = [None if isinstance(x, Applied) else values[x] if isinstance(x, str) else x for x in formula.args]
            yield from _uses(formula.op, known, primitives)
            yield from (use for arg in formula.args for use in within(arg, values))

    if primitive := primitives.get(op):
        if primitive.definition is not None:
            yield from within(primitive.definition, dict(zip(primitive.parameters, args, strict=True)))
        elif primitive.host not in _EXACT_HOSTS:
            yield op, args[1] if primitive.host == "numpy.power" else None


def _is_among(use: Use, computed: Collection[Use]) -> bool:
    op, exponent = use
    # Given a whole or half exponent at run time, a kernel calls the C library, as folding does.
    return use in computed or ((op, None) in computed and (exponent is None or exponent % 0.5 != 0))


def _is_wrapper(primitive: Primitive) -> bool:
    return primitive.parameters == (primitive.definition,)


class _Folder(Copier):
    """Folds all but the host functions in `computed`, and notes which ones it has evaluated."""

    def __init__(self, primitives: Primitives, exact: bool, computed: Collection[Use]) -> None:
        super().__init__(Builder(primitives))
        self.primitives, self.exact, self.computed = primitives, exact, computed
        self.evaluated: set[Use] = set()

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        primitive = self.primitives.get(node.op)
        if primitive and _is_wrapper(primitive):
            return args[0]
        if primitive and None not in _known(args):
            with contextlib.suppress(_InexactError):
                return self.build.constant(self._value(node.op, [arg.value for arg in args]))
        return super().visit(node, args)

    def _value(self, op: str, numbers: list[float]) -> bool | float:
        primitive = self.primitives.get(op)
        if primitive and primitive.definition is not None:
            values = dict(zip(primitive.parameters, numbers, strict=True))
            return evaluate_formula(primitive.definition, values, self._value, lambda number: number)
        if primitive and (primitive.host or "").removeprefix("special.") in BY_DIFFERENCES:
            raise _InexactError  # Their reference values are slow, and cover only a modest range.
        for use in _uses(op, numbers, self.primitives):
            if _is_among(use, self.computed):
                raise _InexactError
            self.evaluated.add(use)
        if primitive and not (primitive.host or "").startswith("operator."):
            # NumPy's own functions may differ from libm's in the last bit.
            for name in (name.removeprefix("math.") for name in primitive.spellings if name.startswith("math.")):
                with contextlib.suppress(ValueError, OverflowError):
                    return float(getattr(math, name)(*numbers))
            if self.exact:
                raise _InexactError
        value = evaluate(op, numbers, self.primitives)
        return value if isinstance(value, bool) else float(value)


class _InexactError(Exception):
    """A value that only the kernel can give bit for bit."""
