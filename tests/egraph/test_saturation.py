"""Rules that do not end, or that contradict each other."""

import math
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import satgrad as sg
from satgrad.cli import main
from satgrad.egraph import saturate
from satgrad.egraph.engine import worker

RING = """\
rule swap_sum [algebra]: a + b => b + a
rule swap_product [algebra]: a * b => b * a
rule group_sum [algebra]: (a + b) + c => a + (b + c)
rule group_product [algebra]: (a * b) * c => a * (b * c)
rule spread [algebra]: a * (b + c) => a * b + a * c
"""
# One round pairs each four sums with each other, and the guard then rejects them all: slow, but in little memory.
SLOW = """\
rule slow [exact]:
    sin(x) => sin(x)
    if p is x + number(a) and q is x + number(b) and r is x + number(c) and s is x + number(d) and a * b * c * d < 0
"""


@pytest.fixture(autouse=True)
def caps():
    """If a limit fails to stop a rule, this process ends before the machine's memory does."""
    if sys.platform != "linux":
        yield
        return
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    wanted = {resource.RLIMIT_AS: mapped + 3 * 2**30, resource.RLIMIT_CPU: int(time.process_time()) + 180}
    usual = {kind: resource.getrlimit(kind) for kind in wanted}
    for kind, (soft, hard) in usual.items():
        resource.setrlimit(kind, (wanted[kind] if soft == resource.RLIM_INFINITY else min(wanted[kind], soft), hard))
    yield
    for kind, limit in usual.items():
        resource.setrlimit(kind, limit)


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text):
        (tmp_path / "mine.rules").write_text(text)
        return sg.load_rules("mine.rules")

    return load


def mixed(x, y):
    return (x + y + np.sin(x)) * (x + np.cos(y) + np.exp(x)) * (np.sin(x * y) + x + y)


def complex_step(f, x, *rest):
    return f(x + 1e-30j, *rest).imag * 1e30


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("rule creep [algebra]: sin(x) => -sin(x + 3.141592653589793)", "creep"),
        ("rule halve [algebra]: sin(x) => 2 * sin(x / 2) * sin(x / 2 + 1.5707963267948966)", "halve"),
        (RING, "spread"),
    ],
)
def test_a_rule_that_grows_without_end_is_stopped_and_named(rules, monkeypatch, text, culprit):
    monkeypatch.setattr(saturate, "SIMPLIFY_GROWTH", 1000)
    gradient = sg.grad(mixed, rules=rules(text), math="algebra")
    assert gradient(0.3, 0.7) == pytest.approx(complex_step(mixed, 0.3, 0.7), rel=1e-12)
    seen = gradient.inspect(0.3, 0.7)
    assert seen.stats["stop_reason"].endswith("limit")
    assert f"`{culprit}` (mine.rules:" in seen.stats["limits"][0] and seen.stats["limits"][0] in seen.explain()


def test_a_round_is_not_begun_if_quickening_growth_would_take_it_past_the_limit(rules, monkeypatch):
    monkeypatch.setattr(saturate, "SIMPLIFY_GROWTH", 1000)
    monkeypatch.setattr(saturate.EGraph, "_start_again", lambda self: pytest.fail("a round had to be undone"))
    gradient = sg.grad(mixed, rules=rules(RING), math="algebra")
    assert gradient(0.3, 0.7) == pytest.approx(complex_step(mixed, 0.3, 0.7), rel=1e-12)
    assert gradient.inspect(0.3, 0.7).stats["stop_reason"] == "node limit"


def test_stats_name_the_rule(rules, capsys):
    rules("\nrule creep [rounding]: exp(x) => 1 / exp(0 - x)")
    assert main(["--expr", "exp(x)", "--wrt", "x", "--rules", "mine.rules", "--stats", "--at", "0"]) == 0
    out, err = capsys.readouterr()
    assert out == '{"value": 1.0, "grad": {"x": 1.0}}\n'
    assert "limit; still firing: `creep` (mine.rules:2)" in err


def test_a_phase_that_must_finish_names_its_endless_rule(rules, monkeypatch):
    monkeypatch.setenv("SATGRAD_MAX_EGRAPH_ROWS", "1000")
    endless = rules("phase derivatives\nrule fork: sin(x) => sin(x + 1) * sin(x + 2)")
    with pytest.raises(sg.LimitError, match="(?s)mine.rules:2.*`fork` was still firing.*SATGRAD_MAX_EGRAPH_ROWS"):
        sg.grad(lambda x: np.sin(x), rules=endless)(1.0)


def sums(count):
    return "sin(x) + " + " + ".join(f"cos(x + {k})" for k in range(1, count))


