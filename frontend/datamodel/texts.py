"""Strings. A kernel has none, so those that are known are computed while tracing.

A string that depends on the run, such as `f"{x:.3f}"`, is a `Text`: a Python function together with the values to
apply it to. Python makes the string when it is printed or returned, and any other use of it is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import dtypes, mixed, mixed_operations
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.library import FUNCTIONS, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    DynamicList,
    Native,
    Object,
    Record,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    leaves,
    tuple_of,
)
from satgrad.terms.types import REAL

CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def is_text(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.obj, str))


def made(function: Callable[..., str], tracer: Tracer, *args: Value) -> Value:
    """The string that a Python function makes of some values, as they are at this point of the program."""
    text = Text(function, tuple(_snapshot(tracer, arg) for arg in args))
    try:
        return Static(_evaluated(text))
    except _Unknown:
        return text
    except (TypeError, ValueError, LookupError) as error:
        raise tracer.throw(type(error), str(error)) from None


def known(tracer: Tracer, value: Value) -> Value:
    """The value itself, unless it is a string that only the run can make. That is refused."""
    if not isinstance(value, Text):
        return value
    for leaf in leaves(value):
        if isinstance(leaf, Scalar) and leaf.node.type is not REAL:
            try_to_know(tracer, leaf.node)
    raise tracer.refuse("this string is not known until the program runs", "only print it or return it")


def joined(*pieces: str) -> str:
    return "".join(pieces)


class _Unknown(Exception):
    """Raised when a value cannot be evaluated while tracing."""


def _evaluated(value: Value) -> Any:
    match value:
        case Static(str() | int() | None as obj):
            return obj
        case Scalar(node, python, narrow) if node.is_constant:
            return node.value if python else dtypes.restored(node.value, narrow or dtypes.WIDE[node.type])
        case Tuple(tag=owner, parts=parts) if owner is tuple:
            return tuple(map(_evaluated, parts))
        case Record(owner=owner) if owner is dict:
            return {key: _evaluated(item) for key, item in value.items.items()}
        case Text(tag=function, parts=parts):
            return function(*map(_evaluated, parts))
    raise _Unknown


def exactly(tracer: Tracer, x: mixed.Mixed) -> Value:
    """A mixed number, as Python will make it again from its terms."""
    return Text(mixed_operations.restored, (Scalar(x.code), Scalar(mixed.whole_of(tracer.build, x)), Scalar(x.node)))


def _snapshot(tracer: Tracer, value: Value, within: tuple[Value, ...] = ()) -> Value:
    """A copy of a value that later writes cannot change."""
    if isinstance(value, Object) and value.tag is tuple:
        return Text(tuple, (_snapshot(tracer, tracer.contents(value)),))
    if isinstance(value, Object) and value not in within:
        return _snapshot(tracer, tracer.contents(value), (*within, value))
    if isinstance(value, Tuple | Record | Union):
        return value.with_parts(_snapshot(tracer, part, within) for part in value.parts)
    if isinstance(value, mixed.Mixed):
        return exactly(tracer, value)
    if isinstance(value, DynamicList):
        return dynamic_lists.copied(tracer, value)
    return arrays.materialise(tracer, value) if arrays.is_array(value) else value


FUNCTIONS.update({f: Native(f.__name__, functools.partial(made, f)) for f in (str, repr, format)})


def _formatted(template: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    return template.format(*args, **keywords)


@method(str, "format")
def _format(tracer: Tracer, template: Value, /, *args: Value, **keywords: Value) -> Value:
    named = Record.of(dict, {key: x.settled(tracer) for key, x in keywords.items()})
    return made(_formatted, tracer, template, tuple_of(args), named)


@method(str, "join")
def _join(tracer: Tracer, separator: Value, items: Value, /) -> Value:
    return made(str.join, tracer, separator, tracer.call(Static(list), items))


def _asked(name: str, tracer: Tracer, *args: Value) -> Value:
    """A method of a string that is known, with arguments that are."""
    try:
        answer = getattr(str, name)(*(_evaluated(known(tracer, arg)) for arg in args))
    except _Unknown:
        raise tracer.refuse(f"`str.{name}` is given what only the run can tell", "make it a constant") from None
    except (TypeError, ValueError) as error:
        raise tracer.throw(type(error), str(error)) from None
    if isinstance(answer, list):
        return tracer.new_object(list, Tuple(list, tuple(map(Static, answer))))
    return Static(answer) if isinstance(answer, str) else tracer.scalar(answer)


for _name in (
    *("lower", "upper", "strip", "lstrip", "rstrip", "replace", "removeprefix", "removesuffix", "split", "rsplit"),
    *("startswith", "endswith", "index", "find", "count", "isdigit", "isalpha", "islower", "isupper"),
):
    method(str, _name)(functools.partial(_asked, _name))
