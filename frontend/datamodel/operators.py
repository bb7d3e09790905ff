"""Python's operators, its test of truth, `is`, `in` and augmented assignment, on any traced values.

`apply` follows Python's order of dispatch: numbers first, then the user's special methods with their reflections,
then NumPy's arrays, and last the built-in sequences. Operators have the names of the primitives, such as "add" and
"lt".
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import operator
import sys
import types
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, mixed_arrays, zero_rank
from satgrad.frontend.core import flow, mixed_operations, scalars, stand_ins
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.library import in_prelude
from satgrad.frontend.core.mixed import classes_of
from satgrad.frontend.core.scalars import REFLECTED
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Closure,
    Compound,
    DynamicList,
    Object,
    OneShot,
    Range,
    Scalar,
    Static,
    Tuple,
    Value,
    constant_of,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, KeptFlat, size_of
from satgrad.frontend.datamodel import (
    builtins_in_python,
    folding,
    iteration,
    lists,
    membership,
    objects,
    protocols,
    sets,
    texts,
)
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL

_ON_LISTS = {"add": lists.extend, "mul": lists.repeat_in_place}
_LARGEST_EXPONENT = 4096


def _method_name(name: str, prefix: str = "") -> str:
    """The special method of an operator. The prefix is "r" for its reflection, and "i" for its augmented assignment."""
    stem = REFLECTED[name] if prefix == "r" and name in REFLECTED else prefix + scalars.METHOD_STEMS.get(name, name)
    return f"__{stem}__"


def truth(tracer: Tracer, value: Value) -> Node:
    def test(value: Value) -> Value:
        if isinstance(objects.usable(tracer, value), Scalar):
            return Scalar(tracer.build.convert(node_of(value), BOOL))
        if isinstance(value := texts.known(tracer, value), Static):
            return tracer.scalar(bool(value.obj))
        if arrays.is_array(value):
            source = arrays.operand(tracer, value)
            message = "the truth value of an array is ambiguous unless it has one element; use a.any() or a.all()"
            tracer.require(tracer.build("eq", size_of(tracer.build, source.shape), 1), ValueError, message)
            return test(Scalar(source.at([tracer.build.constant(0)] * len(source.shape), None)))
        own = objects.special_method(tracer, value, "__bool__") or objects.special_method(tracer, value, "__len__")
        if own or issubclass(objects.class_of(value), tuple | list | range):
            return test(tracer.call(own) if own else tracer.call(Static(len), value))
        return tracer.scalar(True)

    return node_of(flow.each(tracer, test, value))


def _known_int(value: Value) -> int | None:
    if isinstance(value, Static) and type(value.obj) is int:
        return value.obj
    is_int = isinstance(value, Scalar) and value.python and value.node.type is INT
    return constant_of(value) if is_int else None


def _on_known_integers(tracer: Tracer, name: str, values: tuple[Value, ...]) -> Value | None:
    """Fold an operation on constant ints with Python's own, so that `10**20` or `2**64` is not cut to 64 bits."""
    known = [number for number in map(_known_int, values) if number is not None]
    if len(known) < len(values) or (name in ("pow", "lshift") and abs(known[1]) > _LARGEST_EXPONENT):
        return None
    try:
        return objects.constant(tracer, getattr(operator, _method_name(name))(*known))
    except (ArithmeticError, ValueError) as error:
        raise tracer.throw(type(error), str(error)) from None


def _order_of_huge(tracer: Tracer, name: str, a: Value, b: Value) -> Value | None:
    """The comparison of a constant int beyond 64 bits with one of Python's numbers, if that is what they are."""
    if isinstance(a, Scalar):
        name, a, b = REFLECTED[name], b, a
    if not (isinstance(a, Static) and type(a.obj) is int and isinstance(b, Scalar) and b.python):
        return None
    if b.node.type is not REAL:
        return tracer.scalar(getattr(operator, name)(a.obj, 0))
    nearest = float(min(max(a.obj, -sys.float_info.max), sys.float_info.max))
    below = math.nextafter(nearest, -math.inf) if nearest > a.obj else nearest
    above = math.nextafter(nearest, math.inf) if nearest < a.obj else nearest
    return scalars.compare_between(tracer, name, tracer.build.constant(below), tracer.build.constant(above), b)


