"""Calling any traced value. This is where the parts of the front end meet.

A user's function is traced into a summary, and a function of the prelude is traced in place. A library function goes
to its handler, a class is constructed, and a transformed function goes to `frontend.transforms`. Anything else is
refused.
"""

from __future__ import annotations

import enum
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend import operations
from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.boundary.environment import Cycle
from satgrad.frontend.boundary.inputs import Unregistered
from satgrad.frontend.core import advice, flow, mixed_operations, scalars, stand_ins
from satgrad.frontend.core.library import is_prelude, native_for, prelude_function
from satgrad.frontend.core.provenance import is_from_library, is_in_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    ClosureTag,
    Compound,
    Handle,
    Method,
    Native,
    OpaqueCode,
    Reabstracted,
    Static,
    Suspended,
    SuspendedTag,
    Union,
    Value,
    Witnessed,
    Wrapped,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, folding, objects, python_functions, structures
from satgrad.frontend.externs import handles
from satgrad.frontend.libraries import numpy_keywords, numpy_ufuncs, promotion, sources
from satgrad.frontend.python import generator_managers, handlers
from satgrad.frontend.python.signatures import bind
from satgrad.frontend.python.statements import Statements
from satgrad.frontend.transforms import conventions, functions, transforms
from satgrad.rules.dsl.callables import ArrayFunction
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.registry import KNOWN_BY_NAME, REGISTERED, PrimitiveFunction

Keywords = Mapping[str, Value]


def call(tracer: Tracer, callee: Value, /, *args: Value, **keywords: Value) -> Value:
    return flow.each(tracer, lambda chosen: _call(tracer, chosen, args, keywords), callee)


