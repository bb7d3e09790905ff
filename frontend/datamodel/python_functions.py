"""The handlers of Python's built-in functions, and of those in `math` and `operator` that no primitive stands for.

Those that need a loop pass their arguments on to a function of `builtins_in_python.py`.
"""

from __future__ import annotations

import copy
import enum
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core import flow, mixed, mixed_operations, scalars, stand_ins
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import FUNCTIONS, PROPERTIES, implements, in_prelude, method
from satgrad.frontend.core.tracer import Tracer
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
from satgrad.frontend.datamodel import (
    builtins_in_python,
    containers,
    folding,
    iteration,
    iterators_in_python,
    lists,
    native_types,
    objects,
    operators,
    texts,
)
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def number(tracer: Tracer, value: Value, role: str = "this argument") -> Scalar:
    """A value that must be a single number. `role` names it in the refusal."""
    if isinstance(value, Static) and isinstance(value.obj, int | float | Fraction):
        return tracer.scalar(float(value.obj))
    if arrays.is_array(value):
        raise tracer.refuse(f"{role} is an array, where a number is needed", "index it, or use NumPy's function")
    if not isinstance(value, Scalar):
        if own := objects.converted(tracer, value, "__float__", "__index__"):
            return Scalar(scalars.real(tracer, own))
        raise tracer.throw(TypeError, f"must be real number, not {objects.class_of(value).__name__}")
    return value


# ---- Conversions


def _parsed(tracer: Tracer, cls: type, text: Value) -> Value:
    known = texts.known(tracer, text)
    assert isinstance(known, Static)
    try:
        return objects.constant(tracer, cls(known.obj))
    except ValueError as error:
        raise tracer.throw(ValueError, str(error)) from None


@implements(float)
def _float(tracer: Tracer, x: Value | None = None, /) -> Value:
    if x is not None and texts.is_text(x):
        return _parsed(tracer, float, x)
    return tracer.scalar(0.0) if x is None else Scalar(scalars.real(tracer, number(tracer, x)))


def _require_no_instance(tracer: Tracer, x: Value, name: str) -> None:
    """An instance's `__float__` is no way to an integer."""
    message = f"type {objects.class_of(x).__name__} doesn't define {name} method"
    tracer.require(not isinstance(x, Object | Record), TypeError, message)


@implements(math.trunc)
def _trunc(tracer: Tracer, x: Value, /) -> Value:
    if own := objects.special_method(tracer, x, "__trunc__"):
        return tracer.call(own)
    _require_no_instance(tracer, x, "__trunc__")
    return _int(tracer, x)


@implements(operator.index)
def _index(tracer: Tracer, x: Value, /) -> Value:
    x = objects.converted(tracer, x, "__index__") or x
    _require_no_instance(tracer, x, "__index__")
    return _int(tracer, x)


@implements(int)
def _int(tracer: Tracer, x: Value, /) -> Value:
    x = objects.converted(tracer, x, "__int__", "__index__") or x
    _require_no_instance(tracer, x, "__int__")
    return _parsed(tracer, int, x) if texts.is_text(x) else Scalar(scalars.integer(tracer, number(tracer, x)))


@implements(bool)
def _bool(tracer: Tracer, x: Value, /) -> Value:
    return Scalar(operators.truth(tracer, x))


def _rounded(name: str, tracer: Tracer, x: Value, /) -> Value:
    if own := objects.special_method(tracer, x, f"__{name}__"):
        return tracer.call(own)
    x = number(tracer, x)
    return _int(tracer, mixed.with_equal_term(x, scalars.primitive(tracer, name, x).node) if x.node.type is REAL else x)


FUNCTIONS[math.floor] = Native("floor", functools.partial(_rounded, "floor"))
FUNCTIONS[math.ceil] = Native("ceil", functools.partial(_rounded, "ceil"))


