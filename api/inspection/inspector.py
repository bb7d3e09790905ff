"""What `.inspect(*args)` returns: the term, the kernel's source, and reports on how they were made.

It reads all of these from the pipeline of one specialisation. `explain.py` writes the text, and `page.py` the HTML.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from satgrad.driver.pipeline import Pipeline
from satgrad.egraph.report.script import egglog_program
from satgrad.inspection.explain import explanation, limits, summary
from satgrad.inspection.markup import Markup
from satgrad.inspection.page import document, page
from satgrad.terms.printer import show


class Inspection:
    """A function as it is compiled for some arguments. A notebook shows it as a page."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.term: str = show(pipeline.term, pipeline.routines(pipeline.term))
        self.source: str = pipeline.source()

    @property
    def stats(self) -> dict[str, Any]:
        """Sizes, costs and times, in all and for each run of the e-graph."""
        reports = self._pipeline.runs.reports
        stopped = [report for report in reports if report.stop_reason != "saturated"]
        return {
            "stop_reason": stopped[0].stop_reason if stopped else "saturated",
            "backend": self._pipeline.options.backend,
            "limits": limits(self._pipeline),
            "nodes": reports[-1].nodes_after,
            "cost": reports[-1].cost,
            "seconds": sum(report.seconds for report in reports),
            "stages": [dataclasses.asdict(report) | {"matches": dict(report.matches)} for report in reports],
        }

    def explain(self) -> str:
        """The rules that fired, and what was taped or recomputed and why."""
        return explanation(self._pipeline)

    def egglog(self) -> str:
        """A program that egglog runs by itself: the rules, each run's facts, and checks of its results."""
        pipeline = self._watched
        title = f"{pipeline.term.name}: {summary(pipeline)}"
        return egglog_program(pipeline.engine, pipeline.runs.kept or (), title)

    def html(self) -> str:
        """One self-contained page: source, term and kernel, the rules that fired, and the e-graph."""
        return document(self._pipeline.term.name, self._repr_html_())

    def _repr_html_(self) -> Markup:
        return page(self._watched, self._watched.runs.kept or (), self.term, self.source)

    def __repr__(self) -> str:
        return f"<inspection of {self._pipeline.term.name}: see .term, .source, .stats and .explain()>"

    @functools.cached_property
    def _watched(self) -> Pipeline:
        """A second compilation of the function, which keeps its e-graphs. They are too large to keep every time."""
        pipeline = Pipeline(self._pipeline.trace, self._pipeline.options)
        pipeline.runs.kept = []
        pipeline.routines(pipeline.term)
        return pipeline
