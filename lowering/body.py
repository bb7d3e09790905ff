"""Printing one function of a kernel's module as Python statements.

It walks the schedule. A number with one nearby use is written inline, and any other gets a variable. A slot becomes a
variable that its loop or branch assigns. Four helpers answer the questions on the way: `ownership.py` whether an array
may be updated in place, `ranges.py` whether an access needs a guard, `scratch.py` whether an allocation can reuse
memory, and `checks.py` how a failure is reported.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from satgrad.lowering import expressions as python
from satgrad.lowering.checks import Checks
from satgrad.lowering.defensive import DefensiveRanges
from satgrad.lowering.expressions import Lines, Text, Texts, indented
from satgrad.lowering.externs import extern_call, python_routine_call
from satgrad.lowering.ownership import Ownership
from satgrad.lowering.ranges import Assumptions, Ranges
from satgrad.lowering.scratch import Scratch
from satgrad.terms.analysis.recurrences import Recurrences, zero_safe_product
from satgrad.terms.analysis.reductions import counts, reorderable_additions
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, Extern, callee_of, owned, signature
from satgrad.terms.operations import ALLOCATIONS, LARGEST_INT, UPDATES, Primitives
from satgrad.terms.program import TOP, Function, Kind, Node, Region, Slot
from satgrad.terms.support import limits
from satgrad.terms.support.errors import TapeFaults
from satgrad.terms.traverse import Copier
from satgrad.terms.types import BOOL, EFFECT, INT, NUMBERS, Buffer
from satgrad.terms.wording import telling_name

_LONGEST_INLINE = 50  # A longer expression gets a variable of its own.


class Module(NamedTuple):
    """What all the functions of one module share."""

    primitives: Primitives
    exact: bool
    vectorised: Collection[str]  # The host functions whose vectorisable variants are called.
    routines: Mapping[Callee, str]  # The name of each.
    tape_faults: TapeFaults
    reserved: Sequence[str]  # The names that no variable may have.
    defensive: bool  # See Note [Defensive kernels].


class Body:
    def __init__(
        self, module: Module, function: Function, names: list[str], written: Mapping[int, int], callee: Callee | None
    ) -> None:
        """`callee` is the routine whose body the function is, or None for the kernel. `written` is as for `lower`."""
        build, self.module, self.is_routine = Builder(module.primitives), module, callee is not None
        schedule = self.schedule = Schedule(Copier(build).function(function).result)
        for region in schedule.regions:
            limits.check_nesting(region.loop_depth, region.depth, region.position)
        parameters, texts = build.parameters(function.parameters), Texts(module.reserved)
        self.results = [leaf for leaf in build.leaves(schedule.result) if leaf.type is not EFFECT]
        self.written = {parameters[index]: place for index, place in written.items()}

        finals = {parameter: self.results[place] for parameter, place in self.written.items()}
        self.ownership = Ownership(schedule, finals, [parameters[index] for index in (owned(callee) if callee else ())])
        self.texts, self.scratch = texts, Scratch(schedule, texts)
        self.ranges = (DefensiveRanges if module.defensive else Ranges)(schedule, build, texts)
        # A routine's failure must have the type of its success, or Numba cannot type a recursion.
        nothing = python.tuple_display([python.placeholder(node.type) for node in self.results])
        self.checks = Checks(self.ranges, nothing if self.is_routine else "None", not (written or module.routines))
        self.counts = counts(schedule) if module.exact else set()
        sums = reorderable_additions(schedule)
        self.additions = {node: k for node, k in sums.items() if node in self.counts or not module.exact}
        self.recurrences = Recurrences(schedule, self.additions, schedule.regions)

        self.tapes = [] if self.is_routine else self.scratch.lasting_tapes(self.results)
        texts |= {p: Text(texts.fresh(name)) for p, name in zip(parameters, names, strict=True) if p.type is not EFFECT}
        self._prologue: list[str] = []
        self._signature = [*map(str, texts.values()), "fault", *(texts.variable(tape, "tape") for tape in self.tapes)]

    def take_either_dtype(self, places: Collection[int]) -> None:
        """Let some parameters be arrays of float32 or of doubles. Each is converted if it is not as it is stored."""
        for node in (node for node in self.schedule.nodes if node.op == "parameter" and node.place.parameter in places):
            self._prologue.append(f"{self.texts[node]} = np.asarray({self.texts[node]}, {python.dtype_of(node.type)})")

    def definition(self, name: str) -> str:
        # Python never calls a routine, so Numba need not build the wrappers for that.
        flags = "no_cpython_wrapper=True, no_cfunc_wrapper=True" if self.is_routine else "nogil=True"
        # Unless it is told, Numba takes `fastmath` from the first caller, and would then drop the tests for NaN.
        decorator = f'@numba.njit(error_model="numpy", fastmath=False, {flags})'
        header = decorator, f"def {name}({', '.join(self._signature)}):"
        # A way out that does not recurse tells Numba the type of a routine's result.
        lines = [*(self.checks.failing_if("fault[0] >= 0", []) if self.is_routine else ()), *self.block(TOP)]
        results = [*(self._result(node, place) for place, node in enumerate(self.results)), *self.texts.of(self.tapes)]
        return "\n".join([*header, *indented([*self._prologue, *lines, f"return {python.tuple_display(results)}"]), ""])

    def _result(self, node: Node, place: int) -> Text:
        """A result is copied if it would share memory with an argument or another result, unless it is written back."""
        if self.written.get(node) == place or (node.op != "parameter" and place in self.written.values()):
            return self.texts[node]
        is_shared = isinstance(node.type, Buffer) and (not self.ownership.owns(node) or self.results.count(node) > 1)
        return Text(f"{self.texts[node]}.copy()") if is_shared else self.texts[node]

    def block(self, region: Region) -> Lines:
        passed = set(self.ranges.passed)
        for item in self.schedule.blocks[region]:
            if isinstance(item, Region):
                yield from self.region(item)
            elif item.op == "require":
                yield from self.checks.check(item)
            elif item.op == "foreign":
                yield from self.foreign_call(item)
            elif item.op == "call":
                yield from self.call(item)
            elif item.op in UPDATES:
                yield from self.update(item)
            elif item in self.scratch.reuses:
                yield from self.scratch.reuse(item)
            elif item.op in ALLOCATIONS and item not in self.tapes:
                yield f"{self.texts.variable(item, 'array')} = {python.allocation(item, self.texts)}"
            elif item.type in NUMBERS and item.op not in ("parameter", "field"):
                yield from self.number(item)
        self.ranges.passed = passed

    # ---- Numbers

    def number(self, node: Node) -> Lines:
        product = None if self.module.exact else zero_safe_product(node)
        if product and self.recurrences.is_serial(self.schedule.home[node]):
            # In a serial loop a predicted branch costs less than the two comparisons of a product that absorbs NaN.
            name = self.texts.variable(node)
            yield from (f"{name} = {self.texts[product]}", f"if seldom({name} != {name}):")
            yield f"    {name} = {python.call('select', self.texts[node.args[0]], '0.0', name)}"
            return
        text = self.texts[node] = self.expression(node)
        if node.is_constant or node.op == "trusted" or node in self.ranges.assumed.unchanged:
            return
        uses = [use for use in self.schedule.uses[node] if use[0] not in self.ranges.assumed.settled]
        may_wait = len(uses) == 1 and uses[0][1] is self.schedule.home[node] and not node.name
        may_wait &= text.binding != python.CONDITIONAL  # Numba cannot read a branch within a long tuple or call.
        if carry := self._replaced_by(node):
            self.texts[node] = self.texts[carry]
            yield f"{self.texts[carry]} = {text}"
        elif uses and (not may_wait or self.schedule.reads_changing(node) or len(text.code) > _LONGEST_INLINE):
            yield f"{self.texts.variable(node, telling_name(node))} = {text}"

    def _replaced_by(self, node: Node) -> Node | None:
        """The state of a loop, such as a running total, if this is its next value and nothing else reads it."""
        carries = (arg for arg in node.args if arg.op == "carry" and arg.slot.next is node)
        is_home = self.schedule.home[node] is node.scope
        return next((x for x in carries if is_home and x.scope is node.scope and len(self.schedule.uses[x]) == 1), None)

    def expression(self, node: Node) -> Text:
        if node.is_constant:
            return python.constant(node.value)
        args = [self.texts[arg] for arg in node.args if arg.op != "site"]
        if node in self.ranges.assumed.unchanged:
            return args[0]
        if node in self.additions:
            total, term = args[self.additions[node]], args[1 - self.additions[node]]
            return python.call("accumulate", total, term if node.op == "add" else python.negated(term))
        if node.op == "select" and node.args[0] in self.recurrences.new_extremes:
            args[0] = python.call("seldom", args[0])
        if node.op == "dim":
            return Text(f"{args[0]}.shape[{args[1]}]")
        if node.op == "load":
            element, guard = self.ranges.element(node, args[0].code)
            zero = python.placeholder(node.type)
            element = f"np.float64({element})" if python.is_single(node.args[0].type) else element
            return Text(f"{element} if {guard} else {zero}", python.CONDITIONAL) if guard else Text(element)
        return self.ranges.operation(node, args, self.module.vectorised)

    # ---- Arrays

    def update(self, node: Node) -> Lines:
        source, operand = node.args[0], self.texts[node.args[1]]
        if self.ownership.may_take(source, node, self.schedule.home[node]):
            self.texts[node] = self.texts[source]
        else:
            yield f"{self.texts.variable(node, source.name)} = {self.texts[source]}.copy()"
        buffer = self.texts[node].code
        if node.op == "fill":
            yield from self.routine_call(node, node.operation) if node.operation else ()
        elif node.op == "reserve":
            yield f"if len({buffer}) < {operand}:"
            yield f"    {buffer} = {'renewed' if source.op == 'tape' else 'grown'}({buffer}, {operand})"
            site = self.module.tape_faults.get(node.position, self.module.tape_faults[None])
            yield from indented(self.checks.failing_if(f"len({buffer}) < {operand}", [str(site)]))
        else:
            element, guard = self.ranges.element(node, buffer)
            statement = f"{element} {'=' if node.op == 'store' else '+='} {operand}"
            yield from (f"if {guard}:", f"    {statement}") if guard else (statement,)

    # ---- Calls

    def routine_call(self, fill: Node, operation: ArrayOperation) -> Lines:
        """See Note [Array operations are total]."""
        assert operation.routine
        _, fits, *others = fill.args
        arguments = self.texts.of([fill, *others])
        given = list(arguments)
        for place, rank in reversed(operation.routine.views):  # The lengths of those shapes come last.
            given[place] = Text(f"np.ascontiguousarray({given[place]}).reshape({python.tuple_display(given[-rank:])})")
            del given[-rank:]
        call = [python.call(operation.routine.name.rpartition(".")[2], *given).code]
        if operation.routine.python:
            call = list(python_routine_call(operation.routine.python, [fill, *others], self.texts, self.checks))
        if fits.is_constant and fits.data:
            yield from call
        else:
            yield from (f"if {self.texts[fits]}:", *indented(call), "else:")
            yield from (f"    {result}.fill(0.0)" for result in arguments[: len(operation.results)])

    def plainly_typed(self, argument: Node) -> Text:
        """Hide the value of a constant argument, since Numba would compile the callee again for each value."""
        text = self.texts[argument]
        return python.call("int" if argument.type is INT else "bool", text) if argument.type in (INT, BOOL) else text

    def call(self, node: Node) -> Lines:
        fields = {field.index: field for field in self.schedule.users(node)}
        if isinstance(callee := callee_of(node), Extern):
            yield from extern_call(node, callee, fields, self.texts, self.checks)
            return
        home, handed = self.schedule.home[node], owned(callee)
        taken = {arg for index, arg in enumerate(node.args) if index not in handed}
        args = [
            self.handed_over(arg, node, home, taken) if index in handed else self.plainly_typed(arg)
            for index, arg in enumerate(node.args)
            if arg.type is not EFFECT
        ]
        results = [(index, type) for index, type in enumerate(signature(callee)[1]) if type is not EFFECT]
        targets = "".join(f"{self.texts.variable(fields[index]) if index in fields else '_'}, " for index, _ in results)
        call = python.call(self.module.routines[callee], *args, "fault")
        yield f"({targets.rstrip()}) = {call}" if targets else call.code
        yield from self.checks.failing_if("fault[0] >= 0", [])

    def foreign_call(self, node: Node) -> Lines:
        address, *numbers = self.texts.of(node.args[1:])
        call = python.call("call_address", address, python.tuple_display(numbers), "fault")
        yield f"{self.texts.variable(node)} = {call}"
        yield from self.checks.failing_if("fault[0] >= 0", [])

    # ---- Regions

    def region(self, region: Region) -> Lines:
        slots = [slot for slot in self.schedule.slots[region] if slot.carry.type is not EFFECT]
        taken: set[Node] = set()
        for slot in slots:
            yield from self.enter(slot, taken)
        if not region.is_loop:
            yield f"if {self.texts[region.control]}:"
            yield from indented(self.iteration(region, slots))
        else:
            yield from self.whole_loop(region, slots)

    def whole_loop(self, region: Region, slots: Sequence[Slot]) -> Lines:
        """A loop with what it needs ahead of it, in two versions if a test can spare one of them its guards."""
        yield from self.scratch.set_aside(self.scratch.ahead_of[region])
        if region in self.schedule.counters:
            self.texts.variable(self.schedule.counters[region], "i")
        assumptions = self.ranges.assumptions(region)
        if not region.control.is_constant and not self.ranges.prover.is_small(region.control):
            # A failed check may be all that ends a long loop, so only a short one can put it off.
            assumptions.is_short = bool(self.checks.postponable(region, assumptions))
        if not assumptions:
            yield from self.loop(region, slots)
            return
        yield f"if {self.ranges.test(region, assumptions)}:"
        self.ranges.assumed = assumptions
        yield from indented(self.loop(region, slots))
        self.ranges.assumed = Assumptions()
        yield "else:"
        yield from indented(self.loop(region, slots))

    def enter(self, slot: Slot, taken: set[Node]) -> Lines:
        """Give a slot its variable. It takes over that of its initial value if nothing else needs it."""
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
            yield f"{self.texts.variable(slot.carry)} = {text}"
        self.texts[slot.out] = self.texts[slot.carry]

    def handed_over(self, buffer: Node, user: Item | None, region: Region, taken: set[Node]) -> Text:
        """A buffer for a user that will overwrite it. It is copied if it is still needed, or is already `taken`."""
        if buffer in taken or not self.ownership.may_take(buffer, user, region):
            return Text(f"{self.texts[buffer]}.copy()")
        taken.add(buffer)
        return self.texts[buffer]

    def header(self, loop: Region, counter: str) -> str:
        limit = self.texts[loop.control]
        if loop.kind is Kind.DESCENDING:
            return f"for {counter} in range({python.infix(limit, '-', Text('1'))}, -1, -1):"
        is_endless = counter == "_" and loop.control.is_constant and loop.control.index == LARGEST_INT
        return "while True:" if is_endless else f"for {counter} in range({limit}):"

    def loop(self, loop: Region, slots: Sequence[Slot]) -> Lines:
        counter = self.schedule.counters.get(loop)
        header, assumed = self.header(loop, self.texts[counter].code if counter else "_"), self.ranges.assumed
        checks = self.checks.postponable(loop, assumed)
        if checks and (assumed.is_short or self.ranges.prover.is_small(loop.control)):
            yield from self.checks.postponing(checks, header, self.iteration(loop, slots))
        else:
            yield from (header, *indented(self.iteration(loop, slots)))

    def iteration(self, region: Region, slots: Sequence[Slot]) -> Lines:
        """The body of a loop or a branch, and then the assignments of its slots."""
        yield from self.block(region)
        if region.proceed:
            done = self.texts.fresh("done")
            yield f"{done} = {python.opposite(self.texts[region.proceed])}"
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
