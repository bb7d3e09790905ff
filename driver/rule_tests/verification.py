"""Checking a set of rules. This is what `--check-rules` runs.

A rule that is an equation goes to `rules.check`. A structural rule can be judged only by the programs that it helps to
compile, so it is tried in *experiments*: the programs and the questions of `programs`. When an experiment goes wrong,
it is repeated with the user's rules taken out in turn, to find the one to blame.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import re
import signal
from collections import Counter
from collections.abc import Iterator, Sequence

from satgrad.driver.rule_tests import runner
from satgrad.driver.rule_tests.programs import QUESTIONS, programs
from satgrad.driver.rule_tests.runner import Result
from satgrad.rules.check.independence import independence_verdicts
from satgrad.rules.check.verdicts import Outcome, Verdict, is_equation, linearity_verdicts, verdict_on
from satgrad.rules.dsl.ruleset import Engine, Rules, built_in_rules
from satgrad.rules.dsl.statements import Rule
from satgrad.terms.array_operations import ArrayOperation, Shaped

Experiment = functools.partial[Result]  # It is called with the rules to try.
_MOST_PROCESSES = 4


def verdicts(rules: Rules) -> Iterator[Verdict]:
    """The verdicts on the rules that users' files gave. If there are no such files, they are on all the rules."""
    engine, built_in = Engine(rules), Engine(built_in_rules())
    if rules == built_in.rules:
        yield from _on_all(built_in)
        return
    own = [name for name in engine.statements if name not in built_in.statements]
    yield from linearity_verdicts(own, engine, proofs=True)
    yield from independence_verdicts(engine.operations.keys() - built_in.operations.keys(), engine)
    places = {name: entry.position for name in rules.names if (entry := engine.entry(name)).is_users}
    structural, refuted = [], []
    for name in sorted(places, key=lambda name: (places[name].file, places[name].line)):
        if is_equation(engine.definitions[name], engine):
            yield (verdict := verdict_on(name, engine, proofs=True))
            refuted += [name] * (verdict.outcome is Outcome.REFUTED)
        else:
            structural.append(name)
    if structural:
        yield from _on_users_rules(Engine(engine.reverted(refuted)), structural, own)


def _on_all(engine: Engine) -> Iterator[Verdict]:
    """The built-in rules are many, so processes share them. Ctrl-C is left to this one, which ends the others."""
    equations = [name for name, rule in engine.definitions.items() if is_equation(rule, engine)]
    count, deaf = min(os.cpu_count() or 1, _MOST_PROCESSES), (signal.SIGINT, signal.SIG_IGN)
    with multiprocessing.get_context("spawn").Pool(count, signal.signal, deaf) as pool:
        found = pool.imap(_on_equation, equations, chunksize=4)
        outcomes = pool.imap(_with_built_in_rules, experiments(engine))
        yield from linearity_verdicts(engine.statements, engine, proofs=True)
        yield from independence_verdicts(engine.operations, engine)
        yield from found
        yield from on_programs(engine, list(outcomes))


def _on_equation(name: str) -> Verdict:
    return verdict_on(name, Engine(built_in_rules()), proofs=True)


def _with_built_in_rules(experiment: Experiment) -> Result:
    return experiment(built_in_rules())


def experiments(engine: Engine, primitives: Sequence[str] = ()) -> list[Experiment]:
    numeric = [name for name in primitives if not engine.statements[name].is_test]
    functions = {f"primitive_{name}": getattr(engine.rules, name) for name in numeric}
    arities = {name: len(function.primitive.parameters) for name, function in functions.items()}
    operations = [(each, _held(each, engine)) for each in _testable(engine)]
    return [
        *(functools.partial(runner.ask, *pair) for pair in QUESTIONS),
        *(functools.partial(runner.run, program, functions) for program in programs(arities, operations)),
    ]


def _testable(engine: Engine) -> Iterator[ArrayOperation]:
    """The operations that have a derivative, and take any arrays. One that needs factors is tested by its users."""
    derived = {rule.operation for rule in engine.definitions.values() if isinstance(rule, Rule)}
    for operation in engine.primitives.arrays.values():
        if operation.name in derived and not any(_is_factor(operation, each) for each in operation.parameters):
            yield operation


