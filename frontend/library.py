"""The table of Python's and NumPy's functions that can be compiled."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from satgrad.frontend.values import Native, Value

Handler = TypeVar("Handler", bound=Callable[..., Value])
Function = TypeVar("Function", bound=Callable[..., Any])

# A handler takes the machine, and then the function's own arguments as values. None of them is a union.
FUNCTIONS: dict[Any, Native] = {}
METHODS: dict[tuple[type, str], Native] = {}


def implements(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        FUNCTIONS.update({function: Native(function.__name__, handler) for function in functions})
        return handler

    return register


def method(owner: type, *names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        METHODS.update({(owner, name): Native(name, handler) for name in names})
        return handler

    return register


def natives(handlers: dict[str, Callable[..., Value]]) -> dict[str, Native]:
    return {name: Native(name, handler) for name, handler in handlers.items()}


def is_prelude(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a `prelude*.py`, whose functions are traced in place of their calls."""
    return str(namespace.get("__name__")).startswith(f"{__package__}.prelude")


def defines(*functions: Any, method: str | None = None) -> Callable[[Function], Function]:
    """Let a function of the prelude stand for some of a library's, and perhaps for a method of arrays."""

    def register(function: Function) -> Function:
        def handler(m: Any, /, *args: Value, **keywords: Value) -> Value:
            result: Value = m.call(m.context.prelude_function(function), *args, **keywords)
            return result

        machine = inspect.Parameter("machine", inspect.Parameter.POSITIONAL_ONLY)
        vars(handler)["__signature__"] = inspect.Signature([machine, *inspect.signature(function).parameters.values()])
        implements(*functions)(handler)
        if method:
            METHODS[np.ndarray, method] = Native(method, handler)
        return function

    return register


def intrinsic(handler: Callable[..., Value]) -> Native:
    """A handler that the prelude can import and call."""
    return Native(handler.__name__, handler)
