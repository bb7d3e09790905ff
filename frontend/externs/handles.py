"""What compiled code itself does with a handle: make one, tell its class, and loop over it. All else is an extern."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from types import GeneratorType
from typing import Any

from satgrad.frontend.core.library import METHODS, in_prelude, intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Handle, Native, Object, OneShot, Static, Suspended, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.datamodel.python_functions import real_classes_in
from satgrad.frontend.externs.calling import call_python
from satgrad.frontend.externs.outcomes import NOTHING, Mode
from satgrad.frontend.externs.sites import Request, Role
from satgrad.terms.support.errors import UnsupportedError

_PASS_ON = {enumerate, map, filter, functools.partial, print}
_STORE = {"append", "appendleft", "insert", "extend", "get", "setdefault", "update", "pop"}  # Of containers.


def are_passed_on(called: Any, native: Native, values: Sequence[Value]) -> bool:
    """Whether a handler only stores, prints or loops over the handles among its values, or asks for their classes."""
    if called in (started, stepped):
        return True
    if called is zip:
        return sum(isinstance(value, Handle) for value in values) == 1
    if called in (type, callable, isinstance):
        return not any(getattr(getattr(x, "obj", None), "_is_runtime_protocol", False) for x in values)
    if isinstance(called, Native) and called.name in _STORE:
        return isinstance(values[0], Object) and not (
            called.name in ("pop", "insert", "update") and isinstance(values[1], Handle)
        )
    if called in (setattr, object.__setattr__):
        return not any(isinstance(value, Handle) for value in values[:2])
    return called in _PASS_ON or getattr(native.handler, "func", None) is report


def known(tracer: Tracer, called: Any, values: Sequence[Value]) -> Value | None:
    """What a built-in function says of a handle's class."""
    if called not in (type, callable, isinstance) or not isinstance(handle := values[0], Handle):
        return None
    if called is isinstance:
        return tracer.scalar(issubclass(handle.tag.cls, real_classes_in(tracer, values[1])))
    return (
        Static(handle.tag.cls)
        if called is type
        else tracer.scalar(any("__call__" in vars(x) for x in handle.tag.cls.__mro__))
    )


def report(name: str, callee: Any, tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
    """Have Python make a call that only shows its operands."""
    return call_python(
        tracer, Request(f"`{name}`", role=Role.REPORT, guesses=[NOTHING]), Static(callee), args, keywords
    )


def _step(iterator: Iterator[Any]) -> tuple[Any] | None:
    for item in iterator:
        return (item,)
    return None


def _name(handle: Value) -> str:
    assert isinstance(handle, Handle)
    return f"a loop over a `{handle.tag.cls.__name__}`"


@intrinsic
def started(tracer: Tracer, iterable: Value) -> Value:
    return call_python(tracer, Request(_name(iterable), mode=Mode.NOTHING), Static(iter), [iterable])


@intrinsic
def stepped(tracer: Tracer, iterator: Value, iterable: Value) -> Value:
    """The next item in a tuple, or None at the end."""
    return call_python(tracer, Request(_name(iterable), later=[NOTHING]), Static(_step), [iterator])


def _items(iterable: Any) -> Iterator[Any]:
    """This is traced."""
    iterator = started(iterable)  # type: ignore[operator]
    while True:
        found = stepped(iterator, iterable)  # type: ignore[operator]
        if found is None:
            return
        yield found[0]


METHODS[Handle, "__iter__"] = Native("__iter__", lambda tracer, handle: in_prelude(tracer, _items, handle))


def _exactly(iterable: Any, count: int) -> tuple[Any, ...]:
    items = tuple(itertools.islice(iterable, count + 1))
    if len(items) != count:
        raise ValueError(f"{'not enough' if len(items) < count else 'too many'} values to unpack (expected {count})")
    return items


def unpacked(tracer: Tracer, handle: Handle, count: int) -> Value:
    """The tuple of the items of something that must have exactly this many."""
    request = Request(f"the unpacking of a `{handle.tag.cls.__name__}`")
    return call_python(tracer, request, Static(_exactly), [handle, Static(count)])


def itself(obj: Any) -> Any:
    return obj


def as_handle(tracer: Tracer, value: Value, name: str) -> Value:
    """A handle of an object that Python makes of a value."""
    request = Request(name, mode=Mode.NOTHING, guesses=[(Handle, objects.class_of(value))])
    return call_python(tracer, request, Static(itself), [value])


def if_escaped(tracer: Tracer, value: Value, since: int) -> Value:
    """A value, or a handle in its place if it is a container that escapes and has been made since a `stamp`."""
    if not (isinstance(value, Object) and since < value.cell.stamp and value.cell.origin == tracer.build.position):
        return value
    if (value.cell.origin, value.tag) not in tracer.assumed.escaped:
        return value
    return as_handle(tracer, value, f"a new `{value.tag.__name__}`")


def _generator(items: list[Any]) -> Iterator[Any]:
    yield from items


def listed_iterator(tracer: Tracer, operand: Value, why: UnsupportedError | None) -> Value:
    """Python cannot resume a traced iterator, so it gets one over a list of the items. An endless one is refused."""
    if not isinstance(operand, OneShot) or (isinstance(operand, Suspended) and operand.tag.definition.may_be_endless):
        return operand
    request = Request("an iterator", why, mode=Mode.NOTHING, guesses=[(Handle, GeneratorType)])
    return call_python(tracer, request, Static(_generator), [tracer.call(Static(list), operand)])
