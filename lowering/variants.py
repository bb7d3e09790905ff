"""Choosing between the C library's `exp`, `sin` and so on, and their vectorisable variants.

Note [One value]. The two may differ in the last bits. If a program used both, `log(x) - log(x.min())` could be
negative. So each function has one implementation throughout a program, with its routines and its pullback.
For the same reason `egraph/folding.py` leaves a function of constants alone if the kernel also computes that function.
"""

from __future__ import annotations

from collections.abc import Iterable

from satgrad.runtime.library import vector_calls, vector_math
from satgrad.terms.analysis.recurrences import Recurrences
from satgrad.terms.analysis.reductions import reorderable_additions
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import live_nodes

_OFFERED = (*vector_math.__all__, *vector_calls.__all__)
VARIANTS = {f"numpy.{name.removeprefix('vector_')}": name for name in _OFFERED if name.startswith("vector_")}
# The primitives that need only float32, and have a variant of their own name. Any kernel but an exact one calls that.
IN_SINGLE = frozenset(name for name in _OFFERED if name.endswith("_single"))
_FASTER_IN_ANY_LOOP = ("numpy.exp", "numpy.log", "numpy.tanh")  # Even where each iteration waits for the one before.


def _host(node: Node, primitives: Primitives) -> str | None:
    """The node's host function, if that has a variant."""
    host = primitives[node.op].host if node.op in primitives and node.op not in IN_SINGLE else None
    return host if host in VARIANTS else None


def has_variants(function: Function, primitives: Primitives) -> bool:
    return any(_host(node, primitives) for node in live_nodes(function.result))


def vectorised_hosts(functions: Iterable[Function], primitives: Primitives) -> frozenset[str]:
    """The host functions whose variants these functions should call. The most deeply nested use of each decides."""
    deepest: dict[str, tuple[int, bool]] = {}
    for function in (function for function in functions if has_variants(function, primitives)):
        schedule = Schedule(function.result)
        recurrences = Recurrences(schedule, reorderable_additions(schedule), schedule.regions)
        for node in schedule.nodes:
            if (host := _host(node, primitives)) and (home := schedule.home[node]).loop_depth:
                use = home.loop_depth, host in _FASTER_IN_ANY_LOOP or not recurrences.is_serial(home)
                deepest[host] = max(use, deepest.get(host, use))
    return frozenset(host for host, (_, gains) in deepest.items() if gains)
