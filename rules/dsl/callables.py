"""The functions that `rules.name` gives: primitives, which broadcast as ufuncs do, and operations on arrays.

Compiled code checks the shapes of an operation's operands with the same `layout_of` as plain Python does.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.terms.array_operations import ANY_AXES, ON_LENGTHS, ArrayOperation, Shaped
from satgrad.terms.array_values import by_routine, values_of
from satgrad.terms.formulas import Formula, evaluate_formula, variables_of
from satgrad.terms.hosts import evaluate
from satgrad.terms.operations import Primitive, Primitives
from satgrad.terms.support.registry import PrimitiveFunction
from satgrad.terms.types import BOOL, INT

Shape = Sequence[Any]  # Of numbers, or of terms.


class ScalarFunction(PrimitiveFunction):
    """A primitive as a function of Python."""

    def __init__(self, primitive: Primitive, primitives: Primitives) -> None:
        self.primitive, self._primitives, self.__name__ = primitive, primitives, primitive.name

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self.primitive.parameters):
            raise TypeError(f"{self.__name__}() takes {len(self.primitive.parameters)} argument(s)")
        each = np.vectorize(
            lambda *numbers: evaluate(self.__name__, list(map(float, numbers)), self._primitives),
            otypes=[bool if self.primitive.result is BOOL else float],
        )
        return each(*args)[()]


class Layout(NamedTuple):
    stacks: list[Shape]  # The axes of each operand that come before the declared ones.
    results: list[Shape]  # The declared axes of each result.


def layout_of(
    name: str,
    declared: ArrayOperation,
    shapes: Sequence[Shape],
    integers: Mapping[str, Any],
    compute: Callable[..., Any],
    require: Callable[..., None],
) -> Layout:
    """Check the shapes of a call's operands. `compute` applies an operation on integers, and `require` may raise."""
    operation = declared.at_ranks([len(shape) for shape in shapes])
    stacks, cores = [], []
    for original, parameter, shape in zip(declared.parameters, operation.parameters, shapes, strict=True):
        rank, is_exact = len(parameter.axes), original.axes == (ANY_AXES,)
        start = f"{name}: `{parameter.name}` has {len(shape)} dimension(s), but needs"
        require(len(shape) >= max(rank, is_exact), ValueError, f"{start} at least {max(rank, 1)}")
        require(len(shape) == rank or not is_exact, ValueError, f"{start} {rank}")
        stacks.append(shape[: len(shape) - rank])
        cores.append(shape[len(shape) - rank :])

    lengths = {n: integers[n] if axis is None else cores[k][axis] for n, (k, axis) in operation.sources.items()}
    used = set(variables_of(*(axis for each in (*operation.parameters, *operation.results) for axis in each.axes)))
    for each in (each for each in integers if each in used):
        message = f"{name}: `{each}` gives a length, so it cannot be ", integers[each]
        require(compute("le", 0, integers[each]), ValueError, *message)

    def length(formula: Formula) -> Any:
        found = evaluate_formula(formula, lengths, lambda op, args: compute(ON_LENGTHS[op], *args), int)
        return found if isinstance(formula, str) else compute("imax", found, 0)

    for k, axis, formula in operation.constraints:
        place = f"{name}: axis {len(stacks[k]) + axis} of `{operation.parameters[k].name}` has length "
        given, wanted = cores[k][axis], length(formula)
        require(compute("eq", given, wanted), ValueError, place, given, ", but needs ", wanted)
    return Layout(stacks, [list(map(length, result.axes)) for result in operation.results])


class ArrayFunction(PrimitiveFunction):
    """An operation as a function of Python. It broadcasts over leading axes, as a generalised ufunc does."""

    def __init__(self, name: str, operation: ArrayOperation, primitives: Primitives) -> None:
        self.primitive, self._primitives, self.__name__ = operation, primitives, name
        self.__module__ = "rules"  # Messages then call it `rules.name`.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(each.name, kind) for each in operation.parameters])

    def operands(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        try:
            return self.__signature__.bind(*args, **keywords).args
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        operation = self.primitive
        pairs = zip(operation.parameters, self.operands(args, keywords), strict=True)
        given = {parameter.name: self._converted(parameter, x) for parameter, x in pairs}
        integers = {name: x.item() for name, x in given.items() if x.dtype.kind == "i"}
        shapes = [x.shape for x in given.values()]
        layout = layout_of(self.__name__, operation, shapes, integers, self._compute, _require)
        stack = np.broadcast_shapes(*layout.stacks)
        stacked = zip(given.values(), layout.stacks, strict=True)
        spread = [np.broadcast_to(x, (*stack, *x.shape[len(own) :])) for x, own in stacked]
        kinds = (int if result.element is INT else float for result in operation.results)
        results = [np.empty((*stack, *shape), kind) for shape, kind in zip(layout.results, kinds, strict=True)]
        values = by_routine if operation.routine else values_of
        for index in np.ndindex(stack):
            slices = [x[index] for x in spread]
            own = values(operation.at_ranks([x.ndim for x in slices]), slices, self._primitives)
            for result, value in zip(results, own, strict=True):
                result[index] = value
        return tuple(x[()] for x in results) if results[1:] else results[0] if results[0].ndim else results[0][()]

    def _converted(self, parameter: Shaped, operand: Any) -> Any:
        if parameter.element is INT:
            if not hasattr(operand, "__index__") or np.ndim(operand) or np.asarray(operand).dtype.kind == "f":
                raise TypeError(f"{self.__name__}: `{parameter.name}` must be one integer")
            return np.array(operator.index(operand), np.int64)
        if (array := np.asarray(operand)).dtype.kind not in "biuf":
            raise TypeError(f"{self.__name__}: `{parameter.name}` must be real, not of dtype {array.dtype}")
        return array.astype(float, copy=False)

    def _compute(self, op: str, *integers: int) -> Any:
        return evaluate(op, list(integers), self._primitives)


def _require(holds: bool, exception: type[Exception], *message: object) -> None:
    if not holds:
        raise exception("".join(map(str, message)))
