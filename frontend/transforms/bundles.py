"""Calls of functions that have custom derivatives.

Such a call names a `Bundle`: the original function, with a `Witness` for each set of parameters that it has a
derivative by. The rules replace the call with the JVP or the VJP of a witness, so the original and all of these are
traced here with one list of parameters. A custom derivative that cannot be compiled is an error only if it turns out
to be needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.heap import EFFECTS
from satgrad.frontend.core.merging import pack, unpack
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
    map_leaves,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, of_term
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.python.recursion import Assumption, deeper, traced_once
from satgrad.frontend.python.signatures import Key, call_with, definition_position, find_keys, name_of, parameters_of
from satgrad.frontend.python.summaries import Call, place_of
from satgrad.frontend.transforms import tangents
from satgrad.terms.callees import Bundle, Unusable, Witness, leaf_places, signature
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.support.errors import CompileError, NotDifferentiableError
from satgrad.terms.support.registry import Indices
from satgrad.terms.types import NUMBERS, REAL, Buffer, Type

Arguments = dict[Key, Value]
# Calls an entry of a witness, giving the function's value and its linear map.
Entry = Callable[[Tracer, Witnessed, Arguments], Value]


@dataclass
class Request:
    """The derivatives that a function value has, which are to be traced along with it."""

    witnesses: Sequence[tuple[Indices, Entry | None, Entry | None, Sequence[Value]]]  # With the user's functions.
    is_opaque: bool
    is_closed: bool
    is_linear: bool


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


def _unbox(tracer: Tracer, value: Value) -> Value:
    if isinstance(value, _Boxed):
        buffer, *shape = map(node_of, value.parts)
        return of_term(tracer, buffer, shape, value.tag.narrow, dense=len(shape) == 1)
    if isinstance(value, _Unshared):
        cell = tracer.new_cell(_unbox(tracer, value.parts[0]))
        return tracer.object_in(cell, value.tag) if value.tag else Ref(cell)
    return value.with_parts(_unbox(tracer, part) for part in value.parts) if isinstance(value, Compound) else value


def _conforms(structure: Value, value: Value) -> bool:
    if isinstance(structure, Hole) and isinstance(value, Scalar):
        types = value.node.type, structure.type
        return types[0] == types[1] or (types[0] in NUMBERS and NUMBERS.index(types[0]) < NUMBERS.index(types[1]))
    if isinstance(structure, Compound) and isinstance(value, Compound):
        return structure.kind == value.kind and all(map(_conforms, structure.parts, value.parts))
    return structure == value


@dataclass(eq=False)
class _Traced:
    """A traced bundle, with what a call needs to bring its results into the caller's state."""

    bundle: Bundle
    structure: Value  # Of the value, and then the final contents of the arrays that it writes.
    written: list[Cell]
    returned: list[Cell]  # What the value shares memory with: arguments, globals, or its own parts.
    ambients: list[Cell] = field(default_factory=list)
    is_open: bool = True  # Its original is being traced, so a call of it is a recursion.

    def agrees_with(self, other: _Traced) -> bool:
        return (self.structure, self.written, self.ambients) == (other.structure, other.written, other.ambients)

    def complete(self, final: _Traced) -> None:
        final.bundle.original.is_recursive |= self.bundle.original.is_recursive
        vars(self.bundle).update(vars(final.bundle))
        self.is_open = False


