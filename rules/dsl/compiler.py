"""Compiling statements of the rule language to the text of egglog commands.

An operation's name is data, so that one rule can speak of every operation: `a + b` is `(Op2 "add" a b)` as a term, and
the definition of a program's node y is the fact `(Def2 y "add" a b)`. Declared names become egglog's constructors,
relations and functions. For example:

    rule times_one [exact]: x * 1 => x

    (rule ((= root0 (Op2 "mul" v0 (Number 1.0)))) ((union root0 v0)) :ruleset builtin_exact :name "times_one")

A guard such as `x >= 0` becomes a query of the analyses in `ranges.rules`.
"""

from __future__ import annotations

import ast
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence

from satgrad.rules.dsl.formulas import NAMED_NUMBERS, Functions, literal, operation
from satgrad.rules.dsl.guards import alternatives, check_cases
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import ON_TERMS, Conclusion, Declaration, Partial, Rule
from satgrad.terms.formulas import Applied, Formula, evaluate_formula
from satgrad.terms.operations import CORE
from satgrad.terms.support.errors import suggestion

_WHOLE_NUMBERS = ("Node", "Region", "Type", "Count")
BASE_SORTS = {**dict.fromkeys(_WHOLE_NUMBERS, "i64"), "Number": "f64", "Op": "String", "Term": "Term"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "neg": "neg", "abs": "abs"}
_ARITHMETIC |= {"maximum": "max", "minimum": "min"}
_RELATIONS = {"lt": "<", "le": "<=", "eq": "=", "ne": "!="}
# A subscript or a shape is one operand: the list `at(i, at(j, end))`.
STRUCTURE = {
    **{name: core.arity + core.variadic for name, core in CORE.items()},
    **{"at": 2, "end": 0, "ascending": 1, "descending": 1, "provided": 1},
}


def symbol(name: str) -> str:
    """egglog's name for a declared name. It is capitalised, so that it cannot collide with one of egglog's own."""
    return name[0].upper() + name[1:]


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def is_plain(number: float) -> bool:
    """Whether a number can be one of egglog's floats. -0.0, the infinities and NaN are kept by name instead."""
    return math.isfinite(number) and (number != 0 or math.copysign(1, number) > 0)


def _number(number: float) -> str:
    return f"(Number {number!r})" if is_plain(number) else f'(Op0 "{number!r}")'


def _op(name: str, args: Sequence[str]) -> str:
    return f"(Op{len(args)} {' '.join([name, *args])})"


def ground_term(formula: Formula) -> str:
    """A formula as an egglog term, in which each variable is an operation with no operands."""
    if isinstance(formula, Applied):
        return _op(quote(formula.op), [ground_term(arg) for arg in formula.args])
    return _op(quote(formula), []) if isinstance(formula, str) else _number(formula)