@implements(round)
def _round(tracer: Tracer, x: Value, /, ndigits: Value = NONE) -> Value:
    if own := objects.special_method(tracer, x, "__round__"):
        return tracer.call(own, *[ndigits] * (ndigits != NONE))
    _require_no_instance(tracer, x, "__round__")
    if ndigits == NONE:
        return _rounded("rint", tracer, x)
    if isinstance(x, Scalar) and (known := folding.folded(tracer, round, (x, ndigits))):
        return known
    places = known_integer(tracer, ndigits, "the number of digits")
    return mixed_operations.each_class(tracer, functools.partial(_round_to, tracer, places), number(tracer, x))


def _round_to(tracer: Tracer, places: int, x: Scalar) -> Value:
    if not x.python:
        return tracer.call(Static(np.round), x, tracer.scalar(places))
    if x.node.type is not REAL and places >= 0:
        return _int(tracer, x)
    if abs(places) > (22 if x.node.type is REAL else 18):  # No float or int64 is a larger power of ten.
        raise tracer.refuse(f"a number is rounded to {places} digits", "scale it first")
    if x.node.type is not REAL:
        return in_prelude(tracer, builtins_in_python.nearest_multiple, x, tracer.scalar(10**-places))
    build, scale = tracer.build, float(10 ** abs(places))
    name, scaling = ("round_fraction", "mul") if places >= 0 else ("round_multiple", "div")
    has_more_digits = build("lt", build("abs", build(scaling, x.node, scale)), 2.0**53)
    return Scalar(build("select", has_more_digits, build(name, x.node, scale), build("stop_gradient", x.node)))


# ---- Arithmetic


def _operator(name: str, tracer: Tracer, *operands: Value) -> Value:
    return operators.apply(tracer, name, *operands)


for _name in ("add", "sub", "mul", "neg", "pow", "mod", "lt", "le", "gt", "ge", "eq", "ne", "abs"):
    FUNCTIONS[getattr(operator, _name)] = Native(_name, functools.partial(_operator, _name))
for _name, _own in {"truediv": "div", "floordiv": "floor_divide", "and_": "and", "or_": "or", "xor": "xor"}.items():
    FUNCTIONS[getattr(operator, _name)] = Native(_name, functools.partial(_operator, _own))
for _name in ("pos", "invert", "lshift", "rshift"):
    FUNCTIONS[getattr(operator, _name)] = Native(_name, functools.partial(_operator, _name))
FUNCTIONS[abs] = FUNCTIONS[operator.abs]
FUNCTIONS[operator.is_] = Native("is_", operators.identical)
FUNCTIONS[operator.truth] = FUNCTIONS[bool]
FUNCTIONS[operator.getitem] = Native("getitem", containers.get_item)
FUNCTIONS[operator.setitem] = Native("setitem", containers.set_item)
FUNCTIONS[operator.delitem] = Native("delitem", containers.delete_item)


@implements(operator.not_)
def _not(tracer: Tracer, a: Value, /) -> Value:
    return Scalar(tracer.build("negate", operators.truth(tracer, a)))


@implements(operator.contains)
def _contains(tracer: Tracer, container: Value, item: Value, /) -> Value:
    return operators.contains(tracer, item, container)


def _named_method(function: Any, tracer: Tracer, own: Value) -> Value:
    """A special method that the program calls by its name, as in `map(row.__getitem__, places)`."""
    return Bound((), (Static(function), own.settled(tracer)))


for _name in ("getitem", "setitem", "contains", "len"):
    for _owner in (np.ndarray, list):
        PROPERTIES[_owner, f"__{_name}__"] = functools.partial(_named_method, getattr(operator, _name, len))
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    PROPERTIES[np.ndarray, f"__{_name}__"] = functools.partial(_named_method, getattr(operator, _name))


def _real_part(tracer: Tracer, x: Value, /) -> Value:
    return operators.apply(tracer, "pos", x)


def _imaginary_part(tracer: Tracer, x: Value, /) -> Value:
    return mixed_operations.each_class(tracer, lambda y: tracer.scalar(0.0 if node_of(y).type is REAL else 0), x)


