"""`sparse_jacobian` and `sparse_hessian`.

Columns that share no row get one colour, and one product of the Jacobian with the sum of their unit vectors gives all
their entries. `patterns.py` finds the pattern at each point, and the colouring is reused while it stays the same.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import scipy  # It imports `sparse` when that is first used.

from satgrad.driver.dispatch import find_linear
from satgrad.driver.options import Keywords, complete, for_function
from satgrad.driver.pickling import Wrapper
from satgrad.driver.pipeline import Pipeline
from satgrad.frontend.boundary.inputs import leaf_count
from satgrad.inspection.inspector import Inspection
from satgrad.sparse.colouring import Colouring, colouring, recover
from satgrad.sparse.flat_maps import FlatMap
from satgrad.sparse.patterns import Finder, pattern_of
from satgrad.terms.support.registry import known_by_name
from satgrad.transformations import grad


class Plan(NamedTuple):
    """How to compute the entries of a pattern that was found."""

    found: Any
    cover: Any  # That pattern, with the one that was given.
    colouring: Colouring
    given: Any  # Which entries of the cover were given, unless all are wanted.


class SparseJacobian(Wrapper):
    """A function's Jacobian as a `csr_array`: a row for each float of its result, a column for each of its argument."""

    def __init__(self, function: Callable[..., Any], argnums: Any, pattern: Any, keywords: dict[str, Any]) -> None:
        if not callable(function):
            raise TypeError(f"sparse_jacobian needs a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function, self._keywords, self._options = function, keywords, complete(keywords)
        self._argnums = tuple(map(operator.index, argnums if isinstance(argnums, tuple | list) else [argnums]))
        if not self._argnums:
            raise TypeError("argnums must name at least one argument")
        self._given = None if pattern is None else _as_pattern(pattern)
        self._finders: dict[Pipeline, Finder] = {}
        self._plan: Plan | None = None

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        differential, plan = self._planned(args, keywords)
        cover, entries = plan.cover, np.empty(plan.cover.nnz)
        maps = [(differential, plan.colouring.by_columns)]
        if plan.colouring.by_rows:
            maps.append((self._linear_map("vjp", args, keywords), plan.colouring.by_rows))
        for linear, sweeps in maps:
            recover(entries, sweeps, linear.times, linear.width)
        if plan.given is not None:
            _require_covered(cover, np.flatnonzero((entries != 0) & ~plan.given))
            cover, entries = self._given, entries[plan.given]
        entries = entries.astype(self._finder(differential, args).dtype, copy=False)
        return scipy.sparse.csr_array((entries, cover.indices.copy(), cover.indptr.copy()), cover.shape)

    def pattern(self, /, *args: Any, **keywords: Any) -> Any:
        """The entries that may be other than zero at any point that takes this one's path, as a boolean `csr_array`."""
        return self._pattern(self._linear_map("linearize", args, keywords), args).copy()

    def colours(self, /, *args: Any, **keywords: Any) -> tuple[int, int]:
        """How many colours the columns have at this point, and the rows. Each costs one sweep."""
        by_columns, by_rows = self._planned(args, keywords)[1].colouring
        return len(by_columns), len(by_rows)

    def inspect(self, /, *args: Any, **keywords: Any) -> Inspection:
        """Compile the sweep of a colour of columns, without running."""
        specialisation, _ = find_linear("linearize", self.function, args, self._options, **self._settings(keywords))
        return Inspection(specialisation.pipeline)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuilt_from(self._argnums, self._given, self._keywords)

    def __repr__(self) -> str:
        return f"<satgrad.sparse_jacobian of {self.function!r}>"

    def _linear_map(self, kind: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> FlatMap:
        return FlatMap(kind, self.function, args, self._options, **self._settings(keywords))

    def _settings(self, keywords: dict[str, Any]) -> dict[str, Any]:
        return {"wrt": self._argnums, "keywords": keywords}

    def _pattern(self, differential: FlatMap, args: tuple[Any, ...]) -> Any:
        """The pattern at a point. At a tie it includes those of the paths on each side of it."""
        found = self._finder(differential, args).pattern(differential, differential.point)
        if (tie := differential.tie) and tie.around:
            for settings in tie.around.sides():
                finder = self._finder(differential, args, tie.probes.pipeline)
                found = found + finder.pattern(differential, [*tie.point, *settings])
        return found

    def _finder(self, differential: FlatMap, args: tuple[Any, ...], probe: Pipeline | None = None) -> Finder:
        key = probe or differential.specialisation.pipeline
        if key not in self._finders:
            for rank, position in enumerate(self._argnums):
                if not differential.has_tangent(rank):
                    raise TypeError(f"argument {position} has no derivative; pass a float or an array of floats")
            self._finders[key] = Finder(key, self._chosen_leaves(args, differential), differential.point)
        return self._finders[key]

    def _chosen_leaves(self, args: tuple[Any, ...], differential: FlatMap) -> Sequence[int]:
        """Where the arguments at `argnums` stand among a point's leaves. One given by name could be anywhere."""
        if max(self._argnums, default=0) >= len(args):
            return range(len(differential.point))
        ends = itertools.accumulate(map(leaf_count, args), initial=differential.first_argument)
        spans = list(itertools.pairwise(ends))
        return [leaf for position in self._argnums for leaf in range(*spans[position])]

    def _planned(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[FlatMap, Plan]:
        differential = self._linear_map("linearize", args, keywords)
        found, plan = self._pattern(differential, args), self._plan
        if plan is None or plan.found is not found:
            cover, given = (found, None) if self._given is None else _merged(found, self._given)
            # A pullback runs the function again, which would repeat its prints, its draws and its writes.
            trace = differential.specialisation.trace
            use_rows = not (trace.has_effects or trace.has_writes)
            is_known = plan and _are_equal(cover, plan.cover) and (use_rows or not plan.colouring.by_rows)
            colours = plan.colouring if plan and is_known else colouring(cover, use_rows)
            plan = self._plan = Plan(found, cover, colours, given)
        return differential, plan


def _as_pattern(pattern: Any) -> Any:
    """The entries that a sparse array stores, even zeros, or those of a dense one that are not zero."""
    if not scipy.sparse.issparse(pattern):
        pattern = np.asarray(pattern)
        if pattern.dtype.kind not in "biuf":
            raise TypeError("pattern must be a scipy.sparse array, or a matrix of truth values or numbers")
    if pattern.ndim != 2:
        raise ValueError(f"pattern must be a matrix, but it has shape {pattern.shape}")
    stored = scipy.sparse.coo_array(pattern if scipy.sparse.issparse(pattern) else pattern != 0).tocsr()
    return pattern_of(stored.indptr, stored.indices, stored.shape[1])


def _are_equal(a: Any, b: Any) -> bool:
    return a.shape == b.shape and np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def _merged(found: Any, given: Any) -> tuple[Any, Any]:
    """Both patterns' entries; and which of them were given, unless all were."""
    if found.shape != given.shape:
        raise ValueError(f"the pattern has shape {given.shape}, but the derivative has shape {found.shape}")
    both = found.astype(np.int8) + 2 * given.astype(np.int8)
    return (given, None) if both.nnz == given.nnz else (both, both.data >= 2)


def _require_covered(cover: Any, missed: Any) -> None:
    if len(missed):
        row, column = np.searchsorted(cover.indptr, missed[0], "right") - 1, cover.indices[missed[0]]
        others = f", and {len(missed) - 1} more" * (len(missed) > 1)
        cause = f"the pattern misses the entry at row {row}, column {column}{others}, which is not zero at this point"
        raise ValueError(f"{cause}; add this point's `.pattern(...)` to it, or leave `pattern=` out")


@known_by_name
def sparse_jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, pattern: Any = None, **options: Unpack[Keywords]
) -> SparseJacobian:
    """The Jacobian of `f` by the arguments at `argnums`, as a `scipy.sparse.csr_array`.

    It stores the entries of `pattern`, if that is given. Otherwise the pattern is found, and is found
    again whenever a point takes another path through `f`.
    """
    return SparseJacobian(f, argnums, pattern, for_function(f, options))


@known_by_name
def sparse_hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, pattern: Any = None, **options: Unpack[Keywords]
) -> SparseJacobian:
    """The Hessian of `f`, which returns one number: the `sparse_jacobian` of its gradient."""
    return sparse_jacobian(grad(f, argnums, **options), argnums, pattern=pattern)
