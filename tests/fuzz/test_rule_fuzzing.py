"""Damaged rule files: each is refused at a line and column, or else egglog accepts it.

`python tests/fuzz/test_rule_fuzzing.py COUNT` tries more of them.
"""

import random
import re
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

import satgrad as sg
from satgrad.egraph.engine.worker import Worker
from satgrad.rules.dsl.ruleset import Engine

BUILT_IN = Engine(sg.load_rules())
OWN = [
    "primitive f(x, k) = log1p(exp(x)) * k\n    domain k > 0\n    cost 9\n    linear in k",
    "primitive f(x, k) = k * x\nd f(x, k) / dx = k",
    "primitive f(x) = numpy.sin(x)\n    names math.sin\n    raises ValueError if isinf(x)",
    "primitive big(x) -> bool = x > 9\nrule r [exact]: (a if big(x) else a) => a",
    "relation small(Term) means not abs(x) > 1\nphase ranges\nrule r: small(y) if y is sin(x)",
    "sort Kind\nconstructor one() -> Kind\nbound most(Term) -> Number by min\nmarker m(Kind, Node) -> Term",
    "cost exp = 3\ndrop d sin/dx\ndrop times_one",
    "rule r [algebra]: x**number(n) / x => x**number(n - 1) if n % 2 == 0 and x != 0 and not isnan(x)",
]
STRAYS = shlex.split(
    "( ) [ ] { } , : = => -> * ** @ . '#' ; ~ σ ² … 1e999 1e300 1j 0x10 -0.0 None True nan inf pi lambda await "
    "if else not is in and or *xs f(*xs) number zero end Term Node Number set let rule primitive 'x := 1'"
)
STRAYS += ["\n", "\n    ", "\r", "\t", "\0", "'", '"', "\\", "9" * 400, "9" * 30]


def tokens(text):
    return re.findall(r"\w+|\s+|=>|\*\*|.", text)


def damaged(seed):
    choose = random.Random(seed)
    rule, other = choose.sample(list(BUILT_IN.definitions.values()), 2)
    text = f"phase {getattr(rule, 'phase', 'simplify')}\n{rule.span.text}" if seed % 3 else choose.choice(OWN)
    parts = tokens(text)
    for _ in range(choose.choice([1, 1, 1, 2, 4])):
        at = choose.choice([k for k, part in enumerate(parts) if part.strip(" ")])
        # A word in place of a word often leaves the syntax whole, and so reaches further.
        alike = [part for part in (*parts, *tokens(other.span.text)) if part.isalnum() == parts[at].isalnum()]
        stray = choose.choice(STRAYS)
        parts[at : at + 1] = choose.choice([[], [stray], [stray, " ", parts[at]], *[[choose.choice(alike)]] * 6])
    return "".join(parts)


def outcomes(seeds, folder):
    path, schema, shared, counts = Path(folder, "mine.rules"), list(BUILT_IN.schema()), Worker(), Counter()
    shared.command(*schema)
    for seed in seeds:
        path.write_text(text := damaged(seed), encoding="utf-8")
        try:
            engine = Engine(sg.load_rules(path))
            own = [line for line in engine.schema() if line not in schema]
            names = (name for name in engine.rules.names if name in engine.rules._from_users)
            rules = engine.egglog(names)
            shared.command("(push)", *own, *rules, "(pop)")
            counts["accepted"] += 1
        except Exception as error:
            if isinstance(error, sg.CompileError) and error.position and error.position.column:
                counts["refused"] += 1
            else:
                counts[f"seed {seed}: {text!r} gives {error!r}"] += 1
                (shared := Worker()).command(*schema)
    return counts


def test_a_damaged_file_is_refused_or_usable(tmp_path):
    counts = outcomes(range(300), tmp_path)
    assert counts.pop("accepted") > 10 and counts.pop("refused") > 100 and not counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = outcomes(range(int(sys.argv[1])), scratch)
    print(*(f"{count:6} {outcome}" for outcome, count in found.items()), sep="\n")
    sys.exit(len(found) > 2)
