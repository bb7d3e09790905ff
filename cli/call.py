"""A compiled function together with its arguments.

The command's other parts ask this to run, to inspect or to specialise the call, and never dispatch by themselves.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from satgrad.cli.arguments import Argument
from satgrad.cli.errors import UsageError
from satgrad.compiled import Compiled
from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs, leaf_count
from satgrad.inspection.inspector import Inspection


@dataclass(frozen=True)
class Call:
    function: Compiled
    arguments: list[Argument]  # Those passed by position come first.

    def _split(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args = tuple(argument.value for argument in self.arguments if not argument.is_keyword)
        return args, {argument.name: argument.value for argument in self.arguments if argument.is_keyword}

    def run(self) -> Any:
        args, keywords = copy.deepcopy(self._split())  # The function may write into them.
        return self.function(*args, **keywords)

    def inspect(self) -> Inspection:
        self.specialise()
        args, keywords = self._split()
        return self.function.inspect(*args, **keywords)

    def refuse_certain_failure(self) -> None:
        """Raise now if the code could only raise. That is of no use, and most often comes of a wrong type."""
        specialisation, _ = self.specialise()
        effect, first = specialisation.pipeline.term.result.args[0], None
        while effect.op == "require":
            effect, *operands = effect.args
            if all(operand.is_constant for operand in operands) and not operands[0].value:
                first = [operand.value for operand in operands[1:]]
        if first:
            raise specialisation.trace.faults[int(first[0])].build(first[1:])

    def leaf_ranges(self) -> list[range]:
        """Where each argument lies among the kernel's inputs: after the captures, and before the globals."""
        start, ranges = leaf_count(self.function), list[range]()
        for argument in self.arguments:
            ranges.append(range(start, start := start + leaf_count(argument.value)))
        return ranges

    def specialise(self) -> tuple[Specialisation, Inputs]:
        specialisation, inputs = self.function._dispatcher.find(self.function, *self._split())
        for argument, leaves in zip(self.arguments, self.leaf_ranges(), strict=True):
            if argument.is_made_up and any(leaf in leaves for leaf in specialisation.trace.fixed):
                raise UsageError(f"the value of `{argument.name}` decides a type, as an axis does; give it with --at")
        return specialisation, inputs
