"""The record of one place where a traced program calls Python."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from satgrad.frontend.boundary.inputs import Signature
from satgrad.frontend.boundary.outputs import Maker
from satgrad.frontend.core import advice
from satgrad.frontend.core.values import NeedsObject
from satgrad.frontend.externs.assignments import Place
from satgrad.frontend.externs.outcomes import Mode
from satgrad.terms.callees import Extern
from satgrad.terms.support.errors import CompileError, Position, UnsupportedError

Classes = tuple[type[BaseException], ...]
_USE_A_DERIVATIVE = "give it a derivative with `sg.derivative`, or pass it `sg.stop_gradient` of its arguments"


class Role(enum.Enum):
    CALL = enum.auto()
    REPORT = enum.auto()  # It only shows its operands, as `print` does, so no number can come back from it.
    OPAQUE = enum.auto()  # The user has declared it a pure function of numbers and arrays.


class Request(NamedTuple):
    """What the tracer asks of a call."""

    name: str  # In messages.
    refusal: CompileError | None = None  # Why it is not compiled.
    role: Role = Role.CALL
    mode: Mode = Mode.USUAL
    is_used: bool = True
    is_pure: bool = False  # Whether it is of a function with a custom derivative.
    is_syntax: bool = False  # Whether it stands for an operator, a subscript or an attribute.
    guesses: Sequence[Signature] = ()  # Results that it is likely to give.
    later: Sequence[Signature] = ()  # Those that it is likely to give, once it has given another.
    # The signature to which its result is converted, and the error if it cannot be.
    expected: tuple[Signature, Callable[[], Exception]] | None = None


class Shape(NamedTuple):
    """The signature of an outcome."""

    result: Signature
    changes: tuple[tuple[int, Signature], ...] = ()
    kept: tuple[int, ...] = ()


@dataclass(eq=False)
class Site:
    request: Request
    position: Position | None
    callers: tuple[Position, ...]  # The calls that lead to it, innermost first.
    scope: tuple[str, dict[str, Any]]  # The name and the globals of the function that it stands in.
    key: Hashable  # Under which its outcomes are learnt.
    call_key: Hashable  # By which its calls are matched with those of an earlier trace.
    make: Maker  # Of its callee, its arguments and its keywords.
    shown: Sequence[Place]  # The assigned variables that it is shown,
    make_shown: Maker  # and the maker of their values.
    has_mutables: bool
    arrays: Sequence[int]  # The numbers of the mutables that are arrays,
    inherited: Sequence[int]  # and of those that its handles keep.
    aliased: Sequence[int]  # The arrays that may share memory with others, although their copies do not.
    frozen: Sequence[int]  # Those whose changes the kernel could not take back.
    is_journaled: bool
    knows_integers: bool  # Whether those in its result are constants.
    protects_arrays: bool  # Whether they may be differentiated, so that even a write that changes nothing matters.
    handlers: Classes  # The innermost first.
    out_of_reach: Classes
    within: Sequence[Hashable]  # The keys of the calls around it that must not be begun again, once it has run.
    shapes: dict[Shape, int]  # For each outcome, where its leaves start among the results.
    extern: Extern
    exposes: bool | None = None  # Whether Python can reach the kernel's inputs from it. Its first call tells.

    @functools.cached_property
    def tells_outcome(self) -> bool:
        """Whether the first two results are the number of the outcome and the ticket of an exception."""
        return bool(self.handlers) or len(self.shapes) > 1

    def attached(self, kept: Sequence[int]) -> Sequence[int]:
        """The arrays that a new handle refers to, if the call has kept these mutables."""
        return [number for number in kept if number in self.arrays] or self.inherited

    @functools.cached_property
    def invoke(self) -> Callable[[Any, Any, Any], Any]:
        """Makes a call from a frame with the user's line, which warnings, logs and tracebacks then name."""
        code = (lambda function, args, keywords: function(*args, **keywords)).__code__
        if self.position:
            code = code.replace(
                co_filename=self.position.file, co_firstlineno=self.position.line, co_name=self.scope[0]
            )
        return FunctionType(code, self.scope[1])

    def error(self, cause: str, remedy: str) -> UnsupportedError:
        return UnsupportedError(cause, remedy, self.position, self.callers)

    def lost_derivative(self, source: Site) -> UnsupportedError:
        """The refusal of a float that this site gives, and that may depend on what `source` was given."""
        name, why = source.request.name, source.request.refusal
        cause = f"the derivative would have to pass through {self.request.name}, which Python runs"
        if (name, source.position) != (self.request.name, self.position):
            cause += f", since {name} was given differentiated values at {source.position}"
        if isinstance(why, NeedsObject) and why.remedy == advice.FOR_ANY_CLASS:
            why = None
        if why and why.cause != f"{name} cannot be compiled":
            cause += f": {why.cause}" + (f" ({why.position})" if why.position != source.position else "")
        return self.error(cause, why.remedy if why else _USE_A_DERIVATIVE)
