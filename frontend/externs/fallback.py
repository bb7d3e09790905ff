"""What becomes of an operation that cannot be compiled. Each step is tried only if those before it do not apply.

1. If it meets a handle beside traced numbers, the handle's object is *fetched* as a read-only copy, and it is compiled.
2. If it changes a container in a way that only the run can tell, that container *escapes*: the program is traced again,
   with a handle in its place from the start.
3. Python runs it, as an extern.
4. If it stands in a branch or a loop, it becomes a trap, which raises the refusal if it is reached.
5. The refusal goes on to the enclosing call, which is an operation too.

The prelude takes none of these steps. Its refusal is that of the library function that it stands for.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary.inputs import Signature
from satgrad.frontend.core import flow, stand_ins
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.heap import EFFECTS
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    Handle,
    Method,
    NeedsObject,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
)
from satgrad.frontend.datamodel import objects, texts
from satgrad.frontend.externs import escapes, handles, variation
from satgrad.frontend.externs.calling import IdentityLost, call_python, kind_of
from satgrad.frontend.externs.outcomes import Mode
from satgrad.frontend.externs.sites import Request
from satgrad.terms.program import stamp
from satgrad.terms.support.errors import UnsupportedError

Compile = Callable[..., Value]
_FETCHED = "this is a copy of something that Python holds, and is changed", "call `.copy()` on it first"
_TAKE_KEYS = operator.getitem, operator.setitem, operator.delitem, operator.contains, getattr, hasattr, setattr
_IN_PLACE = frozenset(
    getattr(operator, name) for name in operator.__all__ if name[0] == "i" and name[1:] in operator.__all__
)
_IN_PLACE |= {operator.iand, operator.ior}
_SETTERS = tuple(map(Static, (setattr, delattr, object.__setattr__)))
# A guess at a result saves tracing again.
_USUAL_RESULTS: dict[Value, Sequence[Signature]] = {Static(len): [int], Static(int): [int], Static(float): [float]}
_ASK_FOR_MEMORY = tuple(map(Static, (id, np.shares_memory, np.may_share_memory, Method("setflags"))))
_ABOUT_MEMORY = {"base", "ctypes", "data", "strides", "__array_interface__"}
_CODE = type, ModuleType, FunctionType
_CHANGE_THEIR_FIRST = operator.setitem, operator.delitem, setattr, delattr


@dataclass
class Operation:
    """Something that a program does. Python would do it by calling the first operand with the others."""

    name: Callable[[], str] | None  # Gives its name in messages.
    operands: Sequence[Value]
    compile: Compile  # Given the operands.
    keywords: Sequence[str] = ()  # The names of the last operands.
    is_used: bool = True
    changes_first: bool = False  # Whether it may change the operand after the callee.
    takes_keys: bool = False  # Whether a string among the operands must be known.
    must_compile: bool = False  # Whether it is one of satgrad's own, which Python cannot do in its place.

    def key(self, tracer: Tracer) -> Hashable:
        return tracer.build.position, *map(kind_of, self.operands)


def operation(tracer: Tracer, function: Callable[..., Any], compile: Compile, *operands: Value) -> Value:
    """Trace what Python's `function` does, such as `operator.add`, by `compile(*operands)` or else by Python."""
    if tracer.is_in_prelude or tracer.context.is_strict:
        return compile(*operands)
    changes_first = function in _CHANGE_THEIR_FIRST
    whole = Operation(None, (Static(function), *operands), lambda _, *given: compile(*given), (), not changes_first)
    whole.changes_first, whole.takes_keys = changes_first or function in _IN_PLACE, function in _TAKE_KEYS
    whole.must_compile = function in (setattr, delattr) and is_compiled_in(operands[0])
    # An array with no axes is traced as a number, which Python could not change.
    whole.must_compile |= function in _IN_PLACE and isinstance(operands[0], Scalar) and bool(operands[0].origins)
    return attempt(tracer, whole)


def is_compiled_in(value: Value) -> bool:
    """Whether it is a function, a class or a module. The trace would not see what Python did to one."""
    return isinstance(value, Closure | Bound) or (isinstance(value, Static) and isinstance(value.obj, _CODE))


def attempt(tracer: Tracer, operation: Operation) -> Value:
    """Trace an operation. If it is refused, undo what can be undone, and take the steps above."""
    refused, position = tracer.assumed.refused, tracer.build.position
    if refused and (known := refused.get(operation.key(tracer))):
        return left_to_python(tracer, operation, known)
    operands = operation.operands
    while True:
        mark = Mark(tracer)
        try:
            return operation.compile(*operands)
        except UnsupportedError as error:
            if not tracer.context.may_recover(error):
                raise
            refusal = error
        finally:
            is_clean = mark.close()
        if is_clean:
            mark.go_back()
        tracer.build.position = position
        if is_clean and any(isinstance(x, Union) for x in operation.operands) and _is_in(refusal, tracer):
            return flow.each(
                tracer, lambda *given: attempt(tracer, replace(operation, operands=given)), *operation.operands
            )
        if (
            is_clean
            and isinstance(refusal, NeedsObject)
            and (fetched := _fetched(tracer, operation, operands, refusal))
        ):
            operands = fetched
            continue
        if operation.must_compile or _depends_on_memory(tracer, operation.operands):
            raise refusal
        callee, *given = operation.operands
        given += callee.parts if isinstance(callee, Bound) else ()
        escapes.try_to_escape(tracer, given, operation.changes_first or operation.takes_keys)
        if not is_clean:
            refused[operation.key(tracer)] = refusal
            raise Retrace
        return left_to_python(tracer, operation, refusal)