def test_a_round_that_outlasts_the_time_limit_is_left_behind(rules, monkeypatch, capsys):
    rules(SLOW)
    monkeypatch.setattr(saturate, "SIMPLIFY_SECONDS", 0.0)
    assert main(["--expr", sums(45), "--rules", "mine.rules", "--stats", "--at", "0.0"]) == 0
    out, err = capsys.readouterr()
    assert float(out.split()[1][:-1]) == pytest.approx(sum(map(math.cos, range(1, 45))))
    assert "time limit; still firing: `slow`" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_is_heard_in_the_middle_of_a_round(rules):
    rules(SLOW)
    script = f"""
import signal, sys
from satgrad.cli import main
from satgrad.egraph.engine.server import Server

unfinished = []

def announced(self, schedule, run=Server.run):
    if "user_exact" in schedule:
        print("exploring", file=sys.__stdout__, flush=True)
    unfinished.append(schedule)
    outcome = run(self, schedule)
    unfinished.pop()
    return outcome

Server.run = announced
signal.signal(signal.SIGINT, signal.default_int_handler)
print(main(["--expr", {sums(250)!r}, "--rules", "mine.rules"]), len(unfinished), flush=True)
main(["--expr", "sin(x)", "--rules", "mine.rules", "--at", "0.0"])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        assert process.stdout.readline() == "exploring\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "130 1\n"
        # The same rules still work, while the abandoned round goes on.
        assert process.stdout.read().endswith('{"value": 0.0}\n')
        watchdog.cancel()
    assert process.returncode == 0


def test_contradictory_rules_are_named_with_their_constants(rules):
    text = "rule one [algebra]: sin(x) => 1\nrule idle [exact]: cos(-x) => cos(x)\nrule two [algebra]: sin(x) => 2\n"
    with pytest.raises(sg.RuleError) as caught:
        sg.grad(lambda x: np.sin(x) * np.cos(-x) + 5.0, rules=rules(text), math="algebra")(1.0)
    assert "the rules `one` (mine.rules:1) and `two` (mine.rules:3) prove that 1.0 equals 2.0" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "function", "message"),
    [
        (
            "rule off [exact]: x**0 => 0",
            lambda x: x**0.0 + x,
            r"`off` \(mine.rules:1\) and `\w+` \(\w+.rules:\d+\).* 0.0 equals 1.0",
        ),
        (
            "rule a [exact]: exp(x) => inf\nrule b [exact]: exp(x) => 3",
            lambda x: np.exp(x),
            "`a`.*`b`.* 3.0 equals inf",
        ),
        (
            "rule up [exact]: number(a) => number(a + 1) if a == 7",
            lambda x: 7.0 * x,
            "rule `up`.* proves that 7.0 equals 8.0",
        ),
    ],
)
def test_other_contradictions(rules, text, function, message):
    with pytest.raises(sg.RuleError, match=message):
        sg.jit(function, rules=rules(text))(1.5)


def test_true_rules_whose_rounding_differs_are_no_contradiction(rules):
    text = "rule a [algebra]: sin(x) => 0.3\nrule b [algebra]: sin(x) => 0.3000000000001"
    compiled = sg.jit(lambda x: np.sin(x), rules=rules(text), math="algebra")
    assert compiled(1.0) == pytest.approx(math.sin(1.0))
    assert compiled.inspect(1.0).stats["stop_reason"] == "rounding limit"


def test_any_thread_can_compile():
    assert sg.grad(lambda x: x * x + 0.375)(2.0) == 4.0
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda f: sg.grad(f)(2.0), [lambda x: 3.25 * x, lambda x: 4.25 * x])) == [3.25, 4.25]


def test_an_egraph_that_cannot_be_made_keeps_nobody_waiting(monkeypatch):
    monkeypatch.setattr(worker, "Server", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        worker.Worker().run("(run)", time.perf_counter() + 60)


@pytest.fixture
def as_if_forked(monkeypatch):
    if hasattr(worker.bindings().EGraph, "num_threads"):
        pytest.skip("this egglog needs no helper process")
    monkeypatch.setattr(worker, "_may_lack_threads", True)


def test_a_helper_process_passes_errors_on(as_if_forked):
    helped = worker.Worker()
    with pytest.raises(sg.RuleError, match="Absent"):
        helped.command("(Absent 1)")
    with pytest.raises(RuntimeError, match="KeyError"):
        helped.tables(["absent"])


@pytest.mark.parametrize("executable", [None, "/no/such/python"])
def test_an_egraph_works_where_no_helper_can_start(as_if_forked, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    alone = worker.Worker()
    alone.command("(relation Known (i64))", "(push)", "(Known 1)")
    assert alone.size() == 1 and not alone.pop()
