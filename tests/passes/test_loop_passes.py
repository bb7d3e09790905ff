"""Each pass over loops must happen where it should, and leave values, gradients and errors as Python has them."""

import math
import re

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg
from satgrad.driver import dispatch
from satgrad.passes import order
from satgrad.passes.loops import extremum_search, fission, interchange


def kernel(compiled, *args):
    """The source that a call runs first."""
    return compiled._specialised(*args)[0].first.source


def tapes(f, *args, **options):
    return re.findall(r"\d+ bytes? per", sg.grad(f, **options).inspect(*args).explain())


NEAREST = """
    total = 0.0
    for p in points:
        best = np.inf
        for c in centres:
            square = 0.0
            for k in range(len(p)):
                square += (p[k] - c[k]) ** 2
            if square < best:
                best = square
        total += best
    return total"""

MIXTURE = """
    total, gap, scores = 0.0, np.empty(points.shape[1]), np.empty(len(centres))
    for i in range(len(points)):
        for j in range(len(centres)):
            for k in range(len(gap)):
                gap[k] = points[i, k] - centres[j, k]
            score = 0.0
            for r in range(len(gap)):
                for k in range(r + 1):
                    score -= gap[r] * gap[k] / (1 + r)
            scores[j] = score
        total += math.log(np.exp(scores - scores.max()).sum()) + scores.max()
    return total"""

SERIES = """
    total = 0.0
    for i in range(len(x)):
        value, power = 0.0, 1.0
        for c in coefficients:
            value += c * power
            power *= math.sqrt(x[i])
        total += value / (x[i] - 2.0)
    return total"""


@pytest.mark.parametrize(
    "step", ["best = max(best, x[i])", "if x[i] > best: best = x[i]", "best = min(x[i] ** 3, best)"]
)
def test_a_running_extreme_needs_no_tape_and_its_first_winner_gets_the_slope(step, monkeypatch):
    monkeypatch.setattr(extremum_search, "STRETCH", 4)
    f = program("x", f"best = x[0]\nfor i in range(1, len(x)):\n    {step}\nreturn best * best")
    assert not tapes(f, numbers(3))
    for x in numbers(1), numbers(11), np.sort(numbers(9)), -np.sort(numbers(9)):
        assert_gradient(f, x)
    for x in [1, np.nan, 3, 0, 0, 2], [np.nan, 1, 2, 3, 4]:
        assert_like_python(f, np.array(x, float))
    if "min" not in step:
        assert sg.grad(f)(np.array([1.0, 0, 0, 0, 0, 3, 3, 0, 0, 3])).tolist() == [0, 0, 0, 0, 0, 6, 0, 0, 0, 0]


def test_a_search_runs_in_stretches():
    assert "beaten" in kernel(sg.jit(program("x", "np.max(x)")), numbers(3))


def test_a_maximum_that_feeds_its_loop_keeps_its_derivative():
    body = (
        "top, total = -9.0, 0.0\nfor v in x:\n    top = max(top, v)\n    total += np.exp(v - top)\nreturn top * total"
    )
    assert_gradient(program("x", body), numbers(6))


def test_a_scratch_array_does_not_tie_the_iterations_together():
    body = """
        total, scratch = 0.0, np.empty(x.shape[1])
        for row in x:
            scratch[0] = row[0]
            for k in range({first}, len(row)):
                scratch[k] = row[k] * row[k - 1]
            for k in range(len(row)):
                total += np.sin(scratch[k]) * scratch[k - 1]
        return total"""
    private, shared = (program("x", body.format(first=k).replace("empty", "ones")) for k in (1, 2))
    assert "so each does its part" in sg.grad(private).inspect(numbers(2, 3)).explain()
    for f in private, shared:
        assert_gradient(f, numbers(3, 4))


@pytest.mark.parametrize(
    ("step", "is_sum"),
    [
        ("if v < 1:\n        s += np.exp(v)", True),
        (
            "if v < 0.8:\n        s += v\n    elif v > 1.2:\n        s -= v**3\n    else:\n        s = v + s + 1",
            True,
        ),
        ("if v < 1:\n        continue\n    for w in x:\n        if w < v:\n            s += np.sin(v * w)", True),
        ("if v < 1:\n        s += np.exp(v)\n    else:\n        s = v * v", False),
        ("t = 0.5\n    if v < 1:\n        t = s + v\n    elif v > 1.2:\n        t = s - v\n    s = t", False),
    ],
)
def test_a_sum_under_a_condition_does_not_tie_the_iterations_together(step, is_sum):
    f, x = program("x", f"s = 0.0\nfor v in x:\n    {step}\nreturn s"), numbers(12)
    assert (", -1, -1)" not in kernel(sg.grad(f), x)) == is_sum
    assert_gradient(f, x)


