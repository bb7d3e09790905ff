"""Choosing, for each call in a program, between tracing its callee and leaving the whole call to Python.

| The callee | is traced |
|---|---|
| the user's own | unless it is refused |
| of an installed package | if it compiles with no help from Python, or a derivative may pass through it |
| NumPy's or SciPy's own source | if a derivative may pass through it |
| a method of an object that Python holds | if a derivative may pass through it |

Without these limits a progress bar or a plot would be traced to its last line, only to find that nothing in it has a
derivative.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType

import numpy as np

from satgrad.frontend.core import advice, flow
from satgrad.frontend.core.context import Leavable, Retrace
from satgrad.frontend.core.library import METHODS, is_prelude, native_for
from satgrad.frontend.core.provenance import SOURCES, installed_package, is_from_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    Bound,
    Closure,
    Compound,
    Handle,
    Method,
    Native,
    Object,
    Record,
    Static,
    Union,
    Value,
)
from satgrad.frontend.datamodel import objects
from satgrad.frontend.externs import escapes, fallback, variation
from satgrad.frontend.externs.calling import call_python
from satgrad.frontend.externs.fallback import Operation
from satgrad.frontend.externs.sites import Request
from satgrad.frontend.python import spreading
from satgrad.terms.hosts import module_of
from satgrad.terms.support.errors import LimitError, UnsupportedError
from satgrad.terms.support.registry import KNOWN_BY_NAME, REGISTERED

_READ_THE_FRAME = locals, vars, dir, eval, exec, super  # With too few arguments.
_CHANGE_A_LIST = "heapq", "_heapq", "bisect", "_bisect"


def method(tracer: Tracer, receiver: Value, name: str) -> Value:
    """What `receiver.name` calls. One that cannot be compiled is looked up by Python, as a part of the call."""
    if tracer.is_in_prelude or tracer.context.is_strict:
        return objects.get_attribute(tracer, receiver, name)
    mark, position = fallback.Mark(tracer), tracer.build.position
    try:
        return objects.get_attribute(tracer, receiver, name)
    except UnsupportedError as error:
        if not tracer.context.may_recover(error):
            raise
    finally:
        is_clean = mark.close()
    tracer.build.position = position
    if not is_clean:
        return fallback.operation(
            tracer, getattr, lambda x, _: objects.get_attribute(tracer, x, name), receiver, Static(name)
        )
    mark.go_back()
    return Bound((), (Static(Method(name)), receiver))


def call(tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value], is_used: bool) -> Value:
    if tracer.is_in_prelude or tracer.context.is_strict:
        return spreading.call(tracer, callee, args, keywords)
    if isinstance(callee, Union):
        return flow.each(tracer, lambda chosen: call(tracer, chosen, args, keywords, is_used), callee)
    return _Call(tracer, callee, args, keywords, is_used).traced()


class _Call:
    def __init__(
        self, tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value], is_used: bool
    ):
        self.tracer, self.callee, self.args, self.keywords, self.is_used = tracer, callee, args, keywords, is_used
        self.method, self.receiver = _built_in_method(callee)
        called = [Static(self.method), self.receiver] if self.method else [callee]
        operands = [*called, *args, *keywords.values()]
        library = objects.python_class(self.receiver).__module__.partition(".")[0] if self.method else None
        self.operation = Operation(
            functools.partial(_name_of, operands),
            operands,
            self._compile,
            tuple(keywords),
            is_used,
            changes_first=library not in (None, "numpy", "pandas"),
            takes_keys=bool(self.method) or callee in (Static(getattr), Static(hasattr)),
            must_compile=_must_compile(callee, args),
        )

    def _compile(self, callee: Value, *operands: Value) -> Value:
        if self.method:
            receiver, operands = operands[0], operands[1:]
            is_found = receiver is self.receiver and _innermost(self.callee) != callee
            callee = self.callee if is_found else objects.get_attribute(self.tracer, receiver, self.method.name)
        count = len(self.args)
        keywords = dict(zip(self.keywords, operands[count:], strict=True))
        return spreading.call(self.tracer, callee, operands[:count], keywords)

    def _may_need_derivative(self) -> bool:
        """Whether one may pass through the call: into its result, or into an object that it is given."""
        tracer, operands = self.tracer, self.operation.operands
        can_store = any(isinstance(x, Object) and not is_from_library(x.tag) for x in (*operands, *_parts(self.callee)))
        return (self.is_used or can_store) and variation.may_vary(tracer, operands)

    def traced(self) -> Value:
        tracer, operation = self.tracer, self.operation
        if held := self._method_of_handle():
            return call(tracer, held, self.args, self.keywords, self.is_used)
        if isinstance(self.callee, Static) and module_of(self.callee.obj) in _CHANGE_A_LIST and self.args:
            escapes.escape(tracer, self.args[0])
        if (module := _module_with_source(self.callee)) is None or operation.must_compile:
            return fallback.attempt(tracer, operation)
        key, package = operation.key(tracer), installed_package(module)
        if refusal := tracer.context.lessons.left.get(key):
            return fallback.left_to_python(tracer, operation, refusal)
        caller = tracer.definition.namespace.get("__name__") if tracer.definition else None
        if package and (result := self._of_package(key, package, package == installed_package(caller or ""))):
            return result

        def compile(*operands: Value) -> Value:
            tracer.context.calls.leavable.append(Leavable(key, self._as_a_whole() if package in SOURCES else None))
            try:
                return self._compile(*operands)
            finally:
                tracer.context.calls.leavable.pop()

        return fallback.attempt(tracer, replace(operation, compile=compile))

    def _of_package(self, key: Hashable, package: str, is_within: bool) -> Value | None:
        """The result of a call of an installed package, unless it must be traced as the user's own code is.

        Most calls into a package compile whole, and that is tried first. One `is_within` a call that did not.
        """
        tracer, reasons = self.tracer, self.tracer.assumed.need_python
        if is_within and (package in SOURCES or self._may_need_derivative()):
            return None
        if package not in SOURCES and key not in reasons and (result := self._strictly(key)):
            return result
        if not is_within and self._may_need_derivative():
            return None
        if package in SOURCES:
            return fallback.left_to_python(tracer, self.operation, self._as_a_whole()[1])
        escapes.escape(tracer, next(iter(_parts(self.callee)[1:]), self.callee))
        return fallback.left_to_python(tracer, self.operation, reasons[key])

    def _as_a_whole(self) -> tuple[str, UnsupportedError]:
        """The name and the refusal of one of NumPy's or SciPy's functions, whichever of its lines is the cause."""
        name, primitives = _name_of(self.operation.operands), self.tracer.build.primitives
        function = getattr(_innermost(self.callee), "obj", None) or getattr(self.callee, "original", None)
        _, remedy = advice.for_function(function, primitives)
        return name, self.tracer.refuse(f"{name} cannot be compiled", remedy)

    def _strictly(self, key: Hashable) -> Value | None:
        """The call's result, if it compiles with no extern and no trap."""
        tracer, position, mark = self.tracer, self.tracer.build.position, fallback.Mark(self.tracer)
        try:
            with tracer.context.strictly():
                return self._compile(*self.operation.operands)
        except (UnsupportedError, LimitError) as error:
            if not tracer.context.may_recover(error):
                raise
            tracer.assumed.need_python[key] = UnsupportedError(error.cause, error.remedy, error.position)
        finally:
            is_clean = mark.close()
        if not is_clean:
            raise Retrace
        mark.go_back()
        tracer.build.position = position
        return None

    def _method_of_handle(self) -> Value | None:
        """A method with source of an object that Python holds, if a derivative may pass through it."""
        receiver, name = self.receiver, self.method.name if self.method else "__call__"
        if not isinstance(receiver, Handle):
            return None
        function = inspect.getattr_static(receiver.tag.cls, name, None)
        if not isinstance(function, FunctionType) or is_from_library(function) or not self.is_used:
            return None
        if not variation.may_vary(self.tracer, [*self.args, *self.keywords.values()]):
            return None
        request = Request(_name_of(self.operation.operands))
        found = call_python(self.tracer, request, Static(getattr), [receiver, Static(name)])
        return found if isinstance(found, Bound) else None


