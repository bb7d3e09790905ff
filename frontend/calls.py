"""Calling anything that can be called."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.boundary.environment import Cycle
from satgrad.frontend.boundary.inputs import Unregistered
from satgrad.frontend.core import advice, flow, mixed_operations, scalars
from satgrad.frontend.core.library import is_prelude, native_for
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    Compound,
    Native,
    OpaqueCode,
    Reabstracted,
    Static,
    Suspended,
    Value,
    Witnessed,
    Wrapped,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, objects, python_functions
from satgrad.frontend.libraries import numpy_ufuncs, promotion
from satgrad.frontend.prelude.scipy import distributions
from satgrad.frontend.python import handlers
from satgrad.frontend.python.signatures import signature_of
from satgrad.frontend.python.statements import Statements
from satgrad.frontend.python.summaries import call_traced
from satgrad.frontend.transforms import conventions, functions, transforms
from satgrad.terms.support.registry import MARKED, REGISTERED, PrimitiveFunction

Keywords = Mapping[str, Value]


def call(tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    return flow.each(tracer, lambda chosen: _call(tracer, chosen, args, keywords), callee)


def _call(tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    match objects.usable(tracer, callee):
        case Bound(tag=names, parts=(function, *given)):
            count = len(given) - len(names)
            return call(
                tracer, function, [*given[:count], *args], dict(zip(names, given[count:], strict=True)) | dict(keywords)
            )
        case Static(Unregistered(obj)):
            native = _native(tracer, obj)
            if native is not None:
                return _call_native(tracer, obj, native, args, keywords)
            callee = Static(obj)
        case Static(obj) if callable(obj) and obj in REGISTERED:
            return _call(tracer, tracer.context.lookup(tracer, REGISTERED, obj), args, keywords)
        case Static(obj) if hasattr(obj, "dispatch") and hasattr(obj, "registry") and args:

            def dispatch(first: Value) -> Value:
                return _call_overload(tracer, obj, [first, *args[1:]], keywords)

            return flow.each(tracer, functools.partial(mixed_operations.each_class, tracer, dispatch), args[0])
        case Static(obj) if is_prelude(getattr(obj, "__globals__", {})):
            callee = tracer.context.prelude_function(obj)
        case Static(obj) if (native := _native(tracer, obj)) is not None:
            return _call_native(tracer, obj, native, args, keywords)

    args, keywords = (
        [arg.settled(tracer) for arg in args],
        {name: arg.settled(tracer) for name, arg in keywords.items()},
    )
    match callee:
        case Closure():
            return _call_closure(tracer, callee, args, keywords)
        case Wrapped():
            return transforms.call_transformed(tracer, callee, args, keywords)
        case Witnessed():
            tied = callee.with_parts(
                _untied(part, callee.tag.code, callee, is_own=k == 0) for k, part in enumerate(callee.parts)
            )
            return functions.call_witnessed(tracer, tied, args, keywords)
        case OpaqueCode():
            return functions.call_opaque(tracer, callee, args, keywords)
        case Reabstracted():
            return conventions.call_reabstracted(tracer, callee, args, keywords)
        case transforms.LinearMap():
            return callee.apply(tracer, *args, **keywords)
        case Static(enum.EnumType() as members):
            return python_functions.enum_member(tracer, members, args)
        case Static(type() as cls) if (instance := objects.construct(tracer, cls, args, keywords)) is not None:
            return instance
        case Static(obj) if callable(obj):
            raise tracer.refuse(*advice.for_function(obj, tracer.context.primitives))
    if own := objects.special_method(tracer, callee, "__call__"):
        return call(tracer, own, args, keywords)
    raise tracer.throw(TypeError, f"'{objects.class_of(callee).__name__}' object is not callable")


class _Overloads(dict[type, Any]):
    """The implementations of a `singledispatch` function, looked up afresh at each call."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def get(self, cls: type, default: Any = None) -> Any:
        return self.function.dispatch(cls)


