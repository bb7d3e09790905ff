"""Following differentiated values through Python's objects, so that none comes back as a constant.

The kernel says which calls are given such values, and which give results that matter: see Note [No silent zero]. The
objects that meet in one call form a group, since any of them may have come to refer to another. A group is *tainted*
once a call has given it such a value, and so is all that a later call takes out of it. Two kinds of hidden state count
as objects: the variables of a package that is not one of the known libraries, and files.
"""

from __future__ import annotations

import gc
import logging
import numbers
import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.core.provenance import is_from_library, is_users
from satgrad.frontend.externs.files import ANY, Files
from satgrad.frontend.externs.sites import Site
from satgrad.terms.externs import Flows
from satgrad.terms.hosts import module_of

_UNCHANGING = str, bytes, numbers.Number, np.generic, range, type(None), os.PathLike
_SHARED_BY_ALL = type, ModuleType, CodeType, np.dtype, np.ufunc, logging.Logger, logging.Handler, TracebackType
_MOST_REACHED = 20_000


def _referents(obj: Any) -> Iterable[Any]:
    if isinstance(obj, np.ndarray):
        return [obj.base]
    if isinstance(obj, FunctionType):
        if not is_users(obj):
            return obj.__closure__ or ()
        names = set(global_names(obj.__code__))
        named = [obj.__globals__[name] for name in names & obj.__globals__.keys()]
        holders = [x for x in named if isinstance(x, ModuleType | type) and is_users(x)]
        named += (item for x in holders for name, item in vars(x).items() if name in names or isinstance(x, type))
        return [*(obj.__closure__ or ()), obj.__defaults__, obj.__kwdefaults__, *named]
    if isinstance(obj, BuiltinFunctionType):
        return [obj.__self__]
    return [*gc.get_referents(obj), *(x for cls in type(obj).__mro__ if is_users(cls) for x in vars(cls).values())]


def global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from global_names(constant) if isinstance(constant, CodeType) else ()


def reach(roots: Iterable[Any]) -> dict[int, Any]:
    """The objects that Python could read or change through these, nearest first, by their identities."""
    found: dict[int, Any] = {}
    pending = list(roots)
    for obj in pending:
        if id(obj) not in found and not isinstance(obj, (*_UNCHANGING, *_SHARED_BY_ALL)):
            found[id(obj)] = obj
            pending += _referents(obj) if len(pending) < _MOST_REACHED else ()
    return {key: obj for key, obj in found.items() if not isinstance(obj, tuple | frozenset | BuiltinFunctionType)}


