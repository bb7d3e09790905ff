"""Translating the body of a function, straight into static single assignments.

There is no memory for variables: each name is bound to the value that it holds on the current path, and where paths
meet, the names that differ get phi nodes. An array is freed after the last line that mentions its variable.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from satgrad.runtime.ir.host import lanes
from satgrad.runtime.ir.instructions import hidden
from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64
from satgrad.runtime.ir.values import INT32, Array, Definition, Type, Untranslatable, Value, arrays_in, common, type_of
from satgrad.runtime.llvm import library, pieces
from satgrad.runtime.llvm.code import Block, NeverReturns
from satgrad.runtime.llvm.expressions import Expressions, Invoke
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.system import frames
from satgrad.runtime.text import polling
from satgrad.runtime.text.syntax import length

_VECTOR_LOOPS = (16, 32)  # A loop of so many iterations is one wide vector. LLVM would unroll it into scalars.
Widened = dict[tuple[ast.stmt, str], Type]  # The type that each loop needs for each of its variables.


class _Path(NamedTuple):
    """An unfinished block, with the values at its end of those variables that may differ on other paths."""

    block: Block
    variables: dict[str, Value]


@dataclasses.dataclass
class _Loop:
    names: Collection[str]
    breaks: list[_Path] = dataclasses.field(default_factory=list)
    continues: list[_Path] = dataclasses.field(default_factory=list)


def _assigned(statements: Iterable[ast.AST]) -> dict[str, None]:
    """The names that some statements assign, in a fixed order so that the machine code is always the same."""
    names: dict[str, None] = {}
    for node in statements:
        if isinstance(node, ast.Name):
            names[node.id] = None
        elif isinstance(node, ast.stmt | ast.Tuple | ast.ExceptHandler):
            for field in ("targets", "elts", "body", "orelse", "handlers"):
                names |= _assigned(getattr(node, field, ()))
            names |= _assigned([node.target] if hasattr(node, "target") else ())
    return names


class Statements(Expressions):
    def __init__(self, code: Memory, namespace: Mapping[str, Any], invoke: Invoke, widened: Widened) -> None:
        """A loop that needs a wider type than `widened` says adds it there, and must be translated again."""
        super().__init__(code, namespace, invoke)
        self.widened, self.returns = widened, list[tuple[Block, Value]]()
        self._held: dict[str, list[Array]] = {}  # The arrays in the variables.
        self._borrowed: list[Array] = []
        self._last_lines: dict[str, int] = {}
        self._loops: list[_Loop] = []
        self._frees_on_return, self._shelf_places = True, 0

    def function(self, tree: ast.FunctionDef, args: tuple[Value, ...], frees_on_return: bool) -> None:
        """Translate a function's body. The blocks in `returns` are left for the caller to finish."""
        self._borrowed, self._frees_on_return = arrays_in(args), frees_on_return
        stores = 0
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                stores += isinstance(getattr(node, "ctx", None), ast.Store)
                self._last_lines[node.id] = max(node.lineno, self._last_lines.get(node.id, 0))
        self._restore({parameter.arg: arg for parameter, arg in zip(tree.args.args, args, strict=True)})
        if "fault" in self.variables and length(tree.body) > pieces.LONGEST_BLOCK:  # Only generated code is cut.
            self._set(pieces.SHELF, self.code.empty(INT64(stores), int))
        if self._block(tree.body):
            self._return(None)

    # ---- Variables

    def _set(self, name: str, value: Value) -> None:
        self.variables[name] = value
        self._held.pop(name, None)
        if arrays := arrays_in(value):
            self._held[name] = arrays

    def _restore(self, variables: Mapping[str, Value], names: Iterable[str] = ()) -> None:
        for name in names:
            self.variables.pop(name, None)
            self._held.pop(name, None)
        for name, value in variables.items():
            self._set(name, value)

    def _path(self, names: Iterable[str]) -> _Path:
        return _Path(self.code.block, {name: self.variable(name) for name in names if name in self.variables})

    def _settle(self, unwanted: Iterable[str] = ()) -> None:
        """Forget some variables, and free the arrays that no variable holds any more."""
        code = self.code
        for name in list(unwanted):
            del self.variables[name]
            code.loose += self._held.pop(name, ())
        if code.loose:
            code.free(code.loose, [*self._borrowed, *(array for held in self._held.values() for array in held)])
            code.loose = []

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.code.loose += self._held.get(name, ())
                self._set(name, value)
            case ast.Tuple(targets):
                for pair in zip(targets, value, strict=True):
                    self._assign(*pair)
            case ast.Subscript(owner, index):
                array = self.value(owner)
                self.code.set_item(array, self.indices(array, index), value)
            case _:
                raise Untranslatable(f"an assignment to `{ast.unparse(target)}`")

    # ---- Statements. Each says whether anything comes after it.

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        outer = set(self._held)
        is_long = pieces.SHELF in self.variables and length(statements) > pieces.LONGEST_BLOCK
        for statement in pieces.in_pieces(statements) if is_long else statements:
            try:
                if not self._statement(statement):
                    return False
            except NeverReturns:
                self.code.loose = []
                return False
            except Exception as error:
                error.add_note(f"at line {statement.lineno}")
                raise
            end = statement.end_lineno or 0
            self._settle(name for name in self._held if name not in outer and self._last_lines[name] <= end)
        return True

    def _statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets, source):
                value = self.value(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._assign(target, self.value(source))
            case ast.AugAssign(target, operator, operand):
                self._assign(target, library.operate(self.code, type(operator), *self.values([target, operand])))
            case ast.Expr(expression):
                self.value(expression)
            case ast.If():
                return self._if(statement)
            case ast.For(ast.Name(), ast.Call(ast.Name("range")), _, []) | ast.While(orelse=[]):
                return self._loop(statement)
            case ast.Break() | ast.Continue():
                loop = self._loops[-1]
                (loop.breaks if isinstance(statement, ast.Break) else loop.continues).append(self._path(loop.names))
                return False
            case ast.Return(result):
                self._return(result and self.value(result))
                return False
            case ast.Try([ast.Assign() | ast.Return() as attempt], [handler], [], []):
                return self._try(attempt, handler.body)
            case pieces.Piece():
                self._piece(statement)
            case ast.Raise(ast.Call(ast.Name("OverflowError"))):
                self.code.ret(INT64(frames.TOO_LARGE))
                raise NeverReturns
            case ast.Pass():
                pass
            case _:
                raise Untranslatable("this statement")
        return True

    def _piece(self, piece: pieces.Piece) -> None:
        """Call a run of statements as a function of its own. See Note [Pieces]."""
        nodes = (node for statement in piece.body for node in ast.walk(statement) if isinstance(node, ast.Name))
        given = {x.id: self.variables[x.id] for x in nodes if x.id in self.variables and x.id != "fault"}
        new, end = pieces.surely_assigned(piece.body), piece.end_lineno or 0
        live_after = {name for name in new if self._last_lines[name] > end}
        made = [name for name in _assigned(piece.body) if name in given or name in live_after]
        tree = pieces.function_of(piece, given, made, self._shelf_places)
        function = Definition(tree, self.namespace, is_kernel=True)
        self._shelf_places += len(made)
        args = self.variables[pieces.SHELF], *given.values(), self.variables["fault"]
        for name, value in zip(made, self.invoke(self.code, function, args), strict=True):
            self._assign(ast.Name(name), value)

    def _return(self, value: Value) -> None:
        code = self.code
        if self._frees_on_return:
            dropped = [*code.loose, *(array for held in self._held.values() for array in held)]
            code.free(dropped, [*self._borrowed, *arrays_in(value)])
        code.loose = []
        self.returns.append((code.block, value))

    def _condition(self, test: ast.expr) -> Any:
        condition = self.truth(test)
        self._settle()
        return condition

    def _if(self, statement: ast.If) -> bool:
        code, condition = self.code, self._condition(statement.test)
        if isinstance(condition, ir.Constant):
            return self._block(statement.body if condition.constant else statement.orelse)
        names = _assigned([statement])
        before, is_exit = self._path(names), isinstance(statement.body[-1], ast.Return | ast.Raise)
        blocks = code.fork(code.seldom(condition) if is_exit else condition)
        chosen = self._branch(before._replace(block=blocks[0]), statement.body, names)
        return self._merge([*chosen, *self._branch(before._replace(block=blocks[1]), statement.orelse, names)], names)

    def _try(self, attempt: ast.stmt, handler: Sequence[ast.stmt]) -> bool:
        code, names = self.code, _assigned([attempt, *handler])
        failed = self._path(names)._replace(block=code.append_basic_block())

        def on_no_memory(has_failed: Any) -> None:
            after = code.append_basic_block()
            code.cbranch(code.seldom(has_failed), failed.block, after)
            code.position_at_end(after)

        code.on_no_memory = on_no_memory
        ends = [self._path(names)] if self._block([attempt]) else []
        code.on_no_memory = None
        return self._merge([*ends, *self._branch(failed, handler, names)], names)

    def _branch(self, start: _Path, body: Sequence[ast.stmt], names: Collection[str]) -> list[_Path]:
        self._resume(start, names)
        return [self._path(names)] if self._block(body) else []

    def _resume(self, path: _Path, names: Collection[str], kept: Collection[str] | None = None) -> None:
        self.code.position_at_end(path.block)
        self._restore(path.variables, names)
        if kept is not None:
            self._settle(name for name in path.variables if name not in kept)

    def _merge(self, paths: Sequence[_Path], names: Collection[str]) -> bool:
        if len(paths) < 2:
            for path in paths:
                self._resume(path, names)
            return bool(paths)
        everywhere = (name for name in names if all(name in path.variables for path in paths))
        options = {name: [path.variables[name] for path in paths] for name in everywhere}
        kept = {name: x for name, x in options.items() if functools.reduce(common, map(type_of, x)) is not None}
        varying = [name for name, values in kept.items() if any(value is not values[0] for value in values)]
        ends = []
        for path in paths:
            self._resume(path, names, kept)
            ends.append((self.code.block, tuple([path.variables[name] for name in varying])))
        self._restore(dict(zip(varying, self.code.meet(ends), strict=True)))
        return True

    def _range(self, node: Any) -> tuple[Any, Any, Any]:
        bounds = [self.code.converted(bound, INT64) for bound in self.values(node.args)]
        self._settle()
        start, stop, step = (INT64(0), *bounds, INT64(1)) if len(bounds) == 1 else (*bounds, INT64(1))[:3]
        return start, stop, step

    def _loop(self, statement: ast.For | ast.While) -> bool:
        code, loop = self.code, _Loop(_assigned([statement]))
        start, stop, step = self._range(statement.iter) if isinstance(statement, ast.For) else [INT64(0)] * 3
        header, before = code.append_basic_block(), self._path(loop.names).variables
        types = {name: type_of(value) for name, value in before.items()}
        types = {name: common(kind, self.widened.get((statement, name), kind)) for name, kind in types.items()}
        counter, carried = code.joined(header, INT64), {name: code.joined(header, kind) for name, kind in types.items()}

        def go_round(count: Any) -> Any:
            code.arrives(count, counter)
            for name, joined in carried.items():
                if (wider := common(types[name], type_of(self.variables[name]))) == types[name]:
                    code.arrives(self.variables[name], joined)
                elif wider is None:
                    raise Untranslatable(f"`{name}`, whose type the loop changes")
                else:
                    self.widened[statement, name] = wider
            return code.branch(header)

        self._restore(before)
        go_round(start)
        code.position_at_end(header)
        self._restore(carried)
        if isinstance(statement, ast.For):
            is_before, is_after = (code.icmp_signed(relation, counter, stop) for relation in "<>")
            goes_on = code.select(code.icmp_signed(">", step, INT64(0)), is_before, is_after)
        else:
            goes_on = self._condition(statement.test)
        if goes_on != BIT(True):
            body, after = code.fork(goes_on)
            loop.breaks.append(self._path(loop.names)._replace(block=after))
            code.position_at_end(body)
        if isinstance(statement, ast.For):
            self._assign(statement.target, counter)

        self._loops.append(loop)
        if self._block(statement.body):
            loop.continues.append(self._path(loop.names))
        self._loops.pop()
        if self._merge(loop.continues, loop.names):
            self._resume(self._path(loop.names), loop.names, carried)
            back = go_round(code.add(counter, step, flags=("nsw",)))
            if getattr(stop, "constant", 0) in _VECTOR_LOOPS:
                # Asking for a width instead makes LLVM complain on stderr of each loop that cannot have it.
                vectors = INT32(stop.constant // lanes())
                code.hint(back, ("llvm.loop.unroll.disable",), ("llvm.loop.interleave.count", vectors))
        has_exit = self._merge(loop.breaks, loop.names)
        for name in carried if isinstance(statement, polling.Strips) else ():
            if type_of(total := self.variables[name]) == DOUBLE:
                # Or LLVM may move a `freeze` from later code into the inner loop's sum, and then not vectorise that.
                self._set(name, hidden(code, total))
        return has_exit
