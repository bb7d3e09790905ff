"""Writing the extern that has Python make a call."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Mapping, Sequence
from types import ModuleType
from typing import Any, cast

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow, stand_ins
from satgrad.frontend.core.heap import EFFECTS, FLOWS
from satgrad.frontend.core.provenance import is_from_library, is_in_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Arrival,
    Bound,
    Closure,
    Generator,
    Handle,
    Method,
    Native,
    Object,
    OpaqueCode,
    Ref,
    Scalar,
    Static,
    Tuple,
    Value,
    Witnessed,
    entries_of,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import objects
from satgrad.frontend.externs import assignments, escapes, variation
from satgrad.frontend.externs.operands import Operands
from satgrad.frontend.externs.outcomes import NOTHING, Mode
from satgrad.frontend.externs.results import Realiser, signature_of, types_of
from satgrad.frontend.externs.session import ADDRESS, COUNTS, Desk
from satgrad.frontend.externs.sites import Request, Role, Shape, Site
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Blank, RelayedFault, UnsupportedError
from satgrad.terms.types import INT, Type

_LONGEST_KEY = 8
_LASTING = str, int, float, type, ModuleType, enum.Enum, np.dtype, np.ufunc, Method


class IdentityLost(UnsupportedError):
    """The refusal of a call that Python could make, but only on a copy of an object whose identity matters."""


def desk_of(tracer: Tracer) -> Desk:
    context = tracer.context
    context.desk = context.desk or Desk(context.lessons)
    assert isinstance(context.desk, Desk)
    return context.desk


def _hidden_input(tracer: Tracer, name: str) -> Value:
    return tracer.lookup(cast(Mapping[str, Any], desk_of(tracer)), name, owner=Desk)


def kind_of(value: Value) -> Hashable:
    """What an operand tells of a call's result. It stays the same while the structures in a loop settle."""
    if isinstance(value, Tuple | Bound) and len(value.parts) <= _LONGEST_KEY and objects.class_of(value) is not list:
        return tuple(map(kind_of, value.parts))
    if isinstance(value, Array):
        return value.element, value.cell.narrow, len(value.shape)
    if isinstance(value, Witnessed | OpaqueCode):
        return value.tag
    if isinstance(value, Handle | Closure):
        return value.tag.cls if isinstance(value, Handle) else value.definition
    if isinstance(value, Static) and not isinstance(obj := value.obj, _LASTING):  # Each trace may make it anew.
        return type(obj).__name__, str(getattr(obj, "name" if isinstance(obj, Native) else "__qualname__", ""))
    return value if isinstance(value, Static) else Scalar if isinstance(value, Scalar) else objects.class_of(value)


def call_python(
    tracer: Tracer,
    request: Request,
    callee: Value,
    args: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
    written: Sequence[Value] = (),
    depends_on: Sequence[Node] = (),
) -> Value:
    """Have Python make a call when the kernel gets here, and give its result.

    It is known to write the arrays in `written`. Its result depends on `depends_on` too, which Python is not given.
    """
    if tracer.context.is_strict and request.role is Role.CALL:
        raise request.refusal or tracer.refuse(f"{request.name} cannot be compiled", "compute it outside")
    tracer.observed.sets_print_options |= callee in (Static(np.printoptions), Static(np.set_printoptions))
    named = {name: x.settled(tracer) for name, x in (keywords or {}).items()}
    call = tuple_of([callee, tuple_of(x.settled(tracer) for x in args)]), named
    return flow.unless_failed(tracer, lambda: _Call(tracer, request, *call).traced(written, depends_on))


