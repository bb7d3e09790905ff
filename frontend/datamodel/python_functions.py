"""Python's built-in functions, and those of `math` that no primitive names."""

from __future__ import annotations

import copy
import enum
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core import flow, mixed, mixed_operations, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import FUNCTIONS, implements
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    NONE,
    Bound,
    Closure,
    Native,
    Object,
    OneShot,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Suspended,
    Tuple,
    Value,
    Witnessed,
    Wrapped,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Flat
from satgrad.frontend.datamodel import (
    builtins_in_python,
    iteration,
    iterators_in_python,
    lists,
    objects,
    operators,
    texts,
)
from satgrad.frontend.libraries import pandas_data
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def in_prelude(m: Machine, function: Callable[..., Any], *args: Value) -> Value:
    result: Value = m.call(m.context.prelude_function(function), *args)
    return result


def number(m: Machine, value: Value, role: str = "this argument") -> Scalar:
    if isinstance(value, Static) and isinstance(value.obj, int | float):
        return m.scalar(float(value.obj))
    if arrays.is_array(value):
        raise m.refuse(f"{role} is an array, where a number is needed", "index it, or use NumPy's function")
    if not isinstance(value, Scalar):
        if any(objects.special_method(m, value, name) for name in ("__float__", "__int__", "__index__")):
            raise m.refuse(f"{role} is an object, where a number is needed", "pass the number that it holds")
        raise m.throw(TypeError, f"must be real number, not {objects.class_of(value).__name__}")
    return value


# ---- Conversions


def _parsed(m: Machine, cls: type, text: Value) -> Value:
    known = texts.known(m, text)
    assert isinstance(known, Static)
    try:
        return objects.constant(m, cls(known.obj))
    except ValueError as error:
        raise m.throw(ValueError, str(error)) from None


@implements(float)
def _float(m: Machine, x: Value | None = None, /) -> Value:
    if x is not None and texts.is_text(x):
        return _parsed(m, float, x)
    return m.scalar(0.0) if x is None else Scalar(scalars.real(m, number(m, x)))


@implements(int, math.trunc, operator.index)
def _int(m: Machine, x: Value, /) -> Value:
    return _parsed(m, int, x) if texts.is_text(x) else Scalar(scalars.integer(m, number(m, x)))


@implements(bool)
def _bool(m: Machine, x: Value, /) -> Value:
    return Scalar(operators.truth(m, x))


def _rounded(name: str, m: Machine, x: Value, /) -> Value:
    x = number(m, x)
    return _int(m, mixed.with_equal_term(x, scalars.primitive(m, name, x).node) if x.node.type is REAL else x)


FUNCTIONS[math.floor] = Native("floor", functools.partial(_rounded, "floor"))
FUNCTIONS[math.ceil] = Native("ceil", functools.partial(_rounded, "ceil"))


@implements(round)
def _round(m: Machine, x: Value, /, ndigits: Value = NONE) -> Value:
    if ndigits != NONE:
        raise m.refuse("`round` to a number of digits is decimal", "write `round(x * 100) / 100` or the like")
    return _rounded("rint", m, x)


# ---- Arithmetic


def _operator(name: str, m: Machine, *operands: Value) -> Value:
    return operators.apply(m, name, *operands)


for _name in ("add", "sub", "mul", "neg", "pow", "mod", "lt", "le", "gt", "ge", "eq", "ne", "abs"):
    FUNCTIONS[getattr(operator, _name)] = Native(_name, functools.partial(_operator, _name))
for _name, _own in {"truediv": "div", "floordiv": "floor_divide", "and_": "and", "or_": "or", "xor": "xor"}.items():
    FUNCTIONS[getattr(operator, _name)] = Native(_name, functools.partial(_operator, _own))
FUNCTIONS[abs] = FUNCTIONS[operator.abs]
FUNCTIONS[operator.is_] = Native("is_", operators.identical)


@implements(pow)
def _pow(m: Machine, base: Value, exp: Value) -> Value:
    return operators.apply(m, "pow", base, exp)


@implements(divmod)
def _divmod(m: Machine, a: Value, b: Value, /) -> Value:
    return tuple_of(operators.apply(m, name, a, b).settled(m) for name in ("floor_divide", "mod"))


