"""Differentiable and linear function values. The rules of `functions.rules` convert between them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary import callbacks
from satgrad.frontend.core import flow
from satgrad.frontend.core.library import natives
from satgrad.frontend.core.tracer import PYTHON_TYPES, Thrown, Tracer
from satgrad.frontend.core.values import (
    NONE,
    Bound,
    Cell,
    Closure,
    Foreign,
    FunctionTraits,
    Native,
    OpaqueCode,
    Scalar,
    Static,
    Value,
    Witnessed,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, iteration, objects
from satgrad.frontend.python.signatures import call_with, keyed, parameters_of, signature_of
from satgrad.frontend.transforms import bundles, tangents, transforms
from satgrad.frontend.transforms.bundles import Arguments, Entry
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.registry import Indices
from satgrad.terms.trees import Tree
from satgrad.terms.types import NUMBERS

_HOLE = ("hole",)


def _tree(function: Witnessed, witness: int | None) -> Tree:
    """A function value as the rules know it, with its parts as arguments. None stands for its linear side."""

    def part(index: int) -> Tree:
        return _HOLE if function.parts[index] == NONE else ("argument", index)

    if witness is None:
        return ("linear", part(0), part(1)) if function.parts[1] != NONE else ("as_linear", ("plain", part(0)))
    entries = part(2 + 2 * witness), part(3 + 2 * witness)
    return ("plain", part(0)) if entries == (_HOLE, _HOLE) else ("differentiable", part(0), *entries)


def _sides(function: Witnessed) -> list[tuple[Indices, int | None]]:
    traits: FunctionTraits = function.tag
    linear: list[tuple[Indices, int | None]] = [(Indices(0), None)] * traits.is_linear
    return linear + [(indices, number) for number, indices in enumerate(traits.witnesses)]


def _entry(tree: Tree) -> Entry | None:
    def written_by_user(tracer: Tracer, function: Value, arguments: Arguments) -> Value:
        assert isinstance(function, Witnessed)
        return call_with(tracer, function.parts[tree[1]], arguments)

    def with_map(tracer: Tracer, function: Value, arguments: Arguments) -> Value:
        assert isinstance(function, Witnessed)
        # Only with a transpose can the function value itself be its map, and so serve at every order.
        itself = function if function.parts[1] != NONE else function.parts[0]
        linear_map = itself if tree[2] == tree[1] else function.parts[tree[2][1]]
        takes_others = linear_map is itself or len(parameters_of(linear_map)) != 1

        def apply(tracer: Tracer, x: Value) -> Value:
            return call_with(
                tracer, linear_map, arguments | {0: x.settled(tracer)} if takes_others else {0: x.settled(tracer)}
            )

        return tuple_of([call_with(tracer, itself, arguments).settled(tracer), Static(Native("linear map", apply))])

    return None if tree == _HOLE else with_map if tree[0] == "with_map" else written_by_user


def call_witnessed(tracer: Tracer, function: Witnessed, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    traits: FunctionTraits = function.tag
    original = function.parts[0]
    is_opaque = isinstance(original, OpaqueCode)
    if not (is_opaque or traits.is_closed or traits.is_linear) and all(part == NONE for part in function.parts[1:]):
        return tracer.context.call(tracer, original, args, keywords)  # Every witness would be made from the body.
    if isinstance(original, Closure):
        try:
            bound = signature_of(original).bind(*args, **keywords)
        except TypeError as error:
            raise tracer.throw(TypeError, f"{original.tag[0].name}(): {error}") from None
        bound.apply_defaults()
        args, keywords = bound.args, bound.kwargs

    witnesses = []
    for indices, number in _sides(function):
        _, _, jvp, vjp = tracer.context.ask(("as_differentiable", _tree(function, number)))
        own = function.parts[1:2] if number is None else function.parts[2 + 2 * number : 4 + 2 * number]
        witnesses.append((indices, _entry(jvp), _entry(vjp), own))
    request = bundles.Request(_original, witnesses, is_opaque, traits.is_closed, traits.is_linear)
    arguments: Arguments = keyed(args, keywords)

    def call(*chosen: Value) -> Value:
        return _call_in_try(tracer, function, dict(zip(arguments, chosen, strict=True)), request)

    return flow.unless_failed(tracer, lambda: flow.each(tracer, call, *arguments.values()))


def _call_in_try(tracer: Tracer, function: Witnessed, arguments: Arguments, request: bundles.Request) -> Value:
    """A call that will raise into a handler goes to the original. A rehearsal on copies tells whether it will."""

    def with_witnesses() -> Value:
        handlers, (tracer.handlers, tracer.out_of_reach) = (tracer.handlers, tracer.out_of_reach), ((), ())
        try:
            return bundles.call_bundle(tracer, function, arguments, request)
        finally:
            tracer.handlers, tracer.out_of_reach = handlers

    if not tracer.handlers:
        return bundles.call_bundle(tracer, function, arguments, request)
    original, copies = _original(function), dict[Cell, Value]()
    with contextlib.suppress(Thrown):
        call_with(
            tracer, original, {key: tangents.isolated(tracer, argument, copies) for key, argument in arguments.items()}
        )
    if tracer.written.keys().isdisjoint(copies):  # Then the rehearsal's fault is all that a failed call leaves.
        return flow.unless_failed(tracer, with_witnesses)
    succeeds = tracer.is_sound()
    tracer.clear_fault()
    return flow.branch(tracer, succeeds, with_witnesses, lambda: call_with(tracer, original, arguments))


def _original(function: Value) -> Value:
    assert isinstance(function, Witnessed)
    return function.parts[0]


def call_opaque(tracer: Tracer, code: OpaqueCode, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    name, arity, returns, calls_back = code.tag
    tracer.require(len(args) == arity and not keywords, TypeError, f"{name}() takes {arity} numbers, by position")
    (type,) = (type for type in NUMBERS if PYTHON_TYPES[type] is returns)
    address, position = node_of(code.parts[0]), tracer.build.position
    args = [arg.settled(tracer) for arg in args]
    rank = max((len(arrays.operand(tracer, arg).shape) for arg in args), default=0)

    def call(*numbers: Value) -> Scalar:
        result = callbacks.call_with_numbers(tracer, address, *map(node_of, numbers), is_python=calls_back)
        return Scalar(tracer.build.convert(result, type))

    def mismatch() -> Exception:
        cause = f"`{name}` is opaque, and was given arrays with {rank} axes, but did not give one"
        return UnsupportedError(cause, "write it in Python that satgrad compiles, or pass it numbers", position)

    if rank and calls_back:  # It need not work element by element, so it gets the arrays whole.
        given = tuple_of([tuple_of(args), containers.new_dict(tracer, {})])
        return callbacks.call_with_arrays(tracer, address, given, rank, mismatch, type)
    if calls_back and all(isinstance(arg, Scalar) for arg in args):
        return Scalar(call(*args).node, python=False)
    return arrays.elementwise(tracer, call, *args)


# ---- The builtins


def attribute(tracer: Tracer, function: Witnessed, name: str) -> Value | None:
    if name not in ("original", "jvp", "vjp", "transpose") or not _sides(function):
        return function.parts[0] if name == "original" else None
    indices, number = _sides(function)[0]
    tree = _tree(function, number)
    if name == "transpose" and number is not None:
        return None
    converted = (
        tree if name == "transpose" or (name == "original" and tree[0] != "plain") else ("as_differentiable", tree)
    )
    found = tracer.context.ask(("as_plain" if name == "original" else f"{name}_of", converted))
    if found[0] == "argument":
        return function.parts[int(found[1])]
    if name == "transpose":
        return Bound((), (Static(Native(name, _derived_transpose)), function))
    return Bound(
        (), (Static(Native(name, _apply_derivative)), function, Static(name), objects.constant(tracer, indices.wrt))
    )


def _apply_derivative(
    tracer: Tracer, function: Value, kind: Static, wrt: Value, /, *args: Value, **keywords: Value
) -> Value:
    arguments: Arguments = keyed(args, keywords)
    return transforms.with_linear_map(
        tracer, function, arguments, kind.obj == "vjp", wrt=transforms.plain(tracer, wrt), is_bare=True
    )


def _derived_transpose(tracer: Tracer, function: Value, cotangent: Value, example: Value = NONE) -> Value:
    cotangent = cotangent.settled(tracer)
    pair = transforms.with_linear_map(
        tracer, function, {0: cotangent if example == NONE else example}, True, wrt=0, is_bare=True
    )
    result: Value = tracer.call(iteration.all_items(tracer, pair)[1], cotangent)
    return result


def _made(original: Value, traits: FunctionTraits, transpose: Value, *entries: Value) -> Value:
    return original if isinstance(original, Foreign) else Witnessed(traits, (original, transpose, *entries))


def _differentiable_function(
    tracer: Tracer, original: Value, jvp: Value = NONE, vjp: Value = NONE, wrt: Value = NONE
) -> Value:
    return _made(original, FunctionTraits((Indices(transforms.plain(tracer, wrt)),), is_closed=True), NONE, jvp, vjp)


def _linear_function(tracer: Tracer, original: Value, transpose: Value = NONE) -> Value:
    return _made(original, FunctionTraits((), is_linear=True), transpose)


def _differentiable(tracer: Tracer, f: Value = NONE, /, *, wrt: Value = NONE) -> Value:
    if f == NONE:
        return Bound(("wrt",), (Static(MARKERS["differentiable"]), wrt))
    return _made(f, FunctionTraits((Indices(transforms.plain(tracer, wrt)),)), NONE, NONE, NONE)


def _registration(tracer: Tracer, **_: Value) -> Value:
    remedy = "register it outside, or make a value with `differentiable_function` or `linear_function`"
    raise tracer.refuse("a derivative is registered inside compiled code", remedy)


MARKERS = natives(
    {
        "differentiable_function": _differentiable_function,
        "linear_function": _linear_function,
        "differentiable": _differentiable,
        "derivative": _registration,
        "transpose": _registration,
    }
)
