"""The text of `.explain()`: which rules fired, what each loop tapes and why, and which loops run on threads.

The user's own rules and the mathematics come first, and the rules about program structure last. The HTML page shows the
same facts, so they are gathered by functions of their own.
"""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from satgrad.driver.pipeline import Pipeline
from satgrad.egraph.saturate import Report, Saved
from satgrad.frontend.core.faults import Trap
from satgrad.rules.dsl.ruleset import Engine
from satgrad.rules.dsl.statements import TIERS
from satgrad.runtime.backends import obstacle
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.callees import callee_of, parts
from satgrad.terms.program import Function, Kind, Region
from satgrad.terms.support.errors import Position
from satgrad.terms.traverse import live_nodes, reached
from satgrad.terms.types import BOOL, Buffer

OWN, PARTIALS, IDENTITIES, STRUCTURE = "Your rules", "Derivatives of primitives", "Identities", "Program structure"
_STEPS = {"reverse": "reverse mode", "forward": "forward mode"}
_NO_TAPE = "0 bytes per iteration"
_WIDTH = 120
_MOST_VALUES = 30  # Of each kind, in one loop.


class Fired(NamedTuple):
    name: str
    matches: int
    position: Position
    statement: str  # On one line, without its name.


class Loop(NamedTuple):
    place: str
    text: str
    size: str  # How much it adds to its tapes in each iteration.
    rows: list[tuple[str, str, str, str]]  # Taped or recomputed; what; where; why.


def place(position: Position | None) -> str:
    return f"{position.file}:{position.line}" if position else "a function of the library"


def fired_rules(engine: Engine, reports: Iterable[Report]) -> dict[str, list[Fired]]:
    """The rules that matched in any run, by kind, each kind in the order of its files."""
    matches = sum((report.matches for report in reports), Counter[str]())
    kinds: dict[str, list[Fired]] = {OWN: [], PARTIALS: [], IDENTITIES: [], STRUCTURE: []}
    for name in filter(matches.__contains__, engine.rules.names):
        entry = engine.entry(name)
        is_partial, tier = name.startswith("d "), _tier(entry.ruleset)
        lines = (entry.text.partition("=" if is_partial else ":")[2]).strip().splitlines()
        statement = " ".join(" ".join(lines).split())
        statement = f"= {statement}" if is_partial else f"[{tier}] {statement}" if tier else statement
        kind = OWN if entry.is_users else PARTIALS if is_partial else IDENTITIES if tier else STRUCTURE
        kinds[kind].append(Fired(name, matches[name], entry.position, statement))
    return {kind: sorted(rules, key=lambda r: (r.position.file, r.position.line)) for kind, rules in kinds.items()}


def _tier(ruleset: str) -> str | None:
    return next((tier for tier in TIERS if ruleset.endswith(tier)), None)


def idle_rules(pipeline: Pipeline, fired: Sequence[Fired]) -> Iterator[str]:
    """Why each of the user's other rules did nothing."""
    engine, options, names = pipeline.engine, pipeline.options, {rule.name for rule in fired}
    idle: dict[tuple[str, str], list[int]] = defaultdict(list)
    for entry in (engine.entry(name) for name in engine.rules.names if name not in names):
        if entry.is_users:
            tier, reason = _tier(entry.ruleset), "nothing matched, or a guard could not be proved"
            if tier and not options.optimize:
                reason = "optimize is off"
            elif tier and TIERS.index(tier) > TIERS.index(options.math):
                reason = f"its tier needs math={tier!r}"
            elif entry.ruleset == "derivatives":
                reason = "that derivative was not needed"
            idle[entry.position.file, reason].append(entry.position.line)
    for (file, reason), lines in idle.items():
        yield f"Not used: line{'s' * (len(lines) > 1)} {', '.join(map(str, sorted(lines)))} of {file} ({reason})"


def summary(pipeline: Pipeline) -> str:
    reports = pipeline.runs.reports
    steps = [_STEPS[report.stage] for report in reports if report.stage in _STEPS]
    done = ", then ".join(steps) if len(steps) <= 3 else f"{len(steps)} derivatives of it and of what it calls"
    settings = f"math={pipeline.options.math!r}" if pipeline.options.optimize else "optimize=False"
    return f"{done or 'no derivative'}; {settings}"


def limits(pipeline: Pipeline) -> list[str]:
    """A sentence for each limit that stopped the simplifiers, naming the rules that took them there."""
    sentences = []
    for report in pipeline.runs.reports:
        if report.stop_reason != "saturated":
            rules = [f"`{name}` ({place(pipeline.engine.entry(name).position)})" for name in report.still_firing]
            blame = f"; still firing: {', '.join(rules)}" if rules else ""
            sentences.append(f"Simplifying stopped at the {report.stop_reason}{blame}")
    return list(dict.fromkeys(sentences))


def notes(pipeline: Pipeline) -> list[str]:
    found = (f"{report.function}: {note}" for report in pipeline.runs.reports for note in report.notes)
    fallback = [f"Numba compiles the kernel. The direct route cannot, since {why}"] if (why := obstacle()) else []
    return [*dict.fromkeys(found), *limits(pipeline), *fallback]


def left_to_python(pipeline: Pipeline) -> list[tuple[str, str, str]]:
    """For each call that Python makes: its line, what it is, and whether it may be made many times."""
    if not (desk := pipeline.trace.desk):
        return []
    graph = CallGraph(pipeline.trace.function)
    calls = [call for calls in graph.calls.values() for call in calls]

    def callees(function: Function) -> list[Function]:
        return [part for call in graph.calls[function] for part in parts(callee_of(call))]

    in_loops = [part for call in calls if call.scope.loop_depth for part in parts(callee_of(call))]
    repeated = reached([*in_loops, *(function for function in graph.calls if function.is_recursive)], callees)
    sites = [site for site in desk.sites if site.extern in graph.calls]
    rows = (
        (place(site.position), site.request.name, "in a loop" * (site.extern in repeated), site.shapes)
        for site in sites
    )
    return [*dict.fromkeys((at, name, loop if is_known else "not reached yet") for at, name, loop, is_known in rows)]


