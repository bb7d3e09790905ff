"""A function as another library sees it: an operation from some arrays to some arrays, as are its derivatives.

JAX and PyTorch both ask for the same things: to run a call, to know its shapes, and to push tangents or pull cotangents
through it. An `Operation` does these on NumPy's arrays, and a derivative of one is another, so any order works.

The functions in the first part of this module are compiled as a user's are.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from satgrad.compiled import Compiled
from satgrad.driver.options import complete
from satgrad.driver.result_shapes import always_raises, blank_result, has_alternatives
from satgrad.driver.specialisation import Specialisation
from satgrad.driver.writes import writes_outside
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.trees import Path, is_real, leaves, replaced
from satgrad.frontend.core.streams import Stream, counts_calls
from satgrad.frontend.externs.sites import Role
from satgrad.interop.constants import Constants
from satgrad.linear import LinearMap
from satgrad.terms.support.errors import UnsupportedError
from satgrad.transformations import jit, jvp, vjp

Function = Callable[..., Any]
NUMERIC = float | int | np.ndarray | np.generic  # The leaves of a result that become the other library's arrays.


def _with_keywords(f: Function, names: tuple[str, ...], *values: Any) -> Any:
    count = len(values) - len(names)
    return f(*values[:count], **{name: values[count + k] for k, name in enumerate(names)})


def _restricted(f: Function, marks: tuple[str | None, ...], args: Any) -> tuple[Function, Any]:
    """`f` as a function of a list that has the marked arguments and otherwise None, and that list."""
    fixed = [args[k] if mark is None else None for k, mark in enumerate(marks)]

    def of_chosen(chosen: Any) -> Any:
        return f(*[fixed[k] if mark is None else chosen[k] for k, mark in enumerate(marks)])

    return of_chosen, [None if mark is None else args[k] for k, mark in enumerate(marks)]


def _pulled(f: Function, marks: tuple[str | None, ...], *args: Any) -> Any:
    """The gradients by the marked arguments. The last argument is the cotangent."""
    of_chosen, chosen = _restricted(f, marks, args)
    return vjp(of_chosen, chosen)[1](args[-1])[0]


def _pushed(f: Function, marks: tuple[str | None, ...], *args: Any) -> Any:
    """The tangent of the result. The last argument holds the tangents of the marked ones."""
    of_chosen, chosen = _restricted(f, marks, args)
    return jvp(of_chosen, (chosen,), (list(args[-1]),))[1]


def _picked(value: Any, paths: Sequence[Path]) -> list[Any]:
    found = dict(leaves(value))
    return [found.get(path) for path in paths]


def _calls_pure_python(specialisation: Specialisation) -> bool:
    """Whether Python runs a function that has a custom derivative. Any other call that is left to it is refused."""
    desk = specialisation.trace.desk
    sites = [site for site in (desk.sites if desk else ()) if site.request.role is Role.CALL]
    for site in (site for site in sites if site.is_journaled and not site.request.is_pure):
        cause = f"Python runs {site.request.name}, and would do so again when the other library runs the function again"
        raise site.error(cause, "make that call outside the function, or give it a derivative with `sg.derivative`")
    return bool(sites)


@dataclass(eq=False)
class Operation:
    """A call, with holes where the other library's arrays go."""

    function: Compiled
    args: tuple[Any, ...]
    inputs: list[Path]
    outputs: list[Path] | None = None  # If not given, all the numbers and arrays of the result.
    result: Any = None  # Its structure, once it has been seen.
    real_outputs: Sequence[int] = ()
    primal: Operation | None = None  # If this is a derivative of any order, the user's own call.
    constants: Constants | None = None  # Kept if this is the user's call, and a derivative may follow later.
    slices: Sequence[Operation] = ()  # If that call was batched, the one that was made for each slice.

    @classmethod
    def of(
        cls, function: Compiled, args: tuple[Any, ...], keywords: Mapping[str, Any], array_class: type
    ) -> tuple[Operation, list[Any]]:
        """The operation of a call, and its operands."""
        if keywords:
            function, args = _around(function, _with_keywords, tuple(keywords)), (*args, *keywords.values())
        arrays = {path: leaf for path, leaf in leaves(args) if isinstance(leaf, array_class)}
        return cls(function, replaced(args, dict.fromkeys(arrays)), list(arrays)), list(arrays.values())

    def arguments(self, arrays: Sequence[Any]) -> Any:
        operands = (x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in arrays)
        return replaced(self.args, dict(zip(self.inputs, operands, strict=True)))

    def specialised(self, arrays: Sequence[Any]) -> tuple[Specialisation, Inputs]:
        specialisation, inputs = self.function._specialised(*self.arguments(arrays))
        if _calls_pure_python(specialisation) and specialisation.needs_rehearsal:
            self.function._dispatcher.rehearsed(self.function, self.arguments(arrays), {})
            specialisation, inputs = self.function._specialised(*self.arguments(arrays))
            _calls_pure_python(specialisation)
        if any(isinstance(leaf, Stream) and leaf.generator for leaf in inputs.leaves):
            cause = "a random generator would draw other numbers when the other library runs the function again"
            raise UnsupportedError(cause, "draw the numbers first, and pass them in", specialisation.trace.position)
        return specialisation, inputs

    def remember(self, arrays: Sequence[Any]) -> None:
        """Record the constants, before a run whose derivative may be asked for later."""
        if self.primal is None and self.constants is None:
            specialisation, inputs = self.specialised(arrays)
            self.constants = Constants(specialisation.trace, inputs, self._constant_leaves(inputs))

    def sliced(self, count: int, is_batched: Sequence[bool]) -> Sequence[Operation]:
        """An operation for each slice of a batch. Each call starts from what the one before it wrote."""
        if self.primal is None:
            self.slices = [replace(self, constants=None, slices=()) for _ in range(count)]
            return self.slices
        if not any(is_batched[: len(self.primal.inputs)]):  # These are many derivatives of one call.
            return [replace(self) for _ in range(count)]
        return [replace(self, primal=primal) for primal in self.primal.slices]

    def _constant_leaves(self, inputs: Inputs) -> list[Any]:
        """The leaves of the function, of the globals, and of the arguments that are not the library's arrays."""
        own, given = Inputs(), Inputs()
        own.describe_call(self.function, self.args, {})
        given.describe_call(self.function, inputs.call[1], {})
        return [x for x in (*own.leaves, *inputs.leaves[len(given.leaves) :]) if not counts_calls(x)]

    def blanks(self, examples: Sequence[Any]) -> list[Any]:
        """Outputs of the right shapes and dtypes. A function that can only raise does so now."""
        specialisation, inputs = self.specialised(examples)
        if _calls_pure_python(specialisation):  # Only Python can tell the lengths of what it gives.
            return self.run(examples)
        if not specialisation.trace.result_count and always_raises(specialisation):
            self.run(examples)
        if has_alternatives(specialisation, inputs) and not writes_outside(specialisation.trace, inputs):
            with contextlib.suppress(Exception):  # Constants may decide, and the examples may be out of its domain.
                return self.run(examples)
        return self.noted(blank_result(specialisation, inputs))

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs for some operands. A derivative runs with the constants that the user's call had."""
        if not (self.primal and (constants := self.primal.constants)):
            return self._run(arrays)
        operands = arrays[: len(self.primal.inputs)]
        specialisation, inputs = self.primal.specialised(operands)
        with constants.rewound(specialisation.trace, inputs):
            constants.require_same(self.primal._constant_leaves(self.primal.specialised(operands)[1]))
            return self._run(arrays)

    def _run(self, arrays: Sequence[Any]) -> list[Any]:
        traced, args = self.specialised(arrays)[0].trace, self.arguments(arrays)
        writes = traced.touched or traced.touched_containers
        return self.noted(self.function(*(copy.deepcopy(args) if writes else args)))

    def run_with_pullback(self, arrays: Sequence[Any], wanted: Sequence[int]) -> tuple[list[Any], Function]:
        """The outputs, and a function from the cotangents of the real ones to the gradients by some inputs."""
        self.specialised(arrays)
        paths = [self.inputs[k] for k in wanted]
        keys = tuple(dict.fromkeys(path[0] for path in paths))
        options = complete(dict(self.function.transformation.options))
        linear = LinearMap("vjp", self.function.function, self.arguments(arrays), options, wrt=keys)
        outputs = self.noted(linear.value)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            cotangent = replaced(self.result, dict(zip(self._real_paths, cotangents, strict=True)), keeps_others=False)
            return _picked(dict(zip(keys, linear(cotangent), strict=True)), paths)

        return outputs, pullback

    def noted(self, result: Any) -> list[Any]:
        """The outputs within a result, whose structure is kept. An input that has no tangent gives None."""
        if self.outputs is None:
            self.outputs = [path for path, x in leaves(result) if isinstance(x, NUMERIC)]
        outputs = _picked(result, self.outputs)
        self.result, self.real_outputs = result, [k for k, x in enumerate(outputs) if is_real(x)]
        return outputs

    def assembled(self, outputs: Sequence[Any]) -> Any:
        return replaced(self.result, dict(zip(self.outputs or (), outputs, strict=True)))

    @property
    def _real_paths(self) -> list[Path]:
        return [path for k, path in enumerate(self.outputs or ()) if k in self.real_outputs]

    def pulled(self, wanted: Sequence[int]) -> Operation:
        """The operation from the inputs and the cotangents of the real outputs to the gradients by some inputs."""
        paths = [self.inputs[k] for k in wanted]
        return self._derivative(_pulled, paths, self.result, self._real_paths, paths)

    def pushed(self, given: Sequence[int]) -> Operation:
        """The operation from the inputs and the tangents of some of them to the tangents of the real outputs."""
        paths = [self.inputs[k] for k in given]
        return self._derivative(_pushed, paths, self.args, paths, self._real_paths)

    def _derivative(
        self, mode: Function, active: list[Path], seed_like: Any, seeds: list[Path], outputs: list[Path]
    ) -> Operation:
        count, keys = len(self.args), {path[0] for path in active}
        function = _around(self.function, mode, tuple("active" if k in keys else None for k in range(count)))
        seed = replaced(seed_like, dict.fromkeys(seeds), keeps_others=False)
        inputs = [*self.inputs, *((count, *path) for path in seeds)]
        return Operation(function, (*self.args, seed), inputs, outputs, primal=self.primal or self)


def _around(compiled: Compiled, wrapper: Function, detail: Any) -> Compiled:
    """`wrapper(function, detail, *args)`, compiled with the function's options."""
    return jit(functools.partial(wrapper, compiled.function, detail), **dict(compiled.transformation.options))
