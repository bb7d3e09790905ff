"""The handlers of the public transformations, such as `grad`, `jvp` and `vjp`.

`grad(f)` only wraps the function value. The work is done when that is called, by the entry of `TRANSFORMATIONS` for
its kind. `HANDLERS` holds the handler of each public function that compiled code may call, by name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from satgrad.frontend.arrays.indexing import whole_number
from satgrad.frontend.core import flow, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import natives
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Compound,
    Range,
    Record,
    Scalar,
    Static,
    Tuple,
    Value,
    Wrapped,
    entries_of,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, iteration, objects
from satgrad.frontend.python.signatures import Key, find_keys, keyed
from satgrad.frontend.transforms import batching, held_values, jacobians, solvers
from satgrad.frontend.transforms import tangents as layout
from satgrad.frontend.transforms.linearisation import (
    Linearisation,
    call_derivative,
    chosen_keys,
    derivatives_of,
    with_aux,
)
from satgrad.passes.ad.checkpoints import SNAPSHOTS
from satgrad.terms.callees import Derivative
from satgrad.terms.support.errors import suggestion
from satgrad.terms.support.registry import Axes, Transformation
from satgrad.terms.types import EFFECT, REAL

# ---- grad


def _as_loss(tracer: Tracer, value: Value) -> Value:
    if isinstance(value, Scalar):
        return value if value.node.type is REAL else Scalar(scalars.real(tracer, value), value.python)
    kind = objects.class_of(objects.usable(tracer, value)).__name__
    remedy = "sum it, or use `jacobian` or `vjp`"
    raise tracer.throw(TypeError, f"a gradient needs a function that returns one number, not a {kind}; {remedy}")


def _check_options(tracer: Tracer, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if tracer.context.options[name] != value:
            cause = f"an inner transformation has a `{name}=` that differs from the outermost one's"
            raise tracer.refuse(cause, f"give `{name}=` to the outermost transformation")


def call_transformed(tracer: Tracer, callee: Wrapped, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    wanted, (function, *others) = callee.tag, callee.parts
    _check_options(tracer, dict(wanted.options))
    if wanted.is_method and isinstance(function, Wrapped):
        function = Wrapped(function.tag._replace(is_method=True), function.parts)
    if wanted.kind == "jit":
        return tracer.call(function, *args, **keywords)
    return TRANSFORMATIONS[wanted.kind](tracer, function, wanted, keyed(args, keywords), *others)


def _gradient(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> Value:
    chosen = chosen_keys(tracer, function, wanted, arguments)

    def outputs(tracer: Tracer, result: Value, _: Mapping[Key, Value]) -> tuple[Value, Value]:
        value, aux = with_aux(tracer, result, wanted.has_aux)
        loss = flow.each(tracer, functools.partial(_as_loss, tracer), value)
        return tuple_of([loss if wanted.kind == "value_and_grad" else NONE, aux]), loss

    purpose = wanted.kind, wanted.has_aux
    linear = Linearisation(tracer, function, arguments, chosen, purpose, outputs, is_method=wanted.is_method)
    kept, leaves = linear.derivative(True, [tracer.build.constant(1.0)])
    value, aux = iteration.all_items(tracer, kept)
    gradients = layout.filled(tracer, linear.inputs, iter(leaves))
    gradient = gradients if isinstance(wanted.by, tuple) else iteration.all_items(tracer, gradients)[0]
    if wanted.kind == "grad":
        return tuple_of([gradient, aux]) if wanted.has_aux else gradient
    return tuple_of([tuple_of([value, aux]) if wanted.has_aux else value, gradient])


def plain(tracer: Tracer, value: Value) -> Any:
    """An option, as the Python object that it is."""
    if isinstance(contents := tracer.contents(value), Tuple):
        return tuple(plain(tracer, part) for part in contents.parts)
    return value.obj if isinstance(value, Static) else known_integer(tracer, value, "this option")


def _options(tracer: Tracer, given: Mapping[str, Value]) -> dict[str, Any]:
    for name in given.keys() - tracer.context.options.keys():
        raise tracer.refuse(f"there is no option `{name}`", suggestion(name, tracer.context.options, "leave it out"))
    options = {name: plain(tracer, value) for name, value in given.items() if value != NONE}
    _check_options(tracer, options)
    return options


def _jit(tracer: Tracer, f: Value, **options: Value) -> Value:
    _options(tracer, options)
    return f


def _derivative(
    kind: str,
    tracer: Tracer,
    f: Value,
    argnums: Value | None = None,
    *,
    wrt: Value = NONE,
    has_aux: Value = NONE,
    **options: Value,
) -> Value:
    _options(tracer, options)
    positions = plain(tracer, argnums) if argnums else 0
    return Wrapped(Transformation(kind, positions, plain(tracer, wrt), bool(plain(tracer, has_aux))), (f,))


def _axes(tracer: Tracer, value: Value) -> Axes:
    contents = tracer.contents(value)
    if not isinstance(contents, Tuple | Record):
        return None if value == NONE else known_integer(tracer, value, "an axis of `vmap`")
    return tuple((key, _axes(tracer, part)) for key, part in entries_of(contents).items())


def _vmap(
    tracer: Tracer, f: Value, in_axes: Value | None = None, out_axes: Value | None = None, **options: Value
) -> Value:
    _options(tracer, options)
    axes = _axes(tracer, in_axes or tracer.scalar(0)), _axes(tracer, out_axes or tracer.scalar(0))
    return Wrapped(Transformation("vmap", axes=axes), (f,))


def _implicit(tracer: Tracer, solver: Value, residual: Value, **options: Value) -> Value:
    _options(tracer, options)
    return Wrapped(Transformation("implicit"), (solver, residual, NONE, NONE))


# ---- jvp, vjp and linearize


def linearise(
    tracer: Tracer,
    f: Value,
    arguments: Mapping[Key, Value],
    writes: Any = (),
    wrt: Any = None,
    moving: tuple[int, ...] | None = None,
    is_repeat: bool = False,
) -> Linearisation:
    given = {key: argument.settled(tracer) for key, argument in arguments.items()}
    chosen = list(given) if wrt is None else find_keys(f, wrt if isinstance(wrt, tuple) else (wrt,), given)
    written = find_keys(f, (writes,) if isinstance(writes, str) else writes or (), given)

    def outputs(tracer: Tracer, result: Value, given: Mapping[Key, Value]) -> tuple[Value, Value]:
        value = tuple_of([result, *(given[key] for key in written)]) if written else result
        return value, value

    return Linearisation(tracer, f, given, chosen, ("linear", tuple(written)), outputs, moving, is_repeat=is_repeat)


def _jvp(tracer: Tracer, f: Value, primals: Value, tangents: Value, *, writes: Value = NONE, **options: Value) -> Value:
    _options(tracer, options)
    for name, given in (("primals", primals), ("tangents", tangents)):
        tracer.require(isinstance(tracer.contents(given), Tuple), TypeError, f"jvp's {name} must be a tuple or a list")
    nodes = layout.matched(tracer, layout.skeleton(tracer, primals), tangents, "tangents")
    moving = {index: node for index, node in enumerate(nodes) if node}
    arguments: dict[Key, Value] = dict(enumerate(iteration.all_items(tracer, primals)))
    linear = linearise(tracer, f, arguments, plain(tracer, writes), moving=tuple(moving))
    value, leaves = linear.derivative(False, list(moving.values()))
    return tuple_of([value, layout.filled(tracer, layout.skeleton(tracer, value), iter(leaves))])


class _LinearMapTag(NamedTuple):
    derivative: Derivative
    is_bare: bool  # Whether it gives its one entry by itself, and not in a tuple.


class LinearMap(Compound):
    """A pullback or a differential.

    Its parts are the skeletons of its argument and of its result, and the terms that the callee was given.
    """

    tag: _LinearMapTag

    def apply(self, tracer: Tracer, *given: Value) -> Value:
        derivative, (argument, result, *terms) = self.tag.derivative, self.parts
        reverse = derivative.reverse
        tracer.require(len(given) == 1 or not reverse, TypeError, "a pullback takes one argument: the cotangent")
        seed, role = (given[0], "cotangent") if reverse else (tuple_of(given), "tangents")
        seeds = layout.complete(tracer, argument, seed, role)
        call = call_derivative(tracer, derivative, list(map(node_of, terms)), seeds)
        image = layout.filled(tracer, result, iter(derivatives_of(tracer, call)))
        return iteration.all_items(tracer, image)[0] if self.tag.is_bare else image


def is_one(wrt: Any, count: int) -> bool:
    """Whether a witness's pullback gives a bare value."""
    return count == 1 and not isinstance(wrt, tuple)


