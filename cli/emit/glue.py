"""The code of a standalone module that stands between the user's arguments and the kernel's.

It does in generated text what dispatch does at each call: it takes the arguments apart into leaves, checks them against
what was compiled, calls the kernel, carries out its writes, and builds the result. Captures and globals become
constants of the module. Numba compiles the same text for its own callers: see Note [Modules under Numba].
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from satgrad.cli.call import Call
from satgrad.cli.emit.kernels import Kernels
from satgrad.cli.emit.literals import Literals, Unwritable, quoted
from satgrad.cli.emit.result_source import maker_source
from satgrad.frontend.boundary.inputs import leaf_count
from satgrad.frontend.boundary.outputs import Maker
from satgrad.frontend.boundary.trees import children
from satgrad.frontend.core import dtypes
from satgrad.lowering.expressions import tuple_display
from satgrad.terms.names import Names
from satgrad.terms.wording import name_of

# The helpers that the glue may call. satgrad never imports the first two files, since they import Numba.
IMPORTS = """\
from satgrad.cli.emit.carried_arguments import as_array, as_bool, as_float, as_int
from satgrad.cli.emit.carried_arguments import require_apart, require_as_compiled, write_back
from satgrad.cli.emit.carried_calls import check_ties, refuse_ties, run_kernel, run_with_routines
from satgrad.frontend.boundary.outputs import refill
"""
_MOST_NAMED_RESULTS = 8


class Glue:
    def __init__(self, call: Call, kernels: Kernels, names: Names, literals: Literals) -> None:
        self.kernels, self.names, self.literals = kernels, names, literals
        specialisation, self.inputs = call.specialise()
        self.trace = specialisation.trace
        self.same_as = self.trace.repeats.arrays if self.trace.repeats else {}
        if any(isinstance(x, np.ndarray) and type(x).__module__.startswith("satgrad") for x in self.inputs.leaves):
            cause = "--emit python cannot put a random generator from outside the function into a module"
            raise Unwritable(f"{cause}; pass the draws as an array, or make the generator inside from a seed")
        self.lines: list[str] = []
        self.constants: dict[str, str] = {}  # The definition of each, by its name.
        self.numba_obstacle: str | None = None  # Why Numba cannot compile the body, once that has been written.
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

    def _require(self, code: str, value: str, label: str) -> None:
        self.lines.append(f"require_as_compiled({code}, {value}, {quoted(label)})")

    def _unpack(self, value: Any, code: str, label: str, leaf: int) -> None:
        """Write the lines that take apart the value of the expression `code`. `label` names it in errors."""
        if _is_leaf(value):
            return self._convert(code, label, leaf)
        if callable(value) or (parts := children(value)) is None:
            return self._require(code, self.literals.or_ellipsis(value), label)
        self.containers[id(value)] = code
        if not isinstance(value, tuple):
            self.numba_obstacle = f"{label} is a {type(value).__name__}"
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
            conversion = f"as_array({code}, {dtype}, {example.ndim}, {quoted(label)})"
        elif example.dtype.kind in "iu":
            conversion = f"as_int({code}, {dtype}, {quoted(label)})"
        else:
            conversion = f"as_{'bool' if example.dtype.kind == 'b' else 'float'}({code}, {quoted(label)})"
        if not (example.ndim or dtypes.is_wide(example)):
            conversion = f"{dtype}({conversion})"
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
                self.constants[name] = f"{name} = {self.literals.of(value)}"
                if leaf in self.trace.written:
                    self.numba_obstacle = f"it writes into {self.trace.names[leaf]}, of which Numba would keep a copy"
            self.given[leaf] = self.passed[leaf] = name

    def _made(self, make: Maker) -> str:
        leaves = [self.given[leaf] for leaf in sorted(self.given)]
        containers = [self.containers.get(id(x)) or self.literals.or_ellipsis(x) for x in self.inputs.containers]
        return maker_source(make, self.results, leaves, containers, self.literals)

    def _widened(self, leaf: int) -> str:
        example, name = self.inputs.leaves[leaf], self.passed[leaf]
        if dtypes.is_wide(example):
            return name
        dtype = f"np.{dtypes.widened(example).dtype}"
        return f"{name}.astype({dtype})" if np.ndim(example) else f"{dtype}({name})"

    def _call(self, passed: list[str]) -> str:
        if self.kernels.routines:
            return f"run_with_routines({tuple_display(passed)})"
        if self.kernels.faults or self.kernels.has_tapes:
            return f"run_kernel({tuple_display(passed)})"
        return f"kernel({', '.join([*passed, '*workspace()'])})"

    def body(self) -> Iterator[str]:
        yield from self.lines
        trace, leaves = self.trace, self.inputs.leaves
        arrays = [k for k, x in enumerate(leaves) if isinstance(x, np.ndarray) and k not in self.same_as]
        for leaf in arrays:
            if leaf in trace.touched and (others := [self.given[k] for k in arrays if k != leaf]):
                yield f"require_apart({self.given[leaf]}, {tuple_display(others)})"
        call = self._call(passed := [self._widened(leaf) for leaf in range(len(leaves))])
        if probes := self.kernels.probes:
            point = [f"{text}.copy()" if leaf in trace.written else text for leaf, text in enumerate(passed)]
            yield f"{(before := self.names.fresh('point'))} = {tuple_display(point)}"
            call = f"{call}, {before}, {probes.epsilon, probes.has_custom_corners}"
            is_compound = probes.original.is_compound
            call = f"refuse_ties({call})" if is_compound else f"check_ties({call}, {tuple(probes.derived)})"
        targets = ", ".join(self.results) if self.results[1:] else f"({''.join(self.results)},)"
        yield f"{targets if self.are_named else 'results'} = {call}"
        for leaf, place in trace.written.items():
            yield f"write_back({self.given[leaf]}, {self.results[place]})"
        for index, make in trace.refills.items():
            if (container := self.containers.get(id(self.inputs.containers[index]))) is None:
                cause = "--emit python: the function changes an object that it captures"
                raise Unwritable(f"{cause}; pass it as an argument")
            yield f"refill({container}, {self._made(make)})"
        made = ast.parse(text := self._made(trace.make_result), mode="eval").body
        if kind := next(filter(None, map(_kind_beyond_numba, ast.walk(made))), None):
            self.numba_obstacle = f"its result has {kind}"
        elif trace.has_squeezed_result:
            self.numba_obstacle = "the rank of its result depends on a length"
        yield f"return {text[1:-1] if isinstance(made, ast.Tuple) and made.elts[1:] else text}"


def _kind_beyond_numba(part: ast.AST) -> str | None:
    match part:
        case ast.Call(keywords=[ast.keyword(arg=None)]):
            return "an object"
        case ast.Dict():
            return "a dict"
        case ast.List() | ast.Attribute(attr="tolist"):
            return "a list"
    return None


def _is_leaf(value: Any) -> bool:
    """Whether a value is one input of the kernel, as a long list of floats also is."""
    if isinstance(value, list):
        return leaf_count(value) < sum(leaf_count(item) for item in value)
    return isinstance(value, float | int | np.ndarray | np.number | np.bool_) and leaf_count(value) > 0
