"""Operations on whole arrays, as the `operation` statements of rule files declare them.

A term of such an operation holds its `ArrayOperation` as its `data`, so a pass needs no table of them.

Note [Array operations are total]. Like any term, one may be computed outside the branch or the loop that guards it, and
so on operands whose shapes do not fit. Its routine is then not called, and its results are zeros. A formula gives the
entries that every operand has, and zeros for the rest. A routine that fails gives infinities or NaN, which the front
end checks for.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from satgrad.terms.formulas import Formula, evaluate_formula, variables_of
from satgrad.terms.python_routines import PythonName, PythonRoutine
from satgrad.terms.types import REAL, Atom, Buffer, Type

T = TypeVar("T")
ANY_AXES = "..."
TRANSPOSES = ("transpose", "stacked_transpose")  # A routine reads their operands in place.
# The arithmetic of lengths, with the operations on integer terms that carry it out.
ON_LENGTHS = {"add": "iadd", "sub": "isub", "mul": "imul", "floor_divide": "idiv", "minimum": "imin", "maximum": "imax"}
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "minimum": min, "maximum": max},
    **{"floor_divide": lambda a, b: a // (b or 1), "div": lambda a, b: a / (b or 1), "pow": math.pow},
}


class Shaped(NamedTuple):
    """An operand or a result. A number has no axes."""

    name: str
    axes: tuple[Formula, ...] = ()  # The length of each. It is `(ANY_AXES,)` if the operands decide the rank.
    element: Atom = REAL

    @property
    def type(self) -> Type:
        return Buffer(REAL, len(self.axes)) if self.axes else self.element


class Routine(NamedTuple):
    """A function that computes an operation.

    A compiled one is in `runtime/library`. It is given the results to fill, with a vector for each number, and then its
    arguments. Each matrix or stack among those is followed by a flag that says to read it transposed. If the name of a
    flag begins with `_`, it is always false.
    """

    name: str  # With its module.
    arguments: tuple[Formula, ...]  # Operands, or other operations on them.
    python: PythonRoutine | None = None  # For a user's, which is a function of Python that returns the results.
    # Set by lowering: the places of the arrays that a call takes in another shape, each with the rank of that shape.
    views: tuple[tuple[int, int], ...] = ()

    @property
    def is_compiled(self) -> bool:
        return self.python is None


@dataclass(frozen=True)
class ArrayOperation:
    """One result of a declared operation. With several, each is an operation of its own, named like `svd.u`."""

    stem: str
    parameters: tuple[Shaped, ...]
    results: tuple[Shaped, ...]
    index: int = 0  # Which of the results it gives.
    entry: Formula | None = None  # One entry of the result, which is summed over the axes that the result lacks.
    routine: Routine | None = None
    cost: Formula | None = None
    constants: frozenset[str] = frozenset()  # The operands that it is not differentiated by.
    independent: frozenset[str] = frozenset()  # The lengths of the axes along which slices do not mix.
    spellings: tuple[PythonName, ...] = ()  # The functions whose calls it stands for.

    has_single_routine: bool = False  # Whether its routine also takes float32 arrays, and then gives one.

    def __hash__(self) -> int:
        return hash((self.stem, self.index))

    @functools.cached_property
    def name(self) -> str:
        return f"{self.stem}.{self.result.name}" if self.results[1:] else self.stem

    @property
    def result(self) -> Shaped:
        return self.results[self.index]

    @property
    def python_routine(self) -> PythonRoutine | None:
        return self.routine.python if self.routine else None

    @property
    def keeps_single(self) -> bool:
        """Whether it can work in float32. See Note [Single precision]."""
        return self.has_single_routine or self.routine is None

    def at_ranks(self, ranks: Sequence[int]) -> ArrayOperation:
        """The operation with as many axes in place of `...` as these ranks of its operands call for."""
        flexible = (rank for rank, p in zip(ranks, self.parameters, strict=False) if p.axes == (ANY_AXES,))
        return self if (rank := next(flexible, None)) is None else _at_rank(self, rank)

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        """The names that its formula or its routine uses."""
        formulas = [self.entry] if self.entry is not None else self.routine.arguments if self.routine else ()
        return frozenset(variables_of(*formulas))

    @functools.cached_property
    def sources(self) -> Mapping[str, tuple[int, int | None]]:
        """For the name of each length, the operand that gives it and the axis. An int operand has no axis.

        The first one that is read gives it, unless there is a constant that is given only for its shape.
        """

        def priority(k: int) -> int:
            name = self.parameters[k].name
            return 1 if name in self.reads else 0 if name in self.constants else 2

        found: dict[str, tuple[int, int | None]] = {}
        found |= {p.name: (k, None) for k, p in enumerate(self.parameters) if p.element is not REAL}
        for k in sorted(range(len(self.parameters)), key=priority):
            for axis, length in enumerate(self.parameters[k].axes):
                if isinstance(length, str):
                    found.setdefault(length, (k, axis))
        return found

    @property
    def constraints(self) -> Iterator[tuple[int, int, Formula]]:
        """The operands' other axes, as the operand, the axis, and the length that it must have."""
        for k, parameter in enumerate(self.parameters):
            for axis, length in enumerate(parameter.axes):
                if not (isinstance(length, str) and self.sources[length] == (k, axis)):
                    yield k, axis, length

    def lengths(self, operands: Sequence[T], shape_of: Callable[[T], Sequence[T]]) -> dict[str, T]:
        """The named lengths, as numbers or as terms."""
        places = self.sources.items()
        return {name: operands[k] if axis is None else shape_of(operands[k])[axis] for name, (k, axis) in places}

    def cost_at(self, lengths: Mapping[str, float]) -> float:
        """By default, one unit for each term of its formula, or for each entry that its routine reads or writes."""
        if self.cost is not None:
            return number_of(self.cost, lengths)
        if self.entry is not None:
            return math.prod(lengths[name] for name, (_, axis) in self.sources.items() if axis is not None)
        shapes = (each.axes for each in (*self.parameters, *self.results))
        return sum(math.prod(number_of(length, lengths) for length in shape) for shape in shapes)


@functools.lru_cache(maxsize=1024)
def _at_rank(operation: ArrayOperation, rank: int) -> ArrayOperation:
    axes = tuple(f"{ANY_AXES}{axis}" for axis in range(rank))

    def fixed(shapes: Sequence[Shaped]) -> tuple[Shaped, ...]:
        return tuple(each._replace(axes=axes) if each.axes == (ANY_AXES,) else each for each in shapes)

    independent = operation.independent - {ANY_AXES} | set(axes if ANY_AXES in operation.independent else ())
    parameters, results = fixed(operation.parameters), fixed(operation.results)
    return replace(operation, parameters=parameters, results=results, independent=independent)


def number_of(formula: Formula, lengths: Mapping[str, float]) -> float:
    """The value of a length or of a cost. Neither is ever negative."""
    return max(evaluate_formula(formula, lengths, lambda op, args: ON_NUMBERS[op](*args), float), 0.0)


def rank_of(type: Type) -> int:
    return type.rank if isinstance(type, Buffer) else 0
