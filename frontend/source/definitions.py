"""Finding the syntax tree of a function, and making sure that it is the code that Python is running.

A file may have been edited since it was imported, and a notebook may hold several versions of a cell. So each
candidate text is compiled again, and is accepted only if its bytecode matches the live function's. The result is a
`Definition`, which also answers the tracer's questions about scopes: which names are local, captured or global.
"""

from __future__ import annotations

import ast
import copy
import dis
import functools
import inspect
import itertools
import linecache
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from satgrad.frontend.source import bytecode, copies, session
from satgrad.frontend.source.namespaces import namespace_for
from satgrad.frontend.source.session import FunctionTree
from satgrad.frontend.source.variables import outermost_name
from satgrad.terms.support.errors import Position, UnsupportedError

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.AsyncFunctionDef)
# Built-ins that have used up a generator expression by the time they return.
_CONSUMERS = ("sum", "any", "all", "min", "max", "list", "tuple", "dict", "sorted", "next")
GENERATOR_EXPRESSION = "generator expression"  # The name of the function that one stands for.
OUTERMOST = "outermost iterable"  # That function's parameter.
RELAYED = "relayed item"  # The variable of the loop that a `yield from` stands for.


@dataclass(eq=False)
class Definition:
    """The syntax tree of one function, with the file and the globals that it belongs to."""

    tree: FunctionTree
    file: str
    lines: Sequence[str]
    namespace: dict[str, Any]
    owner: str | None = None  # The class around it, which mangles private names.
    outermost: str = ""  # The name of the outermost function around it, or its own.
    is_wrapper: bool = False  # Whether compiled code has been seen to give it to `functools.wraps`.
    _nested: dict[FunctionTree | ast.GeneratorExp, Definition] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.tree.name if isinstance(self.tree, ast.FunctionDef) else "lambda"

    def position(self, tree: ast.expr | ast.stmt | ast.pattern) -> Position:
        return Position(self.file, tree.lineno, self.lines[tree.lineno - 1].rstrip())

    def nested(self, tree: FunctionTree | ast.GeneratorExp) -> Definition:
        if tree not in self._nested:
            function = _generator_function(tree) if isinstance(tree, ast.GeneratorExp) else tree
            self._nested[tree] = Definition(function, self.file, self.lines, self.namespace, self.owner, self.outermost)
        return self._nested[tree]

    @functools.cached_property
    def locals(self) -> list[str]:
        names = [arg.arg for arg in ast.walk(self.tree.args) if isinstance(arg, ast.arg)]
        declared: set[str] = set()
        for node in own_nodes(self.tree):
            match node:
                case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                    names.append(name)
                case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)) | ast.ExceptHandler(name=str(name)):
                    names.append(name)
                case ast.MatchMapping(rest=str(name)):
                    names.append(name)
                case ast.YieldFrom():
                    names.append(RELAYED)
                case ast.alias():
                    names.append(node.asname or node.name.partition(".")[0])
                case ast.Global() | ast.Nonlocal():
                    declared.update(node.names)
        return [name for name in dict.fromkeys(names) if name not in declared]

    @functools.cached_property
    def is_generator(self) -> bool:
        return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(self.tree))

    @property
    def may_be_endless(self) -> bool:
        return any(isinstance(node, ast.While) or getattr(node, "id", None) == "count" for node in own_nodes(self.tree))

    def is_read_once(self, name: str) -> bool:
        """Whether each value of a variable is read at most once, apart from tests with `is`."""
        uses = list(_uses(self.tree, name, ()))
        reads = [repeaters for is_read, repeaters in uses if is_read]
        writes = [repeaters for is_read, repeaters in uses if not is_read]
        is_parameter = any(isinstance(arg, ast.arg) and arg.arg == name for arg in ast.walk(self.tree.args))
        writes += [(self.tree,)] * is_parameter
        return len(reads) < 2 and all(set(read) <= set(write) for read in reads for write in writes)

    @functools.cached_property
    def globals(self) -> set[str]:
        return {name for node in own_nodes(self.tree) if isinstance(node, ast.Global) for name in node.names}

    @functools.cached_property
    def free(self) -> list[str]:
        """The names that it, or a function in it, may take from the functions around it."""
        used = [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)]
        used += ["__class__"] * ("super" in used)
        return [name for name in dict.fromkeys(used) if name not in self.locals and name not in self.globals]

    @functools.cached_property
    def shared(self) -> set[str]:
        """The names that functions and generator expressions within it may capture, and read after it has returned."""
        nodes = list(own_nodes(self.tree))
        calls = (node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _CONSUMERS)
        used_up = {arg for call in calls for arg in call.args if isinstance(arg, ast.GeneratorExp)}
        inner = (node for node in nodes if isinstance(node, FunctionTree | ast.GeneratorExp) and node not in used_up)
        return {name for tree in inner for name in self.nested(tree).free}


