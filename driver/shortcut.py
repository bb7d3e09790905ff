"""A generated test that a call is of the same kind as the last, for calls so small that dispatch would dominate.

Dispatch walks the arguments to build a signature, and looks that up. The shortcut is that walk written out as Python
for one signature, with the call of the kernel at its end. For a function of an array and a pair it is roughly:

    x1 = args[0]; x2 = args[1]
    if type(x2) is not tuple or len(x2) != 2: return MISS
    results = kernel.function(x1, x2[0], x2[1])
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from satgrad.driver.ties.probing import CheckedKernel
from satgrad.frontend.boundary.inputs import ARRAY, NUMBERS, Inputs, Signature
from satgrad.frontend.core.values import UNBOUND, Closure, Record, Tuple
from satgrad.frontend.trace import Trace
from satgrad.runtime.kernel import Kernel
from satgrad.terms.support.generated import generated
from satgrad.terms.support.registry import ATTACHED

MISS = object()
Shortcut = Callable[[Any, tuple[Any, ...]], Any]


def no_shortcut(transformed: Any, args: tuple[Any, ...]) -> Any:
    return MISS


class _Writer:
    """Writes the lines that take objects apart. Machine code tests each leaf's class, dtype, rank and layout itself."""

    def __init__(self, takes_apart: bool, fills_inputs: bool) -> None:
        """With `fills_inputs`, Python tests the leaves too, and gathers them as `Inputs.describe` would."""
        self.takes_apart, self.fills_inputs = takes_apart, fills_inputs
        self.known: dict[str, Any] = {"MISS": MISS, "Inputs": Inputs, "FunctionType": FunctionType}
        self.lines: list[str] = []
        self.leaves: list[str] = []
        self._variables = (f"x{number}" for number in itertools.count())

    def name(self, obj: Any) -> str:
        """The name by which the generated code refers to an object."""
        self.known[label := f"k{len(self.known)}"] = obj
        return label

    def miss_if(self, *tests: str) -> None:
        self.lines.append(f"if {' or '.join(tests)}: return MISS")

    def take(self, text: str, signature: Signature) -> None:
        """Test an expression against a signature: in line if possible, and else by describing it as dispatch does."""
        x, sizes = next(self._variables), (len(self.lines) + 1, len(self.leaves))
        self.lines.append(f"{x} = {text}")
        if self.takes_apart and self._take_apart(x, signature):
            return
        del self.lines[sizes[0] :], self.leaves[sizes[1] :]
        if self.takes_apart and not self.fills_inputs:
            self.lines.append(f"inputs = Inputs(); {x}_leaves = inputs.leaves")
            self.leaves.append(f"*{x}_leaves")
        self.miss_if(f"inputs.describe({x}) != {self.name(signature)}")

    def _leaf(self, x: str, *mismatches: str) -> bool:
        if self.fills_inputs:
            self.miss_if(*mismatches)
            self.lines.append(f"inputs.leaves.append({x})")
        self.leaves.append(x)
        return True

    def _take_apart(self, x: str, signature: Signature) -> bool:
        """Write the tests for a variable in line. Gives False if its signature has a part that cannot be tested so."""
        match signature:
            case type() if signature in NUMBERS:
                too_large = [f"not {-(2**63)} <= {x} < {2**63}"] if signature is int else []
                return self._leaf(x, f"type({x}) is not {self.name(signature)}", *too_large)
            # One of uint64 may be a stream, which is of another class.
            case (str(kind), dtype, rank, is_dense) if kind == ARRAY and not (self.fills_inputs and dtype == np.uint64):
                is_other = f"type({x}) is not {self.name(np.ndarray)} or {x}.dtype != {self.name(dtype)}"
                return self._leaf(x, is_other, f"{x}.ndim != {rank}", f"{x}.flags.c_contiguous is not {is_dense}")
            case (kind, (code, namespace, 0, ()), *parts) if kind is Closure:
                self.miss_if(
                    f"type({x}) is not FunctionType or {x}.__code__ is not {self.name(code)}",
                    f"{x}.__globals__ is not {self.name(namespace.names)}",
                    f"{x}.__defaults__ or {x}.__kwdefaults__ or {ATTACHED!r} in {x}.__dict__",
                )
                items = [f"{x}.__closure__[{index}].cell_contents" for index in range(len(parts))]
            case (kind, cls, *parts) if kind is Tuple and issubclass(cls, tuple):
                self.miss_if(f"type({x}) is not {self.name(cls)}", f"len({x}) != {len(parts)}")
                items = [f"{x}[{index}]" for index in range(len(parts))]
            case (kind, (cls, keys), *parts) if kind is Record and cls is dict:
                self.miss_if(f"type({x}) is not dict", f"tuple({x}) != {self.name(keys)}")
                self.lines += [f"inputs.containers.append({x})"] * self.fills_inputs
                items = [f"{x}[{self.name(key)}]" for key in keys]
            case _:
                return False
        for item, part in zip(items, parts, strict=True):
            self.lines.append(f"{(y := next(self._variables))} = {item}")
            if not self._take_apart(y, part):
                return False
        return True


