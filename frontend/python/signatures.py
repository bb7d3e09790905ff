"""The parameters of traced functions, and the matching of arguments with them.

Transformations choose arguments by position or by name, so they hold a call's arguments in one dict with a `Key` for
each.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from inspect import BoundArguments, Parameter, Signature
from typing import Any

import numpy as np

from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    Native,
    OpaqueCode,
    Reabstracted,
    Static,
    Value,
    Witnessed,
    Wrapped,
)
from satgrad.terms.names import Names
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import Position, suggestion
from satgrad.terms.support.registry import Opaque, Transformation

Key = int | str  # An argument's position, or its keyword.


def signature_of(function: Closure) -> Signature:
    """The signature of a Python function, with traced values as its defaults."""
    defaults = dict(zip(function.tag.defaulted, function.parts[len(function.tag.captured) :], strict=True))
    args: ast.arguments = function.definition.tree.args
    groups = (
        (args.posonlyargs, Parameter.POSITIONAL_ONLY),
        (args.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([args.vararg], Parameter.VAR_POSITIONAL),
        (args.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([args.kwarg], Parameter.VAR_KEYWORD),
    )
    named = [(arg.arg, kind) for listed, kind in groups for arg in listed if arg]
    return Signature([Parameter(name, kind, default=defaults.get(name, Parameter.empty)) for name, kind in named])


def parameters_of(function: Value) -> list[Parameter]:
    """The parameters that are still to be given, as far as they are known."""
    match function:
        case Closure():
            return list(signature_of(function).parameters.values())
        case Wrapped(tag=Transformation(kind="hvp"), parts=(inner, *_)):
            rest = parameters_of(inner)
            return rest and [Parameter(Names(p.name for p in rest).fresh("v"), Parameter.POSITIONAL_ONLY), *rest]
        case Wrapped(parts=(inner, *_)) | Witnessed(parts=(inner, *_)) | Reabstracted(parts=(inner, *_)):
            return parameters_of(inner)
        case Bound(parts=(inner, *_)):
            args, preset = function.arguments()
            return [p.replace(default=preset.get(p.name, p.default)) for p in parameters_of(inner)[len(args) :]]
        case Static(obj):
            return [p.replace(default=Parameter.empty) for p in _declared(obj)]
    return []


def _declared(function: Any) -> list[Parameter]:
    with contextlib.suppress(TypeError, ValueError):
        return list(declared_signature(function).parameters.values())
    return []


def positional_counts(function: Value, keywords: Collection[str]) -> range | None:
    """The numbers of positional arguments that a call may have. None if there is no limit, or none is known."""
    if isinstance(function, Static) and isinstance(function.obj, np.ufunc):
        return range(function.obj.nin, function.obj.nin + 2)  # The last is `out`.
    parameters = _declared(function.obj) if isinstance(function, Static) else parameters_of(function)
    if not parameters or any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    free = list(itertools.takewhile(lambda p: p.kind < p.VAR_POSITIONAL and p.name not in keywords, parameters))
    return range(sum(p.default is p.empty for p in free), len(free) + 1)


def find_keys(function: Value, wanted: Sequence[Key], arguments: dict[Key, Value]) -> list[Key]:
    """Find arguments by position or by name, however they were passed."""
    parameters = parameters_of(function)
    names, count = [parameter.name for parameter in parameters], sum(isinstance(key, int) for key in arguments)
    keys: list[Key] = []
    for key in wanted:
        if isinstance(key, str) and key not in names and key not in arguments:
            raise TypeError(f"the function has no parameter `{key}`; {suggestion(key, names, f'it has {names}')}")
        position = key + count * (key < 0) if isinstance(key, int) else names.index(key) if key in names else count
        parameter = parameters[position] if 0 <= position < len(parameters) else None
        is_keyword_only = isinstance(key, str) and (not parameter or parameter.kind is parameter.KEYWORD_ONLY)
        if 0 <= position < count and not is_keyword_only:
            keys.append(position)
            continue
        name = key if isinstance(key, str) else parameter.name if parameter else ""
        if name not in arguments:
            if parameter is None or parameter.default is Parameter.empty:
                raise TypeError(f"the gradient by argument {key!r} is asked for, but that argument is not given")
            arguments[name] = parameter.default
        keys.append(name)
    if len(set(keys)) < len(keys):
        raise TypeError(f"an argument is named twice in {tuple(wanted)}")
    return keys


def keyed(args: Sequence[Value], keywords: Mapping[str, Value]) -> dict[Key, Value]:
    pairs: list[tuple[Key, Value]] = [*enumerate(args), *keywords.items()]
    return dict(pairs)


def unkeyed(arguments: Mapping[Key, Value]) -> tuple[list[Value], dict[str, Value]]:
    """The inverse of `keyed`: the positional arguments, and the keywords."""
    positional = [x for key, x in arguments.items() if isinstance(key, int)]
    return positional, {key: x for key, x in arguments.items() if isinstance(key, str)}


def call_with(tracer: Tracer, function: Value, arguments: Mapping[Key, Value]) -> Value:
    args, keywords = unkeyed(arguments)
    return tracer.call(function, *args, **keywords)


def bind(tracer: Tracer, function: Closure, args: Sequence[Value], keywords: Mapping[str, Value]) -> BoundArguments:
    """Match arguments with parameters, defaults included, or raise Python's `TypeError`."""
    try:
        bound = signature_of(function).bind(*args, **keywords)
    except TypeError as error:
        raise tracer.throw(TypeError, f"{function.definition.name}(): {error}") from None
    bound.apply_defaults()
    return bound


def _innermost(function: Value) -> Value:
    while isinstance(function, Wrapped | Bound | Witnessed | Reabstracted):
        function = function.parts[0]
    return function


def name_of(function: Value) -> str:
    match _innermost(function):
        case Closure(definition=definition):
            return definition.name
        case OpaqueCode(tag=Opaque(name=name)) | Static(Native(name)):
            return name
        case Static(obj):
            return getattr(obj, "__name__", "function")
    return "function"


def definition_position(function: Value) -> Position | None:
    function = _innermost(function)
    return function.definition.position(function.definition.tree) if isinstance(function, Closure) else None
