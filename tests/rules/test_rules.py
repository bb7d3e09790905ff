"""Rule files: what they add, replace and drop, and how a bad one is reported."""

import math
import re

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_same, numbers, program

import satgrad as sg
from satgrad.rules.check.verdicts import verdict_on
from satgrad.rules.dsl.ruleset import Engine

EXAMPLE = """\
# A primitive with its definition, and a partial derivative per argument.
primitive softplus(x) = log1p(exp(x))
d softplus(x) / dx = 1 / (1 + exp(-x))

rule pythagoras [algebra]: sin(x)**2 + cos(x)**2 => 1
rule root_squared [algebra]: sqrt(x)**2 => x if x >= 0
"""


def test_a_new_primitive_serves_python_and_both_modes(load):
    rules, x = load(EXAMPLE), numbers(3)
    assert_same(rules.softplus(x), np.log1p(np.exp(x)))
    assert_gradient(lambda x: rules.softplus(x[0]) * np.sum(rules.softplus(x)), x, rules=rules)
    assert_same(sg.grad(sg.grad(rules.softplus, rules=rules))(0.0), 0.25)


def test_a_primitive_has_a_partial_per_argument(load):
    rules = load("primitive gap(a, b) = max(a - b, 0)\nd gap(u, v) / du = 3 * v if u > v else 0")
    assert sg.value_and_grad(rules.gap, rules=rules)(5.0, 2.0) == (3.0, 6.0)
    with pytest.raises(sg.NotDifferentiableError, match="gap"):
        sg.grad(rules.gap, 1, rules=rules)(5.0, 2.0)


def test_dropping_the_derivative_of_sin():
    f, rules = program("x", "y = 2 * x\nreturn math.sin(y)"), sg.load_rules().without("d sin/dx")
    for derivative in (sg.grad(f, rules=rules), lambda x: sg.jvp(f, (x,), (1.0,), rules=rules)):
        with pytest.raises(sg.NotDifferentiableError, match=r"(?s)\.py:3: .*sin.*remedy"):
            derivative(1.0)
    assert sg.jit(f, rules=rules)(1.0) == math.sin(2.0)
    assert sg.grad(f)(1.0) == 2 * math.cos(2.0)


def test_replacing_the_derivative_of_sin(load):
    rules = load("d sin(t) / dt = 7 * t")
    assert sg.value_and_grad(np.sin, rules=rules)(2.0) == (math.sin(2.0), 14.0)
    assert sg.jvp(math.sin, (2.0,), (1.0,), rules=rules) == (math.sin(2.0), 14.0)


@pytest.mark.parametrize("name", ["reverse_loop", "reverse_load", "reverse_store", "split_tuple"])
def test_dropping_a_structural_rule(name):
    def pair(a, b):
        return a * b, b

    def f(x):
        for i in range(1, len(x)):
            x[i], _ = pair(x[i], x[i - 1])
        return x[-1]

    assert_gradient(f, numbers(3), forward=False)
    with pytest.raises(sg.CompileError, match=r"test_rules.py:\d+: no rule"):
        sg.grad(f, rules=sg.load_rules().without(name))(numbers(3))


@pytest.mark.parametrize(("tier", "allowed_by"), [("exact", 4), ("rounding", 3), ("normwise", 2), ("algebra", 1)])
def test_math_names_the_loosest_tier(load, tier, allowed_by):
    rules = load(f"rule untrue [{tier}]: tan(x) => x")
    fired = [sg.jit(np.tan, rules=rules, math=math)(1.0) == 1.0 for math in ("algebra", None, "rounding", "exact")]
    assert fired == [k < allowed_by for k in range(4)]
    assert sg.jit(np.tan, rules=rules, math="algebra", optimize=False)(1.0) == np.tan(1.0)


@pytest.mark.parametrize(
    ("expression", "gone", "fires"),
    [
        ("np.sin(x) ** 2 + np.cos(x) ** 2", "sin", True),
        ("math.sin(x) ** 2 + math.cos(x) ** 2", "sin(", True),
        ("np.sin(x) ** 2 + np.cos(2 * x) ** 2", "sin", False),
        ("np.sqrt(x * x + 1) ** 2", "sqrt", True),
        ("np.sqrt(np.exp(x)) ** 2", "sqrt", True),
        ("np.sqrt(x) ** 2", "sqrt", False),
        ("np.sqrt(np.cos(x)) ** 2", "sqrt", False),
    ],
)
def test_identities_and_guards(load, expression, gone, fires):
    f = program("x", expression)
    compiled = sg.jit(f, rules=load(EXAMPLE), math="algebra")
    assert (gone not in compiled.inspect(0.5).term) == fires
    assert_same(compiled(0.5), f(0.5))


