"""Each limit ends in a LimitError that says how to raise it, and satgrad's own faults say whose they are."""

import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from fuzz.programs import load

import satgrad as sg
from satgrad.terms.support import limits
from satgrad.terms.support.errors import InternalError

X = np.array([0.3, 0.2])


def chain_of_calls(depth):
    helpers = "".join(f"def h{k + 1}(x): return np.sin(h{k}(x))\n" for k in range(depth))
    return f"def h0(x): return x\n{helpers}def f(x): return h{depth}(x[0])\n"


def unrolled(depth):
    loops = "".join(f"{' ' * (k + 1)}for g{k} in (np.sin, np.cos, np.tanh, np.arctan):\n" for k in range(depth))
    return f"def f(x):\n a = x[0]\n{loops}{' ' * (depth + 1)}a = g0(a)\n return a\n"


def chain_of_tests(length):
    return "def f(x):\n" + "".join(f" if x[0] < {k}.5: return x[1] * {k}\n" for k in range(length)) + " return x[0]\n"


def loops_in_helpers(depth):
    helpers = (f"def h{k + 1}(x):\n for i in range(len(x)):\n  x[i] += h{k}(x)\n return x[0]\n" for k in range(depth))
    return f"def h0(x): return x[0]\n{''.join(helpers)}def f(x): return h{depth}(x)\n"


def nested_tuple(depth):
    return (nested_tuple(depth - 1),) if depth else 2.0


@pytest.mark.parametrize(
    ("limit", "low", "source"), [(limits.PROGRAM_SIZE, 100, unrolled(4)), (limits.NESTING, 12, chain_of_calls(15))]
)
def test_the_remedy_of_a_limit_works(limit, low, source, monkeypatch):
    f = load(source)["f"]
    monkeypatch.setenv(limit.variable, str(low))
    with pytest.raises(sg.LimitError, match=rf"(?s)<program \w+>:\d+: .*limit is {low} .*{limit.variable}={2 * low}"):
        sg.jit(f)(X)
    monkeypatch.setenv(limit.variable, str(10 * low))
    assert sg.jit(f)(X) == pytest.approx(f(X))


def test_nesting_just_within_the_limit_compiles():
    f = load(chain_of_calls(limits.NESTING.default - 5))["f"]
    assert sg.grad(f)(X)[0] == pytest.approx((f(X + 1e-6) - f(X - 1e-6)) / 2e-6)


def test_deeply_nested_data():
    depth = 85
    assert sg.grad(load(f"def f(x): return 2.0 * x{'[0]' * depth}")["f"])(nested_tuple(depth)) == nested_tuple(depth)
    with pytest.raises(sg.LimitError, match="more than 90 deep"):
        sg.jit(lambda x: 1.0)(nested_tuple(95))


@pytest.mark.parametrize("text", ["many", "0", "1e6"])
def test_a_limit_that_is_not_a_count(text, monkeypatch):
    monkeypatch.setenv(limits.PROGRAM_SIZE.variable, text)
    with pytest.raises(sg.LimitError, match=f"{limits.PROGRAM_SIZE.variable} is '{text}'"):
        sg.jit(lambda x: x + 1.0)(1.0)


RULES_PAST_LIMITS = {
    limits.RULE_FILE: None,  # A file without end.
    limits.GUARD_CASES: "rule a [exact]: sin(x) => x if " + " and ".join(["(x > 1 or x < 0)"] * 40),
    limits.PRIMITIVE_PARAMETERS: f"primitive f({', '.join(f'x{k}' for k in range(2000))}) = x0",
    limits.PRIMITIVE_SIZE: "primitive f0(x) = x + 1\n"
    + "".join(f"primitive f{k + 1}(x) = f{k}(f{k}(x))\n" for k in range(60)),
    limits.EGRAPH_ROWS: "phase derivatives\nrule fork: sin(x) => sin(x + 1) * sin(x + 2)",
    limits.EGRAPH_ROUNDS: "phase derivatives\nrule creep: sin(x) => sin(x + 1)",
}
UNDER_CAPS = """
import os, resource
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
from terms.test_limits import *

for source in chain_of_calls(1000), chain_of_tests(100), loops_in_helpers(25), unrolled(16):
    with pytest.raises(sg.LimitError) as caught:
        sg.jit(load(source)["f"])(X)
    print(caught.value.remedy)

os.chdir(sys.argv[1])
for text in RULES_PAST_LIMITS.values():
    Path("mine.rules").write_text(text or "")
    with pytest.raises(sg.LimitError) as caught:
        sg.grad(sine, rules=sg.load_rules("mine.rules" if text else "/dev/zero"))(X)
    print(caught.value.remedy)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
@pytest.mark.sweep
def test_programs_and_rules_far_past_the_limits_end_within_caps_on_memory_and_time(monkeypatch, tmp_path):
    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path))
    for limit, low in (limits.PROGRAM_SIZE, 5000), (limits.EGRAPH_ROWS, 10_000), (limits.EGRAPH_ROUNDS, 100):
        monkeypatch.setenv(limit.variable, str(low))
    command = [sys.executable, "-c", UNDER_CAPS, tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert run.returncode == 0, run.stderr
    calls, tests, loops, size, *rules = run.stdout.splitlines()
    for limit, remedy in zip(RULES_PAST_LIMITS, rules, strict=True):
        assert limit.variable in remedy
    assert limits.NESTING.variable in calls and limits.PROGRAM_SIZE.variable in size
    assert "cannot be raised" in tests and "cannot be raised" in loops


def test_the_manual_has_every_limit():
    rows = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8").splitlines()
    for limit in (each for each in vars(limits).values() if isinstance(each, limits.Limit)):
        assert any(f"`{limit.variable}`" in row and f"{limit.default:,}" in row for row in rows), limit


def sine(x):
    return np.sin(x[0]) * 1.0625


@pytest.mark.parametrize(
    "broken",
    ["satgrad.frontend.core.scalars.primitive", "satgrad.egraph.runs.Extraction", "satgrad.driver.pipeline.lower"],
)
def test_a_fault_of_ours_says_so_and_how_to_reproduce_it(broken, monkeypatch, tmp_path):
    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(InternalError) as caught:
        patch.setattr(broken, None)
        sg.grad(sine)(X)
    caught.match(r"(?s)test_limits.py:\d+: TypeError.*a fault in satgrad.*to reproduce.*sine.*numpy \d")
    assert sg.grad(sine)(X)[0] == pytest.approx(1.0625 * np.cos(X[0]))


@pytest.mark.compiled
@pytest.mark.direct
def test_a_fault_within_llvm_shows_no_traceback_of_it(monkeypatch, tmp_path):
    from llvmlite import binding

    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("satgrad.runtime.kernel.MachineCode", binding.parse_assembly)
    with pytest.raises(InternalError, match="a fault in satgrad") as caught:
        sg.grad(sine)(X)
    assert "site-packages" not in "".join(traceback.format_exception(caught.value))


def test_an_error_in_a_users_hook_stays_theirs():
    class Sealed:
        __slots__ = ()

    sg.materialization(of=Sealed, split=lambda _: {}["level"], build=Sealed)
    SETTINGS.append(Sealed())
    with pytest.raises(KeyError, match="level"):
        sg.jit(lambda x: x * SETTINGS[0].level)(1.0)


SETTINGS = []
