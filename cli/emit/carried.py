"""The helpers by which a standalone module checks its arguments and calls its kernel.

satgrad never runs these itself. `support.py` copies the source of those that a module uses, with all that they import.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.driver.ties.probing import with_limits
from satgrad.runtime.ties.neighbourhood import surveyed


def as_float(value: Any, name: str) -> float:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def as_int(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    return int(np.int64(operator.index(value)))


def as_bool(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a bool, not {type(value).__name__}")
    return bool(value)


def as_array(value: Any, dtype: Any, rank: int, name: str) -> Any:
    array = np.asarray(value)
    fits = np.can_cast(array.dtype, dtype, "same_kind") or not array.size
    if array.dtype != dtype and array.dtype.kind in "iu" and np.dtype(dtype).kind in "iu":
        fits = np.array_equal(array.astype(dtype), array)
    if array.ndim != rank or not fits:
        wanted, found = f"{rank}-D array of {np.dtype(dtype)}", f"{array.ndim}-D array of {array.dtype}"
        raise TypeError(f"{name} must be a {wanted}, not a {found}")
    return np.require(array, dtype, ["C", "A", "W"])


def require_as_compiled(found: Any, compiled: Any, name: str) -> None:
    if np.shape(found) != np.shape(compiled) or found != compiled:
        raise ValueError(f"this module was generated for {name} = {compiled!r}, not {found!r}")


def require_apart(written: Sequence[int], arrays: Sequence[Any]) -> None:
    for index in written:
        if any(k != index and np.shares_memory(arrays[index], other) for k, other in enumerate(arrays)):
            raise ValueError("the function writes into an array that overlaps another input; pass a copy")


def write_back(target: Any, final: Any) -> None:
    if isinstance(target, list):
        target[:] = final.tolist()
    elif final is not target and (target.flags.writeable or not np.array_equal(final, target, equal_nan=True)):
        target[...] = final


def run_kernel(kernel: Any, workspace: Callable[[], Any], idle: list[Any], faults: Any, *arguments: Any) -> Any:
    """Raise what the original would, or give the results. Tapes wait in `idle` for the next call."""
    try:
        fault, *tapes = idle.pop()
    except IndexError:
        fault, *tapes = workspace()
    results = kernel(*arguments, fault, *tapes)
    if results is None:
        make_error, note = faults[int(fault[0])]
        error = make_error(fault.tolist())
        if note:
            error.add_note(note)
        raise error
    count = len(results) - len(tapes)
    idle.append((fault, *results[count:]))
    return results[:count]


def check_ties(results: Any, point: Sequence[Any], probe: Any, workspace: Any, places: Any, *traits: Any) -> Any:
    """A kernel's last result counts its ties. At those, the derivatives at `places` are checked by the probe.

    There are no places if the program has gone on to compute with its derivatives. `traits` are for `surveyed`.
    """
    *results, ties = results

    def sample(*settings: float) -> Any:
        fault, *tapes = workspace()
        found = probe(*point, *settings, fault, *tapes)
        return found and (found, found[len(results) : len(found) - len(tapes)])

    around = surveyed(ties, lambda *settings: (found := sample(*settings)) and found[1], *traits) if ties else None
    if around and places is None:
        raise FloatingPointError("a derivative within the function is at a tie, which only satgrad itself can check")
    return with_limits(results, places, around, sample) if around and places else results