def test_small_arrays_become_numbers():
    body = """
        p, v = np.array([x[0], 1.0]), np.array([0.3, x[1]])
        while True:
            ahead = p + 0.1 * v
            if ahead[0] > 2.0:
                break
            p, v = ahead, v + 0.1 * p / np.sqrt(p @ p)
        return p @ v"""
    f = program("x", body)
    assert not re.search(r"np\.(empty|zeros)\(", kernel(sg.jit(f), numbers(2)))
    assert_gradient(f, numbers(2))


def test_an_empty_array_is_not_taken_for_a_placeholder():
    f = program("x", "a = np.array([x, x]) * 2 if x > 0 else np.zeros(0) + x\nreturn len(a) + a.sum(), a")
    for x in 1.0, -1.0:
        assert_like_python(f, x)


def test_a_gradient_that_is_written_in_full_is_not_zeroed_first():
    f = program("x, m", "total = 0.0\nfor i in range(1, m):\n    total += np.sin(x[i])\nreturn total")
    assert "np.zeros" not in kernel(sg.grad(f), numbers(3), 2)
    for m in -1, 1, 3, 5:
        assert_gradient(f, numbers(5), m, forward=False)


@pytest.mark.parametrize(
    ("places", "is_whole"),
    [((0, 1, 2), True), ((2, 0, 1), True), ((0, 2), False), ((0, 0, 2), False), ((1, 2, 3), False), ((0, 1), False)],
)
def test_stores_side_by_side_may_write_an_array_in_full(places, is_whole):
    stores = "".join(f"    y[3 * i + {k}] = x[i] + {k}\n" for k in places)
    f = program("x", f"y = np.zeros(3 * len(x))\nfor i in range(len(x)):\n{stores}return y")
    assert ("np.zeros" not in kernel(sg.jit(f), numbers(2))) == is_whole
    for length in 0, 1, 3:
        assert_like_python(f, numbers(length))


def test_a_norm_of_gathered_rows_does_not_store_them():
    f = program("x, a, b", "np.sum((np.linalg.norm(x[a] - x[b], axis=1) - 1.0) ** 2)")
    args = numbers(4, 3), np.array([0, 1, -1]), np.array([2, 3, 0])
    assert len(re.findall(r"np\.(?:empty|zeros)\(\(", kernel(sg.grad(f), *args))) == 1
    assert_gradient(f, *args, forward=False)


SKIN = """
    moved = np.zeros((len(weights), 3))
    for v in range(len(weights)):
        for b in range(len(x)):
            for r in range(3):
                moved[v, r] += weights[v, b] * (np.sqrt(x[b]) * (r + 1) + x[b] * x[b - 1] + x[0] * v)
    turned = moved @ np.array([[x[0], 1.0, 0.0], [0.0, x[1], 1.0], [2.0, 0.0, x[0]]])
    out = np.empty(len(weights))
    for v in range(len(weights)):
        if k < 0:
            out[v] = turned[v, 0]
        else:
            part = turned[v, 1]
            if v > 0:
                part = part * turned[k, 2]
            out[v] = part
    return out"""


def test_a_jacobian_skips_the_data_that_are_zero():
    f, weights = program("x, weights, k", SKIN), np.array([[0.0, 0.5], [0.0, 0.0], [np.pi, -0.0], [1.0, 2.0]])
    jacobian, x, steps = sg.jacfwd(f), numbers(2), 1e-30j * np.eye(2)
    assert re.search(r"select\(\w+ == 0.0, 0, ", kernel(jacobian, x, weights, 0))
    complex_body = SKIN.replace("3))", "3), complex)").replace("empty(len(weights)", "empty(4, complex")
    plain = program("x, weights, k", complex_body)
    for k in -1, 0, 3:
        wanted = np.transpose([plain(x + step, weights, k).imag * 1e30 for step in steps])
        np.testing.assert_allclose(jacobian(x, weights, k), wanted, rtol=1e-12)
    with pytest.raises(IndexError):
        jacobian(x, weights, 4)
    weights[1, 0] = np.nan
    assert np.isnan(jacobian(x, weights, -1)[1, 0])


