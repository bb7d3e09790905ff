"""Noting where a function that is about to be differentiated meets a tie.

Note [Ties]. A derivative is built for the path that the program takes, so it is right wherever the nearby points take
the same path. At a tie they may not: `x == 0` holds at one point alone, and the slope of `sqrt(x)` is infinite there.
A smooth function that is written with such steps can then get a wrong derivative. So each kernel counts the ties that
it meets. If there are any, `runtime/ties` runs a *probe*, which is the same program with the inputs of its
derivatives moved a little, and compares the result with the limit of the probe's.

A kink such as that of `abs` has the mean of the slopes on its two sides. That is right at first order, in any sum or
product, so it is counted only if it follows another kink. At second order its slope is a jump, which is counted.

A network of ReLUs, or a field that is still zero, meets thousands of ties at true corners, where probing would only
confirm the convention. So *lone* ties are counted apart, and probed only if there are few. They are those of
`corners.lone_corners`, and those of a kink that follows another only through an array.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from satgrad.passes.ties.corners import clamps_of, lone_corners
from satgrad.passes.ties.notes import Counter, Steps
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, Leaves, callee_of, is_extern, signature
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.operations import CORE, LARGEST_INT, Primitives
from satgrad.terms.program import TOP, Function, Node, Place, Region, subscript
from satgrad.terms.traverse import Copier, live_nodes, reached, sources
from satgrad.terms.types import BOOL, EFFECT, INT, NUMBERS, REAL, Product, is_real

TINY = 1e-4  # A test of an exact zero against a smaller threshold stands for `== 0`.
_EARLY = 3  # A loop that ends on `==` within so many iterations has not converged in its derivatives.
_BOUNDS = ("add", "maximum", "select")  # These join an absolute tolerance with a relative one.
_COMPARISONS = ("lt", "le", "eq", "ne")


class Watch(NamedTuple):
    """How to find the ties of a function."""

    primitives: Primitives
    is_flat: Callable[[str, int], bool]  # Whether a primitive's partial is declared to be zero.
    transparent: Collection[str]  # The primitives whose formulas are searched for ties.
    # For a callee and the leaves of its arguments that vary: one that notes its ties, if it stays a call and has any.
    callee: Callable[[Callee, Leaves], Callee | None]
    is_probe: bool
    unfinished: Collection[int] = ()  # The faults that end paths which were not traced, and so may lead anywhere.

    def may_tie(self, node: Node) -> bool:
        if node.op in self.primitives:
            return bool(self.primitives[node.op].singularities) or node.op in self.transparent
        return node.op in (*_COMPARISONS, "integer") and node.args[0].type is REAL


def with_ties_noted(function: Function, places: Collection[Place], watch: Watch, is_routine: bool = False) -> Function:
    """Add a note for each tie in a split function whose parameters at `places` vary.

    Only ties on the way to the differentiated values count, or to any result if the function is a routine.
    """
    nodes = live_nodes(function.result)
    # What matters only through `stop_gradient`, as the solver of `implicit` does, has no ties to note.
    barriers = {node for node in nodes if node.op in ("stop_gradient", "dim") or node.type is EFFECT}
    barriers.update(filter(_is_carried_length, nodes))
    relevant = live_nodes(function.result if is_routine else function.result.args[-1], known=barriers)
    ends = [node for node in nodes if node.op == "require" and node.args[2].index in watch.unfinished]
    tests = dict.fromkeys(region.control for end in ends for region in end.scope.outwards())
    relevant = [*relevant, *(node for test in tests for node in live_nodes(test, known=barriers))]
    varied = _varied(nodes, places, watch).intersection(relevant)
    calls = {
        node: callee
        for node in nodes
        if node.op == "call" and node in varied
        if (callee := watch.callee(callee_of(node), tuple(k for k, arg in enumerate(node.args) if arg in varied)))
    }
    if not is_routine and not calls and not any(watch.may_tie(n) and varied.intersection(n.args) for n in nodes):
        return function

    copier = _Redirector(Builder(watch.primitives), calls)
    copy, build = copier.function(function), copier.build
    results = [leaf for leaf in copy.result.args if leaf.type is not EFFECT] if is_routine else copy.result.args[-1:]
    finder = _Finder(build, watch, copy, {copier.copies[node] for node in varied})
    finder.search(Schedule(build.pack([*results, *_guards(build, [copier.copies[end].scope for end in ends])])))
    for call in map(copier.copies.__getitem__, calls):
        effect = build.field(call, signature(callee_of(call))[1].index(EFFECT))
        finder.steps[call.scope].append(functools.partial(build, "join", effect))
    return finder.steps.added_to(copy) if finder.steps or is_routine else function


def _guards(build: Builder, regions: Sequence[Region]) -> list[Node]:
    """A term that depends on whether these regions are entered."""
    steps = Steps(build)
    for region in regions:
        steps[region].append(lambda count: build("iadd", count, 1))
    return [steps.combined(build.constant(0), "iadd")] if regions else []


def _is_carried_length(node: Node) -> bool:
    """Whether a loop only hands on the length of an array in it."""
    if not (node.op == "out" and node.type is INT and node.slot.region.is_loop):
        return False
    seen, pending = {node}, [node]
    while pending:
        if (term := pending.pop()).op in ("carry", "out", "select", "imax"):
            fresh = {x for x in sources(term) if x.type is INT} - seen
            seen, pending = seen | fresh, [*pending, *fresh]
    ends = {term.op for term in seen} - {"carry", "out", "select", "imax", "const", "parameter"}
    return ends == {"dim"}


def _varied(nodes: Sequence[Node], places: Collection[Place], watch: Watch) -> set[Node]:
    """The reals that change continuously with the chosen parameters, and the calls that are given any."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in (node for node in nodes if is_real(node.type) or (node.op == "call" and not is_extern(node))):
        for index, source in enumerate(sources(node)):
            if not (node.op in watch.primitives and watch.is_flat(node.op, index)):
                users[source].append(node)
    return reached((node for node in nodes if node.op == "parameter" and node.place in places), users)


