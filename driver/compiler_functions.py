"""Functions that only the compiler implements, for the parts of satgrad that are traced as users' code is.

The front end knows each by its name, and never reads its body. Users do not see them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from satgrad.driver.dispatch import dispatcher
from satgrad.driver.options import complete
from satgrad.terms.support.registry import known_by_name


def run_compiled(function: Callable[..., Any], *args: Any) -> Any:
    """Call from Python a function that the front end knows by name, by compiling a call of it."""
    return dispatcher(complete({})).run(function, args, {}).value


@known_by_name
def ravel(x: Any) -> Any:
    """One vector that holds the real leaves of `x`, end to end."""
    return run_compiled(ravel, x)


@known_by_name
def unravel(example: Any, vector: Any) -> Any:
    """The inverse of `ravel`: a value with the example's structure."""
    return run_compiled(unravel, example, vector)


@known_by_name
def constant_copy(x: Any) -> Any:
    """In compiled code, a deep copy of `x` that has no derivative."""
    raise NotImplementedError


@known_by_name
def replay(*_: Any) -> Any:
    """In compiled code, make a linear map again from what it was made of, and apply it."""
    raise NotImplementedError
