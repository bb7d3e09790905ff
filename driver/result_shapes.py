"""The shapes of a call's result, without making the call."""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.driver.dispatch import Specialisation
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
    checks = (node for node in live_nodes(specialisation.pipeline.term.result) if node.op == "require")
    return any(check.scope is TOP and check.args[1].is_constant and not check.args[1].data for check in checks)


def has_alternatives(specialisation: Specialisation, inputs: Inputs) -> bool:
    """Whether the run chooses among forms of the result."""
    if all(node.type is not BOOL for node in specialisation.trace.function.result.args[1].args):
        return False
    try:
        blank_result(specialisation, inputs, truth=False)
    except StopIteration:  # No alternative has its flag set.
        return True
    return False


def blank_result(specialisation: Specialisation, inputs: Inputs, truth: bool = True) -> Any:
    """The result, with ones for its numbers. Only what its shapes depend on is evaluated, and no check is."""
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
    blanks: list[Any] = [
        np.ones(shape, _CLASSES[type.element])
        if isinstance(type, Buffer)
        else _CLASSES[type](truth or type is not BOOL)
        for type, shape in zip(types, shapes, strict=True)
    ]
    for place in traced.view_lengths:
        (blanks[place],) = shapes[place]
    return traced.make_result(Blanks(blanks), inputs)
