"""Reading and assigning the variables that live outside compiled code. See Note [Outer variables]."""

from __future__ import annotations

from typing import Any

from satgrad.frontend.core import flow
from satgrad.frontend.core.context import Global, Retrace
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, UNBOUND, Object, Record, Value, entries_of, options_of
from satgrad.frontend.source.definitions import Definition
from satgrad.frontend.source.namespaces import namespace_for
from satgrad.frontend.source.variables import HELD, Variable, Variables, global_key


def is_variable(value: Value) -> bool:
    first = options_of(value)[0]
    return (isinstance(first, Object) and first.tag is Variable) or (
        isinstance(first, Record) and first.owner is Variable
    )


def held(tracer: Tracer, variable: Value) -> Value:
    """What a variable holds, which may be `UNBOUND`."""

    def read(chosen: Value) -> Value:
        return flow.each(tracer, lambda contents: entries_of(contents).get(HELD, UNBOUND), tracer.contents(chosen))

    return flow.each(tracer, read, variable)


def store(tracer: Tracer, variable: Value, item: Value) -> Value:
    def write(chosen: Value) -> Value:
        if not isinstance(chosen, Object):
            tracer.context.share_globals()
            cause = "a variable is assigned, of a function that belongs to a class's object or is in a growing list"
            raise tracer.refuse(cause, "pass the function as an argument")
        tracer.observed.assigned.add(HELD)
        flow.assign(tracer, chosen.cell, Record.of(Variable, {} if item == UNBOUND else {HELD: item}))
        return NONE

    return flow.each(tracer, write, variable)


def _place(holder: Any, name: str) -> tuple[Any, str, object]:
    """The arguments with which `Tracer.lookup` reads a global or a class's attribute."""
    return (vars(holder), name, holder) if isinstance(holder, type) else (holder, name, None)


def is_assigned(tracer: Tracer, holder: Any, name: str) -> bool:
    """Whether the program assigns this name anywhere, in a dict of globals or in a class."""
    shared = tracer.assumed.shared.get(global_key(*_place(holder, name)))
    return shared is not None and isinstance(shared.namespace, Variables)


def read(tracer: Tracer, holder: Any, name: str) -> Value:
    return tracer.lookup(*_place(holder, name))


def assign(tracer: Tracer, holder: Any, name: str, item: Value) -> Value:
    """Assign a name in a dict of globals or in a class."""
    key = global_key(*_place(holder, name))
    if not is_assigned(tracer, holder, name):
        tracer.assumed.shared[key] = Global(Variables(holder), name, None, range(0), False, None)
        raise Retrace
    read(tracer, holder, name)  # A function with a custom derivative is passed only what it looks up.
    return store(tracer, tracer.shared[key], item)


def watch(tracer: Tracer, definition: Definition, owner: object, name: str) -> None:
    """Trace again with a `Variable` for a cell or for a function's attribute, unless that has been tried.

    `owner` is the name of the outermost function around the cell, or the code of the function with the attribute.
    """
    namespace = namespace_for(definition.namespace)
    if name not in (names := namespace.watched.get(owner, ())):
        namespace.watched[owner] = (*names, name)
        tracer.assumed.watching.append(namespace)
        raise Retrace
