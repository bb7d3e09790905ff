"""Sets of rules: the built-in ones, with a user's files laid over them.

`Rules` is what a user holds. It is immutable, and two sets are equal if the same changes made them, so a set can be a
key of the caches of e-graphs and of kernels. `Engine` is the compiler's view of the same set: its primitives, its
declarations, and the egglog text of its rules, grouped into the egglog rule sets that `egraph.runs` schedules.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from satgrad.rules.dsl import syntax
from satgrad.rules.dsl.callables import ArrayFunction, ScalarFunction
from satgrad.rules.dsl.compiler import STRUCTURE, Compiler
from satgrad.rules.dsl.differentials import Differentials
from satgrad.rules.dsl.formulas import SYNONYMS, Functions, literal, operations_in
from satgrad.rules.dsl.migration import OLD_NAMES, migrated, present_names, retired
from satgrad.rules.dsl.notation import check_notation, without_notation
from satgrad.rules.dsl.operations import operations_of
from satgrad.rules.dsl.primitives import check_definitions, check_spellings, partials_of_linear, primitive_of
from satgrad.rules.dsl.safety import check_memory_safety
from satgrad.rules.dsl.shaped import Reader
from satgrad.rules.dsl.sorts import check_identity
from satgrad.rules.dsl.statements import (
    OPTIMISE,
    PHASES,
    SIMPLIFY,
    TIERS,
    Cost,
    Declaration,
    Differential,
    Drop,
    Named,
    Notation,
    OperationStatement,
    Partial,
    PrimitiveStatement,
    Rule,
    Statement,
    renamed,
)
from satgrad.terms.operations import INTERNAL, Primitive, Primitives
from satgrad.terms.support import limits
from satgrad.terms.support.errors import Position, RuleError, suggestion
from satgrad.terms.support.registry import PrimitiveFunction

_SELECT = ("c", "a", "b")  # The one core operation that has partials.
# Among the rule sets of a run, it asks for their rules on arrays too. With an operation's name, it asks for that one's.
ON_ARRAYS = "on arrays"
_MODES = ("derivatives", "forward", "reverse")
_RESERVED = (*STRUCTURE, *OLD_NAMES, "number", "names", "without")


def simplifiers(tier: str, users_only: bool = False) -> list[str]:
    """The names of the egglog rule sets of the phase `simplify` that a tier allows."""
    allowed = TIERS[: TIERS.index(tier) + 1]
    return [f"{owner}_{each}" for owner in ("user", "builtin")[: 2 - users_only] for each in allowed]


class Rules:
    """An immutable set of rules. Its primitives, and the operations that a user has added, are callable attributes."""

    def __init__(self) -> None:
        self._declarations: dict[str, Declaration] = {}
        self._statements: dict[str, PrimitiveStatement] = {}
        self._operations: dict[str, OperationStatement] = {}
        self._notations: dict[str, Notation] = {}
        self._rules: dict[str, Rule | Partial] = {}
        self._from_users: frozenset[str] = frozenset()
        self._history: tuple[str, ...] = ()
        self._primitives = Primitives()
        self._aliases: dict[str, str] = {}  # For a user's primitives and relations whose names were taken.
        self._is_trusted = True  # Whether it adds only primitives to the built-in rules.

    def without(self, *names: str) -> Rules:
        """These rules, less the named ones. A `d` line's name is like `d sin/dx`."""
        rules = self._changed(f"without {names}")
        rules._is_trusted &= not names
        for name in dict.fromkeys(names):
            rules._drop(name)
        return rules

    def _drop(self, name: str, position: Position | None = None) -> None:
        name = re.sub(r"\s*/\s*", "/", " ".join(name.split()))
        name = re.sub(r"(?<=^d )\w+", lambda found: self._aliases.get(found[0], found[0]), name)
        for each in [name] if name in self._rules else present_names(name):
            if self._rules.pop(each, None) is None:
                remedy = suggestion(name, self._rules, "see `rules.names`")
                raise RuleError(f"no rule is named `{name}`", remedy, position)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._rules)

    def __getattr__(self, name: str) -> PrimitiveFunction:
        own = "" if name.startswith("_") else self._aliases.get(name, name)
        function: PrimitiveFunction
        if own and own in self._primitives:
            function = ScalarFunction(self._primitives[own], self._primitives)
        elif own and own in self._operations and own not in built_in_rules()._operations:
            operation = next(each for each in self._primitives.arrays.values() if each.stem == own)
            function = ArrayFunction(name, operation, self._primitives)
        else:
            raise AttributeError(f"these rules have no primitive `{name}`, nor an operation of yours of that name")
        self.__dict__[name] = function
        return function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rules) and self._history == other._history

    def __hash__(self) -> int:
        return hash(self._history)

    def __repr__(self) -> str:
        return f"<{len(self._rules)} rules over {len(self._primitives)} primitives>"

    def _changed(self, change: str) -> Rules:
        """A copy to be changed. `change` describes how, and makes the copy unequal to every other set."""
        rules = Rules()
        rules.__dict__ = {name: copy.copy(self.__dict__[name]) for name in rules.__dict__}
        rules._history += (hashlib.sha256(change.encode()).hexdigest(),)
        return rules


