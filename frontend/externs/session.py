"""Python's side of a program's externs at run time. See Note [Learning] and Note [The journal].

A `Desk` belongs to one trace, and is what its kernels call. A `Session` belongs to the part of a user's call
that one trace serves.
"""

from __future__ import annotations

import contextlib
import functools
import io
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.boundary.inputs import NUMBERS, Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.context import Lessons, Relearn
from satgrad.frontend.core.faults import MOVE_THE_TRY
from satgrad.frontend.core.streams import Stream
from satgrad.frontend.core.values import Cell, Handle, Method
from satgrad.frontend.externs import assignments, files
from satgrad.frontend.externs.journal import Journal
from satgrad.frontend.externs.operands import Made, watch
from satgrad.frontend.externs.outcomes import NOTHING, PLAIN, Outcome, Part, described
from satgrad.frontend.externs.performing import Call, expected_part, invoked, performed
from satgrad.frontend.externs.sites import Role, Shape, Site
from satgrad.frontend.externs.taint import Meeting, Taint, streams_of
from satgrad.terms.addresses import address_of
from satgrad.terms.callees import Extern
from satgrad.terms.externs import Flows, Port, blank
from satgrad.terms.support.errors import CompileError, RelayedFault, UnsupportedError
from satgrad.terms.types import REAL, is_real

ADDRESS, COUNTS = "python", "python_calls"  # The names of a desk's two hidden inputs.
_MOST_SHAPES = 32
_MOST_VALUES = 2  # Of an integer that is compiled in, within one call.
_COPIED = {np.ndarray, list, dict, *NUMBERS}
_NO_INPUTS = Inputs()
_NONE_SHOWN = contextlib.nullcontext(list[assignments.Place]())