def test_a_rule_of_an_existing_name_replaces_it(load):
    rules = load("rule double_negation [exact]: tan(x) => x")
    assert rules.names == sg.load_rules().names
    assert sg.jit(np.tan, rules=rules)(1.0) == 1.0
    assert sg.jit(np.tan, rules=rules.without("double_negation"))(1.0) == np.tan(1.0)
    with pytest.raises(sg.RuleError, match="did you mean `d sin/dx`"):
        rules.without("d sine/dx")
    assert "d sin/dx" not in rules.without("d sin / dx").names


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace(" ", "\t").rstrip(),
        EXAMPLE.replace(" ", "\xa0"),
        EXAMPLE.replace("\n", "  # a remark (\n    "),
        EXAMPLE.replace(" = ", " =\n    ").replace(" => ", "\n    => ").replace(" if ", "\n    if "),
        EXAMPLE.replace("(x)", "(θ)").replace("dx", "dθ").replace("-x", "-θ").replace("x if x", "θ if θ"),
        EXAMPLE.replace("(x)", "(µ)").replace("dx", "dµ").replace("-x", "-µ").replace("x if x", "µ if µ"),
    ],
    ids=["windows", "tabs", "no-break spaces", "indented", "continued", "greek", "micro sign"],
)
def test_a_file_as_people_type_it(load, text):
    rules = load(text)
    assert sg.value_and_grad(rules.softplus, rules=rules)(0.0) == (math.log(2), 0.5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rul a [exact]: x + 0 => x", "did you mean `rule`"),
        ("rule a: x + 0 => x", "tier"),
        ("rule a [exactly]: x + 0 => x", "did you mean `exact`"),
        ("rule a [exact]: x + 0 -> x", "=>"),
        ("rule a [exact]: x + 0 = x", "write `=>`"),
        ("rule a [exact]: x + 0 == x", "=>"),
        ("rule a [exact]: x + 0", "=>"),
        ("rule a [exact]: x + 0 =>", "missing"),
        ("rule a [exact]: x + 0 => y", "`y`"),
        ("rule a [exact]: x + 0 => x if y > 0", "`y`"),
        ("rule a [exact]: x + 0 => x if x", "compare"),
        ("rule a [exact]: x => x * 1", "remedy"),
        ("rule a [exact]: x ^ 2 => x * x", r"\*\*"),
        ("rule a [exact]: sinn(x) => x", "did you mean `sin"),
        ("rule a [exact]: sin(x, x) => x", "argument"),
        ("rule a [exact]: sin(x => x", "remedy"),
        ("rule a [exact]: sin(x) => x > 0", "number"),
        ("d sin(x) / dy = 1", "`y`"),
        ("d sine(x) / dx = 1", "did you mean `sin"),
        ("d sin(x) / dx = np.cos(x)", r"cos\(x\)"),
        ("d sin(x) / dx = 1) + (2", "remedy"),
        ("d sin(x) / dx = 0,5", "remedy"),
        ("d cos(x) / dx = 2", "twice"),
        ("primitive sin(x) = x", "already"),
        ("primitive f(x) = f(x)", "itself"),
        ("primitive f(x, x) = x", "distinct"),
        ("primitive f(x) = 'a'", "remedy"),
        ("primitive lambda(x) = x", "name"),
        ("primitive f(x) = numpy.save(x)", "cannot evaluate"),
        ("primitive f(a, b) = numpy.matmul(a, b)", "cannot evaluate"),
        ("primitive f(x) = x\n    names os.system", "`os.system` is unknown"),
        ("rule a [algebra]: det(a) => a", "`a` is an array, but a number"),
        ("rule a [algebra]: transpose(a) + transpose(b) => transpose(a + b)", "is an array, but a number"),
        ("rule a [algebra]: load(a, i) => i", "`i` is a subscript"),
        ("rule a [algebra]: number(c) * x => c * x", r"number\(c\)"),
        ("relation near(a: Term, Term)", "each column needs a name"),
        ("relation near(a: Term, a: Term)", "each column needs a name"),
        ("relation near(a: b: Term)", "each column needs a name"),
        ("relation near(if: Term)", "`if` cannot be a name"),
        ("relation near(: Term)", "cannot be a name"),
        ("relation near(a: Nod)", "did you mean `Node`"),
        ("relation near(a:)", "and a sort"),
        ("relation near(a: Term) means x > 0", "`x` is not bound"),
        ("rule active_between: active(x) if flows(x)", r"give it \(source, target\)"),
        ("cost expp = 3", "did you mean `exp"),
        ("drop times_on", "did you mean `times_one`"),
    ],
)
def test_a_bad_line_is_reported_where_it_is(load, line, words):
    with pytest.raises(sg.RuleError, match=words) as caught:
        load(f"d cos(x) / dx = 1\n\n{line}\n")
    assert re.search(r"mine.rules:[34]:\d+: ", str(caught.value)) and line.split("\n")[-1].strip() in str(caught.value)


