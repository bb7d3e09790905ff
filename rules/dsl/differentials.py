"""Making the rules of both modes from the differential of an array operation.

Note [Differentials]. A `d` line gives the change of a result as a linear map of the changes of the operands. Its part
in one operand is that operand's `push` rule. The `pull` rule is the same part read backwards, with each step replaced
by the transpose that its own declaration gives. So this file knows no derivative, but only that sums and scalings of
numbers are linear.

    d solve_lower(a, b) = chain_solve_lower(a, db - tril(da) @ x)

    rule push_solve_lower_b: push(y, 1) => chain_solve_lower(value(a), tangent(b)) if y is solve_lower(a, b)
    rule pull_solve_lower_b: pull(y, 1) => chain_solve_upper(kept(a).T, adjoint(y)) if y is solve_lower(a, b)
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from satgrad.rules.dsl.notation import Notations, expanded
from satgrad.rules.dsl.shaped import Reader, Term, described, is_same, lengths_of
from satgrad.rules.dsl.spans import Expression, Span
from satgrad.rules.dsl.statements import Conclusion, Differential, Linear, OperationStatement, Rule
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.formulas import Applied, Formula, evaluate_formula, variables_of
from satgrad.terms.support import limits
from satgrad.terms.support.errors import suggestion
from satgrad.terms.traverse import reached
from satgrad.terms.types import REAL

_MODES = ("push", "forward"), ("pull", "reverse")
_SUMS = ("add", "add_arrays")
_SOME_RANK = 3  # Stands for `...`. No operation on vectors or matrices alone takes it.
_ADJOINT = "adjoint(y)"  # No variable can have this name.


class _Deferred(Rule):
    """A rule whose two sides are made when they are first read."""

    def __init__(self, name: str, phase: str, line: Differential, operation: str, source: Differentials) -> None:
        vars(self).update(name=name, phase=phase, tier=None, span=line.span, operation=operation)
        vars(self).update(_line=line, _source=source)

    def __getattr__(self, field: str) -> object:
        if field not in ("conclusions", "guard"):
            raise AttributeError(field)
        rules = vars(self)["_source"].made_from(vars(self)["_line"])
        return getattr(rules[self.name], field)


class Differentials:
    def __init__(self, reader: Reader, statements: Mapping[str, OperationStatement], notations: Notations) -> None:
        self.reader, self.statements, self.notations = reader, statements, notations
        self._made: dict[tuple[str, str | None, Span], dict[str, Rule]] = {}

    def deferred(self, line: Differential) -> Iterator[Rule]:
        """The rules of a line that is known to be sound. Making them all would slow every start."""
        call, words = _Call(self.reader, self._declared(line)), re.findall(r"\w+", line.body.span.text)
        for index, name in enumerate(line.parameters):
            for verb, phase in _MODES if call.changes[index] and f"d{name}" in words else ():
                yield _Deferred(f"{verb}_{call.ending(index)}", phase, line, call.operation.name, self)

    def made_from(self, line: Differential) -> Mapping[str, Rule]:
        if (key := (line.operation, line.result, line.span)) not in self._made:
            self._made[key] = {rule.name: rule for rule in self.of_line(line, is_checked=False)}
        return self._made[key]

    def of_line(self, line: Differential, is_checked: bool) -> Iterator[Rule]:
        """With `is_checked`, tangents are fitted to their shapes at run time too, since kernels rely on those."""
        call = _Call(self.reader, self._declared(line))
        variables = call.variables(line.parameters)
        changes = {f"d{name}": change for name, change in zip(line.parameters, call.changes, strict=True) if change}
        whole = self.reader.read(expanded(line.body, self.notations), changes | variables)
        if not is_same(whole.shape, call.result.shape):
            cause = f"this is {described(whole.shape)}, but the result is {described(call.result.shape)}"
            raise line.body.error(cause, "a differential has the shape of its result")
        whole = self._one_at_a_time(whole, call, line.body)
        for index, change in enumerate(call.changes):
            if change and (part := self._part(whole, change, line.body)):
                yield from self._rules(call, index, part, line.body, is_checked, line.span)

    def _declared(self, line: Differential) -> ArrayOperation:
        operations, name = self.reader.operations, line.operation + f".{line.result}" * bool(line.result)
        if name not in operations:
            results = [each.result.name for each in operations.values() if each.stem == line.operation]
            remedy = suggestion(name, operations, "declare it with `operation`")
            if results[1:]:
                remedy = f"name one of its results, as in `d {line.operation}(...).{results[0]} = ...`"
            elif name in self.reader.functions.arities:
                remedy = "a primitive has a line for each partial: write it like `d sin(x) / dx = cos(x)`"
            raise line.span.error(f"`{name}` is not an operation on arrays with one result", remedy)
        names = [parameter.name for parameter in operations[name].parameters]
        if len(names) != len(line.parameters):
            cause = f"`{line.operation}` takes {len(names)} argument(s), not {len(line.parameters)}"
            raise line.span.error(cause, f"write `{line.operation}({', '.join(names)})`")
        return operations[name]

    def of_linear(self, operation: ArrayOperation, is_checked: bool) -> Iterator[Rule]:
        """An operation is its own differential, in the operands for which it has a transpose."""
        call, names = _Call(self.reader, operation), [parameter.name for parameter in operation.parameters]
        for clause in self.statements[operation.stem].linear_in:
            group = [names.index(name.among(names, "parameter")) for name in clause.operands]
            for index, place in zip(group, clause.transposes, strict=False):
                if not (change := call.changes[index]):
                    raise place.error(f"`{names[index]}` is a constant", "remove one of the two clauses")
                operands = [self._zeroed(x, place) if k in group else x for k, x in enumerate(call.operands)]
                operands[index] = change
                part = self.reader.applied(place, operation.name, operands)
                yield from self._rules(call, index, part, place, is_checked, clause.span)

    def _zeroed(self, term: Term, place: Expression) -> Term:
        return self.reader.product(place, self.reader.term(0.0), term)

    def _one_at_a_time(self, whole: Term, call: _Call, place: Expression) -> Term:
        """Write `f(da, db)` as `f(da, 0 * b) + f(0 * a, db)`, wherever f is linear in both together."""
        reader, operands = self.reader, dict(zip(call.changes, call.operands, strict=True))

        @functools.cache
        def unchanged(term: Term) -> Term:
            return operands.get(term) or reader.term(term.op, [*map(unchanged, term.args)], term.shape)

        @functools.cache
        def visit(term: Term) -> Term:
            if not (term.is_change and term.args):
                return term
            args, operation = list(map(visit, term.args)), reader.operations.get(str(term.op))
            moving = [k for k, arg in enumerate(args) if arg.is_change]
            if operation and moving[1:]:
                names = {operation.parameters[k].name for k in moving}
                if any(names == {x.name for x in each.operands} for each in self.statements[operation.stem].linear_in):
                    zeros = [self._zeroed(unchanged(arg), place) if arg.is_change else arg for arg in args]
                    parts = (reader.term(term.op, [*zeros[:k], args[k], *zeros[k + 1 :]], term.shape) for k in moving)
                    return functools.reduce(functools.partial(reader.sum, place), parts)
            return reader.term(term.op, args, term.shape)

        return visit(whole)

    def _part(self, term: Term, change: Term, place: Expression) -> Term | None:
        """What is left of a linear formula if every other differential is zero."""
        part = functools.cache(lambda each: visit(each))

        def visit(term: Term) -> Term | None:
            moving = [index for index, arg in enumerate(term.args) if arg.is_change]
            if not term.is_change:
                remedy = "put one, such as `dx`, in each term; for an operand with no effect, add a `constant` clause"
                raise place.error("a term of this formula has no differential", remedy)
            if not moving:
                return term if term is change else None
            if term.op in _SUMS:
                a, b = map(part, term.args)
                return self.reader.sum(place, a, b) if a and b else a or b
            if moving[1:]:
                cause = f"`{term.op}` is given a differential in more than one operand"
                raise place.error(cause, "write a sum, with one differential in each term")
            inner = part(term.args[moving[0]])
            return inner and self.reader.term(term.op, [inner if x.is_change else x for x in term.args], term.shape)

        return visit(term)

    def _transposed(self, part: Term, adjoint: Term, place: Expression) -> Term:
        """The adjoint of the one differential in a linear formula, given that of its value."""
        height: Callable[[Term], int] = functools.cache(lambda x: 1 + max(map(height, x.args), default=0))
        steps = reached([part], lambda term: [arg for arg in term.args if arg.is_change])
        adjoints, pending = {part: adjoint}, [part]
        while len(pending) > 1 or pending[0].args:
            pending.sort(key=height)
            step = pending.pop()
            for index, arg in enumerate(step.args):
                if arg in steps:
                    share = self._share(step, index, adjoints[step], place)
                    pending += [arg] * (arg not in adjoints)
                    adjoints[arg] = self.reader.sum(place, adjoints[arg], share) if arg in adjoints else share
        return adjoints[pending[0]]

    def _share(self, step: Term, index: int, adjoint: Term, place: Expression) -> Term:
        reader = self.reader
        if step.op in _SUMS:
            return adjoint
        if step.op == "chain":
            return reader.product(place, step.args[1 - index], adjoint)
        operation, formula = self._transpose_of(step, index, place)
        operation = operation.at_ranks([len(arg.shape) for arg in step.args])
        variables = {p.name: arg for p, arg in zip(operation.parameters, step.args, strict=True) if not arg.is_change}
        variables = {name: _as_term(reader, n) for name, n in lengths_of(operation, step.args).items()} | variables
        shapes = (reader.applied(place, name, step.args).shape for name in _siblings(operation))
        given = [reader.term(f"d{x.name}", (), shape, True) for x, shape in zip(operation.results, shapes, strict=True)]
        whole = reader.read(expanded(formula, self.notations), {str(x.op): x for x in given} | variables)
        if not is_same(whole.shape, step.args[index].shape):
            cause = f"this is {described(whole.shape)}, but the operand is {described(step.args[index].shape)}"
            raise formula.error(cause, "a transpose gives the shape of its operand")
        if not (part := self._part(whole, given[operation.index], formula)):
            raise formula.error(f"this does not use `{given[operation.index].op}`", "add that result's term")
        replaced: Callable[[Term], Term] = functools.cache(
            lambda x: (
                x if not x.is_change else reader.term(x.op, [*map(replaced, x.args)], x.shape) if x.args else adjoint
            )
        )
        return replaced(part)

    def _transpose_of(self, step: Term, index: int, place: Expression) -> tuple[ArrayOperation, Expression]:
        operation = self.reader.operations.get(str(step.op))
        if operation is None:
            raise place.error(f"`{step.op}` is not linear in a differential", "multiply the differential by its slope")
        names = [parameter.name for parameter in operation.parameters]

        def serves(clause: Linear) -> bool:
            others = (step.args[names.index(name.name)] for name in clause.operands if name.name != names[index])
            return all(arg.op in ("scaled", "chain") and arg.args[0].op == 0.0 for arg in others)

        for clause in self.statements[operation.stem].linear_in:
            for name, formula in zip(clause.operands, clause.transposes, strict=False):
                if name.name == names[index] and serves(clause):
                    return operation, formula
        remedy = f"if it is linear in that alone, give it the clause `linear in {names[index]} with transpose ...`"
        raise place.error(
            f"`{operation.stem}` has no transpose in `{names[index]}`, which is a differential here", remedy
        )

    def _rules(
        self, call: _Call, index: int, part: Term, place: Expression, is_checked: bool, span: Span
    ) -> Iterator[Rule]:
        adjoint = self.reader.term(_ADJOINT, (), call.result.shape)
        pulled = self._transposed(part, adjoint, place)
        if is_checked and part.shape:
            part = self.reader.applied(place, "fitted", [part, call.result])
        for (verb, phase), term in zip(_MODES, (part, pulled), strict=True):
            writer = _Writer(call, place.span)
            right = writer.text(term, phase == "reverse")
            conclusion = Conclusion(_parsed(f"{verb}(y, {index})", place), "=>", _parsed(right, place))
            guard = _parsed(" and ".join(writer.premises), place)
            yield Rule(f"{verb}_{call.ending(index)}", phase, None, (conclusion,), guard, span, call.operation.name)


class _Call:
    """An operation on its own parameters."""

    def __init__(self, reader: Reader, declared: ArrayOperation) -> None:
        self.reader, self.operation = reader, declared.at_ranks([_SOME_RANK] * len(declared.parameters))
        parameters = self.operation.parameters
        self.operands = [reader.term(p.name, (), p.axes) for p in parameters]
        self.changes = [
            reader.term(f"d {p.name}", (), p.axes, True)
            if p.element is REAL and p.name not in declared.constants
            else None
            for p in parameters
        ]
        pairs = zip(_siblings(declared), self.operation.results, strict=True)
        self.results = [reader.term(name, self.operands, result.axes) for name, result in pairs]
        self.result = self.results[declared.index]

    def variables(self, names: Sequence[str]) -> dict[str, Term]:
        """What a formula may name, if these are its names for the operands."""
        results = dict(zip((result.name for result in self.operation.results), self.results, strict=True))
        lengths = {name: self.reader.term(name) for name in self.operation.sources}
        return lengths | results | dict(zip(names, self.operands, strict=True))

    def ending(self, index: int) -> str:
        """How the names of the rules for one operand end."""
        name = self.operation.name.replace(".", "_")
        return f"{name}_{self.operation.parameters[index].name}" if sum(map(bool, self.changes)) > 1 else name

    def is_by_product(self, term: Term) -> bool:
        """Whether the operation's routine makes it too."""
        made = self.operation.routine.arguments if self.operation.routine else ()
        is_on_operands = all(arg in self.operands for arg in term.args)
        return term in self.results or (
            is_on_operands and Applied(str(term.op), tuple(x.op for x in term.args)) in made
        )


