"""What `--mode` compiles. Every derivative gives `(value, derivative)` from one kernel.

For `jvp`, `vjp`, `jacobian` and `hessian` it writes a small Python function around the user's, which has the same
parameters and then the seeds. So the rest of the command handles every mode as the `jit` of some function.
"""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from satgrad import hessian, jacobian, jit, jvp, value_and_grad, vjp
from satgrad.cli import seeds
from satgrad.cli.arguments import Argument
from satgrad.cli.call import Call
from satgrad.frontend.source.session import define
from satgrad.terms.names import Names

_TRANSFORMS = {"jvp": jvp, "vjp": vjp, "jacobian": jacobian, "hessian": hessian}


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "function"


def transformed(primal: Call, wrt: Sequence[str], flags: argparse.Namespace) -> Call:
    """The call for the mode. `primal` is the `jit` of the user's function, and carries the options."""
    if flags.mode == "value":
        return primal
    if flags.mode == "grad":
        return Call(value_and_grad(primal.function, wrt=wrt[0] if len(wrt) == 1 else wrt), primal.arguments)

    arguments = {argument.name: argument for argument in primal.arguments}
    fresh = Names(arguments).fresh
    f, transform, value, pullback = map(fresh, ("function", flags.mode, "value", "pullback"))
    passed = ", ".join(f"{name}={name}" if a.is_keyword else name for name, a in arguments.items())
    varied = ", ".join(wrt)
    partial = f"lambda {varied}: {f}({passed})"
    given: dict[str, Any] = {}
    if flags.mode in ("jacobian", "hessian"):  # Of a function of a dict, so that the derivatives are keyed by name.
        point, derivative = fresh("point"), fresh("derivative")
        paired = f"lambda {point}: (({partial})(**{point}),) * 2"
        entries = ", ".join(f"{name!r}: {name}" for name in wrt)
        call = f"{transform}({paired}, has_aux=True)({{{entries}}})"
        body = [f"{derivative}, {value} = {call}", f"return {value}, {derivative}"]
    elif flags.mode == "jvp":
        tangents = seeds.tangents([arguments[name] for name in wrt], flags.tangent)
        given = {fresh(f"d_{name}"): tangent for name, tangent in zip(wrt, tangents, strict=True)}
        body = [f"return {transform}({partial}, ({varied},), ({', '.join(given)},))"]
    else:
        seed = fresh("cotangent")
        given = {seed: seeds.cotangent(primal, flags.cotangent, can_run=flags.at is not None)}
        gradients = f"{pullback}({seed})[0]" if len(wrt) == 1 else f"{pullback}({seed})"
        body = [f"{value}, {pullback} = {transform}({partial}, {varied})", f"return {value}, {gradients}"]

    extended = _with_seeds(primal.arguments, given)
    empty = Parameter.empty
    bare = inspect.Signature([a.parameter.replace(default=empty, annotation=empty) for a in extended])
    source = "\n    ".join([f"def {name_of(primal.function.function)}_{flags.mode}{bare}:", *body]) + "\n"
    names = {f: primal.function.function, transform: _TRANSFORMS[flags.mode]}
    return Call(jit(define(source, flags.mode, names), **dict(primal.function.transformation.options)), extended)


def _with_seeds(arguments: Sequence[Argument], given: dict[str, Any]) -> list[Argument]:
    """Seeds come last, and by keyword if Python allows nothing else there."""
    by_keyword = any(a.is_keyword or a.parameter.default is not Parameter.empty for a in arguments)
    kind = Parameter.KEYWORD_ONLY if by_keyword else Parameter.POSITIONAL_OR_KEYWORD
    return [*arguments, *(Argument(Parameter(name, kind), seed) for name, seed in given.items())]
