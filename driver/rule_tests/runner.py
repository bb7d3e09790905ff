"""Running one rule test program: the rules under test compile it, and the reference interpreter runs the term.

Plain Python is the judge, by finite differences if the program takes a derivative. No machine code is made, so a
program is quick to try. The result says which rules fired, so that a fault can be traced to one of them.
"""

from __future__ import annotations

import hashlib
import itertools
import linecache
import math
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from satgrad.driver.dispatch import Dispatcher
from satgrad.driver.options import Options, complete
from satgrad.driver.rule_tests.programs import HELPERS, Program
from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import Report
from satgrad.frontend.core.library import implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Static, Value
from satgrad.frontend.libraries import numpy_linalg
from satgrad.rules.dsl.ruleset import Engine, Rules
from satgrad.terms.array_values import values_of
from satgrad.terms.interpret import interpret
from satgrad.terms.support.errors import CompileError, NotDifferentiableError
from satgrad.terms.trees import Tree

_POINT = np.array([0.43, 0.71, 0.58, 0.27, 0.86, 0.35, 0.64, 0.19, 0.92])
_DIRECTIONS = np.random.default_rng(0).uniform(-1, 1, (3, len(_POINT)))
_STEPS = (1.0, 1e-4, 1e-3, 4e-3)  # By the order of the derivative.
_TOLERANCE = 1e-6
_FRAME = """
def {name}(x):
    s, u = x[8] * x[7], x[:3] * x[3]
{body}
    return s + np.sin(u[0] + u[1] * u[2])
"""
_DERIVATIVES = {
    "f": "\ndef {outer}(x):\n    return sg.jvp({inner}, (x,), (directions[{order}],))[1]\n",
    "r": "\ndef {outer}(x):\n    return sg.grad({inner})(x) @ directions[{order}]\n",
}


@dataclass(frozen=True)
class Result:
    fired: frozenset[str]
    fault: str | None  # What went wrong, and on which program.
    is_refusal: bool = False
    is_wrong: bool = False  # Whether it ran, and gave another number than the judge's.


def on_arrays(rules: Rules, op: str, *operands: Any) -> Any:
    """Lets a program use any operation on arrays, even one that only derivatives produce."""
    primitives = Engine(rules).primitives
    results = values_of(next(each for each in primitives.arrays.values() if each.stem == op), operands, primitives)
    return results if results[1:] else results[0]


@implements(on_arrays)
def _trace_on_arrays(tracer: Tracer, rules: Static, op: Static, *operands: Value) -> Value:
    return numpy_linalg.apply(tracer, op.obj, *operands)


class _Watched(Dispatcher):
    """Keeps the reports of the front end's questions, and takes no answer from the disk."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, None)
        self.reports: list[Report] = []

    def _ask(self, question: Tree) -> Tree:
        if repr(question) not in self._answers:
            self.reports.append(Report("question", ""))
            self._answers[repr(question)] = answer(Engine(self.options.rules), question, self.reports[-1])
        return self._answers[repr(question)]

    def interpreted(self, function: Callable[..., Any]) -> float:
        specialisation, inputs = self.find(function, (_POINT.copy(),), {})
        traced, pipeline = specialisation.trace, specialisation.pipeline
        try:
            term, routines = pipeline.term, pipeline.routines(pipeline.term)
        finally:
            self.reports += pipeline.runs.reports
        _, leaves = interpret(term, inputs.leaves, pipeline.engine.primitives, traced.faults, routines)
        return float(traced.make_result(leaves, inputs))


def run(program: Program, functions: Mapping[str, Any], rules: Rules) -> Result:
    """`functions` are further names that the program may call."""
    namespace = _loaded(program, {**functions, "rules": rules})
    compiler = _Watched(complete({"rules": rules, "math": "algebra", "optimize": program.is_optimised}))
    fault, is_refusal, is_wrong = None, False, False
    try:
        found = compiler.interpreted(namespace[f"order{len(program.mode)}"])
        if program.plain is None:
            fault = "a function that is not linear is transposed"
        elif not math.isclose(found, wanted := _expected(namespace["plain"], len(program.mode)), rel_tol=_TOLERANCE):
            judge = "finite differences give" if program.mode else "plain Python gives"
            fault = f"the rules give {found:.8g}, but {judge} {wanted:.8g}"
            is_wrong = math.isfinite(wanted)
    except CompileError as error:
        if program.plain is not None or not isinstance(error, NotDifferentiableError):
            fault, is_refusal = f"it is refused: {error.cause}", True
    except Exception as error:  # A wrong rule can make a term that nothing downstream expects.
        fault = f"it fails with {error!r}"
    fired = frozenset(name for report in compiler.reports for name in report.matches)
    fault = fault and f"{_described(program)}, {fault}:{_source('f', program.body).rstrip()}"
    return Result(fired, fault, is_refusal, is_wrong)


def ask(question: Tree, wanted: Tree, rules: Rules) -> Result:
    report = Report("question", "")
    try:
        found = answer(Engine(rules), question, report)
    except CompileError as error:
        found = error.cause
    fault = f"the answer to {question} is {found}, not {wanted}" if found != wanted else None
    return Result(frozenset(report.matches), fault)


def _described(program: Program) -> str:
    modes = " over ".join({"f": "forward", "r": "reverse"}[letter] for letter in reversed(program.mode))
    return f"for {f'a slope in {modes} mode' if modes else 'the value'} at x = {_POINT.tolist()}"


def _source(name: str, body: str) -> str:
    matrix = "m = x.reshape(3, 3) + DIAGONAL\n" if re.search(r"\bm\b", body) else ""
    return _FRAME.format(name=name, body=textwrap.indent(matrix + body, "    "))


def _loaded(program: Program, functions: Mapping[str, Any]) -> dict[str, Any]:
    source = HELPERS + _source("order0", program.body) + _source("plain", program.plain or "pass")
    for order, letter in enumerate(program.mode):
        source += _DERIVATIVES[letter].format(outer=f"order{order + 1}", inner=f"order{order}", order=order)
    file = f"<program {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {"__name__": "program", "directions": _DIRECTIONS, "on_arrays": on_arrays, **functions}
    exec(compile(source, file, "exec", dont_inherit=True), namespace)
    return namespace


@np.errstate(all="ignore")
def _expected(function: Callable[..., Any], order: int) -> float:
    """A mixed derivative by central differences, with one step of Richardson's extrapolation."""

    def difference(step: float) -> float:
        corners = map(np.array, itertools.product((-1.0, 1.0), repeat=order))
        total = sum(signs.prod() * function(_POINT + step * signs @ _DIRECTIONS[:order]) for signs in corners)
        return float(total / (2 * step) ** order)

    return (4 * difference(_STEPS[order] / 2) - difference(_STEPS[order])) / 3
