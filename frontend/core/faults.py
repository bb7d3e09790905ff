"""Run-time errors: the checks that stand for Python's exceptions, and their way to a handler.

A `Fault` describes one exception that a kernel may raise. Outside any `try`, its check becomes a `require` term, which
ends the kernel. Inside one, the check must leave the program running; `python/handlers.py` then picks the handler.

Note [Pending faults]. While a handler for its class is open, a failed check does not raise. It puts
its code and the numbers of its message in the `pending` variable. Every term is total, so the rest of
the statement may go on with whatever values it has, as long as its writes, checks, calls and loops
are left out. The statements after it are skipped as they are after a `return`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from satgrad.frontend.core.context import Context, Lessons, Relearn
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.heap import EFFECTS, Heap
from satgrad.frontend.core.values import Cell, Scalar, leaves, node_of, tuple_of
from satgrad.terms.builder import Operand
from satgrad.terms.program import TOP, Node, Region, Slot
from satgrad.terms.support.errors import Blank, Fault, UnsupportedError
from satgrad.terms.types import BOOL, REAL

_MOST_PENDING_NUMBERS = 6
ALWAYS_FAILS = "this operation always fails, inside a `try`", "test the types with `if`"
MOVE_THE_TRY = "move the `try` into the function that is differentiated"


class Unreachable(Exception):
    """The path being traced always raises."""


class Thrown(Exception):
    """The path being traced always has a pending fault. Unlike an unreachable one, it goes on at a handler."""


class Unfinished(Fault):
    """Ends a path that the trace could not follow. Unlike a check of the program's, it does not bound its domain."""


@dataclass(frozen=True)
class Trap(Unfinished):
    """A refusal on a path that may never be taken. If it is, the call around it is left to Python, if that can be."""

    refusal: UnsupportedError = field(kw_only=True, compare=False)
    call: Hashable = field(kw_only=True)  # The key of that call, if there is one.
    lessons: Lessons = field(kw_only=True, compare=False)

    def build(self, numbers: Sequence[float]) -> BaseException:
        if not self.call or self.call in self.lessons.begun:
            return self.refusal.together_with(())
        self.lessons.left[self.call] = self.refusal
        return Relearn(self.position)


