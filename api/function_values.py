"""Custom derivatives, and functions that carry their derivatives with them.

The functions here only keep records. A *witness* says that a function is differentiable by some of its parameters, and
may hold the user's own JVP or VJP for them. The tracer reads the witnesses when it meets a call of the function.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from satgrad.driver.options import complete
from satgrad.driver.pickling import Wrapper
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.values import Closure, Handle, Static, Witnessed
from satgrad.frontend.transforms.transforms import is_one
from satgrad.linear import LinearMap
from satgrad.terms.addresses import address_of
from satgrad.terms.support import registry
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import UnsupportedError, suggestion
from satgrad.terms.support.registry import ATTACHED, FunctionValue, Indices, Opaque, Transformed, known_by_name

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]
Names = str | Sequence[str]


class Differentiable(FunctionValue, Wrapper):
    """Callable as its `original` is. Its linear maps take or give one entry for each name in `wrt`."""

    _pickled = ("is_closed", "witnesses", "is_linear", "given_transpose")

    def __init__(self, original: Any, *, is_closed: bool = False) -> None:
        if not callable(original):
            raise TypeError(f"a function is needed, not a {type(original).__name__}")
        functools.update_wrapper(self, original, updated=())
        super().__init__(original, is_closed=is_closed)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.original(*args, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bound = functools.partial(self, instance)
        parts = {"original": self._picklable(), "jvp": self.jvp, "vjp": self.vjp}
        vars(bound).update({name: functools.partial(part, instance) for name, part in parts.items()})
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the function by its parts. Its name will not do, since another module may have added witnesses."""
        return self._rebuilt_from(*((self.code.returns, self.code.arity) if self.code else ()))

    def _linear_map(self, kind: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Function]:
        wrt = 0 if self.is_linear else next(iter(self.witnesses), Indices()).wrt
        linear = LinearMap(kind, self, args, complete({}), wrt=wrt, keywords=keywords)
        is_bare = kind == "vjp" and is_one(wrt, 1 if wrt is not None else len(args) + len(keywords))
        return linear.value, (lambda cotangent: linear(cotangent)[0]) if is_bare else linear

    def jvp(self, /, *args: Any, **keywords: Any) -> tuple[Any, Function]:
        """`(value, differential)`."""
        return self._linear_map("linearize", args, keywords)

    def vjp(self, /, *args: Any, **keywords: Any) -> tuple[Any, Function]:
        """`(value, pullback)`."""
        return self._linear_map("vjp", args, keywords)


class Linear(Differentiable):
    """A function that is linear in its first parameter."""

    @property
    def transpose(self) -> Function:
        """If none was given, it is derived: `transpose(cotangent, example)`, where `example` has the input's shape.

        That may be left out if it is the cotangent's.
        """

        def derived(cotangent: Any, example: Any = None) -> Any:
            return self.vjp(cotangent if example is None else example)[1](cotangent)

        given: Function | None = self.given_transpose
        return given or derived


def _parameter_names(*functions: Any) -> list[str] | None:
    """The parameters of the first of these functions that is written in Python."""
    for function in functions:
        if isinstance(inspect.unwrap(function), FunctionType):
            return list(declared_signature(function).parameters)
    return None


def _indices(functions: Sequence[Any], wrt: Names | None, results: Any = None, writes: Names = ()) -> Indices:
    """What a witness covers, with its names checked against the parameters of the functions."""
    chosen = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
    written = (writes,) if isinstance(writes, str) else tuple(writes)
    named = [*([chosen] if isinstance(chosen, str) else chosen or ()), *written]
    known = _parameter_names(*functions)
    for name in named:
        if known is not None and name not in known:
            remedy = suggestion(str(name), known, f"it has {known}")
            raise TypeError(f"the function has no parameter `{name}`; {remedy}")
    return Indices(chosen, results if results is None or isinstance(results, int) else tuple(results), written)


def _record_of(function: Any) -> FunctionValue:
    """Where the derivatives of a callable are kept."""
    registry.note_registration()
    for holder in ("py_func", "__func__", "fget"):  # Numba's functions, methods and properties.
        function = getattr(function, holder, function)
    if isinstance(function, Transformed) and function.transformation.kind == "jit":
        return _record_of(function.function)
    if isinstance(function, FunctionValue):
        return function
    if not callable(function):
        raise TypeError(f"`of` must be a function, not a {type(function).__name__}")
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        signature = Inputs().describe(function)
        if hasattr(function, "__wrapped__") and signature == Inputs().describe(function.__wrapped__):
            return _record_of(function.__wrapped__)  # Compiled code looks straight through this wrapper.
        if signature[0] not in (Static, Closure, Witnessed, Handle):
            remedy = "write `f = sg.differentiable(f)` first, and call that"
            raise TypeError(f"a `{type(function).__name__}` cannot carry a derivative; {remedy}")
    if not isinstance(function, FunctionType) or is_from_library(function):
        return registry.REGISTERED.setdefault(function, FunctionValue(function))
    if getattr(vars(function).get(ATTACHED), "original", None) is not function:
        setattr(function, ATTACHED, FunctionValue(function))
    record: FunctionValue = getattr(function, ATTACHED)
    return record