def _extreme(name: str, m: Machine, *args: Value, key: Value = NONE, default: Value | None = None) -> Value:
    if default is not None:
        m.require(len(args) == 1, TypeError, f"{name}() takes a default only with one iterable")
        listed = lists.copy(m, args[0])
        return flow.branch(m, operators.truth(m, listed), lambda: _extreme(name, m, listed, key=key), lambda: default)
    items = list(args) if len(args) > 1 else iteration.known_items(m, args[0].settled(m))
    numbers = [item for item in items or () if isinstance(item, Scalar)]
    if key == NONE and numbers and numbers == items:
        return functools.reduce(functools.partial(mixed_operations.extreme, m, name), numbers)
    source = args[0] if items is None else tuple_of(item.settled(m) for item in items)
    return in_prelude(m, builtins_in_python.builtin_extreme, source, m.scalar(name == "max"), key)


FUNCTIONS[max] = Native("max", functools.partial(_extreme, "max"))
FUNCTIONS[min] = Native("min", functools.partial(_extreme, "min"))


@implements(sum)
def _sum(m: Machine, items: Value, /, start: Value | None = None) -> Value:
    return in_prelude(m, builtins_in_python.builtin_sum, items, start or m.scalar(0))


@implements(math.prod)
def _prod(m: Machine, items: Value, /, *, start: Value | None = None) -> Value:
    return in_prelude(m, builtins_in_python.builtin_prod, items, start or m.scalar(1))


def _from_prelude(function: Callable[..., Any], m: Machine, *args: Value) -> Value:
    return in_prelude(m, function, *args)


_IN_PRELUDE: dict[Any, Callable[..., Any]] = {
    any: builtins_in_python.builtin_any,
    all: builtins_in_python.builtin_all,
    **{getattr(math, name): getattr(builtins_in_python, name) for name in ("fsum", "factorial", "comb", "gcd")},
}
FUNCTIONS.update({f: Native(f.__name__, functools.partial(_from_prelude, own)) for f, own in _IN_PRELUDE.items()})


@implements(math.dist)
def _dist(m: Machine, p: Value, q: Value, /) -> Value:
    return in_prelude(m, builtins_in_python.dist, iteration.stored_items(p), iteration.stored_items(q))


@implements(math.log)
def _log(m: Machine, x: Value, base: Value | None = None, /) -> Value:
    top, *bottom = (scalars.primitive(m, "log", number(m, y), strict=True) for y in (x, base) if y)
    return scalars.apply(m, "div", top, *bottom) if bottom else top


@implements(math.hypot)
def _hypot(m: Machine, *coordinates: Value) -> Value:
    first, *others = [number(m, x) for x in coordinates] or [m.scalar(0.0)]
    start = first if others else scalars.primitive(m, "abs", first, strict=True)
    return functools.reduce(lambda a, b: scalars.primitive(m, "hypot", a, b, strict=True), others, start)


@implements(math.isclose)
def _isclose(m: Machine, a: Value, b: Value, *, rel_tol: Value | None = None, abs_tol: Value | None = None) -> Value:
    return in_prelude(m, builtins_in_python.isclose, a, b, rel_tol or m.scalar(1e-9), abs_tol or m.scalar(0.0))


@implements(math.ldexp)
def _ldexp(m: Machine, x: Value, exponent: Value, /) -> Value:
    x = Scalar(scalars.real(m, number(m, x)))
    result = scalars.primitive(m, "ldexp", x, Scalar(indexing.whole_number(m, exponent, "the exponent")), strict=True)
    m.require(m.build("either", m.build("isfinite", result.node), m.build("negate", m.build("isfinite", x.node))),
              OverflowError, "math range error")  # fmt: skip
    return result


@implements(math.frexp)
def _frexp(m: Machine, x: Value, /) -> Value:
    exponent = scalars.primitive(m, "binary_exponent", number(m, x), strict=True)
    mantissa = scalars.primitive(m, "ldexp", number(m, x), scalars.apply(m, "neg", exponent), strict=True)
    return tuple_of([mantissa, _int(m, exponent)])


@implements(math.modf)
def _modf(m: Machine, x: Value, /) -> Value:
    build, node = m.build, scalars.real(m, number(m, x))
    whole = build("trunc", node)
    return tuple_of([Scalar(build("select", build("isinf", node), 0.0, build("sub", node, whole))), Scalar(whole)])


# ---- Iteration


