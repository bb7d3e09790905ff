"""Putting a question to the rules: a tree with a marker at its root, whose answer is an equal tree without one."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from satgrad.egraph.engine.journal import Step
from satgrad.egraph.saturate import Report, scratch
from satgrad.rules.dsl.compiler import symbol
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.support.errors import RuleError
from satgrad.terms.trees import Tree


def _egglog(tree: Any) -> str:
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

    # The first member of a class to have all its operands is the shallowest.
    members = [(name, row) for name, rows in tables.items() if declared[name].kind == "constructor" for row in rows]
    operands = {
        index: {x for x, sort in zip(row, declared[name].operands, strict=False) if sort == "Tree"}
        for index, (name, row) in enumerate(members)
    }
    users: dict[int, list[int]] = defaultdict(list)
    for index, classes in operands.items():
        for number in classes:
            users[number].append(index)
    trees: dict[int, Any] = {}
    ready = [index for index, classes in operands.items() if not classes]
    for index in ready:
        name, (*args, number) = members[index]
        if number not in trees:
            args = [trees[x] if sort == "Tree" else x for x, sort in zip(args, declared[name].operands, strict=True)]
            trees[number] = [args[0], *args[1]] if name == "then" else [] if name == "done" else (name, *args)
            for user in users[number]:
                operands[user].discard(number)
                ready += [user] * (not operands[user])

    ((root, _),) = tables["asked"]
    if root in trees:
        found: Tree = trees[root]
        return found
    stuck = (
        name
        for name, rows in tables.items()
        for *args, number in rows
        if declared[name].kind == "marker" and number not in trees and name != "asked"
        if all(x in trees for x, sort in zip(args, declared[name].operands, strict=True) if sort == "Tree")
    )
    raise RuleError(
        f"no rule resolves `{next(stuck, question[0])}` here", "restore the rule that was dropped or replaced"
    )
