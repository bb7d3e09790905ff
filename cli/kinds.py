"""The types of arguments, as `--types` and annotations spell them.

These are called kinds, to tell them from the types of terms. A kind serves to convert data, or to make up an example.
"""

from __future__ import annotations

import ast
import contextlib
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from satgrad.cli.errors import UsageError
from satgrad.frontend.boundary.outputs import assemble
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import suggestion

_NARROW = [np.dtype(code) for code in ("f4", "i1", "i2", "i4", "u1", "u2", "u4", "u8")]
_ELEMENTS: dict[str, type] = {
    **{"f64": float, "i64": int, "bool": bool},
    **{"float64": float, "int64": int, "float": float, "int": int},
    **{f"{d.kind}{8 * d.itemsize}": d.type for d in _NARROW},
    **{d.name: d.type for d in _NARROW},
}
_CLASSES: tuple[tuple[type, Any], ...] = (
    *((dtype.type, dtype.type) for dtype in _NARROW),
    *((bool, (bool, np.bool_)), (int, (int, np.integer)), (float, (float, np.floating))),
)
_SPELLINGS = "write f64, f32, i64, u8 or bool, an array such as f64[:, :], or a tuple such as (f64, i64)"


@dataclass(frozen=True)
class Numeric:
    element: type
    rank: int = 0

    def __str__(self) -> str:
        name = next(name for name, element in _ELEMENTS.items() if element is self.element)
        return name + (f"[{', '.join(':' * self.rank)}]" if self.rank else "")


@dataclass(frozen=True)
class Record:
    """A NamedTuple or a dataclass."""

    cls: type
    fields: dict[str, Kind]


Kind = Numeric | Record | tuple["Kind", ...]


def parse_kinds(text: str) -> list[Kind]:
    try:
        tree = ast.parse(f"[{text}]", mode="eval").body
    except SyntaxError:
        tree = None
    if not isinstance(tree, ast.List):
        raise UsageError(f"--types: `{text}` is not a list of types with commas between them; {_SPELLINGS}")
    return [_parsed(item) for item in tree.elts]


def _parsed(tree: ast.expr) -> Kind:
    match tree:
        case ast.Tuple(elts=items):
            return tuple(map(_parsed, items))
        case ast.Name(id=name):
            return Numeric(_element(name))
        case ast.Subscript(value=ast.Name(id=name), slice=index):
            axes = index.elts if isinstance(index, ast.Tuple) else [index]
            if all(ast.unparse(axis) in (":", "::1") for axis in axes):
                return Numeric(_element(name), len(axes))
    raise UsageError(f"--types: `{ast.unparse(tree)}` is not a type; {_SPELLINGS}")


def _element(name: str) -> type:
    if name not in _ELEMENTS:
        raise UsageError(f"--types: there is no type `{name}`; {suggestion(name, _ELEMENTS, _SPELLINGS)}")
    return _ELEMENTS[name]


def annotated_kind(annotation: Any, namespace: dict[str, Any]) -> Kind | None:
    """None if the annotation says nothing of use. An array is a vector of floats unless it says otherwise."""
    if isinstance(annotation, str | typing.ForwardRef):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        with contextlib.suppress(UsageError, ValueError):
            (kind,) = parse_kinds(text.strip("'\""))
            return kind
        try:
            annotation = eval(text, namespace)  # As `typing` does, but one bad annotation spoils no other.
        except Exception:
            return None
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return annotated_kind(args[0], namespace)
    if isinstance(origin, type) and (is_dataclass(origin) or hasattr(origin, "_fields")):
        fields = declared_signature(origin).parameters.values()
        kinds = {field.name: annotated_kind(field.annotation, namespace) for field in fields}
        # A field of no known type keeps its default.
        known = (field.name for field in fields if kinds[field.name] or field.default is field.empty)
        return Record(origin, {name: kinds[name] or Numeric(float) for name in known})
    if origin is tuple and args and ... not in args:
        return tuple(annotated_kind(arg, namespace) or Numeric(float) for arg in args)
    if origin in (list, tuple, Sequence):
        inner = annotated_kind(args[0], namespace) if args else Numeric(float)
        return Numeric(inner.element, inner.rank + 1) if isinstance(inner, Numeric) else None
    if getattr(origin, "__name__", "") in ("ndarray", "NDArray"):
        shape = typing.get_args(args[0]) if origin is np.ndarray and args else ()
        return Numeric(next(_elements_in(args[-1:]), float), 1 if ... in shape else len(shape) or 1)
    return next(map(Numeric, _elements_in([annotation])), None) if not args else None


def promises_floats(annotation: Any, namespace: dict[str, Any]) -> bool:
    """Whether an annotation says floats in so many words. A bare `np.ndarray` may hold indices."""
    kind = annotated_kind(annotation, namespace)
    is_explicit = "float" in str(annotation) or "f64" in str(annotation)
    return isinstance(kind, Numeric) and kind.element is float and is_explicit


def _elements_in(annotations: Sequence[Any]) -> Iterator[type]:
    for annotation in annotations:
        if isinstance(annotation, type):
            yield from (element for element, classes in _CLASSES if issubclass(annotation, classes))
        yield from _elements_in(typing.get_args(annotation))


def example_of(kind: Kind) -> Any:
    """A value to compile for. No kernel is run on it."""
    if isinstance(kind, Record):  # Not by its constructor, which may reject made-up numbers.
        defaults = {name: field.default for name, field in declared_signature(kind.cls).parameters.items()}
        fields = defaults | {name: example_of(part) for name, part in kind.fields.items()}
        return assemble(kind.cls, None if issubclass(kind.cls, tuple) else list(fields), list(fields.values()))
    if isinstance(kind, tuple):
        return tuple(map(example_of, kind))
    return np.ones((2,) * kind.rank, kind.element) if kind.rank else kind.element(1)
