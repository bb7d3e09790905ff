"""Speculation and the choice of forward mode owe themselves to their rules, and to no others."""

import numpy as np
import pytest
from support.oracles import numbers, program

import satgrad as sg

RULES = sg.load_rules()
SMOOTHED = program("a, x", "h = 1.0\nfor r in x:\n    h = np.sin(h * a) + r\nreturn h")
RATIOS = program(
    "b, x", "total = 0.0\nfor r in x:\n    for c in b:\n        total += np.sin(r / (c * c))\nreturn total"
)


@pytest.mark.parametrize(
    ("change", "is_forward"),
    [
        ("", True),
        ("drop twice", True),
        ("drop range_of_exp\ndrop bent_by_product\ndrop apply_jvp", True),
        ("drop pull_det\ndrop push_det", True),
        ("phase optimise\nrule mine [exact]: cos(-x) => cos(x)", True),
        ("rule pull_transpose: pull(y, 0) => adjoint(y) if y is transpose(a)", True),
        ("drop tangent_of_slot", False),
        ("drop known_slope", False),
        ("drop d with_slope/ds", False),
    ],
)
def test_forward_mode_is_chosen_unless_a_rule_that_it_needs_has_changed(load, change, is_forward):
    gradient, args = sg.grad(SMOOTHED, rules=load(change)), (0.7, numbers(6))
    assert ("forward mode is cheaper" in gradient.inspect(*args).explain()) == is_forward
    assert gradient(*args) == pytest.approx(sg.grad(SMOOTHED, math="exact")(*args), rel=1e-13)


def test_forward_mode_does_not_bypass_a_change_to_reverse_mode(load):
    with pytest.raises(sg.NotDifferentiableError, match="no rule"):
        sg.grad(SMOOTHED, rules=RULES.without("reverse_loop"))(0.7, numbers(6))
    truncated = load("rule reverse_next_value: gains(y, k, zero) if follows(y, k, x)")
    assert sg.grad(SMOOTHED, rules=truncated)(0.7, numbers(6)) == 0.0


def speculative_kernel(rules):
    return sg.grad(RATIOS, rules=rules)._specialised(numbers(3), numbers(3))[0].kernel(0).source


def test_a_speculative_kernel_owes_itself_to_its_rules():
    source = speculative_kernel(RULES)
    assert "== 0.0" not in source and "== 0.0" in speculative_kernel(RULES.without("speculative_product"))
    assert "1.0 / " in source and "1.0 / " not in speculative_kernel(RULES.without("speculative_reciprocal"))


PASSING_ON = {
    "sum_passes_on": "t + a",
    "difference_passes_on": "a - t",
    "negation_passes_on": "-t",
    "product_passes_on": "t * a",
    "quotient_passes_on": "t / a",
}


@pytest.mark.parametrize("rule", PASSING_ON)
def test_a_product_is_speculative_only_if_the_rules_say_that_its_failure_would_show(rule):
    body = f"""
        out = np.zeros(len(x))
        for i, a in enumerate(x):
            for b in x:
                t = sg.jvp(np.sin, (a * b,), (np.cos(b),))[1]
                out[i] = {PASSING_ON[rule]}
        return out"""

    def source(rules):
        return sg.jit(program("x", body), rules=rules)._specialised(numbers(3))[0].kernel(0).source

    assert "== 0.0" not in source(RULES) and "== 0.0" in source(RULES.without(rule))


def test_a_quicker_form_that_contains_the_term_itself_is_not_used(load):
    rules, args = load("rule speculative_product: speculates(y, 1 * y) if y is chain(a, b)"), (numbers(3), numbers(3))
    np.testing.assert_allclose(sg.grad(RATIOS, rules=rules)(*args), sg.grad(RATIOS)(*args), rtol=1e-13)