def _built_in_method(callee: Value) -> tuple[Method | None, Value]:
    """The method and its receiver, if Python could look the callee up by its name. Otherwise it is its own receiver."""
    match callee:
        case Bound(tag=(), parts=(Static(Method(name) | Native(name) as function), receiver)):
            owners = *objects.class_of(receiver).__mro__, np.ndarray
            if isinstance(function, Method) or any(METHODS.get((cls, name)) is function for cls in owners):
                return Method(name), receiver
    return None, callee


def _parts(callee: Value) -> Sequence[Value]:
    return callee.parts if isinstance(callee, Bound) else ()


def _innermost(callee: Value) -> Value:
    while isinstance(callee, Bound):
        callee = callee.parts[0]
    return callee


def _must_compile(callee: Value, args: Sequence[Value]) -> bool:
    """Whether Python could not make this call in the program's place."""
    match _innermost(callee):
        case Static(obj) if any(obj is each for each in _READ_THE_FRAME):
            return len(args) < (2 if obj in (eval, exec) else 1)
        case Static(obj) if obj is setattr or obj is delattr:
            return any(map(fallback.is_compiled_in, args[:1]))
        case Static(obj):
            return isinstance(obj, FunctionType) and obj in KNOWN_BY_NAME
        case Closure() | Object() | Record() | Handle():
            return False
        case other:
            return isinstance(other, Compound)


def _module_with_source(callee: Value) -> str | None:
    """The module of a callee whose source would be traced."""
    match _innermost(callee):
        case Closure(definition=definition):
            return None if is_prelude(definition.namespace) else str(definition.namespace.get("__name__"))
        case Object(tag=cls) | Record(owner=cls) | Static(type() as cls):
            return None if is_from_library(cls) or cls.__module__.startswith("satgrad.") else cls.__module__
        case Static(obj) if isinstance(inspect.unwrap(obj) if callable(obj) else obj, FunctionType | MethodType):
            has_definition = native_for(obj) or obj in REGISTERED
            return module if (module := module_of(obj)).partition(".")[0] in SOURCES and not has_definition else None
    return None


def _name_of(operands: Sequence[Value]) -> str:
    match _innermost(operands[0]):
        case Static(Method(name)):
            return f"`{objects.python_class(operands[1]).__name__}.{name}`"
        case Static(obj):
            return f"`{advice.dotted(obj)}`"
        case Closure(definition=definition):
            return "this call" if definition.name == "lambda" else f"`{definition.name}`"
        case callee:
            return f"a call of a `{objects.python_class(callee).__name__}`"