@known_by_name
def differentiable(f: Function | None = None, /, *, wrt: Names | None = None) -> Any:
    """Declare a witness: `f` is differentiable by these parameters, or by all. Also a decorator, and for methods."""
    if f is None:
        return functools.partial(differentiable, wrt=wrt)
    declared = f if isinstance(f, Differentiable) else Differentiable(f)
    declared.witnesses.setdefault(_indices([f], wrt), {})
    registry.note_registration()
    return declared


@known_by_name
def derivative(
    *,
    of: Any,
    wrt: Names | None = None,
    kind: str = "vjp",
    results: int | Sequence[int] | None = None,
    writes: Names = (),
) -> Callable[[F], F]:
    """Register a function of the same parameters that gives `(value, pullback)`, or `(value, differential)` for "jvp".

    `results` limits it to some items of a tuple. With `writes`, its map speaks of `(value, *those arrays)`.
    Neither function has to compile: Python then runs it, on whole arrays. Both are taken to be pure.
    """
    if kind not in ("jvp", "vjp"):
        raise ValueError(f'kind must be "vjp" or "jvp", not {kind!r}')

    def register(entry: F) -> F:
        record = _record_of(of)
        record.witnesses.setdefault(_indices([record.original, entry], wrt, results, writes), {})[kind] = entry
        return entry

    return register


@known_by_name
def transpose(*, of: Any) -> Callable[[F], F]:
    """Register the transpose of a function that is linear in its first parameter.

    It takes the cotangent, and then either all of the function's other parameters or none of them.
    """

    def register(transposed: F) -> F:
        record = _record_of(of)
        record.is_linear, record.given_transpose = True, transposed
        return transposed

    return register


@known_by_name
def differentiable_function(
    original: Function, jvp: Function | None = None, vjp: Function | None = None, wrt: Names | None = None
) -> Differentiable:
    """A function value with these derivatives, and with none by any parameter outside `wrt`."""
    value = Differentiable(original, is_closed=True)
    value.witnesses[_indices([original, *filter(None, (jvp, vjp))], wrt)] = {"jvp": jvp, "vjp": vjp}
    return value


@known_by_name
def linear_function(original: Function, transpose: Function | None = None) -> Linear:
    """A function value that is linear in its first parameter."""
    value = Linear(original)
    value.is_linear, value.given_transpose = True, transpose
    return value


def _checked_call(function: Function, returns: type, *args: Any) -> Any:
    """Call an opaque function. It gets copies and gives back bare numbers, so whatever else it does is refused.

    A write is found by comparing. A read-only array would upset libraries that only demand a writable one.
    """
    before = [(arg, np.asarray(arg).tobytes()) for arg in args if not isinstance(arg, (float, int))]
    result = function(*args)
    if not before and returns is float and isinstance(result, float):  # The usual case is kept quick.
        return result
    if any(np.asarray(arg).tobytes() != contents for arg, contents in before):
        raise UnsupportedError("this opaque function wrote into its argument", "let it work on a `.copy()`")
    if any(isinstance(arg, np.ndarray) and np.may_share_memory(arg, result) for arg in args):
        raise UnsupportedError("this opaque function gave its argument, or a view of it", "let it give a `.copy()`")
    if np.iscomplexobj(result):
        raise UnsupportedError("this opaque function gave a complex result", "let it give `.real` or `.imag`")
    if isinstance(result, np.ndarray) and type(result) not in (np.ndarray, np.memmap):
        raise UnsupportedError(f"this opaque function gave a `{type(result).__name__}`", "let it give a plain array")
    if returns is not float and not np.array_equal(np.asarray(result, float).astype(returns), result):
        fits = "True or False" if returns is bool else "whole numbers, up to 2**53"
        raise TypeError(f"an opaque function with `returns={returns.__name__}` cannot give {result!r}, only {fits}")
    return result if np.ndim(result) else float(result)


class _Opaque(Differentiable):
    def __init__(self, function: Function, returns: type, arity: int) -> None:
        super().__init__(function)
        self._callback = functools.partial(_checked_call, function, returns)
        address = address_of(self._callback)
        self.code = Opaque(getattr(function, "__name__", "function"), arity, returns, address, calls_back=True)


def opaque(f: Function, *, returns: type = float) -> Differentiable:
    """Let compiled code call a pure Python function of numbers without reading it.

    Given arrays, it is called once, and must give an array with as many axes.
    `returns` is float, int or bool. It takes part in derivatives once it has one, from `derivative(of=...)`.
    """
    if returns not in (float, int, bool):
        raise TypeError("an opaque function returns a float, an int or a bool")
    if isinstance(f, np.ufunc):
        return _Opaque(f, returns, f.nin)
    parameters = declared_signature(f).parameters.values()
    return _Opaque(f, returns, sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))