def _held(operation: ArrayOperation, engine: Engine) -> set[str]:
    """The operands of a user's operation that no rule gives the derivative by, apart from its declared constants."""
    if operation.stem in Engine(built_in_rules()).operations:
        return set()
    rules = (x for x in engine.definitions.values() if isinstance(x, Rule) and x.operation == operation.name)
    places = "".join(rule.conclusions[0].left.span.text for rule in rules)
    return {each.name for k, each in enumerate(operation.parameters) if f"(y, {k})" not in places} - operation.constants


def _is_factor(operation: ArrayOperation, operand: Shaped) -> bool:
    """Whether the routine reads a constant array in place of an operand that it is differentiated by."""
    unread = {each.name for each in operation.parameters} - operation.reads - operation.constants
    return bool(unread and operand.axes and operand.name in operation.constants & operation.reads)


def _verdict(name: str, engine: Engine, passes: Counter[str], faults: dict[str, str]) -> Verdict:
    position = engine.entry(name).position
    if name in faults:
        return Verdict(name, position, Outcome.REFUTED, faults[name])
    if passes[name]:
        return Verdict(name, position, Outcome.SAMPLED, f"fired in {passes[name]} programs that came out right")
    return Verdict(name, position, Outcome.UNCHECKED, "it fired in none of the rule test programs")


def on_programs(engine: Engine, outcomes: Sequence[Result]) -> Iterator[Verdict]:
    """The verdict on each structural rule. A rule is to blame if it fires only in programs that go wrong."""
    names = [name for name, rule in engine.definitions.items() if not is_equation(rule, engine)]
    passes = Counter(name for result in outcomes if not result.fault for name in result.fired)
    faults: dict[str, str] = {}
    for number, result in enumerate(outcomes, 1):
        if result.fault:
            suspects = result.fired.intersection(names) - passes.keys()
            faults = dict.fromkeys(suspects, result.fault) | faults
            if not suspects:
                yield Verdict(f"rule test program {number}", None, Outcome.REFUTED, result.fault)
    yield from (_verdict(name, engine, passes, faults) for name in names)


def _on_users_rules(engine: Engine, names: Sequence[str], primitives: Sequence[str]) -> Iterator[Verdict]:
    """A refuted rule is taken out, so that the others get a fair trial."""
    passes, faults, rules = Counter[str](), dict[str, str](), engine.rules
    called = {word for name in names for word in re.findall(r"(\w+)\(", engine.entry(name).text)}
    # A false rule is refuted soonest by a program that names the same operations.
    trials = sorted(experiments(engine, primitives), key=lambda each: called.isdisjoint(_words(each)))
    # The rules made from a differential fire only on its operation, which has programs of its own.
    made_for = [rule.operation if isinstance(rule := engine.definitions[name], Rule) else None for name in names]
    if set(made_for) <= {operation.name for operation in _testable(engine)}:
        stems = {engine.primitives.arrays[str(name)].stem for name in made_for}
        trials = [each for each in trials if not stems.isdisjoint(_words(each))]
    for experiment in trials:
        while suspects := [name for name in names if name not in faults]:
            result = experiment(rules)
            if not result.fault:
                passes.update(result.fired)
                break
            if not (culprits := _culprits(experiment, result, Engine(rules), suspects)):
                break
            faults |= culprits
            rules = engine.reverted(faults)
    yield from (_verdict(name, engine, passes, faults) for name in names)


def _words(experiment: Experiment) -> list[str]:
    return re.findall(r"\w+", str(experiment.args[0]))


def _culprits(experiment: Experiment, result: Result, engine: Engine, suspects: Sequence[str]) -> dict[str, str]:
    """The rules that spoil an experiment by themselves, or else all that took part; each with its counterexample."""
    built_in = set(built_in_rules().names)
    dropped = built_in - set(engine.rules.names)

    def fault_without(names: set[str]) -> str | None:
        """A user's operation has no derivative without its rules, and that refusal does not explain a wrong number."""
        other = experiment(engine.reverted(names))
        return None if result.is_wrong and other.is_refusal else other.fault

    if fault_without({*suspects, *dropped}):
        return {}  # Such as a call of a primitive that has no partial.
    if result.is_refusal and dropped and not experiment(engine.reverted(dropped)).fault:
        return {}  # A refusal is what `drop` asks for.
    # A rule that replaces another is at fault too if it fails to fire.
    involved = [name for name in suspects if name in result.fired or name in built_in] or suspects
    alone = {name: fault_without({*suspects, *dropped} - {name}) for name in involved}
    return {name: fault for name, fault in alone.items() if fault} or dict.fromkeys(involved, result.fault or "")
