"""`reabstract(f, c=signature)`: a function under a C signature, for `scipy.LowLevelCallable` and other C callers.

The signature is matched to the function's parameters, and the function is compiled inside a thunk that takes its
numbers by address. A generated Numba `cfunc` wraps the pointers as arrays and calls that kernel. C cannot receive an
exception, so a failure gives NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import sigutils

from satgrad.compiled import Compiled
from satgrad.driver.numba.kernels import frozen_leaves, numba_kernel
from satgrad.driver.writes import writes_outside
from satgrad.frontend.boundary.inputs import leaf_count
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.streams import counts_calls
from satgrad.runtime.leaves import leaf_of
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.generated import generated
from satgrad.terms.support.registry import Thunked, Transformation, Transformed
from satgrad.terms.types import REAL, Buffer

Function = Callable[..., Any]


class CFunction:
    """Numbers pass by value. A pointer to doubles is a vector if an integer gives its length, and else one number.

    If the result is void or an integer status, the last pointer receives the function's result.
    """

    def __init__(self, function: Function, transformation: Transformation, signature: Any) -> None:
        self.function, self.transformation = function, transformation
        self.parameters, self.returns = sigutils.normalize_signature(signature)
        pointers = [k for k, type in enumerate(self.parameters) if type == types.CPointer(types.float64)]
        integers = [k for k, type in enumerate(self.parameters) if isinstance(type, types.Integer)]
        reals = [k for k, type in enumerate(self.parameters) if type == types.float64]
        is_known = len(pointers + integers + reals) + self.parameters.count(types.voidptr) == len(self.parameters)
        has_output = self.returns == types.void or isinstance(self.returns, types.Integer)
        if not is_known or not (pointers if has_output else self.returns == types.float64):
            parts = "float64, pointers to it, integers and `voidptr`"
            raise TypeError(f"`c={signature}` must be made of {parts}, and have a result")
        self.output = pointers.pop() if has_output else None
        self.length = integers.pop(0) if integers and pointers else None
        self.inputs, self.pointers = sorted(pointers + integers + reals), pointers

    def _arguments(self, as_numbers: bool) -> tuple[list[str], list[Any]]:
        """The kernel's arguments as text, and an example of each. With `as_numbers`, a pointer stands for numbers."""
        if as_numbers and len(self.inputs) == 1:  # As `quad` passes them: (n, xx).
            count = max(1, self._required_count())
            vector = f"numba.carray(a{self.inputs[0]}, a{self.length})"
            return [f"{vector}[{k}:{k + 1}]" for k in range(count)], [np.zeros(1) for _ in range(count)]
        arguments = list(map(self._argument, self.inputs))
        return [text for text, _ in arguments], [example for _, example in arguments]

    def _argument(self, k: int) -> tuple[str, Any]:
        if k in self.pointers:
            return f"numba.carray(a{k}, {1 if self.length is None else f'a{self.length}'})", np.zeros(1)
        return (f"float(a{k})", 0.0) if self.parameters[k] == types.float64 else (f"np.int64(a{k})", 0)

    def _thunk(self, examples: list[Any], as_numbers: bool, has_output: bool) -> Compiled:
        by_address = tuple(k for k, example in enumerate(examples) if isinstance(example, np.ndarray))
        is_vector = "vector" if self.length is not None and not as_numbers else None
        return Compiled(Thunked(self.function, ("c", by_address, has_output), is_vector), self.transformation)

    def _required_count(self) -> int:
        try:
            return sum(p.default is p.empty for p in declared_signature(_innermost(self.function)).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            return 1

    def compile(self) -> Any:
        """The `cfunc`. A pointer is read as a vector if the result then suits C, and else as numbers."""
        is_packed = self.length is not None and len(self.inputs) == 1 < self._required_count()
        for as_numbers in (True,) if is_packed else (False, True) if self.length is not None else (False,):
            texts, examples = self._arguments(as_numbers)
            compiled = self._thunk(examples, as_numbers, False)
            found, inputs = compiled._specialised(*examples)
            found, inputs = found.for_typed_callers(inputs)
            if writes_outside(found.trace, inputs):
                cause = "the function changes what it captures, or a global, of which a C function keeps a copy"
                raise UnsupportedError(cause, "call it from Python", found.trace.position)
            counts = [place for leaf, place in found.trace.written.items() if counts_calls(inputs.leaves[leaf])]
            nodes = found.trace.function.result.args[1].args
            results = [node.type for place, node in enumerate(nodes) if place not in counts]
            if results == [REAL] or (results == [Buffer(REAL, 1)] and self.output is not None):
                return self._wrapped(texts, examples, as_numbers, results == [REAL])
        compiled(*examples)  # If the function cannot run at all, this says why.
        raise TypeError("a C function gives one number, or one vector through its last pointer")

    def _wrapped(self, texts: list[str], examples: list[Any], as_numbers: bool, gives_number: bool) -> Any:
        keywords = {} if self.output is None else {"out": np.zeros(1)}
        compiled = self._thunk(examples, as_numbers, self.output is not None)
        specialisation, inputs = compiled._specialised(*examples, **keywords)
        traced = specialisation.trace

        # Captures and globals are fixed now, since C has no way to pass them.
        wide = [x if dtypes.is_wide(x) or counts_calls(x) else dtypes.widened(x) for x in inputs.leaves]
        frozen, copies, known = frozen_leaves(traced, wide, inputs.containers)
        given, first = [*texts, *keywords], leaf_count(compiled)
        if any(first <= leaf < first + len(given) for leaf in traced.fixed):
            cause = "an integer parameter of the C function decides a type, such as an axis"
            raise UnsupportedError(cause, "make it a constant", traced.position)
        leaves = [*frozen[:first], *given, *frozen[first + len(given) :]]
        _, run = numba_kernel(specialisation, list(map(leaf_of, copies)), may_raise=False)
        too_large = "".join(f" or np.int64(a{k}) < 0" for k in self.inputs if self.parameters[k] == types.uint64)
        lines = [
            f"status, _, results = run({', '.join(leaves)})",
            f"if status{f' or a{self.length} != {len(texts)}' * as_numbers}{too_large}:",
        ]
        if self.output is None:
            lines += ["    return math.nan", "return results[0]"]
        else:
            size = "1" if gives_number or self.length is None else f"a{self.length}"
            failed, done = ("", "") if self.returns == types.void else (" 0", " 1")
            final = f"results[{traced.written[first + len(texts)]}]"
            lines[-1] = f"{lines[-1].removesuffix(':')} or len({final}) != len(out):"  # A false rule can do that.
            lines.insert(0, f"out = numba.carray(a{self.output}, {size})")
            lines += ["    out.fill(math.nan)", f"    return{failed}"]
            lines += ["for i in range(len(out)):", f"    out[i] = {final}[i]", f"return{done}"]
        known |= {"run": run, "math": math, "np": np, "numba": numba}
        entry = generated("entry", (f"a{k}" for k in range(len(self.parameters))), lines, known)
        function = numba.cfunc(self.returns(*self.parameters))(entry)
        function.inspect = lambda: compiled.inspect(*examples, **keywords)
        return function


def _innermost(function: Any) -> Any:
    while isinstance(function, Thunked | Transformed):
        function = function.function
    return function
