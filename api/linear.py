"""The pullbacks and differentials that `vjp` and `linearize` return.

Such a program is compiled as two kernels. The first runs at once, and gives the value and the residuals. A `LinearMap`
keeps those, and runs the second kernel each time that it is applied. The tracer has asked the rules for the tangent
type that the map takes, and gives it here as nested dicts of shapes, with None where there is no tangent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from satgrad.driver.compiler_functions import replay
from satgrad.driver.dispatch import find_linear
from satgrad.driver.options import Options
from satgrad.driver.structures import children
from satgrad.driver.ties.probing import AtTie
from satgrad.driver.writes import fingerprint
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.streams import counts_prints
from satgrad.frontend.core.values import Bound
from satgrad.terms.support.registry import Replayable


def _seeds(structure: Any, given: Any, path: str) -> Iterator[Any]:
    """The kernel's arguments for a given tangent, checked against its type. None stands for zero."""
    if isinstance(structure, dict):
        parts = dict.fromkeys(structure) if given is None else children(given)
        if parts is None or parts.keys() != structure.keys():
            raise TypeError(f"{path} must have the entries {list(structure)}")
        for key, part in structure.items():
            yield from _seeds(part, parts[key], f"{path}[{key!r}]")
    elif structure is not None:
        given = [0.0 if item is None else item for item in given] if isinstance(given, list) else given
        array = np.asarray(np.zeros(structure) if given is None else given)
        array = array.astype(float, casting="same_kind", copy=False)
        if array.shape != structure:
            raise ValueError(f"{path} has shape {array.shape}, but must have shape {structure}")
        yield array if structure else float(array)
    elif given is not None:
        raise TypeError(f"{path} must be None, since what it belongs to is not made of floats")


class LinearMap(Replayable):
    """A pullback or a differential. Compiled code that is given one makes it again from a copy of its inputs."""

    def __init__(self, kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any) -> None:
        """Run the first kernel. The arguments are those of `find_linear`."""
        specialisation, inputs = find_linear(kind, function, args, options, **settings)
        (_, *given), own = specialisation.signature, inputs.leaves[: specialisation.own_leaves]
        parts = map(Inputs().describe, (replay, f"{kind} {len(args)}"))
        self.signature = Bound, (), *parts, *given
        self.containers = inputs.containers[: specialisation.own_containers]
        self.leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in own]
        self._globals = [fingerprint(leaf) for leaf in inputs.leaves[len(self.leaves) :]]
        traced, results = specialisation.trace, specialisation.run(inputs)
        self.value, self._structure = traced.make_result(results, inputs)
        self._specialisation, self._reverse = specialisation, kind != "linearize"
        self._residuals = results[traced.result_count :]
        self.tie = results.tie if isinstance(results, AtTie) else None

    def has_same_globals(self) -> bool:
        now = Inputs()
        if not self._specialisation.read_globals(now):
            return False
        for index, (leaf, before) in enumerate(zip(now.leaves, self._globals, strict=True), len(self.leaves)):
            if not counts_prints(leaf) and (index in self._specialisation.trace.written or fingerprint(leaf) != before):
                return False
        return True

    def __call__(self, *given: Any) -> Any:
        if self._reverse and len(given) != 1:
            raise TypeError("a pullback takes one argument: the cotangent")
        seeds = list(_seeds(self._structure, *((given[0], "cotangent") if self._reverse else (given, "tangents"))))
        image = self._specialisation.second([*self._residuals, *seeds])
        return self._assembled(self.tie.checked_image(image, seeds) if self.tie else image)

    def _assembled(self, image: Sequence[Any]) -> Any:
        """The map's result, from the leaves that the second kernel gives."""
        make_image = self._specialisation.trace.make_image
        assert make_image is not None
        return make_image(image, Inputs())
