"""Putting small questions to the rules, outside any program.

Tangent types, thunks and the choice of a custom derivative are all decided by `answer`. Its question is a tree with a
marker at its root, and the answer is an equal tree with no marker in it:

    tangent_type(fields([real_number, discrete]))    =>    fields([real_number, nothing])

`speculations` and `passed_on` ask what Note [Speculation] needs: which quicker forms some formulas have, and which
operations keep a number from becoming finite again.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from satgrad.egraph.engine.journal import Step
from satgrad.egraph.engine.worker import Tables
from satgrad.egraph.saturate import Report, scratch
from satgrad.rules.dsl.compiler import ground_term, symbol
from satgrad.rules.dsl.ruleset import Engine, Rules
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.support.errors import RuleError
from satgrad.terms.trees import Tree

_CLASSES = ("Tree", "Term")  # The sorts whose values are classes of the e-graph, and not plain numbers or names.


def _egglog(tree: Tree) -> str:
    if isinstance(tree, list):
        return "".join(f"(Then {_egglog(item)} " for item in tree) + "(Done)" + ")" * len(tree)
    if isinstance(tree, tuple):
        return f"({' '.join([symbol(tree[0]), *map(_egglog, tree[1:])])})"
    return repr(tree)


def answer(engine: Engine, question: Tree, report: Report, journal: list[Step] | None = None) -> Tree:
    declared = {name: d for name, d in engine.declarations.items() if d.result == "Tree"}
    phases = ("types",) if question[0] == "tangent_type" else ("questions", "choice", "questions")
    with scratch(engine.rules, report, *phases, journal=journal) as graph:
        graph.command(f"(Asked {_egglog(question)})")
        for phase in phases:
            graph.saturate(phase)
        tables = graph.tables(list(declared))

    trees = _trees(tables, {name: d.operands for name, d in declared.items() if d.kind == "constructor"})
    ((root, _),) = tables["asked"]
    if root in trees:
        return trees[root]
    stuck = (
        name
        for name, rows in tables.items()
        for *args, number in rows
        if declared[name].kind == "marker" and number not in trees and name != "asked"
        if all(x in trees for x, sort in zip(args, declared[name].operands, strict=True) if sort == "Tree")
    )
    cause = f"no rule resolves `{next(stuck, question[0])}` here"
    raise RuleError(cause, "restore the rule that was dropped or replaced")


@functools.lru_cache(maxsize=64)
def speculations(rules: Rules, formulas: frozenset[Formula]) -> Mapping[Formula, Formula]:
    """The quicker form of each formula for which `speculation.rules` has one."""
    return dict(_related(rules, "speculates", formulas))


@functools.lru_cache(maxsize=64)
def passed_on(rules: Rules) -> Collection[tuple[str, int]]:
    """Each primitive and position for which, if that operand is not finite, neither is the result."""
    primitives = Engine(rules).primitives.values()
    formulas = [Applied(each.name, tuple(f"x{k}" for k in range(len(each.parameters)))) for each in primitives]
    pairs = set(_related(rules, "passes_on", formulas))
    return {(y.op, k) for y in formulas for k, x in enumerate(y.args) if (y, x) in pairs}


def _related(rules: Rules, relation: str, formulas: Collection[Formula]) -> list[tuple[Formula, Formula]]:
    """The rows of a relation of `speculation.rules`, once its rules have seen some formulas."""
    sorts = {f"Op{arity}": ("Op", *["Term"] * arity) for arity in range(Engine(rules).compiler.widest + 1)}
    sorts["Number"] = ("Number",)
    with scratch(rules, Report("speculation", "the chain rule's products"), "speculation") as graph:
        graph.command(" ".join(sorted(map(ground_term, formulas))))
        graph.saturate("speculation")
        tables = graph.tables([relation, *sorts])
    trees = _trees(tables, sorts)
    return [(_formula(trees[a]), _formula(trees[b])) for a, b, _ in tables[relation] if a in trees and b in trees]


def _formula(tree: Tree) -> Formula:
    """An operation with no operands is a variable, and keeps its name."""
    _, head, *operands = tree
    return Applied(head, tuple(map(_formula, operands))) if operands else head


def _trees(tables: Tables, sorts: Mapping[str, Sequence[str]]) -> dict[int, Tree]:
    """The shallowest tree of each class that has one. `sorts` gives the constructors to use, with their columns."""
    members = [(name, row) for name in sorts for row in tables[name]]
    missing = [{x for x, sort in zip(row, sorts[name], strict=False) if sort in _CLASSES} for name, row in members]
    users: dict[int, list[int]] = defaultdict(list)
    for index, classes in enumerate(missing):
        for number in classes:
            users[number].append(index)
    trees: dict[int, Tree] = {}
    ready = [index for index, classes in enumerate(missing) if not classes]
    for index in ready:  # The list grows, as the members that waited for a class are given it.
        name, (*args, number) = members[index]
        if number not in trees:
            args = [trees[x] if sort in _CLASSES else x for x, sort in zip(args, sorts[name], strict=True)]
            trees[number] = [args[0], *args[1]] if name == "then" else [] if name == "done" else (name, *args)
            for user in users[number]:
                missing[user].discard(number)
            ready += (user for user in users[number] if not missing[user])
    return trees
