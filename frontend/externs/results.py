"""Between the signature of an extern's outcome and the traced values that are made of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.boundary.inputs import ARRAY, NO_AXES, NUMBERS, Signature
from satgrad.frontend.core import advice, dtypes, flow, views
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    UNBOUND,
    Bound,
    DynamicList,
    Foreign,
    Generator,
    Handle,
    HandleTag,
    Hole,
    Object,
    Record,
    Ref,
    Scalar,
    Static,
    Tuple,
    Value,
    entries_of,
    node_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import objects
from satgrad.frontend.externs.outcomes import CONSTANT, FUNCTION, OPERAND, UNCHANGED
from satgrad.frontend.externs.sites import Shape, Site
from satgrad.terms.program import Node
from satgrad.terms.types import INT, Buffer, Type

_SAME = UNCHANGED, None


def signature_of(tracer: Tracer, value: Value) -> Signature:
    """The signature of a result that is like this value."""
    match contents := tracer.contents(value):
        case Scalar():
            return objects.class_of(contents)
        case Array():
            return ARRAY, arrays.operand(tracer, contents).dtype, len(contents.shape), True
        case Tuple() | Record():
            tag = tuple(contents.tag) if isinstance(contents, Record) else contents.tag
            return type(contents), tag, *(signature_of(tracer, part) for part in contents.parts)
        case Handle():
            return Handle, contents.tag.cls
        case Static():
            return CONSTANT, contents
        case DynamicList(tag=Hole() as hole):
            return DynamicList, hole.python, (ARRAY, dtypes.dtype_for(hole.type, None), 1, True)
    raise tracer.refuse("Python cannot give back a value of this structure", "return numbers, arrays or tuples of them")


def types_of(signature: Signature) -> Iterator[Type]:
    if signature in NUMBERS:
        yield NUMBERS[signature]
    elif signature[0] == ARRAY:
        yield Buffer(dtypes.element_of(signature[1]), signature[2])
    elif signature[0] == NO_AXES:
        yield NUMBERS[signature[1]]
    elif signature[0] is Handle:
        yield INT
    elif signature[0] is not Foreign:
        for part in signature[2:]:
            yield from types_of(part)


class Realiser:
    """Makes the values of one outcome, from an extern's results."""

    def __init__(self, tracer: Tracer, site: Site, mutables: Sequence[Value], shape: Shape, results: Sequence[Node]):
        self.tracer, self.site, self.mutables, self.shape = tracer, site, mutables, shape
        self.nodes, self.has_handle = iter(results[site.shapes[shape] :]), False
        self.attached = site.attached(shape.kept)

    def outcome(self) -> Value:
        tracer, result = self.tracer, self.value(self.shape.result)
        followed = self.attached if self.has_handle else ()
        for number, signature in self.shape.changes:
            self._change(self.mutables[number], signature)
        cause = f"this is changed while Python keeps it, as {self.site.request.name} at {self.site.position} did"
        for kept in (self.mutables[k] for k in self.shape.kept if k not in followed):
            for cell in tracer.state.reachable([kept])[:1]:
                tracer.seal(cell, cause, "give that call a copy")
        return result

    def value(self, signature: Signature) -> Value:
        tracer, build = self.tracer, self.tracer.build
        if signature in NUMBERS:
            return Scalar(next(self.nodes), signature in (bool, int, float), dtypes.narrow_of(np.dtype(signature)))
        kind, tag, *parts = signature
        if kind == ARRAY:
            buffer = next(self.nodes)
            return views.of_term(tracer, buffer, build.shape(buffer), dtypes.narrow_of(tag), parts[1] or parts[0] == 1)
        if kind is Handle:
            self.has_handle = True
            kept = () if tag in (str, bytes, set, frozenset) else (self.mutables[k] for k in self.attached)
            return Handle(HandleTag(tag, *advice.for_class(tag)), (Scalar(next(self.nodes)), *kept))
        if kind is DynamicList:
            array = self.value(parts[0])
            assert isinstance(array, Array)
            return tracer.new_object(list, dynamic_lists.over(tracer, array, tag))
        if kind is Tuple:
            items = Tuple(tag, tuple(map(self.value, parts)))
            return tracer.new_object(list, items) if tag is list else items
        if kind is Record:
            return tracer.new_object(tag[0], Record.of(tag[0], dict(zip(tag[1], map(self.value, parts), strict=True))))
        makers: dict[object, Callable[[], Value]] = {
            CONSTANT: lambda: objects.constant(tracer, tag.obj),
            FUNCTION: lambda: tracer.lookup({"function": tag}, "function", owner=tag),
            OPERAND: lambda: self.mutables[tag],
            NO_AXES: lambda: self.value(tag),
            Bound: lambda: Bound((), tuple(map(self.value, parts))),
            Static: lambda: tag,
            Foreign: lambda: Foreign(tag, *parts),
        }
        return makers[kind]()

    def _change(self, mutable: Value, signature: Signature) -> None:
        tracer = self.tracer
        if isinstance(mutable, Array | Generator):
            target, new = mutable if isinstance(mutable, Array) else mutable.parts[0], self.value(signature)
            assert isinstance(target, Array) and isinstance(new, Array)
            return arrays.assign(tracer, target, views.with_lengths(new, target.shape))
        kind, tag, *parts = signature
        if isinstance(mutable, Ref):
            return flow.assign(tracer, mutable.cell, self.value(parts[0]) if parts else UNBOUND)
        if kind not in (Tuple, Record):
            if not isinstance(new := self.value(signature), Object):
                raise tracer.refuse(
                    f"{self.site.request.name} fills a list with too many objects", "let it return a list"
                )
            objects.replace_contents(tracer, mutable, lambda _: tracer.contents(new))
            return None
        keys = tag[1] if kind is Record else range(len(parts))

        def entry(key: object, contents: Value) -> Value:
            if isinstance(contents, DynamicList):
                return dynamic_lists.item_at(tracer, contents, node_of(objects.constant(tracer, key)))
            return entries_of(contents).get(key, ABSENT)

        values = [
            objects.with_contents(tracer, mutable, functools.partial(entry, key)) if x == _SAME else self.value(x)
            for key, x in zip(keys, parts, strict=True)
        ]
        contents = (
            Record.of(tag[0], dict(zip(keys, values, strict=True))) if kind is Record else Tuple(list, tuple(values))
        )
        objects.replace_contents(tracer, mutable, lambda _: contents)
        return None
