"""A function with a custom derivative, or that derivative, when it cannot be compiled.

Python then runs it whole, on whole arrays. The type of the function's result is learnt. Those of a derivative's value
and of its map's result follow from it, so they need no learning. The map itself stays in Python, as a handle.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.boundary import trees
from satgrad.frontend.boundary.inputs import ARRAY
from satgrad.frontend.boundary.seeds import flattened
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Handle, Scalar, Static, Tuple, Value, leaves, node_of, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.externs import variation
from satgrad.frontend.externs.calling import call_python
from satgrad.frontend.externs.fallback import Mark
from satgrad.frontend.externs.outcomes import Mode
from satgrad.frontend.externs.results import signature_of
from satgrad.frontend.externs.sites import Request
from satgrad.frontend.python.signatures import Key, name_of, unkeyed
from satgrad.frontend.transforms import tangents
from satgrad.terms.support.errors import NotDifferentiableError, UnsupportedError

_MOST_UNIT_SEEDS = 10_000
_FOR_HIGHER_ORDER = "write its map with what satgrad compiles, or with functions that have custom derivatives too"


def compiled_or_not(
    tracer: Tracer, key: object, compiled: Callable[[], Value], in_python: Callable[[UnsupportedError], Value]
) -> Value:
    """What `compiled` gives, if it needs no help from Python. Otherwise `in_python` is told why it does."""
    known = tracer.assumed.need_python
    if key not in known:
        mark = Mark(tracer)
        try:
            with tracer.context.strictly():
                return compiled()
        except UnsupportedError as error:
            if not tracer.context.may_recover(error):
                raise
            known[key] = error.with_traceback(None)
            raise Retrace from None
        finally:
            mark.close()
    with tracer.context.strictly(False):
        return in_python(known[key])


def original(tracer: Tracer, function: Value, arguments: Mapping[Key, Value], why: UnsupportedError) -> Value:
    """A derivative's trace cannot end at a call to await a lesson. So the result is guessed to be like an argument."""
    args, keywords = unkeyed(arguments)
    reals = [x for x in arguments.values() if isinstance(x, Scalar | Array) and tangents.real_leaves(tracer, x)]
    models = [x for x in reals if isinstance(x, Array)] or reals
    guesses = [signature_of(tracer, x) for x in models[-1:] if tracer.context.calls.open_entries]
    request = Request(f"`{name_of(function)}`", why, mode=Mode.COPIED, is_pure=True, guesses=guesses)
    return call_python(tracer, request, function, args, keywords)


def entry(
    tracer: Tracer,
    function: Value,
    of: str,
    arguments: Mapping[Key, Value],
    like: Value,
    written: Sequence[Value],
    why: UnsupportedError,
) -> Value:
    """The pair that a custom derivative gives: a value that is `like` the function's, and the handle of its map."""
    name, position = f"the custom derivative of `{of}`", tracer.build.position

    def mismatch() -> Exception:
        cause = f"{name} is wrong: it must return a pair of the function's value and a map"
        return NotDifferentiableError(cause, "correct the custom derivative, or use `stop_gradient`", position)

    expected = Tuple, tuple, signature_of(tracer, like), (Handle, object)
    request = Request(
        name, UnsupportedError(why.cause, _FOR_HIGHER_ORDER, why.position), is_pure=True, expected=(expected, mismatch)
    )
    args, keywords = unkeyed(arguments)
    return call_python(tracer, request, function, args, keywords, written)


def _image(linear_map: Any, shapes: Any, may_be_bare: bool, role: str, *given: Any) -> tuple[Any, ...]:
    image = linear_map(*given)
    if may_be_bare and _depth(image) < _depth(shapes):
        image = (image,)
    return tuple(flattened(shapes, image, f"the {role}'s result", is_lenient=True))


def _depth(x: Any) -> int:
    """How many containers of one item lie around something, or around its shape."""
    if isinstance(x, dict) and list(x) == [0]:
        return 1 + _depth(x[0])
    return 1 + _depth(x[0]) if isinstance(x, tuple | list) and len(x) == 1 and not isinstance(x[0], int) else 0


def _transposed_image(linear_map: Any, shapes: Any, may_be_bare: bool, role: str, *given: Any) -> tuple[Any, ...]:
    """The image under a map's transpose. `given` has zeros for the map's arguments, their shapes, and the tangent."""
    zeros, own_shapes, tangent = given
    reals = {path: np.zeros(np.shape(leaf)) for path, leaf in trees.leaves(zeros) if trees.is_real(leaf)}
    if (count := sum(column.size for column in reals.values())) > _MOST_UNIT_SEEDS:
        cause = f"Python runs this {role}, and would have to call it {count} times to serve the other mode"
        raise NotDifferentiableError(cause, 'give a custom derivative of each kind, "vjp" and "jvp"')
    weights = list(flattened(shapes, tangent, role, is_lenient=True))
    for path, column in reals.items():
        for index in np.ndindex(column.shape):
            units = {each: np.zeros(x.shape) for each, x in reals.items()}
            units[path][index] = 1
            seeds = trees.replaced(zeros, {each: x[()] for each, x in units.items()})
            column[index] = sum(map(np.vdot, _image(linear_map, shapes, may_be_bare, role, *seeds), weights))
    return tuple(flattened(own_shapes, trees.replaced(zeros, reals), role, is_lenient=True))


class Map(NamedTuple):
    """A linear map that Python holds."""

    handle: Value
    role: str  # "pullback" or "differential"
    takes: Value  # The skeleton of the tuple of its arguments,
    gives: Value  # and that of its result.
    may_be_bare: bool  # Whether it may leave out the tuple around a single entry.
    primals: Sequence[Value]  # What it depends on.

    def image(self, tracer: Tracer, given: Sequence[Value]) -> Value:
        return self._result(tracer, _image, self.gives, *given)

    def transposed_image(self, tracer: Tracer, zeros: Sequence[Value], tangent: Value) -> Value:
        """The tuple that the transpose makes of a tangent. The map is called once for each number that it takes."""
        shapes = tangents.shapes_of(self.takes)
        return self._result(tracer, _transposed_image, self.takes, tuple_of(zeros), shapes, tangent)

    def _result(self, tracer: Tracer, function: Callable[..., Any], skeleton: Value, *given: Value) -> Value:
        ranks = (0 if isinstance(x, Scalar) else len(list(leaves(x))) for x in tangents.numbers_in(skeleton))
        expected = Tuple, tuple, *((ARRAY, np.dtype(float), rank, True) if rank else float for rank in ranks)
        why = tracer.refuse("a derivative of this custom derivative is needed", _FOR_HIGHER_ORDER)
        request = Request(f"the {self.role}", why, is_pure=True, expected=(expected, TypeError))
        args = self.handle, tangents.shapes_of(self.gives), tracer.scalar(self.may_be_bare), Static(self.role), *given
        primals = list(variation.reals_in(tracer, self.primals))
        with tracer.context.strictly(False):
            items = iteration.all_items(tracer, call_python(tracer, request, Static(function), args, {}, (), primals))
        nodes = (tracer.version(x.cell) if isinstance(x, Array) else node_of(x) for x in items)
        return tangents.filled(tracer, skeleton, nodes)
