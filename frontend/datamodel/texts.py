"""Strings. A kernel has none, so those that are known are computed while tracing.

A string that depends on the run, such as `f"{x:.3f}"`, is a `Text`: a Python function together with the values to
apply it to. Python makes the string when it is printed or returned, and any other use of it is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import mixed, mixed_operations
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.library import FUNCTIONS, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    DynamicList,
    Handle,
    Native,
    Object,
    Record,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    View,
    leaves,
    tuple_of,
)
from satgrad.frontend.datamodel import folding
from satgrad.terms.types import REAL

CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def is_text(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.obj, str))


def made(function: Callable[..., str], tracer: Tracer, *args: Value) -> Value:
    """The string that a Python function makes of some values, as they are at this point of the program."""
    if tracer.observed.sets_print_options and any(map(arrays.is_array, arrays.flattened(tracer, args))):
        raise tracer.refuse(
            "NumPy's print options are changed", "format the numbers one by one"
        )  # Python makes it now.
    text = Text(function, tuple(_snapshot(tracer, arg) for arg in args))
    try:
        return Static(folding.object_of(tracer, text))
    except folding.Unknown:
        return text
    except (TypeError, ValueError, LookupError) as error:
        raise folding.thrown(tracer, error) from None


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


def exactly(tracer: Tracer, x: mixed.Mixed) -> Value:
    """A mixed number, as Python will make it again from its terms."""
    return Text(mixed_operations.restored, (Scalar(x.code), Scalar(mixed.whole_of(tracer.build, x)), Scalar(x.node)))


def _snapshot(tracer: Tracer, value: Value, within: tuple[Value, ...] = ()) -> Value:
    """A copy of a value that later writes cannot change."""
    if isinstance(value, Object) and value.tag is tuple:
        return Text(tuple, (_snapshot(tracer, tracer.contents(value)),))
    if isinstance(value, Object) and value not in within:
        return _snapshot(tracer, tracer.contents(value), (*within, value))
    if isinstance(value, Tuple | Record | Union | View):
        return value.with_parts(_snapshot(tracer, part, within) for part in value.parts)
    if isinstance(value, Handle) and value.tag.cls is not str:
        raise tracer.refuse(f"a `{value.tag.cls.__name__}` may change before its text is made", "make the text outside")
    if isinstance(value, mixed.Mixed):
        return exactly(tracer, value)
    if isinstance(value, DynamicList):
        return dynamic_lists.copied(tracer, value)
    return arrays.materialise(tracer, value) if arrays.is_array(value) else value


FUNCTIONS.update({f: Native(f.__name__, functools.partial(made, f)) for f in (str, repr, ascii, format)})


def _formatted(template: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    return template.format(*args, **keywords)


@method(str, "format")
def _format(tracer: Tracer, template: Value, /, *args: Value, **keywords: Value) -> Value:
    named = Record.of(dict, {key: x.settled(tracer) for key, x in keywords.items()})
    return made(_formatted, tracer, template, tuple_of(args), named)


@method(str, "join")
def _join(tracer: Tracer, separator: Value, items: Value, /) -> Value:
    return made(str.join, tracer, separator, tracer.call(Static(list), items))