def _within_64_bits(tracer: Tracer, name: str, values: tuple[Value, ...]) -> tuple[Value, ...]:
    if not any(isinstance(value, Static) and type(value.obj) is int for value in values):
        return values
    numbers = [value for value in values if arrays.is_numeric(value)]
    if any(arrays.narrow_of(number) is np.uint64 for number in numbers):
        return tuple(unsigned(tracer, value) for value in values)
    if name != "div" and not any(arrays.operand(tracer, number).element is REAL for number in numbers):
        raise tracer.refuse("this integer does not fit in 64 bits", "write it as a float")
    return tuple(tracer.scalar(float(value.obj)) if isinstance(value, Static) else value for value in values)


def unsigned(tracer: Tracer, value: Value) -> Value:
    """Turn a constant int beyond the int64s into a uint64. Any other value is itself."""
    if not (isinstance(value, Static) and type(value.obj) is int):
        return value
    tracer.require(0 <= value.obj < 2**64, OverflowError, "Python int too large to convert to C long")
    return objects.constant(tracer, np.uint64(value.obj))


def apply(tracer: Tracer, name: str, *operands: Value) -> Value:
    """A unary or binary operator, or a comparison."""
    return flow.each(tracer, lambda *values: _apply(tracer, name, values), *operands)


def are_equal(tracer: Tracer, a: Value, b: Value) -> Node:
    """The truth of `a == b`."""
    return truth(tracer, apply(tracer, "eq", a, b))


