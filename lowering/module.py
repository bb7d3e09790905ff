"""The module that holds a kernel.

`kernel(*arguments, *workspace())` gives the leaves of the result and then its tapes, for the next call
to reuse. If a check fails it gives None, with the check's number and values in `workspace[0]`.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping, Sequence

from satgrad.lowering.body import Body, indented
from satgrad.lowering.expressions import DTYPES, Text
from satgrad.lowering.gathers import reorder_loops
from satgrad.terms.builder import Builder
from satgrad.terms.errors import LimitError
from satgrad.terms.names import Names
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import Copier
from satgrad.terms.types import EFFECT, Buffer

# The functions that a kernel may call, by their module in `satgrad.runtime`.
SUPPORT = {
    "intrinsics": (
        *("accumulate", "grown", "in_range", "integer_power", "library_power", "product_fits", "select"),
        *("sum_fits", "truncate", "unsigned", "within", "wrap"),
    ),
    "special": ("binary_exponent", "cbrt", "erf", "erfc", "gamma", "ldexp", "lgamma", "polygamma"),
    "vector_math": ("vector_exp", "vector_log", "vector_tanh"),
}
_RESERVED = ("np", "numba", "kernel", "workspace", "fault", *dir(builtins), *(n for s in SUPPORT.values() for n in s))
# Python's own limits on the nesting of source text.
_DEEPEST_BLOCK, _DEEPEST_LOOP = 95, 19


def lower(
    function: Function, names: Sequence[str], written: Mapping[int, int], primitives: Primitives, exact: bool
) -> str:
    """Source for a flat function. `written` maps each parameter that it may change to a leaf of its result."""
    if not exact:
        function = Copier(scratch := Builder(primitives)).function(function)
        reorder_loops(function.result, scratch)
    build = Builder(primitives)
    result = Copier(build).function(function).result
    results = _leaves(result)
    parameters = [build.parameter(Place(index), type) for index, type in enumerate(function.parameters)]
    changed = {parameters[index]: leaf for index, leaf in written.items()}

    fresh = Names(_RESERVED)
    signature = [fresh.fresh(name) for name in names]
    body = Body(result, results, changed, build, fresh, exact)
    body.texts.update(zip(parameters, map(Text, signature), strict=True))
    for region in body.schedule.regions:
        if region.depth > _DEEPEST_BLOCK or region.loop_depth > _DEEPEST_LOOP:
            cause = f"more than {_DEEPEST_LOOP} loops or {_DEEPEST_BLOCK} branches are nested here, helpers included"
            raise LimitError(cause, "nest them less deeply", region.position)

    signature += ["fault", *(body.texts[tape].code for tape in body.tapes)]
    statements = "\n".join(indented(body.lines()))
    numbers = max((len(node.args) - 2 for node in body.schedule.nodes if node.op == "require"), default=1)
    tapes = [f"np.empty(0, {DTYPES[tape.type.element]})" for tape in body.tapes if isinstance(tape.type, Buffer)]
    called = set(re.findall(r"(?<![\w.])(\w+)\(", statements))
    imports = [
        f"from satgrad.runtime.{module} import {', '.join(used)}\n"
        for module, offered in SUPPORT.items()
        if (used := [name for name in offered if name in called])
    ]
    return (
        f"import numba\nimport numpy as np\n{''.join(imports)}\n\n"
        f"def workspace():\n    return [{', '.join([f'np.zeros({numbers})', *tapes])}]\n\n\n"
        f'@numba.njit(error_model="numpy", nogil=True)\ndef kernel({", ".join(signature)}):\n{statements}\n'
    )


def _leaves(node: Node) -> list[Node]:
    if node.op == "tuple":
        return [leaf for item in node.args for leaf in _leaves(item)]
    return [] if node.type is EFFECT else [node]
