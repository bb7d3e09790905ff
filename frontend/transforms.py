"""`grad`, `jvp` and their kin, wherever they are called. Each becomes a call of a `Derivative`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from satgrad.frontend import arrays, flow, iteration, objects, scalars, tangents, vectors
from satgrad.frontend.known import known_integer
from satgrad.frontend.machine import EFFECTS, Machine
from satgrad.frontend.signatures import parameters_of
from satgrad.frontend.summaries import Call, Summary
from satgrad.frontend.values import (
    NONE,
    Cell,
    Compound,
    Native,
    Object,
    Record,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
    Vector,
    Wrapped,
    node_of,
    tuple_of,
)
from satgrad.terms.errors import suggestion
from satgrad.terms.markers import Transformation
from satgrad.terms.program import Derivative, Node, Place
from satgrad.terms.types import EFFECT, REAL, Product, Type

Key = int | str  # An argument's position, or its keyword.
# From a function's result and its arguments: what to give back, and what to differentiate.
Outputs = Callable[[Machine, Value, Mapping[Key, Value]], tuple[Value, Value]]


def _place(node: Node) -> Place:
    path: tuple[int, ...] = ()
    while node.op == "field":
        node, path = node.args[0], (node.data, *path)
    return Place(node.data.parameter, path)


class Linearisation:
    """A call of a function, traced so that it can be differentiated by some of its arguments."""

    def __init__(
        self,
        m: Machine,
        function: Value,
        arguments: Mapping[Key, Value],
        chosen: Sequence[Key],
        purpose: tuple[Any, ...],
        outputs: Outputs,
        moving: Collection[int] | None = None,
    ) -> None:
        """`purpose` identifies `outputs`. `moving` narrows the chosen arguments to some of their real leaves."""
        origins: dict[Cell, Cell] = {}
        arguments = {key: tangents.isolated(m, x, origins) if key in chosen else x for key, x in arguments.items()}
        self.m, self.inputs = m, tuple_of(tangents.skeleton(m, arguments[key]) for key in chosen)

        def body(m: Machine, values: Sequence[Value]) -> Value:
            given = dict(zip(arguments, values[1:], strict=True))
            leaves = [leaf for key in chosen for leaf in tangents.real_leaves(m, given[key])]
            m.active = tuple(_place(leaf) for k, leaf in enumerate(leaves) if moving is None or k in moving)
            positional = [x for key, x in given.items() if isinstance(key, int)]
            result = m.context.call(m, values[0], positional, {k: x for k, x in given.items() if isinstance(k, str)})
            kept, differentiated = outputs(m, result.settled(m), given)
            m.seeds = tangents.real_leaves(m, tangents.isolated(m, differentiated, {}))
            return tangents.isolated(m, kept, {})

        self.call = Call(m, [function, *arguments.values()])
        key = purpose, tuple(arguments), tuple(chosen), moving and tuple(moving)
        self.summary = self.call.summary(key, name_of(function), body, keeps_writes=False)
        self.arguments = self.call.arguments(self.summary)
        self._refuse_written_aliases(origins)

    def _refuse_written_aliases(self, origins: Mapping[Cell, Cell]) -> None:
        m, call = self.m, self.call
        for inner in self.summary.written:
            written = call.outer.get(inner, inner)
            origin = origins.get(written, written)
            same = {origin, *m.state.partners(origin)}
            m.written[origin] = None
            for other in (*call.inner, *self.summary.ambients):
                if (
                    other is not written
                    and origins.get(other, other) in same
                    and (written in origins or other in origins)
                ):
                    cause = "the function writes into an array or object that it is given twice, and differentiated by"
                    raise m.refuse(cause, "pass a copy as one of the two")

    def value(self) -> Value:
        function = self.summary.function
        return self.call.finish(self.summary, self.call.emit(function, self.arguments, function.result.type))

    def derivative(self, reverse: bool, seeds: Sequence[Node]) -> tuple[Value, list[Node]]:
        """What the function gives back, and the derivative's leaves."""
        if not self.summary.returns:
            self.value()
        node = _call_derivative(self.m, self.summary, reverse, self.arguments, seeds)
        return self.call.finish(self.summary, node), _derivatives(self.m, node)


def seed_types(summary: Summary, of_result: bool) -> tuple[Type, ...]:
    function = summary.function
    if of_result:
        return tuple(seed.type for seed in function.result.args[2].args)
    return tuple(function.type_at(place) for place in summary.active)


def _call_derivative(
    m: Machine, summary: Summary, reverse: bool, arguments: Sequence[Node], seeds: Sequence[Node]
) -> Node:
    function, build = summary.function, m.build
    type = Product((EFFECT, function.result.args[1].type, Product(seed_types(summary, not reverse))))
    given = [m.version(EFFECTS) if argument.type is EFFECT else argument for argument in arguments]
    node = build.node(
        "call", (*given, build.pack(seeds)), type, Derivative(function, reverse, summary.active), m.layer.region
    )
    m.layer.versions[EFFECTS] = build.field(node, 0)
    return node