class _Call:
    def __init__(self, tracer: Tracer, request: Request, call: Tuple, keywords: Mapping[str, Value]) -> None:
        self.tracer, self.request, self.values = tracer, request, [call, *keywords.values()]
        self.callee = call.parts[0]
        self.operands = operands = Operands(tracer)
        inspected = set(tracer.inspected)
        function, args = map(operands.maker, call.parts)
        makers = {name: operands.maker(x) for name, x in keywords.items()}
        self.make = lambda *given: (function(*given), args(*given), {k: x(*given) for k, x in makers.items()})
        may_read_globals = request.role is Role.CALL and tracer.returns_streams and request.mode is not Mode.COPIED
        self.shown = assignments.to_show(tracer) if may_read_globals else []
        self.make_shown = operands.maker(tuple_of(value for _, value in self.shown))
        if request.role is Role.CALL:  # What only Python reads may be left to it: see `escapes.py`.
            sent = [x.cell for x in operands.mutables if isinstance(x, Object)]
            origins = {cell: origin for cell in sent if isinstance(origin := tracer.origin_of(cell), Arrival)}
            tracer.observed.sent.update(origins.values())
            tracer.inspected -= origins.keys() - inspected
        lessons = tracer.context.lessons
        self.call_key = lessons.number((tracer.build.position, kind_of(call.parts[0])))
        kinds = (
            *map(kind_of, entries_of(call.parts[1]).values()),
            *((name, kind_of(x)) for name, x in keywords.items()),
        )
        self.plain_key = self.call_key, kinds, *map(objects.class_of, operands.mutables), request.mode, request.is_used
        self.knows_integers = lessons.known_integers.get(self.plain_key, False) and not request.expected
        self.key = lessons.number((self.plain_key, self.knows_integers))

    def traced(self, written: Sequence[Value], depends_on: Sequence[Node]) -> Value:
        tracer, build = self.tracer, self.tracer.build
        site = self._site(written, depends_on)
        if self.request.role is Role.CALL:
            self._keep_identities(site)
        nodes = [*([_counted(tracer, site)] if site.is_journaled else []), *self.operands.nodes, *depends_on]
        address, marks = node_of(_hidden_input(tracer, ADDRESS)), build.constant(0)
        if self.request.role is Role.CALL:
            marks = build("flow_marks", tracer.ambient(FLOWS), 0)
        given = tracer.version(EFFECTS), address, marks, *nodes
        call = build.node("call", given, site.extern.result.type, site.extern, tracer.layer.region)
        tracer.layer.versions[EFFECTS], *results = build.leaves(call)
        for number, cls in enumerate(site.handlers):
            tracer.check(
                build("ne", results[0], ~number), RelayedFault(cls, (Blank(int),), build.position), results[1:2]
            )

        def among(shapes: Sequence[tuple[int, Shape]]) -> Value:
            (number, shape), *others = shapes
            own = Realiser(tracer, site, self.operands.mutables, shape, results).outcome
            return flow.branch(tracer, build("eq", results[0], number), own, lambda: among(others)) if others else own()

        if not site.shapes:
            tracer.observed.awaits_lessons = True
            raise tracer.leave_unfinished("the type of this call's result is not known yet")
        return flow.unless_failed(tracer, lambda: among(list(enumerate(site.shapes))))

    def _keep_identities(self, site: Site) -> None:
        """Python could tell a copy of an instance from one that it has kept, or from the caller's own."""
        tracer, request, desk = self.tracer, self.request, desk_of(self.tracer)
        sees_original = site.key in desk.lessons.sees_originals or self.callee in (Static(id), Static(hash))
        kept = [self.operands.mutables[k] for shape in site.shapes for k in shape.kept]
        for instance in self.operands.instances:
            is_input = isinstance(tracer.origin_of(instance.cell), Arrival)
            if is_input and request.is_used and variation.holds_handle(tracer, self.values):
                escapes.escape(tracer, instance)
            if request.is_used and request.mode is not Mode.NOTHING and (sees_original or instance.cell in desk.kept):
                escapes.escape(tracer, instance)
                cause = f"{request.name} could tell this `{instance.tag.__name__}` from the copy that Python gets"
                raise IdentityLost(cause, "give it a name or an index instead", site.position, site.callers)
            if instance in kept:
                desk.kept.add(instance.cell)

    def _site(self, written: Sequence[Value], depends_on: Sequence[Node]) -> Site:
        tracer, request, mutables, desk = self.tracer, self.request, self.operands.mutables, desk_of(self.tracer)
        frozen = [k for k, x in enumerate(mutables) if _is_frozen(x)]
        if request.role is Role.CALL and any(not isinstance(mutables[k], Object | Array | Scalar) for k in frozen):
            tracer.context.share_globals()
        changes = tuple((k, signature_of(tracer, x)) for k, x in enumerate(mutables) if x in written)
        guesses = [request.expected[0]] if request.expected else request.guesses if request.is_used else [NOTHING]
        guesses = () if self.knows_integers else guesses
        if guesses and request.is_pure and self.key not in desk.lessons.shapes:
            desk.lessons.guessed.add(self.key)
        shapes = desk.lessons.shapes.setdefault(self.key, [Shape(guess, changes) for guess in guesses])
        shapes = [*shapes, *(x for x in map(Shape, request.later) if shapes and x not in shapes)]
        if (kept := desk.lessons.kept.get(self.key)) is not None:
            shapes = [shape for shape in shapes if shape.kept == kept] or [
                shape._replace(kept=kept) for shape in shapes
            ]

        types: list[Type] = [INT, INT] if tracer.handlers or len(shapes) > 1 else []
        starts = {}
        for shape in shapes:
            starts[shape] = len(types)
            types += (x for signature in (shape.result, *(x for _, x in shape.changes)) for x in types_of(signature))
        # A site's count is a stream, which a function with a custom derivative cannot give back.
        is_journaled = tracer.returns_streams and request.role is not Role.OPAQUE
        given = [*[INT] * is_journaled, *(node.type for node in (*self.operands.nodes, *depends_on))]
        numbers = [k for k, x in enumerate(mutables) if isinstance(x, Array)]
        within = tracer.context.calls.leavable
        position, *callers = itertools.dropwhile(is_in_library, [tracer.build.position, *tracer.callers, None])
        if libraries := list(itertools.takewhile(bool, (call.library for call in reversed(within)))):
            assert libraries[-1]  # The user is told of their own call, and not of the lines within it.
            request = request._replace(name=libraries[-1][0], refusal=libraries[-1][1])
        if is_in_library(tracer.build.position) and not request.name.startswith(("`numpy.", "`scipy.")):
            request = request._replace(name=f"a library's own code ({tracer.build.position})")
        site = Site(
            request=request,
            position=position,
            callers=tuple(filter(None, callers)),
            scope=(tracer.definition.name, tracer.definition.namespace) if tracer.definition else ("satgrad", {}),
            key=self.key,
            call_key=self.call_key,
            make=self.make,
            shown=[place for place, _ in self.shown],
            make_shown=self.make_shown,
            has_mutables=bool(mutables),
            arrays=numbers,
            inherited=self.operands.inherited,
            aliased=_aliased(tracer, mutables),
            frozen=frozen,
            is_journaled=is_journaled,
            knows_integers=self.knows_integers,
            protects_arrays=bool(numbers) and request.role is Role.CALL and variation.may_vary(tracer, self.values),
            handlers=tracer.handlers,
            out_of_reach=tracer.out_of_reach,
            within=[call.key for call in within[: len(within) - len(libraries)]],
            shapes=starts,
            extern=tracer.build.extern(len(desk.sites), given, types),
        )
        site.extern.key = self.plain_key
        if not is_journaled:
            site.extern.refusal = site.lost_derivative(site)
        desk.sites.append(site)
        return site


def _aliased(tracer: Tracer, mutables: Sequence[Value]) -> list[int]:
    cells = {k: {x.cell, *tracer.state.partners(x.cell)} for k, x in enumerate(mutables) if isinstance(x, Array)}
    pairs = itertools.permutations(cells, 2)
    return [k for k, other in pairs if cells[k] & cells[other] and mutables[k] != mutables[other]]


def _is_frozen(mutable: Value) -> bool:
    if isinstance(mutable, Array):
        return bool(mutable.tag.frozen)
    if isinstance(mutable, Object):
        return mutable.tag not in (list, dict) and (
            is_from_library(mutable.tag) or bool(stand_ins.container_for(mutable.tag))
        )
    return not isinstance(mutable, Ref | Generator)


def _counted(tracer: Tracer, site: Site) -> Node:
    """How often the site has been reached before. See Note [The journal]."""
    counts, index = _hidden_input(tracer, COUNTS), [tracer.build.constant(site.extern.number)]
    assert isinstance(counts, Array)
    count = arrays.load(tracer, counts, index).node
    arrays.store(tracer, counts, index, tracer.build("iadd", count, 1))
    return count
