"""Turning a trace's maker of results into source text, by running it on pieces of text.

A maker is a Python closure that builds a call's result from the kernel's outputs. Given pieces of source text in place
of those, it builds the same structure, which is printed as a literal. Where it branches on an output, both ways are
run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from satgrad.cli.emit.literals import Literals, Unwritable
from satgrad.frontend.arrays.numpy_views import Code
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.outputs import Maker
from satgrad.frontend.core import dtypes


class _Undecided(Exception):
    """The structure depends on this result, so the maker must be run for both of its values."""


@dataclass(frozen=True)
class _Result(Code):
    truth: bool | None

    def __bool__(self) -> bool:
        if self.truth is None:
            raise _Undecided(self.text)
        return self.truth

    def __repr__(self) -> str:
        raise TypeError("the text of a result is not known until the kernel runs")

    def tolist(self) -> Code:
        return Code(f"{self.text}.tolist()")


@dtypes.restored.register
def _(number: _Result, narrow: Any) -> Code:
    """As there, an integer that its narrow class cannot hold stays as it is."""
    dtype, text = np.dtype(narrow), number.text
    if dtype.kind not in "iu" or dtype.itemsize == 8:
        return Code(f"np.{dtype}({f'np.int64({text})' if dtype.kind == 'u' else text})")
    return Code(f"(np.{dtype}({text}) if {np.iinfo(dtype).min} <= {text} <= {np.iinfo(dtype).max} else {text})")


def maker_source(
    make: Maker, results: Sequence[str], leaves: Sequence[str], containers: Sequence[str], literals: Literals
) -> str:
    """An expression for what a maker makes, given the source of the kernel's results and of the call's inputs."""
    inputs = Inputs()
    inputs.leaves, inputs.containers = list(map(Code, leaves)), list(map(Code, containers))

    def explore(decided: dict[str, bool]) -> str | None:
        try:
            return literals.of(make(tuple(_Result(text, decided.get(text)) for text in results), inputs))
        except StopIteration:  # No alternative holds, which cannot happen when it runs.
            return None
        except (TypeError, AttributeError, ValueError):
            cause = "--emit python cannot write the code that builds this function's result"
            raise Unwritable(f"{cause}; return numbers and arrays, or tuples, dicts and records of them") from None
        except _Undecided as undecided:
            (flag,) = undecided.args
        taken, other = explore(decided | {flag: True}), explore(decided | {flag: False})
        return f"({taken} if {flag} else {other})" if taken and other else taken or other

    return explore({}) or "None"
