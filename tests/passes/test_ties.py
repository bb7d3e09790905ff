"""Derivatives at ties, corners and 0 × ∞. A smooth function is held to a smooth way of writing it."""

import math
import runpy

import numba
import numpy as np
import pytest
import sympy
from scipy import special

import satgrad as sg
from satgrad.cli import main


def close(got, want, tolerance=1e-7):
    got, want = np.asarray(got, float), np.asarray(want, float)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max() + 1e-14, strict=True)


def exact(formula, point):
    """The gradient and the Hessian of a SymPy formula."""
    symbols = sympy.symbols(f"x:{len(point)}")
    expression, at = formula(*symbols), dict(zip(symbols, point, strict=True))
    gradient = [float(expression.diff(x).subs(at)) for x in symbols]
    return gradient, np.array(sympy.hessian(expression, symbols).subs(at), float)


def relu(x):
    return np.maximum(x, 0.0)


def softplus(x):
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def skipping(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] != 0:
            total += x[i] * math.exp(x[i - 1])
    return total


def log_add(x):
    big, small = max(x[0], x[1]), min(x[0], x[1])
    return big + math.log1p(math.exp(small - big))


def matern(x):
    r = np.linalg.norm(x - np.array([0.5, 2.0]))
    return (1 + r + r * r / 3) * np.exp(-r)


def turned(w):
    point, angle = np.array([1.0, 2.0, 3.0]), np.sqrt(w @ w)
    if angle < 1e-9:
        return point[2]
    axis = w / angle
    return (
        point * np.cos(angle) + np.cross(axis, point) * np.sin(angle) + axis * (axis @ point) * (1 - np.cos(angle))
    )[2]


def turned_series(a, b, c):
    w, point = sympy.Matrix([a, b, c]), sympy.Matrix([1, 2, 3])
    return (point + w.cross(point) + w.cross(w.cross(point)) / 2)[2]


def box_cox(x):
    return math.log(x[0]) if x[1] == 0 else (x[0] ** x[1] - 1) / x[1]


def root_by_newton(x):
    root = 1.0
    while abs(root * root - x[0]) > 1e-12:
        root = 0.5 * (root + x[0] / root)
    return root


def between_knots(x):
    low, high, values = math.floor(x[0]), math.ceil(x[0]), np.array([1.0, 4.0, 7.0, 10.0])
    return values[low] + (x[0] - low) * (values[high] - values[low])


def recursive(x, n=2):
    if n == 0:
        return 1.0
    return recursive(x, n - 1) * (1.0 if x[n - 1] == 0 else 1 + x[n - 1])


def masked(x):
    y, moves = np.ones(len(x)), x != 0
    y[moves] = np.expm1(x[moves]) / x[moves]
    return np.sum(y)


def annuity(x):
    return x[1] if x[0] == 0 else (1 - (1 + x[0]) ** -x[1]) / x[0]


def conjugate_gradients(b):
    matrix, x, r, d = np.array([[2.0, 1.0], [1.0, 3.0]]), np.zeros(2), b, b
    for _ in range(10):
        if np.linalg.norm(r) < 1e-10:
            break
        length = r @ r / (d @ matrix @ d)
        x, following = x + length * d, r - length * (matrix @ d)
        d, r = following + (following @ following) / (r @ r) * d, following
    return x[0]


def kepler(x):
    angle = x[0]
    for _ in range(50):
        step = (angle - 0.95 * math.sin(angle) - x[0]) / (1 - 0.95 * math.cos(angle))
        if abs(step) < 1e-12:
            break
        angle -= step
    return angle + x[0] ** 2


def series(x):
    total, term, k = 0.0, 1.0, 1
    while abs(term) > 1e-16:
        total, term, k = total + term, term * x[0] / k, k + 1
    return total


def log_mean(t):
    return t[0] if np.isclose(t[0], t[1]) else (t[0] - t[1]) / math.log(t[0] / t[1])