for _number in (int, float):
    PROPERTIES[_number, "real"], PROPERTIES[_number, "imag"] = _real_part, _imaginary_part
    method(_number, "conjugate")(_real_part)


@method(float, "is_integer")
def _is_integer(tracer: Tracer, x: Value, /) -> Value:
    build, node = tracer.build, scalars.real(tracer, number(tracer, x))
    return Scalar(build("both", build("isfinite", node), build("eq", node, build("floor", node))))


@implements(pow)
def _pow(tracer: Tracer, base: Value, exp: Value) -> Value:
    return operators.apply(tracer, "pow", base, exp)


@implements(divmod)
def _divmod(tracer: Tracer, a: Value, b: Value, /) -> Value:
    return tuple_of(operators.apply(tracer, name, a, b).settled(tracer) for name in ("floor_divide", "mod"))


def _extreme(name: str, tracer: Tracer, *args: Value, key: Value = NONE, default: Value | None = None) -> Value:
    if default is not None:
        tracer.require(len(args) == 1, TypeError, f"{name}() takes a default only with one iterable")
        listed = lists.copy(tracer, args[0])
        has_items = operators.truth(tracer, listed)
        return flow.branch(tracer, has_items, lambda: _extreme(name, tracer, listed, key=key), lambda: default)
    items = list(args) if len(args) > 1 else iteration.known_items(tracer, args[0].settled(tracer))
    numbers = [item for item in items or () if isinstance(item, Scalar)]
    if key == NONE and numbers and numbers == items:
        return functools.reduce(functools.partial(mixed_operations.extreme, tracer, name), numbers)
    source = args[0] if items is None else tuple_of(item.settled(tracer) for item in items)
    return in_prelude(tracer, builtins_in_python.builtin_extreme, source, tracer.scalar(name == "max"), key)


FUNCTIONS[max] = Native("max", functools.partial(_extreme, "max"))
FUNCTIONS[min] = Native("min", functools.partial(_extreme, "min"))


@implements(sum)
def _sum(tracer: Tracer, items: Value, /, start: Value | None = None) -> Value:
    return in_prelude(tracer, builtins_in_python.builtin_sum, items, start or tracer.scalar(0))


@implements(math.prod)
def _prod(tracer: Tracer, items: Value, /, *, start: Value | None = None) -> Value:
    return in_prelude(tracer, builtins_in_python.builtin_prod, items, start or tracer.scalar(1))


def _from_prelude(function: Callable[..., Any], tracer: Tracer, *args: Value) -> Value:
    return in_prelude(tracer, function, *args)


_IN_PRELUDE: dict[Any, Callable[..., Any]] = {
    any: builtins_in_python.builtin_any,
    all: builtins_in_python.builtin_all,
    **{getattr(math, name): getattr(builtins_in_python, name) for name in ("fsum", "factorial", "comb", "gcd")},
}
FUNCTIONS.update({f: Native(f.__name__, functools.partial(_from_prelude, own)) for f, own in _IN_PRELUDE.items()})


@implements(math.dist)
def _dist(tracer: Tracer, p: Value, q: Value, /) -> Value:
    return in_prelude(tracer, builtins_in_python.dist, iteration.stored_items(p), iteration.stored_items(q))


@implements(math.log)
def _log(tracer: Tracer, x: Value, base: Value | None = None, /) -> Value:
    top, *bottom = (scalars.primitive(tracer, "log", number(tracer, y), strict=True) for y in (x, base) if y)
    return scalars.apply(tracer, "div", top, *bottom) if bottom else top


@implements(math.hypot)
def _hypot(tracer: Tracer, *coordinates: Value) -> Value:
    first, *others = [number(tracer, x) for x in coordinates] or [tracer.scalar(0.0)]
    start = first if others else scalars.primitive(tracer, "abs", first, strict=True)
    return functools.reduce(lambda a, b: scalars.primitive(tracer, "hypot", a, b, strict=True), others, start)


