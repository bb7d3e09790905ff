"""Finding which entries of a Jacobian can be other than zero, on the path that a point takes.

The differential is compiled again with a set of inputs in place of each tangent: see Note [Tangents as sets]. One run
of that kernel gives the pattern. It is run again only if a shape has changed, or a leaf that steers the path.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It imports `sparse` when that is first used.

from satgrad.driver.pipeline import Pipeline
from satgrad.driver.ties.probing import kernel_of
from satgrad.frontend.boundary.trees import is_real
from satgrad.frontend.core import dtypes
from satgrad.lowering.module import lower
from satgrad.passes.ad.dependence import Dependence, Use
from satgrad.passes.inline import by_leaves, expand_definitions
from satgrad.runtime import unions
from satgrad.runtime.cache import cached_text
from satgrad.runtime.kernel import Kernel
from satgrad.sparse.flat_maps import FlatMap
from satgrad.terms.builder import Builder
from satgrad.terms.program import Function
from satgrad.terms.traverse import live_nodes, prerequisites

_DIGIT_BITS = 24  # A float32 holds integers of this many bits.


class Finding(NamedTuple):
    """A pattern, and the evidence that a later point has it too."""

    pattern: Any
    shapes: list[tuple[int, ...]]  # Of every leaf of the point.
    contents: list[Any]  # Of the leaves that decide the path.
    record: list[Any]  # The unions that were made on it, and the sets of the results.


class Finder:
    """The patterns of one kind of call. `chosen` are the leaves that the Jacobian is taken by."""

    def __init__(self, pipeline: Pipeline, chosen: Sequence[int], point: Sequence[Any]) -> None:
        # Only a matrix's zeros are its structure. A number or a vector is as likely to be zero by chance.
        varying = frozenset(chosen) | {k for k, leaf in enumerate(point) if is_real(leaf) and np.ndim(leaf) < 2}
        self._kernel, self._reads = _compiled(pipeline, varying)
        self.dtype = np.result_type(*(np.result_type(point[k]) for k in chosen if is_real(point[k])))
        self._last: Finding | None = None

    def pattern(self, differential: FlatMap, point: Sequence[Any]) -> Any:
        """A boolean `csr_array`. It is the very same object for as long as the path stays the same."""
        last = self._last
        shapes, contents = list(map(np.shape, point)), [point[leaf] for leaf in self._reads]
        if last and shapes != last.shapes:
            last = None
        if last and _are_same(contents, last.contents) and not differential.has_called_python:
            return last.pattern
        if self._kernel is None:
            height = len(differential.times(np.zeros(differential.width)))
            pattern, record = scipy.sparse.csr_array(np.ones((height, differential.width), bool)), []
        else:
            record = self._record(self._kernel, differential, point, last)
            pattern = last.pattern if last and _are_same(record, last.record) else _spelt_out(differential, record)
        # A record is as large as a tape, so it is kept only where a new point may need it.
        self._last = Finding(pattern, shapes, list(map(np.array, contents)), record if contents else [])
        return pattern

    def _record(self, kernel: Kernel, differential: FlatMap, point: Sequence[Any], last: Finding | None) -> list[Any]:
        width = differential.width
        given = [leaf if dtypes.is_wide(leaf) else dtypes.widened(leaf) for leaf in point]
        given += differential.seeds(np.arange(1.0, width + 1))
        room = len(last.record[0]) * 9 // 8 if last else 16 * width
        with differential.resumed():
            operands, results = unions.recorded(lambda *recorder: kernel([*given, *recorder]), width, room)
        return [operands, *results]


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two lists of arrays are equal bit for bit, so that NaN equals itself and -0.0 differs from 0.0."""

    def bits(leaf: Any) -> Any:
        array = np.asarray(leaf)
        return array.view(f"u{array.itemsize}")

    return all(np.array_equal(bits(x), bits(y)) for x, y in zip(a, b, strict=True))


def _spelt_out(differential: FlatMap, record: Sequence[Any]) -> Any:
    """The pattern that a record of unions describes."""
    (operands, *results), width = record, differential.width

    def digits(shift: int) -> Any:
        """The results are laid out as tangents are, which may narrow them, so they go a few bits at a time."""
        with np.errstate(invalid="ignore"):  # A list's buffer has room that was never written.
            parts = [np.floor(x / 2**shift) % 2**_DIGIT_BITS if is_real(x) else x for x in results]
        return differential.image(parts).astype(np.int64) << shift

    wanted = np.sum([digits(shift) for shift in range(0, (width + len(operands) + 1).bit_length(), _DIGIT_BITS)], 0)
    return pattern_of(*unions.members(operands, width, wanted), width)


def pattern_of(offsets: Any, indices: Any, width: int) -> Any:
    """A boolean `csr_array`, with the 32-bit indices that SciPy's factorisations need if those are enough."""
    dtype = np.int32 if max(len(indices), len(offsets), width) < 2**31 else np.int64
    arrays = np.ones(len(indices), bool), indices.astype(dtype), offsets.astype(dtype)
    pattern = scipy.sparse.csr_array(arrays, (len(offsets) - 1, width))
    pattern.sort_indices()
    return pattern


@functools.lru_cache(256)
def _compiled(pipeline: Pipeline, varying: frozenset[int]) -> tuple[Kernel | None, list[int]]:
    """The kernel that records unions, and the leaves whose contents it reads. None stands for a dense pattern."""
    description = f"dependence {sorted(varying)} {pipeline.description}"
    source = cached_text("kernel", description, functools.partial(_source, pipeline, varying))
    reads = ast.literal_eval(source.partition("\n")[0].removeprefix("# "))
    if reads is None:
        return None, []
    return kernel_of(source, pipeline), reads


def _source(pipeline: Pipeline, varying: frozenset[int]) -> str:
    """A kernel, after a comment that lists the leaves whose contents it reads; only `# None` if tangents steer."""
    pipeline = pipeline.as_written()
    primitives, trace, inputs = pipeline.engine.primitives, pipeline.trace, pipeline.input_names
    whole, count = by_leaves(pipeline.term, primitives), len(pipeline.term.result.args[2].args)
    effect, *results = whole.result.args
    result = Builder(primitives).pack([effect, *results[len(results) - count :]])
    function, routines = Function(whole.name, whole.parameters, result), pipeline.routines(whole)

    seeds = frozenset(range(len(inputs), len(whole.parameters)))
    dependence = Dependence(Use(function, seeds, varying), routines, primitives)
    if dependence.is_steered:
        return "# None\n"

    function = expand_definitions(dependence.function, primitives)
    routines = {callee: expand_definitions(body, primitives) for callee, body in dependence.routines.items()}
    used = (arg for node in live_nodes(function.result) if node.op != "dim" for arg in prerequisites(node))
    reads = {node.place.parameter for node in used if node.op == "parameter"} & set(range(len(inputs)))
    names = [*inputs, *trace.names[trace.input_count :], "union", "record"]
    return f"# {sorted(reads)}\n" + lower(function, names, {}, routines, pipeline.passes, trace.tape_faults)
