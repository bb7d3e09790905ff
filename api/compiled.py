"""Compiled functions, and what can be seen of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from satgrad.dispatch import Dispatcher, Specialisation, dispatcher
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.session import SessionSource
from satgrad.inspection import Inspection
from satgrad.options import complete
from satgrad.shortcut import MISS, Shortcut, no_shortcut
from satgrad.terms.markers import Transformation, Transformed


class Compiled(Transformed):
    """A function that is compiled at its first call, once for each kind of arguments."""

    def __init__(self, function: Callable[..., Any], transformation: Transformation) -> None:
        if not callable(function):
            raise TypeError(f"{transformation.kind} needs a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.transformation = function, transformation
        self._shortcut: Shortcut = no_shortcut

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return dispatcher(complete(dict(self.transformation.options)))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if keywords:
            return self._dispatcher(self, args, keywords)
        result = self._shortcut(self.function, args)
        if result is MISS:
            specialisation, inputs = self._dispatcher.find(self, args, keywords)
            result = specialisation.trace.make_result(specialisation.run(inputs), inputs)
            self._shortcut = specialisation.shortcut
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.function, self.transformation), {"_source": SessionSource()}

    def __repr__(self) -> str:
        return f"<satgrad.{self.transformation.kind} of {self.function!r}>"

    def inspect(self, /, *args: Any, **keywords: Any) -> Inspection:
        """Compile for these arguments, without running."""
        return Inspection(self._specialised(*args, **keywords)[0].pipeline)

    def _specialised(self, /, *args: Any, **keywords: Any) -> tuple[Specialisation, Inputs]:
        return self._dispatcher.find(self, args, keywords)