def _apply(tracer: Tracer, name: str, values: tuple[Value, ...]) -> Value:
    if name != "matmul" and (folded := _on_known_integers(tracer, name, values)) is not None:
        return folded
    if name in ("add", "mul", "mod") and any(map(texts.is_text, values[: 1 if name == "mod" else 2])):
        return texts.made(getattr(operator, name), tracer, *values)
    values = tuple(texts.known(tracer, value) for value in values)
    if name in REFLECTED and (order := _order_of_huge(tracer, name, *values)) is not None:
        return order
    values = _within_64_bits(tracer, name, tuple(objects.usable(tracer, value) for value in values))
    numbers = [value for value in values if isinstance(value, Scalar)]
    if name == "pow" and _squares_bools(tracer, *values):
        return arrays.elementwise(tracer, functools.partial(scalars.apply, tracer, "square"), values[0])
    if len(numbers) == len(values) and name != "matmul":
        return mixed_operations.apply(tracer, name, *numbers)
    if (overloaded := _overloaded(tracer, name, values)) is not None:
        return overloaded
    if len(values) == 2 and (combined := sets.apply(tracer, name, *values)):
        return combined
    if any(map(folding.is_data, values)) and (folded := _on_data(tracer, name, values)):
        return folded
    enums = enum.Enum if any(map(arrays.is_array, values)) else enum.IntEnum
    if (plain := tuple(arrays.member_as_number(tracer, value, enums) for value in values)) != values:
        if any(map(arrays.narrow_of, values)):  # Unlike one of Python's own numbers, a member keeps its width.
            plain = tuple(x if x is old else Scalar(node_of(x), False) for x, old in zip(plain, values, strict=True))
        return _apply(tracer, name, plain)
    if name == "or" and all(isinstance(x, Static) and isinstance(x.obj, type | types.UnionType | None) for x in values):
        return Static(operator.or_(*(x.obj for x in values if isinstance(x, Static))))
    is_sequence = [issubclass(objects.class_of(value), tuple | list | range) for value in values]
    is_numeric = [arrays.is_numeric(value) for value in values]
    takes_over = functools.partial(_makes_array_of_list, name) if any(is_sequence) else arrays.is_array
    if any(map(takes_over, values)) and all(map(operator.or_, is_sequence, is_numeric)):
        protocols.refuse_overrides(tracer, name, values)
        if name == "matmul":
            return tracer.call(Static(operator.matmul), *values)
        on_elements = functools.partial(arrays.elementwise, tracer, functools.partial(scalars.apply, tracer, name))
        if name == "div" or mixed_arrays.gives_floats(tracer, values):
            return on_elements(*values)
        return mixed_arrays.with_each_dtype(tracer, on_elements, *values)
    if name in ("eq", "ne"):
        if all(isinstance(x, Closure | Static) for x in values) and any(isinstance(x, Closure) for x in values):
            is_same = node_of(identical(tracer, *values))
            return Scalar(is_same if name == "eq" else tracer.build("negate", is_same))
        if any(map(arrays.is_array, values)) and any(map(_equals_no_number, values)):
            verdict = Scalar(tracer.build.constant(name == "ne"))
            return arrays.elementwise(tracer, lambda _: verdict, *filter(arrays.is_array, values))
        equal = _equal(tracer, *values)
        return Scalar(equal if name == "eq" else tracer.build("negate", equal))
    values = tuple(map(iteration.stored_items, values))
    if name in REFLECTED and {_sequence_class(x) for x in values} in ({tuple}, {list}):
        a, b = values
        if isinstance(a, Tuple) and isinstance(b, Tuple) and not all(isinstance(x, Scalar) for x in a.parts):
            return _in_order(tracer, name, a.parts, b.parts)
        pair = in_prelude(tracer, builtins_in_python.first_difference, *values)
        return flow.each(tracer, lambda items: apply(tracer, name, *items.parts), pair)
    is_joinable = [_sequence_class(value) is not None for value in values]  # A range is not.
    if name == "mul" and any(is_joinable) and numbers and any(cls.type is not REAL for cls in classes_of(numbers[0])):
        times = Scalar(indexing.whole_number(tracer, numbers[0], "the number of repeats"))
        return lists.repeated(tracer, values[is_joinable.index(True)], times)
    if name == "add" and all(is_joinable):
        is_tuple = objects.class_of(values[0]) is not list
        if is_tuple and not any(map(iteration.is_long_tuple, values)):
            return tuple_of(item for value in values for item in iteration.all_items(tracer, value))
        joined: Value = tracer.call(Static(list), values[0])
        lists.extend(tracer, joined, values[1])
        return iteration.as_tuple.handler(tracer, joined) if is_tuple else joined
    names = " and ".join(f"'{objects.class_of(value).__name__}'" for value in values)
    if NONE in values:
        raise tracer.throw(TypeError, f"unsupported operand type(s) for `{name}`: {names}")
    raise tracer.refuse(f"`{name}` is not supported on {names}", "use numbers or arrays")


def _in_order(tracer: Tracer, name: str, a: tuple[Value, ...], b: tuple[Value, ...]) -> Value:
    """Compare two tuples, so that an item meets only the one in its own place."""
    if not (a and b):
        return tracer.scalar(getattr(operator, name)(len(a), len(b)))
    rest = functools.partial(_in_order, tracer, name, a[1:], b[1:])
    return flow.branch(
        tracer, membership.same_or_equal(tracer, a[0], b[0]), rest, lambda: apply(tracer, name, a[0], b[0])
    )


def _on_data(tracer: Tracer, name: str, values: tuple[Value, ...]) -> Value | None:
    """An operator on a known object such as a string or a path. A fraction that meets a float is one too."""
    if folded := folding.folded(tracer, getattr(operator, _method_name(name)), values):
        return folded
    if Fraction not in map(objects.class_of, values):
        return None
    floats = (x for x in values if isinstance(x, Scalar) and {cls.type for cls in classes_of(x)} == {REAL})
    if name in REFLECTED or not any(x.python for x in floats):
        raise tracer.refuse("a `Fraction` meets what only the run can tell", "convert it with `float`")
    return _apply(tracer, name, tuple(tracer.scalar(float(x.obj)) if isinstance(x, Static) else x for x in values))


