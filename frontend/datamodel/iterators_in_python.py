# mypy: ignore-errors
"""`itertools`, `functools.reduce`, and the built-in iterators that resume a generator."""

import functools
import itertools
import operator

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.core.refusals import refuse, refuse_at_run_unless
from satgrad.frontend.datamodel.iteration import as_tuple, has_item, has_next, item_at


def enumerated(items, position):
    for item in items:
        yield position, item
        position += 1


def mapped(function, items):
    for item in items:
        yield function(item)


def backwards(sequence):
    """`reversed` of an object that has no `__reversed__`."""
    return map(lambda position: sequence[position], range(len(sequence) - 1, -1, -1))  # noqa: C417


def filtered(function, items):
    for item in items:
        if item if function is None else function(item):
            yield item


def zipped(before, generator, after):
    """Each source is read when, and exactly as often as, `zip` would read it."""
    position = 0
    if _all_have(before, 0):
        earlier = _items_at(before, 0)
        for item in generator:
            if not _all_have(after, position):
                return
            yield (*earlier, item, *_items_at(after, position))
            position += 1
            if not _all_have(before, position):
                return
            earlier = _items_at(before, position)


def _all_have(sources, position):
    return all(has_item(source, position) for source in sources)


def _items_at(sources, position):
    return tuple([item_at(source, position) for source in sources])  # noqa: C409


def _pool(items):
    """Something that can be indexed."""
    return items if type(items) in (np.ndarray, range, tuple, str) else list(items)


def columns(rows):
    """`zip(*rows)` for any number of rows."""
    refuse_at_run_unless(len(rows) > 0, "`zip(*rows)` is given no rows", "test for that first")
    if not isinstance(rows[0], tuple):
        refuse("`zip(*rows)` is given rows that are not tuples", "use `np.array(rows).T`")
    return iter([as_tuple([row[k] for row in rows]) for k, _ in enumerate(rows[0])])


@defines(next)
def first(iterator, /, *default):
    if has_next(iterator):
        if not default:
            return iterator.__next__()
        try:
            return iterator.__next__()
        except StopIteration:
            return default[0]
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


@defines(functools.reduce)
def reduce(function, items, /, *initial):
    held = initial
    for item in items:
        held = (function(held[0], item),) if held else (item,)
    if not held:
        raise TypeError("reduce() of empty iterable with no initial value")
    return held[0]


@defines(itertools.accumulate)
def accumulate(iterable, func=None, *, initial=None):
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        yield total


@defines(itertools.chain)
def chain(*iterables):
    for items in iterables:
        yield from items


@defines(itertools.chain.from_iterable)
def flattened(iterables, /):
    for items in iterables:
        yield from items


@defines(itertools.count)
def count(start=0, step=1):
    while True:
        yield start
        start = start + step


@defines(itertools.repeat)
def repeat(object, times=None):
    for _ in count() if times is None else range(times):
        yield object


@defines(itertools.islice)
def islice(iterable, first, /, *others):
    start, stop, step = (0, first, 1) if not others else (first or 0, others[0], (*others, None)[1])
    if start < 0 or (stop is not None and stop < 0) or (step is not None and step < 1):
        raise ValueError("the bounds of islice() must not be negative, and its step must be positive")
    if stop is None or max(start, stop) > 0:
        for position, item in enumerated(iterable, 0):
            if position >= start and (position - start) % (step or 1) == 0 and (stop is None or position < stop):
                yield item
            if stop is not None and position + 1 >= max(start, stop):
                return


@defines(itertools.takewhile)
def takewhile(predicate, iterable, /):
    for item in iterable:
        if not predicate(item):
            return
        yield item


@defines(itertools.starmap)
def starmap(function, iterable, /):
    for args in iterable:
        yield function(*args)


@defines(itertools.pairwise)
def pairwise(iterable, /):
    held = ()
    for item in iterable:
        if held:
            yield held[0], item
        held = (item,)


@defines(itertools.product)
def product(*iterables, repeat=1):
    return _product(tuple(map(_pool, iterables)) * repeat, ())


def _product(pools, chosen):
    if not pools:
        yield chosen
    else:
        for item in pools[0]:
            yield from _product(pools[1:], (*chosen, item))


def _places(r):
    """A tuple of that length, for a recursion that is traced as a nest of loops."""
    if r < 0:
        raise ValueError("r must be non-negative")
    return (None,) * r


@defines(itertools.combinations)
def combinations(iterable, r):
    return _ascending(_pool(iterable), _places(r), 0, 1, ())


@defines(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable, r):
    return _ascending(_pool(iterable), _places(r), 0, 0, ())


def _ascending(pool, places, first, gap, chosen):
    if not places:
        yield chosen
    else:
        for k in range(first, len(pool)):
            yield from _ascending(pool, places[1:], k + gap, gap, (*chosen, pool[k]))


@defines(itertools.permutations)
def permutations(iterable, r=None):
    pool = _pool(iterable)
    return _distinct(pool, _places(len(pool) if r is None else r), ())


def _distinct(pool, places, taken):
    if not places:
        yield tuple([pool[k] for k in taken])  # noqa: C409
    else:
        for k in range(len(pool)):
            if k not in taken:
                yield from _distinct(pool, places[1:], (*taken, k))


@defines(operator.itemgetter)
def itemgetter(key, /, *others):
    return lambda owner: tuple([owner[k] for k in (key, *others)]) if others else owner[key]  # noqa: C409
