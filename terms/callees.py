"""What a `call` term may call, besides a plain function.

Derivatives enter a program as calls: `grad(f)(x)` is a call of a `Derivative` of `f`, whose body `driver/resolve/`
makes later. A function with custom derivatives is a `Bundle`, and each custom derivative is a `Witness`.

A call and its callee agree leaf for leaf, where a leaf is a part that is not a tuple. Either may group the leaves in
tuples as it likes.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support.errors import CompileError, Position
from satgrad.terms.types import Buffer, Product, Type, leaves

Leaves = tuple[int, ...]  # Positions among the leaves of a callee's parameters, or of its result.


@dataclass(frozen=True)
class Derivative:
    """What rules derive from a function whose result is (effect, outputs, seeds).

    It takes one more parameter, and puts a derivative in place of the seeds. Forward mode takes the
    tangents of `active` and gives those of the seeds; reverse mode goes the other way.
    """

    function: Function
    reverse: bool
    active: tuple[Place, ...]
    transposes: Position | None = None  # Where the function was said to be linear, if it was.
    trusts_calls: bool = False  # Whether the calls that stay calls are taken to be linear, as in a user's pullback.
    at_once: bool = False  # Whether the cotangents are known from the start, so that the two sweeps may be interleaved.


@dataclass(frozen=True)
class CallDerivative:
    """The derivative of a function that stays a call.

    Forward mode adds tangents to the parameters and to the results. Reverse mode adds cotangents to the
    parameters, and then a running total for each of `accumulated`, and gives the gradients.
    """

    function: Function | CallDerivative
    reverse: bool
    active: Leaves
    seeded: Leaves
    accumulated: Leaves = ()
    gives_values: bool = False  # Whether, in reverse mode too, the function's own results come first.


@dataclass(eq=False)
class Unusable(Function):
    """A custom derivative that could not be traced. That matters only if it is needed."""

    error: CompileError | None = None


@dataclass(eq=False)
class Extern(Function):
    """A function that Python runs. It is never inlined, and its body is only a placeholder for its results.

    It takes the effect token, the address of a `Port`, its `Flows` and its operands. It gives the token and its
    results. All are leaves.
    """

    number: int = 0  # Among those of its port.
    key: Hashable = None  # Under which the front end learns what it gives.
    refusal: CompileError | None = None  # For a call that may be repeated or dropped: why it has no derivative.

    @functools.cached_property
    def operands(self) -> tuple[Type, ...]:
        return self.parameters[3:]

    @functools.cached_property
    def results(self) -> tuple[Type, ...]:
        return tuple(leaf.type for leaf in self.result.args[1:])


class Witness(NamedTuple):
    """A derivative that a user has declared or written. Each entry is shaped as a `Derivative` is."""

    parameters: tuple[int, ...]  # As the user counts them.
    active: Leaves
    seeded: Leaves
    jvp: Function | None
    vjp: Function | None
    position: Position | None


@dataclass(eq=False)
class Bundle:
    """A function with its witnesses. It stays a call until the last derivative has been taken."""

    original: Function
    witnesses: list[Witness]
    owners: dict[int, int]  # For each real leaf of its arguments, which of the user's parameters it is in.
    names: list[str]  # Of those parameters.
    is_opaque: bool  # Its body cannot be differentiated,
    is_closed: bool  # or it may not be.
    linear_in: Leaves = ()


Callee = Function | Derivative | CallDerivative | Bundle


def callee_of(call: Node) -> Callee:
    return cast(Callee, call.data)


def is_extern(node: Node) -> bool:
    return isinstance(node.data, Extern)


def leaf_types(types: Sequence[Type]) -> tuple[Type, ...]:
    return tuple(leaf for _, leaf in leaves(Product(tuple(types))))


def leaf_places(types: Sequence[Type]) -> list[Place]:
    return [Place(path[0], path[1:]) for path, _ in leaves(Product(tuple(types)))]


def signature(callee: Callee) -> tuple[tuple[Type, ...], tuple[Type, ...]]:
    """The leaves of its parameters, and of its result."""
    if isinstance(callee, Bundle):
        return signature(callee.original)
    if isinstance(callee, Function):
        return leaf_types(callee.parameters), leaf_types([callee.result.type])
    parameters, results = signature(callee.function)
    if isinstance(callee, Derivative):
        inputs = tuple(map(callee.function.type_at, callee.active))
        outputs = leaf_types([callee.function.result.args[2].type])
        kept = results[: len(results) - len(outputs)]
        return (parameters + outputs, kept + inputs) if callee.reverse else (parameters + inputs, results)
    inputs, outputs = tuple(parameters[k] for k in callee.active), tuple(results[k] for k in callee.seeded)
    if callee.reverse:
        totals = tuple(parameters[k] for k in callee.accumulated)
        return parameters + outputs + totals, results * callee.gives_values + inputs
    return parameters + inputs, results + outputs


def owned(callee: Callee) -> frozenset[int]:
    """The buffers that it may overwrite. It borrows the others."""
    if not isinstance(callee, CallDerivative):
        return callee.owned if isinstance(callee, Function) else frozenset()
    inherited, first, parameters = owned(callee.function), len(signature(callee.function)[0]), signature(callee)[0]
    if callee.reverse:
        return inherited | {k for k in range(first, len(parameters)) if isinstance(parameters[k], Buffer)}
    return inherited | {first + rank for rank, k in enumerate(callee.active) if k in inherited}


def origin(callee: Callee) -> Function:
    """The function that it was made from."""
    while not isinstance(callee, Function):
        callee = callee.original if isinstance(callee, Bundle) else callee.function
    return callee


def parts(callee: Callee) -> Iterator[Function]:
    """The functions that it is made of."""
    yield origin(callee)
    for witness in callee.witnesses if isinstance(callee, Bundle) else ():
        yield from filter(None, (witness.jvp, witness.vjp))
