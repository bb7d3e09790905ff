"""Eliminating bounds checks, by proof and by loop versioning.

An access needs no guard if its subscript is provably in range, or was just checked. In an innermost loop, whatever is
linear in the counter is tested once at both ends, and that test chooses between two versions of the loop:

    if within(k, len(x)) & within(k + n - 1, len(x)):
        for i in range(n): total += x[k + i]
    else:
        for i in range(n): total += x[k + i] if within(k + i, len(x)) else 0.0
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from satgrad.lowering.expressions import ATOM, Text, Texts, infix, operation
from satgrad.terms.analysis.bounds import SMALL
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.builder import Builder
from satgrad.terms.callees import is_extern
from satgrad.terms.operations import ACCESSES
from satgrad.terms.program import TOP, Node, Region, subscript
from satgrad.terms.traverse import earlier_versions


@dataclass
class Assumptions:
    """What the unguarded version of a loop takes for granted."""

    indices: dict[tuple[Node, Node], None] = field(default_factory=dict)  # 0 <= index < length
    subscripts: dict[tuple[Node, Node, int], None] = field(default_factory=dict)  # index, buffer, axis
    conditions: dict[Node, None] = field(default_factory=dict)  # true at both ends, so throughout
    strides: dict[Node, None] = field(default_factory=dict)  # too small for the ends to overflow
    unchanged: set[Node] = field(default_factory=set)  # `wrap` and `stretch` terms that do nothing
    settled: set[Node] = field(default_factory=set)  # checks that pass
    unguarded: set[tuple[Node, int]] = field(default_factory=set)  # access, axis
    is_short: bool = False  # few enough iterations for a failed check to wait until the end

    def __bool__(self) -> bool:
        return bool(self.unchanged or self.settled or self.unguarded or self.is_short)


class Ranges:
    def __init__(self, schedule: Schedule, build: Builder, texts: Texts) -> None:
        self.schedule, self.build, self.texts = schedule, build, texts
        self.shapes, self.prover = Shapes(schedule.nodes), schedule.prover
        self.index_prover = self.prover  # Its proofs spare an access its guard.
        # What is known at the point that is being written.
        self.passed: set[Node] = set()  # The conditions that have been checked on the way here.
        self.assumed = Assumptions()

    def operation(self, node: Node, args: Sequence[Text], vectorised: Collection[str] = ()) -> Text:
        return operation(node, args, self.build.primitives, vectorised)

    def element(self, access: Node, buffer: str) -> tuple[str, str]:
        """The text of the element that an access touches, and the test that it exists if one is needed."""
        indices, texts = subscript(access), self.texts
        listed = (str(i.index) if i.is_constant and i.index >= 0 else f"unsigned({texts[i]})" for i in indices)
        axes = (axis for axis in self._unproved_axes(access) if (access, axis) not in self.assumed.unguarded)
        guard = " & ".join(f"within({texts[indices[axis]]}, {buffer}.shape[{axis}])" for axis in axes)
        return f"{buffer}[{', '.join(listed)}]", guard

    def _unproved_axes(self, access: Node) -> list[int]:
        shape = self.shapes.of(access.args[0], self.build)
        pairs = zip(subscript(access), shape, strict=True)
        return [axis for axis, (index, length) in enumerate(pairs) if not self._is_inside(index, length)]

    def _is_inside(self, index: Node, length: Node) -> bool:
        if index.op == "trusted":
            return True
        if index.op == "wrap" and index.args[1] is length:
            return self.build("in_range", *index.args) in self.passed
        is_below = self.build("in_range", index, length) in self.passed or self.index_prover.at_most(index, length, 1)
        return is_below and self.index_prover.nonnegative(index)

    def is_simple(self, loop: Region) -> bool:
        """Whether a loop runs to its end and has no other inside: one that LLVM may vectorise."""
        calls_python = any(map(is_extern, self.schedule.nodes_within(loop)))
        return not (loop.proceed or loop in self.schedule.nesting or calls_python)

    def assumptions(self, loop: Region) -> Assumptions:
        """All that a test at the two ends of a loop can settle for its every iteration."""
        found = Assumptions()
        for node in self.schedule.nodes_within(loop) if self.is_simple(loop) else ():
            if node.op in ("wrap", "stretch"):
                self._is_linear(node, loop, found)
            elif node.op == "require" and self._holds_between_ends(node.args[1], loop, found):
                found.settled.add(node)
            elif node.op in ACCESSES:
                self._assume_inside(node, loop, found)
        return found

    def _assume_inside(self, access: Node, loop: Region, found: Assumptions) -> None:
        outer = next((v for v in earlier_versions(access.args[0]) if self.is_outside(v, loop)), None)
        if outer is None or self.shapes.lengths[outer] != self.shapes.lengths[access.args[0]]:
            return
        shape = self.shapes.of(outer, self.build)
        for axis in self._unproved_axes(access):
            index = subscript(access)[axis]
            if self._is_linear(index, loop, found):
                found.unguarded.add((access, axis))
                if (index.args[0] if index in found.unchanged else index, shape[axis]) not in found.indices:
                    found.subscripts[index, outer, axis] = None

    def is_outside(self, node: Node, loop: Region) -> bool:
        return not loop.encloses(self.schedule.home[node])

    def _holds_between_ends(self, condition: Node, loop: Region, found: Assumptions) -> bool:
        if not self.is_outside(condition, loop):
            fixed = [self.is_outside(arg, loop) for arg in condition.args]
            is_convex = condition.op == "sum_fits" or (condition.op in ("product_fits", "in_range") and any(fixed))
            if not is_convex or not all(self._is_linear(arg, loop, found) for arg in condition.args):
                return False
            if condition.op == "in_range" and fixed[1]:
                found.indices[condition.args[0], condition.args[1]] = None
                return True
        found.conditions[condition] = None
        return True

    def _is_linear(self, index: Node, loop: Region, found: Assumptions, depth: int = 0) -> bool:
        if index.op == "counter" or self.is_outside(index, loop):
            return True
        if index.op not in ("iadd", "isub", "imul", "wrap", "stretch") or depth > 8:
            return False
        if not all(self._is_linear(arg, loop, found, depth + 1) for arg in index.args):
            return False
        if index.op == "imul":
            stride = next((arg for arg in index.args if self.is_outside(arg, loop)), None)
            if stride is None or (stride.is_constant and abs(stride.index) >= SMALL):
                return False
            if not self.prover.is_small(stride):
                found.strides[stride] = None
        elif index.op in ("wrap", "stretch"):
            if not self.is_outside(index.args[1], loop):
                return False
            found.unchanged.add(index)
            found.indices[index.args[0], index.args[1]] = None
        return True

    def test(self, loop: Region, assumed: Assumptions) -> str:
        """The text of a condition, to be tested ahead of a loop, under which the assumptions hold."""
        texts, at = self.texts, functools.partial(self.at, loop=loop, assumed=assumed)
        tests = [f"within({texts[stride]} + {SMALL}, {2 * SMALL})" for stride in assumed.strides]
        if assumed.is_short:
            tests.append(infix(texts[loop.control], "<", Text(str(SMALL))).bound(ATOM))
        for end in (Text("0"), infix(texts[loop.control], "-", Text("1"))):
            tests += [at(condition, end).bound(ATOM) for condition in assumed.conditions]
            tests += [f"within({at(index, end)}, {texts[length]})" for index, length in assumed.indices]
            tests += [f"within({at(i, end)}, {self._length(b, axis)})" for i, b, axis in assumed.subscripts]
        return " & ".join(dict.fromkeys(tests))

    def at(self, node: Node, counter: Text, loop: Region, assumed: Assumptions) -> Text:
        """The text, ahead of a loop, of a term's value in one of its iterations."""
        if self.is_outside(node, loop):
            return self.texts[node]
        if node.op == "counter":
            return counter
        args = [self.at(arg, counter, loop, assumed) for arg in node.args]
        return args[0] if node in assumed.unchanged else self.operation(node, args)

    def _length(self, buffer: Node, axis: int) -> str:
        """A length is spelt alike for all arrays that share it, so that a test of it need not be repeated."""
        length = self.shapes.of(buffer, self.build)[axis]
        is_at_hand = length.op == "dim" and length.args[0].op == "parameter" and self.schedule.home.get(length) is TOP
        return self.texts[length].code if is_at_hand and length in self.texts else f"{self.texts[buffer]}.shape[{axis}]"
