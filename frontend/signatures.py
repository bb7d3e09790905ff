"""The parameters of traced functions."""

from __future__ import annotations

import ast
import contextlib
from inspect import Parameter, Signature, signature

from satgrad.frontend.values import Bound, Closure, Static, Value, Wrapped


def signature_of(function: Closure) -> Signature:
    """Its defaults are values."""
    definition, captured, defaulted, _ = function.tag
    defaults = dict(zip(defaulted, function.parts[len(captured) :], strict=True))
    args: ast.arguments = definition.tree.args
    groups = (
        (args.posonlyargs, Parameter.POSITIONAL_ONLY),
        (args.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([args.vararg], Parameter.VAR_POSITIONAL),
        (args.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([args.kwarg], Parameter.VAR_KEYWORD),
    )
    return Signature(
        [
            Parameter(arg.arg, kind, default=defaults.get(arg.arg, Parameter.empty))
            for listed, kind in groups
            for arg in listed
            if arg
        ]
    )


def parameters_of(function: Value) -> list[Parameter]:
    """The parameters that are still to be given, as far as they are known."""
    match function:
        case Closure():
            return list(signature_of(function).parameters.values())
        case Wrapped(parts=(inner,)):
            return parameters_of(inner)
        case Bound(tag=keywords, parts=(inner, *given)):
            preset = dict(zip(keywords, given[len(given) - len(keywords) :], strict=True))
            remaining = parameters_of(inner)[len(given) - len(keywords) :]
            return [p.replace(default=preset.get(p.name, p.default)) for p in remaining]
        case Static(obj):
            with contextlib.suppress(TypeError, ValueError):
                return [p.replace(default=Parameter.empty) for p in signature(obj).parameters.values()]
    return []
