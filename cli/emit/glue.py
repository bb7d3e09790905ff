"""The code of a standalone module that stands between the user's arguments and the kernel's.

It does in generated text what dispatch does at each call: it takes the arguments apart into leaves, checks them against
what was compiled, calls the kernel, carries out its writes, and builds the result. Captures and globals become
constants of the module.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from satgrad.cli.call import Call
from satgrad.cli.emit import carried
from satgrad.cli.emit.literals import Literals, Unwritable, quoted
from satgrad.cli.emit.result_source import maker_source
from satgrad.cli.emit.support import Support
from satgrad.driver.structures import children
from satgrad.driver.ties.probing import CheckedKernel
from satgrad.frontend.boundary.inputs import leaf_count
from satgrad.frontend.boundary.outputs import Maker, refill
from satgrad.frontend.core import dtypes
from satgrad.terms.names import Names
from satgrad.terms.wording import name_of

_MOST_NAMED_RESULTS = 8


class Glue:
    def __init__(self, call: Call, support: Support, names: Names, literals: Literals) -> None:
        self.support, self.names, self.literals = support, names, literals
        specialisation, self.inputs = call.specialise()
        self.trace = specialisation.trace
        self.probes = first.probes if isinstance(first := specialisation.first, CheckedKernel) else None
        self.same_as = self.trace.repeats.arrays if self.trace.repeats else {}
        self.keeps_state = bool(self.trace.faults or "np.empty" in first.source.partition("@")[0])
        if any(isinstance(x, np.ndarray) and type(x).__module__.startswith("satgrad") for x in self.inputs.leaves):
            cause = "--emit python cannot put a random generator from outside the function into a module"
            raise Unwritable(f"{cause}; pass the draws as an array, or make the generator inside from a seed")
        self.lines: list[str] = []
        self.constants: list[str] = []
        self.given: dict[int, str] = {}  # Each leaf as the caller has it,
        self.passed: dict[int, str] = {}  # and as the kernel takes it.
        self.containers: dict[int, str] = {}  # By identity.
        self.parameters = [names.fresh(argument.name) for argument in call.arguments]
        for argument, name, leaves in zip(call.arguments, self.parameters, call.leaf_ranges(), strict=True):
            self._unpack(argument.value, name, argument.name, leaves.start)
        self._write_in_hidden_inputs()

        results = specialisation.pipeline.term.result.args[1].args
        self.are_named = 0 < len(results) <= _MOST_NAMED_RESULTS
        hints = (name_of(node) if k else "value" for k, node in enumerate(results))
        self.results = [names.fresh(x or "result") if self.are_named else f"results[{k}]" for k, x in enumerate(hints)]

    def _helper(self, function: Any, *arguments: object) -> str:
        """The text of a call of one of satgrad's functions, whose source the module then carries."""
        self.support.add(function.__module__, function.__name__)
        return f"{function.__name__}({', '.join(map(str, arguments))})"

    def _require(self, code: str, value: str, label: str) -> None:
        self.lines.append(self._helper(carried.require_as_compiled, code, value, quoted(label)))

    def _unpack(self, value: Any, code: str, label: str, leaf: int) -> None:
        """Write the lines that take apart the value of the expression `code`. `label` names it in errors."""
        if _is_leaf(value):
            return self._convert(code, label, leaf)
        if callable(value) or (parts := children(value)) is None:
            return self._require(code, self.literals.or_ellipsis(value), label)
        self.containers[id(value)] = code
        is_indexed = isinstance(value, tuple | list | dict)
        if is_indexed:
            self._require(f"len({code})", str(len(parts)), f"len({label})")
        for key, part in parts.items():
            place = f"{code}[{self.literals.of(key)}]" if is_indexed else f"getattr({code}, {quoted(key)})"
            self._unpack(part, place, f"{label}[{key!r}]" if is_indexed else f"{label}.{key}", leaf)
            leaf += leaf_count(part)

    def _convert(self, code: str, label: str, leaf: int) -> None:
        example = np.asarray(self.inputs.leaves[leaf])
        dtype = f"np.{example.dtype.name}"
        if example.ndim:
            conversion = self._helper(carried.as_array, code, dtype, example.ndim, quoted(label))
        else:
            helper = {"f": carried.as_float, "b": carried.as_bool}.get(example.dtype.kind, carried.as_int)
            conversion = self._helper(helper, code, quoted(label))
            conversion = conversion if dtypes.is_wide(example) else f"{dtype}({conversion})"
        is_reusable = code.isidentifier() and leaf not in self.trace.touched
        self.passed[leaf] = name = code if is_reusable else self.names.fresh(label)
        self.given[leaf] = code if leaf in self.trace.written else name
        self.lines.append(f"{name} = {conversion}")
        if leaf in self.trace.fixed:
            self._require(name, self.literals.of(example[()]), label)

    def _write_in_hidden_inputs(self) -> None:
        """Make a constant of each leaf that belongs to a capture or a global."""
        for leaf, value in enumerate(self.inputs.leaves):
            if leaf in self.passed:
                continue
            if leaf in self.same_as:
                name = self.passed[self.same_as[leaf]]
            else:
                name = self.names.fresh(self.trace.names[leaf].upper())
                self.constants.append(f"{name} = {self.literals.of(value)}")
            self.given[leaf] = self.passed[leaf] = name

    def _made(self, make: Maker) -> str:
        leaves = [self.given[leaf] for leaf in sorted(self.given)]
        containers = [self.containers.get(id(x)) or self.literals.or_ellipsis(x) for x in self.inputs.containers]
        return maker_source(make, self.results, leaves, containers, self.literals)

    def _widened(self, leaf: int) -> str:
        example, name = self.inputs.leaves[leaf], self.passed[leaf]
        return name if dtypes.is_wide(example) else f"{name}.astype(np.{dtypes.widened(example).dtype})"

    def body(self) -> Iterator[str]:
        yield from self.lines
        trace, leaves = self.trace, self.inputs.leaves
        arrays = [k for k, x in enumerate(leaves) if isinstance(x, np.ndarray) and k not in self.same_as]
        if len(arrays) > 1 and (written := [k for k, leaf in enumerate(arrays) if leaf in trace.touched]):
            yield self._helper(carried.require_apart, written, f"[{', '.join(self.given[k] for k in arrays)}]")
        passed = [self._widened(leaf) for leaf in range(len(leaves))]
        if self.keeps_state:
            call = self._helper(carried.run_kernel, "kernel", "workspace", "IDLE", "FAULTS", *passed)
        else:
            call = f"kernel({', '.join([*passed, '*workspace()'])})"
        if self.probes:
            point = [f"{text}.copy()" if leaf in trace.written else text for leaf, text in enumerate(passed)]
            yield f"{(before := self.names.fresh('point'))} = [{', '.join(point)}]"
            places = None if self.probes.original.is_compound else self.probes.derived
            probe = "probe_kernel", "probe_workspace", places, self.probes.epsilon, self.probes.has_custom_corners
            call = self._helper(carried.check_ties, call, before, *probe)
        targets = ", ".join(self.results) if self.results[1:] else f"({''.join(self.results)},)"
        yield f"{targets if self.are_named else 'results'} = {call}"
        for leaf, place in trace.written.items():
            yield self._helper(carried.write_back, self.given[leaf], self.results[place])
        for index, make in trace.refills.items():
            if (container := self.containers.get(id(self.inputs.containers[index]))) is None:
                cause = "--emit python: the function changes an object that it captures"
                raise Unwritable(f"{cause}; pass it as an argument")
            yield self._helper(refill, container, self._made(make))
        made = ast.parse(text := self._made(trace.make_result), mode="eval").body
        yield f"return {text[1:-1] if isinstance(made, ast.Tuple) and made.elts[1:] else text}"


def _is_leaf(value: Any) -> bool:
    """Whether a value is one input of the kernel, as a long list of floats also is."""
    if isinstance(value, list):
        return leaf_count(value) < sum(leaf_count(item) for item in value)
    return isinstance(value, float | int | np.ndarray | np.number | np.bool_) and leaf_count(value) > 0
