"""Running a library function's handler, and giving its results the dtypes that they have in plain Python.

NumPy's rules for dtypes differ from one function to the next. So when an argument has a narrow dtype, the real
function is called on small samples, and the handler's results are cast to the dtypes that it gave. No handler has to
know them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, mixed_arrays
from satgrad.frontend.core import dtypes, mixed, stand_ins
from satgrad.frontend.core.library import METHODS
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import DynamicList, Native, Scalar, Static, Tuple, Value
from satgrad.frontend.core.views import Array, Index
from satgrad.frontend.datamodel import objects, protocols
from satgrad.terms.hosts import module_of

_LARGEST_SAMPLE = 32
_quietly = functools.partial(warnings.catch_warnings, action="ignore")
# Besides the ufuncs, these know the upper half of uint64, or never look at a value.
_FOR_ALL_BITS = frozenset(
    {"array", "asarray", "astype", "copy", "fill", "full", "where", "shape", "size", "ndim", "reshape", "ravel"}
    | {"flatten", "transpose", "zeros_like", "empty_like", "ones_like", "full_like"}
)


def call(tracer: Tracer, called: Any, native: Native, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Run the handler of what was called, and give its results the dtypes that they have in plain Python."""

    def apply(*values: Value) -> Value:
        return _call(tracer, called, native, values[: len(args)], dict(zip(keywords, values[len(args) :], strict=True)))

    if called in (np.arctan2, np.copysign, np.signbit):
        args = [mixed.without_negative_zero(tracer.build, x) if isinstance(x, Scalar) else x for x in args]
    is_ufunc = isinstance(called, np.ufunc)
    takes_no_integers = is_ufunc and not any(loop.startswith("l") for loop in called.types)
    is_real = takes_no_integers or (is_ufunc and mixed_arrays.gives_floats(tracer, args))
    if is_real or not _in_numpy(called) or called in (np.ndim, np.shape, np.size, np.isscalar):
        return _call(tracer, called, native, args, keywords)
    return mixed_arrays.with_each_dtype(tracer, apply, *args, *keywords.values())


