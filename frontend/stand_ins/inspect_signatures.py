"""The signatures of `inspect`, and the arguments that they bind.

A signature is a record of its parameters, so its defaults are inputs of the kernel like any other. To bind arguments,
a real signature is made of that record, and is given the traced values.
"""

from __future__ import annotations

import ast
import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any

from satgrad.frontend.core.library import METHODS, PROPERTIES, implements, is_prelude, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Closure,
    Foreign,
    Native,
    Record,
    Static,
    Value,
)
from satgrad.frontend.datamodel import folding, function_attributes, iteration, mappings, native_types, objects
from satgrad.frontend.datamodel.native_types import Proxy, proxied
from satgrad.frontend.python.signatures import signature_of

_EMPTY = Static(inspect.Parameter.empty)
_ANNOTATION = Foreign("an annotation of a traced function", "call `inspect.signature` outside the compiled function")


def _declared(tracer: Tracer, function: Value) -> inspect.Signature:
    """The real signature of a traced function, with values as its defaults."""
    if isinstance(function, Bound):
        args, keywords = function.arguments()
        model = functools.partial(_with_signature(_declared(tracer, function.parts[0])), *args, **keywords)
        try:
            return inspect.signature(model)
        except ValueError as error:
            raise folding.thrown(tracer, error) from None
    if not isinstance(function, Closure) or is_prelude(function.definition.namespace):
        raise tracer.refuse("the signature of this is not known while compiling", "ask for it outside")
    if (given := function_attributes.read(tracer, function, "__signature__")) not in (UNBOUND, NONE):
        return _real_signature(tracer, given)
    if (wrapped := function_attributes.read(tracer, function, "__wrapped__")) != UNBOUND:
        return _declared(tracer, wrapped)
    hint = _EMPTY if isinstance(function.definition.tree, ast.Lambda) else _ANNOTATION
    parameters = [x.replace(annotation=hint) for x in signature_of(function).parameters.values()]
    return inspect.Signature(parameters, return_annotation=hint)


def _with_signature(signature: inspect.Signature) -> Callable[..., None]:
    def function(*args: object, **keywords: object) -> None: ...

    vars(function)["__signature__"] = signature
    return function


@implements(inspect.signature)
def _signature(tracer: Tracer, obj: Value) -> Value:
    signature = _declared(tracer, obj)

    def held(obj: Any) -> Value:
        return obj if isinstance(obj, Value) else Static(obj)

    def record(parameter: inspect.Parameter) -> Value:
        return Record.of(inspect.Parameter, {x: held(getattr(parameter, x)) for x in native_types.PARAMETER_FIELDS})

    parameters = Record.of(collections.OrderedDict, {name: record(x) for name, x in signature.parameters.items()})
    fields = {"parameters": Proxy(proxied, (parameters,)), "return_annotation": held(signature.return_annotation)}
    return Record.of(inspect.Signature, fields)


def _field(name: str, tracer: Tracer, owner: Value) -> Value:
    return objects.with_contents(tracer, owner, lambda contents: contents.items[name])


def _annotation(name: str, tracer: Tracer, owner: Value) -> Value:
    """One that is not known is refused at once, since even `is` could not be asked of it."""
    return objects.usable(tracer, found) if (found := _field(name, tracer, owner)) == _ANNOTATION else found


def _real_signature(tracer: Tracer, signature: Value) -> inspect.Signature:
    """The real signature, with values as its defaults."""

    def real(parameter: Value) -> inspect.Parameter:
        name, kind, default, hint = (_field(x, tracer, parameter) for x in native_types.PARAMETER_FIELDS)
        given = inspect.Parameter.empty if default == _EMPTY else default
        known = folding.object_of(tracer, name), folding.object_of(tracer, kind)
        return inspect.Parameter(*known, default=given, annotation=hint)

    parameters = mappings.entries(tracer, objects.get_attribute(tracer, signature, "parameters"))
    returned = _field("return_annotation", tracer, signature)
    return inspect.Signature(list(map(real, parameters.values())), return_annotation=returned)


def _bind(name: str, tracer: Tracer, signature: Value, /, *args: Value, **keywords: Value) -> Value:
    given = [objects.storable(tracer, arg.settled(tracer)) for arg in (*args, *keywords.values())]
    named = dict(zip(keywords, given[len(args) :], strict=True))
    try:
        bound = getattr(_real_signature(tracer, signature), name)(*given[: len(args)], **named)
    except TypeError as error:
        raise folding.thrown(tracer, error) from None
    fields = {"signature": signature, "arguments": folding.value_of(tracer, bound.arguments)}
    return tracer.new_object(inspect.BoundArguments, Record.of(inspect.BoundArguments, fields))


def _real_arguments(tracer: Tracer, bound: Value, opens: bool) -> inspect.BoundArguments:
    """The real object, with values as its arguments. If it `opens` them, those of `*` and `**` are real containers."""
    signature = _real_signature(tracer, objects.get_attribute(tracer, bound, "signature"))
    arguments: Any = mappings.entries(tracer, objects.get_attribute(tracer, bound, "arguments"))
    for name, parameter in signature.parameters.items() if opens else ():
        if name in arguments and parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            opened = iteration.all_items if parameter.kind is parameter.VAR_POSITIONAL else mappings.entries
            arguments[name] = opened(tracer, arguments[name])
    return inspect.BoundArguments(signature, arguments)


@method(inspect.BoundArguments, "apply_defaults")
def _apply_defaults(tracer: Tracer, bound: Value, /) -> Value:
    (real := _real_arguments(tracer, bound, opens=False)).apply_defaults()
    changed = {"arguments": folding.value_of(tracer, real.arguments)}
    return objects.replace_contents(tracer, bound, lambda old: Record.of(old.owner, old.items | changed))


def _passed(name: str, tracer: Tracer, bound: Value) -> Value:
    return folding.value_of(tracer, getattr(_real_arguments(tracer, bound, opens=True), name))


def _class_constant(cls: type, name: str, tracer: Tracer, instance: Value) -> Value:
    return Static(getattr(cls, name))


for _name in ("bind", "bind_partial"):
    METHODS[inspect.Signature, _name] = Native(_name, functools.partial(_bind, _name))
for _name in ("args", "kwargs"):
    PROPERTIES[inspect.BoundArguments, _name] = functools.partial(_passed, _name)
for _name in ("empty", *filter(str.isupper, vars(inspect.Parameter))):
    PROPERTIES[inspect.Parameter, _name] = functools.partial(_class_constant, inspect.Parameter, _name)
PROPERTIES[inspect.Parameter, "annotation"] = functools.partial(_annotation, "annotation")
PROPERTIES[inspect.Signature, "return_annotation"] = functools.partial(_annotation, "return_annotation")
PROPERTIES[inspect.Signature, "empty"] = PROPERTIES[inspect.Parameter, "empty"]