class Entry(NamedTuple):
    """A rule, as reports show it."""

    text: str
    position: Position
    ruleset: str
    is_users: bool


class Engine:
    """What the compiler asks of a set of rules. It is apart from `Rules`, whose attributes are the user's."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.primitives: Primitives = rules._primitives
        self.declarations = rules._declarations
        self.statements = rules._statements
        self.operations = rules._operations
        self.definitions: Mapping[str, Rule | Partial] = rules._rules
        self.fingerprint = " ".join(rules._history)
        self.is_trusted = rules._is_trusted  # If not, see Note [Defensive kernels].

    @functools.cached_property
    def functions(self) -> Functions:
        statements = self.statements.values()
        arities, tests = {s.name: len(s.parameters) for s in statements}, {s.name for s in statements if s.is_test}
        return Functions(arities, tests, {name: len(each.parameters) for name, each in self.primitives.arrays.items()})

    @functools.cached_property
    def compiler(self) -> Compiler:
        return Compiler(self.declarations, self.functions)

    def reverted(self, names: Collection[str]) -> Rules:
        """These rules, with the named ones as they are built in, or gone if they are not."""
        rules, built_in = self.rules._changed(f"reverted {sorted(names)}"), built_in_rules()._rules
        kept = {name: rule for name, rule in rules._rules.items() if name not in names}
        rules._rules = kept | {name: rule for name, rule in built_in.items() if name in names}
        rules._from_users -= set(names)
        return rules

    def is_flat(self, op: str, index: int) -> bool:
        """Whether a partial is declared to be zero."""
        partial = self.definitions.get(self.partial_name(op, index))
        return isinstance(partial, Partial) and literal(partial.body) == 0

    def linear_operands(self, op: str, varied: Collection[int]) -> list[int]:
        """The operands of a `linear in` clause that covers all the varied ones. It is empty if no clause does."""
        groups: list[list[int]] = []
        if statement := self.statements.get(op):
            groups = [list(map(statement.parameters.index, group)) for group in statement.linear_in]
        elif operation := self.primitives.arrays.get(op):
            names, clauses = [each.name for each in operation.parameters], self.operations[operation.stem].linear_in
            groups = [[names.index(name.name) for name in clause.operands] for clause in clauses]
        return next((group for group in groups if set(varied) <= set(group)), [])

    @property
    def callable_names(self) -> list[str]:
        """The names of the functions among the attributes of the rules."""
        own = (name for name in self.operations if name not in built_in_rules()._operations)
        return [*self.primitives, *own, *(name for name, to in self.rules._aliases.items() if to in self.operations)]

    @functools.cached_property
    def bare_formulas(self) -> set[str]:
        """The user's operations that have a formula, and of whose derivatives nothing is said."""
        derived = {rule.operation for rule in self.definitions.values() if isinstance(rule, Rule)}
        own = (each for each in self.primitives.arrays.values() if each.stem not in built_in_rules()._operations)
        return {each.name for each in own if each.entry is not None and not each.constants & each.reads} - derived

    @property
    def own_formulas(self) -> set[str]:
        """The user's primitives that are defined by a formula, and do not say where they are not smooth."""
        own = (self.primitives[name] for name in self.primitives.keys() - built_in_rules()._primitives.keys())
        return {each.name for each in own if each.definition is not None and not each.singularities}

    def partial_name(self, op: str, index: int) -> str:
        parameters = self.primitives[op].parameters if op in self.primitives else _SELECT
        return f"d {op}/d{parameters[index]}"

    def entry(self, name: str) -> Entry:
        span = self.definitions[name].span
        return Entry(span.text, span.position, self._ruleset_of(name), name in self.rules._from_users)

    @property
    def changed_mode_rules(self) -> set[str]:
        """The rules of forward and reverse mode that the user has dropped, replaced or added, apart from `d` lines."""
        ours, built_in = self.definitions, built_in_rules()._rules
        rules = (rule for rule in (*ours.values(), *built_in.values()) if isinstance(rule, Rule))
        return {r.name for r in rules if r.phase in _MODES and ours.get(r.name) is not built_in.get(r.name)}

    @property
    def has_user_simplifiers(self) -> bool:
        rules = (self.definitions.get(name) for name in self.rules._from_users)
        return any(isinstance(rule, Rule) and rule.phase == SIMPLIFY for rule in rules)

    def schema(self) -> Iterator[str]:
        """The egglog commands that declare every name and every rule set."""
        yield from self.compiler.schema()
        finals = (f"final_{tier}" for tier in TIERS)
        yield from (f"(ruleset {ruleset})" for ruleset in (*PHASES, *simplifiers(TIERS[-1]), *finals))

    def names_in(self, rulesets: Collection[str]) -> list[str]:
        """The names of the rules in some of egglog's rule sets."""
        return [name for name in self.definitions if self._ruleset_of(name) in rulesets]

    def topic_of(self, name: str) -> str | None:
        """What a program must have if a rule is to fire: the operation that it was made for, or `ON_ARRAYS` for any."""
        rule = self.definitions[name]
        if not isinstance(rule, Rule) or rule.operation:
            return rule.operation and f"{ON_ARRAYS} {rule.operation}" if isinstance(rule, Rule) else None
        matched = (conclusion.left for conclusion in rule.conclusions if conclusion.arrow == "=>")
        is_on_arrays = any(op in self.primitives.arrays for left in matched for op in operations_in(left))
        return ON_ARRAYS if is_on_arrays else None

    def egglog(self, names: Iterable[str]) -> Iterator[str]:
        """The egglog commands that define the named rules."""
        for name in names:
            if isinstance(rule := self.definitions[name], Partial):
                yield self.compiler.partial(rule, name)
            else:
                yield from self.compiler.rule(rule, self._ruleset_of(name))

    def _ruleset_of(self, name: str) -> str:
        """A structural rule is in the set of its phase. Identities are split by tier, and by when they may run."""
        rule = self.definitions[name]
        if isinstance(rule, Partial):
            return "derivatives"
        owner = "final" if rule.phase == OPTIMISE else "user" if name in self.rules._from_users else "builtin"
        return f"{owner}_{rule.tier}" if rule.is_identity else rule.phase


