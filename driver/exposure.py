"""Refusing a call in which Python and the kernel work on the same input, each without seeing the other's changes.

A kernel reads its inputs when it starts, and makes most of its writes when it ends. An extern is given fresh copies of
its operands. But code that Python runs can also reach an input by itself, as through a global. That is harmless as long
as neither side changes it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.context import Relearn
from satgrad.frontend.core.provenance import installed_package, is_users
from satgrad.frontend.core.streams import Stream
from satgrad.frontend.core.values import UNBOUND
from satgrad.frontend.externs.operands import Made, is_equal_only_to_itself, watch
from satgrad.frontend.externs.outcomes import Mode
from satgrad.frontend.externs.performing import Call
from satgrad.frontend.externs.sites import Site
from satgrad.frontend.externs.taint import global_names, reach
from satgrad.frontend.source.variables import Variable

_TOO_LATE = "whose changes compiled code makes only later"
_REMEDY = "pass it to that call as an argument, and use what the call returns"


class Exposure:
    def __init__(self, found: Specialisation, inputs: Inputs) -> None:
        self.trace, self.inputs = found.trace, inputs
        self._watched: list[tuple[str, Callable[[], bool]]] | None = None
        self._site: Site | None = None

    def before_calling(self, site: Site, call: Call, made: Made) -> None:
        """What a site can reach is found at its first call."""
        if site.exposes is None:
            reached = reach([call, *self._state_of_packages(site)])
            self._look_for_originals(site, made, reached)
            site.exposes = self._reaches_inputs(site, reached)
        if site.exposes and self._watched is None:
            self._watched, self._site = self._watches(), site

    def _state_of_packages(self, site: Site) -> list[Any]:
        """The globals of installed packages that the kernel reads. A call of any package is taken to reach them."""
        reads = (x for x in self.trace.globals if type(x.namespace) is dict and _is_of_package(x.namespace))
        return [] if site.request.mode is Mode.COPIED else [read.namespace.get(read.name) for read in reads]

    def _look_for_originals(self, site: Site, made: Made, reached: dict[int, Any]) -> None:
        """Trace again, if a call could compare its copy of an instance with the caller's own."""
        copied = {type(x) for x in made.mutables.values() if is_equal_only_to_itself(type(x))}
        known = self.trace.lessons.sees_originals
        originals = (x for x in self.inputs.containers if type(x) in copied and id(x) in reached)
        if site.request.is_used and site.key not in known and any(map(id, originals)):
            known.add(site.key)
            raise Relearn(site.position)

    def _reaches_inputs(self, site: Site, reached: dict[int, Any]) -> bool:
        traced, leaves, containers = self.trace, self.inputs.leaves, self.inputs.containers
        functions = [x for x in reached.values() if isinstance(x, FunctionType) and is_users(x)]
        names = {name for function in functions for name in global_names(function.__code__)}
        for obj in (*(leaves[k] for k in traced.touched), *(containers[k] for k in traced.touched_containers)):
            if isinstance(obj, Variable):
                is_named = obj.name in names or id(obj.holder) in reached
                is_named |= _is_of_package(obj.holder) and site.request.mode is not Mode.COPIED
                if is_named and not any(place.is_of(obj) for place in site.shown):
                    raise site.error(f"{site.request.name} can read `{obj.name}`, {_TOO_LATE}", _REMEDY)
            elif id(obj) in reached:
                if isinstance(obj, np.ndarray) or id(obj) in traced.lessons.left_inputs:
                    raise site.error(f"{site.request.name} can read a `{type(obj).__name__}`, {_TOO_LATE}", _REMEDY)
                traced.lessons.left_inputs[id(obj)] = obj  # Then Python makes those changes too.
                raise Relearn(site.position)
        return bool(functions) or any(
            id(x) in reached for x in (*leaves, *(containers[k] for k in traced.read_containers))
        )

    def _watches(self) -> list[tuple[str, Callable[[], bool]]]:
        traced, watched = self.trace, list[tuple[str, Callable[[], bool]]]()

        def add(name: str, has_changed: Callable[..., bool], *args: Any) -> None:
            watched.append((name, lambda: has_changed(*args)))

        for read in traced.globals:
            if type(read.namespace) is dict:
                add(f"`{read.name}`", _is_rebound, read.namespace, read.name, read.namespace.get(read.name, UNBOUND))
        for index, leaf in enumerate(self.inputs.leaves):
            if isinstance(leaf, np.ndarray) and not isinstance(leaf, Stream) and index not in traced.touched:
                add(f"the array `{traced.names[index]}`", watch(leaf, leaf.copy()), leaf)
        for obj in (self.inputs.containers[k] for k in traced.read_containers):
            if isinstance(obj, Variable):
                add(f"`{obj.name}`", _is_assigned, obj)
            else:
                add(f"a `{type(obj).__name__}`", watch(obj, None), obj)
        return watched

    def check(self) -> None:
        for name, has_changed in self._watched or ():
            if self._site and has_changed():
                culprit = f"{self._site.request.name}, or a later call that Python ran,"
                raise self._site.error(f"{culprit} changed {name}, which compiled code had read", _REMEDY)


def _is_of_package(holder: Any) -> bool:
    """Whether a dict of globals, or a class, belongs to an installed package."""
    module = holder.get("__name__") if isinstance(holder, dict) else getattr(holder, "__module__", None)
    return isinstance(holder, dict | type) and bool(installed_package(module or ""))


def _is_assigned(copy: Variable) -> bool:
    return [*map(id, copy.contents.values())] != [*map(id, Variable(copy.holder, copy.name).contents.values())]


def _is_rebound(namespace: dict[str, Any], name: str, obj: Any) -> bool:
    return namespace.get(name, UNBOUND) is not obj
