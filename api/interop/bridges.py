"""The public functions for SymPy, PyTorch and JAX. Each imports its library's bridge only when it is called."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, Unpack

from satgrad.compiled import Compiled
from satgrad.driver.options import Keywords
from satgrad.transformations import jit

Function = Callable[..., Any]


def from_sympy(expr: Any, symbols: Any) -> Function:
    """A Python function of `symbols` that computes an expression, a matrix or a list of expressions.

    A list among the symbols is one parameter: a vector.
    """
    from satgrad.interop.sympy_reader import function_of

    return function_of(expr, symbols)


def to_sympy(f: Function, *example: Any, **options: Unpack[Keywords]) -> Any:
    """What `f` computes, as SymPy expressions.

    Each float in `example` becomes a symbol named after its parameter, a SymPy expression stands for itself,
    and all else is a constant. The simplifiers, which aim at speed, are off unless `optimize=True`.
    """
    from satgrad.interop.sympy_writer import expression_of

    return expression_of(jit(f, **(Keywords(optimize=False) | options)), example)


def to_torch(f: Function, **options: Unpack[Keywords]) -> Function:
    """`f` as an operation on tensors, which PyTorch differentiates in both modes and to any order."""
    return _bridged("torch", jit(f, **options))


def to_jax(f: Function, **options: Unpack[Keywords]) -> Function:
    """`f` as an operation on JAX's arrays, which works under `jit`, `vmap` and JAX's derivatives."""
    return _bridged("jax", jit(f, **options))


def _bridged(library: str, compiled: Compiled) -> Function:
    if importlib.util.find_spec(library) is None:
        remedy = f'run `pip install ".[{library}]"` in your clone of satgrad'
        raise ModuleNotFoundError(f"to_{library} needs the package `{library}`; {remedy}", name=library)
    call = importlib.import_module(f"{__package__}.{library}_bridge").call
    return functools.update_wrapper(functools.partial(call, compiled), compiled.function, updated=())