@functools.cache
def built_in_rules() -> Rules:
    folders = (folder for folder in resources.files("satgrad.rules").iterdir() if folder.is_dir())
    paths = (path for folder in folders for path in folder.iterdir() if path.name.endswith(".rules"))
    files = sorted((path.name, path.read_text(encoding="utf-8")) for path in paths)
    return _extended(Rules(), files)[0]


def load_rules(*paths: str | os.PathLike[str]) -> Rules:
    """The built-in rules, with those of the given files added. A rule of an existing name replaces it."""
    rules = built_in_rules()
    for path in map(Path, paths):
        # A comment may be in any encoding. Elsewhere, the parser refuses what was replaced.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(limits.RULE_FILE.value + 1)
        limits.RULE_FILE.check(len(text), "this rule file is too long", "split it", Position(str(path), 1))
        known = len(rules._statements)
        rules, added = _extended(rules, [(str(path), text)])
        rules._from_users |= added
        engine = Engine(rules)
        list(engine.schema())  # Everything is compiled once here, so that a fault is reported as its file is loaded.
        check_spellings(list(engine.statements.values())[known:])
        for name in sorted(added):
            if isinstance(rule := engine.definitions[name], Rule):
                check_memory_safety(rule)
                check_identity(rule, engine.functions, engine.primitives)
            list(engine.egglog([name]))
    return rules