@implements(math.isclose)
def _isclose(
    tracer: Tracer, a: Value, b: Value, *, rel_tol: Value | None = None, abs_tol: Value | None = None
) -> Value:
    tolerances = rel_tol or tracer.scalar(1e-9), abs_tol or tracer.scalar(0.0)
    return in_prelude(tracer, builtins_in_python.isclose, a, b, *tolerances)


@implements(math.ldexp)
def _ldexp(tracer: Tracer, x: Value, exponent: Value, /) -> Value:
    x = Scalar(scalars.real(tracer, number(tracer, x)))
    power = Scalar(indexing.whole_number(tracer, exponent, "the exponent"))
    result = scalars.primitive(tracer, "ldexp", x, power, strict=True)
    was_infinite = tracer.build("negate", tracer.build("isfinite", x.node))
    fits = tracer.build("either", tracer.build("isfinite", result.node), was_infinite)
    tracer.require(fits, OverflowError, "math range error")
    return result


@implements(math.frexp)
def _frexp(tracer: Tracer, x: Value, /) -> Value:
    exponent = scalars.primitive(tracer, "binary_exponent", x := number(tracer, x), strict=True)
    mantissa = scalars.primitive(tracer, "ldexp", x, scalars.apply(tracer, "neg", exponent), strict=True)
    return tuple_of([mantissa, _int(tracer, exponent)])


@implements(math.modf)
def _modf(tracer: Tracer, x: Value, /) -> Value:
    x = number(tracer, x)
    return tuple_of([scalars.fraction(tracer, x), Scalar(tracer.build("trunc", scalars.real(tracer, x)))])


# ---- Iteration


@implements(range, "numba.prange")
def _range(tracer: Tracer, first: Value, /, *others: Value) -> Value:
    tracer.require(len(others) < 3, TypeError, "range expected at most 3 arguments")
    given = [indexing.whole_number(tracer, bound, "an argument of `range`") for bound in (first, *others)]
    start, stop, step = [*[tracer.build.constant(0)] * (len(given) == 1), *given, tracer.build.constant(1)][:3]
    tracer.require(tracer.build("ne", step, 0), ValueError, "range() arg 3 must not be zero")
    return Range(None, tuple(map(tracer.scalar, (start, stop, step))))


@implements(slice)
def _slice(tracer: Tracer, first: Value, stop: Value | None = None, step: Value = NONE, /) -> Value:
    return Slice(None, (NONE, first, NONE) if stop is None else (first, stop, step))


@implements(enumerate)
def _enumerate(tracer: Tracer, iterable: Value, start: Value | None = None) -> Value:
    first = indexing.whole_number(tracer, start or tracer.scalar(0), "`start`")
    if isinstance(iterable := iteration.opened(tracer, iterable), Suspended):
        return in_prelude(tracer, iterators_in_python.enumerated, iterable, Scalar(first))
    return OneShot("enumerate", (iterable.settled(tracer), Scalar(first)))


def _holds_generator(iterable: Value) -> bool:
    sources = iterable.parts if isinstance(iterable, OneShot) else ()
    return isinstance(iterable, Suspended) or any(map(_holds_generator, sources))


@implements(zip)
def _zip(tracer: Tracer, *iterables: Value, strict: Value | None = None) -> Value:
    is_strict = strict and known_integer(tracer, strict, "`strict`")
    if iterables[1:] and not is_strict and all(objects.class_of(x) is objects.Cursor for x in iterables):
        return in_prelude(tracer, builtins_in_python.in_step, tuple_of(iterables))  # As in `zip(items, items)`.
    iterables = tuple(iteration.opened(tracer, iterable.settled(tracer)) for iterable in iterables)
    places = [k for k, iterable in enumerate(iterables) if isinstance(iterable, Suspended)]
    others = [iterable for iterable in iterables if not isinstance(iterable, Suspended)]
    # Beside a tuple, a generator expression is listed first, so that the number of pairs is known.
    have_lengths = (isinstance(tracer.contents(other), Tuple | Record | Static) for other in others)
    is_counted = any(map(iteration.is_expression, iterables)) and any(have_lengths)
    if len(places) == 1 and not (is_strict or is_counted or any(map(_holds_generator, others))):
        before, (generator, *after) = iterables[: places[0]], iterables[places[0] :]
        return in_prelude(tracer, iterators_in_python.zipped, tuple_of(before), generator, tuple_of(after))
    return OneShot("strict zip" if is_strict else "zip", iterables)