def _generator_function(tree: ast.GeneratorExp) -> ast.FunctionDef:
    """The function that Python makes of a generator expression."""
    body: ast.stmt = ast.Expr(ast.Yield(tree.elt))
    for clause in reversed(tree.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        source = ast.Name(OUTERMOST, ast.Load()) if clause is tree.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [])
    assigned = [node.target.id for node in ast.walk(tree) if isinstance(node, ast.NamedExpr)]
    parameters = ast.arguments([], [ast.arg(OUTERMOST)], None, [], [], None, [])
    function = ast.FunctionDef(GENERATOR_EXPRESSION, parameters, [ast.Nonlocal(assigned), body], [])
    return ast.fix_missing_locations(ast.copy_location(function, tree))


def _uses(node: ast.AST, name: str, repeaters: tuple[ast.AST, ...]) -> Iterator[tuple[bool, tuple[ast.AST, ...]]]:
    """For each mention of a name: whether it is a read, and the loops and functions that may repeat it."""
    if isinstance(node, ast.Name) and node.id == name:
        yield isinstance(node.ctx, ast.Load), repeaters
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
        return
    clauses = getattr(node, "generators", [])
    repeats = clauses or isinstance(node, ast.For | ast.While | ast.FunctionDef | ast.Lambda)
    source = getattr(clauses[0] if clauses else node, "iter", None)  # It is evaluated before its loop.
    for child in ast.iter_child_nodes(node):
        for part in ast.iter_child_nodes(child) if child in clauses else [child]:
            yield from _uses(part, name, (*repeaters, node) if repeats and part is not source else repeaters)


def own_nodes(function: FunctionTree) -> Iterator[ast.AST]:
    """The nodes of a function's own scope, in source order."""
    pending: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else [*reversed(function.body)]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            hidden = node.target if isinstance(node, ast.comprehension) else None
            pending.extend(reversed([child for child in ast.iter_child_nodes(node) if child is not hidden]))


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition:
    key, definitions = (code, code.co_filename), namespace_for(namespace).definitions
    if key not in definitions:
        definitions[key] = replace(_find(code, namespace), outermost=outermost_name(code))
    found: Definition = definitions[key]
    return found


def _file_texts(file: str, namespace: dict[str, Any]) -> Iterator[str]:
    """The text of a file as `linecache` holds it, and then as it is on disk now."""
    yield "".join(linecache.getlines(file, namespace))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, namespace))