def _extended(base: Rules, files: list[tuple[str, str]]) -> tuple[Rules, frozenset[str]]:
    """A set of rules with some files laid over it, and the names of the rules that those files gave."""
    rules = base._changed("\0".join(text for _, text in files))
    statements = [statement for file, text in files for statement in syntax.parse(text, file)]
    if is_users := bool(base._history):
        statements = _apart_from_built_in_names(statements, rules)
        statements = [new for statement in statements for new in migrated(statement)]
        rules._is_trusted &= all(map(_only_defines, statements))
    _declare(statements, rules, is_users)
    functions = Engine(rules).functions
    differentials = Differentials(Reader(rules._primitives.arrays, functions), rules._operations, rules._notations)
    added: set[str] = set()

    def add(name: str, rule: Rule | Partial) -> None:
        if name in added:
            raise rule.span.error(f"`{name}` is given twice", "remove or rename one of them")
        added.add(name)
        rules._rules[name] = rule

    for statement in statements:
        if isinstance(statement, Drop):
            rules._drop(statement.name, statement.span.position)
        elif isinstance(statement, Cost):
            _reprice(statement, rules)
        elif isinstance(statement, Declaration) and statement.meaning:
            functions.condition(statement.meaning, statement.variables)
        elif isinstance(statement, Differential):
            for rule in differentials.of_line(statement, True) if is_users else differentials.deferred(statement):
                add(rule.name, rule)
        elif isinstance(statement, Partial):
            add(_rule_name(statement, rules), statement)
        elif isinstance(statement, Rule):
            # Reading each built-in rule for notation would slow every start.
            if is_users or not rules._notations.keys().isdisjoint(re.findall(r"\w+", statement.span.text)):
                statement = without_notation(statement, rules._notations)
            add(statement.name, _placed(statement, base._rules.get(statement.name)))

    # What is linear needs no `d` line.
    implied: list[Rule | Partial] = [
        p for s in statements if isinstance(s, PrimitiveStatement) for p in partials_of_linear(s)
    ]
    for operation in rules._primitives.arrays.values():
        implied += () if operation.stem in base._operations else differentials.of_linear(operation, is_users)
    for each in implied:
        added.add(name := _rule_name(each, rules))
        rules._rules.setdefault(name, each)
    return rules, frozenset(added & rules._rules.keys())


def _declare(statements: list[Statement], rules: Rules, is_users: bool) -> None:
    """Enter all that the statements name, so that each may use the others in any order."""
    tables: dict[type, dict[str, Any]] = {
        Declaration: rules._declarations,
        PrimitiveStatement: rules._statements,
        OperationStatement: rules._operations,
        Notation: rules._notations,
    }
    for statement in statements:
        if isinstance(statement, Named):
            name = statement.name
            is_taken = name in _RESERVED or any(name in table for table in tables.values())
            if is_taken or (name in INTERNAL and not isinstance(statement, Declaration)):
                raise statement.span.error(f"the name `{name}` is already in use", "choose another name")
            tables[type(statement)][name] = statement

    functions, primitives = Engine(rules).functions, rules._primitives
    for name in list(rules._statements)[len(primitives) :]:
        primitives[name] = primitive_of(rules._statements[name], functions)
    check_definitions(primitives, rules._statements)
    for statement in statements:
        if isinstance(statement, OperationStatement):
            new = {each.name: each for each in operations_of(statement, functions, not is_users)}
            primitives.arrays = {**primitives.arrays, **new}
        elif isinstance(statement, Notation) and is_users:
            check_notation(statement, rules._notations)


