"""satgrad: exact, fast gradients of plain Python and NumPy, by term rewriting."""

from satgrad.checking import check_grads
from satgrad.rules.ruleset import Rules, load_rules
from satgrad.terms.errors import CompileError, LimitError, NotDifferentiableError, RuleError, UnsupportedError
from satgrad.transformations import grad, jit, jvp, linearize, stop_gradient, value_and_grad, vjp

__all__ = [
    "CompileError",
    "LimitError",
    "NotDifferentiableError",
    "RuleError",
    "Rules",
    "UnsupportedError",
    "check_grads",
    "grad",
    "jit",
    "jvp",
    "linearize",
    "load_rules",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
