"""Questions for the rules, and their answers: types, function values and thunks."""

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