def test_every_built_in_declaration_names_its_columns():
    declarations = Engine(sg.load_rules()).declarations.values()
    assert not [each.name for each in declarations if len(each.columns) != len(each.operands)]


@pytest.mark.parametrize("columns", ["(Term) means not abs(x) > 1", "(term: Term) means not abs(term) > 1"])
def test_columns_may_be_named_or_not(load, columns):
    rules = load(f"""relation small{columns}
        rule clamped [exact]: min(x, 1) => x if small(x)
        phase ranges
        rule small_sine: small(y) if y is sin(x)""")
    assert "minimum" not in sg.jit(lambda x: np.minimum(np.sin(x), 1.0), rules=rules).inspect(1.0).term
    assert [verdict_on(name, Engine(rules), proofs=False).passes for name in ("clamped", "small_sine")] == [True, True]


def test_a_file_may_use_the_decompositions_of_version_1(load):
    rules = load("""rule push_eigenvalues:
            push(w, 0) => scaled(2, diagonal(in_eigenbasis(value(a), tangent(a))))
            if w is eigenvalues(a)
        rule pull_eigenvectors:
            pull(v, 0) =>
                from_eigenbasis(kept(a), over_gaps(transpose(eigenvectors(kept(a))) @ adjoint(v), eigenvalues(kept(a))))
            if v is eigenvectors(a)""")
    a = np.array([[2.0, 1.0], [1.0, 3.0]])
    assert sg.jvp(lambda a: np.linalg.eigvalsh(a)[0], (a,), (np.eye(2),), rules=rules)[1] == pytest.approx(2)
    assert_gradient(lambda a: np.linalg.eigh(a)[1][0, 0] ** 2, a, forward=False, rules=rules)


def test_a_file_may_replace_and_drop_the_matrix_rules_of_version_1(load):
    rules = load("""rule pull_left_factor:
            pull(y, 0) => scaled(3, adjoint(y) @ transpose(kept(b))) if multiplies(y, a, b)
        rule pull_det: pull(y, 0) => minus(scaled(adjoint(y), cofactors(kept(a)))) if y is det(a)
        rule pull_system: pull(x, 0) => minus(pull(x, 1)) @ transpose(kept(x)) if solves(x, a, b)
        rule lower_triangle: tril(a) => weighted(a, 1, 1, 0)
        rule matrix_product: multiplies(y, a, b) if y is matmul(a, b)
        drop push_right_side
        drop solving_divides""")
    a, b = np.array([[2.0, 1.0], [0.5, 3.0]]), numbers(2, 2)
    assert_same(sg.grad(lambda a: np.sum(np.sin(a @ b)), rules=rules)(a), 3 * np.cos(a @ b) @ b.T)
    assert_same(sg.grad(np.linalg.det, rules=rules)(a), -np.linalg.det(a) * np.linalg.inv(a).T)
    assert_gradient(lambda a: np.sum(np.linalg.solve(a, b)), a, rules=rules)
    with pytest.raises(sg.NotDifferentiableError, match="`solve` by `b`"):
        sg.jvp(lambda b: np.linalg.solve(a, b), (b,), (b,), rules=rules)


def test_a_relation_may_have_a_name_that_built_in_rules_took_later(load):
    rules = load("""relation common(Term) means x <= 1
        rule clamped [exact]: min(x, 1) => x if common(x)
        phase ranges
        rule small_sine: common(y) if y is sin(x)""")
    assert "minimum" not in sg.jit(lambda x: np.minimum(np.sin(x), 1.0), rules=rules).inspect(1.0).term


def test_a_file_may_use_the_names_of_version_1(load):
    rules = load("""rule bent_by_product: bent(y) if bilinear(y, a, b) and varied(a) and varied(b)
        rule reverse_loop_with_exit: control(back(r)) = descending(saved(n)) if trips(r, n)
        rule reverse_fitted_operation:
            gains(a, k, fitted(pull(y, j), full(site(back(r), mould(a)), zero, saved(shape))))
            if read_by(a, k, y, j) and ties_lengths(y) and extent(a, shape) and home(y, r)""")
    halved = program("x", "while x[0] > 0.1:\n    x = np.sin(x) / 2\nreturn np.linalg.det(np.diag(x))")
    assert_gradient(halved, numbers(2), forward=False, rules=rules)
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.linear_transpose(lambda x: x * x, 1.0, rules=rules)(1.0)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("sum_is_additive", "v - v[0]"),
        ("choice_is_additive", "sg.jvp(lambda b: np.where(b > 1, b, 0.0), (np.arange(3.0),), (v,))[1]"),
        ("access_is_additive", "v[::-1] * 2.0"),
        ("slot_is_additive", "np.cumsum(v)"),
        ("classified_operation", "v * 2.0"),
        ("classified_source", "v * 2.0"),
    ],
)
def test_linearity_is_known_by_rules(rule, body):
    f, v, w = program("v", body), numbers(3), numbers(3, seed=1)
    assert sg.linear_transpose(f, v)(w)[0] @ v == pytest.approx(w @ f(v))
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.linear_transpose(f, v, rules=sg.load_rules().without(rule))(w)


