"""A pullback or a differential as a matrix: a map from one flat vector to another.

Colouring numbers the rows and columns of a Jacobian, whatever structure the arguments and the result have. This
converts between those numbers and the leaves that kernels take and give.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from satgrad.driver.options import Options
from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs, leaf_count
from satgrad.frontend.boundary.trees import leaves
from satgrad.linear import LinearMap

Vector = NDArray[Any]


def _shapes(structure: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(structure, dict):
        for part in structure.values():
            yield from _shapes(part)
    elif structure is not None:
        yield structure


def _nested(structure: Any, pieces: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _nested(part, pieces) for key, part in structure.items()}
    return None if structure is None else next(pieces)


def _flattened(tangent: Any) -> Vector:
    arrays = [np.ravel(leaf) for _, leaf in leaves(tangent) if leaf is not None]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


class FlatMap(LinearMap):
    def __init__(self, kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any) -> None:
        self._given = args, settings
        super().__init__(kind, function, args, options, **settings)

    def _note_inputs(self, specialisation: Specialisation, inputs: Inputs) -> None:
        super()._note_inputs(specialisation, inputs)
        # The point has the globals' leaves too, and holds every leaf as it was before the call.
        self.specialisation, written = specialisation, specialisation.trace.written
        self.point = [leaf.copy() if index in written else leaf for index, leaf in enumerate(inputs.leaves)]

    @property
    def first_argument(self) -> int:
        """Where the arguments start among the point's leaves, counted from the end since captures may have grown."""
        return self.specialisation.own_leaves - leaf_count(self._given)

    @property
    def width(self) -> int:
        """The length of the vectors that it takes."""
        return sum(map(math.prod, _shapes(self._structure)))

    def has_tangent(self, rank: int) -> bool:
        """Whether a differential takes any floats for the argument of this rank among those differentiated."""
        return any(True for _ in _shapes(self._structure[rank]))

    def seeds(self, vector: Vector) -> list[Any]:
        """A vector, cut into the leaves that a kernel takes."""
        seeds, start = [], 0
        for shape in _shapes(self._structure):
            piece = vector[start : (start := start + math.prod(shape))]
            seeds.append(piece.reshape(shape) if shape else piece.item())
        return seeds

    def image(self, results: Sequence[Any]) -> Vector:
        """A kernel's results, as a vector."""
        return _flattened(self._assembled(results))

    def times(self, vector: Vector) -> Vector:
        given = _nested(self._structure, iter(self.seeds(vector)))
        return _flattened(self(given) if self._reverse else self(*given.values()))