@implements(iter)
def _iter(tracer: Tracer, iterable: Value, /) -> Value:
    if own := iteration.own_iterator(tracer, iterable):
        return own
    return iterable if isinstance(iterable, OneShot) else OneShot("generator", (iterable.settled(tracer),))


@implements(reversed)
def _reversed(tracer: Tracer, sequence: Value, /) -> Value:
    if own := objects.special_method(tracer, sequence, "__reversed__"):
        return tracer.call(own)
    if any(objects.special_method(tracer, sequence, name) for name in ("__getitem__", "__len__")):
        return in_prelude(tracer, iterators_in_python.backwards, sequence)
    return OneShot("reversed", (iteration.stored_items(sequence.settled(tracer)),))


@implements(len)
def _len(tracer: Tracer, sized: Value, /) -> Value:
    if arrays.is_array(sized):
        return Scalar(arrays.operand(tracer, sized).shape[0])
    if own := objects.special_method(tracer, sized, "__len__"):
        return tracer.call(own)
    if isinstance(sized, OneShot | Scalar):
        raise tracer.throw(TypeError, "this object has no len()")
    sized = iteration.stored_items(sized)
    return objects.with_contents(tracer, sized, lambda contents: Scalar(iteration.iterate(tracer, contents).length))


# ---- Objects


@implements(functools.partial)
def _partial(tracer: Tracer, function: Value, /, *args: Value, **keywords: Value) -> Value:
    return Bound(tuple(keywords), (function, *(arg.settled(tracer) for arg in (*args, *keywords.values()))))


def real_classes_in(tracer: Tracer, classes: Value) -> tuple[Any, ...]:
    if isinstance(classes, Tuple):
        return tuple(cls for part in classes.parts for cls in real_classes_in(tracer, part))
    if not isinstance(classes, Static):
        raise tracer.refuse("this is not a class that is known while compiling", "name a class, or a tuple of them")
    return typing.get_args(classes.obj) if isinstance(classes.obj, types.UnionType) else (classes.obj,)


def classes_in(tracer: Tracer, classes: Value) -> tuple[Any, ...]:
    """The classes that a value names, with its stand-in in place of any that has one."""
    members = real_classes_in(tracer, classes)
    entries = (stand_ins.for_class(cls) if isinstance(cls, type) else None for cls in members)
    return tuple(x.container.cls if x and x.container else cls for cls, x in zip(members, entries, strict=True))


@implements(isinstance)
def _isinstance(tracer: Tracer, value: Value, classes: Value, /) -> Value:
    def test(cls: Any) -> Node:
        if not getattr(cls, "_is_runtime_protocol", False) or not cls._is_protocol:
            return tracer.build.constant(issubclass(objects.class_of(value), cls))
        names = getattr(cls, "__protocol_attrs__", None) or vars(typing)["_get_protocol_attrs"](cls)
        tests = (operators.truth(tracer, _hasattr(tracer, value, Static(name))) for name in sorted(names))
        return tracer.build.fold("both", tests)

    wanted = classes_in(tracer, classes)
    if isinstance(value, mixed.Mixed) and not any(getattr(cls, "_is_runtime_protocol", False) for cls in wanted):
        matching = [own for own in value.place.classes if issubclass(mixed_operations.python_class(own), wanted)]
        return Scalar(mixed.is_among(tracer.build, value, matching))
    tests = map(test, wanted)
    return Scalar(tracer.build.fold("either", tests))


