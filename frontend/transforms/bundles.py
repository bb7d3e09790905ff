"""Calls of functions that have custom derivatives.

Such a call names a `Bundle`: the original function, with a `Witness` for each set of parameters that it has a
derivative by. The rules replace the call with the JVP or the VJP of a witness, so the original and all of these are
traced here with one list of parameters. A custom derivative that cannot be compiled is an error only if it turns out
to be needed.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.heap import EFFECTS
from satgrad.frontend.core.merging import pack, unpack
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Cell,
    Ref,
    Scalar,
    Value,
    Witnessed,
    map_leaves,
    node_of,
)
from satgrad.frontend.core.views import Array, of_term
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.externs.calling import desk_of, kind_of
from satgrad.frontend.python.recursion import Assumption, deeper, traced_once
from satgrad.frontend.python.signatures import Key, call_with, definition_position, find_keys, name_of, parameters_of
from satgrad.frontend.python.summaries import Call, place_of
from satgrad.frontend.transforms import python_derivatives, tangents
from satgrad.frontend.transforms.entries import (
    REPEATED,
    Arguments,
    Coverage,
    Entry,
    EntryMaker,
    Traced,
    covered_by,
    is_ours,
    outputs_of,
    unbox,
)
from satgrad.terms.callees import Bundle, Unusable, Witness, leaf_places
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.support.errors import CompileError, NotDifferentiableError, UnsupportedError
from satgrad.terms.support.registry import Indices
from satgrad.terms.types import Buffer


@dataclass
class Request:
    """The derivatives that a function value has, which are to be traced along with it."""

    witnesses: Sequence[tuple[Indices, Entry | None, Entry | None, Sequence[Value]]]  # With the user's functions.
    is_opaque: bool
    is_closed: bool
    is_linear: bool


class _BundleMaker:
    def __init__(self, call: Call, keys: Sequence[Key], request: Request, name: str) -> None:
        self.call, self.keys, self.request, self.name = call, keys, request, name
        self.ambients = [EFFECTS]

    def attempt(self, assumption: Assumption[Traced]) -> Traced:
        """Every part takes the same ambient cells, so start again whenever one of them wants another."""
        summaries, earlier = self.call.tracer.context.calls.summaries, assumption.about
        position = self.call.tracer.build.position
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
            self.call.tracer.build.position = position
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

    def original(self) -> Traced:
        tracer, function, arguments = self.enter()
        numbers = _leaf_numbers(tracer)
        reals = [tangents.real_leaves(tracer, argument) for argument in arguments.values()]
        owners = {numbers[place_of(leaf)]: k for k, own in enumerate(reals) for leaf in own}
        plain = function.parts[0]
        value = call_original(tracer, plain, arguments).settled(tracer)
        written = [cell for cell in self.call.outer if cell in tracer.written]
        if any(cell.ambient for cell in tracer.written) or not all(isinstance(cell.type, Buffer) for cell in written):
            cause = f"`{self.name}` has a custom derivative, and changes something other than its array arguments"
            raise tracer.refuse(cause, "return the new values instead")
        origins: dict[Cell, Value] = {}
        outputs = outputs_of(tracer, value, written, origins)
        structure = map_leaves(outputs, lambda x: x.hole if isinstance(x, Scalar) else x)
        listed = [parameter.name for parameter in parameters_of(plain)]
        names = [key if isinstance(key, str) else (listed[key:] or [f"argument {key}"])[0] for key in self.keys]
        linear_in = tuple(leaf for leaf, owner in owners.items() if owner == 0 and self.request.is_linear)
        traced = self.function(tracer, self.name, structure, outputs)
        bundle = Bundle(traced, [], owners, names, self.request.is_opaque, self.request.is_closed, linear_in)
        cells = list(map(tangents.cell_of, origins.values()))
        returned = [cell for cell in cells if cell in self.call.outer or cell.ambient or cells.count(cell) > 1]
        return Traced(bundle, structure, written, returned, list(self.ambients))

    def witness(
        self, traced: Traced, indices: Indices, jvp: Entry | None, vjp: Entry | None, written_by_user: Sequence[Value]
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
        covered = covered_by(tracer, unbox(tracer, value), indices, [arguments[key] for key in written])
        seeded = [results[_path(x)] for x in tangents.real_leaves(tracer, covered)]

        coverage = Coverage(indices, chosen, written, active, seeded, position)
        entries = [self.entry(traced, coverage, x, bool(mode)) if x else None for mode, x in enumerate((jvp, vjp))]
        if None in entries and self._why_in_python(function, arguments, only := vjp or jvp):
            assert only  # The rules cannot transpose what Python runs.
            entries[not vjp] = self.entry(traced, coverage, only, not vjp, is_transposed=True)
        parameters = tuple(map(self.keys.index, chosen))
        return Witness(parameters, tuple(sorted(active)), tuple(sorted(seeded)), entries[0], entries[1], position)

    def chosen(
        self, tracer: Tracer, plain: Value, own: Sequence[Value], indices: Indices, arguments: Arguments
    ) -> tuple[list[Key], list[Key]]:
        """The arguments that a witness differentiates by, and those whose final contents it covers."""
        wanted = self.keys if indices.wrt is None else indices.wrt if isinstance(indices.wrt, tuple) else [indices.wrt]
        names = {key for key in wanted if isinstance(key, str)}
        named = next((f for f in (plain, *own) if names <= {p.name for p in parameters_of(f)}), plain)
        return find_keys(named, wanted, arguments), find_keys(named, indices.writes, arguments)

    def _why_in_python(self, function: Witnessed, arguments: Arguments, entry: Entry | None) -> UnsupportedError | None:
        known = self.call.tracer.assumed.need_python
        return known.get(key_of(function.parts[entry], arguments)) if isinstance(entry, int) else None

    def entry(
        self, traced: Traced, coverage: Coverage, entry: Entry, reverse: bool, is_transposed: bool = False
    ) -> Function:
        """Trace a witness's JVP or VJP together with its linear map, as one function that also takes the seeds.

        If `is_transposed`, the entry is that of the other mode.
        """
        tracer, function, arguments = self.enter()
        tracer.build.position, name = coverage.position, f"{self.name}_{'vjp' if reverse else 'jvp'}"
        why_in_python = self._why_in_python(function, arguments, entry)
        calls, sites = tracer.context.calls, _count_of_sites(tracer)
        calls.open_entries += 1
        try:
            with tracer.context.strictly():
                maker = EntryMaker(tracer, function, arguments, traced, coverage, self.name, reverse)
                outputs, nodes = maker.traced(entry, why_in_python, is_transposed)
            return self.function(tracer, name, traced.structure, outputs, nodes)
        except Unreachable:
            fault = tracer.context.last_fault
            cause = f"the custom derivative of `{self.name}` is wrong: {fault.text}"
            remedy = "correct the custom derivative, or use `stop_gradient`"
            error: CompileError = NotDifferentiableError(cause, remedy, fault.position)
            if (
                not why_in_python and _count_of_sites(tracer) > sites
            ):  # The fault may lie in a guess at what Python gives.
                error = UnsupportedError(fault.text, remedy, fault.position)
        except CompileError as refusal:
            error = refusal
        finally:
            calls.open_entries -= 1
        if isinstance(entry, int) and not why_in_python and _can_be_left(error, function):
            tracer.assumed.need_python[key_of(function.parts[entry], arguments)] = error
            raise Retrace
        return Unusable(name, (), tracer.build.pack([]), error=error)


def _count_of_sites(tracer: Tracer) -> int:
    return len(desk_of(tracer).sites) if tracer.context.desk else 0


def _can_be_left(refusal: CompileError, function: Witnessed) -> TypeGuard[UnsupportedError]:
    """Whether Python can run a custom derivative that was refused. What it changes would still be changed too often."""
    return isinstance(refusal, UnsupportedError) and not is_ours(function) and REPEATED not in refusal.cause


def _leaf_numbers(tracer: Tracer) -> dict[Any, int]:
    return {place: number for number, place in enumerate(leaf_places([node.type for node in tracer.parameters]))}


def _path(node: Node) -> tuple[int, ...]:
    return (*_path(node.args[0]), node.index) if node.op == "field" else ()


def key_of(function: Value, arguments: Arguments) -> Hashable:
    """Under which it is noted that Python must make a call."""
    return kind_of(function), *map(kind_of, arguments.values())


def call_original(tracer: Tracer, function: Value, arguments: Arguments) -> Value:
    """A call of the function behind some custom derivatives. Python makes it, unless all of it compiles."""
    in_python = functools.partial(python_derivatives.original, tracer, function, arguments)
    key = key_of(function, arguments)
    return python_derivatives.compiled_or_not(tracer, key, lambda: call_with(tracer, function, arguments), in_python)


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
        return call_original(tracer, function.parts[0], arguments)  # It always raises, so it has no derivative.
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
    value = unbox(tracer, value)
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
