"""The body of one entry of a witness: the user's JVP or VJP, followed by a call of the map that it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow
from satgrad.frontend.core.merging import unpack
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Cell,
    Closure,
    Compound,
    Hole,
    Narrow,
    Object,
    Ref,
    Scalar,
    Tuple,
    Value,
    Witnessed,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, of_term
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.python.signatures import Key, call_with
from satgrad.frontend.transforms import python_derivatives, tangents
from satgrad.terms.callees import Bundle, signature
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Position, UnsupportedError
from satgrad.terms.support.registry import Indices
from satgrad.terms.types import NUMBERS, REAL, Type

Arguments = dict[Key, Value]
REPEATED = "may run any number of times"
# Calls an entry of a witness, giving the function's value and its linear map. One that the user wrote is instead known
# by its place among the function's parts.
Entry = Callable[[Tracer, Witnessed, Arguments], Value] | int


class _BoxedTag(NamedTuple):
    type: Type | None
    narrow: Narrow


class _Boxed(Compound):
    """An array as plain terms: its contents and its shape."""

    tag: _BoxedTag


class _Unshared(Compound):
    """An object or a captured variable, as its contents."""

    tag: type | None


def _box(tracer: Tracer, value: Value) -> Value:
    if isinstance(value, Array):
        terms = tracer.version(value.cell), *value.shape
        return _Boxed(_BoxedTag(value.cell.type, value.cell.narrow), tuple(map(Scalar, terms)))
    if isinstance(value, Object | Ref):
        return _Unshared(getattr(value, "tag", None), (_box(tracer, tracer.state.contents[value.cell]),))
    return value.with_parts(_box(tracer, part) for part in value.parts) if isinstance(value, Compound) else value


def unbox(tracer: Tracer, value: Value) -> Value:
    if isinstance(value, _Boxed):
        buffer, *shape = map(node_of, value.parts)
        return of_term(tracer, buffer, shape, value.tag.narrow, dense=len(shape) == 1)
    if isinstance(value, _Unshared):
        cell = tracer.new_cell(unbox(tracer, value.parts[0]))
        return tracer.object_in(cell, value.tag) if value.tag else Ref(cell)
    return value.with_parts(unbox(tracer, part) for part in value.parts) if isinstance(value, Compound) else value


def outputs_of(tracer: Tracer, value: Value, written: Sequence[Cell], origins: dict[Cell, Value]) -> Value:
    boxed = _box(tracer, tangents.isolated(tracer, value, origins))
    return tuple_of([boxed, *(Scalar(tracer.version(cell)) for cell in written)])


def _conforms(structure: Value, value: Value) -> bool:
    if isinstance(structure, Hole) and isinstance(value, Scalar):
        types = value.node.type, structure.type
        return types[0] == types[1] or (types[0] in NUMBERS and NUMBERS.index(types[0]) < NUMBERS.index(types[1]))
    if isinstance(structure, Compound) and isinstance(value, Compound):
        return structure.kind == value.kind and all(map(_conforms, structure.parts, value.parts))
    return structure == value


@dataclass(eq=False)
class Traced:
    """A traced bundle, with what a call needs to bring its results into the caller's state."""

    bundle: Bundle
    structure: Value  # Of the value, and then the final contents of the arrays that it writes.
    written: list[Cell]
    returned: list[Cell]  # What the value shares memory with: arguments, globals, or its own parts.
    ambients: list[Cell] = field(default_factory=list)
    is_open: bool = True  # Its original is being traced, so a call of it is a recursion.

    def agrees_with(self, other: Traced) -> bool:
        return (self.structure, self.written, self.ambients) == (other.structure, other.written, other.ambients)

    def complete(self, final: Traced) -> None:
        final.bundle.original.is_recursive |= self.bundle.original.is_recursive
        vars(self.bundle).update(vars(final.bundle))
        self.is_open = False


class Coverage(NamedTuple):
    """What one witness differentiates."""

    indices: Indices
    chosen: Sequence[Key]  # The arguments that it differentiates by,
    written: Sequence[Key]  # and those whose final contents it covers.
    active: Sequence[int]  # The numbers of their leaves among the parameters,
    seeded: Sequence[int]  # and of the covered ones among the results.
    position: Position | None