class Faults(Heap):
    """The layer of the tracer that emits checks, and knows which handlers are open."""

    def __init__(self, context: Context, out_of_reach: tuple[type[BaseException], ...]) -> None:
        super().__init__(context)
        self.pending: Cell | None = None  # See Note [Pending faults].
        self.handlers: tuple[type[BaseException], ...] = ()  # The classes that are caught here.
        self.noted: dict[Fault, None] = {}  # What may have become pending within the innermost `try`.
        self.out_of_reach = out_of_reach  # The handlers around a call that cannot give back a fault, such as `grad`.
        self._is_in_region = False  # Whether this is inside a `Tracer.region`, which a fault cannot leave early.

    def require(self, condition: Operand, exception: type[BaseException], *message: str | Node) -> None:
        """Raise at run time unless the condition holds. Terms in the message are printed by value."""
        self.check(self.scalar(condition).node, *self._fault_with(exception, message))

    def limit(self, condition: Operand, exception: type[BaseException], *message: str | Node) -> None:
        """A check that Python does not have, and that no handler may therefore catch."""
        self._raise_unless(self.scalar(condition).node, *self._fault_with(exception, message))

    def _fault_with(self, exception: type[BaseException], message: Sequence[str | Node]) -> tuple[Fault, list[Node]]:
        pieces = tuple(Blank(PYTHON_TYPES[part.type]) if isinstance(part, Node) else part for part in message)
        return Fault(exception, (pieces,), self.build.position), [part for part in message if isinstance(part, Node)]

    def refuse_unless(self, condition: Node, cause: str, remedy: str) -> None:
        """A refusal that is raised at run time, because only then can the condition be tested."""
        position = self.build.position
        self._raise_unless(condition, Fault(UnsupportedError, ((f"{position}: {cause}",), (remedy,)), position), ())

    def may_trap(self, refusal: UnsupportedError) -> bool:
        """Whether the point being traced may never be reached, so that a refusal can wait until it is."""
        is_in_doubt = self.layer.region is not TOP or self.observed.awaits_lessons
        return is_in_doubt and not self.context.is_strict and self.context.may_recover(refusal)

    def leave_unfinished(self, text: str) -> Exception:
        """For `raise tracer.leave_unfinished(...)`: the program is traced again before it gets here."""
        return self._ending_with(Unfinished(RuntimeError, ((text,),), self.build.position))

    def trap(self, refusal: UnsupportedError) -> Exception:
        """For `raise tracer.trap(...)`: a refusal that is raised only if the program gets here."""
        text, calls = ((f"{refusal.position}: {refusal.cause}",), (refusal.remedy,)), self.context.calls.leavable
        call, lessons = calls[-1].key if calls else None, self.context.lessons
        trap = Trap(UnsupportedError, text, refusal.position, refusal=refusal, call=call, lessons=lessons)
        return self._ending_with(trap)

    def _ending_with(self, fault: Fault) -> Exception:
        try:
            self._raise_unless(self.build.constant(False), fault, ())
        except (Unreachable, Thrown) as end:
            return end
        return Thrown() if self.handlers else Unreachable()

    def check(self, condition: Node, fault: Fault, numbers: Sequence[Node]) -> None:
        """Raise a fault unless the condition holds, or make it pending if a handler for it is open."""
        if condition.is_constant and condition.value:
            return
        if not issubclass(fault.exception, self.handlers):
            if issubclass(fault.exception, self.out_of_reach):
                cause = f"the `{fault.exception.__name__}` that this may raise would be caught outside a derivative"
                raise self.refuse(cause, MOVE_THE_TRY)
            return self._raise_unless(condition, fault, numbers)
        if len(numbers) > _MOST_PENDING_NUMBERS:
            fault, numbers = fault.without_numbers(), ()
        self.noted[fault] = None
        build, old = self.build, self.fault()
        fails = build("both", self.no_fault(), build("negate", condition))
        new = [build.constant(self.fault_code(fault)), *(build.convert(number, REAL) for number in numbers)]
        self._set_fault([*(build("select", fails, a, b) for a, b in zip(new, old, strict=False)), *old[len(new) :]])
        if condition.is_constant and not self._is_in_region:
            raise Thrown

    def _raise_unless(self, condition: Node, fault: Fault, numbers: Sequence[Node]) -> None:
        passes = self.build("either", condition, self.build("negate", self.no_fault()))
        if passes.is_constant and passes.value:
            return
        site = self.context.fault_number(fault)
        self.layer.versions[EFFECTS] = self.build("require", self.version(EFFECTS), passes, site, *numbers)
        if condition.is_constant and not self._is_in_region:
            raise Unreachable if passes.is_constant else Thrown

    def throw(self, exception: type[BaseException], *message: str | Node) -> Exception:
        """For `raise tracer.throw(...)`: Python would raise here, if it came here."""
        try:
            self.require(False, exception, *message)
        except (Unreachable, Thrown) as end:
            return end
        if self.handlers:
            return self.refuse(*ALWAYS_FAILS)
        return Unreachable()

    @property
    def all_handlers(self) -> tuple[type[BaseException], ...]:
        return tuple(dict.fromkeys((*self.handlers, *self.out_of_reach)))

    def fault(self) -> list[Node]:
        """The code of the pending fault, or 0, and then the numbers of its message."""
        assert self.pending
        return [node_of(leaf) for leaf in leaves(self.state.contents[self.pending])]

    def fault_code(self, fault: Fault) -> int:
        return self.context.fault_number(fault) + 1

    def _set_fault(self, nodes: Sequence[Node]) -> None:
        assert self.pending
        self.state.contents[self.pending] = tuple_of(map(Scalar, nodes))

    def clear_fault(self) -> None:
        if self.pending:
            self._set_fault([self.build.constant(0), *[self.build.zero(REAL)] * _MOST_PENDING_NUMBERS])

    @contextlib.contextmanager
    def fault_set_aside(self) -> Iterator[None]:
        """For a change of representation, which must be made even if a fault is pending."""
        pending = self.fault() if self.handlers else None
        self.clear_fault()
        yield
        if pending:
            self._set_fault(pending)

    @contextlib.contextmanager
    def _carrying_fault(self, region: Region) -> Iterator[None]:
        """Carry the pending fault through a simple region. It is the one variable that such a region changes."""
        if not self.handlers:
            yield
            return
        slots = [Slot(region, node, "fault") for node in self.fault()]
        self._set_fault([slot.carry for slot in slots])
        yield
        for slot, following in zip(slots, self.fault(), strict=True):
            slot.next = following
        self._set_fault([slot.initial if slot.next is slot.carry else slot.out for slot in slots])

    def no_fault(self) -> Node:
        """Whether no fault is pending."""
        return self.build("eq", self.fault()[0], 0) if self.handlers else self.build.constant(True)

    def _unless_failed(self, count: Node) -> Node:
        """A length or a count, or zero if a fault is pending, since the number may then be anything."""
        return self.build("select", self.no_fault(), count, self.build.constant(False if count.type is BOOL else 0))
