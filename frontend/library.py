"""The table of Python's and NumPy's functions that can be compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from satgrad.frontend.values import Native, Value

Handler = TypeVar("Handler", bound=Callable[..., Value])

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
