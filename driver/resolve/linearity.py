"""Checking that a function is linear, before it is transposed or a declaration that it is linear is relied on."""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.driver.resolve.flows import parameters_at
from satgrad.driver.resolve.inlining import Goal, Inliner
from satgrad.passes.inline import calls_in, inline_calls
from satgrad.terms.callees import Bundle, Derivative, callee_of, is_extern
from satgrad.terms.program import Function, Place
from satgrad.terms.support.errors import NotDifferentiableError, Position


def require_linear(
    split: Function, places: Sequence[Place], inliner: Inliner, position: Position | None, trusts_calls: bool = False
) -> None:
    if culprit := inliner.runs.nonlinear_part(split, places, trusts_calls):
        cause = f"`{split.name}` must be linear to be transposed, and this makes it non-linear or offsets it"
        remedy = "use `vjp` for a function that is not linear, or give a custom derivative of both kinds"
        raise NotDifferentiableError(cause, remedy, culprit.position or position)


def body_to_transpose(wanted: Derivative, inliner: Inliner) -> Function:
    """The split body of the function that a derivative transposes. It is refused unless it is linear."""
    body = inliner.split_body(wanted.function)
    if wanted.trusts_calls and calls_in(body):
        # A differential may call its own function, whose pullback is this very transpose. Only the body can serve.
        bodies = {
            call: inliner.body(bundle, Goal.ANALYSE)
            for call in inliner.runs.activity(body, wanted.active)
            if isinstance(bundle := callee_of(call), Bundle)
            if any(witness.position == wanted.transposes and not witness.vjp for witness in bundle.witnesses)
        }
        body = inliner.split(inline_calls(body, inliner.primitives, bodies.get)) if bodies else body
    if any(map(is_extern, calls_in(body))):
        varied, useful = inliner.runs.flows(body, parameters_at(body, wanted.active), body.result.args[-1].args)
        for call in (call for call in calls_in(body) if is_extern(call) and call in varied and call in useful):
            cause = f"Python runs a part of `{body.name}`, so it cannot be transposed to serve the other mode"
            remedy = 'give a custom derivative of each kind, "vjp" and "jvp"'
            raise NotDifferentiableError(cause, remedy, wanted.transposes or call.position)
    checked = body if wanted.trusts_calls else inliner.body(wanted.function, Goal.ANALYSE)
    require_linear(inliner.split(checked), wanted.active, inliner, wanted.transposes, wanted.trusts_calls)
    return body