def with_linear_map(
    tracer: Tracer,
    f: Value,
    arguments: Mapping[Key, Value],
    reverse: bool,
    *,
    writes: Any = (),
    wrt: Any = None,
    is_bare: bool = False,
    transposes: bool = False,
    is_repeat: bool = False,
) -> Value:
    linear = linearise(tracer, f, arguments, writes, wrt, is_repeat=is_repeat)
    value = linear.value()
    skeletons = [linear.inputs, layout.skeleton(tracer, value)][:: -1 if reverse else 1]
    terms = (Scalar(tracer.build.constant(None) if node.type is EFFECT else node) for node in linear.arguments)
    is_bare = reverse and is_bare and is_one(wrt, len(linear.inputs.parts))
    tag = _LinearMapTag(linear.callee(reverse, transposes), is_bare)
    return tuple_of([value, LinearMap(tag, (*skeletons, *terms))])


def _linear_map(
    reverse: bool, tracer: Tracer, f: Value, /, *primals: Value, writes: Value = NONE, **options: Value
) -> Value:
    _options(tracer, options)
    return with_linear_map(tracer, f, dict(enumerate(primals)), reverse, writes=plain(tracer, writes))


def _replay(tracer: Tracer, description: Static, f: Value, /, *rest: Value) -> Value:
    """After `f` come its primals, the three settings of a linear map that Python holds, and the map's arguments."""
    kind, count = description.obj.split()
    primals, (writes, wrt, keywords, *given) = rest[: int(count)], rest[int(count) :]
    arguments = keyed(primals, containers.entries(tracer, keywords))
    settings = {"writes": plain(tracer, writes), "wrt": plain(tracer, wrt)}
    pair = with_linear_map(tracer, f, arguments, kind != "linearize", is_repeat=True, **settings)
    return tracer.call(iteration.all_items(tracer, pair)[1], *given)


