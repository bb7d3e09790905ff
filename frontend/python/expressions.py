"""Tracing Python's expressions, assignment targets and comprehensions, and the loop over an iterable that they
share.

This module decides the order of evaluation, and leaves the meaning of each operation to `frontend.datamodel`. A
generator expression that goes straight into `sum`, `any`, `list` or the like is traced as a plain loop.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from satgrad.frontend.core import flow, mixed
from satgrad.frontend.core.known import Unroll
from satgrad.frontend.core.library import METHODS, for_real_part
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Closure,
    ClosureTag,
    Handle,
    OneShot,
    Ref,
    Scalar,
    Slice,
    Static,
    Suspended,
    SuspendedTag,
    Union,
    Value,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, iteration, lists, objects, operators, sets, summation, texts
from satgrad.frontend.externs import fallback, handles
from satgrad.frontend.python import leaving, operations, spreading
from satgrad.frontend.python.frames import Frame
from satgrad.frontend.source.definitions import OUTERMOST, Definition
from satgrad.frontend.source.session import FunctionTree
from satgrad.terms.program import Node, Region, stamp
from satgrad.terms.types import REAL

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floor_divide"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_REFUSED: dict[type, tuple[str, str]] = {
    **dict.fromkeys((ast.Yield, ast.YieldFrom), ("the value of a `yield`", "make the `yield` a statement")),
}
_CONSUMERS = tuple(map(Static, (list, tuple, dict, min, max, sorted, math.fsum, math.prod)))  # They take every item.
_EXTEND = Static(METHODS[list, "extend"])


class Expressions(Frame):
    discarded: ast.expr | None = None  # That of the last statement which is only an expression.
    only_real: ast.expr | None = None  # One of which only the real part is read.

    def value(self, tree: ast.expr) -> Value:
        return self.lazy(tree).settled(self.tracer)

    def condition(self, tree: ast.expr) -> Node:
        """Only the truth of `a and b` matters here, so its operands need not have one type."""
        if isinstance(tree, ast.BoolOp):
            tests = [functools.partial(lambda x: Scalar(self.condition(x)), operand) for operand in tree.values]
            return operations.truth(self.tracer, self.short_circuit(isinstance(tree.op, ast.And), tests))
        return operations.truth(self.tracer, self.lazy(tree))

    def lazy(self, tree: ast.expr) -> Value:
        """An expression's value, which may be an array that is still to be computed."""
        with self.at(tree):
            if not self.tracer.assumed.escaped or self.is_prelude:
                return self._evaluate(tree)
            since = stamp()
            return handles.if_escaped(self.tracer, self._evaluate(tree), since)

    def _evaluate(self, tree: ast.expr) -> Value:
        tracer = self.tracer
        match tree:
            case ast.Constant(value=obj):
                return operations.constant(tracer, obj)
            case ast.Name(id=name):
                return self.read(name)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float(number))):
                return tracer.scalar(-number)
            case ast.UnaryOp(op=ast.Not()):
                return Scalar(tracer.build("negate", self.condition(tree.operand)))
            case ast.UnaryOp():
                return operations.apply(tracer, OPERATORS[type(tree.op)], self.lazy(tree.operand))
            case ast.BinOp():
                return self.arithmetic(tree)
            case ast.BoolOp():
                operands = [functools.partial(self.value, operand) for operand in tree.values]
                return self.short_circuit(isinstance(tree.op, ast.And), operands)
            case ast.Compare():
                return self.compare(self.lazy(tree.left), tree.ops, tree.comparators)
            case ast.IfExp():
                then, otherwise = (functools.partial(self.lazy, arm) for arm in (tree.body, tree.orelse))
                return flow.branch(tracer, self.condition(tree.test), then, otherwise)
            case ast.NamedExpr(target=ast.Name(id=name)):
                self.write(name, objects.storable(tracer, self.value(tree.value)))
                return self.read(name)
            case ast.Tuple():
                return self.tuple_term([objects.storable(tracer, item) for item in self.items(tree.elts)])
            case ast.List():
                return self.listed(tree.elts)
            case ast.Dict():
                return self.dictionary(tree)
            case ast.Set():
                members = self.items(tree.elts)
                return operations.display(tracer, set, members, lambda: sets.displayed(tracer, tree, members))
            case ast.JoinedStr():
                return texts.made(texts.joined, tracer, *map(self.value, tree.values))
            case ast.FormattedValue(conversion=conversion, format_spec=spec):
                item = self.value(tree.value)
                item = operations.text(tracer, texts.CONVERSIONS[conversion], item) if conversion > 0 else item
                return operations.text(tracer, format, item, self.value(spec) if spec else Static(""))
            case ast.Slice():
                return Slice(None, tuple(self.value(x) if x else NONE for x in (tree.lower, tree.upper, tree.step)))
            case ast.Subscript():
                return operations.get_item(tracer, self.value(tree.value), self.value(tree.slice))
            case ast.Attribute():
                self.only_real = tree.value if tree.attr == "real" else self.only_real
                return self.attribute(self.value(tree.value), tree.attr)
            case ast.Call():
                return self.call(tree)
            case ast.Lambda():
                return self.closure(tree)
            case ast.GeneratorExp():
                return self.generator(tree)
            case ast.ListComp() | ast.DictComp() | ast.SetComp():
                return self.comprehension(tree)
        what, remedy = _REFUSED.get(type(tree), ("this kind of expression", "write it with loops and assignments"))
        raise tracer.refuse(f"{what} cannot be compiled", remedy)

    def arithmetic(self, tree: ast.BinOp) -> Value:
        """A long sum leans to the left, and is walked without recursion."""
        spine = [tree]
        while isinstance(spine[-1].left, ast.BinOp):
            spine.append(spine[-1].left)
        value = self.lazy(spine[-1].left)
        for step in reversed(spine):
            value = operations.apply(self.tracer, OPERATORS[type(step.op)], value, self.lazy(step.right))
        return value

    def short_circuit(self, is_and: bool, operands: Sequence[Callable[[], Value]]) -> Value:
        first = operands[0]()
        if len(operands) == 1:
            return first
        rest, test = functools.partial(self.short_circuit, is_and, operands[1:]), operations.truth(self.tracer, first)
        if isinstance(first, Scalar) and first.node is test:
            first = Scalar(self.tracer.build.constant(not is_and), first.python)
        return flow.branch(self.tracer, test if is_and else self.tracer.build("negate", test), rest, lambda: first)

    def compare(self, left: Value, ops: Sequence[ast.cmpop], comparators: Sequence[ast.expr]) -> Value:
        tracer, op = self.tracer, ops[0]
        is_membership = isinstance(op, ast.In | ast.NotIn)
        tree = comparators[0]
        right = tuple_of(self.items(tree.elts)) if is_membership and isinstance(tree, ast.Set) else self.lazy(tree)
        if type(op) in OPERATORS:
            result = operations.apply(tracer, OPERATORS[type(op)], left, right)
        else:
            result = (operations.contains if is_membership else operations.identical)(tracer, left, right)
            if isinstance(op, ast.IsNot | ast.NotIn):
                result = Scalar(tracer.build("negate", operators.truth(tracer, result)))
        rest = functools.partial(self.compare, right, ops[1:], comparators[1:])
        return self.short_circuit(True, [lambda: result, rest]) if ops[1:] else result

    def spread(self, tree: ast.expr) -> Value:
        """What follows a `*` or a `**`. Its items must be counted while tracing, so a handle will not do."""
        return fallback.fetched(self.tracer, self.value(tree))

    def items(self, trees: Sequence[ast.expr]) -> list[Value]:
        items: list[Value] = []
        for tree in trees:
            is_spread = isinstance(tree, ast.Starred)
            items += iteration.all_items(self.tracer, self.spread(tree.value)) if is_spread else [self.value(tree)]  # type: ignore[attr-defined]
        return items

    def listed(self, trees: Sequence[ast.expr]) -> Value:
        if not any(isinstance(tree, ast.Starred) for tree in trees):
            return lists.new_list(self.tracer, self.items(trees))
        made = lists.new_list(self.tracer, [])
        for tree in trees:
            add, source = (lists.extend, tree.value) if isinstance(tree, ast.Starred) else (lists.append, tree)
            flow.each(self.tracer, functools.partial(add, self.tracer, made), self.value(source))
        return made

    def tuple_term(self, items: Sequence[Value]) -> Value:
        """A tuple whose real numbers are fields of one term. Its integers stay as they are, since they may be
        lengths.
        """
        build = self.tracer.build
        numbers = ((k, item) for k, item in enumerate(items) if isinstance(item, Scalar) and not item.origins)
        reals = {k: item for k, item in numbers if item.node.type is REAL}
        whole = build.pack([item.node for item in reals.values()])
        fields = {k: mixed.with_equal_term(x, build.field(whole, place)) for place, (k, x) in enumerate(reals.items())}
        return tuple_of(x if k not in reals or reals[k].node.is_constant else fields[k] for k, x in enumerate(items))

    def dictionary(self, tree: ast.Dict) -> Value:
        tracer, pairs = self.tracer, list[tuple[Value, Value]]()
        for key, item in zip(tree.keys, tree.values, strict=True):
            if key:
                pairs.append((self.value(key), self.value(item)))
            else:
                pairs += (
                    (objects.constant(tracer, k), x) for k, x in containers.entries(tracer, self.spread(item)).items()
                )

        def compiled() -> Value:
            return containers.new_dict(tracer, {containers.key_of(tracer, key): item for key, item in pairs})

        return operations.display(tracer, dict, list(map(tuple_of, pairs)), compiled)

    def attribute(self, owner: Value, name: str) -> Value:
        self.tracer.observed.tells_dtypes |= name == "dtype" and not self.is_prelude
        return operations.get_attribute(self.tracer, owner, self.mangled(name))

    def captures(self, definition: Definition) -> dict[str, Value]:
        names = (name for name in definition.free if name in self.cells)
        contents = self.tracer.state.contents
        return {name: contents[self.cells[name]] if name in self.fixed else Ref(self.cells[name]) for name in names}

    def generator(self, tree: ast.GeneratorExp) -> Value:
        """Trace a generator expression. As in Python, only the outermost iterable is evaluated at once."""
        definition, source = self.definition.nested(tree), self.value(tree.generators[0].iter)
        captures = self.captures(definition)
        return Suspended(SuspendedTag(definition, tuple(captures), (OUTERMOST,)), (*captures.values(), source))

    def closure(self, tree: FunctionTree) -> Value:
        definition, args = self.definition.nested(tree), tree.args
        positional = [*args.posonlyargs, *args.args]
        defaults = {a.arg: self.value(x) for a, x in zip(positional[::-1], args.defaults[::-1], strict=False)}
        defaults |= {a.arg: self.value(x) for a, x in zip(args.kwonlyargs, args.kw_defaults, strict=True) if x}
        captures = self.captures(definition)
        tag = ClosureTag(definition, tuple(captures), tuple(defaults))
        return Closure(tag, (*captures.values(), *defaults.values()))

    def call(self, tree: ast.Call) -> Value:
        if not isinstance(tree.func, ast.Attribute):
            return self._call(tree, self.value(tree.func))
        receiver, name = self.lazy(tree.func.value), self.mangled(tree.func.attr)
        # Each method is called with its own receiver. Had they met first, a list would have been copied.
        return flow.each(self.tracer, lambda x: self._call(tree, leaving.method(self.tracer, x, name)), receiver)

    def _call(self, tree: ast.Call, callee: Value) -> Value:
        build = self.tracer.build
        tracer = self.tracer
        callee = for_real_part(callee) if tree is self.only_real else callee
        self.only_real = tree.args[0] if tree.args and callee == Static(np.real) else None
        if callee == Static(super) and not tree.args and "__class__" in self.cells:
            owner, receiver = self.read("__class__"), self.read(self.definition.locals[0])
            assert isinstance(owner, Static)
            return objects.Super(owner.obj, (receiver,))
        match tree.args, tree.keywords:
            case [ast.GeneratorExp() | ast.ListComp() as source], [] if callee == Static(sum):
                return self.summed(source)
            case [ast.GeneratorExp() as source], [] if callee in (Static(any), Static(all)):
                return self.searched(source, wanted=callee == Static(any))
            case [ast.GeneratorExp() as source, *default], [] if callee == Static(next):
                return tracer.call(callee, self.first_of(source), *self.items(default))
            case [ast.GeneratorExp() as source], [] if callee in _CONSUMERS:
                return leaving.call(tracer, callee, [self.comprehension(source)], {}, is_used=True)
            case [ast.GeneratorExp() as source], [] if isinstance(callee, Bound) and callee.parts[0] == _EXTEND:
                target = callee.parts[1]
                self.generate(source, lambda item: lists.append(tracer, target, item), lambda: build.constant(True))
                return NONE
        args, keywords = self.arguments(tree)
        return flow.unless_failed(
            tracer, lambda: leaving.call(tracer, callee, args, keywords, tree is not self.discarded)
        )

    def arguments(self, tree: ast.Call) -> tuple[list[Value], dict[str, Value]]:
        tracer, args = self.tracer, list[Value]()
        for x in tree.args:
            args += spreading.items_of(tracer, self.spread(x.value)) if isinstance(x, ast.Starred) else [self.lazy(x)]
        keywords: dict[str, Value] = {}
        for keyword in tree.keywords:
            value = self.lazy(keyword.value) if keyword.arg else self.spread(keyword.value)
            given = {keyword.arg: value} if keyword.arg else containers.entries(tracer, value.settled(tracer))
            tracer.require(all(isinstance(name, str) for name in given), TypeError, "keywords must be strings")
            tracer.require(not keywords.keys() & given.keys(), TypeError, "got multiple values for a keyword argument")
            keywords |= given
        return args, keywords

    # ---- Loops

    def bind(self, target: ast.expr, value: Value) -> None:
        tracer = self.tracer
        match target:
            case ast.Name(id=name):
                self.write(name, value)
            case ast.Subscript():
                self.store_item(self.value(target.value), self.value(target.slice), value)
            case ast.Attribute():
                item = value.settled(tracer)
                self.store_attribute(self.value(target.value), target.attr, item)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                items = flow.each(tracer, functools.partial(self._unpack, targets), value.settled(tracer))
                for part, item in zip(targets, iteration.all_items(tracer, items), strict=True):
                    self.bind(part.value if isinstance(part, ast.Starred) else part, item)

    def store_item(self, owner: Value, key: Value, item: Value) -> None:
        operations.set_item(self.tracer, owner, key, item)

    def store_attribute(self, owner: Value, name: str, item: Value) -> None:
        operations.set_attribute(self.tracer, owner, self.mangled(name), item.settled(self.tracer))

    def _unpack(self, targets: Sequence[ast.expr], value: Value) -> Value:
        tracer = self.tracer
        star = next((k for k, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is None:
            return operations.unpacked(tracer, value, len(targets))
        items, after = lists.copy(tracer, value), star + 1 - len(targets)
        length = iteration.length_of(tracer, tracer.contents(items))
        tracer.require(tracer.build("le", len(targets) - 1, length), ValueError, "not enough values to unpack")
        middle = Slice(None, (tracer.scalar(star), tracer.scalar(after) if after else NONE, NONE))
        keys = [*map(tracer.scalar, range(star)), middle, *map(tracer.scalar, range(after, 0))]
        return tuple_of(containers.get_item(tracer, items, key) for key in keys)

    def for_each(self, source: Value, visit: Callable[[Value], object], going: Callable[[], Node]) -> None:
        """Trace `visit` for each item, for as long as `going` holds. It is a loop, or is unrolled if the items
        differ in type.
        """
        tracer = self.tracer

        def run(source: Value) -> Value:
            if isinstance(source := iteration.opened(tracer, source), Suspended):
                return self.resume_generator(source, visit, going)
            if isinstance(tracer.contents(source), Union) and objects.class_of(source) is not list:
                return objects.with_contents(tracer, source, run)
            items, loops = iteration.iterate(tracer, iteration.within_reach(tracer, source)), list[Region]()

            def traced(position: Node) -> Value:
                lengths = [iteration.length_of(tracer, tracer.contents(each)) for each in items.lists]
                with iteration.unchanged(tracer, items.premises):
                    visit(items.item(position))
                if lengths != [iteration.length_of(tracer, tracer.contents(each)) for each in items.lists]:
                    cause = "a list or dict changes its length while a loop runs over it"
                    raise tracer.refuse(cause, "use a `while` loop")
                return NONE

            def body(loop: Region) -> Node:
                loops.append(loop)
                traced(tracer.build.counter(loop))
                return going()

            count = 0 if items.length is tracer.build.constant(0) else items.unrolled
            try:
                if count is None:
                    flow.loop(tracer, items.length, body)
            except Unroll as request:
                if request.loop not in loops:
                    raise
                count = items.length.index
            for position in map(tracer.build.constant, range(count or 0)):
                runs = tracer.build("both", tracer.build("lt", position, items.length), going())
                flow.branch(tracer, runs, functools.partial(traced, position))
            return NONE

        flow.each(tracer, run, source)

    def resume_generator(
        self, source: Suspended, visit: Callable[[Value], object], going: Callable[[], Node], throws: bool = False
    ) -> Value:
        raise NotImplementedError

    def comprehend(self, clauses: Sequence[ast.comprehension], emit: flow.Thunk, going: Callable[[], Node]) -> None:
        tracer, outer = self.tracer, self.cells
        first = self.value(clauses[0].iter)
        names = {node.id for clause in clauses for node in ast.walk(clause.target) if isinstance(node, ast.Name)}

        def run(depth: int, source: Value) -> Value:
            def step(tests: Sequence[ast.expr]) -> Value:
                if tests:
                    return flow.branch(tracer, self.condition(tests[0]), lambda: step(tests[1:]))
                return run(depth + 1, self.value(clauses[depth + 1].iter)) if clauses[depth + 1 :] else emit()

            def visit(item: Value) -> None:
                self.bind(clauses[depth].target, item)
                step(clauses[depth].ifs)

            self.for_each(source, visit, going)
            return NONE

        self.cells, fixed = outer | {name: tracer.new_cell(UNBOUND, name) for name in sorted(names)}, self.fixed
        self.fixed = fixed - names
        try:
            run(0, first)
        finally:
            self.cells, self.fixed = outer, fixed

    def comprehension(self, tree: ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.SetComp) -> Value:
        tracer, since = self.tracer, stamp()
        made = containers.new_dict(tracer, {}) if isinstance(tree, ast.DictComp) else lists.new_list(tracer, [])
        made = handles.if_escaped(tracer, sets.new_set(tracer) if isinstance(tree, ast.SetComp) else made, since)

        def emit() -> Value:
            if isinstance(tree, ast.SetComp):
                return leaving.call(
                    tracer, leaving.method(tracer, made, "add"), [self.value(tree.elt)], {}, is_used=False
                )
            if isinstance(tree, ast.DictComp):
                return operations.set_item(tracer, made, self.value(tree.key), self.value(tree.value))
            if isinstance(made, Handle):
                return leaving.call(tracer, Static(list.append), [made, self.value(tree.elt)], {}, is_used=False)
            return lists.append(tracer, made, self.value(tree.elt))

        self.comprehend(tree.generators, emit, lambda: tracer.build.constant(True))
        return made

    def generate(self, tree: ast.GeneratorExp, take: Callable[[Value], object], going: Callable[[], Node]) -> None:
        """Hand over each item as soon as it is computed, since taking it may change the next."""
        outer = self.cells, self.fixed

        def emit() -> Value:
            item, inner = self.value(tree.elt), (self.cells, self.fixed)
            self.cells, self.fixed = outer
            try:
                take(item)
            finally:
                self.cells, self.fixed = inner
            return NONE

        self.comprehend(tree.generators, emit, going)

    def summed(self, tree: ast.GeneratorExp | ast.ListComp) -> Value:
        tracer = self.tracer
        cells = tracer.new_cell(tracer.scalar(0), "total"), tracer.new_cell(tracer.scalar(0.0), "lost")

        def emit() -> Value:
            item = self.lazy(tree.elt)
            pair = summation.add_item.handler(tracer, *(tracer.state.contents[cell] for cell in cells), item)
            for cell, value in zip(cells, iteration.all_items(tracer, pair), strict=True):
                if value is not tracer.state.contents[cell]:
                    flow.assign(tracer, cell, value)
            return NONE

        self.comprehend(tree.generators, emit, lambda: tracer.build.constant(True))
        return summation.with_lost.handler(tracer, *map(tracer.state.contents.pop, cells))

    def first_of(self, tree: ast.GeneratorExp) -> Value:
        """An iterator over only the first item of a generator expression, if it has one. No other item is computed."""
        build = self.tracer.build
        tracer, found = self.tracer, lists.new_list(self.tracer, [])
        keep = functools.partial(lists.append, tracer, found)
        self.generate(tree, keep, lambda: build("negate", operators.truth(tracer, found)))
        return OneShot("generator", (found,))

    def searched(self, tree: ast.GeneratorExp, wanted: bool) -> Value:
        """`any` or `all`, which stop at the first item that settles them."""
        build = self.tracer.build
        tracer = self.tracer
        answer = tracer.new_cell(tracer.scalar(not wanted))

        def emit() -> Value:
            flow.assign(tracer, answer, Scalar(self.condition(tree.elt)))
            return NONE

        self.comprehend(tree.generators, emit, lambda: build("ne", node_of(tracer.state.contents[answer]), wanted))
        return tracer.state.contents.pop(answer)
