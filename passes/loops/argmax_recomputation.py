"""Argmax recomputation: a running maximum or minimum is the value of the iteration that won.

So the loop only has to find that iteration, and the value is computed again after it. A derivative then never enters
the loop: it needs no tape, and none of the work of the iterations that lost.

    for i in range(n):                  for i in range(n):
        best = max(best, f(i))    =>        if f(i) > best: best, winner = f(i), i
    return best                         return f(winner) if winner >= 0 else first
"""

from __future__ import annotations

from typing import NamedTuple

from satgrad.passes.iterations import Iteration
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind, Node, Slot
from satgrad.terms.traverse import detached, live_nodes, redirect
from satgrad.terms.types import EFFECT, REAL


class _Update(NamedTuple):
    """A slot's next value, read as `value if wins else the old one`."""

    wins: Node
    value: Node
    choice: Node  # The term that keeps the old extreme when the iteration does not win.


def recompute_at_argmax(schedule: Schedule, build: Builder) -> bool:
    updates = {s: update for s in schedule.loop_slots if s.carry.type is REAL and (update := _update(s, build))}
    chosen = [slot for slot, update in updates.items() if _is_only_compared(slot, update, schedule)]
    for slot in chosen:
        _recompute(slot, updates[slot], build)
    return bool(chosen)


def _update(slot: Slot, build: Builder) -> _Update | None:
    choice = slot.next
    if choice.op == "select" and slot.carry in choice.args[1:]:
        condition, if_true, if_false = choice.args
        if if_false is slot.carry:
            return _Update(condition, if_true, choice)
        return _Update(build("negate", condition), if_false, choice)
    if choice.op == "out" and not choice.slot.region.is_loop and choice.slot.initial is slot.carry:
        branch = choice.slot.region
        return None if choice.slot.next.scope is branch else _Update(branch.control, choice.slot.next, choice)
    return None


def _is_only_compared(slot: Slot, update: _Update, schedule: Schedule) -> bool:
    """Whether the old extreme is only compared, the result is wanted, and no value depends on earlier iterations."""
    loop, choice = slot.region, update.choice
    keeper = choice.slot.region if choice.op == "out" else choice
    uses = [user for user, _ in (*schedule.uses[slot.carry], *schedule.uses[choice]) if user is not keeper]
    if [user for user in uses if not isinstance(user, Node) or user.type is REAL] != [None]:
        return False
    within = live_nodes(update.value, known={node for node in schedule.nodes if not loop.encloses(node.scope)})
    is_tied = (n.type is EFFECT or n.op in ("call", "foreign") or (n.op == "carry" and n.scope is loop) for n in within)
    return bool(schedule.uses[slot.out]) and loop.encloses(update.value.scope) and not any(is_tied)


def _recompute(slot: Slot, update: _Update, build: Builder) -> None:
    loop, build.position = slot.region, slot.region.position
    winner = Slot(loop, build.constant(-1), "winner")
    winner.next = build("select", update.wins, build.counter(loop), winner.carry)
    found = loop.parent.child(Kind.PROVIDED, build("le", 0, winner.out), loop.position)
    result = Slot(found, slot.initial, slot.carry.name)
    winning = Iteration(build, loop, found, lambda node: winner.out if node.scope is loop else node)
    result.next = winning.term(update.value)
    redirect(detached(slot), result.out)
