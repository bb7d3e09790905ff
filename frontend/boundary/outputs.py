"""Results on their way out of a kernel: the terms to return, and how to make Python objects of them.

A kernel returns a flat tuple of numbers and buffers. While `Outputs` collects their terms, it builds a `Maker`,
which is a Python closure that puts the user's objects together from that tuple after each call.

Note [Returned views]. A kernel gives only whole buffers. If a view shares its buffer with an input or with another
result, the kernel gives the view's offsets, steps and lengths, and NumPy takes the same view. Any other view is
copied, which nothing can tell. Where only the run decides which buffer or object a value is, the kernel gives the flags
of Note [Aliases] too.
"""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, MutableSequence, Sequence
from types import CellType, FunctionType, MappingProxyType
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, numpy_views
from satgrad.frontend.arrays.dynamic_lists import Pooled
from satgrad.frontend.boundary import list_boundary
from satgrad.frontend.boundary.inputs import Inputs, attributes
from satgrad.frontend.core import dtypes, stand_ins, views
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.heap import State
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.streams import generator_at
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    UNBOUND,
    Bound,
    Caught,
    Cell,
    Closure,
    ClosureTag,
    DynamicList,
    Generator,
    Handle,
    Object,
    Record,
    Ref,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    View,
    entries_of,
    leaves,
    nested,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import native_types, objects, outer_variables
from satgrad.frontend.datamodel.texts import exactly
from satgrad.frontend.source.definitions import Definition, enclosed_code
from satgrad.frontend.source.variables import ATTRIBUTE, WRAPS, Variable
from satgrad.terms.program import Node
from satgrad.terms.support.generated import generated
from satgrad.terms.support.registry import MATERIALIZATIONS
from satgrad.terms.types import REAL

# Given the kernel's results and the call's inputs.
Maker = Callable[[Sequence[Any], Inputs], Any]
_MOST_TUPLES = 100  # In one expression. Python's parser limits how deeply they nest.
_VIEWS = None, views.READ_ONLY, views.RESHAPED, views.RAVELLED, views.HELD  # The others are items of a growing list.


def assemble(cls: Any, keys: Sequence[Any] | None, items: list[Any], containers: Sequence[Any] = ()) -> Any:
    """A container of a class, without running any constructor of the user's."""
    if keys is None:
        return items if cls is list else tuple.__new__(cls, items)
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    if native_types.is_native(cls) and cls not in MATERIALIZATIONS:
        return native_types.restored(cls, keys, items)
    if container := stand_ins.container_for(cls):
        return container.restore(cls, dict(zip(keys, items, strict=True)), containers)
    if cls in MATERIALIZATIONS:
        return MATERIALIZATIONS[cls].build(**dict(zip(keys, items, strict=True)))
    instance = (object.__new__ if inspect.isfunction(cls.__new__) else cls.__new__)(cls)
    _set_fields(instance, zip(keys, items, strict=True))
    return instance


def _set_fields(instance: Any, fields: Iterable[tuple[str, Any]]) -> None:
    """Store fields in an instance directly, without going through any descriptor of the user's."""
    for name, item in fields:
        if item is Deleted:
            object.__delattr__(instance, name)
        elif hasattr(type(instance), "__slots__") and inspect.ismemberdescriptor(getattr(type(instance), name, None)):
            object.__setattr__(instance, name, item)
        else:
            object.__getattribute__(instance, "__dict__")[name] = item


class Deleted:
    """For `refill`: stands in a field that an instance has lost."""


class Blanks(tuple[Any, ...]):
    """Stands for a kernel's results when only shapes are wanted. The shapes of its arrays and views are right."""


class Appended(list[Any]):
    """For `refill`: the items that a list has gained."""