def anchored(p):
    if p[0] != 0:
        raise ValueError("the first is fixed")
    return np.linalg.norm(p[1:]) ** 2 + p[1]


E, LOG = sympy.exp, sympy.log
SMOOTH = {
    "squared residual": (lambda x: np.linalg.norm(x - 1) ** 2, lambda a, b: (a - 1) ** 2 + (b - 1) ** 2, [1, 1]),
    "squared hypot": (lambda x: np.cos(np.hypot(x[0], x[1])), lambda a, b: -(a * a + b * b) / 2, [0, 0]),
    "squared std": (lambda x: np.std(x) ** 2, lambda a, b: (a - b) ** 2 / 4, [3, 3]),
    "softplus": (lambda x: softplus(x[0]), lambda a: LOG(1 + E(a)), [0]),
    "max and min": (log_add, lambda a, b: LOG(E(a) + E(b)), [1.5, 1.5]),
    "reductions": (lambda x: x.max() * x.min(), lambda a, b: a * b, [2, 2]),
    "two masks": (lambda x: np.sum(x * (x > 0) + np.sin(x) * (x < 0)), lambda a, b: a + b, [0, 0]),
    "sign": (lambda x: np.sign(x[0]) * np.tanh(abs(x[0])), sympy.tanh, [0]),
    "nested kinks": (lambda x: relu(relu(x[0])) - relu(-x[0]), lambda a: a, [0]),
    "skipped zero": (skipping, lambda a, b: a * E(b) + b * E(a), [0, 2]),
    "matern": (matern, lambda a, b: -((a - 0.5) ** 2 + (b - 2) ** 2) / 6, [0.5, 2]),
    "rotation": (turned, turned_series, [0, 0, 0]),
    "sinc": (lambda x: 1.0 if x[0] == 0 else np.sin(x[0]) / x[0], lambda a: -a * a / 6, [0]),
    "cancelling": (lambda x: 0.0 if x[0] == 0 else (1 - np.cos(x[0])) / x[0], lambda a: a / 2, [0]),
    "versine": (lambda x: 0.5 if x[0] == 0 else (1 - np.cos(x[0])) / x[0] ** 2, lambda a: -a * a / 24, [0]),
    "box cox": (box_cox, lambda a, b: LOG(a) + b * LOG(a) ** 2 / 2 + b * b * LOG(a) ** 3 / 6, [3, 0]),
    "mask": (masked, lambda a, b: a / 2 + a * a / 6 + (E(b) - 1) / b, [0, 1]),
    "clamped divisor": (lambda x: np.sin(abs(x[0])) * x[0] / np.maximum(abs(x[0]), 1e-12), sympy.sin, [0]),
    "started on its root": (root_by_newton, sympy.sqrt, [1]),
    "solver with no right side": (conjugate_gradients, lambda a, b: (3 * a - b) / 5, [0, 0]),
    "series": (series, E, [0]),
    "relative tolerance": (log_mean, lambda a, b: (a + b) / 2 - (a - b) ** 2 / (6 * (a + b)), [300, 300]),
    "own check": (anchored, lambda a, b: b * b + b, [0, 0]),
    "annuity": (annuity, lambda r, n: n - n * (n + 1) * r / 2 + n * (n + 1) * (n + 2) * r * r / 6, [0, 360]),
    "pole": (lambda x: 1 / special.gamma(x[0]), lambda a: a + sympy.EulerGamma * a * a, [0]),
    "floor and ceil": (between_knots, lambda a: 3 * a, [2]),
    "recursion": (recursive, lambda a, b: (1 + a) * (1 + b), [0, 3]),
    "root": (lambda x: np.cos(np.sqrt(x[0])), lambda a: -a / 2 + a * a / 24, [0]),
    "log": (lambda x: special.logsumexp(np.log(x) + 1), lambda a, b: LOG(a + b), [0, 0.5]),
    "quotient": (lambda x: 1 / (1 + x[1] / x[0]), lambda a, b: a / (a + b), [0, 2]),
    "polar": (lambda x: np.hypot(x[0], x[1]) * np.cos(np.arctan2(x[1], x[0])), lambda a, b: a, [0, 0]),
    "nanometres": (lambda x: np.exp(-((np.linalg.norm(x) / 1e-9) ** 2)), lambda a, b: -1e18 * (a * a + b * b), [0, 0]),
    "joules": (lambda x: np.cos(abs(x[0]) * 1e21), lambda a: -1e42 * a * a / 2, [0]),
}


