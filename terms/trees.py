"""The form of a question for the rules, and of its answer.

The front end and the resolver ask the rules about tangent types, function values and custom derivatives. Questions and
answers are plain nested tuples, so that they can be cached as text and the front end need not import the e-graph.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

# A tuple of a constructor's name and its operands, or a list of trees.
Tree = Any
Ask = Callable[[Tree], Tree]


def subset(members: Collection[int], size: int) -> Tree:
    return [("yes",) if index in members else ("no",) for index in range(size)]


def members(subset: Tree) -> tuple[int, ...]:
    return tuple(index for index, flag in enumerate(subset) if flag == ("yes",))
