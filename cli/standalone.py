"""`--emit python`: a kernel, its support and a function to call it by, as a module without satgrad."""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from satgrad.cli import carried
from satgrad.cli.arguments import Argument, leaves_of
from satgrad.cli.call import Call
from satgrad.cli.literals import Code, Literals, Unwritable
from satgrad.cli.probing import maker_source
from satgrad.cli.support import Support
from satgrad.frontend.outputs import Maker, refill
from satgrad.linear import children
from satgrad.terms.names import Names

_OWN_NAMES = ("np", "results", "call_kernel", "FAULTS", "IDLE", "SimpleNamespace", "namedtuple", "refill", "attributes")
_SUFFIXES = {"value": "", "grad": "_value_and_grad", "jvp": "_jvp", "vjp": "_vjp"}
_GIVES = {
    "value": "The value",
    "grad": "(value, gradient by {})",
    "jvp": "(value, derivative along the tangents of {})",
    "vjp": "(value, cotangent pulled back to {})",
}


class _Glue:
    """The function between the user's arguments and the kernel's."""

    def __init__(self, call: Call, support: Support, names: Names, literals: Literals) -> None:
        self.support, self.names, self.literals = support, names, literals
        specialisation, self.inputs = call.specialise()
        self.trace, self.same_as = specialisation.trace, specialisation.same_as
        self.lines: list[str] = []
        self.constants: list[str] = []
        self.given: dict[int, str] = {}  # Each leaf as the caller has it,
        self.passed: dict[int, str] = {}  # and as the kernel takes it.
        self.containers: dict[int, str] = {}  # By identity.
        self.parameters = [names.fresh(argument.name) for argument in call.arguments]
        for argument, name, leaves in zip(call.arguments, self.parameters, call.leaf_ranges(), strict=True):
            self._unpack(argument.value, name, argument.name, leaves.start)
        self._write_in_hidden_inputs()

    def _helper(self, function: Any, *arguments: object) -> str:
        self.support.add(function.__module__, function.__name__)
        return f"{function.__name__}({', '.join(map(str, arguments))})"

    def _require(self, code: str, value: str, label: str) -> None:
        self.lines.append(self._helper(carried.require_as_compiled, code, value, repr(label)))

    def _unpack(self, value: Any, code: str, label: str, leaf: int) -> None:
        if isinstance(value, float | int | np.ndarray | np.number | np.bool_) and leaves_of(value):
            return self._convert(code, label, leaf)
        if callable(value) or (parts := children(value)) is None:
            return self._require(code, _default(value, self.literals), label)
        self.containers[id(value)] = code
        is_indexed = isinstance(value, tuple | list | dict)
        if is_indexed:
            self._require(f"len({code})", str(len(parts)), f"len({label})")
        for key, part in parts.items():
            place = f"{code}[{self.literals.of(key)}]" if is_indexed else f"getattr({code}, {key!r})"
            self._unpack(part, place, f"{label}[{key!r}]" if is_indexed else f"{label}.{key}", leaf)
            leaf += len(leaves_of(part))

    def _convert(self, code: str, label: str, leaf: int) -> None:
        example = np.asarray(self.inputs.leaves[leaf])
        if example.ndim:
            conversion = self._helper(carried.as_array, code, f"np.{example.dtype}", example.ndim, repr(label))
        else:
            helper = {"f": carried.as_float, "b": carried.as_bool}.get(example.dtype.kind, carried.as_int)
            conversion = self._helper(helper, code, repr(label))
        is_reusable = code.isidentifier() and leaf not in self.trace.touched
        self.passed[leaf] = name = code if is_reusable else self.names.fresh(label)
        self.given[leaf] = code if leaf in self.trace.written else name
        self.lines.append(f"{name} = {conversion}")
        if leaf in self.trace.fixed:
            self._require(name, self.literals.of(example[()]), label)

    def _write_in_hidden_inputs(self) -> None:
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
        containers = [self.containers.get(id(x)) or _default(x, self.literals) for x in self.inputs.containers]
        return maker_source(make, self.trace.result_count, leaves, containers, self.literals)

    def source(self) -> str:
        trace, lines = self.trace, list(self.lines)
        arrays = [k for k, x in enumerate(self.inputs.leaves) if isinstance(x, np.ndarray) and k not in self.same_as]
        if len(arrays) > 1 and (written := [k for k, leaf in enumerate(arrays) if leaf in trace.touched]):
            lines.append(
                self._helper(carried.require_apart, written, f"[{', '.join(map(self.given.__getitem__, arrays))}]")
            )
        passed = (self.passed[leaf] for leaf in sorted(self.passed))
        lines.append(f"results = {self._helper(carried.run_kernel, 'kernel', 'workspace', 'IDLE', 'FAULTS', *passed)}")
        for leaf, place in trace.written.items():
            lines.append(self._helper(carried.write_back, self.given[leaf], f"results[{place}]"))
        for index, make in trace.refills.items():
            if (container := self.containers.get(id(self.inputs.containers[index]))) is None:
                raise Unwritable(
                    "--emit python: the function changes an object that it captures; pass it as an argument"
                )
            lines.append(self._helper(refill, container, self._made(make)))
        lines.append(f"return {self._made(trace.make_result)}")
        return f"def call_kernel({', '.join(self.parameters)}):\n" + textwrap.indent("\n".join(lines), "    ")


def _default(value: Any, literals: Literals) -> str:
    """`...` stands for what was compiled in and cannot be written out, such as a function."""
    try:
        return literals.of(value)
    except Unwritable:
        return "..."


def _entry(name: str, arguments: Sequence[Argument], summary: str, literals: Literals) -> str:
    """Apart from the glue, so that a parameter may be named `np` or `kernel`."""
    parameters = []
    for parameter in (argument.parameter for argument in arguments):
        is_required = parameter.default is Parameter.empty
        default = Parameter.empty if is_required else Code(_default(parameter.default, literals))
        parameters.append(parameter.replace(default=default, annotation=Parameter.empty))
    passed = ", ".join(parameter.name for parameter in parameters)
    return f'def {name}{inspect.Signature(parameters)}:\n    """{summary}"""\n    return call_kernel({passed})'


def standalone_module(call: Call, function_name: str, mode: str, wrt: Sequence[str]) -> str:
    specialisation, _ = call.specialise()
    support = Support()
    support.add_module("the kernel", specialisation.pipeline.source())
    support.add_import("", ast.alias("numpy", "np"))
    taken = {*dir(builtins), *support.origins, *vars(carried), *_OWN_NAMES}
    name = function_name + _SUFFIXES[mode]
    name += "_" * (name in taken)
    names = Names([*taken, name])
    literals = Literals(names)

    glue = _Glue(call, support, names, literals)
    summary = f"{_GIVES[mode].format(', '.join(wrt))} of {function_name}."
    functions = [glue.source(), _entry(name, call.arguments, summary, literals)]
    faults = "".join(f"    {literals.fault(fault)},\n" for fault in specialisation.trace.faults)
    for source, imported in literals.imports:
        support.add_import(source, ast.alias(imported))

    docstring = f'"""{summary}\n\nGenerated by saturate-and-extract. It needs only NumPy, SciPy and Numba.\n"""'
    header = [docstring, "from __future__ import annotations", support.imports, f"__all__ = [{name!r}]"]
    constants = "\n".join([*glue.constants, f"FAULTS = [\n{faults}]", "IDLE = []"])
    return "\n\n\n".join(["\n\n".join(header), *support.definitions, *literals.classes, constants, *functions])