def quick_and_swept(names, *quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.sweep) for name in names]


@pytest.mark.parametrize("name", quick_and_swept(SMOOTH, "softplus", "cancelling", "root"))
def test_smooth_function_has_its_derivatives(name):
    f, formula, point = SMOOTH[name]
    (gradient, hessian), x = exact(formula, point), np.array(point, float)
    value, found = sg.value_and_grad(f)(x)
    with np.errstate(all="ignore"):
        assert value == pytest.approx(f(x), rel=1e-14, abs=0)
    close(found, gradient)
    close(sg.hessian(f)(x), hessian)


def valley(x):
    return np.sum(np.abs(x[1:] - x[:-1]) ** 2) + skipping(x)


def smooth_valley(x):
    return np.sum((x[1:] - x[:-1]) ** 2) + np.sum(x * np.exp(np.roll(x, 1)))


def newton_step(f, n):
    x = np.zeros(n)
    return np.linalg.solve(sg.hessian(f)(x) + 9 * np.eye(n), sg.grad(f)(x))


V = np.array([1.0, -2.0, 0.5, 3.0])
WAYS = {
    "jvp": lambda f, x: sg.jvp(f, (x,), (V,))[1],
    "vjp": lambda f, x: sg.vjp(f, x)[1](2.0)[0],
    "linearize": lambda f, x: sg.linearize(f, x)[1](V),
    "linearize of grad": lambda f, x: (lambda pair: [pair[0], pair[1](V)])(sg.linearize(sg.grad(f), x)),
    "jacfwd": lambda f, x: sg.jacfwd(f)(x),
    "reverse twice": lambda f, x: sg.jacrev(sg.grad(f))(x),
    "hvp": lambda f, x: sg.hvp(f)(V, x),
    "sparse_hessian": lambda f, x: sg.sparse_hessian(f)(x).toarray(),
    "sparse_jacobian": lambda f, x: sg.sparse_jacobian(f)(x).toarray(),
    "vmap": lambda f, x: sg.vmap(sg.grad(f))(np.array([x, V])),
    "inside compiled code": lambda f, x: sg.jit(newton_step)(f, 4),
    "exact": lambda f, x: sg.grad(f, math="exact", optimize=False)(x),
    "algebra": lambda f, x: sg.grad(f, math="algebra")(x),
    "debug": lambda f, x: sg.grad(f, debug=True)(x),
    "float32": lambda f, x: sg.grad(f)(x.astype(np.float32)),
}


@pytest.mark.parametrize("way", quick_and_swept(WAYS, "vjp", "sparse_hessian"))
def test_every_transformation(way):
    x = np.array([0.0, 0.0, 2.0, 2.0])
    close(WAYS[way](valley, x), WAYS[way](smooth_valley, x), 1e-5 if way == "float32" else 1e-9)


def distances(x):
    return np.sum(np.exp(-np.sqrt((x[:, None] - x[None, :]) ** 2)))


