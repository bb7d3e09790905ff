"""A compilation as one page of HTML, with no script and nothing to fetch.

The page shows the source, the term and the kernel side by side, then what `explain.py` gathers, and then each run of
the e-graph as a chart of its growth and a drawing of its classes. Large programs are cut down to their largest parts.
"""

from __future__ import annotations

import ast
import keyword
import linecache
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from satgrad.driver.pipeline import Pipeline
from satgrad.egraph.report.sketch import EClass, sketch
from satgrad.egraph.runs import Run
from satgrad.inspection import explain
from satgrad.inspection.markup import Content, Markup, tag
from satgrad.inspection.picture import Drawing, growth_chart
from satgrad.terms.support.errors import Position

_MOST_LINES = 5000
_MOST_CHARTS, _MOST_GRAPHS = 12, 6
_MOST_CLASSES, _MOST_DRAWINGS = 70, 20  # In one drawing, and of one e-graph.
_WORDS = "|".join([*keyword.kwlist, "function", "next", "provided", "ascending", "descending", "below"])
_TOKENS = re.compile(
    rf"""(?P<comment>#.*)|(?P<string>"{{3}}.*|"[^"]*"|'[^']*')|\b(?P<word>{_WORDS})\b|(?<![\w.])(?P<number>\d[\w.]*)"""
)
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_STAGES = {"reverse": "Reverse mode", "forward": "Forward mode"}


def document(title: str, body: Markup) -> str:
    head = tag("head", _HEAD, tag("title", f"{title} - satgrad"))
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", body, style="margin: 0"), lang="en")


def page(pipeline: Pipeline, runs: Sequence[Run], term: str, kernel: str) -> Markup:
    """The page's body. Its styles apply only within it, so it can stand in a notebook."""
    panes: dict[str, Content] = {"Source": _sources(pipeline, runs)}
    panes |= {"Term": _listing(term.splitlines()), "Kernel": _listing(kernel.splitlines())}
    return tag(
        "div",
        tag("style", Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))),
        tag("h1", pipeline.term.name, " ", tag("small", explain.summary(pipeline))),
        (tag("p", note, class_="note") for note in explain.notes(pipeline)),
        tag("div", (_section(title, tag("div", x, class_="pane")) for title, x in panes.items()), class_="panes"),
        tag("div", _section("Rules that fired", _rules(pipeline)), _section("Tapes", _tapes(pipeline)), class_="pair"),
        _table("Left to Python", explain.left_to_python(pipeline)),
        _table("Refused if it is reached", explain.traps(pipeline)),
        _section("Growth of the e-graph", _growth(runs)),
        _section("The e-graph", _graphs(runs)),
        class_="satgrad",
    )


def _section(title: str, content: Content) -> Markup:
    return tag("section", tag("h2", title), content)


def _listing(lines: Sequence[str], first: int = 1) -> Markup:
    shown = [*lines[:_MOST_LINES], *[f"# and {len(lines) - _MOST_LINES:,} more lines"] * (len(lines) > _MOST_LINES)]
    return tag("pre", (tag("span", _coloured(line), "\n", data_line=n) for n, line in enumerate(shown, first)))


def _coloured(line: str) -> Iterator[str]:
    end = 0
    for found in _TOKENS.finditer(line):
        yield from (line[end : found.start()], tag("i", found[0], class_=found.lastgroup))
        end = found.end()
    yield line[end:]


def _sources(pipeline: Pipeline, runs: Sequence[Run]) -> Iterator[Markup]:
    """A listing of each function that some term came from."""
    nodes = (node for run in runs if run.readback for node in run.readback.snapshot.facts.nodes if node)
    files: dict[str, dict[int, str]] = defaultdict(dict)
    for position in filter(None, (pipeline.trace.position, *(node.position for node in nodes))):
        files[position.file][position.line] = position.text
    for file, used in files.items():
        yield tag("p", file, class_="file")
        lines = [line.rstrip() for line in linecache.getlines(file)]
        is_current = all(lines[n - 1 : n] and lines[n - 1].strip() == text.strip() for n, text in used.items())
        for first, last in _definitions(lines if is_current else [], used):
            yield _listing(lines[first - 1 : last] if is_current else [used[first].rstrip()], first)
    if not files:
        yield tag("p", "It has no source in Python.", class_="file")


def _definitions(lines: Sequence[str], used: Collection[int]) -> list[tuple[int, int]]:
    """The first and last line of each outermost function that holds a used line, or else that line alone."""
    try:
        trees = list(ast.walk(ast.parse("\n".join(lines))))
    except SyntaxError:
        trees = []
    spans = [(t.lineno, t.end_lineno or t.lineno) for t in trees if isinstance(t, ast.FunctionDef | ast.Lambda)]
    return sorted({next((span for span in spans if span[0] <= n <= span[1]), (n, n)) for n in used})


def _rules(pipeline: Pipeline) -> Iterator[Markup]:
    fired = explain.fired_rules(pipeline.engine, pipeline.runs.reports)
    for kind, rules in fired.items():
        idle = list(explain.idle_rules(pipeline, rules)) if kind == explain.OWN else []
        if rules or idle:
            most = max((rule.matches for rule in rules), default=1)
            rows = (_rule_row(rule, most) for rule in rules)
            title = _summary(kind, f"{_counted(len(rules), 'rule')}, {_counted(sum(r.matches for r in rules), 'time')}")
            is_open = "" if kind != explain.STRUCTURE else None
            yield tag("details", title, tag("table", rows), (tag("p", x, class_="hint") for x in idle), open=is_open)