@functools.singledispatch
def either(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if flag else if_false()


class Outputs:
    """Collects the terms that a kernel must return for some values, and makes the `Maker` of each value."""

    def __init__(
        self, tracer: Tracer, containers: Sequence[Cell] | None, values: Sequence[Value] | None = None
    ) -> None:
        """Without the inputs' `containers`, everything is made anew, and of exactly its class.

        What is shared among `values` will be shared among the objects that are made of them.
        """
        self.tracer, self.containers, self.is_detached = tracer, list(containers or ()), containers is None
        self.nodes: list[Node] = []
        self.lengths: list[int] = []  # The places of the results that are lengths of views.
        self.singles: list[int] = []  # The places of the float32 arrays.
        self.gives_inputs = False  # Whether any maker needs the call's `Inputs`,
        self.gives_containers = False  # and its containers too.
        self._makers: dict[Cell, Maker] = {}
        self._path: list[Cell] = []
        self._plain: set[Maker] = set()  # Those that give one result as it is.
        self._displays: dict[Maker, str] = {}  # The expression for each of those, and for tuples of them.
        self._uses = collections.Counter[Cell]()
        self._keeps_identity = values is not None
        for value in (pending := list(values or ())):
            for cell in (leaf.cell for leaf in leaves(value) if isinstance(leaf, Ref)):
                self._uses[cell] += 1
                if self._uses[cell] == 1 and cell.type is None and cell not in self.containers:
                    pending.append(tracer.state.contents[cell])

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _result(self, node: Node) -> Maker:
        place = self.add(node)

        def make(results: Sequence[Any], _: Inputs) -> Any:
            return results[place]

        self._plain.add(make)
        self._displays[make] = f"results[{place}]"
        return make

    def maker(self, value: Value) -> Maker:
        tracer = self.tracer
        match value if isinstance(value, Handle) else objects.usable(tracer, value):
            case Handle(parts=(place, *_)):
                index, self.gives_inputs, self.gives_containers = self.add(node_of(place)), True, True
                return lambda results, inputs: inputs.containers[results[index]]
            case Caught(tag=tag, parts=parts):
                faults, numbers = {tracer.fault_code(x): x for x in tag.faults}, self.maker(tuple_of(parts))
                return lambda *given: faults[(found := numbers(*given))[0]].build(found[1:])
            case Static(obj):
                return lambda *_: obj
            case Mixed() as x if self.is_detached or (x.place.is_large and x.node.type is REAL):
                return self.maker(exactly(tracer, x))
            case Scalar(node, python, narrow):
                number = self._result(node)
                if not (narrow or self.is_detached):
                    return number
                cls, index = objects.class_of(value), len(self.nodes) - 1
                if python and not narrow:  # A kernel that runs as Python computes with NumPy's numbers.
                    return lambda results, _: cls(results[index])
                return lambda results, _: dtypes.restored(results[index], cls)
            case Array() as array:
                return self._array(array)
            case Text(tag=function, parts=parts):
                pieces = self.maker(tuple_of(parts))
                return lambda *given: function(*pieces(*given))
            case Generator(parts=(Array() as state,)):
                words = self._array(state)
                return lambda *given: generator_at(words(*given))
            case Object(tag=cls) if cls is tuple:
                return self.maker(Text(tuple, (tracer.new_object(list, tracer.contents(value)),)))
            case Object(cell=cell) if cell not in self._path:
                return self._cell(cell, lambda: self._contents(tracer.contents(value)))
            case Ref(cell) if cell not in self._path:
                return self._cell(cell, lambda: self._variable(tracer.state.contents[cell]))
            case Union() as union:
                return self._union(union, self.maker)
            case objects.FieldsView(parts=(source,)):
                instance = self.maker(source)
                return lambda *given: vars(instance(*given))
            case native_types.Proxy(parts=(source,)):
                mapping = self.maker(source)
                return lambda *given: MappingProxyType(mapping(*given))
            case View(tag=listing, parts=(source,)):
                owner, name = self.maker(source), listing.__name__.removeprefix("_")
                return lambda *given: getattr(owner(*given), name)()
            case Tuple() | Record() | DynamicList():
                if self._keeps_identity and not issubclass(objects.class_of(value), tuple):
                    tracer.context.share_globals()
                return self._contents(value)
            case Closure(tag=ClosureTag(definition=definition, captured=captured, defaulted=defaulted), parts=parts):
                cells = (self.maker(x) if isinstance(x, Ref) else self._variable(x) for x in parts[: len(captured)])
                makers = dict(zip(captured, cells, strict=True))
                defaults = zip(defaulted, parts[len(captured) :], strict=True)
                makers |= {f"={name}": self.maker(x) for name, x in defaults if not name.startswith(ATTRIBUTE)}
                return lambda *given: python_function(definition, {name: make(*given) for name, make in makers.items()})
            case Bound(tag=names, parts=parts):
                made, count = self.maker(tuple_of(parts)), len(parts) - len(names)
                return lambda *given: _partial(made(*given), count, names)
        name = objects.class_of(value).__name__
        cause = f"the source cast that would give Python this `{name}` cannot be materialised"
        raise tracer.refuse(cause, "return the numbers and arrays that it is made of")

    def refill(self, cell: Cell, before: Mapping[Cell, Value], is_unread: bool) -> Maker:
        """The maker of the new contents of a container among the inputs. A field that is never assigned is left
        alone.
        """
        assigned, itself = self.tracer.observed.assigned, self._input(cell)

        def changes(contents: Value) -> Maker:
            if isinstance(contents, Union):
                return self._union(contents, changes)
            only_grows = not self.tracer.observed.rearranges_lists
            if only_grows and isinstance(contents, DynamicList) and not dynamic_lists.is_plain(contents.structure):
                old = before[cell]
                make = self._list(contents, State(dict(before)).reachable([old]))
                count = len(old.parts) if isinstance(old, Tuple) else 0
                return lambda *given: itself(*given)[:count] + make(*given)[count:]
            if not isinstance(contents, Record) or contents.owner in (set, *MATERIALIZATIONS):
                return self._contents(contents)
            makers = {
                key: self.maker(item)
                if key in assigned
                else lambda *given, key=key: native_types.held_in(itself(*given), key)
                for key, item in contents.items.items()
                if key in assigned or native_types.is_keyed(contents.owner)
            }
            if not issubclass(contents.owner, dict):
                makers |= {key: lambda *_: Deleted for key in entries_of(before[cell]) if key not in contents.items}
            return lambda *given: {key: make(*given) for key, make in makers.items()}

        make = changes(self.tracer.state.contents[cell])
        return (lambda *given: Appended(make(*given))) if is_unread else make

    def _union(self, union: Union, maker: Callable[[Value], Maker]) -> Maker:
        options = [(self.add(node_of(flag)), maker(option)) for flag, option in union.alternatives]
        return lambda results, inputs: next(make for k, make in options if results[k])(results, inputs)

    def _contents(self, contents: Value) -> Maker:
        if isinstance(contents, DynamicList):
            return self._list(contents)
        if isinstance(contents, Union):
            return self._union(contents, self._contents)
        return self._container(contents) if isinstance(contents, Tuple | Record) else self.maker(contents)

    def _list(self, dynamic: DynamicList, kept: Collection[Cell] = ()) -> Maker:
        """The maker of a dynamic list. Its items are copies, so it refuses any of the caller's objects but those in
        `kept`.
        """
        tracer, parts = self.tracer, list(nested(dynamic.structure))
        if self._keeps_identity:
            sorts = dynamic_lists.sorts_to_refer_to(tracer, dynamic.structure)
            sorts = {x for x in sorts if not kept or "view" in tracer.observed.listed[x]}
            if sorts - tracer.assumed.listed_by_reference:  # See Note [Dynamic lists].
                tracer.assumed.listed_by_reference |= sorts
                raise Retrace
            listed = (x for x in self.containers if dynamic_lists.is_listed(tracer, x) and x not in kept)
            held = {list if isinstance(x, Pooled) and x.tag.is_list else objects.class_of(x) for x in parts}
            for cls in held.intersection(objects.class_of(tracer.state.contents[cell]) for cell in listed):
                if not objects.is_frozen(cls):
                    cause = f"Python would get copies of its own `{cls.__name__}` objects, in a list of run-time length"
                    raise tracer.refuse(cause, "give back their indices, or put copies in the list")
        self.gives_inputs |= any(isinstance(part, Array) for part in parts)
        self._needs_containers(parts)
        return list_boundary.maker(tracer, dynamic, self.add, assemble, keeps_classes=self.is_detached)

    def _variable(self, contents: Value) -> Maker:
        if outer_variables.is_variable(contents):
            if isinstance(contents, Object) and self._is_input(contents.cell):
                variable = self._input(contents.cell)
                return lambda *given: variable(*given).holder
            if self._keeps_identity:
                self.tracer.context.share_globals()
            contents = outer_variables.held(self.tracer, contents)
        make = self.maker(contents)
        return lambda *given: CellType() if (held := make(*given)) is UNBOUND.obj else CellType(held)

    def _is_input(self, cell: Cell) -> bool:
        return not self.is_detached and (cell.ambient or cell in self.containers)

    def _input(self, cell: Cell) -> Maker:
        self.gives_inputs = True
        if cell.ambient:
            leaf = self.tracer.context.cells.index(cell)
            return lambda _, inputs: inputs.leaves[leaf]
        index, self.gives_containers = self.containers.index(cell), True
        return lambda _, inputs: inputs.containers[index]

    def _is_shared(self, cell: Cell) -> bool:
        """Whether the caller can reach this cell by more than one route, so that its identity matters."""
        partners = self.tracer.state.partners(cell)
        return self._is_input(cell) or self._uses[cell] > 1 or any(self._is_input(p) or self._uses[p] for p in partners)

    def _cell(self, cell: Cell, maker: Callable[[], Maker]) -> Maker:
        """The maker of the one Python object for a buffer, a container or a variable. `maker` is asked if it is a
        new one.
        """
        if self._is_input(cell):
            return self._input(cell)
        if cell not in self._makers:
            self._path.append(cell)
            make = maker()
            self._path.pop()
            if make not in self._plain and self._keeps_identity and self._is_shared(cell):
                make, self.gives_inputs = _once(make), True
            for other, is_same in self.tracer.state.partners(cell).items() if self._keeps_identity else ():
                if self._is_input(other) or other in self._makers:
                    differs = self.add(self.tracer.build("negate", is_same))
                    make = _unless_same(differs, make, self._makers.get(other) or self._input(other))
            self._makers[cell] = make
        return self._makers[cell]

    def _buffer(self, cell: Cell) -> Maker:
        def maker() -> Maker:
            if cell.narrow is np.float32:
                self.singles.append(len(self.nodes))
            stored = self._result(self.tracer.version(cell))
            return (lambda *given: _in_dtype(stored(*given), cell.narrow)) if cell.narrow else stored

        return self._cell(cell, maker)

    def _array(self, array: Array) -> Maker:
        tracer = self.tracer
        if array.is_whole:
            return self._buffer(array.cell)
        if not (self._keeps_identity and self._is_shared(array.cell)) or array.tag.frozen not in _VIEWS:
            return self._buffer(arrays.materialise(tracer, array).cell)
        buffer, places = self._buffer(array.cell), {length: self.add(length) for length in array.shape}
        take = numpy_views.taker(array, lambda node: places[node] if node in places else self.add(node))
        dtype, shape = arrays.operand(tracer, array).dtype, [places[length] for length in array.shape]
        self.lengths += shape

        def make(results: Sequence[Any], inputs: Inputs) -> Any:
            if type(results) is Blanks:
                return np.ones([results[place] for place in shape], dtype)
            return take(buffer(results, inputs), results)

        return make

    def _container(self, compound: Tuple | Record) -> Maker:
        makers = [self.maker(part) for part in compound.parts]
        cls, keys = compound.tag if isinstance(compound, Record) else (compound.tag, None)
        if cls is tuple and all(make in self._displays for make in makers):
            # Nested calls would take half as long as a small kernel does.
            display = f"({''.join(f'{self._displays[make]},' for make in makers)})"
            if display.count("(") <= _MOST_TUPLES:
                whole: Maker = generated("make", ["results", "inputs"], [f"return {display}"], {})
                self._displays[whole] = display
                return whole
        if cls is tuple:
            return lambda results, inputs: tuple([make(results, inputs) for make in makers])
        if not self._needs_containers([compound]):
            return lambda results, inputs: assemble(cls, keys, [make(results, inputs) for make in makers])
        return lambda results, inputs: assemble(cls, keys, [f(results, inputs) for f in makers], inputs.containers)

    def _needs_containers(self, parts: Iterable[Value]) -> bool:
        """Whether any stands for a library's container that needs the call's own, as a Series does for its labels."""
        records = (x for x in parts if isinstance(x, Record))
        is_needed = any((kind := stand_ins.container_of(x)) and kind.needs_containers(x) for x in records)
        self.gives_inputs |= is_needed
        self.gives_containers |= is_needed
        return is_needed


def _once(make: Maker) -> Maker:
    def remembered(results: Sequence[Any], inputs: Inputs) -> Any:
        if make not in inputs.made or inputs.made[make][0] is not results:
            inputs.made[make] = results, make(results, inputs)
        return inputs.made[make][1]

    return remembered


def _unless_same(differs: int, own: Maker, other: Maker) -> Maker:
    def make(results: Sequence[Any], inputs: Inputs) -> Any:
        if type(flag := results[differs]) is bool:
            return (own if flag else other)(results, inputs)
        return either(flag, lambda: own(results, inputs), lambda: other(results, inputs))

    return make


def _partial(items: Sequence[Any], count: int, names: Sequence[str]) -> Any:
    return functools.partial(items[0], *items[1:count], **dict(zip(names, items[count:], strict=True)))


def python_function(definition: Definition, values: dict[str, Any]) -> Any:
    """A closure that compiled code made. A name that begins with `=` has a default, and any other a cell."""
    captured = [name for name in values if not name.startswith("=")]
    code = enclosed_code(definition.tree, definition.owner, captured, definition.file)
    cells = tuple(values[name] for name in code.co_freevars)
    function = FunctionType(code, definition.namespace, closure=cells)
    positional = code.co_varnames[: code.co_argcount]
    keyword_only = [arg.arg for arg in definition.tree.args.kwonlyargs]
    function.__defaults__ = tuple(values[f"={name}"] for name in positional if f"={name}" in values)
    function.__kwdefaults__ = {name: values[f"={name}"] for name in keyword_only if f"={name}" in values}
    return functools.update_wrapper(function, values[f"={WRAPS}"]) if f"={WRAPS}" in values else function


def refill(container: Any, fresh: Any) -> None:
    """Give a caller's list, dict or instance the contents that compiled code left in it."""
    if isinstance(container, MutableSequence):
        if not isinstance(fresh, Appended):
            container.clear()
        container.extend(fresh)
    elif isinstance(container, dict):
        native_types.store_in(container, fresh)
    elif isinstance(container, set):
        container -= container - fresh
        container |= fresh
    else:
        _set_fields(container, (fresh if type(fresh) is dict else attributes(fresh)).items())
        if isinstance(container, Variable):
            container.commit()


def _in_dtype(array: Any, narrow: Any) -> Any:
    """`array` may stand for an array in generated code, where Numba's `astype` takes no `copy`."""
    return array if type(array) is np.ndarray and array.dtype == narrow else array.astype(narrow)
