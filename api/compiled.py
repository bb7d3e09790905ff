"""What `jit`, `grad` and their like return: a callable that compiles itself when it is called.

A `Compiled` holds only a function and the record of a transformation. The tracer understands that pair, so to call one
is to dispatch a call of the object itself. It remembers the shortcut of its last call, which is tried first.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from satgrad.driver.dispatch import Dispatcher, dispatcher
from satgrad.driver.options import complete
from satgrad.driver.pickling import Wrapper
from satgrad.driver.shortcut import MISS, Shortcut, no_shortcut
from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.context import Relearn
from satgrad.inspection.inspector import Inspection
from satgrad.terms.names import Names
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.registry import Transformation, Transformed

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Compiled(Transformed, Wrapper):
    """A function that is compiled at its first call, once for each kind of arguments."""

    def __init__(self, function: Callable[..., Any], transformation: Transformation) -> None:
        if not callable(function):
            raise TypeError(f"{transformation.kind} needs a function, not a {type(function).__name__}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function, self.transformation = function, transformation
        self._shortcut: Shortcut = no_shortcut
        self._found: Dispatcher | None = None

    @property
    def _dispatcher(self) -> Dispatcher:
        self._found = self._found or dispatcher(complete(dict(self.transformation.options)))
        return self._found

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if keywords:
            return self._dispatcher.run(self, args, keywords).finished()
        try:
            result = self._shortcut(self, args)
        except Relearn:  # It has reached a trap, and has been undone.
            result = MISS
        if result is MISS:
            served = self._dispatcher.run(self, args, keywords)
            result, self._shortcut = served.finished(), served.specialisation.shortcut
        return result

    @functools.cached_property
    def _method(self) -> Compiled:
        """This function as a method. A derivative makes the writes to its `self`, as it does for a bound method."""
        return Compiled(self.function, self.transformation._replace(is_method=True))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bound = functools.partial(self._method, instance)
        inspector = functools.partial(self._method.inspect, instance)
        vars(bound).update(__name__=self.__name__, __doc__=self.__doc__, inspect=inspector)
        return bound

    @property
    def __signature__(self) -> inspect.Signature | None:
        try:
            signature = declared_signature(self.function)
        except ValueError:  # Some built-in functions have none.
            return None
        parameters, kind = list(signature.parameters.values()), self.transformation.kind
        if kind == "hvp":
            name = Names(signature.parameters).fresh("v")
            parameters.insert(0, inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY))
        return signature if kind == "jit" else inspect.Signature(parameters)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from satgrad.driver.numba.callers import numba_type  # Only Numba asks for this, and it is slow to import.

        return numba_type(self, self._specialised)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if (path := self._path()) and self.__module__ != "__main__":
            return path
        return self._rebuilt_from(self.transformation)

    def __repr__(self) -> str:
        return f"<satgrad.{self.transformation.kind} of {self.function!r}>"

    def inspect(self, /, *args: Any, **keywords: Any) -> Inspection:
        """Compile for these arguments, without running, except that Python makes the calls that are left to it."""
        return Inspection(self._dispatcher.rehearsed(self, args, keywords).pipeline)

    def _specialised(self, /, *args: Any, **keywords: Any) -> tuple[Specialisation, Inputs]:
        return self._dispatcher.find(self, args, keywords, hides_unread=False)


class CompiledFunction(Compiled, Generic[P, R]):
    """A compiled function whose parameters and result a type checker knows."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R: ...

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: CompiledFunction[Concatenate[Any, Q], R], instance: object, owner: type | None = None
        ) -> CompiledFunction[Q, R]: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...
