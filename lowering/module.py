"""The entry to lowering: the source of a Python module that holds one kernel and the routines that it calls.

`kernel(*arguments, *workspace())` gives the leaves of the result and then its tapes, which a later call may reuse. If a
check fails it gives None, with the check's number and values in `workspace[0]`. Numba's code can make the same call.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from satgrad.lowering.array_operations import without_array_operations
from satgrad.lowering.body import Body, Module
from satgrad.lowering.expressions import placeholder, tuple_display
from satgrad.lowering.threads import ThreadedBody, Verdict
from satgrad.lowering.variants import IN_SINGLE, has_variants, vectorised_hosts
from satgrad.passes.defences import without_trust
from satgrad.passes.order import Freedom, Passes, Stage
from satgrad.passes.storage import Singles, with_storage
from satgrad.runtime.library import (
    bands,
    bessel,
    callbacks,
    definite,
    incomplete_beta,
    intrinsics,
    inverses,
    least_squares,
    linalg,
    products,
    reflections,
    special,
    spectra,
    stacks,
    ufuncs,
    vector_calls,
    vector_math,
)
from satgrad.runtime.system import chunks
from satgrad.terms.callees import Callee, owned
from satgrad.terms.names import Names
from satgrad.terms.program import Function
from satgrad.terms.support.errors import TapeFaults
from satgrad.terms.traverse import has_effects, live_nodes

# The functions that a kernel may call, by their module.
_SUPPORTING = bessel, callbacks, chunks, incomplete_beta, intrinsics, special, ufuncs, vector_calls, vector_math
_ON_ARRAYS = bands, definite, inverses, least_squares, linalg, products, reflections, spectra, stacks
SUPPORT = {module.__name__: module.__all__ for module in (*_SUPPORTING, *_ON_ARRAYS)}
_RESERVED = ("np", "numba", "kernel", "workspace", "fault", *dir(builtins), *(n for s in SUPPORT.values() for n in s))
_RESERVED += ("from_scipy",)


class Style(NamedTuple):
    """How a module is written, so that its functions can join those of another in one file."""

    prefix: str = ""  # Before `kernel` and `workspace`.
    routine_prefix: str = ""
    vectorised: Collection[str] | None = None  # The host functions whose variants are called. None leaves the choice.


ALONE = Style()


def lower(
    function: Function,
    names: list[str],
    written: Mapping[int, int],
    routines: Mapping[Callee, Function],
    passes: Passes,
    tape_faults: TapeFaults,
    verdicts: list[Verdict] | None = None,
    program: Sequence[Function] = (),
    style: Style = ALONE,
    singles: Singles | None = None,
) -> str:
    """Source for a function of leaves, and for the bodies of those that it still calls.

    `written` maps each parameter that it may change to a leaf of its result. Given a list for `verdicts`, it puts
    loops on threads, and notes there what became of each. If the function is one of several kernels that work together,
    `program` has them all, with their routines: see Note [One value]. Only with `singles` does it keep any array in
    float32.
    """
    kernel_name, workspace_name = f"{style.prefix}kernel", f"{style.prefix}workspace"
    primitives = passes.primitives
    hosts = ((primitive.host or "").rpartition(".") for primitive in primitives.values())
    of_scipy = {f"scipy_{name}": name for library, _, name in hosts if library == "scipy.special"}
    reserved = *_RESERVED, *of_scipy
    fresh = Names([*reserved, kernel_name, workspace_name]).fresh

    def arranged(function: Function, freedom: Freedom, singles: Singles | None = None) -> Function:
        function = without_array_operations(function, primitives, freedom.for_threads)
        function = passes.run(Stage.LOWERING, function, freedom)
        function = with_storage(function, primitives, singles if "float32 storage" in passes else None)
        return without_trust(function, primitives) if passes.defensive else function

    bodies = {callee: arranged(body, Freedom(may_delay_writes=not owned(callee))) for callee, body in routines.items()}
    # What a failed kernel has written into its arguments can be seen.
    function = arranged(function, Freedom(not written, not written, for_threads=verdicts is not None), singles)
    parts = (arranged(each, Freedom(True, True)) for each in program if has_variants(each, primitives))
    whole = parts if program else [function, *bodies.values()]
    if (vectorised := style.vectorised) is None:
        vectorised = () if passes.exact else vectorised_hosts(whole, primitives)
    vectorised = {*vectorised, *(() if passes.exact else IN_SINGLE)}
    called = {callee: fresh(style.routine_prefix + body.name) for callee, body in routines.items()}
    module = Module(
        primitives, passes.exact, vectorised, called, tape_faults, (*reserved, *called.values()), passes.defensive
    )

    printers = {called[c]: Body(module, body, _parameter_names(body), {}, c) for c, body in bodies.items()}
    if verdicts is None:
        kernel = Body(module, function, names, written, None)
    else:
        effects = any(has_effects(live_nodes(body.result)) for body in routines.values())
        kernel = ThreadedBody(module, function, names, written, None, verdicts=verdicts, calls_have_effects=effects)
    printers[kernel_name] = kernel
    kernel.take_either_dtype(singles.parameters if singles else ())
    text = "\n\n".join(body.definition(name) for name, body in printers.items())

    used = set(re.findall(r"(?<![\w.])(\w+)\(", text))
    imports = [
        f"from {module} import {', '.join(wanted)}\n"
        for module, offered in SUPPORT.items()
        if (wanted := [name for name in offered if name in used])
    ]
    links = [f'{link} = from_scipy("{name}")\n' for link, name in of_scipy.items() if link in used]
    imports += ["from satgrad.runtime.library.scipy_ufuncs import from_scipy\n\n", *links] if links else []
    fault_size = max(body.checks.most_numbers for body in printers.values())
    arrays = [f"np.full({fault_size}, -1.0)", *(placeholder(tape.type) for tape in kernel.tapes)]
    return (
        f"import numba\nimport numpy as np\n{''.join(imports)}\n\n"
        f"@numba.extending.register_jitable\ndef {workspace_name}():\n    return {tuple_display(arrays)}\n\n\n{text}"
    )


def _parameter_names(body: Function) -> list[str]:
    named = {node.place.parameter: node.name for node in live_nodes(body.result) if node.op == "parameter"}
    return [named.get(index) or "argument" for index in range(len(body.parameters))]
