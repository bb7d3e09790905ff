"""The module that holds a kernel.

`kernel(*arguments, *workspace())` gives the leaves of the result and then its tapes, for the next call
to reuse. If a check fails it gives None, with the check's number and values in `workspace[0]`.
"""

from __future__ import annotations

import builtins
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from satgrad.lowering.body import Body, indented
from satgrad.lowering.expressions import Text, placeholder
from satgrad.lowering.matrices import with_routines
from satgrad.lowering.threads import ThreadedBody, Verdict, has_effects
from satgrad.lowering.variants import has_variants, vectorised_hosts
from satgrad.passes.loops.blocks import in_blocks
from satgrad.passes.loops.columns import by_columns
from satgrad.passes.loops.conditional_sums import totals_through_branches
from satgrad.passes.loops.extremum_search import skim
from satgrad.passes.loops.fills import skip_fills
from satgrad.passes.loops.gathers import ascend, gather
from satgrad.passes.loops.recycling import recycle
from satgrad.passes.order import Pass, once, restructure, short_loops_and_small_arrays
from satgrad.runtime.library import intrinsics, linalg, special, spectra, vector_calls, vector_math
from satgrad.runtime.system import chunks
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, owned
from satgrad.terms.hosts import FROM_SCIPY
from satgrad.terms.names import Names
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support import limits
from satgrad.terms.support.errors import TapeFaults
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import EFFECT

# The functions that a kernel may call, by their module.
_SUPPORTING = chunks, intrinsics, linalg, special, spectra, vector_calls, vector_math
SUPPORT = {module.__name__: module.__all__ for module in _SUPPORTING}
_RESERVED = ("np", "numba", "kernel", "workspace", "fault", *dir(builtins), *(n for s in SUPPORT.values() for n in s))
_RESERVED += ("from_scipy", *(f"scipy_{name}" for name in FROM_SCIPY))


def lower(
    function: Function,
    names: Sequence[str],
    written: Mapping[int, int],
    routines: Mapping[Callee, Function],
    primitives: Primitives,
    exact: bool,
    tape_faults: TapeFaults,
    verdicts: list[Verdict] | None = None,
    optimize: bool = True,
    program: Sequence[Function] = (),
) -> str:
    """Source for a function of leaves, and for the bodies of those that it still calls.

    `written` maps each parameter that it may change to a leaf of its result. Given a list for `verdicts`, it puts
    loops on threads, and notes there what became of each. If the function is one of several kernels that work together,
    `program` has them all, with their routines: see Note [One value].
    """
    fresh = Names(_RESERVED)
    called = {callee: fresh.fresh(body.name) for callee, body in routines.items()}
    lowering = _Lowering(called, primitives, exact, tape_faults, optimize)
    bodies = {callee: lowering.arranged(body, {}, owned(callee)) for callee, body in routines.items()}
    function = lowering.arranged(function, written, None, for_threads=verdicts is not None)
    if not exact:
        whole = (lowering.arranged(each, {}, None) for each in program if has_variants(each, primitives))
        lowering.vectorised = vectorised_hosts(whole if program else [function, *bodies.values()], primitives)
    texts = [lowering.routine(callee, body) for callee, body in bodies.items()]
    make_body: Callable[..., Body] = Body
    if verdicts is not None:
        calls_have_effects = any(has_effects(live_nodes(body.result)) for body in routines.values())
        make_body = functools.partial(ThreadedBody, verdicts=verdicts, calls_have_effects=calls_have_effects)
    kernel, tapes = lowering.function("kernel", function, names, written, None, make_body)
    text = "\n\n".join([*texts, kernel])

    used = set(re.findall(r"(?<![\w.])(\w+)\(", text))
    imports = [
        f"from {module} import {', '.join(wanted)}\n"
        for module, offered in SUPPORT.items()
        if (wanted := [name for name in offered if name in used])
    ]
    links = [f'scipy_{name} = from_scipy("{name}")\n' for name in FROM_SCIPY if f"scipy_{name}" in used]
    imports += ["from satgrad.runtime.library.special import from_scipy\n\n", *links] if links else []
    arrays = [f"np.full({lowering.fault_size}, -1.0)", *(placeholder(tape.type) for tape in tapes)]
    return (
        f"import numba\nimport numpy as np\n{''.join(imports)}\n\n"
        f"def workspace():\n    return [{', '.join(arrays)}]\n\n\n{text}"
    )