CONVENTIONS = {
    "first of Python's max": (lambda x: max(x[0], 0.0), [0], [1]),
    "first of many": (np.max, [1] + [5] * 40, [0, 1] + [0] * 39),
    "first of zeros": (lambda x: np.max(x) / (1 + x[0] ** 2), [0] * 40, [1] + [0] * 39),
    "median": (np.median, [2] * 5, [0, 0, 1, 0, 0]),
    "side taken": (lambda x: np.sum(np.where(x > 0, x, 0.0)), [0, 1], [0, 1]),
    "cone": (np.linalg.norm, [0, 0], [0, 0]),
    "infinite": (lambda x: np.sqrt(x[0]), [0], [np.inf]),
    "pole": (lambda x: x[1] / x[0] + x[2], [0, 1, 1], [-np.inf, np.inf, 1]),
    "odd cone": (lambda x: 0.0 if x[0] + x[1] == 0 else x[0] * x[1] / (x[0] + x[1]), [0, 0], [0, 0]),
    "cone on one side": (lambda x: x[0] ** 0.3 * x[1] ** 0.7, [0, 0], [0, 0]),
    "pole at the edge of the domain": (lambda x: np.sum(special.xlogy([0, 2], x) - x), [0, 0], [-1, np.inf]),
    "jump at a point": (lambda x: np.mean(x[x != 0]), [0, 1, 3], [0, 0.5, 0.5]),
    "entropy": (lambda x: np.sum(np.where(x > 0, x * np.log(x), 0.0)), [0, 1], [0, 1]),
    "floor under a log": (lambda x: np.sum(np.log(np.maximum(x, 1e-12))), [0, 2], [0, 0.5]),
    "dead band": (lambda x: 0.0 if abs(x[0]) < 0.01 else x[0], [0], [0]),
    "below a threshold, and not zero": (lambda x: 0.0 if abs(x[0]) < 1e-9 else x[0], [1e-10], [0]),
    "oscillation": (lambda x: 0.0 if x[0] == 0 else x[0] ** 2 * np.sin(1 / x[0]), [0], [0]),
    "steep, beside a cone": (lambda x: np.tanh(1e9 * x[0]) + np.sqrt(x[0] ** 2) ** 2, [0], [1e9]),
    "diagonal": (distances, [0, 1], [2 / np.e, -2 / np.e]),
}


@pytest.mark.parametrize("name", quick_and_swept(CONVENTIONS, "first of many", "jump at a point", "odd cone", "pole"))
def test_true_corner_keeps_its_convention(name):
    f, point, slopes = CONVENTIONS[name]
    np.testing.assert_allclose(sg.grad(f)(np.array(point, float)), slopes, rtol=1e-14)


def clipped_entropy(p):
    q = np.clip(p, 1e-12, 1 - 1e-12)
    return -np.log(q[0]) - np.log(1 - q[1])


@pytest.mark.sweep
def test_samples_that_never_settle_replace_nothing():
    bound = 1 - 1e-12
    close(sg.hessian(clipped_entropy)(np.array([0.5, bound]))[1, 1], 0.25 / (1 - bound) ** 2)
    shifted = sg.hessian(lambda x: np.max(x) + np.log(np.sum(np.exp(x - np.max(x)))))
    close(shifted(np.full(2, 1e14)), [[0.25, -0.25], [-0.25, 0.25]])
    assert sg.hessian(lambda x: x[0] ** 0.3 * x[1] ** 0.7 + x[2] ** 2)(np.array([0.0, 2.0, 1.0]))[0, 1] == np.inf


def test_smooth_part_beside_a_true_corner():
    def lasso(w):
        z = w[0] + w[1]
        return max(z, 0.0) - z + np.log1p(np.exp(-abs(z))) + 3 * abs(w[1])

    close(sg.grad(lasso)(np.zeros(2)), [-0.5, -0.5])
    close(sg.hessian(lasso)(np.zeros(2)), np.full((2, 2), 0.25))


@pytest.mark.sweep
def test_derivative_by_the_cotangent_of_a_pullback():
    """PyTorch's `hvp` takes this route."""
    slopes = sg.grad(lambda x: np.sum(relu(x) + np.log1p(np.exp(-np.abs(x)))))
    product = sg.jit(lambda x, v: sg.vjp(lambda u: sg.vjp(slopes, x)[1](u)[0], x)[1](v)[0])
    close(product(np.zeros(2), np.ones(2)), [0.25, 0.25])


