"""Results on their way out of a kernel: the terms to return, and how to make Python objects of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from satgrad.frontend import arrays, list_boundary, objects
from satgrad.frontend.inputs import Inputs, attributes
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import Cell, Object, Record, Scalar, Static, Tuple, Union, Value, Vector, node_of
from satgrad.frontend.views import Array
from satgrad.terms.program import Node

# Given the kernel's results and the call's inputs.
Maker = Callable[[Sequence[Any], Inputs], Any]


def assemble(cls: Any, keys: Sequence[Any] | None, items: list[Any]) -> Any:
    """A container of a class, without running any constructor of the user's."""
    if keys is None:
        return items if cls is list else tuple.__new__(cls, items)
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    instance = cls.__new__(cls)
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(instance, key, item)
    return instance


class Outputs:
    def __init__(self, m: Machine, containers: Sequence[Cell]) -> None:
        self.m, self.containers = m, list(containers)
        self.nodes: list[Node] = []
        self._buffers: dict[Cell, int] = {}
        self._path: list[Cell] = []

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def maker(self, value: Value) -> Maker:
        m = self.m
        match objects.usable(m, value):
            case Static(obj):
                return lambda *_: obj
            case Scalar(node):
                place = self.add(node)
                return lambda results, _: results[place]
            case Array() as array:
                return self._array(array)
            case Object(cell=cell) if cell in self.containers:
                index = self.containers.index(cell)
                return lambda _, inputs: inputs.containers[index]
            case Object(cell=cell) if cell not in self._path:
                self._path.append(cell)
                made = self.maker(m.contents(value))
                self._path.pop()
                return made
            case Union(alternatives=alternatives):
                options = [(self.add(node_of(flag)), self.maker(option)) for flag, option in alternatives]
                return lambda results, inputs: next(make for k, make in options if results[k])(results, inputs)
            case Vector() as vector:
                return list_boundary.maker(m, vector, self.add, assemble)
            case Tuple() | Record() as compound:
                return self._container(compound)
        raise m.refuse("a function, a range or an iterator is returned to Python", "return numbers and arrays")

    def _array(self, array: Array) -> Maker:
        m = self.m
        if array.is_whole and array.cell.ambient:
            leaf = m.context.cells.index(array.cell)
            return lambda _, inputs: inputs.leaves[leaf]
        cell = (array if array.is_whole else arrays.materialise(m, arrays.operand(m, array))).cell
        if cell not in self._buffers:
            self._buffers[cell] = self.add(m.version(cell))
        place = self._buffers[cell]
        return lambda results, _: results[place]

    def _container(self, compound: Tuple | Record) -> Maker:
        first = len(self.nodes)
        makers = [self.maker(part) for part in compound.parts]
        cls, keys = compound.tag if isinstance(compound, Record) else (compound.tag, None)
        if (
            cls is tuple
            and len(self.nodes) - first == len(makers)
            and all(isinstance(p, Scalar | Array) for p in compound.parts)
        ):
            cut = operator.itemgetter(slice(first, len(self.nodes)))
            return lambda results, _: cut(results)
        return lambda results, inputs: assemble(cls, keys, [make(results, inputs) for make in makers])


def refill(container: Any, fresh: Any) -> None:
    """Give a caller's list, dict or instance the contents that compiled code left in it."""
    if isinstance(container, list):
        container[:] = fresh
    elif isinstance(container, dict):
        container.clear()
        container.update(fresh)
    else:
        for name, item in attributes(fresh).items():
            object.__setattr__(container, name, item)
