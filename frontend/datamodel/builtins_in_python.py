# mypy: ignore-errors
"""Python's own functions, written in the Python that satgrad compiles.

They are traced in place, as if they stood on the line that calls them, and need no derivatives of their own.
"""

import math

import numpy as np

from satgrad.frontend.core.refusals import refuse_at_run_unless
from satgrad.frontend.datamodel.folding import sorted_if_known
from satgrad.frontend.datamodel.membership import is_match
from satgrad.frontend.datamodel.summation import add_item, rounding_error, with_lost


def builtin_sum(items, start):
    total, lost = start, 0.0
    for item in items:
        total, lost = add_item(total, lost, item)
    return with_lost(total, lost)


def has_attribute(obj, name):
    try:
        getattr(obj, name)
    except AttributeError:
        return False
    return True


def builtin_prod(items, start):
    total = start
    for item in items:
        total = total * item
    return total


def builtin_extreme(items, is_max, key):
    best = None  # Then an item with its key. Taking the pair apart leaves no None among the results.
    for item in items:
        item_key = item if key is None else key(item)
        if best is None or (item_key > best[1] if is_max else item_key < best[1]):
            best = item, item_key
    if best is None:
        raise ValueError("max() or min() of an empty sequence")
    return best[0]


def builtin_any(items):
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def builtin_all(items):
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def fsum(items):
    """A compensated sum. Python's is exact, so what the compensation itself loses must not matter."""
    total = lost = doubt = 0.0
    for item in items:
        term = float(item)
        error = rounding_error(total, term)
        doubt += abs(rounding_error(lost, error))
        total, lost = total + term, lost + error
    total = with_lost(total, lost)
    cause = "the terms of `fsum` cancel to more digits than compiled code keeps"
    refuse_at_run_unless(not doubt > 1e-15 * abs(total), cause, "sum them outside the compiled function")
    return total


def dist(p, q):
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    distance = 0.0
    for a, b in zip(p, q):  # noqa: B905
        distance = math.hypot(distance, a - b)
    return distance


def isclose(a, b, rel_tol, abs_tol):
    gap = abs(a - b)
    return bool(a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


def factorial(n):
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


def comb(n, k):
    if n < 0 or k < 0:
        raise ValueError("n and k must be non-negative integers")
    count = int(k <= n)
    for j in range(min(k, n - k)):
        count = count * (n - j) // (j + 1)
    return count


def gcd(*integers):
    a = integers[0] if integers else 0
    for b in integers[1:]:
        while b:
            a, b = b, a % b
    return abs(a)


def generated_set(items):
    """A loop that adds to a set is unrolled, which one that appends to a list may not be."""
    made = set()
    for item in items:
        made.add(item)
    return made


def nearest_multiple(n, unit):
    count, rest = divmod(n, unit)
    return (count + (2 * rest > unit or (2 * rest == unit and count % 2 == 1))) * unit


def builtin_sorted(items, key, reverse, refuse_nan):
    """A merge sort of the positions, which is stable as Python's is."""
    n = len(items)
    keys = items if key is None else [key(item) for item in items]
    if (known := sorted_if_known(items, keys, reverse)) is not None:
        return known
    for item in keys:
        refuse_nan(item)
    order, merged, width = np.arange(n), np.arange(n), 1
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j = low, middle
            for k in range(low, high):
                takes_right = i == middle
                if i < middle and j < high:
                    left, right = keys[order[i]], keys[order[j]]
                    takes_right = left < right if reverse else right < left
                merged[k] = order[j if takes_right else i]
                i, j = i + int(not takes_right), j + int(takes_right)
        order[:] = merged
        width *= 2
    return [items[order[k]] for k in range(n)]


def rows_to_list(array):
    return [row.tolist() for row in array]


def list_extend(items, source):
    for item in source:
        items.append(item)


def list_extend_by_list(items, source):
    for k in range(len(source)):
        items.append(source[k])


def list_insert(items, index, item):
    place = min(index, len(items)) if index >= 0 else max(index + len(items), 0)
    items.append(item)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = item


def list_pop(items, place):
    item = items[place]
    for k in range(place + 1, len(items)):
        items[k - 1] = items[k]
    items.pop()
    return item


def list_set_slice(items, places, source):
    if places.step == 1:
        tail = items[places.stop :]
        while len(items) > places.start:
            items.pop()
        items.extend(source)
        items.extend(tail)
        return
    if len(source) != len(places):
        raise ValueError(f"attempt to assign sequence of size {len(source)} to extended slice of size {len(places)}")
    for k in range(len(places)):
        items[places.start + k * places.step] = source[k]


def list_delete_slice(items, places):
    kept = 0
    for k in range(len(items)):
        offset = k - places.start
        if offset % places.step or not 0 <= offset // places.step < len(places):
            items[kept] = items[k]
            kept += 1
    for _ in places:
        items.pop()


def list_index(items, wanted):
    for k, item in enumerate(items):
        if is_match(item, wanted):
            return k
    raise ValueError("the item is not in the list")


def list_count(items, wanted):
    return sum(1 for item in items if is_match(item, wanted))


def list_remove(items, wanted):
    del items[list_index(items, wanted)]


def list_contains(items, wanted):
    return any(is_match(item, wanted) for item in items)


def range_contains(numbers, wanted):
    start, stop, step = numbers.start, numbers.stop, numbers.step
    return (start <= wanted < stop if step > 0 else stop < wanted <= start) and wanted % step == start % step


def sequences_equal(a, b):
    return len(a) == len(b) and all(is_match(x, y) for x, y in zip(a, b))  # noqa: B905


def first_difference(a, b):
    """The pair whose order is that of two sequences."""
    for x, y in zip(a, b):  # noqa: B905
        if not is_match(x, y):
            return x, y
    return len(a), len(b)


# ---- The protocols of context managers and iterators, as generators


def giving(result):
    yield result


def suppressing(exceptions):
    try:  # noqa: SIM105
        yield
    except exceptions:
        pass


def stepped(iterator):
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def indexed(sequence):
    position = 0
    while True:
        try:
            item = sequence[position]
        except (IndexError, StopIteration):
            return
        yield item
        position += 1


def in_step(iterators):
    while True:
        try:
            row = tuple([iterator.__next__() for iterator in iterators])  # noqa: C409
        except StopIteration:
            return
        yield row


def remaining(cursor, has_more):
    while has_more(cursor):
        yield cursor.__next__()
