"""Tracing a call so that it can be differentiated, and calling its derivatives. Every derivative transformation uses
this.

The chosen arguments are copied so that they share no memory, and the function is traced with its real inputs and
outputs marked. It can then be called for its value, or as a `Derivative` in either mode.

Note [Writes under a derivative]. What the function writes into its arguments is discarded. What it writes into its
`self`, its captures and globals is a further result, which the caller stores as it does after any call. One call in
the user's program may become several terms: for the shapes, for the value, and for each use of a linear map. Only one
of them makes the writes, and the others start from the state that it started from.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from satgrad.frontend.arrays import zero_rank
from satgrad.frontend.core import advice, flow, mixed
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.heap import EFFECTS
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    NONE,
    Bound,
    Cell,
    Closure,
    Handle,
    Record,
    Tuple,
    Union,
    Value,
    leaves,
    map_leaves,
    nested,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration, objects
from satgrad.frontend.python import handlers
from satgrad.frontend.python.signatures import Key, call_with, find_keys, name_of
from satgrad.frontend.python.summaries import Call, place_of
from satgrad.frontend.transforms import tangents as layout
from satgrad.passes.ad.directions import Batched, wide_type
from satgrad.terms.callees import Derivative
from satgrad.terms.program import Function, Node
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.registry import Transformation
from satgrad.terms.types import EFFECT, Product, Type

# From a function's result and its arguments: what to give back, and what to differentiate.
Outputs = Callable[[Tracer, Value, Mapping[Key, Value]], tuple[Value, Value]]


class Directions(NamedTuple):
    """The directions of a derivative that carries many at once."""

    reverse: bool
    # Makes the terms that `Batched` describes, from the skeleton of the tangents or cotangents.
    make: Callable[[Tracer, Value], Sequence[Node]]


def _handles_in(tracer: Tracer, value: Value) -> list[Handle]:
    held = (tracer.state.contents[cell] for cell in tracer.state.reachable([value]) if cell.type is None)
    return [part for each in (value, *held) for part in nested(each) if isinstance(part, Handle)]


class Linearisation:
    """A call of a function, traced so that it can be differentiated by some of its arguments."""

    def __init__(
        self,
        tracer: Tracer,
        function: Value,
        arguments: Mapping[Key, Value],
        chosen: Sequence[Key],
        purpose: tuple[Any, ...],
        outputs: Outputs,
        moving: tuple[int, ...] | None = None,
        directions: Directions | None = None,
        is_method: bool = False,
        is_repeat: bool = False,
    ) -> None:
        """`purpose` identifies `outputs`. `moving` narrows the chosen arguments to some of their real leaves.

        A repeat of a call that was made earlier writes nothing.
        """
        build = tracer.build
        origins: dict[Cell, Value] = {}
        for argument in map(arguments.__getitem__, chosen):
            for handle in _handles_in(tracer, argument):
                if handle is argument or handle.tag[1:] == advice.for_left(handle.tag.cls):
                    objects.usable(tracer, handle)
        # A callback's `self` and its captures keep their writes, as the function's own do.
        keeping = {key for key, x in arguments.items() if isinstance(x, Closure | Bound) or (is_method and key == 0)}
        spared = [key for key in arguments if key in chosen or key not in keeping]
        copies = {key: layout.isolated(tracer, x, origins) for key, x in arguments.items() if key in chosen}
        arguments = {**arguments, **{key: map_leaves(x, mixed.plain) for key, x in copies.items()}}
        self.tracer, self.inputs = tracer, tuple_of(layout.skeleton(tracer, arguments[key]) for key in chosen)

        def body(tracer: Tracer, values: Sequence[Value]) -> Value:
            given = dict(zip(arguments, values[2:], strict=True))
            if tracer.pending:
                tracer.state.contents[tracer.pending] = values[1]
            inputs = tuple_of(layout.skeleton(tracer, given[key]) for key in chosen if directions)
            reals = [leaf for key in chosen for leaf in layout.real_leaves(tracer, given[key])]
            tracer.active = tuple(place_of(leaf) for k, leaf in enumerate(reals) if moving is None or k in moving)
            tracer.is_differentiated = True
            given |= {key: zero_rank.as_own(tracer, given[key]) for key in spared}
            own = [values[0], *(given[key] for key in given if key not in spared)]
            with _discarding_writes_to_arguments(tracer, own, given, spared, is_repeat):
                result = call_with(tracer, values[0], given).settled(tracer)
            # The class of a result would be one more thing that the loops compute. See Note [Mixed numbers].
            kept, differentiated = outputs(tracer, map_leaves(result, mixed.plain_if_exact), given)
            for handle in _handles_in(tracer, differentiated):
                if handle.tag.cls not in (str, bytes):  # It may hold numbers, whose derivatives would go missing.
                    objects.usable(tracer, handle)
            tracer.seeds = layout.real_leaves(tracer, differentiated := layout.isolated(tracer, differentiated, {}))
            if directions:
                structure = layout.skeleton(tracer, differentiated) if directions.reverse else inputs
                tracer.seeds = [build.pack(directions.make(tracer, structure)), build.pack(tracer.seeds)]
            return layout.isolated(tracer, kept, {}) if _must_be_copied(tracer, kept) else kept

        # When a failed call is run again, a derivative gives back its fault as any callee does.
        self.is_catching = bool(tracer.context.rerun and tracer.handlers)
        fault = tracer.state.contents[tracer.pending] if self.is_catching and tracer.pending else NONE
        with layout.identities_kept(tracer, origins):
            self.call = Call(tracer, [function, fault, *arguments.values()])
        whole = {copy: x for copy, x in origins.items() if not isinstance(x, Array) or x.is_whole}
        self.call.origins = {copy: layout.cell_of(x) for copy, x in whole.items()}
        key = purpose, tuple(arguments), tuple(chosen), moving, directions and directions.reverse, is_method, is_repeat
        traced = handlers.catching(tracer, body) if self.is_catching else body
        self.directions, self.summary = directions, self.call.summary(key, name_of(function), traced)
        self.arguments = self.call.arguments(self.summary.ambients, self.call.is_recursive)
        self._refuse_written_aliases({cell: layout.cell_of(origin) for cell, origin in origins.items()})
        if self.is_catching and (not tracer.caller or next(leaves(self.summary.outputs)) is ABSENT):
            self.value()  # Nothing will read the derivative.
            raise Thrown

    def _result(self, outcome: Value) -> Value:
        return handlers.outcome_of(self.tracer, outcome) if self.is_catching else outcome

    def _refuse_written_aliases(self, origins: Mapping[Cell, Cell]) -> None:
        tracer, call = self.tracer, self.call
        for inner in self.summary.accesses.written:
            written = call.outer.get(inner, inner)
            origin = origins.get(written, written)
            same = {origin, *tracer.state.partners(origin)}
            tracer.written[origin] = None
            for other in (*call.inner, *self.summary.ambients):
                involves_copy = written in origins or other in origins
                if involves_copy and other is not written and origins.get(other, other) in same:
                    cause = "the function writes into an array or object that it is given twice, and differentiated by"
                    raise tracer.refuse(cause, "pass a copy as one of the two")

    def value(self) -> Value:
        return self._result(self.call.run(self.summary, self.arguments))

    def shapes_only(self) -> Value:
        outcome = self.call.run(self.summary, self.arguments, is_shape_only=True)
        return iteration.all_items(self.tracer, outcome)[0] if self.is_catching else outcome

    def callee(self, reverse: bool, transposes: bool = False) -> Derivative:
        function = self._returning(1) if self.directions else self.summary.function
        return Derivative(function, reverse, self.summary.active, self.call.position if transposes else None)

    def _returning(self, *parts: int) -> Function:
        """The function, with some of (directions, seeds) after its outputs."""
        function = self.summary.function
        effect, outputs, last = function.result.args
        result = self.tracer.build.pack([effect, outputs, *(last.args[part] for part in parts)])
        return Function(function.name, function.parameters, result)

    def batched(self) -> tuple[Value, list[Node]]:
        """What the function gives back, and the derivative's leaves, each with a last axis for the directions."""
        assert self.directions
        if not self.summary.returns:
            self.value()
        reverse, function = self.directions.reverse, self._returning(0, 1)
        wide = Product(tuple(map(wide_type, seed_types(self.callee(reverse), of_result=not reverse))))
        type = Product((EFFECT, function.result.args[1].type, wide))
        node = self.call.emit(Batched(function, reverse, self.summary.active), self.arguments, type)
        return self._result(self.call.finish(self.summary, node)), derivatives_of(self.tracer, node)

    def derivative(
        self, reverse: bool, seeds: Sequence[Node], transposes: bool = False, makes_writes: bool = True
    ) -> tuple[Value, list[Node]]:
        """What the function gives back, and the derivative's leaves."""
        if not self.summary.returns:
            self.value()
        at_once = reverse and not transposes and all(seed.is_constant for seed in seeds)
        callee = replace(self.callee(reverse, transposes), at_once=at_once)
        node = call_derivative(self.tracer, callee, self.arguments, seeds)
        return self._result(self.call.finish(self.summary, node, makes_writes)), derivatives_of(self.tracer, node)