def test_a_gradient_takes_the_place_of_its_tape():
    f = program("x", "total = 0.0\nfor v in x:\n    total += np.exp(v)\nreturn np.log(total)")
    source = kernel(sg.grad(f), numbers(3))
    assert tapes(f, numbers(3)) and source.count("np.empty") == 1 and "renewed" not in source
    assert_gradient(f, numbers(4))


@pytest.mark.parametrize("total", ["np.sum(gaps**2, axis=-1)", "np.mean(np.cos(gaps), 2) + np.sum(gaps**2, 2)"])
def test_sums_along_an_axis_are_not_stored(total):
    f = program("x", f"return np.sum(1 / np.sqrt({total} + 2.0))".replace("gaps", "(x[:, None] - x)"))
    assert "(len_x, len_x)" not in kernel(sg.grad(f), numbers(3, 2))
    for x in numbers(3, 2), numbers(1, 1), numbers(17, 3):
        assert_gradient(f, x, forward=False)


def test_a_search_is_not_run_for_an_element_that_does_not_exist():
    body = """
        roots = np.empty(len(x))
        for i in range(len(x)):
            root = x[i]
            while root < 2.0:
                root *= 1.5
            roots[i] = root
        return roots[k] if k < len(x) else x[0]"""
    for k in 1, 5:
        assert_gradient(program("x, k", body), np.array([0.3, 0.7]), k)


def test_a_table_of_points_is_laid_out_by_columns():
    body = """
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                square = 0.0
                for k in range(2):
                    square += (x[i, k] - x[j, k]) ** 2
                total += 1 / square
        return total"""
    f = program("x", body)
    assert "d_x_columns" in kernel(sg.grad(f), numbers(2, 2))
    for x in numbers(4, 2), numbers(4, 5), numbers(1, 1):
        assert_gradient(f, x, forward=False)
    assert_like_python(f, numbers(3, 1))


def test_a_table_keeps_what_was_written_before_an_error():
    f = program("x, n", "for t in range(n):\n    for p in x:\n        p[0] += p[1]\n    x[t, 1] = 0.0\nreturn n")
    ours, theirs = numbers(3, 2), numbers(3, 2)
    for function, table in (sg.jit(f), ours), (f, theirs):
        with pytest.raises(IndexError):
            function(table, 5)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("body", [NEAREST, MIXTURE], ids=["nearest", "mixture"])
def test_iterations_with_short_inner_loops_run_side_by_side(body, monkeypatch):
    monkeypatch.setattr(interchange, "LANES", 2)
    f, centres = program("centres, points", body), numbers(3, 2, seed=1)
    assert "for lane in range(4)" in kernel(sg.grad(f, (0, 1)), centres, numbers(1, 2))
    for count in 3, 4, 9:
        assert_gradient(f, centres, numbers(count, 2), forward=count == 9)


REGRESSION = """
    total = 0.0
    for i in range(len(table)):
        score = 0.0
        for j in range(len(w)):
            score += table[i, j] * w[j]
        total += math.log(score)
    return total"""


@pytest.mark.parametrize("body", [REGRESSION, "return np.log(table @ w).sum()"], ids=["loops", "arrays"])
def test_work_between_sweeps_of_a_row_runs_side_by_side(body, monkeypatch):
    monkeypatch.setattr(interchange, "LANES", 2)
    f = program("w, table", body)
    loop_within_a_lane = r"\n( +)for lane\w* in range\(2\):\n(\1 .*\n)*\1 +for "
    assert re.search(loop_within_a_lane, kernel(sg.grad(f), numbers(9), numbers(1, 9)))
    for rows, columns in (5, 8), (5, 9), (4, 12), (1, 9), (3, 129):
        assert_gradient(f, numbers(columns), numbers(rows, columns), forward=False)


@pytest.mark.parametrize(("row", "columns"), [(0, 9), (3, 9), (4, 9), (3, 8)])
def test_row_loops_raise_the_first_error(row, columns, monkeypatch):
    monkeypatch.setattr(interchange, "LANES", 2)
    table = numbers(5, columns)
    table[row] *= -1
    assert_like_python(program("w, table", REGRESSION), numbers(9), table)


