"""Finding the kernel for a call, and compiling one when the call is of a new kind."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import Report
from satgrad.frontend import dtypes
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.outputs import refill
from satgrad.frontend.streams import Stream
from satgrad.frontend.trace import Trace, trace
from satgrad.frontend.values import UNBOUND, Static
from satgrad.options import Options
from satgrad.pipeline import Pipeline
from satgrad.rules.ruleset import Engine
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once, compiling
from satgrad.runtime.kernel import CallingBack, Kernel
from satgrad.shortcut import Shortcut, shortcut
from satgrad.terms import progress
from satgrad.terms.errors import UnsupportedError
from satgrad.terms.trees import Tree

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
_MOST_SPECIALISATIONS = 256  # For one set of options. Another look at a dropped one costs a trace, and no more.


class Specialisation:
    """The kernels for one kind of call, and the tests that a later call is of that kind."""

    def __init__(
        self, signature: Any, traced: Trace, options: Options, inputs: Inputs, same_as: Mapping[int, int]
    ) -> None:
        self.signature, self.trace, self.same_as = signature, traced, same_as
        self.pipeline = Pipeline(traced, options)
        if traced.printer:
            traced.printer.failures = CallingBack.failures
        self._constants = [(g.namespace, g.name, g.obj) for g in traced.globals if g.is_constant]
        self._variables = [(g.namespace, g.name, g.signature) for g in traced.globals if not g.is_constant]
        self.given = len(inputs.leaves), len(inputs.containers)  # Those of the call itself.
        self.read_globals(inputs)
        self._fixed = [(leaf, inputs.leaves[leaf]) for leaf in traced.fixed]
        self.narrow = [index for index, leaf in enumerate(inputs.leaves) if not dtypes.is_wide(leaf)]

    def read_globals(self, inputs: Inputs) -> bool:
        """Add the globals' leaves to a call's, if they are still of the kinds that were compiled."""
        for namespace, name, obj in self._constants:
            if (found := namespace.get(name, UNBOUND)) is not obj and Static(found) != Static(obj):
                return False
        for namespace, name, signature in self._variables:  # noqa: SIM110
            if inputs.describe(namespace.get(name, UNBOUND)) != signature:
                return False
        return True

    def accepts(self, inputs: Inputs) -> bool:
        if not self.read_globals(inputs) or (self._fixed and any(inputs.leaves[k] != x for k, x in self._fixed)):
            return False
        return self.overlaps(inputs) == self.same_as if self.trace.touched else True

    def overlaps(self, inputs: Inputs) -> dict[int, int]:
        """Each array that is the very same as an earlier one, where that matters because one is written."""
        leaves, same_as = inputs.leaves, dict[int, int]()
        for index in self.trace.touched:
            array = leaves[index]
            sharing = [
                k
                for k, other in enumerate(leaves)
                if isinstance(other, np.ndarray) and (k == index or _overlap(array, other))
            ]
            if len(sharing) > 1 and any(_geometry(leaves[k]) != _geometry(array) for k in sharing):
                cause = "the function writes into an array that partly overlaps another of its inputs"
                raise UnsupportedError(
                    cause, "pass the whole array and slice it inside, or pass a copy", self.trace.position
                )
            same_as |= dict.fromkeys(sharing[1:], sharing[0])
        return same_as

    @compiling()
    def kernel(self, part: int, may_be_hasty: bool = True) -> Kernel:
        key = f"{part} {may_be_hasty} {self.pipeline.description}"
        source = cached_text("kernel", key, lambda: self.pipeline.source(part, may_be_hasty))
        careful = functools.cache(lambda: self.kernel(part, may_be_hasty=False))
        return (CallingBack if self.trace.calls_back else Kernel)(
            source, self.trace.faults, careful, self.trace.position
        )

    @compiled_once
    def first(self) -> Kernel:
        return self.kernel(0)

    @compiled_once
    def second(self) -> Kernel:
        return self.kernel(1)

    @compiled_once
    def shortcut(self) -> Shortcut:
        """For a call of a transformed function by position alone."""
        _, (_, _, function), *args = self.signature
        return shortcut([function, *args], self.trace, self._launch if self.narrow else self.first)

    def _launch(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """See Note [Narrow numbers]."""
        if self.narrow:
            leaves = [dtypes.widened(leaf) if index in self.narrow else leaf for index, leaf in enumerate(leaves)]
        return self.first(leaves)

    def run(self, inputs: Inputs) -> Sequence[Any]:
        """Run the first kernel, and carry out its writes."""
        traced, leaves = self.trace, inputs.leaves
        if not traced.written and not traced.touched_containers:
            return self._launch(leaves)
        for index in traced.touched_containers:
            if sum(other is inputs.containers[index] for other in inputs.containers) > 1:
                cause = "the function changes a list, dict or object that reaches it in two ways"
                raise UnsupportedError(cause, "pass it once, or pass a copy", traced.position)
        locked = [index for index in traced.written if not leaves[index].flags.writeable]
        results = self._launch([leaf.copy() if index in locked else leaf for index, leaf in enumerate(leaves)])
        for index, place in traced.written.items():
            array, final = leaves[index], results[place]
            if final is not array and (index not in locked or not np.array_equal(final, array, equal_nan=True)):
                array[...] = final
            if isinstance(array, Stream):
                array.commit()
        fresh = {index: make(results, inputs) for index, make in traced.refills.items()}
        for index, contents in fresh.items():
            refill(inputs.containers[index], contents)
        return results


def _overlap(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


def _geometry(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


class Dispatcher:
    """All that has been compiled under one set of options, by the signature of the call."""

    def __init__(self, options: Options, linear: str | None) -> None:
        self.options, self.linear = options, linear
        self._answers: dict[str, Tree] = {}
        self._table: dict[Any, list[Specialisation]] = {}
        self._by_age = collections.deque[Specialisation]()

    def find(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Specialisation, Inputs]:
        inputs = Inputs()
        signature = inputs.describe_call(function, args, keywords)
        if found := self._known(signature, inputs):
            return found, inputs
        with compiling(), progress.stage("reading the function"):
            if found := self._known(signature, inputs):  # Another thread was first.
                return found, inputs
            return self._specialise(signature, (function, args, keywords))

    def _known(self, signature: Any, inputs: Inputs) -> Specialisation | None:
        leaves, containers = len(inputs.leaves), len(inputs.containers)
        for candidate in self._table.get(signature, ()):
            if candidate.accepts(inputs):
                return candidate
            del inputs.leaves[leaves:], inputs.containers[containers:]
        return None

    def _ask(self, question: Tree) -> Tree:
        """Answers are cached as kernels are, so that a known program needs no egglog."""
        engine, text = Engine(self.options.rules), repr(question)
        if text not in self._answers:
            stored = cached_text(
                "answer", f"{engine.fingerprint} {text}", lambda: repr(answer(engine, question, Report("", "")))
            )
            self._answers[text] = ast.literal_eval(stored)
        return self._answers[text]

    def _specialise(self, signature: Any, call: Call) -> tuple[Specialisation, Inputs]:
        primitives, same_as = Engine(self.options.rules).primitives, dict[int, int]()
        while True:
            inputs = Inputs()
            inputs.describe_call(*call)
            traced = trace(call, primitives, self.options._asdict(), same_as, self._ask, self.linear)
            made = Specialisation(signature, traced, self.options, inputs, same_as)
            if made.overlaps(inputs).items() <= same_as.items():
                break
            same_as = same_as | made.overlaps(inputs)
        self._remember(made)
        return made, inputs

    def _remember(self, made: Specialisation) -> None:
        """Other threads may be reading the lists, so those are replaced and not changed."""
        self._table[made.signature] = [made, *self._table.get(made.signature, ())]
        self._by_age.append(made)
        if len(self._by_age) > _MOST_SPECIALISATIONS:
            oldest = self._by_age.popleft()
            if others := [other for other in self._table.pop(oldest.signature) if other is not oldest]:
                self._table[oldest.signature] = others

    def __call__(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        specialisation, inputs = self.find(function, args, keywords)
        return specialisation.trace.make_result(specialisation.run(inputs), inputs)


@functools.lru_cache(32)
def dispatcher(options: Options, linear: str | None = None) -> Dispatcher:
    """Shared, so that transforming the same function again compiles nothing."""
    return Dispatcher(options, linear)
