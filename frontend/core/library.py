"""The registry of the functions, methods and attributes of Python and its libraries that can be compiled.

A function is supported in one of two ways. A *handler*, marked with `implements` or `method`, is given the tracer
and traced values, and builds terms. Or a function of the *prelude*, marked with `defines`, is plain Python that is
traced in place of the call. The prelude reaches the tracer through handlers that are marked as `intrinsic`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Closure, ClosureTag, Native, Static, Value
from satgrad.frontend.core.views import laid_out_like
from satgrad.frontend.source.definitions import definition_of
from satgrad.terms.hosts import imported
from satgrad.terms.support.scipy_ufuncs import real_lambertw

Handler = TypeVar("Handler", bound=Callable[..., Value])
Function = TypeVar("Function", bound=Callable[..., Any])

# A handler takes the tracer, and then the function's own arguments as values. None of them is a union.
FUNCTIONS: dict[Any, Native] = {}
AWAITED: dict[str, Native] = {}  # By dotted name, the functions of modules that are slow to import.
METHODS: dict[tuple[type, str], Native] = {}
PROPERTIES: dict[tuple[type, str], Callable[[Tracer, Any], Value]] = {}  # The attributes of built-in classes.


def implements(*functions: Any) -> Callable[[Handler], Handler]:
    """Register a handler for some functions. A dotted name stands for one whose module may not be imported yet."""

    def register(handler: Handler) -> Handler:
        for function in functions:
            if isinstance(function, str):
                AWAITED[function] = Native(function.rpartition(".")[2], handler)
            else:
                FUNCTIONS[function] = Native(function.__name__, handler)
        return handler

    return register


def native_for(obj: Any) -> Native | None:
    return FUNCTIONS.get(obj) or next((native for name, native in AWAITED.items() if imported(name) == obj), None)


def for_real_part(callee: Value) -> Value:
    """What to call in place of a function, if the program reads only the real part of its result."""
    is_lambertw = isinstance(callee, Static) and callee.obj is imported("scipy.special.lambertw") is not None
    return Static(real_lambertw) if is_lambertw else callee


def method(owner: type, *names: str) -> Callable[[Handler], Handler]:
    """Register a handler for some methods of a class. Its first value is the receiver."""

    def register(handler: Handler) -> Handler:
        METHODS.update({(owner, name): Native(name, handler) for name in names})
        return handler

    return register


def natives(handlers: dict[str, Callable[..., Value]]) -> dict[str, Native]:
    return {name: Native(name, handler) for name, handler in handlers.items()}


def is_prelude(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a front-end module. A function of ours that is traced is part of the prelude."""
    return str(namespace.get("__name__")).startswith("satgrad.frontend.")


def is_prelude_class(cls: type) -> bool:
    return cls.__module__.startswith("satgrad.frontend.")


def prelude_function(function: Any) -> Closure:
    """A function of the prelude as a value. Unlike a user's, it is not an input of the kernel."""
    return Closure(ClosureTag(definition_of(function.__code__, function.__globals__)), ())


def in_prelude(tracer: Tracer, function: Callable[..., Any], /, *args: Value, **keywords: Value) -> Value:
    """Trace a call of a function of the prelude, in place."""
    return tracer.call(prelude_function(function), *args, **keywords)


def defines(*functions: Any, method: str | None = None, owner: type = np.ndarray) -> Callable[[Function], Function]:
    """Let a function of the prelude stand for some of a library's, and perhaps for a method."""

    def register(function: Function) -> Function:
        def handler(tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
            args = tuple(arg.settled(tracer) for arg in args)
            return laid_out_like(tracer, in_prelude(tracer, function, *args, **keywords), args)

        tracer = inspect.Parameter("tracer", inspect.Parameter.POSITIONAL_ONLY)
        vars(handler)["__signature__"] = inspect.Signature([tracer, *inspect.signature(function).parameters.values()])
        handler.__module__ = function.__module__
        implements(*functions)(handler)
        if method:
            METHODS[owner, method] = Native(method, handler)
        return function

    return register


def intrinsic(handler: Callable[..., Value]) -> Native:
    """A handler that the prelude can import and call."""
    return Native(handler.__name__, handler)