def streams_of(callee: Any, args: Sequence[Any]) -> list[Any]:
    """What a call of `print`, or of a logger's method, may write to."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    logger: logging.Logger | None = args[0] if args and isinstance(args[0], logging.Logger) else logging.root
    while logger and callee is not print:
        streams += (x for handler in logger.handlers for x in (handler, getattr(handler, "stream", handler)))
        logger = logger.parent
    return streams


def _file(name: str) -> Hashable:
    return "file", name


def _hidden_state(obj: Any) -> Hashable:
    """The package whose variables a function, a class or a module can use, unless it is a known library."""
    if obj is os.getenv:
        return id(os.environ)
    if isinstance(obj, ModuleType):
        return obj.__name__.partition(".")[0]
    is_code = isinstance(obj, FunctionType | BuiltinFunctionType | type) and module_of(obj)
    return module_of(obj).partition(".")[0] if is_code and not is_from_library(obj) else None


class Meeting(NamedTuple):
    """The objects of one call."""

    given: Sequence[Any]  # Those behind its handles.
    others: Sequence[Any]  # Its other operands, but for numbers and copied data.
    made: Sequence[Any]  # Those behind the handles in its result.
    files: Files | None
    gives_reals: bool


class _Group:
    def __init__(self, key: Hashable) -> None:
        self.keys = [key]
        self.source: Site | None = None


class Taint:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}
        self._marked: dict[int, tuple[Any, Site]] = {}  # The objects that cannot change, but came from a tainted call.
        self._reached: dict[int, Site] = {}  # All that the objects of tainted calls could reach.
        self._unexplored: dict[int, tuple[Any, Site]] = {}
        self._reaches: dict[int, dict[int, Any]] = {}
        self._loose: Site | None = None  # A source whose floats the kernel has been given, and may hand on.
        self._is_clean = True
        self._last_meeting: object = None  # To repeat it adds nothing, as long as no object is tainted.

    def source_of(self, site: Site, flows: int, meeting: Meeting) -> Site | None:
        """Note a call, and give the site that was given a differentiated value on which its result may depend."""
        given, others, made, files, gives_reals = meeting
        source = site if flows & Flows.VARIED else self._loose if flows & Flows.FED else None
        if site.request.is_pure:
            return source
        if self._is_clean and not (source or made or files):
            last, self._last_meeting = self._last_meeting, (site, *map(id, given), *map(id, others))
            if last == self._last_meeting:
                return None
        owners = (getattr(x, "__self__", None) for x in others if isinstance(x, BuiltinFunctionType | MethodType))
        given = [*given, *(x for x in owners if not isinstance(x, ModuleType | type | None))]
        keys: list[Hashable] = [id(x) for x in (*given, *made) if not isinstance(x, _UNCHANGING)]
        keys += filter(None, map(_hidden_state, (*given, *others)))
        group = self._joined([*keys, *(_file(name) for name in (files.written if files else ()))])
        source = source or (group.source if group else None) or self._through_files(files)
        source = source or next((self._marked[id(x)][1] for x in given if id(x) in self._marked), None)
        if not source and (made or (gives_reals and flows & (Flows.USEFUL | Flows.FEEDS))):
            source = self.through_references(meeting)
        if source:
            self._is_clean = False
            if group:
                group.source = group.source or source
            self._marked.update((id(x), (x, source)) for x in made if isinstance(x, _UNCHANGING))
            self._unexplored.update((id(x), (x, source)) for x in given if id(x) not in self._reached)
            if gives_reals and flows & Flows.FEEDS and not flows & Flows.VARIED:
                self._loose = source
        return source

    def _through_files(self, files: Files | None) -> Site | None:
        if not files or self._is_clean:
            return None
        keys: Iterable[Hashable] = map(_file, (ANY, *files.read))
        if ANY in files.written:
            keys = (key for key in self._groups if isinstance(key, tuple))
        return next((group.source for key in keys if (group := self._groups.get(key)) and group.source), None)

    def note_report(self, site: Site, streams: Sequence[Any]) -> None:
        """Note that floats have been printed or logged. Text that is caught in memory could be read back."""
        for stream in streams:
            if (group := self._joined([id(stream)])) and not group.source:
                group.source, self._is_clean, self._reached[id(stream)] = site, False, site

    def _joined(self, keys: Sequence[Hashable]) -> _Group | None:
        groups = {self._groups.get(key) or self._groups.setdefault(key, _Group(key)) for key in keys}
        largest = max(groups, key=lambda group: len(group.keys), default=None)
        for group in groups - {largest}:
            assert largest
            largest.keys += group.keys
            largest.source = largest.source or group.source
            self._groups.update(dict.fromkeys(group.keys, largest))
        return largest

    def through_references(self, meeting: Meeting) -> Site | None:
        """A source whose objects shared something with those of this call, before they met in any."""
        if self._is_clean:
            return None
        given = [*meeting.given, *(x for x in meeting.others if isinstance(x, FunctionType | MethodType))]
        while self._unexplored:
            _, (obj, source) = self._unexplored.popitem()
            self._reached.update(dict.fromkeys(self._reach(obj), source))
        shared = (key for obj in given for key in self._reach(obj).keys() & self._reached.keys())
        return next(map(self._reached.get, shared), None)

    def _reach(self, obj: Any) -> dict[int, Any]:
        if id(obj) not in self._reaches:
            self._reaches[id(obj)] = reach([obj])
        return self._reaches[id(obj)]
