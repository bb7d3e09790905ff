"""The shapes of a call's result, without making the call.

JAX must be told a callback's shapes before it runs, and PyTorch needs them for an empty batch. They are found by
interpreting only the part of the term that the lengths of the results depend on.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.driver.specialisation import Specialisation
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.outputs import Blanks
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.program import TOP, Function
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

_CLASSES: dict[Type, type] = {REAL: float, INT: int, BOOL: bool}


def always_raises(specialisation: Specialisation) -> bool:
    """Whether the program has a check that fails on every path."""
    checks = (node for node in live_nodes(specialisation.pipeline.term.result) if node.op == "require")
    return any(check.scope is TOP and check.args[1].is_constant and not check.args[1].value for check in checks)


def has_alternatives(specialisation: Specialisation, inputs: Inputs) -> bool:
    """Whether the structure of the result is chosen at run time."""
    if all(node.type is not BOOL for node in specialisation.trace.function.result.args[1].args):
        return False
    try:
        blank_result(specialisation, inputs, truth=False)
    except StopIteration:  # No alternative has its flag set.
        return True
    return False


def blank_result(specialisation: Specialisation, inputs: Inputs, truth: bool = True) -> Any:
    """The result, with ones for its numbers and `truth` for its flags. No check is evaluated."""
    traced, pipeline = specialisation.trace, specialisation.pipeline
    types = [node.type for node in traced.function.result.args[1].args]
    shapes: list[tuple[int, ...]] = [()] * len(types)
    if traced.view_lengths or any(isinstance(type, Buffer) for type in types):
        term, primitives = pipeline.term, pipeline.engine.primitives
        build, known = Builder(primitives), Shapes(live_nodes(term.result))
        lengths = [known.of(node, build) if node in known.lengths else () for node in term.result.args[1].args]
        for place in traced.view_lengths:
            lengths[place] = (term.result.args[1].args[place],)
        measure = Function(term.name, term.parameters, build.pack([build.pack(shape) for shape in lengths]))
        shapes = interpret(measure, inputs.leaves, primitives, traced.faults, pipeline.routines(measure))
    blanks = [_blank(type, shape, truth) for type, shape in zip(types, shapes, strict=True)]
    for place in traced.view_lengths:
        (blanks[place],) = shapes[place]
    return traced.make_result(Blanks(blanks), inputs)


def _blank(type: Type, shape: tuple[int, ...], truth: bool) -> Any:
    if isinstance(type, Buffer):
        return np.ones(shape, _CLASSES[type.element])
    return _CLASSES[type](truth or type is not BOOL)
