"""Tracing `match`, as a chain of branches.

Matching a pattern gives None if it fails, and otherwise a record of the names that it captured. Where only the run
can tell, it gives a union of the two.
"""

from __future__ import annotations

import ast
import functools
from collections import deque
from collections.abc import Callable, Sequence

from satgrad.frontend.core import flow
from satgrad.frontend.core.values import NONE, Record, Scalar, Slice, Static, Value
from satgrad.frontend.datamodel import containers, iteration, lists, mappings, objects, operators, python_functions
from satgrad.frontend.python.expressions import Expressions
from satgrad.terms.program import Node

_SELF_MATCHING = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)
_Step = tuple[ast.pattern, flow.Thunk]


def _captured(items: dict[str, Value]) -> Value:
    return Record.of(dict, dict(sorted(items.items())))


def choose_case(
    frame: Expressions, subject: Value, cases: Sequence[ast.match_case], block: Callable[[Sequence[ast.stmt]], Value]
) -> Value:
    if not cases:
        return NONE
    tracer, case = frame.tracer, cases[0]

    def accept(found: Value) -> Value:
        if not isinstance(found, Record):
            return tracer.scalar(False)
        for name, value in found.items.items():
            frame.write(name, value)
        return Scalar(frame.condition(case.guard)) if case.guard else tracer.scalar(True)

    with frame.at(case.pattern):
        is_taken = operators.truth(tracer, flow.each(tracer, accept, _match(frame, case.pattern, subject)))
    others = functools.partial(choose_case, frame, subject, cases[1:], block)
    return flow.branch(tracer, is_taken, lambda: block(case.body), others)


def _match(frame: Expressions, pattern: ast.pattern, subject: Value) -> Value:
    tracer = frame.tracer
    match pattern:
        case ast.MatchAs(pattern=inner, name=name):
            return _all(frame, [(inner, lambda: subject)] if inner else [], {name: subject} if name else {})
        case ast.MatchStar(name=name):
            return _captured({name: subject} if name else {})
        case ast.MatchValue():
            return _provided(frame, operators.are_equal(tracer, subject, frame.value(pattern.value)))
        case ast.MatchSingleton(value=known):
            is_it = operators.identical(tracer, subject, objects.constant(tracer, known))
            return _provided(frame, operators.truth(tracer, is_it))
        case ast.MatchOr(patterns=[first, *others]):
            rest = functools.partial(_match, frame, ast.MatchOr(others), subject)
            return flow.each(tracer, lambda x: rest() if x == NONE and others else x, _match(frame, first, subject))
    return flow.each(tracer, lambda option: _structure(frame, pattern, objects.usable(tracer, option)), subject)


def _provided(frame: Expressions, test: Node, steps: Sequence[_Step] = ()) -> Value:
    return flow.branch(frame.tracer, test, lambda: _all(frame, steps, {}))


def _all(frame: Expressions, steps: Sequence[_Step], captured: dict[str, Value]) -> Value:
    if not steps:
        return _captured(captured)
    pattern, subject = steps[0]

    def go_on(found: Value) -> Value:
        return _all(frame, steps[1:], captured | found.items) if isinstance(found, Record) else NONE

    return flow.each(frame.tracer, go_on, _match(frame, pattern, subject()))


def _structure(frame: Expressions, pattern: ast.pattern, subject: Value) -> Value:
    cls = objects.class_of(subject)
    if isinstance(pattern, ast.MatchClass):
        return _instance(frame, pattern, subject)
    if isinstance(pattern, ast.MatchSequence):
        return _sequence(frame, pattern.patterns, subject) if issubclass(cls, tuple | list | range | deque) else NONE
    assert isinstance(pattern, ast.MatchMapping)
    if not mappings.is_mapping(subject):
        return NONE
    return objects.with_contents(frame.tracer, subject, functools.partial(_mapping, frame, pattern))


def _sequence(frame: Expressions, patterns: Sequence[ast.pattern], subject: Value) -> Value:
    tracer, count = frame.tracer, len(patterns)
    if any(objects.special_method(tracer, subject, name) for name in ("__len__", "__getitem__")):
        cause = "a tuple with its own `__len__` or `__getitem__` is matched as a sequence"
        raise tracer.refuse(cause, "match its class")
    items = iteration.iterate(tracer, iteration.drained(tracer, subject))
    star = next((k for k, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)), count)

    def part(k: int) -> Value:
        if k != star:
            return items.item(tracer.build.constant(k) if k < star else tracer.build("iadd", items.length, k - count))
        stop = Scalar(tracer.build("iadd", items.length, star + 1 - count))
        return containers.get_item(tracer, lists.copy(tracer, subject), Slice(None, (tracer.scalar(star), stop, NONE)))

    fits = tracer.build("eq", items.length, count) if star == count else tracer.build("le", count - 1, items.length)
    wanted = [(k, x) for k, x in enumerate(patterns) if not isinstance(x, ast.MatchStar) or x.name]
    return _provided(frame, fits, [(pattern, functools.partial(part, k)) for k, pattern in wanted])


def _mapping(frame: Expressions, pattern: ast.MatchMapping, contents: Record) -> Value:
    tracer, items = frame.tracer, mappings.entries(frame.tracer, contents)
    keys = [containers.key_of(tracer, frame.value(key)) for key in pattern.keys]
    if not items.keys() >= set(keys):
        return NONE
    others = {key: item for key, item in items.items() if key not in keys}
    steps = [(x, functools.partial(items.__getitem__, key)) for x, key in zip(pattern.patterns, keys, strict=True)]
    return _all(frame, steps, {pattern.rest: containers.new_dict(tracer, others)} if pattern.rest else {})


def _instance(frame: Expressions, pattern: ast.MatchClass, subject: Value) -> Value:
    tracer = frame.tracer
    named = frame.value(pattern.cls)
    (cls,) = python_functions.classes_in(tracer, named)
    is_there = operators.truth(tracer, tracer.call(Static(isinstance), subject, named))
    if is_there is tracer.build.constant(False):
        return NONE
    steps: list[_Step] = []
    positional, names = pattern.patterns, getattr(cls, "__match_args__", ())
    if positional and not hasattr(cls, "__match_args__") and issubclass(cls, _SELF_MATCHING):
        steps, positional = [(positional[0], lambda: subject)], positional[1:]
    message = f"{cls.__name__}() is given too many positional sub-patterns"
    tracer.require(len(positional) <= len(names), TypeError, message)
    attributes = (*names[: len(positional)], *pattern.kwd_attrs)
    for name, inner in zip(attributes, (*positional, *pattern.kwd_patterns), strict=True):
        has_it = tracer.call(Static(hasattr), subject, Static(name))
        is_there = tracer.build("both", is_there, operators.truth(tracer, has_it))
        steps.append((inner, functools.partial(frame.attribute, subject, name)))
    return _provided(frame, is_there, steps)