class Compiler:
    def __init__(self, declarations: Mapping[str, Declaration], functions: Functions) -> None:
        self.declarations, self.functions = declarations, functions
        self.widest = max([*STRUCTURE.values(), *functions.all_arities.values()])
        self.sorts = BASE_SORTS | {d.name: d.name for d in declarations.values() if d.kind == "sort"}

    def schema(self) -> Iterator[str]:
        """The declarations that egglog needs before any rule or fact."""
        yield "(sort Term)"
        yield "(constructor Number (f64) Term)"
        for arity in range(self.widest + 1):
            yield f"(constructor Op{arity} (String{' Term' * arity}) Term)"
            yield f"(relation Def{arity} (i64 String{' i64' * arity}))"
        yield from map(self.declaration, sorted(self.declarations.values(), key=lambda d: d.kind != "sort"))

    def declaration(self, declared: Declaration) -> str:
        for sort in filter(None, (*declared.operands, declared.result)):
            if sort not in self.sorts:
                raise declared.span.error(f"unknown sort `{sort}`", suggestion(sort, self.sorts, "declare it"))
        name, operands = symbol(declared.name), " ".join(self.sorts[sort] for sort in declared.operands)
        match declared.kind, declared.result, declared.merge:
            case "sort", None, None:
                return f"(sort {declared.name})"
            case "relation", None, None:
                return f"(relation {name} ({operands}))"
            case "bound", "Number", str(merge):
                return f"(function {name} ({operands}) f64 :merge ({merge} old new))"
            case "constructor" | "marker", str(result), None if self.sorts[result] == result:
                return f"(constructor {name} ({operands}) {result})"
        raise declared.span.error(f"this {declared.kind} has the wrong kind of result", "see the built-in ones")

    def partial(self, partial: Partial, name: str) -> str:
        """A `d` line, as a rule for `slope`. Where it repeats the primitive's own call, it reuses the node's value."""
        operands = {parameter: f"x{index}" for index, parameter in enumerate(partial.parameters)}
        seen = {parameter: f"(Seen sweep {x})" for parameter, x in operands.items()}

        def term(op: str, args: list[str]) -> str:
            return "(Seen sweep y)" if (op, args) == (partial.primitive, [*seen.values()]) else _op(quote(op), args)

        definition = f"(Def{len(operands)} y {quote(partial.primitive)} {' '.join(operands.values())})"
        premises = f"(= s (Slope sweep y {partial.index})) {definition}"
        slope = evaluate_formula(self.functions.slope(partial), seen, term, _number)
        return f"(rule ({premises}) ((union s {slope})) :ruleset derivatives :name {quote(name)})"

    def rule(self, rule: Rule, ruleset: str) -> Iterator[str]:
        """One egglog rule for each arity that `*xs` may stand for, and each way that the guard may hold."""
        trees = [c.left.tree for c in rule.conclusions] + ([rule.guard.tree] if rule.guard else [])
        has_star = any(isinstance(node, ast.Starred) for tree in trees for node in ast.walk(tree))
        cases = itertools.product(range(self.widest + 1) if has_star else [0], alternatives(rule.guard))
        translated = (_Translation(self, arity, rule.phase).rule(rule.conclusions, way) for arity, way in cases)
        for number, (query, actions) in enumerate(itertools.chain.from_iterable(translated)):
            name = quote(f"{rule.name}#{number}" if number else rule.name)
            yield f"(rule ({query}) ({actions}) :ruleset {ruleset} :name {name})"