class _BundleMaker:
    def __init__(self, call: Call, keys: Sequence[Key], request: Request, name: str) -> None:
        self.call, self.keys, self.request, self.name = call, keys, request, name
        self.ambients = [EFFECTS]

    def attempt(self, assumption: Assumption[_Traced]) -> _Traced:
        """Every part takes the same ambient cells, so start again whenever one of them wants another."""
        summaries, earlier = self.call.tracer.context.calls.summaries, assumption.about
        while True:
            known, count = len(summaries), len(self.ambients)
            if earlier:
                earlier.is_open = True
            assumption.about = earlier
            traced = self.original()
            if not assumption.is_used:
                assumption.about = traced
            if assumption.about:
                traced.is_open = assumption.about.is_open = False
                traced.bundle.witnesses = [self.witness(traced, *listed) for listed in self.request.witnesses]
            if len(self.ambients) == count:
                return traced
            earlier = traced if earlier or assumption.about is not traced else None
            assumption.is_used = False
            while len(summaries) > known:
                summaries.popitem()

    def enter(self) -> tuple[Tracer, Witnessed, Arguments]:
        tracer, (function, *values) = self.call.enter(self.ambients)
        assert isinstance(function, Witnessed)
        return tracer, function, dict(zip(self.keys, values, strict=True))

    def function(
        self, tracer: Tracer, name: str, structure: Value, outputs: Value, linear: Sequence[Node] = ()
    ) -> Function:
        self.ambients += [cell for cell in tracer.ambients if cell not in self.ambients]
        packed = pack(structure, outputs, tracer.build, TOP)
        result = tracer.build.pack([tracer.version(EFFECTS), packed, tracer.build.pack(linear)])
        return Function(name, tuple(node.type for node in tracer.parameters), result)

    def outputs(self, tracer: Tracer, value: Value, written: Sequence[Cell], origins: dict[Cell, Value]) -> Value:
        boxed = _box(tracer, tangents.isolated(tracer, value, origins))
        return tuple_of([boxed, *(Scalar(tracer.version(cell)) for cell in written)])

    def original(self) -> _Traced:
        tracer, function, arguments = self.enter()
        numbers = _leaf_numbers(tracer)
        reals = [tangents.real_leaves(tracer, argument) for argument in arguments.values()]
        owners = {numbers[place_of(leaf)]: k for k, own in enumerate(reals) for leaf in own}
        plain = function.parts[0]
        value = call_with(tracer, plain, arguments).settled(tracer)
        written = [cell for cell in self.call.outer if cell in tracer.written]
        if any(cell.ambient for cell in tracer.written) or not all(isinstance(cell.type, Buffer) for cell in written):
            cause = f"`{self.name}` has a custom derivative, and changes something other than its array arguments"
            raise tracer.refuse(cause, "return the new values instead")
        origins: dict[Cell, Value] = {}
        outputs = self.outputs(tracer, value, written, origins)
        structure = map_leaves(outputs, lambda x: x.hole if isinstance(x, Scalar) else x)
        listed = [parameter.name for parameter in parameters_of(plain)]
        names = [key if isinstance(key, str) else (listed[key:] or [f"argument {key}"])[0] for key in self.keys]
        linear_in = tuple(leaf for leaf, owner in owners.items() if owner == 0 and self.request.is_linear)
        traced = self.function(tracer, self.name, structure, outputs)
        bundle = Bundle(traced, [], owners, names, self.request.is_opaque, self.request.is_closed, linear_in)
        cells = list(map(tangents.cell_of, origins.values()))
        returned = [cell for cell in cells if cell in self.call.outer or cell.ambient or cells.count(cell) > 1]
        return _Traced(bundle, structure, written, returned, list(self.ambients))

    def witness(
        self, traced: _Traced, indices: Indices, jvp: Entry | None, vjp: Entry | None, written_by_user: Sequence[Value]
    ) -> Witness:
        tracer, function, arguments = self.enter()
        build = tracer.build
        position = build.position = next(filter(None, map(definition_position, written_by_user)), build.position)
        plain = function.parts[0]
        chosen, written = self.chosen(tracer, plain, written_by_user, indices, arguments)
        numbers = _leaf_numbers(tracer)
        active = [numbers[place_of(x)] for key in chosen for x in tangents.real_leaves(tracer, arguments[key])]

        # A stand-in for the result tells where each of its leaves lies.
        type = traced.bundle.original.result.type
        result = tracer.unknown(type)
        value, *finals = iteration.all_items(tracer, unpack(traced.structure, build.field(result, 1), build))
        for cell, final in zip(traced.written, finals, strict=True):
            tracer.top.versions[cell] = node_of(final)
        for key in written:
            if not isinstance(arguments[key], Array) or tangents.cell_of(arguments[key]) not in traced.written:
                cause = f"`writes=` names `{key}`, which is not an array that `{self.name}` writes"
                raise tracer.refuse(cause, "remove it")
        results = {(place.parameter, *place.path): k for k, place in enumerate(leaf_places(type.items))}  # type: ignore[union-attr]
        covered = _covered(tracer, _unbox(tracer, value), indices, [arguments[key] for key in written])
        seeded = [results[_path(x)] for x in tangents.real_leaves(tracer, covered)]

        def trace(entry: Entry | None, reverse: bool) -> Function | None:
            return entry and self.entry(traced, entry, reverse, indices, chosen, written, active, seeded, position)

        parameters, entries = tuple(map(self.keys.index, chosen)), (trace(jvp, False), trace(vjp, True))
        return Witness(parameters, tuple(sorted(active)), tuple(sorted(seeded)), *entries, position)

    def chosen(
        self, tracer: Tracer, plain: Value, own: Sequence[Value], indices: Indices, arguments: Arguments
    ) -> tuple[list[Key], list[Key]]:
        """The arguments that a witness differentiates by, and those whose final contents it covers."""
        wanted = self.keys if indices.wrt is None else indices.wrt if isinstance(indices.wrt, tuple) else [indices.wrt]
        names = {key for key in wanted if isinstance(key, str)}
        named = next((f for f in (plain, *own) if names <= {p.name for p in parameters_of(f)}), plain)
        return find_keys(named, wanted, arguments), find_keys(named, indices.writes, arguments)

    def entry(
        self,
        traced: _Traced,
        entry: Entry,
        reverse: bool,
        indices: Indices,
        chosen: Sequence[Key],
        written: Sequence[Key],
        active: Sequence[int],
        seeded: Sequence[int],
        position: Any,
    ) -> Function:
        """Trace a witness's JVP or VJP together with its linear map, as one function that also takes the seeds."""
        tracer, function, arguments = self.enter()
        tracer.build.position, outside = position, set(tracer.state.reachable([function, *tracer.shared.values()]))
        name, kind = f"{self.name}_{'vjp' if reverse else 'jvp'}", "pullback" if reverse else "differential"
        given, made = (seeded, active) if reverse else (active, seeded)
        types = [signature(traced.bundle)[reverse][leaf] for leaf in sorted(given)]
        inputs = dict(zip(sorted(given), map(tracer.parameter, types), strict=True))
        try:
            by = tuple_of(tangents.skeleton(tracer, arguments[key]) for key in chosen)
            pair = entry(tracer, function, arguments)
            message = f"it must return (value, {kind})"
            tracer.require(isinstance(pair, Tuple) and len(pair.parts) == 2, TypeError, message)
            value, linear_map = iteration.all_items(tracer, pair)
            outputs = self.outputs(tracer, value, traced.written, {})
            message = "its value has another type than the function's"
            tracer.require(_conforms(traced.structure, outputs), TypeError, message)
            of = tangents.skeleton(tracer, _covered(tracer, value, indices, [arguments[key] for key in written]))
            supplied = tangents.filled(tracer, of if reverse else by, (inputs[leaf] for leaf in given))
            # An int may be passed where the witness expects a float. It has no tangent, but the map must get a zero.
            primals = [arguments[key] for key in chosen]
            whole = [part == NONE and isinstance(x, Scalar | Array) for x, part in zip(primals, by.parts, strict=True)]
            items = [supplied] if reverse else _with_zeros(tracer, supplied, primals, whole)
            image = tracer.call(linear_map, *items).settled(tracer)
            if not _is_ours(function) and any(cell in outside or cell.ambient for cell in tracer.changed):
                cause = f"the custom derivative of `{self.name}` changes something that it captures, or a global"
                raise tracer.refuse(f"{cause}, and may run any number of times", "make the change outside it")
            if reverse and len(chosen) == 1:
                image = flow.each(tracer, lambda x: _as_one_entry(tracer, by, x), image)
            if reverse and any(whole) and isinstance(image, Tuple) and len(image.parts) == len(whole):
                image = tuple_of(NONE if drop else part for drop, part in zip(whole, image.parts, strict=True))
            nodes = tangents.complete(tracer, by if reverse else of, image, f"the {kind}'s result")
            nodes = [node for _, node in sorted(zip(made, nodes, strict=True))]
            return self.function(tracer, name, traced.structure, outputs, nodes)
        except Unreachable:
            fault = tracer.context.last_fault
            cause = f"the custom derivative of `{self.name}` is wrong: {fault.text}"
            remedy = "correct the custom derivative, or use `stop_gradient`"
            error: CompileError = NotDifferentiableError(cause, remedy, fault.position)
        except CompileError as refusal:
            error = refusal
        return Unusable(name, (), tracer.build.pack([]), error=error)


