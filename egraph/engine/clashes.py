"""Noticing that rules have proved two different constants equal, and finding out which rules did.

A false rule of a user's can merge the classes of 1 and 2, after which extraction could give anything. The rules in
`WATCH` detect such a clash. The run is then replayed with one rule left out at a time, so that the error can name a
minimal set of rules that proves it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from satgrad.egraph.engine.journal import Rounds, Step, replay
from satgrad.egraph.engine.worker import Worker
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.support.errors import RuleError

# Constants a few ULP apart may be equal by a rule that is allowed to round. `Op0` holds those that `Number` cannot.
WATCH = """
(ruleset clashes)
(relation Clash# (String String))
(relation Extreme# (String))
(Extreme# "inf") (Extreme# "-inf") (Extreme# "nan")
(rule ((= (Number a) (Number b)) (< a b) (> (- b a) (* 2e-15 (max (abs a) (abs b)))))
      ((Clash# (to-string a) (to-string b))) :ruleset clashes :name "#numbers")
(rule ((= (Number a) (Op0 b)) (Extreme# b)) ((Clash# (to-string a) b)) :ruleset clashes :name "#infinite")
(rule ((= (Number a) (Op0 "-0.0")) (!= a 0.0)) ((Clash# (to-string a) "-0.0")) :ruleset clashes :name "#zero")
(rule ((= (Op0 "-inf") (Op0 "inf"))) ((Clash# "-inf" "inf")) :ruleset clashes :name "#infinities")
"""
TABLE, SCHEDULE = "Clash#", "(run clashes)"


def contradiction(engine: Engine, journal: Sequence[Step], fired: Collection[str]) -> RuleError | None:
    """The error for a journal that ends in a clash.

    None if no user's rule is needed for it, or if the constants differ only by accumulated rounding:
    rules that hold over the reals can do that.
    """
    users = [name for name in fired if engine.entry(name).is_users]
    if not users:
        return None
    suspects = [name for name in fired if name not in users and engine.entry(name).ruleset.startswith("builtin")]
    suspects += users
    ready: list[Worker] = []  # A worker to use again, which holds every rule that fired except the suspects.

    def clashes(names: Sequence[str]) -> list[tuple[float, float]]:
        if not ready:
            ready.append(Worker())
            ready[0].command(*engine.schema(), WATCH, *engine.egglog(set(fired) - set(suspects)))
        worker = ready.pop()
        worker.command("(push)", *engine.egglog(names))
        replay([*journal, Rounds(["clashes"], 1)], worker)
        pairs = [(float(a), float(b)) for a, b, _ in worker.tables([TABLE])[TABLE]]
        if worker.pop():
            ready.append(worker)
        return [(a, b) for a, b in pairs if not math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-13)]

    if clashes(suspects[: -len(users)]) or not clashes(suspects):
        return None
    needed = suspects
    for name in suspects:  # Leave out each rule that the proof can do without.
        if clashes(rest := [other for other in needed if other != name]):
            needed = rest
    a, b = min(clashes(needed), key=lambda pair: (len(repr(pair)), pair))

    places = {name: engine.entry(name).position for name in needed}
    needed = sorted(needed, key=lambda name: (name not in users, places[name].line))
    named = [f"`{name}` ({places[name].file}:{places[name].line})" for name in needed]
    subject = f"the rules {', '.join(named[:-1])} and {named[-1]} prove" if named[1:] else f"the rule {named[0]} proves"
    remedy = "correct the false rule or give it a guard; `saturate-and-extract --check-rules` finds which it is"
    return RuleError(f"{subject} that {a!r} equals {b!r}", remedy, places[needed[0]])
