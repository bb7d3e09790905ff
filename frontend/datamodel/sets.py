"""Sets whose members are known while tracing. Every operation is Python's own, on the real set.

See Note [The order of a set]. A `frozenset` never changes, and so is a `Static`.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from satgrad.frontend.core import flow
from satgrad.frontend.core.library import METHODS, implements, in_prelude, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Native, Record, Static, Suspended, Value, View, tuple_of
from satgrad.frontend.datamodel import builtins_in_python, folding, iteration, mappings, objects
from satgrad.frontend.datamodel.native_types import Members

_OF_ONE_MEMBER = "add", "discard", "remove"
_UPDATES = "update", "difference_update", "intersection_update", "symmetric_difference_update"
_QUESTIONS = "union", "intersection", "difference", "symmetric_difference", "issubset", "issuperset", "isdisjoint"
_LITERALS = ast.Constant, ast.Tuple, ast.Load, ast.UnaryOp, ast.unaryop
_OPERATORS = {"or", "and", "sub", "xor", "lt", "le", "gt", "ge", "eq", "ne"}


def is_set(value: Value) -> bool:
    """Whether it has the operators of a set."""
    return objects.class_of(value) in (set, frozenset) or mappings.is_like_set(value)


def _member(tracer: Tracer, value: Value) -> Any:
    return mappings.key_of(tracer, value, "a member of a set")


def _real(tracer: Tracer, source: Value) -> Any:
    """A real iterable like this one, which nothing will change. Python adds a set's or a dict's members all at once."""
    if objects.class_of(source) is set:
        assert isinstance(source, Record) and isinstance(source.tag.keys, Members)
        return source.tag.keys.real
    if isinstance(source, Static) and isinstance(source.obj, frozenset):
        return source.obj
    if isinstance(source, View) and mappings.is_like_set(source):
        return mappings.real_view(tracer, source)
    if objects.class_of(source) is dict:
        return dict.fromkeys(mappings.entries(tracer, source))
    return [_member(tracer, item) for item in iteration.all_items(tracer, source)]


def _with_real(tracer: Tracer, action: Callable[..., Value], sources: Sequence[Value]) -> Value:
    opened = (tracer.contents(x) if objects.class_of(x) is set else x.settled(tracer) for x in sources)
    return flow.each(tracer, lambda *chosen: action(*(_real(tracer, x) for x in chosen)), *opened)


def new_set(tracer: Tracer, make: Callable[[], set[Any]] = set) -> Value:
    return tracer.new_object(set, Members.made(make).record)


def displayed(tracer: Tracer, tree: ast.Set, items: Sequence[Value]) -> Value:
    """A display. Python's compiler makes one of literals beforehand, which may give it another order."""
    members = [_member(tracer, item) for item in items]
    if all(isinstance(node, _LITERALS) for part in tree.elts for node in ast.walk(part)):
        return new_set(tracer, functools.partial(eval, compile(ast.Expression(tree), "<set>", "eval"), {}))
    return new_set(tracer, functools.partial(set, members))


def _computed(function: Callable[..., Any], tracer: Tracer, /, *sources: Value) -> Value:
    def compute(*operands: Any) -> Value:
        try:
            result = function(*operands)
        except TypeError as error:
            raise folding.thrown(tracer, error) from None
        if isinstance(result, set):
            return new_set(tracer, functools.partial(function, *operands))
        return objects.constant(tracer, result)

    return _with_real(tracer, compute, sources)


def _change(name: str, tracer: Tracer, target: Value, /, *args: Value) -> Value:
    def change(*operands: Any) -> Value:
        step, results = operator.methodcaller(name, *operands), list[Any]()

        def after(contents: Record) -> Members:
            old = contents.tag.keys
            assert isinstance(old, Members)
            try:
                new = Members.made(old.make, *old.steps, lambda real: results.append(step(real)))
            except (KeyError, TypeError) as error:
                raise folding.thrown(tracer, error) from None
            new.steps = (*old.steps, step)
            return old if new == old else new

        def popped(contents: Record) -> Value:
            after(contents)
            return folding.key_value(tracer, results[-1])

        result = objects.with_contents(tracer, target, popped) if name == "pop" else NONE
        objects.replace_contents(tracer, target, lambda contents: after(contents).record)
        return result

    if name in _OF_ONE_MEMBER:
        return change(*(_member(tracer, arg) for arg in args))
    return _with_real(tracer, change, args)


add = functools.partial(_change, "add")


def apply(tracer: Tracer, name: str, a: Value, b: Value) -> Value | None:
    """An operator between sets or views, or between a view and any iterable. None if it is neither."""
    has_view = name in ("or", "and", "sub", "xor") and any(map(mappings.is_like_set, (a, b)))
    if name not in _OPERATORS or not (has_view or (is_set(a) and is_set(b))):
        return None
    return _computed(getattr(operator, f"__{name}__"), tracer, a, b)


def _in_place(name: str, tracer: Tracer, target: Value, other: Value, /) -> Value:
    if objects.class_of(other) not in (set, frozenset):
        return Static(NotImplemented)
    _change(name, tracer, target, other)
    return target


def _asked(name: str, own: Any, *others: Any) -> Any:
    return getattr(own, name)(*others)


for _name in (*_OF_ONE_MEMBER, *_UPDATES, "pop", "clear"):
    METHODS[set, _name] = Native(_name, functools.partial(_change, _name))
for _name in ("__ior__", "__iand__", "__isub__", "__ixor__"):
    METHODS[set, _name] = Native(_name, functools.partial(_in_place, _name))
for _name in (*_QUESTIONS, "copy"):
    _native = Native(_name, functools.partial(_computed, functools.partial(_asked, _name)))
    METHODS[set, _name] = METHODS[frozenset, _name] = _native


@method(tuple, "isdisjoint")
def _is_disjoint(tracer: Tracer, view: Value, other: Value, /) -> Value:
    """A view is traced as a tuple."""
    tracer.require(mappings.is_like_set(view), AttributeError, "this object has no attribute 'isdisjoint'")
    return _computed(functools.partial(_asked, "isdisjoint"), tracer, view, other)


@method(set, "__len__")
def _length(tracer: Tracer, own: Value, /) -> Value:
    return objects.with_contents(tracer, own, lambda contents: tracer.scalar(len(contents.parts)))


def searched(tracer: Tracer, contents: Value, item: Value) -> Value:
    """Whether an item is in a set, if Python can tell that now. Otherwise, the members to compare it with."""
    real = _real(tracer, contents)
    with contextlib.suppress(folding.Unknown):
        try:
            return tracer.scalar(folding.object_of(tracer, item) in real)
        except TypeError as error:
            raise folding.thrown(tracer, error) from None
    return folding.key_value(tracer, tuple(sorted(real, key=repr)))


@implements(set)
def _set(tracer: Tracer, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    if isinstance(source, Suspended):
        return in_prelude(tracer, builtins_in_python.generated_set, source)
    return _computed(set, tracer, source)


@implements(frozenset)
def _frozenset(tracer: Tracer, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return _computed(frozenset, tracer, source)
