"""The tangents of `jvp` and the cotangent of `vjp`. Each is all ones unless it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from satgrad.cli.arguments import Argument
from satgrad.cli.call import Call
from satgrad.cli.conversion import converted
from satgrad.cli.data import Archive, by_name, read_data
from satgrad.cli.errors import UsageError
from satgrad.cli.kinds import Numeric, example_of
from satgrad.frontend.boundary.trees import children, is_real
from satgrad.terms.types import BOOL, INT, Buffer, Type

_ONES = object()


def tangents(primals: Sequence[Argument], text: str | None) -> list[Any]:
    names = [primal.name for primal in primals]
    if text is None:
        return [_like(primal.value, _ONES, primal.name) for primal in primals]
    data = read_data(text, "--tangent")
    given = by_name(data, names, "--tangent")
    if not given or (not isinstance(data, dict) and len(given) < len(names)):
        raise UsageError(f"--tangent needs an entry for each of {', '.join(names)}; null is zero")
    return [_like(primal.value, given.get(primal.name), f"--tangent {primal.name}") for primal in primals]


def cotangent(primal: Call, text: str | None, can_run: bool) -> Any:
    data = _ONES if text is None else read_data(text, "--cotangent")
    value = primal.run() if can_run else _example_result(primal)
    if isinstance(data, Archive) and not isinstance(value, dict):
        arrays = list(data.values())
        data = arrays[0] if len(arrays) == 1 and is_real(value) else arrays
    return _like(value, data, "--cotangent")


def _example_result(call: Call) -> Any:
    specialisation, inputs = call.specialise()
    leaves = specialisation.trace.function.result.args[1].args
    return specialisation.trace.make_result(tuple(example_of(_kind(leaf.type)) for leaf in leaves), inputs)


def _kind(of: Type) -> Numeric:
    element, rank = (of.element, of.rank) if isinstance(of, Buffer) else (of, 0)
    return Numeric(int if element is INT else bool if element is BOOL else float, rank)


def _like(primal: Any, data: Any, name: str) -> Any:
    """The data in the structure of a primal, with None where that has no derivative. Null is zero."""
    is_uniform = data is None or data is _ONES
    if (parts := children(primal)) is not None:
        given = dict.fromkeys(parts, data) if is_uniform else children(data)
        if given is None or given.keys() != parts.keys():
            raise UsageError(f"{name} must have the entries {list(parts)}")
        items = {key: _like(part, given[key], f"{name}[{key!r}]") for key, part in parts.items()}
        return tuple(items.values()) if isinstance(primal, tuple | list) else items
    if not is_real(primal):
        return None
    shape = np.shape(primal)
    seed = converted(np.full(shape, data is _ONES) if is_uniform else data, Numeric(float, len(shape)), name)
    if np.shape(seed) != shape:
        raise UsageError(f"{name} has shape {np.shape(seed)}, but must have shape {shape}")
    return seed
