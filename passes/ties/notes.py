"""Notes: amounts that a program adds to a few counters as it runs.

A note is an effect, so it survives differentiation, inlining and rewriting, and it is made once, in the forward
sweep. After the last derivative, `Tallies` turns the notes into ordinary sums, which become further results:

    for i: effect = note(effect, TIES, x[i] == 0)    =>    for i: ties += 1.0 if x[i] == 0 else 0.0
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

from satgrad.passes.inline import calls_in
from satgrad.passes.tidy import tidy
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Callee, callee_of, is_extern, origin, owned, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Place, Region, Slot
from satgrad.terms.support.errors import Position
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import EFFECT, REAL, Product, leaves


class Counter(IntEnum):
    """All but the last are the fields of `runtime.ties.neighbourhood.Counts`, which says what they count."""

    TIES = 0
    LONE = 1
    SINGULAR = 2  # These are added to the ties too, unless a kernel finds infinite slopes in another way.
    NEAR = 3
    MAY_CANCEL = 4
    CHECKSUM = 5
    UNDEFINED = 6
    WORK = 7
    SETTLED_LOOPS = 8
    EVALUATIONS = 9
    SITE = 10  # Not a sum: the highest number among the ties that were met.


PROBE_COUNTERS = list(Counter)[:-1]


class Setting(IntEnum):
    """The further parameters of a probe."""

    STEP = 0
    HEADING = 1
    BUDGET = 2


Step = Callable[[Node], Node]


class Steps(defaultdict[Region, list[Step]]):
    """For each region, the updates that it is to make to an effect or to a running total."""

    def __init__(self, build: Builder) -> None:
        super().__init__(list)
        self.build = build

    def note(self, region: Region, counter: Counter, amount: Node) -> None:
        position = self.build.position

        def step(effect: Node) -> Node:
            self.build.position = position
            return self.build("note", effect, int(counter), amount)

        self[region].append(step)

    def combined(self, empty: Node, op: str, name: str | None = None) -> Node:
        """Apply all the updates. Each region starts from `empty` and joins by `op`, so none waits for another."""
        children: dict[Region, dict[Region, None]] = defaultdict(dict)
        for level in (level for region in self for level in region.outwards()):
            children[level.parent][level] = None

        def through(region: Region, value: Node) -> Node:
            for step in self.get(region, ()):
                value = step(value)
            for child in children[region]:
                slot = Slot(child, empty, name)
                slot.next = through(child, slot.carry)
                value = slot.out if value is empty else self.build(op, value, slot.out)
            return value

        return through(TOP, empty)

    def added_to(self, function: Function) -> Function:
        """The function with these effects. One that gave no effect, as a pullback does, gives it last."""
        build, effect = self.build, self.combined(self.build.constant(None), "join")

        def joined(result: Node) -> Node:
            if result.op == "tuple":
                return build.pack([joined(result.args[0]), *result.args[1:]])
            return build("join", result, effect)

        has_effect = [type for _, type in leaves(function.result.type)][:1] == [EFFECT]
        result = joined(function.result) if has_effect else build.pack([*function.result.args, effect])
        return Function(function.name, function.parameters, result, function.owned, function.is_recursive)


def _operation(counter: Counter) -> str:
    return "maximum" if counter is Counter.SITE else "add"


def counters_of(function: Function) -> set[Counter]:
    return {Counter(node.args[1].index) for node in live_nodes(function.result) if node.op == "note"}


class Tallies:
    """A program, with the routines that it calls, in which the notes have become sums.

    The root's result is (effect, leaves, ...), and its leaves end with a total for each counter. With `settings`,
    every function takes further parameters: the root at those places, and the others last.
    """

    def __init__(
        self,
        root: Function,
        routines: Mapping[Callee, Function],
        primitives: Primitives,
        counters: Sequence[Counter],
        settings: range = range(0),
        counts_singular: bool = True,
    ) -> None:
        self.primitives, self.counters, self.counts_singular = primitives, counters, counts_singular
        self.settings = (REAL,) * len(settings)
        self.sites: list[Position | None] = []  # Of the ties, in the order of their numbers.
        self.root, self.routines = root, dict(routines)
        if not (counters or settings) and not any(map(counters_of, (root, *routines.values()))):
            return
        self.counting = _counting(routines) if counters else set()
        self.callees = {callee: self._extended(callee) for callee in routines}
        self.routines = {}
        for callee, body in routines.items():
            copy, totals = self._copied(body, len(body.parameters))
            results = [*copy.result.args, *(totals if callee in self.counting else ())]
            self.routines[self.callees[callee]] = self._finished(copy, results)
        copy, totals = self._copied(root, settings.start)
        effect, first, *rest = copy.result.args
        self.root = self._finished(copy, [effect, Builder(primitives).pack([*first.args, *totals]), *rest])

    def merge_lone_ties(self, most: float) -> None:
        """Replace the root's two totals by one, which includes the lone ties unless there are more than `most`."""
        build, (effect, first, *rest) = Builder(self.primitives), self.root.result.args
        *results, ties, lone = first.args
        lone = build("select", build("le", lone, most), lone, 0.0)
        amounts = [amount for amount in (ties, lone) if not amount.is_constant or amount.value] or [ties]
        total = functools.reduce(functools.partial(build, "add"), amounts)
        self.root = self._finished(self.root, [effect, build.pack([*results, total]), *rest])
        self.counters = [Counter.TIES]

    def _extended(self, callee: Callee) -> Callee:
        if callee not in self.counting and not self.settings:
            return callee
        parameters, results = signature(callee)
        results += (REAL,) * len(self.counters) * (callee in self.counting)
        stand_in, first = Builder(self.primitives).placeholder(Product(results), TOP), origin(callee)
        return Function(first.name, (*parameters, *self.settings), stand_in, owned(callee), first.is_recursive)

    def _copied(self, function: Function, settings_at: int) -> tuple[Function, list[Node]]:
        summer = _Summer(self, settings_at)
        copy, zero = summer.function(function), summer.build.constant(0.0)
        copy.parameters = (*copy.parameters[:settings_at], *self.settings, *copy.parameters[settings_at:])
        return copy, [summer.sums[each].combined(zero, _operation(each), each.name.lower()) for each in self.counters]

    def _finished(self, function: Function, results: Sequence[Node]) -> Function:
        whole = Function(function.name, function.parameters, Builder(self.primitives).pack(results))
        return tidy(whole, self.primitives)


