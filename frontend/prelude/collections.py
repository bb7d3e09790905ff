# mypy: ignore-errors
"""`deque`, `Counter` and the functions that only move values around, written in the Python that satgrad compiles.

A deque is a record of a list and a `maxlen`. So it leaves no trace in the kernel while its length is known, as that
of a full delay line is.
"""

import functools
import itertools
import operator
from collections import Counter, deque
from collections.abc import Mapping

import numpy as np

from satgrad.frontend.core.library import METHODS, PROPERTIES, defines, implements, in_prelude, intrinsic
from satgrad.frontend.core.values import Native, Record, Static
from satgrad.frontend.datamodel import objects


def _traced(function, tracer, /, *args, **keywords):
    return in_prelude(tracer, function, *(arg.settled(tracer) for arg in args), **keywords)


def _method(owner, *names):
    """Unlike `defines`, this leaves the layout of an array that is passed through as it is."""

    def register(function):
        METHODS.update({(owner, name): Native(name, functools.partial(_traced, function)) for name in names})
        return function

    return register


def _function(original):
    def register(function):
        implements(original)(functools.partial(_traced, function))
        return function

    return register


# ---- deque


@intrinsic
def _new_deque(tracer, items, maxlen):
    return tracer.new_object(deque, Record.of(deque, {"_items": items, "maxlen": maxlen}))


def _maxlen(tracer, own):
    """That of one of the caller's deques is part of the kernel's signature."""
    limit = tracer.contents(own).items["maxlen"]
    return objects.constant(tracer, limit.obj) if isinstance(limit, Static) else limit


PROPERTIES[deque, "maxlen"] = _maxlen


@_function(deque)
def make_deque(iterable=(), maxlen=None):
    items = list(iterable)
    if maxlen is not None:
        if maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        if len(items) > maxlen:
            del items[: len(items) - maxlen]
    return _new_deque(items, maxlen)


def _is_overfull(self):
    return self.maxlen is not None and len(self._items) > self.maxlen


@_method(deque, "append")
def append(self, item, /):
    self._items.append(item)
    if _is_overfull(self):
        del self._items[0]


@_method(deque, "appendleft")
def appendleft(self, item, /):
    self._items.insert(0, item)
    if _is_overfull(self):
        self._items.pop()


@_method(deque, "pop")
def pop(self):
    if not self._items:
        raise IndexError("pop from an empty deque")
    return self._items.pop()


@_method(deque, "popleft")
def popleft(self):
    if not self._items:
        raise IndexError("pop from an empty deque")
    return self._items.pop(0)


@_method(deque, "extend")
def extend(self, items, /):
    for item in list(items) if isinstance(items, deque) else items:
        append(self, item)


@_method(deque, "extendleft")
def extendleft(self, items, /):
    for item in list(items) if isinstance(items, deque) else items:
        appendleft(self, item)


@_method(deque, "__iadd__")
def extended(self, items):
    extend(self, items)
    return self


@_method(deque, "__add__")
def joined(self, other):
    return extended(copied(self), other) if isinstance(other, deque) else NotImplemented


@_method(deque, "rotate")
def rotate(self, steps=1, /):
    items = self._items
    if items:
        cut = -steps % len(items)
        items[:] = items[cut:] + items[:cut]


@_method(deque, "insert")
def insert(self, index, item, /):
    if self.maxlen is not None and len(self._items) == self.maxlen:
        raise IndexError("deque already at its maximum size")
    self._items.insert(index, item)


@_method(deque, "copy", "__copy__")
def copied(self):
    return _new_deque(self._items.copy(), self.maxlen)


@_method(deque, "__eq__")
def deques_equal(self, other):
    return self._items == other._items if isinstance(other, deque) else NotImplemented


def _index(key):
    if isinstance(key, slice):
        raise TypeError("sequence index must be integer, not 'slice'")
    return key


@_method(deque, "__getitem__")
def get_item(self, key):
    return self._items[_index(key)]


@_method(deque, "__setitem__")
def set_item(self, key, item):
    self._items[_index(key)] = item


@_method(deque, "__delitem__")
def delete_item(self, key):
    del self._items[_index(key)]


@_method(deque, "__contains__")
def contains(self, item):
    return item in self._items


def _of_items(function, tracer, own, /, *args):
    """A method that the list has too."""
    return tracer.call(function, objects.get_attribute(tracer, own, "_items"), *args)


