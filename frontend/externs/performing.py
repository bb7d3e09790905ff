"""Making one call in Python, and finding all that it did: its result, and what became of its operands."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping
from types import CellType
from typing import Any

import numpy as np

from satgrad.frontend.core.context import Lessons
from satgrad.frontend.core.provenance import is_from_library, is_users
from satgrad.frontend.core.streams import words_of
from satgrad.frontend.core.values import Method, Record, Ref, Tuple
from satgrad.frontend.externs.operands import Made, entries, watch
from satgrad.frontend.externs.outcomes import PLAIN, UNCHANGED, Mode, Outcome, Part, Sorter, conformed
from satgrad.frontend.externs.protection import Written, protected
from satgrad.frontend.externs.sites import Role, Site
from satgrad.terms.support.errors import CompileError

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
_MOST_FULL_SHAPES = 12  # Beyond so many outcomes, less of a site's results comes to the kernel.


def invoked(site: Site, call: Call) -> Any:
    callee, args, keywords = call
    if type(callee) is Method:
        callee, args = site.invoke(getattr, (args[0], callee.name), {}), args[1:]
    return site.invoke(callee, args, keywords)


def expected_part(site: Site, result: Any) -> Part:
    assert site.request.expected
    signature, mismatch = site.request.expected
    try:
        return conformed(result, signature)
    except (TypeError, ValueError):
        raise mismatch() from None


def performed(site: Site, call: Call, made: Made, lessons: Lessons) -> Outcome:
    """An exception of the program's is an outcome too, since a later run must meet the same one."""
    try:
        if site.request.role is Role.REPORT:
            invoked(site, call)
            return PLAIN
        return _Performance(site, made, lessons).outcome(call)
    except CompileError:
        raise
    except BaseException as error:
        return Outcome(error=error)


class _Performance:
    def __init__(self, site: Site, made: Made, lessons: Lessons) -> None:
        self.site, self.lessons, self.mutables, self.sources = site, lessons, made.mutables, made.sources
        self.shapes = lessons.shapes.get(site.key, ())
        # An array that was once written is always taken back, since a later write may change nothing.
        self.written = {k for shape in self.shapes for k, _ in shape.changes if k in site.arrays}

    def outcome(self, call: Call) -> Outcome:
        site, mutables, request = self.site, self.mutables, self.site.request
        sorter = Sorter(mutables, Mode.NUMBERS if len(self.shapes) >= _MOST_FULL_SHAPES else request.mode)
        if not (mutables or request.expected):
            box = [invoked(site, call)]
            return Outcome(sorter.take(box, 0)) if request.is_used else PLAIN
        before = {k: entries(x) for k, x in mutables.items() if k not in self.sources}
        have_changed = {k: watch(x, self.sources.get(k)) for k, x in mutables.items()}
        counts = _reference_counts(mutables)
        box = [self._invoked(call)]
        if request.expected:
            result = expected_part(site, box.pop())
        else:
            result = sorter.take(box, 0) if request.is_used else PLAIN.result
        box.clear()
        kept = self._kept(counts)
        changed = [k for k in mutables if k in self.written or have_changed[k](mutables[k])]
        changes = [(k, self._change(k, before.get(k, {}), sorter)) for k in changed]
        return Outcome(result, changes, kept, [mutables.get(k) for k in site.attached(kept)])

    def _invoked(self, call: Call) -> Any:
        """Make the call. One that writes a protected array is made again, if that can repeat no effect."""
        site, mutables = self.site, self.mutables
        numbers = [k for k in site.arrays if k in mutables and k not in site.inherited]
        reals = [k for k in numbers if mutables[k].dtype.kind == "f" and site.protects_arrays]
        if not reals or site.key in self.lessons.writers:
            return invoked(site, call)
        callee = type(call[1][0]) if type(call[0]) is Method else call[0]
        is_library = is_from_library(callee) and not any(map(callable, (*call[1], *call[2].values())))
        try:
            with protected([mutables[k] for k in reals], may_swallow=not is_library):
                return invoked(site, call)
        except Written as written:
            if not (is_library or site.request.is_pure or (written.is_only_demand and not is_users(callee))):
                cause = f"Python runs {site.request.name}, which writes into an array that may be differentiated"
                raise site.error(cause, "give it `sg.stop_gradient` of a copy, or use `sg.derivative`") from None
            self.written.update(() if written.is_only_demand else reals)
        self.lessons.writers.add(site.key)
        return invoked(site, call)

    def _kept(self, counts: Mapping[int, int]) -> tuple[int, ...]:
        """The mutables that this site has ever kept."""
        site, known = self.site, self.lessons.kept
        if not site.is_journaled:
            return known.get(site.key, ())
        earlier = known.get(site.key, ())
        grown = [k for k in counts if k not in site.inherited and k not in earlier]
        for generation in (None, 0, 1, 2):
            if generation is not None:
                gc.collect(generation)  # It may be only garbage that refers to them.
            now = _reference_counts(self.mutables)
            if not (grown := [k for k in grown if now[k] > counts[k]]):
                break
        known[site.key] = tuple(sorted((*earlier, *grown)))
        return known[site.key]

    def _change(self, number: int, before: Mapping[Any, Any], sorter: Sorter) -> Part:
        obj = self.mutables[number]
        if isinstance(obj, np.random.Generator):
            return Part(None, obj=np.array(words_of(obj), np.uint64))
        if number in self.site.aliased:
            cause = f"{self.site.request.name} writes into an array that shares memory with another of its operands"
            raise self.site.error(cause, "pass the whole array once, or pass a copy")
        source = self.sources.get(number)
        if isinstance(source, np.ndarray) and (obj.shape, obj.dtype) == (source.shape, source.dtype):
            return Part(None, obj=np.array(obj, order="C"))
        is_plain = type(obj) in (list, dict, CellType) or not isinstance(obj, np.ndarray | list | dict | set)
        if number in self.site.frozen or not is_plain:
            request = self.site.request
            if request.refusal and request.is_syntax:
                raise request.refusal
            cause = f"{request.name} changed a `{type(obj).__name__}` in a way that compiled code cannot follow"
            raise self.site.error(cause, "give it a copy, and use what it returns")
        # Nothing else can see the copy, so the arrays in it count as the kernel's own.
        copier, now = Sorter(self.mutables, Mode.COPIED), entries(obj)
        copier.held = sorter.held
        if type(obj) is list and len(now) != len(before):
            return copier.take([list(obj)], 0)
        parts = [
            Part(UNCHANGED) if key in before and before[key] is x else copier.take([x], 0) for key, x in now.items()
        ]
        if isinstance(obj, list | CellType):
            return Part(Tuple if isinstance(obj, list) else Ref, list, parts)
        return Part(Record, (type(obj), tuple(now)), parts)


def _reference_counts(mutables: Mapping[int, Any]) -> dict[int, int]:
    return {number: sys.getrefcount(mutables[number]) for number in mutables}