def test_small_share_beside_a_steep_corner_is_a_valid_slope():
    assert sg.grad(lambda w: softplus(w) - w + 0.3 * abs(w))(0.0) == pytest.approx(-0.5)


@pytest.mark.sweep
def test_solvers_that_start_on_their_roots():
    def halving(a, tolerance):
        x = 0.0
        while abs(0.5 * x + a - x) > tolerance:
            x = 0.5 * x + a
        return x

    def heron(a):
        x = 3.0
        while (following := 0.5 * (x + a / x)) != x:
            x = following
        return x

    close([sg.grad(halving)(0.0, 1e-10), sg.grad(heron)(9.0), *sg.grad(kepler)(np.zeros(1))], [2, 1 / 6, 20])


def descent(rate, steps):
    w = 0.0
    for _ in range(steps):
        w -= rate * sg.grad(lambda w: softplus(w) - w)(w)
    return w


def smooth_descent(rate, steps):
    w = 0.0
    for _ in range(steps):
        w -= rate * (special.expit(w) - 1)
    return w


def test_optimiser_in_compiled_code():
    close(sg.jit(descent)(0.5, 20), smooth_descent(0.5, 20))


@pytest.mark.sweep
def test_derivatives_that_compiled_code_goes_on_with(capsys):
    def shown(w):
        print("before")
        print(round(1000 * sg.grad(softplus)(w)))

    def newton(x):
        return np.linalg.solve(sg.hessian(lambda v: np.sum(np.abs(v) ** 2))(x), np.ones(2))

    close(sg.grad(descent)(0.5, 3), sg.grad(smooth_descent)(0.5, 3))
    close(sg.jit(newton)(np.zeros(2)), [0.5, 0.5])
    close(sg.vmap(sg.grad(lambda x: softplus(x) if x < 5 else max(x, 7.0)))(np.array([0.0, 7.0])), [0.5, 1])
    sg.jit(shown)(0.0)
    assert capsys.readouterr().out == "before\n500\n"


def test_corner_of_a_simplex():
    gradient = sg.grad(lambda p: np.sqrt(1 - p[0] - p[1]) ** 2 + 3 * np.sqrt(p[0]) ** 2)
    close(gradient(np.array([0.0, 1.0])), [2, -1])


def test_limit_lost_in_rounding_is_an_error_at_its_line():
    def remainder(x):
        if x == 0:
            return 1 / 120
        return (np.sin(x) - x + x**3 / 6) / x**5

    with pytest.raises(FloatingPointError, match=rf"test_ties.py:{remainder.__code__.co_firstlineno + 1}"):
        sg.hessian(remainder)(0.0)


def test_effects_happen_once(capsys):
    def noisy(x, rng):
        print("at", x[0])
        return rng.normal() * skipping(x)

    rng, same = np.random.default_rng(3), np.random.default_rng(3)
    close(sg.grad(noisy)(np.zeros(2), rng), [same.normal()] * 2)
    assert capsys.readouterr().out == "at 0.0\n" and rng.random() == same.random()


def test_update_in_place_by_a_corrected_gradient():
    def descend(x):
        x -= 0.5 * sg.grad(skipping)(x)

    sg.jit(descend)(x := np.zeros(2))
    close(x, [-0.5, -0.5])


def test_aux_is_not_a_derivative():
    gradient, zeros = sg.grad(lambda x: (skipping(x), np.sum(x == 0) / 2), has_aux=True)(np.zeros(2))
    assert gradient.tolist() == [1, 1] and zeros == 1
    hessian, zeros = sg.hessian(lambda x: (skipping(x), np.sum(x == 0) / 2), has_aux=True)(np.zeros(2))
    assert np.allclose(hessian, [[0, 2], [2, 0]]) and zeros == 1