@pytest.mark.parametrize("wrong", [{5: -1.0, 6: 2.0}, {5: 2.0, 6: -1.0}, {0: 2.0}, {8: -1.0}])
def test_iterations_side_by_side_raise_the_first_error(wrong, monkeypatch):
    monkeypatch.setattr(interchange, "LANES", 2)
    f, x = program("coefficients, x", SERIES.replace("x[i] - 2.0", "float(x[i]) - 2.0")), numbers(9)
    assert "for lane in range(4)" in kernel(sg.jit(f), numbers(3), x)
    x[list(wrong)] = list(wrong.values())
    assert_like_python(f, numbers(3), x)


@pytest.mark.parametrize("root", ["math.sqrt(y[i])", "math.sqrt(x[i]) if y[i] < 0 else 1.0"])
def test_a_check_of_an_element_that_its_iteration_overwrites_still_fails(root, monkeypatch):
    monkeypatch.setattr(interchange, "LANES", 2)
    body = f"""
        y = x.copy()
        for i in range(len(y)):
            root, value = {root}, 0.0
            for c in coefficients:
                value = value * root + c
            y[i] = value
        return y"""
    f, x = program("coefficients, x", body), numbers(9)
    assert_like_python(f, numbers(3), x)
    x[1] = -1.0
    assert_like_python(f, numbers(3), x)


@pytest.mark.compiled
def test_lanes_as_machine_code():
    assert_gradient(program("centres, points", MIXTURE), numbers(3, 2, seed=1), numbers(70, 2), forward=False)


def test_a_speculative_kernel_gives_way_when_zero_meets_infinity():
    body = "total = 0.0\nfor a in x:\n    for b in x:\n        total += np.sqrt((a - b) ** 2 + s) * a\nreturn total"
    f, x = program("x, s", body), np.array([1.0, 3.0])
    assert "== 0.0" not in kernel(sg.grad(f), x, 0.0)
    assert sg.grad(f)(x, 0.0).tolist() == [-2.0, 6.0]  # |a - b| has no slope at a = b.
    assert np.isnan(sg.grad(f)(x, np.nan)).all()
    assert_gradient(f, x, 0.5)


def test_a_speculative_kernel_gives_way_when_a_reciprocal_overflows():
    f = program("b, a", "total = 0.0\nfor x in a:\n    b = 1.0 * b + 0.0 * x\n    total += x / b\nreturn total")
    tiny, small = 5e-324, 2e-309
    assert sg.grad(f)(small, np.array([tiny])) == pytest.approx(-tiny / small / small, rel=1e-12)


DENSITIES = """
    total = 0.0
    for point in points:
        density = 0.0
        for mean in means:
            square = 0.0
            for d in range(len(point)):
                square += (point[d] - mean[d]) ** 2
            density += np.exp(-square)
        total += scale * np.log(density)
    return total"""


@pytest.mark.parametrize("scale", [1.0, 1e300, 1e-300])
def test_a_mixture_has_a_scaled_seed_and_keeps_subnormal_and_huge_slopes(scale):
    f, args = program("means, points, scale", DENSITIES), (np.array([[0.5], [26.7]]), np.zeros((1, 1)), scale)
    assert str(2.0**128) in kernel(sg.grad(f), *args)
    weight = scale * math.exp(0.25 - 26.7**2)
    np.testing.assert_allclose(sg.grad(f)(*args), [[-scale], [-2 * 26.7 * weight]], rtol=1e-11)


def test_no_scaled_seed_where_an_overflow_could_hide_or_a_pullback_is_the_users():
    f, args = program("means, points, scale", DENSITIES), (np.array([[0.5]]), np.zeros((1, 1)), 1e300)
    is_small = sg.jit(lambda *args: sg.grad(f)(*args)[0, 0] > -1e301)
    assert is_small(*args)

    def clipped(x):
        return x

    @sg.derivative(of=clipped)
    def clipped_vjp(x):
        return x, lambda seed: min(seed, 2.0)

    assert sg.grad(lambda *args: clipped(f(*args)))(*args) == pytest.approx(-1e300)


def test_a_product_that_decides_a_branch_is_never_speculative():
    body = """
        total = 0.0
        for a in x:
            for b in x:
                total += 1.0 if sg.grad(lambda t: np.sqrt(t * t * b))(a) == 0.0 else 0.0
        return total"""
    assert sg.jit(program("x", body))(np.array([0.0, 1.0])) == 3.0


GARCH = """
    h, total = 1.0, 0.0
    for r in returns:
        total += np.log(h) + r * r / h
        h = p[0] + p[1] * r * r + p[2] * h * s
    return total"""