def _counting(routines: Mapping[Callee, Function]) -> set[Callee]:
    """The routines that make notes, or call one that does. A pullback only repeats what has been counted."""
    forward = {
        callee: {callee_of(call) for call in calls_in(body)}
        for callee, body in routines.items()
        if not (isinstance(callee, CallDerivative) and callee.reverse and not callee.gives_values)
    }
    found = {callee for callee in routines if counters_of(routines[callee])}
    while fresh := {callee for callee, called in forward.items() if called & found} - found:
        found |= fresh
    return found


class _Summer(Copier):
    def __init__(self, whole: Tallies, settings_at: int) -> None:
        super().__init__(Builder(whole.primitives))
        self.whole, self.settings_at = whole, settings_at
        self.sums = {counter: Steps(self.build) for counter in Counter}
        self.settings = [self.build.parameter(Place(k), type) for k, type in enumerate(whole.settings, settings_at)]

    def _add(self, region: Region, counter: Counter, amount: Node) -> None:
        def step(total: Node) -> Node:
            self.build.position = amount.position
            return amount if total.is_constant and not total.value else self.build(_operation(counter), total, amount)

        self.sums[counter][region].append(step)

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        build, whole = self.build, self.whole
        match node.op:
            case "note":
                region, counter, amount = self.region(node.scope), Counter(args[1].index), build.convert(args[2], REAL)
                self._add(region, counter, amount)
                if counter is Counter.SINGULAR and whole.counts_singular:
                    self._add(region, Counter.TIES, amount)
                if Counter.SITE in whole.counters:
                    whole.sites.append(node.position)
                    self._add(region, Counter.SITE, build("mul", amount, float(len(whole.sites))))
                return args[0]
            case "setting":
                return self.settings[args[0].index]
            case "free_choice" if len(self.settings) == len(Setting):  # See Note [Free choices].
                return build("add", self.settings[Setting.HEADING], 1.0)
            case "parameter" if node.place.parameter >= self.settings_at:
                return build.parameter(Place(node.place.parameter + len(self.settings), node.place.path), node.type)
            case "call" if not is_extern(node):
                callee = whole.callees[callee_of(node)]
                call = build.node("call", (*args, *self.settings), Product(signature(callee)[1]), callee)
                counters = whole.counters if callee_of(node) in whole.counting else ()
                for index, counter in enumerate(counters, len(signature(callee_of(node))[1])):
                    self._add(call.scope, counter, build.field(call, index))
                return call
        return super().visit(node, args)
