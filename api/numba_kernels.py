"""The kernel of a compiled function, for Numba's code to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from satgrad.dispatch import Specialisation
from satgrad.probing import CheckedKernel, checking_ties
from satgrad.runtime.from_numba import numba_function
from satgrad.runtime.kernel import Kernel
from satgrad.runtime.llvm.entry import Leaf


def numba_kernel(found: Specialisation, forms: Sequence[Leaf], may_raise: bool = True) -> tuple[Kernel, Any]:
    """The kernel, and its `numba_function`. At a tie that goes back to Python, to have its derivatives checked."""
    kernel = found.kernel(0, may_be_hasty=False)
    code = kernel.machine_code(tuple(forms))
    run, checked = numba_function(code, may_raise), checking_ties(kernel, found.pipeline)
    if not isinstance(checked, CheckedKernel):
        return kernel, run
    reals = [place for place, leaf in enumerate(code.results) if leaf.dtype == "float64" and not leaf.rank]

    def correct(point: tuple[Any, ...], results: tuple[Any, ...], numbers: Any) -> None:
        for place, leaf in enumerate(checked.checked(results, point, may_raise=False)):
            if place in reals:
                numbers[reals.index(place)] = leaf
            elif leaf is not results[place]:
                results[place][...] = leaf

    @numba.njit  # type: ignore[untyped-decorator]
    def in_python(point: Any, results: Any, numbers: Any) -> None:
        with numba.objmode():
            correct(point, results, numbers)

    names = [f"a{index}" for index in range(len(forms))]
    point = "".join(f"{name}{'.copy()' * (index in found.trace.written)}, " for index, name in enumerate(names))
    corrected = (f"numbers[{reals.index(k)}]" if k in reals else f"results[{k}]" for k in range(len(code.results)))
    lines = [
        f"def run_and_check({', '.join(names)}):",
        f"point = ({point})",
        f"status, frame, results = run({', '.join(names)})",
        "if status or not results[-1]:",
        "    return status, frame, results",
        f"numbers = np.array([{', '.join(f'results[{place}]' for place in reals)}])",
        "in_python(point, results, numbers)",
        f"return status, frame, ({', '.join(corrected)},)",
    ]
    namespace: dict[str, Any] = {"np": np, "run": run, "in_python": in_python}
    exec("\n    ".join(lines), namespace)
    return kernel, numba.njit(namespace["run_and_check"])