@contextlib.contextmanager
def _discarding_writes_to_arguments(
    tracer: Tracer, own: Sequence[Value], given: Mapping[Key, Value], spared: Sequence[Key], is_repeat: bool
) -> Iterator[None]:
    """Around the call of a function whose `own` values keep its writes. See Note [Writes under a derivative]."""
    position, outside = tracer.build.position, list(tracer.state.contents)
    owned, cells = tracer.state.reachable(own), tracer.state.reachable(given[key] for key in spared)
    cells += [partner for cell in cells for partner in tracer.state.partners(cell)]
    tracer.discarded = {cell for cell in cells if not cell.is_stream}
    try:
        yield
    finally:
        if is_repeat:
            tracer.discarded |= {cell for cell in tracer.changed if not cell.is_stream}
    if is_repeat or not (lost := tracer.discarded & tracer.changed):
        return
    if lost.intersection((*owned, *tracer.looked_up)):
        cause = "the function writes into an argument that is also in its `self`, its captures or a global"
        raise UnsupportedError(f"{cause}, and a derivative leaves its arguments untouched", "pass a copy", position)
    stored = (tracer.state.contents[cell] for cell in tracer.changed.intersection(outside) - tracer.discarded)
    if lost.intersection(tracer.state.reachable(stored)):
        cause = "the function stores an argument that it also changes, and a derivative leaves its arguments untouched"
        raise UnsupportedError(cause, "store a copy", position)


