"""Checking a set of rules: those about numbers by SymPy and mpmath, and structural ones on specimen programs."""

from __future__ import annotations

import functools
import multiprocessing
import os
import re
import signal
from collections import Counter
from collections.abc import Iterator, Sequence

from satgrad.driver.rule_tests import runner
from satgrad.driver.rule_tests.programs import QUESTIONS, specimens
from satgrad.driver.rule_tests.runner import Trial
from satgrad.rules.check.verdicts import Outcome, Verdict, is_equation, linearity_verdicts, verdict_on
from satgrad.rules.dsl.ruleset import Engine, Rules, built_in_rules

Experiment = functools.partial[Trial]  # It takes the rules.
_MOST_PROCESSES = 4


def verdicts(rules: Rules) -> Iterator[Verdict]:
    """On the rules that users' files gave; if there are no such files, on all."""
    engine, built_in = Engine(rules), Engine(built_in_rules())
    if rules == built_in.rules:
        yield from _on_all(built_in)
        return
    own = [name for name in engine.statements if name not in built_in.statements]
    yield from linearity_verdicts(own, engine, proofs=True)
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
        yield from found
        yield from on_specimens(engine, list(outcomes))


def _on_equation(name: str) -> Verdict:
    return verdict_on(name, Engine(built_in_rules()), proofs=True)


def _with_built_in_rules(experiment: Experiment) -> Trial:
    return experiment(built_in_rules())


def experiments(engine: Engine, primitives: Sequence[str] = ()) -> list[Experiment]:
    numeric = [name for name in primitives if not engine.statements[name].is_test]
    functions = {f"primitive_{name}": getattr(engine.rules, name) for name in numeric}
    arities = {name: len(function.primitive.parameters) for name, function in functions.items()}
    return [
        *(functools.partial(runner.ask, *pair) for pair in QUESTIONS),
        *(functools.partial(runner.run, specimen, functions) for specimen in specimens(arities)),
    ]


def _verdict(name: str, engine: Engine, passes: Counter[str], faults: dict[str, str]) -> Verdict:
    position = engine.entry(name).position
    if name in faults:
        return Verdict(name, position, Outcome.REFUTED, faults[name])
    if passes[name]:
        return Verdict(name, position, Outcome.SAMPLED, f"fired in {passes[name]} programs that came out right")
    return Verdict(name, position, Outcome.UNCHECKED, "it fired in none of the specimen programs")


def on_specimens(engine: Engine, outcomes: Sequence[Trial]) -> Iterator[Verdict]:
    """On each built-in structural rule. One is to blame if it fires only in programs that go wrong."""
    names = [name for name, rule in engine.definitions.items() if not is_equation(rule, engine)]
    passes = Counter(name for trial in outcomes if not trial.fault for name in trial.fired)
    faults: dict[str, str] = {}
    for number, trial in enumerate(outcomes, 1):
        if trial.fault:
            suspects = trial.fired.intersection(names) - passes.keys()
            faults = dict.fromkeys(suspects, trial.fault) | faults
            if not suspects:
                yield Verdict(f"specimen {number}", None, Outcome.REFUTED, trial.fault)
    yield from (_verdict(name, engine, passes, faults) for name in names)


def _on_users_rules(engine: Engine, names: Sequence[str], primitives: Sequence[str]) -> Iterator[Verdict]:
    """A refuted rule is taken out, so that the others get a fair trial."""
    passes, faults, rules = Counter[str](), dict[str, str](), engine.rules
    called = {word for name in names for word in re.findall(r"(\w+)\(", engine.entry(name).text)}
    # A false rule is refuted soonest by a program that names the same operations.
    for experiment in sorted(experiments(engine, primitives), key=lambda each: called.isdisjoint(_words(each))):
        while suspects := [name for name in names if name not in faults]:
            trial = experiment(rules)
            if not trial.fault:
                passes.update(trial.fired)
                break
            if not (culprits := _culprits(experiment, trial, Engine(rules), suspects)):
                break
            faults |= culprits
            rules = engine.reverted(faults)
    yield from (_verdict(name, engine, passes, faults) for name in names)


def _words(experiment: Experiment) -> list[str]:
    return re.findall(r"\w+", str(experiment.args[0]))


def _culprits(experiment: Experiment, trial: Trial, engine: Engine, suspects: Sequence[str]) -> dict[str, str]:
    """The rules that spoil an experiment by themselves, or else all that took part; each with its counterexample."""
    built_in = set(built_in_rules().names)
    dropped = built_in - set(engine.rules.names)
    if experiment(engine.reverted({*suspects, *dropped})).fault:
        return {}  # Such as a call of a primitive that has no partial.
    if trial.is_refusal and dropped and not experiment(engine.reverted(dropped)).fault:
        return {}  # A refusal is what `drop` asks for.
    # A rule that replaces another is at fault too if it fails to fire.
    involved = [name for name in suspects if name in trial.fired or name in built_in] or suspects
    alone = {name: experiment(engine.reverted({*suspects, *dropped} - {name})).fault for name in involved}
    return {name: fault for name, fault in alone.items() if fault} or dict.fromkeys(involved, trial.fault or "")
