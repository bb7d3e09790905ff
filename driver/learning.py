"""Running a call whose program leaves some work to Python, until its trace knows enough. See Note [Learning].

Compiling a kernel for each trace on the way would take seconds each time. So a trace that awaits a lesson is first
*rehearsed*: the reference interpreter runs it, without derivatives, for as long as that is quicker than compiling. What
Python does meanwhile goes into the journal, and is not done again.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.driver.exposure import Exposure
from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.context import Relearn
from satgrad.frontend.externs.journal import Journal
from satgrad.frontend.externs.session import Session
from satgrad.terms.callees import Callee, Derivative
from satgrad.terms.interpret import Run
from satgrad.terms.program import Node
from satgrad.terms.support.errors import CompileError, LimitError, UnsupportedError

Retrace = Callable[[Specialisation, Inputs], tuple[Specialisation, Inputs]]
Before = Callable[[Specialisation, Inputs], None] | None
_MOST_ROUNDS = 300
_MOST_STEPS = 150_000  # Of a rehearsal. They take about as long as compiling a small kernel.


class Served(NamedTuple):
    specialisation: Specialisation
    inputs: Inputs
    results: Sequence[Any]  # Of its first kernel.
    session: Session | None

    @property
    def value(self) -> Any:
        return self.specialisation.trace.make_result(self.results, self.inputs)

    def finished(self) -> Any:
        """The value, for a caller that needs nothing more of the call."""
        value = self.value
        if self.session:
            self.session.journal.release()
        return value


class _Enough(Exception):
    """The rehearsal has gone as far as it can."""


class _Rehearsal(Run):
    steps: list[int]  # How many are left. All the calls of one rehearsal share it.

    def value(self, node: Node, args: list[Any]) -> Any:
        self.steps[0] -= 1 + (args[0].size >> 10 if node.op == "store" else 0)  # A store copies its array.
        if self.steps[0] < 0:
            raise _Enough
        return super().value(node, args)

    def called(self, callee: Callee, args: list[Any]) -> Any:
        result = super().called(callee, args)
        if isinstance(callee, Derivative):
            raise _Enough
        return result


def _rehearse(found: Specialisation, inputs: Inputs) -> None:
    traced = found.trace
    leaves = [x if dtypes.is_wide(x) else dtypes.widened(x) for x in inputs.leaves]
    leaves = [x.item() if isinstance(x, np.generic) else x for x in leaves] + [None] * len(traced.function.parameters)
    run = _Rehearsal(traced.function, leaves, found.pipeline.primitives, traced.faults)
    run.steps = [_MOST_STEPS]
    try:
        run.result()
    except CompileError:
        raise
    except Exception:  # The kernel will meet the program's own errors again, and make the writes before them.
        return


def _session(found: Specialisation, journal: Journal, inputs: Inputs) -> Session | None:
    if not ((desk := found.trace.desk) and found.trace.needs_session):
        return None
    session = Session(desk, journal, inputs)
    session.may_go_on = lambda: not found.pipeline.is_compound
    if not desk.only_reports:
        exposure = Exposure(found, inputs)
        session.before_calling, session.after_running = exposure.before_calling, exposure.check
    return session


def _attempt(found: Specialisation, inputs: Inputs, journal: Journal, action: Callable[[], Any]) -> Any:
    if not (session := _session(found, journal, inputs)):
        return action(), None
    with session.serving():
        try:
            return action(), session
        except Relearn:
            session.after_running()  # The next trace must start from the same inputs.
            raise
        except Exception:
            session.raise_refusals()  # They may be the cause.
            raise


def run(
    found: Specialisation, inputs: Inputs, retrace: Retrace, before: Before = None, only_rehearses: bool = False
) -> Served:
    """Make a call, tracing it again as often as need be. `before` is shown the inputs before each kernel runs."""
    journal, lessons, first = Journal(), found.trace.lessons, found
    left, failure = dict(lessons.left), None
    try:
        for _ in range(_MOST_ROUNDS):
            with contextlib.suppress(Relearn):
                if found.needs_rehearsal:
                    count = len(inputs.containers)
                    _attempt(found, inputs, journal, functools.partial(_rehearse, found, inputs))
                    del inputs.containers[count:]
                if only_rehearses:
                    return Served(found, inputs, (), None)
                found.needs_rehearsal = False
                if before:
                    before(found, inputs)
                return Served(found, inputs, *_attempt(found, inputs, journal, functools.partial(found.run, inputs)))
            found, inputs = retrace(found, inputs)
        cause = "the types of what Python gives to this function do not settle"
        raise LimitError(
            cause, "do that work in a function of its own, which gives numbers and arrays", found.trace.position
        )
    except BaseException as error:
        failure = error
        if isinstance(error, UnsupportedError) and lessons.left != left:  # That would refuse other calls needlessly.
            lessons.left, found.is_retired, first.is_retired = left, True, False
        raise
    finally:
        lessons.begun.clear()
        lessons.left_inputs.clear()
        journal.close(failure)
