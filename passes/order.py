"""The ordered list of optional passes, and the loop that runs them.

A pass is a function of a `Schedule` and a `Builder`. It changes the scheduled program in place, mostly by `redirect`,
and returns whether the schedule is now out of date; or it builds a new program and returns that one's result. The
program is then tidied, and the pass runs again until it returns False. A pass that only reverses loops leaves the
schedule valid, so it always returns False. To add a pass, write such a function and give it a row in `_rows`.

A row without a function is a step that is taken elsewhere, such as in the driver or the e-graph. It is listed at the
point where it happens, so that the list shows the whole order.

Any row can be switched off by its name, in `SWITCHED_OFF`. `benchmarks/passes.py` measures what each is worth.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

from satgrad.passes.ad.joint_calls import join_calls
from satgrad.passes.ad.zero_factors import skip_zero_factors
from satgrad.passes.loops.argmax_recomputation import recompute_at_argmax
from satgrad.passes.loops.blocks import in_blocks
from satgrad.passes.loops.columns import by_columns
from satgrad.passes.loops.conditional_sums import totals_through_branches
from satgrad.passes.loops.extremum_search import search_in_stretches
from satgrad.passes.loops.fills import skip_copies, skip_fills
from satgrad.passes.loops.fission import split_off_sums
from satgrad.passes.loops.forwarding import drop_unread_writes, forward_rereads
from satgrad.passes.loops.fusion import fuse, fuse_adjoints
from satgrad.passes.loops.gathers import cut_for_threads, gather
from satgrad.passes.loops.jamming import jam
from satgrad.passes.loops.overwriting import privatise
from satgrad.passes.loops.recycling import recycle
from satgrad.passes.loops.reversal import ascend, follow_tapes
from satgrad.passes.loops.small_arrays import size_placeholders, split_small_arrays
from satgrad.passes.loops.unrolling import unroll
from satgrad.passes.tidy import tidy
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier, live_nodes


class Stage(Flag):
    """When a pass runs."""

    PRIMAL = auto()  # On a function that is about to be differentiated.
    GRADIENT = auto()  # On a gradient, as it comes from the e-graph.
    DIRECTION = auto()  # On a derivative along one direction, which is about to be given many.
    OPTIMISED = auto()  # After the last derivative and the identities, while the chain rule's products can be told.
    LOWERING = auto()  # After the last derivative, on a function whose source is about to be written.


class Freedom(NamedTuple):
    """What the callers of a function that is being lowered cannot observe, and how it will run."""

    may_delay_writes: bool = False  # No caller sees its arrays after a check has failed.
    may_run_ahead: bool = False  # It is a kernel that writes no argument, so it may work on past a failed check.
    for_threads: bool = False


class Pass(NamedTuple):
    """A row of the list. If it has no `change`, the code that takes the step first asks `name in passes`."""

    name: str
    stages: Stage = Stage(0)
    change: Callable[[Schedule, Builder], bool | Node] | None = None
    rounds: int = 8  # The most times that it runs. Use 1 for a pass that would transform its own output again.
    group: str = ""  # Neighbours in one group take turns, because each uncovers work for the others.
    inexact: bool = False  # It reorders sums or changes rounding, so `math="exact"` leaves it out.


def _rows(freedom: Freedom) -> list[Pass]:
    early, late = Stage.PRIMAL, Stage.LOWERING
    blocks = partial(in_blocks, may_run_ahead=freedom.may_run_ahead, for_threads=freedom.for_threads)
    return [
        Pass("seed scaling", inexact=True),
        Pass("small arrays", early | late, size_placeholders, group="scalars"),
        Pass("unrolling", early | late, unroll, group="scalars"),
        Pass("small arrays", early | late, split_small_arrays, group="scalars"),
        Pass("privatisation", early, privatise),
        Pass("fusion", early, fuse, rounds=12),
        Pass("forwarding", early, forward_rereads, rounds=1),
        Pass("argmax recomputation", early, recompute_at_argmax),
        Pass("conditional sums", early | late, totals_through_branches),
        Pass("forward mode", inexact=True),
        Pass("unrolling", Stage.DIRECTION, unroll, rounds=1),
        Pass("identities"),
        Pass("extraction"),
        Pass("sweep fusion", inexact=True),
        Pass("joint calls", Stage.GRADIENT, join_calls, inexact=True),
        Pass("folding"),
        Pass("zero factors", Stage.OPTIMISED, skip_zero_factors, rounds=1, inexact=True),
        Pass("speculation", inexact=True),
        Pass("plain lengths", inexact=True),
        Pass("unread writes", late, drop_unread_writes),
        Pass("columns", late, partial(by_columns, may_delay_writes=freedom.may_delay_writes)),
        Pass("ascending loops", late, ascend, inexact=True),
        Pass("blocks", late, blocks, rounds=1, inexact=True),
        Pass("fission", late, split_off_sums, rounds=1, inexact=True),
        Pass("gathers", late if freedom.for_threads else Stage(0), cut_for_threads, 1, "stretches", inexact=True),
        Pass("gathers", late, gather, inexact=True),
        Pass("tape order", late, follow_tapes, inexact=True),
        Pass("extremum search", late, search_in_stretches),
        Pass("fills", late, skip_fills),
        Pass("copies", late if freedom.may_run_ahead else Stage(0), skip_copies, rounds=1),
        Pass("adjoint fusion", late, fuse_adjoints, rounds=2),
        Pass("recycling", late, recycle),
        Pass("jamming", late, partial(jam, is_allowed=freedom.may_run_ahead and not freedom.for_threads), rounds=4),
        Pass("float32 storage", inexact=True),
    ]


_NO_FREEDOM = Freedom()
NAMES = tuple(dict.fromkeys(row.name for row in _rows(_NO_FREEDOM)))
# For measurements and tests, and not for users: the names to leave out of whatever is traced while this is patched.
SWITCHED_OFF: tuple[str, ...] = ()


class Passes:
    """The passes that one compilation runs."""

    def __init__(
        self, primitives: Primitives, exact: bool = False, optimize: bool = True, defensive: bool = False
    ) -> None:
        self.defensive = defensive  # See Note [Defensive kernels].
        self.primitives, self.exact, self.switched_off = primitives, exact, SWITCHED_OFF
        allowed = (row.name for row in _rows(_NO_FREEDOM) if optimize and not (exact and row.inexact))
        self._names = set(allowed).difference(SWITCHED_OFF)

    def __contains__(self, name: str) -> bool:
        assert name in NAMES, name
        return name in self._names

    def run(self, stage: Stage, function: Function, freedom: Freedom = _NO_FREEDOM) -> Function:
        """The function after the passes of one stage. The given one is left as it is."""
        rows = [row for row in _rows(freedom) if stage in row.stages and row.name in self]
        if not rows or not any(n.scope.loop_depth or n.op in ("store", "call") for n in live_nodes(function.result)):
            return function
        schedule = None
        for group in (list(members) for _, members in itertools.groupby(rows, lambda row: row.group or row.name)):
            for _ in range(group[0].rounds):
                if not schedule:
                    function = Copier(build := Builder(self.primitives)).function(function)
                    schedule = Schedule(function.result)
                outcome = next(filter(None, (row.change(schedule, build) for row in group if row.change)), None)
                if not outcome:
                    break
                copier = Copier(Builder(self.primitives))
                result = outcome if isinstance(outcome, Node) else copier.function(function).result
                function, schedule = tidy(replace(function, result=result), self.primitives), None
        return function