def _rule_row(rule: explain.Fired, most: int) -> Markup:
    count = tag("td", rule.matches, class_="count", style=f"--share: {100 * rule.matches // most}%")
    place = tag("td", explain.place(rule.position), class_="place")
    return tag("tr", count, tag("th", rule.name), tag("td", tag("code", rule.statement)), place)


def _summary(title: Content, detail: str) -> Markup:
    return tag("summary", title, " ", tag("small", detail))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def _tapes(pipeline: Pipeline) -> Iterator[Markup]:
    loops = explain.loops(pipeline)
    for loop in loops:
        rows = (tag("tr", map(_cell, (how, f"`{value}`", *rest))) for how, value, *rest in loop.rows)
        title = _summary(tag("code", loop.text), f"{loop.place}; tape: {loop.size}")
        yield tag("details", title, tag("table", rows), open="")
    if not loops:
        yield tag("p", "Nothing is taped.", class_="hint")


def _table(title: str, rows: Sequence[Sequence[str]]) -> list[Markup]:
    return [_section(title, tag("table", (tag("tr", map(_cell, row)) for row in rows)))] if rows else []


def _cell(text: str) -> Markup:
    return tag("td", (tag("code", part) if k % 2 else part for k, part in enumerate(text.split("`"))))


def _title(run: Run) -> str:
    return f"{_STAGES.get(run.report.stage, run.report.stage.capitalize())}: {run.report.function}"


def _largest(runs: Iterable[Run], most: int) -> tuple[list[Run], str]:
    """The largest runs, in their order, and a remark on those that are left out."""
    listed = list(runs)
    kept = sorted(listed, key=lambda run: -run.report.rows)[:most]
    remark = f" These are the {most} largest of {len(listed)} runs." * (len(listed) > most)
    return [run for run in listed if run in kept], remark


def _growth(runs: Sequence[Run]) -> Iterator[Markup]:
    shown, remark = _largest((run for run in runs if run.report.growth), _MOST_CHARTS)
    phases = {"activity": "activity", "load": "building terms", "reverse": "differentiating", "simplify": "simplifying"}
    keys = (tag("span", text, class_=f"key {phase}") for phase, text in phases.items())
    yield tag("p", "Rows after each round of rules.", remark, keys, class_="hint")
    charts = []
    for run, report in ((run, run.report) for run in shown):
        sizes = f"; {report.nodes_before} nodes in, {report.nodes_after} out" * bool(report.nodes_after)
        caption = tag("figcaption", tag("b", _title(run)), tag("small", report.stop_reason, sizes))
        charts.append(tag("figure", caption, growth_chart(report.growth)))
    yield tag("div", charts, class_="charts")


def _graphs(runs: Sequence[Run]) -> Iterator[Markup]:
    shown, remark = _largest((run for run in runs if run.readback), _MOST_GRAPHS)
    legend = "Each box is a class of equal terms, and each line leads to an operand. Checks are left out."
    keys = tag("span", "extracted", class_="key extracted"), tag("span", "not chosen", class_="key passed")
    yield tag("p", legend, remark, keys, class_="hint")
    foremost = next((run for run in reversed(shown) if run.report.stage in _STAGES), shown[-1])
    for run in shown:
        assert run.readback
        if classes := sketch(run.readback):
            detail = f"{_counted(len(classes), 'class')}, {_choices(classes.values())} with a choice"
            is_open = "" if run is foremost else None
            yield tag("details", _summary(_title(run), detail), _drawings(classes), open=is_open)


def _choices(classes: Iterable[EClass]) -> int:
    return sum(len(each.members) > 1 for each in classes)


def _drawings(classes: dict[int, EClass]) -> Iterator[Markup]:
    """A large e-graph is drawn a source line at a time, keeping the parts that have the most choices."""
    if len(classes) <= _MOST_CLASSES:
        yield tag("div", Drawing(classes, classes).svg(), class_="canvas")
        return
    lines: dict[Position | None, list[dict[int, EClass]]] = defaultdict(lambda: [{}])
    for number, each in classes.items():
        pieces = lines[each.position and Position(each.position.file, each.position.line, each.position.text)]
        pieces += [{}] * (len(pieces[-1]) == _MOST_CLASSES)
        pieces[-1][number] = each
    parts = [(position, part) for position, pieces in lines.items() for part in pieces]
    kept = sorted(parts, key=lambda item: -_choices(item[1].values()))[:_MOST_DRAWINGS]
    remark = f" These are the {len(kept)} of {len(parts)} parts with the most choices." * (len(parts) > len(kept))
    yield tag("p", "It is large, so it is drawn by source line.", remark, class_="hint")
    for position, part in sorted(kept, key=lambda item: (item[0].file, item[0].line) if item[0] else ("", 0)):
        detail = f"{explain.place(position)}; {_counted(len(part), 'class')}, {_choices(part.values())} with a choice"
        title = _summary(tag("code", position.text.strip()[:100] if position else ""), detail)
        is_open = "" if part is kept[0][1] else None
        yield tag("details", title, tag("div", Drawing(part, classes).svg(), class_="canvas"), open=is_open)
