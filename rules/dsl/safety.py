"""Refusing a user's rule that would take the check off an index, or choose what a kernel calls.

No mathematics needs such a rule. Others can do the same by mistake, or in a roundabout way, and cannot be told from
true ones. Note [Defensive kernels] makes those harmless.
"""

from __future__ import annotations

import ast

from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Rule

# A pattern may match these, but a rule may not build one.
_NEVER_BUILT = {
    "trusted": "marks an index that needs no check",
    "foreign": "calls the code at an address",
    "flow_marks": "keeps a call of Python from losing a derivative",
    "setting": "can be the address of code",
}
# A rule may not rewrite one of these, on its left side, to another term.
_NEVER_REPLACED = {
    **_NEVER_BUILT,
    **dict.fromkeys(("in_range", "wrap", "stretch"), "keeps an index within its array"),
    "require": "is a check, such as that of an index",
    "reserve": "makes room on a tape",
}
_REMEDY = "leave indices, checks and calls to the compiler, and rewrite the numbers or arrays around them"


def _called(term: Expression) -> str:
    """The name of the function at the top of a term, if it is a call."""
    return ast.unparse(term.tree.func) if isinstance(term.tree, ast.Call) else ""


def check_memory_safety(rule: Rule) -> None:
    for conclusion in rule.conclusions:
        left, right = conclusion.left, conclusion.right
        for side in filter(None, [right] if conclusion.arrow == "=>" else [left, right]):
            for part in (side.part(tree) for tree in ast.walk(side.tree) if isinstance(tree, ast.Call)):
                if (name := _called(part)) in _NEVER_BUILT:
                    raise part.error(f"a rule cannot build `{name}`, which {_NEVER_BUILT[name]}", _REMEDY)
        if right and (name := _called(left)) in _NEVER_REPLACED:
            raise left.error(f"a rule cannot replace `{name}`, which {_NEVER_REPLACED[name]}", _REMEDY)
