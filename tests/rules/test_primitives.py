"""Primitives keep clear of the compiler's own operations, and each works under every transformation."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
from support.oracles import program

import satgrad as sg
from satgrad.rules.dsl.compiler import STRUCTURE
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.operations import CORE, INTERNAL
from satgrad.terms.types import REAL

RULES = sg.load_rules()
ENGINE = Engine(RULES)
ROOT = Path(__file__).parents[2]


def operations_made_by_name():
    for folder in ("terms", "passes", "egraph", "frontend", "lowering", "driver", "api", "cli"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                match node:
                    case ast.Call(ast.Name("Node" | "Member") | ast.Attribute(attr="node"), [ast.Constant(name), *_]):
                        yield name


def test_no_primitive_is_named_like_an_internal_operation():
    assert not ENGINE.primitives.keys() & {*INTERNAL, *STRUCTURE}
    assert set(operations_made_by_name()) <= {*INTERNAL, *CORE}


def test_a_users_primitive_may_be_named_like_an_internal_operation(tmp_path):
    names = sorted(INTERNAL | {"direction", "compose", "foreign", "load", "zero"})
    lines = [f"primitive {name}(x) = x**3 + {k}\nd {name}(x) / dx = 3 * x**2\n" for k, name in enumerate(names)]
    (tmp_path / "own.rules").write_text("".join(lines))
    rules = sg.load_rules(tmp_path / "own.rules")
    functions = tuple(getattr(rules, name) for name in names)

    def total(x):
        result = np.zeros(2)
        for function in functions:
            result = result + function(x)
        return result

    x = np.array([0.5, 2.0])
    np.testing.assert_allclose(sg.jit(total, rules=rules)(x), len(names) * x**3 + sum(range(len(names))))
    for jacobian in (sg.jacfwd, sg.jacrev):
        np.testing.assert_allclose(jacobian(total, rules=rules)(x), np.diag(3 * len(names) * x**2))


def test_jacobians_through_hypot():
    t, p = np.arange(5.0), np.array([1.5, 2.0])
    expected = np.stack([p[0] - t, np.full(5, p[1])], axis=1) / np.hypot(t - p[0], p[1])[:, None]
    for jacobian in (sg.jacfwd, sg.jacrev):
        np.testing.assert_allclose(jacobian(lambda p: np.hypot(t - p[0], p[1]))(p), expected)


def variables(name):
    """The operands that a primitive has a partial by, but for the orders and the kind that lead a derivative's."""
    parameters = enumerate(ENGINE.primitives[name].parameters)
    rest = itertools.dropwhile(lambda pair: pair[1] in ("kind", "m", "n"), parameters)
    return [k for k, _ in rest if ENGINE.partial_name(name, k) in RULES.names]


def call_at_a_smooth_point(name):
    """A call as text, whose variables are near `v[0]` and `v[1]`. Operands without a partial are orders or shapes."""
    function, free = getattr(RULES, name), variables(name)
    for shift in (0.0, 1.0, -1.0):
        operands = [
            f"{1 + 0.17 * free.index(k)} * v[{k % 2}] + {shift}" if k in free else "2.0"
            for k in range(len(function.primitive.parameters))
        ]
        text = f"{name}({', '.join(operands)})"
        with np.errstate(invalid="ignore"):
            if np.isfinite(eval(text, {name: function, "v": POINT})):
                return text
    raise AssertionError(f"{name} is not finite near {POINT}")


def differences(f, x, step=1e-4):
    moves = step * np.eye(len(x))
    return np.stack([8 * (f(x + e) - f(x - e)) - (f(x + 2 * e) - f(x - 2 * e)) for e in moves], axis=-1) / (12 * step)


POINT = np.array([0.61, 0.27])
# The slopes of these are not those of their values.
BY_CONVENTION = {"stop_gradient", "single", "nextafter"}
# These round to float32, which differences cannot see through.
BY_CONVENTION |= {name for name in ENGINE.primitives if name.endswith("_single")}
NAMES = [name for name, p in ENGINE.primitives.items() if p.result is REAL and variables(name)]
GROUPS = [[name for name in NAMES[start::8] if name not in BY_CONVENTION] for start in range(8)]


@pytest.mark.sweep
@pytest.mark.parametrize("names", GROUPS, ids=lambda names: names[0])
def test_every_primitive_under_every_transformation(names):
    calls = ", ".join(map(call_at_a_smooth_point, names))
    weights = np.cos(np.arange(len(names)))
    f = program("v", f"np.array([{calls}])", **{name: getattr(RULES, name) for name in names})
    total = program("v", "f_of(v) @ weights", f_of=f, weights=weights)
    jacobian, direction, batch = differences(f, POINT), np.array([0.3, -0.8]), np.array([POINT, 1.01 * POINT])
    gradient = sg.grad(total)
    hessian = differences(gradient, POINT)
    for got, expected in [
        (sg.jit(f)(POINT), f(POINT)),
        (sg.vmap(f)(batch), list(map(f, batch))),
        (sg.jvp(f, (POINT,), (direction,))[1], jacobian @ direction),
        (sg.linearize(f, POINT)[1](direction), jacobian @ direction),
        (sg.vjp(f, POINT)[1](weights)[0], weights @ jacobian),
        (sg.jacfwd(f)(POINT), jacobian),
        (sg.jacrev(f)(POINT), jacobian),
        (sg.sparse_jacobian(f)(POINT).toarray(), jacobian),
        (gradient(POINT), weights @ jacobian),
        (sg.vmap(gradient)(batch)[0], weights @ jacobian),
        (sg.hessian(total)(POINT), hessian),
        (sg.hvp(total)(direction, POINT), hessian @ direction),
        (sg.sparse_hessian(total)(POINT).toarray(), hessian),
    ]:
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-8)
