"""`--check-rules`: a line for each rule, and then the totals."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from satgrad import load_rules
from satgrad.driver.rule_tests.verification import verdicts
from satgrad.rules.check.verdicts import Outcome, Verdict


def check_rules(files: Sequence[Path]) -> int:
    """Check the rules of some files, or with none the built-in rules. Gives the exit status."""
    totals = Counter[Outcome]()
    for verdict in verdicts(load_rules(*files)):
        totals[verdict.outcome] += 1
        print(_shown(verdict), flush=True)
    print(", ".join(f"{totals[outcome]} {outcome}" for outcome in Outcome if totals[outcome]) or "no rules to check")
    return int(bool(totals[Outcome.REFUTED] or totals[Outcome.UNCHECKED]))


def _shown(verdict: Verdict) -> str:
    place = f" ({verdict.position.file}:{verdict.position.line})" if verdict.position else ""
    heading = f"{verdict.outcome:<9} {verdict.name}{place}:"
    evidence = f" {verdict.evidence}" if verdict.passes else "\n" + textwrap.indent(verdict.evidence, "    ")
    return heading + evidence
