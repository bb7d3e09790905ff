"""Breaks each built-in rule in turn, and lists those that no test notices.

    make mutants MUTANTS="[--only NAME,...] [PYTEST ARGUMENTS]"

A rule that gives a number, an array, a truth value or a bound is made to give a wrong one. Any other is taken out.
Each mutant meets the checks of test_checker.py first, and then the other tests in which its rule fires.
"""

import argparse
import ast
import contextlib
import dataclasses
import functools
import sys
from collections import Counter

import pytest
from _pytest.runner import runtestprotocol

from satgrad.driver.rule_tests.verification import experiments
from satgrad.egraph import questions, saturate
from satgrad.egraph.engine import worker
from satgrad.rules.check.verdicts import is_equation, verdict_on
from satgrad.rules.dsl.formulas import operation
from satgrad.rules.dsl.ruleset import Engine, built_in_rules
from satgrad.rules.dsl.sorts import GIVE_ARRAYS
from satgrad.rules.dsl.statements import Partial

RULES = built_in_rules()
TRIES_PER_FILE = 3  # A rule that fires in every program would otherwise rerun the whole suite.


def within(template, expression):
    return expression.part(ast.parse(template.format(ast.unparse(expression.tree)), mode="eval").body)


def falsified(rule, engine):
    """None if the rule has no right side that could be made wrong."""
    if isinstance(rule, Partial):
        return dataclasses.replace(rule, body=within("1 - 2 * ({})", rule.body))
    first, *others = rule.conclusions
    if first.right is None or not is_equation(rule, engine):
        return None
    head, _ = operation(first.left)
    arrays = [name for name, each in engine.primitives.arrays.items() if each.result.axes]
    templates = dict.fromkeys((*GIVE_ARRAYS, *arrays), "scaled(2, {})") | dict.fromkeys(
        engine.functions.tests, "not ({})"
    )
    templates |= {"lower": "{0} + abs({0}) + 9", "upper": "{0} - abs({0}) - 9"}
    wrong = dataclasses.replace(first, right=within(templates.get(head, "1 - 2 * ({})"), first.right))
    return dataclasses.replace(rule, conclusions=(wrong, *others))


def forget_answers():
    """These are kept by the set of rules, which is the same object before and after it is broken."""
    questions.speculations.cache_clear()
    questions.passed_on.cache_clear()


@contextlib.contextmanager
def broken(name):
    """The built-in set is changed in place, since every module holds that one."""
    mutant = falsified(RULES._rules[name], Engine(RULES))
    rules = {key: mutant if key == name else rule for key, rule in RULES._rules.items() if mutant or key != name}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RULES, "_rules", rules)
        patch.setattr(RULES, "_history", (*RULES._history, f"broken {name}"))
        patch.setattr(saturate, "_loaded", functools.cache(saturate.EGraph))
        forget_answers()
        try:
            yield
        finally:
            forget_answers()


@contextlib.contextmanager
def watching(fired):
    def run(self, *args, original=worker.Worker.run):
        outcome = original(self, *args)
        fired.update(outcome.matches)
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker.Worker, "run", run)
        yield


class Hunt:
    """A plugin that runs pytest's tests in its own way."""

    def __init__(self, names):
        self.survivors = dict.fromkeys(names)

    def noticed(self, name, by):
        del self.survivors[name]
        print(f"{name}: noticed by {by}", flush=True)

    def by_checker(self):
        engine = Engine(RULES)
        for name in [name for name in self.survivors if falsified(engine.definitions[name], engine)]:
            with broken(name):
                if not verdict_on(name, Engine(RULES), proofs=False).passes:
                    self.noticed(name, "the checker")
        tries = Counter()
        for number, experiment in enumerate(experiments(engine), 1):
            result = experiment(RULES) if self.survivors else None
            for name in [name for name in self.survivors if not result.fault and name in result.fired]:
                tries[name] += 1
                if tries[name] <= 3 * TRIES_PER_FILE:
                    with broken(name):
                        if experiment(RULES).fault:
                            self.noticed(name, f"program {number}")

    def pytest_runtestloop(self, session):
        def passes(item):
            return not any(report.failed for report in runtestprotocol(item, log=False))

        def named(item):
            return [name for name in self.survivors if f"[{name}]" in item.name]

        tries = Counter()
        for item in sorted(session.items, key=lambda item: not named(item)):
            if not self.survivors or item.path.name == "test_checker.py" or item.get_closest_marker("compiled"):
                continue
            with watching(fired := set()):
                if not passes(item):
                    continue
            for name in named(item) or [name for name in self.survivors if name in fired]:
                tries[name, item.path] += 1
                if tries[name, item.path] <= TRIES_PER_FILE:
                    with broken(name):
                        fails = not passes(item)
                    if fails and passes(item):  # Some tests cannot be run twice.
                        self.noticed(name, item.nodeid)
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", type=lambda text: text.split(","), help="rules or rule files to break")
    flags, rest = parser.parse_known_args()
    chosen = (name for name, rule in RULES._rules.items() if not flags.only or {name, rule.span.file} & set(flags.only))
    hunt = Hunt(chosen)
    count = len(hunt.survivors)
    hunt.by_checker()
    if hunt.survivors:
        pytest.main(["-q", "-s", "-p", "no:cacheprovider", *rest], plugins=[hunt])
    print(f"\n{len(hunt.survivors)} of {count} broken rules went unnoticed")
    for name in hunt.survivors:
        print(f"  {name} ({Engine(RULES).entry(name).position})")
    return bool(hunt.survivors)


if __name__ == "__main__":
    sys.exit(main())
