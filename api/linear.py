"""Pullbacks and differentials in Python's hands. Each owns what its forward sweep left for it."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from satgrad.driver.dispatch import dispatcher
from satgrad.driver.options import Options
from satgrad.driver.structures import children
from satgrad.driver.ties.probing import AtTie
from satgrad.driver.writes import CHEAP_COPY, saved
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.streams import counts_prints
from satgrad.frontend.core.values import Bound
from satgrad.terms.support.registry import Replayable, marker


def _leaves(structure: Any, given: Any, path: str) -> Iterator[Any]:
    if isinstance(structure, dict):
        parts = dict.fromkeys(structure) if given is None else children(given)
        if parts is None or parts.keys() != structure.keys():
            raise TypeError(f"{path} must have the entries {list(structure)}")
        for key, part in structure.items():
            yield from _leaves(part, parts[key], f"{path}[{key!r}]")
    elif structure is not None:
        given = [0.0 if item is None else item for item in given] if isinstance(given, list) else given
        array = (
            np.zeros(structure) if given is None else np.asarray(given).astype(float, casting="same_kind", copy=False)
        )
        if array.shape != structure:
            raise ValueError(f"{path} has shape {array.shape}, but must have shape {structure}")
        yield array if structure else float(array)
    elif given is not None:
        raise TypeError(f"{path} must be None, since what it belongs to is not made of floats")


@marker
def replay(*_: Any) -> Any:
    """In compiled code: make a linear map again from what it was made of, and apply it."""
    raise NotImplementedError


def own_state(function: Any, args: tuple[Any, ...], options: Options) -> Callable[[], None] | None:
    """What puts back all that a derivative of the function writes, if it writes anything."""
    settings: dict[str, Any] = {"writes": (), "wrt": None, "keywords": {}}
    specialisation, inputs = dispatcher(options, "vjp").find(function, args, settings)
    return saved(specialisation.trace, inputs) if specialisation.trace.has_writes else None


def fingerprint(leaf: Any) -> tuple[Any, ...]:
    """What tells whether a number or an array has changed. A checksum takes less time and memory than a copy."""
    array = np.asarray(leaf)
    if array.nbytes <= CHEAP_COPY:
        return array.shape, array.tobytes()
    order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
    flags: Any = ["readonly", "contig"]
    pieces: Any = np.nditer(array, ["external_loop", "buffered"], flags, order=order)
    return array.shape, order, functools.reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0)


class LinearMap(Replayable):
    def __init__(self, kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any) -> None:
        """`kind` is "vjp", "linearize" or "linear_transpose"."""
        settings = {"writes": (), "wrt": None, "keywords": {}} | settings
        specialisation, inputs = dispatcher(options, kind).find(function, args, settings)
        _, *given = specialisation.signature
        parts = map(Inputs().describe, (replay, f"{kind} {len(args)}"))
        self.signature, self.containers = (Bound, (), *parts, *given), inputs.containers[: specialisation.given[1]]
        self.leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs.leaves[: specialisation.given[0]]]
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
            if counts_prints(leaf):
                continue
            if index in self._specialisation.trace.written or fingerprint(leaf) != before:
                return False
        return True

    def __call__(self, *given: Any) -> Any:
        if self._reverse and len(given) != 1:
            raise TypeError("a pullback takes one argument: the cotangent")
        seeds = list(_leaves(self._structure, *((given[0], "cotangent") if self._reverse else (given, "tangents"))))
        make_image = self._specialisation.trace.make_image
        assert make_image is not None
        image = self._specialisation.second([*self._residuals, *seeds])
        return make_image(self.tie.checked_image(image, seeds) if self.tie else image, Inputs())
