"""Checking a set of rules: those about numbers by SymPy and mpmath, and structural ones on specimen programs."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from satgrad import trials
from satgrad.rules.ruleset import Engine, Rules, built_in_rules
from satgrad.rules.verdicts import Outcome, Verdict, is_equation, linearity_verdicts, verdict_on
from satgrad.specimens import QUESTIONS, specimens
from satgrad.trials import Trial

Experiment = functools.partial[Trial]  # It takes the rules.


def verdicts(rules: Rules) -> Iterator[Verdict]:
    """On the rules that users' files gave; if there are no such files, on all."""
    engine, built_in = Engine(rules), Engine(built_in_rules())
    is_built_in = rules == built_in.rules
    own = [name for name in engine.statements if is_built_in or name not in built_in.statements]
    yield from linearity_verdicts(own, engine, proofs=True)
    entries = {name: engine.entry(name) for name in rules.names}
    chosen = {name: entry.position for name, entry in entries.items() if is_built_in or entry.is_users}
    structural, refuted = [], []
    for name in sorted(chosen, key=lambda name: (chosen[name].file, chosen[name].line)):
        if is_equation(engine.definitions[name], engine):
            yield (verdict := verdict_on(name, engine, proofs=True))
            refuted += [name] * (verdict.outcome is Outcome.REFUTED)
        else:
            structural.append(name)
    if is_built_in:
        yield from on_specimens(engine)
    elif structural:
        yield from _on_users_rules(Engine(engine.reverted(refuted)), structural, own)


def experiments(engine: Engine, primitives: Sequence[str] = ()) -> list[Experiment]:
    numeric = [name for name in primitives if not engine.statements[name].is_test]
    functions = {f"primitive_{name}": getattr(engine.rules, name) for name in numeric}
    arities = {name: len(function.primitive.parameters) for name, function in functions.items()}
    return [
        *(functools.partial(trials.ask, *pair) for pair in QUESTIONS),
        *(functools.partial(trials.run, specimen, functions) for specimen in specimens(arities)),
    ]


def _verdict(name: str, engine: Engine, passes: Counter[str], faults: dict[str, str]) -> Verdict:
    position = engine.entry(name).position
    if name in faults:
        return Verdict(name, position, Outcome.REFUTED, faults[name])
    if passes[name]:
        return Verdict(name, position, Outcome.SAMPLED, f"fired in {passes[name]} programs that came out right")
    return Verdict(name, position, Outcome.UNCHECKED, "it fired in none of the specimen programs")


def on_specimens(engine: Engine) -> Iterator[Verdict]:
    """On each built-in structural rule. One is to blame if it fires only in programs that go wrong."""
    names = [name for name, rule in engine.definitions.items() if not is_equation(rule, engine)]
    outcomes = [experiment(engine.rules) for experiment in experiments(engine)]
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