class _Writer:
    """Writes a term as the right side of a rule about the node y, and collects the premises that bind its names."""

    def __init__(self, call: _Call, span: Span) -> None:
        self.call, self.span, self.room = call, span, limits.PRIMITIVE_SIZE.value
        nodes = [f"x{index}" for index in range(len(call.operands))]
        self.premises = {f"y is {_written(call.operation.name, nodes)}": None}

    def text(self, term: Term, is_reverse: bool) -> str:
        call, self.room = self.call, self.room - 1
        if self.room < 0:
            cause = "the rules made from this formula are too large"
            raise limits.PRIMITIVE_SIZE.error(cause, "declare an operation for a part of it", self.span.position)
        seen = "value" if not is_reverse else "kept" if term.shape else "saved"
        if term in call.changes:
            return f"tangent(x{call.changes.index(term)})"
        if term is call.result:
            return f"{seen}(y)"
        if term in call.operands:
            element, node = call.operation.parameters[index := call.operands.index(term)].element, f"{seen}(x{index})"
            return node if element is REAL else f"real({node})"
        if not term.args:
            return f"real({seen}({self._length(term.op)}))" if term.op in call.operation.sources else str(term.op)
        text = _written(str(term.op), [self.text(arg, is_reverse) for arg in term.args])
        if is_reverse and call.is_by_product(term):
            text = f"by_product(y, {self.text(term, False)}, {text})"
        declared = call.reader.operations.get(str(term.op))
        return f"real({text})" if declared and declared.result.element is not REAL else text

    def _length(self, name: str | float) -> str:
        k, last = self.call.operation.sources[str(name)]
        self.premises[f"extent(x{k}, shape{k}_0)"] = None
        for axis in range((last or 0) + 1):
            self.premises[f"shape{k}_{axis} is at(length{k}_{axis}, shape{k}_{axis + 1})"] = None
        return f"length{k}_{last}"


def _siblings(operation: ArrayOperation) -> list[str]:
    """The names of the operations for all its results."""
    return (
        [f"{operation.stem}.{result.name}" for result in operation.results]
        if operation.results[1:]
        else [operation.stem]
    )


def _as_term(reader: Reader, length: Formula) -> Term:
    return evaluate_formula(
        length, {name: reader.term(name) for name in variables_of(length)}, reader.term, reader.term
    )


def _written(op: str, args: Sequence[str]) -> str:
    stem, dot, result = op.partition(".")
    return f"{stem}({', '.join(args)}){dot}{result}"


def _parsed(text: str, place: Expression) -> Expression:
    return Span(place.span.file, text, 0, len(text)).expression()
