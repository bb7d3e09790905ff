"""The transformations: `jit`, `grad`, `vmap` and their like. Compiled code may call each of them too.

Most of them only check their arguments and wrap the function in a `Compiled`, which does nothing until it is called.
The front end knows each by its name. Inside compiled code, its handler in `frontend/transforms` runs in its place.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

import numpy as np

from satgrad.compiled import Compiled, CompiledFunction
from satgrad.driver.dispatch import dispatcher
from satgrad.driver.options import Keywords, complete, for_function, transformation_of
from satgrad.frontend.boundary.trees import children
from satgrad.linear import LinearMap
from satgrad.terms.support.registry import Axes, known_by_name

P = ParamSpec("P")
T = TypeVar("T")
Function = Callable[..., Any]
Names = str | Sequence[str]
Argnums = int | Sequence[int]
Wrt = Names | None


def _derivative(
    kind: str, f: Function, argnums: Any, wrt: Wrt, has_aux: bool, keywords: Keywords
) -> CompiledFunction[Any, Any]:
    if isinstance(argnums, str) or isinstance(wrt, int):
        raise TypeError("give positions as `argnums`, and the names of parameters as `wrt`")
    positions = tuple(map(operator.index, argnums)) if isinstance(argnums, tuple | list) else operator.index(argnums)
    if wrt is not None and positions != 0:
        raise TypeError("give either argnums or wrt, not both")
    names = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
    transformation = transformation_of(f, kind, keywords, argnums=positions, wrt=names, has_aux=bool(has_aux))
    return CompiledFunction(f, transformation)


@known_by_name
def jit(f: Callable[P, T], **options: Unpack[Keywords]) -> CompiledFunction[P, T]:
    """`f`, compiled. It writes into its arguments as `f` does."""
    return CompiledFunction(f, transformation_of(f, "jit", options))


@known_by_name
def grad(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, Any]:
    """The gradient of `f` by the arguments at `argnums`, or named by `wrt`; a tuple if that is one.

    With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.
    """
    return _derivative("grad", f, argnums, wrt, has_aux, options)


@known_by_name
def value_and_grad(
    f: Callable[P, T], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, tuple[T, Any]]:
    """Like `grad`, but gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _derivative("value_and_grad", f, argnums, wrt, has_aux, options)


@known_by_name
def jacfwd(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, Any]:
    """The Jacobian by forward mode: for each part of the result, a structure like the arguments'."""
    return _derivative("jacfwd", f, argnums, wrt, has_aux, options)


@known_by_name
def jacrev(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, Any]:
    """The Jacobian, as `jacfwd` gives it, by reverse mode."""
    return _derivative("jacrev", f, argnums, wrt, has_aux, options)


@known_by_name
def jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, Any]:
    """`jacfwd` if there are no more inputs than outputs, and otherwise `jacrev`."""
    return _derivative("jacobian", f, argnums, wrt, has_aux, options)


@known_by_name
def hessian(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, has_aux: bool = False, **options: Unpack[Keywords]
) -> CompiledFunction[P, Any]:
    """The Jacobian of the Jacobian, by forward mode over reverse mode."""
    return _derivative("hessian", f, argnums, wrt, has_aux, options)


@known_by_name
def hvp(
    f: Callable[P, Any], argnums: Argnums = 0, *, wrt: Wrt = None, **options: Unpack[Keywords]
) -> CompiledFunction[Concatenate[Any, P], Any]:
    """`lambda v, *args:` the Hessian of a scalar `f` times `v`, which has the gradient's structure."""
    return _derivative("hvp", f, argnums, wrt, False, options)


def _axes(given: Any) -> Axes:
    """Batch axes in a hashable form, in which each container is its pairs of a key and axes."""
    if (parts := children(given)) is not None:
        return tuple((key, _axes(part)) for key, part in parts.items())
    if given is not None and not isinstance(given, int | np.integer):
        raise TypeError(f"an axis of vmap must be an int or None, not a {type(given).__name__}")
    return given if given is None else int(given)


@known_by_name
def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, **options: Unpack[Keywords]) -> Compiled:
    """`f` over a batch axis. `in_axes` has an axis or None for all the arguments, or for each, or for each part."""
    return Compiled(f, transformation_of(f, "vmap", options, axes=(_axes(in_axes), _axes(out_axes))))


@known_by_name
def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], *, writes: Names = (), **options: Unpack[Keywords]
) -> tuple[Any, Any]:
    """`(value, tangent)` of `f` at `primals` along `tangents`, in which None is zero.

    The final contents of the arguments named in `writes` are further results.
    """
    run = dispatcher(complete(for_function(f, options))).run
    result: tuple[Any, Any] = run(jvp, (f, primals, tangents), {"writes": writes}).value
    return result


def _linear_map(kind: str, f: Function, primals: Any, writes: Names, options: Keywords) -> tuple[Any, Function]:
    linear = LinearMap(kind, f, primals, complete(for_function(f, options)), writes=writes)
    return linear.value, linear


@known_by_name
def vjp(f: Function, *primals: Any, writes: Names = (), **options: Unpack[Keywords]) -> tuple[Any, Function]:
    """`(value, pullback)`. `pullback(cotangent)` gives one entry per primal, and can be called again."""
    return _linear_map("vjp", f, primals, writes, options)


@known_by_name
def linearize(f: Function, *primals: Any, writes: Names = (), **options: Unpack[Keywords]) -> tuple[Any, Function]:
    """`(value, differential)`. `differential(*tangents)` gives the tangent of the value."""
    return _linear_map("linearize", f, primals, writes, options)


@known_by_name
def linear_transpose(f: Function, *examples: Any, **options: Unpack[Keywords]) -> Function:
    """The transpose of a linear `f` whose arguments are shaped as the examples. It gives a tuple."""
    return _linear_map("linear_transpose", f, examples, (), options)[1]


@known_by_name
def stop_gradient(x: T) -> T:
    """`x`, held constant in every derivative."""
    return x


@known_by_name
def checkpoint(steps: range, snapshots: int | None = None) -> range:
    """Mark a range, so that its loop is reversed from `snapshots` copies of its state (64 by default), with no tape."""
    if not isinstance(steps, range):
        raise TypeError(f"checkpoint needs a range, not a {type(steps).__name__}")
    if snapshots is not None and operator.index(snapshots) < 1:
        raise ValueError("checkpoint needs at least one snapshot")
    return steps
