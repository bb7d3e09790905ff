"""Source positions, and the two kinds of error.

A `CompileError` refuses a program when it is compiled. A `Fault` describes an exception that Python would raise at run
time: a kernel gives only its number and some values, and the exception is built from those afterwards.
"""

from __future__ import annotations

import copy
import difflib
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Position:
    file: str
    line: int
    text: str = ""
    column: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")


class CompileError(Exception):
    """A refusal. Its text has the place, the source line, the cause, the calls that lead there and a remedy."""

    def __init__(
        self, cause: str, remedy: str, position: Position | None = None, callers: Sequence[Position] = ()
    ) -> None:
        """`callers` are the lines of those calls, the innermost first."""
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.position, self.callers = cause, remedy, position, callers
        self.others: Sequence[CompileError] = ()  # The function's further refusals.

    def together_with(self, others: Iterable[CompileError]) -> Self:
        """A copy that reports some further refusals too."""
        whole, seen = copy.copy(self), {(self.position, self.cause)}
        distinct = {(x.position, x.cause): x for x in (*self.others, *others)}
        whole.others = [x for key, x in distinct.items() if key not in seen]
        return whole

    def for_users(self) -> CompileError:
        """A copy to raise out of the compiler."""
        return copy.copy(self)

    def __str__(self) -> str:
        where = self.position
        lines = [f"{where}: {self.cause}" if where else self.cause]
        if where and where.text.strip():
            lines.append(f"    {where.text.strip()}")
        lines += (f"  called from {caller}: {caller.text.strip()}" for caller in self.callers)
        return "\n\n".join(["\n".join([*lines, f"  remedy: {self.remedy}"]), *map(str, self.others)])


class UnsupportedError(CompileError):
    """The program uses something that satgrad does not compile."""

    def for_users(self) -> CompileError:
        """Its subclasses only steer the tracer."""
        return UnsupportedError(self.cause, self.remedy, self.position, self.callers).together_with(self.others)


class NotDifferentiableError(CompileError):
    """No rule gives a derivative that is needed."""


class RuleError(CompileError):
    """A rule file is at fault."""


class LimitError(CompileError):
    """The program or the e-graph is larger than a stated limit."""


class InternalError(CompileError):
    """satgrad itself is at fault."""

    def __init__(self, cause: str, remedy: str = "", position: Position | None = None) -> None:
        remedy = "this is a fault in satgrad, not in your program. Please report it; `optimize=False` may avoid it"
        super().__init__(cause, remedy, position)


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """A remedy for a name that does not exist."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else otherwise


@dataclass(frozen=True)
class Blank:
    """A place in a message for a number that is known only at run time."""

    kind: type
    format: str = ""


@dataclass(frozen=True)
class Fault:
    """What to raise when a check fails."""

    exception: type[BaseException]
    arguments: tuple[tuple[Any, ...] | Blank, ...]  # Each a number, or the pieces of a text.
    position: Position | None
    causes: tuple[Fault | None, ...] = ()  # The one that `raise ... from` names, if any. Its numbers come last.

    @property
    def blank_count(self) -> int:
        pieces = (piece for x in self.arguments for piece in (x if isinstance(x, tuple) else (x,)))
        return sum(isinstance(piece, Blank) for piece in pieces) + sum(x.blank_count for x in self.causes if x)

    def without_numbers(self) -> Fault:
        arguments = (argument if isinstance(argument, tuple) else (argument,) for argument in self.arguments)
        texts = tuple(tuple("?" if isinstance(piece, Blank) else piece for piece in text) for text in arguments)
        return Fault(self.exception, texts, self.position, tuple(x and x.without_numbers() for x in self.causes))

    @property
    def text(self) -> str:
        return str(self.without_numbers().build(())) or self.exception.__name__

    def build(self, numbers: Sequence[float]) -> BaseException:
        remaining = iter(numbers)

        def piece(part: Any) -> str:
            return format(part.kind(next(remaining)), part.format) if isinstance(part, Blank) else str(part)

        values = [x.kind(next(remaining)) if isinstance(x, Blank) else "".join(map(piece, x)) for x in self.arguments]
        error = self.exception(*values)
        for cause in self.causes:
            error.__cause__ = cause.build(list(remaining)) if cause else None
        if self.position:
            error.add_note(f"{self.position}: {self.position.text.strip()}")
        return error


class _Kept(threading.local):
    """The latest exceptions that Python code has raised into a kernel on this thread, by their tickets."""

    def __init__(self) -> None:
        self.exceptions: dict[int, BaseException] = {}
        self.count = 0


_KEPT, _MOST_KEPT, _TICKETS = _Kept(), 64, 1 << 28


class RelayedFault(Fault):
    """An exception that Python code raised into a kernel's handler. Its one number is a ticket for that object."""

    @staticmethod
    def keep(error: BaseException) -> int:
        ticket = _KEPT.count = (_KEPT.count + 1) % _TICKETS
        _KEPT.exceptions[ticket] = error
        _KEPT.exceptions.pop((ticket - _MOST_KEPT) % _TICKETS, None)
        return ticket

    def build(self, numbers: Sequence[float]) -> BaseException:
        lost = RuntimeError(f"a Python function raised a `{self.exception.__name__}`, which is no longer kept")
        return _KEPT.exceptions.get(int(numbers[0]), lost)


TapeFaults = Mapping[Position | None, int]  # The number of each loop's `out_of_tape`; None is for any other tape.


def out_of_tape(loop: Position | None) -> Fault:
    cause = f"{loop}: there is no memory for the tape of this loop" if loop else "there is no memory for a tape"
    remedy = "write a long loop as `for i in checkpoint(range(n))`, which keeps a few snapshots in place of a tape"
    return Fault(MemoryError, ((f"{cause}; {remedy}",),), loop)
