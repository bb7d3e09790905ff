"""Printing a program's terms as text, in the order of its schedule.

Users see this text in `.inspect().term`. It is also part of the key of the kernel cache, so it must show everything
that decides a program's meaning.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.callees import Bundle, CallDerivative, Callee, Derivative, Extern, callee_of
from satgrad.terms.names import Names
from satgrad.terms.program import TOP, Function, Kind, Node, Region
from satgrad.terms.types import SITE


def show(function: Function, bodies: Mapping[Callee, Function] | None = None) -> str:
    """The function and all that it calls, or the given bodies of those. Equal texts mean equal programs."""
    callees = _Callees(bodies or {})
    callees.name(function)
    # The list grows as the calls in it are printed.
    return "\n\n".join("\n".join(_Printer(each, callees).lines()) for each in callees.functions) + "\n"


class _Callees:
    def __init__(self, bodies: Mapping[Callee, Function]) -> None:
        self.bodies = bodies
        self.functions: list[Function] = []
        self._names: dict[Function, str] = {}
        self._fresh = Names().fresh

    def name(self, callee: Callee | None) -> str:
        match callee := self.bodies.get(callee, callee) if callee else None:
            case None:
                return "none"
            case Derivative(function, reverse, active, transposes):
                kind = ("trusting_" * callee.trusts_calls + "transpose") if transposes else "vjp" if reverse else "jvp"
                kind = "grad" if callee.at_once else kind
                return f"{kind}[{self.name(function)}, by={[(place.parameter, *place.path) for place in active]}]"
            case CallDerivative(function, reverse):
                indices = f"by={callee.active}, of={callee.seeded}, onto={callee.accumulated}"
                return f"{'pullback' if reverse else 'jvp'}[{self.name(function)}, {indices}]"
            case Extern():
                return f"{callee.name}[{', '.join(map(str, callee.results))}]"
            case Bundle():
                witnesses = (f"({w[:3]}, {self.name(w.jvp)}, {self.name(w.vjp)})" for w in callee.witnesses)
                traits = f"opaque={callee.is_opaque}, closed={callee.is_closed}, linear={callee.linear_in}"
                return f"bundle[{self.name(callee.original)}, {', '.join(witnesses)}, {traits}]"
        if callee not in self._names:
            self._names[callee] = self._fresh(callee.name)
            self.functions.append(callee)
        return self._names[callee]


class _Printer:
    def __init__(self, function: Function, callees: _Callees) -> None:
        self.function, self.callees = function, callees
        self.schedule = Schedule(function.result)
        self.fresh = Names(("inf", "nan")).fresh  # Constants are printed so.
        self.names: dict[Node, str] = {}

    def name(self, node: Node) -> str:
        if node.is_constant:
            return repr(node.data)
        if node not in self.names:
            self.names[node] = self.fresh(node.name or ("i" if node.op == "counter" else None))
        return self.names[node]

    def lines(self) -> Iterator[str]:
        parameters = ", ".join(map(str, self.function.parameters))
        yield f"function {self.callees.name(self.function)}({parameters}):"
        yield from self.block(TOP)
        yield f"  return {self.name(self.function.result)}"

    def block(self, region: Region) -> Iterator[str]:
        for item in self.schedule.blocks[region]:
            if isinstance(item, Region):
                yield from (f"  {line}" for line in self.region(item))
            elif not item.is_constant and item.type is not SITE:
                yield f"  {self.name(item)} = {self.definition(item)}"

    def definition(self, node: Node) -> str:
        args = ", ".join(self.name(arg) for arg in node.args if arg.type is not SITE)
        match node.op:
            case "parameter":
                return f"parameter {'.'.join(map(str, (node.place.parameter, *node.place.path)))}: {node.type}"
            case "tuple":
                return f"({args})"
            case "field":
                return f"{args}.{node.data}"
            case "call":
                return f"call {self.callees.name(callee_of(node))}({args})"
            case "full" | "blank" | "tape" if node.args[0].data:
                return f"{node.op}({args}) of f32"
        return f"{node.op}({args})"

    def region(self, region: Region) -> Iterator[str]:
        slots, header = self.schedule.slots[region], f"provided {self.name(region.control)}"
        if region.kind is not Kind.PROVIDED:
            counter = self.name(self.schedule.counters[region]) if region in self.schedule.counters else "_"
            header = f"for {counter} {region.kind.value} below {self.name(region.control)}"
        entering = ", ".join(f"{self.name(slot.carry)} = {self.name(slot.initial)}" for slot in slots)
        yield f"{', '.join(self.name(slot.out) for slot in slots)} = {header} with {entering}:"
        yield from self.block(region)
        proceed = f" while {self.name(region.proceed)}" if region.proceed else ""
        yield f"  next {', '.join(self.name(slot.next) for slot in slots)}{proceed}"
