"""Turning a traced view into a NumPy view of the array that Python holds.

A kernel returns only whole buffers and numbers. To return `a[1:, 0]` so that it shares memory with `a`, the kernel
gives the view's offsets, steps and lengths, and the function made here takes the same view. See Note [Returned
views].
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.core import views
from satgrad.frontend.core.values import nested
from satgrad.frontend.core.views import Array
from satgrad.terms.program import Node
from satgrad.terms.support.errors import RuleError

_STRIDED = views.READ_ONLY, views.HELD  # These may be diagonals, or broadcast.
Results = Any
Number = Callable[[Results], Any]
Taker = Callable[[Any, Results], Any]  # From the whole buffer, and the kernel's results.


def taker(array: Array, add: Callable[[Node], int]) -> Taker:
    """The function that takes this view. `add` makes a term one of the kernel's results, and gives its position."""
    take = _taker(array, add)
    if any(isinstance(x, Array) and _is_strided(x) for x in nested(array)):
        return take
    # As one expression it is several times as fast, which small calls notice.
    made: Taker = eval(f"lambda buffer, results: {take(Code('buffer'), Code('results')).text}")
    return made


def _is_strided(array: Array) -> bool:
    """Whether it may be a view that no subscript gives. `einsum` makes diagonals that can be written."""
    followed = [source for source in array.tag.sources if source is not None]
    return array.tag.frozen in _STRIDED or len(set(followed)) < len(followed)


def _taker(array: Array, add: Callable[[Node], int]) -> Taker:
    def number(node: Node, implied: int | None = None) -> Number:
        if node.is_constant:
            known = None if node.value == implied else node.value
            return lambda _: known
        place = add(node)
        return lambda results: results[place]

    base: Taker = lambda buffer, results: buffer  # noqa: E731
    if isinstance(array.base, views.Reshaped):
        inner, lengths = _taker(array.base.inner, add), list(map(number, array.base.shape))
        # The two differ in when they copy.
        if array.tag.frozen == views.RAVELLED and len(lengths) == 1:
            base = lambda buffer, results: inner(buffer, results).ravel()  # noqa: E731
        else:
            base = lambda buffer, results: inner(buffer, results).reshape(tuple(n(results) for n in lengths))  # noqa: E731
    if array.is_whole or _is_all_of_base(array):
        return base
    shape, sources = list(map(number, array.shape)), array.tag.sources
    if _is_strided(array):
        numbers = [number(x.offset) for x in array.axes], [number(x.step) for x in array.axes], shape
        view = functools.partial(_strided, sources, array.tag.frozen not in _STRIDED)
        return lambda buffer, results: view(base(buffer, results), *([n(results) for n in each] for each in numbers))

    axes = [
        (number(x.offset), None) if x.source is None else (number(x.offset, 0), number(x.step, 1)) for x in array.axes
    ]
    followed = [source for source in sources if source is not None]
    followed += (added := [axis for axis in range(len(shape)) if axis not in followed])
    order, new_axes = tuple(map(followed.index, range(len(shape)))), (None,) * len(added)
    is_reordered = followed != sorted(followed)

    def take(buffer: Any, results: Results) -> Any:
        # Two subscripts, since no stop can say "down to the first element".
        starts = [slice(start(results), None, step(results)) if step else start(results) for start, step in axes]
        view = base(buffer, results)[(*starts, *new_axes)]
        return (view.transpose(order) if is_reordered else view)[tuple([slice(n(results)) for n in shape])]

    return take


def _is_all_of_base(array: Array) -> bool:
    if not isinstance(array.base, views.Reshaped) or array.shape != array.base.shape:
        return False
    known = [(k, offset.value, step.value) for offset, step, k in array.axes if offset.is_constant and step.is_constant]
    return known == [(k, 0, 1) for k in range(len(array.axes))]


def _strided(
    sources: Sequence[int | None], writeable: bool, base: Any, offsets: Results, steps: Results, shape: Results
) -> Any:
    """A diagonal or a broadcast array, which no subscript gives."""
    axes = list(zip(sources, steps, base.strides, strict=True))
    strides = [sum(step * stride for source, step, stride in axes if source == k) for k in range(len(shape))]
    for source, offset, step, length in zip(sources, offsets, steps, base.shape, strict=True) if all(shape) else ():
        last = offset if source is None else offset + step * (shape[source] - 1)
        if not (0 <= offset < length and 0 <= last < length):  # NumPy would not notice.
            cause = "the rules have made a result reach outside the array that it is a view of"
            raise RuleError(cause, "correct the false rule; `saturate-and-extract --check-rules` finds which it is")
    corner = base[tuple(slice(offset, None) for offset in offsets)]
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=writeable)


@dataclasses.dataclass(frozen=True)
class Code:
    """Source text that stands in for a value. Taking a view of it gives the source text of that view."""

    text: str
    __iter__ = None  # Or Python would iterate by subscripts, without end.

    def __repr__(self) -> str:
        return self.text

    def __getitem__(self, key: Any) -> Code:
        def spelt(item: Any) -> str:
            if not isinstance(item, slice):
                return _spelt(item)
            bounds = ("" if x is None else _spelt(x) for x in (item.start, item.stop, item.step))
            return ":".join(bounds).removesuffix(":")

        return Code(f"{self}[{', '.join(map(spelt, key)) if isinstance(key, tuple) else spelt(key)}]")

    def astype(self, cls: type) -> Code:
        return Code(f"{self}.astype(np.{cls.__name__})")

    def transpose(self, order: tuple[int, ...]) -> Code:
        return Code(f"{self}.transpose({order})")

    def reshape(self, shape: Results) -> Code:
        return Code(f"{self}.reshape({', '.join(map(_spelt, shape))})")

    def ravel(self) -> Code:
        return Code(f"{self}.ravel()")


def _spelt(item: Any) -> str:
    return item.text if isinstance(item, Code) else repr(item)
