"""Proving inequalities between integer terms, so that bounds checks can be dropped.

A difference is written as a linear form. Its latest term is replaced by a bound, such as `0 <= i <= n - 1` for a loop's
counter, and so on until only a constant is left. The prover is sound but incomplete, and gives up after a fixed effort.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from satgrad.terms.program import Node
from satgrad.terms.types import BOOL

SMALL = 2**31  # Lengths and counters are taken to be this small when deciding what may overflow.
_DEEPEST_SUM = 40
_STEPS_PER_PROOF = 200


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of integer terms."""

    constant: int = 0
    terms: dict[Node, int] = field(default_factory=dict)

    def plus(self, other: Linear | int, times: int = 1) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other * times, self.terms)
        terms = dict(self.terms)
        for node, factor in other.terms.items():
            terms[node] = terms.get(node, 0) + factor * times
        return Linear(self.constant + other.constant * times, {n: f for n, f in terms.items() if f})


class Prover:
    def __init__(self, may_overflow: bool = False) -> None:
        """With `may_overflow`, it concludes nothing about sums and products."""
        self._arithmetic = () if may_overflow else ("iadd", "isub", "imul")
        self._forms: dict[Node, Linear] = {}
        self._steps = 0

    def linear(self, node: Node, depth: int = 0) -> Linear:
        if node not in self._forms:
            form = Linear(0, {node: 1})
            if node.is_constant:
                form = Linear(int(node.value))
            elif node.op == "checkpointed":
                form = self.linear(node.args[0], depth + 1)
            elif node.op in self._arithmetic and depth < _DEEPEST_SUM:
                a, b = (self.linear(arg, depth + 1) for arg in node.args)
                if node.op != "imul":
                    form = a.plus(b, 1 if node.op == "iadd" else -1)
                elif not b.terms:
                    form = Linear().plus(a, b.constant)
            self._forms[node] = form
        return self._forms[node]

    def at_most(self, a: Node | Linear, b: Node | Linear, gap: int = 0) -> bool:
        """Whether a + gap <= b wherever both exist."""
        low, high = (self.linear(x) if isinstance(x, Node) else x for x in (a, b))
        self._steps = _STEPS_PER_PROOF
        return self._nonnegative(high.plus(low, -1).plus(-gap))

    def nonnegative(self, node: Node) -> bool:
        return self.at_most(Linear(), node)

    def is_small(self, node: Node) -> bool:
        form = self.linear(node)
        are_small = (term.op in ("counter", "dim") and abs(factor) <= 16 for term, factor in form.terms.items())
        return abs(form.constant) < SMALL and all(are_small)

    def _nonnegative(self, form: Linear) -> bool:
        if not form.terms:
            return form.constant >= 0
        self._steps -= 1
        if self._steps < 0:
            return False
        # The latest term goes first, since its bounds mention only earlier ones.
        term = max(form.terms, key=lambda node: node.stamp)
        factor = form.terms[term]
        rest = form.plus(Linear(0, {term: 1}), -factor)
        if term.op == "idiv" and factor < 0 and term.args[1].is_constant and factor == -term.args[1].index:
            return self._nonnegative(rest.plus(self.linear(term.args[0]), -1))  # k * (n // k) is at most n.
        quantifier, bounds = self._bounds(term, lower=factor > 0)
        return quantifier(self._nonnegative(rest.plus(bound, factor)) for bound in bounds)

    def _bounds(self, term: Node, lower: bool) -> tuple[Callable[[Iterable[bool]], bool], list[Linear]]:
        """Bounds on one side of a term, and whether a proof needs any of them or all."""
        operands = [self.linear(arg) for arg in term.args]
        match term.op:
            case "counter":
                return any, [Linear() if lower else self.linear(term.scope.control).plus(-1)]
            case "dim" if lower:
                return any, [Linear()]
            case "imin" | "imax":
                return any if lower == (term.op == "imax") else all, operands
            case "select":
                return all, operands[1:]
            case "stretch":
                return all, [Linear(), operands[0]]
            case "integer" if term.args[0].type is BOOL:
                return any, [Linear(0 if lower else 1)]
            case "imod" if self._nonnegative(operands[1].plus(-1)):
                return any, [Linear() if lower else operands[1].plus(-1)]
            case "imul" if not self._arithmetic:
                return any, []
            case "imul" | "idiv" if all(map(self._nonnegative, operands)):
                return any, [Linear()] if lower else operands[:1] if term.op == "idiv" else []
        return any, []