def test_loop_that_is_endless_beside_the_point():
    def stepped(x):
        total = 0.0
        while x != 1.0:
            x, total = x + 0.25, total + x
        return total

    assert sg.grad(stepped)(0.0) == 4.0


def test_formula_of_a_users_primitive_is_searched(tmp_path):
    (path := tmp_path / "ramp.rules").write_text(
        "primitive ramp(x) = x if x > 0 else 0\nd ramp(x) / dx = 1 if x > 0 else 0\n"
        "primitive root(x) = numpy.sqrt(x)\n    singular if x == 0\nd root(x) / dx = 0.5 / root(x)\n"
    )
    rules = sg.load_rules(path)
    close(
        sg.grad(lambda x, y: rules.ramp(x) - rules.ramp(-x) + rules.root(y) ** 2, (0, 1), rules=rules)(0.0, 0.0), [1, 1]
    )


def running_maximum(x):
    largest = x[0]
    for v in x:
        largest = max(largest, v)
    return largest + x[np.argmax(x)]


def network(w):
    return np.sum(relu(relu(np.zeros((2, 9)) @ np.outer(np.ones(9), w) + w) @ np.outer(w + 1, w + 1)) * 3)


def clamped_lookups(x):
    clipped, table = np.clip(x, 0, 2), np.array([1.0, 3.0, 4.0, 9.0])
    cell = clipped.astype(int)
    return np.sum(table[cell] * (clipped - cell)) + x[0] * table[int(min(max(x[0], 0.0), len(table) - 2))]


def test_jump_at_the_bound_of_a_clamp():
    def line(x):
        return np.floor(np.minimum(x, 1.0)) * (x - 1) + (1 - np.floor(np.minimum(x, 1.0))) * np.sin(
            np.minimum(x, 1.0) - 1
        )

    def hidden(x):
        return np.ceil(np.maximum(x, 0.0)) * x + np.minimum(x, 0.0)

    close([sg.grad(line)(1.0), sg.grad(hidden)(0.0)], [1, 1])


@pytest.mark.parametrize(
    ("f", "point", "compiled"),
    [
        (running_maximum, [3, 1, 2], []),
        (network, [0] * 9, []),
        (clamped_lookups, [-1.5, 0.5, 7.5], []),
        (distances, [0, 1], ["survey"]),
    ],
)
def test_harmless_ties_take_no_derivative_again(f, point, compiled):
    gradient, x = sg.grad(f), np.array(point, float)
    gradient(x)
    probes = vars(gradient._specialised(x)[0].first).get("probes")
    assert [name for name in ("survey", "first") if probes and name in vars(probes)] == compiled


@pytest.mark.compiled
def test_numba_and_c_callers():
    slopes, slope = sg.grad(skipping), sg.grad(lambda x: max(x, 0.0) + min(x, 0.0))
    close(numba.njit(lambda x: slopes(x) * slope(x[0]))(np.zeros(2)), [1, 1])
    close(sg.reabstract(slope, c="float64(float64)").ctypes(0.0), 1)


@np.errstate(all="ignore")  # Its kernels run as Python here.
def test_emitted_module(tmp_path):
    out = tmp_path / "emitted.py"
    assert main(["--expr", "sqrt(x) ** 2 + y * abs(y)", "--wrt", "x,y", "--emit", "python", "-o", str(out)]) == 0
    module = runpy.run_path(str(out))
    close(module[module["__all__"][0]](0.0, 3.0)[1], [1, 6])


def test_counting_ties_keeps_an_exact_loop_on_threads():
    gradient = sg.grad(lambda x: np.sum(np.where(x > 1, 1 / x, 0.0)), math="exact", parallel=True)
    explanation = gradient.inspect(np.ones(3)).explain()
    assert "on threads" in explanation and "serial" not in explanation
