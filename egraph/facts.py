"""Describing a program to the rules, as facts about numbered nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from satgrad.rules.compiler import is_plain
from satgrad.rules.ruleset import Engine
from satgrad.terms.builder import Builder
from satgrad.terms.operations import CORE
from satgrad.terms.program import TOP, Function, Kind, Node, Region
from satgrad.terms.schedule import Schedule
from satgrad.terms.shapes import shape_of, shape_origins
from satgrad.terms.tapes import count_trips
from satgrad.terms.types import NUMBERS, REAL, Buffer, Product, Type, is_real

Row = tuple[int | float | str, ...]
_KINDS = {Kind.ASCENDING: "ascends", Kind.DESCENDING: "descends", Kind.PROVIDED: "branches"}


class Facts:
    """The facts of `terms.rules` and `split.rules`."""

    def __init__(self, function: Function, engine: Engine) -> None:
        self.function, self.engine = function, engine
        self.schedule = Schedule(function.result)
        self.nodes: list[Node | None] = [None]  # By number; subscripts have numbers too.
        self.numbers: dict[Node, int] = {}
        self.regions = [TOP, *self.schedule.regions]
        self.region_numbers = {region: number for number, region in enumerate(self.regions)}
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._types: dict[Type, int] = {}
        self._subscripts: dict[tuple[Node, ...], int] = {}

        for node in self.schedule.nodes:
            self.number(node)
        for node in self.schedule.nodes:
            self.describe(node)
        for region in self.schedule.regions:
            self.add(_KINDS[region.kind], region, region.control)
            if region.proceed:
                self.add("continues_while", region, region.proceed)
        self.add("result", function.result)
        self.add("typed", function.result, self._type(function.result.type))

    def take(self) -> dict[str, list[Row]]:
        """The facts stated since the last call."""
        rows, self._rows = self._rows, defaultdict(list)
        return rows

    def add(self, relation: str, *row: Node | Region | int | float | str) -> None:
        self._rows[relation].append(
            tuple(
                self.numbers[x] if isinstance(x, Node) else self.region_numbers[x] if isinstance(x, Region) else x
                for x in row
            )
        )

    def number(self, node: Node | None) -> int:
        self.nodes.append(node)
        if node:
            self.numbers.setdefault(node, len(self.nodes) - 1)
        return len(self.nodes) - 1

    def describe(self, node: Node) -> None:
        match node.op:
            case "const" if node.type is REAL and is_plain(node.data):
                self.add("constant", node, node.data)
            case "const":
                self.add("Def0", node, repr(node.data))
            case "parameter":
                self.add("parameter", node)
                self.add("typed", node, self._type(node.type))
            case "counter":
                self.add("counts", node.scope, node)
            case "site":
                self.add("allocates", node.scope, node)
            case "carry":
                self.add("carries", node.scope, node, node.data.initial, node.data.next, node.data.out)
                self.add("typed", node, self._type(node.type))
            case "tuple":
                for index, item in enumerate(node.args):
                    self.add("element", node, index, item)
            case "field":
                self.add("field", node, node.args[0], node.data)
            case op if op in CORE and CORE[op].variadic:
                arity = CORE[op].arity
                self.add(f"Def{arity + 1}", node, op, *node.args[:arity], self.subscript(node.args[arity:]))
            case op if op != "out":
                self.add(f"Def{len(node.args)}", node, op, *node.args)

    def subscript(self, items: tuple[Node, ...]) -> int:
        if items not in self._subscripts:
            number = self._subscripts[items] = self.number(None)
            if items:
                self.add("Def2", number, "at", items[0], self.subscript(items[1:]))
            else:
                self.add("Def0", number, "end")
        return self._subscripts[items]

    def _type(self, type: Type) -> int:
        if type not in self._types:
            number = self._types[type] = len(self._types)
            if isinstance(type, Product):
                for index, item in enumerate(type.items):
                    self.add("component", number, index, self._type(item))
            else:
                self.add("leaf", number)
        return self._types[type]


class DerivativeFacts(Facts):
    """Also those of `activity.rules` and the two modes, for a function whose tuples have been split."""

    def __init__(self, function: Function, engine: Engine, chosen: Iterable[Node], results: Iterable[Node]) -> None:
        super().__init__(function, engine)
        self.build = Builder(engine.primitives)
        self.origins = shape_origins(self.schedule.nodes)
        self.reals = [node for node in self.schedule.nodes if is_real(node.type)]
        for node in self.schedule.nodes:
            self._locate(node, self.schedule.home[node])
        for node in self.reals:
            self.add("real_valued", node)
            self._classify(self.numbers[node], node)
            for index, operand in enumerate(node.args):
                if is_real(operand.type):
                    self.add("operand", node, index, operand)
                    if self._is_sensitive(node, index):
                        self.add("sensitive", node, index)
        for node in chosen:
            self.add("varied", node)
        for node in results:
            self.add("useful", node)

    def _locate(self, node: Node, home: Region) -> None:
        self.add("home", node, home)
        if node.type in NUMBERS:
            self.add("scalar", node)
        elif isinstance(node.type, Buffer) and node not in self.schedule.consumers:
            self.add("intact", node)

    def _include(self, *nodes: Node) -> None:
        """Describe terms that the program itself has no use for."""
        new = [node for node in dict.fromkeys(nodes) if node not in self.numbers]
        for node in new:
            self._include(*node.args)
            self.number(node)
        for node in new:
            self.describe(node)
            self._locate(node, node.scope)

    def _classify(self, number: int, node: Node) -> None:
        if isinstance(node.type, Buffer):
            shape = shape_of(self.origins[node], self.build)
            self._include(*shape)
            self.add("extent", number, self.subscript(shape))
        else:
            self.add("scalar", number)
            if _is_pointwise(node):
                self.add("pointwise", number)

    def _is_sensitive(self, node: Node, index: int) -> bool:
        return not (_is_pointwise(node) and self.engine.is_flat(node.op, index))

    def _active_operands(self, node: Node, active: Collection[Node]) -> list[int]:
        if node not in active:
            return []
        return [k for k, operand in enumerate(node.args) if operand in active and self._is_sensitive(node, k)]

    def state_operands(self, active: Collection[Node]) -> None:
        """What forward mode needs, once activity is known."""
        for node in self.reals:
            if node not in active:
                self.add("inactive", node)
            elif _is_pointwise(node):
                self.add("arity", node, len(node.args))
                moving = self._active_operands(node, active)
                for index, operand in enumerate(node.args):
                    if index in moving:
                        self.add("moves_with", node, index, operand)
                    else:
                        self.add("ignores", node, index)

    def number_uses(self, active: Collection[Node], chosen: Iterable[Node], results: Sequence[Node]) -> None:
        """What reverse mode needs: every active use, numbered last first."""
        uses: dict[int, list[tuple[str, tuple[Node | Region | int, ...]]]] = {
            self.numbers[node]: [] for node in (*active, *chosen)
        }
        stand_ins: dict[tuple[Node, Region], int] = {}

        def within(node: Node, region: Region) -> int:
            if region is self.schedule.home[node]:
                return self.numbers[node]
            if (node, region) not in stand_ins:
                number = stand_ins[node, region] = self.number(node)
                self._classify(number, node)
                uses[number] = []
                uses[within(node, region.parent)].append(("captured", (number, region)))
            return stand_ins[node, region]

        def use(node: Node, region: Region, role: str, *details: Node | int) -> None:
            if node in active:
                uses[within(node, region)].append((role, details))

        def walk(region: Region) -> None:
            for item in self.schedule.blocks[region]:
                if isinstance(item, Node):
                    for index in self._active_operands(item, active):
                        use(item.args[index], region, "read_by", item, index)
                    continue
                slots = [slot for slot in self.schedule.slots[item] if slot.carry in active]
                for slot in slots:
                    use(slot.initial, region, "starts", slot.carry)
                    uses.setdefault(self.numbers[slot.out], [])
                walk(item)
                for slot in slots:
                    use(slot.next, item, "follows", slot.carry)

        walk(TOP)
        for index, node in enumerate(results):
            use(node, TOP, "returned", index)
        for number, listed in uses.items():
            self.add("uses", number, len(listed))
            for rank, (role, details) in enumerate(reversed(listed)):
                self.add(role, number, rank, *details)
        for region in self.schedule.regions:
            if region.proceed:
                self._count_trips(region)
            else:
                self.add("runs_to_end", region)

    def _count_trips(self, loop: Region) -> None:
        slot = count_trips(loop, self.build).data
        self._include(slot.initial, slot.next)
        self._include(slot.carry, slot.out)
        self.add("trips", loop, slot.out)


def _is_pointwise(node: Node) -> bool:
    return node.type is REAL and bool(node.args) and node.op not in ("load", "real")
