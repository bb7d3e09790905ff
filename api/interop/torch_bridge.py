"""`to_torch`: every operation of `bridging.py` as one `torch.autograd.Function`.

The forward pass keeps a pullback, which serves a plain `backward`. A gradient that will be differentiated again is
instead another application of the same function, to the pulled operation.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from satgrad.compiled import Compiled
from satgrad.interop.bridging import Operation


def call(function: Compiled, /, *args: Any, **keywords: Any) -> Any:
    operation, tensors = Operation.of(function, args, keywords, torch.Tensor)
    wanted = [k for k, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    is_transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    step = _Step(operation, wanted, may_run_again=bool(wanted) or is_transformed)
    return operation.assembled(_Function.apply(step, *tensors))


@dataclasses.dataclass
class _Step:
    """One use of an operation."""

    operation: Operation
    wanted: Sequence[int] = ()  # The inputs for which the forward sweep keeps a tape.
    pullback: Callable[..., list[Any]] | None = None
    may_run_again: bool = True  # For a derivative. If not, it is spared a pass over all its constants.

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        if self.may_run_again:
            self.operation.remember(arrays)
        if not self.wanted:
            return self.operation.run(arrays)
        outputs, self.pullback = self.operation.run_with_pullback(arrays, self.wanted)
        return outputs


def _spread(values: Sequence[Any], places: Sequence[int], count: int) -> tuple[Any, ...]:
    return tuple(map(dict(zip(places, values, strict=True)).get, range(count)))


_LIBRARY = torch.library.Library("satgrad", "FRAGMENT")
_STEPS: dict[int, Callable[..., list[Any]]] = {}  # Those being applied to slices, by key.
_KEYS = itertools.count()


@functools.cache
def _operator(input_count: int, output_count: int) -> Any:
    name = f"step_{input_count}_{output_count}"
    inputs = "".join(f", Tensor x{k}" for k in range(input_count))
    _LIBRARY.define(f"{name}(int key{inputs}) -> ({', '.join(['Tensor'] * output_count)})")

    def run(key: int, *tensors: Any) -> Any:
        outputs = _Function.apply(_STEPS[key], *tensors)
        return outputs if output_count > 1 else outputs[0]

    _LIBRARY.impl(name, run, "CompositeImplicitAutograd")
    return getattr(torch.ops.satgrad, name)


def _applied(step: Callable[..., list[Any]], tensors: Sequence[Any], output_count: int) -> Sequence[Any]:
    """`vectorize=True` uses PyTorch's older batching. That ignores `Function.vmap`, but slices for an operator."""
    if not any(map(torch._C._functorch.is_legacy_batchedtensor, tensors)):
        return tuple(_Function.apply(step, *tensors))
    _STEPS[key := next(_KEYS)] = step
    try:
        outputs = _operator(len(tensors), output_count)(key, *tensors)
    finally:
        del _STEPS[key]
    return tuple(outputs) if output_count > 1 else (outputs,)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    """Its first operand is a function from a list of arrays to a list of arrays."""

    @staticmethod
    def forward(step: Callable[..., list[Any]], *tensors: Any) -> tuple[Any, ...]:
        device = tensors[0].device if tensors else None
        outputs = step([tensor.numpy(force=True) for tensor in tensors])
        return tuple(None if x is None else torch.as_tensor(np.array(x, order="C"), device=device) for x in outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.step, *tensors = inputs
        ctx.output_count = len(outputs)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        step, tensors = ctx.step, ctx.saved_tensors
        wanted = [k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        seeds = [cotangents[k] for k in step.operation.real_outputs]
        if step.pullback and wanted == step.wanted and not torch.is_grad_enabled():
            gradients = _applied(step.pullback, seeds, len(wanted))
        else:  # A gradient that will be differentiated again has to be a function of the inputs.
            gradients = _applied(_Step(step.operation.pulled(wanted)), [*tensors, *seeds], len(wanted))
        return None, *_spread(gradients, wanted, len(tensors))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        operation, tensors = ctx.step.operation, ctx.saved_tensors
        given = [k for k, tangent in enumerate(tangents) if tangent is not None and tensors[k].is_floating_point()]
        operands = [*tensors, *(tangents[k] for k in given)]
        pushed = _applied(_Step(operation.pushed(given)), operands, len(operation.real_outputs))
        return _spread(pushed, operation.real_outputs, ctx.output_count)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], step: Any, *tensors: Any) -> tuple[Any, Any]:
        operands = list(zip(tensors, axes[1:], strict=True))
        if not info.batch_size and isinstance(step, _Step):
            shapes = ([n for k, n in enumerate(x.shape) if k != axis] for x, axis in operands)
            examples = [torch.ones(shape, dtype=x.dtype).numpy() for shape, x in zip(shapes, tensors, strict=True)]
            blanks = [torch.tensor(np.asarray(x))[None][:0] for x in step.operation.blanks(examples)]
            return tuple(blanks), (0,) * len(blanks)
        steps = [step] * info.batch_size
        if isinstance(step, _Step):  # No one tape serves a whole batch.
            steps = list(map(_Step, step.operation.sliced(info.batch_size, [axis is not None for _, axis in operands])))
        slices = ([x if axis is None else x.select(axis, k) for x, axis in operands] for k in range(info.batch_size))
        rows = [_Function.apply(steps[k], *sliced) for k, sliced in enumerate(slices)]
        if isinstance(step, _Step):
            step.operation.outputs = steps[-1].operation.outputs
            step.operation.noted(steps[-1].operation.result)
        outputs = tuple(None if column[0] is None else torch.stack(column) for column in zip(*rows, strict=True))
        return outputs, tuple(None if x is None else 0 for x in outputs)
