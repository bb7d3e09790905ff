"""`.explain()`, and a compilation as an egglog program and as a page."""

import json
import os
import re
import runpy
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from egglog import bindings

import satgrad as sg
from satgrad.cli import main

RULES = """\
primitive softplus(x) = log1p(exp(x))
d softplus(x) / dx = 1 / (1 + exp(-x))
rule unfold [rounding]: softplus(x) - softplus(-x) => x
rule circle [algebra]: sin(x)**2 + cos(x)**2 => 1
"""
HOSTILE = "</script></pre><img src=x onerror=alert(1)><!-- \"'&amp;"
P, RETURNS = np.array([0.1, 0.1, 0.8]), np.array([0.3, -0.2])


def garch(p, returns):
    h, total = 1.0, 0.0
    for r in returns:
        total += np.log(h) + r * r / h
        h = p[0] + p[1] * r * r + p[2] * h
    return 0.5 * total


def relax(start, steps):
    u = start.copy()
    for _ in range(steps):
        for i in range(1, len(u)):
            if u[i] > 0:
                u[i] = u[i] * u[i - 1]
    return u.sum()


def power(x, n):
    return x if n == 0 else x * power(x, n - 1)


def line_of(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def section(text, title):
    return next(part for part in text.split("\n\n") if part.startswith(title))


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "mine.rules"
    path.write_text(RULES)
    return sg.load_rules(path)


def test_a_users_rules_come_first_also_at_second_order(rules):
    def f(x):
        return rules.softplus(x) * (rules.softplus(2 * x) - rules.softplus(-(2 * x)))

    text = sg.grad(sg.grad(f, rules=rules)).inspect(0.5).explain()
    title, own, partials, *_ = text.split("\n\n")
    assert "reverse mode, then reverse mode" in title
    assert re.search(r"d softplus/dx +\S+mine.rules:2 += 1 / \(1 \+ exp\(-x\)\)", own)
    assert re.search(r"unfold +\S+mine.rules:3", own)
    assert "circle" not in text and re.search(r"Not used: line 4 .*needs math='algebra'", own)
    assert re.search(r"d exp/dx +exponential.rules:\d+", partials)  # Only the second derivative needs it.


def test_every_rule_that_fired_is_listed():
    seen = sg.grad(garch).inspect(P, RETURNS)
    fired = {name for stage in seen.stats["stages"] for name in stage["matches"]}
    assert len(fired) > 30 and all(re.search(rf"{re.escape(name)}(:| +\S+:)\d+", seen.explain()) for name in fired)
    assert json.loads(json.dumps(seen.stats))["stop_reason"] == "saturated"


def test_tapes_are_explained_in_the_users_terms():
    assert "forward mode is cheaper than a tape" in sg.grad(garch).inspect(P, RETURNS).explain()
    tapes = section(sg.grad(garch, wrt=(0, 1)).inspect(P, RETURNS).explain(), "Taped or recomputed")
    assert f"{line_of(garch, 2)}: for r in returns:\n    tape: 8 bytes per iteration" in tapes
    assert re.search(r"taped +h +line \d+ +it comes from the iteration before", tapes)
    assert re.search(r"recomputed +r +line \d+ +nothing overwrites `returns`", tapes)


def test_tape_bytes_count_numbers_and_truth_values():
    seen = sg.grad(relax).inspect(P, 2)
    assert "for i in range(1, len(u)):\n    tape: 17 bytes per iteration" in seen.explain()
    assert re.search(r"taped +u\[i\] +line \d+ +`u` does not last unchanged", seen.explain())
    assert "Nothing is taped" in sg.jit(relax).inspect(P, 2).explain()


def test_derivatives_and_tapes_are_named_after_variables():
    term = sg.grad(garch, wrt=(0, 1)).inspect(P, RETURNS).term
    assert {"d_h", "h_tape", "d_p", "d_p2"} <= set(re.findall(r"\w+", term))


# ---- egglog


def run_egglog(text):
    """Command by command: egglog 13 copies the whole text for each expression in it."""
    graph, commands = bindings.EGraph(), re.split(r"\n(?=\()", text)
    return [output for command in commands for output in graph.run_program(*graph.parse_program(command))]


def test_egglog_derives_the_gradient_by_itself(capsys):
    assert main(["--expr", "sin(x) * 1e300", "--wrt", "x", "--emit", "egglog"]) == 0
    text = capsys.readouterr().out
    assert "(input " not in text and "(include " not in text
    extracted = [str(output) for output in run_egglog(text) if isinstance(output, bindings.ExtractBest)]
    assert '(Op1 "cos" (Carry (Ahead 0) (Own 1)))' in extracted[-1] and "sin" not in extracted[-1]
    with pytest.raises(bindings.EggSmolError, match="Check failed"):
        run_egglog(re.sub(r'(\(union \(Line# "\w+"\) \(Op1) "cos"', r'\1 "tan"', text))


def test_egglog_is_not_asked_to_extract_a_huge_tree():
    def doubling(x):
        for _ in (0,) * 70:
            x = x * x
        return x

    text = sg.jit(doubling).inspect(1.0).egglog()
    assert "(check " in text and "(extract " not in text
    assert run_egglog(text)


@pytest.mark.parametrize(
    ("function", "args"), [pytest.param(garch, (P, RETURNS), id="sweeps_share_the_top"), (power, (1.5, 3))]
)
def test_egglog_confirms_the_extracted_program(function, args):
    text = sg.grad(function).inspect(*args).egglog()
    assert "(check (= (Adjoint" in text
    assert run_egglog(text)


# ---- The page


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, kind):
        return sum(attributes.get("class") == kind for _, attributes in self.tags)


