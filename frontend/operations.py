"""Calls of a user's operations on arrays: as `rules.blur(x, k)`, or as a function that a `names` clause lists."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.context import Named
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Closure, Scalar, Static, Tuple, Value, tuple_of
from satgrad.frontend.core.views import Array, Index
from satgrad.frontend.datamodel import folding
from satgrad.frontend.libraries import numpy_linalg
from satgrad.rules.dsl.callables import ArrayFunction, layout_of
from satgrad.terms.array_operations import ArrayOperation, Shaped
from satgrad.terms.program import TOP, Kind
from satgrad.terms.python_routines import Place
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.traverse import has_effects
from satgrad.terms.types import INT, REAL

_NEVER_UNROLLED = 256  # A loop of this length stays a loop.


def call_own(function: ArrayFunction, tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
    operation = function.primitive
    if tracer.build.primitives.arrays.get(operation.name) != operation:
        raise tracer.refuse(f"`{function.__name__}` is an operation of other rules", "pass those rules as `rules=`")
    try:
        operands = function.operands(args, keywords)
    except TypeError as error:
        raise tracer.throw(TypeError, str(error)) from None
    return _called(tracer, function.__name__, operation, operands)


def _called(tracer: Tracer, name: str, operation: ArrayOperation, given: Sequence[Value]) -> Value:
    build, pairs = tracer.build, zip(operation.parameters, given, strict=True)
    operands = {parameter.name: _converted(tracer, name, parameter, x) for parameter, x in pairs}
    sources = {key: arrays.operand(tracer, x) for key, x in operands.items()}
    integers = {p.name: sources[p.name].at((), None) for p in operation.parameters if p.element is INT}
    layout = layout_of(name, operation, [x.shape for x in sources.values()], integers, build, tracer.require)
    stack = functools.reduce(functools.partial(arrays.broadcast_shapes, tracer), layout.stacks)
    if not stack and not tracer.handlers:
        return _applied(tracer, operation, list(operands.values()))
    shapes = [[*stack, *shape] for shape in layout.results]
    declared = zip(operation.results, shapes, strict=True)
    results = [arrays.new_array(tracer, each.element, shape or [build.constant(1)]) for each, shape in declared]

    def fill(index: Index) -> None:
        stacked = zip(operands, layout.stacks, strict=True)
        slices = [_slice(tracer, sources[key], len(own), index) if own else operands[key] for key, own in stacked]
        found = _applied(tracer, operation, slices)
        for result, part in zip(results, found.parts if isinstance(found, Tuple) else [found], strict=True):
            _place(tracer, result, index, arrays.operand(tracer, part))

    # A region is skipped once a check has failed. See Note [Pending faults].
    with contextlib.nullcontext() if stack else tracer.region(Kind.PROVIDED, build.constant(True)):
        tracer.for_each(stack, fill)
    first = [build.constant(0)]
    values = [x if shape else arrays.load(tracer, x, first) for x, shape in zip(results, shapes, strict=True)]
    return tuple_of(values) if values[1:] else values[0]


def _converted(tracer: Tracer, name: str, parameter: Shaped, operand: Value) -> Value:
    source = arrays.operand(tracer, operand)
    if parameter.element is INT:
        if source.shape or source.element is REAL:
            raise tracer.throw(TypeError, f"{name}: `{parameter.name}` must be one integer")
        return Scalar(scalars.integer(tracer, source.number(())))
    if not source.shape:
        return Scalar(scalars.real(tracer, source.number(())))
    return operand if isinstance(operand, Array) and source.dtype == float else arrays.materialise(tracer, source, REAL)


def _slice(tracer: Tracer, source: arrays.Lazy, depth: int, index: Index) -> Value:
    """What an operand with `depth` leading axes has at one index of the whole stack."""
    own = [tracer.build("stretch", i, length) for i, length in zip(index[-depth:], source.shape, strict=False)]
    return source.gathered(source.shape[depth:], lambda inner: [*own, *inner]).settled(tracer)


def _place(tracer: Tracer, result: Array, index: Index, part: arrays.Lazy) -> None:
    def store(inner: Index) -> None:
        arrays.store(tracer, result, [*index, *inner] or [tracer.build.constant(0)], part.at(inner, None))

    tracer.for_each(part.shape, store)


def _applied(tracer: Tracer, operation: ArrayOperation, operands: list[Value]) -> Value:
    """A term moves as far out of branches and loops as its operands allow, but a routine of Python may raise there.

    So unless an operand is tied to this place already, one is copied here.
    """
    read = [k for k, parameter in enumerate(operation.parameters) if parameter.name in operation.reads]
    may_move = operation.python_routine and (tracer.caller or tracer.layer.region is not TOP)
    if may_move and read and not any(_is_tied(tracer, operands[k]) for k in read):
        first = min(read, key=lambda k: not isinstance(operands[k], Array))
        operands[first] = _copied(tracer, operands[first])
    return numpy_linalg.apply(tracer, operation.stem, *operands)


def _copied(tracer: Tracer, operand: Value) -> Value:
    if not isinstance(operand, Scalar):
        return arrays.materialise(tracer, operand)
    # A number has no place of its own. It is chosen by a test that always holds, on an array that is made here.
    build = tracer.build
    zeros = build("full", build.site(tracer.layer.region), 0.0, _NEVER_UNROLLED)
    holds = build("lt", build("inner", zeros, zeros), 1.0)
    return Scalar(build("select", holds, operand.node, build.zero(operand.node.element)))


def _is_tied(tracer: Tracer, operand: Value) -> bool:
    """Whether a routine gave it in this region. A copy between two operations would hide them from identities."""
    buffer = tracer.version(operand.cell) if isinstance(operand, Array) else None
    return buffer is not None and has_effects([buffer]) and buffer.scope is tracer.layer.region


# ---- `names`


class _Operand(NamedTuple):
    """Stands for an operand among the arguments of a call."""

    name: str


def listed(tracer: Tracer, callee: Value) -> list[Named]:
    """The `names` clauses that list a callee. The prelude means each function as it is."""
    if not tracer.context.named or tracer.is_in_prelude:
        return []
    if isinstance(callee, Closure):
        return [named for named in tracer.context.named if named.code and named.code is callee.tag.code]
    return [named for named in tracer.context.named if isinstance(callee, Static) and callee.obj is named.function]


def call_named(tracer: Tracer, named: Named, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value | None:
    """The result of the operation that a call stands for, or None unless the call is exactly the declared one."""
    operation, routine = named.operation, named.operation.python_routine
    if operation.routine and routine and routine.name.function() is named.function:
        declared = routine.arguments([_Operand(str(name)) for name in operation.routine.arguments])
    else:
        declared = [_Operand(parameter.name) for parameter in operation.parameters], {}
    wanted, given = _by_place(named.function, *declared), _by_place(named.function, args, keywords)
    if wanted is None or given is None or wanted.keys() != given.keys():
        return None
    if not all(isinstance(x, _Operand) or _is_literal(tracer, given[place], x) for place, x in wanted.items()):
        return None
    found = {x.name: given[place] for place, x in wanted.items() if isinstance(x, _Operand)}
    found |= {name: tracer.scalar(x) for name, x in found.items() if type(x) in (int, float)}
    operands = [found[parameter.name] for parameter in operation.parameters]
    if not all(isinstance(x, Value) and arrays.is_numeric(x) for x in operands):
        return None
    sources = [arrays.operand(tracer, x) for x in operands]
    fits = map(_fits, operation.at_ranks([len(x.shape) for x in sources]).parameters, operation.parameters, sources)
    return _called(tracer, operation.stem, operation, operands) if all(fits) else None


def _fits(parameter: Shaped, declared: Shaped, operand: arrays.Lazy) -> bool:
    """The function itself may treat stacks, and arrays of other dtypes, in another way than the operation does."""
    if len(operand.shape) != len(parameter.axes) or (declared.axes and not operand.shape):
        return False
    return operand.element is INT if parameter.element is INT else operand.dtype == float or not operand.shape


def _by_place(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[Place, Any] | None:
    """A call's arguments, in one form however they are given, with the defaults. None if the call would fail."""
    try:
        signature = declared_signature(function)
    except (TypeError, ValueError):  # Some functions that are written in C have none.
        pass
    else:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError:
            return None
        bound.apply_defaults()
        args, keywords = bound.args, bound.kwargs
    pairs: list[tuple[Place, Any]] = [*enumerate(args), *keywords.items()]
    return dict(pairs)


def _is_literal(tracer: Tracer, given: Any, literal: Any) -> bool:
    if isinstance(given, Value):
        if isinstance(given, Scalar) and given.node.type is not REAL:
            try_to_know(tracer, given.node)
        try:
            given = folding.object_of(tracer, given)
        except folding.Unknown:
            return False
    return given is literal or (type(given) is type(literal) and repr(given) == repr(literal))
