"""The cost model: estimates of run time, in units of one floating-point addition.

Extraction, the choice of mode, speculation, fusion, loop interchange and the choice of loops for threads all weigh
programs with these numbers. An operation's own cost is declared beside it, in `operations.CORE` or in its rule file.
"""

from __future__ import annotations

from satgrad.terms.formulas import Applied
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.traverse import reached

TAPE_COST = 12.0  # To write a number to a tape, and to read it back in the reverse sweep.
TEMPORARY_COST = 4.0  # To store an element of a temporary array and load it, and to do both again for its adjoint.
CALL_COST = 100.0  # To call a routine whose body is not known.
ADJOINT_COST = 1.5  # An operation's adjoint, with what that recomputes, as a multiple of the operation's tangent.
SCAN_COST = 1.5  # To check that an element is finite, as a multiple of guarding one product of the chain rule.
COSTLY = 5.0  # A division. From this cost on, an operation is worth moving into a loop that vectorises.
VECTOR_GAIN = 8  # How many times faster a loop runs when it is vectorised.

ITERATIONS = 10  # How often a loop of unknown length is taken to run.
SHORT_AXIS, LONG_AXIS = 3, 30  # To extraction, an axis of unknown length is one or the other.
# For an operation on whole arrays, extraction raises a loop's iterations to this power. So nothing that is saved
# outside a loop pays for more work within it.
WARINESS_OF_LOOPS = 3
_DEEPEST_NEST = 8  # Loops beyond this depth add no weight, so that shallow costs are not lost to rounding.


def frequency(loop_depth: int) -> float:
    """How often a term within so many loops is taken to run, or how many elements an array of that rank has."""
    return float(ITERATIONS ** min(loop_depth, _DEEPEST_NEST))


def cost_of(op: str, primitives: Primitives) -> float:
    """The cost of one operation. A primitive that declares none costs as much as the steps of its definition."""
    if operation := primitives.arrays.get(op):
        operation = operation.at_ranks([2] * len(operation.parameters))
        return operation.cost_at(dict.fromkeys(operation.sources, ITERATIONS))
    if op not in primitives:
        return CORE[op].cost if op in CORE else {"taped": TAPE_COST, "call": CALL_COST}.get(op, 0.0)
    primitive = primitives[op]
    if primitive.cost is not None:
        return primitive.cost
    steps = reached([primitive.definition], lambda formula: formula.args if isinstance(formula, Applied) else ())
    return sum(cost_of(step.op, primitives) for step in steps if isinstance(step, Applied)) or 1.0