class _Redirector(Copier):
    def __init__(self, build: Builder, callees: dict[Node, Callee]) -> None:
        super().__init__(build)
        self.callees = callees

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if callee := self.callees.get(node):
            return self.build.node("call", args, Product(signature(callee)[1]), callee)
        return super().visit(node, args)


class _Finder:
    """Visits each number of a function, and collects the notes to add: the conditions under which it is tied."""

    def __init__(self, build: Builder, watch: Watch, function: Function, varied: set[Node]) -> None:
        self.build, self.watch, self.varied = build, watch, varied
        self.steps = Steps(build)
        self._checked: dict[Node, list[Region]] = defaultdict(list)  # Where each condition is required to hold.
        self._noted: dict[tuple[Node, int], list[Region]] = defaultdict(list)
        for node in live_nodes(function.result):
            if node.op == "require":
                self._checked[node.args[1]].append(node.scope)
            elif node.op == "note":
                self._noted[node.args[2], node.args[1].index].append(node.scope)
        self._region = TOP  # Where the term in hand is needed.
        self._exits: dict[Node, Region] = {}  # The tests that end a loop.
        self._after_kink: dict[Node, Node] = {}  # For a number, whether it comes from a kink that is at its tie.
        self._lone: set[Node] = set()
        self._before_jump: set[Node] = set()  # The clamps that answer for a jump when they tie with their bounds.
        self._useful: set[Node] = set()  # The terms whose slopes reach a result, rather than only a test.

    def search(self, schedule: Schedule) -> None:
        truths = {node: [x for x in sources(node) if x.type is BOOL] for node in schedule.nodes}
        for loop in schedule.regions:
            self._exits |= dict.fromkeys(reached([loop.proceed] if loop.proceed else [], truths), loop)
        reals = {node: [x for x in sources(node) if is_real(x.type) or x.op == "call"] for node in schedule.nodes}
        self._useful = reached(self.build.leaves(schedule.result), reals)
        self._classify_corners(schedule.nodes)
        needed = schedule.where_needed()
        for node in schedule.nodes:
            if node.type in NUMBERS and node.args:
                region = needed[node]
                while region.is_loop and region is not node.scope:
                    region = region.parent
                self._region, self.build.position = region, node.position
                self._visit(node)

    def _classify_corners(self, nodes: Sequence[Node]) -> None:
        kinks = [node for node in nodes if any(kind == "kinks" for kind, _ in self._singularities(node))]
        tests = [node for node in nodes if node.op in ("lt", "le") and self.varied.intersection(node.args)]
        self._lone = lone_corners(nodes, [*kinks, *tests], self.varied) if tests else set()
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in (node for node in nodes if node in self.varied):
            for source in sources(node):
                users[source].append(node)
        self._lone |= reached((user for kink in kinks for user in users[kink]), users).intersection(kinks)
        # Once a kink's value has passed through a slot, it is not known whether that kink was at its tie.
        for node in reached(kinks, {source: [x for x in each if x.type is REAL] for source, each in users.items()}):
            if node.op in ("carry", "out"):
                self._after_kink[node] = self.build.constant(True)
        for node in nodes:
            if node.op == "integer" or any(kind == "jumps" for kind, _ in self._singularities(node)):
                self._before_jump.update(clamps_of(node.args[0], self.varied))

    def _jump(self, node: Node, condition: Node) -> None:
        """A number that a clamp holds at its bound stays there beside the point, so it crosses no jump."""
        if len(node.args) == 1:
            for bound in clamps_of(node.args[0], self.varied).values():
                condition = self.build("both", condition, self.build("ne", node.args[0], bound))
        self._tie(condition)

    def _singularities(self, node: Node) -> Iterator[tuple[str, Node]]:
        """The clauses of a primitive whose conditions depend on what varies."""
        if primitive := self.watch.primitives.get(node.op):
            arguments = dict(zip(primitive.parameters, node.args, strict=True))
            for kind, condition in primitive.singularities:
                matters = kind == "jumps" or node in self._useful
                if matters and any(arguments[name] in self.varied for name in _names(condition)):
                    yield kind, self.build.formula(condition, arguments)

    def _visit(self, node: Node) -> None:
        if self.varied.isdisjoint(node.args):
            return
        build, either = self.build, functools.partial(self.build, "either")
        earlier = [self._after_kink[arg] for arg in node.args if arg in self._after_kink]
        for kind, condition in self._singularities(node):
            if kind == "kinks":
                self._kink(node, condition, functools.reduce(either, earlier, build.constant(False)))
                earlier.append(condition)
            elif kind == "jumps":
                self._jump(node, condition)
            elif not condition.is_constant:
                self._divides()
                self._tie(build("both", condition, not self._is_excluded(condition)), Counter.SINGULAR)
        if earlier and node in self.varied:
            self._after_kink[node] = functools.reduce(either, earlier)
        if node.op in _COMPARISONS and node.args[0] is not node.args[1]:
            self._comparison(node)
        elif node.op == "integer":
            self._jump(node, build("eq", build("trunc", *node.args), *node.args))
        elif node.op in self.watch.transparent:
            self._search_formula(node)

    def _search_formula(self, node: Node) -> None:
        primitive = self.watch.primitives[node.op]
        assert primitive.definition is not None
        body = self.build.formula(primitive.definition, dict(zip(primitive.parameters, node.args, strict=True)))
        for inner in live_nodes(body, known=node.args) if body not in node.args else ():
            if inner.type is REAL and self.varied.intersection(inner.args):
                self.varied.add(inner)
                self._useful.add(inner)
            self._visit(inner)

    def _kink(self, node: Node, condition: Node, after_another: Node) -> None:
        is_pair = condition.op == "eq"
        is_tied = self._equal(*condition.args) if is_pair else condition
        self._tie(is_tied if node in self._before_jump else self.build("both", is_tied, after_another))
        if node in self._lone and after_another.is_constant and not after_another.value:
            self._tie(is_tied, Counter.LONE)
        if is_pair and not self.varied.issuperset(condition.args):  # As in `np.maximum(angle, 1e-12)`.
            self._threshold(condition)

    def _is_excluded(self, condition: Node) -> bool:
        """Whether the program raises instead, as Python's own division does."""
        checks = self._checked[self.build("ne", *condition.args)] if condition.op == "eq" else ()
        return any(region.encloses(self._region) for region in checks)

    def _equal(self, a: Node, b: Node) -> Node:
        """Whether two finite numbers are equal, other than by being one and the same."""
        build = self.build
        if a.is_constant or b.is_constant:
            a, b = (b, a) if a.is_constant else (a, b)
            return build("both", build("eq", a, b), math.isfinite(b.value))
        tests = [build("eq", a, b) if "real" in (a.op, b.op) else build("eq", build("sub", a, b), 0.0)]
        if a.op == b.op == "load" and a.args[0] is b.args[0]:
            tests.append(self._any(build("ne", i, j) for i, j in zip(subscript(a), subscript(b), strict=True)))
        for holder, item in (a, b), (b, a):
            loops = _first_candidate(holder, item, build)
            tests += [self._any(build("ne", build.counter(loop), 0) for loop in loops)] if loops else []
        return functools.reduce(functools.partial(build, "both"), tests)

    def _any(self, tests: Iterator[Node]) -> Node:
        return functools.reduce(functools.partial(self.build, "either"), tests, self.build.constant(False))

    def _comparison(self, test: Node) -> None:
        build, loop, is_tied = self.build, self._exits.get(test), self._equal(*test.args)
        is_endless = loop and loop.control.is_constant and loop.control.value == LARGEST_INT
        if loop and loop.encloses(self._region) and is_endless and test.op in ("eq", "ne"):
            # Every `while x != y` ends on a tie. Only an early end counts, and the earlier the more.
            for iterations in range(1, _EARLY + 1):
                self._tie(is_early := build("both", is_tied, build("lt", build.counter(loop), iterations)))
                self._note_for_probe(Counter.SETTLED_LOOPS, is_early)
                self._note_for_probe(Counter.MAY_CANCEL, is_early)
        else:
            self._tie(is_tied, Counter.LONE if test in self._lone else Counter.TIES)
        self._threshold(test)

    def _threshold(self, test: Node) -> None:
        """An exact zero that is compared with a tiny number, or with a tiny share of another."""
        build, loop = self.build, self._exits.get(test)
        if any(_is_running_extreme(side) for side in test.args):
            return
        for value, bound in test.args, test.args[::-1]:
            if value not in self.varied:
                continue
            is_tolerance = bound not in self.varied or (bound.op in _BOUNDS and not self.varied.issuperset(bound.args))
            applies = self._any(map(self._is_tiny, (*[bound] * is_tolerance, *self._factors(bound))))
            if loop and loop.encloses(self._region) and _is_in_state(value, loop) and _is_residual(value, loop):
                # A solver may well converge exactly, and then its iterations have made the derivative.
                applies = build("both", applies, build("eq", build.counter(loop), 0))
            self._tie(build("both", applies, build("eq", value, 0.0)))
            is_within = build("both", applies, build("le", build("abs", value), build("abs", bound)))
            self._note_for_probe(Counter.NEAR, build("both", is_within, build("ne", value, 0.0)))
            self._note_for_probe(Counter.MAY_CANCEL, is_within)
            if loop and loop.encloses(self._region) and _is_in_state(value, loop):
                is_early = build("either", build("eq", value, 0.0), build("eq", build.counter(loop), 0))
                self._note_for_probe(Counter.SETTLED_LOOPS, build("both", is_within, is_early))

    def _is_tiny(self, number: Node) -> Node:
        if number.op == "real":  # It is whole.
            return self.build.constant(False)
        size = self.build.constant(abs(number.value)) if number.is_constant else self.build("abs", number)
        return self.build("both", self.build("lt", 0.0, size), self.build("lt", size, TINY))

    def _factors(self, bound: Node) -> Iterator[Node]:
        """The relative tolerances in a bound such as `atol + rtol * abs(b)`."""
        if bound.op == "mul" and any(arg.op in ("abs", "sqrt", "select", "maximum", "div") for arg in bound.args):
            yield from (arg for arg in bound.args if arg not in self.varied and arg.scope is TOP)
        elif bound.op in _BOUNDS:
            yield from (factor for arg in bound.args if arg.op == "mul" for factor in self._factors(arg))

    def _note_for_probe(self, counter: Counter, condition: Node) -> None:
        if self.watch.is_probe and (not condition.is_constant or condition.value):
            self.steps.note(self._region, counter, condition)

    def _divides(self) -> None:
        if self.watch.is_probe:
            self.steps.note(TOP, Counter.MAY_CANCEL, self.build.constant(True))

    def _tie(self, condition: Node, counter: Counter = Counter.TIES) -> None:
        noted = self._noted[condition, counter]
        if not any(region.encloses(self._region) for region in noted) and (
            not condition.is_constant or condition.value
        ):
            noted.append(self._region)
            self.steps.note(self._region, counter, condition)