@implements(range, "numba.prange")
def _range(m: Machine, first: Value, /, *others: Value) -> Value:
    m.require(len(others) < 3, TypeError, "range expected at most 3 arguments")
    given = [indexing.whole_number(m, bound, "an argument of `range`") for bound in (first, *others)]
    start, stop, step = [*[m.build.constant(0)] * (len(given) == 1), *given, m.build.constant(1)][:3]
    m.require(m.build("ne", step, 0), ValueError, "range() arg 3 must not be zero")
    return Range(None, tuple(map(m.scalar, (start, stop, step))))


@implements(slice)
def _slice(m: Machine, first: Value, stop: Value | None = None, step: Value = NONE, /) -> Value:
    return Slice(None, (NONE, first, NONE) if stop is None else (first, stop, step))


@implements(enumerate)
def _enumerate(m: Machine, iterable: Value, start: Value | None = None) -> Value:
    first = indexing.whole_number(m, start or m.scalar(0), "`start`")
    if isinstance(iterable := iteration.opened(m, iterable), Suspended):
        return in_prelude(m, iterators_in_python.enumerated, iterable, Scalar(first))
    return OneShot("enumerate", (iterable.settled(m), Scalar(first)))


def _holds_generator(iterable: Value) -> bool:
    return isinstance(iterable, Suspended) or (
        isinstance(iterable, OneShot) and any(map(_holds_generator, iterable.parts))
    )


@implements(zip)
def _zip(m: Machine, *iterables: Value, strict: Value | None = None) -> Value:
    is_strict = strict and known_integer(m, strict, "`strict`")
    iterables = tuple(iteration.opened(m, iterable.settled(m)) for iterable in iterables)
    places = [k for k, iterable in enumerate(iterables) if isinstance(iterable, Suspended)]
    others = [iterable for iterable in iterables if not isinstance(iterable, Suspended)]
    # Beside a tuple, a generator expression is listed first, so that the number of pairs is known.
    is_counted = any(map(iteration.is_expression, iterables)) and any(
        isinstance(m.contents(other), Tuple | Record | Static) for other in others
    )
    if len(places) == 1 and not (is_strict or is_counted or any(map(_holds_generator, others))):
        before, (generator, *after) = iterables[: places[0]], iterables[places[0] :]
        return in_prelude(m, iterators_in_python.zipped, tuple_of(before), generator, tuple_of(after))
    return OneShot("strict zip" if is_strict else "zip", iterables)


@implements(iter)
def _iter(m: Machine, iterable: Value, /) -> Value:
    iterable = iteration.opened(m, iterable)
    return iterable if isinstance(iterable, OneShot) else OneShot("generator", (iterable.settled(m),))


@implements(reversed)
def _reversed(m: Machine, sequence: Value, /) -> Value:
    if own := objects.special_method(m, sequence, "__reversed__"):
        result: Value = m.call(own)
        return result
    if any(objects.special_method(m, sequence, name) for name in ("__getitem__", "__len__")):
        return in_prelude(m, iterators_in_python.backwards, sequence)
    return OneShot("reversed", (iteration.stored_items(sequence.settled(m)),))


@implements(len)
def _len(m: Machine, sized: Value, /) -> Value:
    if arrays.is_array(sized):
        return Scalar(arrays.operand(m, sized).shape[0])
    if own := objects.special_method(m, sized, "__len__"):
        result: Value = m.call(own)
        return result
    if isinstance(sized, OneShot | Scalar):
        raise m.throw(TypeError, "this object has no len()")
    sized = iteration.stored_items(sized)
    return objects.with_contents(m, sized, lambda contents: Scalar(iteration.iterate(m, contents).length))


# ---- Objects


@implements(functools.partial)
def _partial(m: Machine, function: Value, /, *args: Value, **keywords: Value) -> Value:
    return Bound(tuple(keywords), (function, *(arg.settled(m) for arg in (*args, *keywords.values()))))


def classes_in(m: Machine, classes: Value) -> tuple[Any, ...]:
    if isinstance(classes, Tuple):
        return tuple(cls for part in classes.parts for cls in classes_in(m, part))
    if not isinstance(classes, Static):
        raise m.refuse("this is not a class that is known while compiling", "name a class, or a tuple of them")
    members = typing.get_args(classes.obj) if isinstance(classes.obj, types.UnionType) else (classes.obj,)
    return tuple(pandas_data.stand_in_for(cls) or cls for cls in members)


