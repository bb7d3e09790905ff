"""The kernel of a compiled function, for Numba's code to call.

Both `callers.py` and the C functions of `reabstract` build on this. Such callers get the safe kernel, since they cannot
fall back from a speculative one, and they keep copies of the captures and globals, which they have no way to pass.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from satgrad.driver.specialisation import Specialisation
from satgrad.driver.ties.probing import CheckedKernel, checking_ties
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.streams import counts_calls
from satgrad.frontend.externs.journal import Journal
from satgrad.frontend.externs.session import Session
from satgrad.frontend.trace import Trace
from satgrad.runtime.from_numba import numba_function
from satgrad.runtime.kernel import Kernel
from satgrad.runtime.leaves import Leaf
from satgrad.runtime.numba.python_calls import in_python
from satgrad.terms.addresses import address_of
from satgrad.terms.support.generated import generated


def frozen_leaves(
    traced: Trace, leaves: Sequence[Any], containers: Sequence[Any]
) -> tuple[list[str], list[Any], dict[str, Any]]:
    """For Numba's code to keep copies of a call's leaves: the text of each, its copy, and the names that texts use."""
    copies = [np.array(leaf, order="C") if np.ndim(leaf) else leaf for leaf in leaves]
    known: dict[str, Any] = {f"k{index}": copy for index, copy in enumerate(copies)}
    texts = list(known)
    if (desk := traced.desk) and traced.needs_session:

        def begin() -> int:
            """Such a caller cannot say when its call ends, so a session lasts until the next one begins."""
            fresh = Inputs()
            fresh.leaves, fresh.containers = list(leaves), list(containers)
            desk.local.session = Session(desk, Journal(), fresh)
            return address_of(desk)

        known["begin_session"] = ctypes.CFUNCTYPE(ctypes.c_int64)(begin)
        for index, leaf in enumerate(leaves):
            if counts_calls(leaf):
                texts[index], copies[index] = f"np.zeros({len(leaf)}, np.int64)", np.zeros(len(leaf), np.int64)
            elif type(leaf) is int and leaf == address_of(desk):
                texts[index] = "begin_session()"
    return texts, copies, known


def numba_kernel(found: Specialisation, forms: Sequence[Leaf], may_raise: bool = True) -> tuple[Kernel, Any]:
    """The kernel, and its `numba_function`. At a tie, that function calls Python to have its derivatives checked."""
    kernel = found.kernel(0, may_speculate=False)
    code = kernel.machine_code(tuple(forms))
    run, checked = numba_function(code, may_raise), checking_ties(kernel, found.pipeline)
    if not isinstance(checked, CheckedKernel):
        return kernel, run
    scalars = [place for place, leaf in enumerate(code.results) if not leaf.rank]

    def correct(point: tuple[Any, ...], results: tuple[Any, ...], numbers: tuple[Any, ...]) -> None:
        for place, leaf in enumerate(checked.checked(results, point, may_raise=False)):
            target = numbers[scalars.index(place)] if place in scalars else results[place]
            target[...] = np.reshape(leaf, target.shape)

    names = [f"a{index}" for index in range(len(forms))]
    point = "".join(f"{name}{'.copy()' * (index in found.trace.written)}, " for index, name in enumerate(names))
    corrected = [f"results[{place}]" for place in range(len(code.results))]
    for rank, place in enumerate(scalars):
        corrected[place] = f"numbers[{rank}][0]"
    lines = [
        f"point = ({point})",
        f"status, frame, results = run({', '.join(names)})",
        "if status or not results[-1]:",
        "    return status, frame, results",
        f"numbers = ({''.join(f'np.array([results[{place}]]), ' for place in scalars)})",
        "correct(point, results, numbers)",
        f"return status, frame, ({', '.join(corrected)},)",
    ]
    known = {"np": np, "run": run, "correct": in_python(correct)}
    return kernel, numba.njit(generated("run_and_check", names, lines, known))