def _is_ours(function: Witnessed) -> bool:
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


def _covered(tracer: Tracer, value: Value, indices: Indices, written: Sequence[Value]) -> Value:
    """The results that a witness gives the derivative of."""
    if indices.results is not None:
        items = iteration.all_items(tracer, value)
        wanted = indices.results if isinstance(indices.results, tuple) else (indices.results,)
        if not all(0 <= index < len(items) for index in wanted):
            cause = f"`results={indices.results}` does not fit a result of {len(items)} items"
            raise tracer.refuse(cause, "correct it")
        value = tuple_of(items[k] for k in wanted) if isinstance(indices.results, tuple) else items[indices.results]
    return tuple_of([value, *written]) if written else value


def _leaf_numbers(tracer: Tracer) -> dict[Any, int]:
    return {place: number for number, place in enumerate(leaf_places([node.type for node in tracer.parameters]))}


def _path(node: Node) -> tuple[int, ...]:
    return (*_path(node.args[0]), node.index) if node.op == "field" else ()


def call_bundle(tracer: Tracer, function: Witnessed, arguments: Arguments, request: Request) -> Value:
    origins: dict[Cell, Value] = {}
    copies = [tangents.isolated(tracer, argument, origins) for argument in arguments.values()]
    with tangents.identities_kept(tracer, origins):
        call = Call(tracer, [function, *copies], keeps_integers=not _is_open(tracer, function), is_custom=True)
    tracer.inspected.update(tracer.state.reachable([function, *call.shared.values()]))
    circumstances = tracer.out_of_reach, tracer.is_differentiated
    key = ("bundle", function.tag), tuple(arguments), call.structures, tuple(call.pairs), circumstances
    maker = _BundleMaker(call, list(arguments), request, name_of(function))
    try:
        traced = traced_once(tracer, key, maker.name, maker.attempt)
    except Unreachable:
        if key in tracer.context.calls.stack:
            raise
        return call_with(tracer, function.parts[0], arguments)  # It always raises, so it has no derivative.
    if traced.is_open:
        traced.bundle.original.is_recursive = True
        deeper(tracer)
    node = call.emit(traced.bundle, call.arguments(traced.ambients, traced.is_open), traced.bundle.original.result.type)
    value, *finals = iteration.all_items(tracer, unpack(traced.structure, tracer.build.field(node, 1), tracer.build))

    for inner, final in zip(traced.written, finals, strict=True):
        target = origins.get(call.outer[inner])
        same = (target.cell, *tracer.state.partners(target.cell)) if isinstance(target, Array) else ()
        sharing = [c for c in (*map(tangents.cell_of, origins.values()), *call.inner, *traced.ambients) if c in same]
        if not isinstance(target, Array) or len(sharing) > 1:
            how = "reaches in two ways" if isinstance(target, Array) else "captures"
            cause = f"`{maker.name}` has a custom derivative, and writes an array that it {how}"
            raise tracer.refuse(cause, "pass that array once, as an argument")
        arrays.assign(tracer, target, of_term(tracer, node_of(final), target.shape, target.cell.narrow))
    value = _unbox(tracer, value)
    for inner in traced.returned:
        cause = f"this shares memory with a result of `{maker.name}`, which has a custom derivative, and is written"
        outer = call.outer.get(inner, inner)
        for cell in (tangents.cell_of(origins.get(outer, Ref(outer))), *tracer.state.reachable([value])):
            tracer.seal(cell, cause, "return a copy from that function")
    return value


def _is_open(tracer: Tracer, function: Witnessed) -> bool:
    """Whether this is a recursion, whose integers must not be compiled in."""
    name = "bundle", function.tag
    return any(key[0] == name and (a.about is None or a.about.is_open) for key, a in tracer.context.calls.stack.items())