def test_the_column_is_that_of_the_fault(load):
    with pytest.raises(sg.RuleError, match="mine.rules:2:23: unknown function `coss`"):
        load("# θ\nd sin(θ) / dθ = 1 * θ*coss(θ)")


def test_loading_runs_no_code(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in ("open('made', 'w')", "__import__('os').mkdir('made')", "[open('made', 'w') for _ in 'a']"):
        for line in ("primitive f(x) = {}", "d sin(x) / dx = {}", "rule a [exact]: sin(x) => x if {}"):
            with pytest.raises(sg.RuleError):
                load(line.format(code))
    assert not (tmp_path / "made").exists()


def doubling(count):
    return "primitive f0(x) = x + 1\n" + "".join(f"primitive f{k + 1}(x) = f{k}(f{k}(x))\n" for k in range(count))


@pytest.mark.parametrize(
    ("text", "variable"),
    [
        ("#" * 200_001, "RULE_FILE"),
        ("rule a [exact]: sin(x) => x if " + " and ".join(["(x > 1 or x < 0)"] * 9), "GUARD_CASES"),
        (f"primitive f({', '.join(f'x{k}' for k in range(33))}) = x0", "PRIMITIVE_PARAMETERS"),
        (doubling(14), "PRIMITIVE_SIZE"),
    ],
    ids=lambda text: text[:20],
)
def test_a_limit_says_how_to_raise_it(load, monkeypatch, text, variable):
    with pytest.raises(sg.LimitError, match=rf"(?s)mine.rules:\d+.*SATGRAD_MAX_{variable}=") as caught:
        load(text)
    monkeypatch.setenv(*str(caught.value).split()[-1].split("="))
    assert load(text) != sg.load_rules()


@pytest.mark.parametrize(
    "text",
    [
        f"primitive f(x) = {' + '.join(['x'] * 900)}",
        "".join(f"primitive f{k}(x) = f{k + 1}(x)\n" for k in range(1100)) + "primitive f1100(x) = x",
        "rule a [exact]: sin(x) => x if " + " and ".join(["x != 0"] * 40),
        doubling(60),
    ],
    ids=["deep", "chained", "many cases", "exponential"],
)
def test_a_file_far_past_a_limit_is_refused(load, text):
    with pytest.raises(sg.LimitError, match="mine.rules"):
        load(text)


def test_a_cost_steers_extraction(load):
    identity = "primitive cube(x) = x * x * x\nrule cubing [exact]: x * x * x => cube(x)\n"
    terms = (sg.jit(lambda x: x * x * x, rules=load(f"{identity}cost cube = {c}")).inspect(2.0).term for c in (1, 9))
    assert ["cube" in term for term in terms] == [True, False]


def test_a_primitive_needs_its_rules(load):
    rules = load(EXAMPLE)
    with pytest.raises(sg.CompileError, match="rules="):
        sg.grad(lambda x: rules.softplus(x))(1.0)


def test_a_file_that_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError):
        sg.load_rules(tmp_path / "mine.rules")
    (tmp_path / "mine.rules").write_text(EXAMPLE, encoding="utf-16")
    with pytest.raises(sg.RuleError, match="UTF-8"):
        sg.load_rules(tmp_path / "mine.rules")


def test_a_comment_may_be_in_any_encoding(tmp_path):
    (tmp_path / "mine.rules").write_text(f"# Naïve – 5 µs\n{EXAMPLE}", encoding="cp1252")
    assert sg.load_rules(tmp_path / "mine.rules").softplus(0.0) == math.log(2)


@pytest.mark.parametrize("name", ["logistic", "value", "plus", "join", "bent"])
def test_a_primitive_may_have_a_name_that_built_in_rules_use(tmp_path, name):
    path = tmp_path / "mine.rules"
    path.write_text(f"primitive {name}(x) = x * x\nd {name}(x) / dx = 7 * {name}(x)\n")
    rules = sg.load_rules(path)
    own = getattr(rules, name)
    assert sg.value_and_grad(lambda x: own(x) + np.logaddexp(x, 3.0), rules=rules)(3.0) == pytest.approx(
        (9.0 + np.logaddexp(3.0, 3.0), 63.5)
    )
    with pytest.raises(sg.NotDifferentiableError):
        sg.grad(own, rules=rules.without(f"d {name}/dx"))(3.0)
