"""Arrays and objects that reach one call more than once.

Most programs cannot tell these from equal copies, so a trace first takes every input to be distinct. If the program
writes into a repeated input or asks `is`, it is traced again with the repeats merged, and that kernel serves only calls
with the same repeats.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.context import Described
from satgrad.terms.support.errors import Position, UnsupportedError


class Repeats(NamedTuple):
    """For each input that is an earlier one, the place of the first."""

    arrays: dict[int, int]
    containers: dict[int, int]


def repeats_in(inputs: Described | Inputs) -> Repeats:
    return Repeats(same_arrays(inputs.leaves), _firsts(map(id, inputs.containers)))


def same_arrays(leaves: Sequence[Any]) -> dict[int, int]:
    return _firsts(_geometry(leaf) if isinstance(leaf, np.ndarray) else k for k, leaf in enumerate(leaves))


def _firsts(keys: Iterable[Hashable]) -> dict[int, int]:
    firsts: dict[Hashable, int] = {}
    return {k: firsts[key] for k, key in enumerate(keys) if firsts.setdefault(key, k) != k}


def is_among(leaf: Any, arrays: Sequence[Any]) -> bool:
    return isinstance(leaf, np.ndarray) and _geometry(leaf) in map(_geometry, arrays)


def _geometry(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def do_matter(
    inputs: Described | Inputs, written: Collection[int], minds_identity: bool, position: Position | None
) -> bool:
    """Whether the inputs have repeats that matter to a program that writes these leaves."""
    leaves, is_repeated = inputs.leaves, False
    for index in written:
        array = leaves[index]
        for k, other in enumerate(leaves):
            if k != index and isinstance(other, np.ndarray) and (other is array or _overlap(array, other)):
                if _geometry(other) != _geometry(array):
                    cause = "the function writes into an array that partly overlaps another of its inputs"
                    raise UnsupportedError(cause, "pass the whole array and slice it inside, or pass a copy", position)
                is_repeated = True
    return is_repeated or (minds_identity and len(set(map(id, inputs.containers))) < len(inputs.containers))


def _overlap(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))
