"""The kernel of a standalone module, with its probe if it counts ties, and what the module must know of them."""

from __future__ import annotations

import ast

from satgrad.driver.pipeline import COUNTS_TIES, Pipeline
from satgrad.driver.ties.probing import Probes
from satgrad.lowering.module import Style
from satgrad.lowering.variants import VARIANTS
from satgrad.runtime.text.syntax import names_in
from satgrad.terms.callees import is_extern
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.traverse import has_effects, live_nodes

# These call an address in this process.
_UNPORTABLE = {
    "extern": ("a call that is left to Python, such as `print`,", "remove it, or put it under a flag that is false"),
    "routine": ("an operation whose routine is a function of Python", "give the operation a formula for its entries"),
    "foreign": ("a call of a C function", "write that function in Python that satgrad compiles"),
}


class Kernels:
    def __init__(self, pipeline: Pipeline, vector_math: bool) -> None:
        _refuse_unportable(pipeline)
        # With a prefix, no name of a user's function can be that of a helper.
        self.source = pipeline.styled_source(Style("", "routine_", None if vector_math else ()))
        tree = ast.parse(self.source)
        workspace, *routines, _ = (x for x in tree.body if isinstance(x, ast.FunctionDef))
        self.routines = [routine.name for routine in routines]
        self.has_tapes = "np.empty" in ast.unparse(workspace)
        self.faults = {number: pipeline.trace.faults[number] for number in _faults(tree, len(pipeline.trace.faults))}

        self.probes = Probes(pipeline) if self.source.startswith(COUNTS_TIES) else None
        if self.probes:
            # The probe's results are compared with the kernel's, so it calls the same variants. See Note [One value].
            used = set(names_in(tree))
            style = Style("probe_", "probe_routine_", [host for host, name in VARIANTS.items() if name in used])
            self.source += "\n\n" + self.probes.pipeline.styled_source(style)


def _refuse_unportable(pipeline: Pipeline) -> None:
    for function in (pipeline.term, *pipeline.routines(pipeline.term).values()):
        for node in live_nodes(function.result):
            if has_effects([node]):
                what, remedy = _UNPORTABLE["extern" if is_extern(node) else "routine" if node.operation else node.op]
                raise UnsupportedError(f"--emit python cannot put {what} into a module", remedy, node.position)


def _faults(module: ast.Module, count: int) -> list[int]:
    """The numbers that a kernel can put into `fault[0]`, as `lowering/checks.py` writes them."""
    numbers = set[int]()
    for node in ast.walk(module):
        if isinstance(node, ast.Assign) and ast.unparse(_first(node.targets[0])) == "fault[0]":
            match _first(node.value):
                case ast.Constant() as number:
                    numbers.add(int(ast.literal_eval(number)))
                case ast.Subscript(value=ast.Tuple() as choices):
                    numbers.update(ast.literal_eval(choices))
                case _:  # It is chosen at run time.
                    return list(range(count))
    return sorted(numbers)


def _first(tree: ast.expr) -> ast.expr:
    return tree.elts[0] if isinstance(tree, ast.Tuple) else tree