for _name in ("clear", "count", "index", "remove", "reverse"):
    METHODS[deque, _name] = Native(_name, functools.partial(_of_items, Static(METHODS[list, _name])))
for _name, _built_in in {"__len__": len, "__iter__": iter, "__reversed__": reversed, "__array__": np.array}.items():
    METHODS[deque, _name] = Native(_name, functools.partial(_of_items, Static(_built_in)))


# ---- Counter


@_method(Counter, "__missing__")
def no_count(self, key):
    return 0


@_method(Counter, "update", "__init__")
def count(self, items=None, /, **counts):
    if isinstance(items, Mapping):
        if self:
            for key, number in items.items():
                self[key] = number + self.get(key, 0)
        else:
            dict.update(self, items)
    elif items is not None:
        for key in items:
            self[key] = self.get(key, 0) + 1
    for key, number in counts.items():
        self[key] = number + self.get(key, 0)


@_method(Counter, "subtract")
def subtract(self, items=None, /, **counts):
    if isinstance(items, Mapping):
        for key, number in items.items():
            self[key] = self.get(key, 0) - number
    elif items is not None:
        for key in items:
            self[key] = self.get(key, 0) - 1
    for key, number in counts.items():
        self[key] = self.get(key, 0) - number


@_method(Counter, "total")
def total(self):
    return sum(self.values())


@_method(Counter, "most_common")
def most_common(self, n=None):
    pairs = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
    return pairs if n is None else pairs[: max(n, 0)]


@_method(Counter, "elements")
def elements(self):
    for key, number in self.items():
        yield from (key,) * number


def combined(operation, self, other):
    """An operator between counters, which keeps only the positive counts."""
    if not isinstance(other, Counter):
        return NotImplemented
    result = Counter()
    for key in [*self, *[key for key in other if key not in self]]:
        number = operation(self[key], other[key])
        if number > 0:
            result[key] = number
    return result


def combined_in_place(operation, self, other):
    result = combined(operation, self, Counter(other))
    self.clear()
    self.update(result)
    return self


def signed(operation, self):
    return combined(operation, Counter(), self)


def _larger(a, b):
    return b if a < b else a


def _smaller(a, b):
    return a if a < b else b


def _operator(function, operation, tracer, /, *operands):
    return in_prelude(tracer, function, Static(operation), *operands)


for _stem, _operation in {"add": operator.add, "sub": operator.sub, "or": _larger, "and": _smaller}.items():
    for _name, _own in {f"__{_stem}__": combined, f"__i{_stem}__": combined_in_place}.items():
        METHODS[Counter, _name] = Native(_name, functools.partial(_operator, _own, _operation))
for _name, _operation in {"__pos__": operator.add, "__neg__": operator.sub}.items():
    METHODS[Counter, _name] = Native(_name, functools.partial(_operator, signed, _operation))


# ---- Records


@_method(tuple, "_asdict")
def named_items(self):
    return dict(zip(type(self)._fields, self))  # noqa: B905


def _attribute(owner, path):
    for name in path.split("."):
        owner = getattr(owner, name)
    return owner


@defines(operator.attrgetter)
def attrgetter(path, /, *others):
    return lambda owner: tuple([_attribute(owner, x) for x in (path, *others)]) if others else _attribute(owner, path)  # noqa: C409


@defines(operator.methodcaller)
def methodcaller(name, /, *args, **keywords):
    return lambda owner: getattr(owner, name)(*args, **keywords)


# ---- Iterators


@defines(itertools.zip_longest)
def zip_longest(*iterables, fillvalue=None):
    pools = tuple([list(items) for items in iterables])  # noqa: C409
    places = range(max([0, *[len(pool) for pool in pools]]))
    return iter([tuple([pool[k] if k < len(pool) else fillvalue for pool in pools]) for k in places])  # noqa: C409


@defines(itertools.cycle)
def cycle(iterable, /):
    pool = list(iterable)
    while pool:
        yield from pool


@defines(itertools.compress)
def compress(data, selectors):
    for item, is_chosen in zip(data, selectors):  # noqa: B905
        if is_chosen:
            yield item


@defines(itertools.filterfalse)
def filterfalse(predicate, iterable, /):
    for item in iterable:
        if not (item if predicate is None else predicate(item)):
            yield item


@defines(itertools.dropwhile)
def dropwhile(predicate, iterable, /):
    has_begun = False
    for item in iterable:
        has_begun = has_begun or not predicate(item)
        if has_begun:
            yield item
