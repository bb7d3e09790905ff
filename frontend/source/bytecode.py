"""Reading bytecode, and rebuilding the syntax tree of a function that `exec` or `eval` made.

Python keeps no text for such a function. Most are a few lines with no branch or loop, and those can be read back by
running their instructions on a stack of expressions. The tree is only a guess, which `definitions.py` accepts if it
compiles to the same instructions. So a version of Python that differs gives a refusal, and never another program.
"""

from __future__ import annotations

import ast
import dis
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from satgrad.frontend.source.session import FunctionTree

# These depend on what else was compiled along with a function.
_INCIDENTAL = ("PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME", "CACHE", "COPY_FREE_VARS", "NOT_TAKEN")
_PAIR = re.compile(r"((?:LOAD|STORE)_FAST)_((?:LOAD|STORE)_FAST)")  # Two instructions on one line may be fused.
_UNARY = {"UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert, "UNARY_NOT": ast.Not}


class Step(NamedTuple):
    """An instruction, without what depends on the code around its function or on how its lines were broken."""

    name: str
    operand: Any
    instruction: dis.Instruction


def steps_of(code: CodeType) -> Iterator[Step]:
    for each in dis.get_instructions(code):
        name = each.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("_BORROW", "")
        if pair := _PAIR.fullmatch(name):
            yield from (Step(*half, each) for half in zip(pair.groups(), each.argval, strict=True))
        elif name not in _INCIDENTAL:
            yield Step(name, code.co_consts[each.arg or 0] if name == "KW_NAMES" else each.argval, each)


class _Unreadable(Exception):
    """Raised at an instruction that straight-line code does not have."""


def _literal(obj: Any) -> ast.expr:
    if isinstance(obj, CodeType):
        raise _Unreadable
    if isinstance(obj, slice):
        return ast.Slice(_literal(obj.start), _literal(obj.stop), None if obj.step is None else _literal(obj.step))
    if type(obj) is int and obj < 0:  # As it was written, since a slice of bare constants is compiled otherwise.
        return ast.UnaryOp(ast.USub(), ast.Constant(-obj))
    if isinstance(obj, frozenset):
        return ast.Set(list(map(_literal, obj)))
    return ast.Tuple(list(map(_literal, obj)), ast.Load()) if isinstance(obj, tuple) else ast.Constant(obj)


def _operator(symbol: str) -> Any:
    """The node of a binary operator or of a comparison."""
    tree: Any = ast.parse(f"a {symbol} b", mode="eval").body
    return tree.ops[0] if isinstance(tree, ast.Compare) else tree.op


def _keywords(mapping: Any) -> list[ast.keyword]:
    return [ast.keyword(key and key.value, item) for key, item in zip(mapping.keys, mapping.values, strict=True)]


class _Reader:
    """Runs instructions on a stack of expressions, and gathers the statements that they complete."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.steps = code, list(steps_of(code))[::-1]
        self.stack: list[Any] = []
        self.body: list[ast.stmt] = []
        self.declarations: list[ast.stmt] = []
        self.keywords: tuple[str, ...] = ()  # Those of the next call.

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def read(self) -> list[ast.stmt]:
        while self.steps:
            step = self.steps.pop()
            if step.name.startswith(("STORE_", "UNPACK_SEQUENCE")):
                target, value = self.target(step), self.stack.pop()
                is_update = isinstance(value, ast.AugAssign)
                self.body.append(
                    ast.AugAssign(target, value.op, value.value) if is_update else ast.Assign([target], value)
                )
            elif step.name in ("RETURN_VALUE", "RETURN_CONST"):
                self.body.append(
                    ast.Return(self.stack.pop() if step.name == "RETURN_VALUE" else _literal(step.operand))
                )
            elif step.name == "POP_TOP":
                self.body.append(ast.Expr(self.stack.pop()))
            elif step.name == "RAISE_VARARGS" and step.operand == 1:
                self.body.append(ast.Raise(self.stack.pop()))
            elif step.name == "KW_NAMES":
                self.keywords = step.operand
            elif step.name not in ("PRECALL", "TO_BOOL"):
                self.stack.append(self.expression(step))
        return [*self.declarations, *self.body]

    def target(self, step: Step) -> Any:
        match step.name:
            case "STORE_FAST" | "STORE_GLOBAL" | "STORE_DEREF":
                if step.name != "STORE_FAST":
                    self.declarations.append(
                        (ast.Global if step.name == "STORE_GLOBAL" else ast.Nonlocal)([step.operand])
                    )
                return ast.Name(step.operand, ast.Store())
            case "STORE_ATTR":
                return ast.Attribute(self.stack.pop(), step.operand, ast.Store())
            case "STORE_SUBSCR":
                owner, key = self.pop(2)
                return ast.Subscript(owner, key, ast.Store())
            case "UNPACK_SEQUENCE":
                return ast.Tuple([self.target(self.steps.pop()) for _ in range(step.operand)], ast.Store())
        raise _Unreadable

    def expression(self, step: Step) -> Any:
        name, operand, number, text = step.name, step.operand, step.instruction.arg or 0, step.instruction.argrepr
        match name, text:
            case "LOAD_FAST" | "LOAD_GLOBAL" | "LOAD_DEREF", _:
                return ast.Name(operand, ast.Load())
            case "LOAD_CONST" | "LOAD_SMALL_INT", _:
                return _literal(operand)
            case "LOAD_ATTR", _:
                return ast.Attribute(self.stack.pop(), operand, ast.Load())
            case ("BINARY_SUBSCR", _) | ("BINARY_OP", "[]"):
                owner, key = self.pop(2)
                return ast.Subscript(owner, key, ast.Load())
            case "BINARY_SLICE", _:
                owner, *bounds = self.pop(3)
                return ast.Subscript(owner, ast.Slice(*bounds), ast.Load())
            case "BINARY_OP", _:
                (left, right), op = self.pop(2), _operator(text.removesuffix("="))
                return ast.AugAssign(left, op, right) if text.endswith("=") else ast.BinOp(left, op, right)
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP", _:
                symbols = {"IS_OP": ("is", "is not"), "CONTAINS_OP": ("in", "not in")}
                left, right = self.pop(2)
                return ast.Compare(left, [_operator(symbols[name][number] if name in symbols else operand)], [right])
            case _ if name in _UNARY or text == "INTRINSIC_UNARY_POSITIVE":
                return ast.UnaryOp(_UNARY.get(name, ast.UAdd)(), self.stack.pop())
            case "CALL" | "CALL_KW", _:
                names = [x.value for x in self.stack.pop().elts] if name == "CALL_KW" else self.keywords
                keywords, self.keywords = list(map(ast.keyword, names, self.pop(len(names)))), ()
                function, *args = self.pop(1 + number - len(names))
                return ast.Call(function, args, keywords)
            case "CALL_FUNCTION_EX", _:
                # From Python 3.14 the instruction does not say whether there are keywords.
                has_keywords = isinstance(self.stack[-1], ast.Dict) if step.instruction.arg is None else number
                keywords = _keywords(self.stack.pop()) if has_keywords else []
                function, given = self.pop(2)
                args = given.elts if isinstance(given, ast.Tuple) else [ast.Starred(given, ast.Load())]
                return ast.Call(function, args, keywords)
        return self.display(name, number, text)

    def display(self, name: str, number: int, text: str) -> Any:
        """The tuple, list, dict or slice that an instruction makes or adds to."""
        match name, text:
            case "BUILD_TUPLE" | "BUILD_LIST", _:
                return (ast.Tuple if name == "BUILD_TUPLE" else ast.List)(self.pop(number), ast.Load())
            case "BUILD_SLICE", _:
                return ast.Slice(*self.pop(number))
            case "LIST_APPEND" | "LIST_EXTEND", _:
                listed, item = self.pop(2)
                added = item if name == "LIST_APPEND" else ast.Starred(item, ast.Load())
                return ast.List([*listed.elts, added], ast.Load())
            case ("LIST_TO_TUPLE", _) | (_, "INTRINSIC_LIST_TO_TUPLE"):
                return ast.Tuple(self.stack.pop().elts, ast.Load())
            case "BUILD_MAP", _:
                pairs = self.pop(2 * number)
                return ast.Dict(pairs[::2], pairs[1::2])
            case "BUILD_CONST_KEY_MAP", _:
                return ast.Dict(self.stack.pop().elts, self.pop(number))
            case "DICT_MERGE" | "DICT_UPDATE", _:
                mapping, more = self.pop(2)
                keys, items = (more.keys, more.values) if isinstance(more, ast.Dict) else ([None], [more])
                return ast.Dict([*mapping.keys, *keys], [*mapping.values, *items])
        raise _Unreadable


def _parameters(code: CodeType) -> ast.arguments:
    """They have no defaults, since those belong to the function and not to its code."""
    names = map(ast.arg, code.co_varnames)
    counts = code.co_posonlyargcount, code.co_argcount - code.co_posonlyargcount, code.co_kwonlyargcount
    positional, ordinary, named = ([next(names) for _ in range(count)] for count in counts)
    star, stars = (next(names) if code.co_flags & x else None for x in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    return ast.arguments(positional, ordinary, star, named, [None] * len(named), stars, [])


def rebuilt(code: CodeType) -> FunctionTree | None:
    """A guess at the syntax tree of a function. Its lines are those of `ast.unparse`, from the code's first line on."""
    try:
        body: list[Any] = _Reader(code).read()
        tree: FunctionTree = ast.FunctionDef(code.co_name, _parameters(code), body, [])
        if code.co_name == "<lambda>":
            tree, body = ast.Lambda(tree.args, body[-1].value), []
    except (_Unreadable, AttributeError, IndexError):  # The stack did not hold what such code would leave there.
        return None
    for line, node in enumerate([tree, *body], code.co_firstlineno):
        node.lineno = node.end_lineno = line
    return ast.fix_missing_locations(tree)
