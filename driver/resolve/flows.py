"""Telling each extern what the derivatives around it need of it.

Note [No silent zero]. An extern has no derivative, so the rules take its results for constants. That is right unless a
result depends on a differentiated input and also reaches a differentiated value. Activity analysis sees only a part of
that path, since Python may keep a number in an object and hand it to a later extern. So each extern is told at run time
whether its operands are varied and its results useful, and Python follows the rest of the path: see
`frontend/externs/taint.py`. The bits travel in a `flow_marks` term, which a routine passes on to the externs within it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from satgrad.egraph.runs import Runs
from satgrad.passes.inline import calls_in
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Callee, Extern, callee_of
from satgrad.terms.externs import Flows
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import Copier, live_nodes, reached, sources, users_of
from satgrad.terms.types import EFFECT, is_real


def watched_calls(function: Function) -> list[Node]:
    """The calls that may lead to an extern which could lose a derivative."""
    return [call for call in calls_in(function) if any(arg.op == "flow_marks" for arg in call.args)]


def parameters_at(function: Function, places: Sequence[Place]) -> list[Node]:
    return [node for node in live_nodes(function.result) if node.op == "parameter" and node.place in places]


def with_flows_marked(function: Function, places: Sequence[Place], runs: Runs) -> Function:
    """A split function, in which each watched call has the `Flows` of its derivative by these places."""
    if not (calls := watched_calls(function)):
        return function
    fields = users_of(node for node in live_nodes(function.result) if node.op == "field" and is_real(node.type))
    varied, useful = runs.flows(function, parameters_at(function, places), function.result.args[-1].args)
    fed: Iterable[Node] = ()
    feeds: Iterable[Node] = ()
    if results := [field for call in calls for field in fields[call]]:
        fed, feeds = runs.flows(function, results, [arg for call in calls for arg in call.args if is_real(arg.type)])

    ordered, bits = _on_the_effect(function), defaultdict[Node | Callee, int](int)
    for call in calls:
        callee, is_varied = callee_of(call), any(arg in varied for arg in call.args)
        is_useful = any(field in useful for field in fields[call])
        if not isinstance(callee, Extern):  # A routine's own derivative marks what is useful within it.
            is_useful &= not (is_varied or isinstance(callee, Bundle))
        elif is_useful and is_varied and callee.refusal:
            raise callee.refusal
        elif is_useful and call not in ordered:  # It may be dropped as dead, and then Python would never be told.
            bits[callee] |= Flows.USEFUL  # If it is a replay, the call that it repeats speaks for it.
        bits[call] = Flows.VARIED * is_varied | Flows.USEFUL * is_useful
        bits[call] |= Flows.FED * any(x in fed for x in call.args) | Flows.FEEDS * any(x in feeds for x in fields[call])

    build = Builder(runs.engine.primitives)

    def marked(node: Node, args: tuple[Node, ...]) -> Node | None:
        if node not in bits:
            return None
        own = int(bits[node] | bits.get(callee_of(node), 0))
        args = tuple(build("flow_marks", x.args[0], x.args[1].index | own) if x.op == "flow_marks" else x for x in args)
        return build.node("call", args, node.type, node.data)

    return Copier(build, replace=marked).function(function)


def _on_the_effect(function: Function) -> set[Node]:
    """The terms that run for their effects, whether or not anything reads their results."""

    def earlier(node: Node) -> list[Node]:
        return [x for x in sources(node) if x.type is EFFECT or (node.op == "field" and x.op == "call")]

    leaves = Builder(Primitives()).leaves(function.result)
    return reached((leaf for leaf in leaves if leaf.type is EFFECT), earlier)
