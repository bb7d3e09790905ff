"""The verdict on each rule that can be checked by itself, without running egglog.

A rule about numbers is sampled and then, if possible, proved. An identity on arrays is tried on generated terms.
Only whole programs can exercise the other rules, and `driver.rule_tests` does that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from satgrad.rules.check.claims import Claim, Refuted, Structural, claims_of, linearity_claim
from satgrad.rules.check.differences import TOLERANCE, lacks_counterpart, sample_differences
from satgrad.rules.check.floats import is_isolated
from satgrad.rules.check.instances import has_instances, try_instances
from satgrad.rules.check.proving import proves
from satgrad.rules.check.sampling import sample
from satgrad.rules.dsl.ruleset import Engine
from satgrad.rules.dsl.statements import Partial, Rule
from satgrad.terms.formulas import Applied
from satgrad.terms.operations import Primitives
from satgrad.terms.support.errors import Position


class Outcome(StrEnum):
    PROVED = "proved"
    SAMPLED = "sampled"
    REFUTED = "refuted"
    UNCHECKED = "unchecked"  # Nothing put it to the test.


@dataclass(frozen=True)
class Verdict:
    name: str
    position: Position | None
    outcome: Outcome
    evidence: str

    @property
    def passes(self) -> bool:
        return self.outcome in (Outcome.PROVED, Outcome.SAMPLED)


def is_equation(rule: Rule | Partial, engine: Engine) -> bool:
    """Whether a rule can be checked by itself. Only whole programs can exercise the others."""
    try:
        claims_of(rule, engine)
    except Structural:
        return isinstance(rule, Rule) and has_instances(rule, engine.primitives)
    return True


def verdict_on(name: str, engine: Engine, proofs: bool) -> Verdict:
    """The verdict on a rule for which `is_equation` holds. Without `proofs`, it is only sampled."""
    rule = engine.definitions[name]
    try:
        outcome = _judged(claims_of(rule, engine), engine.primitives, proofs)
    except Structural:
        assert isinstance(rule, Rule)
        outcome = _tried(rule, engine.primitives)
    return Verdict(name, rule.span.position, *outcome)


def _tried(rule: Rule, primitives: Primitives) -> tuple[Outcome, str]:
    try:
        if trials := try_instances(rule, primitives):
            return Outcome.SAMPLED, f"true of {trials} generated terms"
    except Refuted as counterexample:
        return Outcome.REFUTED, str(counterexample)
    return Outcome.UNCHECKED, "its guard held for none of the generated terms"


def linearity_verdicts(primitives: Iterable[str], engine: Engine, proofs: bool) -> Iterator[Verdict]:
    for statement in (engine.statements[name] for name in primitives):
        for group in statement.linear_in:
            outcome = _judged([linearity_claim(statement, group, engine)], engine.primitives, proofs)
            yield Verdict(f"{statement.name} linear in {', '.join(group)}", statement.span.position, *outcome)


def _judged_in_floats(claim: Claim, primitives: Primitives) -> tuple[Outcome, str]:
    if count := sample_differences(claim, primitives):
        points = f"{count:,} point{'s' * (count > 1)}"
        return Outcome.SAMPLED, f"within {TOLERANCE:g} of differences in floating point at {points}; mpmath lacks it"
    return Outcome.UNCHECKED, "mpmath lacks the function, and its differences in floating point settle nowhere"


def _judged(claims: Sequence[Claim], primitives: Primitives, proofs: bool) -> tuple[Outcome, str]:
    """A proof is about real numbers, so the samples must bear it out in floating point."""
    first = claims[0]
    if first.by and isinstance(first.left, Applied) and first.left.op == "stop_gradient" and first.right == 0:
        return Outcome.PROVED, "by the definition of `stop_gradient`"
    if first.by and first.right == 0 and is_isolated(first, primitives):
        return Outcome.PROVED, f"the domain has only isolated values of `{first.by}`"
    try:
        if first.by and lacks_counterpart(first.left, primitives):
            return _judged_in_floats(first, primitives)
        counts = [sample(claim, primitives) for claim in claims]
    except Refuted as counterexample:
        if unread := next((claim.unread for claim in claims if claim.unread), None):
            return Outcome.UNCHECKED, f"`{unread}` has no `means` clause, and without it: {counterexample}"
        return Outcome.REFUTED, str(counterexample)
    if not all(counts):
        return Outcome.UNCHECKED, "no point was found at which it applies and mpmath can evaluate it"
    quality = "accurate" if first.by else f"`{first.tier}`" if first.tier else "true"
    is_proved = proofs and all(claim.tier and proves(claim, primitives) for claim in claims)
    evidence = f"{quality} at {sum(counts):,} point{'s' * (sum(counts) > 1)}"
    return Outcome.PROVED if is_proved else Outcome.SAMPLED, evidence
