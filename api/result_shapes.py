"""The shapes of a call's result, without making the call."""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.dispatch import Specialisation
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.outputs import Blanks
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.program import Function
from satgrad.terms.shapes import Shapes
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

_CLASSES: dict[Type, type] = {REAL: float, INT: int, BOOL: bool}


def blank_result(specialisation: Specialisation, inputs: Inputs) -> Any:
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
        np.ones(shape, _CLASSES[type.element]) if isinstance(type, Buffer) else _CLASSES[type](1)
        for type, shape in zip(types, shapes, strict=True)
    ]
    for place in traced.view_lengths:
        (blanks[place],) = shapes[place]
    return traced.make_result(Blanks(blanks), inputs)
