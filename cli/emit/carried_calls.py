# mypy: allow-untyped-decorators
"""How a standalone module calls its kernel and checks its ties. See Note [Modules under Numba]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
from numba import types
from numba.extending import overload

from satgrad.cli.emit.generated import FAULTS, kernel, probe_kernel, probe_workspace, workspace
from satgrad.driver.ties.probing import with_limits
from satgrad.runtime.ties.neighbourhood import surveyed

IDLE: list[Any] = []  # Workspaces that no call is using.


def fail(fault: Any) -> None:
    make_error, note = FAULTS[int(fault[0])]
    error = make_error(fault.tolist())
    if note:
        error.add_note(note)
    raise error


def run_kernel(arguments: tuple[Any, ...]) -> Any:
    """Raise what the original would, or give the results. Tapes wait in `IDLE` for the next call."""
    try:
        fault, *tapes = IDLE.pop()
    except IndexError:
        fault, *tapes = workspace()
    results = kernel(*arguments, fault, *tapes)
    if results is None:
        fail(fault)
    count = len(results) - len(tapes)
    IDLE.append((fault, *results[count:]))
    return results[:count]


@overload(fail, strict=False)
def fail_in_numba(fault: Any) -> Any:
    def call(fault: Any) -> None:
        with numba.objmode():
            fail(fault)

    return call


@overload(run_kernel, strict=False)
def run_kernel_in_numba(arguments: Any) -> Any:
    count = 1 - len(workspace()) or None

    def run(arguments: Any) -> Any:
        space = workspace()
        results = kernel(*arguments, *space)
        if results is None:
            fail(space[0])
        return tuple(results)[:count]  # Numba cannot slice what may be None.

    return run


def run_with_routines(arguments: tuple[Any, ...]) -> Any:
    return run_kernel(arguments)


@overload(run_with_routines, strict=False)
def run_with_routines_in_numba(arguments: Any) -> Any:
    """Numba cannot load a mutual recursion from its cache, so it is left to Python to call such a kernel."""
    fault, *tapes = map(numba.typeof, workspace())
    kernel.compile(signature := (*arguments, fault, *tapes))
    if ".numba.unresolved$" not in kernel.inspect_llvm(signature):
        return lambda arguments: run_kernel(arguments)
    returned = kernel.overloads[signature].signature.return_type.type
    kind = types.Tuple(returned.types[: len(returned) - len(tapes)])

    def run(arguments: Any) -> Any:
        with numba.objmode(results=kind):
            results = run_kernel(arguments)
        return results

    return run


def probe_near(point: Sequence[Any], count: int, *settings: float) -> Any:
    """All that the probe gives, and the counters that follow its `count` results. It is None if the program fails."""
    fault, *tapes = probe_workspace()
    found = probe_kernel(*point, *settings, fault, *tapes)
    return found and (found, found[count : len(found) - len(tapes)])


def surroundings(results: Any, point: Sequence[Any], traits: tuple[float, bool]) -> Any:
    """A kernel's last result counts its ties. This is None if they cannot have spoilt a derivative."""

    def survey(*settings: float) -> Any:
        return (found := probe_near(point, len(results) - 1, *settings)) and found[1]

    return results[-1] and surveyed(results[-1], survey, *traits)


def check_ties(results: Any, point: Sequence[Any], traits: tuple[float, bool], places: Sequence[int]) -> Any:
    """The results without their count of ties, and with the limit of each derivative at `places` that one spoilt."""
    if around := places and surroundings(results, point, traits):
        return with_limits(results[:-1], places, around, lambda *x: probe_near(point, len(results) - 1, *x))
    return results[:-1]


@overload(check_ties, strict=False)
def check_ties_in_numba(results: Any, point: Any, traits: Any, places: Any) -> Any:
    kind = types.Tuple(results.types[:-1])

    def check(results: Any, point: Any, traits: Any, places: Any) -> Any:
        if not results[-1]:
            return results[:-1]
        with numba.objmode(checked=kind):
            checked = check_ties(results, point, traits, places)
        return checked

    return check


def refuse_ties(results: Any, point: Sequence[Any], traits: tuple[float, bool]) -> Any:
    """The results without their count of ties, for a program that has gone on to compute with its derivatives."""
    if surroundings(results, point, traits):
        raise FloatingPointError("a derivative within the function is at a tie, which only satgrad itself can check")
    return results[:-1]


@overload(refuse_ties, strict=False)
def refuse_ties_in_numba(results: Any, point: Any, traits: Any) -> Any:
    def refuse(results: Any, point: Any, traits: Any) -> Any:
        if results[-1]:
            with numba.objmode():
                refuse_ties(results, point, traits)
        return results[:-1]

    return refuse