def _squares_bools(tracer: Tracer, base: Value, exponent: Value) -> bool:
    """NumPy takes `array ** 2` for `square`, which makes int8 of bools. Other powers of them are int64."""
    is_int = isinstance(exponent, Scalar) and exponent.python and exponent.node.type is INT
    if not (is_int and arrays.is_array(base) and arrays.operand(tracer, base).element is BOOL):
        return False
    if not node_of(exponent).is_constant:
        try_to_know(tracer, node_of(exponent))
        cause = "an array of bools is squared, which gives int8 where its other powers give int64"
        tracer.refuse_unless(tracer.build("ne", node_of(exponent), 2), cause, "convert it with `.astype(int)` first")
    return bool(constant_of(exponent) == 2)


def _equals_no_number(value: Value) -> bool:
    return isinstance(value, Static) and not isinstance(value.obj, int | float)


def _sequence_class(value: Value) -> type | None:
    return next((cls for cls in (tuple, list) if issubclass(objects.class_of(value), cls)), None)


def _overloaded(tracer: Tracer, name: str, values: tuple[Value, ...]) -> Value | None:
    """The result of the operands' special methods, tried in Python's order, or None if there are none or all
    decline.
    """
    attempts = [(own := _method_name(name), values)]
    if len(values) == 2:
        reflected, (left, right) = _method_name(name, "r"), map(objects.class_of, values)
        is_overridden = name in REFLECTED or getattr(right, reflected, None) is not getattr(left, reflected, None)
        goes_first = right is not left and issubclass(right, left) and is_overridden
        # Python reflects arithmetic only between two classes, and one tuple can always compare itself with another.
        are_tuples = issubclass(left, tuple) and issubclass(right, tuple)
        is_settled = are_tuples and not goes_first and not objects.special_method(tracer, values[0], own)
        if is_settled if name in REFLECTED else left is right:
            return _answer(tracer, own, *values)
        if _yields_to(left, right):
            attempts.insert(0 if goes_first else 1, (reflected, values[::-1]))
        elif objects.special_method(tracer, values[1], reflected):
            return apply(tracer, name, values[0], _converted(tracer, values[1], reflected))
    for method, operands in attempts:
        if (result := _answer(tracer, method, *operands)) is not None:
            return result
    # A tuple has an inherited `__ne__` of its own, which knows nothing of a subclass's `__eq__`.
    if name == "ne" and not isinstance(values[0], Tuple) and (equal := _overloaded(tracer, "eq", values)):
        return Scalar(tracer.build("negate", truth(tracer, equal)))
    return None


def _answer(tracer: Tracer, method: str, receiver: Value, *others: Value) -> Value | None:
    """What an operator's method gives, unless there is none or it declines."""
    own = objects.special_method(tracer, receiver, method)
    result: Value | None = own and tracer.call(own, *others)
    return None if result == Static(NotImplemented) else result


def _yields_to(left: type, right: type) -> bool:
    """Whether the right operand's reflected method may run. If not, NumPy makes an array of that operand."""
    if not issubclass(left, np.ndarray | np.generic) or getattr(right, "__array_ufunc__", ...) is None:
        return True
    priority = getattr(right, "__array_priority__", None)
    if isinstance(priority, int | float) and (priority > 0 or left is not np.ndarray):
        return True
    is_sequence = hasattr(right, "__len__") and hasattr(right, "__getitem__")
    return not (left is np.ndarray or is_sequence or hasattr(right, "__array__") or hasattr(right, "__array_ufunc__"))


def _converted(tracer: Tracer, operand: Value, reflected: str) -> Value:
    if _sequence_class(operand):
        return arrays.operand(tracer, operand)
    cause = f"NumPy would make an array of this `{objects.class_of(operand).__name__}`, and not call its `{reflected}`"
    raise tracer.refuse(cause, "set `__array_ufunc__ = None` in its class, or use an array in its place")


