"""Operations for PyTorch's autograd."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from satgrad.bridging import Operation
from satgrad.compiled import Compiled


def call(function: Compiled, /, *args: Any, **keywords: Any) -> Any:
    operation, tensors = Operation.of(function, args, keywords, torch.Tensor)
    wanted = [k for k, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    return operation.assembled(_Function.apply(_Step(operation, wanted), *tensors))


@dataclasses.dataclass
class _Step:
    """One use of an operation."""

    operation: Operation
    wanted: Sequence[int] = ()  # The inputs for which the forward sweep keeps a tape.
    pullback: Callable[..., list[Any]] | None = None

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        if not self.wanted:
            return self.operation.run(arrays)
        outputs, self.pullback = self.operation.run_with_pullback(arrays, self.wanted)
        return outputs


def _spread(values: Sequence[Any], places: Sequence[int], count: int) -> tuple[Any, ...]:
    return tuple(map(dict(zip(places, values, strict=True)).get, range(count)))


class _Function(torch.autograd.Function):  # type: ignore[misc]
    """Its first operand is a function from a list of arrays to a list of arrays."""

    @staticmethod
    def forward(step: Callable[..., list[Any]], *tensors: Any) -> tuple[Any, ...]:
        device = tensors[0].device if tensors else None
        outputs = step([tensor.numpy(force=True) for tensor in tensors])
        return tuple(None if x is None else torch.tensor(np.asarray(x), device=device) for x in outputs)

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
            gradients = _Function.apply(step.pullback, *seeds)
        else:  # A gradient that will be differentiated again has to be a function of the inputs.
            gradients = _Function.apply(_Step(step.operation.pulled(wanted)), *tensors, *seeds)
        return None, *_spread(gradients, wanted, len(tensors))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        operation, tensors = ctx.step.operation, ctx.saved_tensors
        given = [k for k, tangent in enumerate(tangents) if tangent is not None and tensors[k].is_floating_point()]
        pushed = _Function.apply(_Step(operation.pushed(given)), *tensors, *(tangents[k] for k in given))
        return _spread(pushed, operation.real_outputs, ctx.output_count)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], step: Any, *tensors: Any) -> tuple[Any, Any]:
        each = _Step(step.operation) if isinstance(step, _Step) else step  # No one tape serves a whole batch.
        operands = list(zip(tensors, axes[1:], strict=True))
        rows = [
            _Function.apply(each, *(x if axis is None else x.select(axis, k) for x, axis in operands))
            for k in range(info.batch_size)
        ]
        outputs = tuple(None if column[0] is None else torch.stack(column) for column in zip(*rows, strict=True))
        return outputs, tuple(None if x is None else 0 for x in outputs)
