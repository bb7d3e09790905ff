"""The pullbacks and differentials that `vjp` and `linearize` return.

Such a program is compiled as two kernels. The first runs at once, and gives the value and the residuals. A `LinearMap`
keeps those, and runs the second kernel each time that it is applied. The tracer has asked the rules for the tangent
type that the map takes, and gives it here as nested dicts of shapes, with None where there is no tangent.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from satgrad.driver.compiler_functions import replay
from satgrad.driver.dispatch import run_linear
from satgrad.driver.options import Options
from satgrad.driver.specialisation import Specialisation
from satgrad.driver.ties.probing import AtTie
from satgrad.driver.writes import fingerprint
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.seeds import flattened
from satgrad.frontend.core.streams import counts_calls
from satgrad.frontend.core.values import Bound
from satgrad.terms.support.registry import Replayable


class LinearMap(Replayable):
    """A pullback or a differential. Compiled code that is given one makes it again from a copy of its inputs."""

    def __init__(self, kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any) -> None:
        """Run the first kernel. The arguments are those of `find_linear`."""
        served = run_linear(kind, function, args, options, self._note_inputs, **settings)
        specialisation, _, results, self._session = served
        parts = map(Inputs().describe, (replay, f"{kind} {len(args)}"))
        self.signature = Bound, (), *parts, *specialisation.signature[1:]
        traced = specialisation.trace
        self.has_called_python = bool(traced.desk and not traced.desk.only_reports)
        self.value, self._structure = served.value
        self._specialisation, self._reverse = specialisation, kind != "linearize"
        self._residuals = results[traced.result_count :]
        self.tie = results.tie if isinstance(results, AtTie) else None

    def _note_inputs(self, specialisation: Specialisation, inputs: Inputs) -> None:
        own = inputs.leaves[: specialisation.own_leaves]
        self.containers = inputs.containers[: specialisation.own_containers]
        self.leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in own]
        self._globals = [fingerprint(leaf) for leaf in inputs.leaves[len(self.leaves) :]]

    def resumed(self) -> contextlib.AbstractContextManager[None]:
        """Around the run of a further kernel, whose externs then find what Python gave to the first."""
        return self._session.serving() if self._session else contextlib.nullcontext()

    def has_same_globals(self) -> bool:
        now = Inputs()
        if not self._specialisation.read_globals(now):
            return False
        for index, (leaf, before) in enumerate(zip(now.leaves, self._globals, strict=True), len(self.leaves)):
            if not counts_calls(leaf) and (index in self._specialisation.trace.written or fingerprint(leaf) != before):
                return False
        return True

    def __call__(self, *given: Any) -> Any:
        if self._reverse and len(given) != 1:
            raise TypeError("a pullback takes one argument: the cotangent")
        seeds = list(flattened(self._structure, *((given[0], "cotangent") if self._reverse else (given, "tangents"))))
        with self.resumed():
            image = self._specialisation.second([*self._residuals, *seeds])
            if self._session:
                self._session.raise_refusals()
            return self._assembled(self.tie.checked_image(image, seeds) if self.tie else image)

    def _assembled(self, image: Sequence[Any]) -> Any:
        """The map's result, from the leaves that the second kernel gives."""
        make_image = self._specialisation.trace.make_image
        assert make_image is not None
        return make_image(image, Inputs())
