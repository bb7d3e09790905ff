"""Turning matrix operations into calls of `linalg.py` and `spectra.py` in `runtime/library`, or into loops.

A transpose becomes a flag of the routine that reads it, and all that is asked of one matrix shares its
factorisation. Results go into ordinary allocations, which a loop can reuse.
"""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.builder import Builder
from satgrad.terms.matrices import MATRIX, MATRIX_OPERATIONS
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier, live_nodes

_BY_LU_AND_MATRIX = ("solve", "inverse", "cofactors")  # They go back to the matrix if its factors do not serve.
_BY_LU = ("chain_solve", "det", "log_det", "det_sign")
_BY_EIGENSYSTEM = ("eigenvalues", "eigenvectors")
_BY_SINGULAR_SYSTEM = ("singular_values", "left_vectors", "right_vectors")
_ROUTINES = {"eigenvalues": "spectrum", "singular_values": "spectrum"}


def with_routines(function: Function, build: Builder) -> Function:
    nodes = live_nodes(function.result)
    if not any(node.op in MATRIX_OPERATIONS or node.op == "add_arrays" for node in nodes):
        return function
    return _Routines(build, Shapes(nodes)).function(function)


class _Routines(Copier):
    def __init__(self, build: Builder, shapes: Shapes) -> None:
        super().__init__(build)
        self.shapes = shapes
        self._filled: dict[tuple[object, ...], Node] = {}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "add_arrays":
            return self._sum(node, *args)
        if node.op not in MATRIX_OPERATIONS:
            return super().visit(node, args)
        if node.op == "fitted":
            return self._fitted(node, node.args[0])
        operands = self._operands(node)
        if node.op in _BY_EIGENSYSTEM:
            operands = [self._factorised("eigensystem", node.args[0], operands, 2)]
        elif node.op in _BY_SINGULAR_SYSTEM:
            rows, columns = self._shape(node.args[0])
            height = self.build("iadd", self.build("iadd", rows, columns), 2)
            operands = [self._fill("singular_system", [height, columns], operands)]
        elif node.op in _BY_LU or node.op in _BY_LU_AND_MATRIX:
            lu = self._factorised("lu", node.args[0], operands[:1], 1)
            operands = [lu, *operands[node.op in _BY_LU :]]
        if node.type == MATRIX:
            return self._fill(_ROUTINES.get(node.op, node.op), self._shape(node), operands)
        return self.build.node("routine", tuple(operands), node.type, f"{node.op}_of")

    def _fitted(self, node: Node, matrix: Node) -> Node:
        """A product needs no copy: its routine gives zeros if `out` has another shape."""
        if matrix.op == "compose":
            return self._fill("compose", self._shape(node), self._operands(matrix))
        return self._fill("fitted", self._shape(node), self._operand(matrix))

    def _operands(self, node: Node) -> list[Node]:
        return [part for arg in node.args for part in self._operand(arg)]

    def _operand(self, node: Node) -> list[Node]:
        if node.type != MATRIX:
            return [self.copies[node]]
        is_flipped = False
        while node.op == "transpose":
            node, is_flipped = node.args[0], not is_flipped
        return [self.copies[node], self.build.constant(is_flipped)]

    def _shape(self, node: Node) -> tuple[Node, ...]:
        return self.shapes.of(node, self.build, self.copies.__getitem__)

    def _factorised(self, name: str, matrix: Node, operands: Sequence[Node], more_rows: int) -> Node:
        size = self._shape(matrix)[0]
        return self._fill(name, [self.build("iadd", size, more_rows), size], operands)

    def _fill(self, name: str, shape: Sequence[Node], operands: Sequence[Node]) -> Node:
        build, key = self.build, (name, *shape, *operands)
        if key not in self._filled:
            out = build("blank", build.site(build.pack([*shape, *operands]).scope), 0.0, *shape)
            self._filled[key] = build.node("fill", (out, *operands), MATRIX, f"{name}_into")
        return self._filled[key]

    def _sum(self, node: Node, total: Node, share: Node) -> Node:
        build = self.build

        def add(version: Node, index: Sequence[Node]) -> Node:
            return build("add_at", version, build("load", share, *index), *index)

        return over_elements(build, build.pack([total, share]).scope, self._shape(node), total, add)
