"""The statements of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from satgrad.lowering import expressions as python
from satgrad.lowering.expressions import DTYPES, Text
from satgrad.lowering.ownership import Ownership
from satgrad.lowering.ranges import Assumptions, Ranges
from satgrad.lowering.scratch import Scratch
from satgrad.terms.analysis.bounds import SMALL
from satgrad.terms.analysis.recurrences import Recurrences, zero_safe_product
from satgrad.terms.analysis.reductions import counts, reorderable_additions
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, owned, signature
from satgrad.terms.names import Names
from satgrad.terms.operations import ALLOCATIONS, LARGEST_INT, UPDATES
from satgrad.terms.program import TOP, Kind, Node, Region, Slot, subscript
from satgrad.terms.support.errors import TapeFaults
from satgrad.terms.types import BOOL, EFFECT, INT, NUMBERS, Buffer
from satgrad.terms.wording import telling_name

_LONGEST_INLINE = 50  # A longer expression gets a variable of its own.
Lines = Iterator[str]


def indented(lines: Lines) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class Body:
    def __init__(
        self,
        result: Node,
        results: list[Node],
        written: Mapping[Node, int],
        build: Builder,
        names: Names,
        exact: bool,
        vectorised: Collection[str],
        routines: Mapping[Callee, str],
        tape_faults: TapeFaults,
        given: Collection[Node] | None = None,
    ) -> None:
        """`given` is None for the kernel itself, and for a routine the buffers that it may overwrite."""
        self.schedule, self.routines, self.is_routine = Schedule(result), routines, given is not None
        self.primitives, self.names, self.exact, self.vectorised = build.primitives, names, exact, vectorised
        self.results, self.written, self.tape_faults = results, written, tape_faults
        finals = {parameter: results[place] for parameter, place in written.items()}
        self.ownership, self.ranges = Ownership(self.schedule, finals, given or ()), Ranges(self.schedule, build)
        self.scratch = Scratch(self.schedule)
        sums, self.counts = reorderable_additions(self.schedule), counts(self.schedule) if exact else set()
        self.additions = {node: k for node, k in sums.items() if node in self.counts or not exact}
        self.recurrences = Recurrences(self.schedule, self.additions, self.schedule.regions)
        self.tapes = [] if self.is_routine else self.scratch.lasting_tapes(results)
        self.texts: dict[Node, Text] = {tape: Text(names.fresh(tape.name or "tape")) for tape in self.tapes}
        self._variables: dict[Node, str] = {}  # Both copies of a loop use the same names.
        self._spares: dict[Node, list[str]] = {}
        self._assumed = Assumptions()
        self._passed: set[Node] = set()  # The conditions that have been checked on the way here.
        self._postponed: dict[Node, Callable[[Text], str]] = {}

    def lines(self) -> Lines:
        yield from self.block(TOP)
        results = [self._result(node, place) for place, node in enumerate(self.results)]
        results += [self.texts[tape] for tape in self.tapes]
        yield f"return {python.tuple_display(results)}"

    def _result(self, node: Node, place: int) -> Text:
        """The caller gets arrays of its own, but for the final contents of one that it lent."""
        if self.written.get(node) == place or (node.op != "parameter" and place in self.written.values()):
            return self.texts[node]
        is_shared = isinstance(node.type, Buffer) and (not self.ownership.owns(node) or self.results.count(node) > 1)
        return Text(f"{self.texts[node]}.copy()") if is_shared else self.texts[node]

    def variable(self, node: Node, hint: str | None = None) -> str:
        if node not in self._variables:
            self._variables[node] = self.names.fresh(node.name or hint)
        self.texts[node] = Text(self._variables[node])
        return self._variables[node]

    def block(self, region: Region) -> Lines:
        passed = set(self._passed)
        for item in self.schedule.blocks[region]:
            if isinstance(item, Region):
                yield from self.region(item)
            elif item.op == "require":
                yield from self.check(item)
            elif item.op == "perform":
                address, *numbers = (self.texts[arg] for arg in item.args[1:])
                yield python.call("call_address", address, python.tuple_display(numbers)).code
            elif item.op == "call":
                yield from self.call(item)
            elif item.op in UPDATES:
                yield from self.update(item)
            elif item in self.scratch.reuses:
                yield from self.reuse(item)
            elif item.op in ALLOCATIONS and item not in self.tapes:
                yield f"{self.variable(item, 'array')} = {self.allocation(item)}"
            elif item.type in NUMBERS and item.op not in ("parameter", "field"):
                yield from self.number(item)
        self._passed = passed

    # ---- Numbers

    def number(self, node: Node) -> Lines:
        product = None if self.exact else zero_safe_product(node)
        if product and self.recurrences.is_serial(self.schedule.home[node]):
            name = self.variable(node)
            yield from (f"{name} = {self.texts[product]}", f"if seldom({name} != {name}):")
            yield f"    {name} = {python.call('select', self.texts[node.args[0]], '0.0', name)}"
            return
        text = self.texts[node] = self.expression(node)
        if node.is_constant or node.op == "trusted" or node in self._assumed.unchanged:
            return
        uses = [use for use in self.schedule.uses[node] if use[0] not in self._assumed.settled]
        may_wait = len(uses) == 1 and uses[0][1] is self.schedule.home[node] and not node.name
        if carry := self._replaced_by(node):
            self.texts[node] = self.texts[carry]
            yield f"{self.texts[carry]} = {text}"
        elif uses and (not may_wait or self.schedule.reads_changing(node) or len(text.code) > _LONGEST_INLINE):
            yield f"{self.variable(node, telling_name(node))} = {text}"

    def _replaced_by(self, node: Node) -> Node | None:
        """The state of a loop, such as a running total, if this is its next value and nothing else reads it."""
        carries = (arg for arg in node.args if arg.op == "carry" and arg.slot.next is node)
        is_home = self.schedule.home[node] is node.scope
        return next((x for x in carries if is_home and x.scope is node.scope and len(self.schedule.uses[x]) == 1), None)

    def expression(self, node: Node) -> Text:
        if node.is_constant:
            return python.constant(node.data)
        args = [self.texts[arg] for arg in node.args if arg.op != "site"]
        if node in self._assumed.unchanged:
            return args[0]
        if node in self.additions:
            total, term = args[self.additions[node]], args[1 - self.additions[node]]
            return python.call("accumulate", total, term if node.op == "add" else python.negated(term))
        if node.op == "select" and node.args[0] in self.recurrences.records:
            args[0] = python.call("seldom", args[0])
        if node.op == "routine":
            return python.call(node.data, *args)
        if node.op == "dim":
            return Text(f"{args[0]}.shape[{args[1]}]")
        if node.op == "load":
            element, guard = self.access(node, args[0].code)
            zero = python.placeholder(node.type)
            return Text(f"{element} if {guard} else {zero}", python.CONDITIONAL) if guard else Text(element)
        return python.operation(node, args, self.primitives, self.vectorised)

    # ---- Arrays

    def access(self, node: Node, buffer: str) -> tuple[str, str]:
        """An element, and the test that it exists if one is needed."""
        indices = subscript(node)
        listed = (str(i.data) if i.is_constant and i.data >= 0 else f"unsigned({self.texts[i]})" for i in indices)
        axes = (k for k in self.ranges.unproved_axes(node, self._passed) if (node, k) not in self._assumed.unguarded)
        guard = " & ".join(f"within({self.texts[indices[axis]]}, {buffer}.shape[{axis}])" for axis in axes)
        return f"{buffer}[{', '.join(listed)}]", guard

    def allocation(self, node: Node, is_filled: bool = True) -> Text:
        fill, shape = node.args[1], [self.texts[length].code for length in node.args[2:]] or ["0"]
        assert isinstance(node.type, Buffer)
        size = shape[0] if len(shape) == 1 else f"({', '.join(shape)})"
        is_filled &= node.op == "full"
        if is_filled and repr(fill.data) not in ("0", "0.0", "False"):
            return python.call("np.full", size, self.texts[fill], DTYPES[node.type.element])
        return python.call("np.zeros" if is_filled else "np.empty", size, DTYPES[node.type.element])

    def set_aside(self, allocations: Iterable[Node]) -> Lines:
        """Allocate, ahead of a loop, the memory that its trips reuse."""
        for node in allocations:
            reuse = self.scratch.reuses[node]
            if node not in self._spares:
                hint = "spare" if reuse.is_renamed else node.name or "scratch"
                self._spares[node] = [self.names.fresh(hint) for _ in range(reuse.copies)]
            empty = self.allocation(node, is_filled=False) if reuse.has_shape else python.placeholder(node.type)
            yield from (f"{name} = {empty}" for name in self._spares[node])

    def reuse(self, node: Node) -> Lines:
        reuse, (spare, *others) = self.scratch.reuses[node], self._spares[node]
        yield from (f"{spare}, {other} = {other}, {spare}" for other in others)
        if not reuse.has_shape:
            yield f"if {spare}.shape != {python.tuple_display([self.texts[length] for length in node.args[2:]])}:"
            yield f"    {spare} = {self.allocation(node, is_filled=False)}"
        if node.op == "full":
            yield f"{spare}.fill({self.texts[node.args[1]]})"
        self.texts[node] = Text(spare)
        if reuse.is_renamed:
            yield f"{self.variable(node, 'array')} = {spare}"

    def update(self, node: Node) -> Lines:
        source, operand = node.args[0], self.texts[node.args[1]]
        if self.ownership.may_take(source, node, self.schedule.home[node]):
            self.texts[node] = self.texts[source]
        else:
            yield f"{self.variable(node, source.name)} = {self.texts[source]}.copy()"
        buffer = self.texts[node].code
        if node.op == "fill":
            yield python.call(node.data, buffer, *(self.texts[arg] for arg in node.args[1:])).code
        elif node.op == "reserve":
            yield f"if len({buffer}) < {operand}:"
            yield f"    {buffer} = {'renewed' if source.op == 'tape' else 'grown'}({buffer}, {operand})"
            yield f"    if len({buffer}) < {operand}:"
            site = self.tape_faults.get(node.position, self.tape_faults[None])
            yield from (f"        {line}" for line in self.failure([str(site)]))
        else:
            element, guard = self.access(node, buffer)
            statement = f"{element} {'=' if node.op == 'store' else '+='} {operand}"
            yield from (f"if {guard}:", f"    {statement}") if guard else (statement,)

    # ---- Checks

    def check(self, node: Node) -> Lines:
        condition = node.args[1]
        if node in self._postponed:
            yield self._postponed[node](self.texts[condition])
        elif condition.is_constant:
            yield from self.failure([self.texts[arg] for arg in node.args[2:]])
        elif node not in self._assumed.settled:
            yield f"if {self.opposite(condition)}:"
            yield from indented(self.failure([self.texts[arg] for arg in node.args[2:]]))
            self._passed.add(condition)

    def opposite(self, condition: Node) -> str:
        text = self.texts[condition]
        return text.code.removeprefix("not ") if text.binding == python.NOT else f"not {text.bound(python.NOT)}"

    def failure(self, numbers: Sequence[Text | str]) -> Lines:
        # Raising here would leak every array that the kernel holds.
        if numbers:
            yield f"{', '.join(f'fault[{index}]' for index in range(len(numbers)))} = {', '.join(map(str, numbers))}"
        # A routine's failure must have the type of its success, or Numba cannot type a recursion.
        results = python.tuple_display([python.placeholder(node.type) for node in self.results])
        yield f"return {results if self.is_routine else None}"

    def plainly_typed(self, argument: Node) -> Text:
        """Numba would compile a callee again for each constant that it is given."""
        text = self.texts[argument]
        return python.call("int" if argument.type is INT else "bool", text) if argument.type in (INT, BOOL) else text

    def call(self, node: Node) -> Lines:
        home, taken, handed = self.schedule.home[node], set[Node](), owned(node.data)
        taken.update(arg for index, arg in enumerate(node.args) if index not in handed)
        args = [
            self.handed_over(arg, node, home, taken) if index in handed else self.plainly_typed(arg)
            for index, arg in enumerate(node.args)
            if arg.type is not EFFECT
        ]
        fields = {user.data: user for user, _ in self.schedule.uses[node] if isinstance(user, Node)}
        results = [(index, type) for index, type in enumerate(signature(node.data)[1]) if type is not EFFECT]
        targets = "".join(f"{self.variable(fields[index]) if index in fields else '_'}, " for index, _ in results)
        call = python.call(self.routines[node.data], *args, "fault")
        yield f"({targets.rstrip()}) = {call}" if targets else call.code
        yield "if fault[0] >= 0:"
        yield from indented(self.failure([]))

    # ---- Regions

    def region(self, region: Region) -> Lines:
        slots = [slot for slot in self.schedule.slots[region] if slot.carry.type is not EFFECT]
        taken: set[Node] = set()
        for slot in slots:
            yield from self.enter(slot, taken)
        if not region.is_loop:
            yield f"if {self.texts[region.control]}:"
            yield from indented(self.trip(region, slots))
        else:
            yield from self.whole_loop(region, slots)

    def whole_loop(self, region: Region, slots: Sequence[Slot]) -> Lines:
        yield from self.set_aside(self.scratch.ahead_of[region])
        if region in self.schedule.counters:
            self.variable(self.schedule.counters[region], "i")
        assumptions = self.ranges.assumptions(region, self._passed)
        if not region.control.is_constant and not self.ranges.prover.is_small(region.control):
            # A failed check may be all that ends a long loop, so only a short one can put it off.
            assumptions.is_short = bool(self.postponable(region, assumptions))
        if not assumptions:
            yield from self.loop(region, slots)
            return
        yield f"if {self.range_test(region, assumptions)}:"
        self._assumed = assumptions
        yield from indented(self.loop(region, slots))
        self._assumed = Assumptions()
        yield "else:"
        yield from indented(self.loop(region, slots))

    def enter(self, slot: Slot, taken: set[Node]) -> Lines:
        initial, outside = slot.initial, slot.region.parent
        if isinstance(initial.type, Buffer):
            text = self.handed_over(initial, slot.region, outside, taken)
            keeps_name = text is self.texts[initial]
        else:
            text = self.texts[initial]
            is_spare = initial.op in ("carry", "out") and initial.scope is outside
            keeps_name = is_spare and len(self.schedule.uses[initial]) == 1
        if keeps_name:
            self.texts[slot.carry] = text
        else:
            yield f"{self.variable(slot.carry)} = {text}"
        self.texts[slot.out] = self.texts[slot.carry]

    def handed_over(self, buffer: Node, user: Item | None, region: Region, taken: set[Node]) -> Text:
        if buffer in taken or not self.ownership.may_take(buffer, user, region):
            return Text(f"{self.texts[buffer]}.copy()")
        taken.add(buffer)
        return self.texts[buffer]

    def header(self, loop: Region, counter: str) -> str:
        limit = self.texts[loop.control]
        if loop.kind is Kind.DESCENDING:
            return f"for {counter} in range({python.infix(limit, '-', Text('1'))}, -1, -1):"
        is_endless = counter == "_" and loop.control.is_constant and loop.control.data == LARGEST_INT
        return "while True:" if is_endless else f"for {counter} in range({limit}):"

    def loop(self, loop: Region, slots: Sequence[Slot]) -> Lines:
        counter = self.schedule.counters.get(loop)
        header = self.header(loop, self.texts[counter].code if counter else "_")
        checks = self.postponable(loop, self._assumed)
        if checks and (self._assumed.is_short or self.ranges.prover.is_small(loop.control)):
            yield from self.with_postponed(checks, header, loop, slots)
        else:
            yield header
            yield from indented(self.trip(loop, slots))

    def postponable(self, loop: Region, assumed: Assumptions) -> list[Node]:
        """An exit would stop vectorisation. Going on is safe, and cannot be seen: Note [Every term is total]."""
        checks = [
            item
            for item in self.schedule.within(loop)
            if isinstance(item, Node) and item.op == "require" and item not in assumed.settled
        ]
        may_wait = all(len(c.args) == 3 for c in checks) and self.ranges.is_simple(loop)
        return checks if may_wait and not (self.written or self.routines) else []

    def with_postponed(self, checks: Sequence[Node], header: str, loop: Region, slots: Sequence[Slot]) -> Lines:
        """A loop that notes its first failed check, and reports it at the end."""
        sites = [check.args[2].data for check in checks]
        if len(checks) == 1:
            state, setup = self.names.fresh("sound"), ["True"]
            self._postponed = {checks[0]: lambda condition: f"{state} &= {condition}"}
            failed, site, tick = f"not {state}", str(sites[0]), []
        else:
            state, clock, count = self.names.fresh("first_fault"), self.names.fresh("clock"), len(checks)
            setup, tick = [f"{LARGEST_INT}", f"{clock} = 0"], [f"    {clock} += {count}"]

            def note(rank: int) -> Callable[[Text], str]:
                return lambda condition: f"{state} = min({state}, select({condition}, {LARGEST_INT}, {clock} + {rank}))"

            self._postponed = {check: note(rank) for rank, check in enumerate(checks)}
            failed, site = f"{state} != {LARGEST_INT}", f"{tuple(sites)}[{state} % {count}]"
        yield from (f"{state} = {setup[0]}", *setup[1:], header, *indented(self.trip(loop, slots)), *tick)
        self._postponed = {}
        yield f"if {failed}:"
        yield from indented(self.failure([site]))

    def trip(self, region: Region, slots: Sequence[Slot]) -> Lines:
        yield from self.block(region)
        if region.proceed:
            done = self.names.fresh("done")
            yield f"{done} = {self.opposite(region.proceed)}"
        taken: set[Node] = set()
        moves = {}
        for slot in slots:
            is_buffer = isinstance(slot.next.type, Buffer)
            text = self.handed_over(slot.next, None, region, taken) if is_buffer else self.texts[slot.next]
            if text.code != self.texts[slot.carry].code:
                moves[self.texts[slot.carry].code] = text.code
        yield from python.assignments(moves)
        if region.proceed:
            yield from (f"if {done}:", "    break")

    def length(self, buffer: Node, axis: int) -> str:
        """Spelt alike for all arrays that share it, so that a test of it need not be repeated."""
        length = self.ranges.shapes.of(buffer, self.ranges.build)[axis]
        is_at_hand = length.op == "dim" and length.args[0].op == "parameter" and self.schedule.home.get(length) is TOP
        return self.texts[length].code if is_at_hand and length in self.texts else f"{self.texts[buffer]}.shape[{axis}]"

    def range_test(self, loop: Region, assumed: Assumptions) -> str:
        def at(node: Node, counter: Text) -> Text:
            if self.ranges.is_outside(node, loop):
                return self.texts[node]
            if node.op == "counter":
                return counter
            args = [at(arg, counter) for arg in node.args]
            return args[0] if node in assumed.unchanged else python.operation(node, args, self.primitives)

        tests = [f"within({self.texts[stride]} + {SMALL}, {2 * SMALL})" for stride in assumed.strides]
        if assumed.is_short:
            tests.append(python.infix(self.texts[loop.control], "<", Text(str(SMALL))).bound(python.ATOM))
        for end in (Text("0"), python.infix(self.texts[loop.control], "-", Text("1"))):
            tests += [at(condition, end).bound(python.ATOM) for condition in assumed.conditions]
            tests += [f"within({at(index, end)}, {self.texts[length]})" for index, length in assumed.indices]
            tests += [f"within({at(i, end)}, {self.length(b, axis)})" for i, b, axis in assumed.subscripts]
        return " & ".join(dict.fromkeys(tests))
