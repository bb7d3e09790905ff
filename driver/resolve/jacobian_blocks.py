"""Finding the custom derivatives that cover a call, and summing them if it takes several.

A custom derivative, or *witness*, covers a block of a function's Jacobian: some arguments by some results. The rules
of `witnesses.rules` cut the part that a call needs into blocks, and say for each whether a witness or the body serves.
This file asks them, and builds the function that adds up the blocks.

Note [Mixed derivatives]. Suppose that `f(x, s)` has a custom derivative by `x` alone, so that the body gives the one by
`s`. Differentiating that again by `x` would bypass the custom derivative. So where a program has higher derivatives,
the body's block gets a witness of its own. Its derivative by `x` is the custom one's by `s`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from satgrad.driver.resolve.thunks import FROM_BODY, Thunk, question
from satgrad.egraph.runs import Runs
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Callee, Derivative, Leaves, Unusable, Witness, is_extern, signature
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support.errors import CompileError, NotDifferentiableError
from satgrad.terms.trees import Tree, members
from satgrad.terms.types import EFFECT, Buffer, Type


class Block(NamedTuple):
    active: Leaves
    seeded: Leaves
    outputs: Tree  # The rules' answer for it.


class Blocks:
    def __init__(self, runs: Runs, has_higher_order: bool) -> None:
        self.runs, self.primitives, self.has_higher_order = runs, runs.engine.primitives, has_higher_order
        self.lookup = functools.cache(self._lookup)

    def _lookup(self, bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> list[Block]:
        """The blocks that make up a bundle's linear map, in one mode, for some arguments and results."""
        outputs = self.runs.ask(question(bundle, reverse, active, seeded), bundle.original.name)
        if outputs[0] == "blocks":
            parts = ([members(leaves) for leaves in indices] for _, *indices in outputs[1])
            return [block for xs, ys in parts if xs and ys for block in self._lookup(bundle, reverse, xs, ys)]
        if outputs == FROM_BODY:
            _require_body(bundle, active, seeded)
            note = f"no custom derivative covers {_missing(bundle, active)}: the body is used"
            self.runs.reports[-1].notes.append(note)
        return [Block(active, seeded, outputs)]

    def is_all_from_body(self, bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> bool:
        """Whether no witness matters to a call, now or in a later derivative, so that it can be inlined."""
        block, *others = self.lookup(bundle, reverse, active, seeded)
        return block.outputs == FROM_BODY and not (others or self._mixed_witnesses(bundle, block))

    def _mixed_witnesses(self, bundle: Bundle, block: Block) -> list[Witness]:
        """The custom derivatives that a later derivative of one of the body's blocks should use."""
        written = (w for w in bundle.witnesses if (w.jvp or w.vjp) and set(block.seeded) <= set(w.seeded))
        others = (w._replace(active=tuple(k for k in w.active if k not in block.active)) for w in written)
        return [witness for witness in others if witness.active and self.has_higher_order]

    def thunk(self, bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> Function:
        """A function from the bundle's leaves and the linear map's inputs, to its results and the map's outputs."""
        blocks = sorted(self.lookup(bundle, reverse, active, seeded), key=lambda block: block.outputs == FROM_BODY)
        inputs = _input_types(bundle, reverse, active, seeded)
        if len(blocks) == 1 and blocks[0].outputs != FROM_BODY:
            return Thunk(bundle, inputs, blocks[0].outputs, self.primitives).function
        build, (parameters, results) = Builder(self.primitives), signature(bundle)
        primals, given = _parameters(build, parameters, inputs)
        seeds = dict(zip(seeded if reverse else active, given, strict=True))
        # Each block runs the function again, which must not print again.
        prints = any(map(is_extern, CallGraph(bundle.original).all_nodes()))
        values = build.leaves(build.call(bundle, primals)) if blocks[0].outputs == FROM_BODY else []
        totals: dict[int, Node] = {}
        for block in blocks:
            takes, gives = (block.seeded, block.active) if reverse else (block.active, block.seeded)
            args = [values[0] if values and x.type is EFFECT else x for x in primals]
            args += [seeds[leaf] for leaf in takes]
            found = build.leaves(build.call(self._callee(bundle, reverse, block), args))
            values = [values[0] if prints else found[0], *values[1:]] if values else found[: len(results)]
            for leaf, term in zip(gives, found[len(found) - len(gives) :], strict=True):
                plus = "add_arrays" if isinstance(term.type, Buffer) else "add"
                totals[leaf] = build(plus, totals[leaf], term) if leaf in totals else term
        outputs = [totals[leaf] for leaf in (active if reverse else seeded)]
        return Function(bundle.original.name, parameters + inputs, build.pack([*values, *outputs]))

    def _callee(self, bundle: Bundle, reverse: bool, block: Block) -> Callee:
        """The function for one block. It has a thunk's parameters, and gives the effect first and the outputs last."""
        inputs = _input_types(bundle, reverse, block.active, block.seeded)
        if block.outputs != FROM_BODY:
            return Thunk(bundle, inputs, block.outputs, self.primitives).function
        derivative = self._derivative(bundle.original, reverse, block.active, block.seeded)
        witnesses = self._mixed_witnesses(bundle, block)
        if not witnesses:
            return derivative
        build = Builder(self.primitives)
        parameters, results = signature(derivative)
        effect, *outputs = build.leaves(build.call(derivative, build.parameters(parameters)))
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
        _, *values = build.leaves(build.call(original, [*primals, *inner]))
        # A pullback of a pullback is a differential, in which the two cotangents change places.
        first, second = (inner, outer) if reverse and is_vjp else (outer, inner)
        outputs = range(len(signature(bundle)[1]), len(signature(custom)[1]))
        derivative = self._derivative(custom, reverse and not is_vjp, block.active, outputs)
        _, *linear = build.leaves(build.call(derivative, [*primals, *first, *second]))
        effect = next(x for x in primals if x.type is EFFECT)
        return Function(original.name, parameters + late, build.pack([effect, build.pack(values), build.pack(linear)]))

    def _derivative(self, function: Function, reverse: bool, active: Leaves, seeded: Sequence[int]) -> Derivative:
        """A derivative of some leaves of a function's result, which gives only the effect and the map's outputs."""
        build, parameters = Builder(self.primitives), signature(function)[0]
        results = build.leaves(build.call(function, build.parameters(parameters)))
        result = build.pack([results[0], build.pack([]), build.pack([results[leaf] for leaf in seeded])])
        return Derivative(Function(function.name, parameters, result), reverse, tuple(map(Place, active)))


def _input_types(bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> tuple[Type, ...]:
    return tuple(signature(bundle)[reverse][leaf] for leaf in (seeded if reverse else active))


def _parameters(build: Builder, *groups: Sequence[Type]) -> list[list[Node]]:
    nodes = iter(build.parameters(itertools.chain(*groups)))
    return [[next(nodes) for _ in group] for group in groups]


def _missing(bundle: Bundle, active: Leaves) -> str:
    """For a message: the names of the active parameters that no witness covers, or else of all the active ones."""
    covered = {leaf for witness in bundle.witnesses for leaf in witness.active}
    leaves = [leaf for leaf in active if leaf not in covered] or active
    names = (f"`{bundle.names[bundle.owners[k]]}`" if k in bundle.owners else "what it captures" for k in leaves)
    return " and ".join(dict.fromkeys(names))


def _require_body(bundle: Bundle, active: Leaves, seeded: Leaves) -> None:
    """Refuse a call that no custom derivative covers, unless its body may be differentiated."""
    declared = [w for w in bundle.witnesses if set(active) <= set(w.active) and set(seeded) <= set(w.seeded)]
    if not bundle.is_opaque and (declared or not bundle.is_closed):
        return
    cause = f"`{bundle.original.name}` has no derivative by {_missing(bundle, active)}"
    cause += ", and its body is not visible" * bundle.is_opaque
    remedy = "give it a custom derivative with `derivative`, or wrap that argument in `stop_gradient`"
    raise NotDifferentiableError(cause, remedy)