def test_a_gradient_by_a_few_numbers_needs_no_tape():
    f, args = program("p, returns, s", GARCH), (numbers(5) / 3, numbers(6), 0.9)
    assert not tapes(f, *args)
    assert "forward mode is cheaper" in sg.grad(f).inspect(*args).explain()
    by_p, _, by_s = sg.grad(f, (0, 1, 2))(*args)
    assert tapes(f, *args, argnums=(0, 1, 2))
    assert_gradient(f, *args)
    np.testing.assert_allclose(sg.grad(f)(*args), by_p, rtol=1e-13)
    assert sg.value_and_grad(f, 2)(*args) == pytest.approx((f(*args), by_s), rel=1e-13)
    assert_like_python(f, numbers(2), *args[1:], compiled=sg.grad(f))


RECURRENCES = {
    "numbers": """
        h, total, other = 1.0, 0.0, 0.0
        for i in range(len(x)):
            total -= math.log(h) * i + x[i] / h
            if h > 1.5:
                other += np.exp(h)
            h = 0.5 * h + x[i]
        return total * h + other""",
    "array": """
        h, total = np.ones(len(x) + 1), 0.0
        for i in range(len(x)):
            total += math.log(h[i]) + h[i + 1] + (1.0 if x[i] > 1 else 2.0)
            h[i + 1] = 0.5 * h[i] + x[i]
            h[i] = 0.0
        return total + h.sum()""",
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_costly_sum_is_taken_out_of_a_recurrence(name, monkeypatch):
    monkeypatch.setattr(fission, "STRETCH", 4)
    f = program("x", RECURRENCES[name])
    assert "vector_log(noted" in kernel(sg.jit(f), numbers(3))
    for x in numbers(0), numbers(1), numbers(4), numbers(9), np.array([1, 1, 1, 1, np.nan, 1]), numbers(9) - 1.3:
        assert_like_python(f, x)
    assert_gradient(f, numbers(9), forward=False)


def test_a_gradient_by_a_few_numbers_is_seen_to_be_linear():
    quadratic = program(
        "v, n", "h = total = 0.0\nfor _ in range(n):\n    h = h / 2 + v\n    total += h * h\nreturn total"
    )
    slope = program("v", "sg.grad(quadratic)(v, 7)", quadratic=quadratic)
    assert sg.linear_transpose(slope, 1.0)(1.0) == pytest.approx((2 * quadratic(1.0, 7),))


def test_forward_mode_is_not_chosen_across_a_custom_derivative():
    def step(x):
        return 0.5 * x

    @sg.derivative(of=step)
    def step_vjp(x):
        return step(x), lambda ct: np.minimum(ct, 0.25)  # Clipped, so it has no transpose.

    f = program("x, n", "for _ in range(n):\n    x = step(x)\nreturn x", step=step)
    assert sg.grad(f)(1.0, 7) == 0.25


def test_a_recursion_whose_cotangents_are_known_runs_once():
    body = """
        if depth == 0:
            return x[0]
        total = 0.0
        for j in range(len(x)):
            total += x[j] * f(x, depth - 1)
        return total"""
    f = program("x, depth", body)
    assert kernel(sg.grad(f), numbers(2), 3).count("\ndef f") == 1
    assert_gradient(f, numbers(2), 3)


def test_a_cotangent_from_a_loop_that_needs_the_call_comes_too_late_to_join_it():
    body = """
        if depth == 0:
            return x
        deeper, total = f(x, weights, depth - 1), 0.0
        for w in weights:
            total += deeper * w
        return total"""
    weights = numbers(4)
    slope = weights.sum() ** 3
    assert sg.value_and_grad(program("x, weights, depth", body))(0.7, weights, 3) == pytest.approx((0.7 * slope, slope))


MARKOV = """
    belief, total = np.ones(len(moves)), 0.0
    for emission in emissions:
        following = np.zeros(len(moves))
        for j in range(len(moves)):
            for i in range(len(moves)):
                following[j] += belief[i] * moves[i, j]
        belief = following * emission
    return belief.sum()"""


def test_a_nest_reads_its_tape_in_the_direction_of_the_loop_around_it():
    f, args = program("moves, emissions", MARKOV), (numbers(3, 3), numbers(4))
    assert re.search(r"-1, -1\):\n(.*\n)*.*-1, -1\):\n(.*\n)*.*-1, -1\):\n.*_tape\[", kernel(sg.grad(f), *args))
    assert_gradient(f, *args, forward=False)


STENCIL = "x", "np.sum((x[1:] - x[:-1] ** 2) ** 2)"
LOG_SUM_EXP = "x", "total = 0.0\nfor v in x:\n    total += np.exp(v)\nreturn np.log(total)"
POINT = "x", "p = np.zeros(2)\nfor v in x:\n    for k in range(2):\n        p[k] += v * p[1 - k] + 1\nreturn p[0]"
LIKELIHOOD = "table, points", DENSITIES.replace("means", "table").replace("scale * ", "")
PAIRS = "table", "sum(a[0] * b[1] for a in table for b in table)"
WEIGHTED = """
    def mixed(x):
        y = np.zeros(len(table))
        for i in range(len(table)):
            for j in range(len(table)):
                y[i] += table[i, j] * (x[j] * x[j + 1] * x[j + 2] * x[j + 3] * x[i] * x[i + 1] * x[i + 2])
        return y
    return s * sg.jacfwd(mixed)(x).sum()"""
# For each pass, the parameters and the body of a function whose gradient it changes.
CHANGED_BY = {
    "seed scaling": LIKELIHOOD,
    "small arrays": POINT,
    "unrolling": POINT,
    "privatisation": ("table, points", MIXTURE.replace("centres", "table")),
    "fusion": ("x", "y = np.sin(x)\nreturn np.sum(y * x)"),
    "forwarding": ("x", "for i in range(len(x)):\n    x[i] += x[i:] @ x[i:]\nreturn x @ x"),
    "argmax recomputation": ("table, points", NEAREST.replace("centres", "table")),
    "conditional sums": ("x", "s = 0.0\nfor v in x:\n    if v < 1:\n        s += np.exp(v)\nreturn s"),
    "forward mode": ("s, x", "h = 1.0\nfor v in x:\n    h = np.sin(h * s + v)\nreturn h"),
    "identities": ("s", "s**2"),
    "extraction": ("x", "total = 0.0\nfor v in x:\n    total += (v * v + 1) ** 2\nreturn np.log(total)"),
    "sweep fusion": LIKELIHOOD,
    "joint calls": ("x, n", "x[0] if n == 0 else x[n] * f(x, n - 1)"),
    "folding": ("s", "s * np.exp(2.0)"),
    "speculation": ("x", "sum(np.sin(a * b) for a in x for b in x)"),
    "unread writes": ("x", "y = np.sin(x)\nreturn (y @ y) * np.sum(y[1:] * y[:-1])"),
    "zero factors": ("s, table, x", WEIGHTED),
    "columns": PAIRS,
    "ascending loops": STENCIL,
    "blocks": ("table, points", NEAREST.replace("centres", "table")),
    "fission": ("x", "h = s = 1.0\nfor v in x:\n    s += np.log(h)\n    h = h / 2 + v\nreturn s * s"),
    "gathers": STENCIL,
    "tape order": ("table, x", MARKOV.replace("moves", "table").replace("emissions", "x")),
    "extremum search": ("x", "np.max(x)"),
    "fills": LOG_SUM_EXP,
    "copies": ("x", "x *= x\nx[0] = 1.0\nreturn x @ x"),
    "adjoint fusion": (
        "x",
        "y = np.empty(len(x))\nh = 0.0\nfor i in range(len(x)):\n    y[i] = h = h * x[i] + 1\nreturn y @ y",
    ),
    "recycling": LOG_SUM_EXP,
    "jamming": ("table", "y = (table @ table[0]) @ table\nreturn y @ y"),
    "plain lengths": ("points, table", "np.sum(np.sin(points + table[0]))"),
    "float32 storage": ("x", "y = np.cumsum(x.astype(np.float32))\nreturn np.sum(y[::-1] * 0.5)"),
}


@pytest.mark.parametrize("name", order.NAMES)
def test_each_pass_can_be_switched_off_and_keeps_the_result(name, monkeypatch):
    parameters, body = CHANGED_BY[name]
    values = {"s": 0.7, "n": 3, "x": numbers(5), "table": numbers(2, 2, seed=1), "points": numbers(3, 2)}
    f, args = program(parameters, body), [values[each] for each in parameters.split(", ")]
    source, gradient = kernel(sg.grad(f), *args), sg.grad(f)(*args)
    monkeypatch.setattr(order, "SWITCHED_OFF", (name,))
    dispatch.dispatcher.cache_clear()  # The cache on disk stays, so its key must tell the two kernels apart.
    assert kernel(sg.grad(f), *args) != source
    np.testing.assert_allclose(sg.grad(f)(*args), gradient, rtol=1e-12)
