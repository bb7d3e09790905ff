"""The operands of an extern: how Python makes objects of a kernel's leaves, and sees what a call did to them.

Python gets copies of arrays, lists, dicts and instances, which are the call's *mutables*. What it changes in one comes
back to the kernel with the result. If a new object keeps an array, as a k-d tree keeps its points, the handle of that
object refers to the traced array, and Python's copy is brought up to date whenever the handle is used.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from satgrad.frontend.boundary.inputs import Inputs, Unregistered, attributes
from satgrad.frontend.boundary.outputs import Maker, Outputs
from satgrad.frontend.core import stand_ins
from satgrad.frontend.core.library import is_prelude_class
from satgrad.frontend.core.streams import generator_at, words_of
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    DynamicList,
    Generator,
    Handle,
    Native,
    Object,
    OpaqueCode,
    Range,
    Record,
    Ref,
    Scalar,
    Slice,
    Static,
    Tuple,
    Value,
    Witnessed,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, Flat
from satgrad.frontend.datamodel import objects
from satgrad.terms.addresses import python_function_at


class Made(Inputs):
    """The objects of one call. It stands for the inputs, where a `Maker` looks for those."""

    __slots__ = ("handles", "kept", "mutables", "shown", "sources")

    def __init__(self, inputs: Inputs, kept: Mapping[int, Sequence[Any]]) -> None:
        """`kept` has the arrays that the object behind each handle keeps."""
        self.leaves, self.containers, self.made, self.kept = inputs.leaves, inputs.containers, {}, kept
        self.handles: list[Any] = []
        self.mutables: dict[int, Any] = {}  # By their numbers. One in an alternative that does not hold is missing.
        self.shown: Sequence[Any] = ()  # See `assignments.py`.
        self.sources: dict[int, Any] = {}  # For each array among them, the kernel's own.


class Operands(Outputs):
    """Collects the leaves of an extern's operands."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer, None)
        self.mutables: list[Value] = []
        self.inherited: list[int] = []  # The numbers of the arrays that handles among the operands keep.
        self.instances: list[Object] = []  # Those of the mutables that are equal only to themselves.
        self._known: dict[Value, Maker] = {}

    def maker(self, value: Value) -> Maker:
        match value:
            case Handle():
                return self._handle(value)
            case Scalar(origins=origins) if origins:  # See Note [Arrays with no axes].
                return self._mutable(value, functools.partial(super().maker, value), np.array)
            case Flat():
                raise self.tracer.refuse("Python cannot be given an array's `flat`", "use `.ravel()`")
            case Array():
                return self._mutable(value, lambda: self._array(value), np.array)
            case Generator(parts=(Array() as state,)):
                return self._mutable(value, lambda: self._array(state), generator_at)
            case Object() | Ref() | Record() | DynamicList() | Tuple() if _can_change(self.tracer, value):
                return self._mutable(value, functools.partial(super().maker, value))
            case Range(parts=parts) | Slice(parts=parts):
                return self._applied(objects.class_of(value), parts)
            case Bound(tag=(), parts=(Static(Native(name)), receiver)):
                return self._applied(getattr, (receiver, Static(name)))
            case Witnessed(parts=(original, *_)):
                return self.maker(original)
            case OpaqueCode(parts=parts) if value.tag.calls_back:
                return self._applied(python_function_at, parts)
            case Closure(original=FunctionType() as original):
                return lambda *_: original
            case Static(Unregistered(function)):
                return lambda *_: function
            case Static(Native(name)):
                raise self.tracer.refuse(f"`{name}` exists only in compiled code", "pass a function of your own")
        return super().maker(value)

    def _applied(self, function: Callable[..., Any], parts: Sequence[Value]) -> Maker:
        make = self.maker(tuple_of(parts))
        return lambda *given: function(*make(*given))

    def _mutable(self, value: Value, maker: Callable[[], Maker], copied: Callable[[Any], Any] | None = None) -> Maker:
        """A value that arrives twice is one object."""
        if value in self._known:
            return self._known[value]
        source, number = maker(), len(self.mutables)
        self.mutables.append(value)
        if isinstance(value, Object) and is_equal_only_to_itself(value.tag):
            self.instances.append(value)

        def make(leaves: Sequence[Any], made: Any) -> Any:
            if number not in made.mutables:
                made.mutables[number] = source(leaves, made)
                if copied:
                    made.sources[number] = made.mutables[number]
                    made.mutables[number] = copied(made.mutables[number])
            return made.mutables[number]

        self._known[value] = make
        return make

    def _handle(self, handle: Handle) -> Maker:
        place, arrays = self.add(node_of(handle.parts[0])), [x for x in handle.parts[1:] if isinstance(x, Array)]
        sources = {len(self.mutables) + k: self._array(array) for k, array in enumerate(arrays)}
        self.mutables += arrays
        self.inherited += sources

        def make(leaves: Sequence[Any], made: Any) -> Any:
            for (number, source), copy in zip(sources.items(), made.kept.get(leaves[place], ()), strict=False):
                made.mutables[number], made.sources[number] = copy, source(leaves, made)
                if not are_identical(copy, made.sources[number]):
                    copy.flags.writeable = True
                    copy[...] = made.sources[number]
            made.handles.append(made.containers[leaves[place]])
            return made.handles[-1]

        return make


def _can_change(tracer: Tracer, value: Value) -> bool:
    cls = objects.class_of(value)
    if is_prelude_class(cls) and not stand_ins.container_for(cls):
        raise tracer.refuse(f"this `{cls.__name__}` exists only in compiled code", "make it outside the function")
    return not issubclass(cls, tuple)


def is_equal_only_to_itself(cls: Any) -> bool:
    return cls.__eq__ is object.__eq__


def are_identical(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    """Bits are compared, since NaN is unequal to itself and -0.0 equals 0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return (
        a.tobytes() == b.tobytes() if a.size < 1024 else bool((a.view(bits := f"u{a.itemsize}") == b.view(bits)).all())
    )


def entries(obj: Any) -> dict[Any, Any]:
    """What a mutable other than an array holds."""
    if isinstance(obj, dict):
        return dict(obj)
    if isinstance(obj, list | set | deque):
        return dict(enumerate(obj))
    if isinstance(obj, CellType):
        return {} if obj == CellType() else {0: obj.cell_contents}
    return attributes(obj)


def watch(obj: Any, source: Any) -> Callable[[Any], bool]:
    """A test of whether a mutable has changed since it was made. `source` is what it is a copy of, if an array."""
    if isinstance(obj, np.ndarray):
        return lambda now: not are_identical(now, np.asarray(source))
    if isinstance(obj, np.random.Generator):
        words = words_of(obj)
        return lambda now: words_of(now) != words
    if (entry := stand_ins.for_class(type(obj))) and entry.container and hasattr(obj, "equals"):
        copy = obj.copy()
        return lambda now: not copy.equals(now)
    before = entries(obj)
    return lambda now: (
        list(map(id, (held := entries(now)).values())) != list(map(id, before.values())) or [*held] != [*before]
    )