@implements(issubclass)
def _issubclass(tracer: Tracer, cls: Value, classes: Value, /) -> Value:
    if not isinstance(objects.usable(tracer, cls), Static):
        raise tracer.throw(TypeError, "issubclass() arg 1 must be a class")
    try:
        return tracer.scalar(issubclass(classes_in(tracer, cls)[0], classes_in(tracer, classes)))
    except TypeError as error:
        raise tracer.throw(TypeError, str(error)) from None


def enum_member(tracer: Tracer, cls: Any, args: Sequence[Value]) -> Value:
    """`cls(value)`."""
    if len(args) != 1 or issubclass(cls, enum.Flag) or objects.class_attribute(tracer, cls.__mro__, "_missing_"):
        cause = f"this call of `{cls.__name__}` cannot be compiled"
        raise tracer.refuse(cause, "name the member, or choose it with `if`")

    def among(members: Sequence[enum.Enum]) -> Value:
        if not members:
            raise tracer.throw(ValueError, f"this is not a valid {cls.__name__}")
        is_it = operators.are_equal(tracer, args[0], objects.constant(tracer, members[0].value))
        is_it = tracer.build("either", is_it, node_of(operators.identical(tracer, args[0], Static(members[0]))))
        return flow.branch(tracer, is_it, lambda: Static(members[0]), lambda: among(members[1:]))

    return among(list(dict.fromkeys(cls.__members__.values())))


@implements(type)
def _type(tracer: Tracer, value: Value, /) -> Value:
    return mixed_operations.each_class(tracer, lambda x: Static(objects.class_of(x)), value)


@implements(callable)
def _callable(tracer: Tracer, value: Value, /) -> Value:
    if isinstance(value, Static):
        return tracer.scalar(callable(value.obj))
    is_function = isinstance(value, Closure | Bound | Wrapped | Witnessed)
    return tracer.scalar(is_function or bool(objects.special_method(tracer, value, "__call__")))


@implements(hasattr)
def _hasattr(tracer: Tracer, value: Value, given: Value, /) -> Value:
    name = Static(objects.attribute_name(tracer, given))
    if isinstance(value, Static):
        return tracer.scalar(objects.static_has(tracer, value.obj, name.obj))
    if isinstance(value, mixed.Mixed):
        having = [own for own in value.place.classes if hasattr(mixed_operations.python_class(own), name.obj)]
        return Scalar(mixed.is_among(tracer.build, value, having))
    cls = objects.class_of(value)

    def test(contents: Value) -> Value:
        if isinstance(contents, Record) and native_types.field_key(cls, name.obj) in contents.items:
            return tracer.scalar(True)
        # Only reading it tells whether a property, a slot or `__getattr__` raises.
        is_computed = any(objects.class_attribute(tracer, cls.__mro__, each) for each in (name.obj, "__getattr__"))
        if is_computed or (isinstance(value, Closure | Bound | Wrapped | Witnessed) and not hasattr(cls, name.obj)):
            return in_prelude(tracer, builtins_in_python.has_attribute, value, name)
        return tracer.scalar(hasattr(cls, name.obj))

    return objects.with_contents(tracer, value, test)


@implements(getattr)
def _getattr(tracer: Tracer, value: Value, name: Value, default: Value | None = None, /) -> Value:
    read = functools.partial(objects.get_attribute, tracer, value, objects.attribute_name(tracer, name))
    if default is None:
        return read()
    return flow.branch(tracer, operators.truth(tracer, _hasattr(tracer, value, name)), read, lambda: default)


@implements(copy.copy)
def _shallow_copy(tracer: Tracer, value: Value, /) -> Value:
    if arrays.is_array(value):
        return arrays.materialise(tracer, value)
    if objects.class_of(value) is list:
        return lists.copy(tracer, value)
    if own := objects.special_method(tracer, value, "__copy__"):
        return tracer.call(own)
    for name in ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"):
        if objects.special_method(tracer, value, name):
            raise tracer.refuse(f"an object that has `{name}` is copied", "give its class a `__copy__`")
    return tracer.new_object(value.tag, tracer.contents(value)) if isinstance(value, Object) else value
