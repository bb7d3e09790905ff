"""Walking and rebuilding the nested tuples, lists, dicts and objects that users pass and get back.

These are what JAX calls pytrees. Anything that is not such a container is a leaf, and is found by its path of keys.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from satgrad.frontend.boundary.inputs import attributes
from satgrad.frontend.boundary.outputs import assemble
from satgrad.frontend.core.provenance import is_plain_class
from satgrad.terms.support.registry import MATERIALIZATIONS

Path = tuple[Any, ...]


def children(value: Any) -> dict[Any, Any] | None:
    """The parts of a container by their keys, or None for a leaf."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if type(value) in MATERIALIZATIONS:
        return MATERIALIZATIONS[type(value)].split(value)
    return attributes(value) if is_plain_class(type(value)) else None


def with_children(example: Any, parts: Mapping[Any, Any]) -> Any:
    """A container of the example's class that holds these parts."""
    return assemble(type(example), None if isinstance(example, tuple | list) else list(parts), list(parts.values()))


def is_real(value: Any) -> bool:
    """Whether a leaf is a float or an array of floats, and so has a tangent."""
    return isinstance(value, float) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f")


def descendants(value: Any) -> Iterator[Any]:
    """The value itself, and every container and leaf within it."""
    yield value
    for part in (children(value) or {}).values():
        yield from descendants(part)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf of a structure, with its path."""
    if (parts := children(value)) is None:
        yield path, value
    for key, part in (parts or {}).items():
        yield from leaves(part, (*path, key))


def replaced(value: Any, new: Mapping[Path, Any], keeps_others: bool = True) -> Any:
    """A copy of a structure with the leaves at some paths replaced. The others are kept, or else become None."""
    if () in new or not new:
        return new.get((), value if keeps_others else None)
    parts, within = children(value) or {}, dict[Any, dict[Path, Any]]()
    for path, leaf in new.items():
        within.setdefault(path[0], {})[path[1:]] = leaf
    return with_children(value, {key: replaced(x, within.get(key, {}), keeps_others) for key, x in parts.items()})


def ordered_as(example: Any, value: Any, path: str) -> Any:
    """A value checked against an example's structure, with its keys in that order. `path` names it in errors."""
    wanted, given = (None, None) if callable(example) else (children(example), children(value))
    if wanted is None:
        if is_real(example) and value is not None and np.shape(value) != np.shape(example):
            raise ValueError(f"{path} must have the example's shape, {np.shape(example)}")
        return np.asarray(value, float)[()] if is_real(example) and value is not None else example
    if given is None or given.keys() != wanted.keys():
        raise TypeError(f"{path} must have the example's entries, {list(wanted)}")
    parts = {key: ordered_as(part, given[key], f"{path}[{key!r}]") for key, part in wanted.items()}
    return with_children(example, parts)
