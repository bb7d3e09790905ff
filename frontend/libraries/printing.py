"""`print`, warnings and logging. These only show what they are given, so they cost less than other externs."""

from __future__ import annotations

import functools
import logging
import sys
import warnings

from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Handle, Method, Value, constant_of
from satgrad.frontend.datamodel import objects
from satgrad.frontend.externs.handles import report


@implements(print)
def _print(tracer: Tracer, /, *items: Value, file: Value = NONE, **keywords: Value) -> Value:
    if isinstance(file, Handle):
        place = constant_of(file.parts[0])
        if place is None or all(tracer.context.inputs.containers[place] is not x for x in (sys.stdout, sys.stderr)):
            objects.usable(tracer, file)  # What is printed there could be read back.
    elif file != NONE:
        raise tracer.refuse("`print` to this file cannot be compiled", "print to `sys.stdout` or `sys.stderr`")
    return report("print", print, tracer, *items, file=file, **keywords)


@implements(warnings.warn)
def _warn(tracer: Tracer, message: Value, category: Value = NONE, stacklevel: Value = NONE) -> Value:
    """A kernel has no stack of callers, so a warning names its own line at any `stacklevel`."""
    return report("warnings.warn", warnings.warn, tracer, message, category)


for _name in ("debug", "info", "warning", "error", "critical", "log"):
    implements(getattr(logging, _name))(functools.partial(report, f"logging.{_name}", getattr(logging, _name)))
    for _owner in (logging.Logger, logging.RootLogger):
        method(_owner, _name)(functools.partial(report, f"Logger.{_name}", Method(_name)))
