"""Resolving calls: inlining most, and differentiating the functions and calls that a derivative needs."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from satgrad.driver.resolve.jacobian_blocks import Block, Blocks, mixed_witnesses
from satgrad.driver.resolve.thunks import FROM_BODY, question
from satgrad.egraph.activity import CallPlan
from satgrad.egraph.stages import Stages
from satgrad.passes.ad.directions import Batched, linear_leaves, wide_type
from satgrad.passes.ad.joint_calls import join_calls
from satgrad.passes.ad.mode_choice import few_inputs, linearised, read_of
from satgrad.passes.ad.partition import partition
from satgrad.passes.ad.widening import across_lanes
from satgrad.passes.inline import by_leaves, calls_in, inline_calls, unordered
from satgrad.passes.loops.argmax_recomputation import value_of_winners
from satgrad.passes.loops.conditional_sums import totals_through_branches
from satgrad.passes.loops.fusion import fuse
from satgrad.passes.loops.overwriting import privatise
from satgrad.passes.order import restructure, short_loops_and_small_arrays
from satgrad.passes.tidy import tidy
from satgrad.passes.ties.detection import Watch, with_ties_noted
from satgrad.passes.ties.probes import with_checksum, with_inputs_moved
from satgrad.terms.analysis.call_graph import CallGraph, endless_order
from satgrad.terms.builder import Builder
from satgrad.terms.callees import (
    Bundle,
    CallDerivative,
    Callee,
    Derivative,
    Leaves,
    leaf_places,
    origin,
    owned,
    signature,
)
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.support.errors import CompileError, NotDifferentiableError, Position
from satgrad.terms.traverse import live_nodes
from satgrad.terms.trees import members
from satgrad.terms.types import EFFECT, INT, Buffer, Product


class Resolver:
    def __init__(
        self,
        root: Function,
        stages: Stages,
        early: Sequence[str],
        simplifiers: Sequence[str],
        is_probe: bool = False,
        stand_ins: Mapping[Callee, Function] | None = None,
    ) -> None:
        """`early` are the rule sets to run before a derivative, and `simplifiers` those to run along with it.

        `stand_ins` are bodies to use in place of some derivatives.
        """
        self.stages, self.primitives = stages, stages.engine.primitives
        self.early, self.simplifiers = early, simplifiers
        graph = CallGraph(root)
        graph.refuse_endless_order()
        self._large = graph.too_large_to_inline()
        self._unordered = self._large & graph.cannot_fail()
        self._bodies: dict[tuple[Callee, bool], Function | None] = {}
        self._bodies |= {(callee, True): body for callee, body in (stand_ins or {}).items()}
        self._wide: dict[CallDerivative, Function] = {}
        self._plan = functools.cache(self._plan_call)
        self._blocks = Blocks(functools.cache(self._lookup), self.primitives, graph.has_higher_order())
        self._split_body = functools.cache(lambda function: self._split(self.body(function)))
        # Forward mode takes the sums of a gradient in another order, and would pass by a user's change to reverse mode.
        self._may_choose_mode = "builtin_rounding" in simplifiers and stages.engine.has_built_in_modes and not is_probe
        engine = stages.engine
        self._watch = Watch(self.primitives, engine.is_flat, engine.own_formulas, self._watched_routine, is_probe)
        self._watched: dict[tuple[Callee, Leaves], Function] = {}
        self._ranks = itertools.count()  # For the inputs that a probe moves.

    def _stays_a_call(self, callee: Callee, is_final: bool) -> bool:
        if isinstance(callee, Function):
            return callee.is_recursive or callee in self._large
        return isinstance(callee, CallDerivative) or (isinstance(callee, Bundle) and not is_final)

    def inlined(self, function: Function, is_final: bool = False) -> Function:
        """With `is_final`, no more derivatives will be taken, so witnesses can be forgotten."""

        def body_of(call: Node) -> Function | None:
            try:
                return None if self._stays_a_call(call.data, is_final) else self.body(call.data, is_final)
            except CompileError as error:
                error.position = error.position or call.position
                raise

        return inline_calls(function, self.primitives, body_of)

    def body(self, callee: Callee, is_final: bool = False) -> Function:
        if (callee, is_final) not in self._bodies:
            self._bodies[callee, is_final] = None
            try:
                self._bodies[callee, is_final] = self._make_body(callee, is_final)
            except BaseException:
                del self._bodies[callee, is_final]
                raise
        body = self._bodies[callee, is_final]
        if body is None:
            raise endless_order(origin(callee))
        return body

    def _make_body(self, callee: Callee, is_final: bool) -> Function:
        if isinstance(callee, Function):
            return self.inlined(unordered(callee, self.primitives, self._unordered), is_final)
        if isinstance(callee, Bundle):
            return self.inlined(_forwarding(callee.original, Builder(self.primitives)), is_final)
        if isinstance(callee, Batched):
            return self._batched(callee, is_final)
        if is_final:
            return self.inlined(self._in_forward_mode(callee) or self.body(callee), is_final)
        if isinstance(callee, Derivative):
            return self._derivative(callee)
        function = self._with_seeds(
            callee.function, callee.seeded, keeps_results=callee.gives_values or not callee.reverse
        )
        accumulated = [callee.active.index(leaf) for leaf in callee.accumulated]
        places = [Place(leaf) for leaf in callee.active]
        return self._differentiate(function, callee.reverse, places, callee.reverse, accumulated)

    def _derivative(self, wanted: Derivative) -> Function:
        if wanted.transposes:
            return self._differentiate(self._for_transposing(wanted), wanted.reverse, wanted.active, wanted.at_once)
        body, is_probe = self._split_body(wanted.function), self._watch.is_probe
        body = with_checksum(body, self.primitives) if is_probe else body
        body = self._differentiate(body, wanted.reverse, wanted.active, wanted.at_once, notes_ties=True)
        if is_probe:
            return with_inputs_moved(body, dict(zip(wanted.active, self._ranks, strict=False)), self.primitives)
        return body

    def _in_forward_mode(self, wanted: Derivative | CallDerivative) -> Function | None:
        """A gradient that will not be differentiated again, if that way is cheaper."""
        if not (isinstance(wanted, Derivative) and wanted.at_once and self._may_choose_mode) or wanted.transposes:
            return None
        function = self._split_body(wanted.function)
        inputs = few_inputs(function, wanted.active, lambda: self.stages.activity(function, wanted.active))
        if not inputs:
            return None

        def forward(primal: Function, place: Place) -> Function:
            return self._differentiate(primal, False, [place], at_once=False)

        build = Builder(self.primitives)
        function = with_ties_noted(function, wanted.active, self._watch)
        linear = linearised(function, read_of(function, wanted.active), forward, build)
        derivative = self._differentiate(linear, True, wanted.active, at_once=True)
        note = (
            f"the gradient of `{function.name}` is by few numbers ({len(inputs)}): forward mode is cheaper than a tape"
        )
        self.stages.reports[-1].notes.append(note)
        return derivative

    @functools.cached_property
    def _for_analysis(self) -> Resolver:
        """One that never chooses forward mode: that holds slopes constant, and so hides what a gradient varies with."""
        if not self._may_choose_mode:
            return self
        other = copy.copy(self)
        other._may_choose_mode, other._bodies = False, {}
        return other

    def _batched(self, wanted: Batched, is_final: bool) -> Function:
        single = self.body(Derivative(wanted.function, wanted.reverse, wanted.active), is_final)
        single, build = self.stages.rewrite(single, "resolve", ()), Builder(self.primitives)
        *kept, (count, *directions), derivatives = (build.leaves(part) for part in single.result.args)
        places, results = leaf_places(single.parameters), [leaf for part in kept for leaf in part]
        linear = dict(zip(places[len(places) - len(directions) :], directions, strict=True))
        wide = across_lanes([*results, *derivatives], len(results), count, linear, self.primitives, self._widened)
        return tidy(Function(single.name, wanted.function.parameters, build.pack(wide)), self.primitives)

    def _widened(self, callee: CallDerivative) -> Function:
        """The same derivative with wide tangents, which takes the number of lanes last. It may call itself."""
        if callee not in self._wide:
            build, firsts = Builder(self.primitives), linear_leaves(callee)
            sides = zip(signature(callee), firsts, strict=True)
            parameters, results = ((*types[:k], *map(wide_type, types[k:])) for types, k in sides)
            stand_in = build.placeholder(Product(results), TOP)
            wide = self._wide[callee] = Function(origin(callee).name, (*parameters, INT), stand_in, owned(callee), True)
            *given, count = (build.parameter(Place(k), type) for k, type in enumerate(wide.parameters))
            single = by_leaves(self._split(self.body(callee)), self.primitives)
            linear = {node.data: node for node in given[firsts[0] :]}
            wide.result = build.pack(
                across_lanes(single.result.args, firsts[1], count, linear, self.primitives, self._widened)
            )
        return self._wide[callee]

    def _watched_routine(self, callee: Callee, varied: Leaves) -> Function | None:
        """The same routine, noting its ties. It may call itself."""
        if isinstance(callee, Bundle) or callee in self._watched.values():
            return None
        if (callee, varied) not in self._watched:
            parts = CallGraph(origin(callee)).calls
            if not any(self._watch.may_tie(node) for part in parts for node in live_nodes(part.result)):
                return None
            parameters, results = signature(callee)
            results += (EFFECT,) * (results[0] is not EFFECT)
            stand_in = Builder(self.primitives).placeholder(Product(results), TOP)
            routine = Function(origin(callee).name, parameters, stand_in, owned(callee), is_recursive=True)
            self._watched[callee, varied] = routine
            flat = by_leaves(self._split_body(callee), self.primitives)
            routine.result = with_ties_noted(flat, list(map(Place, varied)), self._watch, is_routine=True).result
        return self._watched[callee, varied]

    def _for_transposing(self, wanted: Derivative) -> Function:
        """The function, split, once it is known to be linear."""
        body = self._split(self.body(wanted.function))
        checked = body if wanted.trusts_calls else self._for_analysis.body(wanted.function, is_final=True)
        if wanted.trusts_calls and calls_in(body):
            # A differential may call its own function, whose pullback is this very transpose. Only the body can serve.
            bundles = (n for n in self.stages.activity(body, wanted.active) if isinstance(n.data, Bundle))
            own = (n for n in bundles if any(w.position == wanted.transposes and not w.vjp for w in n.data.witnesses))
            bodies = {call: self._for_analysis.body(call.data, is_final=True) for call in own}
            checked = body = self._split(inline_calls(body, self.primitives, bodies.get)) if bodies else body
        self._require_linear(checked, wanted.active, wanted.transposes, wanted.trusts_calls)
        return body

    def _split(self, function: Function) -> Function:
        split = self.stages.rewrite(function, "resolve", self.early)
        if not self.simplifiers:
            return split
        split = fuse(restructure(split, self.primitives, short_loops_and_small_arrays, privatise), self.primitives)
        return restructure(split, self.primitives, value_of_winners, totals_through_branches)

    def _with_seeds(self, callee: Callee, seeded: Leaves, keeps_results: bool, is_final: bool = False) -> Function:
        flat, build = by_leaves(self._split(self.body(callee, is_final)), self.primitives), Builder(self.primitives)
        seeds = build.pack([flat.result.args[leaf] for leaf in seeded])
        return Function(flat.name, flat.parameters, build.pack([flat.result, seeds] if keeps_results else [seeds]))

    def _require_linear(
        self, function: Function, places: Sequence[Place], position: Position | None, trusts_calls: bool = False
    ) -> None:
        culprit = self.stages.nonlinear_part(self._split(function), places, trusts_calls)
        if culprit:
            cause = f"`{function.name}` must be linear to be transposed, and this makes it non-linear or offsets it"
            remedy = "use `vjp` for a function that is not linear, or give a custom derivative of both kinds"
            raise NotDifferentiableError(cause, remedy, culprit.position or position)

    def _differentiate(
        self,
        function: Function,
        reverse: bool,
        places: Sequence[Place],
        at_once: bool,
        accumulated: Sequence[int] = (),
        notes_ties: bool = False,
    ) -> Function:
        """A call that finds no witness is inlined, which may bring more calls to light."""
        plans: dict[Node, CallPlan | None] = {}
        while calls := calls_in(function := with_ties_noted(function, places, self._watch) if notes_ties else function):
            active = self.stages.activity(function, places)
            seeded: dict[Node, list[int]] = {call: [] for call in calls}
            for node in active:
                if node.op == "field":
                    seeded[node.args[0]].append(node.data)
            plans = {
                call: self._plan_at(call, reverse, active.__contains__, seeded[call])
                for call in calls
                if call in active
            }
            if all(plans.values()):
                break
            bodies = {call: self.body(call.data) for call, plan in plans.items() if not plan}
            opened = inline_calls(function, self.primitives, bodies.get)
            function, plans = self._split(opened), {}
        chosen = {call: plan for call, plan in plans.items() if plan}
        may_fuse = at_once and "builtin_rounding" in self.simplifiers  # It changes the order of sums.
        derivative = self.stages.differentiate(
            function, reverse, places, chosen, self.simplifiers, accumulated, may_fuse
        )
        return self.inlined(restructure(derivative, self.primitives, join_calls) if may_fuse and chosen else derivative)

    def _plan_at(
        self, call: Node, reverse: bool, is_active: Callable[[Node], bool], seeded: list[int]
    ) -> CallPlan | None:
        active = tuple(index for index, arg in enumerate(call.args) if is_active(arg))
        counts, handed = Counter(call.args), owned(call.data)
        lent = tuple(
            k for k in active if isinstance(call.args[k].type, Buffer) and counts[call.args[k]] == 1 and k not in handed
        )
        try:
            return self._plan(call.data, reverse, active, tuple(sorted(seeded)), lent)
        except CompileError as error:
            error.position = error.position or call.position
            raise

    def _lookup(self, bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> list[Block]:
        outputs = self.stages.ask(question(bundle, reverse, active, seeded), bundle.original.name)
        if outputs[0] == "blocks":
            parts = ([members(leaves) for leaves in indices] for _, *indices in outputs[1])
            return [block for xs, ys in parts if xs and ys for block in self._lookup(bundle, reverse, xs, ys)]
        if outputs == FROM_BODY:
            _require_body(bundle, active, seeded)
            note = f"no custom derivative covers {_missing(bundle, active)}: the body is used"
            self.stages.reports[-1].notes.append(note)
        return [Block(active, seeded, outputs)]

    def _plan_call(
        self, callee: Callee, reverse: bool, active: Leaves, seeded: Leaves, lent: Leaves
    ) -> CallPlan | None:
        parameters, results = signature(callee)
        if isinstance(callee, Function | CallDerivative):
            if not reverse:
                return CallPlan(active, seeded, CallDerivative(callee, False, active, seeded))
            pullback = CallDerivative(callee, True, active, seeded, lent)
            return CallPlan(active, seeded, callee, pullback, tuple(range(len(parameters))), lent)

        assert isinstance(callee, Bundle)
        block, *others = self._blocks.lookup(callee, reverse, active, seeded)
        is_mixed = self._blocks.has_higher_order and mixed_witnesses(callee, block)
        if block.outputs == FROM_BODY and not (others or is_mixed):
            return None
        if callee.linear_in and not callee.is_opaque:
            function = self._for_analysis._with_seeds(callee.original, seeded, keeps_results=False, is_final=True)
            self._require_linear(function, [Place(leaf) for leaf in callee.linear_in], None)
        thunk = self._blocks.thunk(callee, reverse, active, seeded)
        if not reverse:
            return CallPlan(active, seeded, thunk)
        flat = self.stages.rewrite(self.inlined(thunk), "resolve", self.simplifiers)
        first, second = partition(flat, len(seeded), len(active), self.primitives)
        # An argument that the pullback captures is saved as itself, not as a copy that the call returns.
        captured = enumerate(first.result.args[len(results) :], len(parameters) + len(results))
        residuals = (node.place.parameter if node.op == "parameter" else leaf for leaf, node in captured)
        return CallPlan(active, seeded, first, second, (len(parameters), *residuals))


def _forwarding(function: Function, build: Builder) -> Function:
    arguments = tuple(build.parameter(Place(index), type) for index, type in enumerate(function.parameters))
    return Function(function.name, function.parameters, build.node("call", arguments, function.result.type, function))


def _missing(bundle: Bundle, active: Leaves) -> str:
    """The active parameters that no witness has, or else all of them."""
    covered = {leaf for witness in bundle.witnesses for leaf in witness.active}
    leaves = [leaf for leaf in active if leaf not in covered] or active
    names = (f"`{bundle.names[bundle.owners[k]]}`" if k in bundle.owners else "what it captures" for k in leaves)
    return " and ".join(dict.fromkeys(names))


def _require_body(bundle: Bundle, active: Leaves, seeded: Leaves) -> None:
    """No custom derivative covers a call, so its body must."""
    declared = [w for w in bundle.witnesses if set(active) <= set(w.active) and set(seeded) <= set(w.seeded)]
    if not bundle.is_opaque and (declared or not bundle.is_closed):
        return
    cause = f"`{bundle.original.name}` has no derivative by {_missing(bundle, active)}"
    cause += ", and its body is not visible" * bundle.is_opaque
    raise NotDifferentiableError(
        cause, "give it a custom derivative with `derivative`, or wrap that argument in `stop_gradient`"
    )
