"""The wording of the refusal when a program needs a function or an object that cannot be compiled.

Each refusal names a remedy. Add a row to one of these tables when something stays unsupported but has a good
substitute.
"""

from __future__ import annotations

import difflib
import random
import sys
from typing import Any

import numpy as np

from satgrad.frontend.core import dtypes
from satgrad.frontend.core.library import AWAITED, FUNCTIONS
from satgrad.terms.hosts import module_of
from satgrad.terms.operations import Primitives

USE_GENERATOR = "pass in `rng = np.random.default_rng(seed)`, and call its methods"
_INTERPOLATE = "use `np.interp`, or pass in the spline's coefficients and evaluate them"
# By the start of a dotted name.
_FOR_CLASSES = {
    "numpy.random.mtrand.": USE_GENERATOR,
    "random.": USE_GENERATOR,
    "complex": dtypes.remedy_for(np.dtype(complex)),
    "scipy.sparse.": "pass `.toarray()`, or pass `.data`, `.indices` and `.indptr` and loop over them",
    "numba.np.ufunc.": "call the function behind it in a loop, with the output array as its last argument",
    "numba.experimental.jitclass.": "pass an instance of the class without `@jitclass`",
    "numba.typed.typeddict.": "pass `dict` of it",
    "satgrad.sparse.derivatives.": "call it from Python, or use `jacobian` or `hessian`, which compiled code can call",
    "jax": "pass `np.asarray` of it, or let JAX call the function through `sg.to_jax`",
    "torch.": "pass `.numpy()` of it, or let PyTorch call the function through `sg.to_torch`",
    "sympy.": "make a function of it with `sg.from_sympy`, or a number with `float`",
    "numpy.ma.": "pass `.filled(0.0)`, and the mask as an array of its own",
    "numpy.matrix": "pass `np.asarray` of it, and multiply with `@`",
    "pandas.": "pass `.to_numpy()` of it",
    "numpy.poly": "pass its coefficients, and use `np.polyval`",
    "scipy.interpolate.": _INTERPOLATE,
    "collections.": "use a plain dict or list",
}
_FOR_FUNCTIONS = {
    "scipy.special.lambertw": "its result is complex; take the real part at once, as in `lambertw(x).real`",
    "scipy.optimize.": "write the iteration as a loop; `sg.implicit` differentiates its solution, not its steps",
    **dict.fromkeys(
        ("scipy.integrate.solve_ivp", "scipy.integrate.ode"), "write the time steps as a loop, such as Runge-Kutta's"
    ),
    "scipy.integrate.": "sum over the nodes of `np.polynomial.legendre.leggauss`, or use `simpson`",
    "scipy.interpolate.": _INTERPOLATE,
    "scipy.sparse.": "use dense arrays, or loop over `.data`, `.indices` and `.indptr`",
    **dict.fromkeys(
        ("numpy.fft.", "scipy.fft."), "complex numbers are not supported; use `np.convolve`, or sum sines and cosines"
    ),
    "collections.": "use a plain dict or list",
    "numpy.poly1d": "use `np.polyval`",
    "statistics.": "use NumPy's function",
}
FOR_ANY_CLASS = "pass numbers, NumPy arrays, or tuples and dicts of them; or register a `materialization`"
_OTHERWISE = "give it a derivative with `@sg.derivative(of=...)`, or write it with the supported functions"


def dotted(obj: Any) -> str:
    """The dotted name that users know a function by, which leaves out the library's private modules."""
    name = getattr(obj, "__name__", None) or repr(obj)
    special = sys.modules.get("scipy.special")
    module = "scipy.special" if getattr(special, name, None) is obj else module_of(obj)
    if not module and (owner := getattr(obj, "__self__", None)) is not None:
        module = type(owner).__name__
    return f"{module.lstrip('_').partition('._')[0]}.{name}".removeprefix("builtins.").lstrip(".")


def _listed(table: dict[str, str], name: str) -> str | None:
    return next((remedy for prefix, remedy in table.items() if name.startswith(prefix)), None)


def for_class(cls: type) -> tuple[str, str]:
    """A description of an unsupported class's instances, and a remedy."""
    name = f"{module_of(cls)}.{cls.__qualname__}".removeprefix("builtins.")
    if remedy := _listed(_FOR_CLASSES, name):
        return f"a `{cls.__name__}`", remedy
    return f"a `{name}`, whose target cast to numbers and arrays is unknown,", FOR_ANY_CLASS


def for_function(function: Any, primitives: Primitives) -> tuple[str, str]:
    """A cause and a remedy for an unsupported function. It may suggest a supported one from the same module."""
    name = dotted(function)
    if isinstance(getattr(function, "__self__", None), np.random.RandomState | random.Random):
        return f"`{function.__name__}` uses a hidden or a legacy generator", USE_GENERATOR
    module, _, own = name.rpartition(".")
    spellings = (spelling for primitive in primitives.values() for spelling in primitive.spellings)
    names = (known.rpartition(".") for known in (*map(dotted, FUNCTIONS), *AWAITED, *spellings))
    nearest = difflib.get_close_matches(own, {last for first, _, last in names if first == module} - {own}, 1, 0.7)
    hint = f". The nearest supported name is `{nearest[0]}`" if nearest and module else ""
    if module == "scipy.special" and isinstance(function, np.ufunc):
        hint += ". A `primitive` in a rule file can also wrap it"
    return f"`{name}` cannot be compiled", _listed(_FOR_FUNCTIONS, name) or _OTHERWISE + hint


def for_left(cls: type) -> tuple[str, str]:
    """The same as `for_class`, for a container that could be compiled, but for what the program does with it."""
    return f"this `{cls.__name__}`, which is left to Python,", "keep the numbers that are differentiated in an array"
