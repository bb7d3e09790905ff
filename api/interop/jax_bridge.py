"""`to_jax`: every operation of `bridging.py` as one primitive of JAX, which calls back into Python to run it.

The primitive's parameter says which operation it is. Its JVP binds the pushed operation, and the transpose of that
binds the pulled one, which gives JAX both modes to any order.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from satgrad.compiled import Compiled
from satgrad.driver.result_shapes import has_alternatives
from satgrad.driver.writes import writes_outside
from satgrad.frontend.boundary.trees import leaves
from satgrad.interop.bridging import NUMERIC, Operation
from satgrad.terms.support.errors import UnsupportedError

_PRIMITIVE = Primitive("satgrad")
_PRIMITIVE.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class _Step:
    """The primitive's parameter: an operation, and what JAX has been told about its results."""

    operation: Operation
    shapes: Sequence[Any]  # Of the outputs.
    origin: Operation | None = None  # If this is a tangent, the operation that was pushed,
    given: Sequence[int] = ()  # and the inputs along which.
    structure: Any = None  # For the user's own call, the structure of the result that JAX was told of.

    def __call__(self, *arrays: Any) -> list[Any]:
        # A copy, since running notes the result, and JAX may make calls on several threads.
        operation = copy.copy(self.operation)
        outputs = operation.run([np.asarray(array) for array in arrays])
        pairs = list(zip(outputs, self.shapes, strict=True))
        if self.structure is not None and _structure(operation) != self.structure:
            cause = "the structure of the function's result depends on the values in JAX's arrays"
            raise ValueError(f"{cause}; return numbers and arrays in one structure on every path")
        if any(x is not None and np.shape(x) != like.shape for x, like in pairs):
            cause = "the shape of the function's result depends on the values in JAX's arrays"
            raise ValueError(f"{cause}; pass sizes as Python ints, and pad a result whose length varies")
        return [np.zeros(like.shape, like.dtype) if x is None else _converted(x, like.dtype) for x, like in pairs]

    def check(self, *arrays: Any) -> None:
        self(*arrays)

    def __repr__(self) -> str:
        return getattr(self.operation.function, "__name__", "derivative")


def call(function: Compiled, /, *args: Any, **keywords: Any) -> Any:
    operation, arrays = Operation.of(function, args, keywords, jax.Array)
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        outputs = operation.run([np.asarray(array) for array in arrays])
        return operation.assembled([jax.numpy.array(_converted(x, _shape(np.asarray(x)).dtype)) for x in outputs])
    shapes = [_shape(np.asarray(blank)) for blank in operation.blanks(_examples(arrays))]
    step = _Step(operation, shapes, structure=_structure(operation))
    has_constants = any(kind != "number" for _, kind in step.structure)
    if not shapes or (has_constants and has_alternatives(*operation.specialised(_examples(arrays)))):
        jax.debug.callback(step.check, *arrays)  # JAX drops a pure call whose numbers are not used, and its checks.
    return operation.assembled(_PRIMITIVE.bind(*arrays, step=step) if shapes else [])


def _structure(operation: Operation) -> list[tuple[Any, Any]]:
    """The structure of an operation's last result, with its constants but without its numbers."""
    return [(path, "number" if isinstance(x, NUMERIC) else repr(x)) for path, x in leaves(operation.result)]


def _converted(output: Any, dtype: Any) -> Any:
    array = np.asarray(output).astype(dtype, copy=False)
    if array.dtype.kind != "f" and not np.array_equal(array, output):
        raise OverflowError(f"the function's result does not fit JAX's {array.dtype}; see `jax_enable_x64`")
    return array


def _examples(arrays: Sequence[Any]) -> list[Any]:
    return [np.ones(array.shape, array.dtype) for array in arrays]


def _shape(like: Any) -> Any:
    return jax.core.ShapedArray(like.shape, jax.dtypes.canonicalize_dtype(like.dtype))


def _callback(*arrays: Any, step: _Step) -> Any:
    """The primitive under `jax.jit`."""
    specialisation, inputs = step.operation.specialised(_examples(arrays))
    _ = specialisation.first  # A refusal from within a callback would lose its class.
    if writes_outside(specialisation.trace, inputs):
        cause = "the function changes what it captures, or a global"
        cause += ", and JAX may repeat or drop the calls that it compiles"
        raise UnsupportedError(cause, "return the new values instead", specialisation.trace.position)
    return jax.pure_callback(step, step.shapes, *arrays)


def _at_once(*arrays: Any, step: _Step) -> list[Any]:
    """The primitive on concrete arrays."""
    operands = [np.asarray(array, jax.typeof(array).dtype) for array in arrays]
    step.operation.remember(operands)
    return [jax.numpy.array(x) for x in step(*operands)]


def _as_arrays(operands: Sequence[Any]) -> list[Any]:
    """JAX passes a Python number on as it came."""
    return [jax.numpy.asarray(x) if isinstance(x, float | int) else x for x in operands]


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, step: _Step) -> tuple[Any, Any]:
    arrays, tangents = _as_arrays(arrays), _as_arrays(tangents)
    operation, outputs = step.operation, _PRIMITIVE.bind(*arrays, step=step)
    if operation.result is None:
        operation.blanks(_examples(arrays))
    given = [k for k, x in enumerate(tangents) if type(x) is not ad.Zero and x.dtype != jax.dtypes.float0]
    results = [ad.Zero(like.to_tangent_aval()) for like in step.shapes]
    if given and operation.real_outputs:
        pushed = _Step(operation.pushed(given), [step.shapes[k] for k in operation.real_outputs], operation, given)
        found = _PRIMITIVE.bind(*arrays, *(tangents[k] for k in given), step=pushed)
        for k, tangent in zip(operation.real_outputs, found, strict=True):
            results[k] = tangent
    return outputs, results


def _transpose(cotangents: Sequence[Any], *operands: Any, step: _Step) -> list[Any]:
    count = len(operands) - len(step.given)
    arrays, tangents = operands[:count], operands[count:]
    if step.origin is None or any(map(ad.is_undefined_primal, arrays)):
        raise NotImplementedError("JAX cannot transpose a function of satgrad; use `jax.vjp`")
    pulled = _Step(step.origin.pulled(step.given), [_shape(jax.typeof(arrays[k])) for k in step.given])
    gradients = _PRIMITIVE.bind(*arrays, *map(ad.instantiate_zeros, cotangents), step=pulled)
    return [None] * count + [g if ad.is_undefined_primal(t) else None for g, t in zip(gradients, tangents, strict=True)]


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, step: _Step) -> tuple[Any, Any]:
    batched = {k: jax.numpy.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}

    def on_slice(sliced: dict[int, Any]) -> Any:
        return _PRIMITIVE.bind(*(sliced.get(k, x) for k, x in enumerate(arrays)), step=step)

    outputs = jax.lax.map(on_slice, batched)
    return outputs, [0] * len(outputs)


_PRIMITIVE.def_impl(_at_once)
_PRIMITIVE.def_abstract_eval(lambda *_, step: step.shapes)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_callback, multiple_results=True))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch
