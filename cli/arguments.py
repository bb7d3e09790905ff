"""A value for each parameter: from `--at`, a default, or made up from a type.

A function is compiled for example arguments, so the command needs a value even when it is only to print code.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from satgrad.cli.conversion import converted, natural
from satgrad.cli.data import by_name, read_data
from satgrad.cli.errors import UsageError
from satgrad.cli.kinds import Kind, Numeric, annotated_kind, example_of, parse_kinds, promises_floats
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.trees import is_real
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import suggestion


@dataclass(frozen=True)
class Argument:
    parameter: Parameter
    value: Any
    is_made_up: bool = False  # Only its type is the user's.

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def is_keyword(self) -> bool:
        return self.parameter.kind is Parameter.KEYWORD_ONLY


def leaves_of(value: Any) -> list[Any]:
    """The numbers and arrays in a value, in the order in which a kernel takes them."""
    inputs = Inputs()
    inputs.describe(value)
    return inputs.leaves


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    try:
        parameters = declared_signature(function).parameters.values()
    except ValueError:
        raise UsageError("Python does not know this function's parameters; call it from a `def`") from None
    if [p.kind for p in parameters][:1] == [Parameter.VAR_POSITIONAL]:
        raise UsageError("the function takes only `*args`; call it from a `def` that names its parameters")
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def checked_wrt(wrt: Sequence[str], parameters: Sequence[Parameter]) -> list[str]:
    """The names to differentiate by: the first parameter, if none is given."""
    names = [parameter.name for parameter in parameters]
    if not names:
        raise UsageError("the function has no parameter to differentiate by")
    for index, name in enumerate(wrt):
        if name not in names:
            remedy = suggestion(name, names, f"the parameters are {', '.join(names)}")
            raise UsageError(f"--wrt: there is no parameter `{name}`; {remedy}")
        if name in wrt[:index]:
            raise UsageError(f"--wrt: `{name}` is named twice")
    return list(wrt) or names[:1]


def bind(function: Callable[..., Any], wrt: Sequence[str], types: str | None, at: str | None) -> list[Argument]:
    """The arguments for a function, given the text of `--types` and of `--at`."""
    parameters = parameters_of(function)
    names = [parameter.name for parameter in parameters]
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    kinds = {} if types is None else by_name(parse_kinds(types), names, "--types")
    given = {} if at is None else by_name(read_data(at, "--at"), names, "--at")
    for flag, text, found in (("--types", types, kinds), ("--at", at, given)):
        missing = [p.name for p in parameters if p.name not in found and p.default is p.empty]
        if missing and text is not None:
            raise UsageError(f"{flag} has nothing for {', '.join(missing)}; the parameters are {', '.join(names)}")

    arguments = []
    for parameter in parameters:
        name, default, kind = parameter.name, parameter.default, kinds.get(parameter.name)
        as_floats = name in wrt or is_real(default) or promises_floats(parameter.annotation, namespace)
        if name in given:
            kind = kind or _compound_only(annotated_kind(parameter.annotation, namespace))
            value = converted(given[name], kind, name) if kind else natural(given[name], name, as_floats)
            argument = Argument(parameter, value)
        elif default is not parameter.empty and (at is not None or not kind or isinstance(default, int)):
            kind = kind or (Numeric(float) if as_floats and type(default) is int else None)
            argument = Argument(parameter, converted(default, kind, name) if kind else default)
        else:
            kind = kind or annotated_kind(parameter.annotation, namespace) or Numeric(float)
            argument = Argument(parameter, example_of(kind), is_made_up=True)
        if name in wrt and not any(map(is_real, leaves_of(argument.value))):
            raise UsageError(f"--wrt: `{name}` has no gradient; make it a float or an array of floats")
        arguments.append(argument)
    return arguments


def _compound_only(kind: Kind | None) -> Kind | None:
    """JSON has no tuples or records, so here an annotation counts for more than the data."""
    return None if isinstance(kind, Numeric) else kind