class NotInJournal(Exception):
    """A run that may only repeat the call's own has strayed from its path."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def refusal(self) -> UnsupportedError:
        cause = "the inputs are a special case, such as a result that is stored for them, which may hide the derivative"
        cause += f". To check that at points close by, Python would have to run {self.site.request.name}"
        return self.site.error(cause, "clear what is stored, or take the derivative at another point")


class Reply(NamedTuple):
    """An outcome, as one trace takes it."""

    results: Sequence[Any] = ()
    error: BaseException | None = None
    meeting: Meeting | None = None


_PLAIN_REPLY = Reply()


class Session:
    def __init__(self, desk: Desk, journal: Journal, inputs: Inputs, only_replays: bool = False) -> None:
        self.desk, self.journal, self.inputs, self.only_replays = desk, journal, inputs, only_replays
        self.refusals: dict[Site, UnsupportedError] = {}  # They are gathered, so that all can be reported at once.
        self.may_go_on: Callable[[], bool] = lambda: False  # After one, since nothing acts on a wrong derivative.
        self.before_calling: Callable[[Site, Call, Made], None] = lambda *_: None
        self.after_running: Callable[[], None] = lambda: None
        self._replies: dict[Site, list[Reply]] = defaultdict(list)
        self._cursors = Counter[Hashable]()
        self._kept: dict[int, Sequence[Any]] = {}
        self._taint, self._begun = Taint(), set[Site]()
        journal.holders.append(self._let_go)

    def _let_go(self) -> None:
        self.inputs.containers.clear()
        vars(self).clear()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        local = self.desk.local
        outer, local.session = getattr(local, "session", None), self
        try:
            yield
        finally:
            local.session = outer

    def reply(self, site: Site, flows: int, operands: Sequence[Any], is_quiet: bool) -> Reply:
        replies = self._replies[site]
        if site.is_journaled and operands[0] < len(replies):
            reply: Reply = replies[operands[0]]
        elif is_quiet and (site.is_journaled or site.request.role is Role.REPORT):
            if len(site.extern.results) > 2 * site.tells_outcome or not site.shapes:
                raise NotInJournal(site)
            return Reply([0] * len(site.extern.results))
        else:
            reply = self._first_reply(site, operands[site.is_journaled :])
            replies += [reply] * site.is_journaled
        if reply.meeting and not is_quiet:
            self._look_for_losses(site, flows, reply.meeting)
        if self.refusals and not self.may_go_on():
            self.raise_refusals()
        return reply

    def _look_for_losses(self, site: Site, flows: int, meeting: Meeting) -> None:
        source = self._taint.source_of(site, flows, meeting)
        if source and meeting.gives_reals and flows & Flows.USEFUL and site not in self.refusals:
            self.refusals[site] = site.lost_derivative(source)
        elif site.request.is_pure and (source := self._taint.through_references(meeting)):
            cause = f"{site.request.name} can read differentiated values that were stored at {source.position}"
            self.refusals.setdefault(site, site.error(cause, "pass them as arguments, and give their derivative too"))

    def _first_reply(self, site: Site, operands: Sequence[Any]) -> Reply:
        made = Made(self.inputs, self._kept)
        call, made.shown = site.make(operands, made), site.make_shown(operands, made) if site.shown else ()
        if not site.is_journaled:
            return self._reply_to(site, call, made, self._performed(site, call, made))
        earlier = self.journal.outcomes[key := (site.call_key, *map(id, made.handles))]
        if self._cursors[key] == len(earlier):
            if self.only_replays:
                raise NotInJournal(site)
            outcome = self._performed(site, call, made)
            is_plain = outcome is PLAIN or (outcome.result is PLAIN.result and not any(outcome[1:]))
            earlier.append(PLAIN if is_plain else outcome)  # A long run makes many of those.
        self._cursors[key] += 1
        return self._reply_to(site, call, made, earlier[self._cursors[key] - 1])

    def _performed(self, site: Site, call: Call, made: Made) -> Outcome:
        journal, lessons = self.journal, self.desk.lessons
        if site.request.role is Role.REPORT:
            outcome = performed(site, call, made, lessons)
            may_matter = not self.desk.only_reports and any(map(is_real, site.extern.operands))
            return outcome._replace(streams=streams_of(*call[:2])) if may_matter else outcome
        self.before_calling(site, call, made)
        if site.is_journaled and site not in self._begun:
            self._begun.add(site)
            lessons.begun.update(site.within)
        if journal.files:
            journal.flush()
        name = call[0].name if type(call[0]) is Method else None
        if name == "__exit__" and journal.entered and journal.entered[-1] is call[1][0]:
            journal.entered.pop()
        with assignments.shown(site.shown, made.shown) if site.shown else _NONE_SHOWN as assigned:
            outcome = _with_files(site, call, made, lessons)
        for place in assigned:
            cause = f"{site.request.name} assigned `{place.name}` in Python, and compiled code assigns it too"
            raise site.error(cause, "let that call return the value")
        if outcome.result.kind is Handle and isinstance(outcome.result.obj, io.IOBase):
            journal.files.append(outcome.result.obj)
        if name == "__enter__" and not outcome.error:
            journal.entered.append(call[1][0])
        followed = site.attached(outcome.kept) if _holds_handle(outcome.result) else ()
        for copy in (made.mutables[k] for k in outcome.kept if k in made.mutables and k not in followed):
            if copy is not outcome.result.obj:  # A container that escapes is Python's own from now on.
                journal.kept.append((site, copy, watch(copy, copy.copy() if isinstance(copy, np.ndarray) else None)))
        return outcome

    def _reply_to(self, site: Site, call: Call, made: Made, outcome: Outcome) -> Reply:
        if site.request.role is Role.REPORT and not outcome.error:
            if outcome.streams:
                self._taint.note_report(site, outcome.streams)
            return Reply([0, 0]) if site.tells_outcome else _PLAIN_REPLY
        others = [x for x in (call[0], *call[1], *call[2].values()) if type(x) not in _COPIED]
        given = [*made.handles, *(x for x in others if isinstance(x, BaseException))]
        if outcome.error:
            return Reply((), outcome.error, Meeting(given, others, [outcome.error], outcome.files, False))
        inputs = Inputs()
        inputs.containers, first = self.inputs.containers, len(self.inputs.containers)
        result = described(outcome.result, inputs, site.knows_integers) if site.request.is_used else NOTHING
        result = site.request.expected[0] if site.request.expected else result
        changes = tuple((k, described(part, inputs)) for k, part in outcome.changes)
        shape = Shape(result, changes, self.desk.lessons.kept.get(site.key, outcome.kept))
        if shape not in site.shapes:
            raise self._learnt(site, shape)
        self._kept.update(dict.fromkeys(range(first, len(inputs.containers)), outcome.copies) if outcome.copies else ())
        leaves = list(map(_for_kernel, inputs.leaves))
        gives_reals = any(type(x) is float or (type(x) is np.ndarray and x.dtype.kind == "f") for x in leaves)
        meeting = Meeting(given, others, inputs.containers[first:], outcome.files, gives_reals)
        return Reply(_results(site, list(site.shapes).index(shape), site.shapes[shape], leaves), None, meeting)

    def _learnt(self, site: Site, shape: Shape) -> CompileError:
        lessons = self.desk.lessons
        shapes = lessons.shapes.setdefault(site.key, [])
        if site.key in lessons.guessed or site.knows_integers:  # Two integers would merge into one that is not known.
            lessons.guessed.discard(site.key)
            shapes.clear()
        shapes += [shape] * (shape not in shapes)
        self.journal.lessons[site.key] += 1
        if site.knows_integers and self.journal.lessons[site.key] > _MOST_VALUES:
            lessons.known_integers[site.extern.key] = False
        elif len(shapes) > _MOST_SHAPES:
            cause = f"{site.request.name} has given more than {_MOST_SHAPES} different types of result"
            return site.error(cause, "convert its result to a number or an array, in a function of its own")
        return Relearn(site.position)

    def finish(self) -> None:
        """Look for changes that the kernel has missed, and raise the refusals that the run has met."""
        self.after_running()
        for site, copy, has_changed in self.journal.kept:
            if has_changed(copy):
                cause = f"{site.request.name} kept this `{type(copy).__name__}`, and Python later changed it"
                self.refusals.setdefault(site, site.error(cause, "give it a copy"))
        self.raise_refusals()

    def raise_refusals(self) -> None:
        if self.refusals:
            first, *others = self.refusals.values()
            raise first.together_with(others)


def _with_files(site: Site, call: Call, made: Made, lessons: Lessons) -> Outcome:
    """The outcome of a call, with the files that it touches."""
    if site.request.is_pure:
        return performed(site, call, made, lessons)
    outer = files.record(touched := files.Files(set(), set()))
    try:
        outcome = performed(site, call, made, lessons)
    finally:
        files.record(outer)
    touched.written.update(files.among((*call[1], *call[2].values())) - touched.read)
    return outcome._replace(files=touched) if any(touched) else outcome


def _holds_handle(part: Part) -> bool:
    return part.obj is not None and part.kind is not None or any(map(_holds_handle, part.parts))


def _for_kernel(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf if dtypes.is_wide(leaf) else dtypes.widened(leaf)
    return dtypes.widened(leaf).item() if isinstance(leaf, np.generic) else leaf


def _results(site: Site, number: int, start: int, leaves: Sequence[Any], ticket: int = 0) -> Sequence[Any]:
    if not site.tells_outcome:
        return leaves
    results = [number, ticket, *map(blank, site.extern.results[2:])]
    results[start : start + len(leaves)] = leaves
    return results


class Desk(Port):
    """The sites of one trace. It is also the namespace of the hidden inputs that they need."""

    def __init__(self, lessons: Lessons) -> None:
        super().__init__()
        self.lessons, self.sites, self.local = lessons, list[Site](), threading.local()
        self.quiet = _Quiet(self)
        self.kept: set[Cell] = set()  # The instances of which Python has kept a copy, so far in the trace.

    @property
    def session(self) -> Session | None:
        """The one that this thread is serving."""
        return getattr(self.local, "session", None)

    @property
    def has_untried_sites(self) -> bool:
        """Whether a call may yet turn out to keep or to change its operands."""
        journaled = (site for site in self.sites if site.request.role is Role.CALL and site.is_journaled)
        return any(site.has_mutables and site.key not in self.lessons.kept for site in journaled)

    @functools.cached_property
    def only_reports(self) -> bool:
        return all(site.request.role is not Role.CALL for site in self.sites)

    def get(self, name: str, default: Any = None) -> Any:
        return address_of(self) if name == ADDRESS else Stream.of([0] * max(len(self.sites), 1))

    def extern(self, number: int) -> Extern:
        return self.sites[number].extern

    def answer(self, number: int, flows: int, operands: Sequence[Any], is_quiet: bool = False) -> Sequence[Any]:
        site = self.sites[number]
        if site.request.role is Role.OPAQUE:
            reply = _opaque_reply(site, operands)
        else:
            reply = self.local.session.reply(site, flows, operands, is_quiet)
        return _caught(site, reply.error) if reply.error else reply.results


def replaying(failed: Desk | None, desk: Desk | None, inputs: Inputs) -> contextlib.AbstractContextManager[None]:
    """Around the second run of a call that has failed, which must not repeat its effects. See Note [Failed calls]."""
    if not (desk and failed and failed.session):
        return contextlib.nullcontext()
    return Session(desk, failed.session.journal, inputs, only_replays=True).serving()


class _Quiet(Port):
    """A desk that makes no new call with effects."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk

    def extern(self, number: int) -> Extern:
        return self.desk.extern(number)

    def answer(self, number: int, flows: int, operands: Sequence[Any]) -> Sequence[Any]:
        return self.desk.answer(number, flows, operands, is_quiet=True)