@implements(isinstance)
def _isinstance(m: Machine, value: Value, classes: Value, /) -> Value:
    def test(cls: Any) -> Node:
        if not getattr(cls, "_is_runtime_protocol", False) or not cls._is_protocol:
            return m.build.constant(
                issubclass(np.flatiter if isinstance(value, Flat) else objects.class_of(value), cls)
            )
        names = getattr(cls, "__protocol_attrs__", None) or vars(typing)["_get_protocol_attrs"](cls)
        tests = (operators.truth(m, _hasattr(m, value, Static(name))) for name in sorted(names))
        return functools.reduce(functools.partial(m.build, "both"), tests, m.build.constant(True))

    wanted = classes_in(m, classes)
    if isinstance(value, mixed.Mixed) and not any(getattr(cls, "_is_runtime_protocol", False) for cls in wanted):
        matching = [own for own in value.place.classes if issubclass(mixed_operations.python_class(own), wanted)]
        return Scalar(mixed.is_among(m.build, value, matching))
    tests = map(test, wanted)
    return Scalar(functools.reduce(functools.partial(m.build, "either"), tests, m.build.constant(False)))


def enum_member(m: Machine, cls: Any, args: Sequence[Value]) -> Value:
    """`cls(value)`."""
    if len(args) != 1 or issubclass(cls, enum.Flag) or objects.class_attribute(m, cls.__mro__, "_missing_"):
        raise m.refuse(f"this call of `{cls.__name__}` cannot be compiled", "name the member, or choose it with `if`")

    def among(members: Sequence[enum.Enum]) -> Value:
        if not members:
            raise m.throw(ValueError, f"this is not a valid {cls.__name__}")
        is_it = operators.truth(m, operators.apply(m, "eq", args[0], objects.constant(m, members[0].value)))
        is_it = m.build("either", is_it, node_of(operators.identical(m, args[0], Static(members[0]))))
        return flow.branch(m, is_it, lambda: Static(members[0]), lambda: among(members[1:]))

    return among(list(dict.fromkeys(cls.__members__.values())))


@implements(type)
def _type(m: Machine, value: Value, /) -> Value:
    return mixed_operations.each_class(m, lambda x: Static(objects.class_of(x)), value)


@implements(callable)
def _callable(m: Machine, value: Value, /) -> Value:
    if isinstance(value, Static):
        return m.scalar(callable(value.obj))
    return m.scalar(isinstance(value, Closure | Bound | Wrapped) or bool(objects.special_method(m, value, "__call__")))


@implements(hasattr)
def _hasattr(m: Machine, value: Value, name: Static, /) -> Value:
    if isinstance(value, Static):
        return m.scalar(objects.static_has(m, value.obj, name.obj))
    if isinstance(value, mixed.Mixed):
        having = [own for own in value.place.classes if hasattr(mixed_operations.python_class(own), name.obj)]
        return Scalar(mixed.is_among(m.build, value, having))
    cls = objects.class_of(value)

    def test(contents: Value) -> Value:
        if isinstance(contents, Record) and cls is not dict and name.obj in contents.items:
            return m.scalar(True)
        # Only reading it tells whether a property, a slot or `__getattr__` raises.
        is_computed = any(objects.class_attribute(m, cls.__mro__, each) for each in (name.obj, "__getattr__"))
        if is_computed or (isinstance(value, Closure | Bound | Wrapped | Witnessed) and not hasattr(cls, name.obj)):
            return in_prelude(m, builtins_in_python.has_attribute, value, name)
        return m.scalar(hasattr(cls, name.obj))

    return objects.with_contents(m, value, test)


@implements(getattr)
def _getattr(m: Machine, value: Value, name: Static, default: Value | None = None, /) -> Value:
    is_there = m.build.constant(True) if default is None else operators.truth(m, _hasattr(m, value, name))
    return flow.branch(m, is_there, lambda: objects.get_attribute(m, value, name.obj), lambda: default or NONE)


@implements(copy.copy)
def _shallow_copy(m: Machine, value: Value, /) -> Value:
    if arrays.is_array(value):
        return arrays.materialise(m, arrays.operand(m, value))
    if objects.class_of(value) is list:
        return lists.copy(m, value)
    if own := objects.special_method(m, value, "__copy__"):
        made: Value = m.call(own)
        return made
    for name in ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"):
        if objects.special_method(m, value, name):
            raise m.refuse(f"an object that has `{name}` is copied", "give its class a `__copy__`")
    return m.new_object(value.tag, m.contents(value)) if isinstance(value, Object) else value
