"""Calls of a compiled function from `numba.njit` code. They go straight to the kernel's machine code.

To Numba, a compiled function is an overloaded one. When Numba types a call of it, an example of each argument is made
from its type, the call is specialised for those, and a caller is generated that passes the leaves to the kernel and
puts its results together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import NativeValue, models, overload, register_model, unbox
from numba.np.numpy_support import as_dtype

from satgrad.driver.numba.kernels import frozen_leaves, numba_kernel
from satgrad.driver.specialisation import Specialisation, Specialise
from satgrad.driver.writes import writes_outside
from satgrad.frontend.arrays.numpy_views import Code
from satgrad.frontend.boundary.inputs import leaf_count
from satgrad.frontend.boundary.outputs import either
from satgrad.frontend.core import dtypes
from satgrad.runtime.leaves import Leaf, leaf_of
from satgrad.runtime.numba.python_calls import in_python
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.generated import generated

_PYTHON_NUMBERS = {types.float64: 1.0, types.int64: 1, types.boolean: True}
_FROM_PYTHON = "call it from Python"


class _CompiledType(types.Function):  # type: ignore[misc]
    """The Numba type of a compiled function. Unlike its base, it can be the type of an argument."""


register_model(_CompiledType)(models.OpaqueModel)
unbox(_CompiledType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))


def numba_type(compiled: Any, specialise: Specialise) -> Any:
    """The type that Numba gives a compiled function. `specialise` takes the arguments of a call of it."""

    def stub() -> None:
        """Only its overload runs."""

    overload(stub, strict=False)(lambda *args, **keywords: _caller(compiled, specialise, args, keywords))
    cpu_target.typing_context.refresh()
    return _CompiledType(cpu_target.typing_context.resolve_value_type(stub).templates)


def _example(kind: Any, text: str, leaves: list[str]) -> Any:
    """An example of a Numba type, for the expression `text`. It adds the expression for each leaf to `leaves`."""
    if isinstance(kind, types.BaseTuple):
        items = [_example(item, f"{text}[{index}]", leaves) for index, item in enumerate(kind)]
        return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)
    if isinstance(kind, types.NoneType | types.StringLiteral):
        return getattr(kind, "literal_value", None)
    kind = types.unliteral(kind)
    leaves.append(text)
    if isinstance(kind, types.Array) and kind.ndim:
        return np.zeros((3,) * kind.ndim, as_dtype(kind.dtype))[:: 1 if kind.layout == "C" else 2]
    if isinstance(kind, types.Integer | types.Float | types.Boolean):
        return _PYTHON_NUMBERS.get(kind) or as_dtype(kind).type(1)
    raise numba.TypingError(f"a compiled function takes numbers, arrays and tuples of them from Numba, not {kind}")


class _Text(Code):
    """Stands for a result or an input while the result is put together."""

    def __bool__(self) -> bool:
        raise TypeError


@dtypes.restored.register
def _(number: _Text, narrow: Any) -> _Text:
    return _Text(f"np.{narrow.__name__}({number.text})")


@either.register(_Text)
def _(flag: _Text, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> _Text:
    return _Text(f"({if_true().text} if {flag.text} else {if_false().text})")


def _display(value: Any, known: dict[str, Any]) -> str:
    """The expression that builds a result. The constants and classes that it needs are added to `known`."""
    if isinstance(value, Code):
        return value.text
    name = f"k{len(known)}"
    known[name] = type(value) if isinstance(value, tuple) else value
    if isinstance(value, tuple):
        return f"{name * (type(value) is not tuple)}({''.join(f'{_display(item, known)}, ' for item in value)})"
    if value is not None and not isinstance(value, str):
        raise TypeError
    return name


@numba.njit  # type: ignore[untyped-decorator]
def extent(array: Any) -> tuple[Any, Any]:
    """The first address of an array's memory, and the one after its last."""
    first = last = np.int64(array.ctypes.data)
    for length, stride in zip(array.shape, array.strides):  # noqa: B905 - Numba has no `strict`.
        first, last = first + min(0, (length - 1) * stride), last + max(0, (length - 1) * stride)
    return (first, last + array.itemsize) if array.size else (0, 0)