def _reprice(statement: Cost, rules: Rules) -> None:
    primitives = rules._primitives
    if statement.primitive in rules._operations:
        priced = (each for each in primitives.arrays.values() if each.stem == statement.primitive)
        primitives.arrays = {
            **primitives.arrays,
            **{x.name: dataclasses.replace(x, cost=statement.cost) for x in priced},
        }
    else:
        primitive = _known_primitive(statement, rules)
        primitives[primitive.name] = dataclasses.replace(primitive, cost=statement.cost)


def _only_defines(statement: Statement) -> bool:
    """Whether a user's statement only says what a new function is, and so cannot make unequal terms equal."""
    if isinstance(statement, Partial):
        return statement.primitive not in (*built_in_rules()._primitives, "select")
    if isinstance(statement, Differential):
        return statement.operation not in built_in_rules()._operations
    return isinstance(statement, PrimitiveStatement | OperationStatement | Notation)


def _known_primitive(statement: Partial | Cost, rules: Rules) -> Primitive:
    if statement.primitive not in rules._primitives:
        remedy = suggestion(statement.primitive, rules._primitives, "declare it with `primitive`")
        if statement.primitive in rules._operations:
            remedy = "an operation on arrays has a differential: write it like `d inverse(a) = -(y @ da @ y)`"
        place = statement.span.cut(len(statement.span.text.split()[0]))
        raise place.error(f"unknown primitive `{statement.primitive}`", remedy)
    return rules._primitives[statement.primitive]


def _apart_from_built_in_names(statements: list[Statement], rules: Rules) -> list[Statement]:
    """A user's statements, with other names for whatever they declare under a name that the built-in rules use.

    So a file goes on working whatever names a later release takes. Only the functions of `math` cannot be shadowed.
    """
    built_in = built_in_rules()
    of_math = {name for name, p in built_in._primitives.items() if any(s.startswith("math.") for s in p.spellings)}
    internal = {*built_in._declarations, *built_in._primitives, *STRUCTURE, *INTERNAL, *SYNONYMS, *OLD_NAMES}
    internal |= {*built_in._operations, *built_in._notations, *retired()}
    for statement in statements:
        if not isinstance(statement, Named) or (isinstance(statement, Declaration) and not statement.operands):
            continue
        if statement.name in internal - of_math - {"select"}:
            rules._aliases[statement.name] = f"own_{statement.name}"
    return [renamed(statement, OLD_NAMES | rules._aliases) for statement in statements]


def _rule_name(rule: Rule | Partial, rules: Rules) -> str:
    if isinstance(rule, Rule):
        return rule.name
    parameters = _SELECT if rule.primitive == "select" else _known_primitive(rule, rules).parameters
    if len(parameters) != len(rule.parameters):
        cause = f"`{rule.primitive}` takes {len(parameters)} argument(s), not {len(rule.parameters)}"
        raise rule.span.error(cause, f"write `{rule.primitive}({', '.join(parameters)})`")
    return Engine(rules).partial_name(rule.primitive, rule.index)


def _placed(rule: Rule, replaced: Rule | Partial | None) -> Rule:
    """A rule with no tier takes the phase of the one that it replaces."""
    if not rule.is_identity or rule.tier:
        return rule
    if isinstance(replaced, Rule) and not replaced.is_identity:
        return dataclasses.replace(rule, phase=replaced.phase)
    raise rule.span.error(f"`{rule.name}` has no tier", "write [exact], [rounding] or [algebra] after its name")
