"""Function values that carry derivatives: calling them, reading their `jvp`, `vjp` and `transpose`, and making them.

The rules of `functions.rules` say how one kind converts to another, such as a linear function to a differentiable
one. This module asks them, and hands the resulting derivatives to `bundles.py`. Calls of opaque functions are here
too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary.inputs import ARRAY
from satgrad.frontend.core import dtypes, flow
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.library import PROPERTIES, natives
from satgrad.frontend.core.tracer import Tracer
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
from satgrad.frontend.datamodel import iteration, objects
from satgrad.frontend.externs.calling import call_python, kind_of
from satgrad.frontend.externs.results import signature_of
from satgrad.frontend.externs.sites import Request, Role
from satgrad.frontend.python.signatures import bind, call_with, keyed, name_of, parameters_of, unkeyed
from satgrad.frontend.transforms import bundles, tangents, transforms
from satgrad.frontend.transforms.entries import Arguments, Entry
from satgrad.frontend.transforms.python_derivatives import compiled_or_not
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.registry import Indices
from satgrad.terms.trees import Tree
from satgrad.terms.types import NUMBERS, REAL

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
    linear: list[tuple[Indices, int | None]] = [(Indices(0), None)] * function.tag.is_linear
    return linear + [(indices, number) for number, indices in enumerate(function.tag.witnesses)]


def _entry(tree: Tree) -> Entry | None:
    def with_map(tracer: Tracer, function: Witnessed, arguments: Arguments) -> Value:
        # Only with a transpose can the function value itself be its map, and so serve at every order.
        itself = function if function.parts[1] != NONE else function.parts[0]
        linear_map = itself if tree[2] == tree[1] else function.parts[tree[2][1]]
        takes_others = linear_map is itself or len(parameters_of(linear_map)) != 1

        def apply(tracer: Tracer, x: Value) -> Value:
            given = (arguments if takes_others else {}) | {0: x.settled(tracer)}
            if linear_map is itself:
                return call_with(tracer, linear_map, given)
            return _transposed(tracer, function, linear_map, given, arguments)

        return tuple_of([call_with(tracer, itself, arguments).settled(tracer), Static(Native("linear map", apply))])

    return None if tree == _HOLE else with_map if tree[0] == "with_map" else int(tree[1])


def _transposed(tracer: Tracer, function: Witnessed, transpose: Value, arguments: Arguments, own: Arguments) -> Value:
    """A call of a user's transpose. If Python must make it, it is a linear function whose transpose is `function`."""

    def in_python(why: UnsupportedError) -> Value:
        if len(arguments) == len(own) and not isinstance(transpose, Witnessed):
            traits = FunctionTraits((), is_closed=True, is_linear=True)
            return call_with(tracer, Witnessed(traits, (transpose, function)), arguments)
        mismatch = functools.partial(TypeError, f"`{name_of(transpose)}` must give what its function takes")
        request = Request(f"`{name_of(transpose)}`", why, expected=(signature_of(tracer, own[0]), mismatch))
        return call_python(tracer, request, transpose, *unkeyed(arguments))

    return compiled_or_not(tracer, kind_of(transpose), lambda: call_with(tracer, transpose, arguments), in_python)


