"""Results on their way out of a kernel: the terms to return, and how to make Python objects of them."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, MutableSequence, Sequence
from types import CellType, FunctionType
from typing import Any

from satgrad.frontend import arrays, dtypes, list_boundary, objects, pandas_data
from satgrad.frontend.inputs import Inputs, attributes
from satgrad.frontend.machine import Machine
from satgrad.frontend.source import Definition, enclosed_code
from satgrad.frontend.streams import generator_at
from satgrad.frontend.values import (
    UNBOUND,
    Bound,
    Cell,
    Closure,
    Generator,
    Object,
    Record,
    Ref,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    Vector,
    View,
    node_of,
    tuple_of,
)
from satgrad.frontend.views import Array
from satgrad.terms.markers import MATERIALIZATIONS
from satgrad.terms.program import Node

# Given the kernel's results and the call's inputs.
Maker = Callable[[Sequence[Any], Inputs], Any]


def assemble(cls: Any, keys: Sequence[Any] | None, items: list[Any]) -> Any:
    """A container of a class, without running any constructor of the user's."""
    if keys is None:
        return items if cls is list else tuple.__new__(cls, items)
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    if cls in (pandas_data.Series, pandas_data.DataFrame):
        return items[0]  # An array, or a dict of them.
    if cls in MATERIALIZATIONS:
        return MATERIALIZATIONS[cls].build(**dict(zip(keys, items, strict=True)))
    instance = cls.__new__(cls)
    _set_fields(instance, zip(keys, items, strict=True))
    return instance


def _set_fields(instance: Any, fields: Iterable[tuple[str, Any]]) -> None:
    """As they are stored, so past any descriptor of the user's."""
    for name, item in fields:
        if hasattr(type(instance), "__slots__") and inspect.ismemberdescriptor(getattr(type(instance), name, None)):
            object.__setattr__(instance, name, item)
        else:
            object.__getattribute__(instance, "__dict__")[name] = item


class Outputs:
    def __init__(self, m: Machine, containers: Sequence[Cell] | None) -> None:
        """Without the inputs' `containers`, everything is made anew, and of exactly its class."""
        self.m, self.containers, self.is_detached = m, list(containers or ()), containers is None
        self.nodes: list[Node] = []
        self._buffers: dict[Cell, int] = {}
        self._path: list[Cell] = []
        self.gives_inputs = False  # Whether any maker gives back an object of the call's.

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def maker(self, value: Value) -> Maker:
        m = self.m
        match objects.usable(m, value):
            case Static(obj):
                return lambda *_: obj
            case Scalar(node, python, narrow):
                place = self.add(node)
                if narrow or (self.is_detached and not python):
                    return lambda results, _: dtypes.restored(results[place], objects.class_of(value))
                return lambda results, _: results[place]
            case Array() as array:
                return self._array(array)
            case Text(tag=function, parts=parts):
                pieces = self.maker(tuple_of(parts))
                return lambda *given: function(*pieces(*given))
            case Generator(parts=(Array() as state,)):
                words = self._array(state)
                return lambda *given: generator_at(words(*given))
            case Object(cell=cell) if cell in self.containers:
                index, self.gives_inputs = self.containers.index(cell), True
                return lambda _, inputs: inputs.containers[index]
            case Object(cell=cell) | Ref(cell) if cell not in self._path:
                self._path.append(cell)
                made = self.maker(m.state.contents[cell])
                self._path.pop()
                return made
            case Union(alternatives=alternatives):
                options = [(self.add(node_of(flag)), self.maker(option)) for flag, option in alternatives]
                return lambda results, inputs: next(make for k, make in options if results[k])(results, inputs)
            case Vector() as vector:
                return list_boundary.maker(m, vector, self.add, assemble)
            case View():
                return self.maker(m.contents(value))
            case Tuple() | Record() as compound:
                return self._container(compound)
            case Closure(tag=(definition, captured, defaulted, _), parts=parts):
                makers = dict(
                    zip((*captured, *(f"={name}" for name in defaulted)), map(self.maker, parts), strict=True)
                )
                return lambda *given: python_function(definition, {name: make(*given) for name, make in makers.items()})
            case Bound(tag=names, parts=parts):
                made, count = self.maker(tuple_of(parts)), len(parts) - len(names)
                return lambda *given: _partial(made(*given), count, names)
        cause = (
            f"the source cast that would give Python this `{objects.class_of(value).__name__}` cannot be materialised"
        )
        raise m.refuse(cause, "return the numbers and arrays that it is made of")

    def _array(self, array: Array) -> Maker:
        m = self.m
        if array.is_whole and array.cell.ambient and not self.is_detached:
            leaf, self.gives_inputs = m.context.cells.index(array.cell), True
            return lambda _, inputs: inputs.leaves[leaf]
        cell = (array if array.is_whole else arrays.materialise(m, arrays.operand(m, array))).cell
        if cell not in self._buffers:
            self._buffers[cell] = self.add(m.version(cell))
        place = self._buffers[cell]
        if cell.narrow:
            return lambda results, _: results[place].astype(cell.narrow)
        return lambda results, _: results[place]

    def _container(self, compound: Tuple | Record) -> Maker:
        first = len(self.nodes)
        makers = [self.maker(part) for part in compound.parts]
        cls, keys = compound.tag if isinstance(compound, Record) else (compound.tag, None)
        if (
            cls is tuple
            and not self.is_detached
            and len(self.nodes) - first == len(makers)
            and all(isinstance(p, Scalar | Array) and not arrays.narrow_of(p) for p in compound.parts)
        ):
            cut = operator.itemgetter(slice(first, len(self.nodes)))
            return lambda results, _: cut(results)
        return lambda results, inputs: assemble(cls, keys, [make(results, inputs) for make in makers])


def _partial(items: Sequence[Any], count: int, names: Sequence[str]) -> Any:
    return functools.partial(items[0], *items[1:count], **dict(zip(names, items[count:], strict=True)))


def python_function(definition: Definition, values: dict[str, Any]) -> Any:
    """A closure that compiled code made. A name that begins with `=` is that of a default."""
    captured = [name for name in values if not name.startswith("=")]
    code = enclosed_code(definition.tree, definition.owner, captured, definition.file)
    cells = tuple(CellType() if values[name] is UNBOUND.obj else CellType(values[name]) for name in code.co_freevars)
    function = FunctionType(code, definition.namespace, closure=cells)
    positional, keyword_only = (
        code.co_varnames[: code.co_argcount],
        [arg.arg for arg in definition.tree.args.kwonlyargs],
    )
    function.__defaults__ = tuple(values[f"={name}"] for name in positional if f"={name}" in values)
    function.__kwdefaults__ = {name: values[f"={name}"] for name in keyword_only if f"={name}" in values}
    return function


def refill(container: Any, fresh: Any) -> None:
    """Give a caller's list, dict or instance the contents that compiled code left in it."""
    if isinstance(container, MutableSequence):
        container.clear()
        container.extend(fresh)
    elif isinstance(container, dict):
        container.clear()
        container.update(fresh)
    else:
        _set_fields(container, attributes(fresh).items())