@pytest.fixture
def hostile(tmp_path, monkeypatch):
    """The command for a model whose every piece of text looks like markup or code."""
    monkeypatch.chdir(tmp_path)
    file = "a&b'; (x).py" if os.name == "nt" else '<b>"&\n(panic).py'
    source = f"def f(x):\n    if x > 9:  # {HOSTILE}\n        raise ValueError({HOSTILE!r})\n    return x * x + x\n"
    (tmp_path / file).write_text(source)
    (tmp_path / f"{file}.rules").write_text("rule less [exact]: x * x + x => x + x * x if 0 < 1")
    return [f"{file}:f", "--wrt", "x", "--rules", f"{file}.rules", "-o", "out"]


def test_text_stays_text(hostile, tmp_path):
    assert main([*hostile, "--emit", "html"]) == 0
    page = Page((tmp_path / "out").read_text())
    assert f"# {HOSTILE}" in page.text and hostile[0][:-2] in page.text
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert not any(name in ("src", "href") or name.startswith("on") for _, given in page.tags for name in given)

    assert main([*hostile, "--emit", "egglog"]) == 0
    assert run_egglog((tmp_path / "out").read_text())

    assert main([*hostile, "--emit", "python"]) == 0
    with pytest.raises(ValueError) as caught:
        runpy.run_path("out")["f_value_and_grad"](10.0)
    assert str(caught.value) == HOSTILE


def test_a_notebook_shows_the_same_page():
    seen = sg.grad(garch).inspect(P, RETURNS)
    page = Page(seen._repr_html_())
    assert page.tags[0][0] == "div" and all(text in page.text for text in ("for r in returns", seen.term, seen.source))
    assert page.count("enode extracted") > 20 and page.count("enode") > 3 and page.count("growth") >= 2
    assert page.text in Page(seen.html()).text


def test_a_large_graph_is_drawn_by_source_line():
    def long(x, y):
        for _ in (0,) * 20:
            x = np.sin(x) * y
            y = x / (1.0 + y)
        return x

    page = Page(sg.grad(long).inspect(1.0, 2.0).html())
    assert "drawn by source line" in page.text and f"{line_of(long, 3)}; " in page.text


MEASURE = """<script>
const box = element => element.getBoundingClientRect(), all = selector => [...document.querySelectorAll(selector)];
const classes = all("details[open] .eclass > rect").map(box);
const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
document.title = JSON.stringify({
  panes: all(".pane").map(box).map(pane => [pane.top, pane.left, pane.right]),
  classes: classes.length,
  overlaps: classes.filter(a => classes.some(b => meet(a, b))).length,
  spills: all("details[open] .enode").filter(e => box(e.children[1]).right > box(e.children[0]).right).length,
  fills: [".extracted > rect", ".enode:not(.extracted) > rect"].map(s => getComputedStyle(all(s)[0]).fill),
  excess: document.documentElement.scrollWidth - innerWidth,
  requests: performance.getEntriesByType("resource").length,
});
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(tmp_path):
    # The page forbids scripts, so its policy must go for it to be measured.
    text, policies = re.subn("<meta http-equiv[^>]*>", "", sg.grad(garch).inspect(P, RETURNS).html())
    (tmp_path / "page.html").write_text(text + MEASURE, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1400,2400 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(re.search("<title>(.*?)</title>", dom)[1])

    source, term, kernel = found["panes"]
    assert source[0] == term[0] == kernel[0] and source[2] <= term[1] and term[2] <= kernel[1]
    assert found["classes"] > 20 and found["fills"][0] != found["fills"][1]
    assert (policies, found["overlaps"], found["spills"], found["requests"]) == (1, 0, 0, 0) and found["excess"] <= 0
