"""Moving the body of each `for chunk in on_threads(count)` to a function that threads run: see Note [Chunks].

The variables that the body reads become the function's parameters. A back end says what then stands for the loop:

    for chunk in on_threads(n):    ->    def chunk(chunk, fault, x): use(x, chunk)
        use(x, chunk)                    launch(chunk, n, fault, x)
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from satgrad.runtime.text.syntax import names_in, statement_at

# From the function for a chunk, the count of chunks and the names that they share, to the statement for the loop.
Launch = Callable[[ast.FunctionDef, ast.expr, Sequence[str]], ast.stmt]


class _Outliner(ast.NodeTransformer):
    def __init__(self, kernel: ast.FunctionDef, launch: Launch) -> None:
        self.launch = launch
        self.variables = {*(parameter.arg for parameter in kernel.args.args), *names_in(kernel, ast.Store)}

    def visit_For(self, loop: ast.For) -> ast.AST:
        match loop:
            case ast.For(ast.Name(chunk), ast.Call(ast.Name("on_threads"), [count])):
                shared = sorted(self.variables.intersection(names_in(loop)) - {*names_in(loop, ast.Store), "fault"})
                function = statement_at(loop.lineno, f"def chunk({', '.join([chunk, 'fault', *shared])}): return ()")
                function.body[:0], function.name = loop.body, f"_chunk_{loop.lineno}"
                return ast.fix_missing_locations(ast.copy_location(self.launch(function, count, shared), loop))
        return self.generic_visit(loop)


def outline_chunks(kernel: ast.FunctionDef, launch: Launch) -> None:
    """Replace a kernel's threaded loops, in place."""
    _Outliner(kernel, launch).visit(kernel)
