"""Assignments between overlapping views with one axis, such as `m[i] = m[:, j]`.

Compiled code reads the whole right side before it writes. NumPy does too, unless the two views run through memory in
the same direction. It then copies element by element, in an order that is safe only if their strides are equal. The
assignment is refused at run time if NumPy would read an element that it has already overwritten.
"""

from __future__ import annotations

from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Cell, Ref, Value, nested
from satgrad.frontend.core.views import Array, Flat, Index
from satgrad.terms.program import Node
from satgrad.terms.types import Buffer

_CAUSE = "the two sides of this assignment overlap, and NumPy would read an element that it has just overwritten"
_REMEDY = "add `.copy()` to the right side"


def _is_in_c_order(tracer: Tracer, cell: Cell) -> bool:
    """Whether the array that Python would have in place of a buffer is known to be laid out as the buffer is."""
    if cell in tracer.context.cells:
        return bool(tracer.context.inputs.leaves[tracer.context.cells.index(cell)].flags.c_contiguous)
    assert isinstance(cell.type, Buffer)
    known = (array for value in tracer.state.contents.values() for array in nested(value) if isinstance(array, Array))
    return cell.type.rank == 1 or any(array.cell is cell and array.is_whole and array.is_dense for array in known)


def _placement(tracer: Tracer, array: Array, buffer: Node) -> tuple[Node, Node]:
    """The address of a view's first element, and the stride of its last axis."""
    build, zeros = tracer.build, [tracer.build.constant(0)] * (len(array.shape) - 1)
    subscripts = (array.locate(build, [*zeros, build.constant(k)]) for k in (0, 1))
    first, second = (build.offset(build.shape(buffer), subscript) for subscript in subscripts)
    return first, build("isub", second, first)


def _have_one_stride(a: Array, b: Array) -> bool:
    """Whether two views are known to step alike through their buffer."""
    steps = [[axis.step if axis.source == len(x.shape) - 1 else None for axis in x.axes] for x in (a, b)]
    return steps[0] == steps[1] and (a.base == b.base or isinstance(a.base, Ref) and isinstance(b.base, Ref))


def refuse_stale_reads(tracer: Tracer, target: Array, source: Value, is_flat: bool) -> None:
    """Check `target[:] = source`. Through `flat`, NumPy always goes from the first element to the last."""
    if not isinstance(source, Array) or isinstance(source, Flat) or len(target.shape) != 1:
        return
    build = tracer.build
    is_shared = {target.cell: build.constant(True), **tracer.state.partners(target.cell)}.get(source.cell)
    if is_shared is None or (_have_one_stride(source, target) and not is_flat):
        return
    buffer, count, is_known = tracer.version(target.cell), target.shape[0], _is_in_c_order(tracer, target.cell)
    is_line = is_known or target.cell.type == Buffer(target.element, 1)  # Its elements lie in order, up or down.
    (to, stride), (origin, step) = _placement(tracer, target, buffer), _placement(tracer, source, buffer)
    is_exposed = build("both", is_shared, build("eq", source.shape[-1], count))
    if not is_flat:
        is_alike = build("eq", build("lt", 0, stride), build("lt", 0, step))
        may_be_alike = is_alike if is_line else build.constant(True)
        is_exposed = build("both", is_exposed, build("both", build("ne", stride, step), may_be_alike))
    if is_exposed is build.constant(False):
        return

    def goes_forwards(sign: int) -> Node:
        """NumPy goes up through memory, unless the source starts below the target and reaches into it."""
        ascends = build("lt", 0, build("imul", stride, sign))
        lowest = build("select", ascends, 0, build("isub", count, 1))
        gap = build("iadd", build("isub", to, origin), build("imul", lowest, build("isub", stride, step)))
        gap = build("imul", gap, sign)
        extent = build("imul", count, build("imax", step, build("isub", 0, step)))
        return build("ne", ascends, build("both", build("lt", 0, gap), build("lt", gap, extent)))

    # Whether NumPy may go forwards, and whether backwards, over the layouts that the buffer may have in Python.
    forwards, backwards = build.constant(True), build.constant(not is_flat)
    if is_line and not is_flat:
        orders = [goes_forwards(1), goes_forwards(1 if is_known else -1)]
        forwards, backwards = build("either", *orders), build("negate", build("both", *orders))

    def check(index: Index) -> None:
        (read_at,) = index
        distance = build("isub", build("iadd", origin, build("imul", read_at, step)), to)
        written_at = build("idiv", distance, stride)
        is_inside = build("both", build("le", 0, written_at), build("lt", written_at, count))
        is_written = build("both", is_inside, build("eq", build("imul", written_at, stride), distance))
        going_up = build("both", forwards, build("lt", written_at, read_at))
        going_down = build("both", backwards, build("lt", read_at, written_at))
        is_earlier = build("either", going_up, going_down)
        tracer.refuse_unless(build("negate", build("both", is_written, is_earlier)), _CAUSE, _REMEDY)

    tracer.for_each([build("select", is_exposed, count, 0)], check)
