"""The variables of one activation of a function: its locals, what it captures, and how it reads globals.

Each local variable is a cell of the tracer's heap, so branches and loops merge variables as they do anything else.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from satgrad.frontend.arrays import zero_rank
from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.library import is_prelude, prelude_function
from satgrad.frontend.core.provenance import is_library_constant
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import UNBOUND, Cell, OneShot, Ref, Scalar, Union, Value, node_of, options_of
from satgrad.frontend.core.views import Array, Flat
from satgrad.frontend.datamodel import objects, outer_variables
from satgrad.frontend.source import copies
from satgrad.frontend.source.definitions import Definition


class Frame:
    def __init__(
        self,
        tracer: Tracer,
        definition: Definition,
        captured: Sequence[str],
        names: Sequence[str],
        values: Sequence[Value],
    ) -> None:
        """`values` are those of the captured variables, and then those of the parameters with these `names`."""
        captures = dict(zip(captured, values, strict=False))
        self.tracer, self.definition = tracer, definition
        self.tries = 0  # How many `try` statements of this function are open,
        self.finals = 0  # and how many of those are open only for their `finally`.
        self.is_prelude = is_prelude(definition.namespace)
        self.cells = {name: tracer.new_cell(UNBOUND, name) for name in definition.locals}
        # A capture is a variable of a function being traced, or else the value that it had at the call.
        self.cells |= {name: x.cell if isinstance(x, Ref) else tracer.new_cell(x, name) for name, x in captures.items()}
        self.fixed = {name for name, value in captures.items() if not isinstance(value, Ref)}
        for name, value in zip(names, values[len(captured) :], strict=True):
            tracer.state.contents[self.cells[name]] = self._named(self._kept(name, value), name)

    @contextlib.contextmanager
    def at(self, tree: ast.expr | ast.stmt | ast.pattern) -> Iterator[None]:
        """Attribute what is traced meanwhile to a line. The prelude's lines count as their caller's."""
        build = self.tracer.build
        outer, was_in_prelude, definition = build.position, self.tracer.is_in_prelude, self.tracer.definition
        self.tracer.is_in_prelude = self.is_prelude
        if not self.is_prelude:
            build.position, self.tracer.definition = self.definition.position(tree), self.definition
        try:
            yield
        except Thrown:
            build.position = outer
            raise
        finally:
            self.tracer.is_in_prelude, self.tracer.definition = was_in_prelude, definition
        build.position = outer

    def mangled(self, name: str) -> str:
        is_private = self.definition.owner and name.startswith("__") and not name.endswith("__")
        return f"_{(self.definition.owner or '').lstrip('_')}{name}" if is_private else name

    def read(self, name: str) -> Value:
        tracer = self.tracer
        if name not in self.cells:
            return self._global(name)
        value = tracer.state.contents[self.cells[name]]
        if name in self.fixed and outer_variables.is_variable(value):
            value = outer_variables.held(tracer, value)
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        if value == UNBOUND:
            raise tracer.throw(UnboundLocalError, message)
        if isinstance(value, Union) and UNBOUND in value.parts:
            (unset,) = (flag for flag, option in value.alternatives if option == UNBOUND)
            tracer.require(tracer.build("negate", node_of(unset)), UnboundLocalError, message)
            value = Union.of(pair for pair in value.alternatives if pair[1] != UNBOUND)
        return zero_rank.fetched(tracer, value)

    def _global(self, name: str) -> Value:
        """The prelude's globals never change, so only its arrays need be inputs of the kernel."""
        tracer, namespace = self.tracer, self.definition.namespace
        if is_library_constant(namespace, name):
            return objects.constant(tracer, namespace[name])
        if not self.is_prelude or isinstance(namespace.get(name), np.ndarray):
            return objects.unless_unbound(tracer, tracer.lookup(namespace, name), lambda: self._built_in(name))
        if name in namespace:
            is_own = getattr(obj := namespace[name], "__globals__", None) is namespace
            return prelude_function(obj) if is_own else objects.constant(tracer, obj)
        return self._built_in(name)

    def _built_in(self, name: str) -> Value:
        tracer = self.tracer
        if not hasattr(builtins, name):
            raise tracer.throw(NameError, f"name '{name}' is not defined")
        return objects.constant(tracer, getattr(builtins, name))

    def write(self, name: str, value: Value) -> None:
        tracer = self.tracer
        if name not in self.cells or name in self.fixed:
            self._write_outside(name, objects.storable(tracer, value.settled(tracer)))
            return
        value = self._kept(name, value.settled(tracer))
        # After a fault, only a handler of this function or a closure could still read the variable.
        is_shared = name in self.definition.shared or name not in self.definition.locals
        is_seen, value = self.tries or is_shared, value if is_shared else zero_rank.kept(value)
        (flow.assign if is_seen else flow.overwrite)(tracer, self.cells[name], self._named(value, name))

    def _write_outside(self, name: str, value: Value) -> None:
        """Assign a global, or a variable of a closure that Python made. See Note [Outer variables]."""
        tracer, definition = self.tracer, self.definition
        if copies.CAPTURED not in definition.namespace:
            if name not in self.cells:
                outer_variables.assign(tracer, definition.namespace, name, value)
                return
            if outer_variables.is_variable(variable := tracer.state.contents[self.cells[name]]):
                outer_variables.store(tracer, variable, value)
                return
            outer_variables.watch(tracer, definition, definition.outermost, name)
        cause = f"`{name}` is assigned, in a function that is a copy of another"
        raise tracer.refuse(cause, "return the new value instead")

    def _kept(self, name: str, value: Value) -> Value:
        """The value to store in a variable. An iterator that may be read twice must remember its position."""
        options = () if self.is_prelude else options_of(value)
        if not any(isinstance(option, OneShot | Flat) for option in options) or self.definition.is_read_once(name):
            return value
        if (stored := objects.resumable(self.tracer, value)) is None:
            cause = f"this iterator is kept in a variable, `{name}`"
            raise self.tracer.refuse(cause, "use it directly and only once, or wrap it in `list(...)`")
        return stored

    def _named(self, value: Value, name: str) -> Value:
        """Give a value's terms the variable's name, so that the generated code is readable."""
        if isinstance(value, Scalar) and not value.node.is_constant:
            value.node.name = value.node.name or name
        elif isinstance(value, Array) and value.is_whole and value.cell.stamp >= 0 and not value.cell.name:
            value.cell.name = name
            _name_versions(self.tracer, value.cell)
        elif isinstance(value, Array) and (given := self.tracer.top.versions.get(value.cell)):
            given.name = given.name or (name if given.op == "parameter" else None)
        return value


def _name_versions(tracer: Tracer, cell: Cell) -> None:
    version = tracer.version(cell)
    while version.op in ("out", "carry", "store"):
        version = version.args[0] if version.op == "store" else version.slot.initial
    version.name = version.name or cell.name
