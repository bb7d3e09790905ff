"""Calling a Python function from Numba's code, with arrays among its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from satgrad.runtime.ir.marks import jitable
from satgrad.terms.addresses import address_of, python_function_at


def _apply(address: int, arguments: tuple[Any, ...]) -> None:
    python_function_at(address)(*arguments)


@jitable
def _apply_in_python(address: int, arguments: tuple[Any, ...]) -> None:
    with numba.objmode():
        _apply(address, arguments)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def never_cached(_: Any) -> Any:
    """Tell Numba that the code around this holds addresses of this process, so that it caches no caller."""

    def emit(context: Any, code: Any, *_: Any) -> Any:
        mark = context.add_dynamic_addr(code, id(None), info="an address in this process")
        mark.operands[0].linkage = "weak_odr"  # Or LLVM would drop it as unused.
        return context.get_dummy_value()

    return numba.none(), emit


def in_python(function: Callable[..., None]) -> Any:
    """A Numba function that calls a Python one. It goes by address, since Numba pickles all that `objmode` names."""
    address = address_of(function)

    def call(*arguments: Any) -> None:
        never_cached()
        _apply_in_python(address, arguments)

    compiled = numba.njit(call)
    compiled.python_function = function  # It must live as long as its address does.
    return compiled