def _equal(tracer: Tracer, a: Value, b: Value) -> Node:
    if isinstance(a, Static) and isinstance(b, Static):
        return tracer.build.constant(bool(a.obj == b.obj))
    if any(isinstance(x, Static) and isinstance(x.obj, int | float) for x in (a, b)):
        a, b = (objects.constant(tracer, x.obj + 0) if isinstance(x, Static) else x for x in (a, b))
        return are_equal(tracer, a, b)
    if isinstance(a, Static | Scalar) or isinstance(b, Static | Scalar):
        return tracer.build.constant(False)
    x, y = tracer.contents(a), tracer.contents(b)
    cls: Any = objects.class_of(a)
    if dataclasses.is_dataclass(cls) and getattr(cls, "__dataclass_params__").eq and not arrays.is_array(b):  # noqa: B009
        if cls is not objects.class_of(b):
            return tracer.build.constant(False)
        names = [field.name for field in dataclasses.fields(cls) if field.compare]
        x, y = (tuple_of(objects.get_attribute(tracer, owner, name) for name in names) for owner in (a, b))
    if not (isinstance(x, Tuple) and isinstance(y, Tuple)):
        if _sequence_class(a) and _sequence_class(b):
            if _sequence_class(a) is not _sequence_class(b):
                return tracer.build.constant(False)
            return truth(tracer, in_prelude(tracer, builtins_in_python.sequences_equal, a, b))
        raise tracer.refuse("these objects cannot be compared", "compare the numbers in them")
    equal = tracer.build.constant(len(x.parts) == len(y.parts) and (x.tag is list) == (y.tag is list))
    for pair in zip(x.parts, y.parts, strict=False):
        equal = tracer.build("both", equal, membership.same_or_equal(tracer, *pair))
    return equal


def _by_identity(value: Value) -> Value:
    return Static(value.original) if isinstance(value, Closure) and value.original else value


def identical(tracer: Tracer, left: Value, right: Value) -> Value:
    def test(a: Value, b: Value) -> Value:
        if isinstance(a, Closure) and isinstance(b, Closure) and a.definition is not b.definition:
            return tracer.scalar(False)
        a, b = map(_by_identity, (a, b))
        if isinstance(a, Static) and a == b and isinstance(a.obj, frozenset | Fraction | PurePath):
            raise tracer.refuse(f"`is` cannot be decided for two equal objects of `{type(a.obj).__name__}`", "use `==`")
        if isinstance(a, Static) or isinstance(b, Static):
            return tracer.scalar(a == b)
        if isinstance(a, Scalar) and isinstance(b, Scalar) and BOOL in (a.node.type, b.node.type):
            are_bools = a.python and b.python and a.node.type is b.node.type
            return Scalar(tracer.build("eq", a.node, b.node)) if are_bools else tracer.scalar(False)
        if (isinstance(a, Scalar) and isinstance(b, Compound)) or (isinstance(a, Compound) and isinstance(b, Scalar)):
            return tracer.scalar(False)
        if isinstance(a, Object) and isinstance(b, Object):
            tracer.observed.tests_identity = True
            return tracer.scalar(a.cell is b.cell or tracer.state.partners(a.cell).get(b.cell, False))
        classes = {objects.class_of(x) for x in (a, b)}
        if len(classes) == 2 and object not in classes and isinstance(a, Compound) and isinstance(b, Compound):
            return tracer.scalar(False)
        tracer.context.share_globals()
        raise tracer.refuse("`is` cannot be decided for these values", "use `==`, or `is` with None or an enum")

    def by_class(a: Value, b: Value) -> Value:
        are_numbers = isinstance(a, Scalar) and isinstance(b, Scalar)
        return mixed_operations.each_class(tracer, test, a, b) if are_numbers else test(a, b)

    return flow.each(tracer, by_class, left, right)


