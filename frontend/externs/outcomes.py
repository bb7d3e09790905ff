"""What a call in Python gave, sorted into what a kernel can hold and what must stay in Python. See Note [Learning].

Numbers, constants and tuples come to the kernel. So does an array, a dict or a list of floats that nothing else refers
to, since a copy cannot be told from it. Anything else stays in Python, and the kernel gets a handle. As an input is,
an outcome is taken apart into leaves and a signature.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.boundary.inputs import ARRAY, NUMBERS, Inputs, Signature
from satgrad.frontend.core import dtypes, stand_ins
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.values import Bound, DynamicList, Handle, Record, Static, Tuple
from satgrad.frontend.externs.files import Files

# The signatures that only outcomes have. An operand is one of the call's mutables, and an unchanged entry is as it was.
CONSTANT, FUNCTION, OPERAND, UNCHANGED = "constant", "function", "operand", "unchanged"
NOTHING = CONSTANT, Static(None)
_CONSTANTS = type(None), type(...), type(NotImplemented), type, ModuleType, enum.Enum, np.dtype, np.ufunc
_MOST_ITEMS = 32


class Part(NamedTuple):
    """A part of an outcome: the start of its signature, and its own parts or the object that gives the rest."""

    kind: Any
    tag: Any = None
    parts: Sequence[Part] = ()
    obj: Any = None


class Outcome(NamedTuple):
    result: Part = Part(*NOTHING)
    changes: Sequence[tuple[int, Part]] = ()  # The new contents of some mutables.
    kept: tuple[int, ...] = ()  # The mutables that Python still refers to.
    copies: Sequence[Any] = ()  # Python's copies of the arrays that the handles in the result refer to.
    error: BaseException | None = None
    files: Files | None = None
    streams: Sequence[Any] = ()  # Where a report has shown floats.


PLAIN = Outcome()


class Mode(enum.Enum):
    """How much of a result comes to the kernel."""

    USUAL = enum.auto()
    COPIED = enum.auto()  # Whatever can, even if Python still refers to it.
    KNOWN = enum.auto()  # A string too, as a constant.
    NUMBERS = enum.auto()  # Only numbers, arrays and None, since the site has had too many outcomes.
    NOTHING = enum.auto()


def _references(box: list[Any], place: int) -> int:
    return sys.getrefcount(box[place])


_ALONE = _references([object()], 0)


def _owns_memory(array: np.ndarray[Any, Any]) -> bool:
    """Whether nothing else can reach the memory of an array that nothing else refers to."""
    if array.base is None:
        return array.flags.owndata
    return type(array.base) is np.ndarray and _references([array.base], 0) <= _ALONE + 1 and array.base.flags.owndata


class Sorter:
    def __init__(self, mutables: Mapping[int, Any], mode: Mode) -> None:
        self.operands, self.mode = {id(obj): number for number, obj in mutables.items()}, mode
        self.held: list[Any] = []  # The objects that stay in Python.

    def take(self, box: list[Any], place: int) -> Part:
        """Sort an item of a list, and remove it. Only so can it be seen whether anything else refers to it."""
        copies = self.mode in (Mode.COPIED, Mode.KNOWN)
        is_alone = _references(box, place) <= _ALONE
        obj, box[place] = box[place], None
        kind = type(obj)
        if self.mode is Mode.NOTHING:
            return self._held(obj)
        if id(obj) in self.operands and self.mode is not Mode.NUMBERS:
            return Part(OPERAND, self.operands[id(obj)])
        if obj is None or (kind in (bool, np.bool_) and self.mode is Mode.USUAL):  # Then a dead branch is not traced.
            return Part(CONSTANT, Static(obj))
        if kind in NUMBERS and (kind is not int or -(2**63) <= obj < 2**63):
            return Part(None, obj=obj)
        if kind is np.ndarray and dtypes.is_supported(obj.dtype):
            is_alone = is_alone and _owns_memory(obj)
            return Part(None, obj=obj if is_alone else obj.copy("K")) if is_alone or copies else self._held(obj)
        if kind is list and (is_alone or copies) and set(map(type, obj)) in ({float}, {np.float64}):
            return Part(DynamicList, type(obj[0]) is float, [Part(None, obj=np.array(obj))])
        if self.mode is Mode.NUMBERS:
            return self._held(obj)
        if isinstance(obj, _CONSTANTS) or (kind is str and self.mode is Mode.KNOWN):
            return Part(CONSTANT, Static(obj))
        if kind is FunctionType and "<" not in obj.__qualname__ and not obj.__closure__:
            return Part(FUNCTION, obj)
        if kind is MethodType and not is_from_library(obj.__func__):
            return Part(Bound, (), [Part(FUNCTION, obj.__func__), self._held(obj.__self__)])
        if copies and (entry := stand_ins.for_class(kind)) and entry.container:
            return Part(None, obj=obj.copy())
        is_tuple = kind is tuple or (
            isinstance(obj, tuple) and hasattr(kind, "_fields") and not hasattr(obj, "__dict__")
        )
        is_record = kind is dict and (is_alone or copies) and obj and {str}.issuperset(map(type, obj))
        if not (is_tuple or is_record or (kind is list and copies)) or len(obj) > _MOST_ITEMS:
            return self._held(obj)
        tag, items = ((dict, tuple(obj)), list(obj.values())) if is_record else (kind, list(obj))
        del obj
        return Part(Record if is_record else Tuple, tag, [self.take(items, k) for k in range(len(items))])

    def _held(self, obj: Any) -> Part:
        self.held.append(obj)
        return Part(Handle, type(obj), obj=obj)


def described(part: Part, inputs: Inputs, knows_integers: bool = False) -> Signature:
    """A part's signature. Its leaves are added to the inputs'. That of a handle is its place among their containers."""
    if knows_integers and part.kind is None and isinstance(part.obj, int | np.integer | np.bool_):
        return CONSTANT, Static(part.obj)
    if part.kind is None:
        return inputs.describe(part.obj)
    if part.kind is Handle:
        inputs.leaves.append(len(inputs.containers))
        inputs.containers.append(part.obj)
    return part.kind, part.tag, *(described(each, inputs, knows_integers) for each in part.parts)


def conformed(obj: Any, signature: Signature) -> Part:
    """An object as a part with a signature that is known beforehand. It raises `TypeError` if it has none such."""
    is_number = signature in NUMBERS
    if is_number or signature[0] == ARRAY:
        dtype, rank = (np.dtype(signature), 0) if is_number else signature[1:3]
        array = np.asarray(obj)
        if array.ndim != rank or array.dtype.kind not in "fiub" or np.ma.isMaskedArray(obj):
            raise TypeError
        return Part(None, obj=signature(array[()]) if is_number else np.array(array, dtype, order="C"))
    kind, tag, *parts = signature
    if kind is Handle or (kind == CONSTANT and Static(obj) == tag):
        return Part(kind, tag, obj=obj)
    if kind is DynamicList:
        return Part(kind, tag, [conformed(obj, parts[0])])
    if kind is Record and isinstance(obj, dict) and obj.keys() == set(tag[1]):
        obj = [obj[key] for key in tag[1]]
    if kind not in (Record, Tuple) or not isinstance(obj, tuple | list) or len(obj) != len(parts):
        raise TypeError
    return Part(kind, tag, list(map(conformed, obj, parts)))