def _call_overload(tracer: Tracer, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
    return call(
        tracer,
        tracer.context.lookup(tracer, _Overloads(function), objects.class_of(args[0]), owner=function),
        args,
        keywords,
    )


def _native(tracer: Tracer, obj: Any) -> Native | None:
    if isinstance(obj, Native):
        return obj
    if isinstance(obj, PrimitiveFunction):
        return Native(obj.primitive.name, functools.partial(_call_own_primitive, obj))
    if not callable(obj):
        return None
    if obj in MARKED:
        return (transforms.MARKERS | functions.MARKERS | conventions.MARKERS)[MARKED[obj]]
    if native := native_for(obj):
        return native
    if isinstance(obj, np.ufunc) and numpy_ufuncs.ufunc_operation(tracer, obj):
        return Native(obj.__name__, functools.partial(numpy_ufuncs.call_ufunc, obj))
    if obj in tracer.context.spelled:
        return Native(obj.__name__, functools.partial(_call_math, tracer.context.spelled[obj]))
    return None


def _call_math(name: str, tracer: Tracer, *args: Value) -> Value:
    tracer.require(
        len(args) == len(tracer.build.primitives[name].parameters), TypeError, f"wrong number of arguments for {name}"
    )
    return scalars.primitive(tracer, name, *(python_functions.number(tracer, arg) for arg in args), strict=True)


def _call_own_primitive(function: PrimitiveFunction, tracer: Tracer, *args: Value) -> Value:
    primitive = function.primitive
    if tracer.build.primitives.get(primitive.name) != primitive:
        raise tracer.refuse(f"`{primitive.name}` is a primitive of other rules", "pass those rules as `rules=`")
    tracer.require(len(args) == len(primitive.parameters), TypeError, f"wrong number of arguments for {primitive.name}")
    return arrays.elementwise(tracer, functools.partial(scalars.primitive, tracer, primitive.name), *args)


@functools.lru_cache(maxsize=1024)
def _handler_signature(handler: Any) -> inspect.Signature:
    return inspect.signature(handler)


def _call_native(tracer: Tracer, called: Any, native: Native, args: Sequence[Value], keywords: Keywords) -> Value:
    try:
        if keywords or not isinstance(native.handler, functools.partial) or len(args) != 1:
            _handler_signature(native.handler).bind(tracer, *args, **keywords)
    except TypeError as error:
        cause = f"`{native.name}` cannot be compiled with these arguments: {error}"
        names = ", ".join(list(_handler_signature(native.handler).parameters)[1:])
        raise tracer.refuse(cause, f"leave out what is not supported; its parameters here are: {names}") from None

    def apply(*values: Value) -> Value:
        given = [objects.usable(tracer, value) for value in values]
        return promotion.call(
            tracer, called, native, given[: len(args)], dict(zip(keywords, given[len(args) :], strict=True))
        )

    return flow.each(tracer, apply, *args, *keywords.values())


def _untied(value: Value, code: Any, function: Value, is_own: bool = False) -> Value:
    """Put a function where it refers to itself."""
    if value == Static(Cycle(code)):
        return function
    is_binder = isinstance(value, Closure | Witnessed) and value.tag[3] == code and not is_own
    if code is None or not isinstance(value, Compound) or is_binder:
        return value
    return value.with_parts(_untied(part, code, function) for part in value.parts)


def _with_own_defaults(tracer: Tracer, function: Closure) -> Closure:
    """The defaults of the prelude's functions are constants, and no inputs of the kernel."""
    definition = function.tag[0]
    own = definition.namespace.get(definition.name)
    if function.parts or not inspect.isfunction(own) or not (own.__defaults__ or own.__kwdefaults__):
        return function
    defaults = {name: p.default for name, p in _handler_signature(own).parameters.items() if p.default is not p.empty}
    return Closure(
        (definition, (), tuple(defaults), None), tuple(objects.constant(tracer, x) for x in defaults.values())
    )


def _call_closure(tracer: Tracer, function: Closure, args: Sequence[Value], keywords: Keywords) -> Value:
    if is_prelude(function.tag[0].namespace):
        function = _with_own_defaults(tracer, function)
    definition, captured, _, code = function.tag
    try:
        bound = signature_of(function).bind(*args, **keywords)
    except TypeError as error:
        raise tracer.throw(TypeError, f"{definition.name}(): {error}") from None
    bound.apply_defaults()
    arguments = {
        name: tuple_of(x) if isinstance(x, tuple) else containers.new_dict(tracer, x) if isinstance(x, dict) else x
        for name, x in bound.arguments.items()
    }
    captures = [_untied(part, code, function) for part in function.parts[: len(captured)]]

    def body(tracer: Tracer, values: Sequence[Value]) -> Value:
        given = iter(values)
        return Statements(
            tracer, definition, *(dict(zip(names, given, strict=False)) for names in (captured, arguments))
        ).run()

    values = [*captures, *arguments.values()]
    if definition.is_generator:
        return Suspended((definition, captured, tuple(arguments)), tuple(values))
    if definition.namespace is vars(distributions):  # They make NaNs outside their supports, and drop them.
        return array_watches.computed(tracer, "scipy.stats", values, lambda *given: body(tracer, given))
    if is_prelude(definition.namespace):
        return body(tracer, values)
    return handlers.call_catching(call_traced, tracer, (definition, captured), definition.name, body, values)