def contains(tracer: Tracer, item: Value, container: Value) -> Value:
    def test(item: Value, contents: Value) -> Value:
        if own := objects.special_method(tracer, contents, "__contains__"):
            return Scalar(truth(tracer, tracer.call(own, item)))
        item, contents = texts.known(tracer, item), texts.known(tracer, contents)
        if objects.class_of(contents) in (set, frozenset):
            if isinstance(contents := sets.searched(tracer, contents, item), Scalar):
                return contents
        elif folding.is_data(contents) and (found := folding.folded(tracer, operator.contains, (contents, item))):
            return found
        elif isinstance(contents, Static) and isinstance(contents.obj, str) and isinstance(item, Static):
            return tracer.scalar(item.obj in contents.obj)
        if isinstance(contents, Tuple):
            tests = (membership.same_or_equal(tracer, part, item) for part in contents.parts)
            return Scalar(tracer.build.fold("either", tests))
        if isinstance(contents, DynamicList | OneShot | KeptFlat):
            return Scalar(truth(tracer, in_prelude(tracer, builtins_in_python.list_contains, contents, item)))
        if isinstance(contents, Range) and isinstance(item, Scalar) and item.node.type is INT and not item.narrow:
            return Scalar(truth(tracer, in_prelude(tracer, builtins_in_python.range_contains, contents, item)))
        if isinstance(contents, Range) and _sequence_class(item):
            return tracer.scalar(False)
        if isinstance(contents, Range) or arrays.is_array(contents):
            matches = apply(tracer, "eq", arrays.operand(tracer, contents), item)
            return tracer.call(objects.get_attribute(tracer, matches, "any"))
        raise tracer.refuse(f"`in` is not supported on a `{objects.class_of(container).__name__}`", "use a tuple")

    return flow.each(tracer, lambda x, y: objects.with_contents(tracer, y, functools.partial(test, x)), item, container)


def _makes_array_of_list(name: str, operand: Value) -> bool:
    """Whether NumPy takes over an operation between this operand and a list. Its integers repeat a list."""
    cls = objects.class_of(operand)
    if name in ("mul", "matmul"):
        return cls is np.ndarray
    return hasattr(cls, "__array__") and hasattr(cls, _method_name(name, "r")) and not issubclass(cls, tuple)


def apply_in_place(tracer: Tracer, name: str, target: Value, operand: Value) -> Value | None:
    """The value that an augmented assignment binds, or None if that is the array or list itself, which has changed."""
    if isinstance(target, Array) and objects.class_of(target) is np.ndarray:
        return _update_array(tracer, name, target, operand)
    if name in _ON_LISTS and objects.class_of(target) is list and not _makes_array_of_list(name, operand):
        if (answer := _overloaded(tracer, name, (target, operand))) is None:  # Python asks the right operand first.
            _ON_LISTS[name](tracer, target, operand)
        return answer
    result = _answer(tracer, _method_name(name, "i"), target, operand) or apply(tracer, name, target, operand)
    return zero_rank.updated(tracer, target, result) if isinstance(target, Scalar) and target.origins else result


def _update_array(tracer: Tracer, name: str, target: Array, operand: Value) -> Value | None:
    if name == "matmul":
        shape = arrays.operand(tracer, operand).shape
        is_square = len(shape) > 1 and tracer.build("eq", *shape[-2:])
        tracer.require(is_square, ValueError, "the right operand of `@=` must be a square matrix")
    is_spread = name != "matmul" and arrays.is_array(operand)
    result = apply(tracer, name, target, arrays.spread_over(tracer, operand, target) if is_spread else operand)
    container = stand_ins.container_of(tracer.contents(result))
    has_reflection = not container and objects.special_method(tracer, operand, _method_name(name, "r"))
    if has_reflection and _yields_to(np.ndarray, objects.class_of(operand)):
        return result  # The array declines, as it does for `+`.
    arrays.write_result(tracer, target, result)
    return container.with_array(tracer, result, target) if container else None