def _derivatives(m: Machine, call: Node) -> list[Node]:
    assert isinstance(call.type, Product) and isinstance(call.type.items[2], Product)
    return [m.build.field(call, 2, index) for index in range(len(call.type.items[2].items))]


def name_of(function: Value) -> str:
    if isinstance(function, Static):
        return getattr(function.obj, "__name__", "function")
    definition = (
        function.tag[0] if isinstance(function, Compound) and isinstance(function.tag, tuple) and function.tag else None
    )
    parts = getattr(function, "parts", ())
    return getattr(definition, "name", None) or (name_of(parts[0]) if parts else "function")


# ---- grad


def _keys(m: Machine, function: Value, wanted: Sequence[Key], arguments: dict[Key, Value]) -> list[Key]:
    """Find arguments by position or by name, however they were passed."""
    parameters = parameters_of(function)
    names, count = [parameter.name for parameter in parameters], sum(isinstance(key, int) for key in arguments)
    keys: list[Key] = []
    for key in wanted:
        if isinstance(key, str) and key not in names and key not in arguments:
            raise TypeError(f"the function has no parameter `{key}`; {suggestion(key, names, f'it has {names}')}")
        position = key + count * (key < 0) if isinstance(key, int) else names.index(key) if key in names else count
        parameter = parameters[position] if 0 <= position < len(parameters) else None
        is_keyword_only = isinstance(key, str) and (not parameter or parameter.kind is parameter.KEYWORD_ONLY)
        if 0 <= position < count and not is_keyword_only:
            keys.append(position)
            continue
        name = key if isinstance(key, str) else parameter.name if parameter else ""
        if name not in arguments:
            if parameter is None or parameter.default is inspect.Parameter.empty:
                raise TypeError(f"the gradient by argument {key!r} is asked for, but that argument is not given")
            arguments[name] = parameter.default
        keys.append(name)
    if len(set(keys)) < len(keys):
        raise TypeError(f"an argument is named twice in {tuple(wanted)}")
    return keys


def _require_tangent(m: Machine, argument: Value, key: Key) -> None:
    def check(value: Value) -> None:
        contents = m.contents(objects.usable(m, value))
        for part in contents.parts if isinstance(contents, Tuple | Record | Union) else ():
            check(part)

    check(argument)
    if not tangents.real_leaves(m, argument):
        kind = objects.class_of(argument).__name__
        raise TypeError(f"argument {key!r} (of type {kind}) has no gradient; pass a float or an array of floats")


def _as_loss(m: Machine, value: Value) -> Value:
    if isinstance(value, Scalar):
        return Scalar(scalars.real(m, value), value.python)
    kind = objects.class_of(value).__name__
    raise m.throw(TypeError, f"a gradient needs a function that returns one number, not a {kind}; sum it, or use vjp")