def traps(pipeline: Pipeline) -> list[tuple[str, str]]:
    faults = (fault for fault in pipeline.trace.faults if isinstance(fault, Trap))
    return [*dict.fromkeys((place(trap.refusal.position), trap.refusal.cause) for trap in faults)]


def loops(pipeline: Pipeline) -> list[Loop]:
    """Each loop that writes a tape in the final term, or that has a value which a reverse sweep needs."""
    sizes: dict[Position | None, list[str]] = defaultdict(list)
    for function in (pipeline.term, *pipeline.routines(pipeline.term).values()):
        for loop, size in _bytes_per_iteration(function).items():
            sizes[loop.position].append(f"{size} byte{'s' * (size > 1)} per {_unit_of(loop)}")
    values: dict[Position | None, dict[Saved, None]] = defaultdict(dict)
    for saved in (saved for report in pipeline.runs.reports for saved in report.saved):
        values[saved.loop][saved] = None
    return [
        Loop(place(at), at.text.strip() if at else "", ", and ".join(sizes.get(at, [_NO_TAPE])), _rows(values[at]))
        for at in sorted({*sizes, *values}, key=lambda at: (at.file, at.line) if at else ("", 0))
    ]


def _rows(values: Collection[Saved]) -> list[tuple[str, str, str, str]]:
    rows = []
    for verb in ("taped", "recomputed", "shared"):
        listed = [saved for saved in values if saved.how == verb]
        listed.sort(key=lambda saved: (saved.position.line if saved.position else 0, saved.value))
        rows += [(verb, s.value, _line(s.position, s.loop), s.reason) for s in listed[:_MOST_VALUES]]
        rows += [(verb, f"{len(listed) - _MOST_VALUES} more", "", "")] * (len(listed) > _MOST_VALUES)
    return rows


def _line(position: Position | None, loop: Position | None) -> str:
    return "" if not position else f"line {position.line}" if loop and loop.file == position.file else place(position)


def _bytes_per_iteration(function: Function) -> Counter[Region]:
    sizes = Counter[Region]()
    for node in live_nodes(function.result):
        if node.op == "store" and node.args[-1].op == "trusted" and isinstance(node.type, Buffer):
            loop = next((region for region in node.scope.outwards() if region.is_loop), None)
            if loop:
                sizes[loop] += 1 if node.type.element is BOOL else 8
    return sizes


def _unit_of(loop: Region) -> str:
    """What to call one iteration of a loop. An inner loop on the same line is over an array's elements."""
    is_inner = any(outer.is_loop and outer.position == loop.position for outer in loop.parent.outwards())
    return ("element" if is_inner else "iteration") + " of its reverse" * (loop.kind is Kind.DESCENDING)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _listed(rules: Sequence[Fired]) -> list[str]:
    return columns([(f"{rule.matches:4}x", rule.name, place(rule.position), rule.statement) for rule in rules])


def _summarised(rules: Sequence[Fired]) -> Iterator[str]:
    files: dict[str, list[Fired]] = defaultdict(list)
    for rule in rules:
        files[rule.position.file].append(rule)
    for file, listed in files.items():
        lead = f"{sum(rule.matches for rule in listed):4}x  {file:{max(map(len, files))}}  "
        names = " ".join(f"{rule.name}:{rule.position.line}" for rule in listed)
        yield from textwrap.wrap(names, _WIDTH - 2, initial_indent=lead, subsequent_indent=" " * len(lead))


def _described(loop: Loop) -> list[str]:
    return [f"{loop.place}: {loop.text}", f"  tape: {loop.size}", *(f"  {line}" for line in columns(loop.rows))]


def _threads(pipeline: Pipeline) -> Iterator[str]:
    """One line of source may have become several loops, such as one for each sweep."""
    outcomes: dict[Position, list[str]] = defaultdict(list)
    for position, reason in pipeline.verdicts():
        if position:
            outcomes[position].append(f"  serial: {reason}" if reason else "  on threads")
    for at in sorted(outcomes, key=lambda at: (at.file, at.line)):
        yield from (f"{place(at)}: {at.text.strip()}", *outcomes[at])
    if pipeline.options.parallel and pipeline.routines(pipeline.term):
        yield "Loops in a function that stays a call, as a recursive one does, are serial within that call."
    elif pipeline.options.parallel and not outcomes:
        yield "There are no loops."


def explanation(pipeline: Pipeline) -> str:
    fired = fired_rules(pipeline.engine, pipeline.runs.reports)
    sections = {
        "Notes": notes(pipeline),
        "Left to Python": columns(left_to_python(pipeline)),
        "Refused if it is reached": columns(traps(pipeline)),
        OWN: [*_listed(fired[OWN]), *idle_rules(pipeline, fired[OWN])],
        PARTIALS: _listed(fired[PARTIALS]),
        IDENTITIES: _listed(fired[IDENTITIES]),
        "Taped or recomputed": [line for loop in loops(pipeline) for line in _described(loop)] or ["Nothing is taped."],
        "Threads": list(_threads(pipeline)),
        f"{STRUCTURE} (rule:line)": list(_summarised(fired[STRUCTURE])),
    }
    texts = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([f"{pipeline.term.name}: {summary(pipeline)}", *texts])
