"""Operations as one primitive of JAX. Its tangent is the pushed operation, whose transpose is the pulled one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from satgrad.bridging import Operation
from satgrad.compiled import Compiled
from satgrad.result_shapes import blank_result

_PRIMITIVE = Primitive("satgrad")
_PRIMITIVE.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class _Step:
    operation: Operation
    shapes: Sequence[Any]  # Of the outputs.
    origin: Operation | None = None  # If this is a tangent, the operation that was pushed,
    given: Sequence[int] = ()  # and the inputs along which.

    def __call__(self, *arrays: Any) -> list[Any]:
        outputs = self.operation.run([np.asarray(array) for array in arrays])
        pairs = list(zip(outputs, self.shapes, strict=True))
        if any(x is not None and np.shape(x) != like.shape for x, like in pairs):
            cause = "the shape of the function's result depends on the values in JAX's arrays"
            raise ValueError(f"{cause}; pass sizes as Python ints, and pad a result whose length varies")
        return [np.zeros(like.shape, like.dtype) if x is None else np.asarray(x, like.dtype) for x, like in pairs]

    def __repr__(self) -> str:
        return getattr(self.operation.function, "__name__", "derivative")


def call(function: Compiled, /, *args: Any, **keywords: Any) -> Any:
    operation, arrays = Operation.of(function, args, keywords, jax.Array)
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        outputs = operation.run([np.asarray(array) for array in arrays])
        return operation.assembled([jax.numpy.array(x) for x in outputs])
    blanks = operation.noted(blank_result(*operation.specialised(_examples(arrays))))
    return operation.assembled(_PRIMITIVE.bind(*arrays, step=_Step(operation, [_shape(np.asarray(x)) for x in blanks])))


def _examples(arrays: Sequence[Any]) -> list[Any]:
    return [np.ones(array.shape, array.dtype) for array in arrays]


def _shape(like: Any) -> Any:
    return jax.core.ShapedArray(like.shape, jax.dtypes.canonicalize_dtype(like.dtype))


def _callback(*arrays: Any, step: _Step) -> Any:
    _ = step.operation.specialised(_examples(arrays))[0].first  # A refusal from within a callback would lose its class.
    return jax.pure_callback(step, step.shapes, *arrays)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, step: _Step) -> tuple[Any, Any]:
    operation, outputs = step.operation, _PRIMITIVE.bind(*arrays, step=step)
    if operation.result is None:
        operation.noted(blank_result(*operation.specialised(_examples(arrays))))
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
    pulled = _Step(step.origin.pulled(step.given), [_shape(arrays[k]) for k in step.given])
    gradients = _PRIMITIVE.bind(*arrays, *map(ad.instantiate_zeros, cotangents), step=pulled)
    return [None] * count + [g if ad.is_undefined_primal(t) else None for g, t in zip(gradients, tangents, strict=True)]


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, step: _Step) -> tuple[Any, Any]:
    batched = {k: jax.numpy.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    outputs = jax.lax.map(
        lambda row: _PRIMITIVE.bind(*(row.get(k, x) for k, x in enumerate(arrays)), step=step), batched
    )
    return outputs, [0] * len(outputs)


_PRIMITIVE.def_impl(lambda *arrays, step: [jax.numpy.array(x) for x in step(*arrays)])
_PRIMITIVE.def_abstract_eval(lambda *_, step: step.shapes)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_callback, multiple_results=True))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch
