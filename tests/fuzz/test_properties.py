"""A few cases of each kind that `make fuzz` runs by the thousand."""

import dataclasses
import json

import pytest
from fuzz import run
from fuzz.cases import Case, drawn
from fuzz.programs import LOSS
from fuzz.properties import CHECKS
from fuzz.shrinking import shrunk

import satgrad as sg


@pytest.mark.parametrize(
    ("check", "seed"),
    [(check.__name__, 1000 * index + k) for index, check in enumerate(CHECKS) for k in range(1 + CHECKS[check] // 2)],
)
@pytest.mark.sweep
def test_random_program(check, seed):
    drawn(seed, check).run()


@pytest.mark.compiled
@pytest.mark.parametrize("check", ["value", "gradient", "pullback"])
def test_random_program_as_machine_code(check):
    assert drawn(len(check), check, is_compiled=True).run()


def test_a_wrong_rule_is_noticed_and_its_program_shrunk(tmp_path):
    (tmp_path / "wrong.rules").write_text("d atan(x) / dx = 1.0001 / (1 + x * x)\n")
    source = """
def f(x, y, m, r, q, s, p, c):
    k1 = 0
    while k1 < 2:
        k1 += 1
        s += math.atan(q[0] * s) - q[1]
    return s, y
"""
    case = Case("gradient", 0, source + LOSS, {"rules": sg.load_rules(tmp_path / "wrong.rules")}, is_perturbed=True)
    failure = run.attempt(case)
    assert failure.verdict == "failed" and run.attempt(dataclasses.replace(case, options={})).verdict == "agreed"
    small = shrunk(case, lambda other: run.attempt(other)[:2] == failure[:2], attempts=40)
    assert not small.is_perturbed
    assert small.source.splitlines()[1:3] == ["    s += math.atan(q[0])", "    return (s, y)"]


def test_the_fuzzer_goes_on_from_its_ledger(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MALLOC_PERTURB_", "0")
    monkeypatch.setattr(run.Worker, "__call__", lambda _, case: run.Outcome("agreed", comparisons=case.seed))
    for _ in range(2):
        assert not run.main(["--count", "3", "--folder", str(tmp_path)])
    assert [json.loads(line)["seed"] for line in (tmp_path / "ledger.jsonl").read_text().splitlines()] == [*range(6)]
    assert "6 programs in 0 s; 6 agreed (3 as machine code, 1 on both back ends) in 15" in capsys.readouterr().out
