"""satgrad: exact, fast gradients of plain Python and NumPy, by term rewriting.

The names in `__all__` are the public interface. This package's own modules hold those, and the classes of what they
return. They may import every sub-package but `cli`.
"""

from satgrad.checking import check_grads
from satgrad.driver import pickling as _pickling
from satgrad.function_values import (
    derivative,
    differentiable,
    differentiable_function,
    linear_function,
    opaque,
    transpose,
)
from satgrad.interop.bridges import from_sympy, to_jax, to_sympy, to_torch
from satgrad.reabstraction import reabstract
from satgrad.roots import implicit
from satgrad.rules.dsl.ruleset import Rules, load_rules
from satgrad.sparse.derivatives import sparse_hessian, sparse_jacobian
from satgrad.tangents import add_tangents, materialization, scale_tangent, tangent_type, zero_tangent
from satgrad.terms.support.errors import CompileError, LimitError, NotDifferentiableError, RuleError, UnsupportedError
from satgrad.terms.support.registry import NoDerivative
from satgrad.transformations import (
    checkpoint,
    grad,
    hessian,
    hvp,
    jacfwd,
    jacobian,
    jacrev,
    jit,
    jvp,
    linear_transpose,
    linearize,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)

__all__ = [
    "CompileError",
    "LimitError",
    "NoDerivative",
    "NotDifferentiableError",
    "RuleError",
    "Rules",
    "UnsupportedError",
    "add_tangents",
    "check_grads",
    "checkpoint",
    "derivative",
    "differentiable",
    "differentiable_function",
    "from_sympy",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linear_function",
    "linear_transpose",
    "linearize",
    "load_rules",
    "materialization",
    "opaque",
    "reabstract",
    "scale_tangent",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "tangent_type",
    "to_jax",
    "to_sympy",
    "to_torch",
    "transpose",
    "value_and_grad",
    "vjp",
    "vmap",
    "zero_tangent",
]

_pickling.make_package_picklable(__name__)
