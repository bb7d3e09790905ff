"""Building a program from the members that extraction chose.

In the e-graph a loop is only a name, with markers for its control and for each slot's initial and next values. Here
those become regions and slots again. Each term gets the name and the source line of the node that it came from, so that
generated code and errors speak of the user's program. A `taped` member becomes a request to `passes.ad.saved_values`.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from satgrad.egraph.extraction.extractor import Extraction
from satgrad.egraph.extraction.snapshot import TOP_SCOPE, Call, Constant, Member, OfSlot, Output, Scope, SlotName
from satgrad.passes.ad.saved_values import SavedValues
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, signature
from satgrad.terms.nests import thread
from satgrad.terms.program import TOP, Function, Kind, Node, Region, Slot
from satgrad.terms.support.errors import InternalError
from satgrad.terms.types import Buffer, Product
from satgrad.terms.wording import name_of, stem_of

T = TypeVar("T")
# Terms may be too deep for recursion. So a step yields each class that it needs, and `_drive` sends it that term.
Step = Generator[int, Any, T]


class Readback:
    def __init__(self, extraction: Extraction, build: Builder, parameter: Callable[[SlotName], Node]) -> None:
        self.extraction, self.snapshot = extraction, extraction.snapshot
        self.build, self.parameter = build, parameter
        self.late_effects: list[Node] = []
        self.terms: dict[int, Any] = {}
        self._regions: dict[Scope, Region] = {TOP_SCOPE: TOP}
        self._slots: dict[tuple[Scope, SlotName], Slot] = {}
        self._unfinished: list[tuple[Scope, SlotName]] = []
        self.saved_values = SavedValues(build)

        # The source's own terms go first, so that they keep their order.
        for number in range(len(self.snapshot.facts.nodes)):
            if extraction.references[value := self.snapshot.named("value", number)]:
                self.term(value)
        self.roots: list[Node] = [self.term(root) for root in extraction.roots]
        while self._unfinished:
            self._drive(self._finish(*self._unfinished.pop()))
        for scope, reverse in self._regions.items():
            if scope.is_reversed and Scope(scope.region) in self._regions:
                self.saved_values.reverse_of[self._regions[Scope(scope.region)]] = reverse

    @property
    def fused_sources(self) -> set[Region]:
        """The regions of the source that were fused with their reverse regions."""
        return {scope.region for scope, region in self._regions.items() if region in self.saved_values.fused}

    def term(self, number: int) -> Any:
        return self.terms[number] if number in self.terms else self._drive(self._class(number))

    def _drive(self, step: Step[Any]) -> Any:
        stack, answer = [step], None
        while stack:
            try:
                wanted = stack[-1].send(answer)
            except StopIteration as finished:
                stack.pop()
                answer = finished.value
                continue
            answer = self.terms.get(wanted)
            if answer is None:
                stack.append(self._class(wanted))
                if len(stack) > 2 * len(self.extraction.chosen) + 2:
                    raise InternalError("the extracted terms depend on each other in a cycle")
        return answer

    def _class(self, number: int) -> Step[Any]:
        member, args = self.extraction.chosen[number], list[Any]()
        for arg in member.args:
            term = yield arg
            args.extend(term if isinstance(term, list) else [term])  # A subscript spreads out.
        origin, name = self._origin(number)
        position = self.build.position = origin.position if origin else None
        term = yield from self._member(member, args)
        if isinstance(term, Node) and term.op not in ("const", "zero"):
            term.name = term.name or name
            term.position = term.position or position
        self.terms[number] = term
        return term

    def _origin(self, number: int) -> tuple[Node | None, str | None]:
        """The source node that a class comes from, and a name for it."""
        found: Node | None = None
        for marker in sorted(self.snapshot.markers.get(number, ()), key=lambda marker: marker.name != "value"):
            source = self.snapshot.source(marker)
            if isinstance(source, Node):
                found = found or source
                if name := _derived_name(marker.name, source):
                    return found, name
        return found, None

    def _member(self, member: Member, args: list[Any]) -> Step[Any]:
        build, scope = self.build, member.scope or TOP_SCOPE
        match member:
            case Constant(value=value):
                return build.constant(value)
            case OfSlot(op="parameter", slot=name):
                return self.parameter(name)
            case Member(op="at" | "end"):
                return args
            case Member(op="ascending" | "descending" | "provided"):
                return Kind(member.op), args[0]
            case Call(callee=callee):
                return self._call(callee, args)
            case Output(index=index):
                return build.field(args[0], index)
            case Member(op="counter"):
                return build.counter((yield from self._region(scope)))
            case OfSlot(op="site", slot=name):
                source = self.snapshot.facts.nodes[name.number]  # A site of the program, or the array of a derivative.
                is_single = source and (source.data if source.op == "site" else source in self.snapshot.facts.singles)
                return build.site((yield from self._region(scope)), bool(is_single))
            case OfSlot(op="carry", owner=owner, slot=name):
                return (yield from self._slot(owner, name)).carry
            case OfSlot(op="out", owner=owner, slot=name):
                return (yield from self._finish(owner, name)).out
            case Member(op="taped"):
                return (yield from self._saved_value(scope, args[0]))
        return build(member.op, *args)

    def _call(self, callee: Callee, args: list[Node]) -> Node:
        call = self.build.node("call", tuple(args), Product(signature(callee)[1]), callee)
        if args and args[0].op == "pinned" and isinstance(callee, Function):
            # A user's pullback keeps its checks, such as that of its result's shape.
            checks = self.build.field(call, 0)
            self.late_effects.append(
                thread(call.scope, self.build.constant(None), lambda e: self.build("join", e, checks))
            )
        return call

    def _region(self, scope: Scope) -> Step[Region]:
        if scope not in self._regions:
            parent = yield from self._region(scope.parent)
            kind, control = yield self.snapshot.named("control", scope)
            self._regions.setdefault(scope, parent.child(kind, control, scope.region.position))
        return self._regions[scope]

    def _exit(self, scope: Scope) -> Step[None]:
        if scope.region.proceed and not scope.is_reversed:
            self._regions[scope].proceed = yield self.snapshot.named("proceed", scope)

    def _slot(self, scope: Scope, name: SlotName) -> Step[Slot]:
        region = yield from self._region(scope)
        initial = yield self.snapshot.named("initial", scope, name)
        if (scope, name) not in self._slots:
            self._slots[scope, name] = Slot(region, initial, _slot_name(name, self.snapshot.facts.nodes[name.number]))
            self._unfinished.append((scope, name))
        return self._slots[scope, name]

    def _finish(self, scope: Scope, name: SlotName) -> Step[Slot]:
        slot = yield from self._slot(scope, name)
        slot.next = yield self.snapshot.named("next", scope, name)
        yield from self._exit(scope)
        return slot

    def _saved_value(self, scope: Scope, value: Node) -> Step[Node]:
        for source in scope.region.outwards():
            forward = yield from self._region(Scope(source))
            self.saved_values.reverse_of[forward] = yield from self._region(Scope(source, True))
            yield from self._exit(Scope(source))
        if scope.region.loop_depth:
            value.name = value.name or stem_of(value)  # The tape is named after it.
        return self.saved_values.saved(self._regions[Scope(scope.region)], value)


def _slot_name(slot: SlotName, source: Node | None) -> str | None:
    if source is None or slot.role == "own":
        return source and (name_of(source) if isinstance(source.type, Buffer) else source.name) or None
    stem = stem_of(source)
    return stem and f"d_{stem}"


def _derived_name(marker: str, source: Node) -> str | None:
    """The name for a term that a marker derives from a node. An unnamed number gets none, so that it stays inline."""
    is_array = isinstance(source.type, Buffer)
    name = name_of(source) if is_array else source.name
    if marker in ("adjoint", "tangent") or (marker == "gathered" and is_array):
        return name and f"d_{name}"
    return source.name if marker in ("value", "saved") else None
