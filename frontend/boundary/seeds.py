"""A tangent that Python holds, as the leaves that a kernel takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from satgrad.frontend.boundary.trees import children


def flattened(structure: Any, given: Any, path: str, is_lenient: bool = False) -> Iterator[Any]:
    """The kernel's arguments for a given tangent, checked against its type. None stands for zero.

    If `is_lenient`, what is given where there is no tangent is passed over.
    """
    if isinstance(structure, dict):
        parts = dict.fromkeys(structure) if given is None else children(given)
        if parts is None or parts.keys() != structure.keys():
            raise TypeError(f"{path} must have the entries {list(structure)}")
        for key, part in structure.items():
            yield from flattened(part, parts[key], f"{path}[{key!r}]", is_lenient)
    elif structure is not None:
        given = [0.0 if item is None else item for item in given] if isinstance(given, list) else given
        array = np.asarray(np.zeros(structure) if given is None else given)
        array = array.astype(float, casting="same_kind", copy=False)
        if array.shape != structure:
            raise ValueError(f"{path} has shape {array.shape}, but must have shape {structure}")
        yield array if structure else float(array)
    elif given is not None and not is_lenient:
        raise TypeError(f"{path} must be None, since what it belongs to is not made of floats")
