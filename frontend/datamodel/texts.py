"""Strings made from numbers. Python formats them, when they are printed or returned."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import dtypes, mixed, mixed_operations
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.library import FUNCTIONS, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    Native,
    Object,
    Record,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    Vector,
    leaves,
)
from satgrad.terms.types import REAL

CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def is_text(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.obj, str))


def made(function: Callable[..., str], m: Machine, *args: Value) -> Value:
    """What a function of Python's makes of some values as they now are."""
    text = Text(function, tuple(_snapshot(m, arg) for arg in args))
    try:
        return Static(_evaluated(text))
    except _Unknown:
        return text
    except (TypeError, ValueError, LookupError) as error:
        raise m.throw(type(error), str(error)) from None


def known(m: Machine, value: Value) -> Value:
    """A value that may not be a string of the run's making, as a dict's key may not."""
    if not isinstance(value, Text):
        return value
    for leaf in leaves(value):
        if isinstance(leaf, Scalar) and leaf.node.type is not REAL:
            try_to_know(m, leaf.node)
    raise m.refuse("this string is not known until the program runs", "only print it or return it")


def joined(*pieces: str) -> str:
    return "".join(pieces)


class _Unknown(Exception):
    """Only the run can tell."""


def _evaluated(value: Value) -> Any:
    match value:
        case Static(str() | int() | None as obj):
            return obj
        case Scalar(node, python, narrow) if node.is_constant:
            return node.data if python else dtypes.restored(node.data, narrow or dtypes.WIDE[node.type])
        case Tuple(tag=owner, parts=parts) if owner is tuple:
            return tuple(map(_evaluated, parts))
        case Record(tag=(owner, _)) if owner is dict:
            return {key: _evaluated(item) for key, item in value.items.items()}
        case Text(tag=function, parts=parts):
            return function(*map(_evaluated, parts))
    raise _Unknown


def exactly(m: Machine, x: mixed.Mixed) -> Value:
    """A mixed number, as Python will make it again from its terms."""
    return Text(mixed_operations.restored, (Scalar(x.code), Scalar(mixed.whole_of(m.build, x)), Scalar(x.node)))


def _snapshot(m: Machine, value: Value, within: tuple[Value, ...] = ()) -> Value:
    if isinstance(value, Object) and value.tag is tuple:
        return Text(tuple, (_snapshot(m, m.contents(value)),))
    if isinstance(value, Object) and value not in within:
        return _snapshot(m, m.contents(value), (*within, value))
    if isinstance(value, Tuple | Record | Union):
        return value.with_parts(_snapshot(m, part, within) for part in value.parts)
    if isinstance(value, mixed.Mixed):
        return exactly(m, value)
    if isinstance(value, Vector):
        return dynamic_lists.copied(m, value)
    return arrays.materialise(m, arrays.operand(m, value)) if arrays.is_array(value) else value


FUNCTIONS.update({f: Native(f.__name__, functools.partial(made, f)) for f in (str, repr, format)})


def _formatted(template: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    return template.format(*args, **keywords)


@method(str, "format")
def _format(m: Machine, template: Value, /, *args: Value, **keywords: Value) -> Value:
    return made(
        _formatted, m, template, Tuple(tuple, args), Record.of(dict, {k: x.settled(m) for k, x in keywords.items()})
    )


@method(str, "join")
def _join(m: Machine, separator: Value, items: Value, /) -> Value:
    return made(str.join, m, separator, m.call(Static(list), items))


def _asked(name: str, m: Machine, *args: Value) -> Value:
    """A method of a string that is known, with arguments that are."""
    try:
        answer = getattr(str, name)(*(_evaluated(known(m, arg)) for arg in args))
    except _Unknown:
        raise m.refuse(f"`str.{name}` is given what only the run can tell", "make it a constant") from None
    except (TypeError, ValueError) as error:
        raise m.throw(type(error), str(error)) from None
    if isinstance(answer, list):
        return m.new_object(list, Tuple(list, tuple(map(Static, answer))))
    return Static(answer) if isinstance(answer, str) else m.scalar(answer)


for _name in (
    *("lower", "upper", "strip", "lstrip", "rstrip", "replace", "removeprefix", "removesuffix", "split", "rsplit"),
    *("startswith", "endswith", "index", "find", "count", "isdigit", "isalpha", "islower", "isupper"),
):
    method(str, _name)(functools.partial(_asked, _name))