def _must_be_copied(tracer: Tracer, result: Value) -> bool:
    """Whether it shows a discarded write, or has alternatives, which must match those of its tangent."""
    cells = tracer.state.reachable([result])
    values = (result, *(tracer.state.contents[cell] for cell in cells if cell.type is None))
    has_alternatives = any(isinstance(part, Union) for value in values for part in nested(value))
    return has_alternatives or any(cell in tracer.discarded and cell in tracer.changed for cell in cells)


def seed_types(derivative: Derivative, of_result: bool) -> tuple[Type, ...]:
    function = derivative.function
    if of_result:
        return tuple(seed.type for seed in function.result.args[2].args)
    return tuple(function.type_at(place) for place in derivative.active)


def call_derivative(tracer: Tracer, derivative: Derivative, arguments: Sequence[Node], seeds: Sequence[Node]) -> Node:
    function, build = derivative.function, tracer.build
    type = Product((EFFECT, function.result.args[1].type, Product(seed_types(derivative, not derivative.reverse))))
    given = [tracer.version(EFFECTS) if argument.type is EFFECT else argument for argument in arguments]
    node = build.node("call", (*given, build.pack(seeds)), type, derivative, tracer.layer.region)
    tracer.layer.versions[EFFECTS] = build.field(node, 0)
    return node


def derivatives_of(tracer: Tracer, call: Node) -> list[Node]:
    assert isinstance(call.type, Product) and isinstance(call.type.items[2], Product)
    return [tracer.build.field(call, 2, index) for index in range(len(call.type.items[2].items))]


def require_tangent(tracer: Tracer, argument: Value, key: Key) -> None:
    def check(value: Value) -> None:
        contents = tracer.contents(objects.usable(tracer, value))
        for part in contents.parts if isinstance(contents, Tuple | Record | Union) else ():
            check(part)

    check(argument)
    if not layout.real_values(tracer, argument):
        kind = objects.class_of(argument).__name__
        remedy = "pass a float (`1.0`, not `1`) or an array of floats (`.astype(float)`), or leave it out"
        cause = f"argument {key!r} (of type {kind}) holds no float, so it has no gradient"
        raise TypeError(f"{tracer.build.position}: {cause}; {remedy}")


def chosen_keys(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> list[Key]:
    """The arguments that a transformation differentiates by."""
    chosen = find_keys(function, wanted.by if isinstance(wanted.by, tuple) else (wanted.by,), arguments)
    for key in chosen:
        require_tangent(tracer, arguments[key], key)
    return chosen


def with_aux(tracer: Tracer, result: Value, has_aux: bool) -> Sequence[Value]:
    """What is to be differentiated of a result, and what is only passed on."""

    def pair(value: Value) -> Value:
        is_pair = isinstance(items := tracer.contents(value), Tuple) and len(items.parts) == 2
        tracer.require(is_pair, TypeError, "with has_aux=True the function must return a pair: (value, aux)")
        return tuple_of(iteration.all_items(tracer, value))

    return iteration.all_items(tracer, flow.each(tracer, pair, result)) if has_aux else (result, NONE)