@dataclass
class EntryMaker:
    """Traces the body of one entry of a witness."""

    tracer: Tracer
    function: Witnessed
    arguments: Arguments
    bundle: Traced
    coverage: Coverage
    name: str
    reverse: bool

    def traced(
        self, entry: Entry, why_in_python: UnsupportedError | None, is_transposed: bool
    ) -> tuple[Value, list[Node]]:
        """The function's outputs, and the terms of what the map makes of the seeds."""
        tracer, coverage, arguments, reverse = self.tracer, self.coverage, self.arguments, self.reverse
        outside = set(tracer.state.reachable([self.function, *tracer.shared.values()]))
        given, made = (coverage.seeded, coverage.active) if reverse else (coverage.active, coverage.seeded)
        seeds = {leaf: tracer.parameter(signature(self.bundle.bundle)[reverse][leaf]) for leaf in sorted(given)}
        primals, is_pullback = [arguments[key] for key in coverage.chosen], reverse != is_transposed
        by = tuple_of(tangents.skeleton(tracer, x) for x in primals)
        role = "pullback" if is_pullback else "differential"

        pair = self._pair(entry, why_in_python)
        tracer.require(isinstance(pair, Tuple) and len(pair.parts) == 2, TypeError, f"it must return (value, {role})")
        value, linear_map = iteration.all_items(tracer, pair)
        outputs = outputs_of(tracer, value, self.bundle.written, {})
        message = "its value has another type than the function's"
        tracer.require(_conforms(self.bundle.structure, outputs), TypeError, message)
        written = [arguments[key] for key in coverage.written]
        of = tangents.skeleton(tracer, covered_by(tracer, value, coverage.indices, written))

        # An int may be passed where the witness expects a float. It has no tangent, but the map must get a zero.
        whole = [part == NONE and isinstance(x, Scalar | Array) for x, part in zip(primals, by.parts, strict=True)]

        def operands(tangent: Value) -> list[Value]:
            return [tangent] if is_pullback else _with_zeros(tracer, tangent, primals, whole)

        supplied = tangents.filled(tracer, of if reverse else by, (seeds[leaf] for leaf in given))
        is_single = is_pullback and len(primals) == 1
        if not why_in_python:
            image = tracer.call(linear_map, *operands(supplied)).settled(tracer)
            image = flow.each(tracer, lambda x: _as_one_entry(tracer, by, x), image) if is_single else image
        else:
            takes, gives = (tuple_of([of]), by) if is_pullback else (by, of)
            held = python_derivatives.Map(linear_map, role, takes, gives, is_single, list(arguments.values()))
            if is_transposed:
                image = held.transposed_image(tracer, operands(_zero(tracer, of if is_pullback else by)), supplied)
                image = iteration.all_items(tracer, image)[0] if is_pullback else image
            else:
                image = held.image(tracer, operands(supplied))
        if not is_ours(self.function) and any(cell in outside or cell.ambient for cell in tracer.changed):
            cause = f"the custom derivative of `{self.name}` changes something that it captures, or a global"
            raise tracer.refuse(f"{cause}, and {REPEATED}", "make the change outside it")
        if reverse and any(whole) and isinstance(image, Tuple) and len(image.parts) == len(whole):
            image = tuple_of(NONE if drop else part for drop, part in zip(whole, image.parts, strict=True))
        nodes = tangents.complete(tracer, by if reverse else of, image, f"the {role}'s result")
        return outputs, [node for _, node in sorted(zip(made, nodes, strict=True))]

    def _pair(self, entry: Entry, why_in_python: UnsupportedError | None) -> Value:
        tracer, traced, arguments = self.tracer, self.bundle, self.arguments
        if not isinstance(entry, int):
            return entry(tracer, self.function, arguments)
        own = self.function.parts[entry]
        if not why_in_python:
            return call_with(tracer, own, arguments)
        result = tracer.build.field(tracer.unknown(traced.bundle.original.result.type), 1)
        like = unbox(tracer, iteration.all_items(tracer, unpack(traced.structure, result, tracer.build))[0])
        written = [x for x in arguments.values() if isinstance(x, Array) and x.cell in traced.written]
        with tracer.context.strictly(False):
            return python_derivatives.entry(tracer, own, self.name, arguments, like, written, why_in_python)


def _zero(tracer: Tracer, skeleton: Value) -> Value:
    return tangents.filled(tracer, skeleton, iter(tangents.complete(tracer, skeleton, NONE, "zero")))


def is_ours(function: Witnessed) -> bool:
    """The calls that `implicit` makes of a residual are not the user's, so their writes are rightly discarded."""
    original = function.parts[0]
    return isinstance(original, Closure) and original.definition.namespace.get("__name__") == "satgrad.roots"


def _with_zeros(tracer: Tracer, given: Value, primals: Sequence[Value], missing: Sequence[bool]) -> list[Value]:
    def zero(primal: Value) -> Value:
        return arrays.new_array(tracer, REAL, primal.shape, "full") if isinstance(primal, Array) else tracer.scalar(0.0)

    triples = zip(iteration.all_items(tracer, given), primals, missing, strict=True)
    return [zero(primal) if is_missing else tangent for tangent, primal, is_missing in triples]


def _as_one_entry(tracer: Tracer, structure: Tuple, given: Value) -> Value:
    """With one parameter, a pullback may give its gradient bare."""

    def depth(value: Value) -> int:
        value = tracer.contents(value)
        return 1 + depth(value.parts[0]) if isinstance(value, Tuple) and len(value.parts) == 1 else 0

    return given if depth(given) >= depth(structure) else tuple_of([given])


def covered_by(tracer: Tracer, value: Value, indices: Indices, written: Sequence[Value]) -> Value:
    """The results that a witness gives the derivative of."""
    if indices.results is not None:
        items = iteration.all_items(tracer, value)
        wanted = indices.results if isinstance(indices.results, tuple) else (indices.results,)
        if not all(0 <= index < len(items) for index in wanted):
            cause = f"`results={indices.results}` does not fit a result of {len(items)} items"
            raise tracer.refuse(cause, "correct it")
        value = tuple_of(items[k] for k in wanted) if isinstance(indices.results, tuple) else items[indices.results]
    return tuple_of([value, *written]) if written else value