def _linear_transpose(tracer: Tracer, f: Value, /, *examples: Value, **options: Value) -> Value:
    _options(tracer, options)
    return iteration.all_items(tracer, with_linear_map(tracer, f, dict(enumerate(examples)), True, transposes=True))[1]


def _checkpoint(tracer: Tracer, steps: Value, snapshots: Value = NONE) -> Value:
    if isinstance(steps, Static) and isinstance(steps.obj, range):
        steps = Range(None, tuple(map(tracer.scalar, (steps.obj.start, steps.obj.stop, steps.obj.step))))
    if not isinstance(steps, Range):
        raise tracer.throw(TypeError, f"checkpoint needs a range, not a {objects.class_of(steps).__name__}")
    count = whole_number(tracer, tracer.scalar(SNAPSHOTS) if snapshots == NONE else snapshots, "`snapshots`")
    tracer.require(tracer.build("le", 1, count), ValueError, "checkpoint needs at least one snapshot")
    start, stop, step = steps.parts
    return steps.with_parts((start, Scalar(tracer.build("checkpointed", node_of(stop), count)), step))


def _sparse(tracer: Tracer, *args: Value, **keywords: Value) -> Value:
    remedy = "call it from Python, or use `jacobian` or `hessian`, which compiled code can call"
    raise tracer.refuse("compiled code cannot make a sparse matrix", remedy)


_DERIVATIVES = {"grad": _gradient, "value_and_grad": _gradient, **jacobians.TRANSFORMATIONS}
TRANSFORMATIONS: dict[str, Callable[..., Value]] = {**_DERIVATIVES, "vmap": batching.vmap, "implicit": solvers.implicit}
HANDLERS = natives(
    {
        "jit": _jit,
        **{kind: functools.partial(_derivative, kind) for kind in _DERIVATIVES},
        "vmap": _vmap,
        "implicit": _implicit,
        **dict.fromkeys(("sparse_jacobian", "sparse_hessian"), _sparse),
        "jvp": _jvp,
        "vjp": functools.partial(_linear_map, True),
        "linearize": functools.partial(_linear_map, False),
        "linear_transpose": _linear_transpose,
        "replay": _replay,
        "stop_gradient": held_values.stop_gradient,
        "constant_copy": held_values.constant_copy,
        "checkpoint": _checkpoint,
        "zero_tangent": lambda tracer, x: layout.zero(tracer, layout.skeleton(tracer, x.settled(tracer))),
        "add_tangents": lambda tracer, a, b: layout.combined(tracer, "sum_of", a, b),
        "scale_tangent": lambda tracer, factor, t: layout.combined(tracer, "multiple_of", factor, t),
    }
)