def _depends_on_memory(tracer: Tracer, operands: Sequence[Value]) -> bool:
    """Whether it asks where or how an array is stored, which Python's copy would not tell."""
    given = [x for x in operands if arrays.is_array(x)]
    callee, names = operands[0], {x.obj for x in operands[1:] if isinstance(x, Static) and isinstance(x.obj, str)}
    if callee in _ASK_FOR_MEMORY or (callee == Static(getattr) and names & _ABOUT_MEMORY):
        return bool(given)
    follows_layout = callee == Static(np.nditer) or names & {"K", "A"}
    return bool(follows_layout) and not all(arrays.operand(tracer, x).is_dense for x in given)


def _is_in(refusal: UnsupportedError, tracer: Tracer) -> bool:
    """Whether the operation itself was refused, and not a line of a function that it calls."""
    return refusal.position == tracer.build.position


class Mark:
    """A point in a trace, to which it can go back if it has since changed nothing that existed there."""

    __slots__ = ("effect", "fault", "globals", "oldest", "stamp", "tracer")

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.oldest, self.stamp = tracer, tracer.oldest_written, stamp()
        self.effect, self.globals = tracer.layer.versions.get(EFFECTS), _input_count(tracer)
        self.fault = tracer.pending and tracer.state.contents[tracer.pending]
        tracer.oldest_written = math.inf

    def close(self) -> bool:
        """Says whether the trace can go back. It cannot if a global was read meanwhile, which would stay an input."""
        tracer = self.tracer
        is_clean = tracer.oldest_written > self.stamp and _input_count(tracer) == self.globals
        tracer.oldest_written = min(tracer.oldest_written, self.oldest)
        return is_clean

    def go_back(self) -> None:
        tracer, layer = self.tracer, self.tracer.layer
        if EFFECTS in layer.versions:
            slot = layer.slots.get(EFFECTS)
            layer.versions[EFFECTS] = self.effect or (slot.carry if slot else layer.outside(EFFECTS))
        if tracer.pending and self.fault:
            tracer.state.contents[tracer.pending] = self.fault


def _input_count(tracer: Tracer) -> int:
    return len(tracer.context.inputs.leaves) + len(tracer.context.inputs.containers)


def left_to_python(tracer: Tracer, operation: Operation, refusal: UnsupportedError | None) -> Value:
    if refusal and tracer.context.has_begun(operation.key(tracer)):
        raise refusal
    callee, *operands = operation.operands
    count = len(operands) - len(operation.keywords)
    keywords = dict(zip(operation.keywords, operands[count:], strict=True))
    name = operation.name() if operation.name else _name_of(callee, operands)
    request = Request(name, refusal, is_used=operation.is_used, is_syntax=not operation.name or callee in _SETTERS)
    request = request._replace(guesses=_USUAL_RESULTS.get(callee, ()) if isinstance(callee, Static) else ())
    try:
        return call_python(
            tracer, request, callee, [handles.listed_iterator(tracer, x, refusal) for x in operands[:count]], keywords
        )
    except UnsupportedError as error:
        raise error if isinstance(error, IdentityLost) else refusal or error from None


def _name_of(callee: Value, operands: Sequence[Value]) -> str:
    function = getattr(callee, "obj", None)
    cls = objects.python_class(operands[0]).__name__ if operands else ""
    if function in (getattr, setattr, delattr) and isinstance(operands[1], Static):
        return f"`{cls}.{operands[1].obj}`"
    if function in (operator.getitem, operator.setitem, operator.delitem):
        return f"`{cls}[...]`"
    return f"`{getattr(function, '__name__', 'this')}` of a `{cls}`"


def _fetched(
    tracer: Tracer, operation: Operation, operands: Sequence[Value], refusal: NeedsObject
) -> Sequence[Value] | None:
    """The operands with a copy in place of the handle that was refused, if that may let the operation be compiled."""
    handle, cls = refusal.handle, refusal.handle.tag.cls
    others = [x for x in operands[1:] if x != handle]
    if cls is str:
        is_wanted = operation.takes_keys and not (isinstance(operands[1], Handle) or texts.is_text(operands[1]))
    else:
        is_data = cls in (np.ndarray, list, tuple, dict) or bool(
            (entry := stand_ins.for_class(cls)) and entry.container
        )
        is_target = operation.changes_first and operands[1] == handle
        is_wanted = is_data and not is_target and (operation.must_compile or any(variation.reals_in(tracer, others)))
    if not is_wanted or not any(x == handle for x in arrays.flattened(tracer, operands)):
        return None
    copy = fetch(tracer, handle)
    return (
        None if copy == handle or isinstance(copy, Handle) else [_replaced(tracer, x, handle, copy) for x in operands]
    )


def _replaced(tracer: Tracer, value: Value, old: Value, new: Value) -> Value:
    if value == old:
        return new
    if not (isinstance(items := tracer.contents(value), Tuple) and old in arrays.flattened(tracer, [value])):
        return value
    return items.with_parts(_replaced(tracer, part, old, new) for part in items.parts)


def fetch(tracer: Tracer, handle: Handle) -> Value:
    """The object behind a handle as it is now, as far as a kernel can hold it. The copy must not be changed."""
    mode = Mode.KNOWN if handle.tag.cls in (str, dict) else Mode.COPIED
    request = Request(f"the copying of its `{handle.tag.cls.__name__}`", mode=mode)
    copy = call_python(tracer, request, Static(handles.itself), [handle])
    for cell in set(tracer.state.reachable([copy])).difference(tracer.state.reachable([handle])):
        tracer.seal(cell, *_FETCHED)
    return copy


def fetched(tracer: Tracer, value: Value) -> Value:
    return flow.each(tracer, lambda x: fetch(tracer, x) if isinstance(x, Handle) else x, value)
