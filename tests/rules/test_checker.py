"""`--check-rules`: every built-in rule passes it, and false rules of each kind do not."""

import pytest

import satgrad as sg
from satgrad.cli import main
from satgrad.driver.rule_tests.verification import experiments, on_programs, verdicts
from satgrad.rules.check.verdicts import is_equation, linearity_verdicts, verdict_on
from satgrad.rules.dsl.ruleset import Engine

BUILT_IN = Engine(sg.load_rules())
EQUATIONS = {name: rule for name, rule in BUILT_IN.definitions.items() if is_equation(rule, BUILT_IN)}


def failures(found):
    return "\n".join(f"{v.outcome} {v.name} ({v.position}): {v.evidence}" for v in found if not v.passes)


@pytest.mark.parametrize("file", sorted({rule.span.file for rule in EQUATIONS.values()}))
@pytest.mark.sweep
def test_built_in_equations_hold(file):
    names = [name for name, rule in EQUATIONS.items() if rule.span.file == file]
    primitives = [name for name, statement in BUILT_IN.statements.items() if statement.span.file == file]
    found = [verdict_on(name, BUILT_IN, proofs=False) for name in names]
    assert not (report := failures([*found, *linearity_verdicts(primitives, BUILT_IN, proofs=False)])), report


@pytest.mark.sweep
def test_built_in_structural_rules_fire_in_programs_that_come_out_right():
    """A rule that is `unchecked` needs a fragment in driver/rule_tests/programs.py that makes it fire."""
    found = list(on_programs(BUILT_IN, [experiment(BUILT_IN.rules) for experiment in experiments(BUILT_IN)]))
    assert {"reverse_loop", "push_cholesky", "pull_eigh_v"} <= {verdict.name for verdict in found}
    assert not (report := failures(found)), report


@pytest.mark.parametrize(
    ("text", "outcome", "evidence"),
    [
        ("rule r [algebra]: sqrt(x * x) => x", "refuted", "at x = -1.0 the left side is 1.0"),
        ("rule r [algebra]: sqrt(x * x) => x if x >= 0", "proved", ""),
        ("rule r [algebra]: sqrt(x * x) => x if x > -0.001", "refuted", "x = -0.0001"),
        ("rule r [exact]: (x + y) - y => x", "refuted", "`exact` does not allow"),
        ("rule r [rounding]: (x + y) - y => x if isfinite(y)", "refuted", "`rounding` does not allow"),
        ("rule r [algebra]: (x + y) - y => x", "proved", ""),
        ("rule r [exact]: x + 0 => x", "refuted", "x = -0.0"),
        ("rule r [exact]: x / 3 => x * (1 / 3)", "refuted", ""),
        ("rule r [rounding]: x / 3 => x * (1 / 3)", "proved", ""),
        ("rule r [rounding]: x - x => 0", "refuted", "the left side is nan"),
        ("rule r [rounding]: x - x => 0 if isfinite(x)", "proved", ""),
        ("rule r [exact]: fmax(x, -1) => x if x >= 0", "refuted", "x = nan"),
        ("rule r [algebra]: log(a * b) => log(a) + log(b)", "refuted", "not a real number"),
        ("rule r [algebra]: sin(x) => x if abs(x) < 0.001", "refuted", ""),
        ("rule r [algebra]: max(x, 1000) => 1000", "refuted", ""),
        ("rule r [algebra]: max(x - 0.3, 0) => x - 0.3 if x >= 0.3", "sampled", ""),
        ("rule r [algebra]: sin(x) => x if 5 < x < 4", "unchecked", "no point"),
        ("d cosh(x) / dx = -sinh(x)", "refuted", "but the rule gives -1.17"),
        ("d cosh(x) / dx = sinh(x)", "proved", ""),
        ("d expm1(x) / dx = expm1(x) + 1", "refuted", "true over the reals, and inaccurate"),
        ("d tanh(x) / dx = 1 - tanh(x)**2", "refuted", "true over the reals, and inaccurate"),
        ("d div(a, b) / db = -a / (b * b)", "refuted", "true over the reals, and inaccurate"),
        ("primitive f(x) = log1p(exp(x))\nd f(x) / dx = exp(x) / (1 + exp(x))", "refuted", "gives nan"),
        ("primitive f(x) = x * x\n    linear in x", "refuted", ""),
        ("phase ranges\nrule r: lower(y) = 0 if y is sin(x)", "refuted", "the conclusion does not"),
        ("phase speculation\nrule r: speculates(y, a * (1 / (b * b))) if y is a / b / b", "refuted", "conclusion"),
        ("rule r [exact]: load(store(a, x, i), j) => x", "refuted", "j = ["),
        ("rule r [exact]: load(store(a, x, i), i) => x", "sampled", "generated terms"),
        ("rule r [algebra]: transpose(a @ b) => transpose(a) @ transpose(b)", "refuted", "a = [["),
        ("rule r [algebra]: load(scaled(c, a), i) => load(a, i) if c > 0", "refuted", ""),
        ("rule r [algebra]: scaled(number(c), a) => a if c == 1", "sampled", ""),
        ("rule r [algebra]: inner(a @ b, c) => inner(b, a.T @ c)", "sampled", ""),
        ("rule r [algebra]: fitted(a, b).T => fitted(a.T, b)", "refuted", ""),  # It is true of square matrices.
        ("rule r [exact]: matvec(matmul(a, b), v) => matvec(a, matvec(b, v))", "refuted", ""),
        ("rule r [algebra]: solve(a, b) => solve(gram(a), matmul(a.T, b))", "sampled", ""),
        ("rule r [normwise]: solve(a, b) => solve(gram(a), matmul(a.T, b))", "refuted", ""),
    ],
)
def test_verdicts(load, text, outcome, evidence):
    verdict = next(verdicts(load(text)))
    assert verdict.outcome == outcome and evidence in verdict.evidence


def test_a_false_structural_rule_is_refuted_with_a_program(load):
    rules = load(
        "rule reverse_load: gathered(a, k + 1) = add_at(gathered(a, k), -adjoint(y), saved(i))\n"
        "    if read_by(a, k, y, 0) and y is load(source, i)"
    )
    (verdict,) = verdicts(rules)
    assert verdict.outcome == "refuted"
    assert "finite differences give" in verdict.evidence and "def f(x)" in verdict.evidence


def test_the_exit_status_tells(load, tmp_path, capsys):
    for text, status in (("-sin(x)", 0), ("sin(x)", 1)):
        load(f"d cos(x) / dx = {text}")
        assert main(["--check-rules", str(tmp_path / "mine.rules")]) == status
        assert capsys.readouterr().out.endswith("1 refuted\n" if status else "1 proved\n")
