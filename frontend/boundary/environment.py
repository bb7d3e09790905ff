"""The traced values of a call's arguments, and of the globals that the program reads.

`inputs.py` takes a Python object apart into a signature and leaves. This module puts a `Value` together from that
signature, with a parameter of the kernel for each leaf. A global is described when the program first reads it, and
is recorded, so that the dispatcher reads it again at every call. See also Note [Shared globals].
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from satgrad.frontend.arrays.zero_rank import OUTSIDE
from satgrad.frontend.boundary import list_boundary, repeats
from satgrad.frontend.boundary.inputs import ARRAY, CYCLE, NO_AXES, NUMBERS, Signature
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.context import Context, Global, Retrace
from satgrad.frontend.core.streams import Stream
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    UNBOUND,
    Arrival,
    Cell,
    Closure,
    ClosureTag,
    Convention,
    DynamicList,
    Fields,
    Foreign,
    Handle,
    Reabstracted,
    Record,
    Ref,
    Scalar,
    Static,
    Tuple,
    Value,
)
from satgrad.frontend.core.views import all_of
from satgrad.frontend.datamodel import outer_variables
from satgrad.frontend.source import copies
from satgrad.frontend.source.definitions import definition_of
from satgrad.frontend.source.variables import Variable, global_key
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.types import Buffer

# Signatures are made at every call, so they hold these records as plain tuples, which are quicker to make.
_TAGS: dict[type, Any] = {Record: Fields, Reabstracted: Convention}
_NO_DESCRIPTORS = list, dict, set, deque, Variable


@dataclass(frozen=True)
class Cycle:
    """Stands, among the captures of a function, for a function around it."""

    code: Any


def make_cells(context: Context, name: str | None = None) -> None:
    """Give a cell to each leaf of the inputs that has none yet."""
    for leaf in context.inputs.leaves[len(context.cells) :]:
        dtype = np.result_type(leaf)
        element = dtypes.element_of(dtype)
        type = (
            Buffer(element, leaf.ndim, dtypes.narrow_of(dtype) is np.float32)
            if isinstance(leaf, np.ndarray)
            else element
        )
        context.cells.append(Cell(type, name, True, -1, dtypes.narrow_of(dtype), isinstance(leaf, Stream)))
        if context.rerun and repeats.is_among(leaf, context.rerun.read_only_arrays):
            context.rerun.read_only_cells.add(context.cells[-1])
    if context.assumed.merges_repeats:
        context.same_arrays = repeats.same_arrays(context.inputs.leaves)


def realise_shared(tracer: Tracer, objects: list[Cell]) -> None:
    """Read the globals that are to be passed to every function as hidden arguments."""
    context = tracer.context
    for key, read in context.assumed.shared.items():
        tracer.shared[key] = _value_of(tracer, _read(context, key, read.namespace, read.name), objects)


def _read(context: Context, key: object, namespace: Mapping[Any, Any], name: Any) -> Global:
    first, obj = len(context.cells), namespace.get(name, UNBOUND)
    signature = context.inputs.describe(obj)
    is_constant = signature in ((Static, Static(obj)), (Static, UNBOUND))
    make_cells(context, name if isinstance(name, str) else None)
    leaves = range(first, len(context.cells))
    context.globals[key] = Global(namespace, name, signature, leaves, is_constant, obj if is_constant else None)
    return context.globals[key]


def _value_of(tracer: Tracer, read: Global, objects: list[Cell] | None = None) -> Value:
    return realise(tracer, read.signature, iter(read.leaves), objects)


def lookup(tracer: Tracer, namespace: Mapping[Any, Any], name: Any, owner: object = None) -> Value:
    """The value of a global or of a class's attribute. `owner` identifies a namespace that is made afresh for each
    read.
    """
    context = tracer.context
    for named in context.named if owner is None and type(namespace) is dict else ():
        if named.code is None and namespace.get(name) is named.function:  # Its parts would not tell which it is.
            context.guard(namespace, name)
            return Static(named.function)
    key = global_key(namespace, name, owner)
    if key not in context.globals:
        containers = context.inputs.containers
        first, read = len(containers), _read(context, key, namespace, name)
        # An instance in a class may be a descriptor, and those are known by their frozen structure.
        described = [k for k in range(first, len(containers)) if k not in context.inputs.handle_places]
        if described and (owner is None or _is_data(containers[first], owner)):
            context.shareable[key] = read
    if key in context.assumed.shared and key not in tracer.shared:
        context.assumed.read_by_custom.add(key)
        raise Retrace
    value = tracer.shared[key] if key in tracer.shared else _value_of(tracer, context.globals[key])
    tracer.looked_up.update(tracer.state.reachable([value]))
    return outer_variables.held(tracer, value) if outer_variables.is_variable(value) else value


def _is_data(container: Any, owner: object) -> bool:
    is_descriptor = any(hasattr(type(container), name) for name in ("__get__", "__set__", "__delete__"))
    return isinstance(container, _NO_DESCRIPTORS) or (isinstance(owner, type) and not is_descriptor)


def realise(tracer: Tracer, signature: Signature, leaves: Iterator[int], objects: list[Cell] | None = None) -> Value:
    """The value of an input. Its containers can be changed only if there are `objects` to list them in."""
    context = tracer.context
    if signature in NUMBERS:
        leaf = next(leaves)
        known = context.inputs.leaves[leaf]
        known = dtypes.widened(known).item() if isinstance(known, np.generic) else known
        node = context.build.constant(known) if leaf in context.assumed.fixed else tracer.ambient(context.cells[leaf])
        return Scalar(node, not issubclass(signature, np.generic), context.cells[leaf].narrow)
    kind, tag, *parts = signature
    if kind == NO_AXES:
        return replace(cast(Scalar, realise(tracer, tag, leaves)), origins=OUTSIDE)
    if kind == ARRAY:
        leaf = next(leaves)
        cell = context.cells[context.same_arrays.get(leaf, leaf)]
        shape = [context.build("dim", tracer.ambient(cell), axis) for axis in range(parts[0])]
        shape = [context.build.constant(len(context.inputs.leaves[leaf]))] if cell.is_stream else shape
        return all_of(tracer, Ref(cell), shape, dense=parts[1])
    if kind is Static:
        assert isinstance(tag, Static)
        return tracer.scalar(tag.obj) if type(tag.obj) is bool else tag
    if kind == CYCLE:
        return Static(Cycle(tag))
    if kind is Handle:
        if objects is not None:
            objects.append(Cell())  # It keeps the places of the later containers.
        return Handle(tag, (tracer.scalar(parts[0].number),))
    if kind is Foreign:
        return Foreign(tag, parts[0])
    place = len(objects or ())
    if kind is DynamicList:
        dynamic = list_boundary.from_input(tracer, realise(tracer, parts[0], leaves), tag, objects)
        return dynamic if objects is None else tracer.object_in(_first_arrival(context, objects, place), list)

    cell = Cell()
    is_object = objects is not None and (kind is Record or (kind is Tuple and tag is list))
    if objects is not None and is_object:
        objects.append(cell)
        cell.origin = Arrival(context.inputs.containers[place])
    values = tuple(realise(tracer, part, leaves, objects) for part in parts)
    tag = _TAGS[kind](*tag) if kind in _TAGS else tag
    if kind is Closure:
        return _closure(tag, values)
    if objects is None or not is_object:
        compound: Value = kind(tag, values)
        return compound
    tracer.state.contents[cell] = kind(tag, values)
    return tracer.object_in(_first_arrival(context, objects, place), list if kind is Tuple else tag.owner)


def _first_arrival(context: Context, objects: Sequence[Cell], place: int) -> Cell:
    """The cell of a container. If repeats are merged, it is that of the first input that is the same object."""
    containers = context.inputs.containers
    if context.assumed.merges_repeats:
        place = next(k for k, container in enumerate(containers) if container is containers[place])
    return objects[place]


def _closure(tag: Any, parts: tuple[Value, ...]) -> Value:
    code, namespace, default_count, keywords = tag
    try:
        definition = definition_of(code, namespace.names)
    except UnsupportedError as error:
        if (code, code.co_filename) in namespace.unreadable:  # A signature from before that was known.
            return Foreign(f"{error.cause} ({error.position}), so it", error.remedy)
        namespace.unreadable[code, code.co_filename] = error.with_traceback(None)
        raise Retrace from None
    defaults = code.co_varnames[: code.co_argcount][code.co_argcount - default_count :]
    captured = (*code.co_freevars, *definition.namespace.get(copies.CAPTURED, ()))
    return Closure(ClosureTag(definition, captured, (*defaults, *keywords), code), parts)
