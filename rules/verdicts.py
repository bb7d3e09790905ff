"""The verdict on each rule that can be checked without running egglog."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from satgrad.rules.claims import Claim, Refuted, Structural, claims_of, linearity_claim
from satgrad.rules.instances import try_instances
from satgrad.rules.proving import proves
from satgrad.rules.ruleset import Engine
from satgrad.rules.sampling import is_isolated, sample
from satgrad.rules.syntax import Rule
from satgrad.terms.errors import Position
from satgrad.terms.operations import Applied, Primitives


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


def verdict_on(name: str, engine: Engine) -> Verdict | None:
    """None for a rule that only whole programs can exercise."""
    rule = engine.definitions[name]
    try:
        return Verdict(name, rule.span.position, *_judged(claims_of(rule, engine), engine.primitives))
    except Structural:
        assert isinstance(rule, Rule)
    try:
        trials = try_instances(rule, engine.primitives)
    except Structural:
        return None
    except Refuted as counterexample:
        return Verdict(name, rule.span.position, Outcome.REFUTED, str(counterexample))
    return Verdict(name, rule.span.position, Outcome.SAMPLED, f"true of {trials} generated terms")


def linearity_verdicts(primitives: Iterable[str], engine: Engine) -> Iterator[Verdict]:
    for statement in (engine.statements[name] for name in primitives):
        for group in statement.linear_in:
            outcome = _judged([linearity_claim(statement, group, engine)], engine.primitives)
            yield Verdict(f"{statement.name} linear in {', '.join(group)}", statement.span.position, *outcome)


def _judged(claims: Sequence[Claim], primitives: Primitives) -> tuple[Outcome, str]:
    """A proof is about real numbers, so the samples must bear it out in floating point."""
    first = claims[0]
    if first.by and isinstance(first.left, Applied) and first.left.op == "stop_gradient" and first.right == 0:
        return Outcome.PROVED, "by the definition of `stop_gradient`"
    if first.by and first.right == 0 and is_isolated(first, primitives):
        return Outcome.PROVED, f"the domain has only isolated values of `{first.by}`"
    try:
        counts = [sample(claim, primitives) for claim in claims]
    except Refuted as counterexample:
        if unread := next((claim.unread for claim in claims if claim.unread), None):
            return Outcome.UNCHECKED, f"`{unread}` has no `means` clause, and without it: {counterexample}"
        return Outcome.REFUTED, str(counterexample)
    if not all(counts):
        return Outcome.UNCHECKED, "no point was found at which it applies and mpmath can evaluate it"
    quality = "accurate" if first.by else f"`{first.tier}`" if first.tier else "true"
    is_proved = all(claim.tier and proves(claim, primitives) for claim in claims)
    return (
        Outcome.PROVED if is_proved else Outcome.SAMPLED,
        f"{quality} at {sum(counts):,} point{'s' * (sum(counts) > 1)}",
    )
