"""The intrinsics through which the prelude reaches into one of SciPy's distribution objects."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType

from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Bound, Static, Value, tuple_of
from satgrad.frontend.datamodel import objects


@intrinsic
def with_facts(tracer: Tracer, function: Value, facts: Static) -> Value:
    """`function(*facts)`. Like any handler, this is run once for each alternative."""
    return tracer.call(function, *map(Static, facts.obj))


@intrinsic
def member(tracer: Tracer, distribution: Static, name: Static) -> Value:
    """An attribute, with a method bound to the object itself and not to what stands in for it."""
    obj = distribution.obj
    found = inspect.getattr_static(obj, name.obj, None)
    if isinstance(found, MethodType):
        raise tracer.refuse(f"`{name.obj}` of this distribution cannot be compiled", "write out its formula")
    if isinstance(found, FunctionType) and name.obj not in vars(obj):
        own = objects.class_attribute(tracer, type(obj).__mro__, name.obj)
        return Bound((), (own or Static(found), distribution))
    return objects.get_attribute(tracer, distribution, name.obj)


@intrinsic
def parameters(tracer: Tracer, distribution: Static, /, *args: Value, **keywords: Value) -> Value:
    """The shapes, the location and the scale. SciPy's parser only rearranges its arguments, so it can take values."""
    try:
        shapes, *place = distribution.obj._parse_args(*args, **keywords)
    except TypeError as error:
        raise tracer.throw(TypeError, str(error)) from None
    values = [(x if isinstance(x, Value) else objects.constant(tracer, x)).settled(tracer) for x in (*shapes, *place)]
    return tuple_of([tuple_of(values[:-2]), *values[-2:]])


@intrinsic
def differentiates(tracer: Tracer, distribution: Static, class_name: Static) -> Value:
    """Whether this is an instance of the named class, and is under a derivative."""
    names = (cls.__name__ for cls in type(distribution.obj).__mro__)
    return tracer.scalar(tracer.is_differentiated and class_name.obj in names)