@numba.njit  # type: ignore[untyped-decorator]
def _require_apart(written: Any, other: Any) -> None:
    (start, end), (other_start, other_end) = extent(written), extent(other)
    if start < other_end and other_start < end:
        raise ValueError("a compiled function writes into an array that may overlap another; pass it a copy")


def _widened(text: str, leaf: Any) -> str:
    if dtypes.is_wide(leaf):
        return text
    dtype = f"np.{dtypes.widened(leaf).dtype}"
    return f"{text}.astype({dtype})" if np.ndim(leaf) else f"{dtype}({text})"


def _layout(x: Any) -> Leaf:
    """Numba's `astype` may keep a layout, so a widened matrix is not known to be dense."""
    return leaf_of(x) if dtypes.is_wide(x) else leaf_of(dtypes.widened(x))._replace(is_dense=np.ndim(x) < 2)


def _body(found: Specialisation, texts: Sequence[str], leaves: Sequence[Any], result: str) -> Iterator[str]:
    arrays = [index for index, leaf in enumerate(leaves) if np.ndim(leaf)]
    for written in found.trace.touched:
        yield from (f"require_apart({texts[written]}, {texts[index]})" for index in arrays if index != written)
    yield from (f"leaf{index} = {_widened(*pair)}" for index, pair in enumerate(zip(texts, leaves, strict=True)))
    yield f"status, frame, results = run({', '.join(f'leaf{index}' for index in range(len(leaves)))})"
    yield "if status:"
    narrow = (leaf for leaf in found.trace.written if not dtypes.is_wide(leaves[leaf]))
    yield from (f"    {texts[leaf]}[:] = leaf{leaf}" for leaf in narrow)  # What it wrote before it failed.
    yield "    finish(frame)"
    yield from (f"{texts[leaf]}[:] = results[{place}]" for leaf, place in found.trace.written.items())
    yield f"return {result}"


def _caller(compiled: Any, specialise: Specialise, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The implementation for some types of arguments. Captures and globals are fixed now, as Numba fixes its own."""
    names, given = [f"argument{index}_" for index in range(len(args))], list[str]()
    examples = [_example(kind, name, given) for kind, name in zip(args, names, strict=True)]
    named = {name: _example(kind, f"keywords_[{k}]", given) for k, (name, kind) in enumerate(keywords.items())}
    found, inputs = specialise(*examples, **named)
    found, inputs = found.for_typed_callers(inputs)
    traced, leaves, start = found.trace, inputs.leaves, leaf_count(compiled)
    passed = range(start, start + len(given))
    if any(leaf in passed for leaf in traced.fixed):
        cause = "an integer that Numba passes decides a type, such as an axis"
        raise UnsupportedError(cause, "fix it with a lambda or `functools.partial`", traced.position)
    if writes_outside(traced, inputs):
        cause = "the function changes what it captures, of which Numba keeps a copy"
        raise UnsupportedError(cause, _FROM_PYTHON, traced.position)

    texts, copies, known = frozen_leaves(traced, leaves, inputs.containers)
    texts[start : passed.stop] = given
    leaves = [*copies[:start], *leaves[start : passed.stop], *copies[passed.stop :]]
    inputs.leaves = list(map(_Text, texts))
    try:
        results = tuple(_Text(f"results[{place}]") for place in range(traced.result_count))
        result = _display(traced.make_result(results, inputs), known)
    except (TypeError, AttributeError):
        cause = "Numba can take only numbers, arrays and tuples of them from a compiled function"
        raise UnsupportedError(cause, _FROM_PYTHON, traced.position) from None

    def raise_failure(frame: Any) -> None:
        raise kernel.error(frame)

    kernel, run = numba_kernel(found, list(map(_layout, leaves)))
    known |= {"np": np, "run": run, "finish": in_python(raise_failure), "require_apart": _require_apart}
    call = generated("call", [*names, "keywords_"], _body(found, texts, leaves, result), known)
    # The keywords' own names stay out of the body, where they could hide others.
    passing = ", ".join([*names, f"({''.join(f'{name}, ' for name in keywords)})"])
    return eval(f"lambda {', '.join([*names, *keywords])}: call_({passing})", {"call_": numba.njit(call)})
