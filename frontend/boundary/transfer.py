"""Passing numbers and arrays from a kernel to Python, as printing, callbacks and delegated derivatives all do.

A kernel can call Python only with doubles (see Note [Addresses]), so it sends one double at a time. An array is its
lengths and then its elements, in row-major order. An integer is its two halves, since a double cannot hold all 64 bits.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from satgrad.frontend.core import dtypes
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.tracer import Tracer
from satgrad.terms.program import Node
from satgrad.terms.types import INT, Buffer, Type


def send(tracer: Tracer, push: Callable[[Node, Node], Node], token: Node, node: Node) -> Node:
    """Send a term. `push(token, double)` gives the token for the next push, which keeps the pushes in order."""
    build, element = tracer.build, functools.partial(send, tracer, push)
    if isinstance(node.type, Buffer):
        token = functools.reduce(element, shape := build.shape(node), token)
        return tracer.fold(shape, [token], lambda index, last: [element(last[0], build("load", node, *index))])[0]
    return functools.reduce(push, build.doubles(node), token)


def received(type: Type, doubles: Iterator[float]) -> Any:
    """Python's side of `send`: the next number or array, given its type."""
    if isinstance(type, Buffer):
        shape = [received(INT, doubles) for _ in range(type.rank)]
        items = (received(INT, doubles) for _ in itertools.count()) if type.element is INT else doubles
        return np.fromiter(items, dtypes.WIDE[type.element], math.prod(shape)).reshape(shape)
    if type is INT:
        return (int(next(doubles)) << 32) + int(next(doubles))
    return PYTHON_TYPES[type](next(doubles))
