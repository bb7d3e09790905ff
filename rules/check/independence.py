"""Checking an operation's `independent` clause, on which Jacobians and sparsity patterns rely.

The operation is applied to whole operands, and then to each slice along that axis. The two must agree.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from satgrad.rules.check.verdicts import Outcome, Verdict
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.array_operations import ANY_AXES, ArrayOperation, Shaped, number_of
from satgrad.terms.array_values import values_of
from satgrad.terms.types import REAL

_LENGTH = 3


def independence_verdicts(names: Collection[str], engine: Engine) -> Iterator[Verdict]:
    for declared in (each for each in engine.primitives.arrays.values() if each.stem in names and not each.index):
        for axis in engine.operations[declared.stem].independent:
            try:
                operation = declared.at_ranks([2] * len(declared.parameters))
                lengths = operation.result.axes if axis.text == ANY_AXES else [axis.text]
                holds = all(_slices_agree(operation, str(name), engine) for name in lengths)
                outcome = Outcome.SAMPLED if holds else Outcome.REFUTED
                evidence = f"each slice alone gives {'the same' if holds else 'other numbers'} as it does in the whole"
            except Exception as error:  # The routine is the user's, and may refuse these operands.
                outcome, evidence = Outcome.UNCHECKED, f"its routine raised {error!r}"
            yield Verdict(f"{declared.stem}: independent {axis.text}", axis.position, outcome, evidence)


def _slices_agree(operation: ArrayOperation, name: str, engine: Engine) -> bool:
    random, lengths = np.random.default_rng(0), dict.fromkeys(operation.sources, _LENGTH)

    def example(parameter: Shaped) -> Any:
        array = random.uniform(0.1, 1, [int(number_of(length, lengths)) for length in parameter.axes])
        dominant = array + _LENGTH * np.eye(*array.shape[-2:]) if array.ndim > 1 else array[()]
        return dominant if parameter.element is REAL else _LENGTH

    def part(array: Any, shaped: Shaped, place: int) -> Any:
        return np.take(array, [place], shaped.axes.index(name)) if name in shaped.axes else array

    operands = list(map(example, operation.parameters))
    whole = values_of(operation, operands, engine.primitives)
    for place in range(_LENGTH):
        slices = [part(*pair, place) for pair in zip(operands, operation.parameters, strict=True)]
        results = zip(values_of(operation, slices, engine.primitives), whole, operation.results, strict=True)
        if not all(np.allclose(alone, part(x, shaped, place), 1e-9, 1e-12) for alone, x, shaped in results):
            return False
    return True