def _find(code: CodeType, namespace: dict[str, Any]) -> Definition:
    file, name = copies.file_of(namespace) or code.co_filename, code.co_name
    others = (text for text in session.texts() if name.strip("<>") in text)
    for text in itertools.chain(_file_texts(file, namespace), others):
        for tree, owner in _functions(text).get((name, code.co_firstlineno), ()):
            if _is_rewritten(code) or _compiles_to(tree, owner, code):
                return Definition(tree, file, text.split("\n"), namespace, owner)
    # Generated code may name the file of what it wraps, so this is tried even if there is such a file.
    if (guess := bytecode.rebuilt(code)) and _compiles_to(guess, None, code):
        return Definition(guess, file, [""] * (code.co_firstlineno - 1) + ast.unparse(guess).split("\n"), namespace)
    position = Position(file, code.co_firstlineno)
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise UnsupportedError(f"`{name}` is asynchronous", "make it an ordinary function", position)
    if not file.startswith("<") and linecache.getlines(file):
        cause = f"the source of `{name}` has changed since it was imported"
        raise UnsupportedError(cause, "reload its module, or restart Python", position)
    remedy = "define it in a file, a notebook or IPython"
    if file.startswith("<stdin"):
        remedy += ', or pass the program as `python -c "$(cat)"`'
    elif copies.is_copy(namespace):
        remedy = "send the worker a transformed function such as `sg.grad(f)`, or define it in a module that it imports"
    raise UnsupportedError(f"Python has kept no source text for `{name}`", remedy, position)


@functools.lru_cache(maxsize=64)
def _functions(text: str) -> dict[tuple[str, int], list[tuple[FunctionTree, str | None]]]:
    """The functions of a file by name and first line, each with the class around it."""
    found: dict[tuple[str, int], list[tuple[FunctionTree, str | None]]] = {}
    pending = list(session.outermost_functions(session.parsed(text)))
    while pending:
        function, owner = pending.pop()
        name = function.name if isinstance(function, ast.FunctionDef) else "<lambda>"
        found.setdefault((name, session.first_line(function)), []).append((function, owner))
        pending.extend(session.outermost_functions(function, owner))
    return found


def _is_rewritten(code: CodeType) -> bool:
    """Whether pytest has rewritten its asserts."""
    return any(name.startswith("@py") for name in (*code.co_varnames, *code.co_names))


def _compiles_to(tree: FunctionTree, owner: str | None, live: CodeType) -> bool:
    try:
        code = enclosed_code(tree, owner, live.co_freevars, "", flags=live.co_flags & 0x1000000)
    except (SyntaxError, TypeError, ValueError):  # A tree that was rebuilt may be malformed.
        return False
    return _fingerprint(code) == _fingerprint(live)


def enclosed_code(
    tree: FunctionTree, owner: str | None, captured: Sequence[str], file: str, flags: int = 0
) -> CodeType:
    """Compile a function as if it stood within a class named `owner`, and could capture these variables."""
    if getattr(tree, "type_params", None):  # They would put another scope around the function.
        vars(tree := copy.copy(tree))["type_params"] = []
    module = ast.parse(f"class {owner or '_'}:\n def enclosing({', '.join(captured)}): pass")
    enclosing: Any = module.body[0].body[0]  # type: ignore[attr-defined]
    enclosing.body = [tree if isinstance(tree, ast.FunctionDef) else ast.copy_location(ast.Expr(tree), tree)]
    if isinstance(tree, ast.FunctionDef) and tree.name not in captured:
        enclosing.body.insert(0, ast.copy_location(ast.Global([tree.name]), tree))
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(module, file, "exec", flags=flags, dont_inherit=True)
    # Its decorators and defaults are compiled first.
    return _children(_children(_children(compiled)[0])[0])[-1]


def _children(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _fingerprint(code: CodeType) -> list[object]:
    """The bytecode of a function, without what depends on the code around it, so that two can be compared."""
    steps = list(bytecode.steps_of(code))
    offsets = [step.instruction.offset for step in steps]
    found: list[object] = [code.co_name, code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for name, operand, instruction in steps:
        if instruction.opcode in dis.hasjrel:
            operand = sum(offset < operand for offset in offsets)
        elif isinstance(operand, frozenset):
            operand = sorted(map(repr, operand))
        elif isinstance(operand, str) and operand == code.co_qualname and not code.co_flags & inspect.CO_NEWLOCALS:
            operand = code.co_name  # A class's body names the scopes around it.
        found.append((name, _fingerprint(operand) if isinstance(operand, CodeType) else repr(operand)))
    return found
