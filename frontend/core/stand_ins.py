"""The registry of library classes whose instances compiled code replaces with something of its own.

A pandas Series, a frozen distribution of `scipy.stats` or a Numba function is more than its attributes, and its source
cannot be traced. The modules of `frontend/stand_ins/` each add entries here, and the rest of the front end asks this
registry instead of naming those libraries. Functions, as opposed to objects, are registered in `library.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from satgrad.frontend.core.values import Record, Value


class Container(NamedTuple):
    """A class of the prelude that stands for a library's container of arrays, such as a Series."""

    cls: type
    restore: Callable[[type, Mapping[str, Any], Sequence[Any]], Any]  # From its fields and the call's containers.
    needs_containers: Callable[[Record], bool]  # Whether `restore` will read those.
    call_numpy: Callable[..., Value]  # Carries out a NumPy function that is given one.
    with_array: Callable[..., Value]  # From the tracer, a container and an array: one like it around that array.


class StandIn(NamedTuple):
    replaces: Callable[[type], bool]  # This must not import the library.
    describe: Callable[[Any, Any], Any]  # From the `Inputs` and an instance, to its signature.
    constant: Callable[[Any], Any] | None = None  # The object that an instance means, if instances never change.
    library: str = ""  # Its name in messages.
    module: str | None = None  # The module of the prelude with the classes that stand in. They are traced as a user's.
    call_method: Callable[..., Any] | None = None  # Stands for a bound method, given the instance and the name.
    drops_nans: bool = False  # Whether that module makes NaNs only to drop them, which `debug=True` must not report.
    container: Container | None = None


STAND_INS: list[StandIn] = []


def _search(cls: type) -> StandIn | None:
    return next((entry for entry in STAND_INS if entry.replaces(cls)), None)


# The entry that replaces one of a library's classes. Dispatch asks at every call that is given a bound method.
for_class: Callable[[type], StandIn | None] = functools.lru_cache(maxsize=1024)(_search)


def defined_in(module: str | None) -> StandIn | None:
    """An entry whose classes are defined in this module of the prelude."""
    return next((entry for entry in STAND_INS if module and entry.module == module), None)


@functools.lru_cache(maxsize=1024)
def container_for(cls: type) -> Container | None:
    """The record of one of the prelude's container classes."""
    return next((entry.container for entry in STAND_INS if entry.container and entry.container.cls is cls), None)


def container_of(contents: Value) -> Container | None:
    """The record of the container class that a traced object with these contents has."""
    return container_for(contents.owner) if isinstance(contents, Record) else None