def _call(tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    if listed := operations.listed(tracer, callee):
        if any(isinstance(arg, Union) for arg in args):
            return flow.each(tracer, lambda *chosen: _call(tracer, callee, chosen, keywords), *args)
        for named in listed:
            if result := operations.call_named(tracer, named, args, keywords):
                return result
        if isinstance(callee, Static) and not is_from_library(callee.obj):
            callee = tracer.lookup({"function": callee.obj}, "function", owner=callee.obj)
    match objects.usable(tracer, callee):
        case Bound() as bound:
            given, preset = bound.arguments()
            if sys.version_info >= (3, 14) and Static(functools.Placeholder) in given:
                raise tracer.refuse("`functools.Placeholder` cannot be compiled", "use a lambda")
            return call(tracer, bound.parts[0], *given, *args, **preset | dict(keywords))
        case Static(Method(name)):
            return call(tracer, objects.get_attribute(tracer, args[0], name), *args[1:], **keywords)
        case Static(Unregistered(obj)):
            native = _native(tracer, obj)
            if native is not None:
                return _call_native(tracer, obj, native, args, keywords)
            callee = Static(obj)
        case Static(obj) if callable(obj) and obj in REGISTERED:
            return _call(tracer, tracer.lookup(REGISTERED, obj), args, keywords)
        case Static(obj) if hasattr(obj, "dispatch") and hasattr(obj, "registry") and args:

            def dispatch(first: Value) -> Value:
                overload = tracer.lookup(_Overloads(obj), objects.class_of(first), owner=obj)
                return call(tracer, overload, first, *args[1:], **keywords)

            return flow.each(tracer, functools.partial(mixed_operations.each_class, tracer, dispatch), args[0])
        case Static(obj) if generator_managers.is_decorated(obj):
            return generator_managers.managed(tracer, tracer.lookup(vars(obj), "__wrapped__"), *args, **keywords)
        case Static(obj) if is_prelude(getattr(obj, "__globals__", {})):
            callee = prelude_function(obj)
        case Static(obj):
            native = _native(tracer, obj)
            if folded := folding.call(tracer, obj, args, keywords, has_handler=native is not None):
                return folded
            if native is not None:
                return _call_native(tracer, obj, native, args, keywords)

    args = [arg.settled(tracer) for arg in args]
    keywords = {name: arg.settled(tracer) for name, arg in keywords.items()}
    match callee:
        case Closure():
            return _call_closure(tracer, callee, args, keywords)
        case Wrapped():
            return transforms.call_transformed(tracer, callee, args, keywords)
        case Witnessed():
            parts = (_untied(part, callee.tag.code, callee, is_own=k == 0) for k, part in enumerate(callee.parts))
            return functions.call_witnessed(tracer, callee.with_parts(parts), args, keywords)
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
            return _call_source(tracer, obj, args, keywords)
    if own := objects.special_method(tracer, callee, "__call__"):
        return call(tracer, own, *args, **keywords)
    raise tracer.throw(TypeError, f"'{objects.class_of(callee).__name__}' object is not callable")


def _call_source(tracer: Tracer, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
    """Trace a library's own source. What is refused within it is reported at this call, which the user can change."""
    position = tracer.build.position
    if (source := sources.source_of(tracer, function)) is None:
        raise tracer.refuse(*advice.for_function(function, tracer.build.primitives))
    try:
        return call(tracer, source, *args, **keywords)
    except UnsupportedError as error:
        if position is None or is_in_library(position) or not is_in_library(error.position):
            raise
        cause, remedy = advice.for_function(function, tracer.build.primitives)
        raise UnsupportedError(f"{cause}: {error.cause} ({error.position})", remedy, position) from None


class _Overloads(dict[type, Any]):
    """The implementations of a `singledispatch` function, looked up afresh at each call."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def get(self, cls: type, default: Any = None) -> Any:
        return self.function.dispatch(cls)


def _native(tracer: Tracer, obj: Any) -> Native | None:
    """The handler of a function that is not traced from source, if it has one."""
    if isinstance(obj, Native):
        return obj
    if isinstance(obj, ArrayFunction):
        return Native(obj.__name__, functools.partial(operations.call_own, obj))
    if isinstance(obj, PrimitiveFunction):
        return Native(obj.primitive.name, functools.partial(_call_own_primitive, obj))
    if not callable(obj):
        return None
    if obj in KNOWN_BY_NAME:
        return (transforms.HANDLERS | functions.HANDLERS | conventions.HANDLERS)[KNOWN_BY_NAME[obj]]
    native, name = native_for(obj), tracer.context.spelled.get(obj)
    if isinstance(obj, np.ufunc) and (name or (not native and numpy_ufuncs.ufunc_operation(tracer, obj))):
        return Native(obj.__name__, functools.partial(numpy_ufuncs.call_ufunc, obj))
    if name and inspect.isbuiltin(obj):
        return Native(obj.__name__, functools.partial(_call_math, name, native))
    return native or structures.handler_for(obj)


def _call_math(name: str, general: Native | None, tracer: Tracer, *args: Value) -> Value:
    """`general` takes the calls that have another number of arguments, such as a logarithm with a base."""
    if general and len(args) != len(tracer.build.primitives[name].parameters):
        return _call_native(tracer, general, general, args, {})
    message = f"wrong number of arguments for {name}"
    tracer.require(len(args) == len(tracer.build.primitives[name].parameters), TypeError, message)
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
    if keywords:
        keywords = numpy_keywords.needed(called, _handler_signature(native.handler), keywords)
    try:
        if keywords or not isinstance(native.handler, functools.partial) or len(args) != 1:
            _handler_signature(native.handler).bind(tracer, *args, **keywords)
    except TypeError as error:
        if folded := folding.call(tracer, called, args, keywords, has_handler=False):
            return folded
        cause = f"`{native.name}` cannot be compiled with these arguments: {error}"
        names = ", ".join(list(_handler_signature(native.handler).parameters)[1:])
        raise tracer.refuse(cause, f"leave out what is not supported; its parameters here are: {names}") from None

    def apply(*values: Value) -> Value:
        if any(isinstance(value, Handle) for value in values) and handles.are_passed_on(called, native, values):
            return handles.known(tracer, called, values) or native.handler(
                tracer, *values[: len(args)], **dict(zip(keywords, values[len(args) :], strict=True))
            )
        given = [objects.usable(tracer, value) for value in values]
        named = dict(zip(keywords, given[len(args) :], strict=True))
        return promotion.call(tracer, called, native, given[: len(args)], named)

    return flow.each(tracer, apply, *args, *keywords.values())


def _untied(value: Value, code: Any, function: Value, is_own: bool = False) -> Value:
    """Replace the `Cycle` by which a function's captures refer to it with the function itself."""
    if value == Static(Cycle(code)):
        return function
    is_binder = isinstance(value, Closure | Witnessed) and value.tag.code == code and not is_own
    if code is None or not isinstance(value, Compound) or is_binder:
        return value
    return value.with_parts(_untied(part, code, function) for part in value.parts)


def _with_own_defaults(tracer: Tracer, function: Closure) -> Closure:
    """The defaults of the prelude's functions are constants, and no inputs of the kernel."""
    definition = function.definition
    own = definition.namespace.get(definition.name)
    if function.parts or not inspect.isfunction(own) or not (own.__defaults__ or own.__kwdefaults__):
        return function
    defaults = {name: p.default for name, p in _handler_signature(own).parameters.items() if p.default is not p.empty}
    values = tuple(objects.constant(tracer, x) for x in defaults.values())
    return Closure(ClosureTag(definition, defaulted=tuple(defaults)), values)


def _call_closure(tracer: Tracer, function: Closure, args: Sequence[Value], keywords: Keywords) -> Value:
    if is_prelude(function.definition.namespace):
        function = _with_own_defaults(tracer, function)
    definition, captured = function.definition, function.tag.captured
    arguments = {
        name: tuple_of(x) if isinstance(x, tuple) else containers.new_dict(tracer, x) if isinstance(x, dict) else x
        for name, x in bind(tracer, function, args, keywords).arguments.items()
    }
    captures = [_untied(part, function.tag.code, function) for part in function.parts[: len(captured)]]

    def body(tracer: Tracer, values: Sequence[Value]) -> Value:
        return Statements(tracer, definition, captured, tuple(arguments), values).run()

    values = [*captures, *arguments.values()]
    if definition.is_generator:
        return Suspended(SuspendedTag(definition, captured, tuple(arguments)), tuple(values))
    if (entry := stand_ins.defined_in(definition.namespace.get("__name__"))) and entry.drops_nans:
        return array_watches.computed(tracer, entry.library, values, lambda *given: body(tracer, given))
    if is_prelude(definition.namespace):
        return body(tracer, values)
    return handlers.call_catching(tracer, (definition, captured), definition.name, body, values)
