"""The decorators that make a function callable from a kernel, on either back end.

A marked function is still plain Python, so that a kernel can also run uncompiled. In machine code a `jitable` one is
compiled from its source, and a `lowered` one is replaced by instructions that it supplies. The direct route reads the
marks, and Numba asks them for their `_numba_type_`. So Numba, which is slow to import, is loaded only if it is used.
A module from `--emit python` carries these same definitions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir

F = TypeVar("F", bound=Callable[..., Any])
BIT = ir.IntType(1)
DOUBLE = ir.DoubleType()
FLOAT = ir.FloatType()
INT64 = ir.IntType(64)


class Jitable(functools.partial[Any]):
    """A function whose machine code is compiled from `source`."""

    source: Any
    is_compact = False

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.extending import register_jitable

        register_jitable(error_model="numpy")(self.source)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self.source)


def jitable(function: F, source: Callable[..., Any] | None = None) -> F:
    """Its source, or that of another function in its place, is compiled with each kernel that calls it."""
    marked = Jitable(function)
    marked.source = source or function
    return cast(F, functools.update_wrapper(marked, function))


def compact(function: F) -> F:
    """A `jitable` function whose loops cost little beside a call of LAPACK. Optimising it for size is quicker."""
    marked: Any = jitable(function)
    marked.is_compact = True
    return cast(F, marked)


@jitable
def _declined(*_: Any) -> int:
    return 0


class Shortcut(Jitable):
    @functools.cached_property
    def _numba_type_(self) -> Any:
        return cast(Any, _declined)._numba_type_


def shortcut(function: F) -> F:
    """A `compact` function that gives 0 or False if it leaves its work to the caller.

    With Numba it always does, since Numba compiles each function of such code apart, which is slow.
    """
    marked = Shortcut(function)
    marked.source, marked.is_compact = function, True
    return cast(F, functools.update_wrapper(marked, function))


class Kind(NamedTuple):
    """A type of number, or of pointer to numbers. Calling one makes a signature, as in Numba: `f64(f64, i64)`.

    With `i64(...)`, a function takes any operands as they are. An array then comes as the pointer to its data.
    """

    name: str
    type: Any
    is_pointer: bool = False

    def __call__(self, *parameters: Any) -> Signature:
        return Signature(self, None if parameters == (...,) else parameters)


class Signature(NamedTuple):
    result: Kind
    parameters: tuple[Kind, ...] | None


f64 = Kind("float64", DOUBLE)
i64 = Kind("int64", INT64)
boolean = Kind("boolean", BIT)


class Lowered(functools.partial[Any]):
    """A function whose machine code is what `emit(code, *operands)` writes."""

    signature: Any
    emit: Callable[..., Any]

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from numba import types
        from numba.core.typing.templates import AbstractTemplate
        from numba.extending import lower_builtin

        def typed(kind: Kind) -> Any:
            return types.CPointer(getattr(types, kind.name)) if kind.is_pointer else getattr(types, kind.name)

        def generic(_: Any, operands: Any, __: Any) -> Any:
            result, parameters = self.signature
            return typed(result)(*(operands if parameters is None else map(typed, parameters)))

        def lower(context: Any, code: Any, signature: Any, operands: Any) -> Any:
            return self.emit(code, *(_plain(context, code, *x) for x in zip(signature.args, operands, strict=True)))

        lower_builtin(self, types.VarArg(types.Any))(lower)
        return types.Function(type("Template", (AbstractTemplate,), {"key": staticmethod(self), "generic": generic}))


def _plain(context: Any, code: Any, kind: Any, value: Any) -> Any:
    """One of Numba's values as a bit, a 64-bit number, a pointer or a tuple of those."""
    from numba import types

    if isinstance(kind, types.BaseTuple):
        return tuple(_plain(context, code, item, code.extract_value(value, k)) for k, item in enumerate(kind))
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, code, value).data
    return context.cast(code, value, kind, types.int64) if isinstance(kind, types.Integer) else value


def lowered(signature: Signature | None, emit: Callable[..., Any]) -> Callable[[F], F]:
    """With no signature, `emit` gets the direct route's own values, and Numba cannot call the function."""

    def mark(function: F) -> F:
        marked = Lowered(function)
        marked.signature, marked.emit = signature, emit
        return cast(F, functools.update_wrapper(marked, function))

    return mark


def offered(namespace: dict[str, Any]) -> list[str]:
    """The names that a module offers to kernels: its own public functions that are `jitable` or `lowered`."""
    marked = (name for name, x in namespace.items() if isinstance(x, Jitable | Lowered) and not name.startswith("_"))
    return sorted(name for name in marked if namespace[name].__module__ == namespace["__name__"])