class _Translation:
    """One rule on its way to egglog. A variable takes its sort from where it first appears."""

    def __init__(self, compiler: Compiler, arity: int, phase: str) -> None:
        self.declarations, self.functions, self.arity = compiler.declarations, compiler.functions, arity
        self.subject_sort = "Term" if phase in ON_TERMS else "Node"
        self.variables: dict[str, tuple[str, str]] = {}
        self.matching = True
        self.element: int | None = None  # Which of `*xs` is being written out.

    def rule(self, conclusions: Sequence[Conclusion], premises: Sequence[Expression]) -> list[tuple[str, str]]:
        """The query and the actions of each egglog rule."""
        rewrites = [(k, c) for k, c in enumerate(conclusions) if c.arrow == "=>"]
        query = [f"(= root{k} {self.rewritten(conclusion.left)})" for k, conclusion in rewrites]
        choices = [self.premise(premise) for premise in premises]
        if premises:
            check_cases(math.prod(map(len, choices)), premises[0])
        self.matching = False
        actions = " ".join(self.action(f"root{k}", conclusion) for k, conclusion in enumerate(conclusions))
        return [(" ".join([*query, *chosen]), actions) for chosen in itertools.product(*choices)]

    def rewritten(self, left: Expression) -> str:
        if isinstance(left.tree, ast.Name):
            raise left.error("a lone variable would match every term", "put an operation on the left side")
        return self.translate(left, self.result_sort(left))

    def result_sort(self, left: Expression) -> str:
        sort = self.sort_of(left)
        return "Term" if sort is None or sort == "Number" else sort

    def action(self, root: str, conclusion: Conclusion) -> str:
        left, right = conclusion.left, conclusion.right
        if right is None:
            return self.relation(left)
        if conclusion.arrow == "=>":
            return f"(union {root} {self.translate(right, self.result_sort(left))})"
        sort = self.sort_of(left) or "Term"
        return f"({'set' if sort == 'Number' else 'union'} {self.translate(left, sort)} {self.translate(right, sort)})"

    def premise(self, premise: Expression) -> list[str]:
        """Queries, of which any one proves the premise."""
        match premise.tree:
            case ast.Compare(left=left, ops=[ast.Is()], comparators=[right]):
                return [self.definition(premise.part(left), premise.part(right))]
            case ast.Compare():
                name, (a, b) = operation(premise)
                return self.comparison(name, a, b)
            case ast.Call(func=ast.Name(id="isfinite"), args=[x]):
                return self.analyses(premise.part(x), "finite")
            case ast.UnaryOp(op=ast.Not(), operand=ast.Call(func=ast.Name(id="isnan"), args=[x])):
                return self.analyses(premise.part(x), "finite", "not_nan")
            case ast.UnaryOp(op=ast.Not(), operand=ast.Call(func=ast.Name(id="isinf"), args=[x])):
                term = self.known(premise.part(x), "Term")
                return [*self.analyses(premise.part(x), "finite"), f"(<= (Lower {term}) (Upper {term}))"]
            case ast.UnaryOp(op=ast.Not()):
                raise premise.error("this cannot be negated", "put `not` before a comparison, `isnan` or `isinf`")
        return [self.relation(premise)]

    def analyses(self, term: Expression, *relations: str) -> list[str]:
        """Queries that each ask whether one of these relations of `ranges.rules` holds of a term."""
        return [f"({symbol(name)} {self.known(term, 'Term')})" for name in relations]

    def relation(self, fact: Expression) -> str:
        name, operands = operation(fact)
        declared = self.declarations.get(name)
        if declared is None or declared.kind != "relation":
            relations = [d.name for d in self.declarations.values() if d.kind == "relation"]
            remedy = "write a guard like `x >= 0` or `isfinite(x)`" if self.matching else "write `left => right`"
            raise fact.error(f"`{name}` is not a relation", suggestion(name, relations, remedy))
        return self.declared(fact, declared, operands)

    def definition(self, subject: Expression, pattern: Expression) -> str:
        """`y is f(x)`: how a node of the program is defined, or what a term or a number equals."""
        sort = self.sort_of(subject) or self.sort_of(pattern)
        sort = self.subject_sort if sort in (None, "Term") and not self.sort_of(subject) else sort or "Term"
        if sort != "Node":
            return f"(= {self.translate(subject, sort)} {self.translate(pattern, sort)})"
        name, operands = (pattern.tree.id, []) if isinstance(pattern.tree, ast.Name) else operation(pattern)
        head, args = self.applied(pattern, name, operands, "Node")
        return f"(Def{len(args)} {' '.join([self.translate(subject, 'Node'), head, *args])})"

    def comparison(self, name: str, a: Expression, b: Expression) -> list[str]:
        """Queries, of which any one proves a comparison. For terms, `a < b` needs `upper(a) < lower(b)`."""
        sort = "Term" if self.sort_of(b) == "Term" else self.sort_of(a) or self.sort_of(b) or "Number"
        if sort != "Term" or name == "eq":
            return [f"({_RELATIONS[name]} {self.known(a, sort)} {self.known(b, sort)})"]
        if name == "ne":
            nonzero = [q for x, other in ((a, b), (b, a)) if literal(other) == 0 for q in self.analyses(x, "nonzero")]
            return [*nonzero, *self.comparison("lt", a, b), *self.comparison("lt", b, a)]
        highest = self.bound("Upper", a)
        match a.tree:
            case ast.Call(func=ast.Name(id="abs"), args=[x]) if self.sort_of(a) == "Term":
                highest = f"(max {self.bound('Upper', a.part(x))} (neg {self.bound('Lower', a.part(x))}))"
        return [f"({_RELATIONS[name]} {highest} {self.bound('Lower', b)})"]

    def bound(self, side: str, x: Expression) -> str:
        if ast.unparse(x.tree).lstrip("-") in ("inf", "nan"):
            raise x.error("a bound must be finite", "write `isfinite(x)`, `not isinf(x)` or `not isnan(x)`")
        return f"({side} {self.known(x, 'Term')})" if self.sort_of(x) == "Term" else self.known(x, "Number")

    def known(self, expression: Expression, sort: str) -> str:
        """Translate a part of a guard that may not bind anything."""
        self.matching = False
        text = self.translate(expression, sort)
        self.matching = True
        return text

    def sort_of(self, expression: Expression) -> str | None:
        if isinstance(expression.tree, ast.Name):
            name = expression.tree.id
            return self.declarations[name].result if self.is_constant(name) else self.variables.get(name, ("", None))[1]
        if literal(expression) is not None:
            return None
        name, operands = operation(expression)
        if name in self.declarations:
            return self.declarations[name].result
        return next(filter(None, map(self.sort_of, operands)), None) if name in _ARITHMETIC else "Term"

    def translate(self, expression: Expression, sort: str) -> str:
        number = literal(expression)
        if isinstance(expression.tree, ast.Name):
            name, operands = expression.tree.id, list[Expression]()
            if name in NAMED_NUMBERS:
                number = NAMED_NUMBERS[name]
            elif STRUCTURE.get(name) != 0 and not self.is_constant(name):
                return self.variable(expression, name, sort)
        elif number is None:
            name, operands = operation(expression)
        if number is not None:
            if sort == "Term":
                return _number(number)
            if (sort == "Number" and math.isfinite(number)) or (sort in _WHOLE_NUMBERS and number.is_integer()):
                return repr(number if sort == "Number" else int(number))
        elif name in self.declarations:
            if self.declarations[name].result == sort:
                return self.declared(expression, self.declarations[name], operands)
        elif sort == "Term":
            if name == "number" and len(operands) == 1:
                return f"(Number {self.translate(operands[0], 'Number')})"
            return _op(*self.applied(expression, name, operands, "Term"))
        elif name in _ARITHMETIC and (sort == "Number" or (sort == "Count" and name in ("add", "sub"))):
            self.functions.check_call(expression, name, len(operands))
            return f"({_ARITHMETIC[name]} {' '.join(self.translate(x, sort) for x in operands)})"
        raise expression.error(f"`{ast.unparse(expression.tree)}` is not a {sort}", f"put a {sort} here")

    def is_constant(self, name: str) -> bool:
        """Whether it names a constructor with no operands, which is written without brackets."""
        declared = self.declarations.get(name)
        return declared is not None and declared.kind == "constructor" and not declared.operands

    def variable(self, expression: Expression, name: str, sort: str) -> str:
        if self.element is not None and f"{name}.{self.element}" in self.variables:
            name = f"{name}.{self.element}"
        if name not in self.variables:
            if not self.matching:
                remedy = suggestion(name, self.variables, "use only variables that the left side binds")
                raise expression.error(f"`{name}` is not bound", remedy)
            self.variables[name] = (f"v{len(self.variables)}", sort)
        text, known = self.variables[name]
        if known != sort:
            remedy = f"write `number({name})`" if known == "Number" else f"put a {sort} here"
            raise expression.error(f"`{name}` is a {known}, not a {sort}", remedy)
        return text

    def declared(self, call: Expression, declared: Declaration, operands: Sequence[Expression]) -> str:
        if len(operands) != len(declared.operands):
            cause = f"`{declared.name}` takes {len(declared.operands)} argument(s), not {len(operands)}"
            raise call.error(cause, f"give it ({', '.join(declared.columns or declared.operands)})")
        return f"({' '.join([symbol(declared.name), *map(self.translate, operands, declared.operands)])})"

    def applied(self, call: Expression, name: str, operands: Sequence[Expression], sort: str) -> tuple[str, list[str]]:
        """The name and the operands of an operation on terms, in egglog's syntax."""
        if len(operands) == 1 and isinstance(operands[0].tree, ast.Starred):
            return self.variable(call, name, "Op"), list(self.spread(call.part(operands[0].tree.value), sort))
        if STRUCTURE.get(name) != len(operands):
            self.functions.check_any_call(call, name, len(operands))
        return quote(name), [self.translate(operand, sort) for operand in operands]

    def spread(self, each: Expression, sort: str) -> Iterator[str]:
        """The operands that `*xs` stands for, at the arity for which this copy of the rule is made."""
        for index in range(self.arity):
            self.element = index
            if self.matching and isinstance(each.tree, ast.Name):
                yield self.variable(each, f"{each.tree.id}.{self.element}", sort)
            else:
                yield self.translate(each, sort)
        self.element = None