def _names(formula: Formula) -> Iterator[str]:
    if isinstance(formula, Applied):
        yield from (name for arg in formula.args for name in _names(arg))
    elif isinstance(formula, str):
        yield formula


def _slice(value: Node, loop: Region) -> set[Node]:
    """The reals within a loop from which a value comes, in this iteration or in earlier ones."""
    nodes = live_nodes(value)
    edges = {node: [x for x in sources(node) if is_real(x.type) and loop.encloses(x.scope)] for node in nodes}
    return reached([value], edges)


def _is_residual(value: Node, loop: Region) -> bool:
    """Whether it can become zero by cancellation. The term of a series is zero only if its argument is."""
    return any(node.op == "sub" for node in _slice(value, loop))


def _is_in_state(value: Node, loop: Region) -> bool:
    """Whether it depends on earlier iterations, as a test of convergence does."""
    return any(node.op == "carry" and node.scope is loop for node in _slice(value, loop))


def _is_running_extreme(node: Node) -> bool:
    """Whether it is the state of a loop that either keeps it or replaces it."""
    if node.op != "carry":
        return False
    choice = node.slot.next
    return node in choice.args[1:] if choice.op == "select" else choice.op == "out" and choice.slot.initial is node


def _first_candidate(holder: Node, item: Node, build: Builder) -> list[Region]:
    """The loops in whose first iteration a running maximum is compared with the very item that it began as."""
    loops: list[Region] = []
    while holder.op == "carry" and holder.scope.is_loop:
        loops.append(holder.scope)
        holder = holder.slot.initial
    if not loops:
        return []

    def at_start(node: Node, room: int) -> Node:
        if node.op == "counter" and node.scope in loops:
            return build.constant(0)
        if not node.args or node.type not in NUMBERS or not room or not loops[-1].encloses(node.scope):
            return node
        is_operation = node.op in CORE or node.op in build.primitives
        return build(node.op, *(at_start(arg, room - 1) for arg in node.args)) if is_operation else node

    return loops if at_start(item, 8) is holder else []
