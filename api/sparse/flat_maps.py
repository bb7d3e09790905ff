"""A linear map as a matrix acts: from one flat vector to another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from satgrad.driver.dispatch import dispatcher
from satgrad.driver.options import Options
from satgrad.driver.structures import children
from satgrad.frontend.boundary.inputs import Inputs, leaf_count
from satgrad.linear import LinearMap

Vector = NDArray[Any]


def _shapes(structure: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(structure, dict):
        for part in structure.values():
            yield from _shapes(part)
    elif structure is not None:
        yield structure


def _nested(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _nested(part, leaves) for key, part in structure.items()}
    return None if structure is None else next(leaves)


def _arrays(tangent: Any) -> Iterator[Vector]:
    if (parts := children(tangent)) is not None:
        for part in parts.values():
            yield from _arrays(part)
    elif tangent is not None:
        yield np.ravel(tangent)


def flattened(tangent: Any) -> Vector:
    arrays = list(_arrays(tangent))
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


class FlatMap(LinearMap):
    def __init__(self, kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any) -> None:
        self.specialisation, inputs = dispatcher(options, kind).find(function, args, settings)
        # Those of globals too, and all as they stand before the call.
        written = self.specialisation.trace.written
        self.point = [leaf.copy() if index in written else leaf for index, leaf in enumerate(inputs.leaves)]
        self._given = args, settings
        super().__init__(kind, function, args, options, **settings)

    @property
    def first_argument(self) -> int:
        """Its place among the point's leaves. The function's own may have changed in number since."""
        return self.specialisation.given[0] - leaf_count(self._given)

    @property
    def width(self) -> int:
        return sum(map(math.prod, _shapes(self._structure)))

    def has_tangent(self, rank: int) -> bool:
        """Whether a differential takes any floats as this argument."""
        return any(True for _ in _shapes(self._structure[rank]))

    def seeds(self, vector: Vector) -> list[Any]:
        """A vector, cut into the leaves that a kernel takes."""
        leaves, start = [], 0
        for shape in _shapes(self._structure):
            piece = vector[start : (start := start + math.prod(shape))]
            leaves.append(piece.reshape(shape) if shape else piece.item())
        return leaves

    def image(self, results: Sequence[Any]) -> Vector:
        """A kernel's results, as a vector."""
        make_image = self.specialisation.trace.make_image
        assert make_image is not None
        return flattened(make_image(results, Inputs()))

    def times(self, vector: Vector) -> Vector:
        given = _nested(self._structure, iter(self.seeds(vector)))
        return flattened(self(given) if self._reverse else self(*given.values()))
