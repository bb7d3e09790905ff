"""The entry to the front end: tracing a whole call, from Python objects to a `Function` over their numbers and
arrays.

The resulting `Trace` also tells the driver how to rebuild the result, which inputs are written, and which globals to
read again at each call. A trace starts from the cheapest assumptions, and is repeated whenever one of them proves
wrong.

Note [Unread lists]. A list's length is part of a signature, so a history that grows at each call would need a new
kernel each time. A list that the program only appends to is therefore described as empty, and is extended afterwards.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from satgrad.frontend import calls
from satgrad.frontend.arrays import growth
from satgrad.frontend.boundary import environment, repeats
from satgrad.frontend.boundary.inputs import Inputs, Signature, TracedInputs
from satgrad.frontend.boundary.outputs import Maker, Outputs
from satgrad.frontend.core import stand_ins
from satgrad.frontend.core.context import Assumptions, Context, Dtypes, Global, Lessons, Rerun, Retrace
from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.heap import EFFECTS, FLOWS
from satgrad.frontend.core.known import FixInputs
from satgrad.frontend.core.merging import Unsettled
from satgrad.frontend.core.streams import counts_calls
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    HELD_COPY,
    NONE,
    Arrival,
    Cell,
    Ref,
    Scalar,
    Union,
    Value,
    leaves,
    nested,
    tuple_of,
)
from satgrad.frontend.datamodel import containers, objects
from satgrad.frontend.externs import escapes
from satgrad.frontend.externs.session import Desk
from satgrad.frontend.externs.sites import Role
from satgrad.frontend.libraries import numpy_creation
from satgrad.frontend.python import handlers
from satgrad.frontend.python.recursion import DEPTH
from satgrad.frontend.python.signatures import Key, definition_position, name_of, parameters_of
from satgrad.frontend.transforms import tangents, transforms
from satgrad.frontend.transforms.linearisation import Linearisation, seed_types
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support.errors import (
    CompileError,
    Fault,
    LimitError,
    Position,
    TapeFaults,
    UnsupportedError,
    out_of_tape,
)
from satgrad.terms.support.internal_errors import contained
from satgrad.terms.support.registry import REGISTRY
from satgrad.terms.trees import Ask
from satgrad.terms.types import Buffer


@dataclass
class Trace:
    """A function whose result is (effect, leaves), or with a linear map (effect, leaves, the map's leaves)."""

    function: Function
    names: list[str]  # Of its parameters: the inputs' leaves, and then the linear map's.
    faults: list[Fault]
    tape_faults: TapeFaults
    globals: list[Global]
    fixed: list[int]  # The leaves whose values were compiled in.
    touched: list[int]  # The arrays that the program writes, whether or not the caller is to see that.
    written: dict[int, int]  # Those that the caller is to see, each with its place among the results.
    touched_containers: list[int]
    refills: dict[int, Maker]
    has_writes: bool  # Whether the caller is to see any write, even only on a path that raises.
    minds_identity: bool  # Whether it can tell one container that arrives twice from two.
    repeats: repeats.Repeats | None  # Those that it was traced for, unless it takes all its inputs to be distinct.
    unread: frozenset[int]  # See Note [Unread lists].
    make_result: Maker
    gives_inputs: bool  # Whether that needs the call's inputs,
    gives_containers: bool  # and not only their leaves.
    view_lengths: list[int]  # Their places among the results.
    make_image: Maker | None  # The result of the linear map.
    position: Position | None
    input_count: int
    single_inputs: list[int]  # The float32 arrays that the kernel takes as they are. See Note [Single precision].
    single_results: list[int]  # The places of those that it may give.
    units: list[tuple[int, int]]  # The leaves' axes that had a length of 1 in the traced call.
    desk: Desk | None  # What its externs call.
    lessons: Lessons
    awaits_lessons: bool
    read_containers: list[int]  # Those whose contents the kernel may depend on.
    has_squeezed_result: bool  # Whether a rank in the result may vary. See Note [Squeezed results].

    @property
    def result_count(self) -> int:
        return len(self.function.result.args[1].args)

    @property
    def has_effects(self) -> bool:
        """Whether it has Python do something that must be done once."""
        return self.desk is not None and any(site.is_journaled for site in self.desk.sites)

    @functools.cached_property
    def needs_session(self) -> bool:
        return self.desk is not None and any(site.request.role is not Role.OPAQUE for site in self.desk.sites)

    def suits_repeats(self, inputs: Inputs) -> bool:
        """Whether the arrays and objects that arrive twice are as they were traced, as far as that matters."""
        do_matter = repeats.do_matter(inputs, self.touched, self.minds_identity, self.position)
        return not do_matter if self.repeats is None else repeats.repeats_in(inputs) == self.repeats


class _Interpreter(Tracer):
    """The tracer, with the operations that it leaves to the higher modules."""

    call = calls.call
    lookup = environment.lookup
    array_from = numpy_creation.array_from
    reconcile_lists = growth.reconcile

    def ambient(self, cell: Cell) -> Node:
        """The outermost function's parameters are the leaves of the inputs."""
        if self.caller:
            return super().ambient(cell)
        if cell in (EFFECTS, DEPTH, FLOWS):
            return self.build.constant(None if cell is EFFECTS else 0)
        if cell not in self.ambients:
            assert cell.type
            self.ambients[cell] = self.build.parameter(Place(self.context.cells.index(cell)), cell.type)
        return self.ambients[cell]


def trace(
    call: tuple[Any, tuple[Any, ...], dict[str, Any]],
    primitives: Primitives,
    options: Mapping[str, Any],
    ask: Ask,
    linear: str | None = None,
    is_rerun: bool = False,
    read_only_arrays: Sequence[Any] = (),
    hides_unread: bool = False,
    squeezes: bool = True,
    lessons: Lessons | None = None,
) -> Trace:
    """Trace (function, args, keywords). `linear` may name a transformation whose linear map is wanted too.

    With `is_rerun`, the call is known to fail. The trace then makes the writes that come before the failure, and its
    result says whether it met one. A write into one of `read_only_arrays` is a failure too.
    """
    lessons = lessons or Lessons()
    assumed = lessons.assumed.carried_over(squeezes) if lessons.assumed else Assumptions(squeezes=squeezes)
    assumed.left_inputs |= lessons.left_inputs
    merged: Trace | None = None  # See Note [Dtypes that depend on the path].
    refusal: UnsupportedError | None = None
    while True:
        inputs = TracedInputs(assumed.unread, assumed.left_inputs)
        signatures = inputs.describe_call(*call)
        rerun = Rerun(read_only_arrays) if is_rerun else None
        context = Context(Builder(primitives), options, ask, assumed, inputs, rerun, lessons)
        observed = context.observed
        environment.make_cells(context)
        with contained(functools.partial(getattr, context.build, "position"), functools.partial(_subject, call)):
            try:
                with _ending_with(refusal, observed.refusals):
                    traced = _trace(context, signatures, linear, hides_unread and not assumed.merges_repeats)
                lessons.assumed = assumed if traced.desk else None
                if traced.suits_repeats(inputs):
                    if assumed.dtypes is Dtypes.MERGED and observed.merges_dtypes:
                        merged, assumed.dtypes = traced, Dtypes.SPLIT
                        continue
                    return merged if merged and assumed.dtypes is Dtypes.SPLIT and not observed.tells_dtypes else traced
                assumed.merges_repeats, assumed.unread, assumed.fixed = True, frozenset(), set()
            except Retrace:
                assumed.fixed.clear()  # The globals' leaves have moved.
            except FixInputs as request:
                assumed.fixed |= request.leaves
            except CompileError as error:
                if refusal:
                    raise
                if merged and assumed.dtypes is Dtypes.SPLIT and not observed.tells_dtypes:
                    return merged
                if changed := _other_assumptions(context, error):
                    assumed = changed
                elif isinstance(error, UnsupportedError) and not is_rerun:
                    refusal, assumed.collects = error, True
                else:
                    raise
            except Unsettled:
                raise LimitError("the structure of this value grows without end", "keep it in an array") from None


def _other_assumptions(context: Context, error: CompileError) -> Assumptions | None:
    """Those under which to trace again after a refusal, if any are left to try."""
    assumed, observed, key = context.assumed, context.observed, (error.position, error.cause)
    if key in assumed.despite:
        return None
    if not context.has_other_assumptions(error):
        if key not in assumed.doubted:
            return None
        assumed.despite.add(key)  # It came back under all of them, so they are given up.
        return assumed.doubted[key]
    assumed.doubted.setdefault(key, assumed)
    if error.cause == HELD_COPY[0] and not assumed.holds_views:
        return replace(assumed, holds_views=True)
    if assumed.dtypes is Dtypes.SPLIT:
        return replace(assumed, dtypes=Dtypes.CHECKED)
    if observed.has_squeezed and not (isinstance(error, UnsupportedError) and observed.has_float_power):
        return replace(assumed, squeezes=False, has_whole_powers=False)  # See Note [Squeezed results].
    return replace(assumed, has_whole_powers=True) if isinstance(error, UnsupportedError) else None


@contextlib.contextmanager
def _ending_with(refusal: UnsupportedError | None, others: Sequence[UnsupportedError]) -> Iterator[None]:
    """Around a trace that only looks for a function's further refusals, if it has had one. Nothing else counts."""
    try:
        yield
    except (Retrace, FixInputs):
        raise
    except Exception:
        if not refusal:
            raise
    if refusal:
        raise refusal.together_with(others) from None


def _subject(call: tuple[Any, tuple[Any, ...], dict[str, Any]]) -> str:
    function, args, keywords = call
    given = (*args, *keywords.values())
    kinds = (f"{x.dtype}[{', '.join(':' * x.ndim)}]" if isinstance(x, np.ndarray) else type(x).__name__ for x in given)
    return f"{function!r} for ({', '.join(kinds)})"


def _name_inputs(tracer: Tracer, arguments: Mapping[str, Value]) -> None:
    cells = {node: cell for cell, node in tracer.ambients.items()}
    for name, argument in arguments.items():
        held = [tracer.state.contents[cell] for cell in tracer.state.reachable([argument]) if cell.type is None]
        for leaf in (leaf for value in (argument, *held) for leaf in leaves(value)):
            cell = leaf.cell if isinstance(leaf, Ref) else cells.get(leaf.node) if isinstance(leaf, Scalar) else None
            if cell and cell.ambient:
                cell.name = tracer.ambient(cell).name = cell.name or name


def _trace(context: Context, signatures: Sequence[Signature], linear: str | None, hides_unread: bool) -> Trace:
    """One attempt at a trace, under the context's assumptions."""
    tracer, build = _Interpreter(context), context.build
    numbers, given = iter(range(len(context.cells))), list[Cell]()
    names, *parts = signatures
    function = environment.realise(tracer, parts[0], numbers, given)
    values = [environment.realise(tracer, part, numbers, given) for part in parts[1:]]
    args = values[: len(values) - len(names)]
    keywords = dict(zip(names, values[len(values) - len(names) :], strict=True))
    _name_inputs(tracer, {p.name: arg for p, arg in zip(parameters_of(function), args, strict=False)} | keywords)
    position = build.position = next(filter(None, map(definition_position, (function, *args[:1]))), None)

    environment.realise_shared(tracer, given)
    tracer.lookup(REGISTRY, "version")
    before = dict(tracer.state.contents)
    late: list[Node] = []
    result: Value = NONE
    mapped: Value | None = None
    changed: list[int] = []
    with contextlib.suppress(Unreachable):
        if context.rerun:
            run = _linearised if linear else lambda *_: tracer.call(function, *args, **keywords)
            result = handlers.fails(tracer, lambda: run(tracer, function, args, keywords))
            linear = None
        elif linear:
            result, mapped = _with_linear_map(tracer, function, args, keywords, linear, late)
        else:
            result = tracer.call(function, *args, **keywords).settled(tracer)
        after = tracer.state.contents
        changed = [k for k, cell in enumerate(given) if cell in tracer.changed and after[cell] is not before[cell]]
    for cls in (objects.class_of(before[given[index]]) for index in changed):
        if stand_ins.container_for(cls) and (entry := stand_ins.defined_in(cls.__module__)):
            cause = f"the function changes the {entry.library} data that it is given"
            raise tracer.refuse(cause, "write `a = a + b`, not `a += b`")
    idle = (cell.origin for cell in given if cell not in tracer.inspected and cell not in tracer.written)
    escapes.leave_inputs(tracer, (x.obj for x in idle if x in context.observed.sent and isinstance(x, Arrival)))
    if hides_unread:
        _hide_unread(context, [k for k in changed if given[k] not in tracer.inspected])
    touched_containers = [index for index, cell in enumerate(given) if cell in tracer.written]
    merged = repeats.repeats_in(context.inputs) if context.assumed.merges_repeats else None
    if merged and any(k >= len(given) and first in changed for k, first in merged.containers.items()):
        context.share_globals()
        raise tracer.refuse("the function changes an object that it also reaches through a class", "pass a copy")

    outputs = Outputs(tracer, given, [result, *(tracer.state.contents[given[index]] for index in changed)])
    make_result = outputs.maker(result)
    gives_inputs, gives_containers = outputs.gives_inputs, outputs.gives_containers
    refills = {index: outputs.refill(given[index], before, index in context.assumed.unread) for index in changed}
    image = Outputs(tracer, given)
    make_image = None if mapped is None else image.maker(mapped)
    written: dict[int, int] = {}
    touched = [k for k, cell in enumerate(context.cells) if cell in tracer.written and isinstance(cell.type, Buffer)]
    for index in touched:
        if tracer.version(cell := context.cells[index]) is not tracer.ambient(cell):
            written[index] = outputs.add(tracer.version(cell))

    results = [tracer.version(EFFECTS), build.pack(outputs.nodes), *([build.pack(image.nodes)] if linear else [])]
    types = (*(cell.type for cell in context.cells if cell.type), *(node.type for node in late))
    tape_faults = {loop: context.fault_number(out_of_tape(loop)) for loop in (None, *context.loops)}
    visible = [x for x, leaf in zip(context.cells, context.inputs.leaves, strict=True) if not counts_calls(leaf)]
    return Trace(
        function=Function(name_of(function), types, build.pack(results)),
        names=[*(cell.name or "argument" for cell in context.cells), *("seed" for _ in late)],
        faults=list(context.faults),
        tape_faults=tape_faults,
        globals=list(context.globals.values()),
        fixed=sorted(tracer.assumed.fixed),
        touched=touched,
        written=written,
        touched_containers=touched_containers,
        refills=refills,
        has_writes=any(cell in tracer.changed for cell in (*visible, *given)),
        minds_identity=bool(touched_containers or tracer.changed.intersection(given)) or tracer.observed.tests_identity,
        repeats=merged,
        unread=context.assumed.unread | context.inputs.left_places,
        make_result=make_result,
        gives_inputs=gives_inputs,
        gives_containers=gives_containers,
        view_lengths=outputs.lengths,
        make_image=make_image,
        position=position,
        input_count=len(context.cells),
        single_inputs=[k for k, x in enumerate(context.inputs.leaves) if _is_single_array(x) and k not in written],
        single_results=outputs.singles,
        units=[(k, axis) for k, x in enumerate(context.inputs.leaves) for axis, n in enumerate(np.shape(x)) if n == 1],
        desk=cast(Desk | None, context.desk),
        lessons=context.lessons,
        awaits_lessons=context.observed.awaits_lessons,
        read_containers=[
            k
            for k in range(len(context.inputs.containers))
            if k not in context.inputs.handle_places and (k >= len(given) or given[k] in tracer.inspected)
        ],
        has_squeezed_result=tracer.observed.has_squeezed and any(isinstance(part, Union) for part in nested(result)),
    )


def _is_single_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype == np.float32


def _hide_unread(context: Context, places: Sequence[int]) -> None:
    """See Note [Unread lists]. Hiding a list's items moves the containers after it, so that takes another trace."""
    for place in places:
        items = context.inputs.containers[place]
        if isinstance(items, list) and place not in context.assumed.unread:
            context.assumed.unread |= {place}
            if items:
                raise Retrace


def _linearised(tracer: Tracer, function: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Linearisation:
    settings = {name: transforms.plain(tracer, keywords[name]) for name in ("writes", "wrt")}
    arguments: dict[Key, Value] = dict(enumerate(args)) | containers.entries(tracer, keywords["keywords"])
    return transforms.linearise(tracer, function, arguments, **settings)


def _with_linear_map(
    tracer: Tracer, function: Value, args: Sequence[Value], keywords: Mapping[str, Value], kind: str, late: list[Node]
) -> tuple[Value, Value]:
    """The value with the shapes that its linear map takes; and that map's image of some further parameters."""
    reverse, linear = kind != "linearize", _linearised(tracer, function, args, keywords)
    for type in seed_types(linear.callee(reverse), of_result=reverse):
        late.append(tracer.build.parameter(Place(len(tracer.context.cells) + len(late)), type))
    # In forward mode a call gives value and tangent at once, so the value needs a call of its own.
    early = None if reverse else linear.value()
    value, derivatives = linear.derivative(reverse, late, kind == "linear_transpose", makes_writes=reverse)
    value = early or value
    takes, gives = [tangents.skeleton(tracer, value), linear.inputs][:: 1 if reverse else -1]
    if any(isinstance(part, Union) for part in nested(tuple_of([takes, gives]))):
        cause = "the structure of the result depends on the path taken"
        raise tracer.refuse(cause, "return one structure on every path")
    return tuple_of([value, tangents.shapes_of(takes)]), tangents.filled(tracer, gives, iter(derivatives))