def _opaque_reply(site: Site, operands: Sequence[Any]) -> Reply:
    """Such a call needs no session, so Numba's code and C can make it too."""
    try:
        result = invoked(site, site.make(operands, Made(_NO_INPUTS, {})))
        is_usual = type(result) is float and site.extern.results[-1] is REAL
        leaf = result if is_usual else expected_part(site, result).obj
    except UnsupportedError as error:
        error.position = error.position or site.position
        raise
    except BaseException as error:
        return Reply((), error)
    return Reply(_results(site, 0, 2, [_for_kernel(leaf)]))


def _caught(site: Site, error: BaseException) -> Sequence[Any]:
    """The results that make an exception pending (Note [Pending faults]). It is raised if nothing catches it."""
    if isinstance(error, site.handlers):
        # The most specific class that the same handler catches, in case the exception is raised again.
        chosen = next(cls for cls in site.handlers if isinstance(error, cls))
        for cls in site.handlers:
            chosen = cls if isinstance(error, cls) and issubclass(cls, chosen) else chosen
        return _results(site, ~site.handlers.index(chosen), 2, (), RelayedFault.keep(error))
    if isinstance(error, site.out_of_reach) and isinstance(error, Exception):
        cause = f"the `{type(error).__name__}` that this raised would be caught outside a derivative"
        raise site.error(cause, MOVE_THE_TRY) from error
    raise error
