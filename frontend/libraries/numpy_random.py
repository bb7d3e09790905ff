"""NumPy's random generators: making one, and filling an array with its draws.

Compiled code draws the very numbers that NumPy would. The bit generator is in `pcg64.py`, and the samplers are
Numba's Python versions of NumPy's, which are traced like any other code. See Note [Streams].
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import dtypes, flow, streams
from satgrad.frontend.core.library import implements, in_prelude, intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Generator, Native, Scalar, Static, Value, constant_of, node_of, tuple_of
from satgrad.frontend.core.views import Array, Index
from satgrad.frontend.datamodel.objects import constant
from satgrad.frontend.libraries import pcg64
from satgrad.frontend.libraries.numpy_creation import dtype_from, shape_from
from satgrad.frontend.libraries.special_intrinsics import on_elements
from satgrad.frontend.python import handlers
from satgrad.terms.program import Node
from satgrad.terms.types import INT

_REPLACEMENTS: dict[str, FunctionType] = {}


def replaces_numba_sampler(sampler: FunctionType) -> FunctionType:
    """Use this in place of Numba's sampler of the same name."""
    _REPLACEMENTS[sampler.__name__] = sampler
    return sampler


@implements(np.random.default_rng)
def _default_rng(tracer: Tracer, seed: Value = NONE) -> Value:
    if isinstance(seed, Generator):
        return seed
    known = seed.obj if isinstance(seed, Static) else constant_of(seed)
    if type(known) is not int and not (isinstance(seed, Scalar) and seed.node.type is INT):
        raise tracer.refuse("`default_rng` needs one integer as its seed here", "give it one, or pass in the generator")
    state = arrays.new_array(tracer, INT, [tracer.build.constant(6)], "full", narrow=np.uint64)
    state.cell.is_stream = True
    if known is not None and known >= 0:
        words = streams.words_of(np.random.default_rng(known))
        arrays.assign(tracer, state, constant(tracer, tuple(map(np.uint64, words))))
    else:
        in_prelude(tracer, pcg64.seed_with, state, tracer.call(Static(int), seed))
    return Generator(None, (state,))


def _call_once_traced(function: FunctionType, tracer: Tracer, *args: Value) -> Value:
    """Samplers call one another from nested loops, which the prelude's inlining would trace again and again."""

    def body(tracer: Tracer, values: Sequence[Value]) -> Value:
        return in_prelude(tracer, function, *values)

    return handlers.call_catching(tracer, function, function.__name__, body, args)


@functools.cache
def _adopted(function: FunctionType) -> Native:
    """One of Numba's samplers, which are NumPy's in plain Python, made to draw from our generator."""
    used, own = inspect.getclosurevars(function), vars(pcg64)
    namespace: dict[str, Any] = {"__name__": pcg64.__name__}
    for name, obj in {**used.globals, **used.nonlocals}.items():
        ours = own.get(name, obj) if name.startswith("next_") else _REPLACEMENTS.get(name, obj)
        namespace[name] = _adopted(ours) if inspect.isfunction(ours) else ours
    adopted = FunctionType(function.__code__, namespace, closure=function.__closure__)
    return Native(function.__name__, functools.partial(_call_once_traced, adopted))


def _sampler(tracer: Tracer, named: Value) -> Value:
    if not isinstance(named, Static):
        return named
    if not isinstance(named.obj, str):
        return Static(_adopted(named.obj))
    return Static(_adopted(_REPLACEMENTS.get(f"random_{named.obj}") or _from_numba(tracer, named.obj)))


def _from_numba(tracer: Tracer, name: str) -> FunctionType:
    found = None
    with contextlib.suppress(ImportError):  # The module is not among those that Numba documents.
        found = getattr(importlib.import_module("numba.np.random.distributions"), f"random_{name}", None)
    if not isinstance(found, FunctionType):
        raise tracer.refuse(f"this version of Numba has no sampler for `{name}`", "draw the numbers outside")
    return found


@intrinsic
def numba_draw(tracer: Tracer, name: Static, *args: Value) -> Value:
    """One draw by Numba's own sampler, even if it has been replaced."""
    return tracer.call(Static(_adopted(_from_numba(tracer, name.obj))), *args)


@intrinsic
def drawn(tracer: Tracer, rng: Generator, sampler: Value, size: Value, dtype: Value, *parameters: Value) -> Value:
    """One draw for each element of a shape, in row-major order. The sampler is a function, or a name of Numba's."""
    sampler = _sampler(tracer, sampler)
    sources = [arrays.operand(tracer, parameter.settled(tracer)) for parameter in parameters]
    shape: Index = functools.reduce(functools.partial(arrays.broadcast_shapes, tracer), (x.shape for x in sources), ())
    if size != NONE:
        rank, shape = len(shape), shape_from(tracer, size)
        tracer.require(rank <= len(shape), ValueError, "the parameters have more axes than `size`")
    sources = [arrays.fitted(tracer, source, shape) for source in sources]
    wanted = dtype_from(tracer, dtype, float)

    def draw(index: Index) -> Node:
        number = tracer.call(sampler, rng.parts[0], *(source.number(index) for source in sources))
        return node_of(flow.each(tracer, lambda x: arrays.cast(tracer, x, wanted), number))

    def fill(array: Array, index: Index) -> None:
        if len(index) < len(shape):
            flow.repeat(tracer, array.shape[len(index)], lambda position: fill(array, (*index, position)))
        else:
            arrays.store(tracer, array, index, draw(index))

    if not shape:  # Only `integers`, which names a dtype, gives one of NumPy's numbers.
        is_python = wanted.kind == "f" or dtype == Static(int)
        return Scalar(draw(()), is_python, None if is_python else dtypes.narrow_of(wanted))
    array = arrays.as_array(tracer, tracer.call(Static(np.zeros), tuple_of(map(Scalar, shape)), Static(wanted)))
    fill(array, ())
    return array


@intrinsic
def state_of(tracer: Tracer, rng: Generator) -> Value:
    return rng.parts[0]


@intrinsic
def held_fixed(tracer: Tracer, parameter: Value) -> Value:
    """A parameter that decides which draws are rejected, so that the draw's slope by it would be biased."""
    return on_elements(tracer, "rejection_parameter", parameter)
