"""Calling the Python function that computes a user's operation on arrays.

A kernel outlives its process in the cache, so it knows such a function only by a key, and asks `CHECKER` for the
address (Note [Addresses]). The function itself is looked up by its name at each call. It is given copies, and what it
returns is checked and copied back, so it never sees the kernel's memory.
"""

from __future__ import annotations

import ast
import hashlib
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from satgrad.terms.addresses import array_at, keep_under_key
from satgrad.terms.support.errors import Position, RuleError, suggestion

Place = int | str  # An argument's position, or its keyword.
_FLOAT = np.dtype(float)
_LATEST: dict[int, PythonRoutine] = {}  # By key. Those with one key differ only in the file that an error names.


@dataclass(frozen=True)
class PythonName:
    """The dotted name of a function, as a rule file gives it."""

    text: str
    position: Position = field(compare=False)
    folder: str = field(compare=False)  # That of the file, where a module is looked for first.

    def function(self) -> Callable[..., Any]:
        """What the name means now. Its module is imported if it has not been."""
        path, *attributes = self.text.split(".")
        found: Any = sys.modules.get(path) or self._first_import(path)
        for name in attributes:
            owner, path = path, f"{path}.{name}"
            if hasattr(found, name):
                found = getattr(found, name)
            elif hasattr(found, "__path__") and PathFinder.find_spec(path, found.__path__):
                found = self._imported(path)
            else:
                remedy = suggestion(name, dir(found), "correct the name, or define it before the rules are loaded")
                raise RuleError(f"`{owner}` has no `{name}`", remedy, self.position)
        if not callable(found):
            cause = f"`{self.text}` is of type {type(found).__name__}, not a function"
            raise RuleError(cause, "name a function", self.position)
        function: Callable[..., Any] = found
        return function

    def check(self) -> None:
        """The name must mean a function, and not another than the one beside the file."""
        module = self.text.partition(".")[0]
        if module == "satgrad":
            remedy = "name a function of NumPy, of SciPy or of your own"
            raise RuleError("a rule file cannot name satgrad's own functions", remedy, self.position)
        if module in sys.modules and (beside := self._beside(module)) and not _is_from(sys.modules[module], beside):
            cause = f"`{module}` has been imported from elsewhere, so it cannot mean {beside}"
            raise RuleError(cause, "give that file another name", self.position)
        self.function()

    def _beside(self, module: str) -> str | None:
        spec = PathFinder.find_spec(module, [self.folder])
        return spec.origin if spec else None

    def _first_import(self, module: str) -> ModuleType:
        importlib.invalidate_caches()  # The file may have been written a moment ago.
        if not (beside := self._beside(module)):
            return self._imported(module)
        if _is_from(sys.modules["__main__"], beside):  # To import the script would run it again.
            return sys.modules.setdefault(module, sys.modules["__main__"])
        sys.path.insert(0, self.folder)
        try:
            return self._imported(module)
        finally:
            sys.path.remove(self.folder)

    def _imported(self, module: str) -> ModuleType:
        try:
            return importlib.import_module(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                remedy = f"write its full name, as in `numpy.cumsum`; install it; or put `{module}.py` beside this file"
                raise RuleError(f"there is no module `{module}`", remedy, self.position) from None
            cause = f"importing `{module}` raised {type(error).__name__}: {error}"
            raise RuleError(cause, "correct that module", self.position) from error


def _is_from(module: ModuleType, file: str) -> bool:
    own = getattr(module, "__file__", None)
    return own is not None and Path(own).resolve() == Path(file).resolve()


@dataclass(frozen=True)
class PythonRoutine:
    """A call such as `numpy.convolve(x, k, mode="full")`."""

    name: PythonName
    places: tuple[Place, ...]  # Where each operand goes.
    literals: tuple[tuple[Place, str], ...]  # The other arguments, as text.
    results: tuple[tuple[str, type], ...]  # The name of each, and `float` or `int`; or `np.ndarray` if it has axes.

    def __post_init__(self) -> None:
        _LATEST[key := self.key] = self
        keep_under_key(key, lambda *words: _LATEST[key](*words))

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonRoutine, (self.name, self.places, self.literals, self.results)

    @property
    def key(self) -> int:
        """It is the same in every process, and short enough for a float to hold."""
        description = repr((self.name.text, self.name.position.line, self.places, self.literals, self.results))
        return int.from_bytes(hashlib.sha256(description.encode()).digest()[:6])

    def arguments(self, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        given = dict(zip(self.places, operands, strict=True)) | {at: ast.literal_eval(x) for at, x in self.literals}
        keywords = {place: x for place, x in given.items() if isinstance(place, str)}
        return [given[place] for place in range(len(given) - len(keywords))], keywords

    def fill(self, outputs: Sequence[Any], operands: Sequence[Any]) -> None:
        """Compute the results into `outputs`, which has a vector of one entry for each number."""
        for output, value in zip(outputs, self._values([x.shape for x in outputs], _copies(operands)), strict=True):
            output[...] = value

    def __call__(self, *words: Any) -> float:
        """The kernel's way in. Each output and operand is its rank, its address or value, and its lengths."""
        parts, count = list(_grouped(iter(words))), len(self.results)
        # A traceback keeps its frames' variables after the kernel has ended, so none of those is a view of its memory.
        operands = [array_at(x, shape, _FLOAT).copy() if shape else x for x, shape in parts[count:]]
        values = self._values([shape for _, shape in parts[:count]], operands)
        for (address, shape), value in zip(parts, values, strict=False):
            array_at(address, shape, _FLOAT)[...] = value
        return 0.0

    def _values(self, shapes: Sequence[tuple[int, ...]], operands: Sequence[Any]) -> list[Any]:
        function, (args, keywords) = self.name.function(), self.arguments(operands)
        try:
            returned = function(*args, **keywords)
        except Exception as error:
            error.add_note(f"{self.name.position}: {self.name.position.text.strip()}")
            raise
        count = len(self.results)
        if count > 1 and not (isinstance(returned, tuple | list) and len(returned) == count):
            raise self._mismatch(_described(returned), f"a tuple of {count} results")
        values = returned if count > 1 else [returned]
        return [self._checked(x, *result, shape) for x, result, shape in zip(values, self.results, shapes, strict=True)]

    def _checked(self, value: Any, name: str, kind: type, shape: tuple[int, ...]) -> Any:
        shape = shape if kind is np.ndarray else ()
        wanted = f"`{name}` as " + (f"a real array of shape {shape}" if shape else f"one {kind.__name__}")
        try:
            array = np.asarray(value)
        except ValueError:  # Its parts have different shapes.
            raise self._mismatch(_described(value), wanted) from None
        is_masked = type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value)
        # Several results must not pass for the rows of one.
        is_several = isinstance(value, tuple) and array.ndim > 1
        is_real = array.dtype.kind in ("biu" if kind is int else "biuf")
        if array.shape != shape or not is_real or is_masked or is_several:
            raise self._mismatch(_described(value), wanted)
        if kind is int and abs(int(array)) > 2**53:  # A kernel receives it as a float.
            raise self._mismatch(str(value), f"{wanted} of at most 2**53")
        return array

    def _mismatch(self, given: str, wanted: str) -> RuleError:
        cause = f"`{self.name.text}` gave {given}, but the operation declares {wanted}"
        return RuleError(cause, "correct the declaration, or name a function that gives just that", self.name.position)


def _copies(operands: Sequence[Any]) -> list[Any]:
    return [np.array(x, float, order="C") if np.ndim(x) else np.asarray(x).item() for x in operands]


def _grouped(words: Iterator[Any]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    for rank in words:
        yield next(words), tuple(itertools.islice(words, rank))


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"{'a masked' if np.ma.is_masked(value) else 'an'} array of {value.dtype} and shape {value.shape}"
    if isinstance(value, tuple | list):
        return f"a {'tuple' if isinstance(value, tuple) else 'list'} of {len(value)}"
    return "None" if value is None else f"one {getattr(value, 'dtype', type(value).__name__)}"
