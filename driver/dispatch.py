"""Finding the kernel for a call, and compiling one when the call is of a new kind.

A call's function and arguments are taken apart into leaves, which a kernel takes, and a signature, which describes all
the rest. The dispatcher looks for a specialisation with that signature whose guards pass. If there is none it traces
the call, and remembers the new specialisation. There is one dispatcher for each set of options.
"""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Sequence
from typing import Any

from satgrad.driver import learning
from satgrad.driver.learning import Before, Served
from satgrad.driver.options import Options
from satgrad.driver.specialisation import Specialisation
from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import Report
from satgrad.frontend.boundary.inputs import ALL_READ, Inputs
from satgrad.frontend.core.context import Lessons
from satgrad.frontend.trace import trace
from satgrad.rules.dsl.ruleset import Engine
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiling
from satgrad.terms.support import progress
from satgrad.terms.trees import Tree

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
_SETTINGS: dict[str, Any] = {"writes": (), "wrt": None, "keywords": {}}
_MOST_SPECIALISATIONS = 256  # For each dispatcher. One that was dropped is traced again, but its kernel is on disk.


class Dispatcher:
    """All that has been compiled under one set of options, by the signature of the call."""

    def __init__(self, options: Options, linear: str | None) -> None:
        """`linear` names the transformation, if the calls are to give a linear map beside their value."""
        self.options, self.linear = options, linear
        self._answers: dict[str, Tree] = {}
        self._table: dict[Any, list[Specialisation]] = {}
        self._by_age = collections.deque[Specialisation]()
        self._unread: dict[int, frozenset[int]] = {}  # By a function's identity, a guess at its unread lists.

    def find(
        self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], hides_unread: bool = True
    ) -> tuple[Specialisation, Inputs]:
        """The specialisation for a call, which is made if need be, and the call's inputs.

        With `hides_unread`, the lengths of lists that are only appended to do not matter. See Note [Unread lists].
        """
        inputs = Inputs(self._unread.get(id(function), ALL_READ) if hides_unread else ALL_READ)
        if found := self._known(inputs.describe_call(function, args, keywords), inputs):
            return found, inputs
        with compiling(), progress.stage("reading the function"):
            # Another thread may have been first, or the function may be a new wrapper of a known one.
            for unread in {ALL_READ, *(known.trace.unread for known in self._by_age)}:
                if not hides_unread and any(place >= 0 for place in unread):
                    continue
                inputs = Inputs(unread)
                if found := self._known(inputs.describe_call(function, args, keywords), inputs):
                    break
            if not found:
                found, inputs = self.specialise((function, args, keywords), hides_unread=hides_unread)
                self._remember(found)
            if hides_unread and inputs.unread != self._unread.get(id(function), ALL_READ):
                self._unread = dict([*self._unread.items()][-_MOST_SPECIALISATIONS:]) | {id(function): inputs.unread}
            return found, inputs

    def _known(self, signature: Any, inputs: Inputs) -> Specialisation | None:
        leaves, containers = len(inputs.leaves), len(inputs.containers)
        for candidate in self._table.get(signature, ()):
            if candidate.trace.unread == inputs.unread and candidate.accepts(inputs):
                return candidate
            del inputs.leaves[leaves:], inputs.containers[containers:]
        return None

    def _ask(self, question: Tree) -> Tree:
        """Put a question of the tracer's to the rules. Answers are cached, so that a known program needs no egglog."""
        engine, text = Engine(self.options.rules), repr(question)
        if text not in self._answers:
            key = f"{engine.fingerprint} {text}"
            stored = cached_text("answer", key, lambda: repr(answer(engine, question, Report("", ""))))
            self._answers[text] = ast.literal_eval(stored)
        return self._answers[text]

    @compiling()
    def specialise(
        self,
        call: Call,
        is_rerun: bool = False,
        read_only_arrays: Sequence[Any] = (),
        hides_unread: bool = False,
        squeezes: bool = True,
        lessons: Lessons | None = None,
    ) -> tuple[Specialisation, Inputs]:
        """Trace a call, without looking in the table or adding to it. The arguments are those of `trace`."""
        primitives, settings = Engine(self.options.rules).primitives, self.options._asdict()
        traced = trace(
            call,
            primitives,
            settings,
            self._ask,
            self.linear,
            is_rerun,
            read_only_arrays,
            hides_unread,
            squeezes,
            lessons,
        )
        options = self.options._replace(parallel=False) if is_rerun else self.options
        inputs = Inputs(traced.unread)
        return Specialisation(inputs.describe_call(*call), traced, options, inputs, self.specialise), inputs

    def _remember(self, made: Specialisation) -> None:
        """Other threads may be reading the lists, so those are replaced and not changed."""
        self._table[made.signature] = [made, *self._table.get(made.signature, ())]
        self._by_age.append(made)
        if len(self._by_age) > _MOST_SPECIALISATIONS:
            oldest = self._by_age.popleft()
            if others := [other for other in self._table.pop(oldest.signature) if other is not oldest]:
                self._table[oldest.signature] = others

    def _relearnt(self, hides_unread: bool, old: Specialisation, inputs: Inputs) -> tuple[Specialisation, Inputs]:
        with compiling(), progress.stage("reading the function"):
            found, inputs = self.specialise(inputs.call, hides_unread=hides_unread, lessons=old.trace.lessons)
            old.is_retired = True
            if "first" not in vars(old) and old in self._by_age:  # It has no kernel that could be of use again.
                self._by_age.remove(old)
                self._table[old.signature] = [other for other in self._table[old.signature] if other is not old]
            self._remember(found)
            return found, inputs

    def run(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], before: Before = None) -> Served:
        return learning.run(*self.find(function, args, keywords), functools.partial(self._relearnt, True), before)

    def rehearsed(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Specialisation:
        """The specialisation for a call that is not made, but for what Python must run to show its results' types."""
        found, inputs = self.find(function, args, keywords, hides_unread=False)
        return learning.run(found, inputs, functools.partial(self._relearnt, False), only_rehearses=True).specialisation


@functools.lru_cache(32)
def dispatcher(options: Options, linear: str | None = None) -> Dispatcher:
    """Shared, so that transforming the same function again compiles nothing."""
    return Dispatcher(options, linear)


def find_linear(
    kind: str, function: Any, args: tuple[Any, ...], options: Options, **settings: Any
) -> tuple[Specialisation, Inputs]:
    """The specialisation for a function's value and its linear map: "vjp", "linearize" or "linear_transpose".

    The settings are `writes`, as `vjp` takes it; `wrt`, the arguments to differentiate by; and the call's `keywords`.
    """
    return dispatcher(options, kind).find(function, args, _SETTINGS | settings)


def run_linear(
    kind: str, function: Any, args: tuple[Any, ...], options: Options, before: Before, **settings: Any
) -> Served:
    """Run the first kernel of what `find_linear` finds. `before` sees each attempt's inputs, still untouched."""
    return dispatcher(options, kind).run(function, args, _SETTINGS | settings, before)