def _check_options(m: Machine, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if m.context.options[name] != value:
            cause = f"an inner transformation has a `{name}=` that differs from the outermost one's"
            raise m.refuse(cause, f"give `{name}=` to the outermost transformation")


def call_transformed(m: Machine, callee: Wrapped, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    wanted: Transformation = callee.tag
    (function,) = callee.parts
    _check_options(m, dict(wanted.options))
    if wanted.kind == "jit":
        return m.context.call(m, function, args, keywords)

    arguments: dict[Key, Value] = {**dict(enumerate(args)), **keywords}
    by = wanted.argnums if wanted.wrt is None else wanted.wrt
    chosen = _keys(m, function, by if isinstance(by, tuple) else (by,), arguments)
    for key in chosen:
        _require_tangent(m, arguments[key], key)

    def outputs(m: Machine, result: Value, _: Mapping[Key, Value]) -> tuple[Value, Value]:
        def pair(value: Value) -> Value:
            is_pair = isinstance(items := m.contents(value), Tuple) and len(items.parts) == 2
            m.require(is_pair, TypeError, "with has_aux=True the function must return a pair: (value, aux)")
            return tuple_of(iteration.all_items(m, value))

        value, aux = iteration.all_items(m, flow.each(m, pair, result)) if wanted.has_aux else (result, NONE)
        loss = flow.each(m, functools.partial(_as_loss, m), value)
        return tuple_of([loss if wanted.kind == "value_and_grad" else NONE, aux]), loss

    linear = Linearisation(m, function, arguments, chosen, (wanted.kind, wanted.has_aux), outputs)
    kept, leaves = linear.derivative(True, [m.build.constant(1.0)])
    value, aux = iteration.all_items(m, kept)
    gradients = tangents.filled(m, linear.inputs, iter(leaves))
    gradient = gradients if isinstance(by, tuple) else iteration.all_items(m, gradients)[0]
    if wanted.kind == "grad":
        return tuple_of([gradient, aux]) if wanted.has_aux else gradient
    return tuple_of([tuple_of([value, aux]) if wanted.has_aux else value, gradient])


def _plain(m: Machine, value: Value) -> Any:
    """An option, as the Python object that it is."""
    if isinstance(contents := m.contents(value), Tuple):
        return tuple(_plain(m, part) for part in contents.parts)
    return value.obj if isinstance(value, Static) else known_integer(m, value, "this option")


def _options(m: Machine, given: Mapping[str, Value]) -> dict[str, Any]:
    for name in given.keys() - m.context.options.keys():
        raise m.refuse(f"there is no option `{name}`", suggestion(name, m.context.options, "leave it out"))
    options = {name: _plain(m, value) for name, value in given.items() if value != NONE}
    _check_options(m, options)
    return options


def _jit(m: Machine, f: Value, **options: Value) -> Value:
    _options(m, options)
    return f


def _grad(
    kind: str,
    m: Machine,
    f: Value,
    argnums: Value | None = None,
    *,
    wrt: Value = NONE,
    has_aux: Value = NONE,
    **options: Value,
) -> Value:
    _options(m, options)
    return Wrapped(
        Transformation(kind, _plain(m, argnums) if argnums else 0, _plain(m, wrt), bool(_plain(m, has_aux))), (f,)
    )


# ---- jvp, vjp and linearize


def linearise(
    m: Machine, f: Value, primals: Sequence[Value], writes: Value, moving: Collection[int] | None = None
) -> Linearisation:
    arguments: dict[Key, Value] = dict(enumerate(primal.settled(m) for primal in primals))
    chosen, names = list(arguments), _plain(m, writes) or ()
    written = _keys(m, f, (names,) if isinstance(names, str) else names, arguments)

    def outputs(m: Machine, result: Value, given: Mapping[Key, Value]) -> tuple[Value, Value]:
        value = tuple_of([result, *(given[key] for key in written)]) if written else result
        return value, value

    return Linearisation(m, f, arguments, chosen, ("linear", tuple(written)), outputs, moving)


def _jvp(m: Machine, f: Value, primals: Value, tangents_: Value, /, *, writes: Value = NONE, **options: Value) -> Value:
    _options(m, options)
    for name, given in (("primals", primals), ("tangents", tangents_)):
        m.require(isinstance(m.contents(given), Tuple), TypeError, f"jvp's {name} must be a tuple or a list")
    given = tangents.matched(m, tangents.skeleton(m, primals), tangents_, "tangents")
    moving = {index: node for index, node in enumerate(given) if node}
    linear = linearise(m, f, iteration.all_items(m, primals), writes, list(moving))
    value, leaves = linear.derivative(False, list(moving.values()))
    return tuple_of([value, tangents.filled(m, tangents.skeleton(m, value), iter(leaves))])


class LinearMap(Compound):
    """A pullback or a differential. The tag is the callee's summary and whether it is a pullback.

    Its parts are the skeletons of its argument and of its result, and the terms that the callee was given.
    """

    def apply(self, m: Machine, *given: Value) -> Value:
        (summary, reverse), (argument, result, *terms) = self.tag, self.parts
        m.require(len(given) == 1 or not reverse, TypeError, "a pullback takes one argument: the cotangent")
        nodes = tangents.matched(
            m, argument, given[0] if reverse else tuple_of(given), "cotangent" if reverse else "tangents"
        )
        seeds = [node or zero for node, zero in zip(nodes, tangents.zeros(m, argument), strict=True)]
        call = _call_derivative(m, summary, reverse, list(map(node_of, terms)), seeds)
        return tangents.filled(m, result, iter(_derivatives(m, call)))


def _linear_map(
    reverse: bool, m: Machine, f: Value, /, *primals: Value, writes: Value = NONE, **options: Value
) -> Value:
    _options(m, options)
    linear = linearise(m, f, primals, writes)
    value = linear.value()
    skeletons = [linear.inputs, tangents.skeleton(m, value)][:: -1 if reverse else 1]
    terms = (Scalar(m.build.constant(None) if node.type is EFFECT else node) for node in linear.arguments)
    return tuple_of([value, LinearMap((linear.summary, reverse), (*skeletons, *terms))])


def _stop_gradient(m: Machine, x: Value, /) -> Value:
    def held(number: Scalar) -> Scalar:
        return Scalar(m.build("stop_gradient", number.node), number.python) if number.node.type is REAL else number

    if arrays.is_array(x):
        return arrays.elementwise(m, held, x)
    if isinstance(x, Object):
        return m.new_object(x.tag, objects.with_contents(m, x, functools.partial(_stop_gradient, m)))
    if isinstance(x, Vector):
        return vectors.rebuilt(m, x, functools.partial(_stop_gradient, m))
    if isinstance(x, Compound):
        return x.with_parts(_stop_gradient(m, part).settled(m) for part in x.parts)
    return held(x) if isinstance(x, Scalar) else x


MARKERS = {
    name: Native(name, handler)
    for name, handler in {
        "jit": _jit,
        "grad": functools.partial(_grad, "grad"),
        "value_and_grad": functools.partial(_grad, "value_and_grad"),
        "jvp": _jvp,
        "vjp": functools.partial(_linear_map, True),
        "linearize": functools.partial(_linear_map, False),
        "stop_gradient": _stop_gradient,
    }.items()
}