class _Lowering:
    def __init__(
        self,
        routines: Mapping[Callee, str],
        primitives: Primitives,
        exact: bool,
        tape_faults: TapeFaults,
        optimize: bool,
    ) -> None:
        self.routines, self.primitives = routines, primitives
        self.exact, self.tape_faults, self.optimize = exact, tape_faults, optimize
        self.fault_size, self.vectorised = 1, frozenset[str]()

    def arranged(
        self, function: Function, written: Mapping[int, int], handed: Collection[int] | None, for_threads: bool = False
    ) -> Function:
        """The function after the passes over its loops."""
        function = with_routines(function, Builder(self.primitives))
        # What a failed kernel has written can be seen.
        may_run_ahead = not written and handed is None
        blocks = once(functools.partial(in_blocks, for_threads=for_threads))
        reordering: list[Pass] = [] if self.exact else [ascend, *[blocks] * may_run_ahead, gather]
        columns = functools.partial(by_columns, may_delay_writes=not written and not handed)
        early = short_loops_and_small_arrays, totals_through_branches
        passes: list[Pass] = [*early, columns, *reordering, skim, skip_fills, recycle]
        return restructure(function, self.primitives, *passes) if self.optimize else function

    def routine(self, callee: Callee, body: Function) -> str:
        named = {node.place.parameter: node.name for node in live_nodes(body.result) if node.op == "parameter"}
        names = [named.get(index) or "argument" for index in range(len(body.parameters))]
        return self.function(self.routines[callee], body, names, {}, owned(callee))[0]

    def function(
        self,
        name: str,
        function: Function,
        names: Sequence[str],
        written: Mapping[int, int],
        handed: Collection[int] | None,
        make_body: Callable[..., Body] = Body,
    ) -> tuple[str, list[Node]]:
        build = Builder(self.primitives)
        result = Copier(build).function(function).result
        results = _leaves(result)
        parameters = [build.parameter(Place(index), type) for index, type in enumerate(function.parameters)]
        changed = {parameters[index]: leaf for index, leaf in written.items()}
        given = None if handed is None else [parameters[index] for index in handed]

        fresh = Names((*_RESERVED, *self.routines.values()))
        signature = {
            p: Text(fresh.fresh(hint)) for p, hint in zip(parameters, names, strict=True) if p.type is not EFFECT
        }
        body = make_body(
            result, results, changed, build, fresh, self.exact, self.vectorised, self.routines, self.tape_faults, given
        )
        body.texts.update(signature)
        for region in body.schedule.regions:
            limits.check_nesting(region.loop_depth, region.depth, region.position)
        checks = (node for node in body.schedule.nodes if node.op == "require")
        self.fault_size = max([self.fault_size, *(len(node.args) - 2 for node in checks)])

        listed = ", ".join(map(str, [*signature.values(), "fault", *(body.texts[tape] for tape in body.tapes)]))
        # Python never calls a routine, so Numba need not build the wrappers for that.
        flags = "nogil=True" if handed is None else "no_cpython_wrapper=True, no_cfunc_wrapper=True"
        header = [f'@numba.njit(error_model="numpy", {flags})', f"def {name}({listed}):"]
        return "\n".join([*header, *indented(body.lines()), ""]), body.tapes


def _leaves(node: Node) -> list[Node]:
    if node.op == "tuple":
        return [leaf for item in node.args for leaf in _leaves(item)]
    return [] if node.type is EFFECT else [node]
