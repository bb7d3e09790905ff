"""The derivative of a call that no one custom derivative covers: a sum over blocks of its Jacobian.

The rules of `witnesses.rules` cut the Jacobian into blocks, and say for each whether a witness or the body serves.

Note [Mixed derivatives]. Suppose that `f(x, s)` has a custom derivative by `x` alone, so that the body gives the one by
`s`. Differentiating that again by `x` would pass the custom derivative by. So where a program has higher derivatives,
the body's block gets a witness of its own. Its derivative by `x` is the custom one's by `s`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from satgrad.driver.resolve.thunks import FROM_BODY, Thunk
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Callee, Derivative, Leaves, Unusable, Witness, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support.errors import CompileError
from satgrad.terms.traverse import live_nodes
from satgrad.terms.trees import Tree
from satgrad.terms.types import EFFECT, Buffer, Product, Type


class Block(NamedTuple):
    active: Leaves
    seeded: Leaves
    outputs: Tree  # The rules' answer for it.


# The blocks that make up a bundle's linear map, in a mode, for some arguments and results.
Lookup = Callable[[Bundle, bool, Leaves, Leaves], list[Block]]


def mixed_witnesses(bundle: Bundle, block: Block) -> list[Witness]:
    """The custom derivatives that a later derivative of one of the body's blocks should use."""
    written = (w for w in bundle.witnesses if (w.jvp or w.vjp) and set(block.seeded) <= set(w.seeded))
    others = (w._replace(active=tuple(k for k in w.active if k not in block.active)) for w in written)
    return [witness for witness in others if witness.active]


class Blocks:
    def __init__(self, lookup: Lookup, primitives: Primitives, has_higher_order: bool) -> None:
        self.lookup, self.primitives, self.has_higher_order = lookup, primitives, has_higher_order

    def thunk(self, bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> Function:
        """Takes the bundle's leaves and then the map's inputs; gives its results and then the map's outputs."""
        blocks = sorted(self.lookup(bundle, reverse, active, seeded), key=lambda block: block.outputs == FROM_BODY)
        inputs = _input_types(bundle, reverse, active, seeded)
        if len(blocks) == 1 and blocks[0].outputs != FROM_BODY:
            return Thunk(bundle, inputs, blocks[0].outputs, self.primitives).function
        build, (parameters, results) = Builder(self.primitives), signature(bundle)
        primals, given = _parameters(build, parameters, inputs)
        seeds = dict(zip(seeded if reverse else active, given, strict=True))
        # Each block runs the function again, which must not print again.
        prints = any(n.op == "perform" for f in CallGraph(bundle.original).calls for n in live_nodes(f.result))
        values = _call(build, bundle, primals) if blocks[0].outputs == FROM_BODY else []
        totals: dict[int, Node] = {}
        for block in blocks:
            takes, gives = (block.seeded, block.active) if reverse else (block.active, block.seeded)
            args = [values[0] if values and x.type is EFFECT else x for x in primals]
            found = _call(build, self._callee(bundle, reverse, block), [*args, *(seeds[leaf] for leaf in takes)])
            values = [values[0] if prints else found[0], *values[1:]] if values else found[: len(results)]
            for leaf, term in zip(gives, found[len(found) - len(gives) :], strict=True):
                plus = "add_arrays" if isinstance(term.type, Buffer) else "add"
                totals[leaf] = build(plus, totals[leaf], term) if leaf in totals else term
        outputs = [totals[leaf] for leaf in (active if reverse else seeded)]
        return Function(bundle.original.name, parameters + inputs, build.pack([*values, *outputs]))

    def _callee(self, bundle: Bundle, reverse: bool, block: Block) -> Callee:
        """Takes what a thunk does. Its first result is the effect, and its last are the map's outputs."""
        inputs = _input_types(bundle, reverse, block.active, block.seeded)
        if block.outputs != FROM_BODY:
            return Thunk(bundle, inputs, block.outputs, self.primitives).function
        derivative = self._derivative(bundle.original, reverse, block.active, block.seeded)
        witnesses = mixed_witnesses(bundle, block) if self.has_higher_order else []
        if not witnesses:
            return derivative
        build = Builder(self.primitives)
        parameters, results = signature(derivative)
        effect, *outputs = _call(build, derivative, *_parameters(build, parameters))
        original = Function(bundle.original.name, parameters, build.pack([effect, build.pack(outputs), build.pack([])]))
        mixed = [
            witness._replace(
                seeded=tuple(range(1, len(results))),
                jvp=self._mixed_entry(bundle, original, reverse, block, witness.active, False),
                vjp=self._mixed_entry(bundle, original, reverse, block, witness.active, True),
            )
            for witness in witnesses
        ]
        return Bundle(original, mixed, bundle.owners, bundle.names, is_opaque=False, is_closed=False)

    def _mixed_entry(
        self, bundle: Bundle, original: Function, reverse: bool, block: Block, others: Leaves, is_vjp: bool
    ) -> Function:
        """An entry of the witness by `others` for a block of the body, `original`: see Note [Mixed derivatives]."""
        build, (parameters, results) = Builder(self.primitives), signature(original)
        try:
            custom = self.thunk(bundle, is_vjp, others, block.seeded)
        except CompileError as error:
            return Unusable(original.name, (), build.pack([]), error=error)
        late = results[1:] if is_vjp else tuple(parameters[leaf] for leaf in others)
        count = len(signature(bundle)[0])
        primals, inner, outer = _parameters(build, parameters[:count], parameters[count:], late)
        _, *values = _call(build, original, [*primals, *inner])
        # A pullback of a pullback is a differential, in which the two cotangents change places.
        first, second = (inner, outer) if reverse and is_vjp else (outer, inner)
        outputs = range(len(signature(bundle)[1]), len(signature(custom)[1]))
        derivative = self._derivative(custom, reverse and not is_vjp, block.active, outputs)
        _, *linear = _call(build, derivative, [*primals, *first, *second])
        effect = next(x for x in primals if x.type is EFFECT)
        return Function(original.name, parameters + late, build.pack([effect, build.pack(values), build.pack(linear)]))

    def _derivative(self, function: Function, reverse: bool, active: Leaves, seeded: Sequence[int]) -> Derivative:
        """It gives only the effect and the map's outputs."""
        build, parameters = Builder(self.primitives), signature(function)[0]
        results = _call(build, function, *_parameters(build, parameters))
        result = build.pack([results[0], build.pack([]), build.pack([results[leaf] for leaf in seeded])])
        return Derivative(Function(function.name, parameters, result), reverse, tuple(map(Place, active)))


def _input_types(bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> tuple[Type, ...]:
    return tuple(signature(bundle)[reverse][leaf] for leaf in (seeded if reverse else active))


def _parameters(build: Builder, *groups: Sequence[Type]) -> list[list[Node]]:
    places = iter(range(sum(map(len, groups))))
    return [[build.parameter(Place(next(places)), type) for type in group] for group in groups]


def _call(build: Builder, callee: Callee, args: Sequence[Node]) -> list[Node]:
    results = signature(callee)[1]
    call = build.node("call", tuple(args), Product(results), callee)
    return [build.field(call, leaf) for leaf in range(len(results))]
