"""Dicts, the mappings of `collections`, and the user's subclasses of these.

A mapping is a `Record` whose keys are known while tracing (see `native_types.py`). A key that only the run knows is
compared with each of them in a chain of branches. A method that only moves items is the real one, run on a real
mapping that holds the traced values.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow, mixed_operations
from satgrad.frontend.core.known import known_integer, try_to_know
from satgrad.frontend.core.library import METHODS, PROPERTIES, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Native,
    Record,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
    View,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import folding, iteration, membership, objects, texts
from satgrad.frontend.datamodel.native_types import Attribute, Proxy, items_in, mapping_base, proxied
from satgrad.terms.program import Node
from satgrad.terms.types import REAL

_EMPTY = tuple_of(())
_FACTORY = Attribute("default_factory")


def is_mapping(value: Value) -> bool:
    return isinstance(value, Proxy) or mapping_base(objects.class_of(value)) is not None


def new_dict(tracer: Tracer, items: dict[Any, Value], cls: type = dict) -> Value:
    stored = {key: objects.storable(tracer, item) for key, item in items.items()}
    return tracer.new_object(cls, Record.of(cls, stored))


def _change(tracer: Tracer, target: Value, change: Callable[[dict[Any, Value]], dict[Any, Value]]) -> Value:
    def changed(contents: Record) -> Value:
        fields = {key: x for key, x in contents.items.items() if type(key) is Attribute}
        return Record.of(contents.owner, fields | change(items_in(contents)))

    return objects.replace_contents(tracer, target, changed)


# ---- Keys


def _try_to_choose(tracer: Tracer, value: Value) -> None:
    """Ask for another trace, if the alternative that holds would then be known."""
    for flag, _ in value.alternatives if isinstance(value, Union) else ():
        try_to_know(tracer, node_of(flag), through_branches=True)


def key_of(tracer: Tracer, key: Value, role: str = "a dict's key") -> Any:
    if isinstance(key := texts.known(tracer, objects.usable(tracer, key)), Static):
        return key.obj
    if isinstance(key, Tuple) and key.tag is not list:
        return tuple.__new__(key.tag, (key_of(tracer, part, role) for part in key.parts))
    if (cls := objects.class_of(key)) in (list, dict, np.ndarray):
        raise tracer.throw(TypeError, f"unhashable type: '{cls.__name__}'")
    if isinstance(key, Scalar):
        with contextlib.suppress(folding.Unknown):
            return folding.object_of(tracer, key)
    if not isinstance(key, Scalar) or (key.node.type is REAL and not key.node.is_constant):
        _try_to_choose(tracer, key)
        raise tracer.refuse(f"{role} is not known until the program runs", "use strings, integers or tuples of them")
    number = key.node.value if key.node.type is REAL else known_integer(tracer, key, role)
    return number % 2**64 if arrays.narrow_of(key) is np.uint64 else number


def matches(tracer: Tracer, keys: Collection[Any], key: Value) -> dict[Any, Node]:
    """The keys that this one may be, each with the condition that it is."""
    if isinstance(key, Scalar) and key.node.type is REAL and any(known != known for known in keys):
        membership.refuse_two_nans(tracer, key, key)
    if not isinstance(key, Scalar) or (key.node.is_constant and key.narrow is not np.uint64):
        return {known: tracer.build.constant(True) for known in [key_of(tracer, key)] if known in keys}
    if key.node.type is not REAL:
        try_to_know(tracer, key.node)
    numbers = {known: np.asarray(known).item() for known in keys if isinstance(known, int | float | np.number)}
    return {known: node_of(mixed_operations.apply(tracer, "eq", key, tracer.scalar(x))) for known, x in numbers.items()}


def _looked_up(tracer: Tracer, source: Value, key: Value, missing: flow.Thunk | None) -> Value:
    def among(items: dict[Any, Value], options: Sequence[tuple[Any, Node]]) -> Value:
        if options:
            return flow.branch(tracer, options[0][1], lambda: items[options[0][0]], lambda: among(items, options[1:]))
        if missing is None:
            raise _key_error(tracer, key)
        return missing()

    def look(contents: Record) -> Value:
        items = items_in(contents)
        return among(items, list(matches(tracer, items, key).items()))

    return objects.with_contents(tracer, source, look)


def _key_error(tracer: Tracer, key: Value) -> Exception:
    return tracer.throw(KeyError, key.node if isinstance(key, Scalar) else str(key_of(tracer, key)))


# ---- Reading


@method(dict, "__getitem__")
def get_item(tracer: Tracer, source: Value, key: Value, /) -> Value:
    own = objects.special_method(tracer, source, "__missing__")
    return _looked_up(tracer, source, key, functools.partial(tracer.call, own, key) if own else None)


@method(dict, "get")
def _get(tracer: Tracer, source: Value, key: Value, default: Value = NONE, /) -> Value:
    return _looked_up(tracer, source, key, lambda: default)


@method(dict, "__contains__")
def _contains(tracer: Tracer, source: Value, key: Value, /) -> Value:
    def test(contents: Record) -> Value:
        return Scalar(tracer.build.fold("either", matches(tracer, items_in(contents), key).values()))

    return objects.with_contents(tracer, source, test)


@method(dict, "__len__")
def _length(tracer: Tracer, source: Value, /) -> Value:
    return objects.with_contents(tracer, source, lambda contents: tracer.scalar(len(items_in(contents))))


def entries(tracer: Tracer, source: Value) -> dict[Any, Value]:
    """The items of a mapping, or the pairs of any other iterable."""
    if not is_mapping(source):
        if objects.special_method(tracer, source, "keys"):
            raise tracer.refuse(f"a dict is made of a `{objects.class_of(source).__name__}`", "pass its `.items()`")
        pairs = (iteration.unpacked(tracer, pair, 2) for pair in iteration.all_items(tracer, source))
        return {key_of(tracer, key): item for key, item in pairs}
    if not isinstance(contents := tracer.contents(source), Record):
        _try_to_choose(tracer, contents)
        raise tracer.refuse("this dict's keys depend on the path taken", "give it the same keys on every path")
    return items_in(contents)


def _listed(tracer: Tracer, source: Value, entry: Callable[[Any, Value], Value]) -> Value:
    def listed(contents: Value) -> Value:
        assert isinstance(contents, Record)
        return tuple_of(entry(*pair) for pair in items_in(contents).items())

    if isinstance(contents := tracer.contents(source), Union):
        return Union.of((flag, listed(option)) for flag, option in contents.alternatives)
    return listed(contents)


def _keys(tracer: Tracer, source: Value) -> Value:
    return _listed(tracer, source, lambda key, _: folding.key_value(tracer, key))


def _values(tracer: Tracer, source: Value) -> Value:
    return _listed(tracer, source, lambda _, item: item)


def _items(tracer: Tracer, source: Value) -> Value:
    return _listed(tracer, source, lambda key, item: tuple_of([folding.key_value(tracer, key), item]))


def _viewed(listing: Callable[[Tracer, Value], Value]) -> Callable[[Tracer, Value], Value]:
    return lambda tracer, source: View(listing, (source,))


for _name, _listing in {"keys": _keys, "values": _values, "items": _items}.items():
    method(dict, _name)(_viewed(_listing))


def is_like_set(value: Value) -> bool:
    """Whether it is a view that has the operators of a set."""
    return isinstance(value, View) and value.tag in (_keys, _items)


def real_view(tracer: Tracer, view: View) -> Any:
    if view.tag is _keys:
        return dict.fromkeys(entries(tracer, view.parts[0])).keys()
    return {key: key_of(tracer, x, "a member of a set") for key, x in entries(tracer, view.parts[0]).items()}.items()


@method(dict, "__reversed__")
def _reversed(tracer: Tracer, source: Value, /) -> Value:
    return tracer.call(Static(reversed), _keys(tracer, source))


@method(dict, "__eq__")
def _equal(tracer: Tracer, a: Value, b: Value, /) -> Value:
    if not is_mapping(b):
        return Static(NotImplemented)

    def compare(x: Record, y: Record) -> Value:
        ours, theirs = items_in(x), items_in(y)
        are_ordered = issubclass(x.owner, OrderedDict) and issubclass(y.owner, OrderedDict)
        if issubclass(x.owner, Counter) and issubclass(y.owner, Counter):
            zeros = dict.fromkeys((*ours, *theirs), tracer.scalar(0))
            ours, theirs = zeros | ours, zeros | theirs
        if list(ours) != list(theirs) if are_ordered else ours.keys() != theirs.keys():
            return tracer.scalar(False)
        return Scalar(tracer.build.fold("both", (membership.same_or_equal(tracer, ours[k], theirs[k]) for k in ours)))

    return flow.each(tracer, compare, tracer.contents(a), tracer.contents(b))


# ---- Changing


@method(dict, "__setitem__")
def set_item(tracer: Tracer, target: Value, key: Value, item: Value, /) -> Value:
    added = {key_of(tracer, key): objects.storable(tracer, item.settled(tracer))}
    return _change(tracer, target, lambda items: items | added)


@method(dict, "pop")
def _pop(tracer: Tracer, target: Value, key: Value, default: Value | None = None, /) -> Value:
    known = key_of(tracer, key)
    item = _looked_up(tracer, target, key, (lambda: default) if default else None)
    _change(tracer, target, lambda items: {k: x for k, x in items.items() if k != known})
    return item


@method(dict, "__delitem__")
def _delete(tracer: Tracer, target: Value, key: Value, /) -> Value:
    _pop(tracer, target, key, NONE if issubclass(objects.class_of(target), Counter) else None)
    return NONE


@method(dict, "setdefault")
def _setdefault(tracer: Tracer, target: Value, key: Value, default: Value = NONE, /) -> Value:
    key_of(tracer, key)
    item = _get(tracer, target, key, default.settled(tracer))
    set_item(tracer, target, key, item)
    return item


@method(dict, "update", "__init__")
def _update(tracer: Tracer, target: Value, source: Value = _EMPTY, /, **keywords: Value) -> Value:
    added = entries(tracer, source) | {name: item.settled(tracer) for name, item in keywords.items()}
    return _change(tracer, target, lambda items: items | added)


@method(dict, "__ior__")
def _update_in_place(tracer: Tracer, target: Value, source: Value, /) -> Value:
    _update(tracer, target, source)
    return target


def _rearranged(name: str, tracer: Tracer, target: Value, /, *args: Value, **keywords: Value) -> Value:
    """Run a real method whose arguments are keys and flags."""
    cls = OrderedDict if issubclass(objects.class_of(target), OrderedDict) else dict
    given, named = [key_of(tracer, arg) for arg in args], {key: key_of(tracer, x) for key, x in keywords.items()}

    def run(items: dict[Any, Value]) -> tuple[Any, dict[Any, Value]]:
        try:
            return getattr(real := cls(items), name)(*given, **named), dict(real)
        except (KeyError, TypeError) as error:
            raise folding.thrown(tracer, error) from None

    result = objects.with_contents(tracer, target, lambda contents: _entry(tracer, run(items_in(contents))[0]))
    _change(tracer, target, lambda items: run(items)[1])
    return result


def _entry(tracer: Tracer, pair: tuple[Any, Value] | None) -> Value:
    return NONE if pair is None else tuple_of([folding.key_value(tracer, pair[0]), pair[1]])


for _owner, _name in ((dict, "clear"), (dict, "popitem"), (OrderedDict, "move_to_end")):
    METHODS[_owner, _name] = Native(_name, functools.partial(_rearranged, _name))


# ---- Making


@implements(dict)
def _dict(tracer: Tracer, source: Value = _EMPTY, /, **keywords: Value) -> Value:
    named = {name: item.settled(tracer) for name, item in keywords.items()}
    if is_mapping(source) and isinstance(contents := tracer.contents(source), Union):
        return flow.each(tracer, lambda option: new_dict(tracer, items_in(option) | named), contents)
    return new_dict(tracer, entries(tracer, source) | named)


def construct(cls: type, tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
    made = new_dict(tracer, {}, cls)
    initialiser = objects.special_method(tracer, made, "__init__")
    assert initialiser
    tracer.call(initialiser, *args, **keywords)
    return made


def from_keys(cls: type, tracer: Tracer, keys: Value, value: Value = NONE, /) -> Value:
    made, value = tracer.call(Static(cls)), value.settled(tracer)
    store = objects.special_method(tracer, made, "__setitem__")
    assert store
    for key in iteration.all_items(tracer, keys):
        tracer.call(store, key, value)
    return made


@method(dict, "copy")
def _copy(tracer: Tracer, source: Value, /) -> Value:
    cls = objects.class_of(source)
    if mapping_base(cls) is dict:
        return _dict(tracer, source)
    factory = [_factory(tracer, source)] if issubclass(cls, defaultdict) else []
    return tracer.call(Static(cls), *factory, source)


def _merged(is_reflected: bool, tracer: Tracer, own: Value, other: Value, /) -> Value:
    if not is_mapping(other):
        return Static(NotImplemented)
    first, second = (other, own) if is_reflected else (own, other)
    made = _copy(tracer, own) if mapping_base(objects.class_of(own)) in (OrderedDict, defaultdict) else _dict(tracer)
    merged = entries(tracer, first) | entries(tracer, second)
    _change(tracer, made, lambda _: merged)
    return made


METHODS[dict, "__or__"] = Native("__or__", functools.partial(_merged, False))
METHODS[dict, "__ror__"] = Native("__ror__", functools.partial(_merged, True))


# ---- defaultdict


def _factory(tracer: Tracer, source: Value) -> Value:
    return objects.with_contents(tracer, source, lambda contents: contents.items.get(_FACTORY, NONE))


PROPERTIES[defaultdict, "default_factory"] = _factory


@method(defaultdict, "__init__")
def _initialise(tracer: Tracer, target: Value, factory: Value = NONE, /, *args: Value, **keywords: Value) -> Value:
    is_callable = factory == NONE or node_of(tracer.call(Static(callable), factory))
    tracer.require(is_callable, TypeError, "first argument must be callable or None")
    objects.replace_contents(tracer, target, lambda old: Record.of(old.owner, old.items | {_FACTORY: factory}))
    return _update(tracer, target, *args, **keywords)


@method(defaultdict, "__missing__")
def _missing(tracer: Tracer, target: Value, key: Value, /) -> Value:
    if (factory := _factory(tracer, target)) == NONE:
        raise _key_error(tracer, key)
    key_of(tracer, key)  # This refuses before the factory has run.
    item, store = tracer.call(factory).settled(tracer), objects.special_method(tracer, target, "__setitem__")
    assert store
    tracer.call(store, key, item)
    return item


# ---- mappingproxy


@implements(MappingProxyType)
def _proxy(tracer: Tracer, mapping: Value) -> Value:
    if mapping_base(objects.class_of(mapping)) not in (dict, OrderedDict):
        raise tracer.refuse(f"a proxy is made of a `{objects.class_of(mapping).__name__}`", "make a dict of it first")
    return Proxy(proxied, (mapping,))


def _passed_on(name: str, tracer: Tracer, proxy: Proxy, /, *args: Value) -> Value:
    return tracer.call(objects.get_attribute(tracer, proxy.parts[0], name), *args)


for _name in ("get", "keys", "values", "items", "copy", "__getitem__", "__contains__", "__len__", "__eq__", "__or__"):
    METHODS[MappingProxyType, _name] = Native(_name, functools.partial(_passed_on, _name))