def call_witnessed(tracer: Tracer, function: Witnessed, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    traits, original = function.tag, function.parts[0]
    is_opaque = isinstance(original, OpaqueCode)
    if not (is_opaque or traits.is_closed or traits.is_linear) and all(part == NONE for part in function.parts[1:]):
        return tracer.call(original, *args, **keywords)  # Every witness would be made from the body.
    if isinstance(original, Closure):
        bound = bind(tracer, original, args, keywords)
        args, keywords = bound.args, bound.kwargs

    witnesses = []
    for indices, number in _sides(function):
        _, _, jvp, vjp = tracer.context.ask(("as_differentiable", _tree(function, number)))
        own = function.parts[1:2] if number is None else function.parts[2 + 2 * number : 4 + 2 * number]
        witnesses.append((indices, _entry(jvp), _entry(vjp), own))
    request = bundles.Request(witnesses, is_opaque, traits.is_closed, traits.is_linear)
    arguments: Arguments = keyed(args, keywords)

    def call(*chosen: Value) -> Value:
        return _call_in_try(tracer, function, dict(zip(arguments, chosen, strict=True)), request)

    return flow.unless_failed(tracer, lambda: flow.each(tracer, call, *arguments.values()))


def _call_in_try(tracer: Tracer, function: Witnessed, arguments: Arguments, request: bundles.Request) -> Value:
    """A call that will raise into a handler goes to the original function. A trial on copies tells whether it will."""

    def with_witnesses() -> Value:
        handlers, (tracer.handlers, tracer.out_of_reach) = (tracer.handlers, tracer.out_of_reach), ((), ())
        try:
            return bundles.call_bundle(tracer, function, arguments, request)
        finally:
            tracer.handlers, tracer.out_of_reach = handlers

    if not tracer.handlers:
        return bundles.call_bundle(tracer, function, arguments, request)
    original, copies = function.parts[0], dict[Cell, Value]()
    with contextlib.suppress(Thrown):
        bundles.call_original(
            tracer, original, {key: tangents.isolated(tracer, x, copies) for key, x in arguments.items()}
        )
    if tracer.written.keys().isdisjoint(copies):  # Then the trial's fault is all that a failed call leaves.
        return flow.unless_failed(tracer, with_witnesses)
    succeeds = tracer.no_fault()
    tracer.clear_fault()
    return flow.branch(tracer, succeeds, with_witnesses, lambda: bundles.call_original(tracer, original, arguments))


def call_opaque(tracer: Tracer, code: OpaqueCode, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    name, arity, calls_back = code.tag.name, code.tag.arity, code.tag.calls_back
    tracer.require(len(args) == arity and not keywords, TypeError, f"{name}() takes {arity} numbers, by position")
    (type,) = (type for type in NUMBERS if PYTHON_TYPES[type] is code.tag.returns)
    position, args = tracer.build.position, [arg.settled(tracer) for arg in args]
    rank = max((len(arrays.operand(tracer, arg).shape) for arg in args), default=0)

    def in_c(*numbers: Value) -> Scalar:
        reals = (tracer.build.convert(node_of(number), REAL) for number in numbers)
        result = tracer.build("foreign", tracer.build.site(tracer.layer.region), node_of(code.parts[0]), *reals)
        return Scalar(tracer.build.convert(result, type))

    def mismatch() -> Exception:
        given = f"arrays with {rank} axes" if rank else "numbers"
        cause = f"`{name}` is opaque, and was given {given}, but did not give one"
        return UnsupportedError(cause, "leave out `sg.opaque`, which any function can do without", position)

    if not calls_back:
        return arrays.elementwise(tracer, in_c, *args)
    result = (ARRAY, dtypes.dtype_for(type, None), rank, True) if rank else dtypes.WIDE[type]
    return call_python(tracer, Request(f"`{name}`", role=Role.OPAQUE, expected=(result, mismatch)), code, args)


# ---- The builtins


def _attribute(name: str, tracer: Tracer, function: Witnessed) -> Value:
    if not _sides(function):
        return function.parts[0] if name == "original" else objects.missing_attribute(tracer, function, name)
    indices, number = _sides(function)[0]
    tree = _tree(function, number)
    if name == "transpose" and number is not None:
        return objects.missing_attribute(tracer, function, name)
    is_direct = name == "transpose" or (name == "original" and tree[0] != "plain")
    converted = tree if is_direct else ("as_differentiable", tree)
    found = tracer.context.ask(("as_plain" if name == "original" else f"{name}_of", converted))
    if found[0] == "argument":
        return function.parts[int(found[1])]
    if name == "transpose":
        return Bound((), (Static(Native(name, _derived_transpose)), function))
    wrt = objects.constant(tracer, indices.wrt)
    return Bound((), (Static(Native(name, _apply_derivative)), function, Static(name), wrt))


for _name in ("original", "jvp", "vjp", "transpose"):
    PROPERTIES[Witnessed, _name] = functools.partial(_attribute, _name)


def _apply_derivative(tracer: Tracer, f: Value, kind: Static, wrt: Value, /, *args: Value, **keywords: Value) -> Value:
    arguments, by = keyed(args, keywords), transforms.plain(tracer, wrt)
    return transforms.with_linear_map(tracer, f, arguments, kind.obj == "vjp", wrt=by, is_bare=True)


def _derived_transpose(tracer: Tracer, function: Value, cotangent: Value, example: Value = NONE) -> Value:
    cotangent = cotangent.settled(tracer)
    primal = cotangent if example == NONE else example
    pair = transforms.with_linear_map(tracer, function, {0: primal}, True, wrt=0, is_bare=True)
    return tracer.call(iteration.all_items(tracer, pair)[1], cotangent)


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
        return Bound(("wrt",), (Static(HANDLERS["differentiable"]), wrt))
    return _made(f, FunctionTraits((Indices(transforms.plain(tracer, wrt)),)), NONE, NONE, NONE)


def _registration(tracer: Tracer, **_: Value) -> Value:
    remedy = "register it outside, or make a value with `differentiable_function` or `linear_function`"
    raise tracer.refuse("a derivative is registered inside compiled code", remedy)


HANDLERS = natives({"differentiable_function": _differentiable_function, "linear_function": _linear_function})
HANDLERS |= natives({"differentiable": _differentiable, "derivative": _registration, "transpose": _registration})