def _holding(leaves: list[Any]) -> Inputs:
    inputs = Inputs()
    inputs.leaves = leaves
    return inputs


def shortcut(
    signatures: Sequence[Signature], traced: Trace, launch: Kernel | Callable[..., Any], run: Callable[[Inputs], Any]
) -> Shortcut:
    """Runs the kernel if the function and the arguments have these signatures, and else gives MISS.

    A call that writes or asks `is` needs its inputs gathered, and goes through `run`.
    """
    if traced.fixed:
        return no_shortcut
    needs_inputs = bool(traced.touched or traced.minds_identity or traced.repeats)
    kernel = launch.kernel if isinstance(launch, CheckedKernel) else launch
    is_direct = type(kernel) is Kernel and kernel.is_compiled and not traced.gives_containers
    writer = _Writer(needs_inputs or is_direct, needs_inputs)
    writer.miss_if(f"len(args) != {len(signatures) - 1}")
    if needs_inputs or not is_direct:
        writer.lines.append(f"inputs = Inputs({writer.name(traced.unread)})")
    for index, signature in enumerate(signatures):
        writer.take(f"args[{index - 1}]" if index else "transformed.function", signature)
    for read in traced.globals:
        namespace, name = writer.name(read.namespace), writer.name(read.name)
        is_there = type(read.namespace) is dict and read.name in read.namespace and read.obj is not UNBOUND
        found = f"{namespace}[{name}]" if is_there else f"{namespace}.get({name}, {writer.name(UNBOUND)})"
        if read.is_constant:
            writer.miss_if(f"{found} is not {writer.name(read.obj)}")
        else:
            writer.take(found, read.signature)

    ending = ["return make(launch(inputs.leaves), inputs)"]
    if needs_inputs:
        ending = [
            f"if not {writer.name(traced.suits_repeats)}(inputs): return MISS",
            "inputs.call = transformed, args, {}",
            f"return make({writer.name(run)}(inputs), inputs)",
        ]
    elif is_direct:
        inputs = f"holding([{', '.join(writer.leaves)}])" if traced.gives_inputs else "None"
        leaves = ", ".join(writer.leaves)
        ending = [
            f"results = kernel.function({leaves})",
            f"if type(results) is not tuple{' or results[-1]' * (kernel is not launch)}:",
            "    if not results: return MISS",
            f"    results = launch.recover(results, [{leaves}])",
            f"return make(results, {inputs})",
        ]
    tests = ["try:", *(f"    {line}" for line in writer.lines)]
    tests.append("except (ValueError, KeyError): return MISS  # A variable is unbound.")
    known = writer.known | {"launch": launch, "kernel": kernel, "holding": _holding, "make": traced.make_result}
    made: Shortcut = generated("run", ["transformed", "args"], [*tests, *ending], known)
    return made