def _call(tracer: Tracer, called: Any, native: Native, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    function = _in_numpy(called)
    given = list(arrays.flattened(tracer, (*args, *keywords.values()))) if function else []
    if container := next(filter(None, map(stand_ins.container_of, given)), None):
        return container.call_numpy(tracer, called, native.name, args, keywords)
    if function and (result := protocols.taken_over(tracer, called, native.name, args, keywords)) is not None:
        return result
    if not function or not any(map(_is_narrow, given)):
        return native.handler(tracer, *args, **keywords)
    if not isinstance(called, np.ufunc | type) and native.name not in _FOR_ALL_BITS:
        for source in (arrays.operand(tracer, part) for part in given if arrays.is_numeric(part)):
            _refuse_upper_half(tracer, source, native.name)

    model = _result_on_samples(tracer, function, args, keywords, given)
    wanted = set(_dtypes_in(model)) - {np.dtype(bool)}
    for dtype in (dtype for dtype in wanted if not dtypes.is_supported(dtype)):
        cause = f"`{native.name}` gives {dtype} here, which cannot be compiled"
        remedy = "convert its argument with `.astype(np.float32)`" if dtype == np.float16 else "use floats"
        raise tracer.refuse(cause, remedy)
    if wanted and np.uint64 not in map(arrays.narrow_of, given):  # With an int64, it would give a float.
        args = [_widened(tracer, x, wanted) for x in args]
        keywords = {k: _widened(tracer, x, wanted) for k, x in keywords.items()}
    result = native.handler(tracer, *args, **keywords)
    numbers = filter(arrays.is_numeric, arrays.flattened(tracer, [result]))
    if model is NotImplemented and not all(map(_is_narrow, numbers)):
        cause = f"the dtype that `{native.name}` gives for these arguments cannot be found"
        raise tracer.refuse(cause, "convert them to float64 or int64 first")
    return _like(tracer, result, model)


def _in_numpy(called: Any) -> Callable[..., Any] | None:
    if isinstance(called, Native):
        is_method = any(METHODS.get((owner, called.name)) is called for owner in (np.ndarray, np.ufunc))
        return (lambda own, *args, **keywords: getattr(own, called.name)(*args, **keywords)) if is_method else None
    package = module_of(called).partition(".")[0]
    is_numeric = isinstance(called, np.ufunc) or called is operator.matmul or package in ("numpy", "scipy")
    return called if is_numeric else None


def _is_narrow(value: Value) -> bool:
    if isinstance(value, Static):
        with contextlib.suppress(TypeError, ValueError, SyntaxError, KeyError), _quietly():
            return isinstance(value.obj, type | str | np.dtype) and bool(dtypes.narrow_of(np.dtype(value.obj)))
    if isinstance(value, DynamicList):
        return dynamic_lists.holds_narrow(value.structure)
    return bool(arrays.narrow_of(value))


def _refuse_upper_half(tracer: Tracer, source: arrays.Lazy, name: str) -> None:
    build = tracer.build

    def check(index: Index) -> None:
        cause = f"`{name}` is given a uint64 of 2**63 or more"
        tracer.refuse_unless(build("le", 0, source.at(index, None)), cause, "use operators and ufuncs on such numbers")

    if source.narrow is np.uint64:
        tracer.for_each(source.shape, check)


def _result_on_samples(
    tracer: Tracer,
    function: Callable[..., Any],
    args: Sequence[Value],
    keywords: Mapping[str, Value],
    given: Sequence[Value],
) -> Any:
    """What the function gives for small arguments of the same types, or NotImplemented if it accepts none."""

    def sample(value: Value, size: int, knows: bool) -> Any:
        def number(node: Any, default: int) -> Any:
            return node.value if knows and node.is_constant and abs(node.value) <= _LARGEST_SAMPLE else default

        value = tracer.contents(value)
        if isinstance(value, Tuple):
            return (list if value.tag is list else tuple)(sample(part, size, knows) for part in value.parts)
        if isinstance(value, DynamicList):
            return [sample(dynamic_lists.item_at(tracer, value, tracer.build.constant(0)), size, knows)] * size
        if isinstance(value, Scalar):
            return objects.class_of(value)(number(value.node, size - 1))
        if arrays.is_array(value):
            source = arrays.operand(tracer, value)
            shape = [number(length, size) for length in source.shape]
            # Ones on the diagonal, so that a matrix can be factorised.
            return np.broadcast_to(np.eye(*shape[-2:]) if shape[1:] else 1, shape).astype(source.dtype)
        return value.obj if isinstance(value, Static) else lambda *_: 0.0

    lengths = (length for value in given if arrays.is_array(value) for length in arrays.operand(tracer, value).shape)
    sizes = dict.fromkeys((2, 1, 3, 12, *(n.index for n in lengths if n.is_constant and n.index <= _LARGEST_SAMPLE)))
    with _quietly(), np.errstate(all="ignore"):
        for size, knows in ((size, knows) for knows in (True, False) for size in sizes):
            with contextlib.suppress(TypeError, ValueError, LookupError, ArithmeticError):
                named = {name: sample(value, size, knows) for name, value in keywords.items()}
                return function(*(sample(value, size, knows) for value in args), **named)
    return NotImplemented


def _dtypes_in(model: Any) -> Iterator[dtypes.DType]:
    if isinstance(model, np.ndarray | np.generic):
        yield model.dtype
    for part in model if isinstance(model, tuple | list) else ():
        yield from _dtypes_in(part)


def _widened(tracer: Tracer, value: Value, wanted: set[dtypes.DType]) -> Value:
    """An operand whose dtype no result has is made wide, or the work would be rounded or wrapped to it."""
    contents = tracer.contents(value)
    if isinstance(contents, Tuple) and any(map(_is_narrow, arrays.flattened(tracer, [contents]))):
        return contents.with_parts(_widened(tracer, part, wanted).settled(tracer) for part in contents.parts)
    if arrays.narrow_of(value) is None or arrays.operand(tracer, value).dtype in wanted:
        return value
    return dataclasses.replace(value if isinstance(value, Scalar) else arrays.operand(tracer, value), narrow=None)


def _like(tracer: Tracer, result: Value, model: Any) -> Value:
    contents = tracer.contents(result)
    if isinstance(contents, Tuple) and isinstance(model, tuple | list) and len(model) == len(contents.parts):
        parts = (_like(tracer, part, own).settled(tracer) for part, own in zip(contents.parts, model, strict=True))
        return contents.with_parts(parts) if contents is result else tracer.new_object(list, contents.with_parts(parts))
    if not (arrays.is_numeric(result) and isinstance(model, np.ndarray | np.generic)):
        return result
    if arrays.operand(tracer, result).dtype == model.dtype:
        return result
    converted = arrays.cast(tracer, result, model.dtype)
    return converted.settled(tracer) if isinstance(result, Array) else converted
