"""The operations that syntax stands for. Each is compiled if it can be, and else left to Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from satgrad.frontend.arrays import zero_rank
from satgrad.frontend.core import flow, scalars
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Handle, Scalar, Static, Value, node_of, tuple_of
from satgrad.frontend.datamodel import containers, iteration, objects, operators, texts
from satgrad.frontend.externs import escapes, handles
from satgrad.frontend.externs.fallback import operation
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL


def _on_each(tracer: Tracer, function: Any, compile: Callable[..., Value], *operands: Value) -> Value:
    return flow.each(
        tracer, functools.partial(operation, tracer, function, functools.partial(compile, tracer)), *operands
    )


def _in_python(name: str, prefix: str = "") -> Any:
    return getattr(operator, f"__{prefix}{scalars.METHOD_STEMS.get(name, name)}__")


def apply(tracer: Tracer, name: str, *operands: Value) -> Value:
    return _on_each(tracer, _in_python(name), lambda _, *given: operators.apply(tracer, name, *given), *operands)


def apply_in_place(tracer: Tracer, name: str, target: Value, operand: Value) -> Value | None:
    """The value that an augmented assignment binds, or None if that is the target itself, which has changed."""

    def compile(*given: Value) -> Value:
        return operators.apply_in_place(tracer, name, *given) or _ITSELF

    result = operation(tracer, _in_python(name, "i"), compile, target, operand)
    return None if result is _ITSELF else result


_ITSELF = Static(object())


def truth(tracer: Tracer, value: Value) -> Node:
    if type(value) is Scalar and value.node.type is BOOL:
        return value.node
    return node_of(_on_each(tracer, bool, lambda _, x: Scalar(operators.truth(tracer, x)), value))


def contains(tracer: Tracer, item: Value, container: Value) -> Value:
    return operation(tracer, operator.contains, lambda a, b: operators.contains(tracer, b, a), container, item)


def identical(tracer: Tracer, left: Value, right: Value) -> Value:
    def test(a: Value, b: Value) -> Value:
        if not (handle := next((x for x in (a, b) if isinstance(x, Handle)), None)):
            return operators.identical(tracer, a, b)
        if objects.python_class(a) is not objects.python_class(b):
            return tracer.scalar(False)
        if not all(isinstance(x, Handle | Static) or getattr(x, "original", None) for x in (a, b)):
            escapes.escape(tracer, b if a is handle else a)
            return operators.identical(tracer, *map(functools.partial(objects.usable, tracer), (a, b)))
        return operation(tracer, operator.is_, lambda *_: objects.usable(tracer, handle), a, b)

    return flow.each(tracer, test, left, right)


def get_item(tracer: Tracer, owner: Value, key: Value) -> Value:
    return zero_rank.viewing(tracer, owner, _on_each(tracer, operator.getitem, containers.get_item, owner, key))


def set_item(tracer: Tracer, owner: Value, key: Value, item: Value) -> Value:
    return _on_each(tracer, operator.setitem, containers.set_item, owner, key, item)


def delete_item(tracer: Tracer, owner: Value, key: Value) -> Value:
    return _on_each(tracer, operator.delitem, containers.delete_item, owner, key)


def get_attribute(tracer: Tracer, owner: Value, name: str) -> Value:
    found = _on_each(tracer, getattr, lambda _, x, __: objects.get_attribute(tracer, x, name), owner, Static(name))
    return zero_rank.viewing(tracer, owner, found)


def set_attribute(tracer: Tracer, owner: Value, name: str, item: Value) -> Value:
    def store(owner: Value) -> Value:
        operation(tracer, setattr, lambda x, _, y: objects.set_attribute(tracer, x, name, y), owner, Static(name), item)
        return NONE

    return flow.each(tracer, store, owner)


def text(tracer: Tracer, function: Callable[..., str], *operands: Value) -> Value:
    return operation(tracer, function, functools.partial(texts.made, function, tracer), *operands)


def constant(tracer: Tracer, obj: Any) -> Value:
    if not isinstance(obj, complex):
        return objects.constant(tracer, obj)
    return operation(tracer, complex, lambda _: objects.constant(tracer, obj), Static(obj))


def display(tracer: Tracer, cls: type, items: Sequence[Value], compile: Callable[[], Value]) -> Value:
    """A set or a dict that is written out. `items` are its members, or the pairs of its keys and values."""
    return operation(tracer, cls, lambda _: compile(), tuple_of(items))


def unpacked(tracer: Tracer, value: Value, count: int) -> Value:
    """The tuple of the items of something that must have exactly this many."""
    if isinstance(value, Handle):
        return handles.unpacked(tracer, value, count)
    return objects.with_contents(tracer, value, lambda x: tuple_of(iteration.unpacked(tracer, x, count)))
